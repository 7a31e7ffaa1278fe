/* Reshaping of heads, key masks and rotary embeddings. */
#include "ops/nn/attention.h"

#include <math.h>

#include "ops/core/operands.h"

tn_node *tn_split_heads(tn_ctx *c, tn_node *x, int64_t heads) {
    tn_expr *size =
        tn_divide_exactly(c, x->shape.v[2], tn_index(c, heads), "a size of {0} does not divide into {1} heads");
    return tn_move_axis(c, tn_reshape(c, x, TN_EXPRS(c, x->shape.v[0], x->shape.v[1], tn_index(c, heads), size)), 2, 1);
}

tn_node *tn_join_heads(tn_ctx *c, tn_node *x) {
    tn_exprs shape = TN_EXPRS(c, x->shape.v[0], x->shape.v[2], tn_mul(c, x->shape.v[1], x->shape.v[3]));
    return tn_reshape(c, tn_move_axis(c, x, 1, 2), shape);
}

tn_node *tn_share_heads(tn_ctx *c, tn_node *x, tn_expr *heads) {
    if (heads == x->shape.v[1]) return x;
    return tn_repeat(c, x, 1, tn_divide_exactly(c, heads, x->shape.v[1], "{0} heads cannot evenly share {1}"));
}

tn_node *tn_head_scale(tn_ctx *c, const tn_node *x) {
    tn_expr *size = tn_cast(c, x->dtype, x->shape.v[3]);
    tn_expr *scale = tn_div(c, tn_like(c, size, 1), tn_unary(c, TN_SQRT, size));
    return tn_scalar_of(c, x->dtype, scale);
}

tn_node *tn_key_bias(tn_ctx *c, tn_dtype dtype, const tn_key_limits *limits) {
    tn_expr *one = tn_index(c, 1), *batch = limits->lengths ? limits->lengths->shape.v[0] : one;
    tn_compute d = tn_begin_compute(c, TN_EXPRS(c, batch, one, limits->queries, limits->keys));
    tn_expr *key = d.at.v[3], *first = limits->past, *sees = tn_bool(c, true);
    if (limits->lengths) {
        tn_expr *given = tn_cast(c, TN_I64, tn_read(c, limits->lengths, TN_EXPRS(c, d.at.v[0])));
        tn_expr *length = tn_cast(c, TN_INDEX, tn_clamp(c, given, tn_like(c, given, 0), tn_like(c, given, TN_MAX_DIM)));
        first = tn_sub(c, length, limits->queries);
        sees = tn_lt(c, key, length);
    }
    tn_expr *own = tn_add(c, first, d.at.v[2]);
    if (limits->left >= 0) sees = tn_and(c, sees, tn_le(c, tn_plus(c, own, -limits->left), key));
    if (limits->right >= 0) sees = tn_and(c, sees, tn_le(c, key, tn_plus(c, own, limits->right)));
    d.value = tn_select(c, sees, tn_number(c, dtype, 0), tn_number(c, dtype, -INFINITY));
    return tn_compute_node(c, "key mask", &d);
}

tn_node *tn_rotate_heads(tn_ctx *c, tn_node *x, tn_node *cosines, tn_node *sines, bool interleaved) {
    tn_expr *pairs = cosines->shape.v[2], *rotated = tn_times(c, pairs, 2), *two = tn_index(c, 2);
    tn_require(c, tn_le(c, rotated, x->shape.v[3]), "it rotates {0} elements of heads that have only {1}", rotated,
               x->shape.v[3]);
    tn_compute d = tn_begin_compute(c, x->shape);
    tn_expr *i = d.at.v[3], *pair = interleaved ? tn_floor_div(c, i, two) : tn_mod(c, i, pairs);
    tn_expr *side = interleaved ? tn_mod(c, i, two) : tn_floor_div(c, i, pairs);
    tn_expr *to_other = tn_mul(c, tn_plus(c, tn_times(c, side, -2), 1), interleaved ? tn_index(c, 1) : pairs);
    tn_exprs angles = TN_EXPRS(c, x->shape.v[0], x->shape.v[2], pairs), angle = TN_EXPRS(c, d.at.v[0], d.at.v[2], pair);
    tn_require_stretches(c, cosines, angles, "its table of cosines");
    tn_require_stretches(c, sines, angles, "its table of sines");
    tn_dtype wide = tn_dtypes[x->dtype].wide;
    tn_expr *cosine = tn_cast(c, wide, tn_read(c, cosines, tn_broadcast_position(c, cosines->shape, angles, angle)));
    tn_expr *sine = tn_cast(c, wide, tn_read(c, sines, tn_broadcast_position(c, sines->shape, angles, angle)));
    tn_expr *own = tn_read(c, x, d.at), *straight = tn_mul(c, tn_cast(c, wide, own), cosine);
    tn_expr *across =
        tn_mul(c, tn_cast(c, wide, tn_read(c, x, tn_exprs_with(c, d.at, 3, tn_add(c, i, to_other)))), sine);
    across = tn_select(c, tn_eq(c, side, tn_index(c, 0)), tn_unary(c, TN_NEG, across), across);
    d.value = tn_when(c, tn_lt(c, i, rotated), tn_cast(c, x->dtype, tn_add(c, straight, across)), own);
    return tn_compute_node(c, "rotary embedding", &d);
}
