/* How rules read their arguments, and PyTorch's rules for types and broadcasting. */
#include <string.h>

#include "import/pytorch/scope.h"
#include "ir/print.h"

/* ---- Arguments that must be known when compiling */

static tn_value known_number(tn_ctx *c, const char *name, const tn_pt_operand *operand, tn_dtype dtype) {
    if (!operand->slot || operand->tensor) tn_fail_attr_kind(c, name, tn_is_float(dtype) ? TN_ATTR_FLOAT : TN_ATTR_INT);
    tn_expr *number = operand->slot->number ?: tn_sole_constant(c, operand->slot->node);
    if (!number || !tn_is_const(number))
        tn_fail(c, TN_UNSUPPORTED,
                "its argument '%s' must be known when compiling; pin the inputs that it comes from with --shape or "
                "--const",
                name);
    return tn_cast(c, dtype, number)->value;
}

static tn_attr convert(tn_ctx *c, const tn_attr *attr, tn_attr_kind kind) {
    const tn_pt_operand *operand = attr->object;
    tn_attr value = {attr->name, kind, .object = attr->object};
    bool is_list = operand->arg->kind == TN_PT_LIST;
    for (int i = 0; (kind == TN_ATTR_INTS || kind == TN_ATTR_FLOATS) && i < (is_list ? operand->items.len : 1); i++) {
        const tn_pt_operand *item = is_list ? &operand->items.v[i] : operand;
        if (kind == TN_ATTR_INTS) TN_PUSH(c, value.integers, known_number(c, attr->name, item, TN_I64).i);
        else TN_PUSH(c, value.reals, known_number(c, attr->name, item, TN_F64).f);
    }
    if (kind == TN_ATTR_INT || kind == TN_ATTR_BOOL) value.integer = known_number(c, attr->name, operand, TN_I64).i;
    if (kind == TN_ATTR_FLOAT) value.real = known_number(c, attr->name, operand, TN_F64).f;
    if (kind == TN_ATTR_STRING && !operand->arg->text) tn_fail_attr_kind(c, attr->name, kind);
    if (kind == TN_ATTR_STRING)
        value.bytes = (tn_bytes){(const uint8_t *)operand->arg->text, strlen(operand->arg->text)};
    return value;
}

static const char *explain_unread(tn_ctx *c, const void *node, const tn_attr *attr) {
    (void)node;
    if (attr->kind == TN_ATTR_NONE) return NULL;
    return tn_format(c,
                     "Tenon does not implement this operator with the argument '%s'; call run_decompositions() on the "
                     "program, or supply the operator with --operator",
                     attr->name);
}

const tn_attr_style tn_pt_attr_style = {"argument", .has_doubles = true, .convert = convert,
                                        .explain_unread = explain_unread};

tn_ints tn_pt_per_axis(tn_ctx *c, tn_pt_call *op, const char *name, int count, int64_t otherwise, int64_t least) {
    tn_ints given = tn_attr_ints_in(c, op->attrs, name, least, TN_MAX_DIM);
    if (given.len == 1) return tn_ints_filled(c, count, given.v[0]);
    return tn_attr_n_ints(c, op->attrs, name, count, otherwise, least, TN_MAX_DIM);
}

tn_ints tn_pt_axes(tn_ctx *c, tn_pt_call *op, const tn_node *x) {
    tn_ints axes = tn_axes(c, tn_attr_ints(c, op->attrs, "dim"), tn_rank(x));
    return axes.len ? axes : tn_ints_range(c, 0, tn_rank(x));
}

/* ---- Tensors and numbers */

const tn_pt_operand *tn_pt_find(tn_ctx *c, tn_pt_call *op, const char *name) {
    const tn_attr *attr = tn_attr_optional(c, op->attrs, name, TN_ATTR_OTHER);
    return attr ? attr->object : NULL;
}

static const tn_pt_operand *required(tn_ctx *c, tn_pt_call *op, const char *name) {
    return tn_attr_required(c, op->attrs, name, TN_ATTR_OTHER)->object;
}

const tn_pt_operand *tn_pt_nth(tn_pt_call *op, int nth) {
    if (nth >= op->attrs->list.len) return NULL;
    op->attrs->was_read[nth] = true;
    return op->attrs->list.v[nth]->kind == TN_ATTR_NONE ? NULL : op->attrs->list.v[nth]->object;
}

const tn_pt_operand *tn_pt_self(tn_ctx *c, tn_pt_call *op) {
    tn_pt_operand *self = tn_copy(c, op->attrs->list.v[0]->object, sizeof *self);
    self->tensor = op->self;
    return self;
}

const char *tn_pt_either(tn_ctx *c, tn_pt_call *op, const char *names) {
    tn_strings all = tn_words(c, names, " ");
    TN_EACH (name, all)
        if (tn_attr_has(op->attrs, name)) return name;
    return all.v[0];
}

tn_node *tn_pt_tensor(tn_ctx *c, tn_pt_call *op, const char *name) {
    tn_node *tensor = required(c, op, name)->tensor;
    if (!tensor) tn_fail_attr_kind(c, name, TN_ATTR_TENSOR);
    return tensor;
}

tn_nodes tn_pt_tensors(tn_ctx *c, tn_pt_call *op, const char *name) {
    const tn_pt_operand *list = required(c, op, name);
    tn_nodes tensors = {0};
    TN_EACH (item, list->items) {
        if (!item.tensor && (item.arg->kind != TN_PT_NONE || strcmp(name, "indices") != 0))
            tn_fail(c, TN_BAD_MODEL, "its argument '%s' must be a list of tensors", name);
        TN_PUSH(c, tensors, item.tensor);
    }
    if (!tensors.len) tn_fail(c, TN_BAD_MODEL, "its argument '%s' has no tensors", name);
    return tensors;
}

tn_node *tn_pt_convert(tn_ctx *c, const tn_pt_operand *operand, tn_dtype dtype) {
    if (!operand || !operand->slot)
        tn_fail(c, TN_UNSUPPORTED, "an argument is complex, or is not a tensor or a number");
    tn_node *node = operand->tensor ?: operand->slot->node;
    return node ? tn_cast_node(c, dtype, node) : tn_scalar_of(c, dtype, operand->slot->number);
}

tn_node *tn_pt_as(tn_ctx *c, tn_pt_call *op, const char *name, tn_dtype dtype) {
    return tn_pt_convert(c, required(c, op, name), dtype);
}

tn_node *tn_pt_optional(tn_ctx *c, tn_pt_call *op, const char *name, tn_dtype dtype) {
    return tn_attr_has(op->attrs, name) ? tn_pt_as(c, op, name, dtype) : NULL;
}

tn_node *tn_pt_as_or(tn_ctx *c, tn_pt_call *op, const char *name, tn_dtype dtype, double otherwise) {
    return tn_pt_optional(c, op, name, dtype) ?: tn_scalar(c, dtype, otherwise);
}

static int category_of(tn_dtype dtype) { return tn_is_float(dtype) ? 2 : dtype != TN_BOOL; }

/* A Python number has the default type of its category. */
static tn_dtype type_of(tn_ctx *c, const tn_pt_operand *operand) {
    static const tn_dtype defaults[] = {TN_BOOL, TN_I64, TN_F32};
    return operand && operand->tensor ? operand->tensor->dtype
           : operand && operand->slot ? defaults[category_of(tn_pt_as_result(c, *operand)->dtype)]
                                      : tn_pt_convert(c, operand, TN_BOOL)->dtype;
}

static int priority_of(const tn_pt_operand *operand) {
    return operand->tensor ? 1 + (tn_rank(operand->tensor) > 0) : 0;
}

tn_dtype tn_pt_common_type(tn_ctx *c, const tn_pt_operand *a, const tn_pt_operand *b) {
    tn_dtype first = type_of(c, a), second = type_of(c, b);
    if (category_of(first) != category_of(second)) return category_of(first) > category_of(second) ? first : second;
    if (first == second || priority_of(a) != priority_of(b)) return priority_of(a) > priority_of(b) ? first : second;
    if (tn_dtypes[first].bits != tn_dtypes[second].bits)
        return tn_dtypes[first].bits > tn_dtypes[second].bits ? first : second;
    return tn_is_float(first) ? TN_F32 : tn_dtypes[first].bits == 8 ? TN_I16 : TN_I64;
}

/* ---- Sizes and positions */

tn_expr *tn_pt_index_of(tn_ctx *c, const tn_pt_operand *operand) {
    const char *noun = "a number that it takes from a tensor";
    if (operand->tensor)
        return tn_limits_of(c, tn_cast_node(c, TN_I64, tn_as_scalar(c, operand->tensor, noun)), noun).v[0];
    tn_pt_slot *slot = operand->slot;
    if (slot && !slot->number) slot->number = tn_indices_of(c, slot->node, -TN_MAX_DIM, TN_MAX_DIM, noun).v[0];
    if (!slot || tn_is_float(slot->number->dtype)) tn_fail(c, TN_BAD_MODEL, "a size or a position is not an integer");
    if (!tn_is_const(slot->number)) return tn_cast(c, TN_INDEX, slot->number);
    return tn_index(c, tn_imax(-TN_MAX_DIM, tn_imin(slot->number->value.i, TN_MAX_DIM)));
}

tn_expr *tn_pt_index(tn_ctx *c, tn_pt_call *op, const char *name, tn_expr *otherwise) {
    return otherwise && !tn_attr_has(op->attrs, name) ? otherwise : tn_pt_index_of(c, required(c, op, name));
}

tn_exprs tn_pt_indices(tn_ctx *c, tn_pt_call *op, const char *name) {
    const tn_pt_operand *list = tn_pt_find(c, op, name);
    if (!list || list->slot) return list ? TN_EXPRS(c, tn_pt_index_of(c, list)) : (tn_exprs){0};
    tn_exprs indices = {0};
    TN_EACH (item, list->items) TN_PUSH(c, indices, tn_pt_index_of(c, &item));
    return indices;
}

tn_exprs tn_pt_shape(tn_ctx *c, tn_pt_call *op, const char *name) {
    tn_exprs shape = tn_pt_indices(c, op, tn_attr_require(c, op->attrs, name));
    tn_limit_rank(c, shape.len);
    TN_EACH_POINTER (size, shape) *size = tn_valid_dim(c, *size, "a size is {0}, which is negative");
    return shape;
}

tn_node *tn_pt_with_an_axis(tn_ctx *c, tn_node *x) { return tn_rank(x) ? x : tn_flattened(c, x); }

tn_node *tn_pt_with_a_batch(tn_ctx *c, tn_node *x, int spatial_axes) {
    tn_with_rank(c, x, spatial_axes + 1, spatial_axes + 2, "its input");
    return tn_rank(x) == spatial_axes + 2 ? x : tn_unsqueeze(c, x, TN_INTS(c, 0));
}

bool tn_pt_wants(const tn_pt_call *op, int nth) {
    const tn_pt_value *result = nth < op->node->results.len ? op->node->results.v[nth] : NULL;
    return result && op->scope->is_needed[result->id];
}

tn_expr *tn_pt_declared_size(tn_ctx *c, const tn_pt_call *op, int nth, int axis) {
    const tn_pt_value *result = nth < op->node->results.len ? op->node->results.v[nth] : NULL;
    bool has_axis = result && result->meta && axis < result->meta->sizes.len;
    return has_axis ? tn_pt_evaluate(c, op->scope, result->meta->sizes.v[axis]) : NULL;
}

/* ---- Broadcasting */

static tn_node *conformed(tn_ctx *c, tn_node *x, tn_exprs to) {
    tn_exprs shape = tn_exprs_slice(c, to, to.len - tn_rank(x), to.len);
    TN_EACH (size, x->shape) {
        if (tn_is_int(size, 1)) shape.v[size_at] = size;
        else if (tn_is_int(tn_eq(c, size, shape.v[size_at]), false))
            tn_fail(c, TN_BAD_MODEL, "the shape %s does not broadcast to %s", tn_shape_text(c, x->shape),
                    tn_shape_text(c, to));
    }
    return tn_conform(c, x, shape, "an operand");
}

tn_exprs tn_pt_align(tn_ctx *c, tn_nodes tensors) {
    int rank = 0;
    TN_EACH (x, tensors) rank = (int)tn_imax(rank, tn_rank(x));
    tn_exprs shape = tn_exprs_from_ints(c, tn_ints_filled(c, rank, 1));
    TN_EACH (x, tensors)
        TN_EACH (size, x->shape) {
            tn_expr **best = &shape.v[rank - tn_rank(x) + size_at];
            bool is_simpler = tn_is_const(size) || (!tn_is_const(*best) && size->id < (*best)->id);
            if (tn_is_int(*best, 1) || (is_simpler && !tn_is_int(size, 1))) *best = size;
        }
    TN_EACH_POINTER (x, tensors) *x = conformed(c, *x, shape);
    return shape;
}

tn_node *tn_pt_map(tn_ctx *c, tn_nodes in, tn_expr *formula) {
    tn_pt_align(c, in);
    return tn_map_node(c, in, formula);
}

tn_node *tn_pt_map2(tn_ctx *c, tn_opcode op, tn_node *a, tn_node *b) {
    return tn_pt_map(c, TN_NODES(c, a, b), tn_binary(c, op, tn_operand(c, 0, a->dtype), tn_operand(c, 1, b->dtype)));
}

tn_node *tn_pt_where(tn_ctx *c, tn_node *condition, tn_node *a, tn_node *b) {
    tn_nodes in = TN_NODES(c, condition, a, b);
    tn_pt_align(c, in);
    return tn_where(c, in.v[0], in.v[1], in.v[2]);
}

tn_node *tn_pt_expand(tn_ctx *c, tn_node *x, tn_exprs shape) {
    tn_with_rank(c, x, 0, shape.len, "what it broadcasts");
    tn_compute d = tn_begin_compute(c, shape);
    tn_exprs from = {0};
    TN_EACH (size, x->shape) {
        int axis = shape.len - tn_rank(x) + size_at;
        if (!tn_is_int(size, 1)) tn_same_dim(c, size, shape.v[axis], "a size of {0} cannot be broadcast to {1}");
        TN_PUSH(c, from, tn_is_int(size, 1) ? tn_index(c, 0) : d.at.v[axis]);
    }
    if (tn_element_count(c, shape) == tn_element_count(c, x->shape)) return tn_reshape(c, x, shape);
    d.value = tn_read(c, x, from);
    return tn_compute_node(c, "broadcast", &d);
}
