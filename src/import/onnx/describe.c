/* What a model declares, in words and in reports. */
#include <ctype.h>
#include <inttypes.h>
#include <strings.h>

#include "import/common/tally.h"
#include "import/onnx/model.h"

const char *tn_onnx_op_name(tn_ctx *c, const tn_onnx_node *node) {
    return *node->domain ? tn_format(c, "%s.%s", node->domain, node->op) : node->op;
}

const char *tn_onnx_node_name(const tn_onnx_node *node) {
    if (*node->name) return node->name;
    TN_EACH (output, node->outputs)
        if (*output) return output;
    return "";
}

bool tn_onnx_is_real_name(const char *name) {
    static const char *const unknown[] = {"none", "null", "unk", "unknown", "dynamic", "dyn", "any", "var"};
    for (int i = 0; i < TN_COUNT(unknown); i++)
        if (strcasecmp(name, unknown[i]) == 0) return false;
    for (const unsigned char *at = (const unsigned char *)name; *at; at++)
        if (*at > 127 || isalpha(*at)) return true;
    return false;
}

static const char *dim_name(tn_onnx_dim dim) { return tn_onnx_is_real_name(dim.name) ? dim.name : "?"; }

const char *tn_onnx_shape_text(tn_ctx *c, const tn_onnx_port *port) {
    tn_strings dims = {0};
    TN_EACH (dim, port->dims) TN_PUSH(c, dims, dim.size < 0 ? dim_name(dim) : tn_format(c, "%" PRId64, dim.size));
    return tn_format(c, "[%s]", tn_join(c, dims, ", "));
}

static const tn_tensor_info *describe_port(tn_ctx *c, const tn_onnx_port *port) {
    tn_ints shape = {0};
    tn_strings names = {0};
    TN_EACH (dim, port->dims) {
        TN_PUSH(c, shape, tn_imax(dim.size, -1));
        TN_PUSH(c, names, dim.size < 0 ? dim_name(dim) : "");
    }
    tn_tensor_info info = {.name = port->is_sequence ? tn_format(c, "%s[...]", port->name) : port->name,
                           .rank = port->has_shape ? shape.len : -1,
                           .shape = shape.v,
                           .dim_names = names.v};
    tn_dtype dtype;
    if (tn_onnx_find_dtype(port->type, &dtype)) info.dtype = tn_dtype_to_dlpack(dtype);
    return tn_copy(c, &info, sizeof info);
}

tn_model_report tn_onnx_describe(tn_ctx *c, const tn_onnx_model *model) {
    tn_map has_value = {0};
    TN_EACH (tensor, model->graph.initializers) tn_map_put_string(c, &has_value, tensor->name, tensor);
    TN_LIST(const tn_tensor_info *) inputs = {0}, outputs = {0};
    TN_EACH (port, model->graph.inputs)
        if (!tn_map_get_string(&has_value, port->name)) TN_PUSH(c, inputs, describe_port(c, port));
    TN_EACH (port, model->graph.outputs) TN_PUSH(c, outputs, describe_port(c, port));
    tn_model_report report = {.format = model->opset ? tn_format(c, "ONNX (opset %" PRId64 ")", model->opset) : "ONNX",
                              .input_count = inputs.len,
                              .output_count = outputs.len,
                              .inputs = inputs.v,
                              .outputs = outputs.v,
                              .parameters = model->parameters,
                              .flops = -1};
    tn_tally tally = {0};
    TN_EACH (node, model->all_nodes)
        tn_tally_operator(c, &tally, tn_onnx_op_name(c, node), tn_onnx_node_name(node), node->rule || node->function);
    tn_report_operators(c, &tally, &report);
    return report;
}
