/* What NVRTC gives a kernel that includes no header, as far as generated code uses it, for g++. */
#ifndef RIG_CUDA_BUILTINS_H
#define RIG_CUDA_BUILTINS_H

#include "ptx.h"

/* NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names */
#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(threads, groups)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __syncthreads() rig_barrier(__LINE__)
#define __threadfence()
#define __shfl_xor_sync(lanes, value, mask) rig_shuffle_xor(__LINE__, value, mask)
#define __cvta_generic_to_shared(p) ((long)(p) - (long)rig_dynamic_shared)

struct rig_index {
    unsigned x;
};
#define blockIdx (rig_index{rig_group})
#define threadIdx (rig_index{rig_thread})

inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
/* NOLINTEND(bugprone-reserved-identifier) */

inline int atomicAdd(int *at, int value) { return __sync_fetch_and_add(at, value); }
inline int atomicCAS(int *at, int expected, int value) { return __sync_val_compare_and_swap(at, expected, value); }

#define RIG_MATHS_1(name)                                                                                              \
    double name(double);                                                                                               \
    float name##f(float);
#define RIG_MATHS_2(name)                                                                                              \
    double name(double, double);                                                                                       \
    float name##f(float, float);
#define RIG_EACH_6(X, a, b, c, d, e, f) X(a) X(b) X(c) X(d) X(e) X(f)
extern "C" {
RIG_EACH_6(RIG_MATHS_1, sin, cos, tan, asin, acos, atan)
RIG_EACH_6(RIG_MATHS_1, sinh, cosh, tanh, asinh, acosh, atanh)
RIG_EACH_6(RIG_MATHS_1, exp, exp2, expm1, log, log2, log1p)
RIG_EACH_6(RIG_MATHS_1, floor, ceil, trunc, round, rint, nearbyint)
RIG_EACH_6(RIG_MATHS_1, fabs, sqrt, cbrt, erf, erfc, lgamma)
RIG_EACH_6(RIG_MATHS_2, pow, fmod, atan2, fmin, fmax, copysign)
double fma(double, double, double);
float fmaf(float, float, float);
}

#endif
