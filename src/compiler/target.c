#include "compiler/target.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/cpu.h"
#include "runtime/devices/devices.h"
#include "support/text.h"

#define BLANKS " \t\r\n"

static tn_strings split(tn_ctx *c, const char *text, const char *separators) {
    tn_strings words = {0};
    for (text += strspn(text, separators); *text; text += strspn(text, separators)) {
        size_t length = strcspn(text, separators);
        TN_PUSH(c, words, tn_format(c, "%.*s", (int)length, text));
        text += length;
    }
    return words;
}

static bool has_word(tn_strings words, const char *wanted) {
    TN_EACH (word, words)
        if (strcmp(word, wanted) == 0) return true;
    return false;
}

static bool runs_here(tn_ctx *c, const tn_cpu *cpu) {
    tn_strings features = split(c, cpu->features, ",");
    TN_EACH (feature, features)
        if (!tn_cpu_has(feature)) return false;
    return true;
}

/* The best of an architecture that this machine runs, or else the most basic. */
static const tn_cpu *default_cpu(tn_ctx *c, const char *arch, bool for_this_machine) {
    const tn_cpu *best = NULL;
    for (const tn_cpu *cpu = tn_cpus; cpu->name; cpu++)
        if (strcmp(cpu->arch, arch) == 0 && (!best || (for_this_machine && runs_here(c, cpu)))) best = cpu;
    if (!best)
        tn_fail(c, TN_UNSUPPORTED, "Tenon generates code for x86_64 and aarch64, not %s; 'interp' runs anywhere", arch);
    return best;
}

static const tn_cpu *named_cpu(tn_ctx *c, const char *name) {
    tn_strings known = {0};
    for (const tn_cpu *cpu = tn_cpus; cpu->name; cpu++) {
        tn_strings names = split(c, tn_format(c, "%s %s", cpu->name, cpu->aliases), " ");
        if (has_word(names, name)) return cpu;
        TN_EACH (each, names) TN_PUSH(c, known, each);
    }
    tn_fail(c, TN_BAD_ARGUMENT, "there is no CPU called '%s'; -mcpu takes native, %s", name, tn_join(c, known, ", "));
}

static const char *triple_arch(tn_ctx *c, const char *triple) {
    if (!strstr(triple, "linux"))
        tn_fail(c, TN_UNSUPPORTED, "'%s' is not a Linux triple, such as aarch64-linux-gnu", triple);
    const char *arch = tn_format(c, "%.*s", (int)strcspn(triple, "-"), triple);
    return strcmp(arch, "arm64") == 0 ? "aarch64" : arch;
}

static const char *option_value(const char *word, const char *name) {
    word += strspn(word, "-");
    return strncmp(word, name, strlen(name)) == 0 && word[strlen(name)] == '=' ? word + strlen(name) + 1 : NULL;
}

static tn_target cpu_target(tn_ctx *c, tn_strings words) {
    const char *arch = NULL, *name = NULL, *value;
    for (int i = 1; i < words.len; i++) {
        if ((value = option_value(words.v[i], "mcpu"))) name = strcmp(value, "native") ? value : NULL;
        else if ((value = option_value(words.v[i], "mtriple"))) arch = triple_arch(c, value);
        else
            tn_fail(c, TN_BAD_ARGUMENT,
                    "'%s' is not an option; there are -mcpu=NAME and -mtriple=TRIPLE, and for a GPU -device=NAME or "
                    "CUDA's -arch=sm_NN",
                    words.v[i]);
    }
    bool is_native = !name && !arch;
    const tn_cpu *cpu = name ? named_cpu(c, name) : default_cpu(c, arch ? arch : tn_cpu_arch(), is_native);
    if (arch && strcmp(arch, cpu->arch) != 0)
        tn_fail(c, TN_BAD_ARGUMENT, "%s is an %s CPU, but the triple is for %s", name, cpu->arch, arch);
    tn_machine machine = {cpu->vector_bytes, cpu->registers, is_native ? tn_cpu_l2_bytes() : cpu->l2_bytes};
    return (tn_target){tn_format(c, "cpu -mcpu=%s", cpu->name), cpu, machine};
}

/* Of the rows that the device here can run, the one that is named for it, or else the first. */
static const tn_gpu *default_gpu(const tn_gpu *first, const tn_device_facts *facts) {
    const tn_gpu *best = NULL;
    for (const tn_gpu *gpu = first; facts && gpu->dialect == first->dialect; gpu++) {
        const tn_gpu_limits *needs = &gpu->limits;
        bool is_named = facts->is_gpu ? strcasestr(facts->name, gpu->name) != NULL : strcmp(gpu->name, "cpu") == 0;
        bool runs = needs->group_size <= facts->largest_group && needs->shared_bytes <= facts->shared_bytes &&
                    needs->has_float64 <= facts->has_float64;
        if (runs && (!best || is_named)) best = gpu;
    }
    return best ? best : first;
}

static const tn_gpu *named_gpu(tn_ctx *c, const tn_gpu *first, const char *name) {
    tn_strings known = {0};
    for (const tn_gpu *gpu = first; gpu->dialect == first->dialect; gpu++) {
        if (strcmp(gpu->name, name) == 0) return gpu;
        TN_PUSH(c, known, gpu->name);
    }
    tn_fail(c, TN_BAD_ARGUMENT, "there is no device called '%s'; -device takes %s", name, tn_join(c, known, ", "));
}

enum {
    OLDEST_CUDA = 75
}; /* the first with the tensor-core instruction that is used, and the oldest that NVRTC 13 has */

static int capability_of(tn_ctx *c, const char *arch) {
    char *end = NULL;
    long capability = strncmp(arch, "sm_", 3) == 0 ? strtol(arch + 3, &end, 10) : 0;
    if (capability < OLDEST_CUDA || capability > 999 || end[strspn(end, "af")])
        tn_fail(c, TN_BAD_ARGUMENT, "-arch must be sm_%d or later, such as sm_90, not '%s'", OLDEST_CUDA, arch);
    return (int)capability;
}

static tn_target with_gpu(tn_ctx *c, tn_target host, const tn_gpu *gpu, int compute_capability) {
    const char *which =
        compute_capability ? tn_format(c, "-arch=sm_%d", compute_capability) : tn_format(c, "-device=%s", gpu->name);
    const char *text = tn_format(c, "%s %s -mcpu=%s", gpu->dialect->api, which, host.cpu->name);
    return (tn_target){text, host.cpu, host.machine, gpu, compute_capability};
}

/* Its other options are its host's. */
static tn_target gpu_target(tn_ctx *c, const tn_gpu *first, tn_strings words) {
    bool is_cuda = first->dialect == &tn_cuda_dialect;
    const tn_gpu *gpu = NULL;
    int capability = is_cuda ? OLDEST_CUDA : 0;
    tn_strings others = {0};
    TN_EACH (word, words) {
        const char *device = option_value(word, "device"), *arch = is_cuda ? option_value(word, "arch") : NULL;
        if (device) gpu = named_gpu(c, first, device);
        else if (arch) capability = capability_of(c, arch);
        else TN_PUSH(c, others, word);
    }
    tn_device_facts facts;
    if (!gpu && first[1].dialect == first->dialect)
        gpu = default_gpu(first, tn_default_device_facts(first->dialect->api, &facts) ? &facts : NULL);
    return with_gpu(c, cpu_target(c, others), gpu ? gpu : first, capability);
}

static bool is_cpu(tn_ctx *c, tn_strings words) {
    return words.len && has_word(split(c, "cpu llvm c", " "), words.v[0]);
}

tn_target tn_parse_target(tn_ctx *c, const char *text) {
    tn_strings words = split(c, text, BLANKS);
    const char *kind = words.len ? words.v[0] : "";
    const tn_gpu *gpu = tn_gpus;
    while (gpu->dialect && strcmp(gpu->dialect->api, kind) != 0) gpu++;
    tn_push_context(c, "target '%s'", text);
    tn_target target = {"interp"};
    if (is_cpu(c, words)) target = cpu_target(c, words);
    else if (gpu->dialect) target = gpu_target(c, gpu, words);
    else if (strcmp(kind, "interp") != 0)
        tn_fail(
            c, TN_UNSUPPORTED,
            "Tenon has no such target; there are 'cpu' (or 'llvm'), such as \"cpu -mcpu=haswell\", 'opencl', 'cuda', "
            "'metal' and 'interp'");
    else if (words.len > 1) tn_fail(c, TN_BAD_ARGUMENT, "the interpreter takes no options");
    tn_pop_context(c);
    return target;
}

void tn_set_target_host(tn_ctx *c, tn_target *target, const char *text) {
    tn_strings words = split(c, text, BLANKS);
    tn_push_context(c, "host '%s'", text);
    if (!is_cpu(c, words)) tn_fail(c, TN_BAD_ARGUMENT, "a host is a CPU, such as \"llvm -mtriple=aarch64-linux-gnu\"");
    if (!target->gpu)
        tn_fail(c, TN_BAD_ARGUMENT, "only a GPU has a host, and the target is '%s'; give the CPU as the target",
                target->text);
    *target = with_gpu(c, cpu_target(c, words), target->gpu, target->compute_capability);
    tn_pop_context(c);
}
