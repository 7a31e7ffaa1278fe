/* The epilogue of the microcontroller kernels: from the accumulators to the stored results. */
#include "ir/expr/walk.h"
#include "targets/micro/template.h"

int tn_micro_lanes(tn_ctx *c, tn_core core, tn_exprs formulas) {
    if (core != TN_CORE_HELIUM) return 1;
    TN_EACH (formula, formulas) {
        tn_exprs parts = tn_parts(c, formula);
        TN_EACH (e, parts) {
            if (e->dtype == TN_INDEX) continue;
            bool is_library_call = tn_opcodes[e->op].cost > tn_opcodes[TN_GELU].cost;
            if (tn_dtypes[e->dtype].bytes > TN_WORD_BYTES || tn_is_narrow(e->dtype) || is_library_call) return 1;
        }
        if (formula->has & TN_HAS_CHECK) return 1;
    }
    return TN_HELIUM_LANES;
}

/* Returns a variable for the accumulator that carries its value range, which rounding.c relies on. */
static tn_expr *new_sum(tn_ctx *c, tn_patch patch, tn_expr *weight) {
    if (weight->dtype != TN_I32) return tn_new_var(c, TN_VAR_LOCAL, "sum", weight->dtype, 1);
    /* The padding may be any value of the element's type, so the whole range of that type is assumed. */
    tn_expr *element = tn_cast(c, TN_I32, tn_new_var(c, TN_VAR_LOCAL, "element", patch.element->dtype, 1));
    tn_expr *term = tn_mul(c, element, weight);
    return tn_new_alias(c, "sum", tn_mul(c, term, tn_cast(c, TN_I32, tn_element_count(c, patch.extents))));
}

/* Returns what the patch's offset adds to a column's accumulator: the offset times the sum of the column's weights. */
static tn_expr *correction(tn_ctx *c, tn_expr *column, tn_expr *columns, tn_patch patch, tn_expr *weight) {
    if (!patch.offset) return tn_int(c, weight->dtype, 0);
    tn_compute d = tn_begin_compute(c, TN_EXPRS(c, columns));
    tn_exprs position = tn_exprs_join(c, d.at, tn_reduce_over(c, &d, patch.extents));
    weight = tn_substitute(c, weight, tn_exprs_join(c, TN_EXPRS(c, column), patch.over), position);
    d.value = tn_times(c, tn_add_reduction(c, &d, TN_ADD, weight), patch.offset);
    return tn_at(c, tn_table(c, &d), TN_EXPRS(c, column));
}

/* Rewrites (sum + correction) + bias as sum + (correction + bias), so that the constant part becomes one table. */
static tn_expr *join_addends(tn_ctx *c, tn_expr *e, void *column) {
    if (e->op != TN_ADD || e->dtype != TN_I32) return e;
    for (int side = 0; side < 2; side++) {
        tn_expr *inner = e->arg[side], *addend = e->arg[!side];
        if (inner->op == TN_ADD && inner->arg[0]->op == TN_VAR && tn_is_tabular(c, inner->arg[1], column) &&
            tn_is_tabular(c, addend, column))
            return tn_add(c, inner->arg[0], tn_add(c, inner->arg[1], addend));
    }
    return e;
}

tn_micro_epilogue tn_plan_micro_epilogue(tn_ctx *c, tn_core core, const tn_stage *stage, int column_axis,
                                         tn_patch patch, tn_expr *weight) {
    tn_exprs at = stage->epilogue.at;
    tn_expr *column = at.v[column_axis], *columns = stage->epilogue.shape.v[column_axis];
    tn_expr *sum = new_sum(c, patch, weight), *whole = tn_add(c, sum, correction(c, column, columns, patch, weight));
    tn_expr *value = tn_substitute_one(c, stage->epilogue.value, stage->accumulator, whole);
    value = tn_rewrite(c, value, TN_HAS_VAR, join_addends, column);
    int lanes = tn_micro_lanes(c, core, TN_EXPRS(c, value));
    value = tn_tabulate(c, tn_simplify_requantize(c, value, lanes), column, columns);
    if (core >= TN_CORE_DSP && lanes == 1) value = tn_use_mul_high(c, value);
    return (tn_micro_epilogue){at, sum, value, tn_at(c, stage->out, at), column_axis, lanes};
}

static tn_expr *sum_of_column(tn_ctx *c, tn_exprs sums, int column) {
    int lanes = sums.v[0]->lanes;
    return tn_lane(c, sums.v[column / lanes], column % lanes);
}

/* Returns a vector of the accumulators of `lanes` columns, starting at `first`. Lanes past column `count` are
 * unused. */
static tn_expr *sums_from(tn_ctx *c, tn_exprs sums, int first, int lanes, int count) {
    if (sums.v[0]->lanes == lanes) return sums.v[first / lanes];
    tn_exprs each = {0};
    for (int i = first; i < first + lanes; i++) TN_PUSH(c, each, sum_of_column(c, sums, i < count ? i : first));
    return tn_pack(c, each);
}

void tn_emit_micro_epilogue(tn_ctx *c, const tn_micro_epilogue *epilogue, tn_exprs position, tn_exprs sums, int count) {
    for (int done = 0; done < count;) {
        int lanes = count - done > 1 ? epilogue->lanes : 1;
        tn_expr *first = tn_plus(c, position.v[epilogue->column_axis], done);
        tn_vector v = tn_vector_at(c, lanes, first, tn_index(c, count - done));
        tn_exprs at = tn_exprs_with(c, position, epilogue->column_axis, v.position);
        tn_expr *known = tn_new_alias(c, "sum", tn_splat(c, epilogue->sum, lanes)); /* an alias keeps the value range */
        tn_emit(c, (tn_stmt){TN_STMT_LET, known, sums_from(c, sums, done, lanes, count)});
        tn_vector_bind(c, &v, epilogue->sum, known);
        tn_expr *value = tn_vectorize(c, &v, tn_substitute(c, epilogue->value, epilogue->at, at));
        tn_store_vector(c, &v, tn_substitute(c, epilogue->place, epilogue->at, at), value);
        done += lanes;
    }
}
