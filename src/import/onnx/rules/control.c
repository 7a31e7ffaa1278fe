/* If, Loop and Scan. */
#include "import/onnx/scope.h"
#include "ops/shape/compact.h"

static tn_onnx_values import_branch(tn_ctx *c, tn_onnx_call *op, int side) {
    tn_onnx_graph *body = tn_onnx_subgraph(c, op, side ? "else_branch" : "then_branch");
    return tn_onnx_import_body(c, op, body, (tn_onnx_values){0});
}

static tn_node *import_if(tn_ctx *c, tn_onnx_call *op) {
    int then = tn_onnx_subgraph(c, op, "then_branch")->outputs.len;
    int otherwise = tn_onnx_subgraph(c, op, "else_branch")->outputs.len;
    if (then != op->results.len || otherwise != then)
        tn_fail(c, TN_BAD_MODEL, "it has %d outputs, but its branches have %d and %d", op->results.len, then,
                otherwise);
    tn_onnx_branch_on(c, op, tn_onnx_as_condition(c, op->values.v[0]), import_branch);
    return NULL;
}

static tn_onnx_values values_of(tn_ctx *c, tn_nodes tensors) {
    tn_onnx_values values = {0};
    TN_EACH (tensor, tensors) TN_PUSH(c, values, tn_onnx_tensor_value(tensor));
    return values;
}

typedef struct {
    tn_onnx_call *op;
    tn_onnx_graph *body;
    int states;
    tn_nodes in;              /* the first states, then what is scanned */
    tn_ints axes, is_reverse; /* of what is scanned */
    tn_node *lengths;         /* in opset 8: how much to scan of each item of the batch, or NULL for all */
} scan;

static tn_nodes build_scan_iteration(tn_ctx *c, tn_expr *iteration, tn_nodes carried, void *state) {
    const scan *s = state;
    for (int i = 0; i < s->axes.len; i++) {
        tn_node *x = s->in.v[s->states + i];
        int axis = tn_axis(c, s->axes.v[i], tn_rank(x));
        tn_expr *position = s->is_reverse.v[i] ? tn_sub(c, tn_plus(c, x->shape.v[axis], -1), iteration) : iteration;
        TN_PUSH(c, carried, tn_slice_at(c, x, axis, position));
    }
    tn_nodes outputs = TN_NODES(c, tn_scalar(c, TN_BOOL, true));
    tn_nodes results = tn_onnx_tensors_of(c, tn_onnx_import_body(c, s->op, s->body, values_of(c, carried)));
    TN_EACH (result, results) TN_PUSH(c, outputs, result);
    return outputs;
}

static tn_expr *common_size(tn_ctx *c, tn_node *const *tensors, tn_ints axes) {
    tn_expr *size = NULL;
    for (int i = 0; i < axes.len; i++) {
        tn_expr *own = tensors[i]->shape.v[tn_axis(c, axes.v[i], tn_rank(tensors[i]))];
        size = size ? tn_same_dim(c, size, own, "it scans inputs of lengths {0} and {1}, which must be equal") : own;
    }
    return size;
}

static tn_nodes build_scan(tn_ctx *c, scan *s) {
    tn_expr *length = common_size(c, s->in.v + s->states, s->axes);
    return tn_loop_nodes(c, length, NULL, tn_nodes_of(c, s->in.v, s->states), build_scan_iteration, s);
}

static scan read_scan(tn_ctx *c, tn_onnx_call *op, tn_nodes in, const char *directions) {
    int scanned = (int)tn_attr_int_in(c, op->attrs, "num_scan_inputs", 0, 1, in.len);
    scan s = {op, tn_onnx_subgraph(c, op, "body"), in.len - scanned, in, tn_ints_filled(c, scanned, 0)};
    s.is_reverse = tn_attr_n_ints(c, op->attrs, directions, scanned, 0, 0, 1);
    return s;
}

static tn_node *import_scan(tn_ctx *c, tn_onnx_call *op) {
    scan s = read_scan(c, op, op->in, "scan_input_directions");
    s.axes = tn_attr_n_ints(c, op->attrs, "scan_input_axes", s.axes.len, 0, INT64_MIN, INT64_MAX);
    tn_nodes results = build_scan(c, &s);
    tn_ints axes = tn_attr_n_ints(c, op->attrs, "scan_output_axes", results.len - s.states, 0, INT64_MIN, INT64_MAX);
    tn_ints is_reverse = tn_attr_n_ints(c, op->attrs, "scan_output_directions", axes.len, 0, 0, 1);
    for (int i = 0; i < results.len; i++) {
        tn_node *y = results.v[i];
        if (i >= s.states && is_reverse.v[i - s.states]) y = tn_reverse(c, y, 0);
        if (i >= s.states) y = tn_move_axis(c, y, 0, tn_axis(c, axes.v[i - s.states], tn_rank(y)));
        tn_onnx_set_output(op, i, y);
    }
    return NULL;
}

/* Past an item's length its outputs are undefined. Here they are zeros. */
static tn_nodes build_short_scan(tn_ctx *c, scan *s, tn_node *given) {
    tn_expr *zero = tn_index(c, 0), *full = common_size(c, s->in.v + s->states, s->axes);
    tn_expr *length = tn_sizes_of(c, given, "a sequence's length").v[0];
    tn_require(c, tn_le(c, length, full), "a sequence's length is {0}, but must be from 0 to {1}", length, full);
    for (int i = s->states; i < s->in.len; i++) s->in.v[i] = tn_slice_axis(c, s->in.v[i], 0, zero, length);
    tn_nodes results = build_scan(c, s);
    for (int i = s->states; i < results.len; i++) results.v[i] = tn_fit_axis(c, results.v[i], 0, full, 0);
    return results;
}

static tn_nodes build_batch_iteration(tn_ctx *c, tn_expr *iteration, tn_nodes carried, void *state) {
    (void)carried;
    const scan *whole = state;
    scan s = *whole;
    s.in = (tn_nodes){0};
    TN_EACH (x, whole->in) TN_PUSH(c, s.in, tn_slice_at(c, x, 0, iteration));
    tn_nodes results = s.lengths ? build_short_scan(c, &s, tn_slice_at(c, s.lengths, 0, iteration)) : build_scan(c, &s);
    tn_nodes outputs = TN_NODES(c, tn_scalar(c, TN_BOOL, true));
    TN_EACH (result, results) TN_PUSH(c, outputs, result);
    return outputs;
}

/* In opset 8, every input and output has a batch axis first. */
static tn_node *import_batched_scan(tn_ctx *c, tn_onnx_call *op) {
    scan s =
        read_scan(c, op, tn_onnx_tensors_of(c, (tn_onnx_values){op->values.v + 1, op->values.len - 1}), "directions");
    tn_expr *batch = common_size(c, s.in.v, tn_ints_filled(c, s.in.len, 0));
    if (!op->in.v[0] && op->values.v[0].kind != TN_ONNX_ABSENT)
        tn_fail(c, TN_BAD_MODEL, "its sequence lengths must be a tensor");
    s.lengths = tn_conform(c, op->in.v[0], TN_EXPRS(c, batch), "its sequence lengths");
    op->results = values_of(c, tn_loop_nodes(c, batch, NULL, (tn_nodes){0}, build_batch_iteration, &s));
    return NULL;
}

const tn_onnx_rule tn_onnx_control_rules[] = {
    {"If", 1, TN_NOW, 1, 1, TN_VARIADIC, import_if},
    {"Loop", 1, TN_NOW, 2, TN_VARIADIC, TN_VARIADIC, tn_onnx_import_loop, .takes_any = true},
    {"Scan", 8, 8, 2, TN_VARIADIC, TN_VARIADIC, import_batched_scan, .takes_any = true},
    {"Scan", 9, TN_NOW, 1, TN_VARIADIC, TN_VARIADIC, import_scan},
    {0},
};
