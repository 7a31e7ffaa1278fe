/* The rules between sizes. */
#include "ir/expr/walk.h"
#include "ir/print.h"
#include "ops/ops.h"

const tn_op tn_op_assert = {"assert", .has_effect = true,
                            .attributes = TN_ATTRIBUTES(tn_assert_attrs, TN_FIELD(tn_assert_attrs, check))};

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
    tn_add_node(c, (tn_node){&tn_op_assert, TN_BOOL, .attrs = &(tn_assert_attrs){check}});
}

tn_expr *tn_same_dim(tn_ctx *c, tn_expr *a, tn_expr *b, const char *what) {
    tn_require(c, tn_eq(c, a, b), what, a, b);
    return tn_is_const(b) || (!tn_is_const(a) && b->id < a->id) ? b : a;
}

tn_expr *tn_valid_dim(tn_ctx *c, tn_expr *dim, const char *what) {
    tn_require(c, tn_le(c, tn_index(c, 0), dim), what, dim, NULL);
    return tn_max(c, dim, tn_index(c, 0));
}

tn_expr *tn_divide_exactly(tn_ctx *c, tn_expr *size, tn_expr *parts, const char *what) {
    tn_expr *each = tn_floor_div(c, size, parts);
    tn_require(c, tn_eq(c, tn_mul(c, each, parts), size), what, size, parts);
    return each;
}

/* Symbols are numbered as they are made. */
bool tn_predates(tn_ctx *c, tn_exprs sizes, const tn_expr *marker) {
    TN_EACH (size, sizes) {
        tn_exprs parts = tn_parts(c, size);
        TN_EACH (part, parts)
            if (marker && part->op == TN_VAR && part->number >= marker->number) return false;
    }
    return true;
}
