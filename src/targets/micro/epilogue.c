/* From a product's sums to what it stores. */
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

/* The variable that stands for a sum of the patch's elements times the weights, with the range that it can have. */
static tn_expr *new_sum(tn_ctx *c, tn_patch patch, tn_expr *weight) {
    if (weight->dtype != TN_I32) return tn_new_var(c, TN_VAR_LOCAL, "sum", weight->dtype, 1);
    /* Padding may have any code. */
    tn_expr *code = tn_cast(c, TN_I32, tn_new_var(c, TN_VAR_LOCAL, "code", patch.element->dtype, 1));
    tn_expr *term = tn_mul(c, code, weight);
    return tn_new_alias(c, "sum", tn_mul(c, term, tn_cast(c, TN_I32, tn_element_count(c, patch.extents))));
}

/* What the offset adds to each column's sum. */
static tn_expr *correction(tn_ctx *c, tn_expr *column, tn_expr *columns, tn_patch patch, tn_expr *weight) {
    if (!patch.offset) return tn_int(c, weight->dtype, 0);
    tn_compute d = tn_begin_compute(c, TN_EXPRS(c, columns));
    tn_exprs position = tn_exprs_join(c, d.at, tn_reduce_over(c, &d, patch.extents));
    weight = tn_substitute(c, weight, tn_exprs_join(c, TN_EXPRS(c, column), patch.over), position);
    d.value = tn_times(c, tn_add_reduction(c, &d, TN_ADD, weight), patch.offset);
    return tn_at(c, tn_table(c, &d), TN_EXPRS(c, column));
}

/* (sum + correction) + bias becomes sum + (correction + bias), of which a table can be made. */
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

tn_ending tn_plan_ending(tn_ctx *c, tn_core core, const tn_stage *stage, int column_axis, tn_patch patch,
                         tn_expr *weight) {
    tn_exprs at = stage->epilogue.at;
    tn_expr *column = at.v[column_axis], *columns = stage->epilogue.shape.v[column_axis];
    tn_expr *sum = new_sum(c, patch, weight), *whole = tn_add(c, sum, correction(c, column, columns, patch, weight));
    tn_expr *value = tn_substitute_one(c, stage->epilogue.value, stage->accumulator, whole);
    value = tn_rewrite(c, value, TN_HAS_VAR, join_addends, column);
    int lanes = tn_micro_lanes(c, core, TN_EXPRS(c, value));
    value = tn_tabulate(c, tn_shorten_rounding(c, value, lanes), column, columns);
    if (core >= TN_CORE_DSP && lanes == 1) value = tn_use_high_products(c, value);
    return (tn_ending){at, sum, value, tn_at(c, stage->out, at), column_axis, lanes};
}

static tn_expr *sum_of_column(tn_ctx *c, tn_exprs sums, int column) {
    int lanes = sums.v[0]->lanes;
    return tn_lane(c, sums.v[column / lanes], column % lanes);
}

/* The sums of so many columns from `first` on, of which those from `count` on mean nothing. */
static tn_expr *sums_from(tn_ctx *c, tn_exprs sums, int first, int lanes, int count) {
    if (sums.v[0]->lanes == lanes) return sums.v[first / lanes];
    tn_exprs each = {0};
    for (int i = first; i < first + lanes; i++) TN_PUSH(c, each, sum_of_column(c, sums, i < count ? i : first));
    return tn_pack(c, each);
}

void tn_emit_ending(tn_ctx *c, const tn_ending *ending, tn_exprs position, tn_exprs sums, int count) {
    for (int done = 0; done < count;) {
        int lanes = count - done > 1 ? ending->lanes : 1;
        tn_expr *first = tn_plus(c, position.v[ending->column_axis], done);
        tn_vector v = tn_vector_at(c, lanes, first, tn_index(c, count - done));
        tn_exprs at = tn_exprs_with(c, position, ending->column_axis, v.position);
        tn_expr *known = tn_new_alias(c, "sum", tn_splat(c, ending->sum, lanes)); /* which keeps the range */
        tn_emit(c, (tn_stmt){TN_STMT_LET, known, sums_from(c, sums, done, lanes, count)});
        tn_vector_bind(c, &v, ending->sum, known);
        tn_expr *value = tn_vectorize(c, &v, tn_substitute(c, ending->value, ending->at, at));
        tn_store_vector(c, &v, tn_substitute(c, ending->place, ending->at, at), value);
        done += lanes;
    }
}
