/* A number system from a user's C file, which defines `width`, `encode` and `decode`. */
#ifndef TN_COMPILER_NUMBERS_USER_TYPE_H
#define TN_COMPILER_NUMBERS_USER_TYPE_H

#include "ops/quant/numbers.h"

/* The file is compiled for this machine and run in a child process, to make a table. Generated code has only the
 * table, so the type works on every target, and an artifact needs nothing of the file. */
const tn_number_system *tn_read_user_type(tn_ctx *c, const char *path);

#endif
