#include "cli/draw/paint.h"

#include <inttypes.h>
#include <math.h>

#include "cli/draw/font.h"
#include "cli/terminal.h"

/* These colours are all light enough for black text. */
static const uint8_t palette[][3] = {{60, 230, 90},  {255, 215, 40},  {70, 205, 255}, {255, 120, 200},
                                     {255, 150, 50}, {185, 160, 255}, {80, 240, 215}, {255, 115, 105},
                                     {200, 240, 70}, {140, 180, 255}, {245, 200, 165}};
static const uint8_t black[3] = {0};

/* The right and bottom edges are just outside it. */
typedef struct {
    int64_t left, top, right, bottom;
} area;

static void fill(cli_picture picture, area a, const uint8_t colour[3]) {
    for (int64_t y = tn_imax(a.top, 0); y < tn_imin(a.bottom, picture.height); y++)
        for (int64_t x = tn_imax(a.left, 0); x < tn_imin(a.right, picture.width); x++)
            memcpy(cli_pixel(picture, (int)x, (int)y), colour, 3);
}

static area area_of(cli_box box) { return (area){llround(box.x1), llround(box.y1), llround(box.x2), llround(box.y2)}; }
static const uint8_t *colour_of(cli_box box) { return palette[box.class_id % TN_COUNT(palette)]; }

static void outline(cli_picture picture, area a, int64_t width, const uint8_t colour[3]) {
    fill(picture, (area){a.left, a.top, a.right, a.top + width}, colour);
    fill(picture, (area){a.left, a.bottom - width, a.right, a.bottom}, colour);
    fill(picture, (area){a.left, a.top, a.left + width, a.bottom}, colour);
    fill(picture, (area){a.right - width, a.top, a.right, a.bottom}, colour);
}

static tn_ints characters_of(tn_ctx *c, const char *text) {
    tn_ints characters = {0};
    for (int size; *text; text += size) TN_PUSH(c, characters, tn_next_character(text, &size));
    return characters;
}

/* `dot` is the size in pixels of one of the font's dots. */
static void write_text(cli_picture picture, int64_t left, int64_t top, int64_t dot, tn_ints characters) {
    for (int64_t column = 0; column < (int64_t)characters.len * CLI_GLYPH_WIDTH; column++)
        for (int row = 0; row < CLI_GLYPH_HEIGHT; row++) {
            int64_t x = left + column * dot, y = top + row * dot;
            if (cli_glyph_has_dot((int32_t)characters.v[column / CLI_GLYPH_WIDTH], (int)(column % CLI_GLYPH_WIDTH),
                                  row))
                fill(picture, (area){x, y, x + dot, y + dot}, black);
        }
}

typedef struct {
    area place;
    tn_ints text;
} tag;

static bool is_free(cli_picture picture, area a, const tag *taken, int count) {
    for (const tag *other = taken; other < taken + count; other++) {
        area b = other->place;
        if (a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom) return false;
    }
    return a.top >= 0 && a.bottom <= picture.height;
}

/* Places the tag above or below the box's top edge, or else its bottom edge, where it does not hide the tag of a box
 * with a higher score. */
static tag place_tag(tn_ctx *c, cli_picture picture, cli_box box, int64_t dot, const tag *taken, int count) {
    const char *name = box.label ? box.label : tn_format(c, "%" PRId64, box.class_id);
    tn_ints text = characters_of(c, tn_format(c, "%s: %.2f", name, box.score));
    area a = area_of(box);
    int64_t width = ((int64_t)text.len * CLI_GLYPH_WIDTH + 1) * dot, height = (CLI_GLYPH_HEIGHT + 1) * dot;
    int64_t left = tn_imax(tn_imin(a.left, picture.width - width), 0);
    const int64_t tops[] = {a.top - height, a.top, a.bottom, a.bottom - height};
    for (int i = 0; i < TN_COUNT(tops); i++) {
        area place = {left, tops[i], left + width, tops[i] + height};
        if (is_free(picture, place, taken, count)) return (tag){place, text};
    }
    int64_t top = tn_imax(tops[0], 0);
    return (tag){{left, top, left + width, top + height}, text};
}

void cli_paint_boxes(tn_ctx *c, cli_picture picture, cli_boxes boxes) {
    enum { PIXELS_PER_DOT = 600 }; /* of the longer side, so that tags stay legible when a viewer shrinks a photo */
    int64_t dot = 1 + tn_imax(picture.width, picture.height) / PIXELS_PER_DOT;
    tag *tags = TN_NEW(c, tag, boxes.len);
    for (int i = 0; i < boxes.len; i++) tags[i] = place_tag(c, picture, boxes.v[i], dot, tags, i);
    for (int i = boxes.len - 1; i >= 0; i--) outline(picture, area_of(boxes.v[i]), dot + 1, colour_of(boxes.v[i]));
    for (int i = boxes.len - 1; i >= 0; i--) {
        fill(picture, tags[i].place, colour_of(boxes.v[i]));
        write_text(picture, tags[i].place.left + dot, tags[i].place.top + dot, dot, tags[i].text);
    }
}
