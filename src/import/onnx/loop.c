/* Loop, which stays a loop where it can, and is unrolled where that keeps ranks and lengths known. */
#include "import/onnx/scope.h"
#include "import/onnx/signature.h"

/* The second limit applies where sizes come from data in every iteration, so that unrolling cannot make them known. */
enum { MAX_UNROLLED = 4096, MAX_UNROLLED_IN_VAIN = 16 };

typedef struct {
    tn_expr *max_iterations;
    tn_node *condition;
    tn_onnx_values initial;
    tn_onnx_loop_body body;
    void *state;
    TN_LIST(tn_onnx_signature) signatures; /* of the carried values, and then of those that are stacked */
    bool was_widened;
    tn_onnx_values results;
} loop_builder;

static tn_onnx_values unpack_all(tn_ctx *c, const tn_onnx_signature *signatures, int count, tn_nodes tensors) {
    tn_onnx_values values = {0};
    for (int i = 0; i < count; i++) TN_PUSH(c, values, tn_onnx_unpack(c, &signatures[i], &tensors.v));
    return values;
}

tn_node *tn_onnx_as_condition(tn_ctx *c, tn_onnx_value condition) {
    tn_expr *rank;
    tn_node *x = condition.variant ? tn_onnx_padded_tensor(c, condition.variant, &rank) : condition.tensor;
    if (!x || x->dtype != TN_BOOL) tn_fail(c, TN_BAD_MODEL, "its condition must be a bool tensor");
    return tn_as_scalar(c, x, "its condition");
}

static tn_onnx_signature stacked_signature(tn_ctx *c, tn_onnx_value value) {
    tn_onnx_values alternatives = tn_onnx_alternatives(c, value);
    TN_EACH (alternative, alternatives)
        if (!alternative.tensor) tn_fail(c, TN_UNSUPPORTED, "a value that it stacks must be a tensor");
    tn_onnx_signature signature = {0};
    tn_onnx_widen_signature(c, &signature, value);
    return signature;
}

static tn_nodes build_packed_body(tn_ctx *c, tn_expr *iteration, tn_nodes carried, void *state) {
    loop_builder *b = state;
    int count = b->signatures.len = b->initial.len;
    tn_onnx_values outputs = b->body(c, iteration, unpack_all(c, b->signatures.v, count, carried), b->state);
    for (int i = 0; i < count; i++) b->was_widened |= tn_onnx_widen_signature(c, &b->signatures.v[i], outputs.v[1 + i]);
    if (b->was_widened) tn_fail(c, TN_UNSUPPORTED, "a value that it carries changes its number of axes or of items");
    for (int i = 1 + count; i < outputs.len; i++) TN_PUSH(c, b->signatures, stacked_signature(c, outputs.v[i]));
    tn_nodes tensors = TN_NODES(c, tn_onnx_as_condition(c, outputs.v[0]));
    TN_EACH (signature, b->signatures) tn_onnx_pack(c, &signature, outputs.v[1 + signature_at], &tensors);
    return tensors;
}

static void build_with_signatures(tn_ctx *c, void *state) {
    loop_builder *b = state;
    tn_nodes initial = {0};
    TN_EACH (value, b->initial) tn_onnx_pack(c, &b->signatures.v[value_at], value, &initial);
    tn_nodes results = tn_loop_nodes(c, b->max_iterations, b->condition, initial, build_packed_body, b);
    b->results = unpack_all(c, b->signatures.v, b->signatures.len, results);
}

/* As tn_try, but a failure leaves no nodes behind. */
static bool try_to_add(tn_ctx *c, void (*add)(tn_ctx *, void *), void *state, tn_error *err) {
    int count = c->graph->nodes.len;
    const char *layer = c->graph->layer;
    if (tn_try(c, add, state, err) == TN_OK) return true;
    c->graph->nodes.len = count;
    c->graph->layer = layer;
    return false;
}

/* The loop is built again whenever its body gives a value that the signatures do not cover, if `may_widen`. */
static void build_loop(tn_ctx *c, loop_builder *b, bool may_widen) {
    tn_expr *marker = tn_symbol(c, "", 0, 0);
    TN_EACH (value, b->initial) {
        TN_PUSH(c, b->signatures, (tn_onnx_signature){marker});
        tn_onnx_widen_signature(c, &b->signatures.v[value_at], value);
    }
    tn_error *err = TN_NEW(c, tn_error, 1);
    while (!try_to_add(c, build_with_signatures, b, err)) {
        if (!b->was_widened || !may_widen) tn_rethrow(c, err);
        b->was_widened = false;
    }
}

tn_onnx_values tn_onnx_build_loop(tn_ctx *c, tn_expr *max_iterations, tn_node *condition, tn_onnx_values initial,
                                  tn_onnx_loop_body body, void *state) {
    loop_builder b = {max_iterations, condition, initial, body, state};
    build_loop(c, &b, true);
    return b.results;
}

typedef struct {
    tn_onnx_call *op;
    tn_onnx_graph *body;
    tn_node *trip_count, *condition; /* either may be NULL */
    tn_onnx_values initial;
    bool may_widen;
    loop_builder builder;
} loop;

/* The iteration's number and the condition have rank 0, unless the body declares them as lists of one. */
static tn_onnx_value body_scalar(tn_ctx *c, const loop *l, int nth, tn_dtype dtype, tn_expr *value) {
    bool is_list = nth < l->body->inputs.len && l->body->inputs.v[nth]->dims.len == 1;
    return tn_onnx_tensor_value(
        tn_values(c, dtype, is_list ? TN_EXPRS(c, tn_index(c, 1)) : (tn_exprs){0}, TN_EXPRS(c, value)));
}

/* Returns whether to go on, the carried values, and the values to stack. If the loop has only a trip count, the body's
 * condition is ignored. */
static tn_onnx_values import_iteration(tn_ctx *c, tn_expr *iteration, tn_onnx_values carried, void *state) {
    const loop *l = state;
    tn_onnx_values inputs = {0};
    TN_PUSH(c, inputs, body_scalar(c, l, 0, TN_I64, iteration));
    TN_PUSH(c, inputs, body_scalar(c, l, 1, TN_BOOL, tn_bool(c, true)));
    TN_EACH (value, carried) TN_PUSH(c, inputs, value);
    tn_onnx_values outputs = tn_onnx_import_body(c, l->op, l->body, inputs);
    if (l->trip_count && !l->condition) outputs.v[0] = tn_onnx_tensor_value(tn_scalar(c, TN_BOOL, true));
    return outputs;
}

static void keep_as_loop(tn_ctx *c, void *state) {
    loop *l = state;
    tn_expr *count = l->trip_count ? tn_limits_of(c, l->trip_count, "its trip count").v[0] : NULL;
    l->builder = (loop_builder){count, l->condition, l->initial, import_iteration, l};
    build_loop(c, &l->builder, l->may_widen);
    TN_EACH (result, l->builder.results) tn_onnx_set_value(l->op, result_at, result);
}

/* A stacked output of a loop that runs no iterations. */
static tn_node *empty_stack(tn_ctx *c, const tn_onnx_port *declared) {
    if (!declared->type) tn_fail(c, TN_UNSUPPORTED, "its body does not declare the type of '%s'", declared->name);
    tn_exprs shape = TN_EXPRS(c, tn_index(c, 0));
    TN_EACH (dim, declared->dims) TN_PUSH(c, shape, tn_index(c, tn_imax(dim.size, 0)));
    return tn_constant(c, tn_onnx_dtype(c, declared->type), shape, "");
}

static bool goes_on(tn_ctx *c, const loop *l, tn_onnx_value condition) {
    return tn_onnx_known_ints(c, l->op, tn_onnx_as_condition(c, condition), "the condition of a loop that is unrolled")
        .v[0];
}

/* Whether the nodes from that position on take a size from data. */
static bool depends_on_data(const tn_graph *graph, int first) {
    for (int i = first; i < graph->nodes.len; i++)
        if (graph->nodes.v[i]->op == &tn_op_bind) return true;
    return false;
}

static void unroll(tn_ctx *c, void *state) {
    loop *l = state;
    int64_t count = INT64_MAX, limit = MAX_UNROLLED;
    if (l->trip_count)
        count = tn_onnx_known_ints(c, l->op, l->trip_count, "the trip count of a loop that is unrolled").v[0];
    tn_onnx_values carried = l->initial;
    int stack_count = l->body->outputs.len - 1 - carried.len;
    tn_nodes *stacks = TN_NEW(c, tn_nodes, stack_count);
    tn_onnx_value condition = tn_onnx_tensor_value(l->condition ? l->condition : tn_scalar(c, TN_BOOL, true));
    for (int iteration = 0; iteration < count && goes_on(c, l, condition); iteration++) {
        if (iteration >= limit)
            tn_fail(c, TN_UNSUPPORTED, "it must be unrolled, but takes over %d iterations", iteration);
        int first_node = c->graph->nodes.len;
        tn_onnx_values outputs = import_iteration(c, tn_index(c, iteration), carried, l);
        if (l->may_widen && l->op->scope->import->mode != TN_ONNX_RIGID && depends_on_data(c->graph, first_node))
            limit = MAX_UNROLLED_IN_VAIN;
        condition = outputs.v[0];
        carried.v = outputs.v + 1;
        for (int i = 0; i < stack_count; i++) {
            tn_node *layer = outputs.v[1 + carried.len + i].tensor;
            if (!layer) tn_fail(c, TN_UNSUPPORTED, "a value that it stacks must be a tensor");
            TN_PUSH(c, stacks[i], layer);
        }
    }
    TN_EACH (value, carried) tn_onnx_set_value(l->op, value_at, value);
    for (int i = 0; i < stack_count; i++)
        tn_onnx_set_output(l->op, carried.len + i,
                           stacks[i].len ? tn_stack(c, stacks[i], 0)
                                         : empty_stack(c, l->body->outputs.v[1 + carried.len + i]));
}

/* Tries one way of importing a loop, and returns false if it does not suit this loop. */
static bool attempt(tn_ctx *c, void (*way)(tn_ctx *, void *), loop *l, bool is_strict, tn_error *err) {
    tn_onnx_import *import = l->op->scope->import;
    import->strict_loops += is_strict;
    bool suits = try_to_add(c, way, l, err);
    import->strict_loops -= is_strict;
    if (!suits && (err->status != TN_UNSUPPORTED || import->must_restart)) tn_rethrow(c, err);
    return suits;
}

/* A loop that grows a list, changes a rank or picks from a list is unrolled if it can be, since all its shapes are then
 * known. Otherwise its lists become ragged, and its values variants. */
tn_node *tn_onnx_import_loop(tn_ctx *c, tn_onnx_call *op) {
    tn_onnx_import *import = op->scope->import;
    loop l = {op, tn_onnx_subgraph(c, op, "body"), tn_as_scalar(c, op->in.v[0], "its trip count")};
    if (!l.trip_count && op->values.v[0].kind != TN_ONNX_ABSENT)
        tn_fail(c, TN_BAD_MODEL, "its trip count must be a tensor");
    if (op->values.v[1].kind != TN_ONNX_ABSENT) l.condition = tn_onnx_as_condition(c, op->values.v[1]);
    l.initial = (tn_onnx_values){op->values.v + 2, op->values.len - 2};
    TN_EACH (value, l.initial)
        if (value.kind == TN_ONNX_ABSENT) tn_fail(c, TN_BAD_MODEL, "its input %d is left out", value_at + 3);
    if (l.body->outputs.len <= l.initial.len)
        tn_fail(c, TN_BAD_MODEL, "its body has %d outputs, but needs a condition and %d carried values",
                l.body->outputs.len, l.initial.len);
    tn_error *err = TN_NEW(c, tn_error, 1);
    int failures = import->strict_failures;
    if (attempt(c, keep_as_loop, &l, true, err)) return NULL;
    l.may_widen = l.builder.was_widened || import->strict_failures > failures;
    if (attempt(c, unroll, &l, false, TN_NEW(c, tn_error, 1))) return NULL;
    import->was_flexible |= l.may_widen;
    if (l.may_widen && attempt(c, keep_as_loop, &l, false, err)) return NULL;
    tn_rethrow(c, err);
}
