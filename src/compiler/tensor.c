#include "compiler/tensor.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "ir/expr/dtype.h"
#include "support/map.h"
#include "support/printable.h"

bool tn_dl_is_plain(DLDataType type) {
    if (type.code == kDLInt || type.code == kDLUInt) return type.bits >= 8;
    return type.code == kDLBool || (tn_dl_is_float(type) && type.bits >= 16);
}

size_t tn_dl_bytes(tn_ctx *c, DLDataType type, tn_ints shape) {
    ptrdiff_t bytes = (ptrdiff_t)tn_dl_item_size(type);
    TN_EACH (size, shape)
        if (size < 0 || __builtin_mul_overflow(bytes, tn_imax(size, 1), &bytes))
            tn_fail(c, TN_NO_MEMORY, "a tensor of shape %s is too large to hold", tn_ints_text(c, shape));
    return tn_ints_find(shape, 0) < 0 ? (size_t)bytes : 0;
}

DLTensor tn_dl_new(tn_ctx *c, DLDataType type, tn_ints shape) {
    return (DLTensor){.data = tn_alloc(c, tn_dl_bytes(c, type, shape)),
                      .device = {kDLCPU, 0},
                      .ndim = shape.len,
                      .dtype = type,
                      .shape = tn_ints_of(c, shape.v, shape.len).v};
}

DLTensor tn_dl_copy(tn_ctx *c, const DLTensor *t) {
    DLTensor copy = tn_dl_new(c, t->dtype, tn_dl_shape(t));
    size_t bytes = tn_dl_bytes(c, t->dtype, tn_dl_shape(t));
    if (bytes) memcpy(copy.data, tn_dl_data(t), bytes);
    return copy;
}

static uint64_t load_bits(const DLTensor *t, int64_t at) {
    const void *data = tn_dl_data(t);
    switch (t->dtype.bits) {
    case 64: return ((const uint64_t *)data)[at];
    case 32: return ((const uint32_t *)data)[at];
    case 16: return ((const uint16_t *)data)[at];
    default: return ((const uint8_t *)data)[at];
    }
}

static void store_bits(const DLTensor *t, int64_t at, uint64_t bits) {
    void *data = tn_dl_data(t);
    switch (t->dtype.bits) {
    case 64: ((uint64_t *)data)[at] = bits; break;
    case 32: ((uint32_t *)data)[at] = (uint32_t)bits; break;
    case 16: ((uint16_t *)data)[at] = (uint16_t)bits; break;
    default: ((uint8_t *)data)[at] = (uint8_t)bits;
    }
}

static tn_dtype half_type(DLDataType type) { return type.code == kDLBfloat ? TN_BF16 : TN_F16; }

/* An integer of either signedness. */
typedef struct {
    bool negative;
    uint64_t magnitude;
} integer;

static integer load_integer(const DLTensor *t, int64_t at) {
    uint64_t bits = load_bits(t, at), sign = (uint64_t)1 << (t->dtype.bits - 1);
    if (t->dtype.code == kDLBool) return (integer){false, bits != 0};
    if (t->dtype.code == kDLInt && bits & sign) return (integer){true, sign - (bits - sign)};
    return (integer){false, bits};
}

static bool store_integer(const DLTensor *t, int64_t at, integer value) {
    uint64_t max = t->dtype.code == kDLBool ? 1 : UINT64_MAX >> (64 - t->dtype.bits);
    if (t->dtype.code == kDLInt) max = max / 2 + value.negative;
    else if (value.negative) return false;
    store_bits(t, at, value.negative ? -value.magnitude : value.magnitude);
    return value.magnitude <= max;
}

double tn_dl_value(const DLTensor *t, int64_t at) {
    if (!tn_dl_is_float(t->dtype)) {
        integer value = load_integer(t, at);
        return value.negative ? -(double)value.magnitude : (double)value.magnitude;
    }
    if (t->dtype.bits == 16) return tn_get_value(half_type(t->dtype), tn_dl_data(t), at).f;
    const void *data = tn_dl_data(t);
    return t->dtype.bits == 32 ? ((const float *)data)[at] : ((const double *)data)[at];
}

static void store_float(const DLTensor *t, int64_t at, double value) {
    void *data = tn_dl_data(t);
    if (t->dtype.bits == 16) tn_set_value(half_type(t->dtype), data, at, (tn_value){.f = value});
    else if (t->dtype.bits == 32) ((float *)data)[at] = (float)value;
    else ((double *)data)[at] = value;
}

const char *tn_dl_value_text(tn_ctx *c, const DLTensor *t, int64_t at) {
    if (tn_dl_is_float(t->dtype)) return tn_format(c, "%.6g", tn_dl_value(t, at));
    integer value = load_integer(t, at);
    if (t->dtype.code == kDLBool) return value.magnitude ? "true" : "false";
    return tn_format(c, "%s%" PRIu64, value.negative ? "-" : "", value.magnitude);
}

const char *tn_dl_position_text(tn_ctx *c, const DLTensor *t, int64_t at) {
    tn_ints position = tn_ints_filled(c, t->ndim, 0);
    for (int axis = t->ndim - 1; axis >= 0; at /= t->shape[axis--]) position.v[axis] = at % t->shape[axis];
    return tn_ints_text(c, position);
}

static bool to_integer(double value, integer *result) {
    if (!(fabs(value) < 0x1p64) || value != floor(value)) return false;
    *result = (integer){value < 0, (uint64_t)fabs(value)};
    return true;
}

static bool convert_value(const DLTensor *from, const DLTensor *to, int64_t at) {
    double value = tn_dl_value(from, at);
    integer whole;
    if (!tn_dl_is_float(to->dtype)) {
        if (!tn_dl_is_float(from->dtype)) return store_integer(to, at, load_integer(from, at));
        return to_integer(value, &whole) && store_integer(to, at, whole);
    }
    store_float(to, at, value);
    double stored = tn_dl_value(to, at);
    if (tn_dl_is_float(from->dtype)) return isfinite(stored) || !isfinite(value);
    return to_integer(stored, &whole) && whole.magnitude == load_integer(from, at).magnitude;
}

DLTensor tn_dl_convert(tn_ctx *c, const DLTensor *t, DLDataType type) {
    if (tn_dl_same_type(t->dtype, type)) return *t;
    const char *from = tn_dtype_name(t->dtype), *to = tn_dtype_name(type);
    if (!tn_dl_is_plain(t->dtype) || !tn_dl_is_plain(type))
        tn_fail(c, TN_BAD_ARGUMENT, "%s cannot be converted to %s; give the values as %s", from, to, to);
    DLTensor result = tn_dl_new(c, type, tn_dl_shape(t));
    for (int64_t at = 0, length = tn_dl_length(t); at < length; at++)
        if (!convert_value(t, &result, at))
            tn_fail(c, TN_BAD_ARGUMENT,
                    "the model takes %s, which cannot hold the value %s at %s; give values that fit", to,
                    tn_dl_value_text(c, t, at), tn_dl_position_text(c, t, at));
    return result;
}

DLTensor tn_dl_random(tn_ctx *c, const char *name, DLDataType type, tn_ints shape) {
    DLTensor t = tn_dl_new(c, type, shape);
    uint64_t seed = tn_hash_bytes(1, name, strlen(name));
    bool is_byte = type.bits == 8 && (type.code == kDLInt || type.code == kDLUInt);
    for (int64_t at = 0, length = tn_dl_length(&t); at < length; at++) {
        uint64_t random = tn_hash_mix(tn_hash_mix(seed, (uint64_t)at), seed) >> 40;
        if (tn_dl_is_float(type)) store_float(&t, at, (double)random * 0x1p-24);
        else store_bits(&t, at, is_byte ? random : at == 0 || random & 1);
    }
    return t;
}

tn_tensor_info tn_dl_info(const char *name, const DLTensor *t) {
    return (tn_tensor_info){.name = name, .dtype = t->dtype, .rank = t->ndim, .shape = t->shape};
}

const char *tn_dim_name(const tn_tensor_info *info, int axis) {
    return info->dim_names && *info->dim_names[axis] ? info->dim_names[axis] : "?";
}

const char *tn_info_text(tn_ctx *c, const tn_tensor_info *info) {
    if (info->rank < 0) return tn_format(c, "%s of unknown shape", tn_dtype_name(info->dtype));
    tn_strings dims = {0};
    for (int axis = 0; axis < info->rank; axis++) {
        int64_t size = info->shape[axis];
        TN_PUSH(c, dims, size < 0 ? tn_printable(c, tn_dim_name(info, axis)) : tn_format(c, "%" PRId64, size));
    }
    return tn_format(c, "%s [%s]", tn_dtype_name(info->dtype), tn_join(c, dims, ", "));
}

bool tn_has_open_shape(const tn_tensor_info *info) {
    for (int axis = 0; axis < info->rank; axis++)
        if (info->shape[axis] < 0) return true;
    return info->rank < 0;
}
