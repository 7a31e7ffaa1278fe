/* Parses MXNet's attributes, which are Python text, and has the helpers for a rule's inputs and results. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "import/mxnet/rule.h"

static const char blanks[] = " \t";

static const char *text_of(const tn_attr *attr) { return (const char *)attr->bytes.data; }

bool tn_mx_is_none(const tn_mx_node *node, const char *name) {
    const tn_attr *attr = tn_find_attr(node->attributes, name);
    return attr && attr->kind == TN_ATTR_NONE;
}

const char *tn_mx_peek(const tn_mx_node *node, const char *name) {
    const tn_attr *attr = tn_find_attr(node->attributes, name);
    return attr && attr->kind != TN_ATTR_NONE ? text_of(attr) : NULL;
}

/* Hints for training and tuning may be on any node. Old files do not put underscores around the user's own. */
static bool is_note(const char *name) {
    static const char *const endings[] = {"ctx_group", "lr_mult", "wd_mult", "force_mirroring", "mirror_stage"};
    size_t length = strlen(name);
    for (int i = 0; i < TN_COUNT(endings); i++)
        if (length >= strlen(endings[i]) && strcmp(name + length - strlen(endings[i]), endings[i]) == 0) return true;
    return strncmp(name, "__", 2) == 0 || tn_word_position("ctx cudnn_off cudnn_tune workspace", name) >= 0;
}

static const char *explain_unread(tn_ctx *c, const void *node, const tn_attr *attr) {
    (void)node;
    if (is_note(attr->name)) return NULL;
    return tn_format(c, "it has the attribute %s=%.60s, which Tenon does not implement; export the model without it",
                     attr->name, text_of(attr));
}

static _Noreturn void fail_value(tn_ctx *c, const tn_attr *attr, const char *expected) {
    tn_fail(c, TN_BAD_MODEL, "its attribute '%s' is '%.60s', but must be %s", attr->name, text_of(attr), expected);
}

/* Parses text such as "2", "(3, 3)", "[0.1,0.2]", "(None, 4L)" and "(1,)". */
static bool parse_list(tn_ctx *c, const char *text, tn_floats *values) {
    text += strspn(text, blanks);
    const char *close = *text == '(' ? ")" : *text == '[' ? "]" : "";
    for (text += strlen(close); text += strspn(text, blanks), *text != *close;) {
        char *end;
        TN_PUSH(c, *values, strtod(text, &end));
        size_t length = (size_t)(end - text);
        if (strncmp(text, "None", 4) == 0) {
            values->v[values->len - 1] = NAN;
            length = 4;
        }
        text += length + (text[length] == 'L');
        text += strspn(text, blanks);
        if (length == 0 || (*text != ',' && *text != *close)) return false;
        text += *text == ',';
    }
    text += strlen(close);
    return !text[strspn(text, blanks)];
}

static int64_t whole(tn_ctx *c, const tn_attr *attr, double value) {
    if (fabs(value) <= TN_MAX_DIM && value == floor(value)) return (int64_t)value;
    fail_value(c, attr, tn_format(c, "whole and from %d to %d", -TN_MAX_DIM, TN_MAX_DIM));
}

/* The file does not say what type an attribute has, so its text is parsed as the kind that the rule asks for. */
static tn_attr convert(tn_ctx *c, const tn_attr *attr, tn_attr_kind kind) {
    tn_attr value = {attr->name, kind, .bytes = attr->bytes};
    if (kind == TN_ATTR_STRING) {
        if (attr->bytes.size == 0) fail_value(c, attr, "a word");
        return value;
    }
    if (kind == TN_ATTR_BOOL) {
        int position = tn_word_position("False True false true 0 1", text_of(attr));
        if (position < 0) fail_value(c, attr, "True or False");
        value.integer = position % 2;
        return value;
    }
    if (!parse_list(c, text_of(attr), &value.reals)) fail_value(c, attr, "numeric");
    if (kind == TN_ATTR_INTS)
        TN_EACH (real, value.reals) TN_PUSH(c, value.integers, whole(c, attr, real));
    if (kind != TN_ATTR_INT && kind != TN_ATTR_FLOAT) return value;
    if (value.reals.len != 1) fail_value(c, attr, "one number");
    value.real = value.reals.v[0];
    if (kind == TN_ATTR_INT) value.integer = whole(c, attr, value.real);
    return value;
}

const tn_attr_style tn_mx_attr_style = {"attribute", .has_doubles = true, .allows_repeats = true, .convert = convert,
                                        .explain_unread = explain_unread};

const double *tn_mx_real_array(tn_ctx *c, tn_mx_call *op, const char *name, int count, const double *otherwise) {
    const tn_attr *attr = tn_attr_optional(c, op->attrs, name, TN_ATTR_FLOATS);
    if (attr && attr->reals.len != count)
        fail_value(c, attr, count == 1 ? "one number" : tn_format(c, "%d numbers", count));
    return attr ? attr->reals.v : otherwise;
}

int64_t tn_mx_count(tn_ctx *c, tn_mx_call *op, const char *name) {
    return tn_attr_int_in(c, op->attrs, name, 0, 1, TN_MAX_DIM);
}

tn_dtype tn_mx_type(tn_ctx *c, tn_mx_call *op, const char *name, tn_dtype otherwise) {
    static const char by_code[] =
        "float32 float64 float16 uint8 int32 int8 int64 bool int16 uint16 uint32 uint64 bfloat16";
    return tn_attr_has(op->attrs, name) ? tn_mx_dtype(c, tn_attr_choice(c, op->attrs, name, by_code)) : otherwise;
}

void tn_mx_expect_inputs(tn_ctx *c, const tn_mx_call *op, int count) {
    if (op->in.len != count)
        tn_fail(c, TN_BAD_MODEL, "it has %d input%s, but its attributes call for %d", op->in.len,
                op->in.len == 1 ? "" : "s", count);
}

tn_node *tn_mx_real_input(tn_ctx *c, const tn_mx_call *op, int nth) {
    tn_require_same_type(c, op->in.v[0], op->in.v[nth]);
    return tn_as_reals(c, op->in.v[nth], "its input");
}

tn_node *tn_mx_pictures(tn_ctx *c, const tn_mx_call *op) {
    return tn_conform(c, tn_mx_real_input(c, op, 0), TN_EXPRS(c, NULL, NULL, NULL, NULL), "its input");
}

tn_node *tn_mx_narrowed(tn_ctx *c, const tn_mx_call *op, tn_node *result) {
    return tn_cast_node(c, op->in.v[0]->dtype, result);
}

tn_node *tn_mx_with_an_axis(tn_ctx *c, tn_node *x) { return tn_rank(x) ? x : tn_flattened(c, x); }
