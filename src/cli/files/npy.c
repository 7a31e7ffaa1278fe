/* After the magic, the version and a length comes a Python dict such as
 * {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }, and then the data. */
#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

#include "cli/files/numpy.h"

#define NATIVE_ORDER (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? '>' : '<')

enum { MAGIC_BYTES = 6, MAX_AXES = 64 };

static const struct {
    const char *code;
    DLDataType type;
} types[] = {
    {"b1", {kDLBool, 8, 1}},  {"i1", {kDLInt, 8, 1}},    {"i2", {kDLInt, 16, 1}},   {"i4", {kDLInt, 32, 1}},
    {"i8", {kDLInt, 64, 1}},  {"u1", {kDLUInt, 8, 1}},   {"u2", {kDLUInt, 16, 1}},  {"u4", {kDLUInt, 32, 1}},
    {"u8", {kDLUInt, 64, 1}}, {"f2", {kDLFloat, 16, 1}}, {"f4", {kDLFloat, 32, 1}}, {"f8", {kDLFloat, 64, 1}},
};

typedef struct {
    DLDataType type;
    bool swapped, fortran_order;
    tn_ints shape;
} npy_header;

static _Noreturn void fail_damaged(tn_ctx *c) {
    tn_fail(c, TN_BAD_FILE, "the .npy header is damaged or cut short; save the array again with numpy.save");
}

static _Noreturn void fail_type(tn_ctx *c, const char *what) {
    tn_fail(c, TN_UNSUPPORTED, "the array holds %s; save it as floats, integers or booleans", what);
}

/* If the token comes next, this moves past it and any space before it. */
static bool accept(const char **at, const char *token) {
    *at += strspn(*at, " \t\r\n");
    if (strncmp(*at, token, strlen(token)) != 0) return false;
    *at += strlen(token);
    return true;
}

static void expect(tn_ctx *c, const char **at, const char *token) {
    if (!accept(at, token)) fail_damaged(c);
}

static const char *parse_string(tn_ctx *c, const char **at) {
    if (!accept(at, "'")) expect(c, at, "\"");
    const char *start = *at, *end = strchr(start, start[-1]);
    if (!end) fail_damaged(c);
    *at = end + 1;
    return tn_format(c, "%.*s", (int)(end - start), start);
}

static void parse_type(tn_ctx *c, const char **at, npy_header *header) {
    if (accept(at, "[")) fail_type(c, "records with named fields");
    const char *code = parse_string(c, at);
    header->swapped = (*code == '<' || *code == '>') && *code != NATIVE_ORDER;
    if (*code && strchr("<>|=", *code)) code++;
    for (int i = 0; i < TN_COUNT(types); i++)
        if (strcmp(code, types[i].code) == 0) {
            header->type = types[i].type;
            return;
        }
    if (*code == 'O') fail_type(c, "pickled Python objects");
    if (*code == 'U' || *code == 'S') fail_type(c, "strings");
    fail_type(c, *code == 'c' ? "complex numbers" : tn_format(c, "values of NumPy's type %s", tn_quoted(c, code)));
}

static tn_ints parse_shape(tn_ctx *c, const char **at) {
    tn_ints shape = {0};
    expect(c, at, "(");
    while (!accept(at, ")")) {
        if (!isdigit((uint8_t) * *at) || shape.len == MAX_AXES) fail_damaged(c);
        char *end;
        TN_PUSH(c, shape, strtoll(*at, &end, 10));
        *at = end + (*end == 'L'); /* as Python 2 wrote it */
        if (!accept(at, ",") && **at != ')') fail_damaged(c);
    }
    return shape;
}

static npy_header parse_header(tn_ctx *c, const char *at) {
    npy_header header = {0};
    bool has_order = false, has_shape = false;
    expect(c, &at, "{");
    while (!accept(&at, "}")) {
        const char *key = parse_string(c, &at);
        expect(c, &at, ":");
        if (strcmp(key, "descr") == 0) {
            parse_type(c, &at, &header);
        } else if (strcmp(key, "fortran_order") == 0) {
            header.fortran_order = accept(&at, "True");
            has_order = header.fortran_order || accept(&at, "False");
        } else if (strcmp(key, "shape") == 0) {
            header.shape = parse_shape(c, &at);
            has_shape = true;
        } else {
            fail_damaged(c);
        }
        if (!accept(&at, ",") && *at != '}') fail_damaged(c);
    }
    if (!header.type.bits || !has_order || !has_shape) fail_damaged(c);
    return header;
}

/* In the file the first axis varies fastest. */
static void copy_transposed(tn_ctx *c, const DLTensor *to, const uint8_t *from) {
    size_t item = tn_dl_item_size(to->dtype);
    tn_ints index = tn_ints_filled(c, to->ndim, 0), strides = tn_ints_filled(c, to->ndim, 1);
    for (int axis = to->ndim - 1; axis > 0; axis--) strides.v[axis - 1] = strides.v[axis] * to->shape[axis];
    for (int64_t left = tn_dl_length(to), at = 0; left > 0; left--, from += item) {
        memcpy(tn_dl_data(to) + (size_t)at * item, from, item);
        for (int axis = 0; axis < to->ndim; axis++) {
            at += strides.v[axis];
            if (++index.v[axis] < to->shape[axis]) break;
            at -= strides.v[axis] * to->shape[axis];
            index.v[axis] = 0;
        }
    }
}

static void swap_bytes(uint8_t *data, size_t size, size_t item) {
    for (size_t start = 0; start < size; start += item)
        for (uint8_t *low = data + start, *high = low + item - 1; low < high; low++, high--) {
            uint8_t byte = *low;
            *low = *high;
            *high = byte;
        }
}

DLTensor cli_read_npy(tn_ctx *c, tn_bytes file) {
    if (!cli_is_npy(file) || file.size < MAGIC_BYTES + 6) fail_damaged(c);
    int version = file.data[MAGIC_BYTES], length_bytes = version == 1 ? 2 : 4;
    if (version < 1 || version > 3)
        tn_fail(c, TN_UNSUPPORTED, "this is version %d of the .npy format, and Tenon reads versions 1 to 3", version);
    size_t start = MAGIC_BYTES + 2 + (size_t)length_bytes;
    size_t length = cli_unpack(file.data + MAGIC_BYTES + 2, length_bytes, false);
    if (length > file.size - start || length > INT32_MAX) fail_damaged(c);
    npy_header header = parse_header(c, tn_format(c, "%.*s", (int)length, (const char *)file.data + start));

    tn_bytes data = {file.data + start + length, file.size - start - length};
    size_t size = tn_dl_bytes(c, header.type, header.shape);
    if (data.size < size)
        tn_fail(c, TN_BAD_FILE, "the file is cut short: %s %s takes %zu bytes, and only %zu are there; save it again",
                tn_dtype_name(header.type), tn_ints_text(c, header.shape), size, data.size);
    if (data.size > size)
        tn_fail(c, TN_BAD_FILE,
                "%s %s takes %zu bytes, but %zu are there; save just one array in the file, and copy it as binary, not "
                "as text",
                tn_dtype_name(header.type), tn_ints_text(c, header.shape), size, data.size);
    DLTensor t = tn_dl_new(c, header.type, header.shape);
    if (header.fortran_order) copy_transposed(c, &t, data.data);
    else memcpy(t.data, data.data, size);
    if (header.swapped) swap_bytes(t.data, size, tn_dl_item_size(t.dtype));
    if (t.dtype.code == kDLBool) /* to NumPy any byte but 0 is true, and a model counts on 1 */
        for (uint8_t *flag = t.data; flag < tn_dl_data(&t) + size; flag++) *flag = *flag != 0;
    return t;
}

static const char *type_code(tn_ctx *c, DLDataType type) {
    for (int i = 0; i < TN_COUNT(types); i++)
        if (tn_dl_same_type(type, types[i].type))
            return tn_format(c, "%c%s", type.bits == 8 ? '|' : NATIVE_ORDER, types[i].code);
    tn_fail(c, TN_UNSUPPORTED, "NumPy's files cannot hold %s; choose other tensors with --outputs",
            tn_dtype_name(type));
}

tn_bytes cli_npy_header(tn_ctx *c, const DLTensor *t) {
    enum { PREAMBLE_BYTES = MAGIC_BYTES + 4, DATA_ALIGNMENT = 64 };
    tn_text text = {0};
    tn_append(c, &text, "\x93NUMPY\1\0\0\0", PREAMBLE_BYTES);
    tn_print(c, &text, "{'descr': '%s', 'fortran_order': False, 'shape': (", type_code(c, t->dtype));
    for (int axis = 0; axis < t->ndim; axis++) tn_print(c, &text, "%" PRId64 ", ", t->shape[axis]);
    tn_print(c, &text, "), }");
    tn_print(c, &text, "%*s\n", (int)(DATA_ALIGNMENT - 1 - text.len % DATA_ALIGNMENT), "");
    size_t length = text.len - PREAMBLE_BYTES;
    text.chars[PREAMBLE_BYTES - 2] = (char)(length & 0xff);
    text.chars[PREAMBLE_BYTES - 1] = (char)(length >> 8);
    return (tn_bytes){(const uint8_t *)text.chars, text.len};
}
