/* Toom and Cook's way to convolve along one axis with few multiplications, which Winograd nested.
 *
 * The taps and the inputs are taken as polynomials, and evaluated at a few points; the values are multiplied; and the
 * outputs are interpolated from the products. The points are pairs of opposites, which share most of the arithmetic,
 * then infinity, and then zero if their number is even. */
#ifndef TN_TARGETS_CPU_TRANSFORMS_TOOM_H
#define TN_TARGETS_CPU_TRANSFORMS_TOOM_H

#include "ir/loop/loop.h"

/* With more points, rounding errors grow quickly, and integers outgrow 16 bits. */
enum { TN_MAX_POINTS = 8, TN_MAX_INTEGER_POINTS = 6 };

typedef struct {
    int outputs, taps, points;
    int pairs;
    const double *magnitudes; /* of each pair */
    /* Integers cannot be divided on the way, so the outputs come out this many times too large. 1 for floats. */
    int64_t scale;
} tn_toom;

tn_toom tn_make_toom(int outputs, int taps, bool is_integer);
/* What a tap counts for in the weight at a point. */
double tn_toom_weight(const tn_toom *t, int point, int tap);
/* The most that a transformed input, or weight, can be as a multiple of the largest that went in. */
double tn_toom_input_growth(const tn_toom *t);
double tn_toom_weight_growth(const tn_toom *t);

/* These emit the transforms of vectors: `points` inputs to as many values, and as many products to `outputs`. */
tn_exprs tn_toom_inputs(tn_ctx *c, const tn_toom *t, tn_exprs inputs);
tn_exprs tn_toom_outputs(tn_ctx *c, const tn_toom *t, tn_exprs products);

#endif
