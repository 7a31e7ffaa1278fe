/* Optimised code against the interpreter, on graphs that nobody designed. */
#include <math.h>

#include "harness.h"
#include "random_graphs.h"
#include "runtime/devices/devices.h"
#include "runtime/os/cpu.h"
#include "targets/cpu/target.h"

static void require_close(tn_ctx *c, tensor got, tensor want, double tolerance) {
    if (!tn_ints_equal(got.shape, want.shape))
        tn_fail(c, TN_INTERNAL, "the shape is %s, not %s", tn_ints_text(c, got.shape), tn_ints_text(c, want.shape));
    const float *ours = got.data, *theirs = want.data;
    double scale = 0.01;
    for (int64_t i = 0; i < tensor_count(want); i++) scale = fmax(scale, fabsf(theirs[i]));
    for (int64_t i = 0; i < tensor_count(want); i++)
        if (!(fabsf(ours[i] - theirs[i]) <= tolerance * scale))
            tn_fail(c, TN_INTERNAL, "element %d of %s is %g, not %g", (int)i, tn_ints_text(c, got.shape), ours[i],
                    theirs[i]);
}

typedef struct {
    const char *target;
    bool optimize, is_symbolic;
    int seed;
    tn_graph *(*make)(tn_ctx *c, uint64_t seed, bool is_symbolic, tensors *inputs); /* random_graph if NULL */
    tn_method method; /* if it is not 0, this is asked for, and the other knobs are set at random */
    int vector_bytes; /* if it is not 0, tiles are for a processor with 32 such registers */
} trial;

static tn_target target_of(tn_ctx *c, const trial *t) {
    static const int64_t limits[TN_KNOB_COUNT] = {1, 200, 80, 6, 7, 7};
    tn_target target = tn_parse_target(c, t->target);
    if (!t->vector_bytes && !t->method) return target;
    TN_ASSERT(c, target.kind == &tn_cpu_kind);
    tn_machine *machine = tn_copy(c, target.settings, sizeof *machine);
    target.settings = machine;
    if (t->vector_bytes) *machine = (tn_machine){t->vector_bytes, 32, 1 << 20};
    if (t->method == TN_METHOD_SCALED) machine->registers = 32, machine->has_separate_adders = true;
    uint64_t seed = (uint64_t)t->seed;
    for (tn_knob knob = 0; knob < TN_KNOB_COUNT && t->method; knob++)
        machine->knobs.v[knob] = knob == TN_KNOB_METHOD ? t->method : draw(&seed, limits[knob]);
    return target;
}

static void compare(tn_ctx *c, void *argument) {
    const trial *t = argument;
    tensors inputs;
    tn_model *oracle = compile_graph(c, t->make(c, (uint64_t)t->seed, t->is_symbolic, &inputs), "interp", false);
    tensors want = run_model(c, oracle, inputs, 1);
    tn_graph *graph = t->make(c, (uint64_t)t->seed, t->is_symbolic, &inputs);
    tn_model *model = compile_graph_for(c, graph, target_of(c, t), t->optimize);
    bool is_exact = (t->make == convolution || t->make == pointwise_layer) && t->seed % 2;
    for (int threads = 1; threads <= 3; threads += 2) {
        tensors got = run_model(c, model, inputs, threads);
        for (int i = 0; i < want.len; i++) require_close(c, got.v[i], want.v[i], is_exact ? 0 : 1e-4);
    }
}

static void try_seeds(trial t, int count) {
    int failures = 0;
    if (!t.make) t.make = random_graph;
    for (int end = t.seed + seeds_to_try(count); t.seed < end; t.seed++) {
        tn_ctx *c = tn_ctx_new();
        tn_error err;
        if (tn_try(c, compare, &t, &err) != TN_OK) failures++, print_error("seed %d: %s\n", t.seed, err.message);
        tn_ctx_free(c);
    }
    assert_int_equal(failures, 0);
}

static void passes_keep_the_values(void **state) {
    (void)state;
    try_seeds((trial){"interp", true, false, 0}, 30);
    try_seeds((trial){"interp", true, true, 10000}, 30);
}

static void templates_match_the_interpreter(void **state) {
    (void)state;
    try_seeds((trial){"cpu", true, false, 20000}, 12);
}

static void templates_match_it_with_symbolic_sizes(void **state) {
    (void)state;
    try_seeds((trial){"cpu", true, true, 30000}, 8);
}

static void deep_layers_match_it(void **state) {
    (void)state;
    try_seeds((trial){"cpu", true, false, 60000, deep_layer}, 2);
    try_seeds((trial){"cpu", true, true, 70000, deep_layer}, 2);
}

static void integer_kernels_match_it(void **state) {
    (void)state;
    try_seeds((trial){"cpu", true, false, 80000, quantized_graph}, 4);
    try_seeds((trial){"cpu", true, true, 90000, quantized_graph}, 2);
}

static void winograd_matches_it(void **state) {
    (void)state;
    try_seeds((trial){"cpu", true, false, 130000, convolution, TN_METHOD_WINOGRAD}, 5);
    try_seeds((trial){"cpu", true, true, 140000, convolution, TN_METHOD_WINOGRAD}, 3);
}

static void strassen_matches_it(void **state) {
    (void)state;
    try_seeds((trial){"cpu", true, false, 190000, pointwise_layer, TN_METHOD_STRASSEN}, 3);
    try_seeds((trial){"cpu", true, true, 200001, pointwise_layer, TN_METHOD_STRASSEN}, 2);
}

static void scaled_gemms_match_it(void **state) {
    (void)state;
    try_seeds((trial){"cpu", true, false, 210000, random_graph, TN_METHOD_SCALED}, 4);
    try_seeds((trial){"cpu", true, true, 220000, random_graph, TN_METHOD_SCALED}, 3);
    try_seeds((trial){"cpu", true, true, 230000, deep_layer, TN_METHOD_SCALED}, 1);
}

static void any_knobs_match_it(void **state) {
    (void)state;
    try_seeds((trial){"cpu", true, false, 150000, random_graph, TN_METHOD_DIRECT}, 2);
    try_seeds((trial){"cpu", true, true, 160000, random_graph, TN_METHOD_WINOGRAD}, 1);
}

static void plain_code_matches_it(void **state) {
    (void)state;
    try_seeds((trial){"cpu", false, true, 40000}, 3);
}

static void narrower_vectors_match_it(void **state) {
    (void)state;
    if (!tn_cpu_has("sse2")) skip();
    try_seeds((trial){"cpu -mcpu=x86-64", true, false, 50000}, 4);
    try_seeds((trial){"cpu -mcpu=x86-64", true, false, 55000, quantized_graph}, 1);
}

static void wider_vectors_match_it(void **state) {
    (void)state;
    try_seeds((trial){"cpu", true, false, 170000, .vector_bytes = 64}, 1);
    try_seeds((trial){"cpu", true, false, 180000, convolution, TN_METHOD_WINOGRAD, 64}, 1);
}

/* PoCL leaks a few bytes when it first compiles. It is the only C++ in the process. */
// NOLINTNEXTLINE(bugprone-reserved-identifier)
__attribute__((visibility("default"))) const char *__lsan_default_suppressions(void) { return "leak:operator new\n"; }

static void opencl_matches_it(void **state) {
    (void)state;
    if (tn_find_devices("opencl", NULL, NULL) != TN_AVAILABLE) skip();
    try_seeds((trial){"opencl", true, false, 100000}, 1);
    try_seeds((trial){"opencl -device=nvidia", true, true, 110000}, 1);
    try_seeds((trial){"opencl -device=adreno", true, false, 120000, quantized_graph}, 1);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(passes_keep_the_values),
        cmocka_unit_test(templates_match_the_interpreter),
        cmocka_unit_test(templates_match_it_with_symbolic_sizes),
        cmocka_unit_test(deep_layers_match_it),
        cmocka_unit_test(integer_kernels_match_it),
        cmocka_unit_test(winograd_matches_it),
        cmocka_unit_test(strassen_matches_it),
        cmocka_unit_test(scaled_gemms_match_it),
        cmocka_unit_test(any_knobs_match_it),
        cmocka_unit_test(plain_code_matches_it),
        cmocka_unit_test(narrower_vectors_match_it),
        cmocka_unit_test(wider_vectors_match_it),
        cmocka_unit_test(opencl_matches_it),
    };
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
