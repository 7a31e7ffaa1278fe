/* A matrix's tiles in shared memory: the copies that fill them, and the loads of a warp's fragments from them. */
#ifndef TN_TARGETS_GPU_MMA_TILES_H
#define TN_TARGETS_GPU_MMA_TILES_H

#include "targets/gpu/mma/plan.h"

/* A ring of tiles, one for each stage. A tile is a number of lines, whose chunks are swizzled. */
typedef struct {
    const tn_mma_matrix *matrix;
    tn_mma_staging staging;
    tn_buffer *words;
} tn_mma_ring;

tn_mma_ring tn_new_mma_ring(tn_ctx *c, const tn_mma_plan *plan, const tn_mma_matrix *m);
/* Returns the index of the word that holds a byte of a line, in the tile of the main loop's nth step. */
tn_expr *tn_ring_index(tn_ctx *c, const tn_mma_ring *ring, tn_expr *step, tn_expr *line, tn_expr *byte);

/* Loads a lane's part of one slice of a warp's tile, as the operand of an instruction. The tile has `count` items from
 * `first` on. The words are listed by the instructions' items, then by their k, and then as each takes them. */
typedef struct {
    const tn_mma_info *mma;
    tn_expr *lane, *first;
    int count;
    bool has_load_matrices;
} tn_mma_reader;
tn_exprs tn_load_fragments(tn_ctx *c, const tn_mma_ring *ring, tn_mma_reader reader, tn_expr *step, int slice);

/* ---- copies.c */

/* One of the pieces that a thread copies in each step. */
typedef struct {
    tn_expr *line, *byte; /* in the tile */
    tn_expr *k;           /* within the step */
    /* These two are formulas of the matrix's k. For a plain copy, `value` is only the part of the index that varies. */
    tn_expr *value;
    tn_expr *inside;
    tn_expr *base, *taps; /* the rest of that index, and a bit for each tap that is not padding */
} tn_mma_piece;

typedef struct {
    tn_mma_ring ring;
    TN_LIST(tn_mma_piece) pieces;
    tn_expr *takes_part; /* A small tile has too few pieces for all the threads. */
    tn_exprs held;       /* the words on their way through registers */
} tn_mma_copier;

/* Which step of a block's main loop to copy. */
typedef struct {
    tn_expr *nth;      /* among the block's own, which chooses the tile */
    tn_expr *position; /* among all those of k */
    tn_expr *exists;   /* If false, nothing is read. */
} tn_mma_step;

/* Computes all that stays the same from step to step. `item_of` gives the matrix's item for each of the tile's, in
 * terms of the variable `within`. */
tn_mma_copier tn_begin_copies(tn_ctx *c, tn_mma_ring ring, tn_grid grid, tn_expr *within, tn_expr *item_of);
/* Starts the nth of `shares` equal shares of a step's copies. Those through registers all start with the first. */
void tn_start_copies(tn_ctx *c, tn_mma_copier *copier, tn_mma_step step, int nth, int shares);
/* Stores what went through registers. */
void tn_finish_copies(tn_ctx *c, const tn_mma_copier *copier, tn_expr *nth_step);

#endif
