/* Pairwise coupling, which turns a one-against-one classifier's outputs into class probabilities. The probabilities p
 * minimise p'Qp, subject to summing to 1. At the minimum, every element of Qp equals p'Qp. Each sweep enforces that for
 * one class after another, and renormalises p after each. */
#include "ops/ml/ml.h"

enum { MAX_SWEEPS = 100 };
static const double tolerance = 0.005; /* divided by the number of classes */

typedef struct {
    tn_source q, p;
    tn_expr *row, *classes;
    tn_buffer *qp;
    tn_expr *objective, *error; /* IR variables: p'Qp, and the largest distance of an element of Qp from it */
} solver;

static tn_expr *q_at(tn_ctx *c, const solver *s, tn_expr *i, tn_expr *j) {
    return tn_at(c, s->q, TN_EXPRS(c, s->row, i, j));
}

static tn_expr *p_at(tn_ctx *c, const solver *s, tn_expr *i) { return tn_at(c, s->p, TN_EXPRS(c, s->row, i)); }

static void set_p(tn_ctx *c, const solver *s, tn_expr *i, tn_expr *value) {
    tn_put(c, s->p, TN_EXPRS(c, s->row, i), value);
}

/* Recomputes Qp, the objective and the error from scratch, so that rounding errors do not accumulate across sweeps. */
static void emit_measure(tn_ctx *c, const solver *s) {
    tn_expr *zero = tn_like(c, s->error, 0);
    tn_assign(c, s->objective, zero);
    tn_expr *i = tn_for(c, "i", s->classes), *sum = tn_variable(c, "sum", zero), *j = tn_for(c, "j", s->classes);
    tn_assign(c, sum, tn_add(c, sum, tn_mul(c, q_at(c, s, i, j), p_at(c, s, j))));
    tn_end(c);
    tn_store(c, s->qp, i, sum);
    tn_assign(c, s->objective, tn_add(c, s->objective, tn_mul(c, p_at(c, s, i), sum)));
    tn_end(c);

    tn_assign(c, s->error, zero);
    tn_expr *gap = tn_sub(c, tn_load(c, s->qp, tn_for(c, "i", s->classes)), s->objective);
    tn_assign(c, s->error, tn_binary(c, TN_MAXIMUM, s->error, tn_unary(c, TN_ABS, gap)));
    tn_end(c);
}

static void emit_sweep(tn_ctx *c, const solver *s) {
    tn_expr *i = tn_for(c, "i", s->classes), *own = q_at(c, s, i, i), *slope = tn_load(c, s->qp, i);
    tn_expr *step = tn_let(c, "step", tn_div(c, tn_sub(c, s->objective, slope), own));
    tn_expr *total = tn_let(c, "total", tn_add(c, tn_like(c, step, 1), step));
    tn_expr *growth = tn_mul(c, step, tn_add(c, tn_mul(c, step, own), tn_add(c, slope, slope)));
    tn_assign(c, s->objective, tn_div(c, tn_div(c, tn_add(c, s->objective, growth), total), total));
    set_p(c, s, i, tn_add(c, p_at(c, s, i), step));
    tn_expr *j = tn_for(c, "j", s->classes);
    tn_store(c, s->qp, j, tn_div(c, tn_add(c, tn_load(c, s->qp, j), tn_mul(c, step, q_at(c, s, i, j))), total));
    set_p(c, s, j, tn_div(c, p_at(c, s, j), total));
    tn_end_nest(c, 2);
}

/* A NaN error does not end the iteration early, so a NaN input propagates to the result. */
static void emit_coupling(tn_ctx *c, const tn_node *n, const tn_source *in, tn_source out) {
    tn_expr *classes = n->shape.v[1], *zero = tn_number(c, n->dtype, 0);
    solver s = {in[0], out, tn_parallel_for(c, "row", TN_EXPRS(c, n->shape.v[0])).v[0], classes,
                tn_scratch(c, n->dtype, classes)};
    s.objective = tn_variable(c, "objective", zero);
    s.error = tn_variable(c, "error", zero);
    set_p(c, &s, tn_for(c, "i", classes), tn_like(c, zero, 1 / (double)classes->value.i));
    tn_end(c);
    tn_expr *sweeps = tn_variable(c, "sweeps", tn_index(c, 0));
    tn_while(c, tn_lt(c, sweeps, tn_index(c, MAX_SWEEPS)));
    emit_measure(c, &s);
    tn_if(c, tn_lt(c, s.error, tn_like(c, zero, tolerance / (double)classes->value.i)));
    tn_assign(c, sweeps, tn_index(c, MAX_SWEEPS));
    tn_else(c);
    emit_sweep(c, &s);
    tn_assign(c, sweeps, tn_plus(c, sweeps, 1));
    tn_end_nest(c, 3);
}

static double coupling_work(tn_ctx *c, const tn_node *n) {
    return 2.0 * MAX_SWEEPS * (double)tn_static_count(c, n->in.v[0]);
}

/* Its one input holds the matrix Q for each row. */
static const tn_op op_coupling = {"pairwise coupling", .emit = emit_coupling, .work = coupling_work};

tn_node *tn_couple_pairs(tn_ctx *c, tn_node *pairwise) {
    tn_node *diagonal = tn_reduce(c, TN_ADD, tn_map2(c, TN_MUL, pairwise, pairwise), TN_INTS(c, 1));
    tn_compute d = tn_begin_compute(c, pairwise->shape);
    tn_expr *row = d.at.v[0], *i = d.at.v[1], *j = d.at.v[2];
    tn_expr *both_ways = tn_mul(c, tn_read(c, pairwise, d.at), tn_read(c, pairwise, TN_EXPRS(c, row, j, i)));
    d.value = tn_select(c, tn_eq(c, i, j), tn_read(c, diagonal, TN_EXPRS(c, row, tn_index(c, 0), j)),
                        tn_unary(c, TN_NEG, both_ways));
    tn_node *q = tn_compute_node(c, "coupling matrix", &d);
    return tn_add_node(c, (tn_node){&op_coupling, q->dtype, tn_exprs_slice(c, q->shape, 0, 2), TN_NODES(c, q)});
}
