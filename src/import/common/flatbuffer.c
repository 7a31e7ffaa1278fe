#include "import/common/flatbuffer.h"

#include <string.h>

typedef struct tn_fb_file {
    tn_bytes bytes;
    /* How many more bytes may be copied. Tables can share a vector, so a small file could otherwise fill the memory. */
    size_t allowance;
} file;

static _Noreturn void damaged(tn_ctx *c, const char *how) {
    tn_fail(c, TN_BAD_MODEL, "the file is damaged or cut short: %s; download or export the model again", how);
}

/* A position that was computed to be before the start has wrapped, and is far past the end. */
static const uint8_t *span(tn_ctx *c, tn_bytes bytes, uint64_t at, uint64_t size) {
    if (at > bytes.size || size > bytes.size - at) damaged(c, "a part of it points outside it");
    return bytes.data + at;
}

static tn_value number_at(tn_ctx *c, tn_bytes bytes, uint64_t at, tn_dtype dtype) {
    return tn_get_value(dtype, span(c, bytes, at, (uint64_t)tn_dtypes[dtype].bytes), 0);
}

static uint64_t follow(tn_ctx *c, const file *f, uint64_t at) {
    return at + (uint64_t)number_at(c, f->bytes, at, TN_U32).i;
}

/* A table's directory (its vtable) holds its own size, the table's size, and then the offset of each field. */
enum { ENTRY_SIZE = 2, HEADER_ENTRIES = 2, OFFSET_SIZE = 4 };

static tn_fb_table table_at(tn_ctx *c, file *f, uint64_t at) {
    uint64_t directory = at - (uint64_t)number_at(c, f->bytes, at, TN_I32).i;
    int size = (int)number_at(c, f->bytes, directory, TN_U16).i;
    if (size < HEADER_ENTRIES * ENTRY_SIZE) damaged(c, "a table has no list of fields");
    span(c, f->bytes, directory, (uint64_t)size);
    return (tn_fb_table){f, at, directory, size / ENTRY_SIZE - HEADER_ENTRIES};
}

tn_fb_table tn_fb_root(tn_ctx *c, tn_bytes bytes) {
    file *f = tn_copy(c, &(file){bytes, 4 * bytes.size + (1 << 20)}, sizeof *f);
    return table_at(c, f, follow(c, f, 0));
}

/* The position of a field in the file, or 0 if it is absent. */
static uint64_t place_of(tn_fb_table table, int field) {
    if (field >= table.field_count) return 0;
    int64_t offset = tn_get_value(TN_U16, table.file->bytes.data + table.directory, HEADER_ENTRIES + field).i;
    return offset ? table.at + (uint64_t)offset : 0;
}

bool tn_fb_has(tn_fb_table table, int field) { return place_of(table, field); }

int64_t tn_fb_int(tn_ctx *c, tn_fb_table table, int field, tn_dtype dtype, int64_t otherwise) {
    uint64_t at = place_of(table, field);
    return at ? number_at(c, table.file->bytes, at, dtype).i : otherwise;
}

float tn_fb_float(tn_ctx *c, tn_fb_table table, int field) {
    uint64_t at = place_of(table, field);
    return at ? (float)number_at(c, table.file->bytes, at, TN_F32).f : 0;
}

tn_fb_table tn_fb_child(tn_ctx *c, tn_fb_table table, int field) {
    uint64_t at = place_of(table, field);
    return at ? table_at(c, table.file, follow(c, table.file, at)) : (tn_fb_table){0};
}

tn_bytes tn_fb_array(tn_ctx *c, tn_fb_table table, int field, tn_dtype dtype) {
    uint64_t at = place_of(table, field);
    if (!at) return (tn_bytes){(const uint8_t *)""};
    at = follow(c, table.file, at);
    uint64_t size = (uint64_t)number_at(c, table.file->bytes, at, TN_U32).i * (uint64_t)tn_dtypes[dtype].bytes;
    return (tn_bytes){span(c, table.file->bytes, at + OFFSET_SIZE, size), size};
}

static tn_bytes array_to_copy(tn_ctx *c, tn_fb_table table, int field, tn_dtype dtype) {
    tn_bytes array = tn_fb_array(c, table, field, dtype);
    if (array.size == 0) return array;
    if (array.size > table.file->allowance || array.size > INT32_MAX / 2)
        damaged(c, "its lists hold more than the whole file does");
    table.file->allowance -= array.size;
    return array;
}

tn_ints tn_fb_ints(tn_ctx *c, tn_fb_table table, int field, tn_dtype dtype) {
    tn_bytes array = array_to_copy(c, table, field, dtype);
    tn_ints values = tn_ints_filled(c, (int)array.size / tn_dtypes[dtype].bytes, 0);
    for (int i = 0; i < values.len; i++) values.v[i] = tn_get_value(dtype, array.data, i).i;
    return values;
}

const char *tn_fb_string(tn_ctx *c, tn_fb_table table, int field) {
    tn_bytes array = array_to_copy(c, table, field, TN_U8);
    return memcpy(tn_alloc(c, array.size + 1), array.data, array.size);
}

tn_fb_tables tn_fb_children(tn_ctx *c, tn_fb_table table, int field) {
    tn_bytes array = array_to_copy(c, table, field, TN_U32);
    tn_fb_tables children = {0};
    for (const uint8_t *item = array.data; item < array.data + array.size; item += OFFSET_SIZE)
        TN_PUSH(c, children, table_at(c, table.file, follow(c, table.file, (uint64_t)(item - table.file->bytes.data))));
    return children;
}

/* ---- FlexBuffers. Offsets point backwards. A value has a tag: its type, above the logarithm of its width. */

enum { FLEX_NULL, FLEX_INT, FLEX_UINT, FLEX_FLOAT, FLEX_FAR_INT = 6, FLEX_FAR_FLOAT = 8, FLEX_MAP, FLEX_BOOL = 26 };

static tn_dtype flex_dtype(tn_ctx *c, int type, uint64_t width) {
    static const tn_dtype dtypes[][4] = {[FLEX_INT] = {TN_I8, TN_I16, TN_I32, TN_I64},
                                         [FLEX_UINT] = {TN_U8, TN_U16, TN_U32, TN_U64},
                                         [FLEX_FLOAT] = {TN_F32, TN_F32, TN_F32, TN_F64}};
    for (int i = 0; i < TN_COUNT(dtypes[0]); i++)
        if ((uint64_t)tn_dtypes[dtypes[type][i]].bytes == width) return dtypes[type][i];
    damaged(c, "a number has no possible width");
}

static uint64_t flex_uint(tn_ctx *c, tn_bytes bytes, uint64_t at, uint64_t width) {
    return (uint64_t)number_at(c, bytes, at, flex_dtype(c, FLEX_UINT, width)).i;
}

static uint64_t flex_follow(tn_ctx *c, tn_bytes bytes, uint64_t at, uint64_t width) {
    return at - flex_uint(c, bytes, at, width);
}

static bool flex_value(tn_ctx *c, tn_bytes bytes, uint64_t at, uint64_t width, int tag, double *number) {
    int type = tag >> 2 == FLEX_BOOL ? FLEX_UINT : tag >> 2;
    if (type >= FLEX_FAR_INT && type <= FLEX_FAR_FLOAT) {
        at = flex_follow(c, bytes, at, width);
        width = 1U << (tag & 3);
        type += FLEX_INT - FLEX_FAR_INT;
    }
    if (type == FLEX_NULL) return false;
    if (type > FLEX_FLOAT) damaged(c, "an option is not a number");
    tn_dtype dtype = flex_dtype(c, type, width);
    *number = tn_convert(TN_F64, dtype, number_at(c, bytes, at, dtype)).f;
    return true;
}

/* Before a map's values are its keys' offset, their width and the count. After them are their tags. */
bool tn_flex_number(tn_ctx *c, tn_bytes bytes, const char *key, double *number) {
    if (bytes.size == 0) return false;
    uint64_t root_width = flex_uint(c, bytes, bytes.size - 1, 1), root_tag = flex_uint(c, bytes, bytes.size - 2, 1);
    if (root_tag >> 2 != FLEX_MAP) damaged(c, "an operator's options are not a map");
    uint64_t values = flex_follow(c, bytes, bytes.size - 2 - root_width, root_width), width = 1U << (root_tag & 3);
    uint64_t keys = flex_follow(c, bytes, values - 3 * width, width);
    uint64_t key_width = flex_uint(c, bytes, values - 2 * width, width);
    uint64_t count = flex_uint(c, bytes, values - width, width), size = strlen(key) + 1;
    for (uint64_t i = 0; i < count; i++) {
        uint64_t name = flex_follow(c, bytes, keys + i * key_width, key_width);
        const uint8_t *text = span(c, bytes, name, 1);
        if (size > bytes.size - name || memcmp(text, key, size) != 0) continue;
        int tag = (int)flex_uint(c, bytes, values + count * width + i, 1);
        return flex_value(c, bytes, values + i * width, width, tag, number);
    }
    return false;
}
