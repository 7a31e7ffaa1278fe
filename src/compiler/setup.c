/* The functions of tenon/compiler.h that say what to compile: options, inputs, samples and outputs. */
#include <string.h>

#include "compiler/archive.h"
#include "compiler/entries.h"
#include "import/common/user_operators.h"

/* The arguments of any of the functions below. */
typedef struct {
    tn_compiler *compiler;
    const char *name, *text;
    const char *const *names;
    int count;
    const int64_t *shape;
    const DLTensor *tensor;
    tn_bytes function;
    bool is_constant, is_lent, is_typical;
    void (*body)(tn_ctx *, void *);
} call;

static void set_option(tn_ctx *c, void *arguments);
static void add_state(tn_ctx *c, void *arguments);
static void add_operator(tn_ctx *c, void *arguments);

/* Runs a call for one entry point, with the tensors that are that entry point's. */
static void run_for_entry(tn_ctx *c, tn_compiler *alone, tn_entries all, int nth, void *arguments) {
    call args = *(const call *)arguments;
    args.compiler = alone;
    if (args.body == set_option || args.body == add_operator) {
        if (nth && args.body == set_option && strcmp(args.name, "params") == 0) return;
    } else if (args.body == add_state) {
        const char *input = tn_tensor_in_entry(c, all, nth, args.text);
        if (!input) return;
        args.name = tn_tensor_in_entry(c, all, nth, args.name) ?: args.name;
        args.text = input;
    } else if (args.name) {
        if (!(args.name = tn_tensor_in_entry(c, all, nth, args.name))) return;
    } else {
        tn_strings own = {0};
        for (int i = 0; i < args.count; i++) {
            if (!args.names[i]) tn_fail(c, TN_BAD_ARGUMENT, "the name of output %d is NULL", i);
            const char *name = tn_tensor_in_entry(c, all, nth, args.names[i]);
            if (name) TN_PUSH(c, own, name);
        }
        args.names = own.v, args.count = own.len;
    }
    args.body(c, &args);
}

static void run_for_entries(tn_ctx *c, void *arguments) {
    const call *args = arguments;
    if (args->body == set_option && strcmp(args->name, "name") == 0) tn_name_first_entry(c, args->compiler, args->text);
    else tn_set_up_entries(c, args->compiler, run_for_entry, arguments);
}

static tn_status run_call(void (*body)(tn_ctx *, void *), call *args, bool has_arguments, tn_error *err) {
    args->body = body;
    return tn_call_compiler(args->compiler, run_for_entries, args, has_arguments, err);
}

static const char *copied(tn_ctx *c, const char *text) { return tn_format(c, "%s", text); }

static bool switch_value(tn_ctx *c, const call *args) {
    if (strcmp(args->text, "0") != 0 && strcmp(args->text, "1") != 0)
        tn_fail(c, TN_BAD_ARGUMENT, "the option '%s' must be 0 or 1, not '%s'", args->name, args->text);
    return args->text[0] == '1';
}

/* The file is parsed again, as an importer may keep the weights that it has read. */
static void set_params(tn_ctx *c, tn_compiler *compiler, const char *path) {
    const tn_format_info *format = compiler->file->format;
    if (*path && format != &tn_mxnet_format)
        tn_fail(c, TN_BAD_ARGUMENT, "--params names an MXNet model's weights, but this model is %s; leave it out",
                format->name);
    compiler->file = tn_parse_source(c, &compiler->job);
    compiler->file->params_path = compiler->job.params_path = *path ? copied(c, path) : NULL;
}

static void set_symbol_prefix(tn_ctx *c, tn_job *job, const char *prefix) {
    if (*prefix) tn_check_symbol_prefix(c, prefix);
    job->symbol_prefix = *prefix ? copied(c, prefix) : NULL;
}

static void set_state_dtype(tn_ctx *c, tn_import_request *request, const char *name) {
    static const tn_dtype known[] = {TN_F32, TN_F16, TN_BF16};
    int nth = 0;
    while (nth < TN_COUNT(known) && *name && strcmp(name, tn_dtypes[known[nth]].name) != 0) nth++;
    if (nth == TN_COUNT(known))
        tn_fail(c, TN_BAD_ARGUMENT, "--state-dtype takes float32, float16 or bfloat16, not %s", tn_quoted(c, name));
    request->has_state_dtype = true;
    request->state_dtype = known[nth];
}

static void set_option(tn_ctx *c, void *arguments) {
    const call *args = arguments;
    tn_job *job = &args->compiler->job;
    if (strcmp(args->name, "target") == 0) job->settings.target = tn_parse_target(c, args->text);
    else if (strcmp(args->name, "target-host") == 0) job->target_host = *args->text ? copied(c, args->text) : NULL;
    else if (strcmp(args->name, "fallback") == 0) job->settings.forbids_fallback = !switch_value(c, args);
    else if (strcmp(args->name, "symbol-prefix") == 0) set_symbol_prefix(c, job, args->text);
    else if (strcmp(args->name, "optimize") == 0) job->settings.optimize = switch_value(c, args);
    else if (strcmp(args->name, "keep-layers") == 0) job->settings.keep_layers = switch_value(c, args);
    else if (strcmp(args->name, "cache") == 0) job->settings.ignores_cache = !(job->uses_cache = switch_value(c, args));
    else if (strcmp(args->name, "params") == 0) set_params(c, args->compiler, args->text);
    else if (strcmp(args->name, "state-dtype") == 0) set_state_dtype(c, &job->request, args->text);
    else if (strcmp(args->name, "tuning") == 0)
        job->settings.records = *args->text ? tn_read_records(c, args->text) : NULL;
    else if (strcmp(args->name, "dump-code") == 0)
        job->settings.dump_folder = *args->text ? copied(c, args->text) : NULL;
    else if (strcmp(args->name, "measure-layers") == 0) job->number_options.numbers.measures = switch_value(c, args);
    else if (strcmp(args->name, "bias-correction") == 0)
        job->number_options.numbers.calibration.corrects_bias = switch_value(c, args);
    else if (!tn_set_number_option(c, &job->number_options, args->name, args->text))
        tn_fail(c, TN_BAD_ARGUMENT,
                "there is no option '%s'; there are target, target-host, fallback, optimize, params, symbol-prefix, "
                "name, dump-code, cache, tuning, state-dtype, dtype, weights, "
                "keep-float, ranges, bias-correction, max-error, max-layer-error, "
                "measure-layers and keep-layers",
                args->name);
    if (strcmp(args->name, "max-error") == 0) args->compiler->has_max_error = *args->text;
}

tn_status tn_compiler_set_option(tn_compiler *compiler, const char *key, const char *value, tn_error *err) {
    return run_call(set_option, &(call){compiler, key, value}, key && value, err);
}

/* Returns the number of elements. */
static size_t check_shape(tn_ctx *c, int rank, const int64_t *shape) {
    if (rank < 0 || rank > TN_MAX_RANK || (rank && !shape))
        tn_fail(c, TN_BAD_ARGUMENT, "its shape must be given, with 0 to %d axes", TN_MAX_RANK);
    double count = 1;
    for (int i = 0; i < rank; i++)
        count *= shape[i] < 0 || shape[i] > TN_MAX_DIM ? 0x1p41 : (double)tn_imax(shape[i], 1);
    if (count > 0x1p40)
        tn_fail(c, TN_BAD_ARGUMENT, "its shape %s must have sizes from 0 to %d, and at most 2^40 elements",
                tn_ints_text(c, tn_ints_of(c, shape, rank)), TN_MAX_DIM);
    return tn_ints_find(tn_ints_of(c, shape, rank), 0) < 0 ? (size_t)count : 0;
}

static tn_dtype check_type(tn_ctx *c, const DLTensor *t) {
    tn_dtype dtype;
    if (!tn_dtype_from_dlpack(t->dtype, &dtype)) tn_fail(c, TN_BAD_ARGUMENT, "its type is not one that Tenon has");
    return dtype;
}

static void check_dense(tn_ctx *c, const DLTensor *t, size_t count) {
    bool is_dense = t->device.device_type == kDLCPU && (t->data || !count);
    for (int64_t axis = t->ndim - 1, stride = 1; t->strides && count && axis >= 0; stride *= t->shape[axis--])
        is_dense &= t->shape[axis] == 1 || t->strides[axis] == stride;
    if (!is_dense) tn_fail(c, TN_BAD_ARGUMENT, "its data must be in the CPU's memory, dense, and in row-major order");
}

tn_dtype tn_check_tensor(tn_ctx *c, const DLTensor *t) {
    check_dense(c, t, check_shape(c, t->ndim, t->shape));
    return check_type(c, t);
}

static void copy_tensor(tn_ctx *c, const DLTensor *t, size_t count, tn_pin *pin) {
    enum { LARGEST_EXAMPLE = 1024 };
    pin->dtype = check_type(c, t);
    pin->has_dtype = true;
    if (!pin->is_constant && (count > LARGEST_EXAMPLE || (count && !t->data))) return;
    check_dense(c, t, count);
    pin->data = count ? (const char *)t->data + t->byte_offset : "";
    if (count && !pin->is_lent) pin->data = tn_copy(c, pin->data, count * (size_t)tn_dtypes[pin->dtype].bytes);
}

static void set_pin(tn_ctx *c, void *arguments) {
    const call *args = arguments;
    tn_push_context(c, "input '%s'", args->name);
    size_t count = check_shape(c, args->count, args->shape);
    tn_pin pin = {copied(c, args->name), tn_ints_of(c, args->shape, args->count), .is_constant = args->is_constant,
                  .is_lent = args->is_lent};
    if (args->tensor) copy_tensor(c, args->tensor, count, &pin);
    tn_pop_context(c);
    tn_import_request *request = &args->compiler->job.request;
    tn_pins *pins = args->is_typical ? &request->typical : &request->pins;
    int at = 0;
    while (at < pins->len && strcmp(pins->v[at].name, pin.name) != 0) at++;
    if (at < pins->len) pins->v[at] = pin;
    else TN_PUSH(c, *pins, pin);
}

tn_status tn_compiler_set_shape(tn_compiler *compiler, const char *name, int rank, const int64_t *shape,
                                tn_error *err) {
    return run_call(set_pin, &(call){compiler, name, .count = rank, .shape = shape}, name, err);
}

tn_status tn_compiler_set_typical(tn_compiler *compiler, const char *name, int rank, const int64_t *shape,
                                  tn_error *err) {
    return run_call(set_pin, &(call){compiler, name, .count = rank, .shape = shape, .is_typical = true}, name, err);
}

static tn_status set_tensor(call args, const DLTensor *t, tn_error *err) {
    args.tensor = t;
    if (t) args.count = t->ndim, args.shape = t->shape;
    return run_call(set_pin, &args, args.name && t, err);
}

tn_status tn_compiler_set_constant(tn_compiler *compiler, const char *name, const DLTensor *value, tn_error *err) {
    return set_tensor((call){compiler, name, .is_constant = true}, value, err);
}

tn_status tn_compiler_lend_constant(tn_compiler *compiler, const char *name, const DLTensor *value, tn_error *err) {
    return set_tensor((call){compiler, name, .is_constant = true, .is_lent = true}, value, err);
}

tn_status tn_compiler_set_example(tn_compiler *compiler, const char *name, const DLTensor *example, tn_error *err) {
    return set_tensor((call){compiler, name}, example, err);
}

static void add_samples(tn_ctx *c, void *arguments) {
    const call *args = arguments;
    const DLTensor *t = args->tensor;
    tn_push_context(c, "the samples of input '%s'", args->name);
    tn_pin copy = {.is_constant = true};
    copy_tensor(c, t, check_shape(c, t->ndim, t->shape), &copy);
    tn_pop_context(c);
    tn_sample_array array = {copied(c, args->name), copy.dtype, tn_ints_of(c, t->shape, t->ndim), copy.data};
    TN_PUSH(c, args->compiler->job.number_options.samples, array);
}

tn_status tn_compiler_add_samples(tn_compiler *compiler, const char *name, const DLTensor *samples, tn_error *err) {
    return run_call(add_samples, &(call){compiler, name, .tensor = samples}, name && samples, err);
}

void tn_compiler_observe(tn_compiler *compiler, tn_progress_observer observer, void *user) {
    if (!compiler) return;
    compiler->job.number_options.observer = observer;
    compiler->job.number_options.user = user;
}

static void set_outputs(tn_ctx *c, void *arguments) {
    const call *args = arguments;
    tn_strings names = {0};
    for (int i = 0; i < args->count; i++) TN_PUSH(c, names, copied(c, args->names[i]));
    args->compiler->job.request.outputs = names;
}

tn_status tn_compiler_set_outputs(tn_compiler *compiler, const char *const *names, int count, tn_error *err) {
    return run_call(set_outputs, &(call){compiler, .names = names, .count = count}, count == 0 || (count > 0 && names),
                    err);
}

static void add_state(tn_ctx *c, void *arguments) {
    const call *args = arguments;
    TN_PUSH(c, args->compiler->job.request.states, (tn_state_pair){copied(c, args->name), copied(c, args->text)});
}

tn_status tn_compiler_add_state(tn_compiler *compiler, const char *output, const char *input, tn_error *err) {
    return run_call(add_state, &(call){compiler, output, input}, output && input, err);
}

/* The file is parsed again, since that is when each node is given its rule. */
static void add_operator(tn_ctx *c, void *arguments) {
    const call *args = arguments;
    tn_user_operator added = {copied(c, args->name),
                              {tn_copy(c, args->function.data, args->function.size), args->function.size}};
    tn_check_user_operator(c, added);
    tn_job job = args->compiler->job;
    job.operators = (tn_user_operators){0}; /* Other entry points may share the old list. */
    TN_EACH (given, args->compiler->job.operators) TN_PUSH(c, job.operators, given);
    TN_PUSH(c, job.operators, added);
    args->compiler->file = tn_parse_source(c, &job);
    args->compiler->file->params_path = job.params_path;
    args->compiler->job = job;
}

tn_status tn_compiler_add_operator(tn_compiler *compiler, const char *name, const void *function, size_t size,
                                   tn_error *err) {
    return run_call(add_operator, &(call){compiler, name, .function = {function, size}}, name && function, err);
}
