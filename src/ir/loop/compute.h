/* Tensors as formulas. This is where the graph IR meets the loop IR. */
#ifndef TN_IR_LOOP_COMPUTE_H
#define TN_IR_LOOP_COMPUTE_H

#include "ir/loop/loop.h"

/* A tensor's element at any position. If the value is a plain load, the tensor is in memory, and can be written too. */
typedef struct {
    tn_exprs at;
    tn_expr *value;
} tn_source;

/* A reduction of `value` over all of a compute's reduced axes. Its value may use the results of earlier ones. */
typedef struct {
    tn_opcode combine; /* TN_ADD, TN_MUL, TN_MIN, TN_MAX, TN_MINIMUM, TN_MAXIMUM, TN_AND or TN_OR */
    tn_expr *value, *result;
} tn_reduction;

/* Defines out[at] = value. The value may use the results of the reductions. */
typedef struct tn_compute {
    tn_exprs shape, at;
    tn_exprs extents, over; /* the reduced axes */
    TN_LIST(tn_reduction) reductions;
    tn_expr *value;
} tn_compute;

tn_expr *tn_element_count(tn_ctx *c, tn_exprs shape);
bool tn_is_static(tn_exprs shape);
/* These convert a position to its row-major index, and back. */
tn_expr *tn_flat_index(tn_ctx *c, tn_exprs shape, tn_exprs position);
tn_exprs tn_unflatten(tn_ctx *c, tn_exprs shape, tn_expr *index);

/* The variables that stand for a position. An axis of size 1 gets the constant 0. */
tn_exprs tn_axis_vars(tn_ctx *c, tn_exprs shape);

/* Starts a compute. The caller adds any reductions, and then fills in `value`. */
tn_compute tn_begin_compute(tn_ctx *c, tn_exprs shape);
/* Sets the reduced axes, and returns the variables for a position in them. */
tn_exprs tn_reduce_over(tn_ctx *c, tn_compute *compute, tn_exprs extents);
/* Adds a reduction, and returns its result. A narrow type is reduced in its wide one, and the result has that type. */
tn_expr *tn_add_reduction(tn_ctx *c, tn_compute *compute, tn_opcode combine, tn_expr *value);
/* Returns the result of a reduction over no values. */
tn_expr *tn_reduction_identity(tn_ctx *c, tn_opcode combine, tn_dtype dtype);
/* Lists the value of each reduction and then the compute's own value. tn_with_exprs puts a rewritten list back. */
tn_exprs tn_compute_exprs(tn_ctx *c, const tn_compute *compute);
tn_compute tn_with_exprs(tn_ctx *c, tn_compute compute, tn_exprs exprs);
/* Whether any reduction varies along this axis of the result. */
bool tn_reductions_vary(tn_ctx *c, const tn_compute *compute, int axis);

tn_expr *tn_at(tn_ctx *c, tn_source source, tn_exprs position);
/* A tensor that fills a buffer. `order` lists its axes from the outermost in memory to the innermost. */
tn_source tn_laid_out(tn_ctx *c, tn_buffer *buffer, tn_exprs shape, tn_ints order);
tn_source tn_row_major(tn_ctx *c, tn_buffer *buffer, tn_exprs shape);
/* A row-major tensor in the scratch of the function being written. */
tn_source tn_scratch_tensor(tn_ctx *c, tn_dtype dtype, tn_exprs shape);
/* Whether it is in memory, with a fixed step along each axis. */
bool tn_is_strided(tn_ctx *c, tn_source source);
/* Emits a store. */
void tn_put(tn_ctx *c, tn_source memory, tn_exprs position, tn_expr *value);

/* Emits unoptimized loops for a compute that reads only buffers. Sums of float32 are accumulated in float64. */
void tn_emit_compute(tn_ctx *c, const tn_compute *compute, tn_source out);

#endif
