/* A saved tensor expression as a model format, so that it compiles like any other model. */
#include <string.h>

#include "import/common/driver.h"
#include "import/common/format.h"
#include "import/te/function.h"
#include "ir/print.h"
#include "ops/ops.h"

static void *parse(tn_ctx *c, const tn_model_file *file) { return (void *)tn_te_open_function(c, file->bytes); }

static tn_value_info port_of(tn_ctx *c, const char *name, const tn_te_object *x) {
    tn_value_info port = {name, x->node || x->placeholder, x->node != NULL, x->node ? x->node->dtype : x->dtype};
    tn_exprs shape = x->node ? x->node->shape : (tn_exprs){0};
    TN_EACH (size, shape) {
        TN_PUSH(c, port.shape, tn_is_const(size) ? size->value.i : -1);
        TN_PUSH(c, port.size_names, tn_expr_text(c, size));
    }
    return port;
}

static tn_model_report describe(tn_ctx *c, tn_model_file *file) {
    const tn_te_function *f = file->parsed;
    const tn_te_signature *s = f->signature;
    tn_value_infos inputs = {0}, outputs = {0};
    TN_EACH (x, s->inputs) TN_PUSH(c, inputs, port_of(c, s->input_names.v[x_at], x));
    TN_EACH (x, s->outputs) TN_PUSH(c, outputs, port_of(c, s->output_names.v[x_at], x));
    tn_tally tally = {0};
    int64_t parameters = 0;
    TN_EACH (x, f->draft) {
        const char *op = f->program.v[x_at].op;
        bool is_operator = x->kind == TN_TE_TENSOR ? tn_word_position("constant placeholder name item", op) < 0
                                                   : tn_word_position("loops top_k", op) >= 0;
        if (is_operator) tn_tally_operator(c, &tally, op, "", true);
        if (x->node && strcmp(op, "constant") == 0) parameters += tn_static_count(c, x->node);
    }
    return tn_report_model(c, file->format->name, inputs, outputs, parameters, &tally);
}

/* A size that several inputs share is one symbol, or the number that a pin gives any of them. `sizes` has what each
 * size of the draft stands for. */
static tn_node *import_open_input(tn_ctx *c, const char *name, const tn_te_object *x, tn_map *sizes) {
    tn_exprs shape = {0};
    TN_EACH (size, x->node->shape) {
        if (!tn_map_get(sizes, size))
            tn_map_put(c, sizes, size,
                       tn_is_const(size) ? size : tn_symbol(c, size->op == TN_VAR ? size->name : name, 0, TN_MAX_DIM));
        TN_PUSH(c, shape, tn_map_get(sizes, size));
    }
    return tn_input(c, name, x->dtype, shape);
}

static tn_nodes import_inputs(tn_ctx *c, const tn_te_signature *s, const tn_import_request *request) {
    TN_EACH (pin, request->pins)
        if (!tn_has_word(s->input_names, pin.name))
            tn_fail(c, TN_BAD_ARGUMENT, "the function has no input named '%s'; only its placeholders can be given",
                    pin.name);
    tn_map sizes = {0};
    TN_EACH (x, s->inputs) {
        const tn_pin *pin = tn_find_pin(request, s->input_names.v[x_at]);
        for (int i = 0; pin && x->node && i < tn_rank(x->node) && i < pin->shape.len; i++)
            if (!tn_is_const(x->node->shape.v[i]))
                tn_map_put(c, &sizes, x->node->shape.v[i], tn_index(c, pin->shape.v[i]));
    }
    tn_nodes in = {0};
    TN_EACH (x, s->inputs) {
        const char *name = s->input_names.v[x_at];
        const tn_pin *pin = tn_find_pin(request, name);
        TN_PUSH(c, in,
                pin || !x->node ? tn_import_port(c, port_of(c, name, x), pin) : import_open_input(c, name, x, &sizes));
    }
    return in;
}

static tn_node *find_output(tn_ctx *c, tn_te_objects replayed, const char *name) {
    const tn_te_signature *s = tn_te_signature_in(replayed);
    TN_EACH (known, s->output_names)
        if (strcmp(known, name) == 0) return s->outputs.v[known_at]->node;
    tn_node *found = NULL;
    TN_EACH (x, replayed) {
        if (x->kind != TN_TE_TENSOR || !x->text || strcmp(x->text, name) != 0) continue;
        if (found && found != x->node)
            tn_fail(c, TN_BAD_ARGUMENT, "several tensors are named '%s'; give the one that you mean a name of its own",
                    name);
        found = x->node;
    }
    if (!found) tn_fail_unknown_output(c, name);
    return found;
}

static tn_graph *import(tn_ctx *c, tn_model_file *file, const tn_import_request *request) {
    const tn_te_function *f = file->parsed;
    tn_graph *graph = tn_begin_graph(c);
    tn_te_objects replayed = tn_te_apply_function(c, f, import_inputs(c, f->signature, request), NULL);
    tn_strings names = request->outputs.len ? request->outputs : f->signature->output_names;
    tn_nodes outputs = {0};
    TN_EACH (name, names) {
        TN_PUSH(c, graph->output_names, name);
        TN_PUSH(c, outputs, find_output(c, replayed, name));
        tn_name_result(outputs.v[name_at], name);
    }
    tn_end_graph(c, outputs);
    return graph;
}

/* Its operations are Tenon's own, so there are none for `tenon ops` to list, and none for a user's to replace. */
static const tn_rule_set no_rules = {(const void *const[]){NULL}};

const tn_format_info tn_te_format = {"tensor expression", tn_te_recognises, parse, describe, import, &no_rules};
