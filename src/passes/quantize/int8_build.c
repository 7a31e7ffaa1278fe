/* Builds each planned layer in integers. The arithmetic is TensorFlow Lite's, for which every target has fast kernels:
 * activations have a zero point, weights have a scale for each channel, and sums are rescaled in fixed point. */
#include <float.h>
#include <math.h>

#include "ir/graph/copy.h"
#include "ops/quant/fixed_point.h"
#include "ops/quant/quantize.h"
#include "passes/quantize/int8_filters.h"

typedef struct {
    float scale;
    int64_t zero_point;
} parameters;

typedef struct {
    tn_node *values;
    parameters by;
    tn_node *row_scales; /* if not NULL, a further scale for each row */
} int8_tensor;

typedef struct {
    const tn_reference *reference;
    tn_map *twins, *alone;
    tn_map layers, quantized, remedies; /* by the float graph's nodes */
    /* For a graph in which an input selects the layers to quantize. */
    const tn_map *numbers;
    tn_node *selector;
} building;

/* Chooses a tensor's scale and zero point. The scale is no smaller than `finest`, so that multipliers are below 1 and
 * rescaling cannot overflow. */
static parameters parameters_of(const building *b, const tn_node *tensor, double finest) {
    const tn_int8_remedy *remedy = tn_map_get(&b->remedies, tensor);
    tn_interval range =
        remedy ? remedy->range
               : tn_choose_range(&b->reference->numbers->calibration, tn_map_get(&b->reference->facts, tensor));
    float scale = (float)fmax((range.hi - range.lo) / UINT8_MAX, finest * (1 + 0x1p-10));
    return (parameters){scale, INT8_MIN + lround(-range.lo / scale)};
}

static tn_quantization as_nodes(tn_ctx *c, parameters by) {
    return (tn_quantization){tn_scalar(c, TN_F32, by.scale), tn_scalar(c, TN_I8, (double)by.zero_point)};
}

static int64_t quantize_value(parameters by, double x) {
    return (int64_t)fmin(fmax(round(x / by.scale) + (double)by.zero_point, INT8_MIN), INT8_MAX);
}

static tn_quantized_range range_within(parameters by, tn_interval bounds) {
    return (tn_quantized_range){TN_I8, by.zero_point, quantize_value(by, bounds.lo), quantize_value(by, bounds.hi)};
}

static tn_node *per_channel(tn_ctx *c, const tn_node *x, int axis, tn_dtype dtype, int64_t channels, const void *data) {
    return tn_per_axis(c, tn_constant(c, dtype, TN_EXPRS(c, tn_index(c, channels)), data), x, axis, "its channels");
}

/* A tensor that no integer layer produced is quantized when it is first needed. */
static int8_tensor quantized_form(tn_ctx *c, building *b, const tn_node *tensor) {
    const int8_tensor *known = tn_map_get(&b->quantized, tensor);
    if (known) return *known;
    int8_tensor x = {.by = parameters_of(b, tensor, 0)};
    x.values = tn_quantize(c, tn_map_get(b->twins, tensor), as_nodes(c, x.by), TN_I8, true);
    tn_map_put(c, &b->quantized, tensor, tn_copy(c, &x, sizeof x));
    return x;
}

static tn_node *centered(tn_ctx *c, int8_tensor x) {
    return tn_subtract_zero_point(c, x.values, as_nodes(c, x.by).zero_point);
}

/* Builds the layer's first node again, on integer inputs. */
static tn_node *head_on(tn_ctx *c, const tn_int8_layer *layer, tn_nodes in) {
    const tn_node *head = layer->head;
    return tn_add_node(c, (tn_node){head->op, in.v[0]->dtype, head->shape, in, head->attrs, .label = head->label});
}

/* ---- GEMMs */

/* Each channel's factor, times a scale. */
static tn_node *scaled_factors(tn_ctx *c, const tn_node *x, int axis, int64_t channels, const float *factors,
                               float scale) {
    float *scales = TN_NEW(c, float, channels);
    for (int64_t i = 0; i < channels; i++) scales[i] = factors[i] * scale;
    return per_channel(c, x, axis, TN_F32, channels, scales);
}

/* A row's scale comes from that row alone, and is NaN if the row holds one, which makes the row's results NaN. */
static int8_tensor quantize_rows(tn_ctx *c, tn_node *x, int64_t channels, const tn_int8_remedy *remedy) {
    const float *factors = remedy->factors;
    parameters by = {1, remedy->row_zero_point};
    int last = tn_rank(x) - 1;
    tn_nodes in = TN_NODES(c, x);
    tn_expr *value = tn_operand(c, 0, TN_F32);
    if (factors) {
        float *inverses = TN_NEW(c, float, channels);
        for (int64_t i = 0; i < channels; i++) inverses[i] = 1 / factors[i];
        TN_PUSH(c, in, per_channel(c, x, last, TN_F32, channels, inverses));
        value = tn_mul(c, value, tn_operand(c, 1, TN_F32));
    }
    tn_expr *if_above = tn_mul(c, value, tn_like(c, value, 1.0 / (double)(INT8_MAX - by.zero_point)));
    tn_expr *if_below = tn_mul(c, value, tn_like(c, value, 1.0 / (double)(INT8_MIN - by.zero_point)));
    tn_node *needed = tn_reduce(c, TN_MAXIMUM, tn_map_node(c, in, tn_max(c, if_above, if_below)), TN_INTS(c, last));
    tn_node *scales = tn_map2(c, TN_MAXIMUM, needed, tn_scalar(c, TN_F32, FLT_MIN));
    tn_quantization rows = {scales, as_nodes(c, by).zero_point};
    return (int8_tensor){tn_quantize(c, tn_map_node(c, in, value), rows, TN_I8, true), by, scales};
}

static int8_tensor input_of_gemm(tn_ctx *c, building *b, const tn_int8_layer *layer, tn_filters f) {
    const tn_int8_remedy *remedy = layer->remedy;
    const tn_node *tensor = layer->in.v[0];
    if (!remedy || tn_map_get(&b->quantized, tensor)) return quantized_form(c, b, tensor);
    tn_node *reals = tn_map_get(b->twins, tensor);
    int8_tensor x;
    if (remedy->is_per_row) {
        x = quantize_rows(c, reals, tn_input_channels(f), remedy);
    } else {
        x = (int8_tensor){.by = parameters_of(b, tensor, 0)};
        tn_quantization by = as_nodes(c, x.by);
        by.scale = scaled_factors(c, reals, tn_channel_axis(layer->head, tensor), tn_input_channels(f), remedy->factors,
                                  x.by.scale);
        x.values = tn_quantize(c, reals, by, TN_I8, true);
    }
    tn_map_put(c, &b->quantized, tensor, tn_copy(c, &x, sizeof x));
    return x;
}

/* The inputs are the sums and their units, and perhaps the rows' scales and a bias. */
static tn_node *scaled_to_reals(tn_ctx *c, tn_nodes in, tn_interval bounds) {
    tn_expr *x = tn_mul(c, tn_cast(c, TN_F32, tn_operand(c, 0, TN_I32)), tn_operand(c, 1, TN_F32));
    if (in.len > 2) x = tn_mul(c, x, tn_operand(c, 2, TN_F32));
    if (in.len > 3) x = tn_add(c, x, tn_operand(c, 3, TN_F32));
    if (isfinite(bounds.lo)) x = tn_max(c, tn_like(c, x, bounds.lo), x);
    if (isfinite(bounds.hi)) x = tn_min(c, tn_like(c, x, bounds.hi), x);
    return tn_map_node(c, in, x);
}

/* If the result's channels are to be divided by a remedy's factors, that is folded into the multipliers. */
static int8_tensor requantize_sums(tn_ctx *c, const building *b, const tn_int8_layer *layer, tn_node *sums,
                                   const float *units, int64_t outputs) {
    const tn_int8_remedy *remedy = tn_map_get(&b->remedies, layer->end);
    double *divided = TN_NEW(c, double, outputs), coarsest = 0;
    for (int64_t i = 0; i < outputs; i++) {
        divided[i] = (double)units[i] / (remedy ? remedy->factors[i] : 1);
        coarsest = fmax(coarsest, divided[i]);
    }
    parameters to = parameters_of(b, layer->like, coarsest);
    tn_rescaling by = {.axis = tn_channel_axis(layer->head, sums)};
    for (int64_t i = 0; i < outputs; i++) TN_PUSH(c, by.multipliers, tn_multiplier_of(c, divided[i] / to.scale));
    return (int8_tensor){tn_requantize_fixed(c, sums, by, range_within(to, layer->bounds)), to};
}

/* The result's `values` are floats, unless the layer's result is quantized. */
static int8_tensor build_gemm(tn_ctx *c, building *b, const tn_int8_layer *layer) {
    tn_filters f = tn_filters_of(c, layer->head);
    int8_tensor x = input_of_gemm(c, b, layer, f);
    tn_quantized_filters q = tn_quantize_filters(c, b->reference, layer, x.by.scale);
    tn_node *weights = tn_cast_node(c, TN_I32, tn_constant(c, TN_I8, f.node->shape, q.weights));
    tn_node *sums = head_on(c, layer, TN_NODES(c, centered(c, x), weights));
    int axis = tn_channel_axis(layer->head, sums);
    sums = tn_map2(c, TN_ADD, sums, per_channel(c, sums, axis, TN_I32, f.outputs, q.biases));
    if (layer->is_result_quantized) return requantize_sums(c, b, layer, sums, q.units, f.outputs);
    tn_nodes in = TN_NODES(c, sums, per_channel(c, sums, axis, TN_F32, f.outputs, q.units));
    if (x.row_scales) TN_PUSH(c, in, x.row_scales);
    if (x.row_scales && layer->bias) TN_PUSH(c, in, tn_map_get(b->twins, layer->bias));
    return (int8_tensor){scaled_to_reals(c, in, layer->bounds)};
}

/* ---- The layers between GEMMs */

/* Sums one or two tensors, and requantizes the sum to another scale and zero point. Each tensor is multiplied by an
 * integer of up to 21 bits. */
static tn_node *requantized_sum(tn_ctx *c, const int8_tensor *parts, int count, parameters to, tn_interval bounds) {
    enum { BITS = 21 };
    int places =
        (int)tn_imin(BITS - 1 - ilogb((double)fmaxf(parts[0].by.scale, parts[count - 1].by.scale) / to.scale), 30);
    tn_nodes in = {0};
    tn_expr *sum = tn_int(c, TN_I32, places > 0 ? 1 << (places - 1) : 0);
    for (int i = 0; i < count; i++) {
        tn_expr *steps = tn_plus(c, tn_cast(c, TN_I32, tn_operand(c, i, TN_I8)), -parts[i].by.zero_point);
        sum = tn_add(c, sum, tn_times(c, steps, llround(ldexp((double)parts[i].by.scale / to.scale, places))));
        TN_PUSH(c, in, parts[i].values);
    }
    sum = tn_binary(c, TN_SHIFT_RIGHT, sum, tn_like(c, sum, places));
    return tn_map_node(c, in, tn_to_quantized(c, sum, range_within(to, bounds)));
}

/* No result's scale is a smaller fraction of its inputs' scales than this. */
static const double finest_share = 0x1p-10;

static int8_tensor build_sum(tn_ctx *c, building *b, const tn_int8_layer *layer) {
    int8_tensor parts[2];
    for (int i = 0; i < 2; i++) parts[i] = quantized_form(c, b, layer->in.v[i]);
    parameters to = parameters_of(b, layer->like, finest_share * fmaxf(parts[0].by.scale, parts[1].by.scale));
    return (int8_tensor){requantized_sum(c, parts, 2, to, layer->bounds), to};
}

static int8_tensor build_concat(tn_ctx *c, building *b, const tn_int8_layer *layer) {
    double coarsest = 0;
    TN_EACH (input, layer->in) coarsest = fmax(coarsest, quantized_form(c, b, input).by.scale);
    parameters to = parameters_of(b, layer->like, finest_share * coarsest);
    tn_nodes parts = {0};
    TN_EACH (input, layer->in) {
        int8_tensor x = quantized_form(c, b, input);
        bool is_ready = x.by.scale == to.scale && x.by.zero_point == to.zero_point;
        TN_PUSH(c, parts, is_ready ? x.values : requantized_sum(c, &x, 1, to, layer->bounds));
    }
    return (int8_tensor){head_on(c, layer, parts), to};
}

static int8_tensor build_average(tn_ctx *c, building *b, const tn_int8_layer *layer) {
    int8_tensor x = quantized_form(c, b, layer->in.v[0]);
    double unit = x.by.scale * layer->factor;
    parameters to = parameters_of(b, layer->like, unit);
    tn_rescaling by = {0};
    TN_PUSH(c, by.multipliers, tn_multiplier_of(c, unit / to.scale));
    tn_node *sums = head_on(c, layer, TN_NODES(c, centered(c, x)));
    return (int8_tensor){tn_requantize_fixed(c, sums, by, range_within(to, layer->bounds)), to};
}

static int8_tensor build_move(tn_ctx *c, building *b, const tn_int8_layer *layer) {
    int8_tensor x = quantized_form(c, b, layer->in.v[0]);
    tn_nodes in = TN_NODES(c, x.values);
    if (layer->head->op == &tn_op_map) {
        tn_quantized_range range = range_within(x.by, layer->bounds);
        tn_expr *lowest = tn_int(c, TN_I8, range.lowest), *highest = tn_int(c, TN_I8, range.highest);
        return (int8_tensor){tn_map_node(c, in, tn_clamp(c, tn_operand(c, 0, TN_I8), lowest, highest)), x.by};
    }
    if (layer->head->op == &tn_op_pool)
        return (int8_tensor){tn_pool(c, TN_MAX, x.values, *tn_window_of(layer->head)), x.by};
    if (layer->head->op == &tn_op_pad) TN_PUSH(c, in, as_nodes(c, x.by).zero_point);
    return (int8_tensor){head_on(c, layer, in), x.by};
}

/* Builds a layer, and returns its result as floats. */
static tn_node *build_layer(tn_ctx *c, building *b, const tn_int8_layer *layer) {
    static int8_tensor (*const builders[])(tn_ctx *, building *, const tn_int8_layer *) = {
        [TN_INT8_GEMM] = build_gemm,     [TN_INT8_SUM] = build_sum,   [TN_INT8_AVERAGE] = build_average,
        [TN_INT8_CONCAT] = build_concat, [TN_INT8_MOVE] = build_move,
    };
    c->graph->layer = layer->head->layer;
    int8_tensor result = builders[layer->kind](c, b, layer);
    if (!layer->is_result_quantized) return result.values;
    tn_map_put(c, &b->quantized, layer->end, tn_copy(c, &result, sizeof result));
    tn_quantization by = as_nodes(c, result.by);
    const tn_int8_remedy *remedy = tn_map_get(&b->remedies, layer->end);
    if (remedy)
        by.scale = scaled_factors(c, result.values, tn_channel_axis(layer->head, layer->end),
                                  tn_filters_of(c, layer->head).outputs, remedy->factors, result.by.scale);
    return tn_dequantize(c, result.values, by, TN_F32);
}

static tn_node *replace_layer(tn_ctx *c, const tn_node *n, tn_node *copy, void *state) {
    building *b = state;
    const tn_int8_layer *layer = tn_map_get(&b->layers, n);
    tn_map_put(c, b->alone, n, copy);
    return layer ? build_layer(c, b, layer) : copy;
}

static void list_layers(tn_ctx *c, building *b, tn_int8_layers plan) {
    TN_EACH (layer, plan) {
        if (layer->is_integer) tn_map_put(c, &b->layers, layer->end, layer);
        if (layer->remedy) tn_map_put(c, &b->remedies, layer->in.v[0], layer->remedy);
    }
}

tn_graph *tn_build_int8(tn_ctx *c, const tn_reference *reference, tn_int8_layers plan, tn_map *twins, tn_map *alone) {
    building b = {reference, twins, alone};
    list_layers(c, &b, plan);
    return tn_copy_graph(c, reference->graph, twins, replace_layer, &b);
}

/* The layer quantizes its own inputs, and a GEMM's result is in floats. So the error of rounding a tensor counts
 * against the layer that reads it, which is the one to keep in float. */
static tn_node *add_selectable_layer(tn_ctx *c, const tn_node *n, tn_node *copy, void *state) {
    building *b = state;
    const tn_int8_layer *planned = tn_map_get(&b->layers, n);
    const int *number = planned ? tn_map_get(b->numbers, planned) : NULL;
    if (!number) return copy;
    if (!b->selector) {
        b->selector = tn_append_node(
            c, &(tn_node){&tn_op_input, TN_I32, .attrs = &(tn_input_attrs){b->reference->graph->inputs.len}});
        b->selector->name = "the layer to quantize";
    }
    tn_int8_layer layer = *planned;
    layer.is_result_quantized = layer.kind != TN_INT8_GEMM;
    b->quantized = (tn_map){0};
    tn_node *quantized = build_layer(c, b, &layer);
    return tn_where(c, tn_map2(c, TN_EQ, b->selector, tn_scalar(c, TN_I32, *number)), quantized, copy);
}

tn_graph *tn_build_selectable_int8(tn_ctx *c, const tn_reference *reference, tn_int8_layers plan, const tn_map *numbers,
                                   tn_map *twins) {
    building b = {reference, twins, .numbers = numbers};
    list_layers(c, &b, plan);
    tn_graph *graph = tn_copy_graph(c, reference->graph, twins, add_selectable_layer, &b);
    TN_ASSERT(c, b.selector);
    TN_PUSH(c, graph->inputs, b.selector);
    return graph;
}
