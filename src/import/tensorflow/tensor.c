/* DataType and TensorProto. */
#include <inttypes.h>

#include "import/tensorflow/model.h"
#include "ir/graph/limits.h"
#include "ops/ops.h"

enum { TENSOR_TYPE = 1, TENSOR_SHAPE, TENSOR_CONTENT = 4 };
/* The fields that list values. HALVES holds each one's bits. */
enum { FLOATS = 5, DOUBLES, INTS, INT64S = 10, BOOLS, HALVES = 13, UINT32S = 16, UINT64S };
enum { REFERENCE = 100 }; /* added to a type's number for a reference to a variable of that type */

typedef struct {
    const char *name;
    int field; /* 0 if Tenon has no such type */
    tn_dtype dtype;
} type_info;

static const type_info types[] = {
    [1] = {"float32", FLOATS, TN_F32},
    [2] = {"float64", DOUBLES, TN_F64},
    [3] = {"int32", INTS, TN_I32},
    [4] = {"uint8", INTS, TN_U8},
    [5] = {"int16", INTS, TN_I16},
    [6] = {"int8", INTS, TN_I8},
    [7] = {"string"},
    [8] = {"complex64"},
    [9] = {"int64", INT64S, TN_I64},
    [10] = {"bool", BOOLS, TN_BOOL},
    [11] = {"qint8", INTS, TN_I8},
    [12] = {"quint8", INTS, TN_U8},
    [13] = {"qint32", INTS, TN_I32},
    [14] = {"bfloat16", HALVES, TN_BF16},
    [15] = {"qint16", INTS, TN_I16},
    [16] = {"quint16", INTS, TN_U16},
    [17] = {"uint16", INTS, TN_U16},
    [18] = {"complex128"},
    [19] = {"float16", HALVES, TN_F16},
    [TN_TF_TYPE_RESOURCE] = {"resource"},
    [21] = {"variant"},
    [22] = {"uint32", UINT32S, TN_U32},
    [23] = {"uint64", UINT64S, TN_U64},
};

static type_info info_of(int64_t type) {
    if (type > REFERENCE) type -= REFERENCE;
    return type >= 0 && type < TN_COUNT(types) ? types[type] : (type_info){0};
}

bool tn_tf_find_dtype(int64_t type, tn_dtype *dtype) {
    *dtype = info_of(type).dtype;
    return info_of(type).field != 0;
}

const char *tn_tf_type_name(tn_ctx *c, int64_t type) {
    return info_of(type).name ? info_of(type).name : tn_format(c, "number %" PRId64, type);
}

tn_dtype tn_tf_dtype(tn_ctx *c, int64_t type) {
    tn_dtype dtype;
    if (!tn_tf_find_dtype(type, &dtype))
        tn_fail(c, TN_UNSUPPORTED, "tensors of type %s are not supported", tn_tf_type_name(c, type));
    return dtype;
}

typedef struct {
    int64_t type;
    tn_ints shape;
    tn_bytes content;
} header;

static header read_header(tn_ctx *c, tn_bytes tensor) {
    header h = {0};
    for (tn_proto p = {tensor, .depth = 1}; tn_proto_next(c, &p);) {
        if (p.number == TENSOR_TYPE) h.type = tn_proto_int(c, &p);
        if (p.number == TENSOR_SHAPE) h.shape = tn_tf_parse_shape(c, tn_proto_message(c, &p)).sizes;
        if (p.number == TENSOR_CONTENT) h.content = tn_proto_bytes(c, &p);
    }
    return h;
}

/* A shape that makes no sense counts for nothing here. It is refused if the constant is used. */
int64_t tn_tf_element_count(tn_ctx *c, tn_bytes tensor) {
    tn_ints shape = read_header(c, tensor).shape;
    double count = 1;
    TN_EACH (size, shape) count *= (double)size;
    return count > 0 && count < 0x1p40 ? (int64_t)count : 0;
}

/* The values that are written out one by one, as an array. */
static tn_text listed_values(tn_ctx *c, tn_bytes tensor, type_info type) {
    size_t size = (size_t)tn_dtypes[type.dtype].bytes;
    tn_text array = {0};
    tn_ints integers = {0};
    for (tn_proto p = {tensor, .depth = 1}; tn_proto_next(c, &p);) {
        if (p.number != (uint64_t)type.field) continue;
        if (type.field == FLOATS || type.field == DOUBLES) {
            tn_bytes packed = tn_proto_fixed(c, &p, size);
            tn_append(c, &array, packed.data, packed.size);
        } else {
            tn_proto_ints(c, &p, &integers);
        }
    }
    TN_EACH (integer, integers) {
        int64_t low_bytes_first = type.dtype == TN_BOOL ? integer != 0 : integer;
        tn_append(c, &array, &low_bytes_first, size);
    }
    return array;
}

/* The last value that is listed stands for all the rest. With none, they are zeros. */
static tn_node *from_list(tn_ctx *c, tn_bytes tensor, type_info type, tn_exprs shape, int64_t count) {
    tn_text array = listed_values(c, tensor, type);
    int64_t size = tn_dtypes[type.dtype].bytes, listed = (int64_t)array.len / size;
    if (listed > count)
        tn_fail(c, TN_BAD_MODEL, "a constant has %" PRId64 " values for %" PRId64 " elements; export the model again",
                listed, count);
    if (listed == count) return tn_constant(c, type.dtype, shape, tn_chars(&array));
    tn_node *last = listed ? tn_constant(c, type.dtype, (tn_exprs){0}, array.chars + (listed - 1) * size)
                           : tn_scalar(c, type.dtype, 0);
    if (listed <= 1) return tn_broadcast(c, last, shape);
    tn_node *start = tn_constant(c, type.dtype, TN_EXPRS(c, tn_index(c, listed)), array.chars);
    tn_node *rest = tn_broadcast(c, last, TN_EXPRS(c, tn_index(c, count - listed)));
    return tn_reshape(c, tn_concat(c, TN_NODES(c, start, rest), 0), shape);
}

tn_node *tn_tf_constant(tn_ctx *c, tn_bytes tensor) {
    header h = read_header(c, tensor);
    tn_dtype dtype = tn_tf_dtype(c, h.type);
    size_t count = tn_checked_count(c, dtype, h.shape);
    tn_exprs shape = tn_exprs_from_ints(c, h.shape);
    if (h.content.size == 0) return from_list(c, tensor, info_of(h.type), shape, (int64_t)count);
    size_t size = count * (size_t)tn_dtypes[dtype].bytes;
    if (h.content.size != size)
        tn_fail(c, TN_BAD_MODEL, "a constant of %s%s has %zu bytes, but needs %zu; export the model again",
                tn_dtypes[dtype].name, tn_ints_text(c, h.shape), h.content.size, size);
    /* Any byte but 0 is true. */
    return tn_cast_node(c, dtype, tn_constant(c, dtype == TN_BOOL ? TN_U8 : dtype, shape, h.content.data));
}
