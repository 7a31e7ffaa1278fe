/* Sequences and optionals. A sequence is a list of nodes for as long as its length, and the positions that are used in
 * it, are known when compiling. Otherwise it is ragged. */
#include <inttypes.h>

#include "import/onnx/scope.h"
#include "ops/shape/shaping.h"

/* A split stays a list up to this many parts. The first limit is for parts of fixed and different sizes, which only a
 * list can keep known. The second is for all others. */
enum { LONGEST_FIXED_LIST = 1 << 16, LONGEST_LIST = 64 };

static tn_onnx_value sequence_at(tn_ctx *c, const tn_onnx_call *op, int nth) {
    if (op->values.v[nth].kind != TN_ONNX_IS_SEQUENCE && !op->values.v[nth].ragged)
        tn_fail(c, TN_BAD_MODEL, "its input '%s' must be a sequence", op->node->inputs.v[nth]);
    return op->values.v[nth];
}

static tn_expr *length_of(tn_ctx *c, tn_onnx_value sequence) {
    return sequence.ragged ? tn_ragged_length(sequence.ragged) : tn_index(c, sequence.items.len);
}

static tn_node *tensor_at(tn_ctx *c, const tn_onnx_call *op, int nth) {
    if (!op->in.v[nth]) tn_fail(c, TN_BAD_MODEL, "its input '%s' must be a tensor", op->node->inputs.v[nth]);
    return op->in.v[nth];
}

static tn_node *give(tn_onnx_call *op, tn_onnx_value value) {
    tn_onnx_set_value(op, 0, value);
    return NULL;
}

/* NULL if it is left out. */
static tn_node *position_at(tn_ctx *c, const tn_onnx_call *op, int nth) {
    return op->values.v[nth].kind == TN_ONNX_ABSENT ? NULL : tn_as_scalar(c, tensor_at(c, op, nth), "its position");
}

/* A position must be from -length to `last`, which is also the default. */
static int known_position(tn_ctx *c, tn_onnx_call *op, tn_node *given, int length, int last) {
    int64_t position = given ? tn_onnx_known_ints(c, op, given, "its position").v[0] : last;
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

static tn_node *import_length(tn_ctx *c, tn_onnx_call *op) {
    return tn_scalar_of(c, TN_I64, length_of(c, sequence_at(c, op, 0)));
}

static bool have_one_shape(tn_nodes items) {
    TN_EACH (item, items)
        if (!tn_exprs_equal(item->shape, items.v[0]->shape)) return false;
    return items.len > 0;
}

static bool holds_any(const tn_graph *graph, tn_nodes items) {
    TN_EACH (item, items)
        if (item->graph == graph) return true;
    return false;
}

/* The items are copied in the outermost graph that has them all, so that a loop does not do it in every iteration. */
static const tn_ragged *packed_once(tn_ctx *c, tn_nodes items) {
    tn_graph *current = c->graph;
    while (c->graph->outer && !holds_any(c->graph, items)) c->graph = c->graph->outer;
    const tn_ragged *ragged = tn_onnx_ragged_value(c, tn_ragged_of(c, items)).ragged;
    c->graph = current;
    return ragged;
}

/* The sequence as a ragged one, if it is that or the position calls for it. NULL if it stays a list. */
static const tn_ragged *ragged_for(tn_ctx *c, tn_onnx_call *op, tn_onnx_value sequence, const tn_node *position) {
    tn_onnx_import *import = op->scope->import;
    if (sequence.ragged || !position || tn_sole_constant(c, position) || !tn_can_be_ragged(sequence.items))
        return sequence.ragged;
    if (!have_one_shape(sequence.items)) {
        if (import->strict_loops) {
            import->strict_failures++;
            tn_fail(c, TN_UNSUPPORTED, "its position must be known when compiling");
        }
        if (import->mode == TN_ONNX_RIGID) return NULL;
        import->was_flexible = true;
    }
    return packed_once(c, sequence.items);
}

static tn_node *import_at(tn_ctx *c, tn_onnx_call *op) {
    tn_onnx_value sequence = sequence_at(c, op, 0);
    tn_node *position = tn_as_scalar(c, tensor_at(c, op, 1), "its position");
    const tn_ragged *ragged = ragged_for(c, op, sequence, position);
    if (ragged) return tn_ragged_at(c, ragged, position);
    return sequence.items.v[known_position(c, op, position, sequence.items.len, sequence.items.len - 1)];
}

static tn_node *import_insert(tn_ctx *c, tn_onnx_call *op) {
    tn_onnx_value sequence = sequence_at(c, op, 0);
    tn_node *item = tensor_at(c, op, 1), *position = position_at(c, op, 2);
    tn_nodes items = sequence.items, longer = {TN_NEW(c, tn_node *, items.len + 1), items.len + 1};
    bool fits = sequence.ragged || (items.len && tn_rank(item) == tn_rank(items.v[0]));
    const tn_ragged *ragged = fits ? ragged_for(c, op, sequence, position) : NULL;
    if (ragged) return give(op, tn_onnx_ragged_value(c, tn_ragged_insert(c, ragged, item, position)));
    if (items.len) tn_require_same_type(c, items.v[0], item);
    if (items.len == 0 && position) {
        tn_expr *given = tn_indices_of(c, position, -TN_MAX_DIM, TN_MAX_DIM, "its position").v[0];
        tn_same_dim(c, given, tn_index(c, 0), "position {0} is out of range for a sequence of length {1}");
        position = NULL;
    }
    int place = known_position(c, op, position, items.len, items.len);
    for (int i = 0; i < longer.len; i++) longer.v[i] = i == place ? item : items.v[i - (i > place)];
    return give(op, tn_onnx_sequence_value(longer));
}

static tn_node *import_erase(tn_ctx *c, tn_onnx_call *op) {
    tn_onnx_value sequence = sequence_at(c, op, 0);
    tn_node *position = position_at(c, op, 1);
    const tn_ragged *ragged = ragged_for(c, op, sequence, position);
    if (ragged) return give(op, tn_onnx_ragged_value(c, tn_ragged_erase(c, ragged, position)));
    tn_nodes shorter = {0};
    int place = known_position(c, op, position, sequence.items.len, sequence.items.len - 1);
    TN_EACH (item, sequence.items)
        if (item_at != place) TN_PUSH(c, shorter, item);
    return give(op, tn_onnx_sequence_value(shorter));
}

static tn_node *import_concat(tn_ctx *c, tn_onnx_call *op) {
    tn_onnx_value sequence = sequence_at(c, op, 0);
    bool stacks = tn_attr_flag(c, op->attrs, "new_axis", false);
    tn_attr_require(c, op->attrs, "axis");
    if (!sequence.ragged && sequence.items.len == 0)
        tn_fail(c, TN_BAD_MODEL, "its sequence is empty; give a sequence's items as NAME[0], NAME[1]...");
    int rank = sequence.ragged ? sequence.ragged->shape.len : tn_rank(sequence.items.v[0]);
    int axis = tn_attr_axis(c, op->attrs, "axis", 0, rank + stacks);
    if (sequence.ragged) return tn_ragged_join(c, sequence.ragged, axis, stacks);
    return (stacks ? tn_stack : tn_concat_skipping_empty)(c, sequence.items, axis);
}

/* The sizes of an axis's parts. All but the last have the size `each`. */
static tn_node *chunk_sizes(tn_ctx *c, tn_expr *total, tn_expr *each) {
    tn_compute d = tn_begin_compute(c, TN_EXPRS(c, tn_div_up(c, total, each)));
    d.value = tn_cast(c, TN_I64, tn_min(c, each, tn_sub(c, total, tn_mul(c, d.at.v[0], each))));
    return tn_compute_node(c, "chunks", &d);
}

static tn_expr *chunk_size(tn_ctx *c, tn_onnx_call *op, tn_node *split) {
    if (!split) return tn_index(c, 1);
    tn_onnx_import *import = op->scope->import;
    if (import->mode == TN_ONNX_RIGID) split = tn_onnx_known(c, op, split, "its split");
    import->was_flexible |= !tn_sole_constant(c, split);
    tn_expr *each = tn_limits_of(c, split, "its split").v[0];
    tn_require(c, tn_lt(c, tn_index(c, 0), each), "its split is {0}, but must be positive", each, NULL);
    return tn_max(c, each, tn_index(c, 1));
}

/* The one value of a list whose items are known to be equal, as those of a ConstantOfShape are. Otherwise NULL. */
static tn_expr *repeated_size(tn_ctx *c, const tn_node *list) {
    if (list->op == &tn_op_compute && list->in.len == 1 && tn_compute_of(list)->definition->value->op == TN_OPERAND)
        list = list->in.v[0]; /* it only picks among these */
    tn_exprs items;
    if (!tn_is_integer(list->dtype) || !tn_known_items(c, list, &items) || items.len == 0) return NULL;
    TN_EACH (item, items)
        if (item != items.v[0]) return NULL;
    tn_expr *size = tn_cast(c, TN_INDEX, items.v[0]);
    return size->lo >= 0 && size->hi <= TN_MAX_DIM ? size : NULL;
}

static tn_onnx_value split_evenly(tn_ctx *c, tn_node *x, int axis, tn_expr *count, tn_expr *each, bool keeps_axis) {
    tn_same_dim(c, tn_mul(c, count, each), x->shape.v[axis], "its parts add up to {0}, but the axis has size {1}");
    tn_exprs axes = keeps_axis ? TN_EXPRS(c, count, each) : TN_EXPRS(c, count);
    tn_node *stack = tn_move_axis(c, tn_reshape(c, x, tn_exprs_splice(c, x->shape, axis, 1, axes)), axis, 0);
    return tn_onnx_ragged_value(c, tn_ragged_of_stack(c, stack));
}

static tn_node *import_split(tn_ctx *c, tn_onnx_call *op) {
    tn_node *x = op->in.v[0], *sizes = op->in.v[1] ? tn_with_rank(c, op->in.v[1], 0, 1, "its split") : NULL;
    int axis = tn_attr_axis(c, op->attrs, "axis", 0, tn_rank(x));
    bool keeps_axis = tn_attr_flag(c, op->attrs, "keepdims", true) || sizes;
    tn_expr *total = x->shape.v[axis], *each = NULL;
    if (!sizes || tn_rank(sizes) == 0) {
        each = chunk_size(c, op, sizes);
        sizes = chunk_sizes(c, total, each);
        if (!tn_is_int(tn_mod(c, total, each), 0)) each = NULL;
    } else {
        each = repeated_size(c, sizes);
    }
    int64_t count = tn_static_count(c, sizes);
    bool is_long = count > LONGEST_LIST && (each || sizes->op != &tn_op_constant);
    op->scope->import->was_flexible |= is_long;
    if (count < 0 || count > LONGEST_FIXED_LIST || (is_long && op->scope->import->mode != TN_ONNX_RIGID))
        return give(op, each ? split_evenly(c, x, axis, sizes->shape.v[0], each, keeps_axis)
                             : tn_onnx_ragged_value(c, tn_ragged_split(c, x, axis, sizes)));
    tn_nodes parts = tn_split(c, x, axis, tn_sizes_of(c, sizes, "a part's size"));
    for (int i = 0; !keeps_axis && i < parts.len; i++) parts.v[i] = tn_squeeze(c, parts.v[i], TN_INTS(c, axis));
    return give(op, tn_onnx_sequence_value(parts));
}

/* Appends the body's outputs for the items at one position to the sequences so far. */
static tn_onnx_values map_items(tn_ctx *c, tn_expr *position, tn_onnx_values so_far, void *state) {
    tn_onnx_call *op = state;
    tn_onnx_values inputs = {0}, results = {0};
    TN_EACH (value, op->values) {
        if (value.ragged)
            value = tn_onnx_tensor_value(tn_ragged_at(c, value.ragged, tn_scalar_of(c, TN_I64, position)));
        TN_PUSH(c, inputs, value.tensor ? value : tn_onnx_tensor_value(value.items.v[position->value.i]));
    }
    tn_nodes outputs = tn_onnx_tensors_of(c, tn_onnx_import_body(c, op, tn_onnx_subgraph(c, op, "body"), inputs));
    TN_PUSH(c, results, tn_onnx_tensor_value(tn_scalar(c, TN_BOOL, true)));
    for (int nth = 0; nth < so_far.len; nth++) {
        tn_onnx_value sequence = so_far.v[nth];
        tn_node *item = outputs.v[nth];
        if (sequence.ragged) sequence = tn_onnx_ragged_value(c, tn_ragged_insert(c, sequence.ragged, item, NULL));
        else TN_PUSH(c, sequence.items, item);
        TN_PUSH(c, results, sequence);
    }
    return results;
}

static tn_node *import_map(tn_ctx *c, tn_onnx_call *op) {
    tn_expr *length = length_of(c, sequence_at(c, op, 0));
    for (int i = 1; i < op->in.len; i++)
        if (!op->in.v[i])
            length = tn_same_dim(c, length, length_of(c, sequence_at(c, op, i)),
                                 "its sequences have {0} and {1} items, but must have as many");
    tn_onnx_values results = {0};
    for (int i = tn_onnx_subgraph(c, op, "body")->outputs.len; i > 0; i--)
        TN_PUSH(c, results, tn_onnx_sequence_value((tn_nodes){0}));
    /* If any of the sequences is a list, the length is a constant. */
    if (!tn_is_const(length)) results = tn_onnx_build_loop(c, length, NULL, results, map_items, op);
    for (int i = 0; tn_is_const(length) && i < length->value.i; i++)
        results.v = map_items(c, tn_index(c, i), results, op).v + 1;
    TN_EACH (result, results) tn_onnx_set_value(op, result_at, result);
    return NULL;
}

static bool has_element(const tn_onnx_call *op) {
    return op->values.v[0].kind != TN_ONNX_ABSENT && op->values.v[0].kind != TN_ONNX_IS_EMPTY_OPTIONAL;
}

static tn_node *import_optional(tn_ctx *c, tn_onnx_call *op) {
    (void)c;
    tn_attr_ignore(op->attrs, "type");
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
    {"SequenceConstruct", 11, TN_NOW, 1, TN_VARIADIC, 1, import_construct},
    {"SequenceEmpty", 11, TN_NOW, 0, 0, 1, import_empty},
    {"SequenceErase", 11, TN_NOW, 1, 2, 1, import_erase, .takes_any = true},
    {"SequenceInsert", 11, TN_NOW, 2, 3, 1, import_insert, .takes_any = true},
    {"SequenceLength", 11, TN_NOW, 1, 1, 1, import_length, .takes_any = true},
    {"SequenceMap", 17, TN_NOW, 1, TN_VARIADIC, TN_VARIADIC, import_map, .takes_any = true},
    {"SplitToSequence", 11, TN_NOW, 1, 2, 1, import_split},
    {0},
};
