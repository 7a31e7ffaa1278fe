/* Compiles model files. Link with -ltenon, which includes the runtime.
 *
 * Open a model, adjust it, then build or write it, as often as you like. A tn_compiler belongs to one thread at a time;
 * separate ones are independent. Strings and tensors that are passed in are copied. */
#ifndef TENON_COMPILER_H
#define TENON_COMPILER_H

#include <tenon/runtime.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tn_compiler tn_compiler;

typedef struct tn_operator_use {
    const char *name;
    int count;
    int supported;
} tn_operator_use;

/* Later releases may add fields at the end, so only Tenon allocates these. */
typedef struct tn_model_report {
    const char *format; /* such as "ONNX (opset 17)" */
    int input_count, output_count, operator_count;
    const tn_tensor_info *const *inputs, *const *outputs;
    const tn_operator_use *operators; /* by name */
    int64_t parameters;
    double flops;        /* of one inference; -1 if it depends on run-time sizes, or is not known */
    const char *problem; /* why the model cannot be compiled as it is, or NULL */
    int state_count;     /* what tn_compiler_inspect finds the session would keep; those are not among the ports */
    const tn_tensor_info *const *states;
    int entry_count; /* of the names that tn_compiler_choose_entries takes. The rest is about the first entry point */
    const char *const *entries;
} tn_model_report;

/* Later releases may add fields at the end. */
typedef struct tn_build_report {
    const char *target; /* in full, with the CPU that was chosen */
    int kernels;
    int64_t arena_bytes, weight_bytes;
    int from_cache;
    const tn_step_info *const *steps; /* one for each kernel */
} tn_build_report;

/* A layer of a quantized model, or one of its outputs. An error is the root mean square of a difference, as a share of
 * that of the float values, on the calibration samples. If little or none of the model is in int8, the last report has
 * the kind "warning", and its reason says so. Later releases may add fields at the end. */
typedef struct tn_layer_report {
    const char *name;
    const char *kind;   /* such as "conv", "matmul", "add" or "output" */
    const char *dtype;  /* the type that it computes in */
    const char *reason; /* why it stays float, what was done to keep it in int8, or how an output was measured; or "" */
    double error;       /* the error that this layer adds; -1 if the layers were not measured */
    double total_error; /* the error so far, against the float model; -1 if that was not measured, as inside a loop */
} tn_layer_report;

/* Calls `visit` for each operator that Tenon imports: format by format, and in the order of their names within each.
 * The strings last only for the call. */
typedef void (*tn_operator_visitor)(void *user, const char *format, const char *name);
TN_API tn_status tn_list_operators(tn_operator_visitor visit, void *user, tn_error *err);

/* Opens a model file. Its format is recognised by its content. */
TN_API tn_status tn_compiler_open(const char *path, tn_compiler **compiler, tn_error *err);
/* The same for a model in memory, which is copied. It must hold its own weights, or be an MXNet graph with "params". */
TN_API tn_status tn_compiler_open_memory(const void *bytes, size_t size, tn_compiler **compiler, tn_error *err);
TN_API void tn_compiler_free(tn_compiler *compiler);

/* Adds another model as an entry point, such as the decoder of an encoder. Equal weights are stored once. `other` keeps
 * the settings that it has, and `compiler` takes it over, even on failure. A NULL name is that of its file, without the
 * extension.
 *
 * Later options apply to all the entry points. A tensor's name applies to each one that has such an input or output,
 * ENTRY:NAME to that one, and any other name to the first. */
TN_API tn_status tn_compiler_add_entry(tn_compiler *compiler, const char *name, tn_compiler *other, tn_error *err);
/* Chooses the entry points to compile, in this order, by name or by a shell's pattern. They are among those that were
 * added, or else among a TFLite model's signatures, whose names the tensors then have. */
TN_API tn_status tn_compiler_choose_entries(tn_compiler *compiler, const char *const *names, int count, tn_error *err);
/* Stores text in the artifact, for tn_model_metadata. */
TN_API tn_status tn_compiler_set_metadata(tn_compiler *compiler, const char *key, const char *value, tn_error *err);

/* key            value
 * "target"       "cpu" (the default: this machine), "interp", "opencl", "cuda", "metal", "vta", or such as
 *                "llvm -mcpu=haswell" and "cuda -arch=sm_90"
 * "target-host"  the CPU that drives a GPU or VTA, written as a target is; "" (the default) is this machine
 * "fallback"     "1" (the default) leaves to the CPU what a device cannot do; "0" makes that an error
 * "optimize"     "1" (the default), or "0" for no rewriting, fusion or templates
 * "params"       the file of an MXNet model's weights; "" (the default) looks beside the model
 * "name"         of the first entry point; "" (the default) is its file's, or "main" if there is no other
 * "symbol-prefix" for a static library; "" (the default) makes one from its file's name
 * "tuning"       a file of records from tn_tune, which is read at once; "" (the default) for none
 * "dump-code"    a folder for the IR after each pass and the generated sources
 * "cache"        "1" (the default), or "0" to neither read nor write the compile cache
 * "dtype"        "float32" (the default) leaves the model as it is. "int8" quantizes it, given samples. "float16",
 *                "bfloat16", "float8_e4m3fn", "posit16" and the like convert it, as does the path of a type's C file
 * "weights"      "float16", "bfloat16", "int8" or "int4" stores the weights so, and needs no samples; "" (the default)
 *                leaves them as they are
 * "state-dtype"  the type that float32 caches are stored in: "float32" (the default), "float16" or "bfloat16"
 * "keep-float"   adds a layer, by name or a shell's pattern, to those that are not converted; "" empties the list
 * "ranges"       for int8: "mse" (the default), "minmax", "percentile" or such as "percentile:99.9"
 * "bias-correction" for int8: "1" (the default) or "0"
 * "max-error"    how far off an output may be on the samples: "" (the default) for 0.1, or "0" for no limit. Building
 *                fails if that cannot be met. "0" also lets a value overflow in a type such as float16
 * "max-layer-error" for int8: a layer that would add more error than this stays float; "0" (the default) is no limit
 * "measure-layers"  "1" (the default), or "0" to spare the time that the layers' errors in tn_compiler_layer take
 * "keep-layers"  "1" makes each named tensor that a kernel stores an output too, after the model's own and in the order
 *                that they are computed. The kernels stay the same. */
TN_API tn_status tn_compiler_set_option(tn_compiler *compiler, const char *key, const char *value, tn_error *err);

/* Each of these four may name an inner tensor, which then becomes an input. A name is checked when it is used. */
TN_API tn_status tn_compiler_set_shape(tn_compiler *compiler, const char *name, int rank, const int64_t *shape,
                                       tn_error *err);
/* The input is compiled in, and is no longer an input. */
TN_API tn_status tn_compiler_set_constant(tn_compiler *compiler, const char *name, const DLTensor *value,
                                          tn_error *err);
/* The same with no copy, as for a framework's weights. The data must stay as it is until the compiler is freed. */
TN_API tn_status tn_compiler_lend_constant(tn_compiler *compiler, const char *name, const DLTensor *value,
                                           tn_error *err);
/* Compiles for inputs like this one. It pins the shape, and gives the type of an inner tensor. If the input is small
 * and decides an operator's axes or a rank, it is compiled in as a constant: see whether the built model still has it.
 * An example of a tensor that is returned is an expected output, and is ignored. */
TN_API tn_status tn_compiler_set_example(tn_compiler *compiler, const char *name, const DLTensor *example,
                                         tn_error *err);
/* The shape of an input to plan for. Its sizes stay open, even if it has an example, and only the speed changes. It is
 * an error to give the same input a shape or a constant too. */
TN_API tn_status tn_compiler_set_typical(tn_compiler *compiler, const char *name, int rank, const int64_t *shape,
                                         tn_error *err);
/* The tensors to return, in place of the model's own outputs. A count of 0 restores those. */
TN_API tn_status tn_compiler_set_outputs(tn_compiler *compiler, const char *const *names, int count, tn_error *err);
/* Keeps an output in the session, as that input of the next run. Neither is then a port of the compiled model, unless
 * tn_compiler_set_outputs names the output. The names are checked when they are used. */
TN_API tn_status tn_compiler_add_state(tn_compiler *compiler, const char *output, const char *input, tn_error *err);
/* Makes a tensor expression stand for each node that has the operator of this name, even if Tenon has that operator.
 * `function` is the bytes that tn_te_serialize gives, or that a saved file holds (tenon/te.h). */
TN_API tn_status tn_compiler_add_operator(tn_compiler *compiler, const char *name, const void *function, size_t size,
                                          tn_error *err);

/* Adds samples of an input, to calibrate with. They are joined along their first axis, or stacked on a new one. The
 * name "" stands for the only input that the model needs. */
TN_API tn_status tn_compiler_add_samples(tn_compiler *compiler, const char *name, const DLTensor *samples,
                                         tn_error *err);
/* Called on the compiling thread as the samples are run, with a stage such as "calibrating". NULL turns it off. */
typedef void (*tn_progress_observer)(void *user, const char *stage, int64_t done, int64_t total);
TN_API void tn_compiler_observe(tn_compiler *compiler, tn_progress_observer observer, void *user);
/* While the compiler builds, writes or exports, `keep_going` is called on that thread, up to 20 times a second. If it
 * returns 0, the call stops its C compilers, removes its files, and fails with TN_INTERRUPTED. NULL turns it off. */
TN_API void tn_compiler_watch(tn_compiler *compiler, int (*keep_going)(void *user), void *user);
/* If the model that was last compiled was quantized, this gives its layers in order, then its outputs, then any
 * warning, and then NULL. For an export or a board's firmware, only the outputs are measured. */
TN_API const tn_layer_report *tn_compiler_layer(const tn_compiler *compiler, int index);

/* Reports live until the compiler is freed. tn_compiler_describe only reads what the file declares, and is quick;
 * tn_compiler_inspect also imports the graph as adjusted, to work out output shapes, FLOPs and any problem. */
TN_API tn_status tn_compiler_describe(tn_compiler *compiler, const tn_model_report **report, tn_error *err);
TN_API tn_status tn_compiler_inspect(tn_compiler *compiler, const tn_model_report **report, tn_error *err);

/* No output, of the compiler or of a model that it builds, may replace a file that the compiler has read. This adds a
 * file that the caller read for it, such as one of samples. */
TN_API tn_status tn_compiler_add_dependency(tn_compiler *compiler, const char *path, tn_error *err);
/* Gives the absolute path of each such file so far, and NULL after the last. */
TN_API const char *tn_compiler_dependency(const tn_compiler *compiler, int index);

/* Compiles and loads. The model does not depend on the compiler. */
TN_API tn_status tn_compiler_build(tn_compiler *compiler, tn_model **model, tn_error *err);
/* Compiles to an artifact or, for a path such as "model.a", to a static library and "model.h". On failure, whatever was
 * there is untouched. `report` may be NULL. */
TN_API tn_status tn_compiler_write(tn_compiler *compiler, const char *path, const tn_build_report **report,
                                   tn_error *err);
/* Writes a model that was built or loaded as an artifact, in the same way. An interpreted model has none. */
TN_API tn_status tn_model_save(const tn_model *model, const char *path, tn_error *err);

#ifdef __cplusplus
}
#endif
#endif
