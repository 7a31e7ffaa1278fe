/* How each GPU language spells what the printer writes. */
#include "targets/gpu/gpus.h"

#define INTEGERS(longest)                                                                                              \
    "typedef signed char int8_t;\n"                                                                                    \
    "typedef unsigned char uint8_t;\n"                                                                                 \
    "typedef short int16_t;\n"                                                                                         \
    "typedef unsigned short uint16_t;\n"                                                                               \
    "typedef int int32_t;\n"                                                                                           \
    "typedef unsigned uint32_t;\n"                                                                                     \
    "typedef " longest " int64_t;\n"                                                                                   \
    "typedef unsigned " longest " uint64_t;\n"

#define LIMITS                                                                                                         \
    "#undef INT64_MIN\n"                                                                                               \
    "#undef UINT64_C\n"                                                                                                \
    "#define INT64_MIN (-9223372036854775807L - 1)\n"                                                                  \
    "#define UINT64_C(digits) digits##UL\n"

/* The status is a tn_device_status. `claim` is true for the first thread to get there. */
#define FAIL(space, word, claim)                                                                                       \
    "OUTLINE void fail(" space word " *status, int check, int64_t detail0, int64_t detail1) {\n" claim "    ((" space  \
    "int64_t *)status)[1] = detail0;\n"                                                                                \
    "    ((" space "int64_t *)status)[2] = detail1;\n"                                                                 \
    "}\n"

const tn_dialect tn_opencl_dialect = {
    "opencl",
    "cl",
    "#pragma OPENCL FP_CONTRACT OFF\n"
    "#ifdef cl_khr_fp64\n"
    "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n"
    "#endif\n"
    "#define INLINE static inline\n"
    "#define OUTLINE static\n" INTEGERS("long")
        LIMITS FAIL("__global ", "int", "    if (atomic_cmpxchg(status, 0, check + 1)) return;\n"),
    .float_suffix = "",
    .kernel = "__kernel __attribute__((reqd_work_group_size($I, 1, 1))) void $N",
    .status = "__global int *status",
    .scratch = "__global char *scratch",
    .buffer = "__global char *$N_memory, long $N_offset",
    .buffer_start = "__global $T *$N = (__global $T *)($N_memory + $N_offset);",
    .dim = "long $N",
    .global = "__global ",
    .shared = "__local $T $N[$I] __attribute__((aligned(16)));",
    .group = "get_group_id(0)",
    .thread = "get_local_id(0)",
    .barrier = "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);"};

const tn_dialect tn_cuda_dialect = {
    "cuda", "cu",
    "#define INLINE static __device__ __forceinline__\n"
    "#define OUTLINE static __device__ __noinline__\n"
    /* nvcc includes the C library's headers, whose 64-bit types may be spelled another way. */
    "#define int64_t tenon_int64_t\n"
    "#define uint64_t tenon_uint64_t\n" INTEGERS("long long") LIMITS
    "#undef INFINITY\n"
    "#undef NAN\n"
    "#define INFINITY __int_as_float(0x7f800000)\n"
    "#define NAN __int_as_float(0x7fc00000)\n"
    "#ifdef __CUDA_ARCH__\n"
    "INLINE float widen_half(uint16_t a) { float f; asm(\"cvt.f32.f16 %0, %1;\" : \"=f\"(f) : \"h\"(a)); return f; }\n"
    "INLINE uint16_t narrow_to_half(float a) {\n"
    "    uint16_t h;\n"
    "    asm(\"cvt.rn.f16.f32 %0, %1;\" : \"=h\"(h) : \"f\"(a));\n"
    "    return h;\n"
    "}\n"
    "INLINE void mma(float &d0, float &d1, float &d2, float &d3, uint32_t a0, uint32_t a1, uint32_t b0) {\n"
    "    asm volatile(\"mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, "
    "{%0,%1,%2,%3};\"\n"
    "        : \"+f\"(d0), \"+f\"(d1), \"+f\"(d2), \"+f\"(d3) : \"r\"(a0), \"r\"(a1), \"r\"(b0));\n"
    "}\n"
    "#endif\n" FAIL("", "int", "    if (atomicCAS(status, 0, check + 1)) return;\n"),
    .float_suffix = "f",
    /* Without the 1, the assembler spills registers in order to fit more groups on a unit. */
    .kernel = "extern \"C\" __global__ void __launch_bounds__($I, 1) $N", .status = "int *status",
    .scratch = "char *scratch", .buffer = "$T *$N", .read_only_buffer = "$T *__restrict__ $N",
    .widen_half = "widen_half(a)", .narrow_to_half = "narrow_to_half(a)", .dim = "int64_t $N", .global = "",
    .shared = "__shared__ __align__(16) $T $N[$I];", .group = "blockIdx.x", .thread = "threadIdx.x",
    .barrier = "__syncthreads();", .stay_rolled = "#pragma unroll 1"};

const tn_dialect tn_metal_dialect = {
    "metal",
    "metal",
    "#include <metal_stdlib>\n"
    "using namespace metal;\n"
    "#pragma clang fp contract(off)\n"
    "#define INLINE static inline\n"
    "#define OUTLINE static\n" LIMITS
    /* Metal lacks these two. Dividing by what was really added to 1 undoes the rounding of that sum. */
    "#define log1p tenon_log1p\n"
    "#define expm1 tenon_expm1\n"
    "INLINE float log1p(float x) {\n"
    "    float u = 1.0f + x;\n"
    "    return u == 1.0f || u == INFINITY ? x : log(u) * (x / (u - 1.0f));\n"
    "}\n"
    "INLINE float expm1(float x) {\n"
    "    float u = exp(x);\n"
    "    return u == 1.0f ? x : x < -1.0f || x > 1.0f ? u - 1.0f : (u - 1.0f) * (x / log(u));\n"
    "}\n" FAIL("device ", "atomic_int",
               "    for (int seen = 0; !atomic_compare_exchange_weak_explicit(status, &seen, check + 1, "
               "memory_order_relaxed,\n"
               "                                                              memory_order_relaxed);)\n"
               "        if (seen) return;\n"),
    .float_suffix = "",
    .widen_half = "float(as_type<half>(a))",
    .narrow_to_half = "as_type<ushort>(half(a))",
    .kernel = "kernel void $N",
    .status = "device atomic_int *status [[buffer(0)]]",
    .scratch = "device char *scratch [[buffer(1)]]",
    .buffer = "device $T *$N [[buffer($I)]]",
    .dims = "constant int64_t *dims [[buffer($I)]]",
    .dim_start = "int64_t $N = dims[$I];",
    .ids = "uint group_id [[threadgroup_position_in_grid]], uint thread_id [[thread_position_in_threadgroup]]",
    .global = "device ",
    .shared = "threadgroup $T $N[$I];",
    .group = "group_id",
    .thread = "thread_id",
    .barrier = "threadgroup_barrier(mem_flags::mem_threadgroup | mem_flags::mem_device);"};
