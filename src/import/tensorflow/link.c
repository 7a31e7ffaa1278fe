/* Resolves names to edges, and orders the vertices so that each one's region can be found. */
#include "import/tensorflow/link.h"

#include <stdlib.h>
#include <string.h>

#include "import/common/walk.h"
#include "import/tensorflow/regions.h"
#include "import/tensorflow/rule.h"

typedef struct {
    const tn_tf_graph *graph;
    tn_tf_linked linked;
    tn_map given_of; /* by name */
} linker;

/* What follows the last colon, or -1 if that is not a small number. */
static int numeric_suffix(const char *name) {
    enum { MAX_DIGITS = 6 };
    const char *colon = strrchr(name, ':');
    size_t digits = colon ? strspn(colon + 1, "0123456789") : 0;
    return digits && digits <= MAX_DIGITS && !colon[digits + 1] ? (int)strtol(colon + 1, NULL, 10) : -1;
}

static const char *without_suffix(tn_ctx *c, const char *name) {
    return tn_format(c, "%.*s", (int)(strrchr(name, ':') - name), name);
}

const tn_tf_node *tn_tf_find_tensor(tn_ctx *c, const tn_tf_graph *graph, const char *name, int *slot) {
    int number = numeric_suffix(name);
    *slot = number < 0 ? 0 : number;
    return tn_map_get_string(&graph->node_of, number < 0 ? name : without_suffix(c, name));
}

const char *tn_tf_tensor_name(tn_ctx *c, const tn_tf_node *node, int slot) {
    return slot ? tn_format(c, "%s:%d", node->name, slot) : node->name;
}

/* In a function, a tensor is node:output:n, for the nth of an output that may be a list. */
static const tn_tf_node *find_local_tensor(tn_ctx *c, const tn_tf_graph *function, const char *name, int *slot) {
    int nth = numeric_suffix(name);
    if (nth >= 0) name = without_suffix(c, name);
    if (!strchr(name, ':')) return NULL;
    const tn_tf_node *node = tn_map_get_string(&function->node_of, without_suffix(c, name));
    int first = node ? tn_tf_output_position(c, node, strrchr(name, ':') + 1) : -1;
    *slot = first + (nth < 0 ? 0 : nth);
    return first < 0 ? NULL : node;
}

static tn_tf_vertex *vertex_for(tn_ctx *c, linker *l, const tn_tf_node *node) {
    tn_tf_vertex *v = tn_map_get(&l->linked.vertex_of, node);
    if (v) return v;
    v = tn_copy(c, &(tn_tf_vertex){node, node->rule ? node->rule->role : TN_TF_PLAIN}, sizeof *v);
    tn_map_put(c, &l->linked.vertex_of, node, v);
    return v;
}

static void add_given(tn_ctx *c, linker *l, const char *name) {
    tn_tf_vertex *v = tn_copy(c, &(tn_tf_vertex){.role = TN_TF_GIVEN}, sizeof *v);
    tn_map_put_string(c, &l->given_of, name, v);
    TN_PUSH(c, l->linked.given, v);
}

static tn_tf_edge edge_from(tn_ctx *c, linker *l, const char *name) {
    int slot;
    const tn_tf_node *node = (l->graph->function ? find_local_tensor : tn_tf_find_tensor)(c, l->graph, name, &slot);
    const char *key = node && !l->graph->function ? tn_tf_tensor_name(c, node, slot) : name;
    tn_tf_vertex *given = tn_map_get_string(&l->given_of, key);
    if (given) return (tn_tf_edge){given};
    if (!node) tn_fail(c, TN_BAD_MODEL, "it reads '%s', which the graph does not have; export the model again", name);
    return (tn_tf_edge){vertex_for(c, l, node), slot};
}

static void find_inputs(tn_ctx *c, linker *l, tn_tf_vertex *v) {
    if (v->in.len) return;
    tn_push_node_context(c, tn_tf_view(v->node));
    tn_check_arity(c, tn_tf_view(v->node));
    TN_EACH (name, v->node->inputs) TN_PUSH(c, v->in, edge_from(c, l, name));
    tn_pop_context(c);
}

/* The vertices that edges come from, leaving out cuts and arguments. */
static tn_source_nodes sources_of(tn_ctx *c, tn_tf_edges edges) {
    tn_source_nodes sources = {0};
    TN_EACH (edge, edges)
        if (edge.from->node) TN_PUSH(c, sources, edge.from);
    return sources;
}

/* Only data edges make a node needed. A control dependency, such as an Assert, cannot change a frozen graph's results.
 */
static tn_source_nodes data_inputs(tn_ctx *c, void *state, const void *vertex) {
    tn_tf_vertex *v = (tn_tf_vertex *)vertex;
    v->is_needed = true;
    find_inputs(c, state, v);
    return sources_of(c, v->in);
}

/* Control dependencies do decide a node's region: they are how a constant gets into a branch. A loop's back edges are
 * left out, so that any cycle that remains is an error. */
static tn_source_nodes predecessors(tn_ctx *c, void *state, const void *vertex) {
    linker *l = state;
    tn_tf_vertex *v = (tn_tf_vertex *)vertex;
    find_inputs(c, l, v);
    TN_EACH (edge, v->in)
        if (v->role != TN_TF_MERGE || edge.from->role != TN_TF_NEXT_ITERATION) TN_PUSH(c, v->before, edge.from);
    TN_EACH (name, v->node->controls) {
        const tn_tf_node *node = tn_map_get_string(&l->graph->node_of, name);
        if (node) TN_PUSH(c, v->before, vertex_for(c, l, node));
    }
    tn_source_nodes earlier = {0};
    for (int i = v->before.len - 1; i >= 0; i--)
        if (v->before.v[i]->node) TN_PUSH(c, earlier, v->before.v[i]);
    return earlier;
}

static tn_tf_linked finish(tn_ctx *c, linker *l) {
    tn_mark_needed(c, &(tn_source_walk){&tn_tf_importer, data_inputs, l}, sources_of(c, l->linked.outputs));
    tn_source_walk walk = {&tn_tf_importer, predecessors, l};
    TN_EACH (node, l->graph->nodes) {
        const tn_tf_vertex *v = tn_map_get(&l->linked.vertex_of, node);
        if (!v || !v->is_needed) continue;
        tn_schedule_node(c, &walk, v);
        TN_PUSH(c, l->linked.needed, v);
    }
    tn_tf_regions regions = {0};
    TN_EACH (v, walk.order) tn_tf_place(c, &regions, (tn_tf_vertex *)v);
    return l->linked;
}

tn_tf_linked tn_tf_link_graph(tn_ctx *c, const tn_tf_graph *graph, tn_strings outputs, tn_strings cuts) {
    linker l = {graph};
    TN_EACH (name, cuts) {
        int slot;
        const tn_tf_node *node = tn_tf_find_tensor(c, graph, name, &slot);
        const char *plain = tn_tf_tensor_name(c, node, slot);
        if (tn_map_get_string(&l.given_of, plain)) tn_fail(c, TN_BAD_ARGUMENT, "'%s' is given twice", plain);
        add_given(c, &l, plain);
    }
    TN_EACH (name, outputs) TN_PUSH(c, l.linked.outputs, edge_from(c, &l, name));
    return finish(c, &l);
}

tn_tf_linked tn_tf_link_function(tn_ctx *c, const tn_tf_graph *function) {
    linker l = {function};
    TN_EACH (name, function->arguments) add_given(c, &l, name);
    TN_EACH (result, function->results) {
        const char *name = tn_map_get_string(&function->returned, result);
        if (!name) tn_fail(c, TN_BAD_MODEL, "it has no value for its result '%s'; export the model again", result);
        TN_PUSH(c, l.linked.outputs, edge_from(c, &l, name));
    }
    return finish(c, &l);
}

tn_tf_edge tn_tf_origin(tn_tf_edge edge) {
    while (edge.from->role == TN_TF_IDENTITY && edge.slot < edge.from->in.len) edge = edge.from->in.v[edge.slot];
    return edge;
}
