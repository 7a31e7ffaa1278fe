/* Imports a graph's nodes through the common driver. It recurses only into bodies. */
#include "import/pytorch/scope.h"

#include "import/pytorch/numbers.h"

tn_pt_slot *tn_pt_new_slot(tn_ctx *c, tn_node *node, bool is_number) {
    tn_pt_slot *slot = TN_NEW(c, tn_pt_slot, 1);
    *slot = (tn_pt_slot){node, .is_number = is_number, .root = slot};
    return slot;
}

void tn_pt_define(tn_pt_scope *scope, const tn_pt_value *value, tn_pt_slot *slot) {
    if (!slot->value) slot->value = value;
    scope->slots[value->id] = slot;
}

tn_pt_operand tn_pt_resolve(tn_ctx *c, tn_pt_scope *scope, const tn_pt_arg *arg) {
    tn_pt_operand operand = {arg};
    if (arg->kind == TN_PT_LITERAL) {
        operand.slot = tn_pt_new_slot(c, NULL, true);
        operand.slot->number = tn_const(c, arg->dtype, arg->number);
    } else if (arg->value) {
        operand.slot = scope->slots[arg->value->id];
        if (!operand.slot)
            tn_fail(c, TN_UNSUPPORTED, "'%s' is needed, but Tenon does not compute that result of %s", arg->value->name,
                    arg->value->producer ? arg->value->producer->op : "the model");
        if (!operand.slot->is_number) operand.tensor = tn_pt_read(c, operand.slot);
    }
    TN_EACH_POINTER (item, arg->items) TN_PUSH(c, operand.items, tn_pt_resolve(c, scope, item));
    return operand;
}

static tn_expr *symbol_named(tn_ctx *c, void *scope, const char *name, int axis) {
    (void)c;
    return axis < 0 ? tn_map_get_string(&((tn_pt_scope *)scope)->size_named, name) : NULL;
}

tn_expr *tn_pt_evaluate(tn_ctx *c, tn_pt_scope *scope, tn_pt_size size) {
    if (!size.formula) return size.value < 0 ? NULL : tn_index(c, size.value);
    tn_expr *value = tn_map_get_string(&scope->size_named, size.formula);
    if (value) return value;
    value = tn_pt_read_formula(c, size.formula, symbol_named, scope).value;
    if (!value || value->dtype != TN_INDEX) return NULL;
    tn_map_put_string(c, &scope->size_named, size.formula, value);
    return value;
}

tn_node *tn_pt_as_result(tn_ctx *c, tn_pt_operand operand) {
    if (operand.tensor) return operand.tensor;
    if (!operand.slot) tn_fail(c, TN_UNSUPPORTED, "a graph's results must be tensors or numbers");
    tn_dtype dtype = operand.slot->node ? operand.slot->node->dtype : operand.slot->number->dtype;
    return tn_pt_convert(c, &operand, tn_is_float(dtype) ? TN_F64 : dtype == TN_BOOL ? TN_BOOL : TN_I64);
}

static tn_node_view view(const void *item) {
    const tn_pt_node *node = item;
    return (tn_node_view){node->name, node->op, node->rule != NULL};
}

static tn_attrs attributes(tn_ctx *c, void *scope, const void *item) {
    const tn_pt_node *node = item;
    tn_attrs list = {0};
    TN_EACH_POINTER (arg, node->args) {
        tn_pt_operand operand = tn_pt_resolve(c, scope, arg);
        tn_attr attr = {arg->name, arg->kind == TN_PT_NONE ? TN_ATTR_NONE : TN_ATTR_OTHER,
                        .object = tn_copy(c, &operand, sizeof operand)};
        TN_PUSH(c, list, tn_copy(c, &attr, sizeof attr));
    }
    return list;
}

static tn_pt_slot *slot_for(tn_ctx *c, const tn_pt_call *op, int nth) {
    const tn_pt_node *node = op->node;
    tn_node *result = nth < op->out.len ? op->out.v[nth] : NULL;
    if (!node->results.v[nth]->meta) {
        tn_pt_slot *number = tn_pt_new_slot(c, tn_as_scalar(c, result, "its result"), true);
        number->number = op->number;
        return result || op->number ? number : NULL;
    }
    if (!result) return NULL;
    result = tn_pt_as_declared(c, op, nth, result);
    if (node->written) {
        tn_pt_slot *target = op->scope->slots[node->written->id];
        tn_pt_write(c, target, result);
        return target;
    }
    tn_pt_slot *slot = tn_pt_new_slot(c, result, false);
    if (!node->is_view || op->is_copy) return slot;
    tn_pt_slot *base = op->scope->slots[node->args.v[0].value->id];
    *slot =
        (tn_pt_slot){result, .base = base, .root = base->root, .version = base->root->version, .call = op, .nth = nth};
    return slot;
}

static void apply(tn_ctx *c, void *state, const void *item, tn_attr_reader *attrs) {
    tn_pt_scope *scope = state;
    const tn_pt_node *node = item;
    const tn_pt_value *first = node->results.len ? node->results.v[0] : NULL;
    tn_pt_call *op = TN_NEW(c, tn_pt_call, 1);
    *op = (tn_pt_call){node, node->rule->variant, attrs, .scope = scope};
    op->dtype = first && first->meta ? tn_pt_dtype(c, first->meta->type) : TN_F32;
    op->wide = tn_dtypes[op->dtype].wide;
    const tn_pt_operand *self = tn_pt_nth(op, 0);
    op->self = self ? self->tensor : NULL;
    if (!op->self && (node->rule->traits & TN_PT_OF_TENSOR))
        tn_fail(c, TN_BAD_MODEL, "its first argument is not a tensor");
    /* These only say where and how the result is stored, and the file declares its type. */
    tn_attr_ignore(attrs, "dtype device layout pin_memory memory_format non_blocking");
    if (node->written) tn_attr_ignore(attrs, "out");
    tn_node *only = node->rule->import(c, op);
    if (only) op->out = TN_NODES(c, only);
    if (node->written && !first) tn_fail(c, TN_UNSUPPORTED, "it writes in place, and has no result");
    TN_EACH (result, node->results) {
        bool is_used = result && (scope->is_needed[result->id] || node->written || !result->meta);
        tn_pt_slot *slot = is_used ? slot_for(c, op, result_at) : NULL;
        if (!slot || scope->is_given[result->id]) continue;
        tn_pt_define(scope, result, slot);
        if (!c->graph->outer && result->meta) tn_name_result(slot->node, result->name);
    }
}

tn_pt_scope tn_pt_new_scope(tn_ctx *c, const tn_pt_model *model) {
    static const tn_importer importer = {view, attributes, apply, &tn_pt_attr_style};
    int count = model->value_count;
    return (tn_pt_scope){
        model, {&importer}, TN_NEW(c, tn_pt_slot *, count), TN_NEW(c, bool, count), TN_NEW(c, bool, count)};
}

void tn_pt_import_nodes(tn_ctx *c, tn_pt_scope *scope, const tn_pt_graph *graph) {
    const tn_source_nodes *steps = tn_map_get(&scope->steps_of, graph);
    tn_import_nodes(c, &scope->driver, scope, *steps, true);
}

/* Each input gets a slot of its own, since a symbol that the body makes for a number means nothing outside it. */
tn_nodes tn_pt_import_body(tn_ctx *c, tn_pt_scope *scope, const tn_pt_graph *body, tn_pt_slots inputs) {
    if (inputs.len != body->inputs.len)
        tn_fail(c, TN_BAD_MODEL, "its body has %d inputs, but is given %d", body->inputs.len, inputs.len);
    TN_EACH (input, body->inputs) {
        tn_pt_slot *given = inputs.v[input_at];
        if (!input) continue;
        if (input->is_mutated)
            tn_fail(c, TN_UNSUPPORTED, "its body writes to its operand '%s' in place; clone that first", input->name);
        if (!given || given->is_number != !input->meta)
            tn_fail(c, TN_BAD_MODEL, "its operand %d is not of the kind that its body takes", input_at + 1);
        tn_pt_slot *own = tn_pt_new_slot(c, given->node, given->is_number);
        own->number = given->number;
        tn_pt_define(scope, input, own);
    }
    tn_pt_import_nodes(c, scope, body);
    tn_nodes outputs = {0};
    TN_EACH_POINTER (output, body->outputs) TN_PUSH(c, outputs, tn_pt_as_result(c, tn_pt_resolve(c, scope, output)));
    return outputs;
}
