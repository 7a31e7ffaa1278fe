/* Number types. Each is one row of a table, and no operator has to mention a narrow one. */
#ifndef TN_IR_EXPR_DTYPE_H
#define TN_IR_EXPR_DTYPE_H

#include "support/context.h"

typedef enum {
    TN_BOOL,
    TN_I8,
    TN_I16,
    TN_I32,
    TN_I64,
    TN_U8,
    TN_U16,
    TN_U32,
    TN_U64,
    TN_F32,
    TN_F64,
    /* The type of sizes and positions. It has 64 bits, but unlike TN_I64 it is assumed never to overflow, which lets
     * the simplifier do algebra on it. No tensor has this type. */
    TN_INDEX,
    /* The narrow types are only stored. Arithmetic on them is done in their `wide` type, and rounded back. */
    TN_F16,
    TN_BF16,
    TN_F8E4M3FN,
    TN_F8E4M3FNUZ,
    TN_F8E5M2,
    TN_F8E5M2FNUZ,
    TN_F8E8M0,
    TN_F4E2M1,
    TN_I4,
    TN_U4,
    TN_I2,
    TN_U2,
    TN_DTYPE_COUNT
} tn_dtype;

typedef enum { TN_KIND_BOOL, TN_KIND_SIGNED, TN_KIND_UNSIGNED, TN_KIND_FLOAT } tn_kind;

/* Which bit patterns of a float are not numbers. */
typedef enum {
    TN_SPECIALS_IEEE,        /* the top exponent is for infinities and NaNs */
    TN_SPECIALS_NAN_ON_TOP,  /* only the largest magnitude is NaN */
    TN_SPECIALS_NAN_AS_SIGN, /* NaN takes the place of negative zero */
    TN_SPECIALS_NONE,        /* overflow saturates */
    TN_SPECIALS_POWER_OF_2   /* no sign, mantissa or zero; all ones is NaN */
} tn_specials;

typedef struct {
    const char *name;
    tn_kind kind;
    int bits, bytes; /* a type of less than 8 bits still takes a byte */
    int dlpack_code;
    tn_dtype wide;
    int mantissa_bits, bias; /* of floats */
    tn_specials specials;
} tn_dtype_info;

extern const tn_dtype_info tn_dtypes[TN_DTYPE_COUNT];

/* A number of any type. Floats are in `f`, already rounded to their type. The others are in `i`, extended to 64
 * bits. */
typedef union {
    int64_t i;
    double f;
} tn_value;

static inline bool tn_is_float(tn_dtype t) { return tn_dtypes[t].kind == TN_KIND_FLOAT; }
static inline bool tn_is_signed(tn_dtype t) { return tn_dtypes[t].kind == TN_KIND_SIGNED; }
static inline bool tn_is_integer(tn_dtype t) { return tn_is_signed(t) || tn_dtypes[t].kind == TN_KIND_UNSIGNED; }
static inline bool tn_is_narrow(tn_dtype t) { return tn_dtypes[t].wide != t; }
/* Returns the unsigned integer type of the same size. */
tn_dtype tn_bits_type(tn_dtype t);

DLDataType tn_dtype_to_dlpack(tn_dtype t);
bool tn_dtype_from_dlpack(DLDataType from, tn_dtype *t);

/* The ends of a type's finite range. */
tn_value tn_lowest(tn_dtype t);
tn_value tn_highest(tn_dtype t);

/* Keeps as many low bits as an integer type has. */
int64_t tn_wrap(tn_dtype t, int64_t value);
/* Floats round to nearest, ties to even. Integers wrap; from a float they truncate and saturate, and NaN gives 0. */
tn_value tn_convert(tn_dtype to, tn_dtype from, tn_value value);

uint64_t tn_to_bits(tn_dtype t, tn_value value);
tn_value tn_from_bits(tn_dtype t, uint64_t bits);

/* These read and write an element of an array, which need not be aligned. */
tn_value tn_get_value(tn_dtype t, const void *array, int64_t index);
void tn_set_value(tn_dtype t, void *array, int64_t index, tn_value value);

/* These return the bits of a narrow float type's largest finite magnitude, and of its NaN. */
uint64_t tn_largest_bits(tn_dtype t);
uint64_t tn_nan_bits(tn_dtype t);

#endif
