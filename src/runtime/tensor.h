/* Checks tensors against what a model declares. `role` is "input" or "output", for messages. */
#ifndef TN_RUNTIME_TENSOR_H
#define TN_RUNTIME_TENSOR_H

#include "runtime/manifest.h"

/* A dense tensor. Its type and rank are not stored, since the model declares them. */
typedef struct {
    char *data; /* NULL until a tensor is set, and then not NULL even for an empty one */
    int64_t bytes;
    int64_t shape[TN_MAX_RANK];
} tn_dense;

/* Returns a tensor's size in bytes, or -1 if a dimension is negative or the total overflows. */
int64_t tn_dense_bytes(const tn_tensor_info *info, const int64_t *shape);
/* Whether a shape, which must have the declared rank, matches the declared dimensions. */
bool tn_dense_fits(const tn_tensor_info *info, const int64_t *shape);

/* An output whose rank varies from run to run is declared with its maximum rank. The program reports TN_ABSENT_AXIS as
 * the size of each trailing axis that the output lacks. Stored artifacts and the remote protocol depend on this
 * value. */
enum { TN_ABSENT_AXIS = -2 };
/* Copies a reported shape with 1 in place of each absent axis, and returns the actual rank. */
int tn_fill_absent_axes(const tn_tensor_info *info, const int64_t *reported, int64_t *shape);
tn_status tn_check_type_and_shape(const char *role, const tn_tensor_info *info, const DLTensor *tensor, tn_error *err);
/* Checks the caller's tensor, and describes it in *dense. On failure, *dense is unchanged. */
tn_status tn_dense_from_dlpack(const char *role, const tn_tensor_info *info, const DLTensor *tensor, tn_dense *dense,
                               tn_error *err);

typedef struct {
    char text[512];
} tn_shape_words;

/* Formats a shape as "[batch, 3, 224, 224]". `names` may be NULL. */
tn_shape_words tn_shape_in_words(int rank, const int64_t *shape, const char *const *names);

static inline uint8_t *tn_dl_data(const DLTensor *t) { return (uint8_t *)t->data + t->byte_offset; }

static inline int64_t tn_dl_length(const DLTensor *t) {
    uint64_t length = 1; /* unsigned, as the sizes before a 0 may be anything */
    for (int axis = 0; axis < t->ndim; axis++) length *= (uint64_t)t->shape[axis];
    return (int64_t)length;
}

#endif
