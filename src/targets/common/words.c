#include "targets/common/words.h"

#include "ops/quant/quantize.h"

tn_expr *tn_without_high_addend(tn_expr *formula, int bits) {
    bool is_high = formula->op == TN_ADD && formula->dtype == TN_I32 && tn_is_const(formula->arg[1]) &&
                   formula->arg[1]->value.i % (INT64_C(1) << bits) == 0;
    return is_high ? formula->arg[0] : formula;
}

tn_stage *tn_stage_with_words(tn_ctx *c, const tn_stage *given) {
    tn_stage *stage = tn_copy(c, given, sizeof *given);
    tn_expr *value = tn_load_words(c, stage->epilogue.value);
    /* Nothing widens these bytes again within the kernel, so only the low bits of what they are cast from matter. */
    if (value->op == TN_CAST && (value->dtype == TN_U8 || value->dtype == TN_I8))
        value = tn_cast(c, value->dtype, tn_without_high_addend(value->arg[0], 8));
    stage->epilogue.value = value;
    if (stage->producer) {
        stage->producer = tn_stage_with_words(c, stage->producer);
    } else if (stage->anchor && stage->anchor->in.len) {
        stage->in = tn_copy(c, stage->in, (size_t)stage->anchor->in.len * sizeof *stage->in);
        stage->in[0].value = tn_load_words(c, stage->in[0].value);
    }
    return stage;
}
