/* What NVRTC gives a kernel that includes no header, as far as generated code uses it, for g++. */
#ifndef RIG_CUDA_BUILTINS_H
#define RIG_CUDA_BUILTINS_H

#include "../grid.h"

/* NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names */
#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(threads, groups)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __syncthreads() rig_barrier(__LINE__)

struct rig_index {
    unsigned x;
};
#define blockIdx (rig_index{rig_group})
#define threadIdx (rig_index{rig_thread})

inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
/* NOLINTEND(bugprone-reserved-identifier) */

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

/* Generated code has these three as inline PTX. */
inline float widen_half(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short narrow_to_half(float value) { return __builtin_bit_cast(unsigned short, (_Float16)value); }

/* mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32: D (16x8) += A (16x8) B (8x8), across a warp. By the PTX manual,
 * lane 4 g + t holds, with the first of each pair in the low half of its register:
 *     a0: A[g][2t], A[g][2t + 1]     a1: the same of row g + 8     b0: B[2t][g], B[2t + 1][g]
 *     d0, d1: D[g][2t], D[g][2t + 1]     d2, d3: the same of row g + 8 */
inline void rig_mma(int line, float &d0, float &d1, float &d2, float &d3, unsigned a0, unsigned a1, unsigned b0) {
    static float a[16][8], b[8][8]; /* only one warp at a time is between the two barriers */
    unsigned g = rig_thread % RIG_WARP / 4, t = rig_thread % 4;
    for (unsigned i = 0; i < 2; i++) {
        a[g][2 * t + i] = widen_half(a0 >> 16 * i), a[g + 8][2 * t + i] = widen_half(a1 >> 16 * i);
        b[2 * t + i][g] = widen_half(b0 >> 16 * i);
    }
    rig_warp_barrier(line);
    for (unsigned k = 0; k < 8; k++) {
        d0 += a[g][k] * b[k][2 * t], d1 += a[g][k] * b[k][2 * t + 1];
        d2 += a[g + 8][k] * b[k][2 * t], d3 += a[g + 8][k] * b[k][2 * t + 1];
    }
    rig_warp_barrier(line);
}
#define mma(...) rig_mma(__LINE__, __VA_ARGS__)

#endif
