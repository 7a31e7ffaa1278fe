/* Chooses the tiles of a depthwise convolution or a pool, and so of the convolution that feeds it.
 *
 * A tile with all the channels runs straight through memory. One with a few keeps its scratch and its feeder's weights
 * in L1. Either can roll: the tiles then follow each other down the picture, and keep the rows that they share. */
#include "ops/ops.h"
#include "targets/cpu/template.h"

enum { L1_ROOM = 24 << 10 };

typedef struct {
    const tn_machine *machine;
    const tn_window *window;
    double taps;
    int64_t all_channels, lanes;
    double producer_depth;   /* what it sums for each element, or 0 */
    double producer_vectors; /* that it reads for each pixel */
    bool is_large_input, is_large_output;
} sizes;

static sizes measure(tn_ctx *c, const tn_machine *machine, const tn_stage *stage) {
    const tn_node *n = stage->anchor, *producer = stage->producer ? stage->producer->anchor : NULL;
    sizes s = {machine, tn_window_of(n), 1, tn_imax(tn_estimate_size(c, n->shape.v[1]), 1),
               tn_lanes(machine, n->dtype)};
    TN_EACH (size, s.window->size) s.taps *= (double)size;
    s.is_large_output = tn_outgrows_cache(c, machine->l2_bytes, stage->out.value->buffer);
    const tn_node *source = (producer ? producer : n)->in.v[0];
    double elements = (double)tn_estimate_size(c, tn_element_count(c, source->shape));
    s.is_large_input = elements * tn_dtypes[n->dtype].bytes > (double)machine->l2_bytes / 2;
    if (!producer) return s;
    double pixels = (double)tn_estimate_size(c, tn_element_count(c, producer->shape)) / (double)s.all_channels;
    s.producer_depth = (double)tn_estimate_size(c, tn_element_count(c, producer->op->define(c, producer).extents));
    s.producer_vectors = elements / fmax(pixels, 1) / (double)s.lanes;
    return s;
}

/* The share of a box's input that the box above it does not need. */
static double fresh_share(const tn_window *window, tn_box box) {
    int64_t rows = box.size.v[2] * window->stride.v[0];
    int64_t shared = tn_window_reach(window, 0) - window->stride.v[0];
    return (double)rows / (double)(rows + shared);
}

static double estimate(const sizes *s, tn_box box, int64_t channels, bool rolls) {
    /* In cycles: for a tile, for a vector that comes from L2 or L3, and for one whose neighbours come much later. */
    const double per_tile = 300, from_l2 = 1.2, from_l3 = 3, astray = 4 * (double)s->lanes / (double)channels;
    int64_t blocks = tn_ceil_div(s->all_channels, channels);
    double vectors = (double)tn_ceil_div(channels, s->lanes), bytes = vectors * s->machine->vector_bytes;
    double inputs = (double)tn_window_span(s->window, box.size);
    if (box.elements > 1 && inputs * bytes > (double)s->machine->l2_bytes / 4) return INFINITY;

    double each_input = 1 + s->producer_depth / 2 * (s->producer_depth * bytes > L1_ROOM ? 1.08 : 1);
    double each_output = 1 + s->taps / 2 + (blocks > 1 && s->is_large_output ? astray : 0);
    if (inputs * bytes > L1_ROOM) each_input += from_l2;
    if (blocks > 1 && s->is_large_input && !s->producer_depth) each_input += astray;
    if (blocks > 1) each_input += s->producer_vectors / vectors * (rolls && s->is_large_input ? from_l3 : from_l2);
    /* Each thread's first tile has nothing to keep. */
    double share = rolls ? fresh_share(s->window, box) : 1;
    share += (1 - share) * fmin(2 / (double)box.cuts, 1);
    double each = per_tile + vectors * (inputs * share * each_input + (double)box.elements * each_output);
    return each * (double)(box.tiles * blocks) * tn_imbalance(box.tiles * blocks);
}

static tn_ints rolling_order(tn_ctx *c, int rank) {
    tn_ints order = TN_INTS(c, 0, 1);
    for (int axis = rank - 1; axis >= 2; axis--) TN_PUSH(c, order, axis);
    return order;
}

tn_tiling tn_tile_window(tn_ctx *c, const tn_machine *machine, const tn_stage *stage) {
    enum { WIDEST_BOX = 256, MAX_CHANNELS = 256 };
    sizes s = measure(c, machine, stage);
    tn_ints order = tn_channels_last(c, tn_rank(stage->anchor));
    tn_boxes boxes = tn_candidate_boxes(c, stage->anchor->shape, (tn_ints){order.v, order.len - 1}, WIDEST_BOX);
    tn_search search = tn_begin_search(order, 1);
    int64_t all = tn_round_up(s.all_channels, s.lanes), step = tn_imax(2 * s.lanes, 16);
    for (int64_t wanted = step; wanted < tn_imin(all + step, MAX_CHANNELS + 1); wanted += step)
        TN_EACH (box, boxes)
            for (int rolls = 0; rolls <= (stage->producer && box.size.v[0] == 1 && fresh_share(s.window, box) < 1);
                 rolls++) {
                int64_t channels = tn_imin(wanted, all);
                tn_knobs knobs = {{[TN_KNOB_ROWS] = box.elements, channels}};
                if (!tn_improves(machine, &search, estimate(&s, box, channels, rolls), knobs)) continue;
                search.tiling.size = tn_exprs_with(c, tn_exprs_from_ints(c, box.size), 1, tn_index(c, channels));
                search.tiling.order = rolls ? rolling_order(c, order.len) : order;
            }
    return search.tiling;
}
