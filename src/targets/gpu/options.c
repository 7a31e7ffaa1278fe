/* The options of a GPU target. -device or -arch names a row of gpus.c, and each limit has an option of its own, so a
 * target's string can record all that a device said. */
#include <errno.h>
#include <inttypes.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "targets/common/steps.h"
#include "targets/gpu/gpus.h"

typedef enum { NUMBER, POWER_OF_2, FLAG, SHUFFLES, MATRIX_TYPES } value_kind;

typedef struct {
    const char *name;
    value_kind kind;
    size_t offset;
    int64_t min, max;
} limit_option;

#define AT(field) offsetof(tn_gpu_limits, field)
static const limit_option limit_options[] = {
    {"units", NUMBER, AT(units), 1, 1 << 12},
    {"threads", POWER_OF_2, AT(group_size), 64, 256},
    {"shared", NUMBER, AT(shared_bytes), 16 << 10, 1 << 20},
    {"unit-threads", NUMBER, AT(unit_threads), 64, 1 << 16},
    {"unit-shared", NUMBER, AT(unit_shared_bytes), 16 << 10, 1 << 20},
    {"fast-shared", FLAG, AT(has_fast_shared), 0, 1},
    {"subgroup", POWER_OF_2, AT(features.subgroup_size), 0, 128},
    {"shuffles", SHUFFLES, AT(features.shuffles)},
    {"float64", FLAG, AT(has_float64), 0, 1},
    {"float16", FLAG, AT(features.has_float16), 0, 1},
    {"async-copy", FLAG, AT(features.has_async_copies), 0, 1},
    {"matrix", MATRIX_TYPES, AT(features.mma)},
};

static const char *const shuffle_names[] = {[TN_SHUFFLES_NONE] = "none",
                                            [TN_SHUFFLES_NATIVE] = "native",
                                            [TN_SHUFFLES_KHR] = "khr",
                                            [TN_SHUFFLES_INTEL] = "intel"};

/* The matrix instructions by the type of their operands. TF32 changes results, so it has an option of its own. */
enum {
    FLOAT16_MMA =
        TN_MMA_BIT(M16N8K8_F16) | TN_MMA_BIT(M16N8K16_F16) | TN_MMA_BIT(SIMDGROUP_F16) | TN_MMA_BIT(INTEL_F16),
    BFLOAT16_MMA = TN_MMA_BIT(M16N8K16_BF16) | TN_MMA_BIT(INTEL_BF16),
    FLOAT32_MMA = TN_MMA_BIT(SIMDGROUP_F32),
    TF32_MMA = TN_MMA_BIT(M16N8K8_TF32),
    INT8_MMA = (TN_AMPERE_MMA | TN_INTEL_MMA) & ~(FLOAT16_MMA | BFLOAT16_MMA)
};
static const struct {
    const char *name;
    int64_t instructions;
} matrix_types[] = {{"float16", FLOAT16_MMA}, {"bfloat16", BFLOAT16_MMA}, {"int8", INT8_MMA}, {"float32", FLOAT32_MMA}};

static int64_t value_of(const tn_gpu_limits *gpu, const limit_option *option) {
    const void *field = (const char *)gpu + option->offset;
    switch (option->kind) {
    case FLAG: return *(const bool *)field;
    case SHUFFLES: return gpu->features.shuffles;
    case MATRIX_TYPES: return gpu->features.mma & ~(uint32_t)TF32_MMA;
    default: return *(const int *)field;
    }
}

static void set_value(tn_gpu_limits *gpu, const limit_option *option, int64_t value) {
    void *field = (char *)gpu + option->offset;
    switch (option->kind) {
    case FLAG: *(bool *)field = value; break;
    case SHUFFLES: gpu->features.shuffles = (tn_shuffle_kind)value; break;
    case MATRIX_TYPES: gpu->features.mma = (uint32_t)value; break;
    default: *(int *)field = (int)value;
    }
}

static const char *matrix_types_text(tn_ctx *c, int64_t instructions) {
    tn_strings names = {0};
    for (int i = 0; i < TN_COUNT(matrix_types); i++)
        if (instructions & matrix_types[i].instructions) TN_PUSH(c, names, matrix_types[i].name);
    return names.len ? tn_join(c, names, ",") : "none";
}

static int64_t parse_matrix_types(tn_ctx *c, const tn_gpu *row, const char *text) {
    int64_t possible = row->dialect == &tn_opencl_dialect  ? TN_INTEL_MMA
                       : row->dialect == &tn_metal_dialect ? TN_APPLE_MMA
                                                           : row->limits.features.mma;
    int64_t instructions = 0;
    if (strcmp(text, "none") == 0) return 0;
    for (const char *at = text;; at++) {
        const char *name = tn_format(c, "%.*s", (int)strcspn(at, ","), at);
        int64_t named = 0;
        for (int i = 0; i < TN_COUNT(matrix_types); i++)
            if (strcmp(matrix_types[i].name, name) == 0) named = matrix_types[i].instructions & possible;
        if (!named)
            tn_fail(c, TN_BAD_ARGUMENT, "for this device, -matrix takes none, or some of %s, and not '%s'",
                    matrix_types_text(c, possible), text);
        instructions |= named;
        if (!*(at += strlen(name))) return instructions;
    }
}

static int64_t parse_shuffles(tn_ctx *c, const tn_gpu *row, const char *text) {
    bool is_opencl = row->dialect == &tn_opencl_dialect;
    for (int i = 0; i < TN_COUNT(shuffle_names); i++)
        if (strcmp(shuffle_names[i], text) == 0 && (!i || is_opencl == (i != TN_SHUFFLES_NATIVE))) return i;
    tn_fail(c, TN_BAD_ARGUMENT, "-shuffles must be %s or none, not '%s'", is_opencl ? "khr, intel" : "native", text);
}

static int64_t parse_value(tn_ctx *c, const tn_gpu *row, const limit_option *option, const char *text) {
    if (option->kind == MATRIX_TYPES) return parse_matrix_types(c, row, text);
    if (option->kind == SHUFFLES) return parse_shuffles(c, row, text);
    char *end;
    errno = 0;
    int64_t value = strtoll(text, &end, 10);
    bool is_valid = end != text && !*end && !errno && value >= option->min && value <= option->max;
    if (is_valid && (option->kind != POWER_OF_2 || !(value & (value - 1)))) return value;
    if (option->kind == FLAG) tn_fail(c, TN_BAD_ARGUMENT, "-%s must be 0 or 1, not '%s'", option->name, text);
    tn_fail(c, TN_BAD_ARGUMENT, "-%s must be a %s from %" PRId64 " to %" PRId64 ", not '%s'", option->name,
            option->kind == POWER_OF_2 ? "power of 2" : "whole number", option->min, option->max, text);
}

static const char *value_text(tn_ctx *c, const limit_option *option, int64_t value) {
    if (option->kind == MATRIX_TYPES) return matrix_types_text(c, value);
    return option->kind == SHUFFLES ? shuffle_names[value] : tn_format(c, "%" PRId64, value);
}

/* A flag may be given with no value, as in -tf32. */
static const char *given_value(const char *word, const limit_option *option) {
    bool is_bare = option->kind == FLAG && *word == '-' && strcmp(word + strspn(word, "-"), option->name) == 0;
    return is_bare ? "1" : tn_option_value(word, option->name);
}

static const tn_gpu *named_gpu(tn_ctx *c, const char *api, const char *name) {
    const tn_gpu *first = tn_first_gpu(api), *found = tn_find_gpu(api, name);
    if (found) return found;
    tn_strings known = {0};
    for (const tn_gpu *gpu = first; gpu->dialect == first->dialect; gpu++)
        if (tn_find_gpu(api, gpu->name) == gpu) TN_PUSH(c, known, gpu->name);
    tn_fail(c, TN_BAD_ARGUMENT, "there is no device called '%s'; -device takes %s", name, tn_join(c, known, ", "));
}

/* The first row is the first with tensor cores for int8, and the oldest that NVRTC 13 supports. */
static int capability_of(tn_ctx *c, const char *arch) {
    int oldest = tn_first_gpu("cuda")->limits.compute_capability;
    char *end = NULL;
    long capability = strncmp(arch, "sm_", 3) == 0 ? strtol(arch + 3, &end, 10) : 0;
    if (!end || capability < oldest || capability > 999 || end[strspn(end, "af")])
        tn_fail(c, TN_BAD_ARGUMENT, "-arch must be sm_%d or later, such as sm_90, not '%s'", oldest, arch);
    return (int)capability;
}

/* Takes the words that name a row out of `words`. */
static tn_gpu_spec choose_row(tn_ctx *c, const char *api, tn_strings *words) {
    const tn_gpu *first = tn_first_gpu(api), *named = NULL;
    bool is_cuda = first->dialect == &tn_cuda_dialect;
    int capability = 0;
    tn_strings rest = {0};
    TN_EACH (word, *words) {
        const char *device = tn_option_value(word, "device"), *arch = is_cuda ? tn_option_value(word, "arch") : NULL;
        if (device) named = named_gpu(c, api, device);
        else if (arch) capability = capability_of(c, arch);
        else TN_PUSH(c, rest, word);
    }
    *words = rest;
    tn_device *device;
    if ((is_cuda ? capability != 0 : named != NULL) || tn_device_open(api, 0, &device, NULL) != TN_OK)
        return tn_gpu_of_row(named ? named : first, capability);
    tn_gpu_spec spec = tn_gpu_of_device(tn_device_describe(device));
    spec.is_timed = tn_device_describe(device)->is_gpu;
    return spec;
}

/* An option may take away any feature, but cannot add one that the language or the architecture has no way to spell. */
static void check_features(tn_ctx *c, const tn_gpu_spec *spec) {
    const tn_gpu_limits *gpu = &spec->limits, *row = &spec->row->limits;
    bool is_opencl = spec->row->dialect == &tn_opencl_dialect, is_cuda = gpu->compute_capability != 0;
    int subgroup = gpu->features.subgroup_size;
    const char *lack = NULL;
    if (gpu->features.has_async_copies > row->features.has_async_copies) lack = "-async-copy";
    else if (!is_opencl && gpu->has_float64 > row->has_float64) lack = "-float64";
    else if (!is_opencl && subgroup && subgroup != 32) lack = tn_format(c, "-subgroup=%d", subgroup);
    if (lack)
        tn_fail(c, TN_BAD_ARGUMENT, "%s cannot have %s; leave it out",
                is_cuda ? tn_format(c, "sm_%d", gpu->compute_capability) : spec->row->dialect->api, lack);
    if (subgroup == 1 || subgroup > gpu->group_size)
        tn_fail(c, TN_BAD_ARGUMENT, "-subgroup must be 0, or from 2 to the %d threads of a group", gpu->group_size);
}

/* Restores the rules of tn_gpu_features, after options have changed some of its fields. */
static void reconcile_subgroups(tn_ctx *c, tn_gpu_spec *spec, const tn_gpu_features *before) {
    tn_gpu_features *has = &spec->limits.features;
    bool is_opencl = spec->row->dialect == &tn_opencl_dialect;
    if (has->subgroup_size && !has->shuffles && !before->shuffles)
        has->shuffles = is_opencl ? TN_SHUFFLES_KHR : TN_SHUFFLES_NATIVE;
    if (has->shuffles && !has->subgroup_size && !before->subgroup_size)
        tn_fail(c, TN_BAD_ARGUMENT, "-shuffles needs the size of a subgroup, as in -subgroup=32");
    if (!has->shuffles || !has->subgroup_size) has->shuffles = TN_SHUFFLES_NONE, has->subgroup_size = 0;
    if (is_opencl ? has->shuffles != TN_SHUFFLES_INTEL || has->subgroup_size != 16 : !has->shuffles) has->mma = 0;
    has->has_load_matrices &= has->subgroup_size != 0;
}

tn_gpu_spec tn_parse_gpu_options(tn_ctx *c, const char *api, tn_strings words, tn_strings *others) {
    static const limit_option tf32 = {"tf32", FLAG, .max = 1}, timed = {"timed", FLAG, .max = 1};
    tn_gpu_spec spec = choose_row(c, api, &words);
    tn_gpu_limits *gpu = &spec.limits, before = *gpu;
    bool wants_tf32 = false;
    TN_EACH (word, words) {
        const limit_option *option = limit_options, *end = option + TN_COUNT(limit_options);
        while (option < end && !given_value(word, option)) option++;
        if (option < end) set_value(gpu, option, parse_value(c, spec.row, option, given_value(word, option)));
        else if (given_value(word, &tf32)) wants_tf32 = parse_value(c, spec.row, &tf32, given_value(word, &tf32));
        else if (given_value(word, &timed)) spec.is_timed = parse_value(c, spec.row, &timed, given_value(word, &timed));
        else TN_PUSH(c, *others, word);
    }
    check_features(c, &spec);
    reconcile_subgroups(c, &spec, &before.features);
    if (wants_tf32 && (gpu->compute_capability < 80 || !gpu->features.shuffles))
        tn_fail(c, TN_BAD_ARGUMENT, "-tf32 needs the tensor cores of \"cuda -arch=sm_80\" or later");
    if (wants_tf32) gpu->features.mma |= TF32_MMA;
    return spec;
}

const char *tn_gpu_options_text(tn_ctx *c, const tn_gpu_spec *spec) {
    const tn_gpu_limits *gpu = &spec->limits;
    tn_text text = {0};
    if (gpu->compute_capability) tn_print(c, &text, " -arch=sm_%d", gpu->compute_capability);
    else tn_print(c, &text, " -device=%s", spec->row->name);
    for (const limit_option *option = limit_options; option < limit_options + TN_COUNT(limit_options); option++) {
        int64_t value = value_of(gpu, option);
        if (value != value_of(&spec->row->limits, option))
            tn_print(c, &text, " -%s=%s", option->name, value_text(c, option, value));
    }
    if (gpu->features.mma & TF32_MMA) tn_print(c, &text, " -tf32");
    return tn_chars(&text);
}
