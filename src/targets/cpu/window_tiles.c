/* Chooses the tiles of a depthwise convolution or a pool, and therefore of the convolution that is fused into it as its
 * producer.
 *
 * A tile that has all the channels streams through memory in order. A tile with only a few keeps its scratch and the
 * producer's weights in L1. Either kind can slide: consecutive tiles then advance down the image, and reuse the input
 * rows that they share. */
#include "ops/ops.h"
#include "targets/cpu/template.h"

enum { L1_BUDGET = 24 << 10 };

typedef struct {
    const tn_machine *machine;
    const tn_window *window;
    double taps;
    int64_t all_channels, lanes;
    double producer_depth;   /* the length of the fused producer's reduction, or 0 if there is none */
    double producer_vectors; /* how many input vectors the producer reads for each pixel */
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

/* Returns the fraction of a tile's input rows that the tile above it does not also read. */
static double new_row_fraction(const tn_window *window, tn_tile_shape candidate) {
    int64_t rows = candidate.size.v[2] * window->stride.v[0];
    int64_t shared = tn_window_reach(window, 0) - window->stride.v[0];
    return (double)rows / (double)(rows + shared);
}

static double estimate(const sizes *s, tn_tile_shape candidate, int64_t channels, bool slides) {
    /* These are in cycles: the overhead of a tile, a vector from L2, a vector from L3, and a strided access to a vector
     * whose neighbours in memory are only used much later. */
    const double per_tile = 300, from_l2 = 1.2, from_l3 = 3, strided = 4 * (double)s->lanes / (double)channels;
    int64_t blocks = tn_ceil_div(s->all_channels, channels);
    double vectors = (double)tn_ceil_div(channels, s->lanes), bytes = vectors * s->machine->vector_bytes;
    double inputs = (double)tn_window_span(s->window, candidate.size);
    if (candidate.elements > 1 && inputs * bytes > (double)s->machine->l2_bytes / 4) return INFINITY;

    double each_input = 1 + s->producer_depth / 2 * (s->producer_depth * bytes > L1_BUDGET ? 1.08 : 1);
    double each_output = 1 + s->taps / 2 + (blocks > 1 && s->is_large_output ? strided : 0);
    if (inputs * bytes > L1_BUDGET) each_input += from_l2;
    if (blocks > 1 && s->is_large_input && !s->producer_depth) each_input += strided;
    if (blocks > 1) each_input += s->producer_vectors / vectors * (slides && s->is_large_input ? from_l3 : from_l2);
    /* The first tile of each thread has no rows to reuse. */
    double fraction = slides ? new_row_fraction(s->window, candidate) : 1;
    fraction += (1 - fraction) * fmin(2 / (double)candidate.splits, 1);
    double each = per_tile + vectors * (inputs * fraction * each_input + (double)candidate.elements * each_output);
    return each * (double)(candidate.tiles * blocks) * tn_imbalance(candidate.tiles * blocks);
}

static tn_ints sliding_order(tn_ctx *c, int rank) {
    tn_ints order = TN_INTS(c, 0, 1);
    for (int axis = rank - 1; axis >= 2; axis--) TN_PUSH(c, order, axis);
    return order;
}

tn_tiling tn_tile_window(tn_ctx *c, const tn_machine *machine, const tn_stage *stage) {
    enum { MAX_TILE_WIDTH = 256, MAX_CHANNELS = 256 };
    sizes s = measure(c, machine, stage);
    tn_ints order = tn_channels_last(c, tn_rank(stage->anchor));
    tn_tile_shapes candidates =
        tn_candidate_tile_shapes(c, stage->anchor->shape, (tn_ints){order.v, order.len - 1}, MAX_TILE_WIDTH);
    tn_search search = tn_begin_search(order, 1);
    int64_t all = tn_round_up(s.all_channels, s.lanes), step = tn_imax(2 * s.lanes, 16);
    for (int64_t wanted = step; wanted < tn_imin(all + step, MAX_CHANNELS + 1); wanted += step)
        TN_EACH (candidate, candidates)
            for (int slides = 0;
                 slides <= (stage->producer && candidate.size.v[0] == 1 && new_row_fraction(s.window, candidate) < 1);
                 slides++) {
                int64_t channels = tn_imin(wanted, all);
                tn_knobs knobs = {{[TN_KNOB_ROWS] = candidate.elements, channels}};
                if (!tn_improves(machine, &search, estimate(&s, candidate, channels, slides), knobs)) continue;
                search.tiling.size = tn_exprs_with(c, tn_exprs_from_ints(c, candidate.size), 1, tn_index(c, channels));
                search.tiling.order = slides ? sliding_order(c, order.len) : order;
            }
    return search.tiling;
}
