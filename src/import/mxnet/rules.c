/* Every family of rules. */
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

const tn_rule_set tn_mx_rules = {tables, sizeof(tn_mx_rule)};
