/* Reads and validates the blocks of an artifact, whose layout is in format.h. */
#include "runtime/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/checksum.h"
#include "runtime/error.h"
#include "runtime/format.h"
#include "runtime/os/mapped_weights.h"

/* Blocks are read in pieces, which are small enough to be still in the cache when their checksum is computed. */
enum { PIECE_BYTES = 1 << 17, CHECKSUM_BYTES = sizeof(uint64_t) };

typedef struct {
    tn_origin origin;
    uint64_t at;
    tn_artifact_label label;
    tn_error *err;
} reader;

#define REFUSE(in, status, format, ...) TN_ERROR((in)->err, status, "%s " format, (in)->label.text, ##__VA_ARGS__)
#define ADVICE "; copy or compile it again"

tn_artifact_label tn_label_artifact(const char *path) {
    tn_artifact_label label = {"the artifact"};
    if (path) snprintf(label.text, sizeof label.text, "\"%.500s\"", path);
    return label;
}

static tn_status truncated(reader *in) {
    return REFUSE(in, TN_BAD_MODEL, "is truncated: it ends after %" PRIu64 " bytes" ADVICE, in->origin.size);
}

static tn_status unreadable(reader *in, const char *why) {
    return TN_ERROR(in->err, TN_BAD_FILE, "cannot read %s: %s", in->label.text, why);
}

static tn_status no_memory(reader *in) { return REFUSE(in, TN_NO_MEMORY, "does not fit in the memory that is free"); }

static tn_status read_bytes(reader *in, void *into, size_t size) {
    if (size > in->origin.size - in->at) return truncated(in);
    int error = tn_origin_read(&in->origin, in->at, into, size);
    if (error) return unreadable(in, error > 0 ? strerror(error) : "it was cut short while it was being read");
    in->at += size;
    return TN_OK;
}

/* Reads a block and verifies its checksum. If `keep` is false, `into` only has to hold one piece, and is reused. */
static tn_status read_block(reader *in, const char *what, void *into, uint64_t size, bool keep) {
    tn_checksum sum = tn_checksum_start();
    if (keep) tn_origin_read_in_parallel(&in->origin, in->at, into, (size_t)size, &sum);
    in->at += sum.size;
    for (uint64_t done = sum.size; done < size; done += PIECE_BYTES) {
        size_t piece_bytes = size - done < PIECE_BYTES ? (size_t)(size - done) : PIECE_BYTES;
        char *piece = (char *)into + (keep ? done : 0);
        TN_TRY(read_bytes(in, piece, piece_bytes));
        tn_checksum_add(&sum, piece, piece_bytes);
    }
    uint64_t stored = 0;
    TN_TRY(read_bytes(in, &stored, sizeof stored));
    if (stored == tn_checksum_value(&sum)) return TN_OK;
    return REFUSE(in, TN_BAD_MODEL, "is damaged: the checksum of its %s is wrong" ADVICE, what);
}

static tn_status check_kind(reader *in) {
    static const char lfs[] = "version https://git-lfs";
    char start[sizeof lfs] = "";
    size_t size = in->origin.size < sizeof start - 1 ? (size_t)in->origin.size : sizeof start - 1;
    if (size == 0) return REFUSE(in, TN_BAD_MODEL, "is empty" ADVICE);
    TN_TRY(read_bytes(in, start, size));
    in->at = 0;
    if (strcmp(start, lfs) == 0)
        return REFUSE(in, TN_BAD_MODEL, "is a Git LFS pointer; run `git lfs pull` to get the file itself");
    size_t magic_bytes = sizeof TN_ARTIFACT_MAGIC - 1;
    if (memcmp(start, TN_ARTIFACT_MAGIC, size < magic_bytes ? size : magic_bytes) != 0)
        return REFUSE(in, TN_BAD_MODEL, "is not a Tenon artifact; `tenon compile MODEL -o OUT.tenon` makes one");
    return TN_OK;
}

static tn_status read_preamble(reader *in, tn_preamble *preamble) {
    TN_TRY(check_kind(in));
    TN_TRY(read_block(in, "header", preamble, sizeof *preamble, true));
    if (preamble->version > TN_FORMAT_VERSION)
        return REFUSE(in, TN_UNSUPPORTED,
                      "has format version %" PRIu32 ", but Tenon %s reads up to version %d; upgrade Tenon, or compile "
                      "the model again with this one",
                      preamble->version, tn_version(), TN_FORMAT_VERSION);
    if (preamble->version < 1 || preamble->section_count > TN_MAX_SECTIONS)
        return REFUSE(in, TN_BAD_MODEL, "is damaged: its header makes no sense" ADVICE);
    return TN_OK;
}

/* Checks the sections' sizes against the file's size, before any memory is allocated for them. */
static tn_status check_sizes(reader *in, const tn_section *sections, uint32_t count) {
    uint64_t left = in->origin.size - in->at;
    for (uint32_t i = 0; i < count; i++) {
        if (left < CHECKSUM_BYTES || sections[i].size > left - CHECKSUM_BYTES) return truncated(in);
        left -= sections[i].size + CHECKSUM_BYTES;
    }
    if (left)
        return REFUSE(in, TN_BAD_MODEL, "is damaged: it goes on for %" PRIu64 " bytes after its end" ADVICE, left);
    return TN_OK;
}

/* If `region` is NULL, the section is verified and then discarded. */
static tn_status read_section_into(reader *in, const char *what, tn_section section, tn_memory *region) {
    tn_memory piece = {0}, *into = region ? region : &piece;
    if (into->data) return REFUSE(in, TN_BAD_MODEL, "is damaged: it holds its %s twice" ADVICE, what);
    if (!tn_memory_reserve(into, region ? (int64_t)section.size : PIECE_BYTES, 0)) return no_memory(in);
    tn_status status = read_block(in, what, into->data, section.size, region != NULL);
    tn_memory_free(&piece);
    return status;
}

static tn_status read_weights(reader *in, tn_section section, tn_reading reading, tn_contents *contents) {
    contents->weight_bytes = (int64_t)section.size;
    bool may_map = (reading == TN_READ_MAPPED || reading == TN_READ_CACHED) && !contents->weights.data;
    if (!may_map ||
        !tn_map_stored_weights(&in->origin, in->at, section.size, reading == TN_READ_CACHED, &contents->weights))
        return read_section_into(in, "weights", section, reading == TN_READ_MANIFEST ? NULL : &contents->weights);
    in->at += section.size + CHECKSUM_BYTES;
    return TN_OK;
}

/* The strings must come in groups of `count`. */
static tn_status read_strings(reader *in, const char *what, tn_section section, size_t count, tn_memory *region) {
    TN_TRY(read_section_into(in, what, section, region));
    size_t ends = 0;
    for (int64_t i = 0; i < region->bytes; i++) ends += !region->data[i];
    if (ends && ends % count == 0 && !region->data[region->bytes - 1]) return TN_OK;
    return REFUSE(in, TN_BAD_MODEL, "is damaged: its %s makes no sense" ADVICE, what);
}

static tn_status read_section(reader *in, tn_section section, tn_reading reading, tn_contents *contents) {
    bool keep = reading != TN_READ_MANIFEST;
    switch (section.kind) {
    case TN_SECTION_MANIFEST: return read_section_into(in, "manifest", section, &contents->manifest_bytes);
    case TN_SECTION_CODE: return read_section_into(in, "code", section, keep ? &contents->code : NULL);
    case TN_SECTION_WEIGHTS: return read_weights(in, section, reading, contents);
    case TN_SECTION_NAME: return read_strings(in, "name", section, 1, &contents->name);
    case TN_SECTION_METADATA: return read_strings(in, "metadata", section, 2, &contents->metadata);
    case TN_SECTION_ENTRY:
        if (contents->further_entries == TN_MAX_ENTRIES - 1)
            return REFUSE(in, TN_BAD_MODEL, "is damaged: it has too many entry points" ADVICE);
        return read_section_into(in, "entry point", section, &contents->entries[contents->further_entries++]);
    case TN_SECTION_NEEDS_SEED:
    case TN_SECTION_HAS_STATE:
    case TN_SECTION_HAS_LAUNCH_TRAITS:
    case TN_SECTION_DERIVES_WEIGHTS: return read_section_into(in, "extra section", section, NULL);
    default:
        if (section.flags & TN_SECTION_OPTIONAL) return read_section_into(in, "extra section", section, NULL);
        return REFUSE(in, TN_UNSUPPORTED, "has a section of kind %" PRIu32 ", which Tenon %s cannot use; upgrade Tenon",
                      section.kind, tn_version());
    }
}

static tn_status read_contents(reader *in, tn_reading reading, tn_contents *contents) {
    tn_preamble preamble = {0};
    tn_section sections[TN_MAX_SECTIONS] = {0};
    TN_TRY(read_preamble(in, &preamble));
    TN_TRY(read_block(in, "table of sections", sections, preamble.section_count * sizeof sections[0], true));
    TN_TRY(check_sizes(in, sections, preamble.section_count));
    for (uint32_t i = 0; i < preamble.section_count; i++) TN_TRY(read_section(in, sections[i], reading, contents));
    tn_status status = tn_contents_decode_manifest(contents);
    if (status == TN_NO_MEMORY) return no_memory(in);
    return status ? REFUSE(in, TN_BAD_MODEL, "is damaged: its manifest makes no sense" ADVICE) : TN_OK;
}

static tn_status measure_file(reader *in) {
    struct stat info;
    if (in->origin.fd < 0 || fstat(in->origin.fd, &info) != 0) return unreadable(in, strerror(errno));
    if (S_ISDIR(info.st_mode)) return unreadable(in, "it is a folder; name a file");
    if (!S_ISREG(info.st_mode)) return unreadable(in, "it is a pipe or a device; save its contents to a file first");
    in->origin.size = (uint64_t)info.st_size;
    return TN_OK;
}

tn_status tn_contents_read_file(tn_contents *contents, const char *path, tn_reading reading, tn_error *err) {
    reader in = {.label = tn_label_artifact(path), .err = err};
    in.origin.fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* do not block on a pipe with no writer */
    tn_status status = measure_file(&in);
    if (status == TN_OK) status = read_contents(&in, reading, contents);
    if (in.origin.fd >= 0) close(in.origin.fd);
    return status;
}

tn_status tn_contents_read_memory(tn_contents *contents, const void *bytes, size_t size, tn_error *err) {
    reader in = {{bytes, -1, size}, .label = tn_label_artifact(NULL), .err = err};
    return read_contents(&in, TN_READ_ALL, contents);
}

void tn_contents_free(tn_contents *contents) {
    for (int i = 0; i < contents->further_entries; i++) tn_memory_free(&contents->entries[i]);
    tn_memory_free(&contents->name);
    tn_memory_free(&contents->metadata);
    tn_memory_free(&contents->code);
    tn_memory_free(&contents->weights);
    tn_memory_free(&contents->manifest_bytes);
    tn_memory_free(&contents->manifest_arrays);
    tn_memory_free(&contents->state_arrays);
}
