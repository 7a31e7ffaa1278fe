/* The graph builder, which importers and passes share. Each function checks its operands, and reports a mismatch as an
 * error in the model. It then works out the shape and adds nodes to c->graph. Axes are counted from 0, and tn_axis
 * converts a model's axis to that form.
 *
 * A small node whose inputs are known is folded as it is built. It becomes a constant, or a `values` node if it depends
 * on symbols. So the chains of Shape, Gather and Concat that models use to compute a shape leave no nodes behind. */
#ifndef TN_OPS_OPS_H
#define TN_OPS_OPS_H

#include "ir/graph/graph.h"

/* ---- Nodes (build.c) */

/* Checks the limits, and then folds the node or adds it. Every operator's builder ends with this. */
tn_node *tn_add_node(tn_ctx *c, tn_node description);
/* Accepts -rank to rank - 1. */
int tn_axis(tn_ctx *c, int64_t axis, int rank);
/* Does the same for several axes, which must differ. */
tn_ints tn_axes(tn_ctx *c, tn_ints axes, int rank);
void tn_require_same_type(tn_ctx *c, const tn_node *a, const tn_node *b);

/* ---- Leaves (leaves.c) */

typedef struct {
    int64_t index; /* among the graph's inputs */
} tn_input_attrs;
TN_DECLARE_OP(input)

typedef struct {
    const void *data; /* row-major, and perhaps unaligned */
} tn_constant_attrs;
TN_DECLARE_OP(constant)

typedef struct {
    tn_exprs items; /* each element, in terms of symbols */
} tn_values_attrs;
TN_DECLARE_OP(values)

/* A dimension is a constant or a bare symbol, from 0 to TN_MAX_DIM. Inputs that share a symbol must agree on it. */
tn_node *tn_input(tn_ctx *c, const char *name, tn_dtype dtype, tn_exprs shape);
/* The data is not copied. */
tn_node *tn_constant(tn_ctx *c, tn_dtype dtype, tn_exprs shape, const void *data);
/* Makes a constant of rank 0. */
tn_node *tn_scalar(tn_ctx *c, tn_dtype dtype, double value);
/* The items are cast to the type. */
tn_node *tn_values(tn_ctx *c, tn_dtype dtype, tn_exprs shape, tn_exprs items);
/* Lists the elements of a constant or of a `values` node. Returns false for any other node. */
bool tn_known_items(tn_ctx *c, const tn_node *n, tn_exprs *items);
/* The one element of a constant that has only one, or NULL. */
tn_expr *tn_sole_constant(tn_ctx *c, const tn_node *n);

/* ---- Constants (fold.c) */

/* Whether a node can be computed at compile time, from constants alone. */
bool tn_can_fold(tn_ctx *c, const tn_node *n);
/* How many terms such a node would combine, or how many steps its operator says that it would take. */
double tn_fold_steps(tn_ctx *c, const tn_node *n);
/* Computes such a node and returns it as a constant. Returns NULL if a check in it fails, and the node is then left to
 * fail at run time. */
tn_node *tn_fold_node(tn_ctx *c, const tn_node *n);
/* Runs a compute that has a fixed shape and reads only weights. Returns its row-major result, or NULL if a check
 * fails. */
void *tn_evaluate_compute(tn_ctx *c, const tn_compute *compute);

/* ---- The rules between sizes (dims.c) */

typedef struct {
    tn_expr *check; /* on symbols */
} tn_assert_attrs;
TN_DECLARE_OP(assert)

/* Requires a condition on symbols. This fails now if it is known to be false, and otherwise it is checked at run time.
 * `what` is as for tn_check. */
void tn_require(tn_ctx *c, tn_expr *condition, const char *what, tn_expr *detail0, tn_expr *detail1);
/* Requires that a == b, and returns the simpler of the two. In the message they are {0} and {1}. */
tn_expr *tn_same_dim(tn_ctx *c, tn_expr *a, tn_expr *b, const char *what);
/* Requires that a dimension, which is {0} in the message, is not negative. Returns it in a form whose range shows
 * that. */
tn_expr *tn_valid_dim(tn_ctx *c, tn_expr *dim, const char *what);
/* Returns size / parts, and requires that there is no remainder. In the message they are {0} and {1}. */
tn_expr *tn_divide_exactly(tn_ctx *c, tn_expr *size, tn_expr *parts, const char *what);
/* Whether all the symbols in the sizes were made before the marker, which may be NULL. This matters because a body's
 * symbols mean nothing outside it. */
bool tn_predates(tn_ctx *c, tn_exprs sizes, const tn_expr *marker);

/* ---- Sizes that come from a tensor (sizes.c) */

typedef struct {
    tn_exprs symbols; /* that it sets, one from each element of its input */
    tn_expr *check;   /* on operand 0, which each element must pass */
} tn_bind_attrs;
TN_DECLARE_OP(bind)

/* Returns the elements of a small integer tensor as indices. Each unknown element becomes a new symbol, and known ones
 * stay known even if the tensor is a concat of both. A value outside lo to hi is an error, in which `noun` says what
 * the value is. */
tn_exprs tn_indices_of(tn_ctx *c, tn_node *n, int64_t lo, int64_t hi, const char *noun);
/* Does the same for positions that will be clamped anyway. No value is an error, and huge ones become +-TN_MAX_DIM. */
tn_exprs tn_limits_of(tn_ctx *c, tn_node *n, const char *noun);
/* These do the same for a tensor of sizes, and for a tensor with just one size. */
tn_exprs tn_sizes_of(tn_ctx *c, tn_node *n, const char *noun);
tn_expr *tn_size_of(tn_ctx *c, tn_node *n, const char *noun);
/* These read a result's shape from a list of sizes. In the second, a size may be -1, as for tn_reshape_freely. */
tn_exprs tn_shape_from(tn_ctx *c, tn_node *list);
tn_exprs tn_free_shape_from(tn_ctx *c, tn_node *list);
/* Refuses a result with too many axes. Call it before doing any work for each axis. */
void tn_limit_rank(tn_ctx *c, int64_t rank);
/* A list of sizes, as an int64 tensor. */
tn_node *tn_shape_node(tn_ctx *c, tn_exprs sizes);

/* ---- Elementwise (map.c) */

typedef struct {
    tn_expr *formula;      /* in terms of operands with no position. The inputs broadcast as in NumPy */
    bool is_explicit_cast; /* see tn_explicit_cast */
} tn_map_attrs;
TN_DECLARE_OP(map)

/* Stands for the nth input's element, in a formula for tn_map_node. */
tn_expr *tn_operand(tn_ctx *c, int nth, tn_dtype dtype);
tn_node *tn_map_node(tn_ctx *c, tn_nodes in, tn_expr *formula);
tn_node *tn_map1(tn_ctx *c, tn_opcode op, tn_node *a);
tn_node *tn_map2(tn_ctx *c, tn_opcode op, tn_node *a, tn_node *b);
tn_node *tn_cast_node(tn_ctx *c, tn_dtype dtype, tn_node *a);
tn_node *tn_where(tn_ctx *c, tn_node *condition, tn_node *a, tn_node *b);
/* Whether a node is what tn_map1 or tn_map2 would build. Patterns match on this, so importers should use those two. */
bool tn_is_map(tn_ctx *c, const tn_node *n, tn_opcode op);

tn_exprs tn_broadcast_shapes(tn_ctx *c, tn_exprs a, tn_exprs b);
/* Given a position in the shape `to`, returns the position that it reads in a tensor of `shape` that is broadcast to
 * it. */
tn_exprs tn_broadcast_position(tn_ctx *c, tn_exprs shape, tn_exprs to, tn_exprs position);

/* ---- Any formula (generic.c) */

typedef struct {
    const tn_compute *definition; /* in terms of operands */
} tn_compute_attrs;
TN_DECLARE_OP(compute)

/* Adds a node for any formula. Its inputs are the nodes that the formula reads. */
tn_node *tn_compute_node(tn_ctx *c, const char *label, const tn_compute *compute);
/* An index from the data counts from the end if it is negative, and must be checked before it is used:
 *     tn_check_index(c, tn_read(c, data, ... tn_from_end(c, pick, size) ...), pick, size)
 * Here `pick` has any integer type. */
tn_expr *tn_from_end(tn_ctx *c, tn_expr *pick, tn_expr *size);
tn_expr *tn_check_index(tn_ctx *c, tn_expr *value, tn_expr *pick, tn_expr *size);

/* ---- Movement (movement.c) */

typedef struct {
    tn_ints permutation; /* the input axis that each output axis is */
} tn_transpose_attrs;
TN_DECLARE_OP(transpose)

extern const tn_op tn_op_reshape;
static inline bool tn_is_rearrangement(const tn_node *n) {
    return n->op == &tn_op_transpose || n->op == &tn_op_reshape;
}

typedef struct {
    int64_t axis;
} tn_concat_attrs;
TN_DECLARE_OP(concat)

typedef struct {
    tn_exprs before; /* on each axis. The second input is the filler */
} tn_pad_attrs;
TN_DECLARE_OP(pad)

tn_node *tn_transpose(tn_ctx *c, tn_node *x, tn_ints permutation);
/* Like tn_transpose, but merges a transpose of a transpose into one, or into none. */
tn_node *tn_transpose_once(tn_ctx *c, tn_node *x, tn_ints permutation);
tn_node *tn_reshape(tn_ctx *c, tn_node *x, tn_exprs shape);
/* Converts a position in `shape` to the position of the same element in the shape `to`. */
tn_exprs tn_reshaped_position(tn_ctx *c, tn_exprs shape, tn_exprs position, tn_exprs to);
tn_node *tn_concat(tn_ctx *c, tn_nodes parts, int axis);
/* A negative amount crops. The filler has one element. */
tn_node *tn_pad(tn_ctx *c, tn_node *x, tn_exprs before, tn_exprs after, tn_node *filler);
/* Broadcasts x against the given shape, as an elementwise operator would. */
tn_node *tn_broadcast(tn_ctx *c, tn_node *x, tn_exprs shape);
/* x[first + i * step] on each axis. The caller keeps that in bounds. */
tn_node *tn_slice(tn_ctx *c, tn_node *x, tn_exprs first, tn_exprs step, tn_exprs shape);
tn_node *tn_slice_axis(tn_ctx *c, tn_node *x, int axis, tn_expr *first, tn_expr *count);
/* out[a, j, b] = data[a, picks[j], b], where a, j and b each stand for any number of axes. */
tn_node *tn_gather(tn_ctx *c, tn_node *data, tn_node *picks, int axis);

/* ---- Reductions (reduce.c) */

typedef struct {
    tn_ints axes;      /* in rising order */
    tn_opcode combine; /* as in a tn_reduction */
} tn_reduce_attrs;
TN_DECLARE_OP(reduce)

typedef struct {
    tn_ints axes;
    bool zeroes_nan_rows; /* a row that would be NaN is zeros instead */
} tn_softmax_attrs;
TN_DECLARE_OP(softmax)

typedef struct {
    tn_ints axes;
    tn_expr *epsilon;
} tn_normalize_attrs;
TN_DECLARE_OP(normalize)

/* The axes of a reduce, a softmax or a normalize. Any other node has none. */
tn_ints tn_reduced_axes(const tn_node *n);
/* How a reduce or a pool combines its elements, or 0 for any other node. */
tn_opcode tn_combine_of(const tn_node *n);

/* These two keep the axes, with size 1. A mean of integers is summed in 64 bits, and rounded towards zero. */
tn_node *tn_reduce(tn_ctx *c, tn_opcode combine, tn_node *x, tn_ints axes);
tn_node *tn_mean(tn_ctx *c, tn_node *x, tn_ints axes);
tn_node *tn_softmax(tn_ctx *c, tn_node *x, tn_ints axes);
/* (x - mean) / sqrt(variance + epsilon): layer, instance and group norm, before their scale and bias. */
tn_node *tn_normalize(tn_ctx *c, tn_node *x, tn_ints axes, double epsilon);
/* For definitions: makes these axes of x the reduced ones, and returns the element of x at the reduced position. */
tn_expr *tn_read_along(tn_ctx *c, tn_compute *compute, tn_node *x, tn_ints axes);

/* ---- Matmul (linear.c) and attention. A narrow type is multiplied in its wide one, and the result is rounded once. */

/* Says which dot product a matmul or a convolution uses. It is all zero if the node uses none. */
typedef struct {
    tn_opcode opcode;
    int64_t max_left, max_right, max_sum; /* bounds on magnitudes, with TN_DOT2 */
    bool may_round; /* its floats may be scaled and rounded to int16. The weights have not been rounded for --dtype */
    tn_dtype operands; /* the 16-bit type that the model gives its float32 operands, or 0. A GPU rounds them to it */
} tn_dot_attrs;
#define TN_DOT_FIELDS(Struct)                                                                                          \
    TN_OPCODE_FIELD(Struct, dot.opcode), TN_FIELD(Struct, dot.max_left), TN_FIELD(Struct, dot.max_right),              \
        TN_FIELD(Struct, dot.max_sum), TN_FIELD(Struct, dot.may_round), TN_FIELD(Struct, dot.operands)

typedef struct {
    tn_expr *depth; /* the size that is summed over */
    tn_dot_attrs dot;
    bool must_be_direct; /* as in a convolution */
} tn_matmul_attrs;
TN_DECLARE_OP(matmul)

/* (queries, keys, values, masks...): softmax(logit(queries @ keys * scale, masks...)) @ values. The keys come
 * transposed. A mask is any tensor that broadcasts to the scores, such as a bias. See ops/core/attention.h too. */
typedef struct {
    tn_expr *scale;
    bool zeroes_nan_rows; /* as for softmax */
    tn_expr *logit;       /* a formula as for a map, whose operands are the scaled score and then the masks */
    tn_opcode dot;        /* TN_DOT2_BF16 if both GEMMs may round their operands for that dot product, or else 0 */
    /* If not 0, this many consecutive heads, along the last batch axis, share one head of the keys and the values. */
    int64_t group;
    /* The places of two optional inputs, which follow the masks, or 0. Keys outside a query's span have no weight. */
    int64_t spans, sinks;
    /* If not NULL, the spans only summarise the masks. Throughout a span that is marked as plain, the logit equals this
     * formula of the score alone. */
    tn_expr *plain_logit;
    tn_dtype operands; /* as in tn_dot_attrs, for the queries, the keys, the values and the softmax's weights */
} tn_attention_attrs;
TN_DECLARE_OP(attention)

/* The same as NumPy's matmul. */
tn_node *tn_matmul(tn_ctx *c, tn_node *a, tn_node *b);
/* Returns the dot attributes of a matmul or a convolution. They are all zero for any other node. */
tn_dot_attrs tn_dot_of(const tn_node *n);
/* These get and set the `operands` attribute of a matmul, a convolution or attention. Any other node has 0. */
tn_dtype tn_operand_type(const tn_node *n);
void tn_set_operand_type(tn_ctx *c, tn_node *n, tn_dtype dtype);
/* How a matmul or a convolution multiplies two elements. */
static inline tn_opcode tn_multiply_opcode(const tn_node *n) {
    return tn_dot_of(n).opcode ? tn_dot_of(n).opcode : TN_MUL;
}
/* For definitions: returns the position of a row and column in an operand of this shape, at the result's batch
 * position. */
tn_exprs tn_matrix_position(tn_ctx *c, tn_exprs shape, const tn_compute *d, tn_expr *row, tn_expr *column);
/* Returns twice the multiply-adds of a matmul, a convolution or attention, or -1 if that depends on a symbol. Returns 0
 * for any other node. */
double tn_flops(tn_ctx *c, const tn_node *n);

/* ---- Windows (window.c), on [batch, channels, spatial axes...] */

/* (x, weights) */
typedef struct {
    const tn_window *window;
    int64_t groups;
    tn_expr *padding; /* what a tap outside the input reads, or NULL for zero */
    tn_dot_attrs dot;
    bool must_be_direct; /* its sums must be taken as they are defined, and not by a faster method */
} tn_conv_attrs;
TN_DECLARE_OP(conv)

typedef struct {
    const tn_window *window;
    tn_opcode combine; /* as in a tn_reduction */
} tn_pool_attrs;
TN_DECLARE_OP(pool)

/* Returns the window of a convolution or a pool, or NULL for any other node. */
const tn_window *tn_window_of(const tn_node *n);

/* The weights are [outputs, channels / groups, spatial axes...], and give the window's size. Padding reads as zero. */
tn_node *tn_conv(tn_ctx *c, tn_node *x, tn_node *weights, tn_window window, int64_t groups);
/* The spatial sizes of a convolution's weights, which must be fixed. */
tn_ints tn_conv_window_size(tn_ctx *c, const tn_node *x, const tn_node *weights);
/* Padding takes no part. A window that is larger than the padded input, by up to a stride, gives an empty result. */
tn_node *tn_pool(tn_ctx *c, tn_opcode combine, tn_node *x, tn_window window);
/* How many elements of the input one window spans along a spatial axis. */
static inline int64_t tn_window_reach(const tn_window *window, int axis) {
    return (window->size.v[axis] - 1) * window->dilation.v[axis] + 1;
}
/* Whether a node is a pool or a depthwise convolution, where each output channel reads only the same input channel. */
bool tn_is_channelwise_window(const tn_node *n);
/* How a convolution or a pool combines its taps. */
tn_opcode tn_window_combine(const tn_node *n);
/* What a tap in the padding reads. */
tn_expr *tn_window_padding(tn_ctx *c, const tn_node *n);
/* How many of the channels each group has. They must divide evenly. */
tn_expr *tn_group_size(tn_ctx *c, tn_expr *channels, int64_t groups);
/* The group that an output channel is in. */
tn_expr *tn_conv_group(tn_ctx *c, const tn_node *conv, tn_expr *channel);
/* The order of axes with the channels innermost. */
tn_ints tn_channels_last(tn_ctx *c, int rank);
/* Requires that a window fits its padded input, and gives the spatial sizes of the result, rounding down. */
tn_exprs tn_window_output(tn_ctx *c, const tn_window *window, const tn_node *x);
/* For definitions: returns the spatial position in the input that a tap reads for a position in the output. It may be
 * in the padding. */
tn_exprs tn_window_position(tn_ctx *c, const tn_window *window, tn_exprs output, tn_exprs tap);
tn_expr *tn_is_inside(tn_ctx *c, tn_exprs shape, tn_exprs position);

/* ---- Control flow (control.c) */

extern const tn_op tn_op_if; /* (condition). Its bodies are the two branches */

/* (condition, the first carried values...) */
typedef struct {
    tn_expr *max_iterations;         /* or NULL */
    tn_expr *iteration, *iterations; /* the symbols that it sets: the counter, and afterwards the count */
} tn_loop_attrs;
TN_DECLARE_OP(loop)

typedef struct {
    int64_t index; /* among the inputs of a loop's body */
} tn_parameter_attrs;
TN_DECLARE_OP(parameter)

typedef struct {
    int64_t index; /* among the results of its input, an If or a Loop */
} tn_result_attrs;
TN_DECLARE_OP(result)

/* The branches were made with tn_begin_graph, and their outputs match in type and rank. The condition has one element.
 */
tn_nodes tn_if_nodes(tn_ctx *c, tn_node *condition, tn_graph *then, tn_graph *otherwise);

/* Builds one iteration of a loop. It returns the condition to continue, the next carried values, and then any values to
 * stack. It is called again, with more symbols in the carried shapes, until those shapes hold for every iteration. */
typedef tn_nodes (*tn_loop_body)(tn_ctx *c, tn_expr *iteration, tn_nodes carried, void *state);
/* Returns the last carried values, and then the stacks. `max` (in terms of symbols) and `condition` may be NULL. */
tn_nodes tn_loop_nodes(tn_ctx *c, tn_expr *max, tn_node *condition, tn_nodes initial, tn_loop_body body, void *state);

#endif
