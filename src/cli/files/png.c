#include "cli/files/picture.h"

#ifdef TN_HAVE_PNG
#include <png.h>

typedef struct {
    png_structp png;
    png_infop info;
    cli_stream stream;
} decoder;

static void release(void *argument) {
    decoder *d = argument;
    png_destroy_read_struct(&d->png, &d->info, NULL);
}

static void on_error(png_structp png, const char *why) {
    tn_fail(png_get_error_ptr(png), TN_BAD_FILE, "the PNG file is damaged (%s); save or download it again", why);
}

/* libpng's warnings are ignored. They are about metadata that is not used, such as colour profiles. */
static void on_warning(png_structp png, const char *why) {
    (void)png;
    (void)why;
}

static void on_read(png_structp png, png_bytep to, size_t size) {
    decoder *d = png_get_io_ptr(png);
    if (cli_stream_read(&d->stream, to, (int64_t)size) != (int64_t)size) png_error(png, "it is cut short");
}

cli_rgba cli_decode_png(tn_ctx *c, tn_bytes file, tn_bytes *exif) {
    decoder *d = TN_NEW(c, decoder, 1);
    tn_defer(c, release, d);
    d->stream.file = file;
    d->png = png_create_read_struct(PNG_LIBPNG_VER_STRING, c, on_error, on_warning);
    d->info = png_create_info_struct(d->png);
    if (!d->info) tn_fail(c, TN_NO_MEMORY, "libpng could not start");
    png_set_read_fn(d->png, d, on_read);
    png_read_info(d->png, d->info);
    cli_rgba picture = cli_new_rgba(c, png_get_image_width(d->png, d->info), png_get_image_height(d->png, d->info));

    png_set_expand(d->png);
    png_set_strip_16(d->png);
    png_set_add_alpha(d->png, 0xff, PNG_FILLER_AFTER);
    png_set_gray_to_rgb(d->png);
    int passes = png_set_interlace_handling(d->png);
    png_read_update_info(d->png, d->info);
    TN_ASSERT(c, png_get_rowbytes(d->png, d->info) == 4 * (size_t)picture.width);
    for (int pass = 0; pass < passes; pass++)
        for (int y = 0; y < picture.height; y++) png_read_row(d->png, cli_rgba_pixel(picture, 0, y), NULL);
    png_read_end(d->png, d->info); /* the EXIF block may follow the pixels */

    png_uint_32 size;
    png_bytep block;
    if (png_get_eXIf_1(d->png, d->info, &size, &block)) *exif = (tn_bytes){block, size};
    return picture;
}

tn_bytes cli_encode_png(tn_ctx *c, cli_picture picture) {
    png_image image = {.version = PNG_IMAGE_VERSION,
                       .width = (png_uint_32)picture.width,
                       .height = (png_uint_32)picture.height,
                       .format = PNG_FORMAT_RGB};
    png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
    uint8_t *file = tn_alloc(c, size);
    if (!png_image_write_to_memory(&image, file, &size, false, picture.pixels, 0, NULL))
        tn_fail(c, TN_BAD_FILE, "the picture cannot be saved as PNG (%s)", image.message);
    return (tn_bytes){file, size};
}

#else

tn_bytes cli_encode_png(tn_ctx *c, cli_picture picture) {
    (void)picture;
    cli_fail_without(c, "PNG pictures", "libpng-dev");
}

cli_rgba cli_decode_png(tn_ctx *c, tn_bytes file, tn_bytes *exif) {
    (void)file;
    (void)exif;
    cli_fail_without(c, "PNG pictures", "libpng-dev");
}

#endif
