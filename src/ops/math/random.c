/* Random numbers from SplitMix64, and the distributions that are built on them. */
#include "ops/math/random.h"

#include <math.h>
#include <string.h>

#include "ops/core/formulas.h"
#include "ops/core/operands.h"
#include "ops/math/scan.h"

static tn_expr *word(tn_ctx *c, uint64_t value) { return tn_int(c, TN_U64, (int64_t)value); }

static tn_expr *xorshift(tn_ctx *c, tn_expr *x, uint64_t shift) {
    return tn_binary(c, TN_XOR, x, tn_binary(c, TN_SHIFT_RIGHT, x, word(c, shift)));
}

/* SplitMix64's output function. */
static tn_expr *mixed(tn_ctx *c, tn_expr *x) {
    x = tn_mul(c, xorshift(c, x, 30), word(c, UINT64_C(0xbf58476d1ce4e5b9)));
    x = tn_mul(c, xorshift(c, x, 27), word(c, UINT64_C(0x94d049bb133111eb)));
    return xorshift(c, x, 31);
}

/* Returns the nth number of the SplitMix64 sequence that is seeded by the key. */
static tn_expr *nth_word(tn_ctx *c, tn_expr *key, tn_expr *nth) {
    tn_expr *count = tn_cast(c, TN_U64, tn_plus(c, nth, 1));
    return mixed(c, tn_add(c, tn_mul(c, count, word(c, UINT64_C(0x9e3779b97f4a7c15))), mixed(c, key)));
}

const tn_op tn_op_random_key = {"random key",
                                .attributes = TN_ATTRIBUTES(tn_random_key_attrs, TN_FIELD(tn_random_key_attrs, start),
                                                            TN_FIELD(tn_random_key_attrs, takes_run_seed))};

tn_expr *tn_random_key_value(tn_ctx *c, const tn_node *n, tn_expr *run_seed, tn_exprs iterations) {
    tn_expr *key = tn_random_key_of(n)->start;
    if (tn_random_key_of(n)->takes_run_seed) key = tn_add(c, key, mixed(c, run_seed));
    TN_EACH (iteration, iterations) key = nth_word(c, key, iteration);
    return mixed(c, key);
}

/* A layer is built again for each call of its function, and for each iteration of an unrolled loop. Counting those
 * copies gives each a different key. */
static uint64_t count_earlier_draws(tn_ctx *c, const char *layer) {
    tn_graph *model = c->graph;
    while (model->outer) model = model->outer;
    uint64_t *count = tn_map_get_string(&model->draws, layer);
    if (!count) tn_map_put_string(c, &model->draws, layer, count = TN_NEW(c, uint64_t, 1));
    return (*count)++;
}

/* The stream is chosen by the layer's name, so a layer draws the same numbers whichever others are compiled with it. */
static tn_node *new_key(tn_ctx *c, tn_seed seed) {
    const char *layer = c->graph->layer ? c->graph->layer : "";
    uint64_t stream = seed.is_given ? seed.value : tn_hash_bytes(1, layer, strlen(layer));
    uint64_t earlier = count_earlier_draws(c, layer);
    tn_expr *start = word(c, earlier ? tn_hash_mix(stream, earlier) : stream);
    if (seed.is_given && !c->graph->outer) return tn_values(c, TN_U64, (tn_exprs){0}, TN_EXPRS(c, start));
    return tn_add_node(c, (tn_node){&tn_op_random_key, TN_U64, .attrs = &(tn_random_key_attrs){start, !seed.is_given}});
}

static tn_expr *word_at(tn_ctx *c, tn_node *key, const tn_compute *d) {
    return nth_word(c, tn_read(c, key, (tn_exprs){0}), tn_flat_index(c, d->shape, d->at));
}

/* Uniform numbers in [0, 1). They have as many random bits as `dtype` can hold, and are returned in its wide type. */
static tn_node *unit_uniform(tn_ctx *c, tn_dtype dtype, tn_exprs shape, tn_node *key) {
    if (!tn_is_float(dtype)) tn_fail(c, TN_BAD_MODEL, "it draws floating-point numbers, not %s", tn_dtypes[dtype].name);
    int bits = tn_dtypes[dtype].mantissa_bits + 1;
    tn_compute d = tn_begin_compute(c, shape);
    tn_expr *top = tn_binary(c, TN_SHIFT_RIGHT, word_at(c, key, &d), word(c, (uint64_t)(64 - bits)));
    top = tn_cast(c, tn_dtypes[dtype].wide, top);
    d.value = tn_mul(c, top, tn_like(c, top, ldexp(1, -bits)));
    return tn_compute_node(c, "random", &d);
}

static tn_expr *affine(tn_ctx *c, tn_expr *x, double factor, double shift) {
    return tn_offset(c, tn_scaled(c, x, factor), shift);
}

tn_node *tn_random_uniform(tn_ctx *c, tn_dtype dtype, tn_exprs shape, tn_seed seed, double low, double high) {
    tn_node *draws = unit_uniform(c, dtype, shape, new_key(c, seed));
    return tn_map_node(c, TN_NODES(c, draws),
                       tn_cast(c, dtype, affine(c, tn_operand(c, 0, draws->dtype), high - low, low)));
}

/* Taking a remainder biases the result towards low values, but by less than the range's size divided by 2^64. */
tn_node *tn_random_integers(tn_ctx *c, tn_exprs shape, tn_seed seed, tn_node *low, tn_node *high) {
    tn_require_same_type(c, low, high);
    if (!tn_is_integer(low->dtype)) tn_fail(c, TN_BAD_MODEL, "it draws integers, not %s", tn_dtypes[low->dtype].name);
    tn_compute d = tn_begin_compute(c, shape);
    tn_expr *first = tn_read_scalar(c, tn_as_scalar(c, low, "its lower limit")),
            *end = tn_read_scalar(c, tn_as_scalar(c, high, "its upper limit"));
    tn_expr *size = tn_sub(c, tn_cast(c, TN_U64, end), tn_cast(c, TN_U64, first));
    tn_expr *draw = tn_add(c, first, tn_cast(c, low->dtype, tn_mod(c, word_at(c, new_key(c, seed), &d), size)));
    d.value = tn_check(c, draw, tn_lt(c, first, end), "its lower limit is {0}, but must be below its upper limit, {1}",
                       tn_cast(c, TN_INDEX, first), tn_cast(c, TN_INDEX, end));
    return tn_compute_node(c, "random", &d);
}

tn_node *tn_random_dropout(tn_ctx *c, tn_node *x, tn_exprs mask_shape, tn_seed seed, double ratio) {
    tn_node *wide = tn_as_reals(c, x, "its input"), *draws = unit_uniform(c, wide->dtype, mask_shape, new_key(c, seed));
    tn_expr *item = tn_operand(c, 0, wide->dtype),
            *is_kept = tn_le(c, tn_like(c, item, ratio), tn_operand(c, 1, wide->dtype));
    tn_expr *factor = tn_select(c, is_kept, tn_like(c, item, 1 / (1 - ratio)), tn_like(c, item, 0));
    return tn_map_node(c, TN_NODES(c, wide, draws), tn_cast(c, x->dtype, tn_mul(c, item, factor)));
}

/* This uses the Box-Muller transform. */
tn_node *tn_random_normal(tn_ctx *c, tn_dtype dtype, tn_exprs shape, tn_seed seed, double mean, double deviation) {
    tn_dtype wide = tn_dtypes[dtype].wide;
    tn_node *key = new_key(c, seed), *other_key = tn_map1(c, TN_NOT, key);
    tn_node *radii = unit_uniform(c, wide, shape, key), *angles = unit_uniform(c, wide, shape, other_key);
    tn_expr *logarithm = tn_unary(c, TN_LOG, affine(c, tn_operand(c, 0, wide), -1, 1));
    tn_expr *radius = tn_unary(c, TN_SQRT, affine(c, logarithm, -2, 0));
    tn_expr *normal = tn_mul(c, radius, tn_unary(c, TN_COS, affine(c, tn_operand(c, 1, wide), 2 * M_PI, 0)));
    return tn_map_node(c, TN_NODES(c, radii, angles), tn_cast(c, dtype, affine(c, normal, deviation, mean)));
}

tn_node *tn_random_trials(tn_ctx *c, tn_node *probabilities, tn_seed seed) {
    tn_node *wide = tn_as_reals(c, probabilities, "its input");
    return tn_map2(c, TN_LT, unit_uniform(c, wide->dtype, wide->shape, new_key(c, seed)), wide);
}

/* Inverse transform sampling: a draw's class is the number of cumulative probabilities that it reaches. */
tn_node *tn_random_classes(tn_ctx *c, tn_node *logits, tn_expr *count, tn_seed seed) {
    logits = tn_as_reals(c, tn_conform(c, logits, TN_EXPRS(c, NULL, NULL), "its input"), "its input");
    tn_expr *last = tn_valid_dim(c, tn_plus(c, logits->shape.v[1], -1), "it has no classes to draw from");
    tn_node *probabilities = tn_cast_node(c, TN_F64, tn_softmax(c, logits, TN_INTS(c, 1)));
    tn_node *totals = tn_scan(c, probabilities, 1, (tn_scan_mode){TN_SCAN_SUM});
    tn_compute d = tn_begin_compute(c, TN_EXPRS(c, logits->shape.v[0], count));
    tn_expr *draw = tn_mul(c, tn_read(c, unit_uniform(c, TN_F64, d.shape, new_key(c, seed)), d.at),
                           tn_read(c, totals, TN_EXPRS(c, d.at.v[0], last)));
    tn_expr *total = tn_read(c, totals, TN_EXPRS(c, d.at.v[0], tn_reduce_over(c, &d, TN_EXPRS(c, last)).v[0]));
    d.value = tn_add_reduction(c, &d, TN_ADD, tn_cast(c, TN_I64, tn_le(c, total, draw)));
    return tn_compute_node(c, "random classes", &d);
}
