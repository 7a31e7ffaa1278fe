/* Views, and the operators that write through one, such as slice_scatter. A view's rule builds at most one node. */
#include "import/pytorch/scope.h"
#include "ops/core/cast.h"

static const tn_pt_meta *meta_of_self(const tn_pt_call *op) { return op->node->args.v[0].value->meta; }

static int axis_named(tn_ctx *c, tn_pt_call *op, const char *name, int64_t otherwise) {
    return tn_attr_axis(c, op->attrs, name, otherwise, (int)tn_imax(tn_rank(op->self), 1));
}

static tn_node *import_alias(tn_ctx *c, tn_pt_call *op) {
    (void)c;
    return op->self;
}

static tn_node *import_contiguous(tn_ctx *c, tn_pt_call *op) {
    op->is_copy = !tn_pt_keeps_layout(c, op->node);
    return op->self;
}

/* ---- Reshaping */

/* The declared size is the same formula as that of other tensors, which one that is divided out may not be. */
static tn_node *reshaped(tn_ctx *c, tn_pt_call *op, tn_exprs sizes) {
    sizes = tn_exprs_of(c, sizes.v, sizes.len);
    TN_EACH (size, sizes) {
        tn_expr *declared = size->lo < 0 ? tn_pt_declared_size(c, op, 0, size_at) : NULL;
        if (declared) sizes.v[size_at] = tn_valid_dim(c, declared, "a size is {0}, which is negative");
    }
    op->is_copy = !tn_pt_can_view(c, op->node);
    return tn_reshape_freely(c, op->self, sizes, false);
}

static tn_node *view_as_type(tn_ctx *c, const tn_pt_call *op) {
    tn_node *x = op->self;
    int from = tn_dtypes[x->dtype].bytes, to = tn_dtypes[op->dtype].bytes;
    if (from == to) return x->dtype == op->dtype ? x : tn_reinterpret(c, op->dtype, x);
    int last = tn_last_axis(c, x);
    tn_expr *size = tn_divide_exactly(c, tn_times(c, x->shape.v[last], from), tn_index(c, to),
                                      "its rows have {0} bytes, which do not divide into elements of {1}");
    tn_exprs shape = tn_exprs_with(c, x->shape, last, size);
    if (from < to) x = tn_reshape(c, x, tn_exprs_join(c, shape, TN_EXPRS(c, tn_index(c, to / from))));
    return tn_reshape(c, tn_reinterpret(c, op->dtype, x), shape);
}

static tn_node *import_reshape(tn_ctx *c, tn_pt_call *op) {
    const char *name = tn_pt_either(c, op, "size shape");
    tn_attr_ignore(op->attrs, "stride");
    return tn_attr_has(op->attrs, name) ? reshaped(c, op, tn_pt_indices(c, op, name)) : view_as_type(c, op);
}

static tn_node *import_reshape_as(tn_ctx *c, tn_pt_call *op) {
    return reshaped(c, op, tn_pt_tensor(c, op, "other")->shape);
}

static tn_node *import_flatten(tn_ctx *c, tn_pt_call *op) {
    tn_exprs shape = op->self->shape;
    int first = axis_named(c, op, "start_dim", 0), end = (int)tn_imin(axis_named(c, op, "end_dim", -1) + 1, shape.len);
    if (end < first) tn_fail(c, TN_BAD_MODEL, "its start_dim comes after its end_dim");
    tn_expr *count = tn_element_count(c, tn_exprs_slice(c, shape, first, end));
    return reshaped(c, op, tn_exprs_splice(c, shape, first, end - first, TN_EXPRS(c, count)));
}

static tn_node *import_unflatten(tn_ctx *c, tn_pt_call *op) {
    int axis = tn_attr_axis(c, op->attrs, "dim", 0, tn_rank(op->self));
    return reshaped(c, op, tn_exprs_splice(c, op->self->shape, axis, 1, tn_pt_indices(c, op, "sizes")));
}

/* An axis that was exported as open stays, even if the caller has pinned it to 1, since later nodes count on it. */
static tn_node *import_squeeze(tn_ctx *c, tn_pt_call *op) {
    tn_pt_sizes sizes = meta_of_self(op)->sizes;
    tn_ints named = tn_axes(c, tn_attr_ints(c, op->attrs, "dim"), (int)tn_imax(sizes.len, 1)), axes = {0};
    TN_EACH (size, sizes) {
        bool is_named = !tn_attr_has(op->attrs, "dim") || tn_ints_find(named, size_at) >= 0;
        if (is_named && !size.formula && size.value == 1) TN_PUSH(c, axes, size_at);
    }
    return tn_squeeze(c, op->self, tn_axes(c, axes, tn_rank(op->self)));
}

static tn_node *import_unsqueeze(tn_ctx *c, tn_pt_call *op) {
    return tn_unsqueeze(c, op->self, TN_INTS(c, tn_attr_axis(c, op->attrs, "dim", 0, tn_rank(op->self) + 1)));
}

static tn_node *import_expand(tn_ctx *c, tn_pt_call *op) {
    tn_attr_ignore(op->attrs, "implicit");
    if (tn_attr_has(op->attrs, "other")) return tn_pt_expand(c, op->self, tn_pt_tensor(c, op, "other")->shape);
    tn_exprs shape = tn_pt_indices(c, op, "size");
    tn_limit_rank(c, shape.len);
    TN_EACH (size, shape) {
        int own = size_at - shape.len + tn_rank(op->self);
        shape.v[size_at] = own >= 0 && tn_is_int(size, -1) ? op->self->shape.v[own]
                                                           : tn_valid_dim(c, size, "a size is {0}, which is negative");
    }
    return tn_pt_expand(c, op->self, shape);
}

/* ---- Transposing */

static tn_node *import_permute(tn_ctx *c, tn_pt_call *op) {
    tn_ints order = tn_axes(c, tn_attr_ints(c, op->attrs, "dims"), tn_rank(op->self));
    return tn_transpose(c, op->self, order);
}

static tn_node *import_transpose(tn_ctx *c, tn_pt_call *op) {
    int a = axis_named(c, op, tn_pt_either(c, op, "dim0 axis0"), -2 + (tn_rank(op->self) < 2));
    int b = axis_named(c, op, tn_pt_either(c, op, "dim1 axis1"), -1);
    if (a == b) return op->self;
    tn_ints order = tn_ints_range(c, 0, tn_rank(op->self));
    order.v[a] = b, order.v[b] = a;
    return tn_transpose(c, op->self, order);
}

static tn_node *import_reversed_axes(tn_ctx *c, tn_pt_call *op) {
    tn_ints order = {0};
    while (order.len < tn_rank(op->self)) TN_PUSH(c, order, tn_rank(op->self) - 1 - order.len);
    return tn_transpose(c, op->self, order);
}

static tn_node *import_movedim(tn_ctx *c, tn_pt_call *op) {
    int rank = (int)tn_imax(tn_rank(op->self), 1);
    tn_ints from = tn_axes(c, tn_attr_ints(c, op->attrs, "source"), rank), order = {0};
    tn_ints to = tn_axes(c, tn_attr_ints(c, op->attrs, "destination"), rank);
    if (from.len != to.len) tn_fail(c, TN_BAD_MODEL, "it moves %d axes to %d places", from.len, to.len);
    for (int place = 0, next = 0; place < tn_rank(op->self); place++) {
        while (tn_ints_find(from, next) >= 0) next++;
        TN_PUSH(c, order, tn_ints_find(to, place) >= 0 ? from.v[tn_ints_find(to, place)] : next++);
    }
    return tn_transpose(c, op->self, order);
}

/* ---- Slicing */

/* A start that is past the end needs no clamp, since nothing is read then. */
static tn_expr *counted_from_start(tn_ctx *c, tn_expr *position, tn_expr *size) {
    tn_expr *zero = tn_index(c, 0);
    return tn_select(c, tn_lt(c, position, zero), tn_max(c, tn_add(c, position, size), zero), position);
}

/* Returns the size as the file declares it, if that can be worked out, so that it is seen to equal others. */
static tn_expr *declared_as(tn_ctx *c, const tn_pt_call *op, int nth, int axis, tn_expr *size) {
    tn_expr *declared = nth < 0 ? NULL : tn_pt_declared_size(c, op, nth, axis);
    if (!declared || tn_is_const(size)) return size;
    tn_require(c, tn_eq(c, size, declared),
               "its result has a size of {0}, but was exported for {1}; export the model "
               "for inputs like these",
               size, declared);
    return tn_valid_dim(c, declared, "a size is {0}, which is negative");
}

static tn_node *sliced(tn_ctx *c, const tn_pt_call *op, int nth, int axis, tn_expr *start, tn_expr *end,
                       tn_expr *step) {
    tn_node *x = op->self;
    tn_expr *size = x->shape.v[axis], *first = counted_from_start(c, start, size);
    end = tn_is_int(end, TN_MAX_DIM) ? size : tn_min(c, counted_from_start(c, end, size), size);
    tn_require(c, tn_lt(c, tn_index(c, 0), step), "its step is {0}, but must be positive", step, NULL);
    step = tn_max(c, step, tn_index(c, 1));
    tn_expr *count =
        declared_as(c, op, nth, axis, tn_max(c, tn_div_up(c, tn_sub(c, end, first), step), tn_index(c, 0)));
    if (count == size && tn_is_int(step, 1)) return x;
    tn_exprs zeros = tn_exprs_from_ints(c, tn_ints_filled(c, tn_rank(x), 0));
    tn_exprs ones = tn_exprs_from_ints(c, tn_ints_filled(c, tn_rank(x), 1));
    return tn_slice(c, x, tn_exprs_with(c, zeros, axis, first), tn_exprs_with(c, ones, axis, step),
                    tn_exprs_with(c, x->shape, axis, count));
}

static tn_node *import_slice(tn_ctx *c, tn_pt_call *op) {
    int axis = tn_attr_axis(c, op->attrs, "dim", 0, tn_rank(op->self));
    return sliced(c, op, tn_attr_has(op->attrs, "src") ? -1 : 0, axis, tn_pt_index(c, op, "start", tn_index(c, 0)),
                  tn_pt_index(c, op, "end", tn_index(c, TN_MAX_DIM)), tn_pt_index(c, op, "step", tn_index(c, 1)));
}

static tn_node *import_narrow(tn_ctx *c, tn_pt_call *op) {
    int axis = tn_attr_axis(c, op->attrs, "dim", 0, tn_rank(op->self));
    tn_expr *size = op->self->shape.v[axis], *first = tn_from_end(c, tn_pt_index(c, op, "start", NULL), size);
    tn_expr *count = tn_valid_dim(c, tn_pt_index(c, op, "length", NULL), "its length is {0}, which is negative");
    tn_require(c, tn_and(c, tn_le(c, tn_index(c, 0), first), tn_le(c, tn_add(c, first, count), size)),
               "it takes {0} elements from position {1}, which the axis does not have", count, first);
    return tn_slice_axis(c, op->self, axis, first, count);
}

static tn_node *selected(tn_ctx *c, tn_node *x, int axis, tn_expr *index) {
    tn_expr *size = x->shape.v[axis], *position = tn_from_end(c, index, size);
    tn_require(c, tn_in_range(c, position, size), "index {0} is out of range for an axis of size {1}", index, size);
    return tn_is_int(size, 1) ? tn_squeeze(c, x, TN_INTS(c, axis)) : tn_slice_at(c, x, axis, position);
}

static tn_node *import_select(tn_ctx *c, tn_pt_call *op) {
    return selected(c, op->self, tn_attr_axis(c, op->attrs, "dim", 0, tn_rank(op->self)),
                    tn_pt_index(c, op, "index", NULL));
}

static tn_node *import_unbind(tn_ctx *c, tn_pt_call *op) {
    int axis = tn_attr_axis(c, op->attrs, "dim", 0, tn_rank(op->self)), count = op->node->results.len;
    tn_same_dim(c, op->self->shape.v[axis], tn_index(c, count),
                "its axis has a size of {0}, but was exported with {1}");
    for (int i = 0; i < count; i++) TN_PUSH(c, op->out, selected(c, op->self, axis, tn_index(c, i)));
    return NULL;
}

enum { BY_SIZE, IN_CHUNKS, IN_SECTIONS };

/* Returns where each part ends. The number of parts is the one that was exported. */
static tn_exprs part_ends(tn_ctx *c, tn_pt_call *op, tn_expr *size) {
    const char *name = tn_pt_either(c, op, "split_size split_sizes chunks sections indices tensor_indices_or_sections");
    const tn_pt_operand *given = tn_pt_find(c, op, tn_attr_require(c, op->attrs, name));
    if (given->tensor && tn_rank(given->tensor))
        return tn_exprs_join(c, tn_limits_of(c, given->tensor, "its indices"), TN_EXPRS(c, size));
    tn_exprs numbers = tn_pt_indices(c, op, name), ends = {0};
    if (!given->slot && op->variant == IN_SECTIONS) return tn_exprs_join(c, numbers, TN_EXPRS(c, size));
    tn_expr *end = tn_index(c, 0), *one = tn_index(c, 1);
    for (int i = 0; i < (given->slot ? op->node->results.len : numbers.len); i++) {
        tn_expr *part = tn_valid_dim(c, numbers.v[given->slot ? 0 : i], "a part has a size of {0}, which is negative");
        tn_expr *parts = tn_max(c, part, one);
        if (op->variant == IN_CHUNKS) part = tn_div_up(c, size, parts);
        if (op->variant == IN_SECTIONS) part = tn_div_up(c, tn_plus(c, size, -i), parts);
        TN_PUSH(c, ends, end = tn_shorten_sum(c, tn_add(c, end, part), i));
    }
    tn_require(c, tn_le(c, size, end),
               "its parts hold {0} of the axis's {1} elements; export the model for such inputs", end, size);
    return ends;
}

static tn_node *import_split(tn_ctx *c, tn_pt_call *op) {
    int axis = tn_attr_axis(c, op->attrs, "dim", 0, tn_rank(op->self));
    tn_exprs ends = part_ends(c, op, op->self->shape.v[axis]);
    TN_EACH (end, ends) {
        tn_expr *start = end_at ? ends.v[end_at - 1] : tn_index(c, 0);
        TN_PUSH(c, op->out, sliced(c, op, end_at, axis, start, end, tn_index(c, 1)));
    }
    return NULL;
}

/* ---- Other strides */

tn_node *tn_pt_diagonal(tn_ctx *c, tn_node *x, tn_ints axes, int64_t offset) {
    axes = tn_axes(c, axes, tn_rank(x));
    int64_t skipped[] = {tn_imax(-offset, 0), tn_imax(offset, 0)};
    tn_exprs shape = {0}, from = {0};
    TN_EACH (size, x->shape)
        if (tn_ints_find(axes, size_at) < 0) TN_PUSH(c, shape, size);
    tn_expr *count =
        tn_min(c, tn_plus(c, x->shape.v[axes.v[0]], -skipped[0]), tn_plus(c, x->shape.v[axes.v[1]], -skipped[1]));
    TN_PUSH(c, shape, tn_max(c, count, tn_index(c, 0)));
    tn_compute d = tn_begin_compute(c, shape);
    for (int axis = 0, next = 0; axis < tn_rank(x); axis++) {
        int nth = tn_ints_find(axes, axis);
        TN_PUSH(c, from, nth < 0 ? d.at.v[next++] : tn_plus(c, d.at.v[shape.len - 1], skipped[nth]));
    }
    d.value = tn_read(c, x, from);
    return tn_compute_node(c, "diagonal", &d);
}

static tn_node *import_diagonal(tn_ctx *c, tn_pt_call *op) {
    tn_ints axes = TN_INTS(c, tn_attr_int(c, op->attrs, "dim1", 0), tn_attr_int(c, op->attrs, "dim2", 1));
    return tn_pt_diagonal(c, op->self, axes, tn_attr_int_in(c, op->attrs, "offset", 0, -TN_MAX_DIM, TN_MAX_DIM));
}

static tn_node *import_unfold(tn_ctx *c, tn_pt_call *op) {
    tn_node *x = tn_pt_with_an_axis(c, op->self);
    int axis = axis_named(c, op, "dimension", 0);
    tn_expr *length = tn_valid_dim(c, tn_pt_index(c, op, "size", NULL), "its size is {0}, which is negative");
    int64_t step = tn_attr_int_in(c, op->attrs, "step", 0, 1, TN_MAX_DIM);
    tn_expr *spare = tn_valid_dim(c, tn_sub(c, x->shape.v[axis], length), "its windows are longer than the axis");
    tn_exprs shape = tn_exprs_with(c, x->shape, axis, tn_plus(c, tn_floor_div(c, spare, tn_index(c, step)), 1));
    if (!tn_rank(op->self)) return tn_pt_expand(c, op->self, TN_EXPRS(c, length));
    tn_compute d = tn_begin_compute(c, tn_exprs_join(c, shape, TN_EXPRS(c, length)));
    tn_expr *position = tn_add(c, tn_times(c, d.at.v[axis], step), d.at.v[shape.len]);
    d.value = tn_read(c, x, tn_exprs_with(c, tn_exprs_slice(c, d.at, 0, shape.len), axis, position));
    return tn_compute_node(c, "unfold", &d);
}

/* The strides are in PyTorch's storage, so they are first turned into a position in the tensor. */
static tn_node *import_as_strided(tn_ctx *c, tn_pt_call *op) {
    tn_node *x = op->self;
    tn_exprs shape = tn_pt_shape(c, op, "size"), strides = tn_pt_shape(c, op, "stride"), from = {0};
    tn_ints order = tn_pt_dense_order(c, meta_of_self(op));
    tn_expr *own = tn_pt_evaluate(c, op->scope, meta_of_self(op)->offset);
    if (order.len != tn_rank(x) || !own || strides.len != shape.len)
        tn_fail(c, TN_UNSUPPORTED, "its input has gaps in its storage; call contiguous() on it first");
    tn_compute d = tn_begin_compute(c, shape);
    tn_expr *first = tn_sub(c, tn_pt_index(c, op, "storage_offset", own), own), *place = first, *last = first;
    TN_EACH (stride, strides) {
        place = tn_add(c, place, tn_mul(c, d.at.v[stride_at], stride));
        last = tn_add(c, last, tn_mul(c, tn_plus(c, shape.v[stride_at], -1), stride));
    }
    tn_expr *fits = tn_and(c, tn_le(c, tn_index(c, 0), first), tn_lt(c, last, tn_element_count(c, x->shape)));
    tn_require(c, tn_or(c, fits, tn_eq(c, tn_element_count(c, shape), tn_index(c, 0))),
               "it reads storage outside its input; take the view of the whole tensor", NULL, NULL);
    tn_exprs stored = tn_unflatten(c, tn_exprs_pick(c, x->shape, order), place);
    while (from.len < order.len) TN_PUSH(c, from, stored.v[tn_ints_find(order, from.len)]);
    d.value = tn_read(c, x, from);
    return tn_compute_node(c, "strided view", &d);
}

static tn_node *import_view_scatter(tn_ctx *c, tn_pt_call *op) {
    static tn_node *(*const views[])(tn_ctx *, tn_pt_call *) = {import_slice, import_select, import_diagonal,
                                                                import_as_strided};
    if (tn_pt_tensor(c, op, "src")->dtype != op->self->dtype && tn_pt_is_complex(op->node->results.v[0]))
        tn_fail(c, TN_UNSUPPORTED, "it writes real numbers among complex ones; convert them first");
    return tn_pt_write_view(c, op, views[op->variant], 0, tn_pt_as(c, op, "src", op->self->dtype));
}

const tn_pt_rule tn_pt_view_rules[] = {
    {"alias detach lift_fresh positive resolve_conj resolve_neg", import_alias, TN_PT_VIEW},
    {"conj real", import_alias, TN_PT_OF_TENSOR | TN_PT_ALIASES},
    {"contiguous", import_contiguous, TN_PT_VIEW},
    {"view reshape _unsafe_view _reshape_alias", import_reshape, TN_PT_VIEW},
    {"view_as reshape_as", import_reshape_as, TN_PT_VIEW},
    {"flatten ravel", import_flatten, TN_PT_VIEW},
    {"unflatten", import_unflatten, TN_PT_VIEW},
    {"squeeze", import_squeeze, TN_PT_VIEW},
    {"unsqueeze", import_unsqueeze, TN_PT_VIEW},
    {"expand expand_as broadcast_to", import_expand, TN_PT_VIEW},
    {"permute", import_permute, TN_PT_VIEW},
    {"transpose swapaxes swapdims t mT", import_transpose, TN_PT_VIEW},
    {"numpy_T", import_reversed_axes, TN_PT_VIEW},
    {"movedim moveaxis", import_movedim, TN_PT_VIEW},
    {"slice", import_slice, TN_PT_VIEW},
    {"narrow", import_narrow, TN_PT_VIEW},
    {"select", import_select, TN_PT_VIEW},
    {"unbind", import_unbind, TN_PT_VIEW},
    {"split split_with_sizes unsafe_split", import_split, TN_PT_VIEW, BY_SIZE},
    {"chunk unsafe_chunk", import_split, TN_PT_VIEW, IN_CHUNKS},
    {"tensor_split", import_split, TN_PT_VIEW, IN_SECTIONS},
    {"diagonal", import_diagonal, TN_PT_VIEW},
    {"unfold", import_unfold, TN_PT_VIEW},
    {"as_strided", import_as_strided, TN_PT_VIEW},
    {"slice_scatter", import_view_scatter, TN_PT_REARRANGES, 0},
    {"select_scatter", import_view_scatter, TN_PT_REARRANGES, 1},
    {"diagonal_scatter", import_view_scatter, TN_PT_REARRANGES, 2},
    {"as_strided_scatter", import_view_scatter, TN_PT_REARRANGES, 3},
    {0},
};
