/* An open size may turn out to be 1 and broadcast, so an operand's stride along it is only known at run time. On the
 * innermost axis that rules out vector loads, so such a stage gets a second version for when nothing is broadcast. */
#include "lower/stage.h"

#include "ir/expr/walk.h"
#include "ops/ops.h"

/* Lists the tests of the form `symbol != 1` that the strides of a source's loads along an axis depend on. */
static void find_tests(tn_ctx *c, tn_source source, int axis, tn_exprs *tests) {
    if (axis < 0 || source.at.v[axis]->op != TN_VAR) return;
    tn_exprs loads = tn_parts(c, source.value);
    TN_EACH (load, loads) {
        bool is_open = load->op == TN_LOAD && (load->has & TN_HAS_SYMBOL);
        tn_expr *stride = is_open ? tn_stride(c, load->arg[0], source.at.v[axis]) : NULL;
        tn_exprs parts = stride ? tn_parts(c, stride) : (tn_exprs){0};
        TN_EACH (e, parts) {
            bool is_test =
                e->op == TN_NE && e->has == TN_HAS_SYMBOL && e->arg[0]->op == TN_VAR && tn_is_int(e->arg[1], 1);
            if (is_test && tn_exprs_find(*tests, e) < 0) TN_PUSH(c, *tests, e);
        }
    }
}

static tn_expr *assume_true(tn_ctx *c, tn_expr *e, void *tests) {
    return tn_exprs_find(*(tn_exprs *)tests, e) < 0 ? e : tn_bool(c, true);
}

tn_expr *tn_version_without_broadcasts(tn_ctx *c, const tn_stage *stage, tn_stage *version) {
    const tn_node *anchor = stage->anchor;
    if (anchor && anchor->op != &tn_op_reduce) return NULL;
    tn_exprs tests = {0};
    if (anchor) find_tests(c, stage->in[0], stage->in[0].at.len - 1, &tests);
    else find_tests(c, (tn_source){stage->epilogue.at, stage->epilogue.value}, stage->epilogue.at.len - 1, &tests);
    if (tests.len == 0) return NULL;
    *version = *stage;
    version->epilogue.value = tn_rewrite(c, stage->epilogue.value, TN_HAS_SYMBOL, assume_true, &tests);
    if (anchor) {
        version->in = tn_copy(c, stage->in, sizeof *stage->in);
        version->in->value = tn_rewrite(c, stage->in->value, TN_HAS_SYMBOL, assume_true, &tests);
    }
    tn_expr *condition = tn_bool(c, true);
    TN_EACH (test, tests) condition = tn_and(c, condition, test);
    return condition;
}
