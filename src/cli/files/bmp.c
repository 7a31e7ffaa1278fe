/* Windows and OS/2 bitmaps: 1 to 32 bits a pixel, with a palette, bit fields or run-length coding. */
#include <stdlib.h>

#include "cli/files/picture.h"

enum { FILE_HEADER_BYTES = 14, OS2_HEADER_BYTES = 12, WINDOWS_HEADER_BYTES = 40, ALPHA_HEADER_BYTES = 56 };
enum { PLAIN, RUNS_OF_BYTES, RUNS_OF_NIBBLES, BIT_FIELDS };

typedef struct {
    tn_bytes file;
    size_t pixels_at;
    uint32_t bits, coding, masks[4]; /* of red, green, blue and alpha */
    bool top_down;
    uint8_t palette[256][3];
    cli_rgba picture;
} bitmap;

static const uint8_t *bytes_at(tn_ctx *c, tn_bytes file, size_t at, size_t size) {
    if (at > file.size || size > file.size - at)
        tn_fail(c, TN_BAD_FILE, "the BMP file is damaged or cut short; save or download it again");
    return file.data + at;
}

static uint32_t field(tn_ctx *c, tn_bytes file, size_t at, int size) {
    return cli_unpack(bytes_at(c, file, at, (size_t)size), size, false);
}

static bool is_known_coding(uint32_t coding, uint32_t bits) {
    switch (coding) {
    case PLAIN: return bits == 1 || bits == 2 || bits == 4 || bits == 8 || bits == 16 || bits == 24 || bits == 32;
    case RUNS_OF_BYTES: return bits == 8;
    case RUNS_OF_NIBBLES: return bits == 4;
    case BIT_FIELDS: return bits == 16 || bits == 24 || bits == 32;
    default: return false;
    }
}

static void read_masks(tn_ctx *c, bitmap *b, size_t header_bytes) {
    if (b->coding == BIT_FIELDS && header_bytes >= ALPHA_HEADER_BYTES)
        b->masks[3] = field(c, b->file, FILE_HEADER_BYTES + ALPHA_HEADER_BYTES - 4, 4);
    int width = b->bits == 16 ? 5 : 8;
    for (int channel = 0; channel < 3; channel++) {
        size_t at = FILE_HEADER_BYTES + WINDOWS_HEADER_BYTES + 4 * (size_t)channel;
        b->masks[channel] =
            b->coding == BIT_FIELDS ? field(c, b->file, at, 4) : ((1U << width) - 1) << (2 - channel) * width;
    }
}

static void read_palette(tn_ctx *c, bitmap *b, size_t at, bool os2) {
    size_t count = os2 ? 0 : field(c, b->file, 46, 4), entry_bytes = os2 ? 3 : 4;
    if (count == 0 || count > 1U << b->bits) count = 1U << b->bits;
    const uint8_t *entry = bytes_at(c, b->file, at, count * entry_bytes);
    for (size_t i = 0; i < count; i++, entry += entry_bytes)
        for (int channel = 0; channel < 3; channel++) b->palette[i][channel] = entry[2 - channel];
    if (b->pixels_at == at) b->pixels_at += count * entry_bytes; /* some writers forget to count the palette */
}

static void read_header(tn_ctx *c, bitmap *b) {
    size_t header_bytes = field(c, b->file, FILE_HEADER_BYTES, 4);
    bool os2 = header_bytes == OS2_HEADER_BYTES;
    int64_t width = os2 ? (int32_t)field(c, b->file, 18, 2) : (int32_t)field(c, b->file, 18, 4);
    int64_t height = os2 ? (int32_t)field(c, b->file, 20, 2) : (int32_t)field(c, b->file, 22, 4);
    b->pixels_at = field(c, b->file, 10, 4);
    b->bits = field(c, b->file, os2 ? 24 : 28, 2);
    b->coding = os2 ? PLAIN : field(c, b->file, 30, 4);
    b->top_down = height < 0;
    if ((!os2 && header_bytes < WINDOWS_HEADER_BYTES) || !is_known_coding(b->coding, b->bits))
        tn_fail(c, TN_UNSUPPORTED,
                "the BMP file is damaged or of a rare kind (%u bits, compression %u); save it as PNG", b->bits,
                b->coding);
    if (b->bits <= 8) read_palette(c, b, FILE_HEADER_BYTES + header_bytes, os2);
    else read_masks(c, b, header_bytes);
    b->picture = cli_new_rgba(c, width, llabs(height));
}

/* `row` counts in the file's order. A pixel outside the picture is padding. */
static void put_pixel(const bitmap *b, int64_t x, int64_t row, uint32_t value) {
    if (x >= b->picture.width || row >= b->picture.height) return;
    uint8_t *pixel = cli_rgba_pixel(b->picture, (int)x, (int)(b->top_down ? row : b->picture.height - 1 - row));
    for (int channel = 0; channel < 4; channel++) {
        uint32_t mask = b->masks[channel];
        if (b->bits <= 8 && channel < 3) pixel[channel] = b->palette[value][channel];
        else if (mask) pixel[channel] = (uint8_t)((uint64_t)(value & mask) * 255 / mask);
    }
}

static uint32_t packed_value(const bitmap *b, const uint8_t *values, int64_t index) {
    int64_t bit = index * b->bits;
    if (b->bits >= 8) return cli_unpack(values + bit / 8, (int)b->bits / 8, false);
    return (uint32_t)values[bit / 8] >> (8 - b->bits - bit % 8) & ((1U << b->bits) - 1);
}

static void read_rows(tn_ctx *c, const bitmap *b) {
    size_t row_bytes = (size_t)tn_ceil_div((int64_t)b->picture.width * b->bits, 8), at = b->pixels_at;
    for (int row = 0; row < b->picture.height; row++, at += (row_bytes + 3) / 4 * 4) {
        const uint8_t *values = bytes_at(c, b->file, at, row_bytes);
        for (int x = 0; x < b->picture.width; x++) put_pixel(b, x, row, packed_value(b, values, x));
    }
}

/* Pairs of bytes: a count and the value to repeat, or 0 and an escape. Pixels that are skipped take colour 0. */
static void read_runs(tn_ctx *c, const bitmap *b) {
    enum { END_OF_ROW, END_OF_PICTURE, SKIP };
    for (int row = 0; row < b->picture.height; row++)
        for (int x = 0; x < b->picture.width; x++) put_pixel(b, x, row, 0);
    size_t at = b->pixels_at;
    for (int64_t x = 0, row = 0; row < b->picture.height;) {
        const uint8_t *pair = bytes_at(c, b->file, at, 2);
        at += 2;
        if (pair[0]) {
            for (int i = 0; i < pair[0]; i++) put_pixel(b, x++, row, packed_value(b, pair + 1, i % (8 / b->bits)));
        } else if (pair[1] == END_OF_ROW) {
            x = 0;
            row++;
        } else if (pair[1] == END_OF_PICTURE) {
            return;
        } else if (pair[1] == SKIP) {
            x += field(c, b->file, at++, 1);
            row += field(c, b->file, at++, 1);
        } else { /* so many values follow, padded to an even number of bytes */
            size_t size = 2 * (size_t)tn_ceil_div((int64_t)pair[1] * b->bits, 16);
            const uint8_t *values = bytes_at(c, b->file, at, size);
            for (int i = 0; i < pair[1]; i++) put_pixel(b, x++, row, packed_value(b, values, i));
            at += size;
        }
    }
}

/* The alpha is 0 throughout if the file has none, and also if its writer declared one and did not fill it in. */
static void make_opaque_if_blank(cli_rgba picture) {
    uint8_t *end = cli_rgba_pixel(picture, 0, picture.height);
    for (const uint8_t *p = picture.pixels; p < end; p += 4)
        if (p[3]) return;
    for (uint8_t *p = picture.pixels; p < end; p += 4) p[3] = 255;
}

cli_rgba cli_decode_bmp(tn_ctx *c, tn_bytes file) {
    bitmap b = {.file = file};
    read_header(c, &b);
    if (b.coding == RUNS_OF_BYTES || b.coding == RUNS_OF_NIBBLES) read_runs(c, &b);
    else read_rows(c, &b);
    make_opaque_if_blank(b.picture);
    return b.picture;
}
