/* Compiles for a server. It is the only file here that needs the compiler. */
#include "remote/build.h"

#include <string.h>

#include "compiler/handle.h"
#include "runtime/error.h"
#include "support/file.h"
#include "targets/common/steps.h"

#define BLANKS " \t\r\n"

typedef struct {
    tn_remote *remote;
    tn_compiler *compiler;
    const char *target;
    int threads, device;
    tn_model **model;
} request;

static const tn_device_info *find_device(tn_ctx *c, const tn_remote_info *server, const char *api, int index) {
    for (int i = 0; i < server->device_count; i++) {
        const tn_remote_device *device = server->devices[i];
        if (strcmp(device->info->api, api) != 0 || (device->info->index >= 0 && device->info->index != index)) continue;
        if (*device->problem) tn_fail(c, TN_UNSUPPORTED, "on the server, %s", device->problem);
        return device->info;
    }
    tn_fail(c, TN_BAD_ARGUMENT, "the server has no %s device %d; `tenon devices --remote` lists them", api, index);
}

/* With the options of the server's CPU, unless the target names one; -mattr then adds to the server's. */
static const char *with_cpu(tn_ctx *c, const char *name, const char *options, const tn_remote_info *server) {
    bool names_cpu = tn_has_option(c, options, "mcpu") || tn_has_option(c, options, "mtriple") ||
                     tn_has_option(c, options, "target");
    if (names_cpu) return tn_format(c, "%s%s", name, options);
    const char *cpu = tn_target_for_machine(c, server->arch, server->features);
    return tn_format(c, "%s%s%s", name, cpu + strcspn(cpu, BLANKS), options);
}

const char *tn_remote_target(tn_ctx *c, tn_remote *remote, const char *target, int index) {
    const tn_remote_info *server = tn_remote_describe(remote);
    const char *text = target ? target + strspn(target, BLANKS) : "cpu";
    const char *options = text + strcspn(text, BLANKS), *name = tn_format(c, "%.*s", (int)(options - text), text);
    const tn_target_kind *kind = tn_find_target_kind(c, text);
    if (kind && !kind->emit)
        tn_fail(c, TN_BAD_ARGUMENT, "a server runs compiled code, and has no interpreter; leave the target out");
    if (kind && kind->api) {
        const tn_device_info *device = find_device(c, server, kind->api, index < 0 ? 0 : index);
        if (kind->options_for_device)
            options = tn_format(c, "%s%s", kind->options_for_device(c, options, device), options);
    }
    return with_cpu(c, name, options, server);
}

static void build(tn_ctx *c, void *argument) {
    const request *r = argument;
    const char *target = tn_remote_target(c, r->remote, r->target, r->device),
               *path = tn_path_join(c, tn_temp_folder(c), "model.tenon");
    tn_error err;
    if (tn_compiler_set_option(r->compiler, "target", target, &err) ||
        tn_compiler_write(r->compiler, path, NULL, &err) ||
        tn_remote_load(r->remote, path, r->threads, r->device, r->model, &err) ||
        tn_pass_on_reads(r->compiler, r->model, &err))
        tn_rethrow(c, &err);
}

tn_status tn_remote_build(tn_remote *remote, tn_compiler *compiler, const char *target, int threads, int device,
                          tn_model **model, tn_error *err) {
    if (model) *model = NULL;
    if (!remote || !compiler || !model) return TN_ERROR(err, TN_BAD_ARGUMENT, "tn_remote_build was given NULL");
    tn_ctx *c = tn_ctx_new();
    if (!c) return TN_ERROR(err, TN_NO_MEMORY, "out of memory");
    tn_status status = tn_try(c, build, &(request){remote, compiler, target, threads, device, model}, err);
    tn_ctx_free(c);
    return status;
}
