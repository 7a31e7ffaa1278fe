/* A copy of a tensor with some elements changed. Updates are applied in row-major order, so the last one stays. An
 * index counts from the end if it is negative, and one that is out of range is an error. */
#ifndef TN_OPS_SHAPE_SCATTER_H
#define TN_OPS_SHAPE_SCATTER_H

#include "ops/ops.h"

typedef enum {
    TN_SCATTER_REPLACE,
    TN_SCATTER_ADD,
    TN_SCATTER_MUL,
    TN_SCATTER_MAX,
    TN_SCATTER_MIN,
    TN_SCATTER_MEAN /* of the element and its updates. Integers round down */
} tn_scatter_mode;

/* out[a, picks[a, j, b], b] = updates[a, j, b]. */
tn_node *tn_scatter_elements(tn_ctx *c, tn_node *data, tn_node *picks, tn_node *updates, int axis,
                             tn_scatter_mode mode);
/* out[picks[j, 0], picks[j, 1], ..., b] = updates[j, b], where j and b each stand for any number of axes. */
tn_node *tn_scatter_slices(tn_ctx *c, tn_node *data, tn_node *picks, tn_node *updates, tn_scatter_mode mode);
/* out[n, a, starts[n] + j, b] = updates[n, a, j, b], where j is along the axis. A run that wraps may start anywhere. */
tn_node *tn_scatter_runs(tn_ctx *c, tn_node *data, tn_node *starts, tn_node *updates, int axis, bool wraps);
/* Zeros of a shape, with each of x's elements at its flat position, which is not negative. */
tn_node *tn_unpool(tn_ctx *c, tn_node *x, tn_node *positions, tn_exprs shape);

#endif
