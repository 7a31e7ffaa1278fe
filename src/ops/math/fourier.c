/* A mixed-radix FFT for any length, and the builders for framing, windows and mel filter banks. */
#include "ops/math/fourier.h"

#include <math.h>

#include "ir/loop/blocked_sums.h"
#include "ops/core/formulas.h"
#include "ops/core/operands.h"

typedef struct {
    int64_t axis;
} fourier_attrs;

static const fourier_attrs *attrs_of(const tn_node *n) { return n->attrs; }

enum { REAL, IMAGINARY, PARTS };

typedef struct {
    tn_expr *part[PARTS];
} complex_number;

static complex_number get(tn_ctx *c, tn_source from, tn_exprs at) {
    complex_number z;
    for (int i = 0; i < PARTS; i++)
        z.part[i] = tn_let(c, "part", tn_at(c, from, tn_exprs_join(c, at, TN_EXPRS(c, tn_index(c, i)))));
    return z;
}

static void put(tn_ctx *c, tn_source to, tn_exprs at, complex_number z) {
    for (int i = 0; i < PARTS; i++) tn_put(c, to, tn_exprs_join(c, at, TN_EXPRS(c, tn_index(c, i))), z.part[i]);
}

static void add_product(tn_ctx *c, complex_number sum, complex_number a, complex_number b) {
    tn_expr *real = tn_sub(c, tn_mul(c, a.part[REAL], b.part[REAL]), tn_mul(c, a.part[IMAGINARY], b.part[IMAGINARY]));
    tn_expr *other = tn_add(c, tn_mul(c, a.part[REAL], b.part[IMAGINARY]), tn_mul(c, a.part[IMAGINARY], b.part[REAL]));
    tn_assign(c, sum.part[REAL], tn_add(c, sum.part[REAL], real));
    tn_assign(c, sum.part[IMAGINARY], tn_add(c, sum.part[IMAGINARY], other));
}

static tn_expr *least_factor(tn_ctx *c, tn_expr *number) {
    tn_expr *factor = tn_variable(c, "factor", tn_index(c, 2));
    tn_while(c, tn_ne(c, tn_mod(c, number, factor), tn_index(c, 0)));
    tn_assign(c, factor, tn_plus(c, factor, 1));
    tn_end(c);
    return tn_let(c, "radix", factor);
}

/* The state of a Stockham FFT, which alternates between the two rows of `work` and so needs no bit reversal. The
 * current row holds `count` interleaved transforms of length `done`, each of every count-th sample. */
typedef struct {
    tn_source work, roots;
    tn_expr *length, *row, *done, *count;
} stages;

/* Emits one stage. It merges the transforms in groups of the smallest prime factor of `count`, into the other row. */
static void emit_stage(tn_ctx *c, const stages *s) {
    tn_expr *radix = least_factor(c, s->count), *other = tn_sub(c, tn_index(c, 1), s->row);
    tn_expr *count = tn_let(c, "merged", tn_floor_div(c, s->count, radix));
    tn_expr *repeat = tn_for(c, "repeat", radix), *old = tn_for(c, "frequency", s->done);
    tn_expr *angle_step = tn_let(c, "angle_step", tn_mul(c, tn_add(c, tn_mul(c, repeat, s->done), old), count));
    tn_expr *which = tn_for(c, "transform", count), *zero = tn_number(c, s->work.value->dtype, 0);
    complex_number sum = {{tn_variable(c, "real", zero), tn_variable(c, "imaginary", zero)}};
    tn_blocked_sums blocks =
        tn_begin_blocked_sums(c, TN_ADD, tn_exprs_of(c, sum.part, PARTS), s->length, TN_GEMM_BLOCK);
    tn_expr *angle = tn_variable(c, "angle", tn_index(c, 0)), *term = tn_for(c, "term", radix);
    tn_expr *from = tn_add(c, tn_add(c, tn_mul(c, old, s->count), tn_mul(c, term, count)), which);
    complex_number item = get(c, s->work, TN_EXPRS(c, s->row, from));
    add_product(c, sum, item, get(c, s->roots, TN_EXPRS(c, angle)));
    tn_expr *next = tn_add(c, angle, angle_step);
    tn_assign(c, angle, tn_select(c, tn_lt(c, next, s->length), next, tn_sub(c, next, s->length)));
    tn_count_terms(c, &blocks, 1);
    tn_end(c);
    tn_end_blocked_sums(c, &blocks);
    put(c, s->work, TN_EXPRS(c, other, tn_add(c, angle_step, which)), sum);
    tn_end_nest(c, 3);
    tn_assign(c, s->row, other);
    tn_assign(c, s->done, tn_mul(c, s->done, radix));
    tn_assign(c, s->count, count);
}

static void emit_fourier(tn_ctx *c, const tn_node *n, const tn_source *in, tn_source out) {
    int axis = (int)attrs_of(n)->axis;
    tn_expr *length = n->shape.v[axis], *zero = tn_index(c, 0), *one = tn_index(c, 1);
    tn_exprs rows = TN_EXPRS(c, tn_index(c, 2), length, tn_index(c, PARTS));
    stages s = {tn_scratch_tensor(c, n->dtype, rows), in[1], length};
    tn_exprs at =
        tn_parallel_for(c, "signal", tn_exprs_slice(c, tn_exprs_with(c, n->shape, axis, one), 0, tn_rank(n) - 1));
    tn_expr *i = tn_for(c, "i", length);
    put(c, s.work, TN_EXPRS(c, zero, i), get(c, in[0], tn_exprs_with(c, at, axis, i)));
    tn_end(c);
    s.row = tn_variable(c, "row", zero);
    s.done = tn_variable(c, "done", one);
    s.count = tn_variable(c, "count", length);
    tn_while(c, tn_lt(c, one, s.count));
    emit_stage(c, &s);
    tn_end(c);
    i = tn_for(c, "i", length);
    put(c, out, tn_exprs_with(c, at, axis, i), get(c, s.work, TN_EXPRS(c, s.row, i)));
    tn_end_nest(c, at.len + 1);
}

static double fourier_work(tn_ctx *c, const tn_node *n) {
    int64_t rest = n->shape.v[attrs_of(n)->axis]->value.i, factors = 0;
    for (int64_t factor = 2; factor * factor <= rest; factor++)
        for (; rest % factor == 0; rest /= factor) factors += factor;
    return (double)tn_static_count(c, n) * (double)(factors + rest);
}

/* Its inputs are the complex signals, and the twiddle factors. */
static const tn_op op_fourier = {"fourier", .emit = emit_fourier, .work = fourier_work,
                                 .attributes = TN_ATTRIBUTES(fourier_attrs, TN_FIELD(fourier_attrs, axis))};

static tn_expr *in_f64(tn_ctx *c, tn_expr *x) { return tn_cast(c, TN_F64, x); }

static tn_expr *angle_of(tn_ctx *c, tn_expr *step, tn_expr *steps) {
    return tn_div(c, tn_scaled(c, in_f64(c, step), 2 * M_PI), in_f64(c, steps));
}

static tn_node *roots_of_unity(tn_ctx *c, tn_dtype dtype, tn_expr *length, bool inverse) {
    tn_compute d = tn_begin_compute(c, TN_EXPRS(c, length, tn_index(c, PARTS)));
    tn_expr *angle = tn_scaled(c, angle_of(c, d.at.v[0], length), inverse ? 1 : -1);
    tn_expr *is_real = tn_eq(c, d.at.v[1], tn_index(c, REAL));
    d.value = tn_cast(c, dtype, tn_select(c, is_real, tn_unary(c, TN_COS, angle), tn_unary(c, TN_SIN, angle)));
    return tn_compute_node(c, "roots of unity", &d);
}

/* Makes a signal complex, and truncates or zero-pads it to `length`. With `mirrors`, the second half is filled with the
 * conjugate of the first, which completes a one-sided spectrum. */
static tn_node *as_complex(tn_ctx *c, tn_node *x, int axis, tn_expr *length, bool mirrors) {
    int last = tn_rank(x) - 1;
    tn_compute d =
        tn_begin_compute(c, tn_exprs_with(c, tn_exprs_with(c, x->shape, axis, length), last, tn_index(c, PARTS)));
    tn_expr *step = d.at.v[axis], *mirrored = tn_sub(c, length, step);
    tn_exprs from = tn_exprs_with(c, d.at, axis, mirrors ? tn_min(c, step, mirrored) : step);
    d.value = tn_when(c, tn_is_inside(c, x->shape, from), tn_read(c, x, from), tn_number(c, x->dtype, 0));
    tn_expr *flips = tn_and(c, tn_lt(c, mirrored, step), tn_eq(c, d.at.v[last], tn_index(c, IMAGINARY)));
    if (mirrors) d.value = tn_select(c, flips, tn_unary(c, TN_NEG, d.value), d.value);
    return tn_compute_node(c, "signal", &d);
}

tn_node *tn_fourier(tn_ctx *c, tn_node *x, int axis, tn_expr *length, tn_transform how) {
    int last = tn_rank(x) - 1;
    if (axis == last) tn_fail(c, TN_BAD_MODEL, "it cannot transform the last axis, which holds each number's parts");
    tn_expr *parts = x->shape.v[last], *zero = tn_index(c, 0), *one = tn_index(c, 1);
    tn_require(c, tn_in_range(c, tn_plus(c, parts, -1), tn_index(c, PARTS)),
               "its input's last axis has size {0}, but must have 1 for real numbers or 2 for complex ones", parts,
               NULL);
    tn_require(c, tn_le(c, one, length), "its transform has length {0}, but must have at least 1", length, NULL);
    length = tn_max(c, length, one);
    tn_node *full = as_complex(c, tn_as_reals(c, x, "its input"), axis, length, how.inverse && how.one_sided);
    tn_nodes in = TN_NODES(c, full, roots_of_unity(c, full->dtype, length, how.inverse));
    tn_node *y = tn_add_node(c, (tn_node){&op_fourier, full->dtype, full->shape, in, &(fourier_attrs){axis}});
    if (how.one_sided && how.inverse) y = tn_slice_axis(c, y, last, zero, one);
    else if (how.one_sided) y = tn_slice_axis(c, y, axis, zero, tn_plus(c, tn_floor_div(c, length, tn_index(c, 2)), 1));
    if (how.inverse) y = tn_map2(c, TN_DIV, y, tn_scalar_of(c, y->dtype, length));
    return tn_cast_node(c, x->dtype, y);
}

tn_node *tn_frames(tn_ctx *c, tn_node *signal, tn_expr *length, tn_expr *step, tn_node *window) {
    signal = tn_conform(c, signal, TN_EXPRS(c, NULL, NULL, NULL), "its signal");
    tn_expr *samples = signal->shape.v[1];
    tn_require(c, tn_le(c, length, samples), "its frames have {0} samples, but its signal has only {1}", length,
               samples);
    tn_expr *count = tn_max(c, tn_plus(c, tn_floor_div(c, tn_sub(c, samples, length), step), 1), tn_index(c, 0));
    tn_compute d = tn_begin_compute(c, tn_exprs_splice(c, signal->shape, 1, 1, TN_EXPRS(c, count, length)));
    d.value = tn_read(c, signal, TN_EXPRS(c, d.at.v[0], tn_add(c, tn_mul(c, d.at.v[1], step), d.at.v[2]), d.at.v[3]));
    window = tn_conform(c, window, TN_EXPRS(c, length), "its window");
    if (window) d.value = tn_mul(c, d.value, tn_read(c, window, TN_EXPRS(c, d.at.v[2])));
    return tn_compute_node(c, "frames", &d);
}

tn_node *tn_cosine_window(tn_ctx *c, tn_dtype dtype, tn_expr *size, const double terms[3], bool periodic) {
    tn_compute d = tn_begin_compute(c, TN_EXPRS(c, size));
    tn_expr *angle = angle_of(c, d.at.v[0], tn_plus(c, size, periodic ? 0 : -1));
    tn_expr *value = tn_sub(c, tn_like(c, angle, terms[0]), tn_scaled(c, tn_unary(c, TN_COS, angle), terms[1]));
    if (terms[2] != 0) value = tn_add(c, value, tn_scaled(c, tn_unary(c, TN_COS, tn_scaled(c, angle, 2)), terms[2]));
    d.value = tn_cast(c, dtype, value);
    return tn_compute_node(c, "window", &d);
}

/* Returns the DFT bin of each corner of the mel filters. Mels are proportional to log(1 + hertz / 700). */
static tn_node *mel_corners(tn_ctx *c, tn_mel_scale scale) {
    tn_compute d = tn_begin_compute(c, TN_EXPRS(c, tn_plus(c, scale.bands, 2)));
    tn_expr *knee = tn_number(c, TN_F64, 700);
    tn_expr *low = tn_unary(c, TN_LOG1P, tn_div(c, in_f64(c, tn_read(c, scale.lowest, (tn_exprs){0})), knee));
    tn_expr *high = tn_unary(c, TN_LOG1P, tn_div(c, in_f64(c, tn_read(c, scale.highest, (tn_exprs){0})), knee));
    tn_expr *step = tn_div(c, tn_sub(c, high, low), in_f64(c, d.shape.v[0]));
    tn_expr *hertz = tn_mul(c, knee, tn_unary(c, TN_EXPM1, tn_add(c, low, tn_mul(c, in_f64(c, d.at.v[0]), step))));
    tn_expr *rate = in_f64(c, tn_read(c, scale.sample_rate, (tn_exprs){0}));
    d.value = tn_unary(c, TN_FLOOR, tn_div(c, tn_mul(c, in_f64(c, tn_plus(c, scale.length, 1)), hertz), rate));
    return tn_compute_node(c, "mel corners", &d);
}

tn_node *tn_mel_weights(tn_ctx *c, tn_dtype dtype, tn_mel_scale scale) {
    tn_node *corners = mel_corners(c, scale);
    tn_expr *frequencies = tn_plus(c, tn_floor_div(c, scale.length, tn_index(c, 2)), 1);
    tn_compute d = tn_begin_compute(c, TN_EXPRS(c, frequencies, scale.bands));
    tn_expr *at = in_f64(c, d.at.v[0]), *peak = tn_read(c, corners, TN_EXPRS(c, tn_plus(c, d.at.v[1], 1)));
    tn_expr *foot = tn_select(c, tn_lt(c, at, peak), tn_read(c, corners, TN_EXPRS(c, d.at.v[1])),
                              tn_read(c, corners, TN_EXPRS(c, tn_plus(c, d.at.v[1], 2))));
    tn_expr *zero = tn_like(c, at, 0), *slope = tn_max(c, tn_div(c, tn_sub(c, at, foot), tn_sub(c, peak, foot)), zero);
    slope = tn_select(c, tn_eq(c, peak, foot), zero, slope);
    d.value = tn_cast(c, dtype, tn_select(c, tn_eq(c, at, peak), tn_like(c, at, 1), slope));
    return tn_compute_node(c, "mel weights", &d);
}
