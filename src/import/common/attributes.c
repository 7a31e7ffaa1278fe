#include "import/common/attributes.h"

#include <inttypes.h>
#include <string.h>

#include "import/common/protobuf.h"
#include "ops/core/operands.h"

int tn_word_position(const char *list, const char *word) {
    for (int position = 0; *list; position++, list += *list == ' ') {
        size_t length = strcspn(list, " ");
        if (strncmp(list, word, length) == 0 && !word[length]) return position;
        list += length;
    }
    return -1;
}

tn_attr *tn_find_attr(tn_attrs list, const char *name) {
    TN_EACH (attr, list)
        if (strcmp(attr->name, name) == 0) return attr;
    return NULL;
}

tn_attr_reader *tn_read_attrs(tn_ctx *c, const tn_attr_style *style, tn_attrs list) {
    return tn_copy(c, &(tn_attr_reader){style, list, TN_NEW(c, bool, list.len)}, sizeof(tn_attr_reader));
}

void tn_refuse_unread_attrs(tn_ctx *c, const tn_attr_reader *attrs, const void *node) {
    if (!attrs->style->explain_unread) return;
    TN_EACH (attr, attrs->list) {
        const char *message = attrs->was_read[attr_at] ? NULL : attrs->style->explain_unread(c, node, attr);
        if (message && attrs->style->unread_cure)
            tn_fail(c, TN_UNSUPPORTED, "it has the attribute '%s', %s", attr->name, attrs->style->unread_cure);
        if (message) tn_fail(c, TN_UNSUPPORTED, "%s", message);
    }
}

void tn_fail_attr_kind(tn_ctx *c, const char *name, tn_attr_kind kind) {
    static const char *const nouns[] = {[TN_ATTR_INT] = "an integer",
                                        [TN_ATTR_BOOL] = "a bool",
                                        [TN_ATTR_TYPE] = "a type",
                                        [TN_ATTR_FLOAT] = "a float",
                                        [TN_ATTR_STRING] = "a string",
                                        [TN_ATTR_INTS] = "a list of integers",
                                        [TN_ATTR_FLOATS] = "a list of floats",
                                        [TN_ATTR_STRINGS] = "a list of strings",
                                        [TN_ATTR_SHAPE] = "a shape",
                                        [TN_ATTR_TENSOR] = "a tensor",
                                        [TN_ATTR_GRAPH] = "a graph",
                                        [TN_ATTR_FUNCTION] = "a function"};
    tn_fail(c, TN_BAD_MODEL, "its attribute '%s' must be %s", name, nouns[kind]);
}

void tn_fail_missing_attr(tn_ctx *c, const char *name) {
    tn_fail(c, TN_BAD_MODEL, "it lacks the attribute '%s', which is required", name);
}

bool tn_attr_has(tn_attr_reader *attrs, const char *name) {
    const tn_attr *attr = tn_find_attr(attrs->list, name);
    if (attr && attr->kind == TN_ATTR_NONE) tn_attr_ignore(attrs, name); /* a null has no more to read */
    return attr && attr->kind != TN_ATTR_NONE;
}

const char *tn_attr_require(tn_ctx *c, tn_attr_reader *attrs, const char *name) {
    if (!tn_attr_has(attrs, name)) tn_fail_missing_attr(c, name);
    return name;
}

void tn_attr_ignore(tn_attr_reader *attrs, const char *names) {
    TN_EACH (attr, attrs->list) attrs->was_read[attr_at] |= tn_word_position(names, attr->name) >= 0;
}

void tn_attr_ignore_all(tn_attr_reader *attrs) {
    for (int i = 0; i < attrs->list.len; i++) attrs->was_read[i] = true;
}

/* The list is made anew, because the old one may belong to the parsed model, which can be imported again. */
void tn_attr_set(tn_ctx *c, tn_attr_reader *attrs, tn_attr attr) {
    tn_attr *old = tn_find_attr(attrs->list, attr.name), *copy = tn_copy(c, &attr, sizeof attr);
    tn_attrs list = {0};
    TN_EACH (each, attrs->list) TN_PUSH(c, list, each == old ? copy : each);
    if (!old) TN_PUSH(c, list, copy);
    bool *was_read = TN_NEW(c, bool, list.len);
    for (int i = 0; i < attrs->list.len; i++) was_read[i] = attrs->was_read[i];
    *attrs = (tn_attr_reader){attrs->style, list, was_read};
}

const tn_attr *tn_attr_optional(tn_ctx *c, tn_attr_reader *attrs, const char *name, tn_attr_kind kind) {
    const tn_attr *found = NULL;
    TN_EACH (attr, attrs->list) {
        if (strcmp(attr->name, name) != 0) continue;
        if (found && !attrs->style->allows_repeats) tn_fail(c, TN_BAD_MODEL, "it has the attribute '%s' twice", name);
        if (!found) found = attr;
        attrs->was_read[attr_at] = true;
    }
    if (!found || found->kind == TN_ATTR_NONE) return NULL;
    if (found->kind == kind) return found;
    tn_attr converted = attrs->style->convert(c, found, kind);
    return tn_copy(c, &converted, sizeof converted);
}

const tn_attr *tn_attr_required(tn_ctx *c, tn_attr_reader *attrs, const char *name, tn_attr_kind kind) {
    const tn_attr *attr = tn_attr_optional(c, attrs, name, kind);
    if (!attr) tn_fail_missing_attr(c, name);
    return attr;
}

int64_t tn_attr_int(tn_ctx *c, tn_attr_reader *attrs, const char *name, int64_t otherwise) {
    const tn_attr *attr = tn_attr_optional(c, attrs, name, TN_ATTR_INT);
    return attr ? attr->integer : otherwise;
}

static int64_t in_range(tn_ctx *c, tn_attr_reader *attrs, const char *name, const char *verb, int64_t value, int64_t lo,
                        int64_t hi) {
    if (lo <= value && value <= hi) return value;
    tn_attr_require(c, attrs, name);
    tn_fail(c, TN_BAD_MODEL, "its %s '%s' %s %" PRId64 ", but must be from %" PRId64 " to %" PRId64, attrs->style->noun,
            name, verb, value, lo, hi);
}

void tn_check_attr_item(tn_ctx *c, tn_attr_reader *attrs, const char *name, int64_t value, int64_t lo, int64_t hi) {
    in_range(c, attrs, name, "has the value", value, lo, hi);
}

int64_t tn_attr_int_in(tn_ctx *c, tn_attr_reader *attrs, const char *name, int64_t otherwise, int64_t lo, int64_t hi) {
    return in_range(c, attrs, name, "is", tn_attr_int(c, attrs, name, otherwise), lo, hi);
}

bool tn_attr_flag(tn_ctx *c, tn_attr_reader *attrs, const char *name, bool otherwise) {
    const tn_attr *attr = tn_attr_optional(c, attrs, name, TN_ATTR_BOOL);
    return attr ? attr->integer != 0 : otherwise;
}

int tn_attr_axis(tn_ctx *c, tn_attr_reader *attrs, const char *name, int64_t otherwise, int rank) {
    return tn_axis(c, tn_attr_int(c, attrs, name, otherwise), rank);
}

double tn_attr_float(tn_ctx *c, tn_attr_reader *attrs, const char *name, double otherwise) {
    const tn_attr *attr = tn_attr_optional(c, attrs, name, TN_ATTR_FLOAT);
    return attr ? attr->real : attrs->style->has_doubles ? otherwise : (float)otherwise;
}

const char *tn_attr_string(tn_ctx *c, tn_attr_reader *attrs, const char *name, const char *otherwise) {
    const tn_attr *attr = tn_attr_optional(c, attrs, name, TN_ATTR_STRING);
    return attr ? tn_proto_text(c, attr->bytes) : otherwise;
}

int tn_choice_of(tn_ctx *c, const char *name, const char *value, const char *choices) {
    int position = tn_word_position(choices, value);
    if (position < 0)
        tn_fail(c, TN_UNSUPPORTED, "its attribute '%s' is '%.60s', but must be one of: %s", name, value,
                tn_join(c, tn_words(c, choices, " "), ", "));
    return position;
}

int tn_attr_choice(tn_ctx *c, tn_attr_reader *attrs, const char *name, const char *choices) {
    const char *value = tn_attr_string(c, attrs, name, "");
    return *value ? tn_choice_of(c, name, value, choices) : 0;
}

tn_ints tn_attr_ints(tn_ctx *c, tn_attr_reader *attrs, const char *name) {
    const tn_attr *attr = tn_attr_optional(c, attrs, name, TN_ATTR_INTS);
    return attr ? tn_ints_of(c, attr->integers.v, attr->integers.len) : (tn_ints){0};
}

tn_ints tn_attr_ints_in(tn_ctx *c, tn_attr_reader *attrs, const char *name, int64_t lo, int64_t hi) {
    tn_ints values = tn_attr_ints(c, attrs, name);
    TN_EACH (value, values) tn_check_attr_item(c, attrs, name, value, lo, hi);
    return values;
}

tn_ints tn_attr_n_ints(tn_ctx *c, tn_attr_reader *attrs, const char *name, int count, int64_t otherwise, int64_t lo,
                       int64_t hi) {
    tn_ints values = tn_attr_ints_in(c, attrs, name, lo, hi);
    if (values.len == 0 && lo <= otherwise && otherwise <= hi) return tn_ints_filled(c, count, otherwise);
    if (values.len == count) return values;
    tn_attr_require(c, attrs, name);
    tn_fail(c, TN_BAD_MODEL, "its %s '%s' is %s, but must have %d values for this input", attrs->style->noun, name,
            tn_ints_text(c, values), count);
}

tn_floats tn_attr_floats(tn_ctx *c, tn_attr_reader *attrs, const char *name) {
    const tn_attr *attr = tn_attr_optional(c, attrs, name, TN_ATTR_FLOATS);
    int count = attr ? attr->reals.len : 0;
    return count ? (tn_floats){tn_copy(c, attr->reals.v, (size_t)count * sizeof(double)), count, count}
                 : (tn_floats){0};
}

tn_strings tn_attr_strings(tn_ctx *c, tn_attr_reader *attrs, const char *name) {
    const tn_attr *attr = tn_attr_optional(c, attrs, name, TN_ATTR_STRINGS);
    tn_strings values = {0};
    for (int i = 0; attr && i < attr->strings.len; i++) TN_PUSH(c, values, tn_proto_text(c, attr->strings.v[i]));
    return values;
}
