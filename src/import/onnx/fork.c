/* A node's rank is fixed, but a model's values may have ranks that depend on the run. So where an If's branches give
 * different ranks, or a rule must know a condition, the import forks: the nodes that depend on it are imported into
 * each branch, until the values that are still needed are alike in both. If the graph ends first, those that differ
 * become variants, and a node that reads a variant forks again. */
#include "import/onnx/scope.h"
#include "import/onnx/signature.h"
#include "ir/expr/walk.h"

/* Nested forks multiply the code. After MAX_LONG_FORKS of them, each new one joins at once; MAX_FORKS is the limit. */
enum { MAX_LONG_FORKS = 256, MAX_FORKS = 4096 };

typedef struct {
    tn_graph *graph;
    tn_onnx_scope scope;
    int next;       /* the position in the plan that it has reached */
    tn_error error; /* why it cannot be built */
} branch;

typedef struct tn_onnx_fork {
    tn_node *condition;
    tn_onnx_branch_builder build; /* NULL if the node itself is imported again in each branch */
    tn_onnx_call *op;
    const tn_onnx_plan *plan;
    int first, end; /* the node's position, and the one by which the branches must join */
    tn_expr *marker;
    branch branches[2];
    int side;        /* the branch that is being extended */
    tn_strings live; /* the names that the branches define, and that later nodes read */
} tn_onnx_fork;

/* The condition as a formula of symbols, or NULL if it comes from data. */
static tn_expr *formula_of(tn_ctx *c, const tn_node *condition) {
    tn_exprs items;
    return tn_known_items(c, condition, &items) ? items.v[0] : NULL;
}

static int known_value(const tn_onnx_scope *scope, const tn_expr *condition) {
    if (condition && tn_is_const(condition)) return condition->value.i != 0;
    for (const tn_onnx_fact *fact = scope->facts; fact; fact = fact->earlier)
        if (fact->condition == condition) return fact->holds;
    return TN_ONNX_UNDECIDED;
}

static void assume(tn_ctx *c, tn_onnx_scope *scope, const tn_onnx_fork *f, int side) {
    tn_onnx_fact fact = {formula_of(c, f->condition), side == 0, scope->facts};
    if (fact.condition) scope->facts = tn_copy(c, &fact, sizeof fact);
}

static void begin_fork(tn_ctx *c, tn_onnx_call *op, tn_node *condition, tn_onnx_branch_builder build) {
    op->fork = TN_NEW(c, tn_onnx_fork, 1);
    op->fork->condition = condition;
    op->fork->build = build;
}

int tn_onnx_decide(tn_ctx *c, tn_onnx_call *op, tn_expr *condition) {
    int value = known_value(op->scope, condition);
    if (value != TN_ONNX_UNDECIDED) return value;
    if (++op->scope->import->forks > MAX_FORKS)
        tn_fail(
            c, TN_UNSUPPORTED,
            "the model's numbers of axes depend on the run in more than %d ways; pin the inputs' shapes with --shape",
            MAX_FORKS);
    op->scope->import->was_flexible = true;
    begin_fork(c, op, tn_scalar_of(c, TN_BOOL, condition), NULL);
    return value;
}

bool tn_onnx_is_undecided(const tn_onnx_call *op) { return op->fork && !op->fork->build; }

bool tn_onnx_resolve_variants(tn_ctx *c, tn_onnx_call *op) {
    for (int i = 0; i < op->values.len; i++) {
        const tn_onnx_variant *variant = op->values.v[i].variant;
        if (!variant) continue;
        int nth = 0;
        for (; nth < variant->alternatives.len - 1; nth++) {
            int is_this = tn_onnx_decide(c, op, tn_eq(c, variant->tag, tn_index(c, nth)));
            if (is_this == TN_ONNX_UNDECIDED) return false;
            if (is_this) break;
        }
        op->values.v[i] = variant->alternatives.v[nth];
    }
    return true;
}

void tn_onnx_branch_on(tn_ctx *c, tn_onnx_call *op, tn_node *condition, tn_onnx_branch_builder build) {
    int value = known_value(op->scope, formula_of(c, condition));
    if (value == TN_ONNX_UNDECIDED) begin_fork(c, op, condition, build);
    else op->results = build(c, op, !value);
}

/* ---- Extending the branches */

/* An If's own branch is built again for as long as it shows more of the inputs' axes to be equal in it. */
static void build_own_nodes(tn_ctx *c, const tn_onnx_fork *f, branch *b) {
    tn_onnx_named_axes *axes = &b->scope.import->axes;
    tn_onnx_call op = *f->op;
    tn_onnx_scope tied = b->scope;
    tied.depth = op.scope->depth; /* the model's own nesting is what has a limit */
    op.scope = &tied;
    tn_push_node_context(c, tn_onnx_importer.view(op.node));
    tn_onnx_values results;
    do {
        b->graph->nodes.len = 0;
        tn_onnx_require_ties(c, axes, tied.ties, f->op->scope->ties.from.len);
        results = f->build(c, &op, f->side);
    } while (axes->model.from.len < axes->all.from.len && tn_onnx_find_ties(c, axes, b->graph, &tied.ties));
    tn_onnx_close_branch(c, axes, b->graph);
    tn_onnx_define_results(c, &b->scope, op.node, results);
    tn_pop_context(c);
}

static void extend_branch(tn_ctx *c, void *state) {
    tn_onnx_fork *f = state;
    branch *b = &f->branches[f->side];
    tn_graph *outer = c->graph;
    c->graph = b->graph;
    if (b->next == f->first && f->build) {
        build_own_nodes(c, f, b);
        b->next++;
    } else {
        b->next = tn_onnx_import_step(c, &b->scope, f->plan, b->next, f->end);
    }
    c->graph = outer;
}

static void extend(tn_ctx *c, tn_onnx_fork *f, int side) {
    f->side = side;
    tn_status status = tn_try(c, extend_branch, f, &f->branches[side].error);
    /* A loop that adds an axis in each iteration has a rank that Tenon cannot take, though no run may reach it. */
    const tn_onnx_import *import = f->op->scope->import;
    bool may_wait = import->mode == TN_ONNX_LAST_RESORT && !f->build && !import->strict_loops && !import->must_restart;
    if (status == TN_UNSUPPORTED && may_wait) return;
    if (status != TN_OK && status != TN_BAD_MODEL) tn_rethrow(c, &f->branches[side].error);
}

static bool has_failed(const tn_onnx_fork *f, int side) { return f->branches[side].error.status != TN_OK; }

/* Takes the next node into both branches. One may fork again and get ahead, and then the other catches up. */
static void extend_both(tn_ctx *c, tn_onnx_fork *f) {
    branch *b = f->branches;
    extend(c, f, 0);
    extend(c, f, 1);
    while (!has_failed(f, 0) && !has_failed(f, 1) && b[0].next != b[1].next) extend(c, f, b[1].next < b[0].next);
    if (has_failed(f, 0) && has_failed(f, 1)) tn_rethrow(c, &b[!f->build].error);
}

static tn_onnx_value *value_in(const branch *b, const char *name) { return tn_map_get_string(&b->scope.values, name); }

/* Notes what a branch has defined since the position `from`, and forgets what no later node reads. */
static void update_live(tn_ctx *c, tn_onnx_fork *f, const branch *b, int from) {
    for (int i = from; i < b->next; i++) {
        const tn_onnx_node *node = f->plan->nodes.v[i];
        TN_EACH (name, node->outputs)
            if (value_in(b, name)) TN_PUSH(c, f->live, name);
    }
    int kept = 0;
    TN_EACH (name, f->live)
        if (tn_onnx_last_reader(f->plan, name) >= b->next) f->live.v[kept++] = name;
    f->live.len = kept;
}

static bool depends_on_branches(const tn_onnx_fork *f, int at) {
    TN_EACH (name, f->plan->reads.v[at])
        if (value_in(&f->branches[0], name)) return true;
    return false;
}

/* ---- Joining them */

/* The other branch cannot run, so the If reduces to a check of its condition followed by this branch's nodes. */
static void take_branch(tn_ctx *c, const tn_onnx_fork *f, int side) {
    tn_expr *condition = tn_indices_of(c, f->condition, 0, 1, "its condition").v[0];
    tn_require(c, tn_eq(c, condition, tn_index(c, !side)), tn_dead_branch_message(c, &f->branches[!side].error), NULL,
               NULL);
    assume(c, f->op->scope, f, side);
    const branch *taken = &f->branches[side];
    TN_EACH (n, taken->graph->nodes) {
        n->graph = c->graph;
        for (int i = 0; i < 2 && n->bodies[i]; i++) n->bodies[i]->outer = c->graph;
        TN_PUSH(c, c->graph->nodes, n);
    }
    TN_EACH (name, f->live) tn_onnx_define(c, f->op->scope, name, *value_in(taken, name));
}

static tn_expr *apply_equality(tn_ctx *c, tn_expr *e, void *equality) {
    (void)c;
    tn_expr **sides = ((tn_expr *)equality)->arg;
    return e == sides[0] ? sides[1] : e;
}

/* Whether the second branch's size is right in the first branch too. For example, n can replace 1 under the condition n
 * == 1. */
static bool serves_both(tn_ctx *c, const tn_onnx_fork *f, tn_expr *first, tn_expr *second) {
    if (first == second) return true;
    tn_expr *condition = formula_of(c, f->condition);
    return condition && condition->op == TN_EQ && tn_predates(c, TN_EXPRS(c, second), f->marker) &&
           tn_rewrite(c, first, TN_HAS_SYMBOL, apply_equality, condition) ==
               tn_rewrite(c, second, TN_HAS_SYMBOL, apply_equality, condition);
}

static bool is_known(const tn_node *n) { return n->op == &tn_op_constant || n->op == &tn_op_values; }

/* With `keeps_constants`, the join may not hide an element or a size that later nodes could have known. */
static bool tensors_are_alike(tn_ctx *c, const tn_onnx_fork *f, const tn_node *a, const tn_node *b,
                              bool keeps_constants) {
    if (tn_rank(a) != tn_rank(b)) return false;
    if (a == b || !keeps_constants) return true;
    TN_EACH (size, a->shape) {
        tn_expr *other = b->shape.v[size_at];
        if ((tn_is_const(size) || tn_is_const(other)) && !serves_both(c, f, size, other)) return false;
    }
    return !is_known(a) && !is_known(b);
}

static bool are_alike(tn_ctx *c, const tn_onnx_fork *f, const char *name, bool keeps_constants) {
    const tn_onnx_value *a = value_in(&f->branches[0], name), *b = value_in(&f->branches[1], name);
    if (a->kind != b->kind || a->items.len != b->items.len || a->variant != b->variant) return false;
    TN_EACH (item, a->items)
        if (!tensors_are_alike(c, f, item, b->items.v[item_at], keeps_constants)) return false;
    return !a->tensor || tensors_are_alike(c, f, a->tensor, b->tensor, keeps_constants);
}

static bool can_join(tn_ctx *c, const tn_onnx_fork *f, bool keeps_constants) {
    TN_EACH (name, f->live)
        if (!are_alike(c, f, name, keeps_constants)) return false;
    return true;
}

/* Rewrites the first branch's sizes in the second's terms where it can, so that the result needs no new symbols. */
static tn_node *respelled(tn_ctx *c, const tn_onnx_fork *f, tn_node *first, const tn_node *second) {
    if (tn_rank(first) != tn_rank(second)) return first;
    tn_exprs shape = {0};
    TN_EACH (size, second->shape) TN_PUSH(c, shape, serves_both(c, f, first->shape.v[size_at], size) ? size : NULL);
    return tn_conform(c, first, shape, "its result");
}

/* In the rigid mode, a sequence keeps a known length and an optional a known presence. */
static void require_known_condition(tn_ctx *c, const tn_onnx_fork *f) {
    const char *noun = "its branches give different numbers of items, so its condition";
    tn_onnx_known(c, f->op, f->condition, noun);
    tn_fail(c, TN_UNSUPPORTED, "%s must be a constant; simplify the model", noun);
}

static void join(tn_ctx *c, tn_onnx_fork *f) {
    tn_onnx_scope *scope = f->op->scope;
    tn_graph *outer = c->graph;
    tn_onnx_signature *signatures = TN_NEW(c, tn_onnx_signature, f->live.len);
    TN_EACH (name, f->live) {
        tn_onnx_value *values[2] = {value_in(&f->branches[0], name), value_in(&f->branches[1], name)};
        if (values[0]->tensor && values[0]->tensor == values[1]->tensor) continue;
        if (!are_alike(c, f, name, false)) {
            bool has_list = values[0]->kind == TN_ONNX_IS_SEQUENCE && values[1]->kind == TN_ONNX_IS_SEQUENCE;
            bool has_none =
                values[0]->kind == TN_ONNX_IS_EMPTY_OPTIONAL || values[1]->kind == TN_ONNX_IS_EMPTY_OPTIONAL;
            if (scope->import->mode == TN_ONNX_RIGID && (has_list || has_none)) require_known_condition(c, f);
            scope->import->was_flexible = true;
        }
        c->graph = f->branches[0].graph;
        if (values[0]->tensor && values[1]->tensor)
            values[0]->tensor = respelled(c, f, values[0]->tensor, values[1]->tensor);
        signatures[name_at].marker = f->marker;
        for (int side = 0; side < 2; side++) tn_onnx_widen_signature(c, &signatures[name_at], *values[side]);
        for (int side = 0; side < 2; side++) {
            c->graph = f->branches[side].graph;
            tn_onnx_pack(c, &signatures[name_at], *values[side], &c->graph->outputs);
        }
        c->graph = outer;
    }
    tn_node **next = tn_if_nodes(c, f->condition, f->branches[0].graph, f->branches[1].graph).v;
    TN_EACH (name, f->live)
        tn_onnx_define(c, scope, name,
                       signatures[name_at].types.len ? tn_onnx_unpack(c, &signatures[name_at], &next)
                                                     : *value_in(&f->branches[0], name));
}

static void begin_branches(tn_ctx *c, tn_onnx_fork *f) {
    f->marker = tn_symbol(c, "", 0, 0);
    for (int side = 0; side < 2; side++) {
        branch *b = &f->branches[side];
        b->graph = tn_begin_graph(c);
        tn_end_graph(c, (tn_nodes){0});
        b->scope = tn_onnx_inner_scope(c, f->op->scope);
        b->scope.is_top = f->op->scope->is_top;
        b->next = f->first;
        assume(c, &b->scope, f, side);
    }
}

/* Extends both branches until they can join. If only one of them can run, it returns that one, and otherwise NULL. */
static branch *extend_until_alike(tn_ctx *c, tn_onnx_fork *f) {
    tn_onnx_scope *scope = f->op->scope;
    branch *b = f->branches;
    for (int at = f->first; at < f->end; at = b->next) {
        if (at > f->first && !depends_on_branches(f, at)) {
            b[0].next = b[1].next = tn_onnx_import_step(c, scope, f->plan, at, at + 1);
            continue;
        }
        extend_both(c, f);
        branch *sound = &b[has_failed(f, 0)];
        update_live(c, f, sound, at);
        if (has_failed(f, 0) || has_failed(f, 1)) return sound;
        /* An If whose own results have the same ranks stays as the model has it. */
        bool is_own = at == f->first && f->build;
        if (can_join(c, f, !is_own)) break;
        if (is_own) scope->import->forks++;
        if (scope->import->forks > MAX_LONG_FORKS) break;
    }
    return NULL;
}

int tn_onnx_import_fork(tn_ctx *c, tn_onnx_call *op, const tn_onnx_plan *plan, int at, int end) {
    tn_onnx_fork *f = op->fork;
    f->op = op;
    f->plan = plan;
    f->first = at;
    f->end = end;
    const char *layer = c->graph->layer;
    begin_branches(c, f);
    const branch *only = extend_until_alike(c, f);
    c->graph->layer = layer;
    tn_push_node_context(c, tn_onnx_importer.view(op->node));
    if (only) take_branch(c, f, only != f->branches);
    else join(c, f);
    tn_pop_context(c);
    return (only ? only : f->branches)->next;
}
