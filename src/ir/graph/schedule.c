#include "ir/graph/schedule.h"

typedef struct {
    tn_ints order;
    tn_group *group;
} entry;

static entry entry_of(const tn_schedule *schedule, const tn_node *n) {
    const entry *found = tn_find_node_entry(&schedule->nodes, n);
    return found ? *found : (entry){0};
}

tn_schedule tn_new_schedule(tn_ctx *c, const tn_graph *graph) {
    return (tn_schedule){tn_new_node_table(c, tn_all_nodes(c, graph), sizeof(entry))};
}

void tn_set_order(tn_ctx *c, tn_schedule *schedule, const tn_node *n, tn_ints order) {
    TN_ASSERT(c, order.len == tn_rank(n));
    for (int axis = 0; axis < order.len; axis++) TN_ASSERT(c, tn_ints_find(order, axis) >= 0);
    ((entry *)tn_node_entry(c, &schedule->nodes, n))->order = order;
}

bool tn_has_order(const tn_schedule *schedule, const tn_node *n) { return entry_of(schedule, n).order.len > 0; }

tn_ints tn_order_of(tn_ctx *c, const tn_schedule *schedule, const tn_node *n) {
    return tn_has_order(schedule, n) ? entry_of(schedule, n).order : tn_ints_range(c, 0, tn_rank(n));
}

tn_group *tn_join_group(tn_ctx *c, tn_schedule *schedule, tn_node *n, tn_group *group) {
    if (!group) group = tn_copy(c, &(tn_group){.root = n}, sizeof *group);
    TN_PUSH(c, group->members, n);
    return ((entry *)tn_node_entry(c, &schedule->nodes, n))->group = group;
}

tn_group *tn_group_of(const tn_schedule *schedule, const tn_node *n) { return entry_of(schedule, n).group; }

tn_group *tn_group_rooted_at(const tn_schedule *schedule, const tn_node *n) {
    tn_group *group = tn_group_of(schedule, n);
    return group && group->root == n ? group : NULL;
}
