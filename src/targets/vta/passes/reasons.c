/* Explains why each kernel that does not run on VTA was left to the CPU. */
#include "ops/ops.h"
#include "targets/vta/passes/vta.h"

void tn_vta_note(tn_ctx *c, tn_vta_mapping *mapping, const char *layer, const char *verdict) {
    const char *earlier = layer ? tn_map_get(&mapping->verdicts, layer) : NULL;
    if (layer && (!earlier || !*earlier)) tn_map_put(c, &mapping->verdicts, layer, verdict);
}

static const char *general_reason(tn_ctx *c, const tn_node *n) {
    if (n->graph->outer) return "it is inside a loop or a branch";
    if (n->op == &tn_op_map) return "its formula is not one that VTA's ALU can compute exactly, or in 8 bits";
    return tn_format(c, "VTA has no instruction for %s", n->label ? n->label : n->op->name);
}

/* A group's reason is that of its anchor or its earliest member. A view's reason is used only if there is no other. */
static const char *reason_for(tn_ctx *c, const tn_vta_mapping *mapping, const tn_group *group) {
    if (group->producer) return reason_for(c, mapping, group->producer);
    bool converts = false;
    for (int i = group->members.len; i >= 0; i--) {
        const tn_node *n = i == group->members.len ? group->anchor : group->members.v[i];
        if (!n || tn_is_rearrangement(n)) continue;
        const char *verdict = n->layer ? tn_map_get(&mapping->verdicts, n->layer) : NULL;
        if (!verdict || *verdict) return verdict ? verdict : general_reason(c, n);
        converts = true;
    }
    return converts ? "" : general_reason(c, group->root);
}

void tn_explain_vta_fallbacks(tn_ctx *c, const tn_graph *graph, tn_schedule *schedule, const tn_vta_mapping *mapping) {
    tn_nodes all = tn_all_nodes(c, graph);
    TN_EACH (n, all) {
        tn_group *group = tn_group_rooted_at(schedule, n);
        if (group && n->op != &tn_op_vta_stream) group->reason = reason_for(c, mapping, group);
    }
}
