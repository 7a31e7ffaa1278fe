/* The interface between the compiler and its targets. A kind of target is a table of functions, which the pipeline
 * calls in order, and a row in table.c. Code outside targets/ asks what a target can do, and never which one it is. */
#ifndef TN_TARGETS_TARGET_H
#define TN_TARGETS_TARGET_H

#include <tenon/device.h>

#include "codegen/source.h"
#include "lower/memory/plan.h"
#include "lower/program.h"
#include "passes/quantize/numbers.h"
#include "runtime/manifest.h"
#include "targets/common/tuning.h"

typedef struct tn_target_kind tn_target_kind;

/* What to compile for, parsed from a string such as "llvm -mcpu=haswell". */
typedef struct {
    const tn_target_kind *kind;
    const char *text;         /* the canonical string, with every option spelled out */
    const tn_cpu *cpu;        /* the processor that the generated C is for, or NULL if no C is generated */
    const void *settings;     /* the kind's own */
    const char *cache_key;    /* whatever else the code depends on, such as the size of this machine's L2; or NULL */
    const char *reference;    /* if the kind has `quantize`: the target that interprets the same arithmetic */
    const char *general_text; /* the string of a more general target whose tuning records hold for this one, or NULL */
    /* Unless there are tuning records, the compiler times each site's first candidates on this machine's device. */
    bool is_timed;
} tn_target;

typedef struct {
    tn_target target;
    bool optimize, keep_layers;
    const char *dump_folder; /* or NULL */
    bool forbids_fallback;   /* a layer that the device cannot compute is an error, and is not left to the CPU */
    tn_numbers numbers;
    const tn_records *records; /* the tuning records, or NULL */
    bool uses_direct_methods;  /* rules out the methods that transform the weights, such as Winograd's */
    bool shares_weights;       /* with another entry point, so a matmul's must be packed alike for any number of rows */
    bool ignores_cache;        /* so the compiler's own timings are neither recalled nor kept */
} tn_settings;

typedef struct {
    tn_host_program program;
    tn_memory_plan memory;
    tn_manifest manifest;
    tn_sites sites;       /* the stages that can be tuned, if the settings have records */
    const void *own_plan; /* what a kind's `plan` made in place of `memory` */
} tn_compiled;

/* One graph on its way through the pipeline. */
typedef struct {
    tn_graph *graph;
    const tn_settings *settings;
    int pass_count;       /* so far, which numbers the dumps */
    void *state;          /* for a kind to keep what its later steps need */
    tn_schedule schedule; /* what the analyses have decided so far */
    /* The compiler's own measurements, if the target is timed. With none yet, `lower` reports one site of each kind. */
    const tn_records *timings;
    tn_compiled result;
} tn_compilation;

struct tn_target_kind {
    const char *name;    /* the first word of its strings, or NULL if it is not listed to users */
    const char *title;   /* how a message refers to it */
    const char *listing; /* how the list of targets in an error shows it, if its name is not enough */
    const char *api;     /* the runtime's driver for its device, or NULL if it has no device */
    bool has_knobs;      /* `lower` follows tuning records, and reports its sites */
    bool copies_state;   /* it has no runtime, so each run writes a new value of each state, and copies it at the end */

    /* Optional: whether a string names this kind, if its first word does not decide that. */
    bool (*matches)(tn_ctx *c, tn_strings words);
    /* Reads the options, which follow the first word. */
    tn_target (*parse)(tn_ctx *c, const tn_target_kind *kind, tn_strings words);
    /* Optional: returns the same device, driven by another CPU. */
    tn_target (*with_host)(tn_ctx *c, const tn_target *target, const tn_target *host);
    /* Optional: returns the options to add to the user's so that the code suits a device on another machine. */
    const char *(*options_for_device)(tn_ctx *c, const char *options, const tn_device_info *device);

    /* The steps of the pipeline, in order. */

    /* Optional: stores weights in fewer bits where that changes no value. It is called only for a model with state,
     * which runs a step at a time and so waits for memory, and not with --weights, --dtype or -O 0. */
    void (*shrink_weights)(tn_ctx *c, tn_compilation *unit);
    /* Optional: converts to a number system in a way that is faster on this target, or returns false to have every
     * layer rounded. At -O 0 it is not called. */
    bool (*round)(tn_ctx *c, tn_compilation *unit);
    /* Optional: quantizes in the device's own way, in place of the int8 scheme. It runs even at -O 0. */
    void (*quantize)(tn_ctx *c, tn_compilation *unit);
    /* Runs the graph passes, ending with fusion. At -O 0 it is not called. */
    void (*optimize)(tn_ctx *c, tn_compilation *unit);
    /* Builds the kernels and the host program, into `result.program`. */
    void (*lower)(tn_ctx *c, tn_compilation *unit);
    /* Optional: gives the buffers their places, if tn_plan_memory does not suit. */
    void (*plan)(tn_ctx *c, tn_compilation *unit);
    /* Prints an artifact's sources. It is NULL for a kind that has no artifact, whose loop IR is interpreted or
     * exported. */
    tn_source_files (*emit)(tn_ctx *c, const tn_host_program *program, const tn_target *target);
};

/* table.c. The first kind that matches a string is taken. NULL ends the list. */
extern const tn_target_kind *const tn_target_kinds[];

/* Returns the kind that a string names, or NULL. It reads no options, and asks no device. */
const tn_target_kind *tn_find_target_kind(tn_ctx *c, const char *text);
tn_target tn_parse_target(tn_ctx *c, const char *text);
/* Sets the CPU that drives a device. */
void tn_set_target_host(tn_ctx *c, tn_target *target, const char *text);
/* Returns the best target for a machine that has these features, which are separated by commas. */
const char *tn_target_for_machine(tn_ctx *c, const char *arch, const char *features);
/* Returns the CPU without the optional extensions that the program does not use. Its flags build the program's code,
 * which runs on any machine that has its features. */
const tn_cpu *tn_cpu_needed_by(tn_ctx *c, const tn_cpu *cpu, const tn_host_program *program);

static inline bool tn_has_artifact(const tn_target *target) { return target->kind->emit != NULL; }
/* Whether a string names a target that quantizes in its own way. The string may be NULL. */
bool tn_has_own_quantizer(tn_ctx *c, const char *text);
bool tn_is_record_for(const tn_record *record, const tn_target *target);
/* Fails, saying why, unless the kernels for this target can be tuned. */
void tn_require_knobs(tn_ctx *c, const tn_target *target, bool optimize);

#endif
