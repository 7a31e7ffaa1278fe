/* Random numbers. */
#include "ops/math/random.h"

#include "import/tflite/rule.h"

enum { UNIFORM, NORMAL };

static tn_node *import_reals(tn_ctx *c, tn_tflite_call *op) {
    tn_exprs shape = tn_shape_from(c, op->in.v[0]);
    return (op->variant == NORMAL ? tn_random_normal : tn_random_uniform)(c, tn_tflite_dtype(c, op->output), shape,
                                                                          tn_seed_by_attrs(c, op->attrs), 0, 1);
}

static tn_node *import_multinomial(tn_ctx *c, tn_tflite_call *op) {
    tn_expr *count = tn_size_of(c, op->in.v[1], "its number of samples");
    return tn_tflite_as_declared(c, op, 0, tn_random_classes(c, op->in.v[0], count, tn_seed_by_attrs(c, op->attrs)));
}

const tn_tflite_rule tn_tflite_random_rules[] = {
    {"MULTINOMIAL", 2, 2, 1, import_multinomial},
    {"RANDOM_STANDARD_NORMAL", 1, 1, 1, import_reals, 0, NORMAL},
    {"RANDOM_UNIFORM", 1, 1, 1, import_reals, 0, UNIFORM},
    {0},
};
