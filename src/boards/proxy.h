/* A model on a board. */
#ifndef TN_BOARDS_PROXY_H
#define TN_BOARDS_PROXY_H

#include "boards/export.h"
#include "boards/line.h"

/* Checks the board's firmware. The model then owns the context. `run_seconds` may be 0, for the default. */
tn_model *tn_model_on_board(tn_ctx *c, const tn_exported *e, tn_line *line, tn_image image, int run_seconds);

#endif
