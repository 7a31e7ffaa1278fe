/* NumPy's indexing with ranges, integers, new axes and an ellipsis, as TensorFlow and TensorFlow Lite encode it. */
#ifndef TN_OPS_SHAPE_STRIDED_H
#define TN_OPS_SHAPE_STRIDED_H

#include "ops/ops.h"

/* Entry i of the index is begin[i]:end[i]:strides[i], unless bit i of a mask says otherwise. */
typedef struct {
    tn_node *begin, *end, *strides; /* lists of signed integers, all of one fixed length */
    uint64_t begin_mask, end_mask;  /* that bound is left out */
    uint64_t ellipsis_mask;         /* it stands for the axes that no other entry does. Without one, they come last */
    uint64_t new_axis_mask;         /* it adds an axis of size 1 */
    uint64_t shrink_axis_mask;      /* it is just begin[i], which must be in range, and removes the axis */
} tn_strided_index;

tn_node *tn_strided_slice(tn_ctx *c, tn_node *x, tn_strided_index index);

#endif
