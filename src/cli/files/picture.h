/* Pictures, decoded and resized to the same bytes as Pillow gives, since that is what most models were trained on. */
#ifndef TN_CLI_FILES_PICTURE_H
#define TN_CLI_FILES_PICTURE_H

#include "cli/files/bytes.h"

/* Red, green and blue bytes, row by row from the top. */
typedef struct {
    int width, height;
    uint8_t *pixels;
} cli_picture;

typedef struct {
    int width, height;
} cli_picture_size;

#define CLI_PICTURE_KINDS "PNG, JPEG, WebP, TIFF, GIF or BMP"

bool cli_is_picture(tn_bytes file);
/* Decodes the first frame or page, and rotates it by its EXIF orientation. 16-bit samples keep their high byte.
 * Transparent pixels are composited on `background`, which is red, green and blue. If that is NULL, a colour is chosen
 * that does not hide the picture. */
cli_picture cli_read_picture(tn_ctx *c, tn_bytes file, const uint8_t *background);
/* Puts each pixel's brightness in all of its channels. */
void cli_make_grey(cli_picture picture);
/* Resizes bilinearly. When shrinking, the filter grows so that every source pixel counts. */
cli_picture cli_resize_picture(tn_ctx *c, cli_picture picture, int64_t width, int64_t height);
/* The bytes of a PNG file. */
tn_bytes cli_encode_png(tn_ctx *c, cli_picture picture);

/* Allocates a black picture for a decoder. It fails if the size is too large. */
cli_picture cli_new_picture(tn_ctx *c, int64_t width, int64_t height);
static inline size_t cli_pixel_count(cli_picture picture) { return (size_t)picture.width * (size_t)picture.height; }
static inline uint8_t *cli_pixel(cli_picture picture, int x, int y) {
    return picture.pixels + 3 * ((size_t)y * (size_t)picture.width + (size_t)x);
}

/* The same with a fourth byte, the alpha, by which the colours have not been multiplied. */
typedef struct {
    int width, height;
    uint8_t *pixels;
} cli_rgba;

cli_rgba cli_new_rgba(tn_ctx *c, int64_t width, int64_t height);
static inline uint8_t *cli_rgba_pixel(cli_rgba picture, int x, int y) {
    return picture.pixels + 4 * ((size_t)y * (size_t)picture.width + (size_t)x);
}
/* Composites it on a background in place, as cli_read_picture does. */
cli_picture cli_flatten(cli_rgba picture, const uint8_t *background);

/* Converts one channel from CMYK to RGB. Both values are inverted, so 255 means no ink. */
static inline uint8_t cli_under_black_ink(int colour, int black) { return (uint8_t)((colour * black + 127) / 255); }

/* `exif` is set if the file has such a block, and does not have this prefix. */
#define CLI_EXIF_PREFIX "Exif\0\0"
cli_picture cli_decode_jpeg(tn_ctx *c, tn_bytes file, tn_bytes *exif);
cli_rgba cli_decode_png(tn_ctx *c, tn_bytes file, tn_bytes *exif);
cli_rgba cli_decode_webp(tn_ctx *c, tn_bytes file, tn_bytes *exif);
cli_rgba cli_decode_tiff(tn_ctx *c, tn_bytes file, uint32_t *orientation);
cli_rgba cli_decode_gif(tn_ctx *c, tn_bytes file);
cli_rgba cli_decode_bmp(tn_ctx *c, tn_bytes file);

#endif
