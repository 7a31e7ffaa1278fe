#include "import/mxnet/boxes.h"

#include <math.h>

#include "ops/math/sort.h"
#include "ops/shape/compact.h"

tn_node *tn_mx_column(tn_ctx *c, tn_node *rows, int64_t nth) { return tn_slice_at(c, rows, 2, tn_index(c, nth)); }

tn_node *tn_mx_columns(tn_ctx *c, tn_node *rows, int64_t first, int64_t count) {
    return tn_slice_axis(c, rows, 2, tn_index(c, first), tn_index(c, count));
}

tn_node *tn_mx_pick_best(tn_ctx *c, tn_node *scores, tn_node *counts, int64_t max) {
    tn_expr *k = max > 0 ? tn_min(c, tn_index(c, max), scores->shape.v[1]) : scores->shape.v[1];
    tn_node *order =
        tn_top_k(c, tn_where(c, counts, scores, tn_scalar(c, scores->dtype, -INFINITY)), 1, k, true).indices;
    return tn_where(c, tn_take_picks(c, counts, order, false), order, tn_scalar(c, TN_I64, -1));
}

tn_node *tn_mx_suppress_picks(tn_ctx *c, tn_suppression of, tn_node *picks) {
    of.boxes = tn_take_picks(c, of.boxes, picks, 0);
    of.scores = tn_unsqueeze(c, tn_take_picks(c, of.scores, picks, NAN), TN_INTS(c, 1));
    if (of.labels) of.labels = tn_take_picks(c, of.labels, picks, 0);
    if (!of.max) of.max = picks->shape.v[1];
    return tn_squeeze(c, tn_suppress(c, of), TN_INTS(c, 1));
}

tn_floats tn_mx_floats_or(tn_ctx *c, tn_mx_call *op, const char *name, tn_floats otherwise) {
    tn_floats values = tn_attr_has(op->attrs, name) ? tn_attr_floats(c, op->attrs, name) : otherwise;
    if (values.len == 0) tn_fail(c, TN_BAD_MODEL, "its list of '%s' is empty", name);
    return values;
}

tn_node *tn_mx_as_pairs(tn_ctx *c, tn_exprs items) {
    return tn_values(c, TN_F32, tn_exprs_from_ints(c, TN_INTS(c, items.len / 2, 2)), items);
}
