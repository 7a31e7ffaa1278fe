/* Sizes: the rules between them, and those that come from the data. */
#include <inttypes.h>

#include "ir/print.h"
#include "ops/ops.h"

const tn_op tn_op_assert = {"assert", .has_effect = true};
const tn_op tn_op_bind = {"bind", .has_effect = true};

static _Noreturn void fail_now(tn_ctx *c, const char *what, tn_expr *const details[2]) {
    tn_text text = {0};
    for (const char *at = what; *at; at++) {
        bool is_detail = at[0] == '{' && (at[1] == '0' || at[1] == '1') && at[2] == '}';
        if (is_detail) tn_print(c, &text, "%s", tn_expr_text(c, details[at[1] - '0']));
        else tn_append(c, &text, at, 1);
        at += is_detail ? 2 : 0;
    }
    tn_fail(c, TN_BAD_MODEL, "%s", tn_chars(&text));
}

void tn_require(tn_ctx *c, tn_expr *condition, const char *what, tn_expr *detail0, tn_expr *detail1) {
    if (tn_is_int(condition, true)) return;
    if (tn_is_const(condition)) fail_now(c, what, (tn_expr *[]){detail0, detail1});
    tn_expr *check = tn_check(c, tn_bool(c, true), condition, what, detail0, detail1);
    tn_add_node(c, (tn_node){&tn_op_assert, TN_BOOL, .attr.expr = check});
}

tn_expr *tn_same_dim(tn_ctx *c, tn_expr *a, tn_expr *b, const char *what) {
    tn_require(c, tn_eq(c, a, b), what, a, b);
    return tn_is_const(b) || (!tn_is_const(a) && b->id < a->id) ? b : a;
}

tn_expr *tn_valid_dim(tn_ctx *c, tn_expr *dim, const char *what) {
    tn_require(c, tn_le(c, tn_index(c, 0), dim), what, dim, NULL);
    return tn_max(c, dim, tn_index(c, 0));
}

static tn_expr *is_between(tn_ctx *c, tn_expr *value, int64_t lo, int64_t hi) {
    return tn_and(c, tn_le(c, tn_index(c, lo), value), tn_le(c, value, tn_index(c, hi)));
}

tn_exprs tn_indices_of(tn_ctx *c, tn_node *n, int64_t lo, int64_t hi, const char *noun) {
    enum { MOST_SYMBOLS = 1024 };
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
    if (count < 0 || count > MOST_SYMBOLS)
        tn_fail(c, TN_UNSUPPORTED,
                "%s comes from a tensor of shape %s, which must have a small, fixed size; pin the "
                "shapes of the model's inputs",
                noun, tn_shape_text(c, n->shape));
    tn_expr *item = tn_cast(c, TN_INDEX, tn_operand(c, 0, n->dtype));
    tn_node bind = {&tn_op_bind, TN_BOOL, .in = TN_NODES(c, n)};
    bind.attr.expr = tn_check(c, item, is_between(c, item, lo, hi), what, item, NULL);
    for (int i = 0; i < count; i++) TN_PUSH(c, bind.attr.exprs, tn_symbol(c, tn_format(c, "n%d_%d", n->id, i), lo, hi));
    tn_add_node(c, bind);
    return tn_exprs_of(c, bind.attr.exprs.v, bind.attr.exprs.len);
}
