/* The PTX instructions that generated code uses, as the PTX manual describes them. build_kernels.py turns each `asm`
 * into a call of the function with the instruction's name, with the operands in PTX's order. */
#ifndef RIG_CUDA_PTX_H
#define RIG_CUDA_PTX_H

#include "../warp.h"

typedef unsigned rig_word;

/* ---- Arithmetic */

inline float rig_widen(rig_word word, int nth) {
    return __builtin_bit_cast(_Float16, (unsigned short)(word >> 16 * nth));
}
inline rig_word rig_narrow(double value) { return __builtin_bit_cast(unsigned short, (_Float16)value); }

inline rig_word rig_narrow_to_bfloat(float value) {
    rig_word bits = __builtin_bit_cast(rig_word, value);
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline void ptx_cvt_f32_f16(int, float &d, unsigned short a) { d = rig_widen(a, 0); }
inline void ptx_cvt_rn_f16_f32(int, unsigned short &d, float a) { d = rig_narrow(a); }
inline void ptx_cvt_rn_f16x2_f32(int, rig_word &d, float a, float b) { d = rig_narrow(a) << 16 | rig_narrow(b); }
inline void ptx_cvt_rn_bf16x2_f32(int, rig_word &d, float a, float b) {
    d = rig_narrow_to_bfloat(a) << 16 | rig_narrow_to_bfloat(b);
}
inline void ptx_cvt_rna_tf32_f32(int, rig_word &d, float a) {
    d = (__builtin_bit_cast(rig_word, a) + (a == a ? 0x1000 : 0)) & ~0x1fffU;
}

inline void ptx_ex2_approx_ftz_f32(int, float &d, float a) { d = a < -126 ? 0 : __builtin_exp2f(a); }

inline void ptx_sub_f16x2(int, rig_word &d, rig_word a, rig_word b) {
    d = 0;
    for (int i = 0; i < 2; i++) d |= rig_narrow((double)rig_widen(a, i) - rig_widen(b, i)) << 16 * i;
}

inline void ptx_fma_rn_f16x2(int, rig_word &d, rig_word a, rig_word b, rig_word c) {
    d = 0;
    for (int i = 0; i < 2; i++) d |= rig_narrow((double)rig_widen(a, i) * rig_widen(b, i) + rig_widen(c, i)) << 16 * i;
}

inline void ptx_dp4a_s32_s32(int, int &d, int a, int b, int c) {
    rig_word sum = c;
    for (int shift = 0; shift < 32; shift += 8) sum += (signed char)(a >> shift) * (signed char)(b >> shift);
    d = sum;
}

/* ---- Memory. An address in shared memory is its distance from this array, which is the dynamic part. */

alignas(RIG_PAGE) static char rig_dynamic_shared[RIG_MOST_SHARED];

inline char *rig_aligned(const void *address, int bytes) {
    if ((unsigned long)address % bytes) rig_fail("a misaligned access of %d bytes", bytes);
    return (char *)address;
}

inline char *rig_shared_at(rig_word address, int bytes) {
    return rig_aligned((char *)((long)rig_dynamic_shared + (int)address), bytes);
}

inline void ptx_ld_global_cg_u32(int, rig_word &a, const void *p) { a = *(rig_word *)p; }

inline void ptx_ld_global_cg_v2_u32(int, rig_word &a, rig_word &b, const void *p) {
    const rig_word *words = (rig_word *)rig_aligned(p, 8);
    a = words[0], b = words[1];
}

inline void ptx_ld_global_cg_v4_u32(int, rig_word &a, rig_word &b, rig_word &c, rig_word &d, const void *p) {
    const rig_word *words = (rig_word *)rig_aligned(p, 16);
    a = words[0], b = words[1], c = words[2], d = words[3];
}

inline void ptx_prefetch_global_L2(int, const void *p) { (void)*(const volatile char *)p; }
inline void ptx_griddepcontrol_wait(int) {}
inline void ptx_griddepcontrol_launch_dependents(int) {}

/* A copy spoils its destination when it starts, and fills it only when it is waited for. So a reader that is too late
 * and one that is too early both get NaNs. */
static struct {
    unsigned first, end, batches;
    struct {
        char *to;
        const char *from;
        unsigned bytes, read, batch;
    } copies[256];
} rig_in_flight[RIG_LARGEST_GROUP];

inline void ptx_cp_async_ca_shared_global(int, rig_word to, const void *from, unsigned bytes, unsigned read) {
    auto &own = rig_in_flight[rig_thread];
    if (own.end - own.first == 256 || read > bytes) rig_fail("too many copies are in flight, or one reads too much");
    own.copies[own.end++ % 256] = {rig_shared_at(to, bytes), rig_aligned(from, bytes), bytes, read, own.batches};
    __builtin_memset(rig_shared_at(to, bytes), 0xff, bytes);
}

inline void ptx_cp_async_cg_shared_global(int line, rig_word to, const void *from, unsigned bytes, unsigned read) {
    if (bytes != 16) rig_fail("cp.async.cg copies only 16 bytes");
    ptx_cp_async_ca_shared_global(line, to, from, bytes, read);
}

inline void ptx_cp_async_commit_group(int) { rig_in_flight[rig_thread].batches++; }

inline void ptx_cp_async_wait_group(int, unsigned pending) {
    auto &own = rig_in_flight[rig_thread];
    for (; own.first != own.end && own.batches - own.copies[own.first % 256].batch > pending; own.first++) {
        auto copy = own.copies[own.first % 256];
        __builtin_memset(copy.to, 0, copy.bytes);
        if (copy.read) __builtin_memcpy(copy.to, copy.from, copy.read);
    }
}

inline void rig_start_thread() { rig_in_flight[rig_thread].first = rig_in_flight[rig_thread].end; }

/* ---- Matrices. A warp is eight groups of four lanes, and lane 4 g + t is the t-th of group g. */

/* Lane 8 i + r gives the address of row r of matrix i. Lane 4 g + t gets elements 2 t and 2 t + 1 of row g. */
template <bool transposes, int count>
void rig_load_matrices(int line, rig_word *const (&words)[count], rig_word address) {
    const rig_word *rows = rig_exchange(line, address);
    unsigned g = rig_lane() / 4, t = rig_lane() % 4;
    for (int i = 0; i < count; i++) {
        auto at = [&](unsigned row, unsigned column) {
            return (rig_word)((unsigned short *)rig_shared_at(rows[8 * i + row], 16))[column];
        };
        *words[i] = transposes ? at(2 * t, g) | at(2 * t + 1, g) << 16 : at(g, 2 * t) | at(g, 2 * t + 1) << 16;
    }
    rig_warp_barrier(line);
}

#define RIG_LDMATRIX(how, transposes)                                                                                  \
    inline void ptx_ldmatrix_sync_aligned_m8n8_x1##how##_b16(int line, rig_word &a, rig_word p) {                      \
        rig_load_matrices<transposes>(line, {&a}, p);                                                                  \
    }                                                                                                                  \
    inline void ptx_ldmatrix_sync_aligned_m8n8_x2##how##_b16(int line, rig_word &a, rig_word &b, rig_word p) {         \
        rig_load_matrices<transposes>(line, {&a, &b}, p);                                                              \
    }                                                                                                                  \
    inline void ptx_ldmatrix_sync_aligned_m8n8_x4##how##_b16(int line, rig_word &a, rig_word &b, rig_word &c,          \
                                                             rig_word &d, rig_word p) {                                \
        rig_load_matrices<transposes>(line, {&a, &b, &c, &d}, p);                                                      \
    }
RIG_LDMATRIX(_shared, false)
RIG_LDMATRIX(_trans_shared, true)

inline float rig_bfloat(rig_word word, int nth) { return __builtin_bit_cast(float, word >> 16 * nth << 16); }
inline float rig_tf32(rig_word word, int) { return __builtin_bit_cast(float, word & ~0x1fffU); }
inline unsigned rig_int8(rig_word word, int nth) { return (signed char)(word >> 8 * nth); }

/* D = A B + C. A word has `each` elements that are neighbours along k, and the four lanes of a group have one word each
 * of a slice of k. The words of A are for rows g and g + 8 of each slice in turn, and those of B for column g of each
 * slice. The sums are those of columns 2 t and 2 t + 1, in row g and then in row g + 8. */
template <int each, auto element, class Sum, int sums, int a_words, int b_words>
void rig_mma(int line, Sum *const (&d)[sums], const rig_word (&a)[a_words], const rig_word (&b)[b_words],
             const Sum (&c)[sums]) {
    using Value = decltype(element(0, 0));
    struct fragments {
        Value a[a_words][each], b[b_words][each];
    } own;
    for (int i = 0; i < a_words * each; i++) own.a[i / each][i % each] = element(a[i / each], i % each);
    for (int i = 0; i < b_words * each; i++) own.b[i / each][i % each] = element(b[i / each], i % each);
    const fragments *all = rig_exchange(line, own);
    unsigned g = rig_lane() / 4, t = rig_lane() % 4;
    for (int i = 0; i < sums; i++) {
        Value sum = c[i];
        for (int slice = 0; slice < b_words; slice++)
            for (int lane = 0; lane < 4; lane++)
                for (int k = 0; k < each; k++)
                    sum +=
                        all[4 * g + lane].a[sums / 2 * slice + i / 2][k] * all[4 * (2 * t + i % 2) + lane].b[slice][k];
        *d[i] = sum;
    }
}

#define RIG_DEEP_MMA(shape, types, Sum, each, element)                                                                 \
    inline void ptx_mma_sync_aligned_##shape##_row_col_##types(                                                        \
        int line, Sum &d0, Sum &d1, Sum &d2, Sum &d3, rig_word a0, rig_word a1, rig_word a2, rig_word a3, rig_word b0, \
        rig_word b1, Sum c0, Sum c1, Sum c2, Sum c3) {                                                                 \
        rig_mma<each, element, Sum>(line, {&d0, &d1, &d2, &d3}, {a0, a1, a2, a3}, {b0, b1}, {c0, c1, c2, c3});         \
    }
RIG_DEEP_MMA(m16n8k16, f32_f16_f16_f32, float, 2, rig_widen)
RIG_DEEP_MMA(m16n8k16, f32_bf16_bf16_f32, float, 2, rig_bfloat)
RIG_DEEP_MMA(m16n8k8, f32_tf32_tf32_f32, float, 1, rig_tf32)
RIG_DEEP_MMA(m16n8k32, s32_s8_s8_s32, int, 4, rig_int8)

inline void ptx_mma_sync_aligned_m16n8k8_row_col_f32_f16_f16_f32(int line, float &d0, float &d1, float &d2, float &d3,
                                                                 rig_word a0, rig_word a1, rig_word b0, float c0,
                                                                 float c1, float c2, float c3) {
    rig_mma<2, rig_widen, float>(line, {&d0, &d1, &d2, &d3}, {a0, a1}, {b0}, {c0, c1, c2, c3});
}

inline void ptx_mma_sync_aligned_m8n8k16_row_col_s32_s8_s8_s32(int line, int &d0, int &d1, rig_word a, rig_word b,
                                                               int c0, int c1) {
    rig_mma<4, rig_int8, int>(line, {&d0, &d1}, {a}, {b}, {c0, c1});
}

#endif
