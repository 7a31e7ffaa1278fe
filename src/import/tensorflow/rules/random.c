/* Random numbers. */
#include "ops/math/random.h"

#include <string.h>

#include "import/tensorflow/rule.h"

static tn_seed read_seed(tn_ctx *c, tn_tf_call *op) {
    tn_seed seed = tn_seed_by_attrs(c, op->attrs);
    seed.value = tn_hash_bytes(seed.value, op->node->name, strlen(op->node->name));
    return seed;
}

enum { UNIFORM, NORMAL };

static tn_node *import_reals(tn_ctx *c, tn_tf_call *op) {
    tn_exprs shape = tn_shape_from(c, op->in.v[0]);
    return (op->variant == NORMAL ? tn_random_normal : tn_random_uniform)(c, tn_tf_type(c, op, "dtype", TN_F32), shape,
                                                                          read_seed(c, op), 0, 1);
}

static tn_node *import_integers(tn_ctx *c, tn_tf_call *op) {
    return tn_random_integers(c, tn_shape_from(c, op->in.v[0]), read_seed(c, op), op->in.v[1], op->in.v[2]);
}

static tn_node *import_multinomial(tn_ctx *c, tn_tf_call *op) {
    tn_expr *count = tn_size_of(c, op->in.v[1], "its number of samples");
    tn_node *classes = tn_random_classes(c, op->in.v[0], count, read_seed(c, op));
    return tn_cast_node(c, tn_tf_type(c, op, "output_dtype", TN_I64), classes);
}

const tn_tf_rule tn_tf_random_rules[] = {
    {"Multinomial", 2, 2, import_multinomial},
    {"RandomStandardNormal", 1, 1, import_reals, NORMAL},
    {"RandomUniform", 1, 1, import_reals, UNIFORM},
    {"RandomUniformInt", 3, 3, import_integers, .ignored = "Tout"},
    {0},
};
