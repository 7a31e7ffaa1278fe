/* The fallback for an operator that is written as loops. Its outermost parallel loops become the launch grid, and
 * anything outside a parallel loop runs on a single thread. */
#include "targets/gpu/template.h"

static bool is_parallel_nest(tn_block block) { return block.len == 1 && block.v[0]->parallel; }

static tn_function *bind_to_threads(tn_ctx *c, const tn_gpu_limits *gpu, const tn_function *loops, tn_block body) {
    /* Threads that need their own scratch run long and diverge, so they are spread over many small blocks. */
    enum { FEW_THREADS = 32 };
    tn_exprs counters = {0}, extents = {0};
    for (; is_parallel_nest(body) && !(body.v[0]->value->has & ~TN_HAS_SYMBOL); body = body.v[0]->body) {
        TN_PUSH(c, counters, body.v[0]->var);
        TN_PUSH(c, extents, body.v[0]->value);
    }
    tn_begin_function(c);
    tn_expr *item =
        tn_for_each_thread(c, tn_element_count(c, extents), loops->scratch.len ? FEW_THREADS : gpu->group_size);
    tn_exprs position = tn_unflatten(c, extents, item);
    for (int i = 0; i < counters.len; i++) tn_emit(c, (tn_stmt){TN_STMT_LET, counters.v[i], position.v[i]});
    TN_EACH (s, body) tn_emit(c, *s);
    tn_end(c);
    tn_use_scratch_of(c, loops);
    tn_function *kernel = tn_end_function(c);
    kernel->scratch_is_per_thread = true;
    return kernel;
}

/* Consecutive loop nests can be separate kernels, unless they share variables or scratch. */
static bool can_split_kernels(const tn_function *loops) {
    TN_EACH (s, loops->body)
        if (s->kind != TN_STMT_FOR) return false;
    return loops->scratch.len == 0 && loops->body.len > 1;
}

tn_functions tn_gpu_loops(tn_ctx *c, const tn_gpu_limits *gpu, const tn_stage *stage) {
    tn_functions kernels = {0};
    if (!tn_has_own_loops(stage)) return kernels;
    const tn_function *loops = tn_plain_backend.build(c, &tn_plain_backend, stage).v[0];
    if (!can_split_kernels(loops)) TN_PUSH(c, kernels, bind_to_threads(c, gpu, loops, loops->body));
    else
        for (int i = 0; i < loops->body.len; i++)
            TN_PUSH(c, kernels, bind_to_threads(c, gpu, loops, (tn_block){&loops->body.v[i], 1}));
    return kernels;
}
