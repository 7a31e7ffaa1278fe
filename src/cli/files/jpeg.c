#include "cli/files/picture.h"

#ifdef TN_HAVE_JPEG
#include <stdio.h> /* jpeglib.h needs FILE */

#include <jpeglib.h>

#include <jerror.h>

#define EXIF_MARKER (JPEG_APP0 + 1)

static void release(void *jpeg) { jpeg_destroy_decompress(jpeg); }

static void on_error(j_common_ptr jpeg) {
    char why[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, why);
    tn_fail(jpeg->client_data, TN_BAD_FILE, "the JPEG file cannot be decoded (%s); save or download it again", why);
}

/* libjpeg only warns of missing pixels and then invents them, so such a warning is treated as an error. */
static void on_message(j_common_ptr jpeg, int level) {
    int code = jpeg->err->msg_code;
    if (level < 0 &&
        (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC))
        on_error(jpeg);
}

static tn_bytes find_exif(tn_ctx *c, j_decompress_ptr jpeg) {
    size_t prefix = sizeof CLI_EXIF_PREFIX - 1;
    for (jpeg_saved_marker_ptr marker = jpeg->marker_list; marker; marker = marker->next) {
        tn_bytes block = {marker->data, marker->data_length};
        if (CLI_STARTS_WITH(block, CLI_EXIF_PREFIX))
            return (tn_bytes){tn_copy(c, block.data + prefix, block.size - prefix), block.size - prefix};
    }
    return (tn_bytes){0};
}

/* A JPEG file holds CMYK inverted, with 255 for no ink. */
static void cmyk_to_rgb(const uint8_t *cmyk, uint8_t *rgb, int width) {
    for (int x = 0; x < width; x++, cmyk += 4)
        for (int channel = 0; channel < 3; channel++) *rgb++ = cli_under_black_ink(cmyk[channel], cmyk[3]);
}

cli_picture cli_decode_jpeg(tn_ctx *c, tn_bytes file, tn_bytes *exif) {
    j_decompress_ptr jpeg = TN_NEW(c, struct jpeg_decompress_struct, 1);
    jpeg->client_data = c;
    jpeg->err = jpeg_std_error(TN_NEW(c, struct jpeg_error_mgr, 1));
    jpeg->err->error_exit = on_error;
    jpeg->err->emit_message = on_message;
    tn_defer(c, release, jpeg);
    jpeg_create_decompress(jpeg);
    jpeg_mem_src(jpeg, file.data, file.size);
    jpeg_save_markers(jpeg, EXIF_MARKER, 0xffff);
    jpeg_read_header(jpeg, TRUE);
    *exif = find_exif(c, jpeg);
    cli_picture picture = cli_new_picture(c, jpeg->image_width, jpeg->image_height);

    uint8_t *cmyk = jpeg->num_components == 4 ? tn_alloc(c, 4 * (size_t)picture.width) : NULL;
    jpeg->out_color_space = cmyk ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(jpeg);
    for (int y = 0; y < picture.height; y++) {
        JSAMPROW row = cmyk ? cmyk : cli_pixel(picture, 0, y);
        jpeg_read_scanlines(jpeg, &row, 1);
        if (cmyk) cmyk_to_rgb(cmyk, cli_pixel(picture, 0, y), picture.width);
    }
    return picture;
}

#else

cli_picture cli_decode_jpeg(tn_ctx *c, tn_bytes file, tn_bytes *exif) {
    (void)file;
    (void)exif;
    cli_fail_without(c, "JPEG pictures", "libjpeg-dev");
}

#endif
