#include "import/common/driver.h"

#include <inttypes.h>

#include "ir/graph/limits.h"

void tn_survey_nodes(tn_ctx *c, tn_import_driver *driver, tn_source_nodes nodes, tn_node_surveyor survey, void *state) {
    tn_source_nodes all = {0};
    TN_EACH (node, nodes) TN_PUSH(c, all, node);
    TN_EACH (node, all) {
        tn_node_view view = driver->importer->view(node);
        const char *op = survey(c, state, node, &all);
        if (op) tn_tally_operator(c, &driver->operators, op, view.name, view.is_supported);
    }
}

void tn_push_node_context(tn_ctx *c, tn_node_view node) { tn_push_context(c, "node '%s' (%s)", node.name, node.op); }

static void check_count(tn_ctx *c, const char *noun, tn_arity has, int64_t opset) {
    if (has.least <= has.count && has.count <= has.max) return;
    bool is_too_few = has.count < has.least;
    const char *when = opset ? tn_format(c, "in opset %" PRId64 " it ", opset) : "";
    const char *bound = has.least == has.max ? "" : is_too_few ? "at least " : "at most ";
    tn_fail(c, TN_BAD_MODEL, "it has %d %s%s, but %smust have %s%d", has.count, noun, has.count == 1 ? "" : "s", when,
            bound, is_too_few ? has.least : has.max);
}

void tn_check_arity(tn_ctx *c, tn_node_view node) {
    check_count(c, "input", node.inputs, node.opset);
    check_count(c, "output", node.outputs, node.opset);
}

void tn_check_omitted_input(tn_ctx *c, int nth, int least, int max) {
    if (nth < least || max == TN_VARIADIC)
        tn_fail(c, TN_BAD_MODEL, "its input %d is left out, but is required", nth + 1);
}

void tn_pad_inputs(tn_ctx *c, tn_nodes *inputs, int max) {
    int count = inputs->len;
    while (max != TN_VARIADIC && inputs->len < max) TN_PUSH(c, *inputs, NULL);
    inputs->len = count;
}

void tn_import_node(tn_ctx *c, tn_import_driver *driver, void *scope, const void *node, bool is_layer) {
    const tn_importer *importer = driver->importer;
    tn_node_view view = importer->view(node);
    if (!view.is_supported) tn_require_supported(c, &driver->operators);
    tn_push_node_context(c, view);
    tn_count_nodes(c, &driver->nodes, 1);
    tn_check_arity(c, view);
    if (is_layer) c->graph->layer = view.name;
    tn_attr_reader *attrs = tn_read_attrs(c, importer->style, importer->attributes(c, scope, node));
    importer->apply(c, scope, node, attrs);
    tn_refuse_unread_attrs(c, attrs, node);
    tn_pop_context(c);
}

void tn_import_nodes(tn_ctx *c, tn_import_driver *driver, void *scope, tn_source_nodes nodes, bool are_layers) {
    const char *layer = c->graph->layer;
    TN_EACH (node, nodes) tn_import_node(c, driver, scope, node, are_layers);
    c->graph->layer = layer;
}
