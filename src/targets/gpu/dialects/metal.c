/* How the Metal Shading Language spells what the printer writes. */
#include "targets/gpu/dialects/text.h"

#define MATRIX(type, name, first, second)                                                                              \
    "simdgroup_" type "8x8 " name "; " name ".thread_elements()[0] = " first "; " name                                 \
    ".thread_elements()[1] = " second "; "
#define MMA(name, words, a, b)                                                                                         \
    TN_MACRO(name, "d0, d1, " words,                                                                                   \
             a b MATRIX("float", "c", "d0", "d1") "simdgroup_multiply_accumulate(c, a, b, c); d0 = "                   \
                                                  "c.thread_elements()[0]; d1 = c.thread_elements()[1];")
#define HALVES(name) MATRIX("half", name, "as_type<half2>(" name "0).x", "as_type<half2>(" name "0).y")
#define FLOATS(name) MATRIX("float", name, "as_type<float>(" name "0)", "as_type<float>(" name "1)")

static const tn_definition definitions[] = {
    TN_WORD_ACCESSES("global", "device "),
    TN_WORD_ACCESSES("shared", "threadgroup "),
    MMA("mma_simdgroup_f16", "a0, b0", HALVES("a"), HALVES("b")),
    MMA("mma_simdgroup_f32", "a0, a1, b0, b1", FLOATS("a"), FLOATS("b")),
    TN_MACRO("shuffle_xor", "to, from, mask", "to = simd_shuffle_xor(uint(from), ushort(mask));"),
    TN_FUNCTION("float", "cast_f32_from_float16", "uint16_t a", "    return float(as_type<half>(a));\n"),
    TN_FUNCTION("uint16_t", "cast_float16_from_f32", "float a", "    return as_type<ushort>(half(a));\n"),
    TN_ROUND_PAIR("round_to_half2",
                  "    half2 v;\n    v.x = half(a);\n    v.y = half(b);\n    return as_type<uint>(v);\n"),
    TN_HALF2_SUB("    return as_type<uint>(as_type<half2>(a) - as_type<half2>(b));\n"),
    TN_HALF2_FMA("    return as_type<uint>(fma(as_type<half2>(a), as_type<half2>(b), as_type<half2>(c)));\n"),
    TN_FUNCTION("float", "fast_exp2", "float a", "    return exp2(a);\n"),
    {0}};

const tn_dialect tn_metal_dialect = {
    "metal", "metal",
    "#include <metal_stdlib>\n"
    "using namespace metal;\n"
    "#pragma clang fp contract(off)\n"
    "#define INLINE static inline\n"
    "#define OUTLINE static\n" TN_LIMITS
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
    "}\n" TN_FAIL("device ", "atomic_int",
                  "    for (int seen = 0; !atomic_compare_exchange_weak_explicit(status, &seen, check + 1, "
                  "memory_order_relaxed,\n"
                  "                                                              memory_order_relaxed);)\n"
                  "        if (seen) return;\n"),
    .float_suffix = "", .kernel = "kernel void $N", .status = "device atomic_int *status [[buffer(0)]]",
    .scratch = "device char *scratch [[buffer(1)]]", .buffer = "device $T *$N [[buffer($I)]]",
    .dims = "constant int64_t *dims [[buffer($I)]]", .dim_start = "$T $N = dims[$I];",
    .ids = "uint group_id [[threadgroup_position_in_grid]], uint thread_id [[thread_position_in_threadgroup]]",
    .global = "device ",
    /* An array of vectors has the alignment that their loads need. */
    .shared = "threadgroup uint4 $N_vectors[$V]; threadgroup $T *$N = (threadgroup $T *)$N_vectors;",
    .group = "group_id", .thread = "thread_id",
    .barrier = "threadgroup_barrier(mem_flags::mem_threadgroup | mem_flags::mem_device);", .definitions = definitions};
