/* A small bitmap font: ASCII, with the letters of Latin-1 shown without their accents. */
#ifndef TN_CLI_DRAW_FONT_H
#define TN_CLI_DRAW_FONT_H

#include <stdbool.h>
#include <stdint.h>

/* The last column is the gap between letters, and the last two rows are below the baseline. */
enum { CLI_GLYPH_WIDTH = 6, CLI_GLYPH_HEIGHT = 9 };

bool cli_glyph_has_dot(int32_t character, int x, int y);

#endif
