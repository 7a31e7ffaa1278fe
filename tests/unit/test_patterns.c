/* Graph patterns, and the use counts and replacements of the rewriting walk. */
#include <math.h>

#include "harness.h"
#include "passes/rewrite.h"

static tn_node *input(tn_ctx *c, tn_dtype dtype) {
    if (!c->graph) tn_begin_graph(c);
    return tn_input(c, "x", dtype, TN_EXPRS(c, tn_index(c, 3)));
}

static tn_graph *finish(tn_ctx *c, tn_nodes outputs) {
    tn_graph *graph = c->graph;
    tn_end_graph(c, outputs);
    return graph;
}

SANDBOXED(only_commutative_operands_match_in_either_order) {
    tn_node *a = input(c, TN_F32), *b = input(c, TN_F32), *exp = tn_map1(c, TN_EXP, b), *x = NULL, *y = NULL;
    const tn_pattern *exp_of_x = P_MAP(TN_EXP, P_NODE(&x));
    assert_true(tn_match(c, NULL, tn_map2(c, TN_ADD, a, exp), P_MAP(TN_ADD, exp_of_x, P_NODE(&y))));
    assert_true(x == b && y == a);
    assert_false(tn_match(c, NULL, tn_map2(c, TN_SUB, a, exp), P_MAP(TN_SUB, exp_of_x, P_ANY)));
    assert_true(tn_match(c, NULL, tn_map2(c, TN_MUL, a, b), P_MAP(TN_MUL, P_NODE(&x), P_NODE(&y))));
    assert_true(x == a && y == b);
}

SANDBOXED(a_second_capture_must_be_the_same_and_undoes_earlier_choices) {
    tn_node *a = input(c, TN_F32), *b = input(c, TN_F32), *sum = tn_map2(c, TN_ADD, a, b), *x = NULL, *y = NULL;
    const tn_pattern *cancels = P_MAP(TN_SUB, P_MAP(TN_ADD, P_NODE(&x), P_NODE(&y)), P_NODE(&x));
    assert_false(tn_match(c, NULL, tn_map2(c, TN_SUB, sum, input(c, TN_F32)), cancels));
    assert_true(!x && !y);
    assert_true(tn_match(c, NULL, tn_map2(c, TN_SUB, sum, b), cancels));
    assert_true(x == b && y == a);
}

SANDBOXED(an_alternative_that_fails_captures_nothing) {
    tn_node *a = input(c, TN_F32), *b = input(c, TN_F32), *first = NULL, *second = NULL, *third = NULL;
    const tn_pattern *either =
        P_EITHER(P_MAP(TN_SUB, P_NODE(&first), P_ABOUT(1)), P_MAP(TN_SUB, P_ANY, P_NODE(&second)), P_NODE(&third));
    assert_true(tn_match(c, NULL, tn_map2(c, TN_SUB, a, b), either));
    assert_true(!first && second == b && !third);
    assert_false(tn_match(c, NULL, a, P_EITHER(P_MAP(TN_EXP, P_ANY), P_MAP(TN_LOG, P_ANY))));
}

SANDBOXED(constants_match_by_value) {
    tn_node *a = input(c, TN_F32), *root = tn_scalar(c, TN_F32, 1.4142135), *constant = NULL;
    assert_true(tn_match(c, NULL, root, P_ABOUT(M_SQRT2)));
    assert_false(tn_match(c, NULL, tn_scalar(c, TN_F32, 1.41421), P_ABOUT(M_SQRT2)));
    assert_false(tn_match(c, NULL, tn_scalar(c, TN_F32, 1e-30), P_ABOUT(0)));
    assert_false(tn_match(c, NULL, tn_scalar(c, TN_I32, 0), P_ABOUT(0)));

    double k = 0;
    tn_node *list = tn_constant(c, TN_F32, a->shape, (float[]){2, 2, 2});
    assert_false(tn_match(c, NULL, list, P_SCALAR(&k)) || tn_match(c, NULL, a, P_CONSTANT(&constant)));
    assert_true(tn_match(c, NULL, list, P_CONSTANT(&constant)) && constant == list);

    const tn_pattern *same_twice = P_MAP(TN_DIV, P_MAP(TN_MUL, P_ANY, P_SCALAR(&k)), P_SCALAR(&k));
    tn_node *tripled = tn_map2(c, TN_MUL, tn_scalar(c, TN_F32, 3), a);
    assert_false(tn_match(c, NULL, tn_map2(c, TN_DIV, tripled, root), same_twice));
    assert_true(tn_match(c, NULL, tn_map2(c, TN_DIV, tripled, tn_scalar(c, TN_F32, 3)), same_twice) && k == 3);
}

SANDBOXED(an_operator_matches_its_first_inputs_in_order) {
    tn_node *a = input(c, TN_F32), *b = input(c, TN_F32), *joined = tn_concat(c, TN_NODES(c, a, b), 0), *x = NULL;
    assert_true(tn_match(c, NULL, joined, P_OP(concat, P_NODE(&x))) && x == a);
    assert_false(tn_match(c, NULL, joined, P_OP(concat, P_ANY, P_ANY, P_ANY)));
    assert_false(tn_match(c, NULL, joined, P_OP(pad, P_ANY)));
}

SANDBOXED(narrow_arithmetic_matches_only_as_a_rounded_map) {
    tn_node *a = input(c, TN_F16), *sum = tn_map2(c, TN_ADD, tn_map1(c, TN_EXP, a), a), *x = NULL;
    assert_false(tn_match(c, NULL, sum, P_MAP(TN_ADD, P_ANY, P_ANY)));
    assert_false(tn_match(c, NULL, sum, P_ROUNDED_MAP(TN_MUL, P_ANY, P_ANY)));
    assert_true(tn_match(c, NULL, sum, P_ROUNDED_MAP(TN_ADD, P_NODE(&x), P_ROUNDED_MAP(TN_EXP, P_NODE(&x)))) && x == a);
}

static bool is_input(tn_ctx *c, const tn_node *n) {
    (void)c;
    return n->op == &tn_op_input;
}

static tn_node *skip_sines(tn_ctx *c, const tn_uses *uses, tn_node *n) {
    (void)uses;
    if (!tn_is_map(c, n, TN_SIN)) return NULL;
    while (tn_is_map(c, n, TN_SIN)) n = n->in.v[0];
    return n;
}

SANDBOXED(functions_test_nodes_and_look_through_them) {
    tn_node *a = input(c, TN_F32), *sines = tn_map1(c, TN_SIN, tn_map1(c, TN_SIN, a)), *x = NULL;
    const tn_pattern *sines_of_input = P_THROUGH(skip_sines, P_WHERE(is_input, P_NODE(&x)));
    assert_false(tn_match(c, NULL, a, sines_of_input));
    assert_false(tn_match(c, NULL, tn_map1(c, TN_SIN, tn_map1(c, TN_EXP, a)), sines_of_input));
    assert_true(tn_match(c, NULL, sines, sines_of_input) && x == a);
}

SANDBOXED(an_output_counts_as_a_use) {
    tn_node *a = input(c, TN_F32), *exp = tn_map1(c, TN_EXP, a), *log = tn_map1(c, TN_LOG, exp);
    tn_node *square = tn_map2(c, TN_MUL, log, log);
    tn_uses uses = tn_count_uses(c, finish(c, TN_NODES(c, square, exp)));
    assert_true(tn_match(c, &uses, exp, P_MAP(TN_EXP, P_USED_ONCE(P_ANY))));
    assert_false(tn_match(c, &uses, log, P_MAP(TN_LOG, P_USED_ONCE(P_ANY))));
    assert_false(tn_match(c, &uses, square, P_MAP(TN_MUL, P_USED_ONCE(P_ANY), P_ANY)));
}

static tn_node *replace_sines(tn_ctx *c, tn_node *n, const tn_walk *walk) {
    if (tn_is_map(c, n, TN_ADD)) *(int *)walk->state = tn_use_count(walk->uses, n->in.v[0]);
    return tn_is_map(c, n, TN_SIN) ? tn_map1(c, TN_COS, n->in.v[0]) : n;
}

SANDBOXED(a_new_node_takes_over_the_uses_of_the_one_that_it_replaces) {
    tn_node *sine = tn_map1(c, TN_SIN, input(c, TN_F32)), *sum = tn_map2(c, TN_ADD, sine, sine);
    tn_graph *graph = finish(c, TN_NODES(c, sum, sine));
    int uses = 0;
    tn_map replacements = tn_rewrite_graph(c, graph, replace_sines, &uses);
    tn_node *cosine = tn_map_get(&replacements, sine);
    assert_true(cosine && tn_is_map(c, cosine, TN_COS) && !tn_map_get(&replacements, sum));
    assert_true(sum->in.v[1] == cosine && graph->outputs.v[1] == cosine);
    assert_int_equal(uses, 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SANDBOXED_TEST(only_commutative_operands_match_in_either_order),
        SANDBOXED_TEST(a_second_capture_must_be_the_same_and_undoes_earlier_choices),
        SANDBOXED_TEST(an_alternative_that_fails_captures_nothing),
        SANDBOXED_TEST(constants_match_by_value),
        SANDBOXED_TEST(an_operator_matches_its_first_inputs_in_order),
        SANDBOXED_TEST(narrow_arithmetic_matches_only_as_a_rounded_map),
        SANDBOXED_TEST(functions_test_nodes_and_look_through_them),
        SANDBOXED_TEST(an_output_counts_as_a_use),
        SANDBOXED_TEST(a_new_node_takes_over_the_uses_of_the_one_that_it_replaces),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
