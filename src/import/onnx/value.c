#include "import/onnx/value.h"

enum { LONGEST = 1 << 16 };

tn_onnx_value tn_onnx_ragged_value(tn_ctx *c, tn_ragged ragged) {
    return (tn_onnx_value){TN_ONNX_IS_RAGGED, .ragged = tn_copy(c, &ragged, sizeof ragged)};
}

tn_onnx_values tn_onnx_alternatives(tn_ctx *c, tn_onnx_value value) {
    return value.variant ? value.variant->alternatives : (tn_onnx_values){tn_copy(c, &value, sizeof value), 1, 1};
}

tn_nodes tn_onnx_items(tn_ctx *c, tn_onnx_value sequence) {
    if (!sequence.ragged) return sequence.items;
    tn_expr *length = tn_ragged_length(sequence.ragged);
    if (!tn_is_const(length))
        tn_fail(c, TN_UNSUPPORTED,
                "the length of its sequence must be known when compiling; pin the inputs' shapes with --shape, or "
                "their values with --const");
    if (length->value.i > LONGEST) tn_fail(c, TN_UNSUPPORTED, "its sequence would have more than %d items", LONGEST);
    tn_nodes items = {0};
    for (int i = 0; i < length->value.i; i++)
        TN_PUSH(c, items, tn_ragged_at(c, sequence.ragged, tn_scalar(c, TN_I64, i)));
    return items;
}

/* Which alternative has the most axes. All must be tensors. */
static int highest_rank(tn_ctx *c, tn_onnx_values alternatives) {
    int best = 0;
    TN_EACH (value, alternatives) {
        if (!value.tensor) tn_fail(c, TN_UNSUPPORTED, "only tensors can pass into and out of its body");
        if (tn_rank(value.tensor) > tn_rank(alternatives.v[best].tensor)) best = value_at;
    }
    return best;
}

tn_nodes tn_onnx_tensors_of(tn_ctx *c, tn_onnx_values values) {
    tn_nodes tensors = {0};
    TN_EACH (value, values) {
        tn_onnx_values alternatives = tn_onnx_alternatives(c, value);
        int best = highest_rank(c, alternatives);
        tn_node *tensor = alternatives.v[best].tensor;
        if (value.variant)
            tn_require(c, tn_eq(c, value.variant->tag, tn_index(c, best)),
                       "its body was compiled to give {0} axes, but gives fewer for these inputs; pin the inputs' "
                       "shapes with --shape",
                       tn_index(c, tn_rank(tensor)), NULL);
        TN_PUSH(c, tensors, tensor);
    }
    return tensors;
}

tn_node *tn_onnx_number_as_size(tn_ctx *c, tn_expr *number) {
    return tn_filled(c, TN_BOOL, TN_EXPRS(c, tn_index(c, 0), number), 0);
}

static tn_nodes padded(tn_ctx *c, tn_node *x, int rank) {
    return TN_NODES(c, tn_unsqueeze(c, x, tn_ints_range(c, tn_rank(x), rank)),
                    tn_onnx_number_as_size(c, tn_index(c, tn_rank(x))));
}

/* Chooses among the alternatives from `first` on. */
static tn_nodes choose_padded(tn_ctx *c, const tn_onnx_variant *variant, int first, int rank) {
    tn_node *x = variant->alternatives.v[first].tensor;
    if (first == variant->alternatives.len - 1) return padded(c, x, rank);
    tn_graph *then = tn_begin_graph(c);
    tn_end_graph(c, padded(c, x, rank));
    tn_graph *otherwise = tn_begin_graph(c);
    tn_end_graph(c, choose_padded(c, variant, first + 1, rank));
    return tn_if_nodes(c, tn_scalar_of(c, TN_BOOL, tn_eq(c, variant->tag, tn_index(c, first))), then, otherwise);
}

tn_node *tn_onnx_padded_tensor(tn_ctx *c, const tn_onnx_variant *variant, tn_expr **rank) {
    int max = tn_rank(variant->alternatives.v[highest_rank(c, variant->alternatives)].tensor), least = max;
    TN_EACH (value, variant->alternatives) least = (int)tn_imin(least, tn_rank(value.tensor));
    tn_nodes results = choose_padded(c, variant, 0, max);
    /* An axis that may be absent has no fixed size, even if that is always 1. The If assigns the new symbol. */
    tn_node *result = results.v[0];
    for (int axis = least; axis < max; axis++)
        result->shape.v[axis] = tn_symbol(c, tn_format(c, "axis_%d_if_any", axis), 0, TN_MAX_DIM);
    *rank = results.v[1]->shape.v[1];
    return result;
}
