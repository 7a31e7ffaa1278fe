/* Plans which parts of a float graph are to work on int8 values. */
#ifndef TN_PASSES_QUANTIZE_INT8_PLAN_H
#define TN_PASSES_QUANTIZE_INT8_PLAN_H

#include "passes/quantize/budget.h"

/* The largest bias, in units of a GEMM's sum. The terms of the sum take the other half of an int32's range. */
enum { TN_INT8_MAX_BIAS = 1 << 30 };

typedef enum {
    TN_INT8_GEMM,    /* a convolution or matmul with constant weights, and perhaps a bias */
    TN_INT8_SUM,     /* of two tensors */
    TN_INT8_AVERAGE, /* a sum over a window or some axes, times a number */
    TN_INT8_CONCAT,
    TN_INT8_MOVE /* picks among its input's values, so its result has the same scale and zero point */
} tn_int8_kind;

/* How the GEMMs that read a tensor quantize it, if one scale for all of it is too coarse. */
typedef struct {
    /* Each input channel is divided by its factor, and the weights that read it are multiplied by that, as in
     * SmoothQuant (Xiao et al., 2023). NULL for none. */
    const float *factors;
    tn_interval range; /* of the divided tensor */
    bool is_fused;     /* the GEMM that produces the tensor can divide it while it rescales its sums */
    bool is_per_row;   /* each row of a matmul's input has a scale of its own, which is found at run time */
    int64_t row_zero_point;
    const double *row_means; /* of each channel, in steps of its row's scale */
    const char *note;        /* for the report */
} tn_int8_remedy;

/* A run of nodes that becomes one step. Only the last has other readers. */
typedef struct {
    tn_int8_kind kind;
    tn_node *head, *end;
    int uses;                     /* of its result */
    tn_nodes in;                  /* the tensors whose quantized values it reads */
    tn_node *bias;                /* of a GEMM, or NULL */
    double factor;                /* of an average */
    tn_interval bounds;           /* that it clamps its result to */
    const char *reason;           /* why it stays float, if that is for the report to tell */
    const tn_int8_remedy *remedy; /* for a GEMM's input, or NULL */
    bool is_integer;
    bool is_result_quantized; /* otherwise all its readers want floats, and its sums are scaled straight to floats */
    const tn_node *like; /* the tensor whose range it is quantized to: its own result, or a concat that it is part of */
} tn_int8_layer;

typedef TN_LIST(tn_int8_layer *) tn_int8_layers;

/* Returns the layers in the graph's order. `kept` maps the first node of each layer that must stay in float to the
 * reason, and `remedies` maps tensors to their tn_int8_remedy. */
tn_int8_layers tn_plan_int8(tn_ctx *c, tn_graph *graph, const tn_numbers *numbers, const tn_map *kept,
                            const tn_map *remedies);
/* Calibrates the tensors that a plan works on. Keeping more layers in float later never needs any others. */
tn_reference tn_calibrate_int8(tn_ctx *c, const tn_graph *graph, const tn_numbers *numbers, tn_int8_layers plan);

/* Builds the quantized graph, and leaves the float one as it is. `twins` is filled with each float node's counterpart,
 * and `alone` with each layer's result when that layer is computed in floats. */
tn_graph *tn_build_int8(tn_ctx *c, const tn_reference *reference, tn_int8_layers plan, tn_map *twins, tn_map *alone);
/* Builds a float graph with one more input, an int32 that selects the layers to quantize. They are the ones that
 * `numbers` maps to that number. So one compilation is enough to try each of them alone. */
tn_graph *tn_build_selectable_int8(tn_ctx *c, const tn_reference *reference, tn_int8_layers plan, const tn_map *numbers,
                                   tn_map *twins);
/* Implements a tn_quantizer's find_sensitivities (int8_sensitivity.c). */
tn_map tn_find_int8_sensitivities(tn_ctx *c, const tn_reference *reference, tn_int8_layers plan);

/* Two maps from tensors to their tn_int8_remedy, for those that would gain by one (int8_outliers.c). The first only
 * rescales channels, which costs nothing at run time. The second also quantizes rows, and is empty if no tensor gains
 * by that. */
typedef struct {
    tn_map cheap, best;
} tn_int8_remedies;
tn_int8_remedies tn_find_int8_remedies(tn_ctx *c, const tn_reference *reference, tn_int8_layers plan);

/* Returns the channel axis of a GEMM's input or of its result. */
static inline int tn_channel_axis(const tn_node *gemm, const tn_node *tensor) {
    return gemm->op == &tn_op_conv ? 1 : tn_rank(tensor) - 1;
}

#endif
