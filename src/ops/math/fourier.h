/* Fourier transforms. A signal's last axis has size 1 if it is real, or 2 for its real and imaginary parts. */
#ifndef TN_OPS_MATH_FOURIER_H
#define TN_OPS_MATH_FOURIER_H

#include "ops/ops.h"

typedef struct {
    bool inverse;
    /* The spectrum has only its first length / 2 + 1 frequencies, and the signal is real. */
    bool one_sided;
} tn_transform;

/* Along an axis that is first cut, or padded with zeros, to fit the length. It takes that length times the sum of its
 * prime factors in steps. */
tn_node *tn_fourier(tn_ctx *c, tn_node *x, int axis, tn_expr *length, tn_transform how);
/* From [batch, samples, parts], [batch, frames, length, parts]. The window, [length], may be NULL. */
tn_node *tn_frames(tn_ctx *c, tn_node *signal, tn_expr *length, tn_expr *step, tn_node *window);

/* terms[0] - terms[1] cos(t) + terms[2] cos(2t), over a turn that ends on the last element, or if periodic, after it.
 */
tn_node *tn_cosine_window(tn_ctx *c, tn_dtype dtype, tn_expr *size, const double terms[3], bool periodic);

typedef struct {
    tn_expr *bands, *length;                 /* of the mel spectrum, and of the transform */
    tn_node *sample_rate, *lowest, *highest; /* scalars, in hertz */
} tn_mel_scale;

/* [length / 2 + 1, bands]: triangles whose corners are on whole frequencies of the transform. */
tn_node *tn_mel_weights(tn_ctx *c, tn_dtype dtype, tn_mel_scale scale);

#endif
