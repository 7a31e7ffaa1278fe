#include "codegen/source.h"

#include <inttypes.h>
#include <string.h>

#include "codegen/printer.h"
#include "generated/abi_text.h"
#include "support/digest.h"

const tn_dialect tn_c_dialect = {"cpu", "c", .float_suffix = "f"};

static const char common_text[] = "#define INLINE static inline __attribute__((always_inline))\n"
                                  "#define OUTLINE static __attribute__((noinline, unused))\n"
                                  "#define prefetch(p, index, near) __builtin_prefetch((void *)((uintptr_t)(p) + "
                                  "(index) * sizeof *(p)), 0, 2 + near)\n"
                                  "OUTLINE int fail(tn_work *work, int check, int64_t detail0, int64_t detail1) {\n"
                                  "    work->detail[0] = detail0;\n"
                                  "    work->detail[1] = detail1;\n"
                                  "    return check + 1;\n"
                                  "}\n";

/* A kernel's text without its name. Its pointers are parameters, because compilers honour `restrict` only there. */
typedef struct {
    const char *parameters, *arguments, *body;
    tn_strings constants;
    tn_ints checks;
} kernel_text;

typedef struct {
    tn_prelude prelude;
    tn_kernel_sources kernels;
    tn_strings declarations;
    tn_map by_digest, names;
} kernel_set;

static void add_parameter(tn_ctx *c, tn_strings lists[2], const char *type, const char *name, const char *argument) {
    TN_PUSH(c, lists[0], tn_format(c, "%s%s", type, name));
    TN_PUSH(c, lists[1], argument);
}

static kernel_text print_kernel(tn_ctx *c, tn_prelude *prelude, const tn_function *f) {
    tn_printer p = tn_c_kernel_printer(c, prelude, f);
    p.kernel = f;
    tn_strings lists[2] = {0};
    add_parameter(c, lists, "tn_work *", "work", "work");
    for (int i = 0; i < f->buffers.len; i++) {
        const tn_buffer *b = f->buffers.v[i];
        const char *type =
            tn_format(c, "%s%s *restrict ", tn_writes(f, b) ? "" : "const ", tn_c_type(c, prelude, b->dtype, 1));
        const char *name = tn_c_declare_parameter(c, &p, f, b);
        tn_c_name_view(c, &p, b, "");
        add_parameter(c, lists, type, name, tn_format(c, "work->buffers[%d]", i));
    }
    for (int i = 0; i < f->symbols.len; i++)
        TN_LINE(c, &p, "int64_t %s = work->dims[%d];", tn_c_declare(c, &p, f->symbols.v[i], "n"), i);
    if (f->scratch.len) add_parameter(c, lists, "char *restrict ", "scratch", "work->scratch");
    TN_EACH (b, f->scratch) {
        const char *type = tn_c_type(c, prelude, b->dtype, 1), *offset = tn_c_expression(c, &p, b->offset);
        const char *name = tn_c_declare(c, &p, b, "local");
        TN_LINE(c, &p, "%s *%s = (%s *)(scratch + %s);", type, name, type, offset);
        tn_c_name_view(c, &p, b, "");
    }
    if (f->thread) {
        tn_map_put(c, &p.names, f->thread, "thread");
        tn_map_put(c, &p.names, f->threads, "threads");
        tn_map_put(c, &p.names, f->resumes, "resumes");
        TN_LINE(c, &p, "int64_t thread = work->thread, threads = work->threads, resumes = work->resumes;");
    }
    tn_c_block(c, &p, f->body);
    return (kernel_text){tn_join(c, lists[0], ", "), tn_join(c, lists[1], ", "), tn_chars(&p.text), p.constants,
                         p.checks};
}

/* Adds a function to the host program that runs a kernel, and turns the kernel's own number for a failed check into the
 * manifest's. Returns its name. */
static const char *add_check_numbers(tn_ctx *c, kernel_set *set, const char *kernel, tn_ints checks, const char *stem) {
    tn_text results = {0};
    TN_EACH (check, checks) tn_print(c, &results, ", %" PRId64, check + 1);
    TN_PUSH(c, set->declarations,
            tn_format(c, "static int %s_checked(tn_work *work) { return (int[]){0%s}[%s(work)]; }\n", stem,
                      results.chars, kernel));
    return tn_format(c, "%s_checked", stem);
}

static void add_kernel(tn_ctx *c, kernel_set *set, const tn_function *f, const char *new_name) {
    kernel_text k = print_kernel(c, &set->prelude, f);
    tn_digest sum = tn_digest_start();
    tn_digest_add_string(&sum, k.parameters);
    tn_digest_add_string(&sum, k.body);
    const char *digest = tn_digest_hex(c, &sum), *name = tn_map_get_string(&set->by_digest, digest);
    if (!name) {
        name = new_name;
        tn_map_put_string(c, &set->by_digest, digest, name);
        TN_PUSH(c, set->declarations, tn_format(c, "int %s(tn_work *work);\n", name));
        const char *definition = tn_format(
            c, "\nOUTLINE int %s_body(%s) {\n%s    return 0;\n}\nint %s(tn_work *work) { return %s_body(%s); }\n", name,
            k.parameters, k.body, name, name, k.arguments);
        TN_PUSH(c, set->kernels, (tn_kernel_source){name, definition, digest, k.constants});
    }
    tn_map_put(c, &set->names, f, k.checks.len ? add_check_numbers(c, set, name, k.checks, new_name) : name);
}

static tn_source_file make_file(tn_ctx *c, const char *name, const tn_prelude *prelude, const char *body,
                                tn_source_role role) {
    const char *header = prelude->uses_intrinsics ? tn_format(c, "#include <%s>\n", prelude->cpu->header) : "";
    const char *text = tn_format(c, "/* Generated by Tenon. */\n%s#include <math.h>\n#include <string.h>\n\n%s\n%s%s%s",
                                 header, tn_abi_text, common_text, tn_chars(&prelude->text), body);
    return (tn_source_file){name, text, role};
}

/* Returns the function that computes the derived weights at load time, or NULL if all the weights are stored. */
static const char *print_derive(tn_ctx *c, const tn_function *host, const kernel_set *set) {
    tn_text calls = {0};
    TN_EACH (derived, host->buffers) {
        if (!derived->derivation) continue;
        tn_strings addresses = {0};
        TN_EACH (b, derived->derivation->buffers)
            TN_PUSH(c, addresses, tn_format(c, "%s + %" PRId64, b->derivation ? "derived" : "weights", b->offset->lo));
        tn_print(c, &calls, "    work->buffers = (void *[]){%s};\n    %s(work);\n", tn_join(c, addresses, ", "),
                 (const char *)tn_map_get(&set->names, derived->derivation));
    }
    if (!calls.len) return NULL;
    return tn_format(c,
                     "static int derive(tn_work *work) {\n"
                     "    char *weights = work->buffers[0], *derived = work->buffers[1];\n%s    return 0;\n}\n\n",
                     tn_chars(&calls));
}

static tn_source_file print_host(tn_ctx *c, const tn_function *host, const kernel_set *set, const char *device_code) {
    tn_prelude prelude = {&tn_c_dialect, set->prelude.cpu};
    const char *body = tn_c_host(c, &prelude, host, &set->names, device_code != NULL);
    const char *derive = print_derive(c, host, set);
    const char *text =
        tn_format(c,
                  "\n%s%s\nstatic int run(tn_host *host) {\n%s    return 0;\n}\n\n%s"
                  "__attribute__((visibility(\"default\"))) const tn_program tenon_program = {run, %s, %s};\n",
                  tn_join(c, set->declarations, ""), device_code ? device_code : "", body, derive ? derive : "",
                  device_code ? "&device_code" : "0", derive ? "derive" : "0");
    return make_file(c, "host.c", &prelude, text, TN_SOURCE_HOST);
}

tn_source_files tn_print_program(tn_ctx *c, const tn_function *host, tn_functions kernels, const tn_cpu *cpu,
                                 tn_device_text device) {
    kernel_set set = {{&tn_c_dialect, cpu}, .names = device.numbers};
    TN_EACH (kernel, kernels)
        if (!kernel->group_size && !kernel->original) add_kernel(c, &set, kernel, tn_format(c, "step%d", kernel->step));
    TN_EACH (b, host->buffers)
        if (b->derivation) add_kernel(c, &set, b->derivation, tn_format(c, "derive%d", b_at));
    tn_source_files files = {0};
    if (device.source) TN_PUSH(c, files, (tn_source_file){device.file_name, device.source, TN_SOURCE_DEVICE});
    TN_PUSH(c, files, print_host(c, host, &set, device.description));
    tn_source_file shared = make_file(c, "kernels", &set.prelude, "", TN_SOURCE_KERNELS);
    shared.kernels = set.kernels;
    TN_PUSH(c, files, shared);
    return files;
}
