#include "targets/vta/passes/site.h"

#include <inttypes.h>

/* This limit gives all of a layer's tensors 32-bit addresses, even when they are padded to whole blocks. */
static const double max_bytes = 0x1p28;

bool tn_vta_has_window(const tn_node *n) {
    if (n->op != &tn_op_reduce) return n->op == &tn_op_conv || n->op == &tn_op_matmul || n->op == &tn_op_pool;
    return tn_rank(n) == 4 && tn_reduced_axes(n).len == 2 && tn_reduced_axes(n).v[0] == 2;
}

static tn_window plain_window(tn_ctx *c, int64_t height, int64_t width) {
    tn_exprs none = tn_exprs_from_ints(c, TN_INTS(c, 0, 0));
    return (tn_window){TN_INTS(c, height, width), TN_INTS(c, 1, 1), TN_INTS(c, 1, 1), none, none};
}

static tn_window window_of(tn_ctx *c, const tn_node *n) {
    tn_exprs x = n->in.v[0]->shape;
    if (n->op == &tn_op_reduce) return plain_window(c, x.v[2]->value.i, x.v[3]->value.i);
    if (n->op == &tn_op_matmul) return plain_window(c, 1, 1);
    const tn_window *w = tn_window_of(n);
    if (w->size.len == 2) return *w;
    tn_expr *none = tn_index(c, 0);
    return (tn_window){TN_INTS(c, 1, w->size.v[0]), TN_INTS(c, 1, w->stride.v[0]), TN_INTS(c, 1, w->dilation.v[0]),
                       TN_EXPRS(c, none, w->pad_before.v[0]), TN_EXPRS(c, none, w->pad_after.v[0])};
}

/* The axes up to the last symbolic one make the batch. */
static int batch_axes(tn_exprs shape) {
    int axes = shape.len;
    while (axes && tn_is_const(shape.v[axes - 1])) axes--;
    return axes;
}

static tn_exprs image_shape(tn_ctx *c, tn_vta_form form, tn_exprs shape) {
    tn_expr *one = tn_index(c, 1);
    if (form == TN_VTA_IMAGES) return shape.len == 4 ? shape : tn_exprs_splice(c, shape, 2, 0, TN_EXPRS(c, one));
    int first = batch_axes(shape), end = shape.len - (form == TN_VTA_ROWS);
    tn_expr *batch = tn_element_count(c, tn_exprs_slice(c, shape, 0, first));
    tn_expr *rest = tn_element_count(c, tn_exprs_slice(c, shape, first, end));
    return form == TN_VTA_ROWS ? TN_EXPRS(c, batch, shape.v[end], one, rest) : TN_EXPRS(c, batch, rest, one, one);
}

static const char *size_problem(tn_ctx *c, const tn_vta_config *config, tn_vta_form form, tn_exprs shape) {
    if (batch_axes(shape) > (form == TN_VTA_IMAGES ? 1 : tn_imax(shape.len - 1, 0)))
        return "its size is only known at run time, and VTA's instructions are fixed; pin the inputs with --shape";
    tn_exprs image = image_shape(c, form, shape);
    double bytes = (double)(tn_round_up(image.v[1]->value.i, 1 << config->log_block) << config->log_batch) *
                   (double)image.v[2]->value.i * (double)image.v[3]->value.i;
    if (bytes == 0) return "it has an empty tensor";
    return bytes > max_bytes ? "it has a tensor that is too large for VTA to address" : NULL;
}

/* The smallest tile is one row of the window, for one pixel. Half of each buffer is being loaded meanwhile. */
static const char *window_problem(tn_ctx *c, const tn_vta_config *config, const tn_vta_site *site) {
    enum { OTHER_ACCUMULATORS = 7 };
    int64_t taps = site->window->size.v[1], span = (taps - 1) * site->window->dilation.v[1] + 1;
    bool fits = site->weights
                    ? span <= tn_vta_depth(config, TN_VTA_INP) / 2 && taps <= tn_vta_depth(config, TN_VTA_WGT) / 2
                    : span <= tn_vta_depth(config, TN_VTA_ACC) - OTHER_ACCUMULATORS;
    if (fits && taps <= tn_vta_depth(config, TN_VTA_UOP)) return NULL;
    return tn_format(c, "its window is %" PRId64 " wide, which is more than VTA's buffers hold", span);
}

static const char *study_weights(tn_ctx *c, const tn_vta_config *config, const tn_node *n, tn_vta_site *site) {
    const tn_node *weights = site->weights = n->in.v[1];
    bool is_dense = n->op == &tn_op_matmul;
    if (weights->op != &tn_op_constant) return "its weights are not constant, and VTA's are laid out at compile time";
    if (is_dense && tn_rank(weights) != 2) return "its weights are a batch of matrices";
    site->outputs = weights->shape.v[is_dense]->value.i;
    site->groups = is_dense ? 1 : tn_conv_of(n)->groups;
    site->terms = tn_static_count(c, weights) / site->outputs;
    site->kind = is_dense ? "dense" : site->groups > 1 && tn_is_int(weights->shape.v[1], 1) ? "depthwise" : "conv";

    /* At worst a block's worth of groups share their blocks, with zeros between them. */
    int64_t block = 1 << config->log_block, inputs = weights->shape.v[!is_dense]->value.i;
    int64_t taps = site->terms / inputs, padded_inputs = tn_round_up(inputs * tn_imin(site->groups, block), block);
    double bytes = (double)tn_round_up(site->outputs, block) * (double)padded_inputs * (double)taps;
    return bytes > 4 * max_bytes ? "its weights are too large for VTA to address" : NULL;
}

const char *tn_vta_study(tn_ctx *c, const tn_vta_config *config, const tn_node *n, tn_vta_site *site) {
    bool has_window = tn_vta_has_window(n), is_gemm = n->op == &tn_op_conv || n->op == &tn_op_matmul;
    tn_vta_form form = n->op == &tn_op_matmul ? TN_VTA_ROWS : has_window ? TN_VTA_IMAGES : TN_VTA_FLAT;
    *site = (tn_vta_site){has_window ? "pool" : "alu", form, n->shape, .terms = 1};
    if (form == TN_VTA_IMAGES && tn_rank(n) > 4) return "its window has more than two axes";
    const char *problem = size_problem(c, config, form, n->shape);
    if (problem || !has_window) return problem;
    problem = size_problem(c, config, form, n->in.v[0]->shape);
    if (problem) return problem;
    tn_window window = window_of(c, n);
    site->window = tn_copy(c, &window, sizeof window);
    site->terms = window.size.v[0] * window.size.v[1];
    if (!tn_is_static(window.pad_before) || !tn_is_static(window.pad_after)) return "its padding is not fixed";
    if (is_gemm) problem = study_weights(c, config, n, site);
    return problem ? problem : window_problem(c, config, site);
}

const char *tn_vta_waste(tn_ctx *c, const tn_vta_mapping *mapping, const tn_vta_site *site) {
    if (mapping->takes_all || !site->weights || site->form != TN_VTA_IMAGES || site->groups > 1) return NULL;
    int64_t channels = site->weights->shape.v[1]->value.i;
    int block = 1 << mapping->config.log_block;
    if (4 * channels >= block) return NULL;
    return tn_format(c, "it has %" PRId64 " input channel%s, which would leave most of VTA's block of %d idle",
                     channels, channels == 1 ? "" : "s", block);
}

bool tn_vta_is_padded(const tn_vta_site *site) {
    for (int axis = 0; site->window && axis < 2; axis++)
        if (!tn_is_int(site->window->pad_before.v[axis], 0) || !tn_is_int(site->window->pad_after.v[axis], 0))
            return true;
    return false;
}

tn_value tn_vta_weight(const tn_vta_site *site, int64_t output, int64_t term) {
    int64_t at = site->form == TN_VTA_ROWS ? term * site->outputs + output : output * site->terms + term;
    return tn_get_value(site->weights->dtype, tn_constant_of(site->weights)->data, at);
}

static tn_node *as_images(tn_ctx *c, tn_vta_form form, tn_node *x) {
    tn_exprs shape = image_shape(c, form, x->shape);
    if (form != TN_VTA_ROWS || tn_is_int(shape.v[3], 1)) return tn_reshape(c, x, shape);
    return tn_transpose(c, tn_reshape(c, x, tn_exprs_pick(c, shape, TN_INTS(c, 0, 2, 3, 1))), TN_INTS(c, 0, 3, 1, 2));
}

static tn_node *from_images(tn_ctx *c, const tn_vta_site *site, tn_node *images) {
    bool has_rows = site->form == TN_VTA_ROWS && !tn_is_int(images->shape.v[3], 1);
    return tn_reshape(c, has_rows ? tn_transpose(c, images, TN_INTS(c, 0, 2, 3, 1)) : images, site->shape);
}

/* A LOAD can add only a few zeros, and it must also load at least one real element. */
static bool loads_can_pad(const tn_window *w) {
    for (int axis = 0; axis < 2; axis++) {
        int64_t max = tn_imin(TN_VTA_MAX_PADDING, (w->size.v[axis] - 1) * w->dilation.v[axis]);
        int64_t before = w->pad_before.v[axis]->value.i, after = w->pad_after.v[axis]->value.i;
        if (tn_imin(before, after) < 0 || tn_imax(before, after) > max) return false;
    }
    return true;
}

/* Pads the input with a node of its own, and returns the window without its padding. */
static const tn_window *pad_on_cpu(tn_ctx *c, tn_node *n, tn_window w, int64_t value) {
    tn_exprs none = tn_exprs_from_ints(c, TN_INTS(c, 0, 0));
    n->in.v[0] = tn_pad(c, n->in.v[0], tn_exprs_join(c, none, w.pad_before), tn_exprs_join(c, none, w.pad_after),
                        tn_scalar(c, TN_I8, (double)value));
    w.pad_before = w.pad_after = none;
    return tn_copy(c, &w, sizeof w);
}

tn_node *tn_vta_add_layer(tn_ctx *c, const tn_vta_site *site, tn_vta_layer layer, tn_vta_inputs in, tn_dtype dtype) {
    layer.groups = site->groups;
    tn_vta_layer_attrs attrs = {tn_copy(c, &layer, sizeof layer), site->window};
    tn_node n = {&tn_op_vta_layer,
                 dtype,
                 image_shape(c, site->form, site->shape),
                 TN_NODES(c, as_images(c, site->form, in.x)),
                 &attrs,
                 .label = site->kind};
    if (in.operand) TN_PUSH(c, n.in, as_images(c, site->form, tn_broadcast(c, in.operand, site->shape)));
    if (tn_vta_is_padded(site) && (in.padding || !loads_can_pad(site->window)))
        attrs.window = pad_on_cpu(c, &n, *site->window, in.padding);
    return from_images(c, site, tn_add_node(c, n));
}
