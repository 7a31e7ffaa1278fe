/* A stand-in for NVRTC, which logs its options and passes the source on. With RIG_COMPILE_ERROR=1 it refuses it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../stand_in.h"
#include "image.h"
#include "runtime/devices/cuda_api.h"

TN_NVRTC_FUNCTIONS(RIG_EXPORT)

enum { COMPILATION_FAILED = 6 };

static const int known[] = {75, 80, 86, 89, 90, 100, 120};
static const char complaint[] = "kernels.cu(1): error: the stand-in was told to refuse this\n";

/* A program is its image. */
static size_t image_size(tn_nvrtc_program program) { return strlen((const char *)program) + 1; }

unsigned nvrtcVersion(int *major, int *minor) { return *major = 13, *minor = 0, 0; }
unsigned nvrtcGetNumSupportedArchs(int *count) { return *count = sizeof known / sizeof *known, 0; }
unsigned nvrtcGetSupportedArchs(int *architectures) { return memcpy(architectures, known, sizeof known), 0; }

unsigned nvrtcCreateProgram(tn_nvrtc_program *program, const char *source, const char *name, int header_count,
                            const char *const *headers, const char *const *header_names) {
    if (header_count || headers || header_names) rig_fail("%s may have no headers", name);
    size_t size = sizeof RIG_IMAGE_MARK + strlen(source);
    *program = rig_new(size);
    return snprintf((char *)*program, size, RIG_IMAGE_MARK "%s", source), 0;
}

unsigned nvrtcDestroyProgram(tn_nvrtc_program *program) { return free(*program), *program = NULL, 0; }

unsigned nvrtcCompileProgram(tn_nvrtc_program program, int option_count, const char *const *options) {
    if (!program) rig_fail("compiling no program");
    for (int i = 0; i < option_count; i++) rig_log("option %s", options[i]);
    return rig_setting("RIG_COMPILE_ERROR", 0) ? COMPILATION_FAILED : 0;
}

unsigned nvrtcGetProgramLogSize(tn_nvrtc_program program, size_t *size) { return *size = sizeof complaint, !program; }
unsigned nvrtcGetProgramLog(tn_nvrtc_program program, char *log) {
    return memcpy(log, complaint, sizeof complaint), !program;
}

unsigned nvrtcGetCUBINSize(tn_nvrtc_program program, size_t *size) { return *size = image_size(program), 0; }
unsigned nvrtcGetPTXSize(tn_nvrtc_program program, size_t *size) { return *size = image_size(program), 0; }

unsigned nvrtcGetCUBIN(tn_nvrtc_program program, char *cubin) {
    rig_log("make cubin");
    return memcpy(cubin, program, image_size(program)), 0;
}

unsigned nvrtcGetPTX(tn_nvrtc_program program, char *ptx) {
    rig_log("make ptx");
    return memcpy(ptx, program, image_size(program)), 0;
}
