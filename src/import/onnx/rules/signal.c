/* Fourier transforms, and their windows. */
#include "import/onnx/rule.h"
#include "ops/math/fourier.h"
#include "runtime/manifest.h"

static tn_expr *read_size(tn_ctx *c, tn_node *size, int64_t least, const char *noun) {
    return tn_indices_of(c, tn_as_scalar(c, size, noun), least, TN_MAX_DIM, noun).v[0];
}

static void require_real(tn_ctx *c, const tn_node *x) {
    tn_same_dim(c, x->shape.v[tn_rank(x) - 1], tn_index(c, 1),
                "'onesided' needs a real input, whose last axis has size 1, not {0}; set it to 0");
}

static int read_axis(tn_ctx *c, tn_onnx_call *op, int rank) {
    if (op->opset < 20) return tn_attr_axis(c, op->attrs, "axis", 1, rank);
    if (!op->in.v[2]) return rank - 2;
    return tn_axis(c, tn_onnx_known_ints(c, op, tn_as_scalar(c, op->in.v[2], "its axis"), "its axis").v[0], rank);
}

static tn_node *import_dft(tn_ctx *c, tn_onnx_call *op) {
    tn_node *x = tn_with_rank(c, op->in.v[0], 2, TN_MAX_RANK, "its input");
    int axis = read_axis(c, op, tn_rank(x));
    tn_transform how = {tn_attr_flag(c, op->attrs, "inverse", false), tn_attr_flag(c, op->attrs, "onesided", false)};
    if (how.one_sided && !how.inverse) require_real(c, x);
    tn_expr *length =
        how.one_sided && how.inverse ? tn_times(c, tn_plus(c, x->shape.v[axis], -1), 2) : x->shape.v[axis];
    return tn_fourier(c, x, axis, op->in.v[1] ? read_size(c, op->in.v[1], 1, "dft_length") : length, how);
}

/* PyTorch exports a real signal with no axis for its real and imaginary parts, which ONNX Runtime accepts. */
static tn_node *import_stft(tn_ctx *c, tn_onnx_call *op) {
    tn_node *signal = tn_as_reals(c, tn_with_rank(c, op->in.v[0], 2, 3, "its signal"), "its signal");
    if (tn_rank(signal) == 2)
        signal = tn_reshape(c, signal, tn_exprs_join(c, signal->shape, TN_EXPRS(c, tn_index(c, 1))));
    tn_node *window =
        op->in.v[2] ? tn_as_reals(c, tn_with_rank(c, op->in.v[2], 1, 1, "its window"), "its window") : NULL;
    tn_expr *length = window ? window->shape.v[0] : signal->shape.v[1];
    if (op->in.v[3]) {
        tn_expr *given = read_size(c, op->in.v[3], 1, "frame_length");
        length =
            window ? tn_same_dim(c, given, length, "its frame_length is {0}, but its window has {1} samples") : given;
    }
    tn_node *frames = tn_frames(c, signal, length, read_size(c, op->in.v[1], 1, "frame_step"), window);
    tn_transform how = {.one_sided = tn_attr_flag(c, op->attrs, "onesided", true)};
    if (how.one_sided) require_real(c, signal);
    return tn_cast_node(c, op->in.v[0]->dtype, tn_fourier(c, frames, 2, length, how));
}

enum { HANN, HAMMING, BLACKMAN };

static tn_node *import_window(tn_ctx *c, tn_onnx_call *op) {
    double terms[][3] = {[HANN] = {0.5, 0.5}, [HAMMING] = {25.0 / 46, 21.0 / 46}, [BLACKMAN] = {0.42, 0.5, 0.08}};
    if (op->variant == HAMMING && op->opset >= 29) {
        terms[HAMMING][0] = tn_attr_float(c, op->attrs, "alpha", 0.54);
        terms[HAMMING][1] = tn_attr_float(c, op->attrs, "beta", 0.46);
    }
    tn_dtype dtype = tn_onnx_type(c, op, "output_datatype", TN_F32);
    /* An integer type truncates, so the peak must first be rounded to exactly 1. */
    tn_node *window = tn_cosine_window(c, tn_is_float(dtype) ? dtype : TN_F32, read_size(c, op->in.v[0], 0, "its size"),
                                       terms[op->variant], tn_attr_flag(c, op->attrs, "periodic", true));
    return tn_cast_node(c, dtype, window);
}

static tn_node *import_mel_weight_matrix(tn_ctx *c, tn_onnx_call *op) {
    tn_mel_scale scale = {read_size(c, op->in.v[0], 0, "num_mel_bins"), read_size(c, op->in.v[1], 0, "dft_length")};
    scale.sample_rate = tn_as_scalar(c, op->in.v[2], "sample_rate");
    scale.lowest = tn_as_scalar(c, op->in.v[3], "lower_edge_hertz");
    scale.highest = tn_as_scalar(c, op->in.v[4], "upper_edge_hertz");
    return tn_mel_weights(c, tn_onnx_type(c, op, "output_datatype", TN_F32), scale);
}

const tn_onnx_rule tn_onnx_signal_rules[] = {
    {"BlackmanWindow", 17, TN_NOW, 1, 1, 1, import_window, BLACKMAN},
    {"DFT", 17, 19, 1, 2, 1, import_dft},
    {"DFT", 20, TN_NOW, 1, 3, 1, import_dft},
    {"HammingWindow", 17, TN_NOW, 1, 1, 1, import_window, HAMMING},
    {"HannWindow", 17, TN_NOW, 1, 1, 1, import_window, HANN},
    {"MelWeightMatrix", 17, TN_NOW, 5, 5, 1, import_mel_weight_matrix},
    {"STFT", 17, TN_NOW, 2, 4, 1, import_stft},
    {0},
};
