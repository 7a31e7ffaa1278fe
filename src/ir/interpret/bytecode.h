/* Loop IR, flattened for the interpreter: each statement's expressions become a list of instructions on registers. */
#ifndef TN_IR_INTERPRET_BYTECODE_H
#define TN_IR_INTERPRET_BYTECODE_H

#include "ir/loop/loop.h"

enum { TN_NO_REGISTER = -1 };

typedef struct {
    const tn_expr *e; /* the operation to do; its arguments are in `arg` */
    int out, arg[3];
    int guard;  /* a load or a check is done only in the lanes where this register is true */
    int buffer; /* of a load */
    int cell;   /* the storage that its result goes in */
} tn_instruction;

typedef struct tn_action tn_action;
typedef TN_LIST(tn_action) tn_actions;

struct tn_action {
    const tn_stmt *stmt;
    TN_LIST(tn_instruction) code;
    tn_ints operands; /* registers that hold tn_stmt_exprs */
    int var, var_cell, buffer;
    tn_actions body, otherwise;
    const struct tn_bytecode *callee;
    tn_ints passed; /* for each of the callee's buffers, its number in this function */
};

/* Buffers are numbered as in the function, with its scratch buffers last. Its symbols take the first registers. */
typedef struct tn_bytecode {
    const tn_function *function;
    tn_actions actions;
    tn_ints scratch_offsets; /* registers that `prologue` sets: where each scratch buffer starts, and where they end */
    tn_action prologue;
    tn_exprs registers; /* what each one holds */
    int cells;
} tn_bytecode;

/* The function must have no vectors. */
const tn_bytecode *tn_make_bytecode(tn_ctx *c, const tn_function *function);

#endif
