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

bool cli_is_picture(tn_bytes file);
/* Upright, by its EXIF orientation. Alpha is dropped, and 16-bit samples keep their high byte. */
cli_picture cli_read_picture(tn_ctx *c, tn_bytes file);
/* Puts each pixel's brightness in all of its channels. */
void cli_make_grey(cli_picture picture);
/* Bilinear. When shrinking, the filter widens so that every pixel counts. */
cli_picture cli_resize_picture(tn_ctx *c, cli_picture picture, int64_t width, int64_t height);
/* The bytes of a PNG file. */
tn_bytes cli_encode_png(tn_ctx *c, cli_picture picture);

/* For the decoders. The picture is black; an absurd size is a failure. */
cli_picture cli_new_picture(tn_ctx *c, int64_t width, int64_t height);
static inline size_t cli_pixel_count(cli_picture picture) { return (size_t)picture.width * (size_t)picture.height; }
static inline uint8_t *cli_pixel(cli_picture picture, int x, int y) {
    return picture.pixels + 3 * ((size_t)y * (size_t)picture.width + (size_t)x);
}

/* `exif` is set if the file has such a block. */
cli_picture cli_decode_png(tn_ctx *c, tn_bytes file, tn_bytes *exif);
cli_picture cli_decode_jpeg(tn_ctx *c, tn_bytes file, tn_bytes *exif);
cli_picture cli_decode_bmp(tn_ctx *c, tn_bytes file);

#endif
