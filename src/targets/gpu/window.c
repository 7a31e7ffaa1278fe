/* The template for depthwise convolutions and pools. Each thread computes a vector of channels for a few adjacent
 * pixels, so that its loads are wide, and the inputs and weights that the pixels share are loaded once. */
#include <math.h>

#include "ir/expr/walk.h"
#include "ir/loop/blocked_sums.h"
#include "lower/gemm.h"
#include "ops/ops.h"
#include "support/map.h"
#include "targets/gpu/candidates.h"
#include "targets/gpu/epilogue.h"
#include "targets/gpu/template.h"
#include "targets/gpu/vectors.h"

enum { MAX_CHANNELS = 8, MAX_PIXELS = 4, MAX_GROUP = 128, MAX_UNROLLED = 160 /* multiply-adds */ };

typedef struct {
    int channels, pixels;
} window_plan;

static tn_exprs taps_of(tn_ctx *c, const tn_node *n) { return tn_exprs_from_ints(c, tn_window_of(n)->size); }

/* Returns a convolution's weights, by channel and then tap. Constant ones are packed with their channels innermost, and
 * keep their encoding. */
static tn_source find_weights(tn_ctx *c, const tn_stage *stage) {
    tn_gemm gemm = tn_describe_gemm(c, stage);
    tn_exprs taps = tn_exprs_slice(c, gemm.over, 0, gemm.over.len - 1), channel = TN_EXPRS(c, gemm.at.v[1]);
    tn_source weights = {tn_exprs_join(c, channel, taps), gemm.right};
    if (!tn_reads_only_weights(c, gemm.right)) return weights;
    tn_encoding encoding = tn_split_encoding(c, &gemm, gemm.groups);
    if (tn_is_integer(gemm.right->dtype) && gemm.right->op == TN_CAST) {
        encoding = (tn_encoding){gemm.right->arg[0], tn_new_alias(c, "element", gemm.right->arg[0])};
        encoding.decoded = tn_cast(c, gemm.right->dtype, encoding.element);
    }
    tn_exprs at = tn_exprs_join(c, taps, channel);
    tn_compute packed = tn_begin_compute(c, tn_exprs_join(c, taps_of(c, stage->anchor), TN_EXPRS(c, gemm.shape.v[1])));
    packed.value = tn_substitute(c, encoding.stored, at, packed.at);
    weights.value = tn_decode(c, encoding, tn_load(c, tn_precompute(c, &packed), tn_flat_index(c, packed.shape, at)));
    return weights;
}

/* `at` is a position in the result, and may be past the end of its last axis. */
static tn_expr *input_at(tn_ctx *c, const tn_stage *stage, tn_exprs at, tn_exprs tap) {
    const tn_node *n = stage->anchor;
    tn_exprs pixel = tn_window_position(c, tn_window_of(n), tn_exprs_slice(c, at, 2, at.len), tap);
    tn_expr *element = tn_at(c, stage->in[0], tn_exprs_join(c, tn_exprs_slice(c, at, 0, 2), pixel));
    tn_exprs sizes = tn_exprs_slice(c, n->in.v[0]->shape, 2, at.len);
    return tn_when(c, tn_is_inside(c, sizes, pixel), element, tn_window_padding(c, n));
}

static tn_expr *let_once(tn_ctx *c, tn_map *known, tn_expr *value) {
    tn_expr *named = tn_map_get(known, value);
    if (!named) tn_map_put(c, known, value, named = tn_let(c, "x", value));
    return named;
}

/* `runs` has a run for each pixel. The outer axes of a large window are loops, and the rest is unrolled. */
static tn_exprs reduce_windows(tn_ctx *c, const tn_stage *stage, tn_result_runs runs) {
    const tn_node *n = stage->anchor;
    tn_opcode combine = tn_window_combine(n);
    tn_source weights = n->op == &tn_op_conv ? find_weights(c, stage) : (tn_source){0};
    tn_exprs totals = {0}, factors = {0}, taps = taps_of(c, n);
    for (int i = 0; i < tn_lane_count(runs.run) * tn_lane_count(runs.lane); i++)
        TN_PUSH(c, totals, tn_variable(c, "total", tn_reduction_identity(c, combine, n->dtype)));
    int rolled = tn_count_rolled(taps, MAX_UNROLLED / tn_imax(totals.len, 1));
    tn_exprs outer = tn_for_nest(c, "tap", tn_exprs_slice(c, taps, 0, rolled), false);
    tn_exprs inner = tn_exprs_slice(c, taps, rolled, taps.len);
    for (int64_t i = 0; i < tn_element_count(c, inner)->value.i; i++) {
        tn_exprs tap = tn_exprs_join(c, outer, tn_unflatten(c, inner, tn_index(c, i)));
        tn_exprs pixels = tn_for_each_lane(c, input_at(c, stage, runs.position, tap), runs.run);
        TN_EACH (pixel, pixels) factors = tn_exprs_join(c, factors, tn_for_each_lane(c, pixel, runs.lane));
        if (!weights.value) continue;
        tn_expr *weight = tn_at(c, weights, tn_exprs_join(c, TN_EXPRS(c, runs.position.v[1]), tap));
        factors = tn_exprs_join(c, factors, tn_for_each_lane(c, weight, runs.lane));
    }
    factors = tn_load_together(c, factors, (tn_exprs){0});
    tn_map known = {0};
    int lanes = tn_lane_count(runs.lane);
    for (int first = 0; first < factors.len; first += totals.len + (weights.value ? lanes : 0))
        TN_EACH (total, totals) {
            tn_expr *term = let_once(c, &known, factors.v[first + total_at]);
            if (weights.value)
                term = tn_multiply(c, tn_multiply_opcode(n), term,
                                   let_once(c, &known, factors.v[first + totals.len + total_at % lanes]));
            tn_assign(c, total, tn_accumulate(c, combine, total, term));
        }
    tn_end_nest(c, rolled);
    return totals;
}

/* Returns the shape of the grid of threads, in the result's order of axes. */
static tn_exprs count_threads(tn_ctx *c, const tn_node *n, window_plan plan) {
    int last = tn_rank(n) - 1;
    tn_exprs counts = tn_exprs_with(c, n->shape, last, tn_div_up(c, n->shape.v[last], tn_index(c, plan.pixels)));
    return tn_exprs_with(c, counts, 1, tn_floor_div(c, n->shape.v[1], tn_index(c, plan.channels)));
}

static tn_functions emit_window(tn_ctx *c, const tn_gpu_limits *gpu, const tn_stage *stage, window_plan plan) {
    const tn_node *n = stage->anchor;
    int last = tn_rank(n) - 1;
    tn_ints order = tn_channels_last(c, tn_rank(n));
    tn_exprs counts = tn_exprs_pick(c, count_threads(c, n, plan), order);
    tn_begin_function(c);
    tn_expr *thread = tn_for_each_thread(c, tn_element_count(c, counts), (int)tn_imin(gpu->group_size, MAX_GROUP));
    tn_exprs found = tn_let_position(c, counts, thread), at = tn_exprs_of(c, found.v, found.len);
    for (int i = 0; i < order.len; i++) at.v[order.v[i]] = found.v[i];
    tn_result_runs runs = {tn_new_position(c, "pixel", tn_index(c, plan.pixels)),
                           tn_new_position(c, "lane", tn_index(c, plan.channels)), at};
    at.v[1] = tn_add(c, tn_times(c, at.v[1], plan.channels), runs.lane);
    at.v[last] = tn_add(c, tn_times(c, at.v[last], plan.pixels), runs.run);
    tn_exprs totals = reduce_windows(c, stage, runs);
    runs.is_stored = tn_lt(c, at.v[last], n->shape.v[last]);
    at.v[last] = tn_min(c, at.v[last], tn_plus(c, n->shape.v[last], -1));
    tn_put_runs(c, stage, runs, totals);
    tn_end(c);
    return tn_only_kernel(c);
}

/* Returns the most channels that one load can take. */
static int count_channels(tn_ctx *c, const tn_stage *stage) {
    int channels = 1;
    tn_exprs parts = tn_is_const(stage->in[0].at.v[1]) ? (tn_exprs){0} : tn_parts(c, stage->in[0].value);
    TN_EACH (part, parts)
        if (tn_loads_along(c, part, stage->in[0].at.v[1]))
            channels = (int)tn_imin(TN_VECTOR_BYTES / tn_dtypes[part->dtype].bytes, MAX_CHANNELS);
    return tn_largest_factor(c, stage->anchor->shape.v[1], channels);
}

/* Estimates a unit's cycles. Until a unit has several threads for each lane, those wait for their own results, so fewer
 * and longer threads are slower. That keeps the tiles small at batch 1. */
static double estimate(tn_ctx *c, const tn_gpu_limits *gpu, const tn_stage *stage, window_plan plan) {
    const double lanes = 128, min_cycles = 4, per_load = 12, per_thread = 40;
    const tn_node *n = stage->anchor;
    const tn_window *window = tn_window_of(n);
    int last = window->size.len - 1;
    double taps = (double)tn_element_count(c, taps_of(c, n))->value.i, width = (double)window->size.v[last];
    double columns = width * plan.pixels;
    if (window->dilation.v[last] == 1)
        columns = fmin(columns, (double)window->stride.v[last] * (plan.pixels - 1) + width);
    double loads = taps / width * columns + (n->op == &tn_op_conv ? taps : 0);
    double arithmetic = (taps + tn_cost(c, stage->epilogue.value)) * plan.pixels * plan.channels;
    double threads = (double)tn_estimate_size(c, tn_element_count(c, count_threads(c, n, plan)));
    return (per_thread + per_load * loads + arithmetic) * fmax(threads / gpu->units / lanes, min_cycles);
}

/* A large window with few results is better reduced by a team of threads, and a long sum needs blocks. */
static bool suits(tn_ctx *c, const tn_gpu_limits *gpu, const tn_node *n) {
    enum { FEW_TAPS = 25 };
    tn_expr *taps = tn_element_count(c, taps_of(c, n));
    int64_t results = tn_estimate_size(c, tn_element_count(c, n->shape));
    if (taps->value.i > FEW_TAPS && results < (int64_t)gpu->units * gpu->group_size) return false;
    return !tn_is_long_reduction(TN_F32, taps, TN_REDUCTION_BLOCK);
}

tn_functions tn_gpu_window(tn_ctx *c, const tn_gpu_limits *gpu, const tn_stage *stage) {
    const tn_node *n = stage->anchor;
    if (!tn_is_channelwise_window(n) || !suits(c, gpu, n)) return (tn_functions){0};
    tn_ints size = tn_window_of(n)->size;
    int widest = count_channels(c, stage);
    tn_candidates all = {0};
    for (int channels = widest; channels >= 1 && 2 * channels >= widest; channels /= 2)
        for (int pixels = 1; pixels <= MAX_PIXELS && pixels <= n->shape.v[tn_rank(n) - 1]->hi; pixels *= 2) {
            window_plan plan = {channels, pixels};
            /* Pixels share loads only within a row of the window that is unrolled. */
            if (pixels > 1 && size.v[size.len - 1] * pixels * channels > MAX_UNROLLED) break;
            TN_OFFER(c, &all, plan, estimate(c, gpu, stage, plan), "%d channels of %d pixels", channels, pixels);
        }
    const window_plan *plan = tn_pick_candidate(c, gpu, all);
    return plan ? emit_window(c, gpu, stage, *plan) : (tn_functions){0};
}
