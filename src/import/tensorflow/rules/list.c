/* TensorArray and TensorList. An array's operators take a handle, and a flow that orders them. Its contents travel as
 * the flow, so that each operator sees the writes that it was ordered after. */
#include "import/tensorflow/list.h"
#include "import/tensorflow/rule.h"

/* A variant says which input the list is. */
enum { FIRST, LAST };

static const tn_tf_list *list_of(tn_ctx *c, const tn_tf_call *op) {
    const tn_tf_list *list = op->values.v[op->variant == LAST ? op->values.len - 1 : 0].list;
    if (!list)
        tn_fail(c, TN_UNSUPPORTED, "its %s does not come from a TensorArrayV3 or a TensorList",
                op->variant == LAST ? "flow" : "input");
    return list;
}

static tn_node *input(tn_ctx *c, const tn_tf_call *op, int nth) {
    return tn_tf_tensor_of(c, op->values.v[nth], "an input");
}

static tn_node *index_of(tn_ctx *c, const tn_tf_call *op) { return tn_as_scalar(c, input(c, op, 1), "its index"); }

static tn_node *give_list(tn_ctx *c, tn_tf_call *op, const tn_tf_list *list) {
    return tn_tf_give_value(c, op, tn_tf_list_value(list));
}

static const tn_tf_list *growing(tn_ctx *c, const tn_tf_list *list, bool grows) {
    if (list->grows == grows) return list;
    tn_tf_list *copy = tn_copy(c, tn_tf_open_list(c, list), sizeof *copy);
    copy->grows = grows;
    return copy;
}

/* ---- Making one */

/* What an operand says about the elements. A size of -1 is not known, and a scalar -1 leaves the rank open too. */
typedef struct {
    tn_tf_shape declared;
    tn_exprs shape;
    bool is_whole;
} elements;

static elements from_sizes(tn_ctx *c, tn_exprs sizes) {
    elements of = {{true}, .is_whole = true};
    TN_EACH (given, sizes) {
        if (tn_is_float(given->dtype)) tn_fail(c, TN_BAD_MODEL, "its elements' shape must be integers");
        tn_expr *size = tn_cast(c, TN_INDEX, given);
        TN_PUSH(c, of.declared.sizes, tn_is_const(size) ? size->value.i : -1);
        TN_PUSH(c, of.shape, size);
        of.is_whole &= size->lo >= 0;
    }
    return of;
}

static elements from_operand(tn_ctx *c, const tn_node *shape) {
    tn_exprs sizes;
    return tn_rank(shape) == 1 && tn_known_items(c, shape, &sizes) ? from_sizes(c, sizes) : (elements){0};
}

static const tn_tf_list *new_list(tn_ctx *c, tn_tf_call *op, const char *type, tn_expr *length, elements of) {
    tn_dtype dtype = tn_tf_dtype(c, tn_attr_required(c, op->attrs, type, TN_ATTR_TYPE)->integer);
    return tn_tf_new_list(c, dtype, length, of.declared, of.is_whole ? &of.shape : NULL);
}

static tn_node *import_array(tn_ctx *c, tn_tf_call *op) {
    tn_tf_shape declared = tn_tf_shape_of(c, op, "element_shape");
    elements of = declared.has_rank ? from_sizes(c, tn_exprs_from_ints(c, declared.sizes)) : (elements){0};
    const tn_tf_list *list = new_list(c, op, "dtype", tn_size_of(c, op->in.v[0], "its size"), of);
    list = growing(c, list, tn_attr_flag(c, op->attrs, "dynamic_size", false));
    give_list(c, op, list);
    return give_list(c, op, list);
}

enum { EMPTY, RESERVED };

static tn_node *import_new_list(tn_ctx *c, tn_tf_call *op) {
    tn_expr *length = op->variant == RESERVED ? tn_size_of(c, op->in.v[1], "its length") : tn_index(c, 0);
    return give_list(c, op, new_list(c, op, "element_dtype", length, from_operand(c, op->in.v[0])));
}

static tn_node *import_from_tensor(tn_ctx *c, tn_tf_call *op) {
    return give_list(c, op, tn_tf_list_of_rows(c, op->in.v[0], from_operand(c, op->in.v[1]).declared));
}

static tn_node *import_from_rows(tn_ctx *c, tn_tf_call *op) {
    tn_expr *length = tn_index(c, 0);
    if (op->in.len > 3)
        length = tn_max(c, length, tn_limits_of(c, tn_as_scalar(c, op->in.v[3], "its length"), "its length").v[0]);
    const tn_tf_list *list = new_list(c, op, "element_dtype", length, from_operand(c, op->in.v[2]));
    return give_list(c, op, growing(c, tn_tf_write_rows(c, growing(c, list, true), op->in.v[1], op->in.v[0]), false));
}

/* ---- Changing one */

static tn_node *import_write(tn_ctx *c, tn_tf_call *op) {
    const tn_tf_list *list = list_of(c, op);
    bool grows = list->grows || tn_attr_flag(c, op->attrs, "resize_if_index_out_of_bounds", false);
    const tn_tf_list *written = tn_tf_write(c, growing(c, list, grows), index_of(c, op), input(c, op, 2));
    return give_list(c, op, growing(c, written, list->grows));
}

static tn_node *import_array_scatter(tn_ctx *c, tn_tf_call *op) {
    return give_list(c, op, tn_tf_write_rows(c, list_of(c, op), input(c, op, 1), input(c, op, 2)));
}

static tn_node *import_list_scatter(tn_ctx *c, tn_tf_call *op) {
    const tn_tf_list *list = growing(c, list_of(c, op), true);
    return give_list(c, op, growing(c, tn_tf_write_rows(c, list, input(c, op, 2), input(c, op, 1)), false));
}

static tn_node *import_push(tn_ctx *c, tn_tf_call *op) {
    tn_expr *length = tn_tf_list_length(c, list_of(c, op));
    const tn_tf_list *longer = tn_tf_resize_list(c, list_of(c, op), tn_plus(c, length, 1));
    return give_list(c, op, tn_tf_write(c, longer, tn_scalar_of(c, TN_I64, length), input(c, op, 1)));
}

static tn_node *import_pop(tn_ctx *c, tn_tf_call *op) {
    tn_expr *last = tn_valid_dim(c, tn_plus(c, tn_tf_list_length(c, list_of(c, op)), -1), "its list is empty");
    give_list(c, op, tn_tf_resize_list(c, list_of(c, op), last));
    return tn_tf_read(c, list_of(c, op), tn_scalar_of(c, TN_I64, last));
}

static tn_node *import_resize(tn_ctx *c, tn_tf_call *op) {
    return give_list(c, op, tn_tf_resize_list(c, list_of(c, op), tn_size_of(c, input(c, op, 1), "its length")));
}

/* ---- Reading one */

/* A TensorList's readers also get the elements' shape, which they need if nothing has been written. */
static const tn_tf_list *shaped_list(tn_ctx *c, const tn_tf_call *op) {
    const tn_tf_list *list = tn_tf_open_list(c, list_of(c, op));
    if (list->is_shaped || op->variant == LAST) return list;
    elements of = from_operand(c, input(c, op, op->values.len - 1));
    return of.is_whole ? tn_tf_new_list(c, list->rows->dtype, list->rows->shape.v[0], of.declared, &of.shape) : list;
}

static tn_node *import_read(tn_ctx *c, tn_tf_call *op) { return tn_tf_read(c, shaped_list(c, op), index_of(c, op)); }

static tn_node *import_gather(tn_ctx *c, tn_tf_call *op) {
    return tn_tf_read_rows(c, shaped_list(c, op), input(c, op, 1));
}

static tn_node *import_stack(tn_ctx *c, tn_tf_call *op) {
    tn_node *rows = tn_tf_read_rows(c, shaped_list(c, op), NULL);
    int64_t count = tn_attr_int_in(c, op->attrs, "num_elements", -1, -1, TN_MAX_DIM);
    return count < 0 ? rows : tn_conform(c, rows, tn_exprs_with(c, rows->shape, 0, tn_index(c, count)), "its stack");
}

static tn_node *import_concat(tn_ctx *c, tn_tf_call *op) {
    tn_node *lengths;
    tn_tf_give(c, op, tn_tf_join_list(c, list_of(c, op), &lengths));
    return lengths;
}

static tn_node *import_length(tn_ctx *c, tn_tf_call *op) {
    return tn_scalar_of(c, TN_I32, tn_tf_list_length(c, list_of(c, op)));
}

/* These attributes restate what the list already records. */
static const char notes[] = "dtype element_dtype shape_type element_shape element_shape_except0";
#define ON_LIST(which) which, .ignored = notes, .takes_any = true

const tn_tf_rule tn_tf_list_rules[] = {
    {"EmptyTensorList", 2, 2, import_new_list, EMPTY, .ignored = notes},
    {"TensorArrayConcatV3", 2, 2, import_concat, ON_LIST(LAST), .outputs = "value | lengths"},
    {"TensorArrayGatherV3", 3, 3, import_gather, ON_LIST(LAST)},
    {"TensorArrayReadV3", 3, 3, import_read, ON_LIST(LAST)},
    {"TensorArrayScatterV3", 4, 4, import_array_scatter, ON_LIST(LAST)},
    {"TensorArraySizeV3", 2, 2, import_length, ON_LIST(LAST)},
    {"TensorArrayV3", 1, 1, import_array, .outputs = "handle flow",
     .ignored = "clear_after_read identical_element_shapes tensor_array_name"},
    {"TensorArrayWriteV3", 4, 4, import_write, ON_LIST(LAST)},
    {"TensorListConcat", 1, 1, import_concat, ON_LIST(FIRST), .outputs = "tensor | lengths"},
    {"TensorListConcatV2", 3, 3, import_concat, ON_LIST(FIRST), .outputs = "tensor | lengths"},
    {"TensorListFromTensor", 2, 2, import_from_tensor, .ignored = notes},
    {"TensorListGather", 3, 3, import_gather, ON_LIST(FIRST)},
    {"TensorListGetItem", 3, 3, import_read, ON_LIST(FIRST)},
    {"TensorListLength", 1, 1, import_length, ON_LIST(FIRST)},
    {"TensorListPopBack", 2, 2, import_pop, ON_LIST(FIRST), .outputs = "output_handle tensor"},
    {"TensorListPushBack", 2, 2, import_push, ON_LIST(FIRST)},
    {"TensorListReserve", 2, 2, import_new_list, RESERVED, .ignored = notes},
    {"TensorListResize", 2, 2, import_resize, ON_LIST(FIRST)},
    {"TensorListScatter", 3, 3, import_from_rows, .ignored = notes},
    {"TensorListScatterIntoExistingList", 3, 3, import_list_scatter, ON_LIST(FIRST)},
    {"TensorListScatterV2", 4, 4, import_from_rows, .ignored = notes},
    {"TensorListSetItem", 3, 3, import_write, ON_LIST(FIRST)},
    {"TensorListStack", 2, 2, import_stack, ON_LIST(FIRST)},
    {0},
};
