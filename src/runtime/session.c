/* The public API of sessions: creating them, binding their inputs and outputs, and running them. */
#include "runtime/session.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "runtime/error.h"
#include "runtime/os/platform.h"

enum { MAX_THREADS = 1024 };

static bool allocate_tables(tn_session *session) {
    const tn_manifest *manifest = session->manifest;
    session->inputs = tn_new_array(manifest->input_count, sizeof(tn_dense));
    session->input_data = tn_new_array(manifest->input_count, sizeof(void *));
    session->input_shapes = tn_new_array(manifest->input_count, sizeof(int64_t *));
    session->outputs = tn_new_array(manifest->output_count, sizeof(tn_session_result));
    session->written = tn_new_array(manifest->output_count, sizeof(tn_extent));
    for (int i = 0; session->written && i < manifest->output_count; i++) session->written[i].index = i;
    session->slots = tn_new_array(manifest->slot_count, sizeof(tn_memory));
    if (tn_api_counts(tn_model_device_api(session->model))) {
        session->counters = tn_new_array(1 + manifest->step_count, sizeof(tn_counters));
        if (!session->counters) return false;
    }
    if (tn_memory_reserve(&session->share_memory, session->threads * (int64_t)sizeof(tn_share), 0))
        session->shares = (tn_share *)session->share_memory.data;
    return session->inputs && session->input_data && session->input_shapes && session->outputs && session->written &&
           session->slots && session->shares;
}

/* Everything of a static size is allocated now, so that a static model allocates nothing while it runs. */
static tn_status allocate(tn_session *session, tn_error *err) {
    const tn_manifest *manifest = session->manifest;
    if (!allocate_tables(session)) return TN_ERROR(err, TN_NO_MEMORY, "out of memory for a session");
    bool is_on_cpu = !session->model->program->device;
    if (!tn_memory_reserve(&session->arena, is_on_cpu ? manifest->arena_bytes : 0, 0) ||
        !tn_host_reserve_scratch(session, is_on_cpu ? manifest->scratch_bytes : 0))
        return TN_ERROR(err, TN_NO_MEMORY,
                        "out of memory: the model needs %" PRId64 " bytes for activations, and %" PRId64
                        " more for each thread",
                        manifest->arena_bytes, manifest->scratch_bytes);
    for (int i = 0; i < manifest->output_count; i++) {
        const tn_tensor_info *info = &manifest->outputs[i];
        int64_t bytes = tn_dense_bytes(info, info->shape);
        if (bytes >= 0 && !tn_memory_reserve(&session->outputs[i].own, bytes, 0))
            return TN_ERROR(err, TN_NO_MEMORY, "out of memory: output '%.300s' needs %" PRId64 " bytes", info->name,
                            bytes);
    }
    /* The program may read the shape of an input whose value it does not need, so every input starts with a shape. */
    for (int i = 0; i < manifest->input_count; i++) {
        const tn_tensor_info *info = &manifest->inputs[i];
        for (int axis = 0; axis < info->rank; axis++)
            session->inputs[i].shape[axis] = info->shape[axis] < 0 ? 0 : info->shape[axis];
        session->input_shapes[i] = session->inputs[i].shape;
    }
    return TN_OK;
}

/* Checks the given device, or opens the default one if *device is NULL. For a CPU model, *device stays NULL. */
static tn_status choose_device(const tn_model *model, tn_device **device, tn_error *err) {
    const char *api = tn_model_device_api(model), *target = tn_model_target(model);
    if (*device && model->proxied.api)
        return TN_ERROR(err, TN_BAD_ARGUMENT, "the model is on a server, and its device was chosen when it was loaded");
    if (*device && strcmp((*device)->info.api, api) != 0)
        return TN_ERROR(err, TN_BAD_ARGUMENT,
                        "the model was compiled for \"%.200s\", so it cannot run on %s; compile it again for '%s'",
                        target, tn_label_device(*device).text, (*device)->info.api);
    tn_error cause;
    if (*device || !model->program->device || tn_device_open(api, 0, device, &cause) == TN_OK) return TN_OK;
    return TN_ERROR(err, cause.status, "the model was compiled for \"%.200s\", but %.1700s", target, cause.message);
}

static bool has_use_for_threads(const tn_model *model) {
    if (model->proxied.api) return false;
    for (int i = 0; i < tn_model_step_count(model); i++)
        if (strcmp(tn_model_step(model, i)->device, "cpu") == 0) return true;
    return !model->program->device;
}

tn_status tn_session_create(tn_model *model, int threads, tn_session **session, tn_error *err) {
    return tn_session_create_on(model, NULL, threads, session, err);
}

tn_status tn_session_create_on(tn_model *model, tn_device *device, int threads, tn_session **session, tn_error *err) {
    if (session) *session = NULL;
    if (!model || !session) return TN_ERROR(err, TN_BAD_ARGUMENT, "tn_session_create was given NULL");
    if (threads < 0 || threads > MAX_THREADS)
        return TN_ERROR(err, TN_BAD_ARGUMENT, "cannot use %d threads; ask for 1 to %d, or 0 for one on each core",
                        threads, MAX_THREADS);
    TN_TRY(choose_device(model, &device, err));
    if (!has_use_for_threads(model)) threads = 1;
    tn_session *fresh = calloc(1, sizeof *fresh);
    if (!fresh) return TN_ERROR(err, TN_NO_MEMORY, "out of memory for a session");
    tn_model_retain(model);
    fresh->model = model;
    fresh->manifest = &model->contents.manifest;
    fresh->threads = threads ? threads : tn_platform_cores();
    tn_status status = allocate(fresh, err);
    if (status == TN_OK && device) status = tn_device_session_create(fresh, device, err);
    if (status == TN_OK) status = tn_state_create(fresh, err);
    if (status == TN_OK) status = tn_thread_pool_create(fresh->threads, &fresh->pool, err);
    if (status == TN_OK) *session = fresh;
    else tn_session_free(fresh);
    return status;
}

void tn_session_free(tn_session *session) {
    if (!session) return;
    tn_thread_pool_free(session->pool);
    tn_state_free(session);
    tn_device_session_free(session);
    for (int i = 0; session->shares && i < session->threads; i++) tn_memory_free(&session->shares[i].scratch);
    for (int i = 0; session->slots && i < session->manifest->slot_count; i++) tn_memory_free(&session->slots[i]);
    for (int i = 0; session->outputs && i < session->manifest->output_count; i++)
        tn_memory_free(&session->outputs[i].own);
    tn_memory_free(&session->share_memory);
    tn_memory_free(&session->arena);
    free(session->counters);
    free(session->slots);
    free(session->written);
    free(session->outputs);
    free(session->input_shapes);
    free(session->input_data);
    free(session->inputs);
    tn_model_free(session->model);
    free(session);
}

int tn_session_threads(const tn_session *session) {
    if (!session) return 0;
    return session->model->proxied.api ? session->model->proxied.threads : session->threads;
}

tn_device *tn_session_device(const tn_session *session) {
    return session && session->device ? session->device->device : NULL;
}

const tn_counters *tn_session_counters(const tn_session *session, int step) {
    if (!session || !session->counters || !session->has_results) return NULL;
    return step >= -1 && step < session->manifest->step_count ? &session->counters[1 + step] : NULL;
}

static tn_status no_session(tn_error *err) { return TN_ERROR(err, TN_BAD_ARGUMENT, "the session is NULL"); }

static tn_status no_such(const char *role, int index, int count, tn_error *err) {
    return TN_ERROR(err, TN_BAD_ARGUMENT, "there is no %s %d: the model has %d, numbered from 0", role, index, count);
}

tn_status tn_session_set_input(tn_session *session, int index, const DLTensor *tensor, tn_error *err) {
    if (!session) return no_session(err);
    const tn_tensor_info *info = tn_model_input(session->model, index);
    if (!info) return no_such("input", index, session->manifest->input_count, err);
    TN_TRY(tn_dense_from_dlpack("input", info, tensor, &session->inputs[index], err));
    session->input_data[index] = session->inputs[index].data;
    if (session->device) tn_device_tensor_hold(&session->device->inputs[index].given, NULL);
    session->bindings_checked = false;
    return TN_OK;
}

tn_status tn_session_bind_output(tn_session *session, int index, const DLTensor *tensor, tn_error *err) {
    if (!session) return no_session(err);
    const tn_tensor_info *info = tn_model_output(session->model, index);
    if (!info) return no_such("output", index, session->manifest->output_count, err);
    if (tensor) TN_TRY(tn_dense_from_dlpack("output", info, tensor, &session->outputs[index].bound, err));
    else session->outputs[index].bound.data = NULL;
    if (session->device) tn_device_tensor_hold(&session->device->outputs[index].given, NULL);
    session->bindings_checked = false;
    return TN_OK;
}

static tn_status check_device_tensor(const tn_session *session, const char *role, const tn_tensor_info *info,
                                     tn_device_tensor tensor, tn_error *err) {
    const tn_device_tensor_info *given = tn_device_tensor_describe(tensor);
    if (!given) return tn_check_type_and_shape(role, info, NULL, err);
    const tn_device *own = tn_session_device(session);
    if (given->device != own)
        return TN_ERROR(err, TN_BAD_ARGUMENT,
                        "%s '%.300s' was given a tensor on %s, but the model was compiled for \"%.200s\" and runs on "
                        "%s; copy the tensor there, through the host",
                        role, info->name, tn_label_device(given->device).text, session->manifest->target,
                        own ? tn_label_device(own).text : "the CPU");
    DLTensor descriptor = {.ndim = given->rank, .dtype = given->dtype, .shape = tensor.opaque->shape};
    return tn_check_type_and_shape(role, info, &descriptor, err);
}

tn_status tn_session_set_device_input(tn_session *session, int index, tn_device_tensor tensor, tn_error *err) {
    if (!session) return no_session(err);
    const tn_tensor_info *info = tn_model_input(session->model, index);
    if (!info) return no_such("input", index, session->manifest->input_count, err);
    TN_TRY(check_device_tensor(session, "input", info, tensor, err));
    session->input_data[index] = session->inputs[index].data = NULL;
    memcpy(session->inputs[index].shape, tensor.opaque->shape, sizeof tensor.opaque->shape);
    tn_device_tensor_hold(&session->device->inputs[index].given, tensor.opaque);
    session->bindings_checked = false;
    return TN_OK;
}

static tn_status need_device(const tn_session *session, tn_error *err) {
    if (!session) return no_session(err);
    if (session->device) return TN_OK;
    return TN_ERROR(err, TN_BAD_ARGUMENT,
                    "the model, for '%s', does not run on a device of this machine; pass tensors in the host's memory",
                    session->manifest->target);
}

tn_status tn_session_set_stream(tn_session *session, void *stream, tn_error *err) {
    TN_TRY(need_device(session, err));
    const tn_device *device = session->device->device;
    if (!device->driver->use_stream)
        return TN_ERROR(err, TN_UNSUPPORTED, "%s has no streams, as only CUDA does", tn_label_device(device).text);
    device->driver->use_stream(session->device->queue, stream);
    return TN_OK;
}

tn_status tn_session_keep_outputs_on_device(tn_session *session, int keeps, tn_error *err) {
    TN_TRY(need_device(session, err));
    session->device->keeps_outputs = keeps;
    return TN_OK;
}

tn_status tn_session_device_output(tn_session *session, int index, tn_device_tensor *tensor, tn_error *err) {
    if (tensor) tensor->opaque = NULL;
    TN_TRY(need_device(session, err));
    if (!tn_model_output(session->model, index)) return no_such("output", index, session->manifest->output_count, err);
    const tn_device_binding *binding = &session->device->outputs[index];
    if (!tensor || !binding->is_kept)
        return TN_ERROR(err, TN_BAD_ARGUMENT,
                        "no run has left that output on the device; call tn_session_keep_outputs_on_device, and run");
    tn_device_tensor_hold(&tensor->opaque, binding->kept[binding->latest]);
    return TN_OK;
}

tn_status tn_session_bind_device_output(tn_session *session, int index, tn_device_tensor tensor, tn_error *err) {
    if (!session) return no_session(err);
    const tn_tensor_info *info = tn_model_output(session->model, index);
    if (!info) return no_such("output", index, session->manifest->output_count, err);
    TN_TRY(check_device_tensor(session, "output", info, tensor, err));
    session->outputs[index].bound.data = NULL;
    tn_device_tensor_hold(&session->device->outputs[index].given, tensor.opaque);
    session->bindings_checked = false;
    return TN_OK;
}

/* Checks that every needed input is set, and that no output overlaps an input or another output. This is put off until
 * the run, so that a caller can swap two buffers with two separate calls. */
static tn_status check_bindings(tn_session *session, tn_error *err) {
    const tn_manifest *manifest = session->manifest;
    for (int i = 0; i < manifest->input_count; i++) {
        const tn_tensor_info *info = &manifest->inputs[i];
        bool is_set = session->inputs[i].data || (session->device && session->device->inputs[i].given);
        if (manifest->input_needed[i] && !is_set)
            return TN_ERROR(err, TN_BAD_ARGUMENT, "input '%.300s' has no value; it takes %s of the shape %s",
                            info->name, tn_dtype_name(info->dtype),
                            tn_shape_in_words(info->rank, info->shape, info->dim_names).text);
    }
    return tn_check_overlap(session, err);
}

void tn_session_set_seed(tn_session *session, const uint64_t *seed) {
    if (!session) return;
    session->has_fixed_seed = seed != NULL;
    if (seed) session->seed = *seed;
}

/* Each run gets its seed from the system. A generator in the session would repeat its numbers in a forked child. */
static tn_status draw_seed(tn_session *session, tn_error *err) {
    if (getentropy(&session->seed, sizeof session->seed) == 0) return TN_OK;
    return TN_ERROR(err, TN_UNSUPPORTED, "the model draws random numbers, but the system gives no seed (%s); set one",
                    strerror(errno));
}

tn_status tn_session_run(tn_session *session, tn_error *err) {
    if (!session) return no_session(err);
    session->has_results = false;
    if (!session->bindings_checked) TN_TRY(check_bindings(session, err));
    session->bindings_checked = true;
    if (session->manifest->needs_seed && !session->has_fixed_seed) TN_TRY(draw_seed(session, err));
    TN_TRY(tn_host_run(session, err));
    session->has_results = true;
    return TN_OK;
}

const DLTensor *tn_session_output(const tn_session *session, int index) {
    if (!session || !session->has_results || !tn_model_output(session->model, index)) return NULL;
    return session->outputs[index].result.data ? &session->outputs[index].result : NULL;
}

tn_status tn_session_take_output(tn_session *session, int index, DLManagedTensor **output, tn_error *err) {
    if (output) *output = NULL;
    if (!session || !output) return TN_ERROR(err, TN_BAD_ARGUMENT, "tn_session_take_output was given NULL");
    const tn_tensor_info *info = tn_model_output(session->model, index);
    if (!info) return no_such("output", index, session->manifest->output_count, err);
    tn_session_result *out = &session->outputs[index];
    if (session->device && session->device->outputs[index].is_kept)
        return TN_ERROR(err, TN_BAD_ARGUMENT,
                        "output '%.300s' was kept on the device; get it with tn_session_device_output", info->name);
    bool is_on_device = session->device && session->device->outputs[index].given;
    if (!is_on_device && !tn_session_output(session, index))
        return TN_ERROR(err, TN_BAD_ARGUMENT, "output '%.300s' has no value to take; run the model first", info->name);
    if (is_on_device || out->result.data != out->own.data)
        return TN_ERROR(err, TN_BAD_ARGUMENT, "output '%.300s' is already in the memory that it was bound to",
                        info->name);
    *output = tn_take_memory(&session->model->spares, session->manifest->output_count, index, &out->result, &out->own);
    if (!*output) return TN_ERROR(err, TN_NO_MEMORY, "out of memory for an output");
    out->result.data = NULL;
    return TN_OK;
}

void tn_session_observe(tn_session *session, tn_step_observer observer, void *user) {
    if (!session) return;
    session->observer = observer;
    session->observer_user = user;
}
