/* The two branches of an If whose condition is only known at run time. */
#include <string.h>

#include "import/onnx/scope.h"

typedef struct {
    tn_onnx_branch *branch;
    tn_onnx_branch_builder build;
    void *state;
    int side;
} extension;

static void extend_branch(tn_ctx *c, void *state) {
    const extension *e = state;
    tn_graph *outer = c->graph;
    if (!e->branch->graph) e->branch->graph = tn_begin_graph(c);
    c->graph = e->branch->graph;
    e->branch->values = e->build(c, e->state, e->side);
    c->graph = outer;
}

void tn_onnx_extend_fork(tn_ctx *c, tn_onnx_fork *fork, tn_onnx_branch_builder build, void *state) {
    for (int side = 0; side < 2; side++) {
        tn_onnx_branch *branch = &fork->branches[side];
        tn_status status = tn_try(c, extend_branch, &(extension){branch, build, state, side}, &branch->error);
        if (status != TN_OK && status != TN_BAD_MODEL) tn_rethrow(c, &branch->error);
    }
    if (fork->branches[0].error.status && fork->branches[1].error.status) tn_rethrow(c, &fork->branches[0].error);
}

/* The other branch cannot run, so the If comes to a check of its condition, and this branch's nodes. */
static tn_onnx_values take_branch(tn_ctx *c, const tn_onnx_fork *fork, int side) {
    const char *why = fork->branches[!side].error.message, *inner = strstr(why, "node '");
    tn_expr *condition = tn_indices_of(c, fork->condition, 0, 1, "its condition").v[0];
    tn_require(c, tn_eq(c, condition, tn_index(c, !side)),
               tn_format(c, "these inputs take a branch that cannot run: %s", inner ? inner : why), NULL, NULL);
    const tn_graph *taken = fork->branches[side].graph;
    TN_EACH (n, taken->nodes) {
        n->graph = c->graph;
        for (int i = 0; i < 2 && n->attr.bodies[i]; i++) n->attr.bodies[i]->outer = c->graph;
        TN_PUSH(c, c->graph->nodes, n);
    }
    return fork->branches[side].values;
}

static tn_nodes flattened(tn_ctx *c, tn_onnx_values values) {
    tn_nodes tensors = {0};
    TN_EACH (value, values) {
        if (value.tensor) TN_PUSH(c, tensors, value.tensor);
        if (value.stack) TN_PUSH(c, tensors, value.stack);
        TN_EACH (item, value.items) TN_PUSH(c, tensors, item);
    }
    return tensors;
}

static bool are_alike(tn_ctx *c, tn_onnx_values a, tn_onnx_values b) {
    for (int i = 0; i < a.len; i++)
        if (a.v[i].kind != b.v[i].kind || a.v[i].items.len != b.v[i].items.len) return false;
    tn_nodes first = flattened(c, a), second = flattened(c, b);
    for (int i = 0; i < first.len; i++)
        if (tn_rank(first.v[i]) != tn_rank(second.v[i])) return false;
    return true;
}

bool tn_onnx_join_fork(tn_ctx *c, const tn_onnx_fork *fork, tn_onnx_values *results) {
    const tn_onnx_branch *then = &fork->branches[0], *otherwise = &fork->branches[1];
    if (then->error.status || otherwise->error.status) {
        *results = take_branch(c, fork, then->error.status ? 1 : 0);
        return true;
    }
    if (!are_alike(c, then->values, otherwise->values)) return false;
    then->graph->outputs = flattened(c, then->values);
    otherwise->graph->outputs = flattened(c, otherwise->values);
    tn_nodes joined = tn_if_nodes(c, fork->condition, then->graph, otherwise->graph);
    int next = 0;
    *results = (tn_onnx_values){0};
    TN_EACH (like, then->values) {
        tn_onnx_value value = {like.kind, like.tensor ? joined.v[next++] : NULL};
        if (like.stack) value.stack = joined.v[next++];
        while (value.items.len < like.items.len) TN_PUSH(c, value.items, joined.v[next++]);
        TN_PUSH(c, *results, value);
    }
    return true;
}
