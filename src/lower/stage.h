/* What a kernel must compute, with the graph left behind: everything is a formula over buffers. */
#ifndef TN_LOWER_STAGE_H
#define TN_LOWER_STAGE_H

#include "ir/graph/graph.h"

/* Input readers, an anchor, an epilogue and a store map. */
typedef struct tn_stage {
    const tn_node *anchor; /* or NULL */
    tn_source *in;         /* the anchor's inputs */
    tn_expr *accumulator;  /* a variable that stands for the anchor's element in the epilogue */
    /* The stored value at each position. With an anchor it has no folds; without one it may. */
    tn_compute epilogue;
    tn_source out;
    /* Computes in[0], a tile at a time. Its own `out` is left for the kernel to choose. */
    struct tn_stage *producer;
} tn_stage;

/* How a target turns a stage into kernels, which run in turn. It may name a method in a kernel's info.kind. */
typedef struct tn_backend {
    tn_functions (*build)(tn_ctx *c, const struct tn_backend *backend, const tn_stage *stage);
    const void *settings;
    bool repeats_kernels; /* see repeats.h. No pass may then rewrite or study the kernels' bodies */
} tn_backend;

/* The plainest loops, with no threads or vectors. Stages must have no feeders. */
extern const tn_backend tn_plain_backend;

/* Whether its anchor is written as loops, and not as a formula. */
static inline bool tn_has_own_loops(const tn_stage *stage) { return stage->anchor && stage->anchor->op->emit; }
tn_stage tn_copy_stage(tn_ctx *c, tn_exprs shape, tn_source from, tn_source to);
/* The anchor's definition and the epilogue as one formula. */
tn_compute tn_stage_compute(tn_ctx *c, const tn_stage *stage);

/* flatten.c: the same stage, with no anchor, and with as few and as long axes as it can have. */
tn_stage tn_flatten_stage(tn_ctx *c, const tn_stage *stage);
/* Tries to make one loop of two that are nested, `outer` and the next. It does if that adds no division to any of the
 * expressions, and then rewrites all three lists. */
bool tn_merge_loops(tn_ctx *c, tn_exprs *vars, tn_exprs *extents, int outer, tn_exprs *exprs);

/* How many of a nest's outer loops must stay loops, if at most so many turns of the inner ones are written out. */
int tn_count_rolled(tn_exprs extents, int64_t max_unrolled);

/* Ends the function being written, as a stage's only kernel. */
tn_functions tn_only_kernel(tn_ctx *c);
/* Whether a formula can be computed at compile time. */
bool tn_reads_only_weights(tn_ctx *c, tn_expr *e);
/* Computes it, unless that has been done, and gives the buffer. */
tn_buffer *tn_precompute(tn_ctx *c, const tn_compute *compute);
/* total (combine) value, as one instruction where that is what it comes to. */
tn_expr *tn_accumulate(tn_ctx *c, tn_opcode combine, tn_expr *total, tn_expr *value);

/* What a size is likely to be, for choosing between ways to compute. Symbols are taken to be of a middling size. */
int64_t tn_estimate_size(tn_ctx *c, tn_expr *size);
/* A tensor's axes from the outermost in memory to the innermost; row-major if it is not in memory. */
tn_ints tn_memory_order(tn_ctx *c, tn_source source);

#endif
