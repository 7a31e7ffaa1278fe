/* Separable resizing. Each axis gets small tables of source positions and weights. They are computed in float64, where
 * ties are exact, and they fold to constants unless a size or a scale is only known at run time. */
#include "ops/vision/resize.h"

#include <math.h>

#include "ops/core/formulas.h"
#include "ops/core/operands.h"

/* One axis of one resize. */
typedef struct {
    const tn_resize_options *options;
    tn_resize_axis to;
    tn_expr *from; /* its size in the input */
} resizing;

static tn_expr *real(tn_ctx *c, tn_expr *e) { return tn_cast(c, TN_F64, e); }
static tn_expr *number(tn_ctx *c, double value) { return tn_number(c, TN_F64, value); }

static tn_node *scalar_node(tn_ctx *c, const char *label, tn_expr *value) {
    return tn_compute_node(c, label, &(tn_compute){.value = value});
}

static tn_expr *size_from(tn_ctx *c, tn_expr *value, const char *noun) {
    return tn_sizes_of(c, scalar_node(c, "resized size", tn_cast(c, TN_I64, value)), noun).v[0];
}

/* The multiplication is done in float32, as in the runtimes that models are validated with, so that 10 * 0.7 is 7. */
tn_expr *tn_scaled_size(tn_ctx *c, tn_expr *size, tn_node *scale) {
    enum { STEPS = 256 };
    tn_expr *factor = tn_read_scalar(c, scale), *is_valid = tn_lt(c, tn_like(c, factor, 0), factor);
    if (tn_is_int(is_valid, false)) tn_fail(c, TN_BAD_MODEL, "a scale is %g, but must be positive", factor->value.f);
    double steps = tn_is_const(factor) ? factor->value.f * STEPS : NAN;
    if (steps == floor(steps) && steps <= TN_MAX_DIM)
        return tn_floor_div(c, tn_times(c, size, (int64_t)steps), tn_index(c, STEPS));
    tn_expr *product = tn_mul(c, tn_cast(c, factor->dtype, size), factor);
    return size_from(c, tn_check(c, product, is_valid, "a scale is not positive", NULL, NULL), "a scaled size");
}

void tn_keep_aspect_ratio(tn_ctx *c, const tn_node *x, tn_resize_axes axes, bool fits_inside) {
    tn_expr *scale = number(c, fits_inside ? INFINITY : 0);
    TN_EACH (to, axes)
        scale = tn_binary(c, fits_inside ? TN_MIN : TN_MAX, tn_div(c, real(c, to.size), real(c, x->shape.v[to.axis])),
                          scale);
    tn_node *shared = scalar_node(c, "resize scale", scale);
    TN_EACH_POINTER (to, axes) {
        to->scale = shared;
        to->size = size_from(c, tn_offset(c, tn_mul(c, scale, real(c, x->shape.v[to->axis])), 0.5), "a scaled size");
    }
}

static tn_expr *scale_of(tn_ctx *c, const resizing *r) {
    return r->to.scale ? real(c, tn_read_scalar(c, r->to.scale)) : tn_div(c, real(c, r->to.size), real(c, r->from));
}

/* Divides a position by the scale. For nearest-neighbour resizing, the quotient is rounded to the scale's type, so that
 * 3 / 0.6 is 5 and not just below it. */
static tn_expr *unscaled(tn_ctx *c, const resizing *r, tn_expr *position) {
    if (!r->to.scale) return tn_div(c, tn_mul(c, position, real(c, r->from)), real(c, r->to.size));
    tn_expr *quotient = tn_div(c, position, scale_of(c, r));
    return r->options->filter == TN_RESIZE_NEAREST ? real(c, tn_cast(c, r->to.scale->dtype, quotient)) : quotient;
}

static tn_expr *source_position(tn_ctx *c, const resizing *r, tn_expr *index) {
    tn_expr *at = real(c, index), *size = real(c, r->to.size), *last = real(c, tn_plus(c, r->from, -1));
    tn_expr *is_single = tn_le(c, r->to.size, tn_index(c, 1)), *zero = number(c, 0);
    tn_expr *shifted = unscaled(c, r, tn_offset(c, at, 0.5)), *centred = tn_offset(c, shifted, -0.5);
    tn_expr *cornered = tn_div(c, tn_mul(c, at, last), tn_offset(c, size, -1));
    switch (r->options->alignment) {
    case TN_ALIGN_CENTRES: return centred;
    case TN_ALIGN_CENTRES_SYMMETRIC:
        return tn_add(c, centred, tn_scaled(c, tn_sub(c, real(c, r->from), unscaled(c, r, size)), 0.5));
    case TN_ALIGN_CENTRES_OR_FIRST: return tn_select(c, is_single, zero, centred);
    case TN_ALIGN_CORNERS: return tn_select(c, is_single, zero, cornered);
    case TN_ALIGN_ORIGINS: return unscaled(c, r, at);
    case TN_ALIGN_SHIFTED: return shifted;
    default: break;
    }
    tn_expr *start = real(c, tn_read_scalar(c, r->to.start)), *end = real(c, tn_read_scalar(c, r->to.end));
    tn_expr *along = tn_mul(c, tn_select(c, is_single, tn_scaled(c, last, 0.5), cornered), tn_sub(c, end, start));
    return tn_add(c, tn_mul(c, start, last), along);
}

/* Returns the factor by which the axis grows if that is a constant integer, and otherwise 0. */
static int64_t whole_factor(tn_ctx *c, const resizing *r) {
    tn_expr *factor = tn_floor_div(c, r->to.size, r->from);
    if (r->to.size == r->from) factor = tn_index(c, 1);
    if (!tn_is_const(factor) || tn_mul(c, factor, r->from) != r->to.size) return 0;
    return !r->to.scale || scale_of(c, r) == real(c, factor) ? factor->value.i : 0;
}

static bool changes_nothing(tn_ctx *c, const resizing *r) {
    if (whole_factor(c, r) != 1 || r->options->alignment == TN_ALIGN_SHIFTED) return false;
    return r->options->alignment != TN_ALIGN_REGION || (real(c, tn_read_scalar(c, r->to.start)) == number(c, 0) &&
                                                        real(c, tn_read_scalar(c, r->to.end)) == number(c, 1));
}

/* Whether enlarging by a whole factor just repeats each element. */
static bool only_repeats(const tn_resize_options *options, int64_t factor) {
    bool floors = options->rounding == TN_NEAREST_FLOOR || options->rounding == TN_NEAREST_BY_SCALE;
    switch (options->alignment) {
    case TN_ALIGN_CORNERS:
    case TN_ALIGN_REGION: return false;
    case TN_ALIGN_ORIGINS: return floors || (options->rounding == TN_NEAREST_TIES_DOWN && factor == 2);
    case TN_ALIGN_SHIFTED: return floors;
    default: return options->rounding == TN_NEAREST_TIES_DOWN || options->rounding == TN_NEAREST_TIES_UP;
    }
}

static tn_expr *rounded(tn_ctx *c, const resizing *r, tn_expr *position) {
    tn_expr *below = tn_unary(c, TN_FLOOR, position), *above = tn_unary(c, TN_CEIL, position);
    switch (r->options->rounding) {
    case TN_NEAREST_TIES_DOWN: return tn_unary(c, TN_CEIL, tn_offset(c, position, -0.5));
    case TN_NEAREST_TIES_UP: return tn_unary(c, TN_FLOOR, tn_offset(c, position, 0.5));
    case TN_NEAREST_FLOOR: return below;
    case TN_NEAREST_CEIL: return above;
    default: return tn_select(c, tn_lt(c, scale_of(c, r), number(c, 1)), above, below);
    }
}

/* Clamps a position to the input. The result is in bounds for any scale, even NaN. */
static tn_expr *as_table_entry(tn_ctx *c, const resizing *r, tn_expr *position) {
    return tn_cast(c, TN_I32, tn_clamp(c, position, number(c, 0), real(c, tn_plus(c, r->from, -1))));
}

static tn_expr *nearest_source(tn_ctx *c, const resizing *r, tn_expr *index) {
    int64_t factor = whole_factor(c, r);
    if (factor && only_repeats(r->options, factor)) return tn_floor_div(c, index, tn_index(c, factor));
    tn_compute d = tn_begin_compute(c, TN_EXPRS(c, r->to.size));
    d.value = as_table_entry(c, r, rounded(c, r, source_position(c, r, d.at.v[0])));
    return tn_cast(c, TN_INDEX, tn_read(c, tn_compute_node(c, "resize sources", &d), TN_EXPRS(c, index)));
}

static tn_node *take_nearest(tn_ctx *c, tn_node *x, const resizing *all, int count) {
    tn_exprs shape = x->shape;
    for (int i = 0; i < count; i++) shape = tn_exprs_with(c, shape, all[i].to.axis, all[i].to.size);
    tn_compute d = tn_begin_compute(c, shape);
    tn_exprs from = tn_exprs_of(c, d.at.v, d.at.len);
    for (int i = 0; i < count; i++) from.v[all[i].to.axis] = nearest_source(c, &all[i], d.at.v[all[i].to.axis]);
    d.value = tn_read(c, x, from);
    return tn_compute_node(c, "resize", &d);
}

static tn_expr *filter_at(tn_ctx *c, const tn_resize_options *options, tn_expr *offset) {
    tn_expr *distance = tn_unary(c, TN_ABS, offset);
    if (options->filter == TN_RESIZE_CUBIC) return tn_cubic_weight(c, distance, options->cubic_slope);
    return tn_max(c, number(c, 0), tn_sub(c, number(c, 1), distance));
}

/* Both tables have a row for each position in the result, and a column for each tap. */
typedef struct {
    tn_node *sources, *weights;
} tap_tables;

static tap_tables make_taps(tn_ctx *c, const resizing *r, tn_dtype dtype) {
    const tn_resize_options *options = r->options;
    tn_expr *zero = number(c, 0),
            *narrowing = options->antialias ? tn_min(c, scale_of(c, r), number(c, 1)) : number(c, 1);
    narrowing = tn_select(c, tn_eq(c, r->to.size, tn_index(c, 0)), number(c, 1), narrowing);
    tn_expr *reach = tn_unary(c, TN_CEIL, tn_div(c, number(c, options->filter == TN_RESIZE_CUBIC ? 2 : 1), narrowing));
    tn_compute d =
        tn_begin_compute(c, TN_EXPRS(c, r->to.size, size_from(c, tn_scaled(c, reach, 2), "its filter's width")));
    tn_expr *position = source_position(c, r, d.at.v[0]), *below = tn_unary(c, TN_FLOOR, position);
    tn_expr *source = tn_add(c, tn_sub(c, below, reach), real(c, tn_plus(c, d.at.v[1], 1)));
    tn_expr *weight = filter_at(c, options, tn_mul(c, tn_sub(c, source, position), narrowing));
    if (options->exclude_outside) weight = tn_select(c, tn_in_range(c, source, real(c, r->from)), weight, zero);

    /* A tap with zero weight reads the same element as another tap, so that it cannot bring in a NaN of its own. */
    d.value = as_table_entry(c, r, tn_select(c, tn_eq(c, weight, zero), below, source));
    tap_tables taps = {tn_compute_node(c, "resize sources", &d)};
    d.value = weight;
    taps.weights = tn_compute_node(c, "resize weights", &d);
    if (options->antialias || options->exclude_outside)
        taps.weights = tn_map2(c, TN_DIV, taps.weights, tn_reduce(c, TN_ADD, taps.weights, TN_INTS(c, 1)));
    taps.weights = tn_cast_node(c, dtype, taps.weights);
    return taps;
}

static tn_expr *weighted_tap(tn_ctx *c, tn_node *x, tap_tables taps, tn_exprs at, int axis, tn_expr *tap) {
    tn_exprs entry = TN_EXPRS(c, at.v[axis], tap);
    tn_expr *source = tn_cast(c, TN_INDEX, tn_read(c, taps.sources, entry));
    return tn_mul(c, tn_read(c, x, tn_exprs_with(c, at, axis, source)), tn_read(c, taps.weights, entry));
}

static tn_node *interpolate_axis(tn_ctx *c, tn_node *x, const resizing *r) {
    enum { MAX_UNROLLED = 4 };
    tap_tables taps = make_taps(c, r, x->dtype);
    tn_expr *count = taps.weights->shape.v[1];
    int axis = r->to.axis;
    tn_compute d = tn_begin_compute(c, tn_exprs_with(c, x->shape, axis, r->to.size));
    if (tn_is_const(count) && count->value.i <= MAX_UNROLLED) {
        d.value = tn_int(c, x->dtype, 0);
        for (int tap = 0; tap < count->value.i; tap++)
            d.value = tn_add(c, d.value, weighted_tap(c, x, taps, d.at, axis, tn_index(c, tap)));
    } else {
        tn_expr *tap = tn_reduce_over(c, &d, TN_EXPRS(c, count)).v[0];
        d.value = tn_add_reduction(c, &d, TN_ADD, weighted_tap(c, x, taps, d.at, axis, tap));
    }
    return tn_compute_node(c, "resize", &d);
}

/* The axes that shrink are resized first, which leaves less work for the others. */
static tn_node *interpolate(tn_ctx *c, tn_node *x, const resizing *all, int count) {
    tn_dtype dtype = x->dtype;
    if (dtype == TN_BOOL) tn_fail(c, TN_BAD_MODEL, "bool values cannot be interpolated");
    x = tn_cast_node(c, tn_is_float(dtype) ? tn_dtypes[dtype].wide : tn_dtypes[dtype].bits < 32 ? TN_F32 : TN_F64, x);
    for (int shrinks = 1; shrinks >= 0; shrinks--)
        for (int i = count - 1; i >= 0; i--)
            if (tn_is_int(tn_lt(c, all[i].to.size, all[i].from), true) == shrinks) x = interpolate_axis(c, x, &all[i]);
    return tn_cast_node(c, dtype, tn_is_float(dtype) ? x : tn_map1(c, TN_ROUND, x));
}

static tn_node *fill_outside(tn_ctx *c, tn_node *y, const resizing *r) {
    tn_exprs shape = tn_exprs_from_ints(c, tn_ints_filled(c, tn_rank(y), 1));
    tn_compute d = tn_begin_compute(c, tn_exprs_with(c, shape, r->to.axis, r->to.size));
    tn_expr *position = source_position(c, r, d.at.v[r->to.axis]);
    d.value = tn_and(c, tn_le(c, number(c, 0), position), tn_le(c, position, real(c, tn_plus(c, r->from, -1))));
    return tn_where(c, tn_compute_node(c, "resize region", &d), y, tn_scalar(c, y->dtype, r->options->filler));
}

tn_node *tn_resize(tn_ctx *c, tn_node *x, tn_resize_axes axes, const tn_resize_options *options) {
    TN_LIST(resizing) all = {0};
    tn_expr *zero = tn_index(c, 0);
    TN_EACH (to, axes) {
        resizing r = {options, to, x->shape.v[to.axis]};
        if (changes_nothing(c, &r)) continue;
        tn_require(c, tn_or(c, tn_lt(c, zero, r.from), tn_eq(c, to.size, zero)),
                   "axis {0} is empty, so cannot be resized to {1}", tn_index(c, to.axis), to.size);
        TN_PUSH(c, all, r);
    }
    if (all.len == 0) return x;
    tn_node *y = (options->filter == TN_RESIZE_NEAREST ? take_nearest : interpolate)(c, x, all.v, all.len);
    for (int i = 0; i < all.len && options->alignment == TN_ALIGN_REGION; i++) y = fill_outside(c, y, &all.v[i]);
    return y;
}
