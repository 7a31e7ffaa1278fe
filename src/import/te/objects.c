/* Reads a rule's arguments as each kind of thing. */
#include <inttypes.h>
#include <string.h>

#include "import/te/tensors.h"
#include "support/printable.h"

static const char *const kind_nouns[] = {[TN_TE_UNKNOWN] = "a value that follows from a placeholder of any rank",
                                         [TN_TE_NUMBER] = "a number",
                                         [TN_TE_TEXT] = "text",
                                         [TN_TE_LIST] = "a list",
                                         [TN_TE_SCALAR] = "a scalar expression",
                                         [TN_TE_TENSOR] = "a tensor",
                                         [TN_TE_BUFFER] = "a buffer",
                                         [TN_TE_STATEMENT] = "a statement",
                                         [TN_TE_FUNCTION] = "a function"};

const tn_te_object *tn_te_expect(tn_ctx *c, const tn_te_object *x, tn_te_kind kind, const char *noun) {
    if (x && x->kind == kind) return x;
    bool needs_index = x && kind == TN_TE_SCALAR && (x->kind == TN_TE_TENSOR || x->kind == TN_TE_BUFFER);
    tn_fail(c, TN_BAD_MODEL, "%s must be %s, but is %s%s", noun, kind_nouns[kind], x ? kind_nouns[x->kind] : "left out",
            needs_index ? "; read one element of it, as in x[i]" : "");
}

tn_te_objects tn_te_items(tn_ctx *c, const tn_te_object *x, const char *noun) {
    if (!x || x->kind == TN_TE_LIST) return tn_te_expect(c, x, TN_TE_LIST, noun)->items;
    tn_te_objects one = {0};
    TN_PUSH(c, one, x);
    return one;
}

tn_dtype tn_te_stored_type(const tn_te_object *x) {
    if (x->kind == TN_TE_NUMBER && tn_is_float(x->expr->dtype)) return TN_F32;
    return x->expr->dtype == TN_INDEX ? TN_I64 : x->expr->dtype;
}

tn_expr *tn_te_convert(tn_ctx *c, const tn_te_object *x, tn_dtype dtype) {
    tn_expr *e = tn_te_scalar(c, x, "its value"), *converted = tn_cast(c, dtype, e);
    bool must_fit = x->kind == TN_TE_NUMBER && e->dtype == TN_I64 && tn_is_integer(dtype);
    if (must_fit && (converted->value.i != e->value.i || (e->value.i < 0 && !tn_is_signed(dtype))))
        tn_fail(c, TN_BAD_MODEL, "%" PRId64 " does not fit in %s; cast the other value to a wider type with astype",
                e->value.i, tn_dtypes[dtype].name);
    return converted;
}

tn_node *tn_te_tensor(tn_ctx *c, const tn_te_call *op, const tn_te_object *x, const char *noun) {
    if (!x || !x->expr) return tn_te_expect(c, x, TN_TE_TENSOR, noun)->node;
    return tn_te_define_tensor(c, op->replay, (tn_te_axis_list){0}, tn_te_convert(c, x, tn_te_stored_type(x)));
}

tn_expr *tn_te_scalar(tn_ctx *c, const tn_te_object *x, const char *noun) {
    if (x && x->node && tn_rank(x->node) == 0) return tn_read_scalar(c, x->node);
    return (x && x->expr ? x : tn_te_expect(c, x, TN_TE_SCALAR, noun))->expr;
}

tn_expr *tn_te_condition(tn_ctx *c, const tn_te_object *x) {
    tn_expr *e = tn_te_scalar(c, x, "its condition");
    if (e->dtype != TN_BOOL)
        tn_fail(c, TN_BAD_MODEL, "its condition must be bool, but is %s; compare it, as in x != 0",
                tn_dtypes[e->dtype].name);
    return e;
}

tn_expr *tn_te_index(tn_ctx *c, const tn_te_object *x, const char *noun) {
    tn_expr *e = tn_te_scalar(c, x, noun);
    if (!tn_is_integer(e->dtype))
        tn_fail(c, TN_BAD_MODEL, "%s must be an integer, but is %s; divide with // and not /, or cast it with astype",
                noun, x->kind == TN_TE_NUMBER && tn_is_float(e->dtype) ? "a float" : tn_dtypes[e->dtype].name);
    return tn_cast(c, TN_INDEX, e);
}

tn_expr *tn_te_bound(tn_ctx *c, const tn_te_object *x, const char *noun) {
    tn_expr *e = tn_te_index(c, x, noun);
    if (e->lo > TN_MAX_DIM || e->hi < -TN_MAX_DIM)
        tn_fail(c, TN_UNSUPPORTED, "%s must be from %d to %d", noun, -TN_MAX_DIM, TN_MAX_DIM);
    return e;
}

tn_expr *tn_te_size(tn_ctx *c, const tn_te_object *x, const char *noun) {
    tn_expr *e = tn_te_bound(c, x, noun);
    if (e->has & ~TN_HAS_SYMBOL)
        tn_fail(c, TN_BAD_MODEL, "%s may depend on the sizes of tensors, but not on their elements or on an axis",
                noun);
    return e;
}

tn_exprs tn_te_sizes(tn_ctx *c, const tn_te_object *x, const char *noun) {
    tn_te_objects items = tn_te_items(c, x, noun);
    tn_limit_rank(c, items.len);
    tn_exprs sizes = {0};
    TN_EACH (item, items) TN_PUSH(c, sizes, tn_te_size(c, item, noun));
    return sizes;
}

tn_exprs tn_te_shape(tn_ctx *c, const tn_te_object *x) {
    tn_exprs shape = tn_te_sizes(c, x, "a size in its shape");
    TN_EACH (size, shape) shape.v[size_at] = tn_te_valid_size(c, size);
    return shape;
}

int64_t tn_te_integer(tn_ctx *c, const tn_te_object *x, const char *noun) {
    tn_expr *e = tn_te_size(c, x, noun);
    if (!tn_is_const(e)) tn_fail(c, TN_BAD_MODEL, "%s must be a fixed number, and not an open size", noun);
    return e->value.i;
}

tn_ints tn_te_integers(tn_ctx *c, const tn_te_object *x, const char *noun) {
    tn_te_objects items = tn_te_items(c, x, noun);
    tn_ints integers = {0};
    TN_EACH (item, items) TN_PUSH(c, integers, tn_te_integer(c, item, noun));
    return integers;
}

double tn_te_real(tn_ctx *c, const tn_te_object *x, const char *noun) {
    return tn_cast(c, TN_F64, tn_te_expect(c, x, TN_TE_NUMBER, noun)->expr)->value.f;
}

tn_dtype tn_te_dtype(tn_ctx *c, const tn_te_object *x) {
    const char *name = tn_te_expect(c, x, TN_TE_TEXT, "its type")->text;
    for (tn_dtype dtype = 0; dtype < TN_DTYPE_COUNT; dtype++)
        if (dtype != TN_INDEX && tn_dtypes[dtype].bits >= 8 && strcmp(name, tn_dtypes[dtype].name) == 0) return dtype;
    if (strcmp(name, tn_dtypes[TN_BOOL].name) == 0) return TN_BOOL;
    tn_fail(c, TN_BAD_MODEL, "'%.60s' is not a type of 8 bits or more; use such as float32, float16, int32 or bool",
            tn_printable(c, name));
}

bool tn_te_flag(tn_ctx *c, const tn_te_object *x, bool otherwise) {
    return x ? tn_te_real(c, x, "its flag") != 0 : otherwise;
}

const char *tn_te_name(tn_ctx *c, const tn_te_object *x) {
    const char *name = x ? tn_te_expect(c, x, TN_TE_TEXT, "its name")->text : NULL;
    if (name && !*name) tn_fail(c, TN_BAD_MODEL, "its name is empty; give it one, or leave it out");
    return name;
}

tn_ints tn_te_axes(tn_ctx *c, const tn_te_object *x, const tn_node *of) {
    return x ? tn_axes(c, tn_te_integers(c, x, "its axis"), tn_rank(of)) : tn_ints_range(c, 0, tn_rank(of));
}

tn_te_object tn_te_of_tensors(tn_ctx *c, tn_nodes tensors) {
    tn_te_object list = {TN_TE_LIST};
    TN_EACH (n, tensors) {
        tn_te_object item = tn_te_of_tensor(n);
        TN_PUSH(c, list.items, tn_copy(c, &item, sizeof item));
    }
    return list;
}
