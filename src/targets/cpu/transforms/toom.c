#include "targets/cpu/transforms/toom.h"

#include <math.h>

/* Points are numbered +a, -a, +b, -b, ..., infinity, zero. */
static int infinite_point(const tn_toom *t) { return 2 * t->pairs; }

static double value_of(const tn_toom *t, int point) {
    return point > infinite_point(t) ? 0 : t->magnitudes[point / 2] * (point % 2 ? -1 : 1);
}

/* The lowest power first. */
typedef struct {
    double v[TN_MAX_POINTS + 1];
} polynomial;

/* The product of (x - p) over the finite points, but for those from `first` to `last`. */
static polynomial roots_but(const tn_toom *t, int first, int last) {
    polynomial p = {{1}};
    for (int point = 0; point < t->points; point++) {
        if (point == infinite_point(t) || (point >= first && point <= last)) continue;
        for (int i = TN_MAX_POINTS; i >= 0; i--) p.v[i] = (i ? p.v[i - 1] : 0) - value_of(t, point) * p.v[i];
    }
    return p;
}

/* What Lagrange's formula divides a point's term by. */
static double divisor(const tn_toom *t, int point) {
    if (point == infinite_point(t)) return 1;
    polynomial p = roots_but(t, point, point);
    double sum = 0;
    for (int i = TN_MAX_POINTS; i >= 0; i--) sum = sum * value_of(t, point) + p.v[i];
    return sum;
}

tn_toom tn_make_toom(int outputs, int taps, bool is_integer) {
    /* Near 1 and its reciprocal, so that powers stay small; and short in binary, so that they are exact. */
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

/* Floats have the divisor in their weights. Integers have its sign there, and the rest in the outputs. */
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
        polynomial p = roots_but(t, point, point);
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

/* `sum` may be NULL. */
static tn_expr *add_multiple(tn_ctx *c, tn_expr *sum, double factor, tn_expr *x) {
    if (factor == 0) return sum;
    if (!sum) return tn_mul(c, x, tn_like(c, x, factor));
    if (factor == 1) return tn_add(c, sum, x);
    if (factor == -1) return tn_sub(c, sum, x);
    if (tn_is_float(x->dtype)) return tn_fma(c, x, tn_like(c, x, factor), sum);
    return tn_binary(c, factor < 0 ? TN_SUB : TN_ADD, sum, tn_mul(c, x, tn_like(c, x, fabs(factor))));
}

/* Terms that need no multiplication go first, where they cost nothing. */
static tn_expr *combine(tn_ctx *c, const double *factors, tn_expr *const *terms, int count) {
    tn_expr *sum = NULL;
    for (int ones = 1; ones >= 0; ones--)
        for (int i = 0; i < count; i++)
            if ((factors[i] == 1) == ones) sum = add_multiple(c, sum, factors[i], terms[i]);
    return tn_let(c, "t", sum);
}

/* A point's row is the polynomial whose roots are all the others. A pair's two are q(x) (x + a) and q(x) (x - a). */
tn_exprs tn_toom_inputs(tn_ctx *c, const tn_toom *t, tn_exprs inputs) {
    tn_exprs values = {0};
    for (int pair = 0; pair < t->pairs; pair++) {
        polynomial q = roots_but(t, 2 * pair, 2 * pair + 1);
        tn_expr *low = combine(c, q.v, inputs.v, t->points - 1), *high = combine(c, q.v, inputs.v + 1, t->points - 1);
        TN_PUSH(c, values, add_multiple(c, high, t->magnitudes[pair], low));
        TN_PUSH(c, values, add_multiple(c, high, -t->magnitudes[pair], low));
    }
    for (int point = infinite_point(t); point < t->points; point++)
        TN_PUSH(c, values, combine(c, roots_but(t, point, point).v, inputs.v, t->points));
    return values;
}

/* Even outputs take the sum of each pair's products, and odd ones the difference. */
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
