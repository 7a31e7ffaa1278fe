/* Runs a model on a board, and explains what the board says has gone wrong. */
#ifndef TN_BOARDS_PROXY_H
#define TN_BOARDS_PROXY_H

#include "boards/export.h"
#include "boards/line.h"

/* Checks the board's firmware. The model then owns the context. `run_seconds` may be 0, for the default. */
tn_model *tn_model_on_board(tn_ctx *c, const tn_exported *e, tn_line *line, tn_image image, int run_seconds);

/* ---- faults.c */

_Noreturn void tn_fail_with_fault(tn_ctx *c, const tn_exported *e, const tn_line *line, tn_answer fault);
_Noreturn void tn_fail_with_noise(tn_ctx *c, const tn_line *line);
/* Fails unless the greeting comes from this model's firmware. Returns the board's clock rate, in ticks a second. */
int64_t tn_check_greeting(tn_ctx *c, const tn_exported *e, const tn_line *line, tn_answer greeting);

#endif
