#include "cli/files/wav.h"

bool cli_is_wav(tn_bytes file) {
    bool is_riff = CLI_STARTS_WITH(file, "RIFF") || CLI_STARTS_WITH(file, "RIFX") || CLI_STARTS_WITH(file, "RF64");
    return is_riff && file.size >= 12 && memcmp(file.data + 8, "WAVE", 4) == 0;
}

#ifdef TN_HAVE_SNDFILE
#include <inttypes.h>

#include <sndfile.h>

static sf_count_t on_size(void *stream) { return (sf_count_t)((const cli_stream *)stream)->file.size; }
static sf_count_t on_seek(sf_count_t offset, int whence, void *stream) {
    return cli_stream_seek(stream, offset, whence);
}
static sf_count_t on_read(void *to, sf_count_t size, void *stream) { return cli_stream_read(stream, to, size); }
static sf_count_t on_tell(void *stream) { return ((const cli_stream *)stream)->at; }
static void release(void *wav) { sf_close(wav); }

static _Noreturn void fail_damaged(tn_ctx *c, const char *why) {
    tn_fail(c, TN_BAD_FILE, "the WAV file is damaged or cut short (%s); save or download it again", why);
}

/* libsndfile would silently decode a truncated file. But a wrong size is not always truncation: a program that writes
 * to a pipe states one near 2 or 4 GiB, and others are off by the header's length. So a file is refused only if its
 * data chunk is short too. */
static void check_length(tn_ctx *c, SNDFILE *wav, const cli_stream *stream) {
    enum { UNKNOWN_FROM = 0x7ff00000 };
    SF_CHUNK_INFO chunk = {"data", 4};
    SF_CHUNK_ITERATOR *found = sf_get_chunk_iterator(wav, &chunk);
    if (!found || sf_get_chunk_size(found, &chunk) != SF_ERR_NO_ERROR || chunk.datalen >= UNKNOWN_FROM) return;
    uint64_t stated = 8 + (uint64_t)cli_unpack(stream->file.data + 4, 4, CLI_STARTS_WITH(stream->file, "RIFX"));
    if (stated > stream->file.size + 1 && chunk.datalen > (int64_t)stream->file.size - stream->at + 1)
        fail_damaged(c, "it has fewer samples than its header says");
}

cli_sound cli_read_wav(tn_ctx *c, tn_bytes file) {
    enum { MAX_SAMPLES = 1 << 28 };
    SF_INFO info = {0};
    cli_stream *stream = tn_copy(c, &(cli_stream){file}, sizeof *stream);
    SNDFILE *wav = sf_open_virtual(&(SF_VIRTUAL_IO){on_size, on_seek, on_read, NULL, on_tell}, SFM_READ, &info, stream);
    if (!wav) fail_damaged(c, sf_strerror(NULL));
    tn_defer(c, release, wav);
    check_length(c, wav, stream);
    if (info.frames < 1 || info.frames > MAX_SAMPLES / info.channels)
        tn_fail(c, TN_BAD_FILE, "a sound must have from 1 to %d samples, but this has %" PRId64 " in each channel",
                MAX_SAMPLES, (int64_t)info.frames);
    cli_sound sound = {info.frames, info.channels, info.samplerate, TN_NEW(c, double, info.frames *info.channels)};
    if (sf_readf_double(wav, sound.samples, info.frames) != info.frames) fail_damaged(c, "its samples end early");
    return sound;
}

#else

cli_sound cli_read_wav(tn_ctx *c, tn_bytes file) {
    (void)file;
    cli_fail_without(c, "WAV files", "libsndfile1-dev");
}

#endif
