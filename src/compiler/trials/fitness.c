/* A trial skips the host program's checks, and on a GPU a read out of bounds ends every model in the process. So a site
 * is tried only if its own formulas show that there is none. */
#include "compiler/trials/trial.h"
#include "ir/expr/walk.h"
#include "ops/ops.h"

/* Symbols are estimated one by one, so two that a run must have equal may differ. The last element shows that. */
static bool stays_in_bounds(tn_ctx *c, tn_exprs at, tn_exprs shape, tn_expr *formula) {
    tn_exprs last = {0}, parts = tn_parts(c, formula);
    TN_EACH (size, shape) TN_PUSH(c, last, tn_plus(c, size, -1));
    TN_EACH (load, parts) {
        if (load->op != TN_LOAD) continue;
        tn_expr *end = tn_plus(c, tn_substitute(c, load->arg[0], at, last), 1);
        if (end->has & TN_HAS_LOAD || tn_estimate_size(c, end) > tn_estimate_size(c, load->buffer->count)) return false;
    }
    return true;
}

static bool has_safe_formulas(tn_ctx *c, const tn_stage *stage) {
    const tn_compute *last = &stage->epilogue;
    bool is_safe = stays_in_bounds(c, last->at, last->shape, last->value);
    if (stage->out.value) is_safe &= stays_in_bounds(c, stage->out.at, last->shape, stage->out.value);
    if (stage->producer) is_safe &= has_safe_formulas(c, stage->producer);
    for (int i = stage->producer ? 1 : 0; stage->anchor && i < stage->anchor->in.len; i++)
        is_safe &= stays_in_bounds(c, stage->in[i].at, stage->anchor->in.v[i]->shape, stage->in[i].value);
    return is_safe;
}

/* Any anchor but a GEMM may take its integers for positions. A state's layout depends on how far it has grown. */
static bool suits_device(tn_ctx *c, const tn_site *site, const tn_function *kernel) {
    bool is_gemm = site->stage.anchor->op == &tn_op_matmul || site->stage.anchor->op == &tn_op_conv;
    TN_EACH (symbol, kernel->symbols)
        if (tn_estimate_size(c, symbol) <= 0) return false;
    TN_EACH (buffer, kernel->buffers) {
        bool is_position = !is_gemm && buffer->kind != TN_BUFFER_WEIGHT && tn_dtypes[buffer->dtype].bytes >= 4 &&
                           !tn_is_float(buffer->dtype);
        if (is_position || buffer->kind == TN_BUFFER_STATE || tn_estimate_size(c, buffer->count) <= 0) return false;
    }
    return true;
}

/* On a CPU, a kernel with open sizes is planned for several of them, so no one size can judge it. */
static bool has_fixed_sizes(const tn_function *kernel) {
    TN_EACH (buffer, kernel->buffers)
        if (!tn_is_const(buffer->count)) return false;
    return !kernel->symbols.len;
}

bool tn_can_run_alone(tn_ctx *c, const tn_site *site) {
    tn_scenario previous = tn_set_scenario(c, site->scenario);
    bool is_on_device = site->candidates.len > 0, can_run = !is_on_device || has_safe_formulas(c, &site->stage);
    TN_EACH (kernel, site->kernels)
        can_run &= is_on_device ? suits_device(c, site, kernel) : !kernel->has_checks && has_fixed_sizes(kernel);
    tn_set_scenario(c, previous);
    return can_run;
}
