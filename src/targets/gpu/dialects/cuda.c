/* How CUDA spells what the printer writes. NVRTC has no headers, so special instructions are inline PTX. */
#include "targets/gpu/dialects/text.h"

#define ASM(instruction, operands) "asm volatile(\"" instruction ";\" " operands ");"
/* An instruction that reads or writes memory, so that other accesses are not moved across it. */
#define ORDERED(instruction, operands) ASM(instruction, operands " : \"memory\"")
#define PURE(instruction, operands) "    asm(\"" instruction ";\" : " operands ");\n    return result;\n"
#define OUT(x) "\"=r\"(" x ")"
#define IN(x) "\"r\"(" x ")"
#define GLOBAL(p) "\"l\"(" p ")"
#define SHARED(p) IN("(uint32_t)__cvta_generic_to_shared(" p ")")
#define OUT2 OUT("a") ", " OUT("b")
#define OUT4 OUT2 ", " OUT("c") ", " OUT("d")
#define IN2 IN("a") ", " IN("b")

#define COPY(bytes, level)                                                                                             \
    TN_MACRO("copy" bytes "_async", "to, from, size",                                                                  \
             ORDERED("cp.async." level ".shared.global [%0], [%1], " bytes ", %2",                                     \
                     ":: " SHARED("to") ", " GLOBAL("from") ", " IN("size")))

#define LDMATRIX(count, suffix, how, words, registers, outputs)                                                        \
    TN_MACRO("load" count "_matrices" suffix, "p, " words,                                                             \
             ORDERED("ldmatrix.sync.aligned.m8n8.x" count how ".shared.b16 {" registers "}, [%" count "]",             \
                     ": " outputs " : " SHARED("p")))
#define LOAD_MATRICES(suffix, how)                                                                                     \
    LDMATRIX("1", suffix, how, "a", "%0", OUT("a")), LDMATRIX("2", suffix, how, "a, b", "%0, %1", OUT2),               \
        LDMATRIX("4", suffix, how, "a, b, c, d", "%0, %1, %2, %3", OUT4)

#define SUMS2(kind) "\"+" kind "\"(d0), \"+" kind "\"(d1)"
#define SUMS4(kind) SUMS2(kind) ", \"+" kind "\"(d2), \"+" kind "\"(d3)"
#define MMA(name, shape, types, parameters, registers, sums, inputs)                                                   \
    TN_MACRO("mma_" shape "_" name, parameters,                                                                        \
             ASM("mma.sync.aligned." shape ".row.col." types " " registers, ": " sums " : " inputs))
/* An instruction that takes four words of A and two of B. */
#define DEEP_MMA(name, shape, types, kind)                                                                             \
    MMA(name, shape, types, "d0, d1, d2, d3, a0, a1, a2, a3, b0, b1",                                                  \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3}", SUMS4(kind),                                 \
        IN("a0") ", " IN("a1") ", " IN("a2") ", " IN("a3") ", " IN("b0") ", " IN("b1"))

#define WORD "    uint32_t result;\n"
#define FLOAT "    float result;\n"
#define PAIR(type) PURE("cvt.rn." type "x2.f32 %0, %2, %1", OUT("result") " : \"f\"(a), \"f\"(b)")
#define HALF(to, from) "    asm(\"cvt.rn.f16.f32 %0, %1;\" : \"=h\"(" to ") : \"f\"(" from "));\n"

static const tn_definition definitions[] = {
    TN_WORD_ACCESSES("global", ""),
    TN_WORD_ACCESSES("shared", ""),
    TN_MACRO("load1_coherent", "p, a", ORDERED("ld.global.cg.u32 %0, [%1]", ": " OUT("a") " : " GLOBAL("p"))),
    TN_MACRO("load2_coherent", "p, a, b", ORDERED("ld.global.cg.v2.u32 {%0, %1}, [%2]", ": " OUT2 " : " GLOBAL("p"))),
    TN_MACRO("load4_coherent", "p, a, b, c, d",
             ORDERED("ld.global.cg.v4.u32 {%0, %1, %2, %3}, [%4]", ": " OUT4 " : " GLOBAL("p"))),
    TN_MACRO("prefetch_line", "p", ASM("prefetch.global.L2 [%0]", ":: " GLOBAL("p"))),
    COPY("4", "ca"),
    COPY("8", "ca"),
    COPY("16", "cg"),
    TN_MACRO("commit_copies", "", ORDERED("cp.async.commit_group", "::")),
    TN_MACRO("wait_for_copies", "pending", ORDERED("cp.async.wait_group %0", ":: \"n\"(pending)")),
    LOAD_MATRICES("", ""),
    LOAD_MATRICES("_transposed", ".trans"),
    MMA("f16", "m16n8k8", "f32.f16.f16.f32", "d0, d1, d2, d3, a0, a1, b0",
        "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3}", SUMS4("f"), IN("a0") ", " IN("a1") ", " IN("b0")),
    MMA("s8", "m8n8k16", "s32.s8.s8.s32", "d0, d1, a, b", "{%0, %1}, {%2}, {%3}, {%0, %1}", SUMS2("r"), IN2),
    DEEP_MMA("f16", "m16n8k16", "f32.f16.f16.f32", "f"),
    DEEP_MMA("bf16", "m16n8k16", "f32.bf16.bf16.f32", "f"),
    DEEP_MMA("tf32", "m16n8k8", "f32.tf32.tf32.f32", "f"),
    DEEP_MMA("s8", "m16n8k32", "s32.s8.s8.s32", "r"),
    TN_MACRO("shuffle_xor", "to, from, mask", "to = __shfl_xor_sync(0xffffffffU, from, mask);"),
    TN_MACRO("add_atomically", "p, old, value", "old = atomicAdd(p, value);"),
    TN_MACRO("device_fence", "", "__threadfence();"),
    /* The next kernel may start only once this one has waited, so at most two are in flight. */
    TN_MACRO("await_previous_kernel", "",
             ORDERED("griddepcontrol.wait", "::") " " ASM("griddepcontrol.launch_dependents", "::")),
    TN_FUNCTION("int32_t", "dot4_i32", "int32_t a, int32_t b, int32_t c",
                "    int32_t result;\n" PURE("dp4a.s32.s32 %0, %1, %2, %3", OUT("result") " : " IN2 ", " IN("c"))),
    TN_FUNCTION("float", "cast_f32_from_float16", "uint16_t a",
                FLOAT PURE("cvt.f32.f16 %0, %1", "\"=f\"(result) : \"h\"(a)")),
    TN_FUNCTION("uint16_t", "cast_float16_from_f32", "float a",
                "    uint16_t bits;\n" HALF("bits", "a") "    return bits;\n"),
    TN_ROUND_PAIR("round_to_half2",
                  "#if __CUDA_ARCH__ >= 800\n" WORD PAIR("f16") "#else\n    uint16_t low, high;\n" HALF("low", "a")
                      HALF("high", "b") "    return low | (uint32_t)high << 16;\n#endif\n"),
    TN_ROUND_PAIR("round_to_bfloat2", WORD PAIR("bf16")),
    TN_FUNCTION("uint32_t", "round_to_tf32", "uint32_t a",
                WORD PURE("cvt.rna.tf32.f32 %0, %1", OUT("result") " : \"f\"(__int_as_float(a))")),
    TN_HALF2_SUB(WORD PURE("sub.f16x2 %0, %1, %2", OUT("result") " : " IN2)),
    TN_HALF2_FMA(WORD PURE("fma.rn.f16x2 %0, %1, %2, %3", OUT("result") " : " IN2 ", " IN("c"))),
    TN_FUNCTION("float", "fast_exp2", "float a", FLOAT PURE("ex2.approx.ftz.f32 %0, %1", "\"=f\"(result) : \"f\"(a)")),
    {0}};

const tn_dialect tn_cuda_dialect = {
    "cuda", "cu",
    "#define INLINE static __device__ __forceinline__\n"
    "#define OUTLINE static __device__ __noinline__\n"
    /* nvcc includes the C library's headers, whose 64-bit types may be spelled another way. */
    "#define int64_t tenon_int64_t\n"
    "#define uint64_t tenon_uint64_t\n" TN_INTEGERS("long long") TN_LIMITS
    "#undef INFINITY\n"
    "#undef NAN\n"
    "#define INFINITY __int_as_float(0x7f800000)\n"
    "#define NAN __int_as_float(0x7fc00000)\n" TN_FAIL("", "int", "    if (atomicCAS(status, 0, check + 1)) return;\n"),
    .float_suffix = "f",
    /* Without the 1, the assembler spills registers in order to fit more groups on a unit. */
    .kernel = "extern \"C\" __global__ void __launch_bounds__($I, 1) $N", .status = "int *status",
    .scratch = "char *scratch", .buffer = "$T *$N", .read_only_buffer = "$T *__restrict__ $N",
    /* With its sizes in memory, a graph's node need not be updated whenever a cache grows. */
    .dims = "const int64_t *__restrict__ dims", .dim_start = "$T $N = dims[$I];", .global = "",
    .shared = "__shared__ __align__(16) $T $N[$I];", .group = "blockIdx.x", .thread = "threadIdx.x",
    .barrier = "__syncthreads();", .stay_rolled = "#pragma unroll 1", .declarable_bytes = 48 << 10,
    .all_shared = "extern __shared__ uint4 all_shared[];", .shared_part = "$T *$N = ($T *)(all_shared + $I);",
    .definitions = definitions};
