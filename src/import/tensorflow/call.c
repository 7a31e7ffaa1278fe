/* TensorFlow's own kinds of attribute, and a rule's outputs. */
#include <ctype.h>

#include "import/tensorflow/rule.h"

/* All lists have one kind, and an empty list may be written as no value at all. */
static tn_attr convert(tn_ctx *c, const tn_attr *attr, tn_attr_kind kind) {
    bool is_list = attr->kind == TN_ATTR_INTS || attr->kind == TN_ATTR_OTHER;
    if (!is_list || (kind != TN_ATTR_INTS && kind != TN_ATTR_FLOATS && kind != TN_ATTR_STRINGS))
        tn_fail_attr_kind(c, attr->name, kind);
    return *attr;
}

/* By TensorFlow's convention, T, Tidx, N and the other names with a capital only restate what the inputs show. */
static const char *explain_unread(tn_ctx *c, const void *vertex, const tn_attr *attr) {
    const char *ignored = ((const tn_tf_vertex *)vertex)->node->rule->ignored;
    if (isupper((unsigned char)attr->name[0]) || (ignored && tn_word_position(ignored, attr->name) >= 0)) return NULL;
    return tn_format(c, "its attribute '%s' is not supported; export it without", attr->name);
}

const tn_attr_style tn_tf_attr_style = {"attribute", .convert = convert, .explain_unread = explain_unread};

tn_dtype tn_tf_type(tn_ctx *c, tn_tf_call *op, const char *name, tn_dtype otherwise) {
    const tn_attr *attr = tn_attr_optional(c, op->attrs, name, TN_ATTR_TYPE);
    return attr ? tn_tf_dtype(c, attr->integer) : otherwise;
}

tn_tf_shape tn_tf_shape_of(tn_ctx *c, tn_tf_call *op, const char *name) {
    const tn_attr *attr = tn_attr_optional(c, op->attrs, name, TN_ATTR_SHAPE);
    return attr ? *(const tn_tf_shape *)attr->object : (tn_tf_shape){0};
}

bool tn_tf_has_channels_first(tn_ctx *c, tn_tf_call *op) {
    return tn_attr_choice(c, op->attrs, "data_format", "NHWC NCHW NDHWC NCDHW CHANNELS_LAST CHANNELS_FIRST") % 2;
}

tn_node *tn_tf_give_value(tn_ctx *c, tn_tf_call *op, tn_tf_value value) {
    TN_PUSH(c, op->results, value);
    return NULL;
}

tn_node *tn_tf_give(tn_ctx *c, tn_tf_call *op, tn_node *tensor) {
    return tn_tf_give_value(c, op, tn_tf_tensor_value(tensor));
}
