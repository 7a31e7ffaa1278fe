/* Dense tensors in the arena: making, reading, converting and describing them. */
#ifndef TN_COMPILER_TENSOR_H
#define TN_COMPILER_TENSOR_H

#include <tenon/tools.h>

#include "runtime/tensor.h"
#include "support/text.h"

typedef TN_LIST(tn_named_tensor) tn_named_tensors;

#define TN_DL_FLOAT32 ((DLDataType){kDLFloat, 32, 1})
#define TN_DL_FLOAT64 ((DLDataType){kDLFloat, 64, 1})

static inline bool tn_dl_same_type(DLDataType a, DLDataType b) { return a.code == b.code && a.bits == b.bits; }
static inline bool tn_dl_is_float(DLDataType type) { return type.code == kDLFloat || type.code == kDLBfloat; }
static inline size_t tn_dl_item_size(DLDataType type) { return (type.bits + 7U) / 8; }
/* Whether values of this type can be read and converted here. Those of other types can only be passed on. */
bool tn_dl_is_plain(DLDataType type);

/* Fails if the size overflows. */
size_t tn_dl_bytes(tn_ctx *c, DLDataType type, tn_ints shape);
/* The values start as zeros. */
DLTensor tn_dl_new(tn_ctx *c, DLDataType type, tn_ints shape);
DLTensor tn_dl_copy(tn_ctx *c, const DLTensor *t);
static inline tn_ints tn_dl_shape(const DLTensor *t) { return (tn_ints){t->shape, t->ndim, t->ndim}; }

/* These take a row-major position, in a tensor of a plain type. */
double tn_dl_value(const DLTensor *t, int64_t at);
const char *tn_dl_value_text(tn_ctx *c, const DLTensor *t, int64_t at);
/* Such as "[0, 2, 1]". */
const char *tn_dl_position_text(tn_ctx *c, const DLTensor *t, int64_t at);

/* A float may be rounded to a narrower float. Any other change of a value is a failure. */
DLTensor tn_dl_convert(tn_ctx *c, const DLTensor *t, DLDataType type);

/* The name is the seed. Floats are in [0, 1), and bytes take any value. Wider integers are 0 or 1, which is valid for a
 * mask and for any table of ids. The first is 1, so that no mask is empty. */
DLTensor tn_dl_random(tn_ctx *c, const char *name, DLDataType type, tn_ints shape);

tn_tensor_info tn_dl_info(const char *name, const DLTensor *t);
/* Such as "float32 [batch, 3, 224, 224]". */
const char *tn_info_text(tn_ctx *c, const tn_tensor_info *info);
/* The name or formula of an open size, or "?". */
const char *tn_dim_name(const tn_tensor_info *info, int axis);
bool tn_has_open_shape(const tn_tensor_info *info);

#endif
