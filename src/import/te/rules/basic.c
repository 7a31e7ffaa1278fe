/* Literals, lists, sizes, placeholders, attributes, and the function itself. */
#include <string.h>

#include "import/common/driver.h"
#include "import/common/protobuf.h"
#include "import/te/rule.h"
#include "ir/graph/limits.h"
#include "support/printable.h"

static int number_of(const tn_te_call *op) { return op->replay->objects.len + 1; }

static tn_te_object run_number(tn_ctx *c, const tn_te_call *op) {
    tn_value value = op->instruction->number;
    return tn_te_of_number(op->variant == TN_BOOL ? tn_bool(c, value.i != 0)
                                                  : tn_const(c, (tn_dtype)op->variant, value));
}

static tn_te_object run_text(tn_ctx *c, const tn_te_call *op) {
    return (tn_te_object){TN_TE_TEXT, .text = tn_proto_text(c, op->instruction->data)};
}

static tn_te_object run_constant(tn_ctx *c, const tn_te_call *op) {
    tn_ints shape = tn_te_integers(c, op->args.v[0], "a size in its shape");
    tn_dtype dtype = tn_te_dtype(c, op->args.v[1]);
    tn_bytes data = op->instruction->data;
    if (tn_checked_count(c, dtype, shape) * (size_t)tn_dtypes[dtype].bytes != data.size)
        tn_fail(c, TN_BAD_MODEL, "its %zu bytes do not fit its shape; save the function again", data.size);
    for (size_t i = 0; dtype == TN_BOOL && i < data.size; i++)
        if (data.data[i] > 1) tn_fail(c, TN_BAD_MODEL, "it holds a bool that is neither 0 nor 1");
    return tn_te_of_tensor(
        tn_constant(c, dtype, tn_exprs_from_ints(c, shape), data.size ? (const void *)data.data : ""));
}

static tn_te_object run_list(tn_ctx *c, const tn_te_call *op) {
    TN_EACH (item, op->args)
        if (!item) tn_fail(c, TN_BAD_MODEL, "item %d of a list is left out", item_at);
    return (tn_te_object){TN_TE_LIST, .items = op->args};
}

static tn_te_object run_item(tn_ctx *c, const tn_te_call *op) {
    tn_te_objects items = tn_te_expect(c, op->args.v[0], TN_TE_LIST, "its list")->items;
    int64_t nth = tn_te_integer(c, op->args.v[1], "its position");
    if (nth < 0 || nth >= items.len)
        tn_fail(c, TN_BAD_MODEL, "its list has only %s", tn_count_text(c, items.len, "item"));
    return *items.v[nth];
}

/* The nodes of a function that stands for an operator keep the names of the model. */
static tn_te_object run_name(tn_ctx *c, const tn_te_call *op) {
    const tn_te_object *x = op->args.v[0];
    const char *name = tn_te_name(c, tn_te_expect(c, op->args.v[1], TN_TE_TEXT, "its name"));
    tn_node *n = x && x->is_deferred ? NULL : tn_te_tensor(c, op, x, "its operand");
    if (!op->replay->caller) tn_name_result(n, name);
    return (tn_te_object){TN_TE_TENSOR, .node = n, .text = name};
}

static tn_te_object run_size(tn_ctx *c, const tn_te_call *op) {
    tn_te_replay *replay = op->replay;
    const char *name = tn_te_name(c, op->args.v[0]);
    tn_expr *size = replay->sizes ? replay->sizes[number_of(op)]
                    : name        ? tn_map_get_string(&replay->named_sizes, name)
                                  : NULL;
    if (!size) size = tn_symbol(c, name ?: tn_format(c, "size%d", number_of(op)), 0, TN_MAX_DIM);
    if (name) tn_map_put_string(c, &replay->named_sizes, name, size);
    return (tn_te_object){TN_TE_SCALAR, .expr = size, .text = name};
}

static tn_te_object run_dim(tn_ctx *c, const tn_te_call *op) {
    const tn_te_object *x = op->args.v[0];
    const tn_node *n = x && x->kind == TN_TE_BUFFER ? x->node : tn_te_tensor(c, op, x, "its operand");
    return tn_te_of_scalar(n->shape.v[tn_axis(c, tn_te_integer(c, op->args.v[1], "its axis"), tn_rank(n))]);
}

static tn_te_object run_placeholder(tn_ctx *c, const tn_te_call *op) {
    const tn_te_object *shape = op->args.v[0];
    tn_te_object x = {TN_TE_TENSOR, .text = tn_te_name(c, op->args.v[2]), .placeholder = number_of(op),
                      .dtype = tn_te_dtype(c, op->args.v[1])};
    if (op->replay->inputs) x.node = op->replay->inputs[x.placeholder];
    x.is_deferred = !x.node && (!shape || shape->is_deferred);
    if (!shape || x.is_deferred) return x;
    x.declared_shape = tn_te_shape(c, shape);
    tn_check_tensor_size(c, x.dtype, x.declared_shape);
    x.node =
        x.node ? tn_conform(c, x.node, x.declared_shape, "the input")
               : tn_append_node(c, &(tn_node){&tn_op_input, x.dtype, x.declared_shape, .attrs = &(tn_input_attrs){0}});
    return x;
}

/* ---- Attributes */

static tn_attr_kind kind_of(tn_ctx *c, const tn_te_object *otherwise) {
    if (otherwise && otherwise->kind == TN_TE_TEXT) return TN_ATTR_STRING;
    tn_te_objects items = tn_te_items(c, otherwise, "its default");
    bool has_floats = false;
    TN_EACH (item, items) has_floats |= tn_is_float(tn_te_expect(c, item, TN_TE_NUMBER, "its default")->expr->dtype);
    if (otherwise->kind == TN_TE_LIST) return has_floats ? TN_ATTR_FLOATS : TN_ATTR_INTS;
    return has_floats ? TN_ATTR_FLOAT : otherwise->expr->dtype == TN_BOOL ? TN_ATTR_BOOL : TN_ATTR_INT;
}

/* A default of 1 does not mean that the node's 0.5 is wrong, nor the other way round. */
static tn_attr_kind kind_to_read(const tn_attr *given, tn_attr_kind wanted) {
    if (wanted == TN_ATTR_INT || wanted == TN_ATTR_FLOAT)
        return given->kind == TN_ATTR_INT || given->kind == TN_ATTR_FLOAT || given->kind == TN_ATTR_BOOL ? given->kind
                                                                                                         : wanted;
    if (wanted != TN_ATTR_INTS && wanted != TN_ATTR_FLOATS) return wanted;
    return given->reals.len ? TN_ATTR_FLOATS : given->integers.len ? TN_ATTR_INTS : wanted;
}

static tn_te_object number_like(tn_ctx *c, tn_expr *number, tn_attr_kind wanted) {
    bool is_real = wanted == TN_ATTR_FLOAT || wanted == TN_ATTR_FLOATS;
    return tn_te_of_number(is_real                  ? tn_cast(c, TN_F64, number)
                           : wanted == TN_ATTR_BOOL ? tn_cast(c, TN_BOOL, number)
                                                    : number);
}

static tn_te_object read_attribute(tn_ctx *c, tn_attr_reader *attrs, const char *name, tn_attr_kind wanted) {
    tn_attr_kind kind = kind_to_read(tn_find_attr(attrs->list, name), wanted);
    const tn_attr *attr = tn_attr_required(c, attrs, name, kind);
    if (kind == TN_ATTR_STRING) return (tn_te_object){TN_TE_TEXT, .text = tn_proto_text(c, attr->bytes)};
    if (kind == TN_ATTR_FLOAT) return number_like(c, tn_number(c, TN_F64, attr->real), wanted);
    if (kind == TN_ATTR_INT || kind == TN_ATTR_BOOL) return number_like(c, tn_int(c, TN_I64, attr->integer), wanted);
    tn_te_object list = {TN_TE_LIST};
    for (int i = 0; i < (kind == TN_ATTR_INTS ? attr->integers.len : attr->reals.len); i++) {
        tn_expr *number =
            kind == TN_ATTR_INTS ? tn_int(c, TN_I64, attr->integers.v[i]) : tn_number(c, TN_F64, attr->reals.v[i]);
        tn_te_object item = number_like(c, number, wanted);
        TN_PUSH(c, list.items, tn_copy(c, &item, sizeof item));
    }
    return list;
}

static tn_te_object run_attribute(tn_ctx *c, const tn_te_call *op) {
    const char *name = tn_te_expect(c, op->args.v[0], TN_TE_TEXT, "its name")->text;
    tn_attr_kind kind = kind_of(c, op->args.v[1]);
    tn_attr_reader *attrs = op->replay->attrs;
    tn_te_object value = attrs && tn_attr_has(attrs, name) ? read_attribute(c, attrs, name, kind) : *op->args.v[1];
    value.is_provisional = true;
    return value;
}

/* ---- The function */

static tn_strings texts_in(tn_ctx *c, const tn_te_object *list) {
    tn_te_objects items = list ? tn_te_items(c, list, "its names") : (tn_te_objects){0};
    tn_strings texts = {0};
    TN_EACH (item, items) TN_PUSH(c, texts, tn_te_name(c, item));
    return texts;
}

static tn_strings port_names(tn_ctx *c, tn_te_objects ports, const tn_te_object *given, const char *noun) {
    tn_strings names = texts_in(c, given);
    if (given && names.len != ports.len) tn_fail(c, TN_BAD_MODEL, "it must have one name for each %s", noun);
    for (int i = 0; !given && i < ports.len; i++) TN_PUSH(c, names, ports.v[i]->text ?: tn_format(c, "%s%d", noun, i));
    tn_map seen = {0};
    TN_EACH (name, names) {
        if (tn_map_get_string(&seen, name))
            tn_fail(c, TN_BAD_MODEL, "two %ss are named '%s'; give each a name of its own", noun,
                    tn_printable(c, name));
        tn_map_put_string(c, &seen, name, name);
    }
    return names;
}

static tn_te_objects ports_in(tn_ctx *c, const tn_te_object *list, const char *noun) {
    enum { MAX_PORTS = 1024 };
    tn_te_objects ports = tn_te_expect(c, list, TN_TE_LIST, noun)->items;
    if (ports.len > MAX_PORTS)
        tn_fail(c, TN_UNSUPPORTED, "%s may be at most %d; join some into one tensor", noun, MAX_PORTS);
    return ports;
}

static tn_te_object run_function(tn_ctx *c, const tn_te_call *op) {
    tn_te_signature s = {ports_in(c, op->args.v[0], "its inputs"), .ignored = texts_in(c, op->args.v[4])};
    bool *is_listed = TN_NEW(c, bool, number_of(op));
    TN_EACH (input, s.inputs) {
        if (!input->placeholder)
            tn_fail(c, TN_BAD_MODEL, "its input %d is not a placeholder; list only those", input_at + 1);
        if (is_listed[input->placeholder]) tn_fail(c, TN_BAD_MODEL, "its input %d is listed twice", input_at + 1);
        is_listed[input->placeholder] = true;
    }
    tn_te_objects outputs = ports_in(c, op->args.v[1], "its outputs");
    if (!outputs.len) tn_fail(c, TN_BAD_MODEL, "it has no outputs; give it at least one");
    TN_EACH (output, outputs) {
        tn_te_object tensor = *output;
        if (output->kind != TN_TE_TENSOR && !output->is_deferred)
            tensor = tn_te_of_tensor(tn_te_tensor(c, op, output, "an output"));
        TN_PUSH(c, s.outputs, tn_copy(c, &tensor, sizeof tensor));
    }
    s.input_names = port_names(c, s.inputs, op->args.v[2], "input");
    s.output_names = port_names(c, s.outputs, op->args.v[3], "output");
    return (tn_te_object){TN_TE_FUNCTION, .signature = tn_copy(c, &s, sizeof s)};
}

const tn_te_rule tn_te_basic_rules[] = {
    {"int", 0, 0, run_number, TN_I64},
    {"float", 0, 0, run_number, TN_F64},
    {"bool", 0, 0, run_number, TN_BOOL},
    {"text", 0, 0, run_text},
    {"constant", 2, 2, run_constant},
    {"list", 0, TN_VARIADIC, run_list, .takes_deferred = true},
    {"item", 2, 2, run_item},
    {"name", 2, 2, run_name, .takes_deferred = true},
    {"size", 0, 1, run_size},
    {"dim", 2, 2, run_dim},
    {"placeholder", 2, 3, run_placeholder, .takes_deferred = true},
    {"attribute", 2, 2, run_attribute},
    {"function", 2, 5, run_function, .takes_deferred = true},
    {0},
};
