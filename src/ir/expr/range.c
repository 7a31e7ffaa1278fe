/* Bounds on the value of an integer expression. */
#include "ir/expr/intern.h"
#include "ir/loop/loop.h"

typedef struct {
    int64_t lo, hi;
} range;

static const range unbounded = {INT64_MIN, INT64_MAX};

static bool is_end(int64_t bound) { return bound == INT64_MIN || bound == INT64_MAX; }
static range range_of(const tn_expr *e) { return (range){e->lo, e->hi}; }
static range hull(range a, range b) { return (range){tn_imin(a.lo, b.lo), tn_imax(a.hi, b.hi)}; }
static range negated(range a) {
    return (range){a.hi == INT64_MAX || a.hi == INT64_MIN ? INT64_MIN : -a.hi, a.lo == INT64_MIN ? INT64_MAX : -a.lo};
}

static range whole(tn_dtype t) {
    return tn_is_float(t) || tn_dtypes[t].bits == 64 ? unbounded : (range){tn_lowest(t).i, tn_highest(t).i};
}

static range sum(range a, range b) {
    range r;
    if (a.lo == INT64_MIN || b.lo == INT64_MIN || __builtin_add_overflow(a.lo, b.lo, &r.lo)) r.lo = INT64_MIN;
    if (a.hi == INT64_MAX || b.hi == INT64_MAX || __builtin_add_overflow(a.hi, b.hi, &r.hi)) r.hi = INT64_MAX;
    return r;
}

static range corner(int64_t a, int64_t b) {
    int64_t product = 0;
    if (a && b && (is_end(a) || is_end(b) || __builtin_mul_overflow(a, b, &product)))
        return (a < 0) == (b < 0) ? (range){INT64_MAX - 1, INT64_MAX} : (range){INT64_MIN, INT64_MIN + 1};
    return (range){product, product};
}

static range product(range a, range b) {
    return hull(hull(corner(a.lo, b.lo), corner(a.lo, b.hi)), hull(corner(a.hi, b.lo), corner(a.hi, b.hi)));
}

static int64_t floor_quotient(int64_t a, int64_t b) { return is_end(a) ? a : a / b - (a % b < 0); }

static range quotient(range a, range b) {
    if (b.lo < 0) return unbounded;
    if (b.lo == b.hi && b.lo > 0) return (range){floor_quotient(a.lo, b.lo), floor_quotient(a.hi, b.lo)};
    return hull(a, (range){0, 0});
}

static range modulus(range a, range b) {
    if (b.lo < 0) return unbounded;
    int64_t hi = b.hi == INT64_MAX ? INT64_MAX : tn_imax(b.hi - 1, 0);
    return (range){0, a.lo >= 0 ? tn_imin(a.hi, hi) : hi};
}

/* Finds the range of the powers of 2 that a shift multiplies or divides by. Returns false if it may shift every bit
 * out. */
static bool powers_of(const tn_expr *shift, range *powers) {
    range places = range_of(shift->arg[1]);
    if (places.lo < 0 || places.hi >= tn_imin(tn_dtypes[shift->dtype].bits, 63)) return false;
    *powers = (range){INT64_C(1) << places.lo, INT64_C(1) << places.hi};
    return true;
}

static range shifted(const tn_expr *e, range a) {
    range by;
    if (!powers_of(e, &by)) return unbounded;
    if (e->op == TN_SHIFT_LEFT) return product(a, by);
    return hull(quotient(a, (range){by.lo, by.lo}), quotient(a, (range){by.hi, by.hi}));
}

/* Returns the range of a product of two int32, divided by 2^bits and rounded to the nearest integer. */
static range high_product(range a, range b, int bits) {
    range half = {INT64_C(1) << (bits - 1), INT64_C(1) << (bits - 1)};
    return quotient(sum(product(a, b), half), sum(half, half));
}

/* Returns the range that an expression would have if its type never overflowed. */
static range exact(const tn_expr *e) {
    range a = e->arity > 0 ? range_of(e->arg[0]) : unbounded, b = e->arity > 1 ? range_of(e->arg[1]) : unbounded;
    switch (e->op) {
    case TN_CONST: return (range){e->value.i, e->value.i};
    case TN_VAR: return e->limit ? (range){0, modulus(unbounded, (range){0, e->limit->hi}).hi} : range_of(e);
    case TN_LOAD:
        if (!e->buffer->is_bounded) return unbounded;
        /* The lanes that are not read are zero. */
        return hull((range){e->buffer->lo, e->buffer->hi},
                    e->arity > 1 ? (range){0, 0} : (range){INT64_MAX, INT64_MIN});
    case TN_CHECK:
    case TN_SPLAT:
    case TN_LANE: return a;
    case TN_CAST: return e->dtype == TN_BOOL ? unbounded : a;
    case TN_SELECT:
    case TN_WHEN: return hull(b, range_of(e->arg[2]));
    case TN_ADD: return sum(a, b);
    case TN_SUB: return sum(a, negated(b));
    case TN_NEG: return negated(a);
    case TN_MUL: return product(a, b);
    case TN_MUL_Q31: return high_product(a, b, 31);
    case TN_MUL_HIGH: return sum(high_product(a, b, 32), range_of(e->arg[2]));
    case TN_HALVE: return hull(a, (range){0, 0});
    case TN_SHIFT_LEFT:
    case TN_SHIFT_RIGHT: return shifted(e, a);
    case TN_FLOOR_DIV: return quotient(a, b);
    case TN_MOD: return modulus(a, b);
    case TN_MIN: return (range){tn_imin(a.lo, b.lo), tn_imin(a.hi, b.hi)};
    case TN_MAX: return (range){tn_imax(a.lo, b.lo), tn_imax(a.hi, b.hi)};
    default: return unbounded;
    }
}

static bool may_wrap(const tn_expr *e, range r) {
    if (e->dtype == TN_INDEX || e->op == TN_CONST) return false;
    if (e->dtype == TN_I64) return e->op != TN_CAST && (r.lo == INT64_MIN || r.hi == INT64_MAX);
    return r.lo < whole(e->dtype).lo || r.hi > whole(e->dtype).hi;
}

void tn_infer_range(tn_expr *e) {
    /* The upper half of uint64 does not fit the bounds, so nothing is known about that type. */
    range r = tn_is_float(e->dtype) || e->dtype == TN_U64 ? unbounded : exact(e);
    if (may_wrap(e, r)) r = whole(e->dtype);
    e->lo = r.lo;
    e->hi = r.hi;
}
