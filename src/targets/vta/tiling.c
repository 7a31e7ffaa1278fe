#include "targets/vta/tiling.h"

#include <math.h>

enum { PORT_BYTES = 8, ALU_CYCLES = 2, FETCH_CYCLES = TN_VTA_INSTRUCTION_BYTES / PORT_BYTES };

/* The input pixels that one pass reads, in each block. */
static int64_t window_area(const tn_vta_problem *p, const tn_vta_tiling *t) {
    return tn_vta_reach(p->y, t->rows, t->tap_rows) * tn_vta_reach(p->x, t->columns, p->x.taps);
}

/* The accumulators hold two tiles, the steps' vectors, and a pool's input or a step's operand. */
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

/* The longer of computing and moving, with what cannot overlap at either end. A little of the shorter counts too, since
 * the overlap is never perfect. */
static double estimate(const tn_vta_problem *p, const tn_vta_tiling *t) {
    const double imperfection = 0.1;
    int64_t across = tn_ceil_div(p->y.out, t->rows) * tn_ceil_div(p->x.out, t->columns);
    int64_t deep = tn_ceil_div(p->bundle_out, t->blocks), row_passes = tn_ceil_div(p->y.taps, t->tap_rows);
    int64_t passes = tn_ceil_div(p->bundle_in, t->in_blocks) * row_passes, taps = p->y.taps * p->x.taps;
    int64_t results = p->out_blocks * p->y.out * p->x.out, pixels_read = across * row_passes * window_area(p, t);
    int64_t vector_loads = p->vector_steps * p->out_blocks * (t->keeps_weights || deep == 1 ? 1 : across);
    double own_loads = port_cycles(p, TN_VTA_ACC, vector_loads) + port_cycles(p, TN_VTA_ACC8, p->has_operand * results);
    double work = ALU_CYCLES * p->layer->steps.len, loads = 0, first_load = 0;
    if (p->layer->weights) {
        /* The two places hold all that a tile needs only if it has no more passes than that. */
        bool keeps_inputs = passes <= 2 && (!t->keeps_weights || across == 1);
        bool keeps_weights = passes <= 2 && (t->keeps_weights || deep == 1);
        loads = port_cycles(p, TN_VTA_INP, p->in_blocks * pixels_read * (keeps_inputs ? 1 : deep)) +
                port_cycles(p, TN_VTA_WGT, p->out_blocks * p->bundle_in * taps * (keeps_weights ? 1 : across));
        first_load = port_cycles(p, TN_VTA_INP, t->in_blocks * window_area(p, t)) +
                     port_cycles(p, TN_VTA_WGT, t->blocks * t->in_blocks * t->tap_rows * p->x.taps);
        work += (double)(1 + p->bundle_in * taps);
    } else {
        own_loads += port_cycles(p, TN_VTA_ACC8, p->in_blocks * pixels_read);
        work += p->is_pool ? (double)(ALU_CYCLES * taps) : 0;
    }
    int64_t per_tile = passes * (2 + (p->layer->weights ? t->in_blocks : 1)) + p->layer->steps.len + 2;
    double fetches = FETCH_CYCLES * (double)(p->bundles * deep * across) * (double)per_tile;
    double computing = work * (double)results + own_loads;
    double moving = loads + own_loads + fetches + port_cycles(p, TN_VTA_OUT, results * p->result_bytes);
    return fmax(computing, moving) + imperfection * fmin(computing, moving) + first_load +
           port_cycles(p, TN_VTA_OUT, t->blocks * t->rows * t->columns);
}

/* The sizes that cut a length into nearly equal parts, in rising order. */
static tn_ints even_cuts(tn_ctx *c, int64_t length, int64_t max) {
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

/* False if it does not fit. */
static bool consider(search *s, tn_vta_tiling t) {
    if (!fits(s->problem, &t)) return false;
    for (int order = 0; order < 2; order++) {
        t.keeps_weights = !order;
        double cycles = estimate(s->problem, &t);
        if (cycles < s->cycles) s->best = t, s->cycles = cycles;
    }
    return true;
}

tn_vta_tiling tn_vta_choose_tiling(tn_ctx *c, const tn_vta_problem *p) {
    int64_t max = tn_vta_depth(&p->config, TN_VTA_ACC) / 2;
    tn_ints blocks = even_cuts(c, p->bundle_out, max), in_blocks = even_cuts(c, p->bundle_in, max);
    tn_ints rows = even_cuts(c, p->y.out, max), columns = even_cuts(c, p->x.out, max);
    tn_ints tap_rows = even_cuts(c, p->y.taps, max);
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
