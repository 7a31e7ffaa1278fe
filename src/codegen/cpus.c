#include "codegen/cpus.h"

#include <stddef.h>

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
     .intrinsics = tn_sse2_intrinsics},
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
     .intrinsics = tn_avx2_intrinsics},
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
     .intrinsics = tn_avx512_intrinsics},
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
     .intrinsics = tn_neon_intrinsics},
    {0},
};

const char *tn_find_intrinsic(const tn_cpu *cpu, tn_intrinsic wanted) {
    for (const tn_intrinsic *row = cpu ? cpu->intrinsics : NULL; row && row->text; row++)
        if (row->op == wanted.op && row->dtype == wanted.dtype && row->lanes == wanted.lanes &&
            (row->op != TN_CAST || row->from == wanted.from))
            return row->text;
    return NULL;
}
