/* Random numbers. */
#include "ops/math/random.h"

#include "import/tflite/rule.h"

/* Two seeds of 0 stand for none. */
static tn_seed read_seed(tn_ctx *c, const tn_tflite_call *op) {
    int64_t first = tn_tflite_int(c, op, "seed"), second = tn_tflite_int(c, op, "seed2");
    return (tn_seed){first || second, tn_hash_mix(tn_hash_mix(1, (uint64_t)first), (uint64_t)second)};
}

enum { UNIFORM, NORMAL };

static tn_node *import_reals(tn_ctx *c, tn_tflite_call *op) {
    tn_exprs shape = tn_shape_from(c, op->in.v[0]);
    return (op->variant == NORMAL ? tn_random_normal : tn_random_uniform)(c, tn_tflite_dtype(c, op->output), shape,
                                                                          read_seed(c, op), 0, 1);
}

static tn_node *import_multinomial(tn_ctx *c, tn_tflite_call *op) {
    tn_expr *count = tn_size_of(c, op->in.v[1], "its number of samples");
    return tn_tflite_as_declared(c, op, 0, tn_random_classes(c, op->in.v[0], count, read_seed(c, op)));
}

const tn_tflite_rule tn_tflite_random_rules[] = {
    {"MULTINOMIAL", 2, 2, 1, import_multinomial},
    {"RANDOM_STANDARD_NORMAL", 1, 1, 1, import_reals, 0, NORMAL},
    {"RANDOM_UNIFORM", 1, 1, 1, import_reals, 0, UNIFORM},
    {0},
};
