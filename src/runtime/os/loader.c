/* Loads an artifact's code, which is a shared library, after checking that this processor can run it. */
#include "runtime/reader.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/error.h"
#include "runtime/os/cpu.h"
#include "runtime/os/disk.h"
#include "runtime/os/fork.h"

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

/* Writes the code to fd, loads it through `path`, and closes fd. Forks are delayed meanwhile, because a child that is
 * forked during a dlopen or a dlclose can never load a library again. */
static tn_status load_through(int fd, const char *path, tn_memory code, const char *label, void **library,
                              tn_error *err) {
    int error = fd < 0 ? errno : tn_write_all(fd, code.data, (size_t)code.bytes);
    if (!error) {
        tn_delay_forks();
        *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
        tn_allow_forks();
    }
    if (fd >= 0) close(fd);
    if (*library) return TN_OK;
    if (error == ENOMEM) return TN_ERROR(err, TN_NO_MEMORY, "out of memory for the code in %s", label);
    if (error)
        return TN_ERROR(err, TN_BAD_FILE, "to load %s, its code must be written in \"%.500s\": %s%s", label,
                        tn_temp_root(), strerror(error), tn_advice_for_temp(error));
    return TN_ERROR(err, TN_UNSUPPORTED,
                    "the system cannot load the code in %s: %s; if it was made on another system, compile the model "
                    "again on this one",
                    label, dlerror());
}

/* Tries an in-memory file first, and falls back to a temporary file on systems that cannot load code from one. */
static tn_status load_code(tn_memory code, const char *label, void **library, tn_error *err) {
    char path[TN_PLATFORM_PATH_BYTES];
    int fd = tn_platform_memory_file(path);
    if (fd >= 0 && load_through(fd, path, code, label, library, NULL) == TN_OK) return TN_OK;
    snprintf(path, sizeof path, "%s/" TN_TEMPORARY_PREFIX "code-XXXXXX", tn_temp_root());
    fd = mkostemp(path, O_CLOEXEC);
    tn_status status = load_through(fd, path, code, label, library, err);
    if (fd >= 0) unlink(path);
    return status;
}

tn_status tn_library_load(const tn_contents *contents, const char *label, void **library, const tn_program **program,
                          tn_error *err) {
    *library = NULL;
    TN_TRY(tn_check_processor(&contents->manifest, label, err));
    TN_TRY(load_code(contents->code, label, library, err));
    *program = dlsym(*library, "tenon_program");
    if (*program) return TN_OK;
    return TN_ERROR(err, TN_BAD_MODEL, "the code in %s exports no tenon_program; compile the model again", label);
}

void tn_library_unload(void *library) {
    if (!library) return;
    tn_delay_forks();
    dlclose(library);
    tn_allow_forks();
}
