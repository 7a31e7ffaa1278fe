/* What the templates choose for a kernel, as a few integers. Cost models set them, and a tuner may ask for others.
 * A template takes the nearest that it can, so any values give correct code. */
#ifndef TN_TARGETS_CPU_KNOBS_H
#define TN_TARGETS_CPU_KNOBS_H

#include <math.h>
#include <stdint.h>

typedef enum {
    TN_KNOB_METHOD,       /* a tn_method */
    TN_KNOB_ROWS,         /* rows, pixels or elements in a tile */
    TN_KNOB_COLUMNS,      /* columns or channels in a tile */
    TN_KNOB_VECTORS,      /* across a product's register tile */
    TN_KNOB_PATCH_HEIGHT, /* outputs of one Winograd transform, along each spatial axis but the last */
    TN_KNOB_PATCH_WIDTH,
    TN_KNOB_COUNT
} tn_knob;

typedef enum { TN_METHOD_DIRECT = 1, TN_METHOD_WINOGRAD, TN_METHOD_STRASSEN } tn_method;

/* Where one is 0, the template is free to choose, or has no such choice. */
typedef struct {
    int64_t v[TN_KNOB_COUNT];
} tn_knobs;

/* What to multiply a candidate's cost by, so that the one nearest to what was asked for wins. */
static inline double tn_penalty(const tn_knobs *wanted, tn_knob knob, int64_t value) {
    const double steepness = 100;
    return wanted->v[knob] > 0 ? 1 + steepness * fabs(log2((double)value / (double)wanted->v[knob])) : 1;
}

#endif
