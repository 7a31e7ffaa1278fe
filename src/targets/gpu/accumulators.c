/* A thread's accumulators in a GEMM, and the multiply-adds on them, with ordinary instructions or tensor cores. */
#include "targets/gpu/tile.h"

/* The fragment layout of mma.m16n8k8 divides a warp into 8 groups of 4 lanes (PTX's groupID and threadID_in_group).
 * Group g holds rows g and g + 8 of A and of the accumulators, and column g of B. Lane t of a group holds element t of
 * k, and columns 2t and 2t + 1 of the accumulators. */
enum { GROUP_LANES = 4 };

static void add_accumulator(tn_ctx *c, tn_gpu_accumulators *t, tn_dtype dtype, tn_expr *row, tn_expr *column) {
    TN_PUSH(c, t->sums, tn_variable(c, "sum", tn_int(c, dtype, 0)));
    TN_PUSH(c, t->at[TN_ROWS], tn_add(c, t->first[TN_ROWS], row));
    TN_PUSH(c, t->at[TN_COLUMNS], tn_add(c, t->first[TN_COLUMNS], column));
}

static tn_exprs group_and_lane(tn_ctx *c, tn_expr *lane) {
    return tn_unflatten(c, tn_exprs_from_ints(c, TN_INTS(c, TN_WARP / GROUP_LANES, GROUP_LANES)), lane);
}

static void begin_mma_accumulators(tn_ctx *c, tn_gpu_accumulators *t) {
    tn_exprs lane = group_and_lane(c, t->lane);
    for (int row = 0; row < t->tile.subtile[TN_ROWS]; row += TN_MMA_ROWS)
        for (int column = 0; column < t->tile.subtile[TN_COLUMNS]; column += TN_MMA_COLUMNS)
            for (int i = 0; i < 4; i++)
                add_accumulator(c, t, TN_F32, tn_plus(c, lane.v[0], row + i / 2 * TN_MMA_ROWS / 2),
                                tn_plus(c, tn_times(c, lane.v[1], 2), column + i % 2));
}

tn_gpu_accumulators tn_begin_accumulators(tn_ctx *c, tn_gpu_tile tile, tn_expr *thread, tn_dtype dtype) {
    tn_ints thread_counts =
        TN_INTS(c, tile.slices, tile.size[TN_ROWS] / tile.subtile[TN_ROWS],
                tile.size[TN_COLUMNS] / tile.subtile[TN_COLUMNS], tile.uses_tensor_cores ? TN_WARP : 1);
    tn_exprs thread_index = tn_let_position(c, tn_exprs_from_ints(c, thread_counts), thread);
    tn_gpu_accumulators t = {tile, thread_index.v[0], thread_index.v[3]};
    for (int side = 0; side < TN_SIDES; side++)
        t.first[side] = tn_times(c, thread_index.v[1 + side], tile.subtile[side]);
    if (tile.uses_tensor_cores) begin_mma_accumulators(c, &t);
    for (int i = 0; i < tile.subtile[TN_ROWS] * tile.subtile[TN_COLUMNS] && !tile.uses_tensor_cores; i++)
        add_accumulator(c, &t, dtype, tn_index(c, i / tile.subtile[TN_COLUMNS]),
                        tn_index(c, i % tile.subtile[TN_COLUMNS]));
    return t;
}

/* Loads this thread's fragment of one operand at k: its whole subtile, or with tensor cores every eighth element. */
static tn_exprs load_fragment(tn_ctx *c, const tn_gpu_accumulators *t, tn_buffer *operand, int side, tn_expr *k) {
    tn_exprs lane = group_and_lane(c, t->lane), elements = {0};
    tn_expr *first = tn_add(c, tn_times(c, tn_add(c, k, lane.v[1]), tn_tile_stride(t->tile, side)),
                            tn_add(c, t->first[side], lane.v[0]));
    for (int i = 0; i < t->tile.subtile[side]; i += t->tile.uses_tensor_cores ? TN_WARP / GROUP_LANES : 1)
        TN_PUSH(c, elements, tn_let(c, side == TN_ROWS ? "a" : "b", tn_load(c, operand, tn_plus(c, first, i))));
    return elements;
}

static void multiply_in_registers(tn_ctx *c, tn_exprs sums, tn_exprs a, tn_exprs b, tn_opcode multiply) {
    tn_expr **sum = sums.v;
    TN_EACH (left, a)
        TN_EACH (right, b) {
            tn_assign(c, *sum, tn_accumulate(c, TN_ADD, *sum, tn_multiply(c, multiply, left, right)));
            sum++;
        }
}

static void multiply_with_mma(tn_ctx *c, tn_exprs sums, tn_exprs a, tn_exprs b) {
    for (int row = 0, first = 0; row < a.len; row += 2)
        TN_EACH (right, b) {
            tn_exprs inputs = TN_EXPRS(c, a.v[row], a.v[row + 1], right);
            tn_emit(c, (tn_stmt){TN_STMT_MMA,
                                 .shape = tn_exprs_join(c, tn_exprs_slice(c, sums, first, first + 4), inputs)});
            first += 4;
        }
}

void tn_accumulate_tile(tn_ctx *c, const tn_gpu_accumulators *t, tn_buffer *const operands[TN_SIDES],
                        tn_opcode multiply) {
    int slice_depth = t->tile.depth / t->tile.slices, step = t->tile.uses_tensor_cores ? TN_MMA_DEPTH : 1;
    tn_expr *k = tn_add(c, tn_times(c, t->slice, slice_depth),
                        tn_times(c, tn_for(c, "k", tn_index(c, slice_depth / step)), step));
    tn_exprs a = load_fragment(c, t, operands[TN_ROWS], TN_ROWS, k),
             b = load_fragment(c, t, operands[TN_COLUMNS], TN_COLUMNS, k);
    if (t->tile.uses_tensor_cores) multiply_with_mma(c, t->sums, a, b);
    else multiply_in_registers(c, t->sums, a, b, multiply);
    tn_end(c);
}
