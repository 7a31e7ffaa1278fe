/* ONNX's own kinds of attribute, and a rule's outputs. */
#include <inttypes.h>

#include "import/onnx/scope.h"

/* ONNX has no bools among its attributes, so a flag is an integer. */
static tn_attr convert(tn_ctx *c, const tn_attr *attr, tn_attr_kind kind) {
    if (kind == TN_ATTR_BOOL) kind = TN_ATTR_INT;
    if (attr->kind != kind) tn_fail_attr_kind(c, attr->name, kind);
    return *attr;
}

static const char *explain_unread(tn_ctx *c, const void *node, const tn_attr *attr) {
    return tn_format(c,
                     "its attribute '%s' is not one that Tenon knows for this operator in opset %" PRId64
                     "; check the model with onnx.checker, or export it again",
                     attr->name, ((const tn_onnx_node *)node)->opset);
}

const tn_attr_style tn_onnx_attr_style = {"attribute", .convert = convert, .explain_unread = explain_unread};

tn_dtype tn_onnx_type(tn_ctx *c, tn_onnx_call *op, const char *name, tn_dtype otherwise) {
    int64_t type = tn_attr_int(c, op->attrs, name, 0);
    return type ? tn_onnx_dtype(c, type) : otherwise;
}

tn_node *tn_onnx_tensor_attribute(tn_ctx *c, tn_onnx_call *op, const char *name) {
    const tn_attr *attr = tn_attr_optional(c, op->attrs, name, TN_ATTR_TENSOR);
    return attr ? tn_onnx_constant(c, op->scope->import->model, attr->object) : NULL;
}

tn_onnx_graph *tn_onnx_subgraph(tn_ctx *c, tn_onnx_call *op, const char *name) {
    return tn_attr_required(c, op->attrs, name, TN_ATTR_GRAPH)->object;
}

bool tn_onnx_wants(const tn_onnx_call *op, int nth) { return nth < op->node->outputs.len && *op->node->outputs.v[nth]; }

bool tn_onnx_may_be_read(const tn_onnx_call *op, int nth) {
    if (!tn_onnx_wants(op, nth)) return false;
    return !op->scope->is_top || tn_map_get_string(&op->scope->import->plan->is_read, op->node->outputs.v[nth]);
}

void tn_onnx_set_value(tn_onnx_call *op, int nth, tn_onnx_value value) {
    if (nth < op->results.len) op->results.v[nth] = value;
}

void tn_onnx_set_output(tn_onnx_call *op, int nth, tn_node *tensor) {
    tn_onnx_set_value(op, nth, tn_onnx_tensor_value(tensor));
}
