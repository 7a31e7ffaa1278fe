/* Turning scalar formulas into vector code. A template writes a formula at `position`, which stands for all the lanes'
 * positions at once, and this works out which loads are contiguous, which are shared and which must be gathered. */
#ifndef TN_TARGETS_CPU_VECTOR_H
#define TN_TARGETS_CPU_VECTOR_H

#include "lower/stage.h"

typedef struct {
    int lanes;
    tn_expr *count;            /* how many lanes are in use, at least 1; NULL for all */
    tn_expr *lane;             /* a variable that stands for each lane's number */
    tn_expr *position;         /* start + lane */
    tn_exprs scalars, vectors; /* variables in the formulas, and the vectors that they stand for */
} tn_vector;

tn_vector tn_vector_at(tn_ctx *c, int lanes, tn_expr *start, tn_expr *count);
void tn_vector_bind(tn_ctx *c, tn_vector *v, tn_expr *scalar, tn_expr *vector);

/* The lanes that are not in use touch no memory, and their values mean nothing. */
tn_expr *tn_vectorize(tn_ctx *c, const tn_vector *v, tn_expr *e);
/* Emits a store of a vector. `place` is a scalar load, as from tn_at. */
void tn_store_vector(tn_ctx *c, const tn_vector *v, tn_expr *place, tn_expr *value);
/* The vector, with `filler` in the lanes that are not in use. */
tn_expr *tn_fill_unused(tn_ctx *c, const tn_vector *v, tn_expr *vector, tn_expr *filler);
/* Emits the reduction of a vector's lanes to a scalar. */
tn_expr *tn_reduce_lanes(tn_ctx *c, tn_opcode combine, tn_expr *vector);

/* Cuts a range into strips. The body of this loop runs at most twice, at compile time: once inside the loop that it
 * emits over the full strips, and once for the rest.
 *
 *     for (tn_strips s = tn_strips_of(c, extent, 8); tn_next_strip(c, &s);) ... s.start, s.count ...
 */
typedef struct {
    tn_expr *start;
    tn_expr *count; /* NULL in a full strip */
    tn_expr *full, *rest;
    int width, phase;
    bool is_open;
} tn_strips;

tn_strips tn_strips_of(tn_ctx *c, tn_expr *extent, int width);
bool tn_next_strip(tn_ctx *c, tn_strips *s);

#endif
