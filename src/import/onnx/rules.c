/* Every family of rules. */
#include "import/common/user_operators.h"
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
    X(microsoft_activation) \
    X(microsoft_attention) \
    X(microsoft_dynamic) \
    X(microsoft_experts) \
    X(microsoft_fused) \
    X(microsoft_grouped) \
    X(microsoft_norm) \
    X(microsoft_packed) \
    X(microsoft_qlinear) \
    X(microsoft_recurrent) \
    X(microsoft_relative) \
    X(microsoft_rotary) \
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
static const void *const tables[] = {FAMILIES(LIST) NULL};

static tn_node *import_user_operator(tn_ctx *c, tn_onnx_call *op) {
    tn_nodes outputs = tn_apply_user_operator(c, op->node->rule, op->in, op->attrs);
    TN_EACH (output, outputs) tn_onnx_set_output(op, output_at, output);
    return NULL;
}

static const tn_onnx_rule user_row = {"", 1, TN_NOW, 0, TN_VARIADIC, TN_VARIADIC, import_user_operator};

const tn_rule_set tn_onnx_rules = {tables, sizeof(tn_onnx_rule), &user_row};

const tn_onnx_rule *tn_onnx_find_rule(const tn_onnx_model *model, const char *name, int64_t opset) {
    for (int i = 0;; i++) {
        const tn_onnx_rule *rule = tn_find_rule(&model->rules, name, i);
        if (!rule || opset == TN_ONNX_ANY_OPSET || (rule->first_opset <= opset && opset <= rule->last_opset))
            return rule;
    }
}
