#include "targets/target.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/devices/devices.h"
#include "support/text.h"
#include "targets/cpu/options.h"
#include "targets/vta/options.h"

#define BLANKS " \t\r\n"

const tn_gpu *tn_default_gpu(const tn_gpu *first, const tn_device_facts *facts) {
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
    const char *text = tn_format(c, "%s %s%s", gpu->dialect->api, which, strchr(host.text, ' '));
    return (tn_target){text, host.cpu, host.machine, gpu, compute_capability};
}

/* Its other options are its host's. */
static tn_target gpu_target(tn_ctx *c, const tn_gpu *first, tn_strings words) {
    bool is_cuda = first->dialect == &tn_cuda_dialect;
    const tn_gpu *gpu = NULL;
    int capability = is_cuda ? OLDEST_CUDA : 0;
    tn_strings others = {0};
    TN_EACH (word, words) {
        const char *device = tn_option_value(word, "device"), *arch = is_cuda ? tn_option_value(word, "arch") : NULL;
        if (device) gpu = named_gpu(c, first, device);
        else if (arch) capability = capability_of(c, arch);
        else TN_PUSH(c, others, word);
    }
    tn_device_facts facts;
    if (!gpu && first[1].dialect == first->dialect)
        gpu = tn_default_gpu(first, tn_default_device_facts(first->dialect->api, &facts) ? &facts : NULL);
    return with_gpu(c, tn_cpu_target(c, others), gpu ? gpu : first, capability);
}

static tn_target with_vta(tn_ctx *c, tn_target host, tn_vta_config config) {
    const char *name = tn_vta_config_name(c, &config);
    host.text = host.cpu ? tn_format(c, "vta -config=%s%s", name, strchr(host.text, ' '))
                         : tn_format(c, "interp -device=vta -config=%s", name);
    host.has_vta = true, host.vta = config;
    return host;
}

static bool is_cpu(tn_ctx *c, tn_strings words) {
    return words.len && tn_has_word(tn_words(c, "cpu llvm c", " "), words.v[0]);
}

/* Such as "-mcpu=haswell". A part of a path, such as the "- Copy.json" that Windows adds, is not. */
static bool starts_option(const char *text) {
    size_t dashes = strspn(text, "-"), letters = strspn(text + dashes, "abcdefghijklmnopqrstuvwxyz-_");
    return dashes && letters && text[dashes + letters] == '=';
}

/* A path may hold spaces, so it runs to the next option or, if it is in quotes, to the closing one. */
static const char *take_path(tn_ctx *c, const char **at) {
    const char *start = *at, *quote = *start == '"' || *start == '\'' ? strchr(start + 1, *start) : NULL;
    if (quote) {
        *at = quote + 1;
        return tn_format(c, "%.*s", (int)(quote - start - 1), start + 1);
    }
    for (const char *next = start; *next && (next == start || !starts_option(next)); next = *at + strspn(*at, BLANKS))
        *at = next + strcspn(next, BLANKS);
    return tn_format(c, "%.*s", (int)(*at - start), start);
}

static tn_strings split_target(tn_ctx *c, const char *text) {
    tn_strings words = {0};
    for (const char *at = text; *(at += strspn(at, BLANKS));) {
        const char *start = at, *path = tn_option_value(at, "config");
        at = path ? path : at + strcspn(at, BLANKS);
        TN_PUSH(c, words,
                path ? tn_format(c, "-config=%s", take_path(c, &at)) : tn_format(c, "%.*s", (int)(at - start), start));
    }
    return words;
}

tn_target tn_parse_target(tn_ctx *c, const char *text) {
    tn_strings words = split_target(c, text);
    const char *kind = words.len ? words.v[0] : "";
    const tn_gpu *gpu = tn_gpus;
    while (gpu->dialect && strcmp(gpu->dialect->api, kind) != 0) gpu++;
    tn_push_context(c, "target '%s'", text);
    tn_target target = {"interp"};
    bool has_vta = tn_names_vta(c, words);
    tn_vta_config config = has_vta ? tn_take_vta_options(c, &words) : TN_VTA_STANDARD_CONFIG;
    if (is_cpu(c, words) || (has_vta && strcmp(kind, "interp") != 0)) target = tn_cpu_target(c, words);
    else if (gpu->dialect) target = gpu_target(c, gpu, words);
    else if (strcmp(kind, "interp") != 0)
        tn_fail(
            c, TN_UNSUPPORTED,
            "Tenon has no such target; there are 'cpu' (or 'llvm'), such as \"cpu -mcpu=haswell\", 'opencl', 'cuda', "
            "'metal', 'vta' and 'interp'");
    else if (words.len > 1) tn_fail(c, TN_BAD_ARGUMENT, "the interpreter takes no options");
    tn_pop_context(c);
    return has_vta ? with_vta(c, target, config) : target;
}

void tn_set_target_host(tn_ctx *c, tn_target *target, const char *text) {
    tn_strings words = split_target(c, text);
    tn_push_context(c, "host '%s'", text);
    if (!is_cpu(c, words)) tn_fail(c, TN_BAD_ARGUMENT, "a host is a CPU, such as \"llvm -mtriple=aarch64-linux-gnu\"");
    if (!target->gpu && !target->has_vta)
        tn_fail(c, TN_BAD_ARGUMENT, "only a GPU has a host, or VTA, and the target is '%s'; give the CPU as the target",
                target->text);
    tn_target host = tn_cpu_target(c, words);
    *target = target->gpu ? with_gpu(c, host, target->gpu, target->compute_capability) : with_vta(c, host, target->vta);
    tn_pop_context(c);
}

const char *tn_target_for_machine(tn_ctx *c, const char *arch, const char *features) {
    return tn_cpu_target_text(c, tn_best_cpu(c, arch, features));
}
