/* Depthwise convolutions. The kernel goes pixel by pixel, and computes a word or a vector of channels at a time. */
#include "ir/expr/walk.h"
#include "ir/loop/blocked_sums.h"
#include "ops/ops.h"
#include "targets/micro/template.h"

enum { MAX_SCRATCH = 2560, MAX_UNROLLED = 9, WIDTH = 4 };

typedef struct {
    tn_patch patch; /* for one slice of the channels */
    tn_expr *slice; /* the index of that slice */
    tn_exprs taps, sizes;
    int64_t channels; /* in a slice */
    /* Whether to load four int8 channels as a word, and unpack them for the DSP's 16-bit multiplies. */
    bool in_words;
    int lanes;
    tn_source packed;
    tn_buffer *gathered; /* the im2col buffer, or NULL if the window is read in place */
    tn_micro_epilogue epilogue;
} depthwise;

/* Returns the largest divisor of the channel count whose patch fits in MAX_SCRATCH. It is a whole number of words if
 * the channel count is. */
static int64_t slice_size(int64_t channels, int64_t bytes_each) {
    int64_t unit = channels % WIDTH ? 1 : WIDTH, size = channels;
    while (size > unit && (channels % size || size * bytes_each > MAX_SCRATCH)) size -= unit;
    return size;
}

static int width_of(const depthwise *d) { return d->in_words ? WIDTH : d->lanes; }

/* Packs the weights as [slice, strip of channels, taps..., channel]. With `in_words`, a strip is two words of two int16
 * each: channels 0 and 2, and channels 1 and 3. */
static tn_source pack_weights(tn_ctx *c, const depthwise *d, const tn_stage *stage) {
    tn_ints outer = TN_INTS(c, tn_conv_of(stage->anchor)->groups / d->channels, tn_ceil_div(d->channels, width_of(d)));
    tn_exprs shape = tn_exprs_join(c, tn_exprs_from_ints(c, outer), d->sizes);
    tn_compute table =
        tn_begin_compute(c, tn_exprs_join(c, shape, TN_EXPRS(c, tn_index(c, d->in_words ? 2 : d->lanes))));
    tn_expr *within = tn_add(c, tn_times(c, table.at.v[1], width_of(d)), table.at.v[shape.len]);
    tn_expr *channel =
        tn_add(c, tn_times(c, table.at.v[0], d->channels), tn_min(c, within, tn_index(c, d->channels - 1)));
    tn_exprs at = tn_exprs_join(c, TN_EXPRS(c, channel, tn_index(c, 0)), tn_exprs_slice(c, table.at, 2, shape.len));
    tn_expr *weight = table.value = tn_at(c, stage->in[1], at);
    if (!d->in_words) return tn_table(c, &table);
    tn_expr *high = tn_at(c, stage->in[1], tn_exprs_with(c, at, 0, tn_plus(c, channel, 2)));
    table.value = tn_or(c, tn_and(c, weight, tn_like(c, weight, UINT16_MAX)), tn_times(c, high, 1 << 16));
    return tn_row_major(c, tn_precompute(c, &table), table.shape);
}

static tn_expr *packed_weight(tn_ctx *c, const depthwise *d, tn_expr *first, tn_exprs tap, tn_expr *nth) {
    tn_exprs strip = TN_EXPRS(c, d->slice, tn_floor_div(c, first, tn_index(c, width_of(d))));
    return tn_at(c, d->packed, tn_exprs_join(c, tn_exprs_join(c, strip, tap), TN_EXPRS(c, nth)));
}

static tn_expr *half_of(tn_ctx *c, tn_expr *pair, int which) {
    return which ? tn_binary(c, TN_SHIFT_RIGHT, pair, tn_like(c, pair, 16))
                 : tn_cast(c, TN_I32, tn_cast(c, TN_I16, pair));
}

static void add_tap(tn_ctx *c, const depthwise *d, tn_exprs sums, tn_exprs tap, tn_expr *first, tn_expr *count) {
    tn_vector v = tn_vector_at(c, width_of(d), first, count);
    tn_exprs at = tn_exprs_join(c, tap, TN_EXPRS(c, v.position));
    tn_expr *x = d->gathered ? tn_load(c, d->gathered, tn_flat_index(c, d->patch.extents, at))
                             : tn_substitute(c, d->patch.element, d->patch.over, at);
    if (!d->in_words) {
        tn_expr *w = packed_weight(c, d, first, tap, v.lane);
        tn_expr *term = tn_vectorize(c, &v, tn_mul(c, tn_cast(c, w->dtype, x), w));
        tn_assign(c, sums.v[0], tn_accumulate(c, TN_ADD, sums.v[0], term));
        return;
    }
    tn_expr *word = tn_let(c, "word", tn_vectorize(c, &v, x));
    for (int odd = 0; odd < 2; odd++) {
        tn_expr *w = tn_let(c, "w", packed_weight(c, d, first, tap, tn_index(c, odd)));
        x = tn_let(c, "x", tn_unpack_int16x2(c, word, odd));
        for (int half = 0; half < 2; half++) {
            tn_expr *sum = sums.v[2 * half + odd];
            tn_assign(c, sum, tn_add(c, sum, tn_mul(c, half_of(c, x, half), half_of(c, w, half))));
        }
    }
}

/* Emits one strip of channels of one pixel. The innermost axes of the window are unrolled, up to MAX_UNROLLED taps. */
static void emit_channels(tn_ctx *c, const depthwise *d, tn_exprs position, tn_expr *first, int count) {
    tn_exprs sums = {0};
    for (int i = 0; i < (d->in_words ? WIDTH : 1); i++)
        TN_PUSH(c, sums, tn_variable(c, "total", tn_splat(c, tn_like(c, d->epilogue.sum, 0), d->lanes)));
    int rolled = tn_count_rolled(d->sizes, MAX_UNROLLED);
    tn_blocked_sums blocks = tn_begin_blocked_sums(c, TN_ADD, sums, tn_element_count(c, d->sizes), TN_GEMM_BLOCK);
    tn_exprs outer = tn_for_nest(c, "tap", tn_exprs_slice(c, d->sizes, 0, rolled), false);
    tn_exprs inner = tn_exprs_slice(c, d->sizes, rolled, d->sizes.len);
    for (int64_t i = 0; i < tn_element_count(c, inner)->value.i; i++)
        add_tap(c, d, sums, tn_exprs_join(c, outer, tn_unflatten(c, inner, tn_index(c, i))), first, tn_index(c, count));
    tn_count_terms(c, &blocks, tn_element_count(c, inner)->value.i);
    tn_end_nest(c, rolled);
    tn_end_blocked_sums(c, &blocks);
    tn_expr *channel = tn_add(c, tn_times(c, d->slice, d->channels), first);
    tn_emit_micro_epilogue(c, &d->epilogue, tn_exprs_with(c, position, 1, channel), sums, count);
}

static depthwise plan(tn_ctx *c, tn_core core, const tn_stage *stage) {
    const tn_node *n = stage->anchor;
    tn_expr *channel = stage->epilogue.at.v[1];
    tn_patch one = tn_depthwise_patch(c, stage, 1);
    int count = one.over.len - 1;
    depthwise d = {.taps = tn_exprs_slice(c, one.over, 0, count), .sizes = tn_exprs_slice(c, one.extents, 0, count)};
    tn_expr *weight = tn_at(c, stage->in[1], tn_exprs_join(c, TN_EXPRS(c, channel, tn_index(c, 0)), d.taps));
    d.epilogue = tn_plan_micro_epilogue(c, core, stage, 1, one, weight);

    bool is_direct = tn_loads_along(c, one.element, channel) && tn_is_int(tn_is_interior_patch(c, one), true);
    int64_t taps = tn_element_count(c, d.sizes)->value.i;
    d.channels = slice_size(tn_conv_of(n)->groups, is_direct ? 0 : taps * tn_dtypes[one.element->dtype].bytes);
    d.patch = tn_depthwise_patch(c, stage, d.channels);
    d.in_words =
        core == TN_CORE_DSP && one.element->dtype == TN_I8 && tn_fits_type(weight, TN_I16) && d.channels % WIDTH == 0;
    d.lanes = core == TN_CORE_HELIUM ? TN_HELIUM_LANES : 1;
    d.packed = pack_weights(c, &d, stage);
    if (!is_direct) d.gathered = tn_scratch(c, one.element->dtype, tn_index(c, taps * d.channels));
    return d;
}

bool tn_emit_micro_depthwise(tn_ctx *c, tn_core core, const tn_stage *stage) {
    if (!tn_is_channelwise_window(stage->anchor)) return false;
    depthwise d = plan(c, core, stage);
    tn_exprs shape = stage->anchor->shape,
             position = tn_for_nest(c, "i", tn_exprs_with(c, shape, 1, tn_index(c, 1)), false);
    d.slice = tn_for(c, "slice", tn_index(c, shape.v[1]->value.i / d.channels));
    d.patch =
        tn_patch_at(c, d.patch, stage->epilogue.at, tn_exprs_with(c, position, 1, tn_times(c, d.slice, d.channels)));
    if (d.gathered) tn_gather_patch(c, core, d.patch, d.gathered, tn_index(c, 0));
    int width = width_of(&d);
    for (tn_strips s = tn_strips_of(c, tn_index(c, d.channels), width); tn_next_strip(c, &s);)
        emit_channels(c, &d, position, s.start, s.count ? (int)s.count->value.i : width);
    tn_end_nest(c, shape.len + 1);
    return true;
}
