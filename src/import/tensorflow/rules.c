/* Every family of rules, and what their rows say about a node. */
#include <string.h>

#include "import/common/user_operators.h"
#include "import/tensorflow/rule.h"

/* clang-format off */
#define FAMILIES(X) \
    X(audio) \
    X(complex) \
    X(control) \
    X(detection) \
    X(elementwise) \
    X(list) \
    X(matrix) \
    X(norm) \
    X(quantize) \
    X(random) \
    X(recurrent) \
    X(reduce) \
    X(resize) \
    X(scatter) \
    X(shape) \
    X(slicing) \
    X(window) \
    /* one a line, in order */
/* clang-format on */

#define DECLARE(family) extern const tn_tf_rule tn_tf_##family##_rules[];
#define LIST(family) tn_tf_##family##_rules,
FAMILIES(DECLARE)
static const void *const tables[] = {FAMILIES(LIST) NULL};

static tn_node *import_user_operator(tn_ctx *c, tn_tf_call *op) {
    tn_nodes outputs = tn_apply_user_operator(c, op->node->rule, op->in, op->attrs);
    TN_EACH (output, outputs) tn_tf_give(c, op, output);
    return NULL;
}

static const tn_tf_rule user_row = {"", 0, TN_VARIADIC, import_user_operator};

const tn_rule_set tn_tf_rules = {tables, sizeof(tn_tf_rule), &user_row};

/* The list is empty unless the user supplies the node's operator. */
static tn_strings user_outputs(const tn_tf_node *node) {
    return node->rule && node->rule->import == import_user_operator ? tn_user_output_names(node->rule)
                                                                    : (tn_strings){0};
}

int tn_tf_output_position(tn_ctx *c, const tn_tf_node *node, const char *name) {
    tn_strings names = node->callee ? node->callee->results : user_outputs(node);
    if (!node->callee && names.len <= 1 && (!node->rule || !node->rule->outputs)) return 0;
    if (!node->callee && !names.len) names = tn_words(c, node->rule->outputs, " |");
    TN_EACH (known, names)
        if (strcmp(known, name) == 0) return known_at;
    return -1;
}

int tn_tf_output_count(tn_ctx *c, const tn_tf_node *node) {
    enum { MAX = 1024 };
    static const char *const counts[] = {"num", "num_split", "num_partitions"}, *const type_lists[] = {"Tout", "T"};
    if (node->callee) return node->callee->results.len;
    if (user_outputs(node).len) return user_outputs(node).len;
    const char *names = node->rule ? node->rule->outputs : NULL;
    if (names) return tn_words(c, tn_format(c, "%.*s", (int)strcspn(names, "|"), names), " ").len;
    for (int i = 0; i < TN_COUNT(counts); i++) {
        const tn_attr *count = tn_tf_find_attribute(node, counts[i], TN_ATTR_INT);
        if (count) return (int)tn_imin(tn_imax(count->integer, 0), MAX);
    }
    for (int i = 0; i < TN_COUNT(type_lists); i++) {
        const tn_attr *types = tn_tf_find_attribute(node, type_lists[i], TN_ATTR_INTS);
        if (types) return types->integers.len;
    }
    return strcmp(node->op, "ShapeN") == 0 ? node->inputs.len : 1;
}
