#include "kernels/gpu/tile.h"

#include <math.h>

/* A tensor core multiplies 16 rows by 8 columns over 4 pairs of k. A warp's 32 lanes are 8 quads: each quad has a row
 * of every 8 and a column of B, and each lane in it a k, and two neighbouring columns of the sums. */
enum { WARP = 32, QUAD = 4, CORE_ROWS = 16, CORE_COLUMNS = 8, CORE_DEPTH = 4 };

static int64_t tile_bytes(tn_gpu_tile t, int element_bytes) {
    int64_t partial = t.slices > 1 ? (int64_t)t.slices * t.size[TN_ROWS] * t.size[TN_COLUMNS] : 0;
    return element_bytes * (t.depth * (tn_tile_stride(t, TN_ROWS) + tn_tile_stride(t, TN_COLUMNS)) + partial);
}

/* In cycles. A step waits for memory unless a unit has other groups to run meanwhile. */
static double estimate(const tn_gpu_limits *gpu, tn_product_sizes p, tn_gpu_tile t) {
    const double lanes = 128, latency = 500, per_load = 10, per_shared_load = 2;
    enum { RESIDENT = 4 };
    double rows = t.size[TN_ROWS], columns = t.size[TN_COLUMNS];
    double each = 1 + per_shared_load * (1.0 / t.part[TN_ROWS] + 1.0 / t.part[TN_COLUMNS]);
    double work =
        t.depth * (rows * columns * each / (t.uses_tensor_cores ? 4 : 1) + (rows + columns) * per_load) / lanes;
    double groups =
        (double)p.batches * ceil((double)p.size[TN_ROWS] / rows) * ceil((double)p.size[TN_COLUMNS] / columns);
    double step = fmax(ceil(groups / gpu->units) * work, ceil(groups / gpu->units / RESIDENT) * (latency + work / 2));
    return step * (ceil((double)p.depth / t.depth) + 1 + (t.slices > 1));
}

static bool fits(const tn_gpu_limits *gpu, tn_product_sizes p, tn_gpu_tile t) {
    enum { MOST_SLICES = 8, MOST_LOADS = 16 /* which each wait in a register */ };
    int rows = t.size[TN_ROWS], columns = t.size[TN_COLUMNS], loads = t.depth * (rows + columns) / gpu->group_size;
    return rows >= t.part[TN_ROWS] && columns >= t.part[TN_COLUMNS] && t.slices >= 1 && t.slices <= MOST_SLICES &&
           t.depth >= t.slices * CORE_DEPTH && t.depth * tn_imin(rows, columns) >= gpu->group_size &&
           loads * p.element_bytes <= MOST_LOADS * 4 && tile_bytes(t, p.element_bytes) <= gpu->shared_bytes;
}

tn_gpu_tile tn_choose_gpu_tile(const tn_gpu_limits *gpu, tn_product_sizes product) {
    static const int parts[2][3][TN_SIDES] = {{{2, 2}, {4, 4}, {8, 4}}, {{16, 16}, {32, 16}, {32, 32}}};
    enum { SMALLEST = 8, LARGEST = 128, DEEPEST = 64 };
    int workers = gpu->group_size / (product.uses_tensor_cores ? WARP : 1);
    tn_gpu_tile best = {0};
    double least = INFINITY;
    for (int i = 0; i < TN_COUNT(parts[0]); i++)
        for (int rows = SMALLEST; rows <= LARGEST; rows *= 2)
            for (int columns = SMALLEST; columns <= LARGEST; columns *= 2)
                for (int depth = SMALLEST; depth <= DEEPEST; depth *= 2) {
                    const int *part = parts[product.uses_tensor_cores][i];
                    int slices = workers * part[TN_ROWS] * part[TN_COLUMNS] / (rows * columns);
                    tn_gpu_tile t = {{rows, columns}, {part[0], part[1]}, depth, slices, product.uses_tensor_cores};
                    double cycles = fits(gpu, product, t) ? estimate(gpu, product, t) : INFINITY;
                    if (cycles < least) least = cycles, best = t;
                }
    return best;
}

static void add_sum(tn_ctx *c, tn_tile_sums *t, tn_dtype dtype, tn_expr *row, tn_expr *column) {
    TN_PUSH(c, t->sums, tn_variable(c, "sum", tn_int(c, dtype, 0)));
    TN_PUSH(c, t->at[TN_ROWS], tn_add(c, t->first[TN_ROWS], row));
    TN_PUSH(c, t->at[TN_COLUMNS], tn_add(c, t->first[TN_COLUMNS], column));
}

static tn_exprs quad_and_member(tn_ctx *c, tn_expr *lane) {
    return tn_unflatten(c, tn_exprs_from_ints(c, TN_INTS(c, WARP / QUAD, QUAD)), lane);
}

static void begin_core_sums(tn_ctx *c, tn_tile_sums *t) {
    tn_exprs lane = quad_and_member(c, t->lane);
    for (int row = 0; row < t->tile.part[TN_ROWS]; row += CORE_ROWS)
        for (int column = 0; column < t->tile.part[TN_COLUMNS]; column += CORE_COLUMNS)
            for (int i = 0; i < 4; i++)
                add_sum(c, t, TN_F32, tn_plus(c, lane.v[0], row + i / 2 * CORE_ROWS / 2),
                        tn_plus(c, tn_times(c, lane.v[1], 2), column + i % 2));
}

tn_tile_sums tn_begin_sums(tn_ctx *c, tn_gpu_tile tile, tn_expr *thread, tn_dtype dtype) {
    tn_ints seats = TN_INTS(c, tile.slices, tile.size[TN_ROWS] / tile.part[TN_ROWS],
                            tile.size[TN_COLUMNS] / tile.part[TN_COLUMNS], tile.uses_tensor_cores ? WARP : 1);
    tn_exprs seat = tn_let_position(c, tn_exprs_from_ints(c, seats), thread);
    tn_tile_sums t = {tile, seat.v[0], seat.v[3]};
    for (int side = 0; side < TN_SIDES; side++) t.first[side] = tn_times(c, seat.v[1 + side], tile.part[side]);
    if (tile.uses_tensor_cores) begin_core_sums(c, &t);
    for (int i = 0; i < tile.part[TN_ROWS] * tile.part[TN_COLUMNS] && !tile.uses_tensor_cores; i++)
        add_sum(c, &t, dtype, tn_index(c, i / tile.part[TN_COLUMNS]), tn_index(c, i % tile.part[TN_COLUMNS]));
    return t;
}

/* This thread's elements of one side at k: all of its part, or for a tensor core, its quad's one in every 8. */
static tn_exprs load_part(tn_ctx *c, const tn_tile_sums *t, tn_buffer *operand, int side, tn_expr *k) {
    tn_exprs lane = quad_and_member(c, t->lane), elements = {0};
    tn_expr *first = tn_add(c, tn_times(c, tn_add(c, k, lane.v[1]), tn_tile_stride(t->tile, side)),
                            tn_add(c, t->first[side], lane.v[0]));
    for (int i = 0; i < t->tile.part[side]; i += t->tile.uses_tensor_cores ? WARP / QUAD : 1)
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

static void multiply_in_cores(tn_ctx *c, tn_exprs sums, tn_exprs a, tn_exprs b) {
    for (int row = 0, first = 0; row < a.len; row += 2)
        TN_EACH (right, b) {
            tn_exprs inputs = TN_EXPRS(c, a.v[row], a.v[row + 1], right);
            tn_emit(c, (tn_stmt){TN_STMT_MMA,
                                 .shape = tn_exprs_join(c, tn_exprs_slice(c, sums, first, first + 4), inputs)});
            first += 4;
        }
}

void tn_add_to_sums(tn_ctx *c, const tn_tile_sums *t, tn_buffer *const operands[TN_SIDES], tn_opcode multiply) {
    int share = t->tile.depth / t->tile.slices, step = t->tile.uses_tensor_cores ? CORE_DEPTH : 1;
    tn_expr *k = tn_add(c, tn_times(c, t->slice, share), tn_times(c, tn_for(c, "k", tn_index(c, share / step)), step));
    tn_exprs a = load_part(c, t, operands[TN_ROWS], TN_ROWS, k),
             b = load_part(c, t, operands[TN_COLUMNS], TN_COLUMNS, k);
    if (t->tile.uses_tensor_cores) multiply_in_cores(c, t->sums, a, b);
    else multiply_in_registers(c, t->sums, a, b, multiply);
    tn_end(c);
}
