/* Python's numbers: sizes, elements that are read out of tensors, arithmetic on those, and the checks on them. */
#include "import/pytorch/numbers.h"
#include "import/pytorch/scope.h"

static tn_node *import_size(tn_ctx *c, tn_pt_call *op) {
    bool has_axis = tn_attr_has(op->attrs, "dim");
    tn_exprs shape = op->self->shape;
    op->number = has_axis ? shape.v[tn_attr_axis(c, op->attrs, "dim", 0, shape.len)] : tn_element_count(c, shape);
    return NULL;
}

/* These are what the tensor had in PyTorch's storage, which is what as_strided's rule counts in. */
static tn_node *import_layout(tn_ctx *c, tn_pt_call *op) {
    const tn_pt_meta *meta = op->node->args.v[0].value->meta;
    tn_pt_size size =
        op->variant ? meta->strides.v[tn_attr_axis(c, op->attrs, "dim", 0, meta->strides.len)] : meta->offset;
    op->number = tn_pt_evaluate(c, op->scope, size);
    return NULL;
}

static tn_node *import_item(tn_ctx *c, tn_pt_call *op) {
    tn_dtype dtype = op->self->dtype == TN_BOOL || op->variant ? TN_BOOL
                     : tn_is_float(op->self->dtype)            ? TN_F64
                                                               : TN_I64;
    tn_node *item = tn_cast_node(c, dtype, tn_as_scalar(c, op->self, "its input"));
    tn_exprs known;
    if (tn_known_items(c, item, &known)) op->number = known.v[0];
    return item;
}

/* A number that was read from a tensor stays in one, so that it need not come back from a device. */
static void add_numbers(tn_ctx *c, const tn_pt_operand *operand, tn_exprs *operands, tn_nodes *in) {
    if (operand && operand->arg->kind == TN_PT_LIST) {
        TN_EACH (item, operand->items) add_numbers(c, &item, operands, in);
        return;
    }
    if (!operand || !operand->slot || operand->tensor)
        tn_fail(c, TN_UNSUPPORTED, "its operand %d is not a number", operands->len + 1);
    tn_node *node = operand->slot->number ? NULL : operand->slot->node;
    TN_PUSH(c, *operands, node ? tn_operand(c, in->len, node->dtype) : operand->slot->number);
    if (node) TN_PUSH(c, *in, node);
}

static tn_node *import_calculation(tn_ctx *c, tn_pt_call *op) {
    tn_exprs operands = {0};
    tn_nodes in = {0};
    for (int i = 0; i < op->node->args.len; i++) {
        const tn_pt_operand *operand = tn_pt_nth(op, i);
        if (operand || op->variant != TN_PT_ROUND)
            add_numbers(c, operand, &operands, &in); /* Its digits may be None. */
    }
    tn_expr *result = tn_pt_calculate(c, (tn_pt_function)op->variant, operands);
    if (in.len) return tn_map_node(c, in, result->dtype == TN_INDEX ? tn_cast(c, TN_I64, result) : result);
    op->number = result;
    return NULL;
}

static void require(tn_ctx *c, tn_pt_call *op, tn_expr *condition) {
    tn_push_context(c, "the check '%.200s'", tn_attr_string(c, op->attrs, "assert_msg", op->node->name));
    tn_require(c, condition, "it does not hold for these inputs; change them, or export the model for inputs like them",
               NULL, NULL);
    tn_pop_context(c);
}

static tn_node *import_assert(tn_ctx *c, tn_pt_call *op) {
    tn_node *holds =
        tn_cast_node(c, TN_I64, tn_as_scalar(c, tn_pt_convert(c, tn_pt_nth(op, 0), TN_BOOL), "its condition"));
    require(c, op, tn_cast(c, TN_BOOL, tn_indices_of(c, holds, 0, 1, "its condition").v[0]));
    return NULL;
}

static tn_node *import_range_check(tn_ctx *c, tn_pt_call *op) {
    tn_expr *size = tn_pt_index(c, op, "size", NULL),
            *lo = tn_pt_index(c, op, "min", op->variant ? tn_index(c, 0) : size);
    require(c, op, tn_and(c, tn_le(c, lo, size), tn_le(c, size, tn_pt_index(c, op, "max", size))));
    return NULL;
}

/* It restates what the file declares of the tensor. */
static tn_node *import_metadata_check(tn_ctx *c, tn_pt_call *op) {
    (void)c;
    tn_attr_ignore_all(op->attrs);
    return NULL;
}

const tn_pt_rule tn_pt_scalars_rules[] = {
    {"sym_size sym_numel", import_size, TN_PT_REARRANGES},
    {"sym_storage_offset", import_layout, TN_PT_REARRANGES},
    {"sym_stride", import_layout, TN_PT_REARRANGES, true},
    {"item _local_scalar_dense", import_item, TN_PT_OF_TENSOR},
    {"is_nonzero", import_item, TN_PT_OF_TENSOR, true},
    {"_operator.add torch.sym_sum", import_calculation, 0, TN_PT_ADD},
    {"_operator.sub", import_calculation, 0, TN_PT_SUB},
    {"_operator.mul", import_calculation, 0, TN_PT_MUL},
    {"_operator.truediv", import_calculation, 0, TN_PT_TRUE_DIV},
    {"_operator.floordiv", import_calculation, 0, TN_PT_FLOOR_DIV},
    {"_operator.mod", import_calculation, 0, TN_PT_MOD},
    {"_operator.pow", import_calculation, 0, TN_PT_POW},
    {"_operator.lshift", import_calculation, 0, TN_PT_SHIFT_LEFT},
    {"_operator.rshift", import_calculation, 0, TN_PT_SHIFT_RIGHT},
    {"_operator.and_", import_calculation, 0, TN_PT_AND},
    {"_operator.or_", import_calculation, 0, TN_PT_OR},
    {"_operator.eq", import_calculation, 0, TN_PT_EQ},
    {"_operator.ne", import_calculation, 0, TN_PT_NE},
    {"_operator.lt", import_calculation, 0, TN_PT_LT},
    {"_operator.le", import_calculation, 0, TN_PT_LE},
    {"_operator.gt", import_calculation, 0, TN_PT_GT},
    {"_operator.ge", import_calculation, 0, TN_PT_GE},
    {"_operator.pos", import_calculation, 0, TN_PT_SAME},
    {"_operator.neg", import_calculation, 0, TN_PT_NEG},
    {"_operator.abs", import_calculation, 0, TN_PT_ABS},
    {"math.floor", import_calculation, 0, TN_PT_FLOOR},
    {"math.ceil", import_calculation, 0, TN_PT_CEIL},
    {"math.trunc torch.sym_int", import_calculation, 0, TN_PT_TRUNC},
    {"builtins.round", import_calculation, 0, TN_PT_ROUND},
    {"torch.sym_float", import_calculation, 0, TN_PT_FLOAT},
    {"torch._sym_sqrt", import_calculation, 0, TN_PT_SQRT},
    {"torch.sym_not", import_calculation, 0, TN_PT_NOT},
    {"torch.sym_min", import_calculation, 0, TN_PT_MIN},
    {"torch.sym_max", import_calculation, 0, TN_PT_MAX},
    {"torch.sym_ite", import_calculation, 0, TN_PT_CHOOSE},
    {"_assert_scalar _assert_async", import_assert, TN_PT_CHECKS},
    {"sym_constrain_range", import_range_check, TN_PT_CHECKS},
    {"sym_constrain_range_for_size", import_range_check, TN_PT_CHECKS, true},
    {"_assert_tensor_metadata", import_metadata_check, TN_PT_CHECKS | TN_PT_MOVES},
    {0},
};
