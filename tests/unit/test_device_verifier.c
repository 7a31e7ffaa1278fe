/* Programs for devices: what their kernels are known to use, and the verifier, with faults planted for it. */
#include "graphs.h"
#include "harness.h"
#include "ir/verify.h"
#include "lower/program.h"
#include "runtime/devices/vta/dram.h"

static tn_buffer *new_buffer(tn_ctx *c) { return tn_new_buffer(c, TN_BUFFER_TEMPORARY, TN_I64, tn_index(c, 8)); }

static tn_function *calling(tn_ctx *c, tn_function *kernel) {
    tn_begin_function(c);
    tn_emit(c, (tn_stmt){TN_STMT_CALL, .callee = kernel});
    return tn_end_function(c);
}

static void verify(tn_ctx *c, void *host) { tn_verify_device_program(c, host); }
static bool passes(tn_ctx *c, tn_function *host) { return tn_try(c, verify, host, NULL) == TN_OK; }

SANDBOXED(the_host_reads_a_tensor_only_through_a_copy) {
    tn_begin_function(c);
    tn_assign(c, tn_symbol(c, "n", 0, 9), tn_cast(c, TN_INDEX, tn_load(c, new_buffer(c), tn_index(c, 0))));
    tn_function *host = tn_end_function(c);
    assert_false(passes(c, host));
    tn_insert_copies(c, host);
    assert_true(passes(c, host));
}

SANDBOXED(what_the_cpu_writes_goes_back) {
    tn_begin_function(c);
    tn_store(c, new_buffer(c), tn_index(c, 0), tn_int(c, TN_I64, 1));
    tn_function *host = calling(c, tn_end_function(c));
    tn_insert_copies(c, host);
    assert_true(passes(c, host));
    host->body.len--;
    assert_false(passes(c, host));
}

SANDBOXED(a_parallel_loop_is_not_left_to_one_thread) {
    tn_begin_function(c);
    tn_use_grid(c, tn_index(c, 1), 1);
    tn_store(c, new_buffer(c), tn_for_independent(c, "i", tn_index(c, 8)), tn_int(c, TN_I64, 1));
    tn_end(c);
    assert_false(passes(c, calling(c, tn_end_function(c))));
}

/* The loop's condition comes to differ only at the end of its first iteration. */
static tn_function *barrier_in_a_loop(tn_ctx *c, bool depends_on_thread) {
    tn_begin_function(c);
    tn_grid grid = tn_use_grid(c, tn_index(c, 4), 64);
    tn_expr *done = tn_variable(c, "done", tn_index(c, 0));
    tn_while(c, tn_lt(c, done, tn_index(c, 100)));
    tn_barrier(c);
    tn_assign(c, done, tn_add(c, tn_plus(c, done, 1), depends_on_thread ? grid.thread : grid.group));
    tn_end(c);
    return calling(c, tn_end_function(c));
}

SANDBOXED(a_group_reaches_each_barrier_together) {
    assert_true(passes(c, barrier_in_a_loop(c, false)));
    assert_false(passes(c, barrier_in_a_loop(c, true)));
}

/* The driver gives a stream's buffers their addresses by their order, so one that is read twice is there twice. */
SANDBOXED(a_survey_finds_the_buffers_of_a_vta_stream) {
    tn_begin_graph(c);
    tn_node *x = tn_input(c, "x", TN_I8, tn_exprs_from_ints(c, TN_INTS(c, 1, 16, 4, 4)));
    tn_graph *graph = finish_graph(c, TN_NODES(c, tn_map2(c, TN_ADD, x, x)));
    tn_settings settings = {tn_parse_target(c, "vta"), true};
    tn_functions kernels = tn_compile_graph(c, graph, &settings).program.kernels;
    int streams = 0;
    TN_EACH (kernel, kernels) {
        if (!kernel->group_size) continue;
        tn_survey_function(c, kernel);
        assert_int_equal(kernel->buffers.len, 2 + TN_VTA_FIXED_BUFFERS);
        assert_ptr_equal(kernel->buffers.v[0], kernel->buffers.v[1]);
        TN_EACH (buffer, kernel->buffers) assert_int_equal(tn_writes(kernel, buffer), buffer_at == 2 + TN_VTA_RESULT);
        streams++;
    }
    assert_int_equal(streams, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SANDBOXED_TEST(the_host_reads_a_tensor_only_through_a_copy),
        SANDBOXED_TEST(what_the_cpu_writes_goes_back),
        SANDBOXED_TEST(a_parallel_loop_is_not_left_to_one_thread),
        SANDBOXED_TEST(a_group_reaches_each_barrier_together),
        SANDBOXED_TEST(a_survey_finds_the_buffers_of_a_vta_stream),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
