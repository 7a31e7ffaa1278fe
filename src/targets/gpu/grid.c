/* Helpers that map work items to threads. */
#include "ir/expr/walk.h"
#include "targets/gpu/template.h"

int tn_power_of_2(int64_t wanted, int64_t max) {
    int power = 1;
    while (power < wanted && power < max) power *= 2;
    return power;
}

int64_t tn_planned_size(tn_ctx *c, tn_expr *size) { return tn_imax(tn_estimate_size(c, size), 1); }

tn_source tn_new_temporary(tn_ctx *c, tn_dtype dtype, tn_exprs shape) {
    return tn_row_major(c, tn_new_buffer(c, TN_BUFFER_TEMPORARY, dtype, tn_element_count(c, shape)), shape);
}

void tn_reserve_temporary(tn_ctx *c, tn_source temporary) {
    tn_buffer *buffer = temporary.value->buffer;
    if (!tn_is_const(buffer->count)) tn_emit(c, (tn_stmt){TN_STMT_RESERVE, .value = buffer->count, .buffer = buffer});
}

static tn_expr *open_if_below(tn_ctx *c, tn_expr *item, tn_expr *count) {
    tn_if(c, tn_lt(c, item, count));
    return tn_let_below(c, "item", item, count);
}

tn_expr *tn_for_each_thread(tn_ctx *c, tn_expr *count, int max_in_group) {
    int size = tn_power_of_2(count->hi, max_in_group);
    tn_grid grid = tn_use_grid(c, tn_div_up(c, count, tn_index(c, size)), size);
    return open_if_below(c, tn_add(c, tn_times(c, grid.group, size), grid.thread), count);
}

tn_expr *tn_for_strided(tn_ctx *c, tn_expr *rank, int threads, tn_expr *count) {
    tn_expr *iteration = tn_for(c, "i", tn_div_up(c, count, tn_index(c, threads)));
    return open_if_below(c, tn_add(c, tn_times(c, iteration, threads), rank), count);
}

void tn_end_strided(tn_ctx *c) { tn_end_nest(c, 2); }

tn_exprs tn_let_position(tn_ctx *c, tn_exprs shape, tn_expr *index) {
    tn_exprs position = tn_unflatten(c, shape, index);
    for (int i = 0; i < shape.len; i++) position.v[i] = tn_let_below(c, "at", position.v[i], shape.v[i]);
    return position;
}

tn_expr *tn_let_clamped(tn_ctx *c, const char *name, tn_expr *item, tn_expr *count) {
    return tn_let_below(c, name, tn_min(c, item, tn_plus(c, count, -1)), count);
}

bool tn_is_contiguous_along(tn_ctx *c, tn_expr *e, tn_expr *var) {
    tn_exprs parts = tn_is_const(var) ? (tn_exprs){0} : tn_parts(c, e);
    TN_EACH (part, parts)
        if (tn_loads_along(c, part, var)) return true;
    return false;
}

void tn_put_result(tn_ctx *c, const tn_stage *stage, tn_exprs position, tn_expr *accumulator) {
    tn_exprs vars = tn_exprs_join(c, stage->epilogue.at, TN_EXPRS(c, stage->accumulator));
    tn_exprs values = tn_exprs_join(c, position, TN_EXPRS(c, accumulator));
    tn_put(c, stage->out, position, tn_substitute(c, stage->epilogue.value, vars, values));
}
