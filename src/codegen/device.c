/* Prints a GPU's kernels in its dialect. */
#include <inttypes.h>

#include "codegen/printer.h"
#include "codegen/source.h"
#include "runtime/devices/driver.h"

/* What a pattern's $T, $N, $I and $V stand for. */
typedef struct {
    const char *type, *name;
    int64_t number, vectors;
} fields;

static const char *spelled(tn_ctx *c, const char *pattern, fields f) {
    tn_text text = {0};
    for (const char *at = pattern; *at; at++) {
        if (*at != '$') tn_append(c, &text, at, 1);
        else if (*++at == 'I' || *at == 'V') tn_print(c, &text, "%" PRId64, *at == 'I' ? f.number : f.vectors);
        else tn_print(c, &text, "%s", *at == 'T' ? f.type : f.name);
    }
    return tn_chars(&text);
}

typedef struct {
    tn_device_style style;
    tn_prelude prelude;
    tn_text definitions, table, traits;
    tn_map by_text;
    int count;
    int64_t shared_bytes;
    bool needs_float64, has_checks, uses_subgroups;
} kernel_set;

/* Returns the function that has a kernel's statements. */
static const tn_function *code_of(const tn_function *f) { return f->original ? f->original : f; }

/* A kernel that overlaps the previous one must not load that one's results before it has waited, and NVIDIA's compiler
 * may move any load through a restricted pointer. */
static void declare_buffers(tn_ctx *c, const kernel_set *set, tn_printer *p, const tn_function *f,
                            tn_strings *parameters) {
    const tn_dialect *d = set->style.dialect;
    TN_EACH (b, f->buffers) {
        bool is_written = tn_writes(f, b),
             is_constant = set->style.overlaps_launches ? b->kind == TN_BUFFER_WEIGHT : !is_written;
        fields own = {tn_format(c, "%s%s", is_written ? "" : "const ", tn_c_type(c, p->prelude, b->dtype, 1)),
                      tn_c_declare_parameter(c, p, f, b), parameters->len};
        TN_PUSH(c, *parameters, spelled(c, d->read_only_buffer && is_constant ? d->read_only_buffer : d->buffer, own));
        if (d->buffer_start) TN_LINE(c, p, "%s", spelled(c, d->buffer_start, own));
        tn_c_name_view(c, p, b, d->global);
    }
}

static int count_dims(const tn_function *f) { return f->symbols.len + f->has_checks; }

/* After the symbols comes the number of the kernel's first check. */
static tn_strings declare_dims(tn_ctx *c, tn_printer *p, const tn_function *f) {
    const tn_dialect *d = p->prelude->dialect;
    tn_strings parameters = {0};
    if (f->has_checks) p->first_check = tn_c_first_check(c, f);
    if (d->dims && count_dims(f))
        TN_PUSH(c, parameters, spelled(c, d->dims, (fields){.number = TN_BEFORE_BUFFERS + f->buffers.len}));
    for (int i = 0; i < count_dims(f); i++) {
        const tn_expr *symbol = i < f->symbols.len ? f->symbols.v[i] : NULL;
        fields own = {"int64_t", "first_check", i};
        if (symbol) own.type = tn_c_type_of(c, p->prelude, symbol), own.name = tn_c_declare(c, p, symbol, "n");
        if (d->dim) TN_PUSH(c, parameters, spelled(c, d->dim, own));
        else TN_LINE(c, p, "%s", spelled(c, d->dim_start, own));
    }
    return parameters;
}

/* Returns the shared memory that each launch of a kernel must ask for. */
static int64_t dynamic_shared_bytes(const tn_dialect *d, const tn_function *f) {
    return d->all_shared && tn_shared_bytes(f) > d->declarable_bytes ? tn_shared_bytes(f) : 0;
}

static void declare_shared(tn_ctx *c, tn_printer *p, const tn_function *f) {
    const tn_dialect *d = p->prelude->dialect;
    bool is_dynamic = dynamic_shared_bytes(d, f);
    int64_t offset = 0;
    if (is_dynamic) TN_LINE(c, p, "%s", d->all_shared);
    TN_EACH (b, f->shared) {
        fields own = {tn_c_type(c, p->prelude, b->dtype, 1), tn_c_declare(c, p, b, "shared"),
                      is_dynamic ? offset : b->count->value.i, tn_ceil_div(tn_buffer_bytes(b), 16)};
        TN_LINE(c, p, "%s", spelled(c, is_dynamic ? d->shared_part : d->shared, own));
        offset += own.vectors;
    }
}

static void declare_scratch(tn_ctx *c, tn_printer *p, const tn_function *f) {
    tn_expr *owner = f->scratch_is_per_thread ? tn_add(c, tn_times(c, f->group, f->group_size), f->thread) : f->group;
    TN_EACH (b, f->scratch) {
        const char *type = tn_format(c, "%s%s *", p->prelude->dialect->global, tn_c_type(c, p->prelude, b->dtype, 1));
        const char *offset = tn_c_expression(c, p, tn_add(c, tn_mul(c, owner, f->scratch_bytes), b->offset));
        TN_LINE(c, p, "%s%s = (%s)(scratch + %s);", type, tn_c_declare(c, p, b, "own"), type, offset);
    }
    tn_block stmts = f->uses_counters ? tn_all_stmts(c, f->body) : (tn_block){0};
    TN_EACH (s, stmts)
        if (s->buffer && s->buffer->kind == TN_BUFFER_COUNTERS)
            tn_map_put(c, &p->names, s->buffer, tn_format(c, "(status + %d)", TN_DEVICE_COUNTERS_OFFSET / 4));
}

/* Whether a statement uses memory that another kernel may write, the status included. */
static bool depends_on_other_kernels(tn_ctx *c, tn_stmt *outer) {
    tn_block stmts = tn_all_stmts(c, (tn_block){&outer, 1});
    TN_EACH (s, stmts) {
        tn_buffers buffers = tn_stmt_buffers(c, s);
        tn_exprs exprs = tn_stmt_exprs(c, s);
        TN_EACH (b, buffers)
            if (b->kind != TN_BUFFER_WEIGHT && b->kind != TN_BUFFER_SHARED) return true;
        TN_EACH (e, exprs)
            if (e->has & TN_HAS_CHECK) return true;
    }
    return false;
}

static void declare_position(tn_ctx *c, tn_printer *p, const tn_expr *var, const char *value) {
    if (!tn_is_const(var))
        TN_LINE(c, p, "%s %s = %s;", tn_c_type_of(c, p->prelude, var), tn_c_declare(c, p, var, var->name), value);
}

static void print_body(tn_ctx *c, const kernel_set *set, tn_printer *p, const tn_function *f, const char *group) {
    const tn_dialect *d = set->style.dialect;
    declare_position(c, p, f->group, group);
    declare_position(c, p, f->thread, f->uses_subgroups && d->subgroup_thread ? d->subgroup_thread : d->thread);
    declare_shared(c, p, f);
    declare_scratch(c, p, f);
    bool must_wait = set->style.overlaps_launches;
    TN_EACH (s, f->body) {
        if (must_wait && (s_at == f->body.len - 1 || depends_on_other_kernels(c, s))) {
            tn_c_stmt(c, p, &(tn_stmt){TN_STMT_INTRINSIC, .intrinsic = "await_previous_kernel"});
            must_wait = false;
        }
        tn_c_stmt(c, p, s);
    }
}

static void print_parts(tn_ctx *c, const kernel_set *set, tn_printer *p, const tn_function *f, tn_strings *parameters) {
    const tn_dialect *d = set->style.dialect;
    tn_expr *first = tn_index(c, 0);
    TN_EACH (part, f->parts) {
        tn_expr *end = tn_add(c, first, part->groups);
        tn_strings range = tn_c_expressions(c, p, TN_EXPRS(c, first, end));
        TN_LINE(c, p, "if (%s >= %s && %s < %s && %s < %d) {", d->group, range.v[0], d->group, range.v[1], d->thread,
                part->group_size);
        p->depth++;
        declare_buffers(c, set, p, code_of(part), parameters);
        print_body(c, set, p, code_of(part), tn_format(c, "%s - %s", d->group, range.v[0]));
        p->depth--;
        TN_LINE(c, p, "}");
        first = end;
    }
}

/* Returns a kernel's text from its parameter list on. The name is left out, so that equal kernels have equal text. */
static const char *print_kernel(tn_ctx *c, kernel_set *set, const tn_function *f) {
    const tn_dialect *d = set->style.dialect;
    set->prelude.has_short_indices = !f->scratch.len && !f->has_long_indices;
    tn_printer p = tn_c_kernel_printer(c, &set->prelude, f);
    tn_strings parameters = {0}, dims = declare_dims(c, &p, f);
    TN_PUSH(c, parameters, d->status);
    TN_PUSH(c, parameters, d->scratch);
    if (f->parts.len) {
        print_parts(c, set, &p, f, &parameters);
    } else {
        declare_buffers(c, set, &p, f, &parameters);
        print_body(c, set, &p, f, d->group);
    }
    TN_EACH (dim, dims) TN_PUSH(c, parameters, dim);
    if (d->ids) TN_PUSH(c, parameters, d->ids);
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

static void add_traits(tn_ctx *c, kernel_set *set, const tn_function *f) {
    const tn_dialect *d = set->style.dialect;
    uint32_t written = f->uses_counters | (f->scratch.len > 0) << 1;
    TN_EACH (b, f->buffers) written |= (uint32_t)tn_writes(f, b) << tn_imin(TN_BEFORE_BUFFERS + b_at, 31);
    int flags = (set->style.overlaps_launches ? TN_LAUNCH_OVERLAPS : 0) | (d->dims ? TN_LAUNCH_DIMS_IN_MEMORY : 0);
    tn_print(c, &set->traits, "    {%d, 0x%" PRIx32 ", %" PRId64 "},\n", flags, written, dynamic_shared_bytes(d, f));
}

static const char *add_kernel(tn_ctx *c, kernel_set *set, const tn_function *f, const tn_function *user) {
    const tn_dialect *d = set->style.dialect;
    const char *text = print_kernel(c, set, f), *key = tn_format(c, "%d%s", f->group_size, text);
    const char *number = tn_map_get_string(&set->by_text, key), *name = tn_format(c, "step%d", user->step);
    if (number) return number;
    number = tn_format(c, "%d", set->count++);
    tn_map_put_string(c, &set->by_text, key, number);
    tn_print(c, &set->definitions, "\n/* %s */\n", user->info.kind);
    if (f->uses_subgroups && set->style.subgroup_features & TN_DEVICE_FIXES_SUBGROUPS)
        tn_print(c, &set->definitions, "%s ",
                 spelled(c, d->subgroup_attribute, (fields){.number = set->style.subgroup_size}));
    tn_print(c, &set->definitions, "%s%s", spelled(c, d->kernel, (fields){.name = name, .number = f->group_size}),
             text);
    tn_print(c, &set->table, "    {\"%s\", %d, %d, %d},\n", name, f->buffers.len, count_dims(f), f->group_size);
    add_traits(c, set, f);
    set->shared_bytes = tn_imax(set->shared_bytes, tn_shared_bytes(f));
    set->needs_float64 |= f->has_float64;
    set->has_checks |= f->has_checks;
    set->uses_subgroups |= f->uses_subgroups;
    return number;
}

tn_device_text tn_print_device_code(tn_ctx *c, tn_functions kernels, tn_device_style style) {
    const tn_dialect *d = style.dialect;
    kernel_set set = {style, {d}};
    tn_map numbers = {0};
    TN_EACH (kernel, kernels)
        if (kernel->group_size && !tn_map_get(&numbers, code_of(kernel)))
            tn_map_put(c, &numbers, code_of(kernel), add_kernel(c, &set, code_of(kernel), kernel));
    const char *source = tn_format(c, "/* Generated by Tenon. */\n%s%s%s", d->preamble, tn_chars(&set.prelude.text),
                                   tn_chars(&set.definitions));
    tn_text out = {0};
    tn_print(c, &out, "\nstatic const char device_source[] =\n");
    print_as_string(c, &out, source);
    tn_print(c, &out, ";\nstatic const tn_device_kernel device_kernels[] = {\n%s    {0}};\n", tn_chars(&set.table));
    tn_print(c, &out, "static const tn_launch_traits device_traits[] = {\n%s    {0}};\n", tn_chars(&set.traits));
    tn_print(
        c, &out,
        "static const tn_device_code device_code = {\n    \"%s\", device_source, device_kernels, .kernel_count = %d,\n"
        "    .shared_bytes = %" PRId64 ", .needs_float64 = %d, .compute_capability = %d, .has_checks = %d,\n"
        "    .revision = 2, .traits = device_traits, .subgroup_size = %d, .features = %d};\n",
        d->api, set.count, set.shared_bytes, set.needs_float64, style.compute_capability, set.has_checks,
        set.uses_subgroups ? style.subgroup_size : 0, set.uses_subgroups ? style.subgroup_features : 0);
    return (tn_device_text){tn_chars(&out), numbers, tn_format(c, "kernels.%s", d->extension), source};
}
