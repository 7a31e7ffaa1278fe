/* A driver whose device is host memory, and which counts what it is asked to do; and two models for it. */
#ifndef TN_TESTS_MOCK_DEVICE_H
#define TN_TESTS_MOCK_DEVICE_H

#include "runtime/model.h"
#include "support/context.h"

enum { MOCK_SIZE = 4 };

typedef struct {
    atomic_int builds, allocations, live, launches;
} mock_counts;

extern const tn_driver mock_driver;
extern const int64_t mock_weights[MOCK_SIZE];
extern mock_counts mock_seen;
extern int64_t mock_largest_allocation;

tn_device *mock_device(int index);
/* If the model is static, y = x * weights * weights; otherwise y is -[1, 2, ... x[0]]
 * times the weights. Code with a source of its own has no kernels. It is freed with the context, and it resets the
 * counts. */
tn_model *mock_model(tn_ctx *c, tn_device_code code, bool is_static);
/* On x = [first, 1, 1, 1]. */
tn_status mock_run(tn_session *session, int64_t first, tn_error *err);
bool mock_static_is_right(tn_session *session, int64_t first);

#endif
