/* What a rule asks about its node. */
#include <string.h>

#include "import/onnx/scope.h"

static int position_of(const tn_onnx_call *op, const char *name) {
    for (int i = 0; i < op->attributes.len; i++)
        if (strcmp(op->attributes.v[i]->name, name) == 0) return i;
    return -1;
}

bool tn_onnx_has(const tn_onnx_call *op, const char *name) { return position_of(op, name) >= 0; }

void tn_onnx_require(tn_ctx *c, const tn_onnx_call *op, const char *name) {
    if (!tn_onnx_has(op, name)) tn_fail_missing_attribute(c, name);
}

void tn_onnx_ignore(tn_onnx_call *op, const char *name) {
    if (tn_onnx_has(op, name)) op->was_read[position_of(op, name)] = true;
}

void tn_onnx_set(tn_ctx *c, tn_onnx_call *op, tn_onnx_attribute attribute) {
    tn_onnx_attribute *copy = tn_copy(c, &attribute, sizeof attribute);
    int at = position_of(op, attribute.name);
    if (at >= 0) {
        op->attributes.v[at] = copy;
        return;
    }
    bool *was_read = TN_NEW(c, bool, op->attributes.len + 1);
    for (int i = 0; i < op->attributes.len; i++) was_read[i] = op->was_read[i];
    op->was_read = was_read;
    TN_PUSH(c, op->attributes, copy);
}

static const tn_onnx_attribute *take(tn_ctx *c, tn_onnx_call *op, const char *name, tn_onnx_attribute_kind kind) {
    static const char *const nouns[] = {[TN_ONNX_FLOAT] = "a float",           [TN_ONNX_INT] = "an integer",
                                        [TN_ONNX_STRING] = "a string",         [TN_ONNX_TENSOR] = "a tensor",
                                        [TN_ONNX_GRAPH] = "a graph",           [TN_ONNX_FLOATS] = "a list of floats",
                                        [TN_ONNX_INTS] = "a list of integers", [TN_ONNX_STRINGS] = "a list of strings"};
    int at = position_of(op, name);
    if (at < 0) return NULL;
    op->was_read[at] = true;
    const tn_onnx_attribute *a = op->attributes.v[at];
    bool fits = kind == TN_ONNX_TENSOR ? a->tensor != NULL : kind == TN_ONNX_GRAPH ? a->graph != NULL : a->kind == kind;
    if (!fits) tn_fail(c, TN_BAD_MODEL, "its attribute '%s' must be %s", name, nouns[kind]);
    return a;
}

int64_t tn_onnx_int(tn_ctx *c, tn_onnx_call *op, const char *name, int64_t otherwise) {
    const tn_onnx_attribute *a = take(c, op, name, TN_ONNX_INT);
    return a ? a->integer : otherwise;
}

static int64_t in_range(tn_ctx *c, const tn_onnx_call *op, const char *name, int64_t value, int64_t lo, int64_t hi) {
    if (lo <= value && value <= hi) return value;
    tn_onnx_require(c, op, name);
    tn_fail_attribute_range(c, name, value, lo, hi);
}

int64_t tn_onnx_int_in(tn_ctx *c, tn_onnx_call *op, const char *name, int64_t otherwise, int64_t lo, int64_t hi) {
    return in_range(c, op, name, tn_onnx_int(c, op, name, otherwise), lo, hi);
}

bool tn_onnx_flag(tn_ctx *c, tn_onnx_call *op, const char *name, bool otherwise) {
    return tn_onnx_int(c, op, name, otherwise) != 0;
}

int tn_onnx_axis(tn_ctx *c, tn_onnx_call *op, const char *name, int64_t otherwise, int rank) {
    return tn_axis(c, tn_onnx_int(c, op, name, otherwise), rank);
}

double tn_onnx_float(tn_ctx *c, tn_onnx_call *op, const char *name, double otherwise) {
    const tn_onnx_attribute *a = take(c, op, name, TN_ONNX_FLOAT);
    return a ? a->real : (float)otherwise; /* a default is a float32 too */
}

const char *tn_onnx_string(tn_ctx *c, tn_onnx_call *op, const char *name, const char *otherwise) {
    const tn_onnx_attribute *a = take(c, op, name, TN_ONNX_STRING);
    return a ? tn_proto_text(c, a->string) : otherwise;
}

int tn_onnx_choice(tn_ctx *c, tn_onnx_call *op, const char *name, const char *choices) {
    const char *given = tn_onnx_string(c, op, name, "");
    return *given ? tn_attribute_choice(c, name, given, choices) : 0;
}

tn_dtype tn_onnx_type(tn_ctx *c, tn_onnx_call *op, const char *name, tn_dtype otherwise) {
    int64_t type = tn_onnx_int(c, op, name, 0);
    return type ? tn_onnx_dtype(c, type) : otherwise;
}

tn_ints tn_onnx_ints(tn_ctx *c, tn_onnx_call *op, const char *name) {
    const tn_onnx_attribute *a = take(c, op, name, TN_ONNX_INTS);
    return a ? tn_ints_of(c, a->integers.v, a->integers.len) : (tn_ints){0};
}

tn_ints tn_onnx_ints_in(tn_ctx *c, tn_onnx_call *op, const char *name, int count, int64_t otherwise, int64_t lo,
                        int64_t hi) {
    tn_ints values = tn_onnx_ints(c, op, name);
    if (values.len == 0) values = tn_ints_filled(c, count, otherwise);
    if (values.len != count)
        tn_fail(c, TN_BAD_MODEL, "its attribute '%s' is %s, but must have %d values for this input", name,
                tn_ints_text(c, values), count);
    TN_EACH (value, values) in_range(c, op, name, value, lo, hi);
    return values;
}

tn_floats tn_onnx_floats(tn_ctx *c, tn_onnx_call *op, const char *name) {
    const tn_onnx_attribute *a = take(c, op, name, TN_ONNX_FLOATS);
    if (!a || a->reals.len == 0) return (tn_floats){0};
    return (tn_floats){tn_copy(c, a->reals.v, (size_t)a->reals.len * sizeof(double)), a->reals.len, a->reals.len};
}

tn_strings tn_onnx_strings(tn_ctx *c, tn_onnx_call *op, const char *name) {
    const tn_onnx_attribute *a = take(c, op, name, TN_ONNX_STRINGS);
    tn_strings values = {0};
    for (int i = 0; a && i < a->strings.len; i++) TN_PUSH(c, values, tn_proto_text(c, a->strings.v[i]));
    return values;
}

tn_node *tn_onnx_tensor_attribute(tn_ctx *c, tn_onnx_call *op, const char *name) {
    const tn_onnx_attribute *a = take(c, op, name, TN_ONNX_TENSOR);
    return a ? tn_onnx_constant(c, op->scope->import->model, a->tensor) : NULL;
}

tn_onnx_graph *tn_onnx_subgraph(tn_ctx *c, tn_onnx_call *op, const char *name) {
    tn_onnx_require(c, op, name);
    return take(c, op, name, TN_ONNX_GRAPH)->graph;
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
