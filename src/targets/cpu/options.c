/* The options that choose a CPU, as LLVM and TVM spell them. */
#include <string.h>

#include "runtime/os/cpu.h"
#include "targets/common/steps.h"
#include "targets/cpu/cpus.h"
#include "targets/cpu/target.h"

/* Features that -mattr may name, but that no kernel uses. */
static const char unused_features[] =
    "sse3 ssse3 sse4.1 sse4.2 avx f16c bmi bmi2 v7a v8a v8.1a v8.2a "
    "v8.3a v8.4a v8.5a v8.6a v9a fp16 fullfp16 fp-armv8 crc crypto i8mm sve sve2 thumb-mode";

static bool needs(tn_ctx *c, const tn_cpu *cpu, const char *feature) {
    return tn_has_word(tn_words(c, cpu->features, ","), feature);
}

/* Returns the best row of an architecture that needs only these features, or else its most basic row. */
static const tn_cpu *best_cpu(tn_ctx *c, const char *arch, const char *features) {
    tn_strings had = tn_words(c, features, ",");
    const tn_cpu *best = NULL;
    for (const tn_cpu *cpu = tn_cpus; cpu->name; cpu++) {
        tn_strings needed = tn_words(c, cpu->features, ",");
        bool runs = true;
        TN_EACH (feature, needed) runs &= tn_has_word(had, feature);
        if (strcmp(cpu->arch, arch) == 0 && (!best || runs)) best = cpu;
    }
    if (!best)
        tn_fail(c, TN_UNSUPPORTED, "Tenon generates code for x86_64, aarch64 and armv7, not %s; 'interp' runs anywhere",
                arch);
    return best;
}

/* Some cores run both 32-bit and 64-bit code, so the architecture decides, if it is given. */
static const tn_cpu *named_cpu(tn_ctx *c, const char *name, const char *arch) {
    tn_strings known = {0};
    const tn_cpu *other = NULL;
    for (const tn_cpu *cpu = tn_cpus; cpu->name; cpu++) {
        tn_strings names = tn_words(c, tn_format(c, "%s %s", cpu->name, cpu->aliases), " ");
        if (tn_has_word(names, name) && (!arch || strcmp(arch, cpu->arch) == 0)) return cpu;
        if (tn_has_word(names, name)) other = cpu;
        TN_EACH (each, names)
            if (!tn_has_word(known, each)) TN_PUSH(c, known, each);
    }
    if (strncmp(name, "cortex-m", strlen("cortex-m")) == 0)
        tn_fail(c, TN_UNSUPPORTED,
                "a microcontroller cannot load an artifact; use `tenon export`, or run with --board");
    if (other) tn_fail(c, TN_BAD_ARGUMENT, "%s is an %s CPU, but the triple is for %s", name, other->arch, arch);
    tn_fail(c, TN_BAD_ARGUMENT, "there is no CPU called '%s'; -mcpu takes native, %s", name, tn_join(c, known, ", "));
}

static const char *triple_arch(tn_ctx *c, const char *triple) {
    if (!strstr(triple, "linux") || strstr(triple, "android"))
        tn_fail(c, TN_UNSUPPORTED, "'%s' is not a Linux triple, such as aarch64-linux-gnu", triple);
    const char *arch = tn_format(c, "%.*s", (int)strcspn(triple, "-"), triple);
    if (strcmp(arch, "arm") != 0 && strncmp(arch, "armv7", strlen("armv7")) != 0)
        return strcmp(arch, "arm64") == 0 ? "aarch64" : arch;
    if (!strstr(triple, "eabihf"))
        tn_fail(c, TN_UNSUPPORTED, "'%s' passes floats in integer registers; Tenon needs arm-linux-gnueabihf", triple);
    return "armv7";
}

static const tn_cpu *without(tn_ctx *c, const tn_cpu *cpu, const char *feature) {
    tn_strings had = tn_words(c, cpu->features, ","), left = {0};
    TN_EACH (each, had)
        if (strcmp(each, feature) != 0) TN_PUSH(c, left, each);
    return best_cpu(c, cpu->arch, tn_join(c, left, ","));
}

/* +FEATURE moves on to the first row that has it, and -FEATURE back to the best that can do without. */
static const tn_cpu *with_attribute(tn_ctx *c, const tn_cpu *cpu, const char *attribute) {
    const char *feature = attribute + (*attribute == '+' || *attribute == '-');
    if (strcmp(feature, "vfp4") == 0) feature = "vfpv4";
    const tn_cpu *first = best_cpu(c, cpu->arch, ""), *with = first;
    while (with && !needs(c, with, feature))
        with = with[1].name && strcmp(with[1].arch, cpu->arch) == 0 ? with + 1 : NULL;
    if (!with && tn_has_word(tn_words(c, unused_features, " "), feature)) return cpu;
    if (!with)
        tn_fail(c, TN_BAD_ARGUMENT, "%s has no feature '%s' that Tenon knows; leave it out of -mattr", cpu->arch,
                feature);
    if (*attribute != '-') return with > cpu ? with : cpu;
    if (with == first) tn_fail(c, TN_UNSUPPORTED, "Tenon's code for %s needs %s", cpu->arch, feature);
    return without(c, cpu, feature);
}

/* TVM's target strings for Arm boards have these options, which are accepted and ignored. */
static bool changes_nothing(const char *word) {
    return tn_option_value(word, "model") || tn_option_value(word, "keys") || strcmp(word, "-device=arm_cpu") == 0 ||
           strcmp(word, "-mfloat-abi=hard") == 0;
}

static const char *text_for(tn_ctx *c, const tn_cpu *cpu) { return tn_format(c, "cpu -mcpu=%s", cpu->name); }

const char *tn_target_for_machine(tn_ctx *c, const char *arch, const char *features) {
    return text_for(c, best_cpu(c, arch, features));
}

tn_target tn_cpu_target(tn_ctx *c, tn_strings words) {
    const char *arch = NULL, *name = NULL, *attributes = "", *value;
    for (int i = 1; i < words.len; i++) {
        const char *word = words.v[i];
        if ((value = tn_option_value(word, "mcpu"))) name = strcmp(value, "native") ? value : NULL;
        else if ((value = tn_option_value(word, "mtriple")) || (value = tn_option_value(word, "target")))
            arch = triple_arch(c, value);
        else if ((value = tn_option_value(word, "mattr"))) attributes = tn_format(c, "%s,%s", attributes, value);
        else if (!changes_nothing(word))
            tn_fail(c, TN_BAD_ARGUMENT,
                    "'%s' is not an option; there are -mcpu=NAME, -mtriple=TRIPLE and -mattr=+FEATURE, and for a GPU "
                    "-device=NAME or CUDA's -arch=sm_NN, and for VTA -config=FILE",
                    word);
    }
    bool is_native = !name && !arch;
    const tn_cpu *cpu = name        ? named_cpu(c, name, arch)
                        : is_native ? best_cpu(c, tn_cpu_arch(), tn_cpu_features().text)
                                    : best_cpu(c, arch, "");
    tn_strings changes = tn_words(c, attributes, ",");
    TN_EACH (attribute, changes) cpu = with_attribute(c, cpu, attribute);
    tn_machine machine = {cpu->vector_bytes, cpu->registers, is_native ? tn_cpu_l2_bytes() : cpu->l2_bytes};
    return (tn_target){&tn_cpu_kind, text_for(c, cpu), cpu, tn_copy(c, &machine, sizeof machine),
                       tn_format(c, "%lld", (long long)machine.l2_bytes)};
}
