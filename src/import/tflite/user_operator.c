/* Imports an operator that the user supplies, with its options as the function's attributes. */
#include "import/common/user_operators.h"
#include "import/tflite/rule.h"

/* FlexBuffers have one kind of list, and writers differ in whether a flag is a bool. */
static tn_attr convert(tn_ctx *c, const tn_attr *attr, tn_attr_kind kind) {
    bool is_empty_list = attr->kind == TN_ATTR_INTS && kind == TN_ATTR_FLOATS && !attr->integers.len;
    if (!is_empty_list && !(attr->kind == TN_ATTR_INT && kind == TN_ATTR_BOOL)) tn_fail_attr_kind(c, attr->name, kind);
    return *attr;
}

static const tn_attr_style style = {"option", .convert = convert};

static bool has_any_field(tn_fb_table table) {
    for (int i = 0; i < table.field_count; i++)
        if (tn_fb_has(table, i)) return true;
    return false;
}

/* Options that Tenon cannot name are one attribute, which a function can only ignore. */
static tn_attrs unnamed_options(tn_ctx *c, const tn_tflite_operator *source) {
    tn_attrs options = {0};
    if (source->custom_options.size && tn_flex_attributes(c, source->custom_options, &options)) return options;
    const char *name = source->custom_options.size      ? "custom_options"
                       : has_any_field(source->options) ? "builtin_options"
                                                        : NULL;
    if (name) TN_PUSH(c, options, tn_copy(c, &(tn_attr){name}, sizeof(tn_attr)));
    return options;
}

static tn_node *import_user_operator(tn_ctx *c, tn_tflite_call *op) {
    const tn_tflite_operator *source = op->source;
    bool has_table = op->attrs->list.len && !source->custom_options.size;
    tn_attr_reader *attrs = has_table ? op->attrs : tn_read_attrs(c, &style, unnamed_options(c, source));
    tn_nodes outputs = tn_apply_user_operator(c, source->rule, op->in, attrs);
    /* A builtin's table lists every option, and only those that the file sets have to be read. */
    TN_EACH (attr, attrs->list)
        if (!attrs->was_read[attr_at] && (!has_table || tn_fb_has(source->options, attr_at)))
            tn_fail(c, TN_UNSUPPORTED, "it has the option '%s', " TN_UNREAD_BY_FUNCTION, attr->name);
    tn_tflite_require_outputs(c, op, outputs.len);
    op->out = outputs;
    return NULL;
}

const tn_tflite_rule tn_tflite_user_row = {"", 0, TN_VARIADIC, TN_VARIADIC, import_user_operator, TN_TFLITE_CUSTOM};
