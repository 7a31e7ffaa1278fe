/* The runtime is linked statically, so its calls to the allocator come to the definitions here. */
#include <stdatomic.h>
#include <stdlib.h>

#include "harness.h"
#include "toy_models.h"

static atomic_int allocations;

#if defined(__GLIBC__) && !defined(TN_SANITIZED)
/* NOLINTBEGIN(bugprone-reserved-identifier): glibc's own names for its allocator */
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_memalign(size_t alignment, size_t size);
/* NOLINTEND(bugprone-reserved-identifier) */

static void *counted(void *memory) {
    allocations++;
    return memory;
}

void *malloc(size_t size) { return counted(__libc_malloc(size)); }
void *calloc(size_t count, size_t size) { return counted(__libc_calloc(count, size)); }
void *aligned_alloc(size_t alignment, size_t size) { return counted(__libc_memalign(alignment, size)); }
#endif

SANDBOXED(a_static_model_allocates_nothing_while_it_runs) {
#if !defined(__GLIBC__) || defined(TN_SANITIZED)
    skip();
#endif
    tn_session *session = toy_session(c, toy_affine(c, 0), 2);
    assert_true(allocations > 0);
    allocations = 0;
    for (int i = 0; i < 3; i++) assert_true(toy_affine_is_right(session, 0, i));
    assert_int_equal(allocations, 0);
}

SANDBOXED(a_dynamic_model_allocates_only_to_grow) {
#if !defined(__GLIBC__) || defined(TN_SANITIZED)
    skip();
#endif
    enum { LENGTH = 1000 };
    tn_session *session = toy_session(c, toy_lookup(c), 2);
    DLTensor input = toy_vector(TN_NEW(c, int64_t, LENGTH), &(int64_t){LENGTH});
    assert_ok(tn_session_set_input(session, 0, &input, &err));
    allocations = 0;
    assert_ok(tn_session_run(session, &err));
    assert_in_range(allocations, 1, 30);
    allocations = 0;
    assert_ok(tn_session_run(session, &err));
    assert_int_equal(allocations, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SANDBOXED_TEST(a_static_model_allocates_nothing_while_it_runs),
        SANDBOXED_TEST(a_dynamic_model_allocates_only_to_grow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
