/* Cutting, joining and padding. */
#include <math.h>
#include <string.h>

#include "import/mxnet/rule.h"

enum { MAX_PARTS = 1 << 16 };

/* One bound, in the form that tn_slice_ranges takes. None, or a list that is too short, gives `otherwise`. */
static tn_expr *limit_at(tn_ctx *c, tn_floats list, int i, int64_t otherwise) {
    bool is_given = i < list.len && !isnan(list.v[i]);
    if (is_given && list.v[i] != floor(list.v[i]))
        tn_fail(c, TN_BAD_MODEL, "its bounds and steps must be whole numbers");
    return tn_index(c, is_given ? (int64_t)fmin(fmax(list.v[i], -TN_MAX_DIM), TN_MAX_DIM) : otherwise);
}

static tn_node *import_slice(tn_ctx *c, tn_mx_call *op) {
    tn_floats begin = tn_attr_floats(c, op->attrs, tn_attr_require(c, op->attrs, "begin"));
    tn_floats end = tn_attr_floats(c, op->attrs, "end"), step = tn_attr_floats(c, op->attrs, "step");
    if (end.len != begin.len || (step.len && step.len != begin.len))
        tn_fail(c, TN_BAD_MODEL, "its 'begin', 'end' and any 'step' must be equally long");
    tn_require_axes(c, op->in.v[0], begin.len, "its input");
    tn_exprs starts = {0}, ends = {0}, steps = {0};
    for (int i = 0; i < begin.len; i++) {
        TN_PUSH(c, steps, limit_at(c, step, i, 1));
        int64_t far = steps.v[i]->value.i < 0 ? -TN_MAX_DIM : TN_MAX_DIM;
        TN_PUSH(c, starts, limit_at(c, begin, i, -far));
        TN_PUSH(c, ends, limit_at(c, end, i, far));
    }
    return tn_slice_ranges(c, op->in.v[0], tn_ints_range(c, 0, begin.len), starts, ends, steps);
}

/* Unlike a slice's, these bounds are not clamped. */
static tn_node *checked_run(tn_ctx *c, tn_node *x, int axis, tn_expr *first, tn_expr *count) {
    tn_expr *end = tn_add(c, first, count), *size = x->shape.v[axis];
    tn_require(c, tn_le(c, tn_index(c, 0), first), "it starts at {0}, before an axis of size {1}", first, size);
    tn_require(c, tn_le(c, end, size), "it reads up to {0} on an axis of size {1}", end, size);
    return tn_slice_axis(c, x, axis, first, tn_valid_dim(c, count, "its bounds leave an axis with size {0}"));
}

static tn_expr *from_end(tn_ctx *c, int64_t position, tn_expr *size) {
    return position < 0 ? tn_plus(c, size, position) : tn_index(c, position);
}

static tn_node *import_slice_axis(tn_ctx *c, tn_mx_call *op) {
    tn_node *x = op->in.v[0];
    int axis = tn_attr_axis(c, op->attrs, tn_attr_require(c, op->attrs, "axis"), 0, tn_rank(x));
    tn_expr *size = x->shape.v[axis],
            *first = from_end(c, tn_attr_int(c, op->attrs, tn_attr_require(c, op->attrs, "begin"), 0), size);
    tn_expr *end = tn_attr_has(op->attrs, "end") ? from_end(c, tn_attr_int(c, op->attrs, "end", 0), size) : size;
    return checked_run(c, x, axis, first, tn_sub(c, end, first));
}

static tn_node *import_slice_like(tn_ctx *c, tn_mx_call *op) {
    tn_node *x = op->in.v[0], *like = op->in.v[1];
    tn_ints axes = tn_axes(c, tn_attr_ints(c, op->attrs, "axes"), tn_rank(x));
    if (axes.len == 0) axes = tn_ints_range(c, 0, tn_rank(x));
    TN_EACH (axis, axes)
        x = checked_run(c, x, (int)axis, tn_index(c, 0), like->shape.v[tn_axis(c, axis, tn_rank(like))]);
    return x;
}

static tn_node *import_crop(tn_ctx *c, tn_mx_call *op) {
    TN_EACH (x, op->in) tn_conform(c, x, TN_EXPRS(c, NULL, NULL, NULL, NULL), "its input");
    tn_node *x = op->in.v[0];
    tn_ints offset = tn_attr_n_ints(c, op->attrs, "offset", 2, 0, 0, TN_MAX_DIM),
            sizes = tn_attr_n_ints(c, op->attrs, "h_w", 2, 0, op->in.len == 1, TN_MAX_DIM);
    bool is_centred = tn_attr_flag(c, op->attrs, "center_crop", false);
    for (int axis = 2; axis < 4; axis++) {
        tn_expr *size = op->in.len > 1 ? op->in.v[1]->shape.v[axis] : tn_index(c, sizes.v[axis - 2]);
        tn_expr *margin = tn_floor_div(c, tn_sub(c, x->shape.v[axis], size), tn_index(c, 2));
        x = checked_run(c, x, axis, is_centred ? margin : tn_index(c, offset.v[axis - 2]), size);
    }
    return x;
}

static tn_exprs equal_parts(tn_ctx *c, tn_expr *size, int64_t count, bool may_differ) {
    if (count > MAX_PARTS) tn_fail(c, TN_UNSUPPORTED, "it has more than %d outputs", MAX_PARTS);
    if (!may_differ) return tn_equal_parts(c, size, (int)count);
    tn_expr *parts = tn_index(c, count), *left = tn_mod(c, size, parts), *each = tn_floor_div(c, size, parts);
    tn_exprs sizes = {0};
    for (int i = 0; i < count; i++)
        TN_PUSH(c, sizes, tn_add(c, each, tn_cast(c, TN_INDEX, tn_lt(c, tn_index(c, i), left))));
    return sizes;
}

/* The indices say where each part starts, the first part included. */
static tn_exprs parts_at(tn_ctx *c, tn_expr *size, tn_ints starts) {
    if (starts.len == 0 || starts.v[0] != 0) tn_fail(c, TN_BAD_MODEL, "its 'indices' must start with 0");
    tn_exprs sizes = {0};
    for (int i = 0; i < starts.len; i++) {
        tn_expr *end = i + 1 < starts.len ? tn_index(c, starts.v[i + 1]) : size;
        TN_PUSH(c, sizes, tn_valid_dim(c, tn_plus(c, end, -starts.v[i]), "its 'indices' give a part the size {0}"));
    }
    return sizes;
}

enum { EQUALLY, AS_LISTED };

static tn_node *import_split(tn_ctx *c, tn_mx_call *op) {
    tn_node *x = op->in.v[0];
    int axis = tn_attr_axis(c, op->attrs, "axis", 1, tn_rank(x));
    bool is_listed = op->variant == AS_LISTED, squeezes = tn_attr_flag(c, op->attrs, "squeeze_axis", false);
    int64_t count =
        is_listed ? tn_attr_int_in(c, op->attrs, "sections", 0, 0, TN_MAX_DIM) : tn_mx_count(c, op, "num_outputs");
    tn_ints starts = is_listed ? tn_attr_ints_in(c, op->attrs, "indices", 0, TN_MAX_DIM) : (tn_ints){0};
    tn_exprs sizes = count ? equal_parts(c, x->shape.v[axis], count, is_listed) : parts_at(c, x->shape.v[axis], starts);
    op->out = tn_split(c, x, axis, sizes);
    for (int i = 0; squeezes && i < op->out.len; i++) op->out.v[i] = tn_squeeze(c, op->out.v[i], TN_INTS(c, axis));
    return NULL;
}

static bool has_several_parts(const tn_mx_node *node) {
    const char *count = tn_mx_peek(node, "sections");
    return !count || strcmp(count, "1") != 0;
}

enum { CLASSIC, AS_NUMPY };

/* NumPy's concatenate flattens its inputs if the axis is None. That attribute has had two names. */
static tn_node *import_concat(tn_ctx *c, tn_mx_call *op) {
    const char *name =
        op->variant == AS_NUMPY && !tn_mx_peek(op->node, "dim") && !tn_mx_is_none(op->node, "dim") ? "axis" : "dim";
    for (int i = 0; i < op->in.len && tn_mx_is_none(op->node, name); i++) op->in.v[i] = tn_flattened(c, op->in.v[i]);
    return tn_concat(c, op->in, tn_attr_axis(c, op->attrs, name, op->variant == CLASSIC, tn_rank(op->in.v[0])));
}

static tn_node *import_stack(tn_ctx *c, tn_mx_call *op) {
    return tn_stack(c, op->in, tn_attr_axis(c, op->attrs, "axis", 0, tn_rank(op->in.v[0]) + 1));
}

static tn_node *import_pad(tn_ctx *c, tn_mx_call *op) {
    enum { CONSTANT, EDGE, REFLECT };
    tn_node *x = op->in.v[0], *filler = tn_scalar(c, x->dtype, tn_attr_float(c, op->attrs, "constant_value", 0));
    tn_ints widths = tn_attr_n_ints(c, op->attrs, "pad_width", 2 * tn_rank(x), -1, 0, TN_MAX_DIM);
    tn_exprs before = {0}, after = {0};
    for (int i = 0; i < widths.len; i += 2) {
        TN_PUSH(c, before, tn_index(c, widths.v[i]));
        TN_PUSH(c, after, tn_index(c, widths.v[i + 1]));
    }
    int mode = tn_attr_choice(c, op->attrs, "mode", "constant edge reflect");
    if (mode == CONSTANT) return tn_pad(c, x, before, after, filler);
    return tn_pad_from_self(c, x, before, after, mode == EDGE ? TN_PAD_EDGE : TN_PAD_REFLECT);
}

const tn_mx_rule tn_mx_slicing_rules[] = {
    {"Concat _rnn_param_concat", 1, TN_VARIADIC, import_concat, CLASSIC},
    {"Crop", 1, 2, import_crop},
    {"Pad", 1, 1, import_pad},
    {"SliceChannel", 1, 1, import_split, EQUALLY, .has_several = tn_mx_always},
    {"_npi_concatenate", 1, TN_VARIADIC, import_concat, AS_NUMPY, .outputs = "out"},
    {"_split_v2", 1, 1, import_split, AS_LISTED, .has_several = has_several_parts},
    {"slice crop", 1, 1, import_slice},
    {"slice_axis", 1, 1, import_slice_axis},
    {"slice_like", 2, 2, import_slice_like},
    {"stack _npi_stack", 1, TN_VARIADIC, import_stack},
    {0},
};
