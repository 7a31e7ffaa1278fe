/* Every family of rules. */
#include "import/common/user_operators.h"
#include "import/mxnet/rule.h"

/* clang-format off */
#define FAMILIES(X) \
    X(binary) \
    X(control) \
    X(detection) \
    X(indexing) \
    X(making) \
    X(matmul) \
    X(norm) \
    X(proposal) \
    X(random) \
    X(reduce) \
    X(sample) \
    X(sequence) \
    X(shape) \
    X(slicing) \
    X(unary) \
    X(window) \
    /* one a line, in order */
/* clang-format on */

#define DECLARE(family) extern const tn_mx_rule tn_mx_##family##_rules[];
#define LIST(family) tn_mx_##family##_rules,
FAMILIES(DECLARE)
static const void *const tables[] = {FAMILIES(LIST) NULL};

static tn_node *import_user_operator(tn_ctx *c, tn_mx_call *op) {
    tn_attr_ignore(op->attrs, "op_type");
    op->out = tn_apply_user_operator(c, op->node->rule, op->in, op->attrs);
    return NULL;
}

static bool has_several_outputs(const tn_mx_node *node) { return tn_user_output_names(node->rule).len > 1; }

static const tn_mx_rule user_row = {"", 0, TN_VARIADIC, import_user_operator, .has_several = has_several_outputs};

const tn_rule_set tn_mx_rules = {tables, sizeof(tn_mx_rule), &user_row};
