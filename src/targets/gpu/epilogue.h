/* The epilogue of a thread that holds many accumulators. Repeating a long epilogue for each of them would make most of
 * a kernel's code, and most of the time to build it, so such an epilogue becomes a loop. */
#ifndef TN_TARGETS_GPU_EPILOGUE_H
#define TN_TARGETS_GPU_EPILOGUE_H

#include "lower/stage.h"

/* Where a thread's accumulators belong. They come in runs of equal length, which are stored as vectors if they can be.
 */
typedef struct {
    tn_expr *run, *lane; /* counters from tn_new_position, for the run and for the element within it */
    tn_exprs position;   /* in terms of those. It must be within the result even where the thread stores nothing */
    tn_expr *is_stored;  /* in terms of `run` */
} tn_result_runs;

/* The accumulators are mutable variables, and this may change them. */
void tn_put_runs(tn_ctx *c, const tn_stage *stage, tn_result_runs runs, tn_exprs accumulators);

#endif
