/* Checks tensors against what a model declares. `role` is "input" or "output", for messages. */
#ifndef TN_RUNTIME_TENSOR_H
#define TN_RUNTIME_TENSOR_H

#include "runtime/manifest.h"

/* A dense tensor whose type and rank are known from the model. */
typedef struct {
    char *data; /* NULL until there is a tensor; never so afterwards, even if it is empty */
    int64_t bytes;
    int64_t shape[TN_MAX_RANK];
} tn_dense;

/* Negative if a size is negative, or if the total is more than can be addressed. */
int64_t tn_dense_bytes(const tn_tensor_info *info, const int64_t *shape);
/* Whether a shape of the declared rank has the declared sizes. */
bool tn_dense_fits(const tn_tensor_info *info, const int64_t *shape);

/* An output whose rank depends on the run is declared with the most axes that it can have, and the program reports this
 * as the size of the last ones that it lacks. Stored artifacts and the remote protocol depend on the value. */
enum { TN_ABSENT_AXIS = -2 };
/* Copies a reported shape, with 1 for each absent axis, and returns the number of the others. */
int tn_fill_absent_axes(const tn_tensor_info *info, const int64_t *reported, int64_t *shape);
tn_status tn_check_type_and_shape(const char *role, const tn_tensor_info *info, const DLTensor *tensor, tn_error *err);
/* On failure, *dense is untouched. */
tn_status tn_dense_from_dlpack(const char *role, const tn_tensor_info *info, const DLTensor *tensor, tn_dense *dense,
                               tn_error *err);

typedef struct {
    char text[512];
} tn_shape_words;

/* Such as "[batch, 3, 224, 224]". `names` may be NULL. */
tn_shape_words tn_shape_in_words(int rank, const int64_t *shape, const char *const *names);

#endif
