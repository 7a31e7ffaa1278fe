/* Quantization, and matmuls and convolutions of quantized tensors. */
#include "ops/quant/quantize.h"

#include "import/onnx/rule.h"
#include "ops/nn/sliding.h"

static tn_quantization read_quantization(tn_ctx *c, tn_onnx_call *op) {
    tn_node *x = op->in.v[0], *scale = op->in.v[1], *zero_point = op->in.v[2];
    int64_t axis = tn_attr_int(c, op->attrs, "axis", 1),
            block = tn_attr_int_in(c, op->attrs, "block_size", 0, 0, TN_MAX_DIM);
    if (block == 0 || tn_static_count(c, scale) == 1)
        return (tn_quantization){tn_per_axis(c, scale, x, axis, "its scale"),
                                 tn_per_axis(c, zero_point, x, axis, "its zero point")};
    int along = tn_axis(c, axis, tn_rank(x));
    return (tn_quantization){tn_per_block(c, scale, x, along, block, "its scale"),
                             tn_per_block(c, zero_point, x, along, block, "its zero point")};
}

static tn_node *import_quantize(tn_ctx *c, tn_onnx_call *op) {
    tn_quantization by = read_quantization(c, op);
    by.scale = tn_cast_node(c, tn_onnx_type(c, op, "precision", by.scale->dtype), by.scale);
    tn_dtype dtype = tn_onnx_type(c, op, "output_dtype", by.zero_point ? by.zero_point->dtype : TN_U8);
    return tn_quantize(c, op->in.v[0], by, dtype, tn_attr_flag(c, op->attrs, "saturate", true));
}

static tn_node *import_dequantize(tn_ctx *c, tn_onnx_call *op) {
    tn_quantization by = read_quantization(c, op);
    return tn_dequantize(c, op->in.v[0], by, tn_onnx_type(c, op, "output_dtype", by.scale->dtype));
}

static tn_node *import_dynamic_quantize(tn_ctx *c, tn_onnx_call *op) {
    tn_quantization by = tn_fit_quantization(c, op->in.v[0]);
    tn_onnx_set_output(op, 1, by.scale);
    tn_onnx_set_output(op, 2, by.zero_point);
    return tn_quantize(c, op->in.v[0], by, TN_U8, true);
}

enum { ROWS = -2, COLUMNS = -1 };

/* A scale or zero point for each row or each column of a matrix, or with more axes, of each matrix. */
static tn_node *per_line(tn_ctx *c, tn_node *values, const tn_node *matrix, int lines, const char *noun) {
    if (!values || tn_static_count(c, values) == 1) return tn_as_scalar(c, values, noun);
    if (tn_rank(matrix) == 1 && tn_static_count(c, values) < 0) return tn_as_scalar(c, values, noun);
    tn_require_axes(c, matrix, 2, "an input that is quantized by rows or columns");
    if (tn_rank(values) == 1) return tn_per_axis(c, values, matrix, lines, noun);
    int summed = tn_rank(matrix) + (lines == ROWS ? COLUMNS : ROWS);
    return tn_conform(c, values, tn_exprs_with(c, matrix->shape, summed, tn_index(c, 1)), noun);
}

static tn_node *integer_matmul(tn_ctx *c, tn_node *a, tn_node *a_zero, tn_node *b, tn_node *b_zero) {
    a = tn_subtract_zero_point(c, a, per_line(c, a_zero, a, ROWS, "its first zero point"));
    b = tn_subtract_zero_point(c, b, per_line(c, b_zero, b, COLUMNS, "its second zero point"));
    return tn_matmul(c, a, b);
}

static tn_node *import_matmul_integer(tn_ctx *c, tn_onnx_call *op) {
    return integer_matmul(c, op->in.v[0], op->in.v[2], op->in.v[1], op->in.v[3]);
}

/* The inputs of QLinearMatMul and QLinearConv. */
enum { A, A_SCALE, A_ZERO, B, B_SCALE, B_ZERO, Y_SCALE, Y_ZERO, BIAS };

static tn_quantization output_quantization(tn_ctx *c, const tn_onnx_call *op) {
    return (tn_quantization){tn_as_scalar(c, op->in.v[Y_SCALE], "its output's scale"),
                             tn_as_scalar(c, op->in.v[Y_ZERO], "its output's zero point")};
}

/* The result of a matmul with a vector lacks the axis that the other operand's scales have only for broadcasting. */
static tn_node *without_axis(tn_ctx *c, tn_node *scales, int from_end) {
    int axis = tn_rank(scales) + from_end;
    return axis < 0 ? scales : tn_slice_at(c, scales, axis, tn_index(c, 0));
}

static tn_node *import_qlinear_matmul(tn_ctx *c, tn_onnx_call *op) {
    tn_node **in = op->in.v, *sums = integer_matmul(c, in[A], in[A_ZERO], in[B], in[B_ZERO]);
    tn_node *a_scale = per_line(c, in[A_SCALE], in[A], ROWS, "its first scale");
    tn_node *b_scale = per_line(c, in[B_SCALE], in[B], COLUMNS, "its second scale");
    if (tn_rank(in[B]) == 1) a_scale = without_axis(c, a_scale, COLUMNS);
    if (tn_rank(in[A]) == 1) b_scale = without_axis(c, b_scale, ROWS);
    return tn_requantize(c, sums, a_scale, b_scale, output_quantization(c, op));
}

/* Padding stands for the real number zero, so it comes after the zero point is taken away. */
static tn_node *integer_conv(tn_ctx *c, tn_onnx_call *op, tn_node *x, tn_node *x_zero, tn_node *w, tn_node *w_zero) {
    tn_window window = tn_onnx_window(c, op, x, w);
    x = tn_subtract_zero_point(c, x, tn_as_scalar(c, x_zero, "its input's zero point"));
    w = tn_subtract_zero_point(c, w, tn_per_axis(c, w_zero, w, 0, "its weights' zero point"));
    return tn_conv(c, x, w, window, tn_attr_int(c, op->attrs, "group", 1));
}

static tn_node *import_conv_integer(tn_ctx *c, tn_onnx_call *op) {
    return integer_conv(c, op, op->in.v[0], op->in.v[2], op->in.v[1], op->in.v[3]);
}

static tn_node *import_qlinear_conv(tn_ctx *c, tn_onnx_call *op) {
    tn_node **in = op->in.v, *sums = integer_conv(c, op, in[A], in[A_ZERO], in[B], in[B_ZERO]);
    if (in[BIAS]) sums = tn_map2(c, TN_ADD, sums, tn_per_channel(c, in[BIAS], sums));
    tn_node *x_scale = tn_as_scalar(c, in[A_SCALE], "its input's scale");
    tn_node *w_scale = tn_per_axis(c, in[B_SCALE], sums, 1, "its weights' scale");
    return tn_requantize(c, sums, x_scale, w_scale, output_quantization(c, op));
}

const tn_onnx_rule tn_onnx_quantize_rules[] = {
    {"ConvInteger", 10, TN_NOW, 2, 4, 1, import_conv_integer},
    {"DequantizeLinear", 10, TN_NOW, 2, 3, 1, import_dequantize},
    {"DynamicQuantizeLinear", 11, TN_NOW, 1, 1, 3, import_dynamic_quantize},
    {"MatMulInteger", 10, TN_NOW, 2, 4, 1, import_matmul_integer},
    {"QLinearConv", 10, TN_NOW, 8, 9, 1, import_qlinear_conv},
    {"QLinearMatMul", 10, TN_NOW, 8, 8, 1, import_qlinear_matmul},
    {"QuantizeLinear", 10, TN_NOW, 2, 3, 1, import_quantize},
    {0},
};
