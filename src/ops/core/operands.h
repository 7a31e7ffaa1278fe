/* Checking and preparing a builder's operands. `noun` names the operand in messages, as in "its weights". */
#ifndef TN_OPS_CORE_OPERANDS_H
#define TN_OPS_CORE_OPERANDS_H

#include "ops/shape/shaping.h"

/* Requires a shape, in which NULL stands for any size. Returns x with exactly those dimensions, so that what is built
 * from it need not broadcast. An x that is NULL is passed through. */
tn_node *tn_conform(tn_ctx *c, tn_node *x, tn_exprs shape, const char *noun);
void tn_require_axes(tn_ctx *c, const tn_node *x, int least, const char *noun);
/* Requires that x broadcasts to the shape, without adding to it. */
void tn_require_stretches(tn_ctx *c, const tn_node *x, tn_exprs shape, const char *noun);
/* The sizes of the axes from `first` up to `end`, which must be constants, and not 0. */
tn_ints tn_fixed_sizes(tn_ctx *c, const tn_node *weights, int first, int end);
/* Each of these checks a tensor and returns it. The last returns it with rank 0, and passes NULL through. */
tn_node *tn_with_rank(tn_ctx *c, tn_node *x, int least, int max, const char *noun);
tn_node *tn_floating(tn_ctx *c, tn_node *x, const char *noun);
tn_node *tn_as_scalar(tn_ctx *c, tn_node *x, const char *noun);

/* These cast a tensor to the type that its arithmetic is done in. The second requires a float. */
tn_node *tn_widened(tn_ctx *c, tn_node *x);
tn_node *tn_as_reals(tn_ctx *c, tn_node *x, const char *noun);
/* A list with a value for each position along an axis of x, shaped to broadcast against x. */
tn_node *tn_along_axis(tn_ctx *c, tn_node *values, const tn_node *x, int axis, const char *noun);
/* Broadcasts x to exactly this shape. */
tn_node *tn_stretch(tn_ctx *c, tn_node *x, tn_exprs shape, const char *noun);
/* Casts an integer tensor to int64. Reading a value outside 0 to `max` is an error, with `what` as for tn_check. */
tn_node *tn_as_bounded(tn_ctx *c, tn_node *x, tn_expr *max, const char *what);

tn_node *tn_filled(tn_ctx *c, tn_dtype dtype, tn_exprs shape, double value);
/* Makes a tensor of rank 0 from a formula of symbols. */
tn_node *tn_scalar_of(tn_ctx *c, tn_dtype dtype, tn_expr *value);
tn_node *tn_list_of_reals(tn_ctx *c, tn_dtype dtype, const double *values, int count);
tn_node *tn_flattened(tn_ctx *c, tn_node *x);
tn_node *tn_scale_by(tn_ctx *c, tn_node *x, double factor);

tn_ints tn_other_axes(tn_ctx *c, const tn_node *x, int axis);
/* Fails if the input has no axes. */
int tn_last_axis(tn_ctx *c, const tn_node *x);

/* For definitions: the element of a tensor of rank 0. */
tn_expr *tn_read_scalar(tn_ctx *c, tn_node *x);
/* For definitions: an element of an integer tensor, as an index. */
static inline tn_expr *tn_read_index(tn_ctx *c, tn_node *n, tn_exprs position) {
    return tn_cast(c, TN_INDEX, tn_read(c, n, position));
}

/* Returns a running sum of `parts` sizes unchanged, or once it has grown long, a new symbol for it. Without this, each
 * part of a long concat or split would carry the sizes of all the parts before it. */
tn_expr *tn_shorten_sum(tn_ctx *c, tn_expr *sum, int parts);

#endif
