#include "import/common/checks.h"

#include <inttypes.h>
#include <string.h>

#include "ops/core/operands.h"

void tn_check_count(tn_ctx *c, const char *noun, int count, int least, int max, const char *when) {
    if (least <= count && count <= max) return;
    const char *bound = least == max ? "" : count < least ? "at least " : "at most ";
    tn_fail(c, TN_BAD_MODEL, "it has %d %s%s, but %smust have %s%d", count, noun, count == 1 ? "" : "s", when, bound,
            count < least ? least : max);
}

void tn_fail_missing_attribute(tn_ctx *c, const char *name) {
    tn_fail(c, TN_BAD_MODEL, "it lacks the attribute '%s', which is required", name);
}

void tn_fail_attribute_range(tn_ctx *c, const char *name, int64_t value, int64_t lo, int64_t hi) {
    tn_fail(c, TN_BAD_MODEL, "its attribute '%s' has the value %" PRId64 ", but must be from %" PRId64 " to %" PRId64,
            name, value, lo, hi);
}

int tn_attribute_choice(tn_ctx *c, const char *name, const char *value, const char *choices) {
    tn_strings words = tn_words(c, choices, " ");
    TN_EACH (word, words)
        if (strcmp(word, value) == 0) return word_at;
    tn_fail(c, TN_UNSUPPORTED, "its attribute '%s' is '%.60s', but must be one of: %s", name, value,
            tn_join(c, words, ", "));
}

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
