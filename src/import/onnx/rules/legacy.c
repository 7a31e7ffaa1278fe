/* Operators as they were in opsets 1 to 6. Each rule rewrites the call into its opset 7 form, and passes it to the rule
 * for that. An operator that has not changed since opset 1 has no row here. */
#include <math.h>
#include <string.h>

#include "import/onnx/scope.h"
#include "ir/print.h"

enum { MODERN_OPSET = 7 };

static tn_node *import_upgraded(tn_ctx *c, tn_onnx_call *op) {
    const tn_onnx_rule *rule = tn_onnx_find_rule(op->scope->import->model, op->node->op, MODERN_OPSET);
    if (op->opset < 6) tn_attr_ignore(op->attrs, "consumed_inputs"); /* a hint that an input's memory may be reused */
    op->variant = rule->variant;
    return rule->import(c, op);
}

static void default_float(tn_ctx *c, tn_onnx_call *op, const char *name, double value) {
    if (!tn_attr_has(op->attrs, name)) tn_attr_set(c, op->attrs, (tn_attr){name, TN_ATTR_FLOAT, .real = value});
}

static void set_int(tn_ctx *c, tn_onnx_call *op, const char *name, int64_t value) {
    tn_attr_set(c, op->attrs, (tn_attr){name, TN_ATTR_INT, .integer = value});
}

/* Appends axes of size 1 to `operand`, so that NumPy's broadcasting lines its first axis up with the given one of x. */
static tn_node *aligned_at(tn_ctx *c, tn_node *operand, const tn_node *x, int axis) {
    if (tn_static_count(c, operand) == 1) return tn_reshape(c, operand, (tn_exprs){0});
    if (axis + tn_rank(operand) > tn_rank(x))
        tn_fail(c, TN_BAD_MODEL, "its second input %s does not fit in its first %s from axis %d on",
                tn_shape_text(c, operand->shape), tn_shape_text(c, x->shape), axis);
    return tn_unsqueeze(c, operand, tn_ints_range(c, tn_rank(operand), tn_rank(x) - axis));
}

/* Without an axis, the shapes are matched from the end, which is what NumPy's rule does for every valid pair. */
static tn_node *import_broadcasting(tn_ctx *c, tn_onnx_call *op) {
    tn_node *a = op->in.v[0];
    tn_attr_ignore(op->attrs, "broadcast");
    if (tn_rank(a) == 0) tn_attr_ignore(op->attrs, "axis");
    else if (tn_attr_has(op->attrs, "axis"))
        op->in.v[1] = aligned_at(c, op->in.v[1], a, tn_attr_axis(c, op->attrs, "axis", 0, tn_rank(a)));
    return import_upgraded(c, op);
}

static tn_node *import_gemm(tn_ctx *c, tn_onnx_call *op) {
    tn_attr_ignore(op->attrs, "broadcast");
    return import_upgraded(c, op);
}

/* In these opsets, a list of slopes has one for each channel. */
static tn_node *import_prelu(tn_ctx *c, tn_onnx_call *op) {
    if (tn_rank(op->in.v[1]) == 1 && tn_rank(op->in.v[0]) > 2) op->in.v[1] = aligned_at(c, op->in.v[1], op->in.v[0], 1);
    return import_upgraded(c, op);
}

/* A node that leaves `is_test` out is taken to be for inference, as onnx.version_converter takes it. */
static tn_node *import_in_test_mode(tn_ctx *c, tn_onnx_call *op) {
    bool drops_nothing =
        tn_attr_has(op->attrs, "ratio") && op->in.len == 1 && tn_attr_float(c, op->attrs, "ratio", 0) == 0;
    if (!tn_attr_flag(c, op->attrs, "is_test", true) && !drops_nothing)
        tn_fail(c, TN_UNSUPPORTED,
                "it is in training mode (is_test is 0), which is not supported; export the model in evaluation mode");
    return import_upgraded(c, op);
}

static tn_node *import_selu(tn_ctx *c, tn_onnx_call *op) {
    default_float(c, op, "alpha", 1.6732F);
    default_float(c, op, "gamma", 1.0507F);
    return import_upgraded(c, op);
}

static tn_node *import_clip(tn_ctx *c, tn_onnx_call *op) {
    default_float(c, op, "min", -INFINITY);
    default_float(c, op, "max", INFINITY);
    return import_upgraded(c, op);
}

/* The type was given by its name. These are TensorProto.DataType's, in order from 1. */
static tn_node *import_cast(tn_ctx *c, tn_onnx_call *op) {
    const char *names = "FLOAT UINT8 INT8 UINT16 INT16 INT32 INT64 STRING BOOL FLOAT16 DOUBLE UINT32 UINT64";
    const char *given = tn_attr_string(c, op->attrs, tn_attr_require(c, op->attrs, "to"), "");
    set_int(c, op, "to", 1 + tn_choice_of(c, "to", given, names));
    return import_upgraded(c, op);
}

static tn_node *import_concat(tn_ctx *c, tn_onnx_call *op) {
    set_int(c, op, "axis", tn_attr_int(c, op->attrs, "axis", 1));
    return import_upgraded(c, op);
}

static tn_node *import_pad(tn_ctx *c, tn_onnx_call *op) {
    tn_attr_require(c, op->attrs, "paddings");
    tn_attr_set(c, op->attrs, (tn_attr){"pads", TN_ATTR_INTS, .integers = tn_attr_ints(c, op->attrs, "paddings")});
    return import_upgraded(c, op);
}

static tn_node *import_reshape(tn_ctx *c, tn_onnx_call *op) {
    tn_attr_require(c, op->attrs, "shape");
    op->in = TN_NODES(c, op->in.v[0], tn_shape_node(c, tn_exprs_from_ints(c, tn_attr_ints(c, op->attrs, "shape"))));
    return import_upgraded(c, op);
}

/* The schemas of Split and Tile gave their counts the data's own type, which is a float. */
static tn_node *as_integers(tn_ctx *c, tn_node *counts) { return tn_cast_node(c, TN_I64, counts); }

/* The sizes could be an input, as they are again from opset 13. */
static tn_node *import_split(tn_ctx *c, tn_onnx_call *op) {
    enum { SIZES_ARE_AN_INPUT = 13 };
    if (!op->in.v[1]) return import_upgraded(c, op);
    if (tn_attr_has(op->attrs, "split"))
        tn_fail(c, TN_BAD_MODEL, "it has its sizes both as an input and as an attribute");
    tn_onnx_call modern = *op;
    modern.opset = SIZES_ARE_AN_INPUT;
    modern.in = TN_NODES(c, op->in.v[0], as_integers(c, op->in.v[1]));
    return tn_onnx_find_rule(op->scope->import->model, "Split", modern.opset)->import(c, &modern);
}

static tn_node *import_tile(tn_ctx *c, tn_onnx_call *op) {
    tn_node *x = op->in.v[0];
    int axis = tn_known_axis(c, tn_onnx_known(c, op, as_integers(c, op->in.v[2]), "its axis"), tn_rank(x));
    tn_exprs repeats = tn_exprs_from_ints(c, tn_ints_filled(c, tn_rank(x), 1));
    repeats.v[axis] = tn_size_of(c, as_integers(c, op->in.v[1]), "its number of tiles");
    return tn_tile(c, x, repeats);
}

static tn_node *import_upsample(tn_ctx *c, tn_onnx_call *op) {
    /* Exporters wrote opset 7's form for a while before that opset was released. */
    if (tn_attr_has(op->attrs, "scales")) return import_upgraded(c, op);
    tn_with_rank(c, op->in.v[0], 4, 4, "its input");
    tn_attr_require(c, op->attrs, "height_scale");
    tn_attr_require(c, op->attrs, "width_scale");
    double scales[] = {1, 1, tn_attr_float(c, op->attrs, "height_scale", 1),
                       tn_attr_float(c, op->attrs, "width_scale", 1)};
    tn_floats list = {tn_copy(c, scales, sizeof scales), TN_COUNT(scales)};
    tn_attr_set(c, op->attrs, (tn_attr){"scales", TN_ATTR_FLOATS, .reals = list});
    return import_upgraded(c, op);
}

static tn_node *import_recurrent(tn_ctx *c, tn_onnx_call *op) {
    tn_attr_ignore(op->attrs, "output_sequence"); /* whether the first output could be left out */
    /* The first schema of GRU misspelled its default, which a writer may have copied. */
    if (strcmp(tn_attr_string(c, op->attrs, "direction", ""), "foward") == 0)
        tn_attr_set(c, op->attrs, (tn_attr){"direction", TN_ATTR_STRING, .bytes = {(uint8_t *)"forward", 7}});
    return import_upgraded(c, op);
}

/* An experimental operator, with which exporters made a recurrent layer's first state until ConstantOfShape came. */
static tn_node *import_constant_fill(tn_ctx *c, tn_onnx_call *op) {
    tn_node *like = op->in.v[0];
    const char *name = like ? "extra_shape" : "shape";
    bool holds_shape = tn_attr_flag(c, op->attrs, "input_as_shape", false);
    tn_exprs first = !like ? (tn_exprs){0} : holds_shape ? tn_shape_from(c, like) : like->shape;
    tn_ints rest = tn_attr_n_ints(c, op->attrs, name, tn_attr_ints(c, op->attrs, name).len, 0, 0, TN_MAX_DIM);
    tn_limit_rank(c, first.len + rest.len);
    tn_exprs shape = tn_exprs_join(c, first, tn_exprs_from_ints(c, rest));
    return tn_filled(c, tn_onnx_type(c, op, "dtype", TN_F32), shape, tn_attr_float(c, op->attrs, "value", 0));
}

const tn_onnx_rule tn_onnx_legacy_rules[] = {
    {"Abs", 1, 5, 1, 1, 1, import_upgraded},
    {"Add", 1, 6, 2, 2, 1, import_broadcasting},
    {"Affine", 1, 6, 1, 1, 1, import_upgraded},
    {"And", 1, 6, 2, 2, 1, import_broadcasting},
    {"AveragePool", 1, 6, 1, 1, 1, import_upgraded},
    {"BatchNormalization", 1, 6, 5, 5, 5, import_in_test_mode},
    {"Cast", 1, 5, 1, 1, 1, import_cast},
    {"Ceil", 1, 5, 1, 1, 1, import_upgraded},
    {"Clip", 1, 5, 1, 1, 1, import_clip},
    {"Concat", 1, 3, 1, TN_VARIADIC, 1, import_concat},
    {"ConstantFill", 1, TN_NOW, 0, 1, 1, import_constant_fill},
    {"Crop", 1, 6, 1, 1, 1, import_upgraded},
    {"Div", 1, 6, 2, 2, 1, import_broadcasting},
    {"Dropout", 1, 6, 1, 1, 2, import_in_test_mode},
    {"DynamicSlice", 1, 6, 3, 4, 1, import_upgraded},
    {"Elu", 1, 5, 1, 1, 1, import_upgraded},
    {"Equal", 1, 6, 2, 2, 1, import_broadcasting},
    {"Exp", 1, 5, 1, 1, 1, import_upgraded},
    {"Floor", 1, 5, 1, 1, 1, import_upgraded},
    {"GRU", 1, 6, 3, 6, 2, import_recurrent},
    {"Gemm", 1, 6, 2, 3, 1, import_gemm},
    {"Greater", 1, 6, 2, 2, 1, import_broadcasting},
    {"HardSigmoid", 1, 5, 1, 1, 1, import_upgraded},
    {"ImageScaler", 1, 6, 1, 1, 1, import_upgraded},
    {"InstanceNormalization", 1, 5, 3, 3, 1, import_upgraded},
    {"LSTM", 1, 6, 3, 8, 3, import_recurrent},
    {"LeakyRelu", 1, 5, 1, 1, 1, import_upgraded},
    {"Less", 1, 6, 2, 2, 1, import_broadcasting},
    {"Log", 1, 5, 1, 1, 1, import_upgraded},
    {"Max", 1, 5, 1, TN_VARIADIC, 1, import_upgraded},
    {"MaxRoiPool", 1, 6, 2, 2, 1, import_upgraded},
    {"Mean", 1, 5, 1, TN_VARIADIC, 1, import_upgraded},
    {"MeanVarianceNormalization", 1, 6, 1, 1, 1, import_upgraded},
    {"Min", 1, 5, 1, TN_VARIADIC, 1, import_upgraded},
    {"Mul", 1, 6, 2, 2, 1, import_broadcasting},
    {"Neg", 1, 5, 1, 1, 1, import_upgraded},
    {"Or", 1, 6, 2, 2, 1, import_broadcasting},
    {"PRelu", 1, 6, 2, 2, 1, import_prelu},
    {"Pad", 1, 1, 1, 1, 1, import_pad},
    {"ParametricSoftplus", 1, 6, 1, 1, 1, import_upgraded},
    {"Pow", 1, 6, 2, 2, 1, import_broadcasting},
    {"RNN", 1, 6, 3, 6, 2, import_recurrent},
    {"Reciprocal", 1, 5, 1, 1, 1, import_upgraded},
    {"Relu", 1, 5, 1, 1, 1, import_upgraded},
    {"Reshape", 1, 4, 1, 1, 1, import_reshape},
    {"Scale", 1, 6, 1, 1, 1, import_upgraded},
    {"ScaledTanh", 1, 6, 1, 1, 1, import_upgraded},
    {"Selu", 1, 5, 1, 1, 1, import_selu},
    {"Sigmoid", 1, 5, 1, 1, 1, import_upgraded},
    {"Split", 1, 1, 1, 2, TN_VARIADIC, import_split},
    {"Sqrt", 1, 5, 1, 1, 1, import_upgraded},
    {"Sub", 1, 6, 2, 2, 1, import_broadcasting},
    {"Sum", 1, 5, 1, TN_VARIADIC, 1, import_upgraded},
    {"Tanh", 1, 5, 1, 1, 1, import_upgraded},
    {"ThresholdedRelu", 1, 6, 1, 1, 1, import_upgraded},
    {"Tile", 1, 5, 3, 3, 1, import_tile},
    {"TopK", 1, 6, 1, 1, 2, import_upgraded},
    {"Upsample", 1, 6, 1, 1, 1, import_upsample},
    {"Xor", 1, 6, 2, 2, 1, import_broadcasting},
    {0},
};
