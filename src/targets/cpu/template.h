/* The contract between the tile loop and the templates.
 *
 * A kernel is a loop over tiles of its last stage's result, shared among the threads. A template emits code for one
 * such region. If it reads its first input through a window, it says which region of that it needs; the tile loop then
 * has that region put in the thread's scratch, padding and all, by a copy or by the stage that feeds it. */
#ifndef TN_TARGETS_CPU_TEMPLATE_H
#define TN_TARGETS_CPU_TEMPLATE_H

#include "targets/cpu/backend.h"

/* A box in a tensor. `max` bounds `count`, and is in terms of symbols alone. */
typedef struct {
    tn_exprs first, count, max;
} tn_region;

typedef struct {
    tn_exprs size;
    tn_ints order; /* the axes, from the one whose tile changes least often */
    /* Where this axis does not divide evenly, its last tile gets code of its own, so that its count is a constant. */
    int exact_axis;
    double cycles;  /* of the whole kernel, roughly. INFINITY if the template has no way to do it after all */
    tn_knobs knobs; /* that it chose. The rest of the template finds them in the machine */
} tn_tiling;

typedef struct {
    bool (*accepts)(tn_ctx *c, const tn_stage *stage);
    tn_tiling (*tile)(tn_ctx *c, const tn_machine *machine, const tn_stage *stage);
    /* The order of axes that it wants its first input in, in scratch; empty to read it where it is. May be NULL. */
    tn_ints (*staging)(tn_ctx *c, const tn_stage *stage);
    /* Chooses its parameters and packs its weights, once, for regions of at most this size. May be NULL. */
    void *(*prepare)(tn_ctx *c, const tn_machine *machine, const tn_stage *stage, tn_exprs max);
    void (*emit)(tn_ctx *c, const tn_machine *machine, const tn_stage *stage, void *prepared, tn_region region);
    /* The region to stage, if it is larger than the anchor's window needs. May be NULL. */
    tn_region (*needs)(tn_ctx *c, void *prepared, tn_region region);
    /* Emits work on the input that serves every tile until one needs another region of it. May be NULL. */
    void (*input_transform)(tn_ctx *c, const tn_stage *stage, void *prepared, tn_region region);
    const char *method; /* for people, if it is not the plain one */
} tn_template;

extern const tn_template tn_contraction_template, tn_winograd_template, tn_strassen_template;
extern const tn_template tn_window_template, tn_attention_template;
/* It accepts every stage that is a formula. */
extern const tn_template tn_map_template;

/* map.c: emits any compute over a region, which must hold whole rows of its folds. */
void tn_emit_map(tn_ctx *c, const tn_machine *machine, const tn_compute *compute, tn_source out, tn_region region);

/* window_tiles.c */
tn_tiling tn_tile_window(tn_ctx *c, const tn_machine *machine, const tn_stage *stage);

/* tiling.c */

/* Whether a tensor is too large to be found in a cache of this size. Scratch never is. */
bool tn_outgrows_cache(tn_ctx *c, int64_t cache_bytes, const tn_buffer *buffer);

/* The region of its input, padding included, that a convolution or a pool reads for a region of its result. */
tn_region tn_window_needs(tn_ctx *c, const tn_node *anchor, tn_region region);
bool tn_has_padding(const tn_window *window);

/* One way to cut some axes into tiles. */
typedef struct {
    tn_ints size; /* of every axis; 1 for those that were not asked about */
    int64_t elements, tiles;
    int64_t last_elements; /* in the last tile along the axis that is cut */
    int64_t cuts;          /* tiles along that axis */
    bool is_even;          /* all tiles are known to be the same size */
} tn_box;
typedef TN_LIST(tn_box) tn_boxes;

/* The boxes that hold the inner axes whole and part of one more. The innermost is listed last, and held to `widest`. */
tn_boxes tn_candidate_boxes(tn_ctx *c, tn_exprs shape, tn_ints axes, int64_t widest);
/* How many elements of each input channel a window reads for a box of its result. */
int64_t tn_window_span(const tn_window *window, tn_ints size);
/* How much longer than an even share the slowest thread takes, over the thread counts that are likely. */
double tn_imbalance(int64_t tiles);

/* How much of what goes round and round in L2 is gone when it is next wanted. That starts well before L2 is full, as
 * other data streams through, and another thread may share the core. */
double tn_miss_share(const tn_machine *machine, double bytes);
/* The cycles lost to weights that come from memory once, and from L3 for each further box if L2 cannot keep them. */
double tn_weight_cycles(const tn_machine *machine, double bytes, int64_t boxes, double cycles_per_box);
/* The best tiling so far, in a search that heeds the knobs. */
typedef struct {
    tn_tiling tiling;
    double score;
} tn_search;
tn_search tn_begin_search(tn_ints order, int exact_axis);
/* Says whether a candidate is the new best, in which case the caller sets its size. */
bool tn_improves(const tn_machine *machine, tn_search *search, double cycles, tn_knobs knobs);

static inline int tn_lanes(const tn_machine *machine, tn_dtype dtype) {
    return machine->vector_bytes / tn_dtypes[dtype].bytes;
}

#endif
