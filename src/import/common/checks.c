#include "import/common/checks.h"

#include <string.h>

#include "ops/core/operands.h"
#include "ops/shape/indexing.h"

void tn_check_integer_list(tn_ctx *c, const tn_node *x, const char *noun) {
    enum { MAX = 1 << 10 };
    if (tn_is_float(x->dtype)) tn_fail(c, TN_BAD_MODEL, "%s must be integers, not %s", noun, tn_dtypes[x->dtype].name);
    if (tn_static_count(c, x) > MAX) tn_fail(c, TN_BAD_MODEL, "%s cannot have over %d values", noun, MAX);
}

tn_ints tn_known_ints(tn_ctx *c, const tn_node *x, const char *noun) {
    tn_check_integer_list(c, x, noun);
    int64_t count = tn_static_count(c, x);
    if (count != 0 && x->op == &tn_op_input)
        tn_fail(c, TN_UNSUPPORTED,
                "%s must be known when compiling, and cannot come from input '%s'; fix its value with --const %s=FILE",
                noun, x->name, x->name);
    if (count != 0 && x->op != &tn_op_constant)
        tn_fail(c, TN_UNSUPPORTED,
                "%s must be known when compiling; pin the inputs that this comes from with --shape or --const", noun);
    tn_ints values = {0};
    for (int64_t i = 0; i < count; i++) TN_PUSH(c, values, tn_get_value(x->dtype, tn_constant_of(x)->data, i).i);
    return values;
}

int tn_known_axis(tn_ctx *c, tn_node *x, int rank) {
    return tn_axis(c, tn_known_ints(c, tn_as_scalar(c, x, "its axis"), "its axis").v[0], rank);
}

tn_node *tn_bucketize_by_attr(tn_ctx *c, tn_attr_reader *attrs, tn_node *x) {
    tn_floats given = tn_attr_required(c, attrs, "boundaries", TN_ATTR_FLOATS)->reals;
    float *boundaries = TN_NEW(c, float, given.len);
    TN_EACH (boundary, given) boundaries[boundary_at] = (float)boundary;
    return tn_bucketize(c, x, boundaries, given.len);
}

tn_seed tn_seed_by_attrs(tn_ctx *c, tn_attr_reader *attrs) {
    int64_t first = tn_attr_int(c, attrs, "seed", 0), second = tn_attr_int(c, attrs, "seed2", 0);
    return (tn_seed){first || second, tn_hash_mix(tn_hash_mix(1, (uint64_t)first), (uint64_t)second)};
}

const char *tn_dead_branch_message(tn_ctx *c, const tn_error *why) {
    const char *from_node = strstr(why->message, "node '");
    return tn_format(c, "these inputs take a branch that cannot run: %s", from_node ? from_node : why->message);
}
