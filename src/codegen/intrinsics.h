/* How each instruction set does an operation better than its portable definition would. */
#ifndef TN_CODEGEN_INTRINSICS_H
#define TN_CODEGEN_INTRINSICS_H

#include "ir/expr/expr.h"

/* The operands are a, b and c. Some more are not opcodes of their own: TN_LOAD reads `count` lanes at `p`, and
 * TN_STORE_SOME writes that many of `a`. TN_LOAD_WIDENED and TN_STORE_NARROWED do so for all the lanes, with a cast
 * from or to what is in memory. */
#define TN_STORE_SOME TN_OPCODE_COUNT
#define TN_LOAD_ALIGNED (TN_OPCODE_COUNT + 1) /* all the lanes, from a multiple of four bytes */
#define TN_LOAD_WIDENED (TN_OPCODE_COUNT + 2)
#define TN_STORE_NARROWED (TN_OPCODE_COUNT + 3)
typedef struct {
    tn_opcode op;
    tn_dtype dtype;
    int64_t lanes;
    const char *text;
    tn_dtype from; /* of a cast, or the type in memory */
} tn_intrinsic;

/* Each ends with an empty row. */
extern const tn_intrinsic tn_sse2_intrinsics[], tn_avx2_intrinsics[], tn_avx512_intrinsics[];
extern const tn_intrinsic tn_avx_vnni_intrinsics[], tn_avx512_vnni_intrinsics[];
extern const tn_intrinsic tn_neon_intrinsics[], tn_dotprod_intrinsics[], tn_armv7_intrinsics[], tn_vfpv4_intrinsics[];

#endif
