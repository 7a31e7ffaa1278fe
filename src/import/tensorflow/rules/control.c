/* Calls, conditionals and loops, and operators that only pass values on. TensorFlow 1's control flow nodes are among
 * those, because link.c has already found the structure that they stand for. */
#include "import/tensorflow/rule.h"
#include "import/tensorflow/scope.h"

static tn_node *import_identity(tn_ctx *c, tn_tf_call *op) {
    (void)c;
    op->results = op->values;
    return NULL;
}

static tn_node *import_first(tn_ctx *c, tn_tf_call *op) { return tn_tf_give_value(c, op, op->values.v[0]); }

static tn_node *import_switch(tn_ctx *c, tn_tf_call *op) {
    for (int64_t i = tn_attr_int_in(c, op->attrs, "num_outs", 2, 1, UINT16_MAX); i > 0; i--) import_first(c, op);
    return NULL;
}

/* A Merge with several inputs is part of a conditional or a loop, and never gets here. */
static tn_node *import_merge(tn_ctx *c, tn_tf_call *op) {
    import_first(c, op);
    return tn_scalar(c, TN_I32, 0);
}

/* For results that inference never reads, such as those that a function returns only for its gradient. */
static tn_node *import_unused(tn_ctx *c, tn_tf_call *op) {
    return tn_tf_give_value(c, op, (tn_tf_value){.what = tn_format(c, "the result of %s", op->node->op)});
}

static const tn_tf_function *function_named(tn_ctx *c, const tn_tf_call *op, const char *name) {
    const tn_tf_function *function = tn_map_get_string(&op->scope->import->function_of, name);
    if (!function)
        tn_fail(c, TN_BAD_MODEL, "it calls '%s', which is not in the graph's library; export the model again", name);
    return function;
}

static const char *function_attribute(tn_ctx *c, tn_tf_call *op, const char *name) {
    return tn_attr_required(c, op->attrs, name, TN_ATTR_FUNCTION)->functions.v[0];
}

static tn_node *import_call(tn_ctx *c, tn_tf_call *op) {
    const char *name = op->node->callee ? op->node->op : function_attribute(c, op, "f");
    op->results = tn_tf_import_call(c, op->scope, function_named(c, op, name), op->values);
    return NULL;
}

typedef struct {
    const tn_tf_call *op;
    tn_strings names;
} bodies;

static tn_tf_values call_body(tn_ctx *c, void *state, int nth, tn_tf_values inputs) {
    const bodies *of = state;
    return tn_tf_import_call(c, of->op->scope, function_named(c, of->op, of->names.v[nth]), inputs);
}

static tn_tf_values call_branch(tn_ctx *c, void *state, int nth, tn_tf_values none) {
    (void)none;
    tn_tf_values all = ((const bodies *)state)->op->values;
    return call_body(c, state, nth, (tn_tf_values){all.v + 1, all.len - 1});
}

static bodies two_bodies(tn_ctx *c, tn_tf_call *op, const char *first, const char *second) {
    bodies both = {op};
    TN_PUSH(c, both.names, function_attribute(c, op, first));
    TN_PUSH(c, both.names, function_attribute(c, op, second));
    return both;
}

static tn_node *import_if(tn_ctx *c, tn_tf_call *op) {
    bodies branches = two_bodies(c, op, "else_branch", "then_branch");
    tn_node *condition = tn_tf_truth(c, tn_tf_tensor_of(c, op->values.v[0], "its condition"));
    op->results = tn_tf_choose(c, condition, 2, call_branch, &branches);
    return NULL;
}

static tn_node *import_case(tn_ctx *c, tn_tf_call *op) {
    bodies branches = {op, tn_attr_required(c, op->attrs, "branches", TN_ATTR_STRINGS)->functions};
    if (branches.names.len == 0) tn_fail(c, TN_BAD_MODEL, "it has no branches");
    tn_node *selector = tn_tf_tensor_of(c, op->values.v[0], "its index");
    op->results = tn_tf_choose(c, selector, branches.names.len, call_branch, &branches);
    return NULL;
}

static tn_node *import_while(tn_ctx *c, tn_tf_call *op) {
    bodies loop = two_bodies(c, op, "cond", "body");
    const tn_tf_linked *body = &function_named(c, op, loop.names.v[TN_TF_ITERATION])->linked;
    bool *is_invariant = TN_NEW(c, bool, op->values.len);
    for (int i = 0; i < op->values.len && i < body->given.len && i < body->outputs.len; i++)
        is_invariant[i] = tn_tf_origin(body->outputs.v[i]).from == body->given.v[i];
    op->results = tn_tf_loop(c, op->values, is_invariant, call_body, &loop);
    return NULL;
}

#define PASSES_ON(as) .takes_any = true, .role = as
static const char call_notes[] = "config config_proto executor_type";
static const char body_notes[] = "output_shapes parallel_iterations";

const tn_tf_rule tn_tf_direct_call_rule = {"", 0, TN_VARIADIC, import_call, .takes_any = true};

const tn_tf_rule tn_tf_control_rules[] = {
    {"Assert", 1, TN_VARIADIC, import_unused, .ignored = "summarize", .takes_any = true},
    {"Case", 1, TN_VARIADIC, import_case, .ignored = body_notes, .takes_any = true},
    {"DeepCopy", 1, 1, import_identity, PASSES_ON(TN_TF_IDENTITY)},
    {"Enter", 1, 1, import_identity, .ignored = "frame_name is_constant parallel_iterations", PASSES_ON(TN_TF_ENTER)},
    {"Exit", 1, 1, import_identity, PASSES_ON(TN_TF_EXIT)},
    {"FakeParam", 0, 0, import_unused, .ignored = "dtype shape"},
    {"GuaranteeConst", 1, 1, import_identity, PASSES_ON(TN_TF_IDENTITY)},
    {"Identity", 1, 1, import_identity, PASSES_ON(TN_TF_IDENTITY)},
    {"IdentityN", 1, TN_VARIADIC, import_identity, PASSES_ON(TN_TF_IDENTITY)},
    {"If", 1, TN_VARIADIC, import_if, .ignored = body_notes, .takes_any = true},
    {"LoopCond", 1, 1, import_identity, PASSES_ON(TN_TF_LOOP_CONDITION)},
    {"Merge", 1, TN_VARIADIC, import_merge, .outputs = "output | value_index", PASSES_ON(TN_TF_MERGE)},
    {"NextIteration", 1, 1, import_identity, PASSES_ON(TN_TF_NEXT_ITERATION)},
    {"NoOp", 0, 0, import_identity},
    {"OptionalFromValue", 0, TN_VARIADIC, import_unused, .takes_any = true},
    {"OptionalNone", 0, 0, import_unused},
    {"PartitionedCall", 0, TN_VARIADIC, import_call, .ignored = call_notes, .takes_any = true},
    {"Placeholder", 0, 0, .role = TN_TF_GIVEN},
    {"PlaceholderV2", 0, 0, .role = TN_TF_GIVEN},
    {"PlaceholderWithDefault", 1, 1, import_identity, .ignored = "dtype shape", .takes_any = true},
    {"PreventGradient", 1, 1, import_identity, .ignored = "message", PASSES_ON(TN_TF_IDENTITY)},
    {"Print", 1, TN_VARIADIC, import_first, .ignored = "message first_n summarize", .takes_any = true},
    {"Snapshot", 1, 1, import_identity, PASSES_ON(TN_TF_IDENTITY)},
    {"StatefulPartitionedCall", 0, TN_VARIADIC, import_call, .ignored = call_notes, .takes_any = true},
    {"StatelessCase", 1, TN_VARIADIC, import_case, .ignored = body_notes, .takes_any = true},
    {"StatelessIf", 1, TN_VARIADIC, import_if, .ignored = body_notes, .takes_any = true},
    {"StatelessWhile", 0, TN_VARIADIC, import_while, .ignored = body_notes, .takes_any = true},
    {"StopGradient", 1, 1, import_identity, PASSES_ON(TN_TF_IDENTITY)},
    {"Switch", 2, 2, import_switch, .outputs = "output_false output_true", PASSES_ON(TN_TF_SWITCH)},
    {"While", 0, TN_VARIADIC, import_while, .ignored = body_notes, .takes_any = true},
    {"_SwitchN", 2, 2, import_switch, PASSES_ON(TN_TF_SWITCH)},
    {0},
};
