/* The operator that is any loops, as "compute" is any formula. It is for algorithms that users write themselves. */
#ifndef TN_OPS_CORE_LOOPS_H
#define TN_OPS_CORE_LOOPS_H

#include "ops/ops.h"

typedef enum {
    TN_LOOP_DECLARE,      /* makes the buffer zeros, and usable until the end of the block */
    TN_LOOP_STORE,        /* (condition, value, position...). The condition holds the checks of the position */
    TN_LOOP_FOR,          /* (start, count), which are evaluated once */
    TN_LOOP_PARALLEL_FOR, /* the same, for iterations that do not depend on each other */
    TN_LOOP_WHILE,        /* (condition) */
    TN_LOOP_IF,           /* (condition) */
    TN_LOOP_ELSE,
    TN_LOOP_END /* closes the block of a loop or an "if" */
} tn_loop_step_kind;

/* The operands read tensors and buffers with tn_read. The caller keeps each position in bounds, or checks it. */
typedef struct {
    tn_loop_step_kind kind;
    tn_node *buffer;
    tn_exprs operands;
    tn_expr *counter; /* what stands for the position in a loop's block */
} tn_loop_step;

typedef TN_LIST(tn_loop_step) tn_loop_steps;

extern const tn_op tn_op_loops;

/* Makes a node that stands for memory in the steps. It is in no graph. */
tn_node *tn_loop_buffer(tn_ctx *c, tn_dtype dtype, tn_exprs shape);
bool tn_is_loop_buffer(const tn_node *n);
/* Returns the tensors that the output buffers hold after the steps. They start as zeros. */
tn_nodes tn_run_loops(tn_ctx *c, tn_nodes outputs, tn_loop_steps steps);

#endif
