/* The simplifier against plain arithmetic on random expressions, and the cancellations that the kernels count on. */
#include <inttypes.h>

#include "graphs.h"
#include "harness.h"
#include "ir/expr/walk.h"
#include "ir/print.h"

enum { POINTS = 24, VARS = 5 };

/* An expression, and what it must come to at each of some points, worked out without the IR. */
typedef struct {
    tn_expr *e;
    int64_t at[POINTS];
} sample;

typedef struct {
    tn_ctx *c;
    uint64_t seed;
    sample vars[VARS];
} generator;

static void make_variables(generator *g) {
    tn_ctx *c = g->c;
    sample *n = &g->vars[0], *signed_symbol = &g->vars[1];
    n->e = tn_symbol(c, "n", 1, 40);
    signed_symbol->e = tn_symbol(c, "s", -9, 9);
    g->vars[2].e = tn_new_counter(c, "i", n->e);
    g->vars[3].e = tn_new_counter(c, "j", tn_index(c, 8));
    g->vars[4].e = tn_new_counter(c, "k", tn_index(c, 100));
    for (int p = 0; p < POINTS; p++) {
        n->at[p] = p % 4 ? 1 + draw(&g->seed, 40) : 1;
        signed_symbol->at[p] = draw(&g->seed, 19) - 9;
        const int64_t limits[] = {n->at[p], 8, 100};
        for (int v = 0; v < 3; v++)
            g->vars[v + 2].at[p] = draw(&g->seed, 3) ? draw(&g->seed, limits[v]) : limits[v] - 1;
    }
}

static sample constant(generator *g, int64_t value) {
    sample s = {tn_index(g->c, value)};
    for (int p = 0; p < POINTS; p++) s.at[p] = value;
    return s;
}

static int64_t floored(int64_t a, int64_t b) { return a / b - (a % b < 0); }

static int64_t compute(tn_opcode op, int64_t a, int64_t b) {
    switch (op) {
    case TN_ADD: return a + b;
    case TN_SUB: return a - b;
    case TN_MUL: return a * b;
    case TN_DIV: return a / b;
    case TN_FLOOR_DIV: return floored(a, b);
    case TN_MOD: return a - floored(a, b) * b;
    case TN_MIN: return a < b ? a : b;
    case TN_MAX: return a > b ? a : b;
    case TN_EQ: return a == b;
    case TN_LT: return a < b;
    default: return a <= b;
    }
}

static sample combine(generator *g, tn_opcode op, sample a, sample b) {
    sample s = {tn_cast(g->c, TN_INDEX, tn_binary(g->c, op, a.e, b.e))};
    for (int p = 0; p < POINTS; p++) s.at[p] = compute(op, a.at[p], b.at[p]);
    return s;
}

/* Always positive. */
static sample factor(generator *g) {
    static const int64_t sizes[] = {1, 2, 3, 4, 8, 8, 16, 24};
    sample size = constant(g, sizes[draw(&g->seed, TN_COUNT(sizes))]);
    return draw(&g->seed, 3) ? size : combine(g, draw(&g->seed, 4) ? TN_MUL : TN_ADD, g->vars[0], size);
}

static sample random_sample(generator *g, int depth) {
    static const tn_opcode ops[] = {TN_ADD,       TN_ADD, TN_ADD, TN_ADD, TN_SUB, TN_MUL, TN_MUL, TN_MUL, TN_FLOOR_DIV,
                                    TN_FLOOR_DIV, TN_MOD, TN_MOD, TN_DIV, TN_MIN, TN_MAX, TN_EQ,  TN_LT,  TN_LE};
    if (depth == 0) return draw(&g->seed, 5) ? g->vars[draw(&g->seed, VARS)] : constant(g, draw(&g->seed, 30) - 8);
    tn_opcode op = ops[draw(&g->seed, TN_COUNT(ops))];
    sample a = random_sample(g, depth - 1);
    if (draw(&g->seed, 8) == 0) { /* the two halves of a reshape, with strides that may or may not match */
        sample by = factor(g), stride = draw(&g->seed, 2) ? by : factor(g);
        return combine(g, TN_ADD, combine(g, TN_MUL, combine(g, TN_FLOOR_DIV, a, by), stride),
                       combine(g, TN_MOD, a, by));
    }
    bool takes_factor = op == TN_MUL || op == TN_DIV || op == TN_FLOOR_DIV || op == TN_MOD;
    return combine(g, op, a, takes_factor ? factor(g) : random_sample(g, (int)draw(&g->seed, depth)));
}

SANDBOXED(simplified_indices_keep_their_values_and_stay_in_their_ranges) {
    for (int seed = 0; seed < seeds_to_try(3000); seed++) {
        generator g = {c, (uint64_t)seed};
        make_variables(&g);
        sample s = random_sample(&g, 2 + seed % 4);
        for (int p = 0; p < POINTS; p++) {
            tn_exprs vars = {0}, values = {0};
            for (int v = 0; v < VARS; v++) {
                TN_PUSH(c, vars, g.vars[v].e);
                TN_PUSH(c, values, tn_index(c, g.vars[v].at[p]));
            }
            if (!tn_is_int(tn_substitute(c, s.e, vars, values), s.at[p]) || s.at[p] < s.e->lo || s.at[p] > s.e->hi)
                fail_msg("seed %d: %s at %s must be %" PRId64, seed, tn_expr_text(c, s.e), tn_shape_text(c, values),
                         s.at[p]);
        }
    }
}

SANDBOXED(flattening_undoes_unflattening) {
    tn_expr *h = tn_symbol(c, "h", 0, TN_MAX_DIM), *w = tn_symbol(c, "w", 0, TN_MAX_DIM);
    const tn_exprs shapes[] = {tn_exprs_from_ints(c, TN_INTS(c, 2, 3, 5, 7)), TN_EXPRS(c, h, w, tn_index(c, 12)),
                               TN_EXPRS(c, tn_index(c, 12), h, tn_index(c, 1), w)};
    for (int i = 0; i < TN_COUNT(shapes); i++) {
        tn_exprs at = tn_axis_vars(c, shapes[i]);
        tn_expr *flat = tn_new_counter(c, "flat", tn_element_count(c, shapes[i]));
        assert_string_equal(tn_expr_text(c, tn_flat_index(c, shapes[i], tn_unflatten(c, shapes[i], flat))),
                            tn_expr_text(c, flat));
        assert_string_equal(tn_shape_text(c, tn_unflatten(c, shapes[i], tn_flat_index(c, shapes[i], at))),
                            tn_shape_text(c, at));
    }
}

SANDBOXED(the_lanes_of_an_aligned_vector_share_a_quotient) {
    tn_expr *strip = tn_new_counter(c, "strip", tn_index(c, 96)), *lane = tn_new_counter(c, "lane", tn_index(c, 8));
    tn_expr *position = tn_add(c, tn_times(c, strip, 8), lane);
    assert_false(tn_mentions(c, tn_floor_div(c, position, tn_index(c, 64)), lane));
    assert_true(tn_is_int(tn_stride(c, tn_mod(c, position, tn_index(c, 64)), lane), 1));
    assert_null(tn_stride(c, tn_mod(c, position, tn_index(c, 60)), lane));
}

SANDBOXED(shape_arithmetic_cancels_but_data_arithmetic_wraps) {
    tn_expr *n = tn_symbol(c, "n", 0, TN_MAX_DIM), *size = tn_cast(c, TN_I64, n);
    assert_ptr_equal(tn_cast(c, TN_INDEX, tn_div(c, tn_times(c, size, 384), tn_int(c, TN_I64, 384))), n);
    assert_true(tn_is_int(tn_eq(c, size, tn_int(c, TN_I64, -1)), false));

    tn_expr *x = tn_new_var(c, TN_VAR_LOCAL, "x", TN_I64, 1);
    tn_expr *halved = tn_div(c, tn_times(c, x, 2), tn_int(c, TN_I64, 2));
    assert_true(tn_is_int(tn_substitute_one(c, halved, x, tn_int(c, TN_I64, INT64_MAX)), -1));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SANDBOXED_TEST(simplified_indices_keep_their_values_and_stay_in_their_ranges),
        SANDBOXED_TEST(flattening_undoes_unflattening),
        SANDBOXED_TEST(the_lanes_of_an_aligned_vector_share_a_quotient),
        SANDBOXED_TEST(shape_arithmetic_cancels_but_data_arithmetic_wraps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
