/* Builds branches and loops over TensorFlow's values out of the IR's branches and loops over tensors. */
#include "import/common/checks.h"
#include "import/tensorflow/list.h"
#include "import/tensorflow/value.h"
#include "ops/core/operands.h"

static const char *noun_for(tn_tf_value value) {
    static const char *const nouns[] = {
        [TN_TF_IS_TENSOR] = "a tensor", [TN_TF_IS_COMPLEX] = "a complex tensor", [TN_TF_IS_LIST] = "a list of tensors"};
    return value.kind == TN_TF_IS_OPAQUE ? value.what : nouns[value.kind];
}

tn_node *tn_tf_tensor_of(tn_ctx *c, tn_tf_value value, const char *noun) {
    if (value.kind == TN_TF_IS_TENSOR) return value.tensor;
    tn_fail(c, TN_UNSUPPORTED,
            "%s is %s, where only a tensor of real numbers is supported; cut that off with --outputs, or with --shape "
            "on an inner tensor",
            noun, noun_for(value));
}

tn_node *tn_tf_truth(tn_ctx *c, tn_node *x) {
    if (tn_rank(x) == 0) return tn_cast_node(c, TN_BOOL, x);
    return tn_scalar_of(c, TN_BOOL, tn_ne(c, tn_element_count(c, x->shape), tn_index(c, 0)));
}

static void require_one_kind(tn_ctx *c, int nth, tn_tf_value a, tn_tf_value b) {
    if (a.kind != b.kind) tn_fail(c, TN_UNSUPPORTED, "its value %d may be %s or %s", nth, noun_for(a), noun_for(b));
}

static void add_tensors(tn_ctx *c, tn_nodes *tensors, tn_tf_value value) {
    if (value.tensor) TN_PUSH(c, *tensors, value.tensor);
    if (value.list) TN_PUSH(c, *tensors, tn_tf_open_list(c, value.list)->rows);
    if (value.list && value.list->ragged) TN_PUSH(c, *tensors, value.list->sizes);
}

/* The reverse of add_tensors: rebuilds a value of the same form as `like` from the next tensors. */
static tn_tf_value take_tensors(tn_ctx *c, tn_node ***next, tn_tf_value like) {
    tn_tf_value value = {like.kind, like.tensor ? *(*next)++ : NULL, .what = like.what};
    if (!like.list) return value;
    tn_tf_list *list = tn_copy(c, like.list, sizeof *list);
    list->rows = *(*next)++;
    if (list->ragged) list->sizes = *(*next)++;
    return tn_tf_list_value(list);
}

/* ---- Branches */

typedef struct {
    tn_node *selector;
    int first, end; /* the bodies that it may still pick */
    tn_tf_body body;
    void *state;
    tn_graph *graph;
    tn_tf_values results;
} choice;

static tn_tf_values choose(tn_ctx *c, choice from);

static void build_side(tn_ctx *c, void *state) {
    choice *side = state;
    side->graph = tn_begin_graph(c);
    side->results = choose(c, *side);
    tn_end_graph(c, (tn_nodes){0});
}

static void cover_lists(tn_ctx *c, choice *side, const choice *other, const tn_expr *marker) {
    tn_graph *outer = c->graph;
    c->graph = side->graph;
    side->graph->outputs = (tn_nodes){0};
    TN_EACH (value, side->results) {
        require_one_kind(c, value_at, value, other->results.v[value_at]);
        if (value.list) value.list = tn_tf_cover_list(c, value.list, other->results.v[value_at].list, marker);
        side->results.v[value_at] = value;
        add_tensors(c, &side->graph->outputs, value);
    }
    c->graph = outer;
}

static tn_tf_values join_sides(tn_ctx *c, tn_node *condition, choice *sides, const tn_expr *marker) {
    if (sides[0].results.len != sides[1].results.len)
        tn_fail(c, TN_BAD_MODEL, "one branch has %d outputs and another %d", sides[0].results.len,
                sides[1].results.len);
    /* Changing the second side's lists to cover the first's may mean that the first must change again. */
    for (int i = 0; i < 3; i++) cover_lists(c, &sides[i % 2], &sides[1 - i % 2], marker);
    tn_node **next = tn_if_nodes(c, condition, sides[0].graph, sides[1].graph).v;
    tn_tf_values results = {0};
    TN_EACH (like, sides[0].results) TN_PUSH(c, results, take_tensors(c, &next, like));
    return results;
}

/* Chooses a body by bisection. A half that is invalid for these shapes is only an error if a run picks it. */
static tn_tf_values choose(tn_ctx *c, choice from) {
    int middle = (from.first + from.end) / 2;
    if (middle == from.first) return from.body(c, from.state, from.first, (tn_tf_values){0});
    tn_expr *picked = tn_cast(c, TN_I64, tn_operand(c, 0, from.selector->dtype));
    tn_node *is_low = tn_map_node(c, TN_NODES(c, from.selector), tn_in_range(c, picked, tn_int(c, TN_I64, middle)));
    choice sides[2] = {from, from};
    sides[0].end = sides[1].first = middle;
    tn_expr *known = tn_sole_constant(c, is_low), *marker = tn_symbol(c, "", 0, 0);
    if (known) return choose(c, sides[!known->value.i]);

    tn_error *errors = TN_NEW(c, tn_error, 2);
    for (int i = 0; i < 2; i++) {
        tn_status status = tn_try(c, build_side, &sides[i], &errors[i]);
        if (status != TN_OK && (status != TN_BAD_MODEL || errors[1 - i].status)) tn_rethrow(c, &errors[i]);
    }
    if (!errors[0].status && !errors[1].status) return join_sides(c, is_low, sides, marker);
    int sound = errors[0].status ? 1 : 0;
    tn_require(c, tn_ne(c, tn_indices_of(c, is_low, 0, 1, "its condition").v[0], tn_index(c, sound)),
               tn_dead_branch_message(c, &errors[1 - sound]), NULL, NULL);
    return choose(c, sides[sound]);
}

tn_tf_values tn_tf_choose(tn_ctx *c, tn_node *selector, int count, tn_tf_body body, void *state) {
    if (tn_is_float(selector->dtype))
        tn_fail(c, TN_BAD_MODEL, "its condition must be a bool or an integer, not %s", tn_dtypes[selector->dtype].name);
    tn_same_dim(c, tn_element_count(c, selector->shape), tn_index(c, 1), "its condition has {0} elements, not 1");
    return choose(c, (choice){tn_reshape(c, selector, (tn_exprs){0}), 0, count, body, state});
}

/* ---- Loops. How each list must be held only shows once the body is built, which may then have to be done again. */

typedef struct {
    tn_tf_value first;
    bool is_invariant;
    bool is_open, was_open;   /* of a list: now, and when this attempt began */
    const tn_tf_list *unheld; /* a later value, which the first does not cover */
} variable;

typedef struct {
    TN_LIST(variable *) variables;
    tn_tf_body body;
    void *state;
    tn_node *condition;
    const tn_expr *marker;
    tn_tf_values results;
} loop;

static bool is_sealed(const variable *v) { return !v->is_invariant && v->first.list && !v->was_open; }
static bool is_carried(const variable *v) { return !v->is_invariant && !is_sealed(v); }

static tn_node *test(tn_ctx *c, const loop *l, tn_tf_values values) {
    tn_tf_values results = l->body(c, l->state, TN_TF_TEST, values);
    if (results.len != 1) tn_fail(c, TN_BAD_MODEL, "its condition has %d outputs, but must have 1", results.len);
    return tn_tf_truth(c, tn_tf_tensor_of(c, results.v[0], "its condition"));
}

static tn_tf_value sealed(tn_ctx *c, variable *v) {
    tn_tf_list list = {v->first.list->declared, .is_open = &v->is_open};
    return tn_tf_list_value(tn_copy(c, &list, sizeof list));
}

/* Notes every list that this attempt held in the wrong form, and then abandons the attempt. */
static void check_lists(tn_ctx *c, const loop *l, tn_tf_values next) {
    bool holds = true;
    TN_EACH (v, l->variables) {
        require_one_kind(c, v_at, v->first, next.v[v_at]);
        const tn_tf_list *list = next.v[v_at].list;
        if (is_sealed(v))
            v->is_open = list->is_open != &v->is_open || !list->item || !tn_predates(c, list->item->shape, l->marker);
        else if (list && is_carried(v) && !tn_tf_list_covers(c, v->first.list, list, l->marker)) v->unheld = list;
        holds &= v->is_open == v->was_open && !v->unheld;
    }
    if (!holds) tn_fail(c, TN_UNSUPPORTED, "its lists must be held in another form");
}

static tn_nodes build_iteration(tn_ctx *c, tn_expr *iteration, tn_nodes carried, void *state) {
    loop *l = state;
    l->marker = iteration;
    tn_tf_values values = {0};
    TN_EACH (v, l->variables)
        TN_PUSH(c, values,
                is_carried(v)  ? take_tensors(c, &carried.v, v->first)
                : is_sealed(v) ? sealed(c, v)
                               : v->first);
    tn_tf_values next = l->body(c, l->state, TN_TF_ITERATION, values);
    if (next.len != values.len)
        tn_fail(c, TN_BAD_MODEL, "it has %d variables, but its body gives %d", values.len, next.len);
    check_lists(c, l, next);
    tn_nodes outputs = TN_NODES(c, test(c, l, next));
    TN_EACH (v, l->variables) {
        tn_tf_value value = next.v[v_at];
        if (value.list && is_carried(v)) value.list = tn_tf_cover_list(c, value.list, v->first.list, iteration);
        if (is_carried(v)) add_tensors(c, &outputs, value);
    }
    TN_EACH (v, l->variables) {
        if (!is_sealed(v)) continue;
        TN_PUSH(c, outputs, next.v[v_at].list->index);
        TN_PUSH(c, outputs, next.v[v_at].list->item);
    }
    return outputs;
}

static void build_loop(tn_ctx *c, void *state) {
    loop *l = state;
    tn_nodes initial = {0};
    TN_EACH (v, l->variables)
        if (is_carried(v)) add_tensors(c, &initial, v->first);
    tn_node **next = tn_loop_nodes(c, NULL, l->condition, initial, build_iteration, l).v;
    TN_EACH (v, l->variables) TN_PUSH(c, l->results, is_carried(v) ? take_tensors(c, &next, v->first) : v->first);
    TN_EACH (v, l->variables) {
        if (!is_sealed(v)) continue;
        l->results.v[v_at].list = tn_tf_write_rows(c, v->first.list, next[0], next[1]);
        next += 2;
    }
}

/* Updates the variables after a failed attempt, and returns whether there is anything new to try. */
static bool revise(tn_ctx *c, const loop *l) {
    bool has_news = false;
    TN_EACH (v, l->variables) {
        has_news |= v->is_open != v->was_open || v->unheld;
        if (v->unheld) v->first.list = tn_tf_cover_list(c, v->first.list, v->unheld, l->marker);
        v->was_open = v->is_open;
        v->unheld = NULL;
    }
    return has_news;
}

tn_tf_values tn_tf_loop(tn_ctx *c, tn_tf_values initial, const bool *is_invariant, tn_tf_body body, void *state) {
    loop l = {.body = body, .state = state};
    TN_EACH (value, initial)
        TN_PUSH(c, l.variables, tn_copy(c, &(variable){value, is_invariant[value_at]}, sizeof(variable)));
    l.condition = test(c, &l, initial);
    tn_error *err = TN_NEW(c, tn_error, 1);
    while (tn_try(c, build_loop, &l, err) != TN_OK) {
        if (revise(c, &l)) continue;
        /* A body that never runs may be wrong for these shapes. */
        if (err->status == TN_BAD_MODEL && tn_sole_constant(c, l.condition) == tn_bool(c, false)) return initial;
        tn_rethrow(c, err);
    }
    return l.results;
}
