/* SpaceToBatch and BatchToSpace, which move the positions within each spatial block into the batch axis, and back. */
#include "ops/shape/indexing.h"

#include "ir/print.h"
#include "runtime/manifest.h"

tn_blocks tn_blocks_of(tn_ctx *c, tn_node *sizes, tn_node *margins) {
    int64_t axes = tn_static_count(c, sizes);
    if (tn_rank(sizes) != 1 || axes > TN_MAX_RANK ||
        !tn_exprs_equal(margins->shape, TN_EXPRS(c, tn_index(c, axes), tn_index(c, 2))))
        tn_fail(c, TN_BAD_MODEL, "its block sizes %s and margins %s must have the shapes [n] and [n, 2], for n axes",
                tn_shape_text(c, sizes->shape), tn_shape_text(c, margins->shape));
    tn_blocks blocks = {tn_indices_of(c, sizes, 1, TN_MAX_DIM, "a block's size")};
    tn_exprs pairs = tn_indices_of(c, margins, 0, TN_MAX_DIM, "an amount to pad or crop");
    for (int i = 0; i < axes; i++) {
        TN_PUSH(c, blocks.before, pairs.v[2 * i]);
        TN_PUSH(c, blocks.after, pairs.v[2 * i + 1]);
    }
    return blocks;
}

static void check_blocks(tn_ctx *c, const tn_node *x, tn_blocks blocks) {
    if (tn_rank(x) <= blocks.size.len)
        tn_fail(c, TN_BAD_MODEL, "its input has the shape %s, but needs a batch and %d spatial axes",
                tn_shape_text(c, x->shape), blocks.size.len);
    double count = 1;
    TN_EACH (size, blocks.size) count *= (double)size->lo;
    if (count > TN_MAX_DIM) tn_fail(c, TN_BAD_MODEL, "its blocks %s are too large", tn_shape_text(c, blocks.size));
}

tn_node *tn_space_to_batch(tn_ctx *c, tn_node *x, tn_blocks blocks, tn_node *filler) {
    check_blocks(c, x, blocks);
    tn_require_same_type(c, x, filler);
    int axes = blocks.size.len;
    tn_exprs parts = tn_exprs_join(c, blocks.size, TN_EXPRS(c, x->shape.v[0]));
    tn_exprs shape = tn_exprs_with(c, x->shape, 0, tn_element_count(c, parts));
    for (int i = 0; i < axes; i++) {
        tn_expr *padded = tn_add(c, x->shape.v[i + 1], tn_add(c, blocks.before.v[i], blocks.after.v[i]));
        shape.v[i + 1] =
            tn_divide_exactly(c, padded, blocks.size.v[i], "a padded size of {0} does not divide into blocks of {1}");
    }
    tn_compute d = tn_begin_compute(c, shape);
    tn_exprs within = tn_unflatten(c, parts, d.at.v[0]), from = tn_exprs_with(c, d.at, 0, within.v[axes]);
    tn_expr *is_inside = tn_bool(c, true);
    for (int i = 0; i < axes; i++) {
        tn_expr *padded = tn_add(c, tn_mul(c, d.at.v[i + 1], blocks.size.v[i]), within.v[i]);
        from.v[i + 1] = tn_sub(c, padded, blocks.before.v[i]);
        is_inside = tn_and(c, is_inside, tn_in_range(c, from.v[i + 1], x->shape.v[i + 1]));
    }
    tn_expr *padding = tn_read(c, tn_reshape(c, filler, (tn_exprs){0}), (tn_exprs){0});
    d.value = tn_when(c, is_inside, tn_read(c, x, from), padding);
    return tn_compute_node(c, "space to batch", &d);
}

tn_node *tn_batch_to_space(tn_ctx *c, tn_node *x, tn_blocks blocks) {
    check_blocks(c, x, blocks);
    tn_expr *batch = tn_divide_exactly(c, x->shape.v[0], tn_element_count(c, blocks.size),
                                       "a batch of {0} does not divide into blocks of {1} elements");
    tn_exprs shape = tn_exprs_with(c, x->shape, 0, batch), within = {0};
    for (int i = 0; i < blocks.size.len; i++) {
        tn_expr *whole = tn_mul(c, x->shape.v[i + 1], blocks.size.v[i]);
        tn_expr *size = tn_sub(c, whole, tn_add(c, blocks.before.v[i], blocks.after.v[i]));
        shape.v[i + 1] = tn_valid_dim(c, size, "its crops leave an axis with size {0}");
    }
    tn_compute d = tn_begin_compute(c, shape);
    tn_exprs from = tn_exprs_of(c, d.at.v, d.at.len);
    for (int i = 0; i < blocks.size.len; i++) {
        tn_expr *position = tn_add(c, d.at.v[i + 1], blocks.before.v[i]);
        from.v[i + 1] = tn_floor_div(c, position, blocks.size.v[i]);
        TN_PUSH(c, within, tn_mod(c, position, blocks.size.v[i]));
    }
    from.v[0] = tn_add(c, tn_mul(c, tn_flat_index(c, blocks.size, within), batch), d.at.v[0]);
    d.value = tn_read(c, x, from);
    return tn_compute_node(c, "batch to space", &d);
}
