/* Rules: how each TFLite operator becomes nodes. A file in rules/ holds a family's table, and rules.c lists the tables.
 *
 * A rule reads options and calls the builders of ops/. Before it runs, the numbers of inputs and outputs have been
 * checked, and the operator's name is the context. After it, its results must have the types that the file declares. */
#ifndef TN_IMPORT_TFLITE_RULE_H
#define TN_IMPORT_TFLITE_RULE_H

#include "import/common/checks.h"
#include "import/tflite/model.h"
#include "ops/core/operands.h"
#include "ops/quant/fixed_point.h"

/* One use of an operator. */
typedef struct {
    const tn_tflite_operator *source;
    int variant;           /* the rule's */
    tn_attr_reader *attrs; /* its options */
    /* in.len is how many inputs the operator has. An omitted input is NULL, and so is in.v[i] from in.len up to the
     * rule's max_inputs. The first least_inputs are never NULL, nor is any input of a variadic operator. */
    tn_nodes in;
    tn_tflite_tensors declared;     /* the same inputs, as the file has them */
    const tn_tflite_tensor *output; /* the first */
    tn_nodes out;
    struct tn_tflite_scope *scope;
} tn_tflite_call;

/* A rule is given quantized or complex inputs only if it says that it takes them. */
enum {
    TN_TFLITE_QUANTIZED = 1,
    TN_TFLITE_COMPLEX = 2,
    TN_TFLITE_ANY = TN_TFLITE_QUANTIZED | TN_TFLITE_COMPLEX,
    TN_TFLITE_RESOURCES = 4, /* it may read or write resource variables. An input that names one has no node */
    TN_TFLITE_CUSTOM = 8     /* it is not a builtin */
};

typedef struct tn_tflite_rule {
    const char *name;
    int least_inputs, max_inputs;
    int outputs; /* exactly so many, or TN_VARIADIC for a number that the rule checks */
    /* Returns the first output, or NULL if it has set that too. */
    tn_node *(*import)(tn_ctx *c, tn_tflite_call *op);
    int traits;
    int variant; /* for a function that serves several rows */
} tn_tflite_rule;

/* ---- The tables (rules.c). Each ends with a row that has no name. */

extern const tn_rule_set tn_tflite_rules;
extern const tn_tflite_rule tn_tflite_user_row; /* (user_operator.c) */

/* ---- Options (options.c), by their names in the schema. Lists and strings are read with import/common/attributes.h.
 */

extern const tn_attr_style tn_tflite_attr_style;
/* Every option in the operator's table, whether or not the file sets it. Fails if the file has the table of another
 * kind of operator, or a field that Tenon does not know. */
tn_attrs tn_tflite_options(tn_ctx *c, const tn_tflite_operator *source);
/* These take no default, because the schema has one for each option. */
int64_t tn_tflite_int(tn_ctx *c, const tn_tflite_call *op, const char *name);
int64_t tn_tflite_int_in(tn_ctx *c, const tn_tflite_call *op, const char *name, int64_t lo, int64_t hi);
float tn_tflite_float(tn_ctx *c, const tn_tflite_call *op, const char *name);
/* The graphs that it calls, as indices that have not been checked. */
tn_ints tn_tflite_bodies(tn_ctx *c, const tn_tflite_operator *source);

/* ---- Inputs and outputs (call.c). In messages, `noun` is such as "its weights". */

void tn_tflite_require_outputs(tn_ctx *c, const tn_tflite_call *op, int64_t count);
/* Positions or sizes, in the integer type that the file declares for the nth output. */
tn_node *tn_tflite_as_declared(tn_ctx *c, const tn_tflite_call *op, int nth, tn_node *integers);
/* The nth input as a recurrent state, of the given shape. One that starts as zeros takes any batch size. */
tn_node *tn_tflite_state(tn_ctx *c, const tn_tflite_call *op, int nth, tn_exprs shape);
/* Sets the nth input's value for later operators, if that input is a variable tensor. */
void tn_tflite_update(const tn_tflite_call *op, int nth, tn_node *value);

/* ---- Fused activations (call.c) */

enum {
    TN_FUSED_NONE,
    TN_FUSED_RELU,
    TN_FUSED_RELU_N1_TO_1,
    TN_FUSED_RELU6,
    TN_FUSED_TANH /* only in recurrent layers */
};

typedef struct {
    float lo, hi; /* they may be infinite */
} tn_tflite_bounds;

tn_tflite_bounds tn_tflite_fused_bounds(tn_ctx *c, const tn_tflite_call *op);
tn_node *tn_tflite_clip(tn_ctx *c, tn_node *x, tn_tflite_bounds bounds);
/* Applies the fused activation, which here may also be tanh. */
tn_node *tn_tflite_activate(tn_ctx *c, const tn_tflite_call *op, tn_node *x);

/* ---- Quantized tensors (quantization.c). Scales are float32, and the reference kernels do part of their arithmetic on
 * them in that type. Where a rule mixes float and double, the last bit of a multiplier depends on it. */

/* A tensor's quantization parameters. The range has its type, its zero point and its limits. */
typedef struct {
    float scale;
    tn_quantized_range range;
} tn_tflite_qparams;

/* Whether the scale is large enough to have a finite inverse, which TFLite often multiplies by. */
static inline bool tn_tflite_has_inverse(tn_tflite_qparams qparams) { return qparams.scale > 0x1p-127F; }
/* The tensor must have exactly one valid scale and zero point. */
tn_tflite_qparams tn_tflite_qparams_of(tn_ctx *c, const tn_tflite_tensor *tensor);
/* The first output's quantization, with its range narrowed to the bounds. */
tn_tflite_qparams tn_tflite_bounded_qparams(tn_ctx *c, const tn_tflite_call *op, tn_tflite_bounds bounds);
/* The nth operand of a map, less its zero point, as int32. */
tn_expr *tn_tflite_steps(tn_ctx *c, int nth, tn_tflite_qparams qparams);
/* The same for a whole tensor, whose zero points must be alike. */
tn_node *tn_tflite_centered(tn_ctx *c, tn_node *quantized, const tn_tflite_tensor *tensor);
/* Rounds a float32 to an int32, with ties away from zero. */
tn_expr *tn_tflite_round(tn_ctx *c, tn_expr *x);
/* The value that stands for 0 in a tensor, with rank 0. */
tn_node *tn_tflite_zero(tn_ctx *c, const tn_tflite_tensor *tensor);
/* Converts a quantized tensor, or a float of any type, to float32. */
tn_node *tn_tflite_dequantize(tn_ctx *c, tn_node *x, const tn_tflite_tensor *tensor);
/* The nth input as weights for a float32 input, which may be quantized: a "hybrid" operator. NULL is passed through. */
tn_node *tn_tflite_real_weights(tn_ctx *c, const tn_tflite_call *op, int nth);

/* ---- Convolutions and dense layers (gemm.c) */

typedef struct {
    int input, weights, bias; /* which of the operator's inputs. There is no bias if it is negative */
    int weights_axis;         /* the axis that has the output channels */
    bool rounds_scales;       /* with a single scale for the weights, multiplying it by the input's rounds to float32 */
    tn_tflite_bounds bounds;
    bool rounds_once; /* sums of int16 inputs are rounded once, even if there is no int64 bias to imply that */
} tn_tflite_gemm;

/* These prepare the two operands of the GEMM: their axes are moved into place, and they have the type that they are
 * multiplied in. */
tn_node *tn_tflite_input_factor(tn_ctx *c, const tn_tflite_call *op, tn_tflite_gemm of, tn_node *x);
tn_node *tn_tflite_weights_factor(tn_ctx *c, const tn_tflite_call *op, tn_tflite_gemm of, tn_ints permutation);
/* Adds the bias to sums that have their output channels along an axis, and then requantizes and clips. */
tn_node *tn_tflite_finish_gemm(tn_ctx *c, const tn_tflite_call *op, tn_tflite_gemm of, tn_node *sums, int axis);

/* ---- Functions of one quantized value (table.c) */

typedef tn_node *(*tn_tflite_function)(tn_ctx *c, const tn_tflite_call *op, tn_node *x);

/* A list of every value of an 8-bit type, ascending. */
tn_node *tn_tflite_all_quantized_values(tn_ctx *c, tn_dtype dtype);
/* Returns table[key - first] for each key. The caller keeps those in bounds. */
tn_node *tn_tflite_look_up(tn_ctx *c, tn_node *table, tn_node *keys, int64_t first);
/* Applies a function of quantized values to the first input. For 8 bits, it becomes a table when compiling. */
tn_node *tn_tflite_map_quantized(tn_ctx *c, const tn_tflite_call *op, tn_tflite_function on_quantized);
/* Applies a function of float32 values, dequantizing the first input before it and quantizing to the first output after
 * it. */
tn_node *tn_tflite_map_reals(tn_ctx *c, const tn_tflite_call *op, tn_tflite_function on_reals);
/* Applies a function to int16 values by linear interpolation between 513 points, which are computed in `precision`. */
tn_node *tn_tflite_interpolate(tn_ctx *c, const tn_tflite_call *op, tn_tflite_function on_reals, tn_node *quantized,
                               tn_tflite_qparams from, float output_scale, tn_dtype precision);

/* ---- Recurrent layers (rules/recurrent.c) */

/* The variants of the recurrent layers' rules. */
enum { TN_TFLITE_ONE_STEP, TN_TFLITE_FORWARDS, TN_TFLITE_BOTH_WAYS };

/* One direction, from [steps, batch, inputs] to [steps, batch, outputs]. */
typedef tn_node *(*tn_tflite_layer)(tn_ctx *c, const tn_tflite_call *op, tn_node *x, bool reverse);
/* In a bidirectional layer, the inputs from `auxiliary` on must be left out. */
tn_node *tn_tflite_import_sequence(tn_ctx *c, tn_tflite_call *op, tn_tflite_layer run, int auxiliary);

/* ---- Complex numbers (rules/signal.c) */

tn_expr *tn_tflite_complex(tn_ctx *c, tn_expr *real, tn_expr *imaginary);
/* Part 0 is the real one, and part 1 the imaginary one. */
tn_expr *tn_tflite_complex_part(tn_ctx *c, tn_expr *number, int nth);

#endif
