/* In ONNX's and PyTorch's quantized forms, integer sums are scaled, biased, clamped, divided by the next scale and
 * rounded. This pass merges the constants, which leaves one multiply and one add in floats. The rest is done on
 * integers. */
#include <math.h>

#include "ir/expr/walk.h"
#include "ops/quant/fixed_point.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

/* Adding a rounder to a float32 below 2^22 rounds it to an integer, with ties to even, and leaves that in the low bits.
 * For any other float32 but a NaN, the bits of the sum still compare in the right order. The second rounder only rounds
 * positive numbers, but its low three bytes are zero, so a reader of those need not subtract it. */
static const double signed_rounder = 0x1.8p23, positive_rounder = 0x1p23;

/* result = round(clamp(real, lo, hi) / step) + zero, where after a GEMM, real = sums * factor + bias */
typedef struct {
    tn_expr *real, *sums, *factor, *bias;
    double lo, hi, step, zero;
    double inverse; /* if not 0, the real is multiplied by this and not divided by the step, as PyTorch does */
} requantization;

/* If e is this operation with a constant second operand, stores the constant and moves e on to the first operand. */
static bool peel(tn_expr **e, tn_opcode op, double *constant) {
    if ((*e)->op != op || !tn_is_const((*e)->arg[1])) return false;
    *constant = (*e)->arg[1]->value.f;
    *e = (*e)->arg[0];
    return true;
}

static tn_expr *peel_clamps(tn_expr *e, requantization *r) {
    while (e->op >= TN_MIN && e->op <= TN_MAXIMUM && (tn_is_const(e->arg[0]) || tn_is_const(e->arg[1]))) {
        int side = tn_is_const(e->arg[1]);
        double limit = e->arg[side]->value.f;
        if (!(r->lo <= limit && limit <= r->hi)) break;
        *(e->op == TN_MAX || e->op == TN_MAXIMUM ? &r->lo : &r->hi) = limit;
        e = e->arg[!side];
    }
    return e;
}

static bool is_known(const tn_expr *e, tn_nodes in) {
    return tn_is_const(e) || (e->op == TN_OPERAND && in.v[e->number]->op == &tn_op_constant);
}

static bool peel_known(tn_expr **e, tn_opcode op, tn_nodes in, tn_expr **known) {
    if ((*e)->op != op || !is_known((*e)->arg[1], in)) return false;
    *known = (*e)->arg[1];
    *e = (*e)->arg[0];
    return true;
}

static bool match_rounding(tn_expr *e, requantization *r) {
    if (e->op != TN_CAST || e->arg[0]->dtype != TN_F32) return false;
    e = e->arg[0];
    peel(&e, TN_ADD, &r->zero);
    if (e->op != TN_ROUND || r->zero != rint(r->zero) || fabs(r->zero) > UINT16_MAX) return false;
    e = e->arg[0];
    if (!r->inverse) peel(&e, TN_DIV, &r->step);
    else r->step = peel(&e, TN_MUL, &r->inverse) ? 1 / r->inverse : 0;
    r->real = peel_clamps(e, r);
    return r->step > 0 && isfinite(r->step);
}

static bool match_scaling(tn_nodes in, requantization *r) {
    tn_expr *e = r->real;
    peel_known(&e, TN_ADD, in, &r->bias);
    if (!peel_known(&e, TN_MUL, in, &r->factor) || e->op != TN_CAST || e->arg[0]->dtype != TN_I32) return false;
    r->sums = e->arg[0];
    return true;
}

/* Divides a constant by the step, and returns it as a new operand. Returns NULL if the quotient is so large that the
 * result might not be finite. */
static tn_expr *in_steps(tn_ctx *c, tn_expr *known, double step, tn_nodes *in) {
    tn_node *given = tn_is_const(known) ? tn_scalar(c, TN_F32, known->value.f) : in->v[known->number];
    tn_node *n = tn_map2(c, TN_DIV, given, tn_scalar(c, TN_F32, step));
    if (n->op != &tn_op_constant) n = tn_fold_node(c, n);
    for (int64_t i = tn_static_count(c, n) - 1; i >= 0; i--)
        if (!(fabs(tn_get_value(TN_F32, tn_constant_of(n)->data, i).f) < 0x1p64)) return NULL;
    if (tn_is_const(known)) return tn_sole_constant(c, n);
    TN_PUSH(c, *in, n);
    return tn_operand(c, in->len - 1, TN_F32);
}

/* Returns how many steps from the zero point a real limit is, once it is quantized. */
static int64_t limit_of(const requantization *r, tn_dtype dtype, double real) {
    double quantized = rintf(r->inverse ? (float)real * (float)r->inverse : (float)real / (float)r->step) + r->zero;
    return (int64_t)(fmin(fmax(quantized, (double)tn_lowest(dtype).i), (double)tn_highest(dtype).i) - r->zero);
}

/* Rounds and clamps a number of steps, which must not be a NaN, and adds the zero point. */
static tn_expr *quantize_steps(tn_ctx *c, const requantization *r, tn_dtype dtype, tn_expr *steps) {
    int64_t lowest = limit_of(r, dtype, r->lo), highest = limit_of(r, dtype, r->hi);
    tn_expr *rounder = tn_like(c, steps, lowest < 0 ? signed_rounder : positive_rounder);
    tn_expr *bits = tn_bitcast(c, TN_I32, tn_add(c, steps, rounder)), *base = tn_bitcast(c, TN_I32, rounder);
    bits = tn_clamp(c, bits, tn_plus(c, base, lowest), tn_plus(c, base, highest));
    return tn_cast(c, dtype, tn_plus(c, bits, (int64_t)r->zero - base->value.i));
}

/* Whether a node is a GEMM, or elementwise work on one, such as adding a bias. */
static bool is_sums(tn_ctx *c, const tn_uses *uses, tn_node *n) {
    tn_nodes in = {0};
    if (n->op == &tn_op_map) tn_inline_maps(c, uses, n, &in);
    else TN_PUSH(c, in, n);
    return tn_reads_gemm(in);
}

static tn_node *after_gemm(tn_ctx *c, const tn_uses *uses, tn_node *n, requantization r) {
    tn_nodes in = {0};
    if (!match_rounding(tn_inline_float_maps(c, uses, n, &in), &r) || !match_scaling(in, &r)) return NULL;
    if (r.sums->op != TN_OPERAND || !is_sums(c, uses, in.v[r.sums->number])) return NULL;
    tn_expr *factor = in_steps(c, r.factor, r.step, &in);
    tn_expr *bias = r.bias ? in_steps(c, r.bias, r.step, &in) : tn_number(c, TN_F32, 0);
    if (!factor || !bias) return NULL;
    tn_expr *steps = tn_add(c, tn_mul(c, tn_cast(c, TN_F32, r.sums), factor), bias);
    return tn_map_node(c, in, quantize_steps(c, &r, n->dtype, steps));
}

/* Bounds the magnitude of a formula of small integers and constants. Returns infinity for any other formula, and for
 * one that is too deep to be worth following. */
static double largest(const tn_expr *e) {
    enum { MAX_DEPTH = 8 };
    if (e->dtype != TN_F32 || e->depth > MAX_DEPTH) return INFINITY;
    if (tn_is_const(e)) return fabs(e->value.f);
    if (e->op == TN_CAST)
        return tn_is_integer(e->arg[0]->dtype) && tn_dtypes[e->arg[0]->dtype].bits <= 16 ? 0x1p16 : INFINITY;
    if (e->op != TN_ADD && e->op != TN_SUB && e->op != TN_MUL) return INFINITY;
    double a = largest(e->arg[0]), b = largest(e->arg[1]), bound = e->op == TN_MUL ? a * b : a + b;
    return bound < 0x1p100 ? bound : INFINITY;
}

/* Processors have more units for integers than for floats, and the difference is exact in either. */
static tn_expr *center_as_integer(tn_ctx *c, tn_expr *e, void *state) {
    (void)state;
    if (e->op != TN_SUB || e->dtype != TN_F32 || e->arg[0]->op != TN_CAST || !tn_is_const(e->arg[1])) return e;
    double zero = e->arg[1]->value.f;
    if (isinf(largest(e->arg[0])) || zero != rint(zero) || fabs(zero) > UINT16_MAX) return e;
    return tn_cast(c, TN_F32, tn_plus(c, tn_cast(c, TN_I32, e->arg[0]->arg[0]), -(int64_t)zero));
}

/* Arithmetic between quantized tensors, such as a residual addition, cannot give a NaN, and so it can be rounded in the
 * same way. Its other operations stay as they are, and so do its results. */
static tn_node *after_arithmetic(tn_ctx *c, const tn_uses *uses, tn_node *n, requantization r) {
    tn_nodes in = {0};
    if (!match_rounding(tn_inline_float_maps(c, uses, n, &in), &r) || !isfinite(largest(r.real))) return NULL;
    tn_expr *real = tn_rewrite(c, r.real, TN_HAS_READ, center_as_integer, NULL);
    /* Dequantizing and quantizing again by the same scale, as around a pool or a reshape, rounds to where it began. */
    tn_expr *steps = real;
    double scale;
    if (peel(&steps, TN_MUL, &scale) && fabs(scale / r.step - 1) <= (r.inverse ? 0x1p-22 : 0) && scale > 0x1p-100 &&
        steps->op == TN_CAST) {
        tn_quantized_range to = {n->dtype, (int64_t)r.zero};
        to.lowest = to.zero_point + limit_of(&r, n->dtype, r.lo),
        to.highest = to.zero_point + limit_of(&r, n->dtype, r.hi);
        return tn_map_node(c, in, tn_to_quantized(c, tn_cast(c, TN_I32, steps->arg[0]), to));
    }
    steps = r.inverse ? tn_mul(c, real, tn_like(c, real, r.inverse)) : tn_div(c, real, tn_like(c, real, r.step));
    return tn_map_node(c, in, quantize_steps(c, &r, n->dtype, steps));
}

static tn_node *requantize(tn_ctx *c, tn_node *n, const tn_walk *walk) {
    if (n->op != &tn_op_map || !tn_is_integer(n->dtype) || tn_dtypes[n->dtype].bits > 16 || tn_is_narrow(n->dtype))
        return n;
    requantization dividing = {.lo = -INFINITY, .hi = INFINITY, .step = 1}, multiplying = dividing;
    multiplying.inverse = 1;
    tn_node *merged = after_gemm(c, walk->uses, n, dividing);
    if (!merged) merged = after_gemm(c, walk->uses, n, multiplying);
    if (!merged) merged = after_arithmetic(c, walk->uses, n, multiplying);
    if (!merged) merged = after_arithmetic(c, walk->uses, n, dividing);
    return merged ? merged : n;
}

void tn_merge_requantization(tn_ctx *c, tn_graph *graph) { tn_rewrite_graph(c, graph, requantize, NULL); }
