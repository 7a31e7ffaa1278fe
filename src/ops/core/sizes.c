/* Sizes and positions that come from a tensor. */
#include <inttypes.h>

#include "ir/expr/polynomial.h"
#include "ir/print.h"
#include "ops/core/operands.h"
#include "ops/nn/activation.h"
#include "runtime/manifest.h"

enum { MAX_PARTS = 256, MAX_SYMBOLS = 1024 };

const tn_op tn_op_bind = {
    "bind", .has_effect = true,
    .attributes = TN_ATTRIBUTES(tn_bind_attrs, TN_FIELD(tn_bind_attrs, symbols), TN_FIELD(tn_bind_attrs, check))};

/* Returns tensors whose elements, one after another, are those of n. */
static tn_nodes joined_parts(tn_ctx *c, tn_node *n) {
    tn_nodes parts = {0}, pending = TN_NODES(c, n);
    while (pending.len) {
        tn_node *next = pending.v[--pending.len];
        bool is_joined = next->op == &tn_op_reshape || (next->op == &tn_op_concat && tn_concat_of(next)->axis == 0);
        if (!is_joined) TN_PUSH(c, parts, next);
        for (int i = next->in.len - 1; is_joined && i >= 0; i--) TN_PUSH(c, pending, next->in.v[i]);
        if (parts.len > MAX_PARTS || tn_static_count(c, next) < 0) return TN_NODES(c, n);
    }
    return parts;
}

static tn_expr *is_between(tn_ctx *c, tn_expr *value, int64_t lo, int64_t hi) {
    return tn_and(c, tn_le(c, tn_index(c, lo), value), tn_le(c, value, tn_index(c, hi)));
}

static tn_exprs bind_symbols(tn_ctx *c, tn_node *n, int64_t lo, int64_t hi, const char *what) {
    tn_expr *item = tn_cast(c, TN_INDEX, tn_operand(c, 0, n->dtype));
    tn_node bind = {&tn_op_bind, TN_BOOL, .in = TN_NODES(c, n)};
    tn_bind_attrs attrs = {0};
    bind.attrs = &attrs;
    attrs.check = tn_check(c, item, is_between(c, item, lo, hi), what, item, NULL);
    for (int i = 0, count = (int)tn_static_count(c, n); i < count; i++)
        TN_PUSH(c, attrs.symbols, tn_symbol(c, tn_format(c, "n%d_%d", n->id, i), lo, hi));
    tn_add_node(c, bind);
    return tn_exprs_of(c, attrs.symbols.v, attrs.symbols.len);
}

tn_expr *tn_shorten_sum(tn_ctx *c, tn_expr *sum, int parts) {
    /* A symbol hides how sizes are related, so a short concat gets none. In a long one, every kernel would pay for
     * every term of the sum. */
    enum { FEW_PARTS = 64, MAX_TERMS = 8 };
    if (parts <= FEW_PARTS || tn_terms_of(c, sum).len <= MAX_TERMS) return sum;
    tn_node *value = tn_values(c, TN_I64, (tn_exprs){0}, TN_EXPRS(c, sum));
    return bind_symbols(c, value, 0, tn_imin(sum->hi, TN_MAX_DIM), "its parts add up to {0}, which is too long an axis")
        .v[0];
}

static tn_exprs indices_of_part(tn_ctx *c, tn_node *n, int64_t lo, int64_t hi, const char *noun) {
    if (!tn_is_integer(n->dtype) && n->dtype != TN_BOOL)
        tn_fail(c, TN_BAD_MODEL, "%s must be an integer, but is %s", noun, tn_dtypes[n->dtype].name);
    const char *what = tn_format(c, "%s is {0}, but must be from %" PRId64 " to %" PRId64, noun, lo, hi);
    tn_exprs items;
    if (tn_known_items(c, n, &items)) {
        for (int i = 0; i < items.len; i++) {
            items.v[i] = tn_cast(c, TN_INDEX, items.v[i]);
            /* A size that was computed from valid ones is taken to be small enough. */
            tn_require(c, is_between(c, items.v[i], lo, items.v[i]->has && hi >= TN_MAX_DIM ? INT64_MAX : hi), what,
                       items.v[i], NULL);
        }
        return items;
    }
    int64_t count = tn_static_count(c, n);
    if (count < 0 || count > MAX_SYMBOLS)
        tn_fail(c, TN_UNSUPPORTED,
                "%s comes from a tensor of shape %s, which must have a small, fixed size; pin the "
                "shapes of the model's inputs",
                noun, tn_shape_text(c, n->shape));
    return bind_symbols(c, n, lo, hi, what);
}

tn_exprs tn_indices_of(tn_ctx *c, tn_node *n, int64_t lo, int64_t hi, const char *noun) {
    tn_nodes parts = joined_parts(c, n);
    tn_exprs indices = {0};
    TN_EACH (part, parts) indices = tn_exprs_join(c, indices, indices_of_part(c, part, lo, hi, noun));
    return indices;
}

static tn_exprs limits_of_part(tn_ctx *c, tn_node *n, const char *noun) {
    if (!tn_is_signed(n->dtype))
        tn_fail(c, TN_BAD_MODEL, "%s must be a signed integer, but is %s", noun, tn_dtypes[n->dtype].name);
    tn_exprs items;
    if (!tn_known_items(c, n, &items)) {
        n = tn_clip(c, tn_cast_node(c, TN_I64, n), tn_scalar(c, TN_I64, -TN_MAX_DIM), tn_scalar(c, TN_I64, TN_MAX_DIM));
        return indices_of_part(c, n, -TN_MAX_DIM, TN_MAX_DIM, noun);
    }
    for (int i = 0; i < items.len; i++) {
        tn_expr *item = items.v[i];
        bool is_size = item->op == TN_CAST && item->arg[0]->dtype == TN_INDEX;
        if (!is_size)
            item = tn_clamp(c, tn_cast(c, TN_I64, item), tn_int(c, TN_I64, -TN_MAX_DIM), tn_int(c, TN_I64, TN_MAX_DIM));
        items.v[i] = tn_cast(c, TN_INDEX, item);
    }
    return items;
}

tn_exprs tn_limits_of(tn_ctx *c, tn_node *n, const char *noun) {
    tn_nodes parts = joined_parts(c, n);
    tn_exprs limits = {0};
    TN_EACH (part, parts) limits = tn_exprs_join(c, limits, limits_of_part(c, part, noun));
    return limits;
}

tn_exprs tn_sizes_of(tn_ctx *c, tn_node *n, const char *noun) {
    tn_exprs sizes = tn_indices_of(c, n, 0, TN_MAX_DIM, noun);
    for (int i = 0; i < sizes.len; i++) sizes.v[i] = tn_max(c, sizes.v[i], tn_index(c, 0));
    return sizes;
}

tn_expr *tn_size_of(tn_ctx *c, tn_node *n, const char *noun) {
    return tn_sizes_of(c, tn_as_scalar(c, n, noun), noun).v[0];
}

void tn_limit_rank(tn_ctx *c, int64_t rank) {
    if (rank > TN_MAX_RANK)
        tn_fail(c, TN_UNSUPPORTED, "its result would have %" PRId64 " axes, and Tenon allows %d", rank, TN_MAX_RANK);
}

/* The length is checked first, as each item costs a symbol. */
static tn_node *as_shape(tn_ctx *c, tn_node *list) {
    tn_limit_rank(c, tn_static_count(c, tn_with_rank(c, list, 0, 1, "its shape")));
    return list;
}

tn_exprs tn_shape_from(tn_ctx *c, tn_node *list) { return tn_sizes_of(c, as_shape(c, list), "a size"); }

tn_exprs tn_free_shape_from(tn_ctx *c, tn_node *list) {
    return tn_indices_of(c, as_shape(c, list), -1, TN_MAX_DIM, "a size");
}

tn_node *tn_shape_node(tn_ctx *c, tn_exprs sizes) {
    return tn_values(c, TN_I64, TN_EXPRS(c, tn_index(c, sizes.len)), sizes);
}
