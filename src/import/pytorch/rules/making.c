/* Operators that make a tensor from numbers. One whose elements PyTorch leaves undefined has zeros. */
#include "import/pytorch/rule.h"
#include "ops/core/formulas.h"
#include "ops/math/fourier.h"

tn_exprs tn_pt_shape_to_make(tn_ctx *c, tn_pt_call *op) {
    tn_attr_ignore(op->attrs, "stride physical_layout generator");
    return op->self && !tn_attr_has(op->attrs, "size") ? op->self->shape : tn_pt_shape(c, op, "size");
}

static tn_node *import_full(tn_ctx *c, tn_pt_call *op) {
    return tn_pt_expand(c, tn_pt_as_or(c, op, "fill_value", op->dtype, op->variant), tn_pt_shape_to_make(c, op));
}

static tn_node *import_scalar_tensor(tn_ctx *c, tn_pt_call *op) {
    return tn_pt_convert(c, tn_pt_nth(op, 0), op->dtype);
}

static bool is_whole(tn_ctx *c, tn_pt_call *op, const char *name) {
    const tn_pt_operand *given = tn_pt_find(c, op, name);
    tn_expr *number = given && given->slot ? given->slot->number : NULL;
    tn_node *node = given && given->slot ? given->slot->node : NULL;
    return !given || (number ? !tn_is_float(number->dtype) : node && !tn_is_float(node->dtype));
}

static tn_node *import_arange(tn_ctx *c, tn_pt_call *op) {
    bool are_whole = is_whole(c, op, "start") && is_whole(c, op, "end") && is_whole(c, op, "step");
    tn_dtype dtype = are_whole ? TN_I64 : TN_F64;
    tn_node *range = tn_range(c, tn_pt_as_or(c, op, "start", dtype, 0), tn_pt_as(c, op, "end", dtype),
                              tn_pt_as_or(c, op, "step", dtype, 1));
    if (!are_whole && op->dtype == TN_I64) { /* PyTorch counts with the fractions, and then steps without them. */
        tn_compute d = tn_begin_compute(c, range->shape);
        tn_expr *step = tn_read_scalar(c, tn_pt_as_or(c, op, "step", TN_I64, 1));
        d.value = tn_add(c, tn_read_scalar(c, tn_pt_as_or(c, op, "start", TN_I64, 0)),
                         tn_mul(c, step, tn_cast(c, TN_I64, d.at.v[0])));
        range = tn_compute_node(c, "range", &d);
    }
    tn_expr *declared = tn_pt_declared_size(c, op, 0, 0);
    return declared ? tn_conform(c, range, TN_EXPRS(c, tn_max(c, declared, tn_index(c, 0))), "its result") : range;
}

/* Each half is measured from its own end, so that both ends are exact. */
static tn_node *import_linspace(tn_ctx *c, tn_pt_call *op) {
    tn_dtype real = tn_is_float(op->dtype) && !op->variant ? op->wide : TN_F64;
    tn_expr *count = tn_valid_dim(c, tn_pt_index(c, op, "steps", NULL), "it has {0} steps");
    tn_expr *start =
        tn_cast(c, real, tn_read_scalar(c, tn_as_scalar(c, tn_pt_as(c, op, "start", op->dtype), "its start")));
    tn_expr *end = tn_cast(c, real, tn_read_scalar(c, tn_as_scalar(c, tn_pt_as(c, op, "end", op->dtype), "its end")));
    tn_compute d = tn_begin_compute(c, TN_EXPRS(c, count));
    tn_expr *gaps = tn_max(c, tn_plus(c, count, -1), tn_index(c, 1)), *at = d.at.v[0];
    tn_expr *step = tn_div(c, tn_sub(c, end, start), tn_cast(c, real, gaps));
    tn_expr *is_early = tn_lt(c, at, tn_max(c, tn_floor_div(c, count, tn_index(c, 2)), tn_index(c, 1)));
    d.value = tn_select(c, is_early, tn_add(c, start, tn_mul(c, step, tn_cast(c, real, at))),
                        tn_sub(c, end, tn_mul(c, step, tn_cast(c, real, tn_sub(c, gaps, at)))));
    if (op->variant)
        d.value = tn_binary(c, TN_POW, tn_number(c, real, tn_attr_float(c, op->attrs, "base", 10)), d.value);
    d.value = tn_cast(c, op->dtype, d.value);
    return tn_compute_node(c, "linspace", &d);
}

static tn_node *import_eye(tn_ctx *c, tn_pt_call *op) {
    tn_expr *rows = tn_valid_dim(c, tn_pt_index(c, op, "n", NULL), "it has {0} rows");
    return tn_eye(c, op->dtype, rows, tn_valid_dim(c, tn_pt_index(c, op, "m", rows), "it has {0} columns"), 0);
}

static tn_node *import_window(tn_ctx *c, tn_pt_call *op) {
    static const double usual[][3] = {{0.5, 0.5}, {0.54, 0.46}, {0.42, 0.5, 0.08}};
    const double *own = usual[op->variant];
    double terms[] = {tn_attr_float(c, op->attrs, "alpha", own[0]), tn_attr_float(c, op->attrs, "beta", own[1]),
                      own[2]};
    tn_expr *size = tn_valid_dim(c, tn_pt_index(c, op, "window_length", NULL), "its length is {0}");
    tn_node *window = tn_cosine_window(c, op->dtype, size, terms, tn_attr_flag(c, op->attrs, "periodic", true));
    return tn_where(c, tn_scalar_of(c, TN_BOOL, tn_eq(c, size, tn_index(c, 1))), tn_scalar(c, op->dtype, 1), window);
}

const tn_pt_rule tn_pt_making_rules[] = {
    {"zeros zeros_like new_zeros zero", import_full, TN_PT_MOVES, 0},
    {"empty empty_like new_empty empty_strided new_empty_strided empty_permuted", import_full, TN_PT_MOVES, 0},
    {"ones ones_like new_ones full full_like new_full", import_full, 0, 1},
    {"scalar_tensor", import_scalar_tensor},
    {"arange", import_arange},
    {"linspace", import_linspace},
    {"logspace", import_linspace, 0, 1},
    {"eye", import_eye},
    {"hann_window", import_window, 0, 0},
    {"hamming_window", import_window, 0, 1},
    {"blackman_window", import_window, 0, 2},
    {0},
};
