/* The IRs as text, for people. */
#ifndef TN_IR_PRINT_H
#define TN_IR_PRINT_H

#include "ir/graph/schedule.h"
#include "support/text.h"

const char *tn_expr_text(tn_ctx *c, tn_expr *e);
/* Such as "[batch, 3, 224, 224]", for messages. */
const char *tn_shape_text(tn_ctx *c, tn_exprs shape);
const char *tn_graph_text(tn_ctx *c, const tn_graph *graph, const tn_schedule *schedule);
/* Prints a host program and the kernels that it calls. */
const char *tn_function_text(tn_ctx *c, const tn_function *function);

#endif
