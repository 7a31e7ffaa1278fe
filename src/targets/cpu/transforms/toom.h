/* The one-dimensional Toom-Cook algorithm F(outputs, taps), which Winograd's convolution nests over several axes.
 *
 * The taps and the inputs are treated as polynomials and evaluated at a few points. The values are multiplied point by
 * point, and the outputs are interpolated from the results. The points are pairs +a and -a, which share most of their
 * arithmetic, then infinity, and then zero if the number of points is even. */
#ifndef TN_TARGETS_CPU_TRANSFORMS_TOOM_H
#define TN_TARGETS_CPU_TRANSFORMS_TOOM_H

#include "ir/loop/loop.h"

/* With more points than these, float rounding errors grow quickly, and transformed integers overflow 16 bits. */
enum { TN_MAX_POINTS = 8, TN_MAX_INTEGER_POINTS = 6 };

typedef struct {
    int outputs, taps, points;
    int pairs;
    const double *magnitudes; /* `a`, for each pair of points +a and -a */
    /* Integer transforms cannot divide, so their outputs come out multiplied by this. It is 1 for floats. */
    int64_t scale;
} tn_toom;

tn_toom tn_make_toom(int outputs, int taps, bool is_integer);
/* Returns an element of the weight transform matrix G. */
double tn_toom_weight(const tn_toom *t, int point, int tap);
/* These bound the magnitude of a transformed input, or weight, as a multiple of the largest original one. */
double tn_toom_input_growth(const tn_toom *t);
double tn_toom_weight_growth(const tn_toom *t);

/* These emit the input transform B^T, from `points` vectors to as many, and the output transform A^T, from `points`
 * vectors to `outputs`. */
tn_exprs tn_toom_inputs(tn_ctx *c, const tn_toom *t, tn_exprs inputs);
tn_exprs tn_toom_outputs(tn_ctx *c, const tn_toom *t, tn_exprs products);

#endif
