/* The shape of a product's register tile, and what it costs. */
#ifndef TN_TARGETS_CPU_GEMM_REGISTERS_H
#define TN_TARGETS_CPU_GEMM_REGISTERS_H

#include "targets/cpu/template.h"

typedef struct {
    int rows, vectors, lanes;
    double slowness; /* of its multiply-add, beside that of floats */
} tn_register_tile;

static inline int tn_tile_width(tn_register_tile tile) { return tile.vectors * tile.lanes; }

/* The best for a product of this size. If `divides` is not 0, the tile's width divides it. */
tn_register_tile tn_choose_register_tile(const tn_machine *machine, tn_dtype dtype, tn_opcode multiply, int64_t rows,
                                         int64_t columns, int64_t divides);
/* What one step of k takes over so many rows and columns. Rows that are not known at compile time waste more. */
double tn_gemm_cycles(tn_register_tile tile, int64_t rows, int64_t columns, bool rows_are_known);
/* The same, over all the boxes that lie along the axis that is cut. */
double tn_cut_cycles(tn_register_tile tile, tn_box box, int64_t columns);

#endif
