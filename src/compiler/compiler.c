/* Opens and frees a compiler, and runs its jobs. setup.c, entries.c and inspect.c implement the rest of
 * tenon/compiler.h. */
#include <locale.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/entries.h"
#include "compiler/numbers/layer_reports.h"
#include "runtime/error.h"
#include "runtime/model.h"
#include "support/reads.h"

/* The arguments of any of the functions below. */
typedef struct {
    tn_compiler *compiler;
    const char *name;
    bool keeps_context;
    const tn_build_report *built;
    tn_model *model;
    void (*body)(tn_ctx *, tn_job_call *);
    void *argument;
    tn_bytes source;
} call;

static tn_status out_of_memory(tn_error *err) { return TN_ERROR(err, TN_NO_MEMORY, "out of memory"); }
static tn_status missing_argument(tn_error *err) {
    return TN_ERROR(err, TN_BAD_ARGUMENT, "an argument is NULL, or a count is negative");
}

tn_status tn_try_in_c_locale(tn_ctx *c, void (*body)(tn_ctx *, void *), void *args, tn_error *err) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain) return out_of_memory(err);
    locale_t callers = uselocale(plain);
    tn_status status = tn_try(c, body, args, err);
    uselocale(callers);
    freelocale(plain);
    return status;
}

tn_status tn_call_alone(void (*body)(tn_ctx *, void *), void *args, bool has_arguments, tn_error *err) {
    if (!has_arguments) return missing_argument(err);
    tn_ctx *c = tn_ctx_new();
    if (!c) return out_of_memory(err);
    tn_status status = tn_try(c, body, args, err);
    tn_ctx_free(c);
    return status;
}

tn_status tn_call_compiler(tn_compiler *compiler, void (*body)(tn_ctx *, void *), void *args, bool has_arguments,
                           tn_error *err) {
    return compiler && has_arguments ? tn_try_in_c_locale(compiler->c, body, args, err) : missing_argument(err);
}

static tn_status run_job(void (*body)(tn_ctx *, void *), call *args, bool has_arguments, tn_error *err) {
    if (!args->compiler || !has_arguments) return missing_argument(err);
    tn_ctx *c = tn_ctx_new();
    if (!c) return out_of_memory(err);
    tn_watcher watch = args->compiler->watch;
    c->watch = watch.keep_going ? &watch : NULL;
    c->reads = args->compiler->c->reads;
    tn_status status = tn_try_in_c_locale(c, body, args, err);
    c->watch = NULL;
    c->reads = NULL;
    if (!args->keeps_context) tn_ctx_free(c);
    /* The code that caught the interruption may have reported it as another failure. */
    return status != TN_OK && watch.has_refused ? TN_ERROR(err, TN_INTERRUPTED, "interrupted") : status;
}

static const char *copied(tn_ctx *c, const char *text) { return tn_format(c, "%s", text); }

/* A model that was given in memory. Graphs read their weights from it in place, and an interpreted model keeps its
 * graph after the compiler is freed, so each job's context holds a reference. */
typedef struct tn_model_copy {
    atomic_int references;
    max_align_t bytes[];
} model_copy;

static void release_copy(void *copy) {
    if (atomic_fetch_sub(&((model_copy *)copy)->references, 1) == 1) free(copy);
}

static void retain_copy(tn_ctx *c, model_copy *copy) {
    atomic_fetch_add(&copy->references, 1);
    tn_defer(c, release_copy, copy);
}

static void copy_source(tn_ctx *c, tn_compiler *compiler, tn_bytes source) {
    model_copy *copy = compiler->copy = source.size < SIZE_MAX / 2 ? malloc(sizeof *copy + source.size) : NULL;
    if (!copy) tn_fail(c, TN_NO_MEMORY, "out of memory: %zu more bytes were needed", source.size);
    atomic_init(&copy->references, 0);
    retain_copy(c, copy);
    compiler->job.source = (tn_bytes){memcpy(copy->bytes, source.data, source.size), source.size};
}

tn_model_file *tn_parse_source(tn_ctx *c, const tn_job *job) {
    tn_model_file *file = job->source.data ? tn_parse_model(c, job->path, job->source, job->operators)
                                           : tn_open_model(c, job->path, job->operators);
    if (job->signature && !file->format->choose_signature)
        tn_fail(c, TN_BAD_MODEL, "the file has changed, and has no signatures; open it again");
    if (job->signature) file->format->choose_signature(c, file, job->signature);
    return file;
}

static void open_model(tn_ctx *c, void *arguments) {
    call *args = arguments;
    tn_compiler *compiler = args->compiler = TN_NEW(c, tn_compiler, 1);
    tn_track_reads(c);
    *compiler = (tn_compiler){c, .job = {copied(c, args->name), .settings.optimize = true, .uses_cache = true}};
    compiler->job.number_options = tn_default_number_options;
    if (args->source.data) copy_source(c, compiler, args->source);
    compiler->file = tn_parse_source(c, &compiler->job);
}

static tn_status open_compiler(call args, bool has_arguments, tn_compiler **compiler, tn_error *err) {
    if (!has_arguments || !compiler) return missing_argument(err);
    *compiler = NULL;
    tn_ctx *c = tn_ctx_new();
    if (!c) return out_of_memory(err);
    tn_status status = tn_try_in_c_locale(c, open_model, &args, err);
    if (status == TN_OK) *compiler = args.compiler;
    else tn_ctx_free(c);
    return status;
}

tn_status tn_compiler_open(const char *path, tn_compiler **compiler, tn_error *err) {
    return open_compiler((call){.name = path}, path, compiler, err);
}

/* Importers look for weights beside a model's path. /dev/null is not a folder, so no file can be beside this one. */
tn_status tn_compiler_open_memory(const void *bytes, size_t size, tn_compiler **compiler, tn_error *err) {
    return open_compiler((call){.name = "/dev/null/model", .source = {bytes, size}}, bytes, compiler, err);
}

void tn_compiler_free(tn_compiler *compiler) {
    if (compiler) tn_ctx_free(compiler->c);
}

void tn_compiler_watch(tn_compiler *compiler, int (*keep_going)(void *user), void *user) {
    if (compiler) compiler->watch = (tn_watcher){keep_going, user};
}

static void add_dependency(tn_ctx *c, void *path) { tn_note_read(c, path); }

tn_status tn_compiler_add_dependency(tn_compiler *compiler, const char *path, tn_error *err) {
    return tn_call_compiler(compiler, add_dependency, (void *)path, path, err);
}

const char *tn_compiler_dependency(const tn_compiler *compiler, int index) {
    tn_strings paths = compiler ? compiler->c->reads->paths : (tn_strings){0};
    return index >= 0 && index < paths.len ? paths.v[index] : NULL;
}

const tn_layer_report *tn_compiler_layer(const tn_compiler *compiler, int index) {
    return compiler && index >= 0 && index < compiler->layers.len ? &compiler->layers.v[index] : NULL;
}

/* Whatever ends up in a graph is copied or retained, since an interpreted model may outlive the compiler. */
static tn_job job_of(tn_ctx *c, const tn_job *given, model_copy *copy) {
    tn_job job = *given;
    if (copy) retain_copy(c, copy);
    job.settings.target = job.settings.target.text ? job.settings.target : tn_parse_target(c, "cpu");
    if (job.target_host && tn_has_artifact(&job.settings.target))
        tn_set_target_host(c, &job.settings.target, job.target_host);
    job.settings.numbers = tn_numbers_for_job(c, &job.number_options);
    job.request.pins = (tn_pins){0}; /* only the import reads the rest of the request */
    job.request.outputs = (tn_strings){0};
    TN_EACH (name, given->request.outputs) TN_PUSH(c, job.request.outputs, copied(c, name));
    TN_EACH (pin, given->request.pins) {
        pin.name = copied(c, pin.name);
        if (pin.data && !(pin.is_lent && tn_has_artifact(&job.settings.target)))
            pin.data = tn_copy(c, pin.data, tn_pin_bytes(pin));
        TN_PUSH(c, job.request.pins, pin);
    }
    return job;
}

/* The type of the state is set for all the entry points, and means nothing to one that has no state. */
static void mark_as_sibling(tn_job *job, bool has_state) {
    job->has_siblings = true;
    if (has_state && !job->request.states.len) job->request.has_state_dtype = false;
}

tn_job tn_compiler_job(tn_ctx *c, const tn_compiler *compiler) {
    tn_job job = job_of(c, &compiler->job, compiler->copy);
    job.metadata = tn_encode_metadata(c, compiler);
    bool has_state = job.request.states.len;
    TN_EACH (entry, compiler->others) has_state |= entry.job.request.states.len > 0;
    TN_EACH (entry, compiler->others) {
        tn_job other = job_of(c, &entry.job, entry.copy);
        if (tn_has_artifact(&other.settings.target) != tn_has_artifact(&job.settings.target))
            tn_fail(c, TN_BAD_ARGUMENT, "either all the entry points are interpreted or none is; set one target");
        other.settings.numbers.report = NULL; /* tn_compiler_layer gives the first entry point's */
        const char *dumps = other.settings.dump_folder;
        if (dumps) other.settings.dump_folder = tn_format(c, "%s/entry%d", dumps, 1 + entry_at);
        mark_as_sibling(&other, has_state);
        TN_PUSH(c, job.others, other);
    }
    if (job.others.len) mark_as_sibling(&job, has_state);
    return job;
}

static void copy_layers(tn_ctx *c, void *layers) {
    *(tn_layer_reports *)layers = tn_copy_layer_reports(c, *(tn_layer_reports *)layers);
}

/* The job has already succeeded, so if there is no memory for its report, the report is left empty. */
static void keep_layer_reports(tn_compiler *compiler, const tn_job *job) {
    tn_layer_reports *layers = job->settings.numbers.report;
    compiler->layers =
        layers && tn_try(compiler->c, copy_layers, layers, NULL) == TN_OK ? *layers : (tn_layer_reports){0};
}

static void lend_job(tn_ctx *c, void *arguments) {
    call *args = arguments;
    tn_job_call lent = {tn_compiler_job(c, args->compiler), args->compiler->c, args->argument};
    args->body(c, &lent);
    args->keeps_context = lent.keeps_context;
    keep_layer_reports(args->compiler, &lent.job);
}

tn_status tn_call_with_job(tn_compiler *compiler, void (*body)(tn_ctx *, tn_job_call *), void *argument,
                           tn_error *err) {
    return run_job(lend_job, &(call){compiler, .body = body, .argument = argument}, true, err);
}

static void build(tn_ctx *c, void *arguments) {
    call *args = arguments;
    tn_job job = tn_compiler_job(c, args->compiler);
    args->model = tn_build_model(c, &job, &args->keeps_context);
    keep_layer_reports(args->compiler, &job);
}

tn_status tn_pass_on_reads(const tn_compiler *compiler, tn_model **model, tn_error *err) {
    (*model)->source_paths = tn_pack_reads(compiler->c->reads);
    if ((*model)->source_paths) return TN_OK;
    tn_model_free(*model);
    *model = NULL;
    return out_of_memory(err);
}

tn_status tn_compiler_build(tn_compiler *compiler, tn_model **model, tn_error *err) {
    call args = {compiler};
    tn_status status = run_job(build, &args, model, err);
    if (model) *model = args.model;
    return status == TN_OK ? tn_pass_on_reads(compiler, model, err) : status;
}

static void write_artifact(tn_ctx *c, void *arguments) {
    call *args = arguments;
    tn_job job = tn_compiler_job(c, args->compiler);
    args->built = tn_write_model(c, &job, args->name, args->compiler->c);
    keep_layer_reports(args->compiler, &job);
}

tn_status tn_compiler_write(tn_compiler *compiler, const char *path, const tn_build_report **report, tn_error *err) {
    call args = {compiler, path};
    tn_status status = run_job(write_artifact, &args, path, err);
    if (report) *report = args.built;
    return status;
}

static void save_model(tn_ctx *c, void *arguments) {
    const call *args = arguments;
    tn_track_reads(c);
    tn_unpack_reads(c, args->model->first->source_paths);
    tn_write_loaded_model(c, args->model, args->name);
}

tn_status tn_model_save(const tn_model *model, const char *path, tn_error *err) {
    return tn_call_alone(save_model, &(call){.name = path, .model = (tn_model *)model}, model && path, err);
}
