/* To match Pillow to the byte: each axis is resized in turn and rounded to bytes, with fixed-point weights. */
#include <math.h>

#include "cli/files/picture.h"

enum { WEIGHT_BITS = 22 };

/* The run of source pixels that makes one pixel of the result. */
typedef struct {
    int first, count;
    int32_t *weights;
} filter;

static filter make_filter(tn_ctx *c, int from_size, int to_size, int at) {
    double step = (double)from_size / to_size, radius = fmax(step, 1), slope = 1 / radius, centre = (at + 0.5) * step;
    int first = (int)fmax(centre - radius + 0.5, 0), count = (int)fmin(centre + radius + 0.5, from_size) - first;
    double *tent = TN_NEW(c, double, count), total = 0;
    for (int i = 0; i < count; i++) {
        tent[i] = fmax(1 - fabs((first + i - centre + 0.5) * slope), 0);
        total += tent[i];
    }
    filter f = {first, count, TN_NEW(c, int32_t, count)};
    for (int i = 0; i < count; i++) f.weights[i] = (int32_t)(tent[i] / total * (1 << WEIGHT_BITS) + 0.5);
    return f;
}

static void apply_filter(filter f, const uint8_t *from, size_t stride, uint8_t *to) {
    for (size_t channel = 0; channel < 3; channel++) {
        int64_t sum = 1 << (WEIGHT_BITS - 1);
        for (int i = 0; i < f.count; i++) sum += (int64_t)f.weights[i] * from[(size_t)i * stride + channel];
        to[channel] = (uint8_t)tn_imin(sum >> WEIGHT_BITS, 255);
    }
}

static cli_picture set_width(tn_ctx *c, cli_picture from, int64_t width) {
    if (from.width == width) return from;
    cli_picture to = cli_new_picture(c, width, from.height);
    filter *filters = TN_NEW(c, filter, to.width);
    for (int x = 0; x < to.width; x++) filters[x] = make_filter(c, from.width, to.width, x);
    for (int y = 0; y < to.height; y++)
        for (int x = 0; x < to.width; x++)
            apply_filter(filters[x], cli_pixel(from, filters[x].first, y), 3, cli_pixel(to, x, y));
    return to;
}

static cli_picture set_height(tn_ctx *c, cli_picture from, int64_t height) {
    if (from.height == height) return from;
    cli_picture to = cli_new_picture(c, from.width, height);
    for (int y = 0; y < to.height; y++) {
        filter f = make_filter(c, from.height, to.height, y);
        for (int x = 0; x < to.width; x++)
            apply_filter(f, cli_pixel(from, x, f.first), 3 * (size_t)from.width, cli_pixel(to, x, y));
    }
    return to;
}

cli_picture cli_resize_picture(tn_ctx *c, cli_picture picture, int64_t width, int64_t height) {
    /* The order of the two axes affects the rounding. This is Pillow 13's order, and older versions may differ from it
     * by 1. */
    int64_t rows_lost = picture.height - height, columns_lost = picture.width - width;
    if (rows_lost > 0 && rows_lost > 2 * columns_lost) return set_width(c, set_height(c, picture, height), width);
    return set_height(c, set_width(c, picture, width), height);
}
