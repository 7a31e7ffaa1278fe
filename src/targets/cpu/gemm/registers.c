#include "targets/cpu/gemm/registers.h"

enum {
    MAX_ROWS = 8, /* each may need a register for its address */
    MAX_VECTORS = 8
};

/* Two multiply-adds and two loads start each cycle, and a multiply-add takes four. A tile that only just covers that
 * falls behind at every hiccup, and each load takes a little from the rest. */
static double step_cycles(int64_t rows, int64_t vectors) {
    double busiest = fmax((double)(rows * vectors), (double)(rows + vectors)) / 2;
    return fmax(busiest, 4.3) + 0.02 * (double)rows + 0.06 * (double)vectors;
}

/* Known rows are cut into tiles of two heights, one apart, so that no tile is left too short to hide its latency. */
static double panel_cycles(tn_register_tile tile, int64_t rows, int64_t vectors, bool rows_are_known) {
    int64_t tiles = tn_ceil_div(rows, tile.rows), height = rows_are_known ? tn_ceil_div(rows, tiles) : tile.rows;
    int64_t shorter = rows_are_known ? tiles * height - rows : 0;
    return (double)(tiles - shorter) * step_cycles(height, vectors) +
           (double)shorter * step_cycles(height - 1, vectors);
}

double tn_gemm_cycles(tn_register_tile tile, int64_t rows, int64_t columns, bool rows_are_known) {
    int64_t vectors = tn_ceil_div(columns, tile.lanes), panels = vectors / tile.vectors, rest = vectors % tile.vectors;
    return tile.slowness * ((double)panels * panel_cycles(tile, rows, tile.vectors, rows_are_known) +
                            (rest ? panel_cycles(tile, rows, rest, rows_are_known) : 0));
}

double tn_cut_cycles(tn_register_tile tile, tn_box box, int64_t columns) {
    return (double)(box.cuts - 1) * tn_gemm_cycles(tile, box.elements, columns, box.is_even) +
           tn_gemm_cycles(tile, box.last_elements, columns, box.is_even);
}

tn_register_tile tn_choose_register_tile(const tn_machine *machine, tn_dtype dtype, tn_opcode multiply, int64_t rows,
                                         int64_t columns, int64_t divides) {
    /* One register holds the left side. Most processors multiply pairs into another, and add that. */
    int spare = machine->registers - (multiply == TN_DOT2 ? 2 : 1);
    tn_register_tile best = {0};
    double least = INFINITY;
    for (int vectors = 1, lanes = tn_lanes(machine, dtype); vectors <= MAX_VECTORS; vectors++) {
        /* One row needs no registers for the right side, as it uses each vector once. */
        int height = rows == 1 ? 1 : (int)tn_imin((spare - vectors) / vectors, MAX_ROWS);
        if (height < 1 || divides % ((int64_t)vectors * lanes) || (int64_t)(vectors - 1) * lanes >= columns) continue;
        tn_register_tile tile = {height, vectors, lanes, multiply == TN_DOT2 ? 1.3 : 1};
        double cycles =
            tn_gemm_cycles(tile, rows, columns, true) * tn_penalty(&machine->knobs, TN_KNOB_VECTORS, vectors);
        if (cycles < least) least = cycles, best = tile;
    }
    return best;
}
