/* The offsets here are those of PKWARE's APPNOTE, sections 4.3 and 4.5.3. */
#include "import/common/zip.h"

#include <string.h>

enum { LOCAL_HEADER = 30, CENTRAL_HEADER = 46, END_RECORD = 22, LOCATOR = 20, END_RECORD_64 = 56, ZIP64_FIELD = 1 };

typedef struct {
    uint64_t size, stored_size, header;
    bool is_plain;
} entry;

static _Noreturn void fail_damaged(tn_ctx *c, const char *what) {
    tn_fail(c, TN_BAD_MODEL, "the zip archive %s; it is cut short or damaged, so download or export it again", what);
}

static uint64_t number_at(const uint8_t *at, int bytes) {
    uint64_t value = 0;
    while (bytes--) value = value << 8 | at[bytes];
    return value;
}

static const uint8_t *span(tn_ctx *c, tn_bytes bytes, uint64_t offset, uint64_t size) {
    if (offset > bytes.size || size > bytes.size - offset) fail_damaged(c, "points past its own end");
    return bytes.data + offset;
}

static const uint8_t *record(tn_ctx *c, tn_bytes bytes, uint64_t offset, uint64_t size, const char *signature) {
    const uint8_t *at = span(c, bytes, offset, size);
    if (memcmp(at, signature, 4) != 0) fail_damaged(c, "lacks one of its headers");
    return at;
}

tn_bytes tn_first_zip_name(tn_bytes bytes) {
    bool is_zip = bytes.size >= LOCAL_HEADER && memcmp(bytes.data, "PK\3\4", 4) == 0;
    size_t length = is_zip ? number_at(bytes.data + 26, 2) : 0;
    return length && length <= bytes.size - LOCAL_HEADER ? (tn_bytes){bytes.data + LOCAL_HEADER, length}
                                                         : (tn_bytes){0};
}

/* A comment of up to 64 KB may follow the last record. */
static size_t find_end(tn_ctx *c, tn_bytes bytes) {
    for (size_t back = END_RECORD; back <= bytes.size && back <= END_RECORD + UINT16_MAX; back++)
        if (memcmp(bytes.data + bytes.size - back, "PK\5\6", 4) == 0) return bytes.size - back;
    fail_damaged(c, "has no list of its files");
}

/* Each field that does not fit 32 bits is all ones, and has its value in an extra field. */
static void read_wide_fields(tn_ctx *c, entry *file, tn_bytes extra) {
    uint64_t *fields[] = {&file->size, &file->stored_size, &file->header};
    for (uint64_t at = 0; at + 4 <= extra.size; at += 4 + number_at(extra.data + at + 2, 2)) {
        if (number_at(extra.data + at, 2) != ZIP64_FIELD) continue;
        for (int i = 0, taken = 0; i < TN_COUNT(fields); i++)
            if (*fields[i] == UINT32_MAX) *fields[i] = number_at(span(c, extra, at + 4 + 8ULL * taken++, 8), 8);
        return;
    }
}

/* Returns the offset of the next entry. */
static uint64_t read_entry(tn_ctx *c, tn_zip *zip, uint64_t offset) {
    const uint8_t *at = record(c, zip->bytes, offset, CENTRAL_HEADER, "PK\1\2");
    size_t name_size = number_at(at + 28, 2), extra_size = number_at(at + 30, 2);
    const uint8_t *name = span(c, zip->bytes, offset + CENTRAL_HEADER, name_size + extra_size);
    entry file = {number_at(at + 24, 4), number_at(at + 20, 4), number_at(at + 42, 4),
                  .is_plain = number_at(at + 10, 2) == 0 && !(at[8] & 1)};
    read_wide_fields(c, &file, (tn_bytes){name + name_size, extra_size});
    const char *text = tn_format(c, "%.*s", (int)name_size, name);
    TN_PUSH(c, zip->names, text);
    tn_map_put_string(c, &zip->entry_named, text, tn_copy(c, &file, sizeof file));
    return offset + CENTRAL_HEADER + name_size + extra_size + number_at(at + 32, 2);
}

tn_zip tn_open_zip(tn_ctx *c, tn_bytes bytes) {
    size_t end = find_end(c, bytes);
    uint64_t count = number_at(bytes.data + end + 10, 2), offset = number_at(bytes.data + end + 16, 4);
    if (end >= LOCATOR && memcmp(bytes.data + end - LOCATOR, "PK\6\7", 4) == 0) {
        const uint8_t *wide = record(c, bytes, number_at(bytes.data + end - LOCATOR + 8, 8), END_RECORD_64, "PK\6\6");
        count = number_at(wide + 32, 8), offset = number_at(wide + 48, 8);
    }
    if (count > TN_MAX_ZIP_FILES)
        tn_fail(c, TN_UNSUPPORTED, "the zip archive lists over %d files, which is the limit", TN_MAX_ZIP_FILES);
    tn_zip zip = {bytes};
    while (count--) offset = read_entry(c, &zip, offset);
    return zip;
}

tn_bytes tn_zip_file(tn_ctx *c, const tn_zip *zip, const char *name) {
    const entry *file = tn_map_get_string(&zip->entry_named, name);
    if (!file) fail_damaged(c, tn_format(c, "lacks %s", tn_quoted(c, name)));
    if (!file->is_plain || file->size != file->stored_size)
        tn_fail(c, TN_UNSUPPORTED,
                "%s is compressed or encrypted, so the archive has been repacked; use the file as it was saved, or "
                "pack it with `zip -0`",
                tn_quoted(c, name));
    const uint8_t *at = record(c, zip->bytes, file->header, LOCAL_HEADER, "PK\3\4");
    uint64_t start = file->header + LOCAL_HEADER + number_at(at + 26, 2) + number_at(at + 28, 2);
    return (tn_bytes){span(c, zip->bytes, start, file->size), (size_t)file->size};
}
