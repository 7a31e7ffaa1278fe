/* The CPUs that Tenon generates code for, and their intrinsics. Each table ends with an empty row. */
#ifndef TN_TARGETS_CPU_CPUS_H
#define TN_TARGETS_CPU_CPUS_H

#include "codegen/cpu.h"

/* The rows of one architecture are together, from the most basic to the fastest. */
extern const tn_cpu tn_cpus[];

/* intrinsics.c */
extern const tn_intrinsic tn_sse2_intrinsics[], tn_avx2_intrinsics[], tn_avx512_intrinsics[];
extern const tn_intrinsic tn_avx_vnni_intrinsics[], tn_avx512_vnni_intrinsics[];
extern const tn_intrinsic tn_neon_intrinsics[], tn_dotprod_intrinsics[], tn_armv7_intrinsics[], tn_vfpv4_intrinsics[];

#endif
