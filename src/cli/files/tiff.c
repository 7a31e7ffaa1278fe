/* The first page of a TIFF file, through libtiff's RGBA interface, which knows every layout and compression. */
#include "cli/files/picture.h"

#ifdef TN_HAVE_TIFF
#include <stdio.h>

#include <tiffio.h>

typedef struct {
    cli_stream stream; /* first, so that libtiff's handle points to both */
    TIFF *tiff;
    TIFFRGBAImage image;
    char problem[1024]; /* the size that TIFFRGBAImageBegin asks for */
} decoder;

/* What the fourth byte of a decoded pixel is. */
typedef enum { UNUSED, STRAIGHT_ALPHA, PREMULTIPLIED_ALPHA, BLACK_INK } fourth_sample;

static tmsize_t on_read(thandle_t stream, void *to, tmsize_t size) {
    return (tmsize_t)cli_stream_read(stream, to, size);
}
static toff_t on_seek(thandle_t stream, toff_t offset, int whence) {
    return (toff_t)cli_stream_seek(stream, (int64_t)offset, whence);
}
static toff_t on_size(thandle_t stream) { return ((const cli_stream *)stream)->file.size; }
static int on_close(thandle_t stream) {
    (void)stream;
    return 0;
}

/* libtiff only reads a mapping, and checks the sizes of strips against it. */
static int on_map(thandle_t stream, void **data, toff_t *size) {
    *data = (void *)((const cli_stream *)stream)->file.data;
    *size = on_size(stream);
    return 1;
}

static void on_unmap(thandle_t stream, void *data, toff_t size) {
    (void)stream;
    (void)data;
    (void)size;
}

static __attribute__((format(printf, 3, 0))) void on_error(thandle_t handle, const char *module, const char *format,
                                                           va_list args) {
    (void)module;
    decoder *d = handle;
    if (d && !*d->problem) vsnprintf(d->problem, sizeof d->problem, format, args);
}

static void release(void *argument) {
    decoder *d = argument;
    TIFFRGBAImageEnd(&d->image);
    if (d->tiff) TIFFClose(d->tiff);
}

static _Noreturn void fail_damaged(tn_ctx *c, const decoder *d) {
    tn_fail(c, TN_BAD_FILE, "the TIFF file is damaged or cut short (%s); save or download it again", d->problem);
}

static _Noreturn void fail_rare(tn_ctx *c, const char *why) {
    tn_fail(c, TN_UNSUPPORTED, "the TIFF file is not an ordinary picture (%s); save its values as a .npy file", why);
}

static uint16_t short_field(TIFF *tiff, uint32_t tag) {
    uint16_t value = 0;
    TIFFGetFieldDefaulted(tiff, tag, &value);
    return value;
}

static bool is_grey(uint16_t photometric) {
    return photometric == PHOTOMETRIC_MINISBLACK || photometric == PHOTOMETRIC_MINISWHITE;
}

/* With 16 bits or with alpha, libtiff's own routines for grey lose their place in a tile that reaches past the
 * picture's edge. The skews are the pixels to pass over after each row. */
static void put_grey(TIFFRGBAImage *image, uint32_t *to, uint32_t left, uint32_t top, uint32_t width, uint32_t height,
                     int32_t from_skew, int32_t to_skew, unsigned char *from) {
    (void)left;
    (void)top;
    ptrdiff_t sample_bytes = image->bitspersample / 8, pixel_bytes = sample_bytes * image->samplesperpixel;
    ptrdiff_t high_byte = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? sample_bytes - 1 : 0;
    for (ptrdiff_t y = 0; y < height; y++)
        for (ptrdiff_t x = 0; x < width; x++) {
            const unsigned char *pixel = from + (y * ((ptrdiff_t)width + from_skew) + x) * pixel_bytes + high_byte;
            uint32_t grey = image->photometric == PHOTOMETRIC_MINISWHITE ? 255 - *pixel : *pixel;
            uint32_t alpha = image->samplesperpixel > 1 ? pixel[sample_bytes] : 255;
            to[y * ((ptrdiff_t)width + to_skew) + x] = grey * 0x010101 | alpha << 24;
        }
}

/* libtiff rounds alpha and CMYK differently from Pillow. It leaves premultiplied RGBA unchanged, so the picture is
 * declared to be that. */
static fourth_sample pass_samples_through(tn_ctx *c, TIFF *tiff) {
    uint16_t photometric = short_field(tiff, TIFFTAG_PHOTOMETRIC), samples = short_field(tiff, TIFFTAG_SAMPLESPERPIXEL);
    uint16_t extra_count = 0, *extras = NULL;
    TIFFGetFieldDefaulted(tiff, TIFFTAG_EXTRASAMPLES, &extra_count, &extras);
    uint16_t extra = extra_count ? extras[0] : EXTRASAMPLE_UNSPECIFIED;
    fourth_sample fourth = extra == EXTRASAMPLE_UNASSALPHA   ? STRAIGHT_ALPHA
                           : extra == EXTRASAMPLE_ASSOCALPHA ? PREMULTIPLIED_ALPHA
                                                             : UNUSED;
    if (is_grey(photometric) && samples > 1 + (fourth != UNUSED))
        fail_rare(c, tn_format(c, "it has %d bands", samples));
    bool keeps_alpha =
        photometric == PHOTOMETRIC_RGB || (is_grey(photometric) && short_field(tiff, TIFFTAG_BITSPERSAMPLE) >= 8);
    if (fourth != UNUSED && !keeps_alpha) fail_rare(c, "its alpha goes with neither RGB nor grey of 8 or 16 bits");
    if (photometric == PHOTOMETRIC_SEPARATED && samples == 4 && short_field(tiff, TIFFTAG_INKSET) == INKSET_CMYK) {
        TIFFSetField(tiff, TIFFTAG_PHOTOMETRIC, PHOTOMETRIC_RGB);
        fourth = BLACK_INK;
    }
    if (fourth != UNUSED) TIFFSetField(tiff, TIFFTAG_EXTRASAMPLES, 1, &(uint16_t){EXTRASAMPLE_ASSOCALPHA});
    return fourth;
}

static void unpack_pixel(uint8_t *p, fourth_sample fourth) {
    uint32_t word;
    memcpy(&word, p, sizeof word);
    uint8_t stored[] = {TIFFGetR(word), TIFFGetG(word), TIFFGetB(word), TIFFGetA(word)};
    for (int channel = 0; channel < 3; channel++)
        p[channel] = fourth == BLACK_INK ? cli_under_black_ink(255 - stored[channel], 255 - stored[3])
                     : fourth == PREMULTIPLIED_ALPHA && stored[3]
                         ? (uint8_t)tn_imin(255 * stored[channel] / stored[3], 255)
                         : stored[channel];
    p[3] = fourth == STRAIGHT_ALPHA || fourth == PREMULTIPLIED_ALPHA ? stored[3] : 255;
}

/* libtiff allocates a whole strip or tile, whose size a small file can set at will. */
static void check_piece_size(tn_ctx *c, TIFF *tiff, cli_rgba picture) {
    enum { MAX_BYTES_PER_PIXEL = 16, SPARE_BYTES = 1 << 26 };
    uint64_t bytes = TIFFIsTiled(tiff) ? TIFFTileSize64(tiff) : TIFFStripSize64(tiff);
    if (bytes > SPARE_BYTES + MAX_BYTES_PER_PIXEL * (uint64_t)picture.width * (uint64_t)picture.height)
        fail_rare(c, "its strips or tiles are far larger than the picture");
}

cli_rgba cli_decode_tiff(tn_ctx *c, tn_bytes file, uint32_t *orientation) {
    decoder *d = TN_NEW(c, decoder, 1);
    d->stream.file = file;
    tn_defer(c, release, d);
    TIFFSetWarningHandler(NULL);
    TIFFSetErrorHandler(NULL);
    TIFFSetErrorHandlerExt(on_error);
    d->tiff = TIFFClientOpen("", "r", d, on_read, on_read, on_seek, on_close, on_size, on_map, on_unmap);
    if (!d->tiff) fail_damaged(c, d);
    uint16_t format = short_field(d->tiff, TIFFTAG_SAMPLEFORMAT);
    if (format != SAMPLEFORMAT_UINT && format != SAMPLEFORMAT_VOID) fail_rare(c, "its samples are signed or floats");
    fourth_sample fourth = pass_samples_through(c, d->tiff);
    if (!TIFFRGBAImageBegin(&d->image, d->tiff, true, d->problem)) fail_rare(c, d->problem);
    cli_rgba picture = cli_new_rgba(c, d->image.width, d->image.height);
    check_piece_size(c, d->tiff, picture);

    if (is_grey(d->image.photometric) && d->image.isContig && d->image.bitspersample >= 8)
        d->image.put.contig = put_grey;
    /* libtiff can mirror a picture but cannot rotate it, so it is asked for the rows as they are stored. */
    *orientation = d->image.req_orientation = d->image.orientation;
    for (int value = 0; d->image.Bitdepth16To8 && value <= UINT16_MAX; value++)
        d->image.Bitdepth16To8[value] = (uint8_t)(value >> 8); /* the high byte, as for PNG */
    *d->problem = '\0';
    if (!TIFFRGBAImageGet(&d->image, (uint32_t *)picture.pixels, d->image.width, d->image.height) || *d->problem)
        fail_damaged(c, d);
    for (int y = 0; y < picture.height; y++)
        for (int x = 0; x < picture.width; x++) unpack_pixel(cli_rgba_pixel(picture, x, y), fourth);
    return picture;
}

#else

cli_rgba cli_decode_tiff(tn_ctx *c, tn_bytes file, uint32_t *orientation) {
    (void)file;
    (void)orientation;
    cli_fail_without(c, "TIFF pictures", "libtiff-dev");
}

#endif
