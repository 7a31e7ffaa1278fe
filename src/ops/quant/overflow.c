/* Detects overflow when rounding to a number system. A check inside the rounding formula would stop a kernel's whole
 * epilogue from being vectorized. So the formula passes out-of-range values through unchanged, and a separate reduction
 * then looks for them in the result. */
#include "ops/quant/numbers.h"

#include <float.h>
#include <math.h>

#include "ops/core/cast.h"

typedef struct {
    tn_expr *check;
} guard_attrs;

static const guard_attrs *attrs_of(const tn_node *n) { return n->attrs; }

tn_number_limits tn_limits_of_system(tn_ctx *c, const tn_number_system *system) {
    if (system->kind != TN_SYSTEM_FLOAT) {
        const float *ends = tn_round_values(c, system, (const float[]){-FLT_MAX, FLT_MAX}, 2);
        return (tn_number_limits){isfinite(ends[0]) ? ends[0] : -INFINITY, isfinite(ends[1]) ? ends[1] : INFINITY};
    }
    double highest = tn_highest(system->storage).f;
    return highest > FLT_MAX / 2 ? (tn_number_limits){-INFINITY, INFINITY} : (tn_number_limits){-highest, highest};
}

/* The input is 1 wherever a value overflowed. This fills in the check's condition: the input's maximum must be 0. */
static tn_compute define_guard(tn_ctx *c, const tn_node *n) {
    tn_compute d = tn_begin_compute(c, n->shape);
    tn_node *faults = n->in.v[0];
    tn_expr *any = tn_add_reduction(c, &d, TN_MAX, tn_read(c, faults, tn_reduce_over(c, &d, faults->shape)));
    tn_expr **check = attrs_of(n)->check->arg;
    d.value =
        tn_rebuild(c, attrs_of(n)->check, (tn_expr *[]){any, tn_le(c, any, tn_like(c, any, 0)), check[2], check[3]});
    return d;
}

static const tn_op guard = {"overflow check", define_guard, .has_effect = true,
                            .attributes = TN_ATTRIBUTES(guard_attrs, TN_FIELD(guard_attrs, check))};

static tn_expr *is_beyond(tn_ctx *c, tn_expr *x, tn_number_limits limits) {
    return tn_or(c, tn_lt(c, x, tn_like(c, x, limits.lowest)), tn_lt(c, tn_like(c, x, limits.highest), x));
}

static tn_expr *overflows(tn_ctx *c, tn_expr *x, tn_number_limits limits) {
    tn_expr *is_number = tn_and(c, tn_lt(c, tn_like(c, x, TN_HIGHEST_MASK), x), tn_lt(c, x, tn_like(c, x, INFINITY)));
    return tn_and(c, is_beyond(c, x, limits), is_number);
}

/* The operands are a value and its rounded form. */
static tn_expr *rounded_if_it_fits(tn_ctx *c, tn_dtype dtype, tn_number_limits limits) {
    tn_expr *wide = tn_cast(c, tn_dtypes[dtype].wide, tn_operand(c, 0, dtype));
    return tn_cast(c, dtype,
                   tn_select(c, is_beyond(c, wide, limits), wide, tn_cast(c, wide->dtype, tn_operand(c, 1, dtype))));
}

tn_node *tn_round_or_fail(tn_ctx *c, const tn_number_system *system, tn_node *table, tn_number_limits limits,
                          tn_node *x, const char *message) {
    tn_node *rounded = tn_round_to_system(c, system, table, x);
    if (isinf(limits.lowest) && isinf(limits.highest)) return rounded;
    tn_node *result = tn_map_node(c, TN_NODES(c, x, rounded), rounded_if_it_fits(c, x->dtype, limits));
    tn_expr *wide = tn_cast(c, tn_dtypes[x->dtype].wide, tn_operand(c, 0, x->dtype));
    tn_expr *fault = tn_cast(c, TN_F32, overflows(c, wide, limits));
    tn_expr *check = tn_check(c, fault, tn_operand(c, 0, TN_BOOL), message, NULL, NULL);
    tn_append_node(c, &(tn_node){&guard, TN_F32, .in = TN_NODES(c, tn_map_node(c, TN_NODES(c, result), fault)),
                                 .attrs = &(guard_attrs){check}});
    return result;
}

tn_node *tn_narrow_and_check(tn_ctx *c, tn_dtype narrow, tn_node *x, const char *message) {
    tn_expr *wide = tn_cast(c, tn_dtypes[x->dtype].wide, tn_operand(c, 0, x->dtype)), *size = tn_unary(c, TN_ABS, wide);
    tn_expr *fault =
        tn_and(c, tn_lt(c, tn_like(c, size, tn_highest(narrow).f), size), tn_lt(c, size, tn_like(c, size, INFINITY)));
    return tn_map_node(c, TN_NODES(c, x), tn_cast(c, narrow, tn_check(c, wide, tn_not(c, fault), message, NULL, NULL)));
}

tn_node *tn_round_and_check(tn_ctx *c, const tn_number_system *system, tn_node *table, tn_number_limits limits,
                            tn_node *x, const char *message, bool may_be_mask) {
    if (isinf(limits.lowest) && isinf(limits.highest)) return tn_round_to_system(c, system, table, x);
    tn_expr *wide = tn_cast(c, tn_dtypes[x->dtype].wide, tn_operand(c, 0, x->dtype));
    if (may_be_mask || !tn_is_half(system->storage)) {
        tn_expr *fits = tn_not(c, overflows(c, wide, limits));
        return tn_map_node(c, TN_NODES(c, x, tn_round_to_system(c, system, table, x)),
                           tn_check(c, rounded_if_it_fits(c, x->dtype, limits), fits, message, NULL, NULL));
    }
    return tn_cast_node(c, x->dtype, tn_narrow_and_check(c, system->storage, x, message));
}
