/* In ONNX's quantized forms, integer sums are scaled, biased, clamped, divided by the next scale and rounded. This pass
 * merges the constants, which leaves one multiply and one add in floats. The rest is done on integers. */
#include <math.h>

#include "passes/passes.h"
#include "passes/rewrite.h"

/* Adding this to a float32 below 2^22 rounds it to an integer, with ties to even, and leaves that in the low bits. For
 * any other finite float32, the bits of the sum still compare in the right order. */
static const double rounder = 0x1.8p23;
static const int32_t rounder_bits = 0x4b400000;

/* result = round(clamp(sums * factor + bias, lo, hi) / step) + zero */
typedef struct {
    tn_expr *sums, *factor, *bias;
    double lo, hi, step, zero;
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

static bool match(tn_expr *e, tn_nodes in, requantization *r) {
    if (e->op != TN_CAST || e->arg[0]->dtype != TN_F32) return false;
    e = e->arg[0];
    peel(&e, TN_ADD, &r->zero);
    if (e->op != TN_ROUND || r->zero != rint(r->zero) || fabs(r->zero) > UINT16_MAX) return false;
    e = e->arg[0];
    peel(&e, TN_DIV, &r->step);
    e = peel_clamps(e, r);
    peel_known(&e, TN_ADD, in, &r->bias);
    if (!peel_known(&e, TN_MUL, in, &r->factor) || e->op != TN_CAST || e->arg[0]->dtype != TN_I32) return false;
    r->sums = e->arg[0];
    return r->step > 0;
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

/* Converts a real limit to the bits that it has after it is quantized and the rounder is added. */
static tn_expr *limit_of(tn_ctx *c, const requantization *r, tn_dtype dtype, double real) {
    double quantized = rintf((float)real / (float)r->step) + r->zero;
    quantized = fmin(fmax(quantized, (double)tn_lowest(dtype).i), (double)tn_highest(dtype).i);
    return tn_int(c, TN_I32, rounder_bits + (int64_t)(quantized - r->zero));
}

static tn_node *requantize(tn_ctx *c, tn_node *n, const tn_walk *walk) {
    if (n->op != &tn_op_map || !tn_is_integer(n->dtype) || tn_dtypes[n->dtype].bits > 16 || tn_is_narrow(n->dtype))
        return n;
    tn_nodes in = {0};
    requantization r = {.lo = -INFINITY, .hi = INFINITY, .step = 1};
    if (!match(tn_inline_maps(c, walk->uses, n, &in), in, &r) || !tn_reads_gemm(in)) return n;
    tn_expr *factor = in_steps(c, r.factor, r.step, &in);
    tn_expr *bias = r.bias ? in_steps(c, r.bias, r.step, &in) : tn_number(c, TN_F32, 0);
    if (!factor || !bias) return n;
    tn_expr *steps = tn_add(c, tn_mul(c, tn_cast(c, TN_F32, r.sums), factor), bias);
    tn_expr *bits = tn_bitcast(c, TN_I32, tn_add(c, steps, tn_like(c, steps, rounder)));
    bits = tn_clamp(c, bits, limit_of(c, &r, n->dtype, r.lo), limit_of(c, &r, n->dtype, r.hi));
    return tn_map_node(c, in, tn_cast(c, n->dtype, tn_plus(c, bits, (int64_t)r.zero - rounder_bits)));
}

void tn_merge_requantization(tn_ctx *c, tn_graph *graph) { tn_rewrite_graph(c, graph, requantize, NULL); }
