/* Builds a function of tensors from tensor expressions. Link with -ltenon.
 *
 * The result is the bytes of a file. tn_compiler_open_memory compiles those as a model, and tn_compiler_add_operator
 * makes them stand for an operator of another model.
 *
 * Everything is a value: numbers, text, lists, scalar expressions, tensors and statements. A value never changes, and
 * lasts as long as its builder. A call that fails returns 0, and so does each later one, until tn_te_check reports the
 * failure. So calls can be nested, and checked once. A builder belongs to one thread at a time. */
#ifndef TENON_TE_H
#define TENON_TE_H

#include <tenon/runtime.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tn_te tn_te;
typedef int32_t tn_te_value;

TN_API tn_status tn_te_create(tn_te **te, tn_error *err);
TN_API void tn_te_free(tn_te *te);
/* Returns the first failure since the last check, if there was one. The builder can then be used again. */
TN_API tn_status tn_te_check(tn_te *te, tn_error *err);
/* Sets the place in the source that later values come from. Errors name it, also those of a run. */
TN_API void tn_te_locate(tn_te *te, const char *file, int line);

/* A number has no type of its own, and takes that of the value beside it. */
TN_API tn_te_value tn_te_int(tn_te *te, int64_t number);
TN_API tn_te_value tn_te_float(tn_te *te, double number);
TN_API tn_te_value tn_te_bool(tn_te *te, int truth);
TN_API tn_te_value tn_te_text(tn_te *te, const char *text);
/* The tensor is copied. */
TN_API tn_te_value tn_te_constant(tn_te *te, const DLTensor *tensor);

/* Applies an operation. An argument in brackets may be 0, or be left off the end. A type is text, such as "float32",
 * and a shape is a list of sizes.
 *
 * list ITEM...                      item LIST N                     name TENSOR TEXT
 * size [NAME]                       an open size. Those with one name are the same
 * dim TENSOR AXIS                   a tensor's size along an axis
 * placeholder [SHAPE] TYPE [NAME]   an input. Without a shape, it has any rank
 * attribute NAME DEFAULT            that attribute of the node that the function stands for
 * function INPUTS OUTPUTS [INPUT_NAMES] [OUTPUT_NAMES] [IGNORED_ATTRIBUTES]
 *
 * axis START END                    a position from START up to END, for a compute, a reduction or a loop
 * read TENSOR POSITION              an element, at a list of indices
 * compute AXES VALUE [NAME]         the tensor that has that value at each position of a list of axes
 * sum, prod, reduce_min, reduce_max, reduce_all, reduce_any  X [AXES] [KEEP_AXES]
 *                                   X is a scalar and AXES come from "axis", or X is a tensor and AXES are numbers
 *
 * These take scalars, or tensors that broadcast as in NumPy:
 * add, sub, mul, div, floor_div, mod, trunc_div, trunc_mod, pow, min, max, atan2, and, or, xor, shift_left,
 * shift_right, eq, ne, lt, le  A B
 * neg, abs, not, floor, ceil, round, trunc, sqrt, exp, expm1, log, log1p, tanh, erf, sigmoid, gelu, sin, cos, tan,
 * asin, acos, atan, sinh, cosh, asinh, acosh, atanh  X
 * select CONDITION A B              cast X TYPE
 *
 * matmul A B                        einsum EQUATION TENSORS
 * conv X WEIGHTS [STRIDES] [PADDING] [DILATIONS] [GROUPS]
 * max_pool, average_pool  X SIZE [STRIDES] [PADDING] [DILATIONS]
 * softmax X [AXES]                  normalize X [AXES] [EPSILON]    mean X [AXES] [KEEP_AXES]
 * argmax, argmin  X AXIS            cumsum, cumprod  X AXIS [EXCLUSIVE] [REVERSE]
 * transpose X [AXES]                reshape X SHAPE                 broadcast X SHAPE
 * concat TENSORS AXIS               slice X AXIS [START] [END] [STEP]
 * pad X BEFORE AFTER [FILLER]       gather X INDICES AXIS           scatter X INDICES UPDATES AXIS [MODE]
 * top_k X K AXIS [LARGEST]          a list of the values and their indices
 * nonzero X                         nms BOXES SCORES COUNT OVERLAP [THRESHOLD]
 *
 * buffer SHAPE TYPE [NAME]          memory that statements store to, and that "read" loads from
 * declare BUFFER                    makes it zeros, and usable until the end of this list of statements
 * store BUFFER POSITION VALUE       for AXIS STATEMENTS [PARALLEL]
 * if CONDITION STATEMENTS [OTHERS]  while CONDITION STATEMENTS
 * loops BUFFERS STATEMENTS          a list of the tensors that those buffers become. They start as zeros */
TN_API tn_te_value tn_te_apply(tn_te *te, const char *operation, int count, const tn_te_value *arguments);

#ifndef __cplusplus
/* Applies an operation to one or more arguments, and notes the line that it is on. */
#define TN_TE(te, operation, ...)                                                                                      \
    (tn_te_apply_at(te, __FILE__, __LINE__, operation, sizeof((tn_te_value[]){__VA_ARGS__}) / sizeof(tn_te_value),     \
                    (tn_te_value[]){__VA_ARGS__}))
#endif
static inline tn_te_value tn_te_apply_at(tn_te *te, const char *file, int line, const char *operation, size_t count,
                                         const tn_te_value *arguments) {
    tn_te_locate(te, file, line);
    return tn_te_apply(te, operation, (int)count, arguments);
}

/* Gives the type and shape of a tensor, a buffer or a scalar, which last as long as the builder. A size is -1 if it is
 * open or follows from an attribute. The rank is -1 if the value follows from a placeholder of any rank. Returns NULL
 * for any other value. */
TN_API const tn_tensor_info *tn_te_describe(tn_te *te, tn_te_value value);

/* Does as tn_te_check, and then gives the file of a "function" value, which holds only the values that it needs. The
 * bytes last as long as the builder. */
TN_API tn_status tn_te_serialize(tn_te *te, tn_te_value function, const void **bytes, size_t *size, tn_error *err);
/* Writes those bytes to a file. On failure, whatever was there is untouched. */
TN_API tn_status tn_te_save(const void *bytes, size_t size, const char *path, tn_error *err);

#ifdef __cplusplus
}
#endif
#endif
