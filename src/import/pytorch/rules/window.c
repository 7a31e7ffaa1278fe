/* Convolution, pooling, and the unfolding of windows. For a pool, the variant is the number of spatial
 * axes. */
#include "import/pytorch/rule.h"
#include "ops/nn/sliding.h"
#include "ops/shape/scatter.h"
#include "runtime/manifest.h"

enum { AXES = 3, TRANSPOSED = 4, TAKES_MAX = 4 };

static tn_window window_with(tn_ctx *c, tn_pt_call *op, tn_ints size, bool is_padded) {
    tn_window window = {size, tn_pt_per_axis(c, op, "stride", size.len, 1, 1),
                        tn_pt_per_axis(c, op, "dilation", size.len, 1, 1)};
    tn_ints padding = is_padded ? tn_pt_per_axis(c, op, "padding", size.len, 0, 0) : tn_ints_filled(c, size.len, 0);
    window.pad_before = tn_exprs_from_ints(c, padding), window.pad_after = tn_exprs_from_ints(c, padding);
    return window;
}

static tn_node *transposed_conv(tn_ctx *c, tn_pt_call *op, tn_node *x, tn_node *weights, tn_window window,
                                int64_t groups) {
    tn_ints extra = tn_pt_per_axis(c, op, "output_padding", window.size.len, 0, 0);
    tn_exprs sizes = {0};
    TN_EACH (pad, window.pad_before) {
        tn_expr *full = tn_plus(c, tn_covered_size(c, &window, pad_at, x->shape.v[pad_at + 2]), extra.v[pad_at]);
        TN_PUSH(c, sizes,
                tn_valid_dim(c, tn_sub(c, full, tn_times(c, pad, 2)), "its padding leaves an axis with size {0}"));
    }
    return tn_conv_transpose(c, x, weights, tn_pt_optional(c, op, "bias", x->dtype), window, groups, sizes);
}

static tn_node *import_conv(tn_ctx *c, tn_pt_call *op) {
    tn_attr_ignore(op->attrs, "output_padding");
    tn_node *weights = tn_with_rank(c, tn_pt_as(c, op, "weight", op->wide), 3, TN_MAX_RANK, "its weights");
    tn_node *x = tn_pt_with_a_batch(c, tn_cast_node(c, op->wide, op->self), tn_rank(weights) - 2);
    const tn_pt_operand *padding = tn_pt_find(c, op, "padding");
    bool is_named = padding && padding->arg->text;
    tn_window window = window_with(c, op, tn_conv_window_size(c, x, weights), !is_named);
    if (is_named && tn_attr_choice(c, op->attrs, "padding", "valid same")) window = tn_pad_to_same(c, window, x, false);
    int64_t groups = tn_attr_int_in(c, op->attrs, "groups", 1, 1, TN_MAX_DIM);
    if (tn_attr_flag(c, op->attrs, "transposed", op->variant == TRANSPOSED))
        return transposed_conv(c, op, x, weights, window, groups);
    tn_node *y = tn_conv(c, x, weights, window, groups), *bias = tn_pt_optional(c, op, "bias", x->dtype);
    return bias ? tn_map2(c, TN_ADD, y, tn_per_channel(c, bias, y)) : y;
}

/* ---- Pools */

static tn_window pool_window(tn_ctx *c, tn_pt_call *op) {
    tn_window window = window_with(c, op, tn_pt_per_axis(c, op, "kernel_size", op->variant, 0, 1), true);
    if (!tn_attr_ints(c, op->attrs, "stride").len) window.stride = window.size;
    return window;
}

static tn_window with_ceil_mode(tn_ctx *c, tn_pt_call *op, tn_window window, const tn_node *x) {
    return tn_attr_flag(c, op->attrs, "ceil_mode", false) ? tn_keep_partial_windows(c, window, x) : window;
}

static tn_exprs spatial_sizes(tn_ctx *c, const tn_node *x) { return tn_exprs_slice(c, x->shape, 2, tn_rank(x)); }

/* PyTorch counts an index within its own channel. */
static tn_node *import_max_pool(tn_ctx *c, tn_pt_call *op) {
    tn_node *x = tn_pt_with_a_batch(c, op->self, op->variant);
    tn_window window = with_ceil_mode(c, op, pool_window(c, op), x);
    op->out = TN_NODES(c, tn_pool(c, TN_MAXIMUM, x, window));
    if (!tn_pt_wants(op, 1)) return NULL;
    tn_node *places = tn_max_pool_indices(c, x, op->out.v[0], window, false);
    TN_PUSH(c, op->out, tn_map2(c, TN_MOD, places, tn_scalar_of(c, TN_I64, tn_element_count(c, spatial_sizes(c, x)))));
    return NULL;
}

static tn_node *import_average_pool(tn_ctx *c, tn_pt_call *op) {
    tn_node *x =
        tn_pt_with_a_batch(c, tn_cast_node(c, tn_is_float(op->wide) ? op->wide : TN_F64, op->self), op->variant);
    tn_window window = pool_window(c, op), whole = with_ceil_mode(c, op, window, x);
    tn_node *divisor = tn_pt_optional(c, op, "divisor_override", x->dtype);
    const tn_window *counted = tn_attr_flag(c, op->attrs, "count_include_pad", true) ? &window : NULL;
    return divisor ? tn_map2(c, TN_DIV, tn_pool(c, TN_ADD, x, whole), divisor) : tn_average_pool(c, x, whole, counted);
}

/* Window i runs from floor(i * size / count) to ceil((i + 1) * size / count). With `places`, it finds the maximum's. */
static tn_node *uneven_pool(tn_ctx *c, tn_node *x, tn_exprs counts, bool takes_max, bool places) {
    tn_exprs sizes = spatial_sizes(c, x), widest = {0}, at = {0};
    tn_compute d = tn_begin_compute(c, tn_exprs_splice(c, x->shape, 2, sizes.len, counts));
    tn_expr *one = tn_index(c, 1), *is_inside = tn_bool(c, true), *area = one;
    TN_EACH (size, sizes)
        TN_PUSH(c, widest, tn_min(c, size, tn_plus(c, tn_div_up(c, size, tn_max(c, counts.v[size_at], one)), 1)));
    tn_exprs taps = tn_reduce_over(c, &d, widest);
    TN_EACH (size, sizes) {
        tn_expr *count = tn_max(c, counts.v[size_at], one), *scaled = tn_mul(c, d.at.v[size_at + 2], size);
        tn_expr *first = tn_floor_div(c, scaled, count),
                *width = tn_sub(c, tn_div_up(c, tn_add(c, scaled, size), count), first);
        TN_PUSH(c, at, tn_add(c, first, taps.v[size_at]));
        is_inside = tn_and(c, is_inside, tn_lt(c, taps.v[size_at], width));
        area = tn_mul(c, area, width);
    }
    tn_opcode combine = takes_max ? TN_MAXIMUM : TN_ADD;
    tn_expr *item = tn_when(c, is_inside, tn_read(c, x, tn_exprs_splice(c, d.at, 2, at.len, at)),
                            tn_reduction_identity(c, combine, x->dtype));
    d.value = tn_add_reduction(c, &d, combine, item);
    if (!takes_max) d.value = tn_div(c, d.value, tn_cast(c, x->dtype, area));
    tn_expr *wins = tn_and(c, is_inside, tn_or(c, tn_eq(c, item, d.value), tn_ne(c, item, item)));
    tn_expr *place = tn_select(c, wins, tn_cast(c, TN_I64, tn_flat_index(c, sizes, at)), tn_int(c, TN_I64, INT64_MAX));
    if (places) d.value = tn_add_reduction(c, &d, TN_MIN, place);
    return tn_compute_node(c, "adaptive pool", &d);
}

static tn_node *adaptive_pool(tn_ctx *c, tn_node *x, tn_exprs counts, bool takes_max) {
    tn_ints spatial = tn_ints_range(c, 2, tn_rank(x)), size = {0};
    if (tn_is_int(tn_element_count(c, counts), 1))
        return takes_max ? tn_reduce(c, TN_MAXIMUM, x, spatial) : tn_mean(c, x, spatial);
    if (tn_exprs_equal(counts, spatial_sizes(c, x))) return x;
    TN_EACH (count, counts) {
        const tn_expr *own = x->shape.v[count_at + 2];
        if (!tn_is_const(own) || !tn_is_const(count) || !own->lo || !count->lo || own->lo % count->lo)
            return uneven_pool(c, x, counts, takes_max, false);
        TN_PUSH(c, size, own->lo / count->lo);
    }
    tn_exprs zeros = tn_exprs_from_ints(c, tn_ints_filled(c, size.len, 0));
    tn_window window = {size, size, tn_ints_filled(c, size.len, 1), zeros, zeros};
    return takes_max ? tn_pool(c, TN_MAXIMUM, x, window) : tn_average_pool(c, x, window, NULL);
}

static tn_exprs output_sizes(tn_ctx *c, tn_pt_call *op, int axes) {
    tn_exprs sizes = tn_pt_shape(c, op, "output_size");
    if (sizes.len != axes) tn_fail(c, TN_BAD_MODEL, "it has %d sizes for %d axes", sizes.len, axes);
    return sizes;
}

static tn_node *import_adaptive_pool(tn_ctx *c, tn_pt_call *op) {
    tn_node *x = tn_pt_with_a_batch(c, tn_as_reals(c, op->self, "its input"), op->variant & AXES);
    tn_exprs counts = output_sizes(c, op, op->variant & AXES);
    op->out = TN_NODES(c, adaptive_pool(c, x, counts, op->variant & TAKES_MAX));
    if (tn_pt_wants(op, 1)) TN_PUSH(c, op->out, uneven_pool(c, x, counts, true, true));
    return NULL;
}

static tn_node *import_max_unpool(tn_ctx *c, tn_pt_call *op) {
    tn_attr_ignore(op->attrs, "stride padding");
    tn_node *x = tn_pt_with_a_batch(c, op->self, op->variant), *rows = tn_flatten(c, x, 2);
    tn_exprs sizes = output_sizes(c, op, op->variant);
    tn_node *zeros = tn_filled(c, x->dtype, TN_EXPRS(c, rows->shape.v[0], tn_element_count(c, sizes)), 0);
    tn_node *places = tn_reshape(c, tn_pt_tensor(c, op, "indices"), rows->shape);
    return tn_reshape(c, tn_scatter_elements(c, zeros, places, rows, 1, TN_SCATTER_REPLACE),
                      tn_exprs_splice(c, x->shape, 2, sizes.len, sizes));
}

/* ---- Unfolding */

static tn_node *import_im2col(tn_ctx *c, tn_pt_call *op) {
    tn_node *x = tn_pt_with_a_batch(c, op->dtype == TN_BOOL ? tn_cast_node(c, TN_U8, op->self) : op->self, 2);
    tn_window window = window_with(c, op, tn_pt_per_axis(c, op, "kernel_size", 2, 0, 1), true);
    tn_exprs taps = tn_exprs_from_ints(c, window.size), counts = tn_window_output(c, &window, x);
    tn_compute d = tn_begin_compute(c, tn_exprs_splice(c, x->shape, 2, 2, tn_exprs_join(c, taps, counts)));
    tn_exprs from = tn_window_position(c, &window, tn_exprs_slice(c, d.at, 4, 6), tn_exprs_slice(c, d.at, 2, 4));
    d.value = tn_when(c, tn_is_inside(c, spatial_sizes(c, x), from),
                      tn_read(c, x, tn_exprs_splice(c, d.at, 2, 4, from)), tn_int(c, x->dtype, 0));
    tn_expr *depth = tn_mul(c, x->shape.v[1], tn_element_count(c, taps));
    return tn_reshape(c, tn_compute_node(c, "im2col", &d),
                      TN_EXPRS(c, x->shape.v[0], depth, tn_element_count(c, counts)));
}

static tn_node *import_col2im(tn_ctx *c, tn_pt_call *op) {
    tn_window window = window_with(c, op, tn_pt_per_axis(c, op, "kernel_size", 2, 0, 1), true);
    tn_node *x = tn_pt_with_a_batch(c, tn_cast_node(c, tn_pt_arithmetic_type(op), op->self), 1);
    return tn_sum_windows(c, x, output_sizes(c, op, 2), tn_exprs_from_ints(c, window.size), window);
}

const tn_pt_rule tn_pt_window_rules[] = {
    {"convolution conv1d conv2d conv3d", import_conv, TN_PT_OF_TENSOR},
    {"conv_transpose1d conv_transpose2d conv_transpose3d", import_conv, TN_PT_OF_TENSOR, TRANSPOSED},
    {"max_pool1d max_pool1d_with_indices", import_max_pool, TN_PT_OF_TENSOR, 1},
    {"max_pool2d max_pool2d_with_indices", import_max_pool, TN_PT_OF_TENSOR, 2},
    {"max_pool3d max_pool3d_with_indices", import_max_pool, TN_PT_OF_TENSOR, 3},
    {"avg_pool1d", import_average_pool, TN_PT_OF_TENSOR, 1},
    {"avg_pool2d", import_average_pool, TN_PT_OF_TENSOR, 2},
    {"avg_pool3d", import_average_pool, TN_PT_OF_TENSOR, 3},
    {"adaptive_avg_pool1d", import_adaptive_pool, TN_PT_OF_TENSOR, 1},
    {"adaptive_avg_pool2d _adaptive_avg_pool2d", import_adaptive_pool, TN_PT_OF_TENSOR, 2},
    {"adaptive_avg_pool3d _adaptive_avg_pool3d", import_adaptive_pool, TN_PT_OF_TENSOR, 3},
    {"adaptive_max_pool1d", import_adaptive_pool, TN_PT_OF_TENSOR, 1 | TAKES_MAX},
    {"adaptive_max_pool2d", import_adaptive_pool, TN_PT_OF_TENSOR, 2 | TAKES_MAX},
    {"adaptive_max_pool3d", import_adaptive_pool, TN_PT_OF_TENSOR, 3 | TAKES_MAX},
    {"max_unpool2d", import_max_unpool, TN_PT_OF_TENSOR, 2},
    {"max_unpool3d", import_max_unpool, TN_PT_OF_TENSOR, 3},
    {"im2col", import_im2col, TN_PT_REARRANGES},
    {"col2im", import_col2im, TN_PT_OF_TENSOR},
    {0},
};
