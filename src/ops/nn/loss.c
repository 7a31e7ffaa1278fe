/* The negative log likelihood loss. */
#include "ops/nn/statistics.h"

#include "ops/core/operands.h"

/* Returns each label's weight. If `logs` is not NULL, that is multiplied by the label's negated log probability. */
static tn_node *weighted_terms(tn_ctx *c, const tn_loss *loss, tn_node *logs, tn_dtype dtype, tn_expr *classes) {
    tn_compute d = tn_begin_compute(c, loss->labels->shape);
    tn_expr *given = tn_read(c, loss->labels, d.at), *label = tn_cast(c, TN_INDEX, given);
    tn_expr *value = loss->weights ? tn_read(c, loss->weights, TN_EXPRS(c, label)) : tn_number(c, dtype, 1);
    if (logs)
        value =
            tn_mul(c, tn_unary(c, TN_NEG, tn_read(c, logs, tn_exprs_splice(c, d.at, 1, 0, TN_EXPRS(c, label)))), value);
    d.value =
        tn_check(c, value, tn_in_range(c, label, classes), "label {0} is not one of its {1} classes", label, classes);
    if (loss->ignores)
        d.value = tn_when(c, tn_eq(c, given, tn_int(c, TN_I64, loss->ignored)), tn_like(c, value, 0), d.value);
    return tn_compute_node(c, "loss", &d);
}

static tn_node *sum_of(tn_ctx *c, tn_node *x) {
    return tn_reshape(c, tn_reduce(c, TN_ADD, x, tn_ints_range(c, 0, tn_rank(x))), (tn_exprs){0});
}

tn_node *tn_label_loss(tn_ctx *c, tn_node *logs, tn_loss loss) {
    tn_require_axes(c, logs, 2, "its input");
    if (!tn_is_integer(loss.labels->dtype))
        tn_fail(c, TN_BAD_MODEL, "its labels must be integers, not %s", tn_dtypes[loss.labels->dtype].name);
    tn_expr *classes = logs->shape.v[1];
    tn_node *wide = tn_as_reals(c, logs, "its input");
    loss.labels = tn_conform(c, loss.labels, tn_exprs_splice(c, logs->shape, 1, 1, (tn_exprs){0}), "its labels");
    loss.labels = tn_cast_node(c, TN_I64, loss.labels);
    if (loss.weights)
        loss.weights = tn_as_reals(c, tn_conform(c, loss.weights, TN_EXPRS(c, classes), "its weights"), "its weights");
    tn_node *result = weighted_terms(c, &loss, wide, wide->dtype, classes);
    if (loss.total != TN_LOSS_EACH) result = sum_of(c, result);
    if (loss.total == TN_LOSS_MEAN)
        result = tn_map2(c, TN_DIV, result, sum_of(c, weighted_terms(c, &loss, NULL, wide->dtype, classes)));
    return tn_cast_node(c, logs->dtype, result);
}
