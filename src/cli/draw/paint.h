#ifndef TN_CLI_DRAW_PAINT_H
#define TN_CLI_DRAW_PAINT_H

#include "cli/draw/boxes.h"
#include "cli/files/picture.h"

/* Outlines each box in its class's colour, and tags it with its label and score. The boxes are best first, in the
 * picture's pixels, and within it. */
void cli_paint_boxes(tn_ctx *c, cli_picture picture, cli_boxes boxes);

#endif
