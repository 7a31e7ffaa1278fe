/* The template for depthwise convolutions and pools. It vectorizes over channels, and computes several adjacent pixels
 * of a row together, so that inputs that their windows share are loaded once. */
#include "ir/expr/walk.h"
#include "ir/loop/blocked_sums.h"
#include "ops/ops.h"
#include "support/map.h"
#include "targets/cpu/derived.h"
#include "targets/cpu/template.h"
#include "targets/cpu/vector.h"

enum { MAX_PIXELS = 8, MAX_UNROLLED = 9 /* taps */ };

static bool accepts(tn_ctx *c, const tn_stage *stage) {
    (void)c;
    tn_dtype dtype = stage->anchor->dtype;
    return tn_is_channelwise_window(stage->anchor) && (dtype == TN_F32 || dtype == TN_F64 || dtype == TN_I32);
}

/* The input is read in place only if it is a plain channels-last tensor that needs no padding. */
static tn_ints staging(tn_ctx *c, const tn_stage *stage) {
    tn_ints order = tn_channels_last(c, tn_rank(stage->anchor));
    if (stage->producer || tn_has_padding(tn_window_of(stage->anchor)) || !tn_is_strided(c, stage->in[0])) return order;
    return tn_memory_order(c, stage->in[0]).v[order.len - 1] == 1 ? (tn_ints){0} : order;
}

/* Returns the weights, indexed as [channel, 0, taps...]. Constant ones are packed with their channels last: at compile
 * time, or at load time if they are stored in a narrower type. */
static void *prepare(tn_ctx *c, const tn_machine *machine, const tn_stage *stage, tn_exprs max) {
    (void)max;
    if (stage->anchor->op != &tn_op_conv) return NULL;
    tn_source weights = stage->in[1];
    tn_exprs shape = stage->anchor->in.v[1]->shape;
    if (tn_reads_only_weights(c, weights.value)) {
        tn_ints order = tn_ints_range(c, 1, shape.len);
        TN_PUSH(c, order, 0);
        tn_compute d = {tn_exprs_pick(c, shape, order), tn_exprs_pick(c, weights.at, order), .value = weights.value};
        weights = tn_reads_encoded_weight(c, weights.value) ? tn_derive_tensor(c, machine, weights, shape, order)
                                                            : tn_laid_out(c, tn_precompute(c, &d), shape, order);
    }
    return tn_copy(c, &weights, sizeof weights);
}

/* A register tile: one vector of channels for each of a few adjacent pixels. */
typedef struct {
    const tn_stage *stage;
    const tn_source *weights; /* NULL in a pool */
    tn_vector channels;
    tn_exprs position; /* of the first pixel */
    tn_exprs totals;   /* one accumulator for each pixel */
    tn_map loaded;     /* the vectors that are already in registers, by their scalar formula */
    int64_t cache_bytes;
} pixel_tile;

static tn_exprs position_of(tn_ctx *c, const pixel_tile *p, int pixel) {
    int last = p->position.len - 1;
    return tn_exprs_with(c, p->position, last, tn_plus(c, p->position.v[last], pixel));
}

static tn_expr *load_once(tn_ctx *c, pixel_tile *p, const char *name, tn_expr *element) {
    tn_expr *vector = tn_map_get(&p->loaded, element);
    if (!vector) tn_map_put(c, &p->loaded, element, vector = tn_let(c, name, tn_vectorize(c, &p->channels, element)));
    return vector;
}

static void emit_tap(tn_ctx *c, pixel_tile *p, int pixel, tn_exprs tap) {
    const tn_node *n = p->stage->anchor;
    tn_exprs at = position_of(c, p, pixel);
    tn_exprs from = tn_window_position(c, tn_window_of(n), tn_exprs_slice(c, at, 2, at.len), tap);
    tn_expr *value = load_once(c, p, "x", tn_at(c, p->stage->in[0], tn_exprs_splice(c, at, 2, from.len, from)));
    if (p->weights)
        value = tn_multiply(
            c, tn_multiply_opcode(n), value,
            load_once(c, p, "w", tn_at(c, *p->weights, tn_exprs_join(c, TN_EXPRS(c, at.v[1], tn_index(c, 0)), tap))));
    tn_assign(c, p->totals.v[pixel], tn_accumulate(c, tn_window_combine(n), p->totals.v[pixel], value));
}

/* Each row of taps is applied pixel by pixel, which keeps the live ranges of the loaded inputs short. */
static void emit_taps(tn_ctx *c, pixel_tile *p) {
    tn_exprs sizes = tn_exprs_from_ints(c, tn_window_of(p->stage->anchor)->size);
    int rolled = tn_count_rolled(sizes, MAX_UNROLLED);
    tn_blocked_sums blocks =
        tn_begin_blocked_sums(c, tn_window_combine(p->stage->anchor), p->totals, tn_element_count(c, sizes),
                              p->weights ? TN_GEMM_BLOCK : TN_REDUCTION_BLOCK);
    tn_exprs outer = tn_for_nest(c, "k", tn_exprs_slice(c, sizes, 0, rolled), false);
    tn_exprs inner = tn_exprs_slice(c, sizes, rolled, sizes.len);
    int64_t taps = tn_element_count(c, inner)->value.i, row = inner.len ? inner.v[inner.len - 1]->value.i : 1;
    for (int64_t first = 0; first < taps; first += row)
        for (int pixel = 0; pixel < p->totals.len; pixel++)
            for (int64_t i = first; i < first + row; i++)
                emit_tap(c, p, pixel, tn_exprs_join(c, outer, tn_unflatten(c, inner, tn_index(c, i))));
    tn_count_terms(c, &blocks, taps);
    tn_end_nest(c, rolled);
    tn_end_blocked_sums(c, &blocks);
}

/* There is too little arithmetic per output to hide a cache miss on the store, so the next row is prefetched. */
static void prefetch_next_row(tn_ctx *c, const pixel_tile *p, tn_exprs at) {
    at = tn_exprs_with(c, at, at.len - 2, tn_plus(c, at.v[at.len - 2], 1));
    tn_prefetch_epilogue(c, p->cache_bytes, p->stage, at, p->channels.lane);
}

static void emit_pixels(tn_ctx *c, pixel_tile p, tn_expr *first, int64_t count) {
    const tn_stage *stage = p.stage;
    p.position = tn_exprs_with(c, p.position, p.position.len - 1, first);
    tn_expr *value = stage->epilogue.value;
    tn_expr *start = p.weights ? tn_take_bias(c, &value, stage->accumulator)
                               : tn_reduction_identity(c, tn_window_combine(stage->anchor), stage->anchor->dtype);
    for (int i = 0; i < count; i++) {
        tn_expr *own = tn_substitute(c, start, stage->epilogue.at, position_of(c, &p, i));
        TN_PUSH(c, p.totals, tn_variable(c, "total", tn_vectorize(c, &p.channels, own)));
    }
    emit_taps(c, &p);
    for (int i = 0; i < count; i++) {
        tn_exprs at = position_of(c, &p, i);
        if (at.len > 3) prefetch_next_row(c, &p, at);
        tn_store_epilogue(c, stage, value, at, p.channels, p.totals.v[i]);
    }
}

/* Splits a row of the region into register tiles of about equal width. */
static void emit_row(tn_ctx *c, pixel_tile p, tn_region region) {
    int last = region.first.len - 1, lanes = p.channels.lanes;
    tn_expr *length = region.count.v[last];
    int64_t width = tn_is_const(length) ? tn_ceil_div(length->lo, tn_ceil_div(length->lo, MAX_PIXELS)) : MAX_PIXELS / 2;
    for (tn_strips x = tn_strips_of(c, length, (int)width); tn_next_strip(c, &x);) {
        bool is_known = !x.count || tn_is_const(x.count);
        tn_expr *first =
            tn_add(c, tn_add(c, region.first.v[last], x.start), tn_for(c, "x", is_known ? tn_index(c, 1) : x.count));
        for (tn_strips s = tn_strips_of(c, region.count.v[1], lanes); tn_next_strip(c, &s);) {
            p.channels = tn_vector_at(c, lanes, tn_add(c, region.first.v[1], s.start), s.count);
            p.position.v[1] = p.channels.position;
            emit_pixels(c, p, first, !x.count ? width : is_known ? x.count->value.i : 1);
        }
        tn_end(c);
    }
}

static void emit(tn_ctx *c, const tn_machine *machine, const tn_stage *stage, void *weights, tn_region region) {
    int last = region.first.len - 1;
    pixel_tile p = {
        stage, weights, {tn_lanes(machine, stage->anchor->dtype)}, tn_exprs_of(c, region.first.v, last + 1)};
    p.cache_bytes = machine->l2_bytes;
    for (int axis = 0; axis < last; axis++)
        if (axis != 1) p.position.v[axis] = tn_add(c, region.first.v[axis], tn_for(c, "y", region.count.v[axis]));
    emit_row(c, p, region);
    tn_end_nest(c, last - 1);
}

const tn_template tn_window_template = {accepts, tn_tile_window, staging, prepare, emit};
