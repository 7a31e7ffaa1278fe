#include "compiler/job.h"

#include "compiler/build_id.h"
#include "compiler/cache.h"
#include "compiler/finish.h"
#include "compiler/toolchain.h"
#include "runtime/model.h"
#include "support/digest.h"

typedef struct {
    tn_graph *graph;
    const char *entry; /* in the cache, or NULL if that is not used */
} imported;

size_t tn_pin_bytes(tn_pin pin) {
    size_t size = (size_t)tn_dtypes[pin.dtype].bytes;
    TN_EACH (dim, pin.shape) size *= (size_t)dim;
    return size;
}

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
    tn_digest_add_string(&digest, tn_ints_text(c, TN_INTS(c, s->target.machine.l2_bytes, s->optimize, s->keep_layers,
                                                          job->request.pins.len, job->request.outputs.len)));
    TN_EACH (pin, job->request.pins) add_pin(c, &digest, pin);
    TN_EACH (name, job->request.outputs) tn_digest_add_string(&digest, name);
    tn_digest_add_field(&digest, file->bytes.data, file->bytes.size);
    TN_EACH (bytes, file->dependencies) tn_digest_add_field(&digest, bytes.data, bytes.size);
    return tn_digest_hex(c, &digest);
}

/* Importing comes before the cache, since only that tells which other files a model reads. */
static imported import(tn_ctx *c, const tn_job *job) {
    tn_model_file *file = tn_open_model(c, job->path);
    file->params_path = job->params_path;
    imported result = {tn_import_model(c, file, &job->request)};
    if (job->uses_cache && job->settings.target.cpu && !job->settings.dump_folder)
        result.entry = tn_cache_path(c, cache_key(c, job, file));
    return result;
}

static tn_artifact compile(tn_ctx *c, const tn_job *job, tn_graph *graph) {
    tn_compiled compiled = tn_compile_graph(c, graph, &job->settings);
    return tn_build_artifact(c, &compiled, &job->settings);
}

tn_model *tn_build_model(tn_ctx *c, const tn_job *job, bool *keeps_context) {
    imported in = import(c, job);
    tn_model *model;
    if (!job->settings.target.cpu) {
        tn_compiled compiled = tn_compile_graph(c, in.graph, &job->settings);
        model = tn_interpreted_model(c, &compiled, true);
        *keeps_context = true;
        return model;
    }
    if (in.entry && tn_model_load(in.entry, &model, NULL) == TN_OK) return model;
    tn_artifact artifact = compile(c, job, in.graph);
    if (in.entry && tn_cache_store(c, in.entry, &artifact) && tn_model_load(in.entry, &model, NULL) == TN_OK)
        return model;
    return tn_load_artifact(c, &artifact);
}

static _Noreturn void fail_interpreted(tn_ctx *c) {
    tn_fail(c, TN_BAD_ARGUMENT, "the interpreter has no artifact: run the model itself with it, or compile for 'cpu'");
}

tn_build_report tn_write_model(tn_ctx *c, const tn_job *job, const char *path) {
    if (!job->settings.target.cpu) fail_interpreted(c);
    imported in = import(c, job);
    tn_artifact artifact;
    bool is_cached =
        in.entry && tn_describe_artifact(c, in.entry, &artifact, NULL) == TN_OK && tn_cache_copy(c, in.entry, path);
    if (!is_cached) {
        artifact = compile(c, job, in.graph);
        tn_write_artifact(c, &artifact, path);
        if (in.entry) tn_cache_store(c, in.entry, &artifact);
    }
    return (tn_build_report){job->settings.target.text, artifact.manifest.step_count, artifact.manifest.arena_bytes,
                             artifact.weight_bytes, is_cached};
}

static tn_bytes bytes_of(tn_region region) { return (tn_bytes){(const uint8_t *)region.data, (size_t)region.bytes}; }

void tn_write_loaded_model(tn_ctx *c, const tn_model *model, const char *path) {
    const tn_contents *contents = &model->contents;
    if (!contents->code.data) fail_interpreted(c);
    tn_artifact artifact = {contents->manifest, bytes_of(contents->code), .weight_bytes = contents->weight_bytes};
    TN_PUSH(c, artifact.weights, (tn_weight){0, bytes_of(contents->weights)});
    tn_write_artifact(c, &artifact, path);
}
