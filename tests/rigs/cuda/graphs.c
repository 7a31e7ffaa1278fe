/* The stand-in's graphs. A graph runs the last of its nodes that is ready, so a missing edge gives a wrong answer. */
#include <stdlib.h>
#include <string.h>

#include "streams.h"

struct CUgraphNode_st {
    tn_cu_graph graph;
    int number, edge_count, after[64];
    rig_commands command;
};

struct CUgraph_st {
    int count;
    tn_cu_node *nodes;
};

struct CUgraphExec_st {
    tn_cu_graph source;
    int count, *order;
    rig_commands commands[];
};

unsigned cuGraphCreate(tn_cu_graph *graph, unsigned flags) {
    rig_need_context();
    return *graph = rig_new(sizeof **graph), flags;
}

static void add_edge(tn_cu_node from, tn_cu_node to) {
    if (from->graph != to->graph || from->number >= to->number || to->edge_count == 64) rig_fail("a bad edge");
    for (int i = 0; i < to->edge_count; i++)
        if (to->after[i] == from->number) rig_fail("an edge was added twice");
    to->after[to->edge_count++] = from->number;
}

static tn_cu_node add_node(tn_cu_graph graph, const tn_cu_node *after, size_t count) {
    rig_need_context();
    tn_cu_node node = rig_new(sizeof *node),
               *nodes = realloc(graph->nodes, (size_t)(graph->count + 1) * sizeof(tn_cu_node));
    if (!nodes) rig_fail("out of memory");
    node->graph = graph, node->number = graph->count++;
    graph->nodes = nodes, nodes[node->number] = node;
    for (size_t i = 0; i < count; i++) add_edge(after[i], node);
    return node;
}

unsigned cuGraphAddKernelNode_v2(tn_cu_node *node, tn_cu_graph graph, const tn_cu_node *after, size_t count,
                                 const struct CUDA_KERNEL_NODE_PARAMS_v2_st *kernel) {
    *node = add_node(graph, after, count);
    rig_add_kernel(&(*node)->command, (const tn_cu_kernel_node *)kernel, "node");
    return 0;
}

unsigned cuGraphAddEventRecordNode(tn_cu_node *node, tn_cu_graph graph, const tn_cu_node *after, size_t count,
                                   tn_cu_event event) {
    *node = add_node(graph, after, count);
    return rig_add_timestamp(&(*node)->command, &event->seconds), 0;
}

unsigned cuGraphAddDependencies_v2(tn_cu_graph graph, const tn_cu_node *from, const tn_cu_node *to,
                                   const struct CUgraphEdgeData_st *edges, size_t count) {
    static const tn_cu_edge programmatic = {TN_CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC, 0,
                                            TN_CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
    if (count != 1 || (*to)->graph != graph || memcmp(edges, &programmatic, sizeof programmatic) != 0)
        rig_fail("only single programmatic edges are implemented");
    if (rig_setting("RIG_NO_OVERLAP", 0)) return 1;
    const rig_kernel *kernel = (*to)->command.first->launch.kernel;
    if (!(*from)->command.first->launch.kernel || !kernel || !kernel->awaits_previous)
        rig_fail("a programmatic edge needs two kernels, of which the second waits for the first");
    rig_log("overlap %s", kernel->name);
    return add_edge(*from, *to), 0;
}

static bool is_ready(const struct CUgraphNode_st *node, const bool *is_done) {
    for (int i = 0; i < node->edge_count; i++)
        if (!is_done[node->after[i]]) return false;
    return !is_done[node->number];
}

unsigned cuGraphInstantiateWithFlags(tn_cu_executable *executable, tn_cu_graph graph, unsigned long long flags) {
    rig_need_context();
    if (flags) rig_fail("no flags are implemented");
    tn_cu_executable made = *executable = rig_new(sizeof *made + (size_t)graph->count * sizeof(rig_commands));
    *made = (struct CUgraphExec_st){graph, graph->count, rig_new((size_t)graph->count * sizeof(int))};
    bool *is_done = rig_new((size_t)graph->count);
    for (int i = 0; i < graph->count; i++) {
        int next = graph->count - 1;
        while (!is_ready(graph->nodes[next], is_done)) next--;
        is_done[made->order[i] = next] = true;
        rig_add_all(&made->commands[i], &graph->nodes[i]->command);
    }
    free(is_done);
    rig_log("instantiate");
    return 0;
}

unsigned cuGraphExecKernelNodeSetParams_v2(tn_cu_executable executable, tn_cu_node node,
                                           const struct CUDA_KERNEL_NODE_PARAMS_v2_st *kernel) {
    if (node->graph != executable->source) rig_fail("that node is of another graph");
    rig_clear_commands(&executable->commands[node->number]);
    return rig_add_kernel(&executable->commands[node->number], (const tn_cu_kernel_node *)kernel, "update"), 0;
}

unsigned cuGraphLaunch(tn_cu_executable executable, tn_cu_stream stream) {
    rig_log("replay");
    for (int i = 0; i < executable->count; i++)
        rig_add_all(rig_queue_of(stream), &executable->commands[executable->order[i]]);
    return 0;
}

unsigned cuGraphDestroy(tn_cu_graph graph) {
    rig_need_context();
    for (int i = 0; i < graph->count; i++) {
        rig_clear_commands(&graph->nodes[i]->command);
        free(graph->nodes[i]);
    }
    free(graph->nodes);
    return free(graph), 0;
}

unsigned cuGraphExecDestroy(tn_cu_executable executable) {
    rig_need_context();
    for (int i = 0; i < executable->count; i++) rig_clear_commands(&executable->commands[i]);
    free(executable->order);
    return free(executable), 0;
}
