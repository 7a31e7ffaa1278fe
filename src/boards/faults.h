/* What a board says has gone wrong, in words. */
#ifndef TN_BOARDS_FAULTS_H
#define TN_BOARDS_FAULTS_H

#include "boards/export.h"
#include "boards/line.h"

_Noreturn void tn_fail_with_fault(tn_ctx *c, const tn_exported *e, const tn_line *line, tn_answer fault);
_Noreturn void tn_fail_with_noise(tn_ctx *c, const tn_line *line);
/* Fails unless the greeting is that of this model's firmware. Gives the board's ticks in a second. */
int64_t tn_check_greeting(tn_ctx *c, const tn_exported *e, const tn_line *line, tn_answer greeting);

#endif
