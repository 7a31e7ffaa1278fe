/* Operands that must be known while compiling. */
#include "import/onnx/scope.h"
#include "ir/expr/walk.h"

static void mark_symbols(tn_ctx *c, tn_map *marked, tn_exprs exprs) {
    TN_EACH (e, exprs) {
        tn_exprs parts = tn_parts(c, e);
        TN_EACH (part, parts)
            if (part->op == TN_VAR) tn_map_put(c, marked, part, part);
    }
}

static bool is_marked(const tn_map *marked, const tn_node *n) {
    for (int i = 0; n->op == &tn_op_bind && i < tn_bind_of(n)->symbols.len; i++)
        if (tn_map_get(marked, tn_bind_of(n)->symbols.v[i])) return true;
    return tn_map_get(marked, n);
}

static void mark_sources(tn_ctx *c, tn_map *marked, const tn_node *n) {
    TN_EACH (input, n->in) tn_map_put(c, marked, input, input);
    for (int i = 0; i < 2 && n->bodies[i]; i++)
        TN_EACH (output, n->bodies[i]->outputs) tn_map_put(c, marked, output, output);
    mark_symbols(c, marked, n->shape);
    mark_symbols(c, marked, tn_attribute_exprs(c, &n->op->attributes, n->attrs));
}

/* The nodes that x's value comes from, through their data or the symbols that they bind. The latest is first. */
static tn_nodes sources_of(tn_ctx *c, tn_node *x) {
    tn_map marked = {0};
    tn_map_put(c, &marked, x, x);
    tn_nodes sources = {0};
    for (const tn_graph *graph = c->graph; graph; graph = graph->outer) {
        tn_nodes all = tn_all_nodes(c, graph);
        for (int i = all.len - 1; i >= 0; i--) {
            if (!is_marked(&marked, all.v[i])) continue;
            mark_sources(c, &marked, all.v[i]);
            TN_PUSH(c, sources, all.v[i]);
        }
    }
    return sources;
}

/* Computes a value that depends only on constants, some of which were too large to fold when they were built. */
static tn_node *fold_sources(tn_ctx *c, tn_nodes sources) {
    tn_map folded = {0};
    tn_node *result = NULL;
    for (int i = sources.len - 1; i >= 0; i--) {
        tn_node n = *sources.v[i];
        n.in = (tn_nodes){0};
        TN_EACH (input, sources.v[i]->in) TN_PUSH(c, n.in, tn_map_get(&folded, input));
        result = n.op == &tn_op_constant ? sources.v[i] : tn_can_fold(c, &n) ? tn_fold_node(c, &n) : NULL;
        if (!result) return NULL;
        tn_map_put(c, &folded, sources.v[i], result);
    }
    return result;
}

tn_node *tn_onnx_known(tn_ctx *c, tn_onnx_call *op, tn_node *x, const char *noun) {
    if (x->op == &tn_op_constant) return x;
    if (tn_static_count(c, x) == 0) return tn_constant(c, x->dtype, TN_EXPRS(c, tn_index(c, 0)), "");
    tn_onnx_import *import = op->scope->import;
    tn_nodes sources = sources_of(c, x);
    TN_LIST(tn_pin *) examples = {0};
    TN_EACH (n, sources) {
        if (n->op != &tn_op_input) continue;
        tn_pin *pin = tn_map_get_string(&import->pin_of, n->name);
        if (!pin || !pin->data || tn_is_float(n->dtype))
            tn_fail(c, TN_UNSUPPORTED,
                    "%s must be known when compiling, and cannot come from input '%s'; fix its value with --const "
                    "%s=FILE",
                    noun, n->name, n->name);
        TN_PUSH(c, examples, pin);
    }
    TN_EACH (pin, examples) pin->is_constant = import->must_restart = true;
    tn_node *folded = examples.len ? NULL : fold_sources(c, sources);
    if (folded) return folded;
    tn_fail(c, TN_UNSUPPORTED,
            "%s must be known when compiling, and cannot come from a run-time size, branch or loop; pin the inputs' "
            "shapes with --shape",
            noun);
}

tn_ints tn_onnx_known_ints(tn_ctx *c, tn_onnx_call *op, tn_node *x, const char *noun) {
    tn_check_integer_list(c, x, noun);
    return tn_known_ints(c, tn_onnx_known(c, op, x, noun), noun);
}
