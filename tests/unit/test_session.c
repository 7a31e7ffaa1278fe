#include "harness.h"
#include "runtime/model.h"
#include "toy_models.h"

SANDBOXED(any_number_of_threads_gives_the_same_answer) {
    tn_artifact artifact = toy_affine(c, 7);
    for (int threads = 0; threads < 9; threads++) {
        tn_session *session = toy_session(c, artifact, threads);
        assert_true(threads ? tn_session_threads(session) == threads : tn_session_threads(session) >= 1);
        assert_true(toy_affine_is_right(session, 7, threads));
        assert_memory_equal(tn_session_output(session, 0)->shape, ((int64_t[]){2, 3}), 16);
        assert_memory_equal(tn_session_output(session, 0)->strides, ((int64_t[]){3, 1}), 16);
    }
    tn_session *session;
    assert_refused(tn_session_create(toy_load(c, &artifact), -1, &session, &err), TN_BAD_ARGUMENT, "-1 threads");
    artifact.manifest.arena_bytes = INT64_MAX;
    assert_refused(tn_session_create(toy_load(c, &artifact), 1, &session, &err), TN_NO_MEMORY, "for activations");
    assert_null(session);
}

SANDBOXED(bad_inputs_are_named) {
    tn_session *session = toy_session(c, toy_affine(c, 0), 1);
    assert_refused(tn_session_run(session, &err), TN_BAD_ARGUMENT,
                   "'x' has no value; it takes float32 of the shape [2, 3]");
    float x[TOY_SIZE + 1] = {0};
    const DLTensor good = toy_matrix(x);
    DLTensor bad[9];
    for (int i = 0; i < TN_COUNT(bad); i++) bad[i] = good;
    bad[0].dtype.bits = 64;
    bad[1].ndim = 1;
    bad[2].shape = (int64_t[]){3, 2};
    bad[3].shape = NULL;
    bad[4].strides = (int64_t[]){1, 2};
    bad[5].device.device_type = kDLCUDA;
    bad[6].byte_offset = 2;
    bad[7].byte_offset = UINT64_MAX - 3;
    bad[8].data = NULL;
    const char *words[] = {"input 'x' must be float32, but the tensor's type is float64",
                           "'x' must have the shape [2, 3], but the tensor has [2]",
                           "but the tensor has [3, 2]",
                           "no shape",
                           "the strides [1, 2]",
                           "CPU memory",
                           "a multiple of 4 bytes",
                           "past the end of memory",
                           "data is NULL"};
    for (int i = 0; i < TN_COUNT(bad); i++)
        assert_refused(tn_session_set_input(session, 0, &bad[i], &err), TN_BAD_ARGUMENT, words[i]);
    assert_refused(tn_session_set_input(session, 0, NULL, &err), TN_BAD_ARGUMENT, "'x' was given NULL");
    assert_refused(tn_session_set_input(session, 2, &good, &err), TN_BAD_ARGUMENT, "no input 2");
    assert_refused(tn_session_set_input(session, 1, &good, &err), TN_BAD_ARGUMENT, "'a\"b */?' must be int4");
    assert_int_equal(tn_session_run(session, NULL), TN_BAD_ARGUMENT);
    assert_null(tn_session_output(session, 0));
}

SANDBOXED(inputs_are_read_in_place) {
    tn_session *session = toy_session(c, toy_affine(c, 0), 1);
    float x[TOY_SIZE + 1] = {100, 1};
    DLTensor input = toy_matrix(x);
    input.byte_offset = sizeof(float);
    input.strides = (int64_t[]){3, 1};
    assert_ok(tn_session_set_input(session, 0, &input, &err));
    x[TOY_SIZE] = 2;
    assert_ok(tn_session_run(session, &err));
    assert_true(*(float *)tn_session_output(session, 1)->data == 13);
}

SANDBOXED(outputs_can_be_bound_but_may_not_overlap) {
    tn_session *session = toy_session(c, toy_affine(c, 0), 2);
    float memory[2 * TOY_SIZE] = {1, 1, 1, 1, 1, 1};
    DLTensor x = toy_matrix(memory), y = toy_matrix(memory + TOY_SIZE), across = toy_matrix(memory + TOY_SIZE - 1);
    assert_ok(tn_session_set_input(session, 0, &x, &err));
    assert_ok(tn_session_bind_output(session, 0, &y, &err));
    assert_ok(tn_session_run(session, &err));
    assert_memory_equal(y.data, ((float[]){1, 2, 3, 4, 5, 6}), 24);
    assert_ptr_equal(tn_session_output(session, 0)->data, y.data);

    assert_ok(tn_session_set_input(session, 0, &y, &err));
    assert_ok(tn_session_bind_output(session, 0, &x, &err));
    assert_ok(tn_session_run(session, &err));
    assert_memory_equal(x.data, ((float[]){1, 4, 9, 16, 25, 36}), 24);

    DLTensor sum = {memory + 2, x.device, 0, x.dtype};
    assert_refused(tn_session_bind_output(session, 1, &x, &err), TN_BAD_ARGUMENT,
                   "output 'sum' must have the shape []");
    assert_ok(tn_session_bind_output(session, 1, &sum, &err));
    assert_refused(tn_session_run(session, &err), TN_BAD_ARGUMENT, "output 'y' overlaps output 'sum'");
    assert_ok(tn_session_bind_output(session, 1, NULL, &err));
    assert_ok(tn_session_bind_output(session, 0, &across, &err));
    assert_refused(tn_session_run(session, &err), TN_BAD_ARGUMENT, "input 'x' overlaps output 'y'");

    assert_ok(tn_session_bind_output(session, 0, NULL, &err));
    assert_ok(tn_session_run(session, &err));
    assert_ok(tn_session_set_input(session, 0, tn_session_output(session, 0), &err));
    assert_refused(tn_session_run(session, &err), TN_BAD_ARGUMENT, "input 'x' overlaps output 'y'");
}

static tn_status look_up(tn_session *session, int64_t *picks, int64_t count, tn_error *err) {
    DLTensor input = toy_vector(picks, &count);
    tn_status status = tn_session_set_input(session, 0, &input, err);
    return status ? status : tn_session_run(session, err);
}

SANDBOXED(sizes_may_change_from_run_to_run) {
    tn_session *session = toy_session(c, toy_lookup(c), 3);
    tn_ints lengths = TN_INTS(c, 0, 1, 300000, 7, 0);
    TN_EACH (length, lengths) {
        int64_t *picks = TN_NEW(c, int64_t, length);
        for (int64_t i = 0; i < length; i++) picks[i] = (i + length) % 10;
        assert_ok(look_up(session, length ? picks : NULL, length, &err));
        const DLTensor *values = tn_session_output(session, 0);
        assert_non_null(values->data);
        assert_int_equal(values->shape[0], length);
        for (int64_t i = 0; i < length; i++) assert_int_equal(((int64_t *)values->data)[i], 10 * picks[i]);
    }
    int64_t picks[3] = {0}, values[2];
    assert_refused(look_up(session, picks, INT64_MAX / 4, &err), TN_BAD_ARGUMENT, "'picks' is too large");
    assert_refused(look_up(session, picks, -1, &err), TN_BAD_ARGUMENT, "the shape [n], but the tensor has [-1]");
    DLTensor bound = toy_vector(values, &(int64_t){2});
    assert_ok(tn_session_bind_output(session, 0, &bound, &err));
    assert_ok(look_up(session, picks, 2, &err));
    assert_refused(look_up(session, picks, 3, &err), TN_BAD_ARGUMENT, "'values' has the shape [3] for these inputs");
}

SANDBOXED(a_taken_output_outlives_later_runs_and_its_session) {
    tn_artifact artifact = toy_lookup(c);
    tn_session *session;
    assert_ok(tn_session_create(toy_load(c, &artifact), 1, &session, &err));
    DLManagedTensor *first, *second;
    assert_refused(tn_session_take_output(session, 0, &first, &err), TN_BAD_ARGUMENT, "run the model first");
    int64_t picks[] = {1, 2, 3}, length = 3, own[2];
    DLTensor input = toy_vector(picks, &length), bound = toy_vector(own, &length);
    assert_ok(tn_session_set_input(session, 0, &input, &err));
    assert_ok(tn_session_run(session, &err));
    assert_ok(tn_session_take_output(session, 0, &first, &err));
    assert_null(tn_session_output(session, 0));
    assert_refused(tn_session_take_output(session, 0, &second, &err), TN_BAD_ARGUMENT, "no value to take");
    assert_refused(tn_session_take_output(session, 1, &second, &err), TN_BAD_ARGUMENT, "no output 1");

    picks[0] = 9;
    length = 2;
    assert_ok(tn_session_set_input(session, 0, &input, &err));
    assert_ok(tn_session_run(session, &err));
    assert_memory_equal(tn_session_output(session, 0)->data, ((int64_t[]){90, 20}), 16);
    assert_ok(tn_session_bind_output(session, 0, &bound, &err));
    assert_ok(tn_session_run(session, &err));
    assert_refused(tn_session_take_output(session, 0, &second, &err), TN_BAD_ARGUMENT, "bound");
    tn_session_free(session);
    assert_int_equal(first->dl_tensor.shape[0], 3);
    assert_memory_equal(first->dl_tensor.data, ((int64_t[]){10, 20, 30}), 24);
    first->deleter(first);
}

SANDBOXED(a_failed_check_names_its_node_and_spoils_only_that_run) {
    tn_session *session = toy_session(c, toy_lookup(c), 3);
    int64_t picks[13] = {1, 44, 55};
    assert_ok(look_up(session, picks, 1, &err));
    assert_refused(look_up(session, picks, 3, &err), TN_RUN_FAILED, "node '{0}%s' (Gather): index 44 is not under 10");
    assert_null(tn_session_output(session, 0));
    tn_error exact;
    assert_int_equal(look_up(session, picks, 13, &exact), TN_RUN_FAILED);
    assert_string_equal(exact.message, "n is 13");
    assert_int_equal(look_up(session, picks, 3, NULL), TN_RUN_FAILED);
    assert_ok(look_up(session, picks, 1, &err));
}

typedef struct {
    int steps;
    int64_t last_ns;
} timeline;

static void observe(void *user, int step, int64_t start_ns, int64_t end_ns) {
    timeline *seen = user;
    assert_int_equal(step, seen->steps++);
    assert_true(seen->last_ns <= start_ns && start_ns <= end_ns);
    seen->last_ns = end_ns;
}

SANDBOXED(an_observer_sees_each_step) {
    tn_session *session = toy_session(c, toy_affine(c, 0), 2);
    timeline seen = {0};
    tn_session_observe(session, observe, &seen);
    assert_true(toy_affine_is_right(session, 0, 1));
    tn_session_observe(session, NULL, NULL);
    assert_true(toy_affine_is_right(session, 0, 1));
    assert_int_equal(seen.steps, 2);
}

typedef struct {
    int mistake, releases;
} adopted;

static int misbehave(tn_host *host) {
    switch (((const adopted *)host->program_state)->mistake) {
    case 0: return 1;
    case 1: return 0;
    case 2: return !host->reserve(host, 1, 8, 0);
    case 3: return !host->output(host, 0, (int64_t[]){5});
    case 4: return (host->fail)(host, 0, 0, 0); /* cmocka has a macro of that name */
    default: return !host->reserve(host, 0, -1, 0);
    }
}

static void count_release(void *state) { ((adopted *)state)->releases++; }

SANDBOXED(an_adopted_program_is_held_to_the_contract) {
    tn_tensor_info output = {"y", {kDLBool, 8, 1}, 1, (int64_t[]){4}, (const char *[]){""}};
    tn_manifest manifest = {"interp", "", "", .output_count = 1, .outputs = &output, .slot_count = 1};
    tn_program program = {misbehave};
    adopted state = {0};
    tn_model *model;
    tn_session *session;
    assert_ok(tn_model_adopt(&manifest, &program, &state, count_release, &model, &err));
    assert_ok(tn_session_create(model, 1, &session, &err));
    tn_model_free(model);
    const char *words[] = {"without saying why", "output unwritten", "a slot that", "an output that", "a check that"};
    for (; state.mistake < TN_COUNT(words); state.mistake++)
        assert_refused(tn_session_run(session, &err), TN_INTERNAL, words[state.mistake]);
    assert_refused(tn_session_run(session, &err), TN_NO_MEMORY, "too large to address");
    assert_int_equal(state.releases, 0);
    tn_session_free(session);
    assert_int_equal(state.releases, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SANDBOXED_TEST(any_number_of_threads_gives_the_same_answer),
        SANDBOXED_TEST(bad_inputs_are_named),
        SANDBOXED_TEST(inputs_are_read_in_place),
        SANDBOXED_TEST(outputs_can_be_bound_but_may_not_overlap),
        SANDBOXED_TEST(sizes_may_change_from_run_to_run),
        SANDBOXED_TEST(a_taken_output_outlives_later_runs_and_its_session),
        SANDBOXED_TEST(a_failed_check_names_its_node_and_spoils_only_that_run),
        SANDBOXED_TEST(an_observer_sees_each_step),
        SANDBOXED_TEST(an_adopted_program_is_held_to_the_contract),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
