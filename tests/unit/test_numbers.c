/* Converting random graphs to other numbers, and choosing ranges. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/numbers/options.h"
#include "harness.h"
#include "random_graphs.h"

/* The root mean square of the difference, as a share of that of `want`. */
static double error_between(tensors got, tensors want) {
    double noise = 0, signal = 1e-6;
    TN_EACH (t, want) {
        assert_true(tn_ints_equal(t.shape, got.v[t_at].shape));
        const float *a = got.v[t_at].data, *b = t.data;
        for (int64_t i = 0; i < tensor_count(t); i++) {
            noise += ((double)a[i] - b[i]) * ((double)a[i] - b[i]);
            signal += (double)b[i] * b[i];
        }
    }
    return sqrt(noise / signal);
}

static const tn_sampler *sampler_of(tn_ctx *c, const tn_graph *graph, tensors inputs) {
    tn_samples samples = {0};
    TN_EACH (t, inputs) {
        tn_ints stacked = TN_INTS(c, 1);
        TN_EACH (size, t.shape) TN_PUSH(c, stacked, size);
        TN_PUSH(c, samples, (tn_sample_array){graph->inputs.v[t_at]->name, t.dtype, stacked, t.data});
    }
    return tn_new_sampler(c, samples, NULL, NULL);
}

/* Odd seeds have symbolic sizes. */
static tensors run_converted(tn_ctx *c, int seed, const char *target, tn_numbers numbers) {
    tensors inputs;
    tn_graph *graph = random_graph(c, (uint64_t)seed, seed % 2, &inputs);
    if (numbers.is_int8) numbers.calibration.sampler = sampler_of(c, graph, inputs);
    tn_settings settings = {tn_parse_target(c, target), .optimize = true, .numbers = numbers};
    return run_model(c, compile_graph_with(c, graph, settings), inputs, 1);
}

static void require_near_float(tn_ctx *c, const char *target, tn_numbers numbers, int seeds, double max) {
    int changed = 0;
    for (int seed = 0; seed < seeds_to_try(seeds); seed++) {
        double error =
            error_between(run_converted(c, seed, target, numbers), run_converted(c, seed, "interp", (tn_numbers){0}));
        if (!(error <= max)) fail_msg("seed %d: the error is %g", seed, error);
        changed += error > max / 1000;
    }
    assert_true(changed > 0);
}

static const tn_number_system *system_called(const char *name) {
    const tn_number_system *system = tn_number_systems;
    while (strcmp(system->name, name) != 0) system++;
    return system;
}

SANDBOXED(int8_stays_near_float) {
    setenv("CC", "no-such-compiler", 1); /* so that even graphs with symbolic sizes are calibrated quickly */
    require_near_float(c, "interp", (tn_numbers){.is_int8 = true, .calibration.method = TN_RANGE_MIN_MAX}, 10, 0.1);
}

typedef struct {
    int seed;
    tn_numbers numbers;
    tensors result;
} budget_job;

static void run_within_budget(tn_ctx *c, void *argument) {
    budget_job *job = argument;
    job->result = run_converted(c, job->seed, "interp", job->numbers);
}

/* So tight a budget calls for every remedy. A softmax may be half as far off again. */
SANDBOXED(int8_meets_its_budget_or_fails) {
    setenv("CC", "no-such-compiler", 1);
    int met = 0;
    for (int seed = 0; seed < seeds_to_try(10); seed++) {
        budget_job job = {seed, {.is_int8 = true, .max_error = 0.005, .calibration.corrects_bias = true}};
        tn_error err;
        if (tn_try(c, run_within_budget, &job, &err) != TN_OK) {
            if (!strstr(err.message, "within the budget")) fail_msg("seed %d: %s", seed, err.message);
            continue;
        }
        double error = error_between(job.result, run_converted(c, seed, "interp", (tn_numbers){0}));
        if (!(error <= 1.5 * job.numbers.max_error)) fail_msg("seed %d: the error is %g", seed, error);
        met += error > 1e-5;
    }
    assert_true(met > 0);
}

SANDBOXED(sixteen_bits_stay_near_float) {
    require_near_float(c, "interp", (tn_numbers){system_called("float16"), .max_error = 0.1}, 6, 0.01);
    require_near_float(c, "cpu", (tn_numbers){system_called("posit16")}, 1, 0.01);
}

SANDBOXED(a_users_type_is_tabulated) {
    const tn_number_system *log8 = tn_read_user_type(c, TN_SOURCE_DIR "/examples/log8.c");
    assert_int_equal(log8->bits, 8);
    assert_int_equal(log8->pieces, 257); /* 255 numbers, and NaN at both ends */
    require_near_float(c, "interp", (tn_numbers){log8}, 2, 0.5);
}

/* A million values spread evenly from 0 to 1, and one at 64. */
SANDBOXED(ranges_leave_out_an_outlier) {
    tn_statistics s = {{0, 64}, TN_NEW(c, double, TN_HISTOGRAM_BINS), 1e6 + 1};
    for (int bin = 0; bin < TN_HISTOGRAM_BINS / 64; bin++) s.bins[bin] = 1e6 * 64 / TN_HISTOGRAM_BINS;
    s.bins[TN_HISTOGRAM_BINS - 1] = 1;
    assert_true(tn_choose_range(&(tn_calibration){NULL, TN_RANGE_MIN_MAX}, &s).hi == 64);
    assert_true(tn_choose_range(&(tn_calibration){NULL, TN_RANGE_PERCENTILE, 99.99}, &s).hi == 1);
    /* 1e6 * (r / 255)^2 / 12 + (64 - r)^2 is least at r = 28.05. */
    assert_true(fabs(tn_choose_range(&(tn_calibration){NULL, TN_RANGE_MSE}, &s).hi - 28.05) < 0.6);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        SANDBOXED_TEST(int8_stays_near_float),        SANDBOXED_TEST(int8_meets_its_budget_or_fails),
        SANDBOXED_TEST(sixteen_bits_stay_near_float), SANDBOXED_TEST(a_users_type_is_tabulated),
        SANDBOXED_TEST(ranges_leave_out_an_outlier),
    };
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
