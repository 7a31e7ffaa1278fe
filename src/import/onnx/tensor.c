/* TensorProto: its types, and the many ways that it holds its data. */
#include <inttypes.h>
#include <string.h>

#include "import/onnx/model.h"
#include "import/onnx/tensor_file.h"
#include "ir/graph/limits.h"
#include "ops/ops.h"

enum {
    DIMS = 1,
    DATA_TYPE = 2,
    SEGMENT = 3,
    FLOAT_DATA = 4,
    INT32_DATA = 5,
    INT64_DATA = 7,
    NAME = 8,
    RAW_DATA = 9,
    DOUBLE_DATA = 10,
    UINT64_DATA = 11,
    DATA_LOCATION = 14
};

static const struct {
    int64_t type;
    tn_dtype dtype;
} dtypes[] = {
    {1, TN_F32},   {2, TN_U8},        {3, TN_I8},          {4, TN_U16},     {5, TN_I16},         {6, TN_I32},
    {7, TN_I64},   {9, TN_BOOL},      {10, TN_F16},        {11, TN_F64},    {12, TN_U32},        {13, TN_U64},
    {16, TN_BF16}, {17, TN_F8E4M3FN}, {18, TN_F8E4M3FNUZ}, {19, TN_F8E5M2}, {20, TN_F8E5M2FNUZ}, {21, TN_U4},
    {22, TN_I4},   {23, TN_F4E2M1},   {24, TN_F8E8M0},     {25, TN_U2},     {26, TN_I2},
};

bool tn_onnx_find_dtype(int64_t type, tn_dtype *dtype) {
    for (int i = 0; i < TN_COUNT(dtypes); i++) {
        if (dtypes[i].type != type) continue;
        *dtype = dtypes[i].dtype;
        return true;
    }
    return false;
}

tn_dtype tn_onnx_dtype(tn_ctx *c, int64_t type) {
    enum { STRING = 8, COMPLEX64 = 14, COMPLEX128 = 15, FLOAT6E2M3 = 27, FLOAT6E3M2 = 28 };
    tn_dtype dtype;
    if (tn_onnx_find_dtype(type, &dtype)) return dtype;
    switch (type) {
    case 0: tn_fail(c, TN_BAD_MODEL, "its element type is not given; export the model again");
    case STRING: tn_fail(c, TN_UNSUPPORTED, "strings are not supported; cut them off with --outputs or --shape");
    case COMPLEX64:
    case COMPLEX128: tn_fail(c, TN_UNSUPPORTED, "complex numbers are not supported; export them as pairs of floats");
    case FLOAT6E2M3:
    case FLOAT6E3M2: tn_fail(c, TN_UNSUPPORTED, "6-bit floats are not supported; export the model with 8-bit ones");
    default: tn_fail(c, TN_UNSUPPORTED, "the element type %" PRId64 " is not one that Tenon knows", type);
    }
}

tn_onnx_tensor *tn_onnx_parse_tensor(tn_ctx *c, tn_proto p) {
    tn_onnx_tensor *t = tn_copy(c, &(tn_onnx_tensor){"", .message = p}, sizeof *t);
    while (tn_proto_next(c, &p)) {
        if (p.number == DIMS) tn_proto_ints(c, &p, &t->dims);
        if (p.number == DATA_TYPE) t->type = tn_proto_int(c, &p);
        if (p.number == NAME) t->name = tn_proto_string(c, &p);
    }
    return t;
}

tn_onnx_tensor *tn_onnx_parse_sparse_tensor(tn_ctx *c, tn_proto p) {
    enum { VALUES = 1, INDICES = 2, DENSE_DIMS = 3 };
    tn_onnx_tensor *t = TN_NEW(c, tn_onnx_tensor, 1);
    while (tn_proto_next(c, &p)) {
        if (p.number == VALUES) t->values = tn_onnx_parse_tensor(c, tn_proto_message(c, &p));
        if (p.number == INDICES) t->indices = tn_onnx_parse_tensor(c, tn_proto_message(c, &p));
        if (p.number == DENSE_DIMS) tn_proto_ints(c, &p, &t->dims);
    }
    if (!t->values || !t->indices)
        tn_fail(c, TN_BAD_MODEL, "a sparse tensor lacks its values or its indices; export the model again");
    t->name = t->values->name;
    t->type = t->values->type;
    return t;
}

static size_t element_count(tn_ctx *c, const tn_onnx_tensor *t) {
    return tn_checked_count(c, tn_onnx_dtype(c, t->type), t->dims);
}

/* In the fields of integers, each holds one element, one byte of a packed type, or the bits of a narrow float. */
static tn_bytes pack_integers(tn_ctx *c, tn_ints integers, tn_dtype dtype) {
    tn_dtype bits = dtype == TN_BOOL ? TN_BOOL : tn_bits_type(dtype);
    size_t size = (size_t)integers.len * (size_t)tn_dtypes[bits].bytes;
    uint8_t *data = tn_alloc(c, size);
    for (int i = 0; i < integers.len; i++) tn_set_value(bits, data, i, (tn_value){tn_wrap(bits, integers.v[i])});
    return (tn_bytes){data, size};
}

/* The data as raw_data would have it. It stays in place if it is in one piece. */
static tn_bytes stored_bytes(tn_ctx *c, tn_onnx_model *model, const tn_onnx_tensor *t, tn_dtype dtype, size_t size) {
    tn_bytes bytes = {(const uint8_t *)""};
    tn_text joined = {0};
    tn_ints integers = {0};
    for (tn_proto p = t->message; tn_proto_next(c, &p);) {
        bool is_float = (p.number == FLOAT_DATA && dtype == TN_F32) || (p.number == DOUBLE_DATA && dtype == TN_F64);
        bool is_integer = p.number == INT32_DATA || p.number == INT64_DATA || p.number == UINT64_DATA;
        if (p.number == SEGMENT) tn_fail(c, TN_UNSUPPORTED, "tensors in segments are not supported");
        if (p.number == DATA_LOCATION && tn_proto_int(c, &p) != 0) return tn_onnx_external_data(c, model, t, size);
        if (p.number == RAW_DATA) bytes = tn_proto_bytes(c, &p);
        if (is_integer && dtype != TN_F32 && dtype != TN_F64) tn_proto_ints(c, &p, &integers);
        if (!is_float) continue;
        tn_bytes piece = tn_proto_fixed(c, &p, (size_t)tn_dtypes[dtype].bytes);
        if (piece.size == size && bytes.size == 0) bytes = piece;
        else tn_append(c, &joined, piece.data, piece.size);
    }
    if (bytes.size == 0 && integers.len > 0) return pack_integers(c, integers, dtype);
    return joined.len ? (tn_bytes){(const uint8_t *)joined.chars, joined.len} : bytes;
}

/* Unpacks a type of under 8 bits. The first element of a byte is in its low bits. */
static const void *unpack(tn_ctx *c, const uint8_t *packed, tn_dtype dtype, size_t count) {
    size_t bits = (size_t)tn_dtypes[dtype].bits;
    uint8_t *data = tn_alloc(c, count);
    for (size_t i = 0; i < count; i++) {
        int64_t item = packed[i * bits / 8] >> (i * bits % 8) & ((1 << bits) - 1);
        data[i] = (uint8_t)(tn_is_signed(dtype) ? tn_wrap(dtype, item) : item);
    }
    return data;
}

/* Generated code counts on a bool being 0 or 1. */
static const void *as_bools(tn_ctx *c, const uint8_t *bytes, size_t count) {
    size_t good = 0;
    while (good < count && bytes[good] <= 1) good++;
    if (good == count) return bytes;
    uint8_t *data = tn_alloc(c, count);
    for (size_t i = 0; i < count; i++) data[i] = bytes[i] != 0;
    return data;
}

static const void *dense_data(tn_ctx *c, tn_onnx_model *model, const tn_onnx_tensor *t) {
    tn_dtype dtype = tn_onnx_dtype(c, t->type);
    size_t count = element_count(c, t), size = (count * (size_t)tn_dtypes[dtype].bits + 7) / 8;
    tn_bytes bytes = stored_bytes(c, model, t, dtype, size);
    if (bytes.size != size)
        tn_fail(c, TN_BAD_MODEL, "it is %s%s, which takes %zu bytes, but its data has %zu; export it again",
                tn_dtypes[dtype].name, tn_ints_text(c, t->dims), size, bytes.size);
    if (tn_dtypes[dtype].bits < 8) return unpack(c, bytes.data, dtype, count);
    return dtype == TN_BOOL ? as_bools(c, bytes.data, count) : bytes.data;
}

/* The nth value's place in the dense tensor. It has one flat index, or one for each axis. */
static size_t sparse_place(tn_ctx *c, tn_ints dims, const void *indices, int64_t nth) {
    int64_t place = 0;
    for (int axis = 0; axis < dims.len; axis++) {
        int64_t index = tn_get_value(TN_I64, indices, nth * dims.len + axis).i;
        if (index < 0 || index >= dims.v[axis])
            tn_fail(c, TN_BAD_MODEL, "its sparse index %" PRId64 " is out of range for a size of %" PRId64, index,
                    dims.v[axis]);
        place = place * dims.v[axis] + index;
    }
    return (size_t)place;
}

static const void *sparse_data(tn_ctx *c, tn_onnx_model *model, const tn_onnx_tensor *t) {
    size_t count = element_count(c, t), width = (size_t)tn_dtypes[tn_onnx_dtype(c, t->type)].bytes;
    int64_t given = (int64_t)element_count(c, t->values);
    bool is_flat = tn_ints_equal(t->indices->dims, TN_INTS(c, given));
    if (tn_onnx_dtype(c, t->indices->type) != TN_I64 ||
        (!is_flat && !tn_ints_equal(t->indices->dims, TN_INTS(c, given, t->dims.len))))
        tn_fail(c, TN_BAD_MODEL, "its sparse indices must be int64, with one row for each of its %" PRId64 " values",
                given);
    const char *values = dense_data(c, model, t->values);
    const void *indices = dense_data(c, model, t->indices);
    tn_ints dims = is_flat ? TN_INTS(c, (int64_t)count) : t->dims;
    char *data = tn_alloc(c, count * width);
    for (int64_t i = 0; i < given; i++)
        memcpy(data + sparse_place(c, dims, indices, i) * width, values + (size_t)i * width, width);
    return data;
}

tn_node *tn_onnx_constant(tn_ctx *c, tn_onnx_model *model, tn_onnx_tensor *t) {
    if (!t->data) t->data = t->values ? sparse_data(c, model, t) : dense_data(c, model, t);
    return tn_constant(c, tn_onnx_dtype(c, t->type), tn_exprs_from_ints(c, t->dims), t->data);
}

DLTensor tn_onnx_read_tensor_file(tn_ctx *c, tn_bytes file) {
    tn_onnx_tensor *t = tn_onnx_parse_tensor(c, tn_proto_open(file));
    tn_dtype dtype = tn_onnx_dtype(c, t->type);
    const void *data = dense_data(c, NULL, t);
    return (DLTensor){.data = tn_copy(c, data, element_count(c, t) * (size_t)tn_dtypes[dtype].bytes),
                      .device = {kDLCPU},
                      .ndim = t->dims.len,
                      .dtype = tn_dtype_to_dlpack(dtype),
                      .shape = t->dims.v};
}
