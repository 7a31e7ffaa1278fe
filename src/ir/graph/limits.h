/* How large a model may be. docs/limits.md states these, and the limits on nesting, which each importer has. */
#ifndef TN_IR_GRAPH_LIMITS_H
#define TN_IR_GRAPH_LIMITS_H

#include "ir/expr/expr.h"

enum { TN_MAX_NODES = 1 << 21, TN_MAX_TENSOR_GIB = 256 };

/* Fails if a tensor has too many axes or bytes, or an impossible size. An open size counts as its minimum, and an empty
 * axis as 1, so that no stride of an accepted tensor can overflow. */
void tn_check_tensor_size(tn_ctx *c, tn_dtype dtype, tn_exprs shape);
/* The same for a shape that a file gives. Returns the number of elements. */
size_t tn_checked_count(tn_ctx *c, tn_dtype dtype, tn_ints shape);

/* Adds to an importer's count of the model's nodes, and fails once there are too many. */
void tn_count_nodes(tn_ctx *c, int64_t *count, int64_t more);

#endif
