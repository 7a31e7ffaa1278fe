#include "cli/files/numpy.h"

#ifdef TN_HAVE_ZIP
#include <zip.h>

#include "cli/terminal.h"
#include "support/file.h"
#include "support/map.h"

/* An archive in memory. libzip never sees a path, so files are read and replaced by the same rules as everywhere. */
typedef struct {
    zip_source_t *bytes;
    zip_t *zip;
    zip_file_t *member;
} archive;

static void release(void *argument) {
    archive *a = argument;
    if (a->member) zip_fclose(a->member);
    if (a->zip) zip_discard(a->zip);
    zip_source_free(a->bytes);
}

static _Noreturn void fail_damaged(tn_ctx *c, const char *why) {
    tn_fail(c, TN_BAD_FILE, "the .npz file is damaged or cut short (%s); save it again with numpy.savez", why);
}

static archive *open_archive(tn_ctx *c, tn_bytes bytes, int flags) {
    archive *a = TN_NEW(c, archive, 1);
    tn_defer(c, release, a);
    zip_error_t *error = TN_NEW(c, zip_error_t, 1);
    a->bytes = zip_source_buffer_create(bytes.data, bytes.size, 0, error);
    a->zip = a->bytes ? zip_open_from_source(a->bytes, flags, error) : NULL;
    if (!a->zip) {
        const char *why = tn_format(c, "%s", zip_error_strerror(error));
        zip_error_fini(error);
        fail_damaged(c, why);
    }
    zip_source_keep(a->bytes); /* one reference is the zip's, and one ours */
    return a;
}

static tn_bytes read_member(tn_ctx *c, archive *a, const zip_stat_t *entry) {
    a->member = zip_fopen_index(a->zip, entry->index, 0);
    if (!a->member) fail_damaged(c, zip_strerror(a->zip));
    if (entry->size >= SIZE_MAX / 2) fail_damaged(c, "an impossible size");
    /* Asking for a byte too many reaches the end, which is where libzip tests the checksum. */
    uint8_t *data = tn_alloc(c, entry->size + 1);
    size_t size = 0;
    for (zip_int64_t got = 1; got > 0 && size <= entry->size; size += (size_t)got) {
        got = zip_fread(a->member, data + size, entry->size + 1 - size);
        if (got < 0) fail_damaged(c, zip_file_strerror(a->member));
    }
    if (size != entry->size) fail_damaged(c, "an array is not of the stated size");
    zip_fclose(a->member);
    a->member = NULL;
    return (tn_bytes){data, size};
}

/* A folder, or the notes that macOS adds when it compresses files. */
static bool is_clutter(const zip_stat_t *entry) {
    const char *slash = strrchr(entry->name, '/');
    return (slash && !slash[1] && !entry->size) || strncmp(entry->name, "__MACOSX/", strlen("__MACOSX/")) == 0;
}

tn_named_tensors cli_read_npz(tn_ctx *c, tn_bytes file) {
    archive *a = open_archive(c, file, ZIP_RDONLY);
    tn_named_tensors arrays = {0};
    for (zip_int64_t i = 0; i < zip_get_num_entries(a->zip, 0); i++) {
        zip_stat_t entry;
        /* The name is read raw. Otherwise libzip would decode one that has control characters as code page 437. */
        if (zip_stat_index(a->zip, (zip_uint64_t)i, ZIP_FL_ENC_RAW, &entry) != 0) fail_damaged(c, zip_strerror(a->zip));
        if (is_clutter(&entry)) continue;
        int length = (int)strlen(entry.name);
        if (length >= 4 && strcmp(entry.name + length - 4, ".npy") == 0) length -= 4;
        const char *name = tn_format(c, "%.*s", length, entry.name);
        tn_push_context(c, "array '%s'", tn_printable(c, name));
        tn_bytes member = read_member(c, a, &entry);
        if (!cli_is_npy(member))
            tn_fail(c, TN_BAD_FILE, "this member of the zip is not a NumPy array; save the inputs with numpy.savez");
        TN_PUSH(c, arrays, (tn_named_tensor){name, cli_read_npy(c, member)});
        tn_pop_context(c);
    }
    return arrays;
}

static _Noreturn void fail_to_pack(tn_ctx *c, const char *why) {
    tn_fail(c, TN_BAD_FILE, "cannot put together the .npz file: %s", why);
}

/* libzip only marks a name as UTF-8 if it has no control characters, and NumPy would misread one that is unmarked. */
static bool keeps_name(zip_t *zip, zip_uint64_t index, const char *name) {
    bool is_ascii = true;
    for (const char *at = name; *at; at++) is_ascii &= (*at & 0x80) == 0;
    const char *decoded = zip_get_name(zip, index, ZIP_FL_ENC_GUESS);
    return is_ascii || (decoded && strcmp(decoded, name) == 0);
}

static void add_array(tn_ctx *c, zip_t *zip, tn_named_tensor array) {
    enum { JANUARY_1_1980 = 1 << 5 | 1 }; /* a fixed date, so that equal arrays give equal files */
    tn_push_context(c, "saving '%s'", tn_printable(c, array.name));
    DLTensor t = array.tensor.dtype.code == kDLBfloat ? tn_dl_convert(c, &array.tensor, TN_DL_FLOAT32) : array.tensor;
    tn_bytes header = cli_npy_header(c, &t);
    size_t size = tn_dl_bytes(c, t.dtype, tn_dl_shape(&t));
    zip_buffer_fragment_t parts[] = {{(uint8_t *)header.data, header.size}, {size ? tn_dl_data(&t) : NULL, size}};
    const char *name = tn_format(c, "%s.npy", array.name);
    if (strlen(name) > UINT16_MAX) fail_to_pack(c, "the name is too long for a zip");
    zip_source_t *source = zip_source_buffer_fragment(zip, parts, size ? 2 : 1, 0);
    zip_int64_t index = source ? zip_file_add(zip, name, source, ZIP_FL_ENC_GUESS) : -1;
    if (index < 0) zip_source_free(source);
    if (index < 0 || zip_set_file_compression(zip, (zip_uint64_t)index, ZIP_CM_STORE, 0) != 0 ||
        zip_file_set_dostime(zip, (zip_uint64_t)index, 0, JANUARY_1_1980, 0) != 0)
        fail_to_pack(c, zip_strerror(zip));
    if (!keeps_name(zip, (zip_uint64_t)index, name))
        fail_to_pack(c, "the name is not printable UTF-8; rename the tensor in the model");
    tn_pop_context(c);
}

static void copy_out(tn_ctx *c, tn_sink *sink, void *source) {
    enum { PIECE_BYTES = 1 << 20 };
    void *piece = tn_alloc(c, PIECE_BYTES);
    zip_int64_t got = zip_source_open(source);
    while (got >= 0 && (got = zip_source_read(source, piece, PIECE_BYTES)) > 0)
        tn_sink_write(c, sink, piece, (size_t)got);
    if (got < 0) fail_to_pack(c, zip_error_strerror(zip_source_error(source)));
    zip_source_close(source);
}

void cli_write_npz(tn_ctx *c, const char *path, tn_named_tensors arrays) {
    if (!arrays.len) { /* libzip would write nothing at all */
        static const char empty_zip[22] = "PK\5\6";
        tn_write_file(c, path, empty_zip, sizeof empty_zip);
        return;
    }
    archive *a = open_archive(c, (tn_bytes){0}, ZIP_TRUNCATE);
    tn_map saved = {0}; /* a model may list an output twice */
    TN_EACH (array, arrays) {
        if (!tn_map_get_string(&saved, array.name)) add_array(c, a->zip, array);
        tn_map_put_string(c, &saved, array.name, array.name);
    }
    if (zip_close(a->zip) != 0) fail_to_pack(c, zip_strerror(a->zip));
    a->zip = NULL;
    tn_replace_file(c, path, copy_out, a->bytes);
}

#else

tn_named_tensors cli_read_npz(tn_ctx *c, tn_bytes file) {
    (void)file;
    cli_fail_without(c, ".npz files", "libzip-dev");
}

void cli_write_npz(tn_ctx *c, const char *path, tn_named_tensors arrays) {
    (void)path;
    (void)arrays;
    cli_fail_without(c, ".npz files", "libzip-dev");
}

#endif
