#include "ir/graph/graph.h"

#include "ir/expr/intern.h"
#include "ir/expr/walk.h"

tn_nodes tn_nodes_of(tn_ctx *c, tn_node *const *items, int count) {
    return (tn_nodes){tn_copy(c, items, (size_t)count * sizeof(tn_node *)), count, count};
}

int tn_nodes_find(tn_nodes list, const tn_node *item) {
    for (int i = 0; i < list.len; i++)
        if (list.v[i] == item) return i;
    return -1;
}

tn_graph *tn_begin_graph(tn_ctx *c) {
    tn_graph *graph = TN_NEW(c, tn_graph, 1);
    graph->outer = c->graph;
    graph->layer = c->graph ? c->graph->layer : NULL;
    return c->graph = graph;
}

void tn_end_graph(tn_ctx *c, tn_nodes outputs) {
    c->graph->outputs = tn_nodes_of(c, outputs.v, outputs.len);
    c->graph = c->graph->outer;
}

tn_node *tn_append_node(tn_ctx *c, const tn_node *description) {
    tn_node *n = TN_NEW(c, tn_node, 1);
    *n = (tn_node){description->op,
                   description->dtype,
                   tn_exprs_of(c, description->shape.v, description->shape.len),
                   tn_nodes_of(c, description->in.v, description->in.len),
                   tn_copy_attributes(c, &description->op->attributes, description->attrs),
                   {description->bodies[0], description->bodies[1]},
                   description->label,
                   .id = tn_next_node_id(c),
                   .graph = c->graph,
                   .layer = c->graph->layer};
    TN_PUSH(c, c->graph->nodes, n);
    return n;
}

static void gather(tn_ctx *c, const tn_graph *graph, tn_nodes *all) {
    TN_EACH (n, graph->nodes) {
        for (int i = 0; i < 2 && n->bodies[i]; i++) gather(c, n->bodies[i], all);
        TN_PUSH(c, *all, n);
    }
}

tn_nodes tn_all_nodes(tn_ctx *c, const tn_graph *graph) {
    tn_nodes all = {0};
    gather(c, graph, &all);
    return all;
}

int64_t tn_static_count(tn_ctx *c, const tn_node *n) {
    tn_expr *count = tn_element_count(c, n->shape);
    return tn_is_const(count) ? count->value.i : -1;
}

tn_expr *tn_read(tn_ctx *c, tn_node *n, tn_exprs position) {
    TN_ASSERT(c, position.len == tn_rank(n));
    return tn_build(c, &(tn_expr){TN_READ, n->dtype, 1, position.len, position.v, .node = n});
}

typedef struct {
    tn_source_finder source;
    void *state;
} binding;

static tn_expr *bind_read(tn_ctx *c, tn_expr *e, void *state) {
    const binding *b = state;
    return e->op == TN_READ ? tn_at(c, b->source(c, e->node, b->state), (tn_exprs){e->arg, e->arity}) : e;
}

tn_compute tn_bind_reads(tn_ctx *c, tn_compute compute, tn_source_finder source, void *state) {
    tn_exprs exprs = tn_compute_exprs(c, &compute);
    for (int i = 0; i < exprs.len; i++)
        exprs.v[i] = tn_rewrite(c, exprs.v[i], TN_HAS_READ, bind_read, &(binding){source, state});
    return tn_with_exprs(c, compute, exprs);
}

static tn_source given_source(tn_ctx *c, tn_node *n, void *given) {
    const tn_source *source = tn_map_get(given, n);
    TN_ASSERT(c, source);
    return *source;
}

static tn_compute bind_given(tn_ctx *c, tn_compute compute, const tn_node *n, const tn_source *in) {
    tn_map given = {0};
    for (int i = n->in.len - 1; i >= 0; i--) tn_map_put(c, &given, n->in.v[i], &in[i]);
    return tn_bind_reads(c, compute, given_source, &given);
}

tn_compute tn_bind_inputs(tn_ctx *c, const tn_node *n, const tn_source *in) {
    return bind_given(c, n->op->define(c, n), n, in);
}

tn_compute tn_bind_factors(tn_ctx *c, const tn_node *n, const tn_source *in, tn_expr *factors[2]) {
    tn_compute d = n->op->define(c, n);
    for (int i = 0; i < 2; i++) {
        tn_compute factor = {d.shape, d.at, .value = d.reductions.v[0].value->arg[i]};
        factors[i] = bind_given(c, factor, n, in).value;
    }
    return d;
}

void tn_emit_plain(tn_ctx *c, const tn_node *n, const tn_source *in, tn_source out) {
    if (n->op->emit) {
        n->op->emit(c, n, in, out);
        return;
    }
    tn_compute compute = tn_bind_inputs(c, n, in);
    tn_emit_compute(c, &compute, out);
}
