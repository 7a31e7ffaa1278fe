/* What firmware's kernels count on: where an output may overlap an input, and that shortened rounding is exact. */
#include "graphs.h"
#include "harness.h"
#include "ir/expr/walk.h"
#include "ops/quant/fixed_point.h"
#include "targets/micro/arena/arena.h"
#include "targets/micro/template.h"

enum { COUNT = 100 };

typedef struct {
    tn_buffer *in, *out;
} pair;

static pair begin(tn_ctx *c, tn_dtype from, tn_dtype to) {
    tn_begin_function(c);
    return (pair){tn_new_buffer(c, TN_BUFFER_TEMPORARY, from, tn_index(c, COUNT)),
                  tn_new_buffer(c, TN_BUFFER_TEMPORARY, to, tn_index(c, COUNT))};
}

static int64_t lead(tn_ctx *c, pair p) {
    return tn_overlap_lead(c, tn_end_function(c), p.in, p.out, &(int64_t){INT64_MAX});
}

/* Of out[i] = in[i * step + first]. */
static int64_t lead_of_copy(tn_ctx *c, tn_dtype from, tn_dtype to, int step, int first) {
    pair p = begin(c, from, to);
    tn_expr *i = tn_for(c, "i", tn_index(c, COUNT)),
            *at = tn_max(c, tn_plus(c, tn_times(c, i, step), first), tn_index(c, 0));
    tn_store(c, p.out, i, tn_cast(c, to, tn_load(c, p.in, at)));
    tn_end(c);
    return lead(c, p);
}

SANDBOXED(the_lead_is_how_far_writing_gets_ahead) {
    assert_int_equal(lead_of_copy(c, TN_F32, TN_F32, 1, 0), 0);
    assert_int_equal(lead_of_copy(c, TN_F32, TN_I8, 1, 0), 0);
    assert_int_equal(lead_of_copy(c, TN_F32, TN_F32, 1, -3), 3 * 4);
    assert_int_equal(lead_of_copy(c, TN_I8, TN_F32, 1, 0), (COUNT - 1) * 3);
    assert_int_equal(lead_of_copy(c, TN_I8, TN_I8, -1, COUNT - 1), COUNT - 1);
}

SANDBOXED(what_is_not_known_is_taken_at_its_worst) {
    pair p = begin(c, TN_I32, TN_I32);
    tn_expr *i = tn_for(c, "i", tn_index(c, COUNT));
    tn_store(c, p.out, i, tn_load(c, p.in, tn_cast(c, TN_INDEX, tn_load(c, p.in, i))));
    tn_end(c);
    assert_int_equal(lead(c, p), (COUNT - 1) * 4);

    p = begin(c, TN_I8, TN_I8);
    i = tn_variable(c, "i", tn_index(c, 0));
    tn_while(c, tn_lt(c, i, tn_index(c, COUNT)));
    tn_store(c, p.out, i, tn_load(c, p.in, i));
    tn_assign(c, i, tn_plus(c, i, 1));
    tn_end(c);
    assert_true(lead(c, p) >= COUNT);
}

SANDBOXED(nothing_overlaps_once_the_steps_are_spent) {
    pair p = begin(c, TN_I8, TN_I8);
    tn_expr *i = tn_for(c, "i", tn_index(c, COUNT));
    tn_store(c, p.out, i, tn_load(c, p.in, i));
    tn_end(c);
    const tn_function *copy = tn_end_function(c);
    int64_t steps_left = COUNT * 3 / 2;
    assert_int_equal(tn_overlap_lead(c, copy, p.in, p.out, &steps_left), 0);
    assert_true(tn_overlap_lead(c, copy, p.in, p.out, &steps_left) >= COUNT);
    assert_true(tn_overlap_lead(c, copy, p.in, p.out, &steps_left) >= COUNT);
}

static int64_t value_at(tn_ctx *c, tn_expr *e, tn_exprs vars, int64_t x, int64_t exponent) {
    tn_expr *value = tn_substitute(c, e, vars, TN_EXPRS(c, tn_int(c, TN_I32, x), tn_int(c, TN_I32, exponent)));
    assert_true(tn_is_const(value));
    return value->value.i;
}

/* A fraction of a half makes every other sum a tie. */
SANDBOXED(shortened_rounding_is_exact) {
    uint64_t seed = 3;
    for (int trial = 0; trial < seeds_to_try(120); trial++) {
        int64_t max = (INT64_C(1) << (4 + draw(&seed, 27))) - 1, least_places = draw(&seed, 3);
        tn_exprs vars =
            TN_EXPRS(c, tn_new_alias(c, "x", &(tn_expr){.dtype = TN_I32, .lanes = 1, .lo = -max, .hi = max}),
                     tn_new_alias(c, "e", &(tn_expr){.dtype = TN_I32, .lanes = 1, .lo = -31, .hi = -least_places}));
        tn_expr *fraction = tn_int(c, TN_I32, (1 << 30) + (trial % 2 ? draw(&seed, 1 << 30) : 0));
        tn_expr *steps = tn_shift_rounding(c, tn_high_product(c, vars.v[0], fraction), tn_unary(c, TN_NEG, vars.v[1]));
        tn_expr *plain = tn_to_quantized(c, steps, (tn_quantized_range){TN_I8, -7, trial % 3 ? -128 : -7, 127});
        tn_expr *forms[] = {tn_use_mul_high(c, tn_simplify_requantize(c, plain, 1)),
                            tn_simplify_requantize(c, plain, 4)};
        assert_true(forms[0] != plain && forms[1] != plain);
        for (int i = 0; i < 60; i++) {
            int64_t places = least_places + draw(&seed, i % 2 ? 4 : 32 - least_places);
            int64_t reach = i % 3 ? tn_imin(max, INT64_C(300) << places) : max;
            int64_t x = i < 2 ? (i ? max : -max) : draw(&seed, 2 * reach + 1) - reach;
            for (int form = 0; form < 2; form++)
                assert_int_equal(value_at(c, forms[form], vars, x, -places), value_at(c, plain, vars, x, -places));
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SANDBOXED_TEST(the_lead_is_how_far_writing_gets_ahead),
        SANDBOXED_TEST(what_is_not_known_is_taken_at_its_worst),
        SANDBOXED_TEST(nothing_overlaps_once_the_steps_are_spent),
        SANDBOXED_TEST(shortened_rounding_is_exact),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
