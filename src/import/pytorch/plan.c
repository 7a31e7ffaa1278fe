/* Finds the nodes that some outputs need. A node that writes in place is needed if its storage is read after it. */
#include "import/pytorch/scope.h"

typedef struct {
    tn_pt_scope *scope;
    bool *is_live; /* by a storage's id */
} planner;

static void need(const planner *p, const tn_pt_value *value) {
    if (!value) return;
    p->scope->is_needed[value->id] = true;
    if (!p->scope->is_given[value->id]) p->is_live[value->storage->id] = true;
}

static bool is_check(const tn_pt_node *node) { return node->rule && (node->rule->traits & TN_PT_CHECKS); }

static bool is_needed(const planner *p, const tn_pt_node *node, bool keeps_all_checks) {
    TN_EACH (result, node->results)
        if (result && p->scope->is_needed[result->id] && !p->scope->is_given[result->id]) return true;
    if (node->written) return p->is_live[node->written->storage->id];
    /* An unknown operator that gives no result can only be there for its effect, such as a write to an argument. */
    if (!node->rule) return !node->results.len || !node->results.v[0];
    return keeps_all_checks && is_check(node) && node->reads.len && !node->reads.v[0]->meta;
}

/* A check on sizes that are there anyway costs nothing, and a part of the model may rest on it. */
static bool is_free(const tn_pt_node *node, const bool *is_there) {
    TN_EACH (value, node->reads)
        if (!is_there[value->id]) return false;
    return is_check(node) || (node->rule && node->results.len == 1 && node->results.v[0] && !node->results.v[0]->meta);
}

static void plan_graph(tn_ctx *c, const planner *p, const tn_pt_graph *graph, tn_pt_args outputs, bool keeps_all_checks,
                       bool *is_there) {
    bool *is_step = TN_NEW(c, bool, graph->nodes.len);
    TN_EACH (output, outputs) need(p, output.value);
    for (int i = graph->nodes.len - 1; i >= 0; i--) {
        is_step[i] = is_needed(p, graph->nodes.v[i], keeps_all_checks);
        for (int j = 0; is_step[i] && j < graph->nodes.v[i]->reads.len; j++) need(p, graph->nodes.v[i]->reads.v[j]);
    }
    tn_source_nodes *steps = TN_NEW(c, tn_source_nodes, 1);
    tn_map_put(c, &p->scope->steps_of, graph, steps);
    TN_EACH (input, graph->inputs)
        if (input) is_there[input->id] = p->scope->is_needed[input->id];
    TN_EACH (node, graph->nodes) {
        if (!is_step[node_at] && !is_free(node, is_there)) continue;
        TN_PUSH(c, *steps, node);
        TN_EACH (result, node->results)
            if (result) is_there[result->id] = !result->meta || p->scope->is_needed[result->id];
        tn_tally_operator(c, &p->scope->driver.operators, node->op, node->name, node->rule != NULL);
        TN_EACH (arg, node->args)
            if (arg.graph) plan_graph(c, p, arg.graph, arg.graph->outputs, true, is_there);
    }
}

void tn_pt_plan(tn_ctx *c, tn_pt_scope *scope, tn_pt_args outputs, bool keeps_all_checks) {
    int count = scope->model->value_count;
    plan_graph(c, &(planner){scope, TN_NEW(c, bool, count)}, scope->model->graph, outputs, keeps_all_checks,
               TN_NEW(c, bool, count));
}
