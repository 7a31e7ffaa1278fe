/* The operations on sequences of run-time length: construct, split, index, insert, erase and concatenate. */
#include "ops/shape/ragged.h"

#include "ops/core/operands.h"
#include "ops/math/scan.h"
#include "ops/nn/statistics.h"
#include "ops/shape/shaping.h"

static tn_node *flat_data(tn_ctx *c, tn_node *x) {
    tn_expr *count = tn_element_count(c, x->shape);
    tn_require(c, tn_le(c, count, tn_index(c, TN_MAX_DIM)),
               "its sequence would hold {0} elements, and the limit is {1}; run the model on smaller inputs", count,
               tn_index(c, TN_MAX_DIM));
    return tn_flattened(c, x);
}

static tn_exprs table_shape(tn_ctx *c, tn_expr *length, int rank) { return TN_EXPRS(c, length, tn_index(c, 1 + rank)); }

/* Builds a table from one formula for each column. The formulas are in terms of the row index, d.at.v[0]. */
static tn_node *table_of_formulas(tn_ctx *c, tn_compute d, tn_exprs row) {
    d.value = tn_cast(c, TN_I64, row.v[0]);
    for (int i = 1; i < row.len; i++)
        d.value = tn_select(c, tn_eq(c, d.at.v[1], tn_index(c, i)), tn_cast(c, TN_I64, row.v[i]), d.value);
    return tn_compute_node(c, "sequence", &d);
}

static tn_node *starts_of(tn_ctx *c, tn_node *counts) {
    return tn_scan(c, counts, 0, (tn_scan_mode){TN_SCAN_SUM, .exclusive = true});
}

static tn_exprs common_sizes(tn_ctx *c, tn_exprs a, tn_exprs b) {
    tn_exprs shape = {0};
    for (int i = 0; i < a.len; i++) TN_PUSH(c, shape, a.v[i] == b.v[i] ? a.v[i] : NULL);
    return shape;
}

/* Whether the items are dense, and all have the same sizes from this axis on. */
static bool is_regular_from(const tn_ragged *r, int axis) {
    for (int i = axis; i < r->shape.len; i++)
        if (!r->shape.v[i]) return false;
    return r->is_dense;
}

static tn_node *as_stack(tn_ctx *c, const tn_ragged *r) {
    return tn_reshape(c, r->data, tn_exprs_join(c, TN_EXPRS(c, tn_ragged_length(r)), r->shape));
}

bool tn_can_be_ragged(tn_nodes items) {
    TN_EACH (item, items)
        if (tn_rank(item) != tn_rank(items.v[0])) return false;
    return items.len > 0;
}

tn_ragged tn_ragged_empty(tn_ctx *c, tn_dtype dtype, tn_exprs shape) {
    tn_expr *zero = tn_index(c, 0);
    return (tn_ragged){tn_constant(c, dtype, TN_EXPRS(c, zero), ""),
                       tn_constant(c, TN_I64, table_shape(c, zero, shape.len), ""), shape, true};
}

tn_ragged tn_ragged_of_stack(tn_ctx *c, tn_node *stack) {
    tn_exprs shape = tn_exprs_slice(c, stack->shape, 1, tn_rank(stack));
    tn_compute d = tn_begin_compute(c, table_shape(c, stack->shape.v[0], shape.len));
    tn_exprs row = tn_exprs_join(c, TN_EXPRS(c, tn_mul(c, d.at.v[0], tn_element_count(c, shape))), shape);
    return (tn_ragged){flat_data(c, stack), table_of_formulas(c, d, row), shape, true};
}

tn_ragged tn_ragged_of(tn_ctx *c, tn_nodes items) {
    tn_ragged r = {.shape = items.v[0]->shape, .is_dense = true};
    TN_EACH (item, items) r.shape = common_sizes(c, r.shape, item->shape);
    if (is_regular_from(&r, 0)) return tn_ragged_of_stack(c, tn_stack(c, items, 0));
    tn_nodes parts = {0};
    tn_exprs sizes = {0};
    TN_EACH (item, items) {
        TN_PUSH(c, parts, tn_flattened(c, item));
        TN_EACH (size, item->shape) TN_PUSH(c, sizes, size);
    }
    tn_node *shapes = tn_values(c, TN_I64, TN_EXPRS(c, tn_index(c, items.len), tn_index(c, r.shape.len)), sizes);
    r.table = tn_concat(c, TN_NODES(c, starts_of(c, tn_reduce(c, TN_MUL, shapes, TN_INTS(c, 1))), shapes), 1);
    r.data = flat_data(c, tn_concat(c, parts, 0));
    return r;
}

typedef struct {
    tn_node *x, *starts, *sizes;
    int axis;
} splitting;

static tn_node *iteration_number(tn_ctx *c, tn_expr *iteration) { return tn_scalar_of(c, TN_I64, iteration); }

static tn_nodes append_part(tn_ctx *c, tn_expr *iteration, tn_nodes carried, void *state) {
    const splitting *s = state;
    tn_expr *start = tn_size_of(c, tn_gather(c, s->starts, iteration_number(c, iteration), 0), "a part's start");
    tn_expr *size = tn_size_of(c, tn_gather(c, s->sizes, iteration_number(c, iteration), 0), "a part's size");
    tn_node *part = tn_flattened(c, tn_slice_axis(c, s->x, s->axis, start, size));
    return TN_NODES(c, tn_scalar(c, TN_BOOL, true), tn_concat(c, TN_NODES(c, carried.v[0], part), 0));
}

tn_ragged tn_ragged_split(tn_ctx *c, tn_node *x, int axis, tn_node *sizes) {
    tn_expr *length = sizes->shape.v[0], *whole = x->shape.v[axis];
    sizes = tn_as_bounded(c, sizes, whole, "a part's size is {0}, but must be from 0 to {1}");
    tn_expr *sum = tn_size_of(c, tn_reduce(c, TN_ADD, sizes, TN_INTS(c, 0)), "the sum of its parts");
    tn_same_dim(c, sum, whole, "its parts add up to {0}, but the axis has size {1}");
    splitting s = {x, starts_of(c, sizes), sizes, axis};
    tn_compute d = tn_begin_compute(c, table_shape(c, length, tn_rank(x)));
    tn_exprs at = TN_EXPRS(c, d.at.v[0]);
    tn_expr *each = tn_element_count(c, tn_exprs_with(c, x->shape, axis, tn_index(c, 1)));
    tn_exprs row = tn_exprs_join(c, TN_EXPRS(c, tn_mul(c, tn_read_index(c, s.starts, at), each)),
                                 tn_exprs_with(c, x->shape, axis, tn_read_index(c, sizes, at)));
    tn_ragged r = {flat_data(c, x), table_of_formulas(c, d, row), tn_exprs_with(c, x->shape, axis, NULL), true};
    /* The parts of an inner axis are interleaved in x, so a loop copies them out one after another. */
    if (!tn_is_int(tn_element_count(c, tn_exprs_slice(c, x->shape, 0, axis)), 1))
        r.data =
            tn_loop_nodes(c, length, NULL, TN_NODES(c, tn_ragged_empty(c, x->dtype, r.shape).data), append_part, &s)
                .v[0];
    return r;
}

tn_node *tn_ragged_at(tn_ctx *c, const tn_ragged *r, tn_node *position) {
    if (is_regular_from(r, 0)) return tn_gather(c, as_stack(c, r), position, 0);
    tn_exprs row = tn_sizes_of(c, tn_gather(c, r->table, position, 0), "an item's size"), shape = {0};
    TN_EACH (common, r->shape) TN_PUSH(c, shape, common ? common : row.v[1 + common_at]);
    tn_compute d = tn_begin_compute(c, shape);
    d.value = tn_read(c, r->data, TN_EXPRS(c, tn_add(c, row.v[0], tn_flat_index(c, shape, d.at))));
    return tn_compute_node(c, "item", &d);
}

/* Checks that a position is in [-length, last], and returns it counted from the start. NULL stands for `last`. */
static tn_expr *checked_position(tn_ctx *c, tn_node *position, tn_expr *length, tn_expr *last) {
    tn_expr *given = position ? tn_indices_of(c, position, -TN_MAX_DIM, TN_MAX_DIM, "its position").v[0] : last;
    tn_require(c, tn_and(c, tn_le(c, tn_times(c, length, -1), given), tn_le(c, given, last)),
               "position {0} is out of range for a sequence of length {1}", given, length);
    return tn_from_end(c, given, length);
}

tn_ragged tn_ragged_insert(tn_ctx *c, const tn_ragged *r, tn_node *item, tn_node *position) {
    tn_require_same_type(c, r->data, item);
    if (tn_rank(item) != r->shape.len)
        tn_fail(c, TN_UNSUPPORTED,
                "it adds an item with %d axes to a sequence of run-time length whose items have %d; reshape the items "
                "to one number of axes",
                tn_rank(item), r->shape.len);
    tn_expr *length = tn_ragged_length(r);
    tn_node *row = tn_values(c, TN_I64, table_shape(c, tn_index(c, 1), r->shape.len),
                             tn_exprs_join(c, r->data->shape, item->shape));
    tn_ragged longer = {flat_data(c, tn_concat(c, TN_NODES(c, r->data, tn_flattened(c, item)), 0)),
                        tn_concat(c, TN_NODES(c, r->table, row), 0), common_sizes(c, r->shape, item->shape),
                        r->is_dense};
    tn_expr *place = checked_position(c, position, length, length);
    if (place == length) return longer;
    tn_compute d = tn_begin_compute(c, longer.table->shape);
    tn_expr *at = d.at.v[0], *shifted = tn_sub(c, at, tn_cast(c, TN_INDEX, tn_lt(c, place, at)));
    d.value = tn_read(c, longer.table, tn_exprs_with(c, d.at, 0, tn_select(c, tn_eq(c, at, place), length, shifted)));
    return (tn_ragged){longer.data, tn_compute_node(c, "sequence", &d), longer.shape, false};
}

/* Only the item's row of the table is removed. Its elements stay in the data. */
tn_ragged tn_ragged_erase(tn_ctx *c, const tn_ragged *r, tn_node *position) {
    tn_expr *length = tn_ragged_length(r), *last = tn_plus(c, length, -1);
    tn_expr *place = checked_position(c, position, length, last);
    tn_compute d = tn_begin_compute(c, table_shape(c, tn_max(c, last, tn_index(c, 0)), r->shape.len));
    tn_expr *from = tn_add(c, d.at.v[0], tn_cast(c, TN_INDEX, tn_le(c, place, d.at.v[0])));
    d.value = tn_read(c, r->table, tn_exprs_with(c, d.at, 0, from));
    return (tn_ragged){r->data, tn_compute_node(c, "sequence", &d), r->shape, false};
}

typedef struct {
    const tn_ragged *r;
    int axis;
    bool adds_axis;
} joining;

/* Returns an item with the concatenation axis moved to the front, since a loop can only append in place along axis
 * 0. */
static tn_node *piece_at(tn_ctx *c, const joining *j, tn_node *position) {
    tn_node *item = tn_ragged_at(c, j->r, position);
    return j->adds_axis ? tn_unsqueeze(c, item, TN_INTS(c, 0)) : tn_move_axis(c, item, j->axis, 0);
}

static tn_nodes append_piece(tn_ctx *c, tn_expr *iteration, tn_nodes carried, void *state) {
    tn_node *piece = piece_at(c, state, iteration_number(c, iteration));
    piece = tn_conform_unless_empty(c, piece, 0, carried.v[0]->shape);
    return TN_NODES(c, tn_scalar(c, TN_BOOL, true), tn_concat(c, TN_NODES(c, carried.v[0], piece), 0));
}

static tn_node *join_in_loop(tn_ctx *c, joining j) {
    /* An empty item may have any sizes on its other axes, so the result takes those of the longest item. */
    tn_node *lengths = tn_slice_at(c, j.r->table, 1, tn_index(c, j.adds_axis ? 0 : 1 + j.axis));
    tn_node *longest = tn_reshape(c, tn_arg_extreme(c, TN_MAXIMUM, lengths, 0, false), (tn_exprs){0});
    tn_exprs shape = tn_exprs_with(c, piece_at(c, &j, longest)->shape, 0, tn_index(c, 0));
    tn_nodes none = TN_NODES(c, tn_filled(c, j.r->data->dtype, shape, 0));
    return tn_move_axis(c, tn_loop_nodes(c, tn_ragged_length(j.r), NULL, none, append_piece, &j).v[0], 0, j.axis);
}

tn_node *tn_ragged_join(tn_ctx *c, const tn_ragged *r, int axis, bool adds_axis) {
    tn_require(c, tn_lt(c, tn_index(c, 0), tn_ragged_length(r)), "its sequence is empty", NULL, NULL);
    if (is_regular_from(r, 0)) {
        tn_node *y = tn_move_axis(c, as_stack(c, r), 0, axis);
        if (adds_axis) return y;
        tn_expr *joined = tn_mul(c, y->shape.v[axis], y->shape.v[axis + 1]);
        return tn_reshape(c, y, tn_exprs_splice(c, y->shape, axis, 2, TN_EXPRS(c, joined)));
    }
    if (adds_axis || axis > 0 || !is_regular_from(r, 1)) return join_in_loop(c, (joining){r, axis, adds_axis});
    tn_node *total = tn_reduce(c, TN_ADD, tn_slice_at(c, r->table, 1, tn_index(c, 1)), TN_INTS(c, 0));
    return tn_reshape(c, r->data, tn_exprs_with(c, r->shape, 0, tn_size_of(c, total, "its result's first size")));
}
