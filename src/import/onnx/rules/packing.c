/* Small integers, packed into words. Along an axis, each group of integers is the digits of one number, and the numbers
 * follow each other as a stream of bits, the least significant first. */
#include "import/onnx/rule.h"

typedef struct {
    int axis;
    int64_t radix, digits, width; /* of a group; the width is in bits */
    tn_node *weights;             /* of each digit */
} packing;

static packing read_packing(tn_ctx *c, tn_onnx_call *op) {
    packing p = {tn_attr_axis(c, op->attrs, "axis", -1, tn_rank(op->in.v[0])), .digits = 1};
    if (tn_attr_has(op->attrs, "bits")) {
        p.radix = INT64_C(1) << tn_attr_int_in(c, op->attrs, "bits", 0, 1, 8);
    } else {
        p.radix = tn_attr_int_in(c, op->attrs, "radix", 0, 2, 256);
        p.digits = tn_attr_int_in(c, op->attrs, "group_size", 0, 1, 62);
    }
    tn_exprs weights = {0};
    int64_t power = 1;
    while (weights.len < p.digits) {
        TN_PUSH(c, weights, tn_int(c, TN_U64, power));
        if (__builtin_mul_overflow(power, p.radix, &power))
            tn_fail(c, TN_BAD_MODEL, "its radix to the power of its group_size must fit in int64");
    }
    while ((power - 1) >> p.width) p.width++;
    p.weights = tn_values(c, TN_U64, TN_EXPRS(c, tn_index(c, p.digits)), weights);
    return p;
}

/* The element at a position along the axis, as a uint64. Beyond the end, it is 0. */
static tn_expr *read_padded(tn_ctx *c, tn_node *x, tn_exprs at, int axis, tn_expr *position) {
    tn_expr *item = tn_cast(c, TN_U64, tn_read(c, x, tn_exprs_with(c, at, axis, position)));
    return tn_when(c, tn_lt(c, position, x->shape.v[axis]), item, tn_int(c, TN_U64, 0));
}

/* Cuts a stream of numbers that are `from` bits wide into `count` that are `to` bits wide. */
static tn_node *recut(tn_ctx *c, tn_node *x, int axis, int64_t from, int64_t to, tn_expr *count) {
    tn_compute d = tn_begin_compute(c, tn_exprs_with(c, x->shape, axis, count));
    tn_expr *bit = tn_reduce_over(c, &d, TN_EXPRS(c, tn_index(c, to))).v[0];
    tn_expr *place = tn_add(c, tn_times(c, d.at.v[axis], to), bit), *width = tn_index(c, from);
    tn_expr *source = read_padded(c, x, d.at, axis, tn_floor_div(c, place, width));
    tn_expr *lowered = tn_binary(c, TN_SHIFT_RIGHT, source, tn_cast(c, TN_U64, tn_mod(c, place, width)));
    tn_expr *raised = tn_binary(c, TN_SHIFT_LEFT, tn_and(c, lowered, tn_int(c, TN_U64, 1)), tn_cast(c, TN_U64, bit));
    d.value = tn_add_reduction(c, &d, TN_ADD, raised);
    return tn_compute_node(c, "recut bits", &d);
}

static int word_bits(tn_ctx *c, tn_dtype word) {
    if (word != TN_U8 && word != TN_U32)
        tn_fail(c, TN_BAD_MODEL, "its words must be uint8 or uint32, not %s", tn_dtypes[word].name);
    return tn_dtypes[word].bits;
}

static tn_expr *words_for(tn_ctx *c, const packing *p, tn_expr *groups, tn_dtype word) {
    return tn_div_up(c, tn_times(c, groups, p->width), tn_index(c, word_bits(c, word)));
}

static tn_node *import_pack(tn_ctx *c, tn_onnx_call *op) {
    tn_node *x = op->in.v[0];
    if (x->dtype != TN_U8) tn_fail(c, TN_BAD_MODEL, "its input must be uint8, not %s", tn_dtypes[x->dtype].name);
    packing p = read_packing(c, op);
    tn_dtype word = tn_onnx_type(c, op, "output_type", TN_U8);
    tn_expr *groups = tn_div_up(c, x->shape.v[p.axis], tn_index(c, p.digits));
    tn_compute d = tn_begin_compute(c, tn_exprs_with(c, x->shape, p.axis, groups));
    tn_exprs digit = tn_reduce_over(c, &d, p.weights->shape);
    tn_expr *integer = read_padded(c, x, d.at, p.axis, tn_add(c, tn_times(c, d.at.v[p.axis], p.digits), digit.v[0]));
    d.value = tn_add_reduction(c, &d, TN_ADD, tn_mul(c, integer, tn_read(c, p.weights, digit)));
    tn_node *numbers = tn_compute_node(c, "pack", &d);
    return tn_cast_node(c, word,
                        recut(c, numbers, p.axis, p.width, word_bits(c, word), words_for(c, &p, groups, word)));
}

static tn_node *import_unpack(tn_ctx *c, tn_onnx_call *op) {
    tn_node *x = op->in.v[0];
    packing p = read_packing(c, op);
    tn_expr *count = tn_size_of(c, op->in.v[1], "its count");
    tn_expr *digits = tn_index(c, p.digits), *groups = tn_div_up(c, count, digits);
    tn_same_dim(c, x->shape.v[p.axis], words_for(c, &p, groups, x->dtype), "it has {0} words, but its count takes {1}");
    tn_node *numbers = recut(c, x, p.axis, word_bits(c, x->dtype), p.width, groups);
    tn_compute d = tn_begin_compute(c, tn_exprs_with(c, x->shape, p.axis, count));
    tn_expr *number = tn_read(c, numbers, tn_exprs_with(c, d.at, p.axis, tn_floor_div(c, d.at.v[p.axis], digits)));
    tn_expr *weight = tn_read(c, p.weights, TN_EXPRS(c, tn_mod(c, d.at.v[p.axis], digits)));
    d.value = tn_cast(c, TN_U8, tn_mod(c, tn_div(c, number, weight), tn_int(c, TN_U64, p.radix)));
    return tn_compute_node(c, "unpack", &d);
}

const tn_onnx_rule tn_onnx_packing_rules[] = {
    {"Pack", 29, TN_NOW, 1, 1, 1, import_pack},
    {"Unpack", 29, TN_NOW, 2, 2, 1, import_unpack},
    {0},
};
