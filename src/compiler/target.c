#include "compiler/target.h"

#include <string.h>

#include "runtime/cpu.h"
#include "support/text.h"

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
        else tn_fail(c, TN_BAD_ARGUMENT, "'%s' is not an option; there are -mcpu=NAME and -mtriple=TRIPLE", words.v[i]);
    }
    bool is_native = !name && !arch;
    const tn_cpu *cpu = name ? named_cpu(c, name) : default_cpu(c, arch ? arch : tn_cpu_arch(), is_native);
    if (arch && strcmp(arch, cpu->arch) != 0)
        tn_fail(c, TN_BAD_ARGUMENT, "%s is an %s CPU, but the triple is for %s", name, cpu->arch, arch);
    tn_machine machine = {cpu->vector_bytes, cpu->registers, is_native ? tn_cpu_l2_bytes() : cpu->l2_bytes};
    return (tn_target){tn_format(c, "cpu -mcpu=%s", cpu->name), cpu, machine};
}

tn_target tn_parse_target(tn_ctx *c, const char *text) {
    tn_strings words = split(c, text, " \t\r\n");
    const char *kind = words.len ? words.v[0] : "";
    tn_push_context(c, "target '%s'", text);
    tn_target target = {"interp"};
    if (has_word(split(c, "cpu llvm c", " "), kind)) target = cpu_target(c, words);
    else if (strcmp(kind, "interp") != 0)
        tn_fail(c, TN_UNSUPPORTED,
                "Tenon has no such target; there are 'cpu' (or 'llvm'), such as \"cpu -mcpu=haswell\", and 'interp'");
    else if (words.len > 1) tn_fail(c, TN_BAD_ARGUMENT, "the interpreter takes no options");
    tn_pop_context(c);
    return target;
}
