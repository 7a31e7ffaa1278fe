/* Chooses a layer's tiling, by trying every balanced one that fits the on-chip buffers against a cost model. */
#include <math.h>

#include "targets/vta/stream.h"

enum { PORT_BYTES = 8, ALU_CYCLES = 2, FETCH_CYCLES = TN_VTA_INSTRUCTION_BYTES / PORT_BYTES };

/* Returns how many input pixels one pass reads from each block. */
static int64_t window_area(const tn_vta_problem *p, const tn_vta_tiling *t) {
    return tn_vta_input_extent(p->y, t->rows, t->tap_rows) * tn_vta_input_extent(p->x, t->columns, p->x.taps);
}

/* The accumulator buffer must hold two tiles, the ALU steps' vectors, and a pool's input or the layer's second
 * input. */
static bool fits(const tn_vta_problem *p, const tn_vta_tiling *t) {
    int64_t pixels = t->rows * t->columns, area = window_area(p, t);
    int64_t spare = p->is_pool ? area : p->has_operand ? pixels : 0;
    int64_t uops = t->blocks * t->in_blocks * t->tap_rows * p->x.taps;
    if (t->blocks * (2 * pixels + p->vector_steps + spare) > tn_vta_depth(&p->config, TN_VTA_ACC)) return false;
    if ((p->is_pool || p->layer->weights) && uops > tn_vta_depth(&p->config, TN_VTA_UOP)) return false;
    return !p->layer->weights || (2 * uops <= tn_vta_depth(&p->config, TN_VTA_WGT) &&
                                  2 * t->in_blocks * area <= tn_vta_depth(&p->config, TN_VTA_INP));
}

static double port_cycles(const tn_vta_problem *p, tn_vta_memory memory, int64_t elements) {
    return (double)elements * (double)tn_vta_element_bytes(&p->config, memory) / PORT_BYTES;
}

/* Estimates the cycles as the larger of computation and data transfer, plus the first load and the last store, which
 * overlap with nothing. A little of the smaller is added, since the overlap is never perfect. */
static double estimate(const tn_vta_problem *p, const tn_vta_tiling *t) {
    const double imperfection = 0.1;
    int64_t pixel_tiles = tn_ceil_div(p->y.out, t->rows) * tn_ceil_div(p->x.out, t->columns);
    int64_t channel_tiles = tn_ceil_div(p->bundle_out, t->blocks), row_passes = tn_ceil_div(p->y.taps, t->tap_rows);
    int64_t passes = tn_ceil_div(p->bundle_in, t->in_blocks) * row_passes, taps = p->y.taps * p->x.taps;
    int64_t results = p->out_blocks * p->y.out * p->x.out, pixels_read = pixel_tiles * row_passes * window_area(p, t);
    int64_t vector_loads =
        p->vector_steps * p->out_blocks * (t->is_weight_stationary || channel_tiles == 1 ? 1 : pixel_tiles);
    double own_loads = port_cycles(p, TN_VTA_ACC, vector_loads) + port_cycles(p, TN_VTA_ACC8, p->has_operand * results);
    double work = ALU_CYCLES * p->layer->steps.len, loads = 0, first_load = 0;
    if (p->layer->weights) {
        /* The two halves of a buffer hold all that a tile needs only if the tile takes at most two passes. */
        bool reuses_inputs = passes <= 2 && (!t->is_weight_stationary || pixel_tiles == 1);
        bool reuses_weights = passes <= 2 && (t->is_weight_stationary || channel_tiles == 1);
        loads = port_cycles(p, TN_VTA_INP, p->in_blocks * pixels_read * (reuses_inputs ? 1 : channel_tiles)) +
                port_cycles(p, TN_VTA_WGT, p->out_blocks * p->bundle_in * taps * (reuses_weights ? 1 : pixel_tiles));
        first_load = port_cycles(p, TN_VTA_INP, t->in_blocks * window_area(p, t)) +
                     port_cycles(p, TN_VTA_WGT, t->blocks * t->in_blocks * t->tap_rows * p->x.taps);
        work += (double)(1 + p->bundle_in * taps);
    } else {
        own_loads += port_cycles(p, TN_VTA_ACC8, p->in_blocks * pixels_read);
        work += p->is_pool ? (double)(ALU_CYCLES * taps) : 0;
    }
    int64_t per_tile = passes * (2 + (p->layer->weights ? t->in_blocks : 1)) + p->layer->steps.len + 2;
    double fetches = FETCH_CYCLES * (double)(p->bundles * channel_tiles * pixel_tiles) * (double)per_tile;
    double computing = work * (double)results + own_loads;
    double moving = loads + own_loads + fetches + port_cycles(p, TN_VTA_OUT, results * p->result_bytes);
    return fmax(computing, moving) + imperfection * fmin(computing, moving) + first_load +
           port_cycles(p, TN_VTA_OUT, t->blocks * t->rows * t->columns);
}

/* Returns the tile sizes that split a length into nearly equal parts, in increasing order. */
static tn_ints balanced_sizes(tn_ctx *c, int64_t length, int64_t max) {
    tn_ints sizes = {0};
    for (int64_t size = 1; size <= tn_imin(length, max); size++)
        if (size == tn_ceil_div(length, tn_ceil_div(length, size))) TN_PUSH(c, sizes, size);
    return sizes;
}

typedef struct {
    const tn_vta_problem *problem;
    tn_vta_tiling best;
    double cycles;
} search;

/* Tries a tiling in both loop orders. Returns false if it does not fit. */
static bool consider(search *s, tn_vta_tiling t) {
    if (!fits(s->problem, &t)) return false;
    for (int order = 0; order < 2; order++) {
        t.is_weight_stationary = !order;
        double cycles = estimate(s->problem, &t);
        if (cycles < s->cycles) s->best = t, s->cycles = cycles;
    }
    return true;
}

tn_vta_tiling tn_vta_choose_tiling(tn_ctx *c, const tn_vta_problem *p) {
    int64_t max = tn_vta_depth(&p->config, TN_VTA_ACC) / 2;
    tn_ints blocks = balanced_sizes(c, p->bundle_out, max), in_blocks = balanced_sizes(c, p->bundle_in, max);
    tn_ints rows = balanced_sizes(c, p->y.out, max), columns = balanced_sizes(c, p->x.out, max);
    tn_ints tap_rows = balanced_sizes(c, p->y.taps, max);
    search s = {p, .cycles = INFINITY};
    TN_EACH (block_count, blocks)
        TN_EACH (row_count, rows)
            TN_EACH (column_count, columns) {
                tn_vta_tiling t = {block_count, row_count, column_count};
                TN_EACH (count, tap_rows) {
                    t.in_blocks = 1, t.tap_rows = count;
                    if (!consider(&s, t)) break;
                }
                TN_EACH (count, in_blocks) {
                    t.in_blocks = count, t.tap_rows = p->y.taps;
                    if (!consider(&s, t)) break;
                }
            }
    TN_ASSERT(c, s.best.blocks > 0);
    return s.best;
}
