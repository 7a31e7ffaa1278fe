/* Dense tensors in the arena: making, reading, converting and describing them. */
#ifndef TN_CLI_TENSOR_H
#define TN_CLI_TENSOR_H

#include "cli/json.h"

#define CLI_FLOAT32 ((DLDataType){kDLFloat, 32, 1})
#define CLI_FLOAT64 ((DLDataType){kDLFloat, 64, 1})

static inline bool cli_same_type(DLDataType a, DLDataType b) { return a.code == b.code && a.bits == b.bits; }
static inline bool cli_is_float(DLDataType type) { return type.code == kDLFloat || type.code == kDLBfloat; }
static inline size_t cli_item_size(DLDataType type) { return (type.bits + 7U) / 8; }
/* Whether values of this type can be read and converted here. Those of other types can only be passed on. */
bool cli_is_plain(DLDataType type);

/* Fails if the size overflows. */
size_t cli_tensor_bytes(tn_ctx *c, DLDataType type, tn_ints shape);
/* Zeroed. */
DLTensor cli_new_tensor(tn_ctx *c, DLDataType type, tn_ints shape);
static inline tn_ints cli_shape(const DLTensor *t) { return (tn_ints){t->shape, t->ndim, t->ndim}; }
static inline uint8_t *cli_data(const DLTensor *t) { return (uint8_t *)t->data + t->byte_offset; }
int64_t cli_length(const DLTensor *t);

/* These take a row-major position, in a tensor of a plain type. */
double cli_value(const DLTensor *t, int64_t at);
const char *cli_value_text(tn_ctx *c, const DLTensor *t, int64_t at);
/* Such as "[0, 2, 1]". */
const char *cli_position_text(tn_ctx *c, const DLTensor *t, int64_t at);

/* A float may be rounded to a narrower float. Any other change of a value is a failure. */
DLTensor cli_convert(tn_ctx *c, const DLTensor *t, DLDataType type);

/* The same values for the same name. Floats are in [0, 1), and bytes take any value. Wider integers are 0 or 1, which
 * suits a mask and any table of ids, and the first is 1, so that no mask is empty. */
DLTensor cli_random_tensor(tn_ctx *c, const char *name, DLDataType type, tn_ints shape);

tn_tensor_info cli_tensor_info(const char *name, const DLTensor *t);
/* Such as "float32 [batch, 3, 224, 224]". */
const char *cli_type_text(tn_ctx *c, const tn_tensor_info *info);
/* Adds "name", "dtype" and "shape" to the open object. */
void cli_json_tensor_info(cli_json *json, const tn_tensor_info *info);

#endif
