#include "codegen/cpus.h"

/* x86's minimum and maximum give their second operand if either is NaN, which is just what TN_MIN and TN_MAX mean. */
static const tn_intrinsic sse2[] = {
    {TN_MIN, TN_F32, 4, "_mm_min_ps(a, b)"},
    {TN_MAX, TN_F32, 4, "_mm_max_ps(a, b)"},
    {TN_SQRT, TN_F32, 4, "_mm_sqrt_ps(a)"},
    {0},
};

#define AVX2_MASK "_mm256_cmpgt_epi32(_mm256_set1_epi32((int)count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))"
static const tn_intrinsic avx2[] = {
    {TN_FMA, TN_F32, 8, "_mm256_fmadd_ps(a, b, c)"},
    {TN_FMA, TN_F64, 4, "_mm256_fmadd_pd(a, b, c)"},
    {TN_MIN, TN_F32, 8, "_mm256_min_ps(a, b)"},
    {TN_MAX, TN_F32, 8, "_mm256_max_ps(a, b)"},
    {TN_SQRT, TN_F32, 8, "_mm256_sqrt_ps(a)"},
    {TN_FLOOR, TN_F32, 8, "_mm256_floor_ps(a)"},
    {TN_CEIL, TN_F32, 8, "_mm256_ceil_ps(a)"},
    {TN_ROUND, TN_F32, 8, "_mm256_round_ps(a, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC)"},
    {TN_LOAD, TN_F32, 8, "_mm256_maskload_ps(p, " AVX2_MASK ")"},
    {TN_STORE_SOME, TN_F32, 8, "_mm256_maskstore_ps(p, " AVX2_MASK ", a)"},
    {0},
};

#define AVX512_MASK "(__mmask16)((1U << count) - 1)"
static const tn_intrinsic avx512[] = {
    {TN_FMA, TN_F32, 16, "_mm512_fmadd_ps(a, b, c)"},
    {TN_FMA, TN_F64, 8, "_mm512_fmadd_pd(a, b, c)"},
    {TN_MIN, TN_F32, 16, "_mm512_min_ps(a, b)"},
    {TN_MAX, TN_F32, 16, "_mm512_max_ps(a, b)"},
    {TN_SQRT, TN_F32, 16, "_mm512_sqrt_ps(a)"},
    {TN_FLOOR, TN_F32, 16, "_mm512_roundscale_ps(a, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)"},
    {TN_CEIL, TN_F32, 16, "_mm512_roundscale_ps(a, _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC)"},
    {TN_ROUND, TN_F32, 16, "_mm512_roundscale_ps(a, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC)"},
    {TN_LOAD, TN_F32, 16, "_mm512_maskz_loadu_ps(" AVX512_MASK ", p)"},
    {TN_STORE_SOME, TN_F32, 16, "_mm512_mask_storeu_ps(p, " AVX512_MASK ", a)"},
    {0},
};

static const tn_intrinsic neon[] = {
    {TN_FMA, TN_F32, 4, "vfmaq_f32(c, a, b)"},
    {TN_FMA, TN_F64, 2, "vfmaq_f64(c, a, b)"},
    {TN_MINIMUM, TN_F32, 4, "vminq_f32(a, b)"},
    {TN_MAXIMUM, TN_F32, 4, "vmaxq_f32(a, b)"},
    {TN_SQRT, TN_F32, 4, "vsqrtq_f32(a)"},
    {TN_FLOOR, TN_F32, 4, "vrndmq_f32(a)"},
    {TN_CEIL, TN_F32, 4, "vrndpq_f32(a)"},
    {TN_ROUND, TN_F32, 4, "vrndnq_f32(a)"},
    {0},
};

const tn_cpu tn_cpus[] = {
    {.name = "x86-64",
     .aliases = "x86-64-v2 sse2 core2 nehalem westmere sandybridge ivybridge",
     .arch = "x86_64",
     .features = "sse2",
     .vector_bytes = 16,
     .registers = 16,
     .l2_bytes = 256 << 10,
     .flags = {"-march=x86-64"},
     .header = "emmintrin.h",
     .intrinsics = {sse2}},
    {.name = "x86-64-v3",
     .aliases = "avx2 core-avx2 haswell broadwell skylake alderlake znver1 znver2 znver3",
     .arch = "x86_64",
     .features = "avx2,fma",
     .vector_bytes = 32,
     .registers = 16,
     .l2_bytes = 512 << 10,
     .has_fma = true,
     .flags = {"-march=x86-64", "-mavx2", "-mfma", "-mtune=haswell"},
     .header = "immintrin.h",
     .intrinsics = {avx2}},
    {.name = "x86-64-v4",
     .aliases =
         "avx512 skylake-avx512 cascadelake icelake-client icelake-server tigerlake sapphirerapids znver4 znver5",
     .arch = "x86_64",
     .features = "avx2,fma,avx512f,avx512vl,avx512bw,avx512dq",
     .vector_bytes = 64,
     .registers = 32,
     .l2_bytes = 1 << 20,
     .has_fma = true,
     .flags = {"-march=x86-64", "-mfma", "-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq",
               "-mprefer-vector-width=512"},
     .header = "immintrin.h",
     .intrinsics = {avx512}},
    {.name = "armv8-a",
     .aliases =
         "neon cortex-a53 cortex-a55 cortex-a57 cortex-a72 cortex-a73 cortex-a76 cortex-a78 neoverse-n1 neoverse-v1",
     .arch = "aarch64",
     .features = "neon",
     .vector_bytes = 16,
     .registers = 32,
     .l2_bytes = 256 << 10,
     .has_fma = true,
     .flags = {"-march=armv8-a"},
     .header = "arm_neon.h",
     .intrinsics = {neon}},
    {0},
};

const char *tn_find_intrinsic(const tn_cpu *cpu, tn_opcode op, tn_dtype dtype, int lanes) {
    for (const tn_intrinsic *const *table = cpu->intrinsics; *table; table++)
        for (const tn_intrinsic *row = *table; row->text; row++)
            if (row->op == op && row->dtype == dtype && row->lanes == lanes) return row->text;
    return NULL;
}
