#include "ir/verify.h"

#include "ir/expr/walk.h"
#include "support/map.h"

static void verify_node(tn_ctx *c, const tn_node *n, const tn_map *visible) {
    TN_EACH (input, n->in) TN_ASSERT(c, tn_map_get(visible, input));
    TN_EACH (dim, n->shape) TN_ASSERT(c, dim->dtype == TN_INDEX && (dim->has & ~TN_HAS_SYMBOL) == 0 && dim->hi >= 0);
    TN_ASSERT(c, n->dtype != TN_INDEX);
}

static void verify_nodes(tn_ctx *c, const tn_graph *graph, tn_map *visible) {
    TN_EACH (n, graph->nodes) {
        TN_ASSERT(c, n->graph == graph && !tn_map_get(visible, n));
        verify_node(c, n, visible);
        for (int i = 0; i < 2 && n->bodies[i]; i++) verify_nodes(c, n->bodies[i], visible);
        tn_map_put(c, visible, n, n);
    }
    TN_EACH (n, graph->inputs) TN_ASSERT(c, tn_map_get(visible, n));
    TN_EACH (n, graph->outputs) TN_ASSERT(c, tn_map_get(visible, n));
    TN_EACH (n, graph->nodes) tn_map_put(c, visible, n, NULL);
}

static void verify_graph(tn_ctx *c, void *graph) { verify_nodes(c, graph, &(tn_map){0}); }

/* It runs after every pass, so it leaves no memory behind. */
void tn_verify_graph(tn_ctx *c, const tn_graph *graph) { tn_work_apart(c, verify_graph, NULL, (void *)graph); }

typedef struct {
    tn_map declared;
    bool is_host, is_device;
    tn_exprs counters; /* of the enclosing independent loops */
} scope;

static void verify_expr(tn_ctx *c, tn_expr *e, const scope *in) {
    TN_ASSERT(c, !(e->has & TN_HAS_READ));
    tn_exprs parts = tn_parts(c, e);
    TN_EACH (part, parts) {
        bool is_passed_in = !in->is_host && part->role == TN_VAR_SYMBOL;
        TN_ASSERT(c, part->op != TN_VAR || is_passed_in || tn_map_get(&in->declared, part));
    }
}

/* Blocked sums branch on a count of their terms. An independent loop may hold that branch, because the count is the
 * same in all of its iterations. */
static bool tests_a_count(const tn_expr *e) {
    if (!tn_is_comparison(e->op) || !tn_is_const(e->arg[0])) return false;
    return e->arg[1]->op == TN_VAR && e->arg[1]->role == TN_VAR_MUTABLE && e->arg[1]->dtype == TN_I32;
}

static void verify_stmt(tn_ctx *c, const tn_stmt *s, const scope *in) {
    tn_exprs exprs = tn_stmt_exprs(c, s);
    TN_EACH (e, exprs) verify_expr(c, e, in);
    if (s->var) TN_ASSERT(c, s->var->dtype == s->value->dtype && s->var->lanes == s->value->lanes);
    if (s->index) TN_ASSERT(c, s->index->dtype == TN_INDEX && s->index->lanes == 1);
    switch (s->kind) {
    case TN_STMT_ASSIGN:
        TN_ASSERT(c, s->var->role == TN_VAR_SYMBOL
                         ? in->is_host
                         : s->var->role == TN_VAR_MUTABLE && tn_map_get(&in->declared, s->var));
        break;
    case TN_STMT_STORE:
        TN_ASSERT(c, s->value->dtype == s->buffer->dtype);
        TN_ASSERT(c, s->buffer->kind == TN_BUFFER_OUTPUT || s->buffer->kind == TN_BUFFER_STATE ||
                         s->buffer->kind >= TN_BUFFER_TEMPORARY || s->buffer->derivation);
        break;
    case TN_STMT_FOR:
        TN_EACH (counter, in->counters) TN_ASSERT(c, !tn_mentions(c, s->value, counter));
        break;
    case TN_STMT_WHILE:
    case TN_STMT_IF:
        TN_ASSERT(c, s->value->dtype == TN_BOOL && s->value->lanes == 1);
        TN_ASSERT(c, in->counters.len == 0 || (s->kind == TN_STMT_IF && tests_a_count(s->value)));
        break;
    case TN_STMT_BARRIER:
    case TN_STMT_INTRINSIC:
        TN_ASSERT(c, in->is_device && (!s->value || s->value->op == TN_LOAD));
        for (int i = 0; i < s->results; i++) TN_ASSERT(c, s->shape.v[i]->role == TN_VAR_MUTABLE);
        break;
    default: TN_ASSERT(c, in->is_host || s->kind < TN_STMT_CALL);
    }
}

static void verify_function(tn_ctx *c, const tn_function *f, bool is_host);

static void verify_block(tn_ctx *c, tn_block block, scope *in) {
    TN_EACH (s, block) {
        verify_stmt(c, s, in);
        if (s->callee) verify_function(c, s->callee, false);
        if (s->var) tn_map_put(c, &in->declared, s->var, s);
        if (s->independent) TN_PUSH(c, in->counters, s->var);
        verify_block(c, s->body, in);
        verify_block(c, s->otherwise, in);
        in->counters.len -= s->independent;
        if (s->kind == TN_STMT_FOR) tn_map_put(c, &in->declared, s->var, NULL);
    }
    TN_EACH (s, block)
        if (s->kind == TN_STMT_LET) tn_map_put(c, &in->declared, s->var, NULL);
}

static void verify_function(tn_ctx *c, const tn_function *f, bool is_host) {
    scope in = {.is_host = is_host, .is_device = f->group_size > 0};
    if (f->thread) {
        tn_map_put(c, &in.declared, f->thread, f);
        tn_map_put(c, &in.declared, f->group_size ? f->group : f->threads, f);
        if (f->resumes) tn_map_put(c, &in.declared, f->resumes, f);
    }
    verify_block(c, f->body, &in);
}

void tn_verify_program(tn_ctx *c, const tn_function *host) {
    verify_function(c, host, true);
    TN_EACH (buffer, host->buffers)
        if (buffer->derivation) verify_function(c, buffer->derivation, false);
}
