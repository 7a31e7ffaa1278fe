#include "runtime/loader.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/cpu.h"
#include "runtime/error.h"
#include "runtime/platform.h"

tn_status tn_check_processor(const tn_manifest *manifest, const char *label, tn_error *err) {
    if (strcmp(manifest->arch, tn_cpu_arch()) != 0)
        return TN_ERROR(err, TN_UNSUPPORTED,
                        "%s was compiled for %.50s (target \"%.200s\"), but this machine is %s; run it on such a "
                        "machine, or compile the model again for this one",
                        label, manifest->arch, manifest->target, tn_cpu_arch());
    char missing[256] = "";
    for (const char *at = manifest->features; *at; at += *at == ',') {
        size_t length = strcspn(at, ","), used = strlen(missing);
        char feature[32];
        snprintf(feature, sizeof feature, "%.*s", (int)length, at);
        if (!tn_cpu_has(feature)) snprintf(missing + used, sizeof missing - used, "%s%s", used ? ", " : "", feature);
        at += length;
    }
    if (!*missing) return TN_OK;
    return TN_ERROR(err, TN_UNSUPPORTED,
                    "%s needs CPU features that this machine lacks: %s (target \"%.200s\"); compile the model again on "
                    "this machine, or with an -mcpu that it can run",
                    label, missing, manifest->target);
}

/* Closes fd. On failure, returns NULL and says why. */
static void *load_through(int fd, const char *path, tn_region code, const char **why) {
    int64_t done = 0;
    while (done < code.bytes) {
        ssize_t written = write(fd, code.data + done, (size_t)(code.bytes - done));
        if (written > 0) done += written;
        else if (written == 0 || errno != EINTR) break;
    }
    void *library = done == code.bytes ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
    if (!library) *why = done == code.bytes ? dlerror() : strerror(errno);
    close(fd);
    return library;
}

/* For systems that cannot run code from a file in memory. */
static void *load_through_temp_file(tn_region code, const char **why) {
    const char *folder = getenv("TMPDIR");
    char path[TN_PLATFORM_PATH_BYTES];
    snprintf(path, sizeof path, "%s/tenon-model-XXXXXX", folder && *folder ? folder : "/tmp");
    int fd = mkostemp(path, O_CLOEXEC);
    if (fd < 0) {
        *why = "no temporary file could be made; set TMPDIR to a folder that you can write to";
        return NULL;
    }
    void *library = load_through(fd, path, code, why);
    unlink(path);
    return library;
}

tn_status tn_library_load(const tn_contents *contents, const char *label, void **library, const tn_program **program,
                          tn_error *err) {
    TN_TRY(tn_check_processor(&contents->manifest, label, err));
    const char *why = "";
    char path[TN_PLATFORM_PATH_BYTES];
    int fd = tn_platform_memory_file(path);
    *library = fd < 0 ? NULL : load_through(fd, path, contents->code, &why);
    if (!*library) *library = load_through_temp_file(contents->code, &why);
    if (!*library)
        return TN_ERROR(err, TN_UNSUPPORTED,
                        "the system cannot load the code in %s: %s; if it was made on another system, compile the "
                        "model again on this one",
                        label, why);
    *program = dlsym(*library, "tenon_program");
    if (*program) return TN_OK;
    return TN_ERROR(err, TN_BAD_MODEL, "the code in %s exports no tenon_program; compile the model again", label);
}

void tn_library_unload(void *library) {
    if (library) dlclose(library);
}
