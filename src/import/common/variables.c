#include "import/common/variables.h"

static bool is_all_zeros(tn_ctx *c, const tn_node *n) {
    if (n->op != &tn_op_constant) n = tn_can_fold(c, n) ? tn_fold_node(c, n) : NULL;
    if (!n) return false;
    const char *bytes = tn_constant_of(n)->data;
    for (int64_t i = tn_static_count(c, n) * tn_dtypes[n->dtype].bytes - 1; i >= 0; i--)
        if (bytes[i]) return false;
    return true;
}

tn_node *tn_starting_as(tn_ctx *c, tn_node *input, tn_node *initial, tn_nodes *flags) {
    if (is_all_zeros(c, initial)) return input;
    tn_node *is_set = tn_input(c, tn_format(c, "%s is set", input->name), TN_BOOL, (tn_exprs){0});
    TN_PUSH(c, *flags, is_set);
    return tn_where(c, is_set, input, initial);
}

void tn_feed_back(tn_ctx *c, const tn_node *input, tn_node *next, tn_nodes *outputs) {
    TN_PUSH(c, c->graph->feedback, (tn_feedback){outputs->len, (int)tn_input_of(input)->index});
    TN_PUSH(c, *outputs, next);
    TN_PUSH(c, c->graph->output_names, input->name);
}
