/* The C builder of tensor expressions. The Python tests go through the same functions, and cover the operations. */
#include <tenon/compiler.h>
#include <tenon/te.h>

#include "harness.h"

static void free_builder(void *te) { tn_te_free(te); }

static tn_te *new_builder(tn_ctx *c) {
    tn_te *te;
    assert_ok(tn_te_create(&te, &err));
    tn_defer(c, free_builder, te);
    return te;
}

static tn_te_value four_floats(tn_te *te) {
    return TN_TE(te, "placeholder", TN_TE(te, "list", tn_te_int(te, 4)), tn_te_text(te, "float32"),
                 tn_te_text(te, "x"));
}

/* Gives y[i] = 2 * x[i + offset] for i below 3. */
static tn_te_value shifted(tn_te *te, tn_te_value x, int offset) {
    tn_te_value i = TN_TE(te, "axis", tn_te_int(te, 0), tn_te_int(te, 3));
    tn_te_value element = TN_TE(te, "read", x, TN_TE(te, "add", i, tn_te_int(te, offset)));
    return TN_TE(te, "compute", i, TN_TE(te, "mul", tn_te_int(te, 2), element), tn_te_text(te, "y"));
}

SANDBOXED(a_function_is_saved_compiled_and_run) {
    tn_te *te = new_builder(c);
    tn_te_value x = four_floats(te), y = shifted(te, x, 1);
    const tn_tensor_info *info = tn_te_describe(te, y);
    assert_true(info->rank == 1 && info->shape[0] == 3 && info->dtype.code == kDLFloat);
    const void *bytes;
    size_t size;
    assert_ok(
        tn_te_serialize(te, TN_TE(te, "function", TN_TE(te, "list", x), TN_TE(te, "list", y)), &bytes, &size, &err));
    const char *path = tn_format(c, "%s/shifted.te", folder);
    assert_ok(tn_te_save(bytes, size, path, &err));

    tn_compiler *compiler;
    tn_model *model;
    tn_session *session;
    assert_ok(tn_compiler_open(path, &compiler, &err));
    assert_ok(tn_compiler_set_option(compiler, "target", "interp", &err));
    assert_refused(tn_compiler_add_operator(compiler, "Cut", bytes, size - 1, &err), TN_BAD_MODEL, "operator 'Cut'");
    assert_ok(tn_compiler_build(compiler, &model, &err));
    tn_compiler_free(compiler);
    assert_ok(tn_session_create(model, 1, &session, &err));
    DLTensor input = {(float[]){1, 2, 3, 4}, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, (int64_t[]){4}};
    assert_ok(tn_session_set_input(session, 0, &input, &err));
    assert_ok(tn_session_run(session, &err));
    assert_memory_equal(tn_session_output(session, 0)->data, ((float[]){4, 6, 8}), 3 * sizeof(float));
    tn_session_free(session);
    tn_model_free(model);
}

SANDBOXED(the_first_failure_is_kept_until_it_is_checked) {
    tn_te *te = new_builder(c);
    tn_te_value x = four_floats(te);
    assert_int_equal(shifted(te, x, 2), 0);
    assert_int_equal(tn_te_int(te, 1), 0);
    assert_refused(tn_te_check(te, &err), TN_BAD_ARGUMENT, "test_te.c:");
    assert_int_not_equal(shifted(te, x, 0), 0);
    assert_ok(tn_te_check(te, &err));
}

SANDBOXED(arguments_that_are_not_values_are_refused) {
    tn_te *te = new_builder(c);
    tn_te_value x = four_floats(te);
    TN_TE(te, "add", x, x + 1);
    assert_refused(tn_te_check(te, &err), TN_BAD_ARGUMENT, "is not a value that was made before it");
    TN_TE(te, "add", x, 0);
    assert_refused(tn_te_check(te, &err), TN_BAD_ARGUMENT, "left out");
    TN_TE(te, "frobnicate", x);
    assert_refused(tn_te_check(te, &err), TN_UNSUPPORTED, "no such operation");
    tn_te_text(te, NULL);
    assert_refused(tn_te_check(te, &err), TN_BAD_ARGUMENT, "NULL");
    assert_refused(tn_te_serialize(te, x, &(const void *){0}, &(size_t){0}, &err), TN_BAD_ARGUMENT,
                   "must be a function");
    assert_int_equal(tn_te_int(NULL, 1), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SANDBOXED_TEST(a_function_is_saved_compiled_and_run),
        SANDBOXED_TEST(the_first_failure_is_kept_until_it_is_checked),
        SANDBOXED_TEST(arguments_that_are_not_values_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
