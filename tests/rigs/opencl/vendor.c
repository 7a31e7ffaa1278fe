/* Preloaded before an OpenCL library, this makes its device pass for a vendor's GPU, whose subgroups subgroups.cl
 * emulates. RIG_VENDOR is the vendor's number, RIG_NAME the device's name, and RIG_LARGEST_BUFFER its limit on one
 * buffer. Intel's has cl_intel_subgroups and matrix instructions, and any other has cl_khr_subgroup_shuffle. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../stand_in.h"
#include "runtime/devices/opencl_api.h"

enum { INTEL = 0x8086, AMD = 0x1002, INVALID_BUFFER_SIZE = -61 };

#define DECLARE(result, name, ...) __attribute__((visibility("default"))) result cl##name(__VA_ARGS__);
TN_OPENCL_FUNCTIONS(DECLARE)
__attribute__((visibility("default"))) tn_cl_subgroup_query clGetKernelSubGroupInfo;
#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static long vendor(void) { return rig_setting("RIG_VENDOR", INTEL); }
static size_t subgroup_size(void) { return (size_t)rig_setting("RIG_SUBGROUP", vendor() == AMD ? 32 : 16); }
static cl_ulong largest_buffer(void) { return (cl_ulong)rig_setting("RIG_LARGEST_BUFFER", 1L << 27); }

static cl_int answer(const void *fact, size_t bytes, size_t size, void *value, size_t *size_needed) {
    if (size_needed) *size_needed = bytes;
    if (value && size < bytes) rig_fail("an answer of %zu bytes does not fit", bytes);
    if (value) memcpy(value, fact, bytes);
    return CL_SUCCESS;
}

cl_int clGetDeviceInfo(cl_device_id device, cl_uint what, size_t size, void *value, size_t *size_needed) {
    const char *text = NULL;
    switch (what) {
    case CL_DEVICE_TYPE: return answer(&(cl_ulong){CL_DEVICE_TYPE_GPU}, 8, size, value, size_needed);
    case CL_DEVICE_VENDOR_ID: return answer(&(cl_uint){(cl_uint)vendor()}, 4, size, value, size_needed);
    case CL_DEVICE_MAX_COMPUTE_UNITS: return answer(&(cl_uint){32}, 4, size, value, size_needed);
    case CL_DEVICE_MAX_MEM_ALLOC_SIZE: return answer(&(cl_ulong){largest_buffer()}, 8, size, value, size_needed);
    case CL_DEVICE_LOCAL_MEM_TYPE: return answer(&(cl_uint){1}, 4, size, value, size_needed);
    case CL_DEVICE_SUB_GROUP_SIZES_INTEL:
        return answer((size_t[]){16, 32}, 2 * sizeof(size_t), size, value, size_needed);
    case CL_DEVICE_NAME: text = getenv("RIG_NAME") ?: "stand-in"; break;
    case CL_DEVICE_VERSION: text = "OpenCL 3.0"; break;
    case CL_DEVICE_EXTENSIONS:
        text = vendor() == INTEL
                   ? "cl_intel_subgroups_short cl_intel_subgroups cl_intel_subgroup_matrix_multiply_accumulate"
                   : "cl_khr_subgroups cl_khr_subgroup_shuffle";
        break;
    default: return REAL(clGetDeviceInfo)(device, what, size, value, size_needed);
    }
    return answer(text, strlen(text) + 1, size, value, size_needed);
}

cl_int clGetKernelSubGroupInfo(cl_kernel kernel, cl_device_id device, cl_uint what, size_t given_size,
                               const void *given, size_t size, void *value, size_t *size_needed) {
    if (!kernel || !device || what != CL_KERNEL_MAX_SUB_GROUP_SIZE_FOR_NDRANGE || given_size != sizeof(size_t) ||
        !given)
        rig_fail("only the size of a subgroup is implemented");
    return answer(&(size_t){subgroup_size()}, sizeof(size_t), size, value, size_needed);
}

cl_mem clCreateBuffer(cl_context context, cl_ulong flags, size_t bytes, void *host, cl_int *code) {
    if (bytes <= largest_buffer()) return REAL(clCreateBuffer)(context, flags, bytes, host, code);
    return *code = INVALID_BUFFER_SIZE, NULL;
}

/* Each kernel gets the local memory that the emulation exchanges through. */
cl_program clCreateProgramWithSource(cl_context context, cl_uint count, const char **sources, const size_t *lengths,
                                     cl_int *code) {
    char *edited = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&edited, &size);
    if (!out || count != 1 || lengths) rig_fail("only one string is implemented");
    fprintf(out, "#define RIG_SUBGROUP %zu\n#include \"%s\"\n", subgroup_size(), RIG_SUBGROUPS_FILE);
    const char *at = *sources;
    for (const char *kernel; (kernel = strstr(at, "reqd_work_group_size("));) {
        const char *body = strstr(kernel, ") {\n") + 3;
        fprintf(out, "%.*s RIG_LANES(%ld);", (int)(body - at), at, strtol(strchr(kernel, '(') + 1, NULL, 10));
        at = body;
    }
    fputs(at, out);
    fclose(out);
    cl_program program = REAL(clCreateProgramWithSource)(context, 1, (const char **)&edited, NULL, code);
    free(edited);
    return program;
}

/* The real device may not have the later language that subgroups need. */
cl_int clBuildProgram(cl_program program, cl_uint count, const cl_device_id *devices, const char *options,
                      void *callback, void *user) {
    char plain[256];
    const char *language = strstr(options, "-cl-std=CL3.0");
    rig_log("options %s", options);
    snprintf(plain, sizeof plain, "%.*s", language ? (int)(language - options) : (int)strlen(options), options);
    return REAL(clBuildProgram)(program, count, devices, plain, callback, user);
}
