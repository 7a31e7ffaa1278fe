/* A symbol file names only its nodes. A tensor's name is its node's, and a suffix that depends on the operator. */
#include <stdlib.h>
#include <string.h>

#include "import/mxnet/rule.h"

static const char plain[] = "output";

static const char *suffix_of(tn_ctx *c, tn_mx_tensor tensor) {
    const tn_mx_rule *rule = tensor.node->rule;
    tn_strings listed = tn_words(c, rule && rule->outputs ? rule->outputs : plain, " ");
    bool is_numbered = rule && rule->has_several && rule->has_several(tensor.node);
    return is_numbered || tensor.index >= listed.len ? tn_format(c, "%s%d", plain, tensor.index)
                                                     : listed.v[tensor.index];
}

const char *tn_mx_tensor_name(tn_ctx *c, tn_mx_tensor tensor) {
    return tensor.node->op ? tn_format(c, "%s_%s", tensor.node->name, suffix_of(c, tensor)) : tensor.node->name;
}

/* Which of a node's outputs has the name, or -1. */
static int output_named(tn_ctx *c, tn_mx_node *node, const char *name) {
    enum { MAX_LISTED = 3 };
    size_t length = strlen(node->name);
    if (!node->op || strncmp(name, node->name, length) != 0 || name[length] != '_') return -1;
    const char *suffix = name + length + 1;
    long number = strtol(suffix + strcspn(suffix, "0123456789"), NULL, 10);
    for (int i = 0; i <= MAX_LISTED; i++) {
        int index = i < MAX_LISTED ? i : (int)tn_imin(number, INT32_MAX);
        if (strcmp(suffix, suffix_of(c, (tn_mx_tensor){node, index})) == 0) return index;
    }
    return -1;
}

tn_mx_tensor tn_mx_find_tensor(tn_ctx *c, const tn_mx_graph *graph, const char *name) {
    tn_strings heads = tn_mx_head_names(c, graph);
    for (int i = 0; i < heads.len; i++)
        if (strcmp(heads.v[i], name) == 0) return graph->heads.v[i];
    tn_mx_tensors found = {0};
    TN_EACH (node, graph->nodes) {
        int index = strcmp(node->name, name) == 0 ? 0 : output_named(c, node, name);
        if (index >= 0 && !node->op) return (tn_mx_tensor){node};
        if (index >= 0) TN_PUSH(c, found, (tn_mx_tensor){node, index});
    }
    if (found.len > 1)
        tn_fail(c, TN_BAD_ARGUMENT, "%d tensors are named '%s'; rename the one that you mean in the symbol file",
                found.len, name);
    return found.len ? found.v[0] : (tn_mx_tensor){0};
}

tn_strings tn_mx_head_names(tn_ctx *c, const tn_mx_graph *graph) {
    tn_strings names = {0};
    tn_map is_taken = {0};
    TN_EACH (head, graph->heads) {
        const char *name = tn_mx_tensor_name(c, head);
        while (tn_map_get_string(&is_taken, name)) name = tn_format(c, "%s_%d", name, names.len);
        tn_map_put_string(c, &is_taken, name, name);
        TN_PUSH(c, names, name);
    }
    return names;
}
