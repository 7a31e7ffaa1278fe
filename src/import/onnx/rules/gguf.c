/* DequantizePacked: weights in GGUF's block formats. An element is a scale times a quantized value, perhaps plus an
 * offset. All three are cut from the bytes of its block. */
#include <math.h>
#include <string.h>

#include "import/onnx/rule.h"

/* Small integers that are stored in bit planes. The low bits of `run` bytes hold the first `run` integers, the next
 * bits of those bytes hold the next `run`, and so on. */
typedef struct {
    int offset, bits, run;
} planes;

/* An integer that is stored in two parts, as low + (high << low.bits) - bias. A whole byte is signed. */
typedef struct {
    planes low, high;
    int bias;
} numbers;

typedef struct block block;

typedef struct {
    const char *name;
    int elements, bytes;
    tn_expr *(*decode)(tn_ctx *c, const block *b);
    int scale_at; /* where the block's scale is */
    numbers quantized;
    const int8_t *levels; /* what the 16 quantized values stand for, if not for themselves */
    int part;             /* how many elements share each of `factors`, which multiply the scale */
    numbers factors;
} format;

struct block {
    const format *format;
    tn_node *bytes;
    tn_expr *start, *element;
};

static tn_expr *shifted(tn_ctx *c, tn_expr *x, tn_opcode shift, int by) {
    return tn_binary(c, shift, x, tn_int(c, x->dtype, by));
}

static tn_expr *over(tn_ctx *c, tn_expr *x, int64_t divisor) { return tn_floor_div(c, x, tn_index(c, divisor)); }
static tn_expr *within(tn_ctx *c, tn_expr *x, int64_t period) { return tn_mod(c, x, tn_index(c, period)); }
static tn_expr *real(tn_ctx *c, tn_expr *x) { return tn_cast(c, TN_F32, x); }

static tn_expr *byte_at(tn_ctx *c, const block *b, tn_expr *offset) {
    return tn_read(c, b->bytes, TN_EXPRS(c, tn_add(c, b->start, offset)));
}

static tn_expr *float_at(tn_ctx *c, const block *b, tn_dtype dtype, int offset) {
    tn_expr *word = tn_int(c, tn_bits_type(dtype), 0);
    for (int i = 0; i < tn_dtypes[dtype].bytes; i++) {
        tn_expr *byte = tn_cast(c, word->dtype, byte_at(c, b, tn_index(c, offset + i)));
        word = tn_or(c, word, shifted(c, byte, TN_SHIFT_LEFT, 8 * i));
    }
    return real(c, tn_bitcast(c, dtype, word));
}

static tn_expr *bits_at(tn_ctx *c, const block *b, planes p, tn_expr *nth) {
    int count = 8 / p.bits;
    tn_expr *run = over(c, nth, p.run);
    tn_expr *offset = tn_add(c, tn_times(c, over(c, run, count), p.run), within(c, nth, p.run));
    tn_expr *byte = byte_at(c, b, tn_plus(c, offset, p.offset));
    if (p.bits == 8) return tn_cast(c, TN_I32, tn_bitcast(c, TN_I8, byte));
    tn_expr *shift = tn_cast(c, TN_I32, tn_times(c, within(c, run, count), p.bits));
    return tn_and(c, tn_binary(c, TN_SHIFT_RIGHT, tn_cast(c, TN_I32, byte), shift),
                  tn_int(c, TN_I32, (1 << p.bits) - 1));
}

static tn_expr *number_at(tn_ctx *c, const block *b, numbers n, tn_expr *nth) {
    tn_expr *value = bits_at(c, b, n.low, nth);
    if (n.high.bits) value = tn_or(c, value, shifted(c, bits_at(c, b, n.high, nth), TN_SHIFT_LEFT, n.low.bits));
    return tn_plus(c, value, -n.bias);
}

static tn_expr *quantized_value(tn_ctx *c, const block *b) {
    tn_expr *q = number_at(c, b, b->format->quantized, b->element);
    if (!b->format->levels) return real(c, q);
    tn_node *levels = tn_constant(c, TN_I8, TN_EXPRS(c, tn_index(c, 16)), b->format->levels);
    return real(c, tn_read(c, levels, TN_EXPRS(c, tn_cast(c, TN_INDEX, q))));
}

static tn_expr *part_of(tn_ctx *c, const block *b) { return over(c, b->element, b->format->part); }
static tn_expr *scale_of(tn_ctx *c, const block *b) { return float_at(c, b, TN_F16, b->format->scale_at); }
static tn_expr *offset_of(tn_ctx *c, const block *b) { return float_at(c, b, TN_F16, b->format->scale_at + 2); }

static tn_expr *scaled(tn_ctx *c, const block *b) {
    tn_expr *scale = scale_of(c, b);
    if (b->format->part) scale = tn_mul(c, scale, real(c, number_at(c, b, b->format->factors, part_of(c, b))));
    return tn_mul(c, scale, quantized_value(c, b));
}

static tn_expr *with_offset(tn_ctx *c, const block *b) { return tn_add(c, scaled(c, b), offset_of(c, b)); }
static tn_expr *with_float_scale(tn_ctx *c, const block *b) {
    return tn_mul(c, float_at(c, b, TN_F32, 0), quantized_value(c, b));
}

/* The offsets' factors are the plane above the scales'. */
static tn_expr *with_4_bit_offsets(tn_ctx *c, const block *b) {
    tn_expr *factor = number_at(c, b, b->format->factors, tn_plus(c, part_of(c, b), 16));
    return tn_sub(c, scaled(c, b), tn_mul(c, offset_of(c, b), real(c, factor)));
}

/* Of eight factors, the first four are the low six bits of four bytes. The others have those bytes' top two bits, over
 * a nibble that is kept apart. `which` is 0 for the scales' factors and 1 for the offsets'. */
static tn_expr *six_bit_factor(tn_ctx *c, const block *b, int which) {
    tn_expr *part = part_of(c, b), *place = tn_plus(c, within(c, part, 4), 4 * which);
    tn_expr *byte = tn_cast(c, TN_I32, byte_at(c, b, tn_plus(c, place, 4)));
    tn_expr *top = shifted(c, shifted(c, byte, TN_SHIFT_RIGHT, 6), TN_SHIFT_LEFT, 4);
    return real(c, tn_select(c, tn_lt(c, part, tn_index(c, 4)), tn_and(c, byte, tn_int(c, TN_I32, 63)),
                             tn_or(c, top, bits_at(c, b, (planes){12, 4, 4}, place))));
}

static tn_expr *with_6_bit_offsets(tn_ctx *c, const block *b) {
    tn_expr *scale = tn_mul(c, scale_of(c, b), six_bit_factor(c, b, 0));
    return tn_sub(c, tn_mul(c, scale, quantized_value(c, b)), tn_mul(c, offset_of(c, b), six_bit_factor(c, b, 1)));
}

static tn_expr *as_signs(tn_ctx *c, const block *b) {
    tn_expr *scale = scale_of(c, b), *q = quantized_value(c, b);
    return tn_select(c, tn_eq(c, q, tn_like(c, q, 0)), tn_unary(c, TN_NEG, scale), scale);
}

/* A byte is a fraction in base 3, whose digits lie in runs of 32 bytes, then 16, then 4. */
static tn_expr *as_trits(tn_ctx *c, const block *b) {
    static const struct { int first, offset, run; } stretches[] = {{0, 0, 32}, {160, 32, 16}, {240, 48, 4}};
    tn_expr *offset = NULL, *digit = NULL;
    for (int i = 0; i < TN_COUNT(stretches); i++) {
        tn_expr *nth = tn_plus(c, b->element, -stretches[i].first), *is_before = tn_lt(c, nth, tn_index(c, 0));
        tn_expr *own_offset = tn_plus(c, within(c, nth, stretches[i].run), stretches[i].offset);
        tn_expr *own_digit = over(c, nth, stretches[i].run);
        offset = i ? tn_select(c, is_before, offset, own_offset) : own_offset;
        digit = i ? tn_select(c, is_before, digit, own_digit) : own_digit;
    }
    tn_expr *rest = byte_at(c, b, offset);
    for (int i = 0; i < 4; i++) rest = tn_select(c, tn_lt(c, tn_index(c, i), digit), tn_times(c, rest, 3), rest);
    tn_expr *trit = shifted(c, tn_times(c, tn_cast(c, TN_I32, rest), 3), TN_SHIFT_RIGHT, 8);
    return tn_mul(c, scale_of(c, b), real(c, tn_plus(c, trit, -1)));
}

/* The two float4 formats have a byte for a scale. Their levels are doubled to be whole, so the scales are halved. */
static tn_expr *with_scale_table(tn_ctx *c, const block *b, double (*half_scale)(int byte)) {
    float *scales = TN_NEW(c, float, 256);
    for (int byte = 0; byte < 256; byte++) scales[byte] = (float)half_scale(byte);
    tn_node *table = tn_constant(c, TN_F32, TN_EXPRS(c, tn_index(c, 256)), scales);
    tn_expr *byte = tn_cast(c, TN_INDEX, byte_at(c, b, part_of(c, b)));
    return tn_mul(c, tn_read(c, table, TN_EXPRS(c, byte)), quantized_value(c, b));
}

static double half_power_of_2(int byte) { return ldexp(0.5, byte - 127); }

static double half_unsigned_float8(int byte) {
    int exponent = byte >> 3 & 15, mantissa = byte & 7;
    return byte == 127 ? 0 : exponent ? ldexp(8 + mantissa, exponent - 11) : ldexp(mantissa, -10);
}

static tn_expr *as_mx(tn_ctx *c, const block *b) { return with_scale_table(c, b, half_power_of_2); }
static tn_expr *as_nv(tn_ctx *c, const block *b) { return with_scale_table(c, b, half_unsigned_float8); }

static const int8_t uneven[] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
static const int8_t float4[] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

static const format formats[] = {
    {"gguf:q1_0", 128, 18, as_signs, 0, {{2, 1, 1}}},
    {"gguf:q2_0", 64, 18, scaled, 0, {{2, 2, 1}, {0}, 1}},
    {"gguf:q4_0", 32, 18, scaled, 0, {{2, 4, 16}, {0}, 8}},
    {"gguf:q4_1", 32, 20, with_offset, 0, {{4, 4, 16}}},
    {"gguf:q5_0", 32, 22, scaled, 0, {{6, 4, 16}, {2, 1, 1}, 16}},
    {"gguf:q5_1", 32, 24, with_offset, 0, {{8, 4, 16}, {4, 1, 1}}},
    {"gguf:q8_0", 32, 34, scaled, 0, {{2, 8, 1}}},
    {"gguf:q8_1", 32, 36, scaled, 0, {{4, 8, 1}}},
    {"gguf:q2_k", 256, 84, with_4_bit_offsets, 80, {{16, 2, 32}}, NULL, 16, {{0, 4, 16}}},
    {"gguf:q3_k", 256, 110, scaled, 108, {{32, 2, 32}, {0, 1, 32}, 4}, NULL, 16, {{96, 4, 8}, {104, 2, 4}, 32}},
    {"gguf:q4_k", 256, 144, with_6_bit_offsets, 0, {{16, 4, 32}}, NULL, 32},
    {"gguf:q5_k", 256, 176, with_6_bit_offsets, 0, {{48, 4, 32}, {16, 1, 32}}, NULL, 32},
    {"gguf:q6_k", 256, 210, scaled, 208, {{0, 4, 64}, {128, 2, 32}, 32}, NULL, 16, {{192, 8, 1}}},
    {"gguf:q8_k", 256, 292, with_float_scale, 0, {{4, 8, 1}}},
    {"gguf:iq4_nl", 32, 18, scaled, 0, {{2, 4, 16}}, uneven},
    {"gguf:iq4_xs", 256, 136, scaled, 0, {{8, 4, 16}}, uneven, 32, {{4, 4, 1}, {2, 2, 1}, 32}},
    {"gguf:tq1_0", 256, 54, as_trits, 52},
    {"gguf:tq2_0", 256, 66, scaled, 64, {{0, 2, 32}, {0}, 1}},
    {"gguf:mxfp4", 32, 17, as_mx, 0, {{1, 4, 16}}, float4, 32},
    {"gguf:nvfp4", 64, 36, as_nv, 0, {{4, 4, 8}}, float4, 16},
};

static const format *read_format(tn_ctx *c, tn_onnx_call *op) {
    tn_attr_require(c, op->attrs, "format");
    const char *name = tn_attr_string(c, op->attrs, "format", "");
    tn_strings names = {0};
    for (int i = 0; i < TN_COUNT(formats); i++) {
        if (strcmp(formats[i].name, name) == 0) return &formats[i];
        TN_PUSH(c, names, formats[i].name);
    }
    tn_fail(c, TN_UNSUPPORTED, "its format '%s' is not supported; quantize the model to one of: %s", name,
            tn_join(c, names, ", "));
}

static tn_node *import_dequantize_packed(tn_ctx *c, tn_onnx_call *op) {
    const format *f = read_format(c, op);
    tn_node *x = tn_with_rank(c, op->in.v[0], 1, 1, "its input");
    if (x->dtype != TN_U8) tn_fail(c, TN_BAD_MODEL, "its input must be uint8, not %s", tn_dtypes[x->dtype].name);
    tn_ints sizes = tn_attr_n_ints(c, op->attrs, "shape", tn_attr_ints(c, op->attrs, "shape").len, 0, 0, TN_MAX_DIM);
    if (sizes.len == 0 || sizes.v[sizes.len - 1] % f->elements)
        tn_fail(c, TN_BAD_MODEL, "its shape is %s, but must end in a multiple of %d", tn_ints_text(c, sizes),
                f->elements);
    tn_exprs shape = tn_exprs_from_ints(c, sizes);
    tn_expr *blocks = over(c, tn_element_count(c, shape), f->elements);
    tn_same_dim(c, x->shape.v[0], tn_times(c, blocks, f->bytes), "it has {0} bytes, but its shape takes {1}");
    tn_compute d = tn_begin_compute(c, TN_EXPRS(c, blocks, tn_index(c, f->elements)));
    d.value = f->decode(c, &(block){f, x, tn_times(c, d.at.v[0], f->bytes), d.at.v[1]});
    tn_node *y = tn_reshape(c, tn_compute_node(c, "dequantize blocks", &d), shape);
    return tn_floating(c, tn_cast_node(c, tn_onnx_type(c, op, "output_dtype", TN_F32), y), "its result");
}

const tn_onnx_rule tn_onnx_gguf_rules[] = {
    {"DequantizePacked", 29, TN_NOW, 1, 1, 1, import_dequantize_packed},
    {0},
};
