/* Splits a target string into words, and hands them to the kind of target that they name. */
#include "targets/target.h"

#include <string.h>

#include "targets/common/steps.h"
#include "targets/cpu/target.h"

#define BLANKS " \t\r\n"

/* Whether the text starts with an option, such as "-mcpu=haswell". A part of a path, such as the "- Copy.json" that
 * Windows adds, is not one. */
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

static const tn_target_kind *kind_of(tn_ctx *c, tn_strings words) {
    for (const tn_target_kind *const *row = tn_target_kinds; words.len && *row; row++)
        if ((*row)->matches ? (*row)->matches(c, words) : strcmp((*row)->name, words.v[0]) == 0) return *row;
    return NULL;
}

const tn_target_kind *tn_find_target_kind(tn_ctx *c, const char *text) { return kind_of(c, split_target(c, text)); }

static _Noreturn void fail_unknown(tn_ctx *c) {
    tn_strings known = {0};
    for (const tn_target_kind *const *row = tn_target_kinds; *row; row++)
        if ((*row)->name) TN_PUSH(c, known, (*row)->listing ? (*row)->listing : tn_format(c, "'%s'", (*row)->name));
    TN_ASSERT(c, known.len > 1);
    const char *last = known.v[--known.len];
    tn_fail(c, TN_UNSUPPORTED, "Tenon has no such target; there are %s and %s", tn_join(c, known, ", "), last);
}

tn_target tn_parse_target(tn_ctx *c, const char *text) {
    tn_strings words = split_target(c, text);
    const tn_target_kind *kind = kind_of(c, words);
    tn_push_context(c, "target '%s'", text);
    if (!kind) fail_unknown(c);
    tn_target target = kind->parse(c, kind, words);
    tn_pop_context(c);
    return target;
}

void tn_set_target_host(tn_ctx *c, tn_target *target, const char *text) {
    tn_strings words = split_target(c, text);
    tn_push_context(c, "host '%s'", text);
    if (kind_of(c, words) != &tn_cpu_kind)
        tn_fail(c, TN_BAD_ARGUMENT, "a host is a CPU, such as \"llvm -mtriple=aarch64-linux-gnu\"");
    if (!target->kind->with_host)
        tn_fail(c, TN_BAD_ARGUMENT, "only a GPU has a host, or VTA, and the target is '%s'; give the CPU as the target",
                target->text);
    tn_target host = tn_cpu_target(c, words);
    *target = target->kind->with_host(c, target, &host);
    tn_pop_context(c);
}

bool tn_has_own_quantizer(tn_ctx *c, const char *text) {
    const tn_target_kind *kind = text ? tn_find_target_kind(c, text) : NULL;
    return kind && kind->quantize;
}

bool tn_is_record_for(const tn_record *record, const tn_target *target) {
    return strcmp(record->target, target->text) == 0 ||
           (target->general_text && strcmp(record->target, target->general_text) == 0);
}

void tn_require_knobs(tn_ctx *c, const tn_target *target, bool optimize) {
    if (!target->kind->has_knobs)
        tn_fail(c, TN_UNSUPPORTED,
                "the target %s has nothing to tune: only kernels for CPUs and GPUs have choices to search",
                tn_quoted(c, target->text));
    if (!optimize) tn_fail(c, TN_BAD_ARGUMENT, "-O 0 uses no templates, so it has nothing to tune; leave it out");
}
