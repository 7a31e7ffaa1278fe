/* The many ways that formats reshape, cut, repeat and pick, in terms of the few in ops.h. */
#ifndef TN_OPS_SHAPE_SHAPING_H
#define TN_OPS_SHAPE_SHAPING_H

#include "ops/ops.h"

/* ---- Reshaping (shaping.c) */

/* One size may be -1, to be worked out. With `zero_copies`, a size of 0 stands for x's on the same axis. */
tn_node *tn_reshape_freely(tn_ctx *c, tn_node *x, tn_exprs sizes, bool zero_copies);
/* To a matrix, whose columns are the axes from the given one on. */
tn_node *tn_flatten(tn_ctx *c, tn_node *x, int axis);
tn_node *tn_squeeze(tn_ctx *c, tn_node *x, tn_ints axes);
/* Removes every axis of size 1. One whose size is only known at run time is required to have another. */
tn_node *tn_squeeze_all(tn_ctx *c, tn_node *x);
/* The axes are the result's. */
tn_node *tn_unsqueeze(tn_ctx *c, tn_node *x, tn_ints axes);
tn_node *tn_move_axis(tn_ctx *c, tn_node *x, int from, int to);
/* Swaps the last two axes. */
tn_node *tn_transpose_matrices(tn_ctx *c, tn_node *x);
/* Joins along a new axis. */
tn_node *tn_stack(tn_ctx *c, tn_nodes parts, int axis);
/* On [batch, channels, height, width]. With `channels_first`, a block's pixels are the inner part of the depth. */
tn_node *tn_depth_to_space(tn_ctx *c, tn_node *x, int64_t block, bool channels_first);
tn_node *tn_space_to_depth(tn_ctx *c, tn_node *x, int64_t block, bool channels_first);

/* ---- Cutting and repeating (cutting.c) */

/* How many positions there are from `start` up to `end`, or if the step is negative, down to it. */
tn_expr *tn_count_steps(tn_ctx *c, tn_expr *start, tn_expr *end, tn_expr *step);
/* As Python's x[start:end:step] on each of the axes, but a backward slice that starts before the axis starts at 0. The
 * lists come from tn_limits_of. */
tn_node *tn_slice_ranges(tn_ctx *c, tn_node *x, tn_ints axes, tn_exprs starts, tn_exprs ends, tn_exprs steps);
/* One position along an axis, without that axis. The caller keeps it in bounds. */
tn_node *tn_slice_at(tn_ctx *c, tn_node *x, int axis, tn_expr *position);
tn_node *tn_reverse(tn_ctx *c, tn_node *x, int axis);
/* The axes are a model's own, as for tn_axes. */
tn_node *tn_reverse_axes(tn_ctx *c, tn_node *x, tn_ints axes);
/* The sizes of so many equal parts. */
tn_exprs tn_equal_parts(tn_ctx *c, tn_expr *size, int count);
tn_nodes tn_split(tn_ctx *c, tn_node *x, int axis, tn_exprs sizes);
tn_node *tn_tile(tn_ctx *c, tn_node *x, tn_exprs repeats);
/* Each position along the axis, so many times in a row. */
tn_node *tn_repeat(tn_ctx *c, tn_node *x, int axis, tn_expr *times);

typedef enum { TN_PAD_REFLECT, TN_PAD_EDGE, TN_PAD_WRAP } tn_pad_mode;

/* Pads with x's own elements. A negative amount crops, before that. */
tn_node *tn_pad_from_self(tn_ctx *c, tn_node *x, tn_exprs before, tn_exprs after, tn_pad_mode mode);

/* ---- Picking and making (picking.c) */

/* Requires that the picks have the data's axes, and but for the given one, are no longer on any. */
void tn_check_element_picks(tn_ctx *c, const tn_node *data, const tn_node *picks, int axis);
/* out[a, j, b] = data[a, picks[a, j, b], b]. */
tn_node *tn_gather_elements(tn_ctx *c, tn_node *data, tn_node *picks, int axis);
/* The last axis of `picks` holds positions along the axes of `data` that follow the batch axes, which both have. */
tn_node *tn_gather_nd(tn_ctx *c, tn_node *data, tn_node *picks, int batch_axes);
/* Zeros each matrix below its diagonal, or above it. The diagonal is an int64 of rank 0; 0 is the main one. */
tn_node *tn_triangle(tn_ctx *c, tn_node *x, tn_node *diagonal, bool keeps_upper);
/* From `start` up to but not including `limit`. All three have rank 0. */
tn_node *tn_range(tn_ctx *c, tn_node *start, tn_node *limit, tn_node *delta);

/* ---- Concatenation that skips empty parts, as torch.cat and ONNX Runtime do (joining.c) */

/* A part is empty if its size along the axis is 0. */
tn_node *tn_concat_skipping_empty(tn_ctx *c, tn_nodes parts, int axis);
/* Gives a part the sizes of `shape` on every other axis. It must have them already, unless it is empty. */
tn_node *tn_conform_unless_empty(tn_ctx *c, tn_node *part, int axis, tn_exprs shape);

/* ---- Placing values by a rule (arrange.c) */

/* Has a new axis of size `depth`, along which it is `on` at the pick and `off` elsewhere; both are scalars. A negative
 * pick counts from the end if `wraps`. One that is out of range selects nothing. */
tn_node *tn_one_hot(tn_ctx *c, tn_node *picks, tn_expr *depth, int axis, tn_node *off, tn_node *on, bool wraps);
/* Ones where column - row = offset, and zeros elsewhere. */
tn_node *tn_eye(tn_ctx *c, tn_dtype dtype, tn_expr *rows, tn_expr *columns, int64_t offset);
/* Reverses the first lengths[n] steps of each sequence n, and leaves the rest. */
tn_node *tn_reverse_sequences(tn_ctx *c, tn_node *x, tn_node *lengths, int batch_axis, int time_axis);
/* Crops or pads with zeros, at both ends of each axis. An odd element goes or comes at the far end. */
tn_node *tn_center_in(tn_ctx *c, tn_node *x, tn_exprs shape);
/* Sums the windows in `columns`, [batch, channels * taps, windows], into a picture of the given spatial sizes.
 * `taps` is the window's size, which may depend on symbols; window.size is not read. */
tn_node *tn_sum_windows(tn_ctx *c, tn_node *columns, tn_exprs sizes, tn_exprs taps, tn_window window);

#endif
