/* Branches and loops. Each has lists of "locs", which say how its inputs reach its subgraphs'. */
#include "import/mxnet/scope.h"
#include "ops/shape/compact.h"

/* Reads a list of positions, each of which must be below the limit. */
static tn_ints read_places(tn_ctx *c, tn_mx_call *op, const char *name, int limit) {
    tn_ints places = tn_attr_ints_in(c, op->attrs, name, 0, TN_MAX_DIM);
    TN_EACH (place, places)
        if (place >= limit)
            tn_fail(c, TN_BAD_MODEL, "its '%s' are %s, but must be below %d", name, tn_ints_text(c, places), limit);
    return places;
}

/* Runs the nth body on those of `all` that an attribute lists. */
static tn_nodes run_body(tn_ctx *c, tn_mx_call *op, int nth, const char *name, tn_nodes all) {
    tn_ints places = read_places(c, op, name, all.len);
    tn_nodes inputs = {0};
    TN_EACH (place, places) TN_PUSH(c, inputs, all.v[place]);
    return tn_mx_import_body(c, op, nth, inputs);
}

static tn_node *run_condition(tn_ctx *c, tn_mx_call *op, tn_nodes all) {
    return tn_cast_node(c, TN_BOOL, run_body(c, op, 0, "cond_input_locs", all).v[0]);
}

static tn_graph *branch(tn_ctx *c, tn_mx_call *op, int nth, const char *name) {
    tn_graph *graph = tn_begin_graph(c);
    tn_end_graph(c, run_body(c, op, nth, name, op->in));
    return graph;
}

static tn_node *import_cond(tn_ctx *c, tn_mx_call *op) {
    tn_attr_ignore(op->attrs, "num_outputs");
    tn_node *condition = run_condition(c, op, op->in);
    tn_graph *then = branch(c, op, 1, "then_input_locs");
    op->out = tn_if_nodes(c, condition, then, branch(c, op, 2, "else_input_locs"));
    return NULL;
}

/* ---- Loops. A body gives what is stacked and then the states, and so does the loop. Tenon has them the other way. */

static tn_nodes rotated(tn_ctx *c, tn_nodes list, int first) {
    tn_nodes result = {0};
    for (int i = 0; i < list.len; i++) TN_PUSH(c, result, list.v[(first + i) % list.len]);
    return result;
}

static tn_nodes states_first(tn_ctx *c, tn_mx_call *op, tn_nodes outputs, int states) {
    int64_t stacked = tn_attr_int_in(c, op->attrs, "num_out_data", -1, 0, TN_MAX_DIM);
    if (outputs.len != stacked + states)
        tn_fail(c, TN_BAD_MODEL, "its body has %d outputs, but must have %d and then %d states", outputs.len,
                (int)stacked, states);
    return rotated(c, outputs, (int)stacked);
}

static tn_nodes after_condition(tn_ctx *c, tn_node *condition, tn_nodes rest) {
    tn_nodes all = TN_NODES(c, condition);
    TN_EACH (n, rest) TN_PUSH(c, all, n);
    return all;
}

typedef struct {
    tn_mx_call *op;
    tn_ints places; /* each input's position in the body: the sequences, then the states, then the rest */
    int sequences;
} scan;

static tn_nodes scan_iteration(tn_ctx *c, tn_expr *iteration, tn_nodes states, void *argument) {
    const scan *s = argument;
    tn_nodes in = s->op->in, inputs = {TN_NEW(c, tn_node *, in.len), in.len};
    for (int i = 0; i < in.len; i++) {
        int state = i - s->sequences;
        if (inputs.v[s->places.v[i]]) tn_fail(c, TN_BAD_MODEL, "two of its inputs have one place in its body");
        inputs.v[s->places.v[i]] = state < 0            ? tn_slice_at(c, in.v[i], 0, iteration)
                                   : state < states.len ? states.v[state]
                                                        : in.v[i];
    }
    tn_nodes outputs = states_first(c, s->op, tn_mx_import_body(c, s->op, 0, inputs), states.len);
    return after_condition(c, tn_scalar(c, TN_BOOL, true), outputs);
}

static tn_node *import_foreach(tn_ctx *c, tn_mx_call *op) {
    tn_attr_ignore(op->attrs, "num_outputs");
    scan s = {op, read_places(c, op, "in_data_locs", op->in.len)};
    s.sequences = s.places.len;
    tn_ints states = read_places(c, op, "in_state_locs", op->in.len),
            rest = read_places(c, op, "remain_locs", op->in.len);
    TN_EACH (place, states) TN_PUSH(c, s.places, place);
    TN_EACH (place, rest) TN_PUSH(c, s.places, place);
    tn_mx_expect_inputs(c, op, s.places.len);
    if (s.sequences == 0) tn_fail(c, TN_BAD_MODEL, "it has nothing to loop over");
    tn_expr *steps = NULL;
    for (int i = 0; i < s.sequences; i++) {
        tn_require_axes(c, op->in.v[i], 1, "what it loops over");
        tn_expr *own = op->in.v[i]->shape.v[0];
        steps = i ? tn_same_dim(c, steps, own, "it loops over both {0} and {1} items") : own;
    }
    tn_nodes initial = tn_nodes_of(c, op->in.v + s.sequences, states.len);
    op->out = rotated(c, tn_loop_nodes(c, steps, NULL, initial, scan_iteration, &s), states.len);
    return NULL;
}

typedef struct {
    tn_mx_call *op;
    tn_ints states; /* which of its inputs each is */
} repetition;

static tn_nodes with_states(tn_ctx *c, const repetition *r, tn_nodes states) {
    tn_nodes all = tn_nodes_of(c, r->op->in.v, r->op->in.len);
    for (int i = 0; i < r->states.len; i++) all.v[r->states.v[i]] = states.v[i];
    return all;
}

static tn_nodes while_iteration(tn_ctx *c, tn_expr *iteration, tn_nodes states, void *argument) {
    (void)iteration;
    const repetition *r = argument;
    tn_nodes outputs =
        states_first(c, r->op, run_body(c, r->op, 1, "func_input_locs", with_states(c, r, states)), states.len);
    return after_condition(c, run_condition(c, r->op, with_states(c, r, outputs)), outputs);
}

/* A stacked output has a row for every iteration up to max_iterations. MXNet leaves the unused rows undefined. */
static tn_node *import_while_loop(tn_ctx *c, tn_mx_call *op) {
    tn_attr_ignore(op->attrs, "num_outputs");
    tn_ints passed = read_places(c, op, "func_input_locs", op->in.len),
            places = read_places(c, op, "func_var_locs", passed.len);
    repetition r = {op};
    tn_nodes initial = {0};
    TN_EACH (place, places) {
        TN_PUSH(c, r.states, passed.v[place]);
        TN_PUSH(c, initial, op->in.v[passed.v[place]]);
    }
    tn_expr *max = tn_index(c, tn_mx_count(c, op, "max_iterations"));
    tn_nodes results = tn_loop_nodes(c, max, run_condition(c, op, op->in), initial, while_iteration, &r);
    for (int i = initial.len; i < results.len; i++) results.v[i] = tn_fit_axis(c, results.v[i], 0, max, 0);
    op->out = rotated(c, results, initial.len);
    return NULL;
}

static bool has_several_outputs(const tn_mx_node *node) {
    const char *count = tn_mx_peek(node, "num_outputs");
    return count && tn_word_position("1", count) < 0;
}

const tn_mx_rule tn_mx_control_rules[] = {
    {"_cond", 0, TN_VARIADIC, import_cond, .has_several = has_several_outputs},
    {"_foreach", 1, TN_VARIADIC, import_foreach, .has_several = has_several_outputs},
    {"_while_loop", 1, TN_VARIADIC, import_while_loop, .has_several = has_several_outputs},
    {0},
};
