#include "targets/common/stage_key.h"

#include "ir/expr/walk.h"
#include "ops/ops.h"
#include "ops/quant/quantize.h"
#include "support/text.h"

static const char *sizes_text(tn_ctx *c, tn_exprs shape) {
    tn_strings sizes = {0};
    TN_EACH (size, shape)
        TN_PUSH(c, sizes, tn_format(c, "%s%lld", tn_is_const(size) ? "" : "~", (long long)tn_estimate_size(c, size)));
    return tn_format(c, "[%s]", tn_join(c, sizes, ", "));
}

static void describe_place(tn_ctx *c, tn_text *key, tn_source source) {
    source.value = tn_load_words(c, source.value);
    if (tn_reads_only_weights(c, source.value)) tn_print(c, key, " constant");
    else if (!tn_is_strided(c, source)) tn_print(c, key, " computed");
    else tn_print(c, key, " in order %s", tn_ints_text(c, tn_memory_order(c, source)));
}

/* The description is rough, so that layers which differ only in their constants share a record. */
static void describe_epilogue(tn_ctx *c, tn_text *key, tn_expr *value) {
    tn_exprs parts = tn_parts(c, value);
    int tensors = 0;
    TN_EACH (part, parts) tensors += part->op == TN_LOAD && part->buffer->kind != TN_BUFFER_WEIGHT;
    tn_print(c, key, " then %d operations and %d loads to %s", tn_cost(c, value), tensors,
             tn_dtypes[value->dtype].name);
}

/* Stored records find their kernels by this text, so it keeps the spelling that version 1 of their format has. */
static const char *stored_name(tn_opcode op) {
    return op == TN_DOT2         ? "dot_pairs"
           : op == TN_DOT4       ? "dot_quads"
           : op == TN_DOT4_MIXED ? "dot_mixed"
                                 : tn_opcodes[op].name;
}

static void describe_formula(tn_ctx *c, tn_text *key, const tn_compute *formula);

static void describe_stage(tn_ctx *c, tn_text *key, const tn_stage *stage) {
    if (!stage->anchor) {
        describe_formula(c, key, &stage->epilogue);
        return;
    }
    const tn_node *n = stage->anchor;
    tn_print(c, key, "%s %s%s of (", n->op->name, tn_dtypes[n->dtype].name, sizes_text(c, n->shape));
    TN_EACH (input, n->in) {
        if (input_at == 0 && stage->producer) {
            describe_stage(c, key, stage->producer);
            continue;
        }
        tn_print(c, key, "%s%s%s", input_at ? ", " : "", tn_dtypes[input->dtype].name, sizes_text(c, input->shape));
        describe_place(c, key, stage->in[input_at]);
    }
    tn_print(c, key, ")");
    tn_opcode by = tn_combine_of(n) ? tn_combine_of(n) : tn_dot_of(n).opcode;
    if (by) tn_print(c, key, " by %s", stored_name(by));
    const tn_window *w = tn_window_of(n);
    if (w)
        tn_print(c, key, " window %s stride %s dilation %s pads %s %s", tn_ints_text(c, w->size),
                 tn_ints_text(c, w->stride), tn_ints_text(c, w->dilation), sizes_text(c, w->pad_before),
                 sizes_text(c, w->pad_after));
    describe_epilogue(c, key, stage->epilogue.value);
}

/* The strides of its first load tell a transpose from a copy, and a reduction of rows from one of columns. */
static void describe_formula(tn_ctx *c, tn_text *key, const tn_compute *formula) {
    tn_print(c, key, "formula %s", sizes_text(c, formula->shape));
    TN_EACH (reduction, formula->reductions) tn_print(c, key, " %s", tn_opcodes[reduction.combine].name);
    if (formula->reductions.len) tn_print(c, key, " over %s", sizes_text(c, formula->extents));
    tn_exprs parts = tn_parts(c, tn_compute_exprs(c, formula).v[0]), strides = {0};
    tn_exprs vars = tn_exprs_join(c, formula->at, formula->over);
    TN_EACH (part, parts) {
        if (part->op != TN_LOAD || strides.len) continue;
        TN_EACH (var, vars) TN_PUSH(c, strides, (var->has ? tn_stride(c, part->arg[0], var) : NULL) ?: tn_index(c, 0));
        tn_print(c, key, " of %s with strides %s", tn_dtypes[part->dtype].name, sizes_text(c, strides));
    }
    describe_epilogue(c, key, formula->value);
}

const char *tn_stage_key(tn_ctx *c, const tn_stage *stage) {
    tn_text key = {0};
    describe_stage(c, &key, stage);
    describe_place(c, &key, stage->out);
    return tn_chars(&key);
}
