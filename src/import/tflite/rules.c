/* Every family of rules. */
#include "import/tflite/rule.h"

/* clang-format off */
#define FAMILIES(X) \
    X(activation) \
    X(arithmetic) \
    X(control) \
    X(convert) \
    X(detection) \
    X(lstm) \
    X(matmul) \
    X(norm) \
    X(picking) \
    X(random) \
    X(recurrent) \
    X(reduce) \
    X(resize) \
    X(shape) \
    X(signal) \
    X(slicing) \
    X(window) \
    /* one a line, in order */
/* clang-format on */

#define DECLARE(family) extern const tn_tflite_rule tn_tflite_##family##_rules[];
#define LIST(family) tn_tflite_##family##_rules,
FAMILIES(DECLARE)
static const void *const tables[] = {FAMILIES(LIST) NULL};

const tn_rule_set tn_tflite_rules = {tables, sizeof(tn_tflite_rule), &tn_tflite_user_row};
