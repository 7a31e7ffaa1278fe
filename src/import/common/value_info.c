#include "import/common/value_info.h"

#include <inttypes.h>
#include <string.h>

#include "ops/ops.h"

const char tn_unknown_rank[] = "the model does not say how many axes it has; pin its shape with --shape";

const tn_pin *tn_find_pin(const tn_import_request *request, const char *name) {
    for (int i = 0; i < request->pins.len; i++)
        if (strcmp(request->pins.v[i].name, name) == 0) return &request->pins.v[i];
    return NULL;
}

static const char *size_name(tn_value_info port, int axis) {
    return port.size_names.len ? port.size_names.v[axis] : "?";
}

static const char *shape_text(tn_ctx *c, tn_value_info port) {
    tn_strings sizes = {0};
    TN_EACH (size, port.shape) TN_PUSH(c, sizes, size < 0 ? size_name(port, size_at) : tn_format(c, "%" PRId64, size));
    return tn_format(c, "[%s]", tn_join(c, sizes, ", "));
}

void tn_check_pin(tn_ctx *c, tn_value_info port, const tn_pin *pin) {
    bool fits = pin->shape.len == port.shape.len;
    for (int i = 0; fits && i < port.shape.len; i++) fits = port.shape.v[i] < 0 || port.shape.v[i] == pin->shape.v[i];
    if (port.has_shape && !fits)
        tn_fail(c, TN_BAD_ARGUMENT, "the model takes the shape %s, but %s was given", shape_text(c, port),
                tn_ints_text(c, pin->shape));
    if (port.has_dtype && pin->has_dtype && pin->dtype != port.dtype)
        tn_fail(c, TN_BAD_ARGUMENT, "the model takes %s, but %s was given", tn_dtypes[port.dtype].name,
                tn_dtypes[pin->dtype].name);
}

static tn_exprs declared_shape(tn_ctx *c, tn_value_info port) {
    if (!port.has_shape) tn_fail(c, TN_BAD_ARGUMENT, "%s", tn_unknown_rank);
    tn_exprs shape = {0};
    TN_EACH (size, port.shape) {
        if (size > TN_MAX_DIM)
            tn_fail(c, TN_BAD_MODEL, "a size is %" PRId64 ", but must be from 0 to %d", size, TN_MAX_DIM);
        const char *name = tn_format(c, "%s_%d", port.name, shape.len);
        TN_PUSH(c, shape, size < 0 ? tn_symbol(c, name, 0, TN_MAX_DIM) : tn_index(c, size));
    }
    return shape;
}

tn_node *tn_import_port(tn_ctx *c, tn_value_info port, const tn_pin *pin) {
    tn_push_context(c, "input '%s'", port.name);
    if (pin) tn_check_pin(c, port, pin);
    tn_dtype dtype = port.has_dtype ? port.dtype : pin && pin->has_dtype ? pin->dtype : TN_F32;
    tn_exprs shape = pin ? tn_exprs_from_ints(c, pin->shape) : declared_shape(c, port);
    tn_node *n =
        pin && pin->is_constant ? tn_constant(c, dtype, shape, pin->data) : tn_input(c, port.name, dtype, shape);
    tn_pop_context(c);
    return n;
}

static const tn_tensor_info *describe_port(tn_ctx *c, tn_value_info port) {
    tn_ints shape = {0};
    tn_strings names = {0};
    TN_EACH (size, port.shape) {
        TN_PUSH(c, shape, tn_imax(size, -1));
        TN_PUSH(c, names, size < 0 ? size_name(port, size_at) : "");
    }
    tn_tensor_info info = {
        .name = port.name, .rank = port.has_shape ? shape.len : -1, .shape = shape.v, .dim_names = names.v};
    if (port.has_dtype) info.dtype = tn_dtype_to_dlpack(port.dtype);
    return tn_copy(c, &info, sizeof info);
}

const tn_tensor_info *const *tn_describe_ports(tn_ctx *c, tn_value_infos ports) {
    TN_LIST(const tn_tensor_info *) described = {0};
    TN_EACH (port, ports) TN_PUSH(c, described, describe_port(c, port));
    return described.v;
}

void tn_fail_unknown_input(tn_ctx *c, const char *name) {
    tn_fail(c, TN_BAD_ARGUMENT, "the model has no input or tensor named '%s'", name);
}

void tn_fail_unknown_output(tn_ctx *c, const char *name) {
    tn_fail(c, TN_BAD_ARGUMENT, "the model has no tensor named '%s' to return; `tenon inspect` lists its outputs",
            name);
}
