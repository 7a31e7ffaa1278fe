/* A tensor expression as it is recorded and saved: a list of instructions, each of which gives one value.
 *
 * The file is a magic number and then a Protocol Buffers message. Its last instruction is the function. */
#ifndef TN_IMPORT_TE_PROGRAM_H
#define TN_IMPORT_TE_PROGRAM_H

#include "ir/expr/dtype.h"
#include "support/text.h"

enum { TN_TE_MAX_INSTRUCTIONS = 1 << 20 };

typedef struct {
    const char *op;
    tn_ints args;      /* the numbers of earlier instructions, counted from 1. An argument that is left out is 0 */
    tn_value number;   /* of a literal number */
    tn_bytes data;     /* of text or a constant */
    const char *where; /* the user's file and line, or "" */
} tn_te_instruction;

typedef TN_LIST(tn_te_instruction) tn_te_program;

bool tn_te_recognises(tn_bytes bytes);
/* The instructions point into the bytes. Their operations and arguments are checked only when they are replayed. */
tn_te_program tn_te_decode(tn_ctx *c, tn_bytes bytes);
/* Encodes the instruction with the given number, and all those that it needs. */
tn_bytes tn_te_encode(tn_ctx *c, tn_te_program program, int last);

#endif
