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

enum { FLEX_NULL, FLEX_INT, FLEX_UINT, FLEX_FLOAT, FLEX_STRING = 5, FLEX_FAR_INT, FLEX_FAR_FLOAT = 8, FLEX_MAP };
enum { FLEX_VECTOR = 10, FLEX_VECTOR_OF_INTS, FLEX_VECTOR_OF_FLOATS = 13, FLEX_PAIR_OF_INTS = 16 };
enum { FLEX_FOUR_FLOATS = 24, FLEX_BOOL = 26 };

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

typedef struct {
    uint64_t values, width, keys, key_width, count;
} flex_map;

static bool has_map(tn_ctx *c, tn_bytes bytes) { return flex_uint(c, bytes, bytes.size - 2, 1) >> 2 == FLEX_MAP; }

/* Before a map's values are its keys' offset, their width and the count. After them are their tags. */
static flex_map root_map(tn_ctx *c, tn_bytes bytes) {
    uint64_t root_width = flex_uint(c, bytes, bytes.size - 1, 1), root_tag = flex_uint(c, bytes, bytes.size - 2, 1);
    if (!has_map(c, bytes)) damaged(c, "an operator's options are not a map");
    flex_map map = {flex_follow(c, bytes, bytes.size - 2 - root_width, root_width), 1U << (root_tag & 3)};
    map.keys = flex_follow(c, bytes, map.values - 3 * map.width, map.width);
    map.key_width = flex_uint(c, bytes, map.values - 2 * map.width, map.width);
    map.count = flex_uint(c, bytes, map.values - map.width, map.width);
    return map;
}

static const char *key_in(tn_ctx *c, tn_bytes bytes, flex_map map, uint64_t nth) {
    uint64_t at = flex_follow(c, bytes, map.keys + nth * map.key_width, map.key_width);
    const uint8_t *key = span(c, bytes, at, 1);
    if (!memchr(key, 0, bytes.size - at)) damaged(c, "an option's name has no end");
    return (const char *)key;
}

static int tag_in(tn_ctx *c, tn_bytes bytes, flex_map map, uint64_t nth) {
    return (int)flex_uint(c, bytes, map.values + map.count * map.width + nth, 1);
}

bool tn_flex_number(tn_ctx *c, tn_bytes bytes, const char *key, double *number) {
    flex_map map = bytes.size ? root_map(c, bytes) : (flex_map){0};
    for (uint64_t i = 0; i < map.count; i++)
        if (strcmp(key_in(c, bytes, map, i), key) == 0)
            return flex_value(c, bytes, map.values + i * map.width, map.width, tag_in(c, bytes, map, i), number);
    return false;
}

static bool is_flex_number(int type) {
    return (type >= FLEX_INT && type <= FLEX_FLOAT) || (type >= FLEX_FAR_INT && type <= FLEX_FAR_FLOAT) ||
           type == FLEX_BOOL;
}

/* Adds a number to an attribute's lists. The integers are kept only while all the numbers are integers. */
static bool add_flex_number(tn_ctx *c, tn_bytes bytes, uint64_t at, uint64_t width, int tag, tn_attr *attr) {
    double number;
    if (!is_flex_number(tag >> 2) || !flex_value(c, bytes, at, width, tag, &number)) return false;
    TN_PUSH(c, attr->reals, number);
    if (tag >> 2 != FLEX_FLOAT && tag >> 2 != FLEX_FAR_FLOAT)
        TN_PUSH(c, attr->integers, tn_convert(TN_I64, TN_F64, (tn_value){.f = number}).i);
    return true;
}

/* A vector has its length before it, unless its type says that. Only an untyped one has tags after it. */
static void read_flex_vector(tn_ctx *c, tn_bytes bytes, uint64_t at, int tag, tn_attr *attr) {
    enum { MAX_ITEMS = 1024 };
    int type = tag >> 2, fixed = type - FLEX_PAIR_OF_INTS;
    uint64_t width = 1U << (tag & 3),
             count = fixed >= 0 ? (uint64_t)(2 + fixed / 3) : flex_uint(c, bytes, at - width, width);
    int item_type = FLEX_INT + (fixed >= 0 ? fixed % 3 : type - FLEX_VECTOR_OF_INTS);
    if (count > MAX_ITEMS) return;
    for (uint64_t i = 0; i < count; i++) {
        int item_tag = type == FLEX_VECTOR ? (int)flex_uint(c, bytes, at + count * width + i, 1) : item_type << 2;
        if (!add_flex_number(c, bytes, at + i * width, width, item_tag, attr)) return;
    }
    attr->kind = attr->integers.len == attr->reals.len ? TN_ATTR_INTS : TN_ATTR_FLOATS;
    if (attr->kind == TN_ATTR_INTS) attr->reals.len = 0;
}

static tn_attr flex_attribute(tn_ctx *c, tn_bytes bytes, flex_map map, uint64_t nth) {
    tn_attr attr = {key_in(c, bytes, map, nth)};
    uint64_t at = map.values + nth * map.width;
    int tag = tag_in(c, bytes, map, nth), type = tag >> 2;
    if (type == FLEX_NULL) {
        attr.kind = TN_ATTR_NONE;
    } else if (add_flex_number(c, bytes, at, map.width, tag, &attr)) {
        attr = (tn_attr){attr.name, attr.integers.len ? TN_ATTR_INT : TN_ATTR_FLOAT,
                         attr.integers.len ? attr.integers.v[0] : 0, attr.reals.v[0]};
    } else if (type == FLEX_STRING) {
        uint64_t text = flex_follow(c, bytes, at, map.width), width = 1U << (tag & 3),
                 size = flex_uint(c, bytes, text - width, width);
        attr.kind = TN_ATTR_STRING;
        attr.bytes = (tn_bytes){span(c, bytes, text, size), (size_t)size};
    } else if ((type >= FLEX_VECTOR && type <= FLEX_VECTOR_OF_FLOATS) ||
               (type >= FLEX_PAIR_OF_INTS && type <= FLEX_FOUR_FLOATS)) {
        read_flex_vector(c, bytes, flex_follow(c, bytes, at, map.width), tag, &attr);
    }
    return attr;
}

bool tn_flex_attributes(tn_ctx *c, tn_bytes bytes, tn_attrs *attributes) {
    if (bytes.size < 3 || !has_map(c, bytes)) return false;
    flex_map map = root_map(c, bytes);
    for (uint64_t i = 0; i < map.count; i++) {
        tn_attr attr = flex_attribute(c, bytes, map, i);
        TN_PUSH(c, *attributes, tn_copy(c, &attr, sizeof attr));
    }
    return true;
}
