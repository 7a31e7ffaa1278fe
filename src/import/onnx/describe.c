/* Names for messages, and the report of what a model declares. */
#include <ctype.h>
#include <inttypes.h>
#include <strings.h>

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

tn_value_info tn_onnx_value_info(tn_ctx *c, const tn_onnx_port *port) {
    tn_value_info info = {port->is_sequence ? tn_format(c, "%s[...]", port->name) : port->name,
                          .has_shape = port->has_shape};
    info.has_dtype = tn_onnx_find_dtype(port->type, &info.dtype);
    TN_EACH (dim, port->dims) {
        TN_PUSH(c, info.shape, dim.size);
        TN_PUSH(c, info.size_names, tn_onnx_is_real_name(dim.name) ? dim.name : "?");
    }
    return info;
}

tn_model_report tn_onnx_describe(tn_ctx *c, const tn_onnx_model *model) {
    tn_map has_value = {0};
    TN_EACH (tensor, model->graph.initializers) tn_map_put_string(c, &has_value, tensor->name, tensor);
    tn_value_infos inputs = {0}, outputs = {0};
    TN_EACH (port, model->graph.inputs)
        if (!tn_map_get_string(&has_value, port->name)) TN_PUSH(c, inputs, tn_onnx_value_info(c, port));
    TN_EACH (port, model->graph.outputs) TN_PUSH(c, outputs, tn_onnx_value_info(c, port));
    tn_tally tally = {0};
    TN_EACH (node, model->all_nodes)
        tn_tally_operator(c, &tally, tn_onnx_op_name(c, node), tn_onnx_node_name(node), node->rule || node->function);
    const char *format = model->opset ? tn_format(c, "ONNX (opset %" PRId64 ")", model->opset) : "ONNX";
    return tn_report_model(c, format, inputs, outputs, model->parameters, &tally);
}
