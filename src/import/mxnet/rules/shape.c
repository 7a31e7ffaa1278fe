/* Operators that rearrange or repeat every element. */
#include "import/mxnet/rule.h"

/* ---- Reshaping */

/* Special numbers in a reshape's shape walk along the input's sizes, from either end. This lists which number does
 * what. */
typedef struct {
    tn_exprs from, to;
    int next;
} reshaper;

typedef struct {
    int64_t copy, rest, merge, split, drop;
} code_book;

enum { FREE = -1, NO_CODE = INT32_MIN };
static const code_book classic_codes = {0, -2, -3, -4, NO_CODE}, numpy_codes = {-2, -4, -5, -6, -3};

static tn_expr *next_size(tn_ctx *c, reshaper *r) {
    if (r->next >= r->from.len)
        tn_fail(c, TN_BAD_MODEL, "its shape refers to more axes than its input's %d", r->from.len);
    return r->from.v[r->next++];
}

static void split_size(tn_ctx *c, reshaper *r, int64_t first, int64_t second) {
    if (first < FREE || second < FREE || first == 0 || second == 0 || (first == FREE && second == FREE))
        tn_fail(c, TN_BAD_MODEL, "its shape splits an axis into %d by %d", (int)first, (int)second);
    tn_expr *size = next_size(c, r), *a = tn_index(c, first), *b = tn_index(c, second);
    if (first == FREE) a = tn_floor_div(c, size, b);
    if (second == FREE) b = tn_floor_div(c, size, a);
    tn_same_dim(c, size, tn_mul(c, a, b), "it splits an axis of size {0} into parts that make {1}");
    TN_PUSH(c, r->to, a);
    TN_PUSH(c, r->to, b);
}

static tn_exprs follow_codes(tn_ctx *c, tn_exprs from, tn_ints codes, code_book book) {
    reshaper r = {from};
    for (int i = 0; i < codes.len; i++) {
        int64_t code = codes.v[i];
        if (code == book.copy) {
            TN_PUSH(c, r.to, next_size(c, &r));
        } else if (code == book.rest) {
            while (r.next < from.len) TN_PUSH(c, r.to, next_size(c, &r));
        } else if (code == book.merge) {
            tn_expr *first = next_size(c, &r);
            TN_PUSH(c, r.to, tn_mul(c, first, next_size(c, &r)));
        } else if (code == book.split && i + 2 < codes.len) {
            split_size(c, &r, codes.v[i + 1], codes.v[i + 2]);
            i += 2;
        } else if (code == book.drop) {
            tn_same_dim(c, next_size(c, &r), tn_index(c, 1), "it drops an axis of size {0}");
        } else {
            if (code < FREE) tn_fail(c, TN_BAD_MODEL, "its shape has a %d that means nothing there", (int)code);
            TN_PUSH(c, r.to, tn_index(c, code));
            r.next++;
        }
    }
    return r.to;
}

static tn_ints backwards(tn_ctx *c, int count) {
    tn_ints order = {0};
    while (count > 0) TN_PUSH(c, order, --count);
    return order;
}

static tn_node *reshape_by_codes(tn_ctx *c, tn_mx_call *op, const char *name, code_book book) {
    tn_node *x = op->in.v[0];
    tn_ints codes = tn_attr_ints(c, op->attrs, name);
    if (!tn_attr_flag(c, op->attrs, "reverse", false))
        return tn_reshape_freely(c, x, follow_codes(c, x->shape, codes, book), false);
    tn_ints reversed = {0};
    for (int i = codes.len - 1; i >= 0; i--) TN_PUSH(c, reversed, codes.v[i]);
    tn_exprs sizes = follow_codes(c, tn_exprs_pick(c, x->shape, backwards(c, tn_rank(x))), reversed, book);
    return tn_reshape_freely(c, x, tn_exprs_pick(c, sizes, backwards(c, sizes.len)), false);
}

/* In the older 'target_shape', the size to be inferred is written as 0. */
static tn_node *import_reshape(tn_ctx *c, tn_mx_call *op) {
    tn_node *x = op->in.v[0];
    tn_ints target = tn_attr_ints_in(c, op->attrs, "target_shape", 0, TN_MAX_DIM);
    bool keeps_first = tn_attr_flag(c, op->attrs, "keep_highest", false);
    if (tn_attr_ints(c, op->attrs, "shape").len) return reshape_by_codes(c, op, "shape", classic_codes);
    if (target.len == 0) tn_fail(c, TN_BAD_MODEL, "it has no 'shape'");
    tn_attr_ignore(op->attrs, "reverse");
    tn_exprs sizes = {0};
    TN_EACH (size, target) TN_PUSH(c, sizes, tn_index(c, size ? size : FREE));
    if (keeps_first) sizes.v[0] = next_size(c, &(reshaper){x->shape});
    return tn_reshape_freely(c, x, sizes, false);
}

enum { PLAIN, WITH_CODES };

static tn_node *import_numpy_reshape(tn_ctx *c, tn_mx_call *op) {
    tn_attr_choice(c, op->attrs, "order", "C");
    const char *name = tn_attr_require(c, op->attrs, "newshape");
    if (op->variant == WITH_CODES) return reshape_by_codes(c, op, name, numpy_codes);
    return tn_reshape_freely(c, op->in.v[0],
                             tn_exprs_from_ints(c, tn_attr_ints_in(c, op->attrs, name, FREE, TN_MAX_DIM)), false);
}

/* Reads one end of a range of axes. */
static int read_bound(tn_ctx *c, tn_mx_call *op, const char *name, int otherwise, int least, int rank) {
    int64_t bound = tn_attr_int(c, op->attrs, name, otherwise);
    if (bound < 0) bound += rank;
    if (bound < least || bound > rank) tn_fail(c, TN_BAD_MODEL, "its '%s' is out of range for %d axes", name, rank);
    return (int)bound;
}

static tn_node *import_reshape_like(tn_ctx *c, tn_mx_call *op) {
    tn_exprs own = op->in.v[0]->shape, like = op->in.v[1]->shape;
    int first = read_bound(c, op, "lhs_begin", 0, 0, own.len),
        end = read_bound(c, op, "lhs_end", own.len, first, own.len);
    int from = read_bound(c, op, "rhs_begin", 0, 0, like.len),
        to = read_bound(c, op, "rhs_end", like.len, from, like.len);
    return tn_reshape(c, op->in.v[0], tn_exprs_splice(c, own, first, end - first, tn_exprs_slice(c, like, from, to)));
}

static tn_node *import_flatten(tn_ctx *c, tn_mx_call *op) {
    tn_require_axes(c, op->in.v[0], 1, "its input");
    return tn_flatten(c, op->in.v[0], 1);
}

static tn_node *import_expand_dims(tn_ctx *c, tn_mx_call *op) {
    int axis = tn_attr_axis(c, op->attrs, tn_attr_require(c, op->attrs, "axis"), 0, tn_rank(op->in.v[0]) + 1);
    return tn_unsqueeze(c, op->in.v[0], TN_INTS(c, axis));
}

static tn_node *import_numpy_squeeze(tn_ctx *c, tn_mx_call *op) {
    tn_node *x = op->in.v[0];
    return tn_attr_has(op->attrs, "axis") ? tn_squeeze(c, x, tn_axes(c, tn_attr_ints(c, op->attrs, "axis"), tn_rank(x)))
                                          : tn_squeeze_all(c, x);
}

static tn_node *import_squeeze(tn_ctx *c, tn_mx_call *op) { return tn_mx_with_an_axis(c, import_numpy_squeeze(c, op)); }

/* ---- Reordering */

static tn_node *import_transpose(tn_ctx *c, tn_mx_call *op) {
    tn_ints axes = tn_attr_ints(c, op->attrs, "axes");
    return tn_transpose(c, op->in.v[0], axes.len ? axes : backwards(c, tn_rank(op->in.v[0])));
}

static tn_node *import_swap_axes(tn_ctx *c, tn_mx_call *op) {
    int rank = tn_rank(op->in.v[0]), a = tn_attr_axis(c, op->attrs, "dim1", 0, rank),
        b = tn_attr_axis(c, op->attrs, "dim2", 0, rank);
    tn_ints order = tn_ints_range(c, 0, rank);
    order.v[a] = b;
    order.v[b] = a;
    return tn_transpose(c, op->in.v[0], order);
}

static tn_node *import_reverse(tn_ctx *c, tn_mx_call *op) {
    return tn_reverse_axes(c, op->in.v[0], tn_attr_ints(c, op->attrs, tn_attr_require(c, op->attrs, "axis")));
}

enum { TO_SPACE, TO_DEPTH };

static tn_node *import_blocks(tn_ctx *c, tn_mx_call *op) {
    tn_node *x = tn_conform(c, op->in.v[0], TN_EXPRS(c, NULL, NULL, NULL, NULL), "its input");
    int64_t block = tn_mx_count(c, op, "block_size");
    return op->variant == TO_SPACE ? tn_depth_to_space(c, x, block, false) : tn_space_to_depth(c, x, block, false);
}

/* ---- Repeating */

/* Whichever of the input and 'reps' has fewer axes gains some in front. */
static tn_node *import_tile(tn_ctx *c, tn_mx_call *op) {
    tn_exprs repeats =
        tn_exprs_from_ints(c, tn_attr_ints_in(c, op->attrs, tn_attr_require(c, op->attrs, "reps"), 0, TN_MAX_DIM));
    tn_node *x = op->in.v[0];
    x = tn_unsqueeze(c, x, tn_ints_range(c, 0, (int)tn_imax(repeats.len - tn_rank(x), 0)));
    return tn_tile(c, x,
                   tn_exprs_join(c, tn_exprs_from_ints(c, tn_ints_filled(c, tn_rank(x) - repeats.len, 1)), repeats));
}

static tn_node *import_repeat(tn_ctx *c, tn_mx_call *op) {
    tn_node *x = tn_attr_has(op->attrs, "axis") ? op->in.v[0] : tn_flattened(c, op->in.v[0]);
    return tn_repeat(c, x, tn_attr_axis(c, op->attrs, "axis", 0, tn_rank(x)),
                     tn_index(c, tn_attr_int_in(c, op->attrs, "repeats", -1, 0, TN_MAX_DIM)));
}

/* The rule's variant is the number that stands for the input's own size. */
static tn_node *import_broadcast_to(tn_ctx *c, tn_mx_call *op) {
    tn_node *x = op->in.v[0];
    tn_exprs shape = tn_exprs_from_ints(
        c, tn_attr_ints_in(c, op->attrs, tn_attr_require(c, op->attrs, "shape"), op->variant, TN_MAX_DIM));
    for (int i = 1; i <= tn_imin(shape.len, tn_rank(x)); i++)
        if (tn_is_int(shape.v[shape.len - i], op->variant)) shape.v[shape.len - i] = x->shape.v[tn_rank(x) - i];
    return tn_stretch(c, x, shape, "its input");
}

static tn_node *stretched_along(tn_ctx *c, tn_node *x, tn_ints axes, tn_exprs sizes) {
    if (axes.len != sizes.len) tn_fail(c, TN_BAD_MODEL, "it has %d axes to stretch, but %d sizes", axes.len, sizes.len);
    tn_exprs shape = x->shape;
    for (int i = 0; i < axes.len; i++) shape = tn_exprs_with(c, shape, tn_axis(c, axes.v[i], shape.len), sizes.v[i]);
    return tn_stretch(c, x, shape, "its input");
}

static tn_node *import_broadcast_axis(tn_ctx *c, tn_mx_call *op) {
    return stretched_along(c, op->in.v[0], tn_attr_ints(c, op->attrs, "axis"),
                           tn_exprs_from_ints(c, tn_attr_ints_in(c, op->attrs, "size", 0, TN_MAX_DIM)));
}

static tn_node *import_broadcast_like(tn_ctx *c, tn_mx_call *op) {
    tn_exprs like = op->in.v[1]->shape, sizes = {0};
    tn_ints own_axes = tn_attr_ints(c, op->attrs, "lhs_axes"), like_axes = tn_attr_ints(c, op->attrs, "rhs_axes");
    if (own_axes.len + like_axes.len == 0) return tn_stretch(c, op->in.v[0], like, "its input");
    TN_EACH (axis, like_axes) TN_PUSH(c, sizes, like.v[tn_axis(c, axis, like.len)]);
    return stretched_along(c, op->in.v[0], own_axes, sizes);
}

const tn_mx_rule tn_mx_shape_rules[] = {
    {"Flatten", 1, 1, import_flatten},
    {"Reshape", 1, 1, import_reshape},
    {"SwapAxis", 1, 1, import_swap_axes},
    {"_np_reshape", 1, 1, import_numpy_reshape, PLAIN},
    {"_np_squeeze _npi_squeeze", 1, 1, import_numpy_squeeze},
    {"_npi_broadcast_to", 1, 1, import_broadcast_to, -2},
    {"_npx_reshape", 1, 1, import_numpy_reshape, WITH_CODES},
    {"broadcast_axis", 1, 1, import_broadcast_axis},
    {"broadcast_like", 2, 2, import_broadcast_like},
    {"broadcast_to", 1, 1, import_broadcast_to, 0},
    {"depth_to_space", 1, 1, import_blocks, TO_SPACE},
    {"expand_dims", 1, 1, import_expand_dims},
    {"repeat", 1, 1, import_repeat},
    {"reshape_like", 2, 2, import_reshape_like},
    {"reverse flip", 1, 1, import_reverse},
    {"space_to_depth", 1, 1, import_blocks, TO_DEPTH},
    {"squeeze", 1, 1, import_squeeze},
    {"tile", 1, 1, import_tile},
    {"transpose _np_transpose _npi_transpose", 1, 1, import_transpose},
    {0},
};
