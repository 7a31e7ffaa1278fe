#include "import/tensorflow/list.h"

#include "ir/print.h"
#include "ops/core/operands.h"
#include "ops/shape/compact.h"
#include "ops/shape/scatter.h"
#include "ops/shape/shaping.h"

enum { UNWRITTEN = -1 };

static tn_tf_list *copy_of(tn_ctx *c, const tn_tf_list *list) { return tn_copy(c, list, sizeof *list); }
static bool is_ragged(uint32_t ragged, int axis) { return ragged >> axis & 1; }
static tn_exprs row_shape(tn_ctx *c, const tn_node *rows) { return tn_exprs_slice(c, rows->shape, 1, tn_rank(rows)); }
static tn_exprs rows_of(tn_ctx *c, tn_expr *count, tn_exprs shape) {
    return tn_exprs_join(c, TN_EXPRS(c, count), shape);
}

const tn_tf_list *tn_tf_open_list(tn_ctx *c, const tn_tf_list *list) {
    if (!list->is_open) return list;
    *list->is_open = true;
    tn_fail(c, TN_UNSUPPORTED, "its list must be carried whole");
}

tn_expr *tn_tf_list_length(tn_ctx *c, const tn_tf_list *list) { return tn_tf_open_list(c, list)->rows->shape.v[0]; }

const tn_tf_list *tn_tf_new_list(tn_ctx *c, tn_dtype dtype, tn_expr *length, tn_tf_shape declared,
                                 const tn_exprs *shape) {
    tn_node *rows = tn_filled(c, dtype, rows_of(c, length, shape ? *shape : (tn_exprs){0}), 0);
    return copy_of(c, &(tn_tf_list){declared, .is_shaped = shape != NULL, .rows = rows});
}

/* Gives the rows the sizes that the list declares, so that those stay constants. */
static tn_node *as_declared(tn_ctx *c, tn_node *rows, tn_tf_shape declared) {
    tn_require_axes(c, rows, 1, "its value");
    if (!declared.has_rank) return rows;
    tn_exprs shape = TN_EXPRS(c, NULL);
    TN_EACH (size, declared.sizes) TN_PUSH(c, shape, size < 0 ? NULL : tn_index(c, size));
    return tn_conform(c, rows, shape, "the stack of its elements");
}

const tn_tf_list *tn_tf_list_of_rows(tn_ctx *c, tn_node *rows, tn_tf_shape declared) {
    return copy_of(c, &(tn_tf_list){declared, .is_shaped = true, .rows = as_declared(c, rows, declared)});
}

/* Cuts or pads each axis at its far end. */
static tn_node *resized(tn_ctx *c, tn_node *x, tn_exprs shape, double filler) {
    if (tn_exprs_equal(x->shape, shape)) return x;
    tn_compute d = tn_begin_compute(c, shape);
    d.value = tn_when(c, tn_is_inside(c, x->shape, d.at), tn_read(c, x, d.at), tn_number(c, x->dtype, filler));
    return tn_compute_node(c, "list rows", &d);
}

const tn_tf_list *tn_tf_resize_list(tn_ctx *c, const tn_tf_list *list, tn_expr *length) {
    tn_tf_list *result = copy_of(c, tn_tf_open_list(c, list));
    result->rows = resized(c, list->rows, tn_exprs_with(c, list->rows->shape, 0, length), 0);
    if (list->ragged)
        result->sizes = resized(c, list->sizes, tn_exprs_with(c, list->sizes->shape, 0, length), UNWRITTEN);
    return result;
}

/* ---- Forms */

/* The axes that must be ragged for the list to hold the other's elements too. */
static uint32_t ragged_with(tn_ctx *c, const tn_tf_list *list, const tn_tf_list *other, const tn_expr *marker) {
    tn_exprs own = row_shape(c, list->rows), shape = row_shape(c, other->rows);
    if (list->is_shaped && own.len != shape.len)
        tn_fail(c, TN_UNSUPPORTED, "a list has elements of the shapes %s and %s, but all must have as many axes",
                tn_shape_text(c, own), tn_shape_text(c, shape));
    uint32_t ragged = list->ragged | other->ragged;
    for (int axis = 0; axis < shape.len; axis++)
        if (!tn_predates(c, TN_EXPRS(c, shape.v[axis]), marker) || (list->is_shaped && own.v[axis] != shape.v[axis]))
            ragged |= 1U << axis;
    return ragged;
}

bool tn_tf_list_covers(tn_ctx *c, const tn_tf_list *list, const tn_tf_list *other, const tn_expr *marker) {
    tn_require_same_type(c, tn_tf_open_list(c, list)->rows, tn_tf_open_list(c, other)->rows);
    return !other->is_shaped || (list->is_shaped && ragged_with(c, list, other, marker) == list->ragged);
}

/* The sizes of rows that are all alike. */
static tn_node *common_sizes(tn_ctx *c, const tn_node *rows) {
    tn_node *shape = tn_shape_node(c, row_shape(c, rows));
    return tn_broadcast(c, shape, rows_of(c, rows->shape.v[0], shape->shape));
}

const tn_tf_list *tn_tf_cover_list(tn_ctx *c, const tn_tf_list *list, const tn_tf_list *other, const tn_expr *marker) {
    if (tn_tf_list_covers(c, list, other, marker)) return list;
    tn_tf_list *result = copy_of(c, list);
    result->is_shaped = true;
    result->ragged = ragged_with(c, list, other, marker);
    if (list->is_shaped) {
        if (!list->ragged) result->sizes = common_sizes(c, list->rows);
        return result;
    }
    tn_expr *length = list->rows->shape.v[0];
    tn_exprs shape = row_shape(c, other->rows);
    for (int axis = 0; axis < shape.len; axis++)
        if (is_ragged(result->ragged, axis)) shape.v[axis] = tn_index(c, 0);
    result->rows = tn_filled(c, list->rows->dtype, rows_of(c, length, shape), 0);
    if (result->ragged) result->sizes = tn_filled(c, TN_I64, TN_EXPRS(c, length, tn_index(c, shape.len)), UNWRITTEN);
    return result;
}

/* ---- Writing */

static tn_node *checked(tn_ctx *c, tn_node *indices, const tn_tf_list *list) {
    return tn_as_bounded(c, indices, tn_plus(c, list->rows->shape.v[0], -1),
                         "index {0} is out of range for a list whose last is {1}");
}

/* The largest of a list of integers, or 0 if that is larger. */
static tn_expr *largest_size(tn_ctx *c, tn_node *sizes) {
    tn_node *largest = tn_reduce(c, TN_MAX, sizes, TN_INTS(c, 0));
    return tn_sizes_of(c, tn_map2(c, TN_MAX, largest, tn_scalar(c, sizes->dtype, 0)), "a size in its list").v[0];
}

static bool counts_up_to(const tn_node *indices, const tn_expr *length) {
    if (indices->op != &tn_op_constant || indices->shape.v[0] != length) return false;
    for (int64_t i = 0; i < length->value.i; i++)
        if (tn_get_value(indices->dtype, tn_constant_of(indices)->data, i).i != i) return false;
    return true;
}

const tn_tf_list *tn_tf_write_rows(tn_ctx *c, const tn_tf_list *list, tn_node *indices, tn_node *rows) {
    tn_tf_list *written = copy_of(c, tn_tf_list_of_rows(c, rows, list->declared));
    tn_require_same_type(c, tn_tf_open_list(c, list)->rows, rows);
    indices = tn_conform(c, indices, TN_EXPRS(c, written->rows->shape.v[0]), "its indices");
    if (list->grows) {
        tn_expr *needed = largest_size(c, tn_map2(c, TN_ADD, indices, tn_scalar(c, indices->dtype, 1)));
        list = tn_tf_resize_list(c, list, tn_max(c, list->rows->shape.v[0], needed));
    }
    written->grows = list->grows;
    if (counts_up_to(indices, list->rows->shape.v[0])) return written;

    tn_tf_list *result = copy_of(c, tn_tf_cover_list(c, list, written, NULL));
    tn_exprs shape = row_shape(c, result->rows);
    for (int axis = 0; axis < shape.len; axis++)
        shape.v[axis] = tn_max(c, shape.v[axis], written->rows->shape.v[axis + 1]);
    tn_node *picks = tn_unsqueeze(c, checked(c, indices, list), TN_INTS(c, 1));
    tn_node *before = resized(c, result->rows, rows_of(c, list->rows->shape.v[0], shape), 0);
    tn_node *updates = resized(c, written->rows, rows_of(c, picks->shape.v[0], shape), 0);
    result->rows = tn_scatter_slices(c, before, picks, updates, TN_SCATTER_REPLACE);
    if (result->ragged)
        result->sizes = tn_scatter_slices(c, result->sizes, picks, common_sizes(c, written->rows), TN_SCATTER_REPLACE);
    return result;
}

const tn_tf_list *tn_tf_write(tn_ctx *c, const tn_tf_list *list, tn_node *index, tn_node *item) {
    tn_node *row = tn_unsqueeze(c, item, TN_INTS(c, 0));
    if (!list->is_open || list->item) return tn_tf_write_rows(c, list, tn_flattened(c, index), row);
    tn_tf_list *noted = copy_of(c, list);
    row = as_declared(c, row, list->declared);
    noted->index = index;
    noted->item = list->declared.has_rank ? tn_reshape(c, row, row_shape(c, row)) : item;
    return noted;
}

/* ---- Reading */

/* A list that nothing was written to has the declared shape, as long as it turns out to be empty. */
static const tn_tf_list *readable(tn_ctx *c, const tn_tf_list *list) {
    if (tn_tf_open_list(c, list)->is_shaped) return list;
    tn_expr *length = list->rows->shape.v[0];
    tn_require(c, tn_eq(c, length, tn_index(c, 0)),
               "nothing was written to its list of {0}, and the elements' shape is not declared", length, NULL);
    tn_exprs shape = {0};
    TN_EACH (size, list->declared.sizes) TN_PUSH(c, shape, tn_index(c, tn_imax(size, 0)));
    return tn_tf_new_list(c, list->rows->dtype, length, list->declared, &shape);
}

/* Cuts the padding from the ragged axes, from `first` on. The rows that were written must agree on those. */
static tn_node *unpadded(tn_ctx *c, tn_node *rows, tn_node *sizes, uint32_t ragged, int first) {
    tn_exprs shape = rows->shape;
    for (int axis = first; axis + 1 < shape.len; axis++) {
        if (!is_ragged(ragged, axis)) continue;
        tn_node *column = tn_slice_at(c, sizes, 1, tn_index(c, axis));
        tn_expr *size = largest_size(c, column), *own = tn_operand(c, 0, TN_I64), *none = tn_int(c, TN_I64, 0);
        tn_expr *gap = tn_select(c, tn_lt(c, own, none), none, tn_sub(c, tn_operand(c, 1, TN_I64), own));
        gap = largest_size(c, tn_map_node(c, TN_NODES(c, column, tn_scalar_of(c, TN_I64, size)), gap));
        tn_require(c, tn_eq(c, gap, tn_index(c, 0)), "the elements of its list must agree, but have sizes {0} and {1}",
                   tn_sub(c, size, gap), size);
        shape = tn_exprs_with(c, shape, axis + 1, size);
    }
    return resized(c, rows, shape, 0);
}

tn_node *tn_tf_read_rows(tn_ctx *c, const tn_tf_list *list, tn_node *indices) {
    list = readable(c, list);
    if (indices) indices = tn_conform(c, indices, TN_EXPRS(c, NULL), "its indices");
    if (!indices || counts_up_to(indices, list->rows->shape.v[0]))
        return unpadded(c, list->rows, list->sizes, list->ragged, 0);
    indices = checked(c, indices, list);
    tn_node *sizes = list->ragged ? tn_gather(c, list->sizes, indices, 0) : NULL;
    return unpadded(c, tn_gather(c, list->rows, indices, 0), sizes, list->ragged, 0);
}

tn_node *tn_tf_read(tn_ctx *c, const tn_tf_list *list, tn_node *index) {
    list = readable(c, list);
    if (!list->ragged) return tn_gather(c, list->rows, checked(c, index, list), 0);
    tn_node *row = tn_tf_read_rows(c, list, tn_flattened(c, index));
    return tn_reshape(c, row, row_shape(c, row));
}

tn_node *tn_tf_join_list(tn_ctx *c, const tn_tf_list *list, tn_node **lengths) {
    list = readable(c, list);
    if (tn_rank(list->rows) < 2) tn_fail(c, TN_BAD_MODEL, "the elements of its list have no axis to be joined along");
    tn_node *rows = unpadded(c, list->rows, list->sizes, list->ragged, 1);
    tn_exprs outer = tn_exprs_slice(c, rows->shape, 0, 2);
    tn_node *joined =
        tn_reshape(c, rows, tn_exprs_splice(c, rows->shape, 0, 2, TN_EXPRS(c, tn_element_count(c, outer))));
    tn_node *column = tn_slice_at(c, list->ragged ? list->sizes : common_sizes(c, rows), 1, tn_index(c, 0));
    *lengths = tn_map2(c, TN_MAX, column, tn_scalar(c, TN_I64, 0));
    if (!is_ragged(list->ragged, 0)) return joined;
    tn_compute is_real = tn_begin_compute(c, outer);
    is_real.value = tn_lt(c, is_real.at.v[1], tn_read_index(c, column, TN_EXPRS(c, is_real.at.v[0])));
    return tn_gather(c, joined, tn_true_positions(c, tn_compute_node(c, "list lengths", &is_real)), 0);
}
