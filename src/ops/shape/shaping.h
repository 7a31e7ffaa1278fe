/* The reshaping, slicing, repeating and gathering operators of the model formats, built from the few in ops.h. */
#ifndef TN_OPS_SHAPE_SHAPING_H
#define TN_OPS_SHAPE_SHAPING_H

#include "ops/ops.h"

/* ---- Reshaping (shaping.c) */

/* One size may be -1, and is then inferred. With `zero_copies`, a size of 0 means x's size on the same axis. */
tn_node *tn_reshape_freely(tn_ctx *c, tn_node *x, tn_exprs sizes, bool zero_copies);
/* Reshapes to a matrix. The axes before `axis` become its rows, and the rest its columns. */
tn_node *tn_flatten(tn_ctx *c, tn_node *x, int axis);
tn_node *tn_squeeze(tn_ctx *c, tn_node *x, tn_ints axes);
/* Removes every axis of size 1. An axis whose size is only known at run time is kept, and checked not to be 1. */
tn_node *tn_squeeze_all(tn_ctx *c, tn_node *x);
/* Inserts axes of size 1. `axes` gives their positions in the result. */
tn_node *tn_unsqueeze(tn_ctx *c, tn_node *x, tn_ints axes);
tn_node *tn_move_axis(tn_ctx *c, tn_node *x, int from, int to);
/* Swaps the last two axes. */
tn_node *tn_transpose_matrices(tn_ctx *c, tn_node *x);
/* Concatenates along a new axis. */
tn_node *tn_stack(tn_ctx *c, tn_nodes parts, int axis);
/* These two take [batch, channels, height, width]. With `channels_first`, the position within a block varies fastest
 * along the depth axis (ONNX's CRD mode). Otherwise the channel does (DCR). */
tn_node *tn_depth_to_space(tn_ctx *c, tn_node *x, int64_t block, bool channels_first);
tn_node *tn_space_to_depth(tn_ctx *c, tn_node *x, int64_t block, bool channels_first);

/* ---- Slicing, splitting and repeating (cutting.c) */

/* Returns the length of Python's range(start, end, step). */
tn_expr *tn_count_steps(tn_ctx *c, tn_expr *start, tn_expr *end, tn_expr *step);
/* Python's x[start:end:step] on each of the axes, except that a backward slice whose start is before the axis starts at
 * 0. The lists come from tn_limits_of. */
tn_node *tn_slice_ranges(tn_ctx *c, tn_node *x, tn_ints axes, tn_exprs starts, tn_exprs ends, tn_exprs steps);
/* Selects one position along an axis, and removes that axis. The caller must keep the position in bounds. */
tn_node *tn_slice_at(tn_ctx *c, tn_node *x, int axis, tn_expr *position);
tn_node *tn_reverse(tn_ctx *c, tn_node *x, int axis);
/* The axes come straight from the model, so they may be negative, and are checked by tn_axes. */
tn_node *tn_reverse_axes(tn_ctx *c, tn_node *x, tn_ints axes);
/* Returns the sizes of `count` equal parts. The size must divide exactly. */
tn_exprs tn_equal_parts(tn_ctx *c, tn_expr *size, int count);
tn_nodes tn_split(tn_ctx *c, tn_node *x, int axis, tn_exprs sizes);
tn_node *tn_tile(tn_ctx *c, tn_node *x, tn_exprs repeats);
/* Repeats each position along the axis `times` times in a row, like NumPy's repeat. */
tn_node *tn_repeat(tn_ctx *c, tn_node *x, int axis, tn_expr *times);

typedef enum { TN_PAD_REFLECT, TN_PAD_EDGE, TN_PAD_WRAP } tn_pad_mode;

/* Pads with x's own elements. A negative amount crops, and cropping happens before padding. */
tn_node *tn_pad_from_self(tn_ctx *c, tn_node *x, tn_exprs before, tn_exprs after, tn_pad_mode mode);

/* ---- Gathering, triangles and ranges (picking.c) */

/* Requires that the indices have the same rank as the data, and are no larger on any axis other than `axis`. */
void tn_check_element_indices(tn_ctx *c, const tn_node *data, const tn_node *indices, int axis);
/* GatherElements: out[a, j, b] = data[a, indices[a, j, b], b]. */
tn_node *tn_gather_elements(tn_ctx *c, tn_node *data, tn_node *indices, int axis);
/* GatherND. The last axis of `indices` holds coordinates on the axes of `data` that follow the shared batch axes. */
tn_node *tn_gather_nd(tn_ctx *c, tn_node *data, tn_node *indices, int batch_axes);
/* Zeroes each matrix below a diagonal, or above it. `diagonal` is an int64 scalar, and 0 means the main diagonal. */
tn_node *tn_triangle(tn_ctx *c, tn_node *x, tn_node *diagonal, bool keeps_upper);
/* Returns start, start + delta, ... up to but not including `limit`. All three are scalars. */
tn_node *tn_range(tn_ctx *c, tn_node *start, tn_node *limit, tn_node *delta);

/* ---- Concatenation that skips empty parts, as torch.cat and ONNX Runtime do (joining.c) */

/* A part is empty if its size along the axis is 0. */
tn_node *tn_concat_skipping_empty(tn_ctx *c, tn_nodes parts, int axis);
/* Gives a part the sizes of `shape` on every axis but `axis`. Unless it is empty, it is checked to have them
 * already. */
tn_node *tn_conform_unless_empty(tn_ctx *c, tn_node *part, int axis, tn_exprs shape);

/* ---- Placing values by a rule (arrange.c) */

/* Inserts an axis of size `depth`, along which the result is `on` at the index and `off` elsewhere. Both are scalars.
 * With `wraps`, a negative index counts from the end. An index that is out of range gives only `off`. */
tn_node *tn_one_hot(tn_ctx *c, tn_node *indices, tn_expr *depth, int axis, tn_node *off, tn_node *on, bool wraps);
/* Returns a matrix with ones where column - row = offset, and zeros elsewhere. */
tn_node *tn_eye(tn_ctx *c, tn_dtype dtype, tn_expr *rows, tn_expr *columns, int64_t offset);
/* Reverses the first lengths[n] steps of each sequence n, and leaves the rest unchanged. */
tn_node *tn_reverse_sequences(tn_ctx *c, tn_node *x, tn_node *lengths, int batch_axis, int time_axis);
/* Crops or zero-pads each axis equally at both ends. If the difference is odd, the extra element is at the far end. */
tn_node *tn_center_in(tn_ctx *c, tn_node *x, tn_exprs shape);
/* Col2Im: sums the windows in `columns`, [batch, channels * taps, windows], into an image of the given spatial sizes.
 * `taps` is the window's size, which may be symbolic. window.size is ignored. */
tn_node *tn_sum_windows(tn_ctx *c, tn_node *columns, tn_exprs sizes, tn_exprs taps, tn_window window);

#endif
