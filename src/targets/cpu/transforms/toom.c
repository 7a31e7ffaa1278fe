#include "targets/cpu/transforms/toom.h"

#include <math.h>

/* The points are numbered in the order +a, -a, +b, -b, ..., infinity, zero. */
static int infinite_point(const tn_toom *t) { return 2 * t->pairs; }

static double value_of(const tn_toom *t, int point) {
    return point > infinite_point(t) ? 0 : t->magnitudes[point / 2] * (point % 2 ? -1 : 1);
}

/* The coefficients, from the lowest power up. */
typedef struct {
    double v[TN_MAX_POINTS + 1];
} polynomial;

/* Returns the polynomial whose roots are the finite points, except those numbered `first` to `last`. */
static polynomial roots_except(const tn_toom *t, int first, int last) {
    polynomial p = {{1}};
    for (int point = 0; point < t->points; point++) {
        if (point == infinite_point(t) || (point >= first && point <= last)) continue;
        for (int i = TN_MAX_POINTS; i >= 0; i--) p.v[i] = (i ? p.v[i - 1] : 0) - value_of(t, point) * p.v[i];
    }
    return p;
}

/* Returns the denominator of a point's term in Lagrange's interpolation formula. */
static double divisor(const tn_toom *t, int point) {
    if (point == infinite_point(t)) return 1;
    polynomial p = roots_except(t, point, point);
    double sum = 0;
    for (int i = TN_MAX_POINTS; i >= 0; i--) sum = sum * value_of(t, point) + p.v[i];
    return sum;
}

tn_toom tn_make_toom(int outputs, int taps, bool is_integer) {
    /* The points are near 1, so that their powers stay small, and have few binary digits, so that the powers are
     * exact. */
    static const double whole[] = {1, 2, 0.5}, two_pairs[] = {0.625, 1.5};
    tn_toom t = {outputs, taps, outputs + taps - 1, (outputs + taps - 2) / 2, whole, 1};
    if (t.pairs == 2 && !is_integer) t.magnitudes = two_pairs;
    for (int point = 0; point < t.points && is_integer; point++)
        for (int64_t step = t.scale; fmod((double)t.scale, divisor(&t, point)) != 0;) t.scale += step;
    return t;
}

static double power(const tn_toom *t, int point, int exponent, int count) {
    return point == infinite_point(t) ? exponent == count - 1 : pow(value_of(t, point), exponent);
}

/* For floats, Lagrange's denominator goes into the weight transform. For integers only its sign does, and the output
 * transform accounts for its magnitude. */
double tn_toom_weight(const tn_toom *t, int point, int tap) {
    double by = divisor(t, point);
    return power(t, point, tap, t->taps) / (t->scale == 1 ? by : copysign(1, by));
}

static double output_factor(const tn_toom *t, int point, int output) {
    return power(t, point, output, t->outputs) * (t->scale == 1 ? 1 : (double)t->scale / fabs(divisor(t, point)));
}

double tn_toom_input_growth(const tn_toom *t) {
    double max = 0;
    for (int point = 0; point < t->points; point++) {
        polynomial p = roots_except(t, point, point);
        double sum = 0;
        for (int i = 0; i < t->points; i++) sum += fabs(p.v[i]);
        max = fmax(max, sum);
    }
    return max;
}

double tn_toom_weight_growth(const tn_toom *t) {
    double max = 0;
    for (int point = 0; point < t->points; point++) {
        double sum = 0;
        for (int tap = 0; tap < t->taps; tap++) sum += fabs(tn_toom_weight(t, point, tap));
        max = fmax(max, sum);
    }
    return max;
}

/* Returns sum + factor * x. A NULL sum stands for zero. */
static tn_expr *add_multiple(tn_ctx *c, tn_expr *sum, double factor, tn_expr *x) {
    if (factor == 0) return sum;
    if (!sum) return tn_mul(c, x, tn_like(c, x, factor));
    if (factor == 1) return tn_add(c, sum, x);
    if (factor == -1) return tn_sub(c, sum, x);
    if (tn_is_float(x->dtype)) return tn_fma(c, x, tn_like(c, x, factor), sum);
    return tn_binary(c, factor < 0 ? TN_SUB : TN_ADD, sum, tn_mul(c, x, tn_like(c, x, fabs(factor))));
}

/* Emits a linear combination. Terms with a factor of 1 come first, so that the sum starts without a multiplication. */
static tn_expr *combine(tn_ctx *c, const double *factors, tn_expr *const *terms, int count) {
    tn_expr *sum = NULL;
    for (int ones = 1; ones >= 0; ones--)
        for (int i = 0; i < count; i++)
            if ((factors[i] == 1) == ones) sum = add_multiple(c, sum, factors[i], terms[i]);
    return tn_let(c, "t", sum);
}

/* A point's row of B^T holds the coefficients of the polynomial whose roots are all the other points. For the points +a
 * and -a those are q(x) (x + a) and q(x) (x - a), so the two share the work of applying q. */
tn_exprs tn_toom_inputs(tn_ctx *c, const tn_toom *t, tn_exprs inputs) {
    tn_exprs values = {0};
    for (int pair = 0; pair < t->pairs; pair++) {
        polynomial q = roots_except(t, 2 * pair, 2 * pair + 1);
        tn_expr *low = combine(c, q.v, inputs.v, t->points - 1), *high = combine(c, q.v, inputs.v + 1, t->points - 1);
        TN_PUSH(c, values, add_multiple(c, high, t->magnitudes[pair], low));
        TN_PUSH(c, values, add_multiple(c, high, -t->magnitudes[pair], low));
    }
    for (int point = infinite_point(t); point < t->points; point++)
        TN_PUSH(c, values, combine(c, roots_except(t, point, point).v, inputs.v, t->points));
    return values;
}

/* Even outputs use the sum of the results at +a and -a, and odd outputs use their difference. */
tn_exprs tn_toom_outputs(tn_ctx *c, const tn_toom *t, tn_exprs products) {
    tn_exprs terms[2] = {{0}}, outputs = {0};
    tn_ints points = {0};
    for (int point = 0; point < t->points; point += point < infinite_point(t) ? 2 : 1) {
        TN_PUSH(c, points, point);
        for (int is_odd = 0; is_odd < 2; is_odd++) {
            tn_expr *term = products.v[point];
            if (point < infinite_point(t)) term = tn_binary(c, is_odd ? TN_SUB : TN_ADD, term, products.v[point + 1]);
            TN_PUSH(c, terms[is_odd], tn_let(c, "t", term));
        }
    }
    for (int output = 0; output < t->outputs; output++) {
        double factors[TN_MAX_POINTS];
        for (int i = 0; i < points.len; i++) factors[i] = output_factor(t, (int)points.v[i], output);
        TN_PUSH(c, outputs, combine(c, factors, terms[output % 2].v, points.len));
    }
    return outputs;
}
