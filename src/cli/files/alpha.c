/* What is under a transparent pixel is arbitrary, and most often black. So a picture is laid on a background. */
#include "cli/files/picture.h"

enum { OPAQUE = 255 };

static bool is_clear(cli_rgba picture, int x, int y) {
    return x >= 0 && y >= 0 && x < picture.width && y < picture.height && !cli_rgba_pixel(picture, x, y)[3];
}

/* Only a pixel that meets the background can merge with it. The white inside of a shape with a dark outline cannot. */
static bool meets_background(cli_rgba picture, int x, int y) {
    return cli_rgba_pixel(picture, x, y)[3] < OPAQUE || is_clear(picture, x - 1, y) || is_clear(picture, x + 1, y) ||
           is_clear(picture, x, y - 1) || is_clear(picture, x, y + 1);
}

/* Chooses white, like paper and most viewers, unless that would hide white ink. It then chooses black, unless there is
 * black ink too. */
static uint8_t choose_background(cli_rgba picture) {
    enum { NEAR = 32, ONE_IN = 10, GREY = 128 };
    uint64_t all = 0, white = 0, black = 0;
    for (int y = 0; y < picture.height; y++)
        for (int x = 0; x < picture.width; x++) {
            const uint8_t *p = cli_rgba_pixel(picture, x, y);
            if (!p[3] || !meets_background(picture, x, y)) continue;
            all += p[3];
            if (tn_imin(p[0], tn_imin(p[1], p[2])) > 255 - NEAR) white += p[3];
            if (tn_imax(p[0], tn_imax(p[1], p[2])) < NEAR) black += p[3];
        }
    return white * ONE_IN <= all ? 255 : black * ONE_IN <= all ? 0 : GREY;
}

static bool is_opaque(cli_rgba picture, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (picture.pixels[4 * i + 3] != OPAQUE) return false;
    return true;
}

cli_picture cli_flatten(cli_rgba from, const uint8_t *background) {
    cli_picture to = {from.width, from.height, from.pixels};
    size_t count = cli_pixel_count(to);
    uint8_t under[3] = {0};
    if (background) memcpy(under, background, sizeof under);
    else if (!is_opaque(from, count)) memset(under, choose_background(from), sizeof under);
    for (size_t i = 0; i < count; i++) {
        uint8_t p[4];
        memcpy(p, from.pixels + 4 * i, sizeof p);
        for (size_t channel = 0; channel < 3; channel++)
            to.pixels[3 * i + channel] = (uint8_t)((p[channel] * p[3] + under[channel] * (OPAQUE - p[3]) + 127) / 255);
    }
    return to;
}
