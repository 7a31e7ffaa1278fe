/* Only the first frame is decoded, so a long animation costs no more than a still picture. */
#include "cli/files/picture.h"

#ifdef TN_HAVE_GIF
#include <gif_lib.h>

static void release(void *gif) { DGifCloseFile(gif, NULL); }

static _Noreturn void fail_damaged(tn_ctx *c, int error) {
    tn_fail(c, TN_BAD_FILE, "the GIF file is damaged or cut short (%s); save or download it again",
            GifErrorString(error) ?: "no reason is given");
}

static void check(tn_ctx *c, const GifFileType *gif, int result) {
    if (result != GIF_OK) fail_damaged(c, gif->Error);
}

static int on_read(GifFileType *gif, GifByteType *to, int size) {
    return (int)cli_stream_read(gif->UserData, to, size);
}

/* Reads up to the first frame's pixels. Gives the index of its transparent colour, or NO_TRANSPARENT_COLOR. */
static int find_first_frame(tn_ctx *c, GifFileType *gif) {
    GraphicsControlBlock control = {.TransparentColor = NO_TRANSPARENT_COLOR};
    for (;;) {
        GifRecordType record;
        check(c, gif, DGifGetRecordType(gif, &record));
        if (record == IMAGE_DESC_RECORD_TYPE) break;
        if (record != EXTENSION_RECORD_TYPE) fail_damaged(c, D_GIF_ERR_NO_IMAG_DSCR);
        int code;
        GifByteType *block; /* its first byte is its length */
        check(c, gif, DGifGetExtension(gif, &code, &block));
        if (block && code == GRAPHICS_EXT_FUNC_CODE) DGifExtensionToGCB(block[0], block + 1, &control);
        while (block) check(c, gif, DGifGetExtensionNext(gif, &block));
    }
    check(c, gif, DGifGetImageDesc(gif));
    return control.TransparentColor;
}

/* With no palette, an index is a shade of grey. One that is past the palette's end is black. */
static void make_palette(const ColorMapObject *map, int transparent, uint8_t palette[256][4]) {
    for (int i = 0; i < 256; i++) {
        uint8_t grey = map ? 0 : (uint8_t)i;
        GifColorType colour = map && i < map->ColorCount ? map->Colors[i] : (GifColorType){grey, grey, grey};
        memcpy(palette[i], (uint8_t[]){colour.Red, colour.Green, colour.Blue, i == transparent ? 0 : 255}, 4);
    }
}

cli_rgba cli_decode_gif(tn_ctx *c, tn_bytes file) {
    static const struct {
        int first, step;
    } passes[] = {
        {0, 1}, {0, 8}, {4, 8}, {2, 4}, {1, 2}}; /* of a plain frame, and then the four of an interlaced one */
    int error = 0;
    GifFileType *gif = DGifOpen(tn_copy(c, &(cli_stream){file}, sizeof(cli_stream)), on_read, &error);
    if (!gif) fail_damaged(c, error);
    tn_defer(c, release, gif);
    int transparent = find_first_frame(c, gif);
    GifImageDesc frame = gif->Image;
    if (frame.Width < 1 || frame.Height < 1) fail_damaged(c, D_GIF_ERR_IMAGE_DEFECT);
    uint8_t palette[256][4];
    make_palette(frame.ColorMap ? frame.ColorMap : gif->SColorMap, transparent, palette);

    /* As in Pillow, the canvas grows to hold the frame, and is transparent around it or else has the first colour. */
    cli_rgba picture = cli_new_rgba(c, tn_imax(gif->SWidth, frame.Left + frame.Width),
                                    tn_imax(gif->SHeight, frame.Top + frame.Height));
    for (int y = 0; y < picture.height; y++)
        for (int x = 0; x < picture.width; x++)
            memcpy(cli_rgba_pixel(picture, x, y), palette[tn_imax(transparent, 0)], 4);
    GifPixelType *row = tn_alloc(c, (size_t)frame.Width);
    for (int pass = frame.Interlace; pass < (frame.Interlace ? TN_COUNT(passes) : 1); pass++)
        for (int y = passes[pass].first; y < frame.Height; y += passes[pass].step) {
            check(c, gif, DGifGetLine(gif, row, frame.Width));
            for (int x = 0; x < frame.Width; x++)
                memcpy(cli_rgba_pixel(picture, frame.Left + x, frame.Top + y), palette[row[x]], 4);
        }
    return picture;
}

#else

cli_rgba cli_decode_gif(tn_ctx *c, tn_bytes file) {
    (void)file;
    cli_fail_without(c, "GIF pictures", "libgif-dev");
}

#endif
