#include "targets/cpu/transforms/points.h"

#include "runtime/abi.h"

/* The axes of the product. */
enum { BLOCK, POINT, PATCH, COLUMN };
/* With this bit flipped, a pair is its number plus this. */
enum { BORROW = 0x8000 };

static tn_opcode multiply_of(const tn_points *p) { return p->dtype == TN_I32 ? TN_DOT2 : TN_MUL; }
static int64_t weight_count(const tn_points *p) { return p->blocks * p->count * p->depth * p->block; }

double tn_points_cycles(const tn_machine *machine, const tn_points *p, tn_box box) {
    const double from_l3 = 32, per_product = 30, per_sum = 1.5; /* bytes in a cycle; cycles */
    tn_register_tile tile = tn_choose_register_tile(machine, p->dtype, multiply_of(p), box.elements, p->block, 0);
    double count = (double)p->count, depth = (double)p->depth, blocks = (double)p->blocks;
    double steps = tn_cut_cycles(tile, box, p->block) / (double)box.cuts;
    double sums = (double)(box.elements * p->block), panels = 4 * depth * (double)p->block;
    double values = 4 * count * (double)box.elements * depth, products = 4 * count * sums;
    if (panels > (double)machine->l2_bytes / 4 && p->block > tn_tile_width(tile)) return INFINITY;
    double missed =
        tn_miss_share(machine, values + products + 2 * panels) * (values * (blocks + 1) + 2 * products * blocks);
    return count * blocks * (depth * steps + per_product + per_sum * sums / tile.lanes) + missed / from_l3;
}

double tn_boxes_cycles(const tn_machine *machine, const tn_points *p, tn_box box, double input_transform, double rest) {
    double weights = tn_weight_cycles(machine, 4 * (double)weight_count(p), box.tiles, rest);
    /* Threads that share a box each transform it. */
    double digests = (double)box.tiles + (p->blocks > 1 && box.tiles % 2 ? 0.5 : 0);
    return (rest * (double)box.tiles + input_transform * digests + weights) * tn_imbalance(box.tiles * p->blocks);
}

tn_exprs tn_points_weight_shape(tn_ctx *c, const tn_points *p) {
    return tn_exprs_from_ints(c, TN_INTS(c, p->blocks, p->count, p->depth, p->block));
}

/* Points are an odd number of cache lines apart, or a transform would find them all in one set of the cache. */
static tn_buffer *scratch_for(tn_ctx *c, const tn_points *p, int64_t each) {
    const int64_t line = TN_ALIGNMENT / sizeof(float);
    return tn_scratch(c, p->dtype, tn_index(c, p->count * (tn_ceil_div(each, line) | 1) * line));
}

void tn_prepare_points(tn_ctx *c, const tn_machine *machine, tn_points *p, int64_t max_patches, tn_source weights) {
    p->values = scratch_for(c, p, max_patches * p->depth);
    p->products = scratch_for(c, p, max_patches * p->block);
    tn_compute d = tn_begin_compute(c, tn_exprs_from_ints(c, TN_INTS(c, p->blocks, p->count, max_patches, p->block)));
    tn_expr *k = tn_reduce_over(c, &d, TN_EXPRS(c, tn_index(c, p->depth))).v[0];
    tn_expr *weight = tn_at(c, weights, tn_exprs_with(c, d.at, PATCH, k));
    p->product =
        (tn_cpu_gemm){tn_inner_gemm(c, &d, TN_INTS(c, PATCH), weight, multiply_of(p)), .packing = TN_PACKED_AT_LOAD};
    tn_prepare_gemm(c, machine, &p->product, tn_exprs_with(c, d.shape, BLOCK, tn_index(c, 1)));
    p->product.prefetches = true;
}

static tn_expr *element(tn_ctx *c, const tn_points *p, tn_buffer *buffer, tn_expr *point, tn_expr *within) {
    return tn_load(c, buffer, tn_add(c, tn_times(c, point, buffer->count->value.i / p->count), within));
}

tn_expr *tn_point_value(tn_ctx *c, const tn_points *p, tn_expr *point, tn_expr *patch, tn_expr *k) {
    return element(c, p, p->values, point, tn_add(c, tn_times(c, patch, p->depth), k));
}

tn_expr *tn_point_product(tn_ctx *c, const tn_points *p, tn_expr *point, tn_expr *patch, tn_expr *column) {
    return element(c, p, p->products, point, tn_add(c, tn_times(c, patch, p->block), column));
}

void tn_emit_points(tn_ctx *c, const tn_points *p, tn_expr *block, tn_expr *patches) {
    tn_expr **at = p->product.gemm.at.v, *sum = tn_new_var(c, TN_VAR_LOCAL, "sum", p->dtype, 1);
    tn_exprs max = tn_exprs_with(c, p->product.gemm.shape, BLOCK, tn_index(c, 1));
    tn_exprs first = tn_exprs_with(c, tn_exprs_from_ints(c, tn_ints_filled(c, max.len, 0)), BLOCK, block);
    /* With a whole tile of rows, the product need not clamp each one. Those beyond the last are never read back. */
    patches = tn_max(c, patches, tn_min(c, max.v[PATCH], tn_index(c, p->product.tile.rows)));
    tn_source out = {p->product.gemm.at, tn_point_product(c, p, at[POINT], at[PATCH], at[COLUMN])};
    tn_gemm_operands ends = {tn_point_value(c, p, at[POINT], at[PATCH], p->product.gemm.over.v[0]), sum, sum, out};
    tn_emit_gemm(c, &p->product, ends, (tn_region){first, tn_exprs_with(c, max, PATCH, patches), max});
}

tn_expr *tn_as_number(tn_ctx *c, tn_expr *operand) {
    tn_expr *borrow = tn_like(c, operand, BORROW);
    return operand->dtype == TN_I32 ? tn_sub(c, tn_binary(c, TN_XOR, operand, borrow), borrow) : operand;
}

tn_expr *tn_as_operand(tn_ctx *c, tn_expr *number) {
    tn_expr *borrow = tn_like(c, number, BORROW);
    return number->dtype == TN_I32 ? tn_binary(c, TN_XOR, tn_add(c, number, borrow), borrow) : number;
}
