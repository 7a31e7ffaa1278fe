/* The features that TensorFlow's keyword spotters compute from samples. */
#include <math.h>

#include "import/tensorflow/rule.h"
#include "ops/math/fourier.h"
#include "ops/nn/activation.h"

/* From [samples, channels] to [channels, frames, frequencies]. TensorFlow computes both features in float64. */
static tn_node *import_spectrogram(tn_ctx *c, tn_tf_call *op) {
    int64_t size = tn_attr_int_in(c, op->attrs, "window_size", 0, 2, 1 << 24), length = 2;
    tn_expr *stride = tn_index(c, tn_attr_int_in(c, op->attrs, "stride", 0, 1, TN_MAX_DIM));
    while (length < size) length *= 2;
    tn_node *x = tn_cast_node(c, TN_F64, tn_with_rank(c, op->in.v[0], 2, 2, "its input"));
    x = tn_unsqueeze(c, tn_move_axis(c, x, 0, 1), TN_INTS(c, 2));
    tn_node *hann = tn_cosine_window(c, TN_F64, tn_index(c, size), (double[]){0.5, 0.5, 0}, true);
    x = tn_frames(c, x, tn_index(c, size), stride, hann);
    x = tn_fourier(c, x, 2, tn_index(c, length), (tn_transform){.one_sided = true});
    x = tn_squeeze(c, tn_reduce(c, TN_ADD, tn_map2(c, TN_MUL, x, x), TN_INTS(c, 3)), TN_INTS(c, 3));
    return tn_cast_node(c, TN_F32, tn_attr_flag(c, op->attrs, "magnitude_squared", false) ? x : tn_map1(c, TN_SQRT, x));
}

static tn_expr *real(tn_ctx *c, tn_expr *e) { return tn_cast(c, TN_F64, e); }
static tn_expr *number(tn_ctx *c, double value) { return tn_number(c, TN_F64, value); }

static tn_expr *mel(tn_ctx *c, tn_expr *hertz) {
    return tn_mul(c, number(c, 1127), tn_unary(c, TN_LOG1P, tn_div(c, hertz, number(c, 700))));
}

/* [frequencies, bands]: triangles that are evenly spaced in mels. */
static tn_node *filter_bank(tn_ctx *c, tn_tf_call *op, tn_expr *frequencies, int64_t bands) {
    double lowest = tn_attr_float(c, op->attrs, "lower_frequency_limit", 20);
    double highest = tn_attr_float(c, op->attrs, "upper_frequency_limit", 4000);
    if (!(0 <= lowest && lowest < highest))
        tn_fail(c, TN_BAD_MODEL, "its frequency limits are %g and %g, but must rise from 0 or more", lowest, highest);
    tn_expr *rate = real(c, tn_read_scalar(c, tn_as_scalar(c, op->in.v[1], "its sample rate")));
    rate = tn_check(c, rate, tn_lt(c, number(c, 0), rate), "its sample rate must be positive", NULL, NULL);
    tn_compute d = tn_begin_compute(c, TN_EXPRS(c, frequencies, tn_index(c, bands)));
    tn_expr *step = tn_div(c, tn_mul(c, number(c, 0.5), rate), real(c, tn_plus(c, frequencies, -1)));
    tn_expr *bin = real(c, d.at.v[0]), *bottom = mel(c, number(c, lowest));
    tn_expr *spacing = tn_div(c, tn_sub(c, mel(c, number(c, highest)), bottom), number(c, (double)bands + 1));
    tn_expr *place = tn_div(c, tn_sub(c, mel(c, tn_mul(c, bin, step)), bottom), spacing);
    tn_expr *distance = tn_unary(c, TN_ABS, tn_sub(c, place, real(c, tn_plus(c, d.at.v[1], 1))));
    tn_expr *first = tn_unary(c, TN_FLOOR, tn_add(c, number(c, 1.5), tn_div(c, number(c, lowest), step)));
    tn_expr *counts = tn_and(c, tn_le(c, first, bin), tn_lt(c, distance, number(c, 1)));
    d.value = tn_select(c, counts, tn_sub(c, number(c, 1), distance), number(c, 0));
    return tn_compute_node(c, "mel filters", &d);
}

static tn_node *cosine_basis(tn_ctx *c, int64_t bands, int64_t coefficients) {
    tn_compute d = tn_begin_compute(c, TN_EXPRS(c, tn_index(c, bands), tn_index(c, coefficients)));
    tn_expr *turns = tn_mul(c, tn_add(c, real(c, d.at.v[0]), number(c, 0.5)), real(c, d.at.v[1]));
    d.value = tn_mul(c, number(c, sqrt(2 / (double)bands)),
                     tn_unary(c, TN_COS, tn_mul(c, turns, number(c, M_PI / (double)bands))));
    return tn_compute_node(c, "cosine basis", &d);
}

static tn_node *import_mfcc(tn_ctx *c, tn_tf_call *op) {
    int64_t bands = tn_attr_int_in(c, op->attrs, "filterbank_channel_count", 40, 1, 1 << 12);
    int64_t coefficients = tn_attr_int_in(c, op->attrs, "dct_coefficient_count", 13, 1, bands);
    tn_node *x = tn_map1(c, TN_SQRT, tn_cast_node(c, TN_F64, tn_with_rank(c, op->in.v[0], 3, 3, "its input")));
    x = tn_matmul(c, x, filter_bank(c, op, x->shape.v[2], bands));
    x = tn_map1(c, TN_LOG, tn_clip(c, x, tn_scalar(c, TN_F64, 1e-12), NULL));
    return tn_cast_node(c, TN_F32, tn_matmul(c, x, cosine_basis(c, bands, coefficients)));
}

const tn_tf_rule tn_tf_audio_rules[] = {
    {"AudioSpectrogram", 1, 1, import_spectrogram},
    {"Mfcc", 2, 2, import_mfcc},
    {0},
};
