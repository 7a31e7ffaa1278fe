#include "targets/cpu/transforms/winograd_guard.h"

#include "ops/ops.h"
#include "targets/cpu/vector.h"

/* The largest ratio allowed between the mean energy of a patch and that of one of its windows. The error grows with the
 * square root of this ratio. */
static const double max_energy_ratio = 16;
/* Channels are scaled by factors from 1 to this. The energy can then tell inputs of about 1e-25 to 1e13 from zero and
 * from infinity. Larger inputs take the direct path, well before a transform could overflow. */
static const double max_channel_scale = 0x1p20;
static const double max_weight = 0x1p32;

/* A cell is the set of input pixels, one from each phase, at one position of a patch's grid. The tensors in scratch are
 * indexed by the batch and the spatial axes, relative to the start of the tile. */
struct tn_winograd_guard {
    const tn_machine *machine;
    const tn_winograd *w;
    tn_buffer *scales; /* for each element of a tn_winograd_run, padded with zeros to whole vectors */
    tn_exprs max_cells, max_outputs, max_patches;
    tn_source cell_energy, window_energy, min_energy, is_safe;
};

static const float *evaluate_weights(tn_ctx *c, const tn_stage *stage) {
    tn_source weights = stage->in[1];
    tn_exprs shape = stage->anchor->in.v[1]->shape;
    if (weights.value->op == TN_LOAD) {
        tn_buffer *buffer = weights.value->buffer;
        bool is_aligned = (uintptr_t)buffer->data % sizeof(float) == 0;
        if (is_aligned && weights.value == tn_at(c, tn_row_major(c, buffer, shape), weights.at)) return buffer->data;
    }
    return tn_evaluate_compute(c, &(tn_compute){shape, weights.at, .value = weights.value});
}

/* Weights that are all integers are used for counting or belong to a binary network, and users rely on such sums being
 * exact. An axis with fewer taps than its stride is refused because no window reads the whole of any cell. */
bool tn_can_guard(tn_ctx *c, const tn_stage *stage) {
    const tn_node *conv = stage->anchor;
    const tn_window *window = tn_window_of(conv);
    if (tn_conv_of(conv)->must_be_direct || tn_ints_all(window->size, 1)) return false;
    for (int i = 0; i < window->size.len; i++)
        if (window->size.v[i] < window->stride.v[i]) return false;
    const float *weights = evaluate_weights(c, stage);
    bool has_fraction = false;
    for (int64_t i = tn_static_count(c, conv->in.v[1]) - 1; i >= 0; i--) {
        if (!(fabsf(weights[i]) <= max_weight)) return false;
        has_fraction = has_fraction || weights[i] != truncf(weights[i]);
    }
    return has_fraction;
}

static tn_buffer *channel_scales(tn_ctx *c, const tn_stage *stage, const tn_winograd *w, int lanes) {
    const float *weights = evaluate_weights(c, stage);
    tn_exprs shape = w->conv->in.v[1]->shape;
    int64_t filters = shape.v[0]->value.i, channels = shape.v[1]->value.i;
    int64_t taps = tn_static_count(c, w->conv->in.v[1]) / filters / channels;
    double *energies = TN_NEW(c, double, channels), largest = 0;
    for (int64_t filter = 0; filter < filters; filter++)
        for (int64_t channel = 0; channel < channels; channel++)
            for (int64_t tap = 0; tap < taps; tap++, weights++) energies[channel] += (double)*weights * *weights;
    for (int64_t channel = 0; channel < channels; channel++) largest = fmax(largest, energies[channel]);
    int64_t run = tn_winograd_run(w), count = tn_round_up(run, lanes);
    float *scales = TN_NEW(c, float, count);
    for (int64_t i = 0; i < run; i++)
        scales[i] = (float)fmax(sqrt(energies[i % channels] / largest) * max_channel_scale, 1);
    return tn_weight_buffer(c, TN_F32, count, scales);
}

static tn_exprs outputs_of(tn_ctx *c, const tn_winograd *w, tn_exprs patches) {
    tn_exprs outputs = TN_EXPRS(c, patches.v[0]);
    for (int i = 0; i < w->axes; i++) TN_PUSH(c, outputs, tn_times(c, patches.v[i + 1], w->along[i].outputs));
    return outputs;
}

static tn_exprs cells_of(tn_ctx *c, const tn_winograd *w, tn_exprs patches) {
    tn_exprs cells = outputs_of(c, w, patches);
    for (int i = 0; i < w->axes; i++) cells.v[i + 1] = tn_plus(c, cells.v[i + 1], w->along[i].taps - 1);
    return cells;
}

tn_winograd_guard *tn_prepare_guard(tn_ctx *c, const tn_machine *machine, const tn_stage *stage, const tn_winograd *w,
                                    tn_exprs max_patches) {
    tn_winograd_guard *g = TN_NEW(c, tn_winograd_guard, 1);
    *g = (tn_winograd_guard){machine,
                             w,
                             channel_scales(c, stage, w, tn_lanes(machine, TN_F32)),
                             cells_of(c, w, max_patches),
                             outputs_of(c, w, max_patches),
                             max_patches};
    g->cell_energy = tn_scratch_tensor(c, TN_F32, g->max_cells);
    g->window_energy = tn_scratch_tensor(c, TN_F32, g->max_outputs);
    g->min_energy = tn_scratch_tensor(c, TN_F32, max_patches);
    g->is_safe = tn_scratch_tensor(c, TN_BOOL, max_patches);
    return g;
}

static void add_run(tn_ctx *c, const tn_winograd_guard *g, tn_source input, tn_exprs position, tn_expr *energy) {
    for (tn_strips s = tn_strips_of(c, tn_index(c, tn_winograd_run(g->w)), energy->lanes); tn_next_strip(c, &s);) {
        tn_vector v = tn_vector_at(c, energy->lanes, s.start, s.count);
        tn_expr *x = tn_vectorize(c, &v, tn_at(c, input, tn_exprs_with(c, position, 1, v.position)));
        x = tn_let(c, "x", tn_mul(c, x, tn_load_lanes(c, g->scales, s.start, v.lanes, NULL)));
        tn_assign(c, energy, tn_fma(c, x, x, energy));
    }
}

static void measure_cells(tn_ctx *c, const tn_winograd_guard *g, tn_source input, tn_region region, bool is_staged) {
    const tn_winograd *w = g->w;
    const tn_node *x = w->conv->in.v[0];
    tn_exprs cell = tn_for_nest(c, "cell", cells_of(c, w, tn_count_patches(c, w, region.count)), false), output = {0};
    for (int i = 0; i < w->axes; i++) TN_PUSH(c, output, tn_add(c, region.first.v[i + 2], cell.v[i + 1]));
    tn_expr *energy = tn_variable(c, "energy", tn_splat(c, tn_number(c, TN_F32, 0), tn_lanes(g->machine, TN_F32)));
    tn_exprs pixel = tn_phase_position(c, w, output, tn_for_phases(c, w));
    tn_if(c, is_staged ? tn_bool(c, true) : tn_is_inside(c, tn_exprs_slice(c, x->shape, 2, tn_rank(x)), pixel));
    add_run(c, g, input, tn_exprs_join(c, TN_EXPRS(c, tn_add(c, region.first.v[0], cell.v[0]), NULL), pixel), energy);
    tn_end_nest(c, w->axes);
    tn_put(c, g->cell_energy, cell, tn_reduce_lanes(c, TN_ADD, energy));
    tn_end_nest(c, cell.len);
}

/* Adds to `d` a reduction of `tensor` over a window of these extents. The window moves by one patch for each position
 * of `d` if `by_patches` is set, and otherwise by one cell. */
static tn_expr *reduce_window(tn_ctx *c, const tn_winograd *w, tn_compute *d, tn_opcode combine, tn_source tensor,
                              tn_ints extents, bool by_patches) {
    tn_exprs over = tn_reduce_over(c, d, tn_exprs_from_ints(c, extents));
    tn_exprs at = by_patches ? outputs_of(c, w, d->at) : tn_exprs_of(c, d->at.v, d->at.len);
    for (int i = 0; i < w->axes; i++) at.v[i + 1] = tn_add(c, at.v[i + 1], over.v[i]);
    return tn_add_reduction(c, d, combine, tn_at(c, tensor, at));
}

static void emit_over(tn_ctx *c, const tn_winograd_guard *g, const tn_compute *d, tn_source out, tn_exprs counts) {
    tn_exprs origin = tn_exprs_from_ints(c, tn_ints_filled(c, counts.len, 0));
    tn_emit_map(c, g->machine, d, out, (tn_region){origin, counts, d->shape});
}

/* Returns how many cells a window covers completely. With a stride, it may read only some phases of its last cell.
 * Leaving that cell out underestimates the window's energy, which is the safe direction. */
static tn_ints whole_cells(tn_ctx *c, const tn_winograd *w) {
    const tn_window *window = tn_window_of(w->conv);
    tn_ints cells = {0};
    for (int i = 0; i < w->axes; i++) TN_PUSH(c, cells, window->size.v[i] / window->stride.v[i]);
    return cells;
}

/* The windows of a patch that lie beyond the edge of the result get infinite energy, so that none is the minimum. */
static void measure_windows(tn_ctx *c, const tn_winograd_guard *g, tn_region region) {
    tn_exprs all = outputs_of(c, g->w, tn_count_patches(c, g->w, region.count));
    tn_exprs real = tn_exprs_splice(c, region.count, 1, 1, (tn_exprs){0});
    tn_compute d = tn_begin_compute(c, g->max_outputs);
    d.value = tn_number(c, TN_F32, INFINITY);
    if (!tn_exprs_equal(all, real)) emit_over(c, g, &d, g->window_energy, all);
    d.value = reduce_window(c, g->w, &d, TN_ADD, g->cell_energy, whole_cells(c, g->w), false);
    emit_over(c, g, &d, g->window_energy, real);
}

static void judge_patches(tn_ctx *c, const tn_winograd_guard *g, tn_exprs patches) {
    const tn_winograd *w = g->w;
    tn_ints outputs = {0}, points = {0}, in_window = whole_cells(c, w);
    double limit = max_energy_ratio;
    for (int i = 0; i < w->axes; i++) {
        TN_PUSH(c, outputs, w->along[i].outputs);
        TN_PUSH(c, points, w->along[i].points);
        limit *= (double)points.v[i] / (double)in_window.v[i];
    }
    tn_compute minimum = tn_begin_compute(c, g->max_patches), verdict = minimum;
    minimum.value = reduce_window(c, w, &minimum, TN_MIN, g->window_energy, outputs, true);
    emit_over(c, g, &minimum, g->min_energy, patches);
    tn_expr *energy = reduce_window(c, w, &verdict, TN_ADD, g->cell_energy, points, true);
    tn_expr *allowed = tn_mul(c, tn_at(c, g->min_energy, verdict.at), tn_like(c, energy, limit));
    verdict.value = tn_and(c, tn_le(c, energy, allowed), tn_lt(c, energy, tn_like(c, energy, INFINITY)));
    emit_over(c, g, &verdict, g->is_safe, patches);
}

void tn_test_patches(tn_ctx *c, const tn_winograd_guard *g, const tn_stage *stage, tn_region region, bool is_staged) {
    measure_cells(c, g, stage->in[0], region, is_staged);
    measure_windows(c, g, region);
    judge_patches(c, g, tn_count_patches(c, g->w, region.count));
}

tn_expr *tn_is_safe_patch(tn_ctx *c, const tn_winograd_guard *g, tn_exprs position) {
    return tn_at(c, g->is_safe, position);
}
