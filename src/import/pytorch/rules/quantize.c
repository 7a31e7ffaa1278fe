/* The quantize and dequantize operators of PyTorch and of torchao. */
#include "ops/quant/quantize.h"

#include "import/pytorch/rule.h"

/* Which elements share a scale. */
enum { PER_TENSOR, PER_CHANNEL, PER_TOKEN, PER_GROUP, PER_BLOCK };

static tn_ints block_of(tn_ctx *c, tn_pt_call *op, const tn_node *x) {
    if (op->variant == PER_BLOCK) {
        tn_exprs sizes = tn_pt_shape(c, op, "block_size");
        tn_ints block = {0};
        if (sizes.len != tn_rank(x))
            tn_fail(c, TN_BAD_MODEL, "its blocks have %d axes, but its input %d", sizes.len, tn_rank(x));
        TN_EACH (size, sizes) TN_PUSH(c, block, tn_is_const(size) && size != x->shape.v[size_at] ? size->lo : 0);
        return block;
    }
    tn_ints block = tn_ints_filled(c, tn_rank(x), op->variant >= PER_TOKEN);
    if (op->variant == PER_CHANNEL) block.v[tn_attr_axis(c, op->attrs, "axis", 0, tn_rank(x))] = 1;
    if (op->variant >= PER_TOKEN)
        block.v[tn_last_axis(c, x)] =
            op->variant == PER_GROUP ? tn_attr_int_in(c, op->attrs, "group_size", 128, 1, TN_MAX_DIM) : 0;
    return block;
}

/* How many blocks each axis has. A block's size is 0 if it takes the whole axis. */
static tn_exprs count_blocks(tn_ctx *c, const tn_node *x, tn_ints block) {
    tn_exprs counts = {0};
    TN_EACH (size, block)
        TN_PUSH(c, counts, size ? tn_div_up(c, x->shape.v[size_at], tn_index(c, size)) : tn_index(c, 1));
    return counts;
}

/* Returns a scale or a zero point, made to broadcast against the input, or NULL if there is none. */
static tn_node *spread(tn_ctx *c, tn_pt_call *op, const char *names, tn_dtype dtype) {
    tn_ints block = block_of(c, op, op->self);
    tn_node *values = tn_pt_optional(c, op, tn_pt_either(c, op, names), dtype);
    if (!values || tn_static_count(c, values) == 0) return NULL;
    if (tn_static_count(c, values) == 1) return tn_as_scalar(c, values, "its scale");
    values = tn_reshape(c, values, count_blocks(c, op->self, block));
    TN_EACH (size, block) {
        tn_node whole = {.shape = tn_exprs_with(c, values->shape, size_at, op->self->shape.v[size_at])};
        if (size > 1) values = tn_per_block(c, values, &whole, size_at, size, "its scales");
    }
    return values;
}

static tn_node *scale_of(tn_ctx *c, tn_pt_call *op, tn_dtype dtype) {
    tn_node *scale = spread(c, op, "scale scales", dtype);
    if (!scale) tn_fail_missing_attr(c, "scale");
    return scale;
}

/* A Python float is inverted before it is rounded to float32, and a tensor in its own type. */
static tn_node *inverse_scale(tn_ctx *c, tn_pt_call *op, bool is_fake) {
    const tn_pt_operand *given = tn_pt_find(c, op, tn_pt_either(c, op, "scale scales"));
    tn_dtype dtype = is_fake ? TN_F32 : given && given->tensor ? given->tensor->dtype : TN_F64;
    tn_node *scale = tn_floating(c, scale_of(c, op, dtype), "its scale");
    return tn_cast_node(c, TN_F32, tn_map2(c, TN_DIV, tn_scalar(c, dtype, 1), scale));
}

static tn_expr *operand_for(tn_ctx *c, tn_nodes *in, tn_node *n) {
    if (!tn_rank(n) && tn_sole_constant(c, n)) return tn_sole_constant(c, n);
    TN_PUSH(c, *in, n);
    return tn_operand(c, in->len - 1, n->dtype);
}

/* PyTorch multiplies by the inverse. Dividing would round other ties, and symmetric weights lie on those. */
static tn_node *quantized(tn_ctx *c, tn_pt_call *op, tn_dtype dtype, bool is_fake) {
    tn_nodes in = {0};
    tn_expr *x = operand_for(c, &in, tn_cast_node(c, TN_F32, op->self));
    x = tn_mul(c, x, operand_for(c, &in, inverse_scale(c, op, is_fake)));
    tn_expr *zero = operand_for(c, &in, spread(c, op, "zero_point zero_points", TN_F32) ?: tn_scalar(c, TN_F32, 0));
    bool rounds_last = op->variant == PER_TOKEN || op->variant == PER_GROUP;
    x = rounds_last ? tn_unary(c, TN_ROUND, tn_add(c, x, zero)) : tn_add(c, tn_unary(c, TN_ROUND, x), zero);
    if (!tn_is_integer(dtype))
        tn_fail(c, TN_UNSUPPORTED, "it quantizes to %s; quantize to an integer type", tn_dtypes[dtype].name);
    int64_t lo = tn_attr_int(c, op->attrs, "quant_min", tn_lowest(dtype).i),
            hi = tn_attr_int(c, op->attrs, "quant_max", tn_highest(dtype).i);
    if (lo > tn_lowest(dtype).i || hi < tn_highest(dtype).i)
        x = tn_clamp(c, x, tn_like(c, x, (double)lo), tn_like(c, x, (double)hi));
    return tn_map_node(c, in, tn_cast(c, dtype, x));
}

static tn_node *import_quantize(tn_ctx *c, tn_pt_call *op) {
    tn_attr_ignore(op->attrs, "output_dtype");
    return quantized(c, op, op->dtype, false);
}

static tn_node *dequantized(tn_ctx *c, tn_pt_call *op, tn_node *x) {
    tn_attr_ignore(op->attrs, "quant_min quant_max out_dtype output_dtype input_dtype");
    const tn_pt_operand *zero = tn_pt_find(c, op, tn_pt_either(c, op, "zero_point zero_points"));
    if (zero && zero->tensor && tn_is_float(zero->tensor->dtype) && op->variant != PER_TOKEN)
        x = tn_cast_node(c, TN_F32, x);
    return tn_dequantize(
        c, x, (tn_quantization){scale_of(c, op, TN_F32), spread(c, op, "zero_point zero_points", x->dtype)}, op->wide);
}

static tn_node *import_dequantize(tn_ctx *c, tn_pt_call *op) { return dequantized(c, op, op->self); }

static tn_node *import_fake_quantize(tn_ctx *c, tn_pt_call *op) {
    int64_t lo = tn_attr_int(c, op->attrs, "quant_min", 0), hi = tn_attr_int(c, op->attrs, "quant_max", 0);
    tn_dtype dtype = lo >= 0 && hi <= UINT8_MAX ? TN_U8 : lo >= INT8_MIN && hi <= INT8_MAX ? TN_I8 : TN_I32;
    return dequantized(c, op, quantized(c, op, dtype, true));
}

/* ---- Dynamic quantization */

static tn_node *extreme_of_blocks(tn_ctx *c, tn_opcode which, tn_node *x, tn_ints block) {
    tn_exprs counts = count_blocks(c, x, block), shape = {0};
    tn_ints inner = {0};
    TN_EACH (size, block) {
        if (size) TN_PUSH(c, shape, counts.v[size_at]);
        if (size != 1) TN_PUSH(c, inner, shape.len);
        if (size != 1) TN_PUSH(c, shape, size ? tn_index(c, size) : x->shape.v[size_at]);
    }
    return tn_reshape(c, tn_reduce(c, which, tn_reshape(c, x, shape), inner), counts);
}

enum { ASYMMETRIC, SYMMETRIC, UNCLIPPED };

static tn_node *import_choose(tn_ctx *c, tn_pt_call *op) {
    tn_attr_ignore(op->attrs, "target_dtype scale_dtype zero_point_dtype");
    int mapping = tn_attr_choice(c, op->attrs, "mapping_type", "ASYMMETRIC SYMMETRIC SYMMETRIC_NO_CLIPPING_ERR");
    const tn_pt_operand *target = tn_pt_find(c, op, "target_dtype");
    tn_dtype dtype = target ? tn_pt_dtype(c, target->arg->number.i) : TN_I8;
    double lo = (double)tn_attr_int(c, op->attrs, "quant_min", tn_lowest(dtype).i);
    double hi = (double)tn_attr_int(c, op->attrs, "quant_max", tn_highest(dtype).i);
    tn_node *x = tn_floating(c, op->self, "its input");
    tn_ints block = block_of(c, op, x), reduced = {0};
    tn_nodes ends = TN_NODES(c, extreme_of_blocks(c, TN_MINIMUM, x, block), extreme_of_blocks(c, TN_MAXIMUM, x, block));
    tn_expr *zero = tn_int(c, x->dtype, 0), *low = tn_min(c, zero, tn_operand(c, 0, x->dtype)),
            *high = tn_max(c, zero, tn_operand(c, 1, x->dtype));
    tn_expr *scale = tn_div(c, tn_sub(c, high, low), tn_like(c, zero, hi - lo));
    if (mapping == SYMMETRIC)
        scale = tn_div(c, tn_max(c, tn_unary(c, TN_NEG, low), high), tn_like(c, zero, (hi - lo) / 2));
    if (mapping == UNCLIPPED)
        scale = tn_max(c, tn_div(c, low, tn_like(c, zero, lo)), tn_div(c, high, tn_like(c, zero, hi)));
    double precision = 1.0 / (double)(INT64_C(1) << tn_dtypes[x->dtype].mantissa_bits);
    scale = tn_max(c, tn_like(c, zero, tn_attr_float(c, op->attrs, "eps", precision)), scale);
    tn_expr *point = tn_sub(c, tn_like(c, zero, lo), tn_unary(c, TN_ROUND, tn_div(c, low, scale)));
    point = mapping ? tn_like(c, zero, (double)(int64_t)((hi + lo + 1) / 2))
                    : tn_clamp(c, point, tn_like(c, zero, lo), tn_like(c, zero, hi));
    bool keeps_axes = tn_attr_flag(c, op->attrs, "keepdim", false);
    TN_EACH (size, block)
        if (!size && !keeps_axes && !tn_is_int(x->shape.v[size_at], 1)) TN_PUSH(c, reduced, size_at);
    op->out = TN_NODES(c, tn_map_node(c, ends, scale), tn_map_node(c, ends, point));
    TN_EACH_POINTER (result, op->out)
        *result = op->variant == PER_TENSOR ? tn_flattened(c, *result) : tn_squeeze(c, *result, reduced);
    return NULL;
}

const tn_pt_rule tn_pt_quantize_rules[] = {
    {"quantized_decomposed.quantize_per_tensor", import_quantize, TN_PT_OF_TENSOR, PER_TENSOR},
    {"quantized_decomposed.quantize_per_channel", import_quantize, TN_PT_OF_TENSOR, PER_CHANNEL},
    {"quantized_decomposed.quantize_per_token", import_quantize, TN_PT_OF_TENSOR, PER_TOKEN},
    {"quantized_decomposed.quantize_per_channel_group", import_quantize, TN_PT_OF_TENSOR, PER_GROUP},
    {"torchao.quantize_affine", import_quantize, TN_PT_OF_TENSOR, PER_BLOCK},
    {"quantized_decomposed.dequantize_per_tensor", import_dequantize, TN_PT_OF_TENSOR, PER_TENSOR},
    {"quantized_decomposed.dequantize_per_channel", import_dequantize, TN_PT_OF_TENSOR, PER_CHANNEL},
    {"quantized_decomposed.dequantize_per_token", import_dequantize, TN_PT_OF_TENSOR, PER_TOKEN},
    {"quantized_decomposed.dequantize_per_channel_group", import_dequantize, TN_PT_OF_TENSOR, PER_GROUP},
    {"torchao.dequantize_affine", import_dequantize, TN_PT_OF_TENSOR, PER_BLOCK},
    {"fake_quantize_per_tensor_affine fake_quantize_per_tensor_affine_cachemask", import_fake_quantize, TN_PT_OF_TENSOR,
     PER_TENSOR},
    {"fake_quantize_per_channel_affine fake_quantize_per_channel_affine_cachemask", import_fake_quantize,
     TN_PT_OF_TENSOR, PER_CHANNEL},
    {"quantized_decomposed.choose_qparams", import_choose, TN_PT_OF_TENSOR, PER_TENSOR},
    {"torchao.choose_qparams_affine", import_choose, TN_PT_OF_TENSOR, PER_BLOCK},
    {0},
};
