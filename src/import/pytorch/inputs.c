/* A program's inputs. Their open sizes are formulas of symbols, which have ranges, and which guards may constrain. */
#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "import/adapter.h"
#include "import/pytorch/numbers.h"
#include "import/pytorch/scope.h"

static const char *size_name(tn_ctx *c, const char *input, int axis, tn_pt_size size) {
    return size.formula ? tn_pt_bare_symbol(c, size.formula) ?: tn_format(c, "%s_%d", input, axis) : "";
}

tn_value_info tn_pt_describe_value(tn_ctx *c, const char *name, const tn_pt_value *value) {
    tn_value_info port = {name, .has_shape = true, .dtype = TN_I64};
    port.has_dtype = value && (value->meta ? tn_pt_find_dtype(value->meta->type, &port.dtype) : !value->producer);
    for (int axis = 0; value && value->meta && axis < value->meta->sizes.len; axis++) {
        tn_pt_size size = value->meta->sizes.v[axis];
        TN_PUSH(c, port.shape, size.formula ? -1 : size.value);
        TN_PUSH(c, port.size_names, size_name(c, name, axis, size));
    }
    return port;
}

/* ---- Making the inputs */

static const char *key_of(tn_ctx *c, tn_pt_size size) { return tn_pt_bare_symbol(c, size.formula) ?: size.formula; }

/* PyTorch traces as if no open size were 0 or 1, and so gives 2 as its least, though it runs the program on less. Only
 * a size that may be 0 by the user's own word, or as an empty cache, is planned to be. */
static tn_pt_range range_of(const tn_pt_model *model, const char *key, bool may_be_empty) {
    const tn_pt_range *given = tn_map_get_string(&model->range_of, key);
    tn_pt_range range = given ? *given : (tn_pt_range){0, TN_MAX_DIM};
    if (range.lo <= 2) range.lo = range.lo > 0 && !may_be_empty;
    range.hi = tn_imin(range.hi, TN_MAX_DIM);
    return range;
}

static bool is_state(const tn_import_request *request, const char *name) {
    TN_EACH (pair, request->states)
        if (strcmp(pair.input, name) == 0) return true;
    return false;
}

static void learn_pinned_sizes(tn_ctx *c, const tn_pt_value *input, const tn_pin *pin, tn_map *sizes) {
    tn_push_context(c, "input '%s'", input->name);
    if (pin) tn_check_pin(c, tn_pt_describe_value(c, input->name, input), pin);
    tn_pop_context(c);
    for (int axis = 0; pin && axis < pin->shape.len; axis++) {
        tn_pt_size size = input->meta->sizes.v[axis];
        if (size.formula) tn_map_put_string(c, sizes, key_of(c, size), tn_index(c, pin->shape.v[axis]));
    }
}

static tn_adapted_input declare(tn_ctx *c, const tn_pt_model *model, const tn_import_request *request,
                                const tn_pt_value *input, tn_map *sizes) {
    const tn_pin *pin = tn_find_pin(request, input->name);
    tn_value_info port = tn_pt_describe_value(c, input->name, input);
    if (!port.has_dtype || (input->meta && input->meta->is_sparse))
        tn_fail(c, TN_UNSUPPORTED, "input '%s' is complex or sparse; pass it as a dense tensor of real numbers",
                port.name);
    tn_adapted_input declared = {input->name, port.dtype};
    TN_EACH (size, pin ? pin->shape : port.shape) {
        const char *key = size < 0 ? key_of(c, input->meta->sizes.v[size_at]) : NULL;
        if (key && !tn_map_get_string(sizes, key)) {
            tn_pt_range range = range_of(model, key, is_state(request, input->name));
            if (range.lo > range.hi) tn_fail(c, TN_BAD_MODEL, "the range of the size '%.60s' is empty", key);
            tn_map_put_string(c, sizes, key, tn_symbol(c, port.size_names.v[size_at], range.lo, range.hi));
        }
        TN_PUSH(c, declared.shape, key ? tn_map_get_string(sizes, key) : tn_index(c, size));
    }
    if (pin && pin->is_constant) declared.value = tn_constant(c, port.dtype, declared.shape, pin->data);
    return declared;
}

static tn_nodes make_inputs(tn_ctx *c, const tn_pt_model *model, const tn_import_request *request) {
    tn_map sizes = {0};
    TN_EACH (input, model->inputs) learn_pinned_sizes(c, input, tn_find_pin(request, input->name), &sizes);
    tn_adapted_inputs open = {0};
    tn_nodes made = {0};
    TN_EACH (input, model->inputs) {
        tn_adapted_input declared = declare(c, model, request, input, &sizes);
        if (!declared.value && request->adapter) TN_PUSH(c, open, declared);
        else if (!declared.value) declared.value = tn_input(c, declared.name, declared.dtype, declared.shape);
        TN_PUSH(c, made, declared.value);
    }
    if (request->adapter) request->adapter->make_inputs(c, request->adapter, open);
    for (int i = 0, taken = 0; i < made.len; i++)
        if (!made.v[i]) made.v[i] = open.v[taken++].value;
    return made;
}

/* ---- Binding the symbols */

static void bind(tn_ctx *c, tn_pt_scope *scope, const char *key, tn_expr *size) {
    tn_pt_range range = range_of(scope->model, key, true);
    const char *cure = "export the model for a wider range";
    if (range.lo > 0)
        tn_require(c, tn_le(c, tn_index(c, range.lo), size),
                   tn_format(c, "a size is {0}, but was exported as at least {1}; %s", cure), size,
                   tn_index(c, range.lo));
    if (range.hi < TN_MAX_DIM)
        tn_require(c, tn_le(c, size, tn_index(c, range.hi)),
                   tn_format(c, "a size is {0}, but was exported as at most {1}; %s", cure), size,
                   tn_index(c, range.hi));
    tn_map_put_string(c, &scope->size_named, key, size);
}

typedef struct {
    const char *name;
    tn_expr *value;
} guess;

static tn_expr *guessed(tn_ctx *c, void *state, const char *name, int axis) {
    (void)c;
    guess *g = state;
    if (!g->name) g->name = name;
    return axis < 0 && strcmp(g->name, name) == 0 ? g->value : NULL;
}

/* A derived size, such as 32 * n + 1, may be the only place where its symbol shows. */
static void solve(tn_ctx *c, tn_pt_scope *scope, const char *formula, tn_expr *size) {
    guess g = {.value = tn_index(c, 0)};
    tn_expr *start = tn_pt_read_formula(c, formula, guessed, &g).value;
    tn_expr *unknown = g.value = tn_symbol(c, "", 0, TN_MAX_DIM);
    tn_expr *line = tn_pt_read_formula(c, formula, guessed, &g).value;
    tn_expr *step = start && line && line->dtype == TN_INDEX && start->dtype == TN_INDEX && g.name
                        ? tn_floor_div(c, tn_sub(c, line, start), unknown)
                        : NULL;
    if (step && tn_is_const(step) && step->lo > 0 && tn_add(c, start, tn_mul(c, step, unknown)) == line) {
        tn_expr *root = tn_floor_div(c, tn_sub(c, size, start), step);
        bind(c, scope, g.name, tn_valid_dim(c, root, "a size is too small for the formula that it was exported with"));
    } else {
        tn_map_put_string(c, &scope->size_named, formula, size);
    }
}

static void bind_sizes(tn_ctx *c, tn_pt_scope *scope, const tn_pt_value *input, const tn_node *x, bool are_bare) {
    if (!input->meta) return;
    tn_push_context(c, "input '%s'", input->name);
    TN_EACH (size, input->meta->sizes) {
        const char *symbol = size.formula ? tn_pt_bare_symbol(c, size.formula) : NULL;
        if (!size.formula || are_bare != (symbol != NULL) || tn_pt_evaluate(c, scope, size)) continue;
        if (symbol) bind(c, scope, symbol, x->shape.v[size_at]);
        else solve(c, scope, size.formula, x->shape.v[size_at]);
    }
    tn_pop_context(c);
}

static tn_pt_slot *integer_slot(tn_ctx *c, tn_pt_scope *scope, const tn_pt_value *input, tn_node *x) {
    tn_pt_slot *slot = tn_pt_new_slot(c, x, true);
    tn_pt_index_of(c, &(tn_pt_operand){.slot = slot});
    const char *key = input->number.formula ? key_of(c, input->number) : NULL;
    tn_expr *known = tn_pt_evaluate(c, scope, input->number);
    if (known) slot->number = tn_same_dim(c, slot->number, known, "it is {0}, but was exported as equal to {1}");
    else if (key) bind(c, scope, key, slot->number);
    slot->node = NULL;
    return slot;
}

static tn_pt_slot *tensor_slot(tn_ctx *c, tn_pt_scope *scope, const tn_pt_value *input, tn_node *x) {
    tn_exprs shape = {0};
    TN_EACH (size, input->meta->sizes) {
        tn_expr *declared = tn_pt_evaluate(c, scope, size);
        TN_PUSH(c, shape, declared ? tn_max(c, declared, tn_index(c, 0)) : NULL);
    }
    return tn_pt_new_slot(c, tn_conform(c, x, shape, "it"), false);
}

/* ---- Guards */

/* An input's name is the path to it, in lower case and with underscores. That of **kwargs is left out. */
static const tn_pt_value *input_at_path(tn_ctx *c, const tn_pt_model *model, const char *path) {
    static const char by_position[] = "flat_args.";
    if (strncmp(path, by_position, strlen(by_position)) == 0) {
        long nth = strtol(path + strlen(by_position), NULL, 10) + model->weights.len;
        return nth >= 0 && nth < model->graph->inputs.len ? model->graph->inputs.v[nth] : NULL;
    }
    char *name = tn_format(c, "%.*s", (int)tn_imax((int64_t)strlen(path) - 1, 0), path);
    for (char *at = name; *at; at++) *at = isalnum((uint8_t)*at) ? (char)tolower(*at) : '_';
    const tn_pt_value *found = tn_map_get_string(&model->value_named, name);
    size_t first = strcspn(path, ".");
    if ((!found || found->producer) && first < strlen(name))
        found = tn_map_get_string(&model->value_named, name + first + 1);
    return found && !found->producer ? found : NULL;
}

static tn_expr *size_in_guard(tn_ctx *c, void *state, const char *path, int axis) {
    const tn_pt_scope *scope = state;
    const tn_pt_value *input = input_at_path(c, scope->model, path);
    const tn_pt_slot *slot = input ? scope->slots[input->id] : NULL;
    if (!slot || slot->is_number != (axis < 0)) return NULL;
    return axis < 0 ? slot->number : axis < tn_rank(slot->node) ? slot->node->shape.v[axis] : NULL;
}

/* The program took the path through the model's Python that the example did, so it is only right for such sizes. */
static void require_guard(tn_ctx *c, tn_pt_scope *scope, const char *guard) {
    tn_push_context(c, "the guard %.200s", guard);
    tn_pt_reading read = tn_pt_read_formula(c, guard, size_in_guard, scope);
    if (read.is_obscure)
        tn_fail(c, TN_UNSUPPORTED,
                "Tenon cannot check this condition on the inputs; export the model with those sizes fixed");
    if (read.value)
        tn_require(c, tn_cast(c, TN_BOOL, read.value),
                   "the model was exported for inputs that meet it, and these do not; export it for inputs like these",
                   NULL, NULL);
    tn_pop_context(c);
}

void tn_pt_import_inputs(tn_ctx *c, tn_pt_scope *scope, const tn_import_request *request) {
    const tn_pt_model *model = scope->model;
    tn_nodes made = make_inputs(c, model, request);
    TN_EACH (input, model->inputs) bind_sizes(c, scope, input, made.v[input_at], true);
    TN_EACH (input, model->inputs) bind_sizes(c, scope, input, made.v[input_at], false);
    TN_EACH (input, model->inputs) {
        tn_push_context(c, "input '%s'", input->name);
        tn_pt_define(scope, input, (input->meta ? tensor_slot : integer_slot)(c, scope, input, made.v[input_at]));
        tn_pop_context(c);
    }
    TN_EACH (guard, model->guards) require_guard(c, scope, guard);
}
