#include "cli/files/picture.h"

#ifdef TN_HAVE_WEBP
#include <webp/demux.h>

static void release(void *decoder) { WebPAnimDecoderDelete(decoder); }

static _Noreturn void fail_damaged(tn_ctx *c) {
    tn_fail(c, TN_BAD_FILE, "the WebP file is damaged or cut short; save or download it again");
}

/* Some writers keep the prefix that the block has in a JPEG file. */
static tn_bytes find_exif(const WebPDemuxer *chunks) {
    WebPChunkIterator found;
    if (!WebPDemuxGetChunk(chunks, "EXIF", 1, &found)) return (tn_bytes){0};
    tn_bytes block = {found.chunk.bytes, found.chunk.size};
    WebPDemuxReleaseChunkIterator(&found);
    size_t prefix = CLI_STARTS_WITH(block, CLI_EXIF_PREFIX) ? sizeof CLI_EXIF_PREFIX - 1 : 0;
    return (tn_bytes){block.data + prefix, block.size - prefix};
}

/* The decoder of animations takes a still picture as one frame, and places a first frame on its canvas. */
cli_rgba cli_decode_webp(tn_ctx *c, tn_bytes file, tn_bytes *exif) {
    int width, height;
    if (!WebPGetInfo(file.data, file.size, &width, &height)) fail_damaged(c);
    cli_rgba picture = cli_new_rgba(c, width, height);
    WebPAnimDecoder *decoder = WebPAnimDecoderNew(&(WebPData){file.data, file.size}, NULL);
    if (!decoder) fail_damaged(c);
    tn_defer(c, release, decoder);
    WebPAnimInfo canvas;
    uint8_t *pixels;
    if (!WebPAnimDecoderGetInfo(decoder, &canvas) || canvas.canvas_width != (uint32_t)width ||
        canvas.canvas_height != (uint32_t)height || !WebPAnimDecoderGetNext(decoder, &pixels, &(int){0}))
        fail_damaged(c);
    memcpy(picture.pixels, pixels, 4 * (size_t)width * (size_t)height);
    *exif = find_exif(WebPAnimDecoderGetDemuxer(decoder));
    return picture;
}

#else

cli_rgba cli_decode_webp(tn_ctx *c, tn_bytes file, tn_bytes *exif) {
    (void)file;
    (void)exif;
    cli_fail_without(c, "WebP pictures", "libwebp-dev");
}

#endif
