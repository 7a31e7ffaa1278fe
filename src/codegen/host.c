/* Prints the host program as C. Without a device, a tensor is an address. With one, it is a tn_place in the device's
 * memory, which the CPU reads through a copy. Each @ in this file is a TN_OPERAND_MARK. */
#include <inttypes.h>

#include "codegen/printer.h"
#include "runtime/manifest.h"

static const char *address(tn_ctx *c, const tn_buffer *b) {
    switch (b->kind) {
    case TN_BUFFER_INPUT: return tn_format(c, "host->inputs[@%d]", b->port);
    case TN_BUFFER_INPUT_SHAPE: return tn_format(c, "host->input_shapes[@%d]", b->port);
    case TN_BUFFER_STATE_SHAPE: return tn_format(c, "host->state_shapes[@%d]", b->port);
    case TN_BUFFER_STATE: return tn_format(c, "states[@%d].memory", b->slot);
    case TN_BUFFER_SEED: return "&host->seed";
    case TN_BUFFER_OUTPUT: return tn_format(c, "outputs[@%d]", b->port);
    default:
        if (!b->offset) return tn_format(c, "slots[@%d]", b->slot);
        return tn_format(c, "(host->%s + @%" PRId64 ")",
                         b->derivation                 ? "derived"
                         : b->kind == TN_BUFFER_WEIGHT ? "weights"
                                                       : "arena",
                         b->offset->value.i);
    }
}

static const char *place(tn_ctx *c, const tn_buffer *b) {
    if (b->kind == TN_BUFFER_INPUT) return tn_format(c, "device->inputs[@%d]", b->port);
    if (b->kind == TN_BUFFER_STATE) return tn_format(c, "states[@%d]", b->slot);
    if (!b->offset) return address(c, b);
    return tn_format(c, "(tn_place){device->%s, @%" PRId64 ", @%" PRId64 "}",
                     b->kind == TN_BUFFER_WEIGHT ? "weights" : "arena", b->offset->value.i,
                     b->count->value.i * tn_dtypes[b->dtype].bytes);
}

static void name_buffer(tn_ctx *c, tn_printer *p, const tn_buffer *b, const char *where) {
    tn_map_put(c, &p->names, b, tn_format(c, "((%s *)%s)", tn_c_type(c, p->prelude, b->dtype, 1), where));
}

static void fill_dims(tn_ctx *c, tn_printer *p, tn_strings values) {
    for (int i = 0; i < values.len; i++) TN_LINE(c, p, "dims[%d] = %s;", i, tn_c_as_operand(c, values.v[i]));
}

static const char *name_of(const tn_printer *p, const tn_function *kernel) {
    return tn_map_get(p->kernel_names, kernel->original ? kernel->original : kernel);
}

static void print_call(tn_ctx *c, tn_printer *p, const tn_function *kernel) {
    const char *name = name_of(p, kernel);
    for (int i = 0; i < kernel->buffers.len; i++)
        TN_LINE(c, p, "buffers[%d] = %s;", i, tn_c_name(c, p, kernel->buffers.v[i]));
    const char *scratch = tn_c_expression(c, p, kernel->scratch_bytes);
    const char *pieces = kernel->pieces ? tn_c_expression(c, p, kernel->pieces) : "0";
    TN_LINE(c, p, "if (host->launch(host, @%d, %s, buffers, dims, %s, %s)) return 1;", kernel->step, name, scratch,
            pieces);
}

static void print_launch(tn_ctx *c, tn_printer *p, const tn_function *kernel) {
    for (int i = 0; i < kernel->buffers.len; i++) TN_LINE(c, p, "places[%d] = %s;", i, place(c, kernel->buffers.v[i]));
    if (kernel->has_checks) TN_LINE(c, p, "dims[%d] = @%d;", kernel->symbols.len, tn_c_first_check(c, kernel));
    tn_expr *owners = tn_times(c, kernel->groups, kernel->scratch_is_per_thread ? kernel->group_size : 1);
    tn_strings sizes = tn_c_expressions(c, p, TN_EXPRS(c, kernel->groups, tn_mul(c, owners, kernel->scratch_bytes)));
    TN_LINE(c, p, "if (device->launch(host, @%d, @%s, places, dims, %s)) return 1;", kernel->step, name_of(p, kernel),
            tn_join(c, sizes, ", "));
}

static void print_reserve(tn_ctx *c, tn_printer *p, const tn_stmt *s, tn_strings args) {
    int slot = s->buffer->slot, each = tn_dtypes[s->buffer->dtype].bytes;
    const char *request = tn_format(c, "host, @%d, (int64_t)%s * %d, (int64_t)%s * %d", slot, args.v[0], each,
                                    s->count ? args.v[1] : "0", each);
    if (p->has_device) TN_LINE(c, p, "if (device->reserve(%s, &slots[@%d])) return 1;", request, slot);
    else TN_LINE(c, p, "if (!(slots[@%d] = host->reserve(%s))) return 1;", slot, request);
}

void tn_c_host_stmt(tn_ctx *c, tn_printer *p, const tn_stmt *s, tn_strings args) {
    const tn_buffer *b = s->buffer;
    switch (s->kind) {
    case TN_STMT_CALL:
        fill_dims(c, p, args);
        (s->callee->group_size ? print_launch : print_call)(c, p, s->callee);
        break;
    case TN_STMT_RESERVE: print_reserve(c, p, s, args); break;
    case TN_STMT_OUTPUT:
        fill_dims(c, p, args);
        if (p->has_device)
            TN_LINE(c, p, "if (device->output(host, @%d, dims, &outputs[@%d])) return 1;", b->port, b->port);
        else TN_LINE(c, p, "if (!(outputs[@%d] = host->output(host, @%d, dims))) return 1;", b->port, b->port);
        break;
    case TN_STMT_STATE:
        fill_dims(c, p, (tn_strings){args.v, s->shape.len});
        TN_LINE(c, p, "if (host->state(host, @%d, %s, dims, &%s)) return 1;", b->port, args.v[s->shape.len],
                place(c, b));
        break;
    case TN_STMT_FETCH:
        TN_LINE(c, p, "if (!(copies[%s] = device->fetch(host, %s, %s))) return 1;", args.v[0], args.v[0], place(c, b));
        name_buffer(c, p, b, tn_format(c, "copies[%s]", args.v[0]));
        break;
    default: TN_LINE(c, p, "if (device->send(host, %s, %s)) return 1;", args.v[0], place(c, b));
    }
}

static void declare_tables(tn_ctx *c, tn_printer *p, const tn_function *host) {
    int64_t buffers = 1, dims = TN_MAX_RANK, slots = 1, outputs = 1, states = 0;
    tn_block stmts = tn_all_stmts(c, host->body);
    TN_EACH (s, stmts) {
        if (s->kind == TN_STMT_FETCH) buffers = tn_imax(buffers, s->index->value.i + 1);
        dims = tn_imax(dims, s->shape.len);
        if (!s->callee) continue;
        buffers = tn_imax(buffers, s->callee->buffers.len);
        dims = tn_imax(dims, s->callee->symbols.len + s->callee->has_checks);
    }
    TN_EACH (b, host->buffers) {
        if (b->kind == TN_BUFFER_STATE) states = tn_imax(states, b->slot + 1);
        else slots = tn_imax(slots, b->slot + 1);
        if (b->kind == TN_BUFFER_OUTPUT) outputs = tn_imax(outputs, b->port + 1);
    }
    const char *tensor = p->has_device ? "tn_place " : "void *";
    TN_LINE(c, p, "void *buffers[%" PRId64 "];", buffers);
    TN_LINE(c, p, "%sslots[%" PRId64 "] = {0};", tensor, slots);
    TN_LINE(c, p, "%soutputs[%" PRId64 "] = {0};", tensor, outputs);
    TN_LINE(c, p, "int64_t dims[%" PRId64 "];", dims);
    if (states) TN_LINE(c, p, "tn_place states[%" PRId64 "] = {0};", states);
    if (host->symbols.len) TN_LINE(c, p, "int64_t n[%d] = {0};", host->symbols.len);
    if (!p->has_device) return;
    TN_LINE(c, p, "const tn_device_host *device = host->device;");
    TN_LINE(c, p, "tn_place places[%" PRId64 "];", buffers);
    TN_LINE(c, p, "void *copies[%" PRId64 "];", buffers);
}

const char *tn_c_host(tn_ctx *c, tn_prelude *prelude, const tn_function *host, const tn_map *kernel_names,
                      bool has_device) {
    tn_printer p = {prelude, .depth = 1, .kernel_names = kernel_names, .has_device = has_device};
    declare_tables(c, &p, host);
    TN_EACH (b, host->buffers) name_buffer(c, &p, b, address(c, b));
    TN_EACH (symbol, host->symbols) tn_map_put(c, &p.names, symbol, tn_format(c, "n[@%d]", symbol_at));
    tn_c_block(c, &p, host->body);
    return tn_c_without_marks(c, p.text);
}
