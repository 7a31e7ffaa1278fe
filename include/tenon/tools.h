/* Benchmarks, profiles, verifies and tunes models, and compares number types. Link with -ltenon.
 *
 * Each tool returns a report, which does not depend on the model or the compiler and is freed with
 * tn_tool_report_free. On failure the report is NULL. A tool that takes a tn_compiler compiles the model as that is set
 * up, and leaves its options as they were. Times are in milliseconds, by the clock of the machine that runs the model.
 * Later releases may add fields at the end of any report, so only Tenon allocates them. */
#ifndef TENON_TOOLS_H
#define TENON_TOOLS_H

#include <tenon/micro.h>
#include <tenon/remote.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tn_named_tensor {
    const char *name;
    DLTensor tensor;
} tn_named_tensor;

typedef enum tn_tool_event {
    TN_EVENT_WARNING = 0,     /* Something did not go as the options asked, and the text says what. */
    TN_EVENT_COMPILING = 1,   /* A build starts. The text is empty. */
    TN_EVENT_TUNING = 2,      /* The tuner has measured the whole model, and the text says what it has gained so far. */
    TN_EVENT_INTERPRETING = 3 /* tn_verify has finished with the server or board. The text is empty. */
} tn_tool_event;

/* The options that all the tools share. A field that is NULL or 0 takes its default, and so does a NULL struct. */
typedef struct tn_tool_options {
    /* The values to run on, as for tn_session_set_input. An input of fixed shape that is left out gets seeded random
     * values. */
    const tn_named_tensor *inputs;
    int input_count;

    int threads;          /* By default, the cores that this process, or the server, may use. */
    const int *device;    /* The index of one of the target's devices. By default, the first. */
    const uint64_t *seed; /* As for tn_session_set_seed. A tool that compares two builds uses 0 by default. */

    /* Where a tool that compiles runs the model: here by default, or on a server, or on a board. */
    tn_remote *remote;
    const char *remote_target; /* As for tn_remote_build. It replaces the compiler's target. */
    const char *board;
    tn_board_options board_options;

    /* These are called on the caller's thread, with `user`. `progress` and `keep_going` are as for tn_compiler_observe
     * and tn_compiler_watch, and default to the compiler's. A tool also calls `keep_going` between runs. */
    tn_progress_observer progress;
    void (*notify)(void *user, tn_tool_event event, const char *text);
    int (*keep_going)(void *user);
    void *user;
} tn_tool_options;

/* Frees the report of any tool. NULL is allowed. */
TN_API void tn_tool_report_free(const void *report);

/* As tn_compiler_build, tn_remote_build or tn_board_build, whichever the options ask for. It warns of layers that were
 * left to the CPU or in float, and of tuning records that had no effect. */
TN_API tn_status tn_compiler_build_with(tn_compiler *compiler, const tn_tool_options *options, tn_model **model,
                                        tn_error *err);
/* TFLite's converter leaves the batch size open, but firmware needs fixed sizes. For a TFLite model, this pins the
 * batch to 1 in each input that is not pinned and has no other open size. A tool does so by itself for a board. */
TN_API tn_status tn_compiler_pin_batch(tn_compiler *compiler, tn_error *err);

/* ---- Timing */

typedef struct tn_bench_report {
    const char *target;
    int runs, threads;
    double median_ms, min_ms, max_ms;
    const double *run_ms;         /* The time of each run, in order. */
    const tn_counters *counters;  /* An accelerator's counts for the last run, or NULL. */
    const tn_board_report *board; /* The board's figures after the last run, or NULL. */
} tn_bench_report;

/* Warms up, and then times whole inferences. `runs` may be 0, for as many as take about two seconds. */
TN_API tn_status tn_bench(tn_model *model, const tn_tool_options *options, int runs, const tn_bench_report **report,
                          tn_error *err);

typedef struct tn_kernel_profile {
    const tn_step_info *info;
    int64_t launches;            /* In one run. A kernel in a loop is launched many times. */
    double median_ms, flops;     /* For all of those launches together. */
    int64_t instructions;        /* Likewise, on an emulated board. Otherwise -1. */
    const tn_counters *counters; /* An accelerator's counts for the last run, or NULL. */
} tn_kernel_profile;

typedef struct tn_launch {
    int kernel;
    int64_t start_ns, end_ns; /* Since the run began. */
} tn_launch;

typedef struct tn_profile_report {
    const tn_bench_report *whole; /* The times of the same runs as a whole. */
    int kernel_count;
    const tn_kernel_profile *const *kernels; /* In the order of tn_model_step. */
    int64_t launch_count;
    const tn_launch *launches; /* The timeline of the last run. */
} tn_profile_report;

/* As tn_bench, but it also times each kernel. */
TN_API tn_status tn_profile(tn_model *model, const tn_tool_options *options, int runs, const tn_profile_report **report,
                            tn_error *err);
/* Saves the timeline in Chrome's trace format, for Perfetto. On failure, whatever was there is untouched. */
TN_API tn_status tn_profile_write_trace(const tn_profile_report *report, const char *path, tn_error *err);

/* ---- Checking results */

typedef struct tn_dump_report {
    int tensor_count;
    const tn_named_tensor *tensors; /* The outputs, and then the other layers in the order that they are computed. */
} tn_dump_report;

/* Runs the model once, and returns each named tensor that a kernel stores. */
TN_API tn_status tn_dump_tensors(tn_compiler *compiler, const tn_tool_options *options, const tn_dump_report **report,
                                 tn_error *err);

typedef struct tn_layer_check {
    const char *name;
    double error;           /* The largest difference, as a share of the layer's largest magnitude. */
    const char *difference; /* How the layer differs, or NULL if it agrees. */
} tn_layer_check;

typedef struct tn_verify_report {
    const char *target;
    int layer_count;
    const tn_layer_check *const *layers;    /* In the order that they are computed, with the outputs last. */
    const tn_layer_check *first_difference; /* NULL if all the layers agree. */
} tn_verify_report;

/* Checks the compiled model against the interpreter, layer by layer. A layer that differs does not fail the call. */
TN_API tn_status tn_verify(tn_compiler *compiler, const tn_tool_options *options, const tn_verify_report **report,
                           tn_error *err);

/* How the model's first output in one number type compares with that of the model as it is. */
typedef struct tn_type_score {
    const char *dtype;
    double accuracy;      /* The share of samples whose best class is their label. NaN if there are no labels. */
    double agreement;     /* The share whose best class is the same as in the model as it is. */
    double error;         /* The root mean square of the differences, as a share of that of the values. */
    double largest_error; /* The largest absolute difference. */
    int64_t weight_bytes; /* -1 for the interpreter, which has no artifact. */
} tn_type_score;

typedef struct tn_compare_report {
    const char *output;
    int64_t samples;
    int type_count;
    const tn_type_score *const *types; /* The first is "float32", the model as it is. */
} tn_compare_report;

/* Runs the model in several number types, on this machine. The options' `inputs` are sets of samples, as for
 * tn_compiler_add_samples. `dtypes` are values of the option "dtype". With a count of 0 they are the built-in types of
 * 16 and 8 bits, including int8 if the compiler has samples. `labels` holds each sample's class, and may be NULL. */
TN_API tn_status tn_compare_dtypes(tn_compiler *compiler, const tn_tool_options *options, const char *const *dtypes,
                                   int dtype_count, const DLTensor *labels, const tn_compare_report **report,
                                   tn_error *err);

/* ---- Tuning */

typedef struct tn_tuned_kernel {
    const char *layers, *kind;   /* Of the first place where the kernel is used. */
    const char *key;             /* What identifies the kernel in the records. */
    const char *knobs;           /* The settings that were kept, or NULL if none has beaten the default. */
    int places, candidates;      /* How often the model uses the kernel, and how many settings have been tried. */
    double untuned_ms, tuned_ms; /* For all of its places together. */
} tn_tuned_kernel;

/* The counts include what earlier searches left in the records. */
typedef struct tn_tune_report {
    const char *target;
    int threads;
    int candidates, kept;
    int unconfirmed;             /* Candidates that won alone, but have not yet won in the whole model. */
    double untuned_ms, tuned_ms; /* For one inference. NaN if the model has nothing to tune. */
    int kernel_count;
    const tn_tuned_kernel *const *kernels;
} tn_tune_report;

/* Searches for faster CPU kernels for about `budget_seconds`, here or on a server. It keeps what it finds in the file
 * `records`, for the option "tuning". That file is valid at all times, and a later call continues from it. The tuner
 * forks, to build its candidates. */
TN_API tn_status tn_tune(tn_compiler *compiler, const tn_tool_options *options, const char *records,
                         double budget_seconds, const tn_tune_report **report, tn_error *err);

#ifdef __cplusplus
}
#endif
#endif
