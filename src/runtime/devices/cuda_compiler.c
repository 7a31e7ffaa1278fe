/* Finds and loads NVRTC, and compiles CUDA source with it. */
#include "runtime/devices/cuda_compiler.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/devices/cuda_api.h"
#include "runtime/error.h"
#include "runtime/os/platform.h"

enum { OLDEST_MAJOR = 11, MAX_ARCHITECTURES = 128 };

static struct { TN_NVRTC_FUNCTIONS(TN_CUDA_POINTER) } nvrtc;
static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;
static int major, minor; /* NVRTC's version; 0 until it is loaded */

const char *tn_cuda_find_functions(void *library, const char *names, const char *suffix, void *pointers) {
    for (char *to = pointers; *names; names += strlen(names) + 1, to += sizeof(void *)) {
        void *function = dlsym(library, names);
        char older[64];
        snprintf(older, sizeof older, "%.*s", (int)(strlen(names) - strlen(suffix)), names);
        if (!function) function = dlsym(library, older);
        if (!function) return names;
        memcpy(to, &function, sizeof function);
    }
    return NULL;
}

/* Tries versions from the driver's downwards, since a driver cannot load code from a later major version of NVRTC. */
static void *search(int newest_major, char path[TN_PLATFORM_PATH_BYTES]) {
    const char *roots[] = {"", getenv("CUDA_HOME"), getenv("CUDA_PATH"), "/usr/local/cuda", "/opt/cuda"};
    for (int version = newest_major; version >= OLDEST_MAJOR; version--) {
        for (size_t i = 0; i < sizeof roots / sizeof *roots; i++) {
            if (!roots[i]) continue;
            snprintf(path, TN_PLATFORM_PATH_BYTES, "%s%slibnvrtc.so.%d%s", roots[i], *roots[i] ? "/lib64/" : "",
                     version, version == 11 ? ".2" : "");
            void *library = dlopen(path, RTLD_NOW);
            if (library) return library;
        }
    }
    return NULL;
}

/* NVRTC opens its builtins library by bare name, which fails if its folder is not on the loader's path. Loading the
 * library first, by its full path, avoids that. */
static void load_builtins(const char *beside) {
    const char *slash = strrchr(beside, '/');
    if (!slash) return;
    char path[TN_PLATFORM_PATH_BYTES + 64];
    snprintf(path, sizeof path, "%.*s/libnvrtc-builtins.so.%d.%d", (int)(slash - beside), beside, major, minor);
    dlopen(path, RTLD_NOW);
}

static tn_status load(int driver_major, tn_error *err) {
    char found[TN_PLATFORM_PATH_BYTES];
    const char *chosen = getenv("TENON_NVRTC_LIBRARY"), *path = chosen && *chosen ? chosen : found;
    void *library = path == chosen ? dlopen(chosen, RTLD_NOW) : search(driver_major, found);
    if (!library && path == chosen) return TN_ERROR(err, TN_TOOLCHAIN, "%s; correct TENON_NVRTC_LIBRARY", dlerror());
    /* NVIDIA's wheels had the major version in their names until CUDA 13. */
    const char *wheel = driver_major <= OLDEST_MAJOR ? "-cu11" : driver_major == OLDEST_MAJOR + 1 ? "-cu12" : "";
    if (!library)
        return TN_ERROR(err, TN_TOOLCHAIN,
                        "cannot find NVRTC, which compiles CUDA kernels; install the CUDA %d toolkit or pip's "
                        "nvidia-cuda-nvrtc%s, and if need be set TENON_NVRTC_LIBRARY to its libnvrtc.so.%d%s",
                        driver_major, wheel, driver_major, driver_major == OLDEST_MAJOR ? ".2" : "");
    const char *missing = tn_cuda_find_functions(library, TN_NVRTC_FUNCTIONS(TN_CUDA_NAME), "", &nvrtc);
    if (missing) return TN_ERROR(err, TN_TOOLCHAIN, "%s has no %s; use the NVRTC of CUDA 11.4 or later", path, missing);
    nvrtc.nvrtcVersion(&major, &minor);
    load_builtins(path);
    return TN_OK;
}

/* Returns the newest architecture that NVRTC supports and the device can run, or 0 if there is none. */
static int nearest_architecture(int wanted) {
    int known[MAX_ARCHITECTURES], count = 0, nearest = 0;
    if (nvrtc.nvrtcGetNumSupportedArchs(&count) || count > MAX_ARCHITECTURES || nvrtc.nvrtcGetSupportedArchs(known))
        return 0;
    for (int i = 0; i < count; i++)
        if (known[i] <= wanted && known[i] > nearest) nearest = known[i];
    return nearest;
}

static tn_status refuse_source(tn_nvrtc_program program, unsigned code, tn_error *err) {
    size_t size = 0;
    char *log = program && !nvrtc.nvrtcGetProgramLogSize(program, &size) ? calloc(size + 1, 1) : NULL;
    if (log) nvrtc.nvrtcGetProgramLog(program, log);
    for (char *at = log; at && (at = strchr(at, '\n'));) *at = ' ';
    tn_error_format(err, TN_TOOLCHAIN,
                    "NVRTC %d.%d refused the model's kernels (error %u); please report this. Its log: %s", major, minor,
                    code, log ? log : "");
    free(log);
    return TN_TOOLCHAIN;
}

tn_status tn_cuda_compile(const char *source, int architecture, int driver_version, char **image, size_t *size,
                          tn_error *err) {
    pthread_mutex_lock(&loading);
    tn_status status = major ? TN_OK : load(driver_version / 1000, err);
    pthread_mutex_unlock(&loading);
    TN_TRY(status);
    int nearest = nearest_architecture(architecture);
    if (!nearest)
        return TN_ERROR(err, TN_TOOLCHAIN,
                        "NVRTC %d.%d no longer compiles for sm_%d; set TENON_NVRTC_LIBRARY to an older one", major,
                        minor, architecture);
    bool is_cubin = nearest == architecture;
    char target[32];
    snprintf(target, sizeof target, "-arch=%s_%d", is_cubin ? "sm" : "compute", nearest);
    const char *options[] = {target, "--std=c++17", "--fmad=false", "-w"};

    tn_nvrtc_program program = NULL;
    unsigned code = nvrtc.nvrtcCreateProgram(&program, source, "kernels.cu", 0, NULL, NULL);
    if (!code) code = nvrtc.nvrtcCompileProgram(program, sizeof options / sizeof *options, options);
    if (!code) code = (is_cubin ? nvrtc.nvrtcGetCUBINSize : nvrtc.nvrtcGetPTXSize)(program, size);
    *image = code ? NULL : malloc(*size);
    if (*image) code = (is_cubin ? nvrtc.nvrtcGetCUBIN : nvrtc.nvrtcGetPTX)(program, *image);
    if (code) status = refuse_source(program, code, err);
    else if (!*image) status = TN_ERROR(err, TN_NO_MEMORY, "out of memory for a program");
    if (program) nvrtc.nvrtcDestroyProgram(&program);
    return status;
}
