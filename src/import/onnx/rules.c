/* Every family of rules. */
#include <string.h>

#include "import/onnx/rule.h"

/* clang-format off */
#define FAMILIES(X) \
    X(activation) \
    X(algebra) \
    X(attention) \
    X(control) \
    X(elementwise) \
    X(gguf) \
    X(legacy) \
    X(matmul) \
    X(microsoft) \
    X(ml_ensembles) \
    X(ml_features) \
    X(ml_linear) \
    X(ngrams) \
    X(norm) \
    X(packing) \
    X(quantize) \
    X(random) \
    X(recurrent) \
    X(reduce) \
    X(resize) \
    X(sample) \
    X(scatter) \
    X(selection) \
    X(sequence) \
    X(shape) \
    X(signal) \
    X(slicing) \
    X(stateful) \
    X(window) \
    /* one a line, in order */
/* clang-format on */

#define DECLARE(family) extern const tn_onnx_rule tn_onnx_##family##_rules[];
#define LIST(family) tn_onnx_##family##_rules,
FAMILIES(DECLARE)
static const tn_onnx_rule *const tables[] = {FAMILIES(LIST)};

const tn_onnx_rule *tn_onnx_rule_at(int nth) {
    for (int i = 0; i < TN_COUNT(tables); i++)
        for (const tn_onnx_rule *rule = tables[i]; rule->name; rule++)
            if (nth-- == 0) return rule;
    return NULL;
}

const tn_onnx_rule *tn_onnx_find_rule(const char *name, int64_t opset) {
    for (int i = 0; i < TN_COUNT(tables); i++)
        for (const tn_onnx_rule *rule = tables[i]; rule->name; rule++) {
            bool covers = opset == TN_ONNX_ANY_OPSET || (rule->first_opset <= opset && opset <= rule->last_opset);
            if (covers && rule->name[0] == name[0] && strcmp(rule->name, name) == 0) return rule;
        }
    return NULL;
}
