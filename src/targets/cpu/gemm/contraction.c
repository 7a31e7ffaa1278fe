/* The template for matmuls and for convolutions as implicit GEMMs, in which the rows are pixels and k runs over the
 * window and the input channels. This file chooses the cache blocking, and microkernel.c emits the code. A padded
 * convolution reads a padded copy of its tile's input, so that the inner loop has no bounds checks. */
#include <math.h>

#include "ops/ops.h"
#include "targets/cpu/gemm/panels.h"

static bool is_conv(const tn_stage *stage) { return stage->anchor->op == &tn_op_conv; }

static bool accepts(tn_ctx *c, const tn_stage *stage) {
    (void)c;
    const tn_node *n = stage->anchor;
    if (n->dtype != TN_F32 && n->dtype != TN_F64 && n->dtype != TN_I32) return false;
    /* For a single column, the map template is faster, because it vectorizes along k. */
    return is_conv(stage) || (n->op == &tn_op_matmul && !tn_is_int(n->shape.v[tn_rank(n) - 1], 1));
}

/* The left operand is read one element at a time, so a staged copy can keep the input's axis order. */
static tn_ints staging(tn_ctx *c, const tn_stage *stage) {
    if (!is_conv(stage) || (!tn_has_padding(tn_window_of(stage->anchor)) && tn_is_strided(c, stage->in[0])))
        return (tn_ints){0};
    return stage->in[0].value->op == TN_LOAD ? tn_memory_order(c, stage->in[0])
                                             : tn_channels_last(c, tn_rank(stage->anchor));
}

/* What the cost model needs to know about a GEMM. */
typedef struct {
    const tn_machine *machine;
    const tn_window *window; /* NULL unless the input is staged */
    tn_register_tile tile;
    int64_t columns, batches, bytes;
    /* The length of k, and of one row of the left operand in memory. They differ in a convolution, which reads each
     * pixel through several taps. */
    double depth, left_depth;
    bool is_packed, is_integer; /* an integer input is packed for dot2 or dot4 while it is staged */
} sizes;

/* Estimates the cycles of the whole kernel. A thread keeps a block of panels in L2 while it runs down a tile's rows. If
 * those rows fit too, they stay in L2 for the next block. */
static double estimate(const sizes *s, tn_tile_shape candidate, int64_t block, int64_t slices) {
    const double from_l2 = 100, from_l3 = 16; /* bytes per cycle of stall, on top of the arithmetic */
    const double per_slice = 5;               /* the cost of spilling the partial sums, in steps of k */
    const double per_row = 8, per_tile = 100; /* cycles to start reading a new range of memory */
    double l2 = (double)s->machine->l2_bytes, blocks = (double)tn_ceil_div(s->columns, block);
    double left = (double)(s->window ? tn_window_span(s->window, candidate.size) : candidate.elements) * s->left_depth *
                  (double)s->bytes;
    double right = (double)s->columns * s->depth * (double)s->bytes;
    double panels = (double)(block * s->bytes) * s->depth / (double)slices;
    double partial = slices > 1 ? (double)(candidate.elements * block * s->bytes) : 0;
    double steps = tn_split_axis_cycles(s->tile, candidate, s->columns);
    double cycles = (s->depth + per_slice * (double)(slices - 1)) * steps / (double)candidate.splits +
                    blocks * (per_tile + per_row * (double)candidate.elements);
    if (partial > l2 / 4) return INFINITY;
    if (s->window) cycles += left / (left > l2 / 2 || s->is_integer ? 6 : from_l3);
    cycles += blocks * left * (1 / from_l2 + tn_l2_miss_rate(s->machine, left + partial + 2 * panels) / from_l3);
    int64_t tiles = tn_imin(candidate.tiles * s->batches, INT32_MAX);
    double weights = s->is_packed ? tn_weight_cycles(s->machine, right, tiles, cycles) : (double)tiles * right / 4;
    return (cycles * (double)tiles + weights) * tn_imbalance(tiles * (int64_t)blocks);
}

/* Returns the number of slices of k for a block of `count` panels, or 0 if such a block is too wide for L2. */
static int64_t slices_for(const sizes *s, const tn_gemm *p, int64_t count, int64_t panels) {
    double bytes = s->depth * (double)(count * tn_tile_width(s->tile) * s->bytes);
    int64_t slices = s->is_packed ? tn_count_slices(s->machine, p->extents, bytes, count == panels)
                                  : bytes <= (double)s->machine->l2_bytes / (count == panels ? 2 : 4);
    return tn_imax(slices, count == 1 || p->groups > 1);
}

static sizes measure(tn_ctx *c, const tn_machine *machine, const tn_stage *stage, const tn_gemm *p) {
    int64_t rows = tn_imax(tn_estimate_size(c, tn_element_count(c, tn_exprs_pick(c, p->shape, p->row_axes))), 1);
    sizes s = {machine, staging(c, stage).len ? tn_window_of(stage->anchor) : NULL};
    s.columns = tn_imax(tn_estimate_size(c, p->shape.v[p->column_axis]) / p->groups, 1);
    s.tile = tn_choose_register_tile(machine, p->types.accumulator, p->multiply, rows, s.columns, 0);
    s.batches = tn_imin(tn_imax(tn_estimate_size(c, tn_element_count(c, p->shape)) / rows / s.columns, 1), INT32_MAX);
    s.bytes = tn_dtypes[p->types.accumulator].bytes;
    s.depth = (double)tn_imax(tn_estimate_size(c, tn_element_count(c, p->extents)), 1);
    s.left_depth = (double)tn_estimate_size(c, p->extents.v[p->extents.len - 1]);
    s.is_packed = tn_can_pack(c, p);
    s.is_integer = p->types.accumulator == TN_I32;
    return s;
}

static tn_tiling tile(tn_ctx *c, const tn_machine *machine, const tn_stage *stage) {
    enum { MAX_TILE_WIDTH = 512 };
    tn_gemm p = tn_describe_gemm(c, stage);
    sizes s = measure(c, machine, stage, &p);
    tn_tile_shapes candidates = tn_candidate_tile_shapes(c, p.shape, p.row_axes, MAX_TILE_WIDTH);
    int64_t width = tn_tile_width(s.tile), panels = tn_ceil_div(s.columns, width);
    tn_search search = tn_begin_search(tn_ints_range(c, 0, p.column_axis), p.column_axis);
    for (int64_t count = p.groups > 1 ? panels : 1; count <= panels; count++) {
        int64_t slices = count > 8 && panels % count ? 0 : slices_for(&s, &p, count, panels);
        if (slices == 0) continue;
        TN_EACH (candidate, candidates) {
            double cycles =
                estimate(&s, candidate, count * width, slices) * (double)tn_round_up(panels, count) / (double)panels;
            if (tn_improves(machine, &search, cycles,
                            (tn_knobs){{TN_METHOD_DIRECT, candidate.elements, count * width}}))
                search.tiling.size =
                    tn_exprs_with(c, tn_exprs_from_ints(c, candidate.size), p.column_axis, tn_index(c, count * width));
        }
    }
    tn_tiling best = search.tiling;
    if (p.groups > 1) best.size.v[1] = tn_floor_div(c, p.shape.v[1], tn_index(c, p.groups));
    for (int axis = p.column_axis + 1; axis < p.shape.len; axis++) TN_PUSH(c, best.order, axis);
    TN_PUSH(c, best.order, p.column_axis);
    return best;
}

static void *prepare(tn_ctx *c, const tn_machine *machine, const tn_stage *stage, tn_exprs max) {
    tn_cpu_gemm p = {tn_describe_gemm(c, stage)};
    tn_prepare_gemm(c, machine, &p, max);
    return tn_copy(c, &p, sizeof p);
}

static void emit(tn_ctx *c, const tn_machine *machine, const tn_stage *stage, void *prepared, tn_region region) {
    (void)machine;
    tn_gemm_operands operands = {tn_describe_gemm(c, stage).left, stage->accumulator, stage->epilogue.value,
                                 stage->out};
    tn_emit_gemm(c, prepared, operands, region);
}

const tn_template tn_contraction_template = {accepts, tile, staging, prepare, emit};
