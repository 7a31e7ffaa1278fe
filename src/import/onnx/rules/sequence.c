/* Sequences and optionals. They exist only while compiling: a sequence is a list of nodes, so its length and any
 * position in it must be known then. */
#include <inttypes.h>

#include "import/onnx/scope.h"
#include "ops/shaping.h"

enum { LONGEST = 1 << 16 };

static tn_nodes sequence_at(tn_ctx *c, const tn_onnx_call *op, int nth) {
    if (op->values.v[nth].kind != TN_ONNX_IS_SEQUENCE)
        tn_fail(c, TN_BAD_MODEL, "its input '%s' must be a sequence", op->node->inputs.v[nth]);
    return op->values.v[nth].items;
}

static tn_node *tensor_at(tn_ctx *c, const tn_onnx_call *op, int nth) {
    if (!op->in.v[nth]) tn_fail(c, TN_BAD_MODEL, "its input '%s' must be a tensor", op->node->inputs.v[nth]);
    return op->in.v[nth];
}

static tn_node *give(tn_onnx_call *op, tn_onnx_value value) {
    tn_onnx_set_value(op, 0, value);
    return NULL;
}

/* From -length to `last`, which is also the default. */
static int read_position(tn_ctx *c, tn_onnx_call *op, int nth, int length, int last) {
    int64_t position = last;
    if (op->values.v[nth].kind != TN_ONNX_ABSENT)
        position =
            tn_onnx_known_ints(c, op, tn_onnx_as_scalar(c, tensor_at(c, op, nth), "its position"), "its position").v[0];
    if (position < -length || position > last)
        tn_fail(c, TN_BAD_MODEL, "position %" PRId64 " is out of range for a sequence of length %d", position, length);
    return (int)(position < 0 ? position + length : position);
}

static tn_node *import_empty(tn_ctx *c, tn_onnx_call *op) {
    tn_onnx_type(c, op, "dtype", TN_F32);
    return give(op, tn_onnx_sequence_value((tn_nodes){0}));
}

static tn_node *import_construct(tn_ctx *c, tn_onnx_call *op) {
    TN_EACH (item, op->in) tn_require_same_type(c, op->in.v[0], item);
    return give(op, tn_onnx_sequence_value(op->in));
}

static tn_node *import_length(tn_ctx *c, tn_onnx_call *op) { return tn_scalar(c, TN_I64, sequence_at(c, op, 0).len); }

static tn_node *import_at(tn_ctx *c, tn_onnx_call *op) {
    tn_nodes items = sequence_at(c, op, 0);
    tensor_at(c, op, 1);
    return items.v[read_position(c, op, 1, items.len, items.len - 1)];
}

static tn_node *import_insert(tn_ctx *c, tn_onnx_call *op) {
    tn_nodes items = sequence_at(c, op, 0), longer = {TN_NEW(c, tn_node *, items.len + 1), items.len + 1};
    tn_node *item = tensor_at(c, op, 1);
    if (items.len) tn_require_same_type(c, items.v[0], item);
    int position = read_position(c, op, 2, items.len, items.len);
    for (int i = 0; i < longer.len; i++) longer.v[i] = i == position ? item : items.v[i - (i > position)];
    return give(op, tn_onnx_sequence_value(longer));
}

static tn_node *import_erase(tn_ctx *c, tn_onnx_call *op) {
    tn_nodes items = sequence_at(c, op, 0), shorter = {0};
    int position = read_position(c, op, 1, items.len, items.len - 1);
    for (int i = 0; i < items.len; i++)
        if (i != position) TN_PUSH(c, shorter, items.v[i]);
    return give(op, tn_onnx_sequence_value(shorter));
}

static tn_node *import_concat(tn_ctx *c, tn_onnx_call *op) {
    tn_nodes items = sequence_at(c, op, 0);
    if (items.len == 0)
        tn_fail(c, TN_BAD_MODEL, "its sequence is empty; give a sequence's items as NAME[0], NAME[1]...");
    bool stacks = tn_onnx_flag(c, op, "new_axis", false);
    tn_onnx_require(c, op, "axis");
    return (stacks ? tn_stack : tn_concat)(c, items, tn_onnx_axis(c, op, "axis", 0, tn_rank(items.v[0]) + stacks));
}

static tn_exprs chunk_sizes(tn_ctx *c, tn_onnx_call *op, tn_expr *size, tn_node *chunk) {
    int64_t total = tn_onnx_known_ints(c, op, tn_shape_node(c, TN_EXPRS(c, size)), "the size that it splits").v[0];
    int64_t each = chunk ? tn_onnx_known_ints(c, op, chunk, "its split").v[0] : 1;
    if (each < 1) tn_fail(c, TN_BAD_MODEL, "its split is %" PRId64 ", but must be positive", each);
    if (total / each > LONGEST) tn_fail(c, TN_UNSUPPORTED, "its sequence would have more than %d items", LONGEST);
    tn_exprs sizes = {0};
    for (; total > 0; total -= each) TN_PUSH(c, sizes, tn_index(c, tn_imin(each, total)));
    return sizes;
}

static tn_node *import_split(tn_ctx *c, tn_onnx_call *op) {
    tn_node *x = op->in.v[0], *split = op->in.v[1];
    int axis = tn_onnx_axis(c, op, "axis", 0, tn_rank(x));
    bool keeps_axis = tn_onnx_flag(c, op, "keepdims", true) || split;
    bool is_listed = split && tn_rank(split) > 0;
    tn_exprs sizes = is_listed ? tn_sizes_of(c, split, "a part's size") : chunk_sizes(c, op, x->shape.v[axis], split);
    tn_nodes items = tn_split(c, x, axis, sizes);
    for (int i = 0; !keeps_axis && i < items.len; i++) items.v[i] = tn_squeeze(c, items.v[i], TN_INTS(c, axis));
    return give(op, tn_onnx_sequence_value(items));
}

static tn_node *import_map(tn_ctx *c, tn_onnx_call *op) {
    tn_onnx_graph *body = tn_onnx_subgraph(c, op, "body");
    int length = sequence_at(c, op, 0).len;
    for (int i = 1; i < op->in.len; i++)
        if (!op->in.v[i] && sequence_at(c, op, i).len != length)
            tn_fail(c, TN_BAD_MODEL, "its sequences have %d and %d items, but must have as many", length,
                    sequence_at(c, op, i).len);
    tn_nodes *results = TN_NEW(c, tn_nodes, body->outputs.len);
    for (int i = 0; i < length; i++) {
        tn_onnx_values inputs = {0};
        TN_EACH (value, op->values)
            TN_PUSH(c, inputs, tn_onnx_tensor_value(value.tensor ? value.tensor : value.items.v[i]));
        tn_nodes outputs = tn_onnx_tensors_of(c, tn_onnx_import_body(c, op, body, inputs));
        for (int j = 0; j < outputs.len; j++) TN_PUSH(c, results[j], outputs.v[j]);
    }
    for (int j = 0; j < body->outputs.len; j++) tn_onnx_set_value(op, j, tn_onnx_sequence_value(results[j]));
    return NULL;
}

static bool has_element(const tn_onnx_call *op) {
    return op->values.v[0].kind == TN_ONNX_IS_TENSOR || op->values.v[0].kind == TN_ONNX_IS_SEQUENCE;
}

static tn_node *import_optional(tn_ctx *c, tn_onnx_call *op) {
    (void)c;
    tn_onnx_ignore(op, "type");
    return give(op, has_element(op) ? op->values.v[0] : (tn_onnx_value){TN_ONNX_IS_EMPTY_OPTIONAL});
}

static tn_node *import_has_element(tn_ctx *c, tn_onnx_call *op) { return tn_scalar(c, TN_BOOL, has_element(op)); }

static tn_node *import_get_element(tn_ctx *c, tn_onnx_call *op) {
    if (!has_element(op))
        tn_fail(c, TN_BAD_MODEL, "the optional '%s' is empty; if it is an input, give it a value or pin its shape",
                op->node->inputs.v[0]);
    return give(op, op->values.v[0]);
}

static tn_node *import_identity(tn_ctx *c, tn_onnx_call *op) {
    if (op->values.v[0].kind == TN_ONNX_ABSENT) tn_fail(c, TN_BAD_MODEL, "its input is left out, but is required");
    return give(op, op->values.v[0]);
}

const tn_onnx_rule tn_onnx_sequence_rules[] = {
    {"ConcatFromSequence", 11, TN_NOW, 1, 1, 1, import_concat, .takes_any = true},
    {"Identity", 1, TN_NOW, 1, 1, 1, import_identity, .takes_any = true},
    {"Optional", 15, TN_NOW, 0, 1, 1, import_optional, .takes_any = true},
    {"OptionalGetElement", 15, TN_NOW, 1, 1, 1, import_get_element, .takes_any = true},
    {"OptionalHasElement", 15, TN_NOW, 0, 1, 1, import_has_element, .takes_any = true},
    {"SequenceAt", 11, TN_NOW, 2, 2, 1, import_at, .takes_any = true},
    {"SequenceConstruct", 11, TN_NOW, 1, TN_ONNX_MANY, 1, import_construct},
    {"SequenceEmpty", 11, TN_NOW, 0, 0, 1, import_empty},
    {"SequenceErase", 11, TN_NOW, 1, 2, 1, import_erase, .takes_any = true},
    {"SequenceInsert", 11, TN_NOW, 2, 3, 1, import_insert, .takes_any = true},
    {"SequenceLength", 11, TN_NOW, 1, 1, 1, import_length, .takes_any = true},
    {"SequenceMap", 17, TN_NOW, 1, TN_ONNX_MANY, TN_ONNX_MANY, import_map, .takes_any = true},
    {"SplitToSequence", 11, TN_NOW, 1, 2, 1, import_split},
    {0},
};
