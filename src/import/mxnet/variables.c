/* Infers which variables are inputs, and what can be known of their shapes and types. */
#include "import/mxnet/model.h"

#include <string.h>

#include "import/mxnet/scope.h"

typedef struct {
    const tn_mx_node *node;
    tn_mx_variable *all;
} study;

static bool is_op(const tn_mx_node *node, const char *names) { return tn_word_position(names, node->op) >= 0; }

static tn_value_info input_of_convolution(tn_ctx *c, tn_attr_reader *attrs, const tn_mx_array *weights) {
    const char *layout = tn_attr_string(c, attrs, "layout", NULL);
    int rank = (int)tn_imin(tn_attr_ints(c, attrs, "kernel").len, 3) + 2;
    int channels = layout && strncmp(layout, "NC", 2) != 0 ? rank - 1 : 1;
    tn_value_info port = {.has_shape = true, .shape = tn_ints_filled(c, rank, -1)};
    if (!weights || weights->shape.len != rank) return port;
    port.shape.v[channels] = weights->shape.v[channels] * tn_attr_int_in(c, attrs, "num_group", 1, 1, TN_MAX_DIM);
    port.has_dtype = true;
    port.dtype = weights->dtype;
    return port;
}

static tn_value_info input_of_transpose(tn_ctx *c, tn_attr_reader *attrs, tn_value_info result) {
    tn_ints axes = tn_attr_ints(c, attrs, "axes"), shape = tn_ints_filled(c, axes.len, -1);
    if (axes.len != result.shape.len) return (tn_value_info){0};
    for (int i = 0; i < axes.len; i++) shape.v[tn_axis(c, axes.v[i], axes.len)] = result.shape.v[i];
    result.shape = shape;
    return result;
}

static bool has_one_operand(const study *s) {
    for (int i = 1; i < s->node->inputs.len; i++)
        if (!s->all[s->node->inputs.v[i].node->id].is_weight) return false;
    return true;
}

/* Passes what is known of a node's result to its first input. Most networks start with a convolution, after perhaps
 * some scaling of the pixels. */
static void pass_back(tn_ctx *c, void *argument) {
    const study *s = argument;
    const tn_mx_node *node = s->node;
    tn_attr_reader *attrs = tn_read_attrs(c, &tn_mx_attr_style, node->attributes);
    tn_value_info result = s->all[node->id].port, input = {0};
    if (is_op(node, "Convolution Convolution_v1") && node->inputs.len > 1)
        input = input_of_convolution(c, attrs, s->all[node->inputs.v[1].node->id].array);
    else if (is_op(node, "transpose _np_transpose _npi_transpose")) input = input_of_transpose(c, attrs, result);
    else if (is_op(node, "Cast amp_cast"))
        input = (tn_value_info){.has_shape = result.has_shape, .shape = result.shape};
    else if ((node->rule->traits & TN_MX_KEEPS_SHAPE) && has_one_operand(s)) input = result;
    if (input.has_shape) s->all[node->inputs.v[0].node->id].port = input;
}

/* A saved shape is that of training, and MXNet does not hold the caller to it. So only its rank is kept. */
static void read_declaration(tn_ctx *c, const tn_mx_node *node, tn_value_info *port) {
    tn_push_context(c, "input '%s'", node->name);
    tn_attr_reader *attrs = tn_read_attrs(c, &tn_mx_attr_style, node->attributes);
    int rank = tn_attr_ints(c, attrs, "__shape__").len;
    if (rank && !port->has_shape) *port = (tn_value_info){.has_shape = true, .shape = tn_ints_filled(c, rank, -1)};
    int64_t code = tn_attr_int(c, attrs, "__dtype__", -1);
    if (code >= 0) {
        port->has_dtype = true;
        port->dtype = tn_mx_dtype(c, code);
    }
    tn_pop_context(c);
}

static void find_weights(const tn_mx_graph *graph, const tn_mx_params *params, tn_mx_variable *all) {
    TN_EACH (node, graph->nodes) {
        tn_mx_variable *v = &all[node->id];
        v->array = node->op ? NULL : tn_map_get_string(&params->array_of, node->name);
        v->is_weight = v->array || tn_mx_peek(node, "__lr_mult__") || tn_mx_peek(node, "__init__");
        for (int i = 1; node->rule && (node->rule->traits & TN_MX_HAS_WEIGHTS) && i < node->inputs.len; i++)
            all[node->inputs.v[i].node->id].is_weight = true;
    }
}

tn_mx_variable *tn_mx_study_variables(tn_ctx *c, const tn_mx_graph *graph, const tn_mx_params *params) {
    tn_mx_variable *all = TN_NEW(c, tn_mx_variable, graph->nodes.len);
    find_weights(graph, params, all);
    for (int id = graph->nodes.len - 1; id >= 0; id--) {
        const tn_mx_node *node = graph->nodes.v[id];
        /* A bad attribute is left for the node's rule to report, if the node is needed at all. */
        if (node->rule && node->inputs.len) tn_try(c, pass_back, &(study){node, all}, NULL);
        if (!node->op && !all[id].is_weight) read_declaration(c, node, &all[id].port);
        all[id].port.name = node->name;
    }
    return all;
}
