/* Every family of rules. */
#include <string.h>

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
static const tn_tflite_rule *const tables[] = {FAMILIES(LIST)};

const tn_tflite_rule *tn_tflite_rule_at(int nth) {
    for (int i = 0; i < TN_COUNT(tables); i++)
        for (const tn_tflite_rule *rule = tables[i]; rule->name; rule++)
            if (nth-- == 0) return rule;
    return NULL;
}

const tn_tflite_rule *tn_tflite_find_rule(const char *name) {
    for (int i = 0; i < TN_COUNT(tables); i++)
        for (const tn_tflite_rule *rule = tables[i]; rule->name; rule++)
            if (strcmp(rule->name, name) == 0) return rule;
    return NULL;
}
