/* A processor's dot4 instruction multiplies bytes at twice the rate of dot2. Quantized values minus their zero point
 * span 256 values, but not necessarily those of int8 or uint8. So this pass subtracts an offset from each operand that
 * needs one, and corrects the sums:
 *
 *     sum(x * w) = sum((x - a) * (w - b)) + a * sum(w - b) + b * sum(x)
 *
 * x - a is usually the model's own quantized tensor, which the GEMM then reads in place. */
#include "targets/common/dot4.h"

#include "ir/expr/walk.h"
#include "lower/stage.h"
#include "ops/quant/quantize.h"
#include "targets/common/integers.h"

enum {
    WAYS = 4,
    EVERY_BYTE = 0x01010101,
    /* A kernel that sums each row is worth its time if the GEMM has at least this many weights, and columns. */
    MANY_WEIGHTS = 2048,
    MANY_COLUMNS = 16
};

typedef struct {
    tn_opcode dot;
    const tn_uses *uses;
    tn_map bytes; /* for each left operand that has been converted, since several GEMMs may read it */
} converter;

/* A left operand, as bytes + offset - zero_point. */
typedef struct {
    tn_node *words; /* the packed bytes */
    int64_t offset;
    tn_node *zero_point; /* NULL unless it is only known at run time */
} left_operand;

static bool is_byte(tn_dtype t) { return t == TN_U8 || t == TN_I8; }

static tn_expr *integer_operand(tn_ctx *c, tn_nodes in, int nth) {
    return tn_cast(c, TN_I32, tn_operand(c, nth, in.v[nth]->dtype));
}

/* If x only widens a tensor of bytes, and moves the lowest of them to `lowest`, returns that tensor. Otherwise NULL. */
static tn_node *stored_bytes(tn_ctx *c, const tn_node *x, int64_t lowest) {
    if (x->op != &tn_op_map || x->in.len != 1 || !is_byte(x->in.v[0]->dtype)) return NULL;
    tn_expr *unmoved = tn_offset_by(c, tn_map_of(x)->formula, tn_lowest(x->in.v[0]->dtype).i - lowest);
    return unmoved == integer_operand(c, x->in, 0) ? x->in.v[0] : NULL;
}

/* Returns x - offset as bytes. If x is only stored bytes minus a constant, returns those bytes, even if they are of the
 * other signedness, unless the formula that computes them can as well compute the wanted ones. */
static tn_node *as_bytes(tn_ctx *c, converter *v, tn_node *x, int64_t offset) {
    if (tn_is_rearrangement(x)) {
        tn_node *in = as_bytes(c, v, x->in.v[0], offset);
        return x->op == &tn_op_reshape ? tn_reshape(c, in, x->shape)
                                       : tn_transpose(c, in, tn_transpose_of(x)->permutation);
    }
    tn_node *bytes = tn_map_get(&v->bytes, x);
    if (bytes && bytes->graph == c->graph) return bytes;
    tn_dtype wanted = tn_left_type(v->dot);
    tn_node *stored = stored_bytes(c, x, offset + tn_lowest(wanted).i);
    if (!stored) {
        tn_expr *value = tn_plus(c, tn_operand(c, 0, TN_I32), -offset);
        bytes = tn_map_node(c, TN_NODES(c, x), tn_cast(c, wanted, value));
    } else if (stored->dtype != wanted && stored->op == &tn_op_map && tn_used_once(v->uses, stored) &&
               stored->graph == c->graph) {
        tn_expr *value = tn_cast(c, TN_I32, tn_map_of(stored)->formula);
        value = tn_offset_by(c, value, tn_lowest(wanted).i - tn_lowest(stored->dtype).i);
        bytes = tn_map_node(c, stored->in, tn_cast(c, wanted, value));
    } else {
        bytes = stored;
    }
    tn_map_put(c, &v->bytes, x, bytes);
    return bytes;
}

static int64_t groups_of(const tn_node *n) { return n->op == &tn_op_conv ? tn_conv_of(n)->groups : 1; }

static bool is_padded(const tn_node *n) {
    const tn_window *window = tn_window_of(n);
    for (int i = 0; window && i < window->size.len; i++)
        if (!tn_is_int(window->pad_before.v[i], 0) || !tn_is_int(window->pad_after.v[i], 0)) return true;
    return false;
}

/* Whether the left operand is bytes minus a zero point that is computed at run time, as in dynamic quantization, and
 * that is the same throughout each sum. */
static bool has_dynamic_zero_point(tn_ctx *c, const tn_node *n) {
    const tn_node *x = n->in.v[0];
    if (x->op != &tn_op_map || x->in.len != 2 || !is_byte(x->in.v[0]->dtype) || is_padded(n)) return false;
    const tn_node *zero = x->in.v[1];
    bool is_per_row = n->op == &tn_op_matmul && tn_rank(zero) && tn_is_int(zero->shape.v[tn_rank(zero) - 1], 1);
    return tn_map_of(x)->formula == tn_sub(c, integer_operand(c, x->in, 0), integer_operand(c, x->in, 1)) &&
           tn_exprs_equal(x->in.v[0]->shape, x->shape) && (is_per_row || tn_static_count(c, zero) == 1);
}

/* Whether each word takes consecutive values. Several words that the values do not fill would be slow to gather. */
static bool packs_in_order(const tn_node *n) {
    return tn_summed_size(n) % WAYS == 0 || (tn_summed_size(n) < WAYS && groups_of(n) == 1);
}

/* A depthwise convolution's kernel packs its own words, from one value in each. */
static tn_node *one_per_word(tn_ctx *c, const converter *v, tn_node *x, int64_t offset) {
    if (v->dot == TN_DOT4_MIXED) return tn_low_bits(c, v->uses, x, offset, 8 * TN_TAPS_PER_WORD);
    tn_node *values = tn_low_bits(c, v->uses, x, offset, 8);
    tn_expr *value = tn_operand(c, 0, TN_I32);
    return tn_map_node(c, TN_NODES(c, values), tn_and(c, value, tn_like(c, value, UINT8_MAX)));
}

/* Returns an operand whose `words` are NULL if the values do not fit bytes. */
static left_operand pack_left(tn_ctx *c, converter *v, const tn_node *n) {
    tn_node *x = n->in.v[0];
    int axis = tn_summed_axis(n, 0);
    bool in_order = packs_in_order(n);
    int64_t lowest = tn_lowest(tn_left_type(v->dot)).i;
    if (!tn_is_channelwise_window(n) && has_dynamic_zero_point(c, n)) {
        tn_node *bytes = x->in.v[0];
        int64_t offset = tn_lowest(bytes->dtype).i - lowest;
        tn_node *words = in_order
                             ? tn_pack_bytes(c, v->dot, bytes, axis)
                             : tn_pack_for_dot(c, v->dot, tn_cast_node(c, TN_I32, bytes), axis, groups_of(n), offset);
        return (left_operand){words, offset, x->in.v[1]};
    }
    tn_int_interval range = tn_interval_of(c, x);
    if (range.hi - range.lo > UINT8_MAX) return (left_operand){0};
    int64_t offset = range.lo - lowest;
    if (tn_is_channelwise_window(n)) return (left_operand){one_per_word(c, v, x, offset), offset};
    return (left_operand){in_order ? tn_pack_bytes(c, v->dot, as_bytes(c, v, x, offset), axis)
                                   : tn_pack_for_dot(c, v->dot, x, axis, groups_of(n), offset),
                          offset};
}

static tn_node *of_weights(tn_ctx *c, tn_node *weights, tn_expr *formula) {
    return tn_folded(c, tn_map_node(c, TN_NODES(c, weights), formula));
}

static tn_node *pack_weights(tn_ctx *c, const converter *v, const tn_node *n, tn_node *weights) {
    int axis = tn_summed_axis(n, 1);
    if (!packs_in_order(n)) return tn_pack_for_dot(c, v->dot, weights, axis, 1, 0);
    return tn_pack_bytes(c, TN_DOT4, tn_folded(c, tn_cast_node(c, TN_I8, weights)), axis);
}

/* Returns the GEMM of the left operand with weights that fit int8. */
static tn_node *multiply(tn_ctx *c, const converter *v, const tn_node *n, left_operand left, tn_node *weights) {
    bool is_conv = n->op == &tn_op_conv;
    tn_ints summed = is_conv ? tn_ints_range(c, 1, tn_rank(weights)) : TN_INTS(c, tn_summed_axis(n, 1));
    tn_node *totals = tn_folded(c, tn_reduce(c, TN_ADD, weights, summed));
    if (is_conv) totals = tn_reshape(c, totals, tn_exprs_slice(c, totals->shape, 0, tn_rank(totals) - 1));
    int32_t padding = (int32_t)((uint32_t)(uint8_t)-left.offset * (tn_is_channelwise_window(n) ? 1 : EVERY_BYTE));
    tn_node *sums = tn_packed_gemm(c, n, left.words, pack_weights(c, v, n, weights), (tn_dot_attrs){v->dot}, padding);
    if (left.offset)
        sums = tn_map2(c, TN_ADD, sums, tn_map2(c, TN_MUL, totals, tn_scalar(c, TN_I32, (double)left.offset)));
    if (!left.zero_point) return sums;
    tn_nodes in = TN_NODES(c, sums, left.zero_point, totals);
    tn_expr *excess = tn_mul(c, integer_operand(c, in, 1), integer_operand(c, in, 2));
    return tn_map_node(c, in, tn_sub(c, integer_operand(c, in, 0), excess));
}

static bool is_pointwise(const tn_node *n) { return n->op == &tn_op_conv && tn_ints_all(tn_window_of(n)->size, 1); }

/* Returns, for each row of the GEMM, `factor` times the sum of the left operand's elements that it reads. */
static tn_node *row_sums(tn_ctx *c, const converter *v, const tn_node *n, left_operand left, int64_t factor) {
    tn_expr *word = tn_operand(c, 0, TN_I32), *ones = tn_int(c, TN_I32, EVERY_BYTE);
    tn_node *each = tn_map_node(c, TN_NODES(c, left.words), tn_multiply(c, v->dot, word, ones));
    tn_nodes in = TN_NODES(c, tn_reduce(c, TN_ADD, each, TN_INTS(c, tn_summed_axis(n, 0))));
    tn_expr *offset = tn_int(c, TN_I32, left.offset);
    if (left.zero_point) {
        TN_PUSH(c, in, left.zero_point);
        offset = tn_sub(c, offset, integer_operand(c, in, 1));
    }
    tn_expr *sum = tn_add(c, integer_operand(c, in, 0), tn_times(c, offset, tn_summed_size(n)));
    tn_node *sums = tn_map_node(c, in, tn_times(c, sum, factor));
    const tn_window *window = tn_window_of(n);
    bool is_own_row = !window || (is_pointwise(n) && tn_ints_all(window->stride, 1) && !is_padded(n));
    return is_own_row ? sums : tn_pool(c, TN_ADD, sums, *window);
}

/* A pointwise convolution whose weights are each the sum of two int8 becomes one with two taps on the same pixel. That
 * takes as many instructions as dot2, but no packed copy of the input. */
static tn_node *multiply_twice(tn_ctx *c, const converter *v, const tn_node *n, left_operand left) {
    tn_node *weights = n->in.v[1];
    tn_expr *weight = tn_operand(c, 0, TN_I32), *half = tn_floor_div(c, weight, tn_like(c, weight, 2));
    tn_nodes halves = TN_NODES(c, of_weights(c, weights, half), of_weights(c, weights, tn_sub(c, weight, half)));
    tn_window window = *tn_window_of(n);
    window.size = tn_ints_of(c, window.size.v, window.size.len);
    window.dilation = tn_ints_of(c, window.dilation.v, window.dilation.len);
    window.size.v[0] = 2, window.dilation.v[0] = 0;
    tn_conv_attrs attrs = *tn_conv_of(n);
    attrs.window = tn_copy(c, &window, sizeof window);
    tn_node doubled = *n;
    doubled.attrs = &attrs;
    return multiply(c, v, &doubled, left, tn_folded(c, tn_concat(c, halves, 2)));
}

static tn_node *convert_gemm(tn_ctx *c, converter *v, tn_node *n) {
    tn_node *weights = n->in.v[1];
    tn_int_interval range = tn_interval_of(c, weights);
    int64_t columns = weights->shape.v[n->op == &tn_op_conv ? 0 : tn_rank(weights) - 1]->value.i;
    bool fits = tn_fits(range, TN_I8);
    bool sums_rows = range.hi - range.lo <= UINT8_MAX && groups_of(n) == 1 && columns >= MANY_COLUMNS &&
                     tn_static_count(c, weights) >= MANY_WEIGHTS && tn_summed_size(n) % WAYS == 0;
    bool can_halve = is_pointwise(n) && range.lo >= 2 * INT8_MIN && range.hi <= 2 * INT8_MAX;
    left_operand left = fits || sums_rows || can_halve ? pack_left(c, v, n) : (left_operand){0};
    if (!left.words) return n;
    if (fits) return multiply(c, v, n, left, weights);
    if (!sums_rows) return multiply_twice(c, v, n, left);
    int64_t offset = range.lo - INT8_MIN;
    tn_node *sums = multiply(c, v, n, left, of_weights(c, weights, tn_plus(c, tn_operand(c, 0, TN_I32), -offset)));
    return tn_map2(c, TN_ADD, sums, row_sums(c, v, n, left, offset));
}

/* Adds a constant to a sum of int32 that starts with a GEMM, next to that GEMM, where the accumulators can start from
 * it. Returns NULL if x is no such sum. */
static tn_node *add_first(tn_ctx *c, tn_node *x, tn_node *bias, int depth) {
    enum { MAX_DEPTH = 2 };
    if (tn_multiply_opcode(x) != TN_MUL) return tn_map2(c, TN_ADD, x, bias);
    if (depth == MAX_DEPTH || !tn_is_map(c, x, TN_ADD)) return NULL;
    tn_node *first = x->in.v[0], *second = x->in.v[1];
    if (second->op == &tn_op_constant && tn_multiply_opcode(first) != TN_MUL)
        return tn_map2(c, TN_ADD, first, tn_folded(c, tn_map2(c, TN_ADD, second, bias)));
    first = add_first(c, first, bias, depth + 1);
    return first ? tn_map2(c, TN_ADD, first, second) : NULL;
}

/* Whether a word would hold more values than dot2 gives it. */
static bool fills_enough(const tn_node *n) {
    int64_t size = tn_summed_size(n);
    return size > 2 || (size && tn_is_channelwise_window(n) && tn_window_of(n)->size.v[0] > 1);
}

/* Patches of 4x4 scale the sums by 64, which must not overflow. */
static bool suits_large_patches(tn_ctx *c, const tn_node *conv) {
    return tn_largest_sum(c, tn_interval_of(c, conv->in.v[0]), conv->in.v[1]) <= INT32_MAX / 64;
}

/* On x86, dot2 takes as long as dot4, and Winograd's method on it needs a quarter of the multiplications. That pays if
 * there are enough channels to outweigh its transforms, and enough pixels to outweigh its larger weights. */
static bool prefers_winograd(tn_ctx *c, const converter *v, const tn_node *n) {
    enum { MIN_SIDE = 24, MIN_CHANNELS = 48 /* their harmonic mean */ };
    const tn_window *window = tn_window_of(n);
    if (v->dot != TN_DOT4_MIXED || !window || groups_of(n) > 1 || window->size.len != 2) return false;
    if (!tn_ints_all(window->size, 3) || !tn_ints_all(window->stride, 1) || !tn_ints_all(window->dilation, 1))
        return false;
    int64_t inputs = tn_summed_size(n), outputs = n->in.v[1]->shape.v[0]->value.i;
    return 2 * inputs * outputs >= MIN_CHANNELS * (inputs + outputs) && !has_dynamic_zero_point(c, n) &&
           tn_imin(tn_estimate_size(c, n->shape.v[2]), tn_estimate_size(c, n->shape.v[3])) >= MIN_SIDE &&
           suits_large_patches(c, n);
}

static tn_node *use_dot4(tn_ctx *c, tn_node *n, const tn_walk *walk) {
    converter *v = walk->state;
    v->uses = walk->uses;
    if (fills_enough(n) && n->in.v[1]->op == &tn_op_constant)
        return prefers_winograd(c, v, n) ? n : convert_gemm(c, v, n);
    tn_node *bias, *sums = n->dtype == TN_I32 ? tn_match_bias(c, n, &bias) : NULL;
    tn_node *merged =
        sums && sums->op == &tn_op_map && tn_used_once(v->uses, sums) ? add_first(c, sums, bias, 0) : NULL;
    return merged ? merged : n;
}

void tn_use_dot4(tn_ctx *c, tn_graph *graph) { tn_rewrite_graph(c, graph, use_dot4, &(converter){TN_DOT4}); }

void tn_use_mixed_dot4(tn_ctx *c, tn_graph *graph) {
    tn_rewrite_graph(c, graph, use_dot4, &(converter){TN_DOT4_MIXED});
}

static tn_node *with_narrow_weights(tn_ctx *c, tn_node *conv) {
    if (!tn_is_plain_integer_gemm(conv) || conv->in.v[1]->op != &tn_op_constant) return conv;
    tn_node *weights = conv->in.v[1];
    tn_int_interval range = tn_interval_of(c, weights);
    if (!tn_fits(range, TN_I16)) return conv;
    tn_node *narrow = tn_folded(c, tn_cast_node(c, tn_fits(range, TN_I8) ? TN_I8 : TN_I16, weights));
    tn_nodes in = TN_NODES(c, conv->in.v[0], tn_cast_node(c, TN_I32, narrow));
    return tn_add_node(c, (tn_node){conv->op, conv->dtype, conv->shape, in, conv->attrs});
}

static tn_node *use_dot4_in_gemm(tn_ctx *c, tn_node *n, const tn_walk *walk) {
    return tn_is_channelwise_window(n) ? with_narrow_weights(c, n) : use_dot4(c, n, walk);
}

void tn_use_dot4_in_gemms(tn_ctx *c, tn_graph *graph) {
    tn_rewrite_graph(c, graph, use_dot4_in_gemm, &(converter){TN_DOT4});
}
