#include "import/onnx/signature.h"

#include "runtime/manifest.h"

/* What a set of values of one kind have in common. */
typedef struct tn_onnx_type {
    tn_onnx_kind kind;
    tn_dtype dtype;
    /* The shape of a tensor, of each item of a list, or of all the items of a ragged sequence. A size that varies is
     * NULL. */
    TN_LIST(tn_exprs) shapes;
    bool is_dense; /* as in tn_ragged */
} type;

static void add_shape(tn_ctx *c, type *t, tn_dtype dtype, tn_exprs shape, const tn_expr *marker) {
    tn_exprs kept = {0};
    TN_EACH (size, shape) TN_PUSH(c, kept, size && tn_predates(c, TN_EXPRS(c, size), marker) ? size : NULL);
    TN_PUSH(c, t->shapes, kept);
    t->dtype = dtype;
}

static type type_of(tn_ctx *c, tn_onnx_value value, const tn_expr *marker) {
    type t = {value.kind, .is_dense = !value.ragged || value.ragged->is_dense};
    if (value.tensor) add_shape(c, &t, value.tensor->dtype, value.tensor->shape, marker);
    if (value.ragged) add_shape(c, &t, value.ragged->data->dtype, value.ragged->shape, marker);
    TN_EACH (item, value.items) add_shape(c, &t, item->dtype, item->shape, marker);
    return t;
}

static bool is_sequence(const type *t) { return t->kind == TN_ONNX_IS_SEQUENCE || t->kind == TN_ONNX_IS_RAGGED; }

static bool have_same_ranks(const type *a, const type *b) {
    if (a->kind != b->kind || a->shapes.len != b->shapes.len) return false;
    TN_EACH (shape, a->shapes)
        if (shape.len != b->shapes.v[shape_at].len) return false;
    return true;
}

static bool can_share_ragged(const type *a, const type *b) {
    if (!is_sequence(a) || !is_sequence(b) || a->shapes.len + b->shapes.len == 0) return false;
    int rank = (a->shapes.len ? a : b)->shapes.v[0].len;
    for (int side = 0; side < 2; side++)
        TN_EACH (shape, (side ? b : a)->shapes)
            if (shape.len != rank) return false;
    return true;
}

/* Which of the signature's types can be widened to cover another, or -1. */
static int find_type(const tn_onnx_signature *signature, const type *t) {
    for (int i = 0; i < signature->types.len; i++)
        if (have_same_ranks(&signature->types.v[i], t) || can_share_ragged(&signature->types.v[i], t)) return i;
    return -1;
}

/* Sets to NULL each size that differs from the other shape's, and returns whether there was any. */
static bool keep_common_sizes(tn_exprs shape, tn_exprs other) {
    bool changed = false;
    for (int i = 0; i < shape.len; i++) {
        if (!shape.v[i] || shape.v[i] == other.v[i]) continue;
        shape.v[i] = NULL;
        changed = true;
    }
    return changed;
}

static bool widen_type(tn_ctx *c, type *t, const type *other) {
    if (t->kind != TN_ONNX_IS_RAGGED && have_same_ranks(t, other)) {
        /* These sizes only shape placeholders. An If or a Loop handles the sizes of the real tensors that pass through
         * it. */
        TN_EACH (shape, t->shapes) keep_common_sizes(shape, other->shapes.v[shape_at]);
        return false;
    }
    bool changed = t->kind != TN_ONNX_IS_RAGGED || (t->is_dense && !other->is_dense);
    if (t->shapes.len == 0) {
        TN_PUSH(c, t->shapes, other->shapes.v[0]);
        t->dtype = other->dtype;
    }
    TN_EACH (shape, t->shapes) keep_common_sizes(t->shapes.v[0], shape);
    TN_EACH (shape, other->shapes) changed |= keep_common_sizes(t->shapes.v[0], shape);
    t->kind = TN_ONNX_IS_RAGGED;
    t->shapes.len = 1;
    t->is_dense &= other->is_dense;
    return changed;
}

static void check_dtype(tn_ctx *c, const tn_onnx_signature *signature, const type *t) {
    TN_EACH (other, signature->types)
        if (t->shapes.len && other.shapes.len && t->dtype != other.dtype)
            tn_fail(c, TN_BAD_MODEL, "a value may be %s or %s, but must have one type", tn_dtypes[other.dtype].name,
                    tn_dtypes[t->dtype].name);
}

bool tn_onnx_widen_signature(tn_ctx *c, tn_onnx_signature *signature, tn_onnx_value value) {
    enum { MAX_TYPES = TN_MAX_RANK + 2 }; /* every rank, and an empty optional */
    tn_onnx_values alternatives = tn_onnx_alternatives(c, value);
    bool changed = false;
    TN_EACH (alternative, alternatives) {
        type t = type_of(c, alternative, signature->marker);
        check_dtype(c, signature, &t);
        int at = find_type(signature, &t);
        if (at < 0) TN_PUSH(c, signature->types, t);
        changed |= at < 0 || widen_type(c, &signature->types.v[at], &t);
    }
    if (signature->types.len > MAX_TYPES)
        tn_fail(c, TN_UNSUPPORTED,
                "a sequence whose length is only known at run time has items with different numbers of axes; reshape "
                "the items to one number of axes");
    return changed;
}

static tn_node *placeholder(tn_ctx *c, tn_dtype dtype, tn_exprs sizes) {
    tn_exprs shape = {0};
    TN_EACH (size, sizes) TN_PUSH(c, shape, size ? size : tn_index(c, 0));
    return tn_filled(c, dtype, shape, 0);
}

/* A value that is absent gets placeholders. */
static void pack_as(tn_ctx *c, const type *t, tn_onnx_value value, tn_nodes *tensors) {
    if (t->kind == TN_ONNX_IS_RAGGED) {
        tn_ragged r = value.ragged      ? *value.ragged
                      : value.items.len ? tn_ragged_of(c, value.items)
                                        : tn_ragged_empty(c, t->dtype, t->shapes.v[0]);
        TN_PUSH(c, *tensors, r.data);
        TN_PUSH(c, *tensors, r.table);
        return;
    }
    TN_EACH (shape, t->shapes) {
        tn_node *tensor = value.items.len ? value.items.v[shape_at] : value.tensor;
        TN_PUSH(c, *tensors, tensor ? tensor : placeholder(c, t->dtype, shape));
    }
}

void tn_onnx_pack(tn_ctx *c, const tn_onnx_signature *signature, tn_onnx_value value, tn_nodes *tensors) {
    tn_onnx_value *of_type = TN_NEW(c, tn_onnx_value, signature->types.len);
    tn_onnx_values alternatives = tn_onnx_alternatives(c, value);
    tn_expr *tag = NULL;
    TN_EACH (alternative, alternatives) {
        type t = type_of(c, alternative, NULL);
        int at = find_type(signature, &t);
        TN_ASSERT(c, at >= 0 && of_type[at].kind == TN_ONNX_ABSENT);
        of_type[at] = alternative;
        tag = tag ? tn_select(c, tn_eq(c, value.variant->tag, tn_index(c, alternative_at)), tn_index(c, at), tag)
                  : tn_index(c, at);
    }
    if (signature->types.len > 1) TN_PUSH(c, *tensors, tn_onnx_number_as_size(c, tag));
    TN_EACH (t, signature->types) pack_as(c, &t, of_type[t_at], tensors);
}

static tn_onnx_value unpack_as(tn_ctx *c, const type *t, tn_node ***next) {
    if (t->shapes.len == 0) return (tn_onnx_value){t->kind}; /* an empty optional, or an empty list */
    tn_node **tensors = *next;
    *next += t->kind == TN_ONNX_IS_RAGGED ? 2 : t->shapes.len;
    if (t->kind == TN_ONNX_IS_TENSOR) return tn_onnx_tensor_value(tensors[0]);
    if (t->kind == TN_ONNX_IS_SEQUENCE) return tn_onnx_sequence_value(tn_nodes_of(c, tensors, t->shapes.len));
    return tn_onnx_ragged_value(c, (tn_ragged){tensors[0], tensors[1], t->shapes.v[0], t->is_dense});
}

tn_onnx_value tn_onnx_unpack(tn_ctx *c, const tn_onnx_signature *signature, tn_node ***next) {
    if (signature->types.len == 1) return unpack_as(c, &signature->types.v[0], next);
    const tn_node *tag = *(*next)++;
    tn_onnx_variant *variant = TN_NEW(c, tn_onnx_variant, 1);
    variant->tag = tag->shape.v[tn_rank(tag) - 1];
    TN_EACH (t, signature->types) TN_PUSH(c, variant->alternatives, unpack_as(c, &t, next));
    return (tn_onnx_value){TN_ONNX_IS_VARIANT, .variant = variant};
}
