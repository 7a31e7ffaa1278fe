/* Runs a session on a device. This implements tn_device_host (abi.h) in terms of a tn_driver. */
#include "runtime/devices/device_host.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/devices/devices.h"
#include "runtime/error.h"
#include "runtime/os/platform.h"
#include "runtime/session.h"

enum { MAX_COPIES = 1 << 16, STATUS_BYTES = TN_DEVICE_COUNTERS_OFFSET + 4 * TN_DEVICE_COUNTERS };

/* If the call fails, records its status in the session and returns 1 from the enclosing function. */
#define OR_FAIL(session, call)                                                                                         \
    do {                                                                                                               \
        if (((session)->status = (call)) != TN_OK) return 1;                                                           \
    } while (0)

static tn_place start_of(tn_device_buffer buffer, int64_t bytes) { return (tn_place){buffer.memory, 0, bytes}; }

tn_status tn_device_session_reserve(tn_device_session *ds, tn_device_buffer *buffer, int64_t bytes, int64_t keep_bytes,
                                    tn_error *err) {
    if (buffer->memory && bytes >= 0 && bytes <= buffer->bytes) return TN_OK;
    const tn_driver *driver = ds->device->driver;
    tn_device_buffer larger;
    int64_t grown = buffer->bytes + buffer->bytes / 2;
    if (bytes < 0 || grown <= bytes || tn_device_allocate(ds->device, grown, &larger, NULL) != TN_OK)
        TN_TRY(tn_device_allocate(ds->device, bytes, &larger, err));
    if (keep_bytes > buffer->bytes) keep_bytes = buffer->bytes;
    tn_status status = TN_OK;
    if (keep_bytes > 0)
        status = driver->copy(ds->queue, start_of(larger, keep_bytes), start_of(*buffer, keep_bytes), err);
    /* Queued kernels may still be using the old buffer. */
    if (status == TN_OK && buffer->memory) status = driver->wait(ds->queue, err);
    tn_device_release(ds->device, status == TN_OK ? buffer : &larger);
    if (status == TN_OK) *buffer = larger;
    return status;
}

static tn_status write_place(tn_device_session *ds, tn_place to, const void *from, tn_error *err) {
    return to.bytes ? ds->device->driver->write(ds->queue, to, from, err) : TN_OK;
}

static tn_status read_later(tn_device_session *ds, void *to, tn_place from, tn_error *err) {
    const tn_driver *driver = ds->device->driver;
    return from.bytes ? (driver->read_later ?: driver->read)(ds->queue, to, from, err) : TN_OK;
}

/* Waits for the queue, and reports a check that has failed on the device. */
static int finish(tn_session *session) {
    tn_device_session *ds = session->device;
    tn_device_status status = {0};
    session->status =
        read_later(ds, &status, start_of(ds->status, ds->code->has_checks ? sizeof status : 0), session->err);
    tn_status waited = ds->device->driver->wait(ds->queue, session->status == TN_OK ? session->err : NULL);
    OR_FAIL(session, session->status == TN_OK ? waited : session->status);
    if (!status.failed_check) return 0;
    return session->host.fail(&session->host, status.failed_check - 1, status.detail[0], status.detail[1]);
}

static tn_status enqueue(tn_device_session *ds, int kernel, const tn_place *buffers, const int64_t *dims,
                         int64_t groups, int64_t scratch_bytes, int64_t *ns, tn_error *err) {
    if (groups < 0) return TN_ERROR(err, TN_NO_MEMORY, "for these inputs, a tensor is too large to address");
    if (groups == 0) return TN_OK;
    TN_TRY(tn_device_session_reserve(ds, &ds->scratch, scratch_bytes, 0, err));
    ds->arguments[0] = start_of(ds->status, sizeof(tn_device_status));
    ds->arguments[1] = start_of(ds->scratch, scratch_bytes);
    /* A kernel may be passed a tensor that this run never allocated, and which it will not touch. Drivers need a valid
     * handle, so the scratch buffer stands in for it. */
    for (int i = 0; i < ds->code->kernels[kernel].buffer_count; i++) {
        tn_place *argument = &ds->arguments[TN_BEFORE_BUFFERS + i];
        bool is_piece = ds->has_split_weights && buffers[i].memory == ds->host.weights;
        *argument = buffers[i].memory && (buffers[i].bytes || !is_piece) ? buffers[i] : start_of(ds->scratch, 0);
        if (is_piece && buffers[i].bytes) TN_TRY(tn_find_weight_piece(argument, err));
    }
    return ds->device->driver->launch(ds->queue, kernel, ds->arguments, dims, groups, ns, err);
}

static int launch(tn_host *host, int step, int kernel, const tn_place *buffers, const int64_t *dims, int64_t groups,
                  int64_t scratch_bytes) {
    tn_session *session = tn_session_of(host);
    tn_device_session *ds = session->device;
    if (kernel < 0 || kernel >= ds->code->kernel_count)
        return tn_host_broke_contract(session, "launched a kernel that does not exist");
    if (session->running_step) *session->running_step = step;
    if (session->observer) OR_FAIL(session, ds->device->driver->wait(ds->queue, session->err));
    int64_t start_ns = session->observer ? tn_clock_ns() - session->start_ns : 0, ns = 0;
    OR_FAIL(session,
            enqueue(ds, kernel, buffers, dims, groups, scratch_bytes, session->observer ? &ns : NULL, session->err));
    if (ds->device->driver->take_counters) tn_host_count(session, step, ds->device->driver->take_counters(ds->queue));
    if (!session->observer) return 0;
    OR_FAIL(session, ds->device->driver->wait(ds->queue, session->err));
    int64_t end_ns = tn_clock_ns() - session->start_ns;
    session->observer(session->observer_user, step, start_ns,
                      ns > 0 && start_ns + ns < end_ns ? start_ns + ns : end_ns);
    return 0;
}

static int reserve(tn_host *host, int slot, int64_t bytes, int64_t keep_bytes, tn_place *place) {
    tn_session *session = tn_session_of(host);
    tn_device_session *ds = session->device;
    if (slot < 0 || slot >= session->manifest->slot_count)
        return tn_host_broke_contract(session, "used a slot that does not exist");
    OR_FAIL(session, tn_device_session_reserve(ds, &ds->slots[slot], bytes, keep_bytes, session->err));
    *place = start_of(ds->slots[slot], bytes);
    return 0;
}

/* Finds a tensor for an output that stays on the device. If the caller still holds them all, the oldest is let go. */
static tn_status keep_output(tn_device_session *ds, tn_device_binding *binding, const tn_tensor_info *info,
                             const int64_t *shape, tn_error *err) {
    int at = 0;
    while (at < TN_KEPT_OUTPUTS && binding->kept[at] && atomic_load(&binding->kept[at]->references) > 1) at++;
    binding->latest = at < TN_KEPT_OUTPUTS ? at : (binding->latest + 1) % TN_KEPT_OUTPUTS;
    tn_device_tensor_state **slot = &binding->kept[binding->latest], *fresh;
    int64_t present[TN_MAX_RANK];
    int rank = 0;
    for (int i = 0; i < info->rank; i++)
        if (shape[i] != TN_ABSENT_AXIS) present[rank++] = shape[i];
    TN_TRY(tn_device_tensor_new(ds->device, info->dtype, rank, present, &fresh, err));
    if (at < TN_KEPT_OUTPUTS && *slot) fresh->buffer = (*slot)->buffer, (*slot)->is_borrowed = true;
    tn_device_tensor_hold(slot, NULL);
    *slot = fresh;
    return tn_device_session_reserve(ds, &fresh->buffer, (int64_t)fresh->info.bytes, 0, err);
}

static int output(tn_host *host, int index, const int64_t *shape, tn_place *place) {
    tn_session *session = tn_session_of(host);
    tn_device_session *ds = session->device;
    if (tn_host_shape_output(session, index, shape)) return 1;
    tn_device_binding *binding = &ds->outputs[index];
    int64_t bytes = tn_dense_bytes(&session->manifest->outputs[index], session->outputs[index].shape);
    if (binding->given && tn_host_check_bound_shape(session, index, binding->given->shape)) return 1;
    const tn_device_buffer *buffer = binding->given ? &binding->given->buffer : &binding->own;
    binding->is_kept = ds->keeps_outputs && !binding->given && !session->outputs[index].bound.data;
    if (binding->is_kept) {
        OR_FAIL(session, keep_output(ds, binding, &session->manifest->outputs[index], shape, session->err));
        buffer = &binding->kept[binding->latest]->buffer;
    } else if (!binding->given) {
        if (!tn_host_output_memory(session, index)) return 1;
        OR_FAIL(session, tn_device_session_reserve(ds, &binding->own, bytes, 0, session->err));
    }
    *place = binding->place = start_of(*buffer, bytes);
    return 0;
}

static bool reserve_copy(tn_device_session *ds, int copy) {
    if (copy < ds->copy_count) return true;
    tn_memory *copies = realloc(ds->copies, ((size_t)copy + 1) * sizeof *copies);
    if (!copies) return false;
    ds->copies = copies;
    while (ds->copy_count <= copy) copies[ds->copy_count++] = (tn_memory){0};
    return true;
}

static int fetch_copy(tn_session *session, int copy, tn_place from) {
    tn_device_session *ds = session->device;
    if (copy < 0 || copy >= MAX_COPIES) return tn_host_broke_contract(session, "fetched a copy that does not exist");
    if (!reserve_copy(ds, copy) || !tn_memory_reserve(&ds->copies[copy], from.bytes, 0))
        return tn_host_lacks_memory(session, from.bytes);
    OR_FAIL(session, read_later(ds, ds->copies[copy].data, from, session->err));
    return finish(session);
}

/* This is `fetch` for a device whose memory the CPU can address. The program may fetch a tensor that this run never
 * allocated. NULL would mean failure, so the status buffer stands in for it. */
static void *use_in_place(tn_session *session, tn_place from) {
    tn_device_session *ds = session->device;
    session->status = ds->device->driver->wait(ds->queue, session->err);
    if (session->status != TN_OK) return NULL;
    return ds->device->driver->host_address(from.memory ? from : start_of(ds->status, 0));
}

static void *fetch(tn_host *host, int copy, tn_place from) {
    tn_session *session = tn_session_of(host);
    if (session->device->device->driver->host_address) return use_in_place(session, from);
    return fetch_copy(session, copy, from) ? NULL : session->device->copies[copy].data;
}

static int send(tn_host *host, int copy, tn_place to) {
    tn_session *session = tn_session_of(host);
    tn_device_session *ds = session->device;
    if (ds->device->driver->host_address) return 0;
    if (copy < 0 || copy >= ds->copy_count || to.bytes < 0 || to.bytes > ds->copies[copy].bytes)
        return tn_host_broke_contract(session, "sent more than it had fetched");
    OR_FAIL(session, write_place(ds, to, ds->copies[copy].data, session->err));
    return 0;
}

static tn_status place_input(tn_session *session, int index, tn_error *err) {
    tn_device_session *ds = session->device;
    tn_device_binding *binding = &ds->inputs[index];
    const tn_dense *input = &session->inputs[index];
    if (binding->given) {
        ds->input_places[index] = start_of(binding->given->buffer, (int64_t)binding->given->info.bytes);
        return TN_OK;
    }
    int64_t bytes = session->manifest->input_needed[index] ? input->bytes : 0;
    TN_TRY(tn_device_session_reserve(ds, &binding->own, bytes, 0, err));
    ds->input_places[index] = start_of(binding->own, bytes);
    return write_place(ds, ds->input_places[index], input->data, err);
}

/* A run that failed may have left counts behind. */
static tn_status clear_status(tn_device_session *ds, tn_error *err) {
    void *zeros = calloc(1, STATUS_BYTES);
    if (!zeros) return TN_ERROR(err, TN_NO_MEMORY, "out of memory for a session");
    tn_status status = write_place(ds, start_of(ds->status, STATUS_BYTES), zeros, err);
    free(zeros);
    return status;
}

static tn_status prepare(tn_session *session, tn_error *err) {
    tn_device_session *ds = session->device;
    bool shares_tensors = false;
    for (int i = 0; i < session->manifest->input_count; i++) {
        TN_TRY(place_input(session, i, err));
        shares_tensors |= ds->inputs[i].given != NULL;
    }
    for (int i = 0; i < session->manifest->output_count; i++) {
        ds->outputs[i].is_kept = false;
        shares_tensors |= ds->outputs[i].given != NULL;
    }
    if (shares_tensors) TN_TRY(tn_device_synchronize(ds->device, err));
    if (!ds->status_is_clear) TN_TRY(clear_status(ds, err));
    ds->status_is_clear = true;
    return TN_OK;
}

static int run_and_collect(tn_session *session) {
    tn_device_session *ds = session->device;
    OR_FAIL(session, prepare(session, session->err));
    if (session->model->program->run(&session->host)) return 1;
    for (int i = 0; i < session->manifest->output_count; i++) {
        void *data = session->outputs[i].result.data;
        if (data) OR_FAIL(session, read_later(ds, data, ds->outputs[i].place, session->err));
    }
    return finish(session);
}

int tn_device_session_run(tn_session *session) {
    tn_device_session *ds = session->device;
    OR_FAIL(session, tn_devices_check_process(session->err));
    if (!run_and_collect(session)) return 0;
    ds->device->driver->wait(ds->queue, NULL); /* no kernel may write to the caller's tensors after we return */
    ds->status_is_clear = false;
    for (int i = 0; i < session->manifest->output_count; i++) ds->outputs[i].is_kept = false;
    return 1;
}

static bool allocate_tables(tn_device_session *ds, const tn_manifest *manifest) {
    int max_buffers = 0;
    for (int i = 0; i < ds->code->kernel_count; i++)
        if (ds->code->kernels[i].buffer_count > max_buffers) max_buffers = ds->code->kernels[i].buffer_count;
    ds->arguments = tn_new_array(TN_BEFORE_BUFFERS + max_buffers, sizeof(tn_place));
    ds->input_places = tn_new_array(manifest->input_count, sizeof(tn_place));
    ds->inputs = tn_new_array(manifest->input_count, sizeof(tn_device_binding));
    ds->outputs = tn_new_array(manifest->output_count, sizeof(tn_device_binding));
    ds->slots = tn_new_array(manifest->slot_count, sizeof(tn_device_buffer));
    return ds->arguments && ds->input_places && ds->inputs && ds->outputs && ds->slots;
}

tn_status tn_device_session_create(tn_session *session, tn_device *device, tn_error *err) {
    const tn_device_weights *device_weights;
    TN_TRY(tn_devices_check_process(err));
    TN_TRY(tn_device_weights_of(session->model, device, &device_weights, err));
    tn_device_session *ds = session->device = malloc(sizeof *ds);
    if (ds) *ds = (tn_device_session){.device = device, .code = session->model->program->device};
    if (!ds || !allocate_tables(ds, session->manifest))
        return TN_ERROR(err, TN_NO_MEMORY, "out of memory for a session");
    void *queue = NULL;
    TN_TRY(device->driver->new_queue(device->handle, device_weights->program, &queue, err));
    ds->queue = queue;
    TN_TRY(tn_device_allocate(device, session->manifest->arena_bytes, &ds->arena, err));
    TN_TRY(tn_device_allocate(device, STATUS_BYTES, &ds->status, err));
    ds->has_split_weights = device_weights->owner->unsplit != NULL;
    ds->host = (tn_device_host){.weights = tn_weights_handle(device_weights),
                                .arena = ds->arena.memory,
                                .inputs = ds->input_places,
                                .launch = launch,
                                .reserve = reserve,
                                .output = output,
                                .fetch = fetch,
                                .send = send};
    return TN_OK;
}

static void free_bindings(tn_device *device, tn_device_binding *bindings, int count) {
    for (int i = 0; bindings && i < count; i++) {
        tn_device_tensor_hold(&bindings[i].given, NULL);
        for (int j = 0; j < TN_KEPT_OUTPUTS; j++) tn_device_tensor_hold(&bindings[i].kept[j], NULL);
        tn_device_release(device, &bindings[i].own);
    }
    free(bindings);
}

void tn_device_session_free(tn_session *session) {
    tn_device_session *ds = session->device;
    if (!ds) return;
    if (ds->queue && tn_devices_check_process(NULL) == TN_OK) ds->device->driver->free_queue(ds->queue);
    free_bindings(ds->device, ds->inputs, session->manifest->input_count);
    free_bindings(ds->device, ds->outputs, session->manifest->output_count);
    for (int i = 0; ds->slots && i < session->manifest->slot_count; i++) tn_device_release(ds->device, &ds->slots[i]);
    for (int i = 0; i < ds->copy_count; i++) tn_memory_free(&ds->copies[i]);
    tn_device_release(ds->device, &ds->arena);
    tn_device_release(ds->device, &ds->scratch);
    tn_device_release(ds->device, &ds->status);
    free(ds->copies);
    free(ds->slots);
    free(ds->input_places);
    free(ds->arguments);
    free(ds);
}
