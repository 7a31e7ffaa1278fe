#include "compiler/job.h"

#include <string.h>

#include "compiler/archive.h"
#include "compiler/build_id.h"
#include "compiler/build_report.h"
#include "compiler/cache.h"
#include "compiler/finish.h"
#include "compiler/module.h"
#include "compiler/numbers/layer_reports.h"
#include "compiler/toolchain.h"
#include "import/expected.h"
#include "runtime/model.h"
#include "support/digest.h"
#include "support/file.h"
#include "support/reads.h"

typedef struct {
    tn_graph *graph;
    const char *entry, *layers_entry; /* in the cache, or NULL if that is not used */
} imported;

static void add_pin(tn_ctx *c, tn_digest *digest, tn_pin pin) {
    tn_digest_add_string(digest, pin.name);
    tn_digest_add_string(digest, tn_format(c, "%s %s %d", tn_ints_text(c, pin.shape),
                                           pin.has_dtype ? tn_dtypes[pin.dtype].name : "", pin.is_constant));
    if (pin.is_constant) tn_digest_add_field(digest, pin.data, tn_pin_bytes(pin));
}

static const char *cache_key(tn_ctx *c, const tn_job *job, const tn_model_file *file) {
    const tn_settings *s = &job->settings;
    tn_digest digest = tn_digest_start();
    tn_digest_add_string(&digest, tn_build_id);
    tn_digest_add_string(&digest, tn_toolchain_identity(c, s->target.cpu->arch));
    tn_digest_add_string(&digest, s->target.text);
    tn_digest_add_string(&digest, s->target.cache_key ? s->target.cache_key : "");
    tn_digest_add_string(&digest,
                         tn_ints_text(c, TN_INTS(c, s->optimize, s->keep_layers, s->forbids_fallback,
                                                 s->target.is_timed, job->request.pins.len, job->request.outputs.len)));
    tn_digest_add_string(&digest, s->records ? s->records->digest : "");
    TN_EACH (pin, job->request.pins) add_pin(c, &digest, pin);
    TN_EACH (name, job->request.outputs) tn_digest_add_string(&digest, name);
    tn_digest_add_string(&digest, job->signature ?: "");
    TN_EACH (given, job->operators) {
        tn_digest_add_string(&digest, given.name);
        tn_digest_add_field(&digest, given.function.data, given.function.size);
    }
    tn_digest_number_options(c, &digest, &job->number_options);
    tn_digest_add_file(c, &digest, file->bytes);
    TN_EACH (bytes, file->dependencies) tn_digest_add_file(c, &digest, bytes);
    return tn_digest_hex(c, &digest);
}

static const char *layers_key(tn_ctx *c, const char *key) {
    tn_digest digest = tn_digest_start();
    tn_digest_add_string(&digest, tn_format(c, "the layers of %s", key));
    return tn_digest_hex(c, &digest);
}

/* Calibration ignores an expected output that was saved beside the samples, so such an array is not an error. */
static void check_number_options(tn_ctx *c, const tn_job *job, tn_model_file *file, const tn_graph *graph) {
    tn_number_options options = job->number_options;
    if (options.samples.len) {
        tn_model_report declared = tn_describe_model(c, file);
        tn_port_names ports = tn_name_ports(c, file, &declared, job->request.outputs);
        options.samples = (tn_samples){0};
        TN_EACH (array, job->number_options.samples)
            if (!*array.name || !tn_is_expected(tn_role_of(c, &ports, array.name), true))
                TN_PUSH(c, options.samples, array);
    }
    if (job->has_siblings) options.numbers.kept.len = 0; /* A pattern need only name a layer of one entry point. */
    tn_check_number_options(c, &options, graph, &job->request);
}

/* The model is imported before the cache is searched, since only the importer knows which other files it reads. */
tn_imported tn_import_job(tn_ctx *c, const tn_job *job) {
    if (job->settings.records) tn_require_knobs(c, &job->settings.target, job->settings.optimize);
    tn_model_file *file = tn_parse_source(c, job);
    file->params_path = job->params_path;
    tn_imported result = {tn_import_model(c, file, &job->request)};
    check_number_options(c, job, file, result.graph);
    if (job->uses_cache && tn_has_artifact(&job->settings.target) && !job->settings.dump_folder)
        result.key = cache_key(c, job, file);
    return result;
}

static imported import(tn_ctx *c, tn_job *job) {
    tn_enter_entry(c, job);
    tn_imported first = tn_import_job(c, job);
    tn_leave_entry(c, job);
    imported result = {first.graph};
    const char *key = tn_survey_entries(c, job, first);
    if (!key) return result;
    result.entry = tn_cache_path(c, key);
    if (job->settings.numbers.report) result.layers_entry = tn_cache_path(c, layers_key(c, key));
    return result;
}

static bool may_be_cached(tn_ctx *c, const tn_job *job, imported in) {
    return in.entry && tn_recall_layer_reports(c, in.layers_entry, &job->settings.numbers);
}

static tn_progress progress_of(const tn_job *job) {
    return (tn_progress){job->number_options.observer, job->number_options.user, .further_parts = job->others.len};
}

static tn_compiled compile_first(tn_ctx *c, const tn_job *job, imported in) {
    tn_enter_entry(c, job);
    tn_compiled compiled = tn_compile_graph(c, in.graph, &job->settings);
    tn_leave_entry(c, job);
    return compiled;
}

static tn_artifact compile(tn_ctx *c, const tn_job *job, imported in, tn_progress *progress) {
    tn_tell_progress(progress, 0);
    tn_compiled compiled = compile_first(c, job, in);
    tn_store_layer_reports(c, in.layers_entry, job->settings.numbers.report);
    tn_tell_progress(progress, TN_PERCENT_LOWERED);
    tn_artifact artifact = tn_build_entries(c, job, &compiled, in.entry != NULL, progress);
    tn_tell_progress(progress, TN_PERCENT_COMPILED);
    return artifact;
}

tn_compiled tn_compile_job(tn_ctx *c, tn_job job) {
    if (job.others.len)
        tn_fail(c, TN_UNSUPPORTED,
                "a static library, an export and tuning each take one entry point; choose it with --entry");
    job.uses_cache = false;
    return tn_compile_graph(c, tn_import_job(c, &job).graph, &job.settings);
}

tn_model *tn_build_model(tn_ctx *c, tn_job *job, bool *keeps_context) {
    imported in = import(c, job);
    tn_model *model;
    if (!tn_has_artifact(&job->settings.target)) {
        tn_compiled compiled = compile_first(c, job, in);
        model = tn_interpret_entries(c, job, &compiled);
        *keeps_context = true;
        return model;
    }
    if (may_be_cached(c, job, in) && tn_model_load_as(in.entry, TN_READ_CACHED, &model, NULL) == TN_OK) return model;
    tn_progress progress = progress_of(job);
    tn_artifact artifact = compile(c, job, in, &progress);
    if (!in.entry || !tn_cache_store(c, in.entry, &artifact) ||
        tn_model_load_as(in.entry, TN_READ_CACHED, &model, NULL) != TN_OK)
        model = tn_load_artifact(c, &artifact);
    tn_tell_progress(&progress, TN_PERCENT_FINISHED);
    return model;
}

static _Noreturn void fail_interpreted(tn_ctx *c) {
    tn_fail(c, TN_BAD_ARGUMENT, "the interpreter has no artifact: run the model itself with it, or compile for 'cpu'");
}

/* The cache holds shared libraries, which are of no use here. */
static const tn_build_report *write_archive(tn_ctx *c, tn_job job, const char *path, tn_ctx *keeper) {
    tn_archive archive = tn_plan_archive(c, path, job.symbol_prefix);
    tn_progress progress = progress_of(&job);
    tn_tell_progress(&progress, 0);
    tn_compiled compiled = tn_compile_job(c, job);
    tn_artifact artifact = tn_lay_out_artifact(c, &compiled);
    artifact.name = job.name, artifact.metadata = job.metadata;
    tn_build_report *report = tn_report_build(c, &artifact, keeper);
    tn_write_archive(c, &archive, &artifact, compiled.program.host, tn_print_units(c, &compiled, &job.settings),
                     &progress);
    tn_tell_progress(&progress, TN_PERCENT_FINISHED);
    return report;
}

const tn_build_report *tn_write_model(tn_ctx *c, tn_job *job, const char *path, tn_ctx *keeper) {
    if (!tn_has_artifact(&job->settings.target)) fail_interpreted(c);
    if (tn_names_archive(path)) return write_archive(c, *job, path, keeper);
    imported in = import(c, job);
    tn_refuse_if_read(c, path); /* before minutes of compiling, and not after */
    tn_artifact artifact;
    if (may_be_cached(c, job, in) && tn_describe_artifact(c, in.entry, &artifact, NULL) == TN_OK) {
        tn_build_report *report = tn_report_build(c, &artifact, keeper);
        report->from_cache = true;
        if (tn_cache_copy(c, in.entry, path)) {
            tn_cache_offer_weights(in.entry, artifact.weight_bytes, path);
            return report;
        }
    }
    tn_progress progress = progress_of(job);
    artifact = compile(c, job, in, &progress);
    const tn_build_report *report = tn_report_build(c, &artifact, keeper);
    tn_write_artifact(c, &artifact, path);
    if (in.entry && tn_cache_store(c, in.entry, &artifact))
        tn_cache_offer_weights(in.entry, artifact.weight_bytes, path);
    tn_tell_progress(&progress, TN_PERCENT_FINISHED);
    return report;
}

void tn_write_loaded_model(tn_ctx *c, const tn_model *model, const char *path) {
    const tn_contents *contents = &model->first->contents;
    if (model->is_linked || tn_names_archive(path))
        tn_fail(c, TN_BAD_ARGUMENT,
                "an artifact and a static library are not made from one another; compile the model file");
    if (!contents->code.data) fail_interpreted(c);
    tn_artifact artifact = tn_artifact_of(c, contents);
    tn_write_artifact(c, &artifact, path);
}
