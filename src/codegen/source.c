#include "codegen/source.h"

#include <inttypes.h>
#include <string.h>

#include "codegen/printer.h"
#include "generated/abi_text.h"
#include "ir/walk.h"
#include "runtime/manifest.h"

/* In bytes of text. Below the first, another compiler costs more to start than it saves. */
enum { SMALL_FILE = 40 << 10, LARGE_FILE = 1 << 20 };

static const char common_text[] =
    "#define INLINE static inline __attribute__((always_inline))\n"
    "#define OUTLINE static __attribute__((noinline, unused))\n"
    "#define prefetch(p, index) __builtin_prefetch((void *)((uintptr_t)(p) + (index) * sizeof *(p)), 0, 2)\n"
    "OUTLINE int fail(tn_work *work, int check, int64_t detail0, int64_t detail1) {\n"
    "    work->detail[0] = detail0;\n"
    "    work->detail[1] = detail1;\n"
    "    return check + 1;\n"
    "}\n";

/* A kernel, but for its name. Its pointers are parameters, because only there do compilers heed `restrict`. */
typedef struct {
    const char *parameters, *arguments, *body;
} kernel_text;

typedef struct {
    tn_prelude prelude;
    tn_strings definitions, declarations;
    size_t size;
    tn_map by_text, names;
} kernel_set;

/* Inlining pays in an epilogue, where a few functions run on each accumulator, but not in a long chain of them. */
static bool chains_costly_calls(tn_ctx *c, tn_block stmts) {
    enum { MOST_INLINED = 64 };
    TN_EACH (s, stmts)
        if (s->value && tn_cost(c, s->value) > MOST_INLINED) return true;
    return false;
}

static void add_parameter(tn_ctx *c, tn_strings lists[2], const char *type, const char *name, const char *argument) {
    TN_PUSH(c, lists[0], tn_format(c, "%s%s", type, name));
    TN_PUSH(c, lists[1], argument);
}

static kernel_text print_kernel(tn_ctx *c, tn_prelude *prelude, const tn_function *f) {
    tn_block stmts = tn_all_stmts(c, f->body);
    tn_printer p = {prelude, .depth = 1, .avoids_inlining = chains_costly_calls(c, stmts)};
    tn_map written = {0};
    TN_EACH (s, stmts)
        if (s->kind == TN_STMT_STORE) tn_map_put(c, &written, s->buffer, s);
    tn_strings lists[2] = {0};
    add_parameter(c, lists, "tn_work *", "work", "work");
    for (int i = 0; i < f->buffers.len; i++) {
        const tn_buffer *b = f->buffers.v[i];
        bool is_written = tn_map_get(&written, b);
        const char *type =
            tn_format(c, "%s%s *restrict ", is_written ? "" : "const ", tn_c_type(c, prelude, b->dtype, 1));
        const char *name = tn_c_declare(c, &p, b, is_written ? "out" : b->kind == TN_BUFFER_WEIGHT ? "weights" : "in");
        add_parameter(c, lists, type, name, tn_format(c, "work->buffers[%d]", i));
    }
    for (int i = 0; i < f->symbols.len; i++)
        TN_LINE(c, &p, "int64_t %s = work->dims[%d];", tn_c_declare(c, &p, f->symbols.v[i], "n"), i);
    if (f->scratch.len) add_parameter(c, lists, "char *restrict ", "scratch", "work->scratch");
    TN_EACH (b, f->scratch) {
        const char *type = tn_c_type(c, prelude, b->dtype, 1), *offset = tn_c_expression(c, &p, b->offset);
        TN_LINE(c, &p, "%s *%s = (%s *)(scratch + %s);", type, tn_c_declare(c, &p, b, "local"), type, offset);
    }
    if (f->thread) {
        tn_map_put(c, &p.names, f->thread, "thread");
        tn_map_put(c, &p.names, f->threads, "threads");
        TN_LINE(c, &p, "int64_t thread = work->thread, threads = work->threads;");
    }
    tn_c_block(c, &p, f->body, NULL);
    return (kernel_text){tn_join(c, lists[0], ", "), tn_join(c, lists[1], ", "), tn_chars(&p.text)};
}

static void add_kernel(tn_ctx *c, kernel_set *set, const tn_function *f) {
    kernel_text k = print_kernel(c, &set->prelude, f);
    const char *key = tn_format(c, "%s\n%s", k.parameters, k.body), *name = tn_map_get_string(&set->by_text, key);
    if (!name) {
        name = tn_format(c, "step%d", f->step);
        tn_map_put_string(c, &set->by_text, key, name);
        TN_PUSH(c, set->declarations, tn_format(c, "int %s(tn_work *work);\n", name));
        TN_PUSH(c, set->definitions,
                tn_format(
                    c,
                    "\nOUTLINE int %s_body(%s) {\n%s    return 0;\n}\nint %s(tn_work *work) { return %s_body(%s); }\n",
                    name, k.parameters, k.body, name, name, k.arguments));
        set->size += strlen(key);
    }
    tn_map_put(c, &set->names, f, name);
}

static const char *host_address(tn_ctx *c, const tn_buffer *b) {
    switch (b->kind) {
    case TN_BUFFER_INPUT: return tn_format(c, "host->inputs[%d]", b->port);
    case TN_BUFFER_INPUT_SHAPE: return tn_format(c, "host->input_shapes[%d]", b->port);
    case TN_BUFFER_OUTPUT: return tn_format(c, "outputs[%d]", b->port);
    default:
        if (!b->offset) return tn_format(c, "slots[%d]", b->slot);
        return tn_format(c, "(host->%s + %" PRId64 ")", b->kind == TN_BUFFER_WEIGHT ? "weights" : "arena",
                         b->offset->value.i);
    }
}

static const char *print_host(tn_ctx *c, tn_prelude *prelude, const tn_function *host, tn_functions kernels,
                              const kernel_set *set) {
    tn_printer p = {prelude, .depth = 1, .is_host = true};
    int64_t buffers = 1, dims = TN_MAX_RANK, slots = 1, outputs = 1;
    TN_EACH (kernel, kernels) {
        buffers = tn_imax(buffers, kernel->buffers.len);
        dims = tn_imax(dims, kernel->symbols.len);
    }
    TN_EACH (b, host->buffers) {
        slots = tn_imax(slots, b->slot + 1);
        if (b->kind == TN_BUFFER_OUTPUT) outputs = tn_imax(outputs, b->port + 1);
        tn_map_put(c, &p.names, b, tn_format(c, "((%s *)%s)", tn_c_type(c, prelude, b->dtype, 1), host_address(c, b)));
    }
    TN_LINE(c, &p, "void *buffers[%" PRId64 "], *slots[%" PRId64 "] = {0}, *outputs[%" PRId64 "] = {0};", buffers,
            slots, outputs);
    TN_LINE(c, &p, "int64_t dims[%" PRId64 "];", dims);
    TN_EACH (symbol, host->symbols) TN_LINE(c, &p, "int64_t %s = 0;", tn_c_declare(c, &p, symbol, "n"));
    tn_c_block(c, &p, host->body, &set->names);
    return tn_format(c,
                     "\n%s\nstatic int run(tn_host *host) {\n%s    return 0;\n}\n\n"
                     "__attribute__((visibility(\"default\"))) const tn_program tenon_program = {run};\n",
                     tn_join(c, set->declarations, ""), tn_chars(&p.text));
}

static tn_source_file make_file(tn_ctx *c, const char *name, const tn_prelude *prelude, const char *body,
                                bool has_kernels) {
    const char *header = prelude->uses_intrinsics ? tn_format(c, "#include <%s>\n", prelude->cpu->header) : "";
    const char *text = tn_format(c, "/* Generated by Tenon. */\n%s#include <math.h>\n#include <string.h>\n\n%s\n%s%s%s",
                                 header, tn_abi_text, common_text, tn_chars(&prelude->text), body);
    return (tn_source_file){name, text, has_kernels};
}

tn_source_files tn_print_program(tn_ctx *c, const tn_function *host, tn_functions kernels, const tn_cpu *cpu,
                                 int jobs) {
    kernel_set set = {{cpu}};
    TN_EACH (kernel, kernels) add_kernel(c, &set, kernel);
    tn_prelude host_prelude = {cpu};
    const char *host_text = print_host(c, &host_prelude, host, kernels, &set);
    tn_source_files files = {0};
    TN_PUSH(c, files, make_file(c, "host.c", &host_prelude, host_text, false));

    int64_t size = (int64_t)set.size,
            count = tn_imax(tn_imin(jobs, tn_ceil_div(size, SMALL_FILE)), tn_ceil_div(size, LARGE_FILE));
    tn_text *bodies = TN_NEW(c, tn_text, count);
    TN_EACH (definition, set.definitions) {
        tn_text *shortest = bodies;
        for (int i = 1; i < count; i++)
            if (bodies[i].len < shortest->len) shortest = &bodies[i];
        tn_append(c, shortest, definition, strlen(definition));
    }
    for (int i = 0; i < count && bodies[i].len; i++)
        TN_PUSH(c, files, make_file(c, tn_format(c, "kernels%d.c", i), &set.prelude, bodies[i].chars, true));
    return files;
}
