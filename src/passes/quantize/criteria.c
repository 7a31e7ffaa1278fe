/* Follows the effect of quantization forward through a graph. It then walks back from each output to the last tensors
 * in which a small error still makes only a small difference. */
#include "passes/quantize/criteria.h"

#include "ir/expr/walk.h"
#include "ops/ops.h"

/* How a tensor responds to a small error in the quantized layers. */
typedef enum {
    UNAFFECTED,
    SMOOTH,
    STEPPED, /* each element stays in its place, but jumps: a mask, or a rounded number */
    SELECTED /* which elements it has, or their order, may change: after an argmax, a top-k or suppressing boxes */
} response;

typedef struct {
    response response;
    tn_criterion_kind kind;
    tn_nodes sources; /* its inputs, what its bodies read, and the nodes that set its sizes */
} facts;

typedef struct {
    tn_map facts;
    tn_map binders; /* each symbol that quantization may change, to the node that sets it */
    const tn_map *results;
} analysis;

static const facts *about(const analysis *a, const tn_node *n) { return tn_map_get(&a->facts, n); }

static bool selects(const tn_node *n) {
    if (n->op == &tn_op_map || n->op == &tn_op_result || n->bodies[0] || tn_is_float(n->dtype)) return false;
    TN_EACH (input, n->in)
        if (tn_is_float(input->dtype)) return true;
    return false;
}

/* An If or a Loop is treated as one node, whose sources are all that its bodies read from outside. Returns whether
 * anything in it selects. */
static bool add_captures(tn_ctx *c, const tn_node *owner, tn_nodes *sources) {
    bool has_selection = false;
    for (int side = 0; side < 2 && owner->bodies[side]; side++) {
        tn_nodes inner = tn_all_nodes(c, owner->bodies[side]), read = {0};
        TN_EACH (output, owner->bodies[side]->outputs) TN_PUSH(c, read, output);
        TN_EACH (n, inner) {
            has_selection |= selects(n);
            TN_EACH (input, n->in) TN_PUSH(c, read, input);
        }
        TN_EACH (n, read)
            if (!n->graph->outer) TN_PUSH(c, *sources, n);
    }
    return has_selection;
}

static void add_binders(tn_ctx *c, const analysis *a, const tn_node *n, tn_nodes *sources) {
    TN_EACH (size, n->shape) {
        tn_exprs parts = a->binders.count ? tn_parts(c, size) : (tn_exprs){0};
        TN_EACH (part, parts)
            if (tn_map_get(&a->binders, part)) TN_PUSH(c, *sources, tn_map_get(&a->binders, part));
    }
}

/* Whether a smooth operand reaches a map's value other than through rounding or a comparison. */
static bool passes_smoothly(tn_ctx *c, const analysis *a, const tn_node *map) {
    tn_map smooth = {0};
    tn_exprs parts = tn_parts(c, tn_map_of(map)->formula);
    TN_EACH (e, parts) {
        if (!tn_is_float(e->dtype) || e->op == TN_FLOOR || e->op == TN_CEIL || e->op == TN_ROUND) continue;
        bool is_smooth = e->op == TN_OPERAND && about(a, map->in.v[e->number])->response == SMOOTH;
        for (int i = 0; i < e->arity; i++) is_smooth |= tn_map_get(&smooth, e->arg[i]) != NULL;
        if (is_smooth) tn_map_put(c, &smooth, e, e);
    }
    return tn_map_get(&smooth, tn_map_of(map)->formula);
}

static response response_of(tn_ctx *c, const analysis *a, const tn_node *n, tn_nodes sources, bool is_selection) {
    bool has[SELECTED + 1] = {0};
    TN_EACH (source, sources) has[about(a, source)->response] = true;
    if (has[SELECTED]) return SELECTED;
    if (tn_map_get(a->results, n)) return SMOOTH;
    if (!has[SMOOTH] && !has[STEPPED]) return UNAFFECTED;
    if (is_selection) return SELECTED;
    if (n->op == &tn_op_map) return passes_smoothly(c, a, n) ? SMOOTH : STEPPED;
    if (n->bodies[0] || tn_is_float(n->dtype)) return has[SMOOTH] ? SMOOTH : STEPPED;
    return n->op == &tn_op_result || tn_only_moves(c, n) ? STEPPED : SELECTED;
}

static bool is_squashing(tn_ctx *c, const tn_node *n) { return n->op == &tn_op_softmax || tn_is_map(c, n, TN_SIGMOID); }

/* What is computed from probabilities alone, such as a detector's product of two scores, is of their kind. */
static tn_criterion_kind kind_of(tn_ctx *c, const analysis *a, const tn_node *n) {
    if (is_squashing(c, n)) return n->op == &tn_op_softmax ? TN_SOFTMAX_RESULT : TN_SIGMOID_RESULT;
    if (n->op != &tn_op_map && n->op != &tn_op_reduce && !tn_only_moves(c, n)) return TN_VALUES;
    tn_criterion_kind kind = TN_VALUES;
    TN_EACH (input, n->in) {
        if (about(a, input)->response != SMOOTH) continue;
        kind = about(a, input)->kind;
        if (kind == TN_VALUES) break;
    }
    return kind;
}

static void study(tn_ctx *c, analysis *a, tn_node *n) {
    facts *f = TN_NEW(c, facts, 1);
    TN_EACH (input, n->in) TN_PUSH(c, f->sources, input);
    bool is_selection = add_captures(c, n, &f->sources) || selects(n);
    add_binders(c, a, n, &f->sources);
    f->response = response_of(c, a, n, f->sources, is_selection);
    if (f->response == SMOOTH) f->kind = kind_of(c, a, n);
    tn_map_put(c, &a->facts, n, f);
    if (n->op == &tn_op_bind && f->response != UNAFFECTED)
        TN_EACH (symbol, tn_bind_of(n)->symbols) tn_map_put(c, &a->binders, symbol, n);
}

/* Why the walk back from an output has reached a node. Each demand implies those before it. */
typedef enum { UPSTREAM = 1, INSPECTED, PART, JUDGED } demand;

typedef struct {
    const analysis *analysis;
    const tn_node *output;
    tn_map demands;
    tn_criteria found;
} walk;

static demand demand_on(const walk *w, const tn_node *n) {
    const demand *d = tn_map_get(&w->demands, n);
    return d ? *d : 0;
}

static void ask(tn_ctx *c, walk *w, const tn_node *n, demand d) {
    if (d > demand_on(w, n)) tn_map_put(c, &w->demands, n, tn_copy(c, &d, sizeof d));
}

static const char *name_of(const tn_node *n) { return n->name ? n->name : n->layer ? n->layer : n->op->name; }

static void add_criterion(tn_ctx *c, walk *w, tn_node *n, demand d) {
    const char *what = n == w->output ? ""
                       : d == PART    ? tn_format(c, "measured on its part '%s'", name_of(n))
                                      : tn_format(c, "measured on '%s', which decides it", name_of(n));
    TN_PUSH(c, w->found.all, (tn_criterion){n, about(w->analysis, n)->kind, {0}, d == JUDGED, what});
}

static void add_logits(tn_ctx *c, walk *w, const tn_node *n) {
    tn_criterion_kind kind = n->op == &tn_op_softmax ? TN_SOFTMAX_LOGITS : TN_VALUES;
    const char *what = tn_format(c, "measured on the logits of '%s'", name_of(n));
    TN_PUSH(c, w->found.all, (tn_criterion){n->in.v[0], kind, tn_reduced_axes(n), false, what});
}

/* Returns the demand to pass on to the node's sources. */
static demand visit(tn_ctx *c, walk *w, tn_node *n, demand d) {
    const facts *f = about(w->analysis, n);
    if (tn_map_get(w->analysis->results, n)) {
        tn_map_put(c, &w->found.upstream, n, n);
        if (f->response == SELECTED) tn_map_put(c, &w->found.after_selection, n, n);
    }
    if (d == UPSTREAM) return UPSTREAM;
    if (f->response != SMOOTH || n->dtype != TN_F32) return d == JUDGED ? JUDGED : UPSTREAM;
    bool moves = n->op != &tn_op_pool && tn_only_moves(c, n);
    /* A detector may take a slice of its scores for each class. They are judged together. */
    if (d == JUDGED && n != w->output && moves && n->in.len == 1) return JUDGED;
    if (d >= PART) add_criterion(c, w, n, d);
    if (is_squashing(c, n)) {
        add_logits(c, w, n);
        return UPSTREAM;
    }
    if (n->op == &tn_op_concat && f->kind == TN_VALUES) return PART;
    return moves || f->kind != TN_VALUES ? INSPECTED : UPSTREAM;
}

static tn_criteria criteria_of(tn_ctx *c, const analysis *a, const tn_graph *graph, const tn_node *output) {
    walk w = {a, output};
    ask(c, &w, output, JUDGED);
    for (int i = graph->nodes.len - 1; i >= 0; i--) {
        tn_node *n = graph->nodes.v[i];
        const facts *f = about(a, n);
        if (!demand_on(&w, n) || f->response == UNAFFECTED) continue;
        demand passed = visit(c, &w, n, demand_on(&w, n));
        TN_EACH (source, f->sources) ask(c, &w, source, passed);
    }
    return w.found;
}

tn_criteria *tn_find_criteria(tn_ctx *c, const tn_graph *graph, const tn_map *results) {
    analysis a = {.results = results};
    TN_EACH (n, graph->nodes) study(c, &a, n);
    tn_criteria *found = TN_NEW(c, tn_criteria, graph->outputs.len);
    TN_EACH (output, graph->outputs) found[output_at] = criteria_of(c, &a, graph, output);
    return found;
}
