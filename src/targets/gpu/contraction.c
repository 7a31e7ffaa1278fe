/* The template for matmuls, and for convolutions as implicit GEMMs whose rows are pixels. The main loop is software
 * pipelined: while the threads multiply the operand tiles that are in shared memory, the next ones are being loaded
 * from global memory into registers. */
#include "ir/expr/walk.h"
#include "ir/loop/blocked_sums.h"
#include "ops/ops.h"
#include "targets/gpu/operands.h"

typedef struct {
    const tn_stage *stage;
    tn_matrices m;
    tn_gpu_tile tile;
    tn_grid grid;
    tn_expr *first[TN_SIDES]; /* where the block's tile starts */
    tn_buffer *shared[TN_SIDES];
} gemm_kernel;

/* One element that a thread copies from global to shared memory in each iteration of the main loop. */
typedef struct {
    tn_expr *formula;      /* the element, as a formula of k's axes alone */
    tn_expr *k;            /* its k within the iteration */
    tn_expr *place, *held; /* its place in shared memory, and the register that holds it on the way */
} staged_load;
typedef TN_LIST(staged_load) staged_loads;

static bool is_float16(const gemm_kernel *p) { return p->m.types.compute == TN_F16; }

static tn_expr *count_of(tn_ctx *c, tn_axis_group axes) { return tn_element_count(c, axes.extents); }

static tn_expr *innermost(tn_ctx *c, tn_axis_group axes) {
    return axes.vars.len ? axes.vars.v[axes.vars.len - 1] : tn_index(c, 0);
}

/* Adjacent threads copy along whichever dimension of the operand is contiguous, so that the loads are coalesced. */
static void plan_staged_loads(tn_ctx *c, const gemm_kernel *p, int side, staged_loads *all) {
    tn_axis_group axes = p->m.side[side];
    bool runs_along_k = !tn_is_contiguous_along(c, p->m.operand[side], innermost(c, axes));
    tn_ints tile_shape =
        runs_along_k ? TN_INTS(c, p->tile.size[side], p->tile.depth) : TN_INTS(c, p->tile.depth, p->tile.size[side]);
    for (int64_t first = 0; first < tile_shape.v[0] * tile_shape.v[1]; first += p->grid.size) {
        tn_exprs at = tn_unflatten(c, tn_exprs_from_ints(c, tile_shape), tn_plus(c, p->grid.thread, first));
        tn_expr *offset = at.v[!runs_along_k], *k = at.v[runs_along_k];
        tn_expr *item = tn_let_clamped(c, "item", tn_add(c, p->first[side], offset), count_of(c, axes));
        tn_expr *formula = tn_substitute(c, p->m.operand[side], axes.vars, tn_let_position(c, axes.extents, item));
        tn_expr *place = tn_load(c, p->shared[side], tn_add(c, tn_times(c, k, tn_tile_stride(p->tile, side)), offset));
        TN_PUSH(c, *all, (staged_load){formula, k, place, tn_variable(c, "next", tn_like(c, place, 0))});
    }
}

/* Beyond the end of k, both operands read as zero. */
static tn_expr *element_at(tn_ctx *c, const gemm_kernel *p, tn_expr *formula, tn_expr *k) {
    tn_expr *depth = count_of(c, p->m.depth), *zero = tn_like(c, formula, 0);
    tn_exprs position = tn_unflatten(c, p->m.depth.extents, tn_let_below(c, "k", k, depth));
    return tn_when(c, tn_lt(c, k, depth), tn_substitute(c, formula, p->m.depth.vars, position), zero);
}

/* Returns two consecutive float16 elements, packed in 32 bits for a tensor core. */
static tn_expr *half2_at(tn_ctx *c, const gemm_kernel *p, tn_expr *formula, tn_expr *k) {
    tn_expr *halves[2];
    for (int i = 0; i < 2; i++)
        halves[i] =
            tn_cast(c, TN_U32, tn_bitcast(c, TN_U16, element_at(c, p, formula, tn_plus(c, tn_times(c, k, 2), i))));
    return tn_or(c, halves[0], tn_binary(c, TN_SHIFT_LEFT, halves[1], tn_like(c, halves[1], 16)));
}

static void fetch_step(tn_ctx *c, const gemm_kernel *p, staged_loads all, tn_expr *step) {
    TN_EACH (e, all) {
        tn_expr *k = tn_add(c, tn_times(c, step, p->tile.depth), e.k);
        tn_assign(c, e.held, (is_float16(p) ? half2_at : element_at)(c, p, e.formula, k));
    }
}

static void store_result(tn_ctx *c, const gemm_kernel *p, tn_expr *const within[TN_SIDES], tn_expr *sum) {
    tn_exprs position = p->m.position;
    for (int side = 0; side < TN_SIDES; side++) {
        tn_axis_group axes = p->m.side[side];
        tn_expr *item = tn_add(c, p->first[side], within[side]), *count = count_of(c, axes);
        tn_if(c, tn_lt(c, item, count));
        tn_exprs values = tn_unflatten(c, axes.extents, tn_let_below(c, "item", item, count));
        position = tn_substitute_each(c, position, axes.vars, values);
    }
    tn_put_result(c, p->stage, position, sum);
    tn_end_nest(c, TN_SIDES);
}

/* Reduces the slices' partial sums through shared memory. All threads then share the work of the epilogue. */
static void reduce_slices(tn_ctx *c, const gemm_kernel *p, const tn_gpu_accumulators *t) {
    tn_exprs shape = tn_exprs_from_ints(c, TN_INTS(c, p->tile.slices, p->tile.size[TN_ROWS], p->tile.size[TN_COLUMNS]));
    tn_source parts = tn_row_major(c, tn_shared(c, t->sums.v[0]->dtype, tn_element_count(c, shape)->value.i), shape);
    for (int i = 0; i < t->sums.len; i++)
        tn_put(c, parts, TN_EXPRS(c, t->slice, t->at[TN_ROWS].v[i], t->at[TN_COLUMNS].v[i]), t->sums.v[i]);
    tn_barrier(c);
    tn_exprs tile_shape = tn_exprs_slice(c, shape, 1, 3);
    tn_exprs within = tn_let_position(c, tile_shape,
                                      tn_for_strided(c, p->grid.thread, p->grid.size, tn_element_count(c, tile_shape)));
    tn_expr *sum = tn_like(c, t->sums.v[0], 0);
    for (int slice = 0; slice < p->tile.slices; slice++)
        sum = tn_add(c, sum, tn_at(c, parts, tn_exprs_join(c, TN_EXPRS(c, tn_index(c, slice)), within)));
    store_result(c, p, within.v, tn_let(c, "sum", sum));
    tn_end_strided(c);
}

static void locate_block_tile(tn_ctx *c, const tn_gpu_limits *gpu, gemm_kernel *p) {
    tn_exprs counts = tn_exprs_of(c, p->m.batch.extents.v, p->m.batch.extents.len);
    for (int side = 0; side < TN_SIDES; side++)
        TN_PUSH(c, counts, tn_div_up(c, count_of(c, p->m.side[side]), tn_index(c, p->tile.size[side])));
    p->grid = tn_use_grid(c, tn_element_count(c, counts), gpu->group_size);
    tn_exprs at = tn_let_position(c, counts, p->grid.group), batch = tn_exprs_slice(c, at, 0, p->m.batch.vars.len);
    for (int side = 0; side < TN_SIDES; side++) {
        p->first[side] = tn_times(c, at.v[batch.len + side], p->tile.size[side]);
        p->m.operand[side] = tn_substitute(c, p->m.operand[side], p->m.batch.vars, batch);
        p->shared[side] = tn_shared(c, is_float16(p) ? TN_U32 : p->stage->anchor->dtype,
                                    p->tile.depth * tn_tile_stride(p->tile, side));
    }
    p->m.position = tn_substitute_each(c, p->m.position, p->m.batch.vars, batch);
}

static void emit_gemm(tn_ctx *c, const gemm_kernel *p) {
    const tn_node *n = p->stage->anchor;
    staged_loads all = {0};
    for (int side = 0; side < TN_SIDES; side++) plan_staged_loads(c, p, side, &all);
    tn_gpu_accumulators t = tn_begin_accumulators(c, p->tile, p->grid.thread, n->dtype);
    fetch_step(c, p, all, tn_index(c, 0));
    int64_t each = (int64_t)p->tile.depth * (is_float16(p) ? 2 : 1);
    tn_expr *terms = tn_div_up(c, count_of(c, p->m.depth), tn_index(c, p->tile.slices));
    tn_blocked_sums blocks = tn_begin_blocked_sums(c, TN_ADD, t.sums, terms, TN_GEMM_BLOCK);
    tn_expr *step = tn_for(c, "step", tn_div_up(c, count_of(c, p->m.depth), tn_index(c, each)));
    TN_EACH (e, all) tn_store(c, e.place->buffer, e.place->arg[0], e.held);
    tn_barrier(c);
    fetch_step(c, p, all, tn_plus(c, step, 1));
    tn_accumulate_tile(c, &t, p->shared, tn_multiply_opcode(n));
    tn_count_terms(c, &blocks, each / p->tile.slices);
    tn_barrier(c);
    tn_end(c);
    tn_end_blocked_sums(c, &blocks);
    if (p->tile.slices > 1) reduce_slices(c, p, &t);
    for (int i = 0; i < t.sums.len && p->tile.slices == 1; i++)
        store_result(c, p, (tn_expr *[]){t.at[TN_ROWS].v[i], t.at[TN_COLUMNS].v[i]}, t.sums.v[i]);
}

tn_functions tn_gpu_contraction(tn_ctx *c, const tn_gpu_limits *gpu, const tn_stage *stage) {
    enum { MIN_EXTENT = 4 }; /* with fewer rows or columns there is little reuse, and the fallback is as fast */
    const tn_node *n = stage->anchor;
    bool has_type = n->dtype == TN_F32 || n->dtype == TN_F64 || n->dtype == TN_I32;
    if ((n->op != &tn_op_conv && n->op != &tn_op_matmul) || !has_type) return (tn_functions){0};
    if (tn_is_int(tn_element_count(c, n->op->define(c, n).extents), 0)) return (tn_functions){0};
    gemm_kernel p = {stage, tn_as_matrices(c, stage, gpu->has_tensor_cores)};
    tn_gemm_sizes sizes = {
        {tn_estimate_size(c, count_of(c, p.m.side[TN_ROWS])), tn_estimate_size(c, count_of(c, p.m.side[TN_COLUMNS]))},
        tn_ceil_div(tn_estimate_size(c, count_of(c, p.m.depth)), is_float16(&p) ? 2 : 1),
        tn_imax(tn_estimate_size(c, count_of(c, p.m.batch)), 1),
        tn_dtypes[n->dtype].bytes,
        is_float16(&p)};
    p.tile = tn_choose_gpu_tile(gpu, sizes);
    if (!p.tile.depth || tn_imin(sizes.size[TN_ROWS], sizes.size[TN_COLUMNS]) < MIN_EXTENT) return (tn_functions){0};
    tn_begin_function(c);
    locate_block_tile(c, gpu, &p);
    emit_gemm(c, &p);
    return tn_only_kernel(c);
}
