/* Fourier transforms, and the framing, windows and mel filters that go with them. A signal's last axis has size 1 if
 * the signal is real, or 2 for its real and imaginary parts. */
#ifndef TN_OPS_MATH_FOURIER_H
#define TN_OPS_MATH_FOURIER_H

#include "ops/ops.h"

typedef struct {
    bool inverse;
    /* The signal is real, so the spectrum holds only its first length / 2 + 1 frequencies. */
    bool one_sided;
} tn_transform;

/* The DFT along an axis, which is first truncated or zero-padded to `length`. The cost is proportional to that length
 * times the sum of its prime factors. */
tn_node *tn_fourier(tn_ctx *c, tn_node *x, int axis, tn_expr *length, tn_transform how);
/* Cuts a signal [batch, samples, parts] into frames [batch, frames, length, parts], which start `step` samples apart.
 * Each is multiplied by the window [length], unless that is NULL. */
tn_node *tn_frames(tn_ctx *c, tn_node *signal, tn_expr *length, tn_expr *step, tn_node *window);

/* A Hann, Hamming or Blackman window: terms[0] - terms[1] cos(t) + terms[2] cos(2t). The angle t starts at 0 and
 * reaches 2 pi at the last element, or if `periodic`, one element later. */
tn_node *tn_cosine_window(tn_ctx *c, tn_dtype dtype, tn_expr *size, const double terms[3], bool periodic);

typedef struct {
    tn_expr *bands, *length;                 /* the number of mel bands, and the DFT's length */
    tn_node *sample_rate, *lowest, *highest; /* scalars, in hertz */
} tn_mel_scale;

/* Returns a mel filter bank, [length / 2 + 1, bands]. The filters are triangles whose corners lie on DFT bins. */
tn_node *tn_mel_weights(tn_ctx *c, tn_dtype dtype, tn_mel_scale scale);

#endif
