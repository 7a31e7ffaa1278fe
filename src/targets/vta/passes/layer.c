#include "targets/vta/passes/layer.h"

void tn_vta_add_channel_step(tn_ctx *c, tn_vta_layer *layer, tn_vta_alu_opcode opcode, tn_ints values) {
    if (tn_ints_all(values, values.v[0])) values = TN_INTS(c, values.v[0]);
    bool is_idle = opcode != TN_VTA_MIN && opcode != TN_VTA_MAX && tn_ints_all(values, opcode == TN_VTA_MUL);
    if (!is_idle) TN_PUSH(c, layer->steps, (tn_vta_step){opcode, values});
}

void tn_vta_add_step(tn_ctx *c, tn_vta_layer *layer, tn_vta_alu_opcode opcode, int64_t value) {
    tn_vta_add_channel_step(c, layer, opcode, TN_INTS(c, value));
}

void tn_vta_add_operand_step(tn_ctx *c, tn_vta_layer *layer, tn_vta_alu_opcode opcode, int64_t factor) {
    TN_PUSH(c, layer->steps, (tn_vta_step){opcode, TN_INTS(c, factor), true});
}

static tn_node *widened(tn_ctx *c, tn_node *x) { return tn_cast_node(c, TN_I32, x); }

static tn_node *expand_convolution(tn_ctx *c, const tn_node *n, const tn_vta_layer *layer) {
    tn_node *x = n->in.v[0];
    tn_exprs channels = TN_EXPRS(c, n->shape.v[1], tn_index(c, x->shape.v[1]->value.i / layer->groups));
    tn_exprs shape = tn_exprs_join(c, channels, tn_exprs_from_ints(c, tn_vta_layer_of(n)->window->size));
    tn_node *weights = widened(c, tn_constant(c, TN_I8, shape, layer->weights));
    return tn_conv(c, widened(c, x), weights, *tn_vta_layer_of(n)->window, layer->groups);
}

/* A maximum with padding starts from 0, so it makes no difference that a plain pool ignores its padding. */
static tn_node *expand_pool(tn_ctx *c, const tn_node *n, const tn_vta_layer *layer) {
    tn_opcode combine = layer->combine == TN_VTA_MAX ? TN_MAX : TN_ADD;
    tn_node *pool = tn_pool(c, combine, widened(c, n->in.v[0]), *tn_vta_layer_of(n)->window);
    return tn_map2(c, combine, pool, tn_scalar(c, TN_I32, (double)layer->start));
}

static tn_node *channel_values(tn_ctx *c, tn_ints values) {
    int32_t *data = TN_NEW(c, int32_t, values.len);
    TN_EACH (value, values) data[value_at] = (int32_t)value;
    return tn_constant(c, TN_I32, tn_exprs_from_ints(c, TN_INTS(c, values.len, 1, 1)), data);
}

static tn_node *expand_step(tn_ctx *c, const tn_node *n, tn_node *sums, tn_vta_step step) {
    static const tn_opcode opcodes[] = {
        [TN_VTA_MIN] = TN_MIN, [TN_VTA_MAX] = TN_MAX, [TN_VTA_ADD] = TN_ADD, [TN_VTA_MUL] = TN_MUL};
    if (step.opcode != TN_VTA_SHR) {
        tn_node *value = channel_values(c, step.values);
        if (step.is_a_factor) value = tn_map2(c, TN_MUL, widened(c, n->in.v[1]), value);
        return tn_map2(c, opcodes[step.opcode], sums, value);
    }
    tn_ints left = {0}, right = {0};
    TN_EACH (amount, step.values) {
        TN_PUSH(c, left, tn_imax(-amount, 0));
        TN_PUSH(c, right, tn_imax(amount, 0));
    }
    if (!tn_ints_all(left, 0)) sums = tn_map2(c, TN_SHIFT_LEFT, sums, channel_values(c, left));
    return tn_map2(c, TN_SHIFT_RIGHT, sums, channel_values(c, right));
}

static tn_node *expand(tn_ctx *c, const tn_node *n) {
    const tn_vta_layer *layer = tn_vta_layer_of(n)->layer;
    tn_node *sums = layer->weights               ? expand_convolution(c, n, layer)
                    : tn_vta_layer_of(n)->window ? expand_pool(c, n, layer)
                                                 : widened(c, n->in.v[0]);
    TN_EACH (step, layer->steps) sums = expand_step(c, n, sums, step);
    return tn_cast_node(c, n->dtype, sums);
}

const tn_op tn_op_vta_layer = {"vta layer", .expand = expand,
                               .attributes = TN_ATTRIBUTES(tn_vta_layer_attrs,
                                                           TN_TYPED_FIELD(tn_vta_layer_attrs, layer, TN_FIELD_ADDRESS),
                                                           TN_FIELD(tn_vta_layer_attrs, window))};
