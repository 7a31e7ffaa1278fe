/* How OpenCL C spells what the printer writes. Where the preprocessor can tell what a device has, it chooses, so that
 * one artifact serves any device. */
#include "targets/gpu/dialects/text.h"

/* Converts `word` from and to two floats. These conversions need no extension. */
#define WIDE(word) "vload_half2(0, (const half *)&" word ")"
#define NARROW(floats) "    uint32_t word;\n    vstore_half2_rte(" floats ", 0, (half *)&word);\n    return word;\n"
#define HALF2(native, floats) "#ifdef cl_khr_fp16\n    return as_uint(" native ");\n#else\n" NARROW(floats) "#endif\n"

#define INTEL_MMA(name, type, instruction)                                                                             \
    TN_MACRO(name, "d0, d1, d2, d3, d4, d5, d6, d7, a0, a1, a2, a3, b0, b1, b2, b3, b4, b5, b6, b7",                   \
             type " d = intel_sub_group_" instruction "(as_short8((uint4)(a0, a1, a2, a3)), "                          \
                  "as_int8((uint8)(b0, b1, b2, b3, b4, b5, b6, b7)), (" type ")(d0, d1, d2, d3, d4, d5, d6, d7)); "    \
                  "d0 = d.s0; d1 = d.s1; d2 = d.s2; d3 = d.s3; d4 = d.s4; d5 = d.s5; d6 = d.s6; d7 = d.s7;")

static const tn_definition definitions[] = {
    TN_WORD_ACCESSES("global", "__global "),
    TN_WORD_ACCESSES("shared", "__local "),
    /* Without FP_FAST_FMAF, fma() may be emulated at great cost. A contraction is fused only where that is fast. */
    TN_FUNCTION("float", "fma_f32", "float a, float b, float c",
                "#ifdef FP_FAST_FMAF\n    return fma(a, b, c);\n#else\n"
                "#pragma OPENCL FP_CONTRACT ON\n    return a * b + c;\n#endif\n"),
    TN_FUNCTION("int32_t", "dot4_i32", "int32_t a, int32_t b, int32_t c",
                "#if defined cl_khr_integer_dot_product && defined __opencl_c_integer_dot_product_input_4x8bit_packed\n"
                "    int32_t sum = dot_4x8packed_ss_int(as_uint(a), as_uint(b));\n"
                /* For SPIR, clang claims every extension that it knows. */
                "#elif defined cl_arm_integer_dot_product_int8 && !defined __SPIR__\n"
                "    int32_t sum = arm_dot(as_char4(a), as_char4(b));\n"
                "#else\n"
                "    int4 terms = convert_int4(as_char4(a)) * convert_int4(as_char4(b));\n"
                "    int32_t sum = terms.x + terms.y + terms.z + terms.w;\n"
                "#endif\n"
                "    return as_int(as_uint(sum) + as_uint(c));\n"),
    TN_FUNCTION("float", "cast_f32_from_float16", "uint16_t a", "    return vload_half(0, (const half *)&a);\n"),
    TN_FUNCTION("uint16_t", "cast_float16_from_f32", "float a",
                "    uint16_t bits;\n    vstore_half_rte(a, 0, (half *)&bits);\n    return bits;\n"),
    TN_ROUND_PAIR("round_to_half2", NARROW("(float2)(a, b)")),
    TN_HALF2_SUB(HALF2("as_half2(a) - as_half2(b)", WIDE("a") " - " WIDE("b"))),
    TN_HALF2_FMA("#pragma OPENCL FP_CONTRACT ON\n" HALF2("as_half2(a) * as_half2(b) + as_half2(c)",
                                                         WIDE("a") " * " WIDE("b") " + " WIDE("c"))),
    TN_FUNCTION("float", "fast_exp2", "float a", "    return exp2(a);\n"),
    TN_MACRO("shuffle_xor_khr", "to, from, mask", "to = sub_group_shuffle_xor(from, mask);"),
    TN_MACRO("shuffle_xor_intel", "to, from, mask", "to = intel_sub_group_shuffle_xor(from, mask);"),
    INTEL_MMA("mma_intel_f16", "float8", "f16_f16_matrix_mad_k16"),
    INTEL_MMA("mma_intel_bf16", "float8", "bf16_bf16_matrix_mad_k16"),
    INTEL_MMA("mma_intel_s8", "int8", "i8_i8_matrix_mad_k32"),
    {0}};

#define EXTENSION(name) "#ifdef " name "\n#pragma OPENCL EXTENSION " name " : enable\n#endif\n"

const tn_dialect tn_opencl_dialect = {
    "opencl", "cl",
    "#pragma OPENCL FP_CONTRACT OFF\n" EXTENSION("cl_khr_fp64") EXTENSION("cl_khr_fp16") EXTENSION("cl_khr_subgroups")
        EXTENSION("cl_arm_integer_dot_product_int8") "#define INLINE static inline\n"
                                                     "#define OUTLINE static\n" TN_INTEGERS("long") TN_LIMITS TN_FAIL(
                                                         "__global ", "int",
                                                         "    if (atomic_cmpxchg(status, 0, check + 1)) return;\n"),
    .float_suffix = "", .kernel = "__kernel __attribute__((reqd_work_group_size($I, 1, 1))) void $N",
    .status = "__global int *status", .scratch = "__global char *scratch",
    .buffer = "__global char *$N_memory, long $N_offset",
    .buffer_start = "__global $T *$N = (__global $T *)($N_memory + $N_offset);", .dim = "long $N",
    .global = "__global ", .shared = "__local $T $N[$I] __attribute__((aligned(16)));", .group = "get_group_id(0)",
    .thread = "get_local_id(0)", .barrier = "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);",
    /* OpenCL does not say which work-items make a subgroup, so they are numbered by their subgroups. */
    .subgroup_thread = "get_sub_group_id() * get_max_sub_group_size() + get_sub_group_local_id()",
    .subgroup_attribute = "__attribute__((intel_reqd_sub_group_size($I)))", .definitions = definitions};
