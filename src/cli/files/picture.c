#include "cli/files/picture.h"

#include <inttypes.h>

static bool is_png(tn_bytes file) { return CLI_STARTS_WITH(file, "\x89PNG\r\n\x1a\n"); }
static bool is_jpeg(tn_bytes file) { return CLI_STARTS_WITH(file, "\xff\xd8\xff"); }
static bool is_gif(tn_bytes file) { return CLI_STARTS_WITH(file, "GIF87a") || CLI_STARTS_WITH(file, "GIF89a"); }
static bool is_webp(tn_bytes file) {
    return CLI_STARTS_WITH(file, "RIFF") && file.size >= 12 && memcmp(file.data + 8, "WEBP", 4) == 0;
}
/* BigTIFF's magic number has + in place of *. */
static bool is_tiff(tn_bytes file) {
    return CLI_STARTS_WITH(file, "II*\0") || CLI_STARTS_WITH(file, "MM\0*") || CLI_STARTS_WITH(file, "II+\0") ||
           CLI_STARTS_WITH(file, "MM\0+");
}

bool cli_is_picture(tn_bytes file) {
    return is_png(file) || is_jpeg(file) || is_webp(file) || is_tiff(file) || is_gif(file) ||
           CLI_STARTS_WITH(file, "BM");
}

static uint8_t *new_pixels(tn_ctx *c, int64_t width, int64_t height, size_t pixel_bytes) {
    enum { MAX_PIXELS = 1 << 28 };
    if (width < 1 || height < 1 || width > MAX_PIXELS / height)
        tn_fail(c, TN_BAD_FILE, "a picture cannot be %" PRId64 "x%" PRId64 ": it must have from 1 to %d pixels", width,
                height, MAX_PIXELS);
    return tn_alloc(c, pixel_bytes * (size_t)(width * height));
}

cli_picture cli_new_picture(tn_ctx *c, int64_t width, int64_t height) {
    return (cli_picture){(int)width, (int)height, new_pixels(c, width, height, 3)};
}

cli_rgba cli_new_rgba(tn_ctx *c, int64_t width, int64_t height) {
    return (cli_rgba){(int)width, (int)height, new_pixels(c, width, height, 4)};
}

/* An EXIF block is a TIFF header and a table of 12-byte entries. One that makes no sense is ignored, as viewers do. */
static uint32_t exif_orientation(tn_bytes exif) {
    enum { ORIENTATION_TAG = 0x112, LONG_TYPE = 4, ENTRY_BYTES = 12, UPRIGHT = 1 };
    bool big_endian = CLI_STARTS_WITH(exif, "MM\0*");
    if (exif.size < 8 || !(big_endian || CLI_STARTS_WITH(exif, "II*\0"))) return UPRIGHT;
    size_t table = cli_unpack(exif.data + 4, 4, big_endian);
    if (table > exif.size - 2) return UPRIGHT;
    size_t count = cli_unpack(exif.data + table, 2, big_endian), capacity = (exif.size - table - 2) / ENTRY_BYTES;
    for (size_t i = 0; i < count && i < capacity; i++) {
        const uint8_t *entry = exif.data + table + 2 + i * ENTRY_BYTES;
        if (cli_unpack(entry, 2, big_endian) == ORIENTATION_TAG)
            return cli_unpack(entry + 8, cli_unpack(entry + 2, 2, big_endian) == LONG_TYPE ? 4 : 2, big_endian);
    }
    return UPRIGHT;
}

static cli_picture turn_upright(tn_ctx *c, cli_picture stored, uint32_t orientation) {
    if (orientation < 2 || orientation > 8) return stored;
    bool transposed = orientation >= 5;
    bool mirror_x = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
    bool mirror_y = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
    cli_picture upright =
        transposed ? cli_new_picture(c, stored.height, stored.width) : cli_new_picture(c, stored.width, stored.height);
    for (int y = 0; y < stored.height; y++)
        for (int x = 0; x < stored.width; x++)
            memcpy(transposed ? cli_pixel(upright, y, x) : cli_pixel(upright, x, y),
                   cli_pixel(stored, mirror_x ? stored.width - 1 - x : x, mirror_y ? stored.height - 1 - y : y), 3);
    return upright;
}

cli_picture cli_read_picture(tn_ctx *c, tn_bytes file, const uint8_t *background) {
    tn_bytes exif = {0};
    uint32_t orientation = 0;
    cli_picture stored = is_jpeg(file) ? cli_decode_jpeg(c, file, &exif)
                                       : cli_flatten(is_png(file)    ? cli_decode_png(c, file, &exif)
                                                     : is_webp(file) ? cli_decode_webp(c, file, &exif)
                                                     : is_tiff(file) ? cli_decode_tiff(c, file, &orientation)
                                                     : is_gif(file)  ? cli_decode_gif(c, file)
                                                                     : cli_decode_bmp(c, file),
                                                     background);
    return turn_upright(c, stored, orientation ? orientation : exif_orientation(exif));
}

/* ITU-R 601 luma, in 16-bit fixed point. */
void cli_make_grey(cli_picture picture) {
    for (uint8_t *p = picture.pixels, *end = p + 3 * cli_pixel_count(picture); p < end; p += 3)
        memset(p, (19595 * p[0] + 38470 * p[1] + 7471 * p[2] + 0x8000) >> 16, 3);
}
