/* The main loop without shared memory. Each thread loads its own operands as vectors, and the cache shares them among
 * threads. Where shared memory is only cached global memory, as on Mali, staging them would add copies and barriers and
 * save nothing. */
#include "ir/expr/walk.h"
#include "targets/gpu/simt/kernel.h"
#include "targets/gpu/vectors.h"

typedef TN_LIST(tn_exprs) positions;

static positions locate_own_items(tn_ctx *c, const tn_simt_kernel *k, int side) {
    const tn_simt_operand *operand = &k->gemm.operand[side];
    int group = tn_item_group(k, side), run = operand->runs_along_k ? 1 : (int)tn_imin(operand->run, group);
    tn_expr *lane = tn_new_position(c, "lane", tn_index(c, run));
    tn_expr *first = tn_times(c, k->place.tile[side], tn_tile_size(k->tile, side) / run);
    positions all = {0};
    for (int i = 0; i < k->tile.subtile[side]; i += run) {
        tn_expr *own = tn_times(c, tn_own_group(c, k, &k->place, side, tn_index(c, i / group)), group / run);
        tn_exprs at = tn_locate_items(c, operand, tn_plus(c, tn_add(c, first, own), i % group / run), lane);
        for (int j = 0; j < run; j++)
            TN_PUSH(c, all, tn_substitute_each(c, at, TN_EXPRS(c, lane), TN_EXPRS(c, tn_index(c, j))));
    }
    return all;
}

void tn_emit_direct_loop(tn_ctx *c, const tn_simt_kernel *k) {
    positions items[TN_SIDES];
    for (int side = 0; side < TN_SIDES; side++) items[side] = locate_own_items(c, k, side);
    tn_axis_group depth = k->gemm.axes.depth;
    int run = tn_direct_run(c, &k->gemm);
    tn_expr *step = tn_add(c, k->split.first_step, tn_for(c, "i", k->split.steps));
    step = tn_let_below(c, "step", step, tn_div_up(c, tn_count_of(c, depth), tn_index(c, k->tile.depth)));
    tn_expr *within = tn_new_position(c, "within", tn_index(c, k->tile.depth));
    tn_exprs position = tn_locate_run(c, k->gemm.operand[TN_ROWS].element, depth, step, k->tile.depth, within);

    tn_expr *first = tn_times(c, tn_for(c, "k", tn_index(c, k->tile.depth / run)), run);
    tn_exprs elements[TN_SIDES] = {0};
    for (int side = 0; side < TN_SIDES; side++)
        TN_EACH (item, items[side]) {
            tn_expr *element = tn_element_at(c, &k->gemm, side, item, position);
            for (int i = 0; i < run; i++)
                TN_PUSH(c, elements[side], tn_substitute_one(c, element, within, tn_plus(c, first, i)));
        }
    tn_multiply_elements(c, k, elements);
    tn_end(c);
    tn_end_step(c, k);
    tn_end(c);
}
