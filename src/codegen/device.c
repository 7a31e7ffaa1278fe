/* Prints a GPU's kernels in its dialect. */
#include <inttypes.h>

#include "codegen/printer.h"
#include "codegen/source.h"

/* Fills in one of a dialect's patterns. */
static const char *spelled(tn_ctx *c, const char *pattern, const char *type, const char *name, int64_t number) {
    tn_text text = {0};
    for (const char *at = pattern; *at; at++) {
        if (*at != '$') tn_append(c, &text, at, 1);
        else if (*++at == 'I') tn_print(c, &text, "%" PRId64, number);
        else tn_print(c, &text, "%s", *at == 'T' ? type : name);
    }
    return tn_chars(&text);
}

static tn_strings declare_parameters(tn_ctx *c, tn_printer *p, const tn_function *f) {
    const tn_dialect *d = p->prelude->dialect;
    tn_strings parameters = {0};
    TN_PUSH(c, parameters, d->status);
    TN_PUSH(c, parameters, d->scratch);
    TN_EACH (b, f->buffers) {
        bool is_written = tn_writes(f, b);
        const char *type = tn_format(c, "%s%s", is_written ? "" : "const ", tn_c_type(c, p->prelude, b->dtype, 1));
        const char *name = tn_c_declare_parameter(c, p, f, b);
        const char *pattern = d->read_only_buffer && !is_written ? d->read_only_buffer : d->buffer;
        TN_PUSH(c, parameters, spelled(c, pattern, type, name, parameters.len));
        if (d->buffer_start) TN_LINE(c, p, "%s", spelled(c, d->buffer_start, type, name, 0));
    }
    if (d->dims && f->symbols.len) TN_PUSH(c, parameters, spelled(c, d->dims, "", "", parameters.len));
    for (int i = 0; i < f->symbols.len; i++) {
        const char *name = tn_c_declare(c, p, f->symbols.v[i], "n");
        if (d->dim) TN_PUSH(c, parameters, spelled(c, d->dim, "", name, i));
        else TN_LINE(c, p, "%s", spelled(c, d->dim_start, "", name, i));
    }
    if (d->ids) TN_PUSH(c, parameters, d->ids);
    return parameters;
}

static void declare_memory(tn_ctx *c, tn_printer *p, const tn_function *f) {
    const tn_dialect *d = p->prelude->dialect;
    TN_EACH (b, f->shared)
        TN_LINE(c, p, "%s",
                spelled(c, d->shared, tn_c_type(c, p->prelude, b->dtype, 1), tn_c_declare(c, p, b, "shared"),
                        b->count->value.i));
    tn_expr *owner = f->scratch_is_per_thread ? tn_add(c, tn_times(c, f->group, f->group_size), f->thread) : f->group;
    TN_EACH (b, f->scratch) {
        const char *type = tn_format(c, "%s%s *", d->global, tn_c_type(c, p->prelude, b->dtype, 1));
        const char *offset = tn_c_expression(c, p, tn_add(c, tn_mul(c, owner, f->scratch_bytes), b->offset));
        TN_LINE(c, p, "%s%s = (%s)(scratch + %s);", type, tn_c_declare(c, p, b, "own"), type, offset);
    }
}

/* Returns a kernel's text from its parameter list on. The name is left out, so that equal kernels have equal text. */
static const char *print_kernel(tn_ctx *c, tn_prelude *prelude, const tn_function *f) {
    prelude->has_short_indices = !f->scratch.len && !f->has_long_indices;
    tn_printer p = tn_c_kernel_printer(c, prelude, f);
    tn_strings parameters = declare_parameters(c, &p, f);
    const char *index = tn_c_type(c, prelude, TN_INDEX, 1);
    if (!tn_is_const(f->group))
        TN_LINE(c, &p, "%s %s = %s;", index, tn_c_declare(c, &p, f->group, "group"), prelude->dialect->group);
    if (!tn_is_const(f->thread))
        TN_LINE(c, &p, "%s %s = %s;", index, tn_c_declare(c, &p, f->thread, "thread"), prelude->dialect->thread);
    declare_memory(c, &p, f);
    tn_c_block(c, &p, f->body);
    return tn_format(c, "(%s) {\n%s}\n", tn_join(c, parameters, ", "), tn_chars(&p.text));
}

static void print_as_string(tn_ctx *c, tn_text *out, const char *text) {
    tn_print(c, out, "    \"");
    for (const char *at = text; *at; at++) {
        if (*at == '"' || *at == '\\') tn_append(c, out, "\\", 1);
        if (*at == '\n') tn_print(c, out, "\\n\"\n    \"");
        else tn_append(c, out, at, 1);
    }
    tn_print(c, out, "\"");
}

static bool is_static(tn_ctx *c, const tn_function *host) {
    tn_block stmts = tn_all_stmts(c, host->body);
    TN_EACH (s, stmts) {
        bool sets_constant = s->kind == TN_STMT_ASSIGN && tn_is_const(s->value);
        if (s->kind != TN_STMT_OUTPUT && !sets_constant && !(s->callee && s->callee->group_size)) return false;
    }
    return true;
}

typedef struct {
    tn_prelude prelude;
    tn_text definitions, table;
    tn_map by_text;
    int count;
    int64_t shared_bytes;
    bool needs_float64, has_checks;
} kernel_set;

static const char *add_kernel(tn_ctx *c, kernel_set *set, const tn_function *f) {
    const char *text = print_kernel(c, &set->prelude, f), *key = tn_format(c, "%d%s", f->group_size, text);
    const char *number = tn_map_get_string(&set->by_text, key), *name = tn_format(c, "step%d", f->step);
    if (number) return number;
    number = tn_format(c, "%d", set->count++);
    tn_map_put_string(c, &set->by_text, key, number);
    tn_print(c, &set->definitions, "\n/* %s */\n%s%s", f->info.kind,
             spelled(c, set->prelude.dialect->kernel, "", name, f->group_size), text);
    tn_print(c, &set->table, "    {\"%s\", %d, %d, %d},\n", name, f->buffers.len, f->symbols.len, f->group_size);
    set->shared_bytes = tn_imax(set->shared_bytes, tn_shared_bytes(f));
    set->needs_float64 |= f->has_float64;
    set->has_checks |= f->has_checks;
    return number;
}

tn_device_text tn_print_device_code(tn_ctx *c, const tn_function *host, tn_functions kernels, const tn_dialect *dialect,
                                    int compute_capability) {
    kernel_set set = {{dialect}};
    tn_map numbers = {0};
    TN_EACH (kernel, kernels)
        if (kernel->group_size && !kernel->original) tn_map_put(c, &numbers, kernel, add_kernel(c, &set, kernel));
    const char *source = tn_format(c, "/* Generated by Tenon. */\n%s%s%s", dialect->preamble,
                                   tn_chars(&set.prelude.text), tn_chars(&set.definitions));
    tn_text out = {0};
    tn_print(c, &out, "\nstatic const char device_source[] =\n");
    print_as_string(c, &out, source);
    tn_print(c, &out, ";\nstatic const tn_device_kernel device_kernels[] = {\n%s    {0}};\n", tn_chars(&set.table));
    tn_print(
        c, &out,
        "static const tn_device_code device_code = {\n    \"%s\", device_source, device_kernels, .kernel_count = %d,\n"
        "    .shared_bytes = %" PRId64
        ", .needs_float64 = %d, .compute_capability = %d, .has_checks = %d, .is_static = %d};\n",
        dialect->api, set.count, set.shared_bytes, set.needs_float64, compute_capability, set.has_checks,
        is_static(c, host));
    return (tn_device_text){tn_chars(&out), numbers, tn_format(c, "kernels.%s", dialect->extension), source};
}
