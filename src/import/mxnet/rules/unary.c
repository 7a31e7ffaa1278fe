/* Functions of one element, activations and casts. */
#include <math.h>

#include "import/mxnet/rule.h"
#include "ops/core/cast.h"
#include "ops/core/formulas.h"
#include "ops/nn/activation.h"

enum {
    LOG2 = TN_OPCODE_COUNT,
    LOG10,
    SQUARE,
    RSQRT,
    CBRT,
    RCBRT,
    ROUND_AWAY,
    ROUND_DOWN,
    TRUNCATE,
    DEGREES,
    RADIANS,
    IS_ZERO
};

static tn_expr *with_sign_of(tn_ctx *c, tn_expr *x, tn_expr *magnitude) {
    return tn_select(c, tn_lt(c, x, tn_like(c, x, 0)), tn_unary(c, TN_NEG, magnitude), magnitude);
}

/* Rounds to the nearest integer, with ties down. Adding a half first would round twice. */
static tn_expr *nearest_or_below(tn_ctx *c, tn_expr *x) {
    tn_expr *below = tn_unary(c, TN_FLOOR, x);
    return tn_select(c, tn_lt(c, tn_like(c, x, 0.5), tn_sub(c, x, below)), tn_unary(c, TN_CEIL, x), below);
}

static tn_expr *formula(tn_ctx *c, int kind, tn_expr *x) {
    tn_expr *one = tn_like(c, x, 1);
    switch (kind) {
    case LOG2: return tn_scaled(c, tn_unary(c, TN_LOG, x), M_LOG2E);
    case LOG10: return tn_scaled(c, tn_unary(c, TN_LOG, x), M_LOG10E);
    case SQUARE: return tn_mul(c, x, x);
    case RSQRT: return tn_div(c, one, tn_unary(c, TN_SQRT, x));
    case CBRT: return with_sign_of(c, x, tn_binary(c, TN_POW, tn_unary(c, TN_ABS, x), tn_like(c, x, 1.0 / 3)));
    case RCBRT: return tn_div(c, one, formula(c, CBRT, x));
    case ROUND_AWAY: return tn_round_away(c, x);
    case ROUND_DOWN: return nearest_or_below(c, x);
    case TRUNCATE: return tn_truncate(c, x);
    case DEGREES: return tn_scaled(c, x, 180 / M_PI);
    case RADIANS: return tn_scaled(c, x, M_PI / 180);
    case IS_ZERO: return tn_cast(c, x->dtype, tn_eq(c, x, tn_like(c, x, 0)));
    default: return tn_unary(c, (tn_opcode)kind, x);
    }
}

static tn_node *import_function(tn_ctx *c, tn_mx_call *op) {
    int kind = op->variant;
    bool takes_integers = kind == TN_ABS || kind == TN_NEG || kind == SQUARE || kind == IS_ZERO;
    tn_node *x = takes_integers ? op->in.v[0] : tn_mx_real_input(c, op, 0);
    return tn_mx_narrowed(c, op, tn_map_node(c, TN_NODES(c, x), formula(c, kind, tn_operand(c, 0, x->dtype))));
}

static tn_node *import_plain_activation(tn_ctx *c, tn_mx_call *op) {
    return tn_activate(c, (tn_activation)op->variant, op->in.v[0], 0, 0);
}

static tn_node *import_activation(tn_ctx *c, tn_mx_call *op) {
    static const tn_activation kinds[] = {TN_RELU, TN_SOFTPLUS, TN_SOFTSIGN, TN_MISH};
    int kind = tn_attr_choice(c, op->attrs, tn_attr_require(c, op->attrs, "act_type"),
                              "relu softrelu softsign mish sigmoid tanh");
    if (kind < TN_COUNT(kinds)) return tn_activate(c, kinds[kind], op->in.v[0], 0, 0);
    return tn_mx_narrowed(c, op,
                          tn_map1(c, kind == TN_COUNT(kinds) ? TN_SIGMOID : TN_TANH, tn_mx_real_input(c, op, 0)));
}

/* The slopes line up with the channels, or with the batch and the channels. */
static tn_node *learned_relu(tn_ctx *c, tn_node *x, tn_node *slopes) {
    tn_require_same_type(c, x, slopes);
    tn_exprs shape = tn_exprs_of(c, slopes->shape.v, tn_rank(slopes));
    for (int axis = 2; axis < tn_rank(x); axis++) TN_PUSH(c, shape, tn_index(c, 1));
    slopes = tn_reshape(c, slopes, shape);
    tn_require_stretches(c, slopes, x->shape, "its slopes");
    return tn_prelu(c, x, slopes);
}

static tn_node *import_leaky_relu(tn_ctx *c, tn_mx_call *op) {
    enum { LEAKY, ELU, SELU, GELU, PRELU, RRELU };
    tn_node *x = op->in.v[0];
    int kind = tn_attr_choice(c, op->attrs, "act_type", "leaky elu selu gelu prelu rrelu");
    double slope = tn_attr_float(c, op->attrs, "slope", 0.25);
    double middle =
        (tn_attr_float(c, op->attrs, "lower_bound", 0.125) + tn_attr_float(c, op->attrs, "upper_bound", 0.334)) / 2;
    tn_mx_expect_inputs(c, op, kind == PRELU ? 2 : 1);
    switch (kind) {
    case ELU: return tn_activate(c, TN_ELU, x, slope, 0);
    case SELU: return tn_activate(c, TN_SELU, x, 1.6732632423543772, 1.0507009873554805);
    case GELU: return tn_mx_narrowed(c, op, tn_map1(c, TN_GELU, tn_mx_real_input(c, op, 0)));
    case PRELU: return learned_relu(c, x, op->in.v[1]);
    default: return tn_activate(c, TN_LEAKY_RELU, x, kind == RRELU ? middle : slope, 0);
    }
}

static tn_node *import_hard_sigmoid(tn_ctx *c, tn_mx_call *op) {
    return tn_activate(c, TN_HARD_SIGMOID, op->in.v[0], tn_attr_float(c, op->attrs, "alpha", 0.2),
                       tn_attr_float(c, op->attrs, "beta", 0.5));
}

static tn_node *import_clip(tn_ctx *c, tn_mx_call *op) {
    tn_node *x = op->in.v[0],
            *lo = tn_scalar(c, x->dtype, tn_attr_float(c, op->attrs, tn_attr_require(c, op->attrs, "a_min"), 0));
    return tn_clip(c, x, lo,
                   tn_scalar(c, x->dtype, tn_attr_float(c, op->attrs, tn_attr_require(c, op->attrs, "a_max"), 0)));
}

static tn_node *import_smooth_l1(tn_ctx *c, tn_mx_call *op) {
    double sigma = tn_attr_float(c, op->attrs, "scalar", 1), curvature = sigma * sigma;
    tn_node *in = tn_mx_real_input(c, op, 0);
    tn_expr *x = tn_operand(c, 0, in->dtype), *size = tn_unary(c, TN_ABS, x);
    tn_expr *value =
        tn_select(c, tn_lt(c, tn_like(c, x, 1 / curvature), size), tn_sub(c, size, tn_like(c, x, 0.5 / curvature)),
                  tn_scaled(c, tn_mul(c, x, x), curvature / 2));
    return tn_mx_narrowed(c, op, tn_map_node(c, TN_NODES(c, in), value));
}

static tn_node *import_div_sqrt_dim(tn_ctx *c, tn_mx_call *op) {
    tn_node *x = tn_mx_real_input(c, op, 0);
    tn_node *root = tn_map1(c, TN_SQRT, tn_scalar_of(c, x->dtype, x->shape.v[tn_last_axis(c, x)]));
    return tn_mx_narrowed(c, op, tn_map2(c, TN_DIV, x, root));
}

static tn_node *import_cast(tn_ctx *c, tn_mx_call *op) {
    return tn_explicit_cast(c, tn_mx_type(c, op, tn_attr_require(c, op->attrs, "dtype"), TN_F32), op->in.v[0]);
}

/* Mixed precision casts only what is a float already. */
static tn_node *import_float_cast(tn_ctx *c, tn_mx_call *op) {
    tn_node *cast = import_cast(c, op);
    return tn_is_float(op->in.v[0]->dtype) ? cast : op->in.v[0];
}

static tn_node *import_multicast(tn_ctx *c, tn_mx_call *op) {
    tn_mx_expect_inputs(c, op, (int)tn_mx_count(c, op, "num_outputs"));
    int sign = tn_attr_flag(c, op->attrs, "cast_narrow", false) ? -1 : 1;
    tn_dtype dtype = op->in.v[0]->dtype;
    TN_EACH (x, op->in) {
        tn_as_reals(c, x, "its inputs");
        if (sign * tn_dtypes[x->dtype].bits > sign * tn_dtypes[dtype].bits) dtype = x->dtype;
    }
    TN_EACH (x, op->in) TN_PUSH(c, op->out, tn_explicit_cast(c, dtype, x));
    return NULL;
}

/* These differ from a copy only in training, or in how the result is stored. */
static tn_node *import_identity(tn_ctx *c, tn_mx_call *op) {
    (void)c;
    tn_attr_ignore(op->attrs,
                   "grad_scale valid_thresh normalization margin regularization_coefficient use_linear scalar stype");
    return op->in.v[0];
}

static tn_node *import_logistic_output(tn_ctx *c, tn_mx_call *op) {
    tn_attr_ignore(op->attrs, "grad_scale");
    return import_function(c, op);
}

/* The input is [height, width, channels], perhaps with a batch axis in front. */
static tn_node *import_to_tensor(tn_ctx *c, tn_mx_call *op) {
    tn_node *x = tn_cast_node(c, TN_F32, op->in.v[0]);
    tn_require_axes(c, x, 3, "its input");
    return tn_move_axis(c, tn_map2(c, TN_DIV, x, tn_scalar(c, TN_F32, 255)), tn_rank(x) - 1, tn_rank(x) - 3);
}

static tn_node *by_colour(tn_ctx *c, tn_mx_call *op, const char *name, double otherwise, const tn_node *x) {
    tn_floats given = tn_attr_floats(c, op->attrs, name);
    if (given.len == 0) return tn_scalar(c, x->dtype, otherwise);
    tn_node *values = tn_unsqueeze(c, tn_list_of_reals(c, x->dtype, given.v, given.len), TN_INTS(c, 1, 2));
    tn_require_stretches(c, values, x->shape, tn_format(c, "its '%s'", name));
    return values;
}

static tn_node *import_normalize(tn_ctx *c, tn_mx_call *op) {
    tn_node *x = tn_mx_real_input(c, op, 0), *centred = tn_map2(c, TN_SUB, x, by_colour(c, op, "mean", 0, x));
    return tn_mx_narrowed(c, op, tn_map2(c, TN_DIV, centred, by_colour(c, op, "std", 1, x)));
}

static bool has_several_casts(const tn_mx_node *node) { return node->inputs.len > 1; }

#define FUNCTION(names, kind)                                                                                          \
    { names, 1, 1, import_function, kind, TN_MX_KEEPS_SHAPE }

const tn_mx_rule tn_mx_unary_rules[] = {
    FUNCTION("abs _npi_absolute", TN_ABS),
    FUNCTION("arccos _npi_arccos", TN_ACOS),
    FUNCTION("arccosh _npi_arccosh", TN_ACOSH),
    FUNCTION("arcsin _npi_arcsin", TN_ASIN),
    FUNCTION("arcsinh _npi_arcsinh", TN_ASINH),
    FUNCTION("arctan _npi_arctan", TN_ATAN),
    FUNCTION("arctanh _npi_arctanh", TN_ATANH),
    FUNCTION("cbrt _npi_cbrt", CBRT),
    FUNCTION("ceil _npi_ceil", TN_CEIL),
    FUNCTION("cos _npi_cos", TN_COS),
    FUNCTION("cosh _npi_cosh", TN_COSH),
    FUNCTION("degrees _npi_degrees", DEGREES),
    FUNCTION("erf", TN_ERF),
    FUNCTION("exp _npi_exp", TN_EXP),
    FUNCTION("expm1 _npi_expm1", TN_EXPM1),
    FUNCTION("fix trunc _npi_fix _npi_trunc", TRUNCATE),
    FUNCTION("floor _npi_floor", TN_FLOOR),
    FUNCTION("log _npi_log", TN_LOG),
    FUNCTION("log10 _npi_log10", LOG10),
    FUNCTION("log1p _npi_log1p", TN_LOG1P),
    FUNCTION("log2 _npi_log2", LOG2),
    FUNCTION("logical_not", IS_ZERO),
    FUNCTION("negative _npi_negative", TN_NEG),
    FUNCTION("radians _npi_radians", RADIANS),
    FUNCTION("rcbrt", RCBRT),
    FUNCTION("rint", ROUND_DOWN),
    FUNCTION("round _contrib_round_ste", ROUND_AWAY),
    FUNCTION("rsqrt", RSQRT),
    FUNCTION("sigmoid _npx_sigmoid", TN_SIGMOID),
    FUNCTION("sin _npi_sin", TN_SIN),
    FUNCTION("sinh _npi_sinh", TN_SINH),
    FUNCTION("sqrt _npi_sqrt", TN_SQRT),
    FUNCTION("square _npi_square", SQUARE),
    FUNCTION("tan _npi_tan", TN_TAN),
    FUNCTION("tanh _npi_tanh", TN_TANH),
    {"Activation", 1, 1, import_activation, .traits = TN_MX_KEEPS_SHAPE},
    {"Cast", 1, 1, import_cast},
    {"LeakyReLU", 1, 2, import_leaky_relu, .traits = TN_MX_KEEPS_SHAPE | TN_MX_HAS_WEIGHTS},
    {"LinearRegressionOutput MAERegressionOutput SVMOutput", 1, 1, import_identity, .traits = TN_MX_HAS_LABEL},
    {"LogisticRegressionOutput", 1, 1, import_logistic_output, TN_SIGMOID, TN_MX_HAS_LABEL},
    {"_contrib_div_sqrt_dim", 1, 1, import_div_sqrt_dim},
    {"_copy identity _np_copy _npi_copy BlockGrad MakeLoss cast_storage _contrib_gradientmultiplier", 1, 1,
     import_identity, .traits = TN_MX_KEEPS_SHAPE},
    {"_image_normalize", 1, 1, import_normalize, .traits = TN_MX_KEEPS_SHAPE},
    {"_image_to_tensor", 1, 1, import_to_tensor},
    {"amp_cast", 1, 1, import_float_cast},
    {"amp_multicast", 1, TN_VARIADIC, import_multicast, .has_several = has_several_casts},
    {"clip", 1, 1, import_clip, .traits = TN_MX_KEEPS_SHAPE},
    {"hard_sigmoid", 1, 1, import_hard_sigmoid},
    {"make_loss", 1, 1, import_identity, .outputs = "loss"},
    {"reciprocal _npi_reciprocal", 1, 1, import_plain_activation, TN_RECIPROCAL},
    {"relu _npx_relu", 1, 1, import_plain_activation, TN_RELU, TN_MX_KEEPS_SHAPE},
    {"sign _npi_sign _contrib_sign_ste", 1, 1, import_plain_activation, TN_SIGN},
    {"smooth_l1", 1, 1, import_smooth_l1},
    {"softsign", 1, 1, import_plain_activation, TN_SOFTSIGN},
    {0},
};
