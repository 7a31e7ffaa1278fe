#include "import/onnx/plan.h"

#include <inttypes.h>

#include "import/common/tally.h"
#include "import/onnx/rule.h"

/* What defines a name: a node, an initializer, or with neither, an input. */
typedef struct {
    tn_onnx_node *node;
    tn_onnx_tensor *initializer;
    tn_strings reads; /* the node's inputs, and what its subgraphs capture */
    int next_read;
    enum { UNUSED, NEEDED, OPEN, PLACED } state;
} source;

typedef TN_LIST(source *) sources;

typedef struct {
    tn_onnx_plan *plan;
    tn_map source_of;
    const tn_map *cuts; /* NULL in a body */
    sources nodes, pending;
} planner;

static source *define(tn_ctx *c, planner *p, const char *name, source *by) {
    if (tn_map_get_string(&p->source_of, name))
        tn_fail(c, TN_BAD_MODEL, "the tensor '%s' is defined twice%s; give each tensor its own name", name,
                by->node
                    ? tn_format(c, ", the second time by node '%s' (%s)", tn_onnx_node_name(by->node), by->node->op)
                    : "");
    tn_map_put_string(c, &p->source_of, name, by);
    return by;
}

static void find_sources(tn_ctx *c, planner *p, const tn_onnx_graph *graph) {
    TN_EACH (port, graph->inputs) define(c, p, port->name, TN_NEW(c, source, 1));
    TN_EACH (tensor, graph->initializers) {
        source *listed = tn_map_get_string(&p->source_of, tensor->name); /* old files list weights as inputs too */
        if (!listed || listed->initializer) listed = define(c, p, tensor->name, TN_NEW(c, source, 1));
        listed->initializer = tensor;
    }
    TN_EACH (node, graph->nodes) {
        source *by = tn_copy(c, &(source){node}, sizeof *by);
        TN_PUSH(c, p->nodes, by);
        TN_EACH (name, node->outputs)
            if (*name) define(c, p, name, by);
    }
}

static bool is_cut(const planner *p, const char *name) { return p->cuts && tn_map_get_string(p->cuts, name); }

static void need(tn_ctx *c, planner *p, const char *name, const tn_onnx_node *reader) {
    if (tn_map_get_string(&p->plan->is_read, name)) return;
    tn_map_put_string(c, &p->plan->is_read, name, name);
    if (is_cut(p, name)) return;
    source *from = tn_map_get_string(&p->source_of, name);
    if (!from && p->cuts && reader)
        tn_fail(c, TN_BAD_MODEL, "node '%s' (%s): it reads '%s', which nothing defines; export the model again",
                tn_onnx_node_name(reader), reader->op, name);
    if (!from && p->cuts) tn_fail(c, TN_BAD_MODEL, "nothing defines the output '%s'; export the model again", name);
    if (!from) TN_PUSH(c, p->plan->captures, name);
    if (!from || from->state != UNUSED) return;
    from->state = NEEDED;
    if (from->node) TN_PUSH(c, p->pending, from);
    if (from->initializer) TN_PUSH(c, p->plan->initializers, from->initializer);
}

static tn_strings names_read(tn_ctx *c, const tn_onnx_node *node) {
    tn_strings names = {0};
    TN_EACH (name, node->inputs)
        if (*name) TN_PUSH(c, names, name);
    TN_EACH (attribute, node->attributes) {
        if (!attribute->graph) continue;
        const tn_onnx_plan *body = tn_onnx_plan_body(c, attribute->graph);
        TN_EACH (name, body->captures) TN_PUSH(c, names, name);
    }
    return names;
}

static _Noreturn void fail_cycle(tn_ctx *c, sources path, const source *again) {
    enum { MAX_SHOWN = 12 };
    const char *name = tn_onnx_node_name(again->node);
    tn_text text = {0};
    for (int i = path.len - 1; path.v[i] != again; i--) {
        if (path.len - i <= MAX_SHOWN) tn_print(c, &text, " -> '%s'", tn_onnx_node_name(path.v[i]->node));
        else if (path.len - i == MAX_SHOWN + 1) tn_print(c, &text, " -> ...");
    }
    tn_fail(c, TN_BAD_MODEL, "the graph has a cycle, through the nodes '%s'%s -> '%s'; export the model again", name,
            tn_chars(&text), name);
}

/* Depth first, with a stack of its own. */
static void place(tn_ctx *c, planner *p, source *first) {
    first->state = OPEN;
    TN_PUSH(c, p->pending, first);
    while (p->pending.len > 0) {
        source *top = p->pending.v[p->pending.len - 1];
        if (top->next_read == top->reads.len) {
            top->state = PLACED;
            TN_PUSH(c, p->plan->nodes, top->node);
            TN_PUSH(c, p->plan->reads, top->reads);
            p->pending.len--;
            continue;
        }
        const char *name = top->reads.v[top->next_read++];
        source *from = is_cut(p, name) ? NULL : tn_map_get_string(&p->source_of, name);
        if (!from || !from->node || from->state == PLACED) continue;
        if (from->state == OPEN) fail_cycle(c, p->pending, from);
        from->state = OPEN;
        TN_PUSH(c, p->pending, from);
    }
}

static void note_reader(tn_ctx *c, tn_onnx_plan *plan, tn_strings names, int position) {
    const int *kept = tn_copy(c, &position, sizeof position);
    TN_EACH (name, names) tn_map_put_string(c, &plan->last_readers, name, kept);
}

int tn_onnx_last_reader(const tn_onnx_plan *plan, const char *name) {
    const int *position = tn_map_get_string(&plan->last_readers, name);
    return position ? *position : -1;
}

tn_onnx_plan *tn_onnx_plan_model(tn_ctx *c, tn_onnx_graph *graph, tn_strings outputs, const tn_map *cuts) {
    planner p = {TN_NEW(c, tn_onnx_plan, 1), .cuts = cuts};
    p.plan->outputs = outputs;
    find_sources(c, &p, graph);
    TN_EACH (name, outputs) need(c, &p, name, NULL);
    while (p.pending.len > 0) {
        source *next = p.pending.v[--p.pending.len];
        next->reads = names_read(c, next->node);
        TN_EACH (name, next->reads) need(c, &p, name, next->node);
    }
    TN_EACH (node, p.nodes)
        if (node->state == NEEDED) place(c, &p, node);
    TN_EACH (reads, p.plan->reads) note_reader(c, p.plan, reads, reads_at);
    note_reader(c, p.plan, outputs, p.plan->nodes.len);
    return p.plan;
}

tn_onnx_plan *tn_onnx_plan_body(tn_ctx *c, tn_onnx_graph *body) {
    if (body->plan) return body->plan;
    tn_strings outputs = {0};
    TN_EACH (port, body->outputs) TN_PUSH(c, outputs, port->name);
    return body->plan = tn_onnx_plan_model(c, body, outputs, NULL);
}

static void check_opset(tn_ctx *c, int64_t opset) {
    if (opset == 0)
        tn_fail(c, TN_BAD_MODEL, "it does not say which opset of the standard operators it uses; export it again");
    if (opset < TN_ONNX_OLDEST_OPSET || opset > TN_ONNX_NEWEST_OPSET)
        tn_fail(c, TN_UNSUPPORTED,
                "it uses opset %" PRId64 ", and Tenon reads %d to %d; export it for one of those, or convert it with "
                "onnx.version_converter",
                opset, TN_ONNX_OLDEST_OPSET, TN_ONNX_NEWEST_OPSET);
}

static void tally_unsupported(tn_ctx *c, tn_tally *tally, const tn_onnx_node *node) {
    const char *name = tn_onnx_op_name(c, node);
    if (!*node->domain) check_opset(c, node->opset);
    if (tn_onnx_find_rule(name, TN_ONNX_ANY_OPSET)) name = tn_format(c, "%s in opset %" PRId64, name, node->opset);
    tn_tally_operator(c, tally, name, tn_onnx_node_name(node), false);
}

void tn_onnx_check_support(tn_ctx *c, const tn_onnx_plan *plan) {
    TN_LIST(const tn_onnx_plan *) plans = {0};
    tn_tally tally = {0};
    tn_map is_listed = {0};
    TN_PUSH(c, plans, plan);
    TN_EACH (next, plans) {
        TN_EACH (node, next->nodes) {
            TN_EACH (attribute, node->attributes)
                if (attribute->graph) TN_PUSH(c, plans, tn_onnx_plan_body(c, attribute->graph));
            if (node->function && !tn_map_get(&is_listed, node->function)) {
                tn_map_put(c, &is_listed, node->function, node);
                TN_PUSH(c, plans, tn_onnx_plan_body(c, &node->function->body));
            }
            if (!node->rule && !node->function) tally_unsupported(c, &tally, node);
        }
    }
    tn_require_supported(c, &tally);
}
