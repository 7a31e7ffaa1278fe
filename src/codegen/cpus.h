/* The processors that Tenon generates code for. */
#ifndef TN_CODEGEN_CPUS_H
#define TN_CODEGEN_CPUS_H

#include "ir/expr.h"

/* How a processor does one operation better than its portable definition would. The operands are a, b and c. Two more
 * are not opcodes of their own: TN_LOAD reads `count` lanes at `p`, and TN_STORE_SOME writes that many of `a`. */
#define TN_STORE_SOME TN_OPCODE_COUNT
typedef struct {
    tn_opcode op;
    tn_dtype dtype;
    int lanes;
    const char *text;
} tn_intrinsic;

typedef struct {
    const char *name, *aliases; /* for -mcpu */
    const char *arch, *features;
    int vector_bytes, registers;
    int64_t l2_bytes; /* of a typical one */
    bool has_fma;
    const char *flags[8];
    const char *header;
    const tn_intrinsic *intrinsics[4]; /* tables, each of which ends with an empty row */
} tn_cpu;

/* Each architecture's, from the most basic on. An empty row ends it. */
extern const tn_cpu tn_cpus[];

const char *tn_find_intrinsic(const tn_cpu *cpu, tn_opcode op, tn_dtype dtype, int lanes);

#endif
