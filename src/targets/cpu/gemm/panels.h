/* The right side of a product, as panels. */
#ifndef TN_TARGETS_CPU_GEMM_PANELS_H
#define TN_TARGETS_CPU_GEMM_PANELS_H

#include "targets/cpu/gemm/microkernel.h"
#include "targets/cpu/vector.h"

/* The columns of a region at one position on the batch axes. */
typedef struct {
    const tn_cpu_gemm *product;
    tn_exprs position; /* with the region's first column */
    tn_expr *count, *slice;
} tn_columns;

/* A run of vectors within one panel. */
typedef struct {
    tn_expr *start; /* from the region's first column */
    TN_LIST(tn_vector) vectors;
} tn_piece;

/* Emits the loops over the columns, and calls `emit` at compile time for each shape of piece. */
void tn_for_each_piece(tn_ctx *c, const tn_columns *columns,
                       void (*emit)(tn_ctx *, const tn_columns *, tn_piece, void *), void *state);

/* A formula in terms of p->gemm.over, with k counted from the start of a slice. */
tn_expr *tn_in_slice(tn_ctx *c, const tn_cpu_gemm *p, tn_expr *e, tn_expr *slice);
bool tn_can_pack(tn_ctx *c, const tn_gemm *gemm);
/* Sets the product's buffers. `rereads` is whether a region has several tiles of rows. */
void tn_make_panels(tn_ctx *c, tn_cpu_gemm *p, tn_exprs max, bool rereads);
/* Emits what must be done before the columns' panels are read. */
void tn_fill_panels(tn_ctx *c, const tn_columns *columns);
/* Where a column's first element is in p->packed, and how many elements a panel has there. */
tn_expr *tn_packed_index(tn_ctx *c, const tn_columns *columns, tn_expr *start);
int64_t tn_packed_panel_size(tn_ctx *c, const tn_cpu_gemm *p);
/* A piece's vectors, in terms of p->gemm.over. */
tn_exprs tn_read_piece(tn_ctx *c, const tn_columns *columns, tn_piece piece);

#endif
