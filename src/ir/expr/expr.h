/* Scalar expressions: the one language for values, indices and dimensions.
 *
 * They are interned, so equal ones are the same pointer, and never change. Every builder checks types and simplifies.
 * An expression has no side effects, and none can trap: only a TN_CHECK stops a run. */
#ifndef TN_IR_EXPR_EXPR_H
#define TN_IR_EXPR_EXPR_H

#include "ir/expr/dtype.h"
#include "support/list.h"

typedef enum {
    TN_CONST,
    TN_VAR,
    TN_READ,    /* an element of a graph node; the arguments are its position */
    TN_OPERAND, /* the same for the nth input of the node that holds the formula, so that the input can be replaced */
    TN_LOAD,    /* (index) or (index, lanes to read): consecutive elements of a buffer. Lanes not read are zero */
    TN_CHECK,   /* (value, condition, detail, detail): fails the run if the condition is false, else is the value */
    TN_SPLAT,   /* a scalar in every lane */
    TN_PACK,    /* a scalar for each lane */
    TN_LANE,    /* the nth lane of a vector */
    TN_CAST,    /* as tn_convert */
    TN_BITCAST,
    TN_SELECT,     /* (condition, a, b) */
    TN_WHEN,       /* the same, but the side that is not taken is not evaluated, so it may read out of bounds */
    TN_FMA,        /* a * b + c, rounded once where the target can */
    TN_DOT2,       /* the same for int32, where a and b hold two int16 each: low * low + high * high + c */
    TN_DOT4,       /* likewise, with four int8 each */
    TN_DOT4_MIXED, /* likewise, with four uint8 in a and four int8 in b */
    TN_DOT2_BF16, /* likewise for float32, where the bits of a and b are two bfloat16 each. Subnormals may be flushed */
    TN_DOT2_F16,  /* likewise, with two float16 each */
    TN_MUL_HIGH,  /* (a * b + 2^31 >> 32) + c, of int32 */
    /* These three combine vectors of int8 into one int32. */
    TN_DOT_LANES, /* the sum of a * b over all the lanes, + c */
    TN_EVEN_PAIR, /* lanes 0 and 2 of four, as the two int16 that TN_DOT2 takes */
    TN_ODD_PAIR,  /* lanes 1 and 3 */
    TN_NATIVE,    /* an instruction of one processor, on whole vectors. It has the type of its last argument */

    TN_ADD, /* integers wrap */
    TN_SUB,
    TN_MUL,
    TN_DIV, /* integers truncate, as in C. All four integer divisions give 0 for a divisor of 0 */
    TN_REM, /* has the dividend's sign */
    TN_FLOOR_DIV,
    TN_MOD, /* has the divisor's sign */
    TN_POW,
    TN_MIN, /* a < b ? a : b, so a NaN survives only as b */
    TN_MAX,
    TN_MINIMUM, /* NaN if either is */
    TN_MAXIMUM,
    TN_AND,
    TN_OR,
    TN_XOR,
    TN_SHIFT_LEFT, /* a shift by the type's width or more, or by less than 0, shifts every bit out */
    TN_SHIFT_RIGHT,
    TN_MUL_Q31, /* (a * b + 2^30) >> 31, of int32, with no overflow before the result wraps */
    TN_HALVE,   /* a * 2^b, of int32, with ties rounded up. b is first clamped to the range from -31 to 0 */
    TN_ADD2,    /* adds the two int16 that each int32 holds, separately. Each sum wraps */
    TN_EQ,
    TN_NE,
    TN_LT,
    TN_LE,

    TN_NEG,
    TN_ABS,
    TN_NOT,
    TN_SQRT,
    TN_FLOOR,
    TN_CEIL,
    TN_ROUND, /* ties to even */
    TN_EXP,
    TN_EXPM1,
    TN_LOG,
    TN_LOG1P,
    TN_TANH,
    TN_ERF,
    TN_SIGMOID,
    TN_GELU,
    TN_SIN,
    TN_COS,
    TN_TAN,
    TN_ASIN,
    TN_ACOS,
    TN_ATAN,
    TN_SINH,
    TN_COSH,
    TN_ASINH,
    TN_ACOSH,
    TN_ATANH,
    TN_OPCODE_COUNT
} tn_opcode;

enum { TN_ON_BOOLS = 1, TN_ON_INTEGERS = 2, TN_ON_FLOATS = 4, TN_ON_INT32 = 8, TN_ON_FLOAT32 = 16 };

typedef struct {
    const char *name;
    int arity;   /* of arithmetic; 0 for the rest */
    int accepts; /* TN_ON_... */
    int cost;    /* roughly, in vector instructions */
    bool commutes;
    double (*function)(double); /* what a function of one float means */
} tn_opcode_info;

extern const tn_opcode_info tn_opcodes[TN_OPCODE_COUNT];

static inline bool tn_accepts(tn_opcode op, tn_dtype t) {
    int kind = t == TN_BOOL ? TN_ON_BOOLS : tn_is_float(t) ? TN_ON_FLOATS : TN_ON_INTEGERS;
    return tn_opcodes[op].accepts & (kind | (t == TN_I32 ? TN_ON_INT32 : 0) | (t == TN_F32 ? TN_ON_FLOAT32 : 0));
}
/* Returns the type of the numbers in a dot product's right operand. */
static inline tn_dtype tn_dot_type(tn_opcode op) {
    return op == TN_DOT2 ? TN_I16 : op == TN_DOT2_BF16 ? TN_BF16 : op == TN_DOT2_F16 ? TN_F16 : TN_I8;
}
/* Returns how many numbers each operand of a dot product holds, or 1 for any other opcode. */
static inline int tn_dot_ways(tn_opcode op) {
    return op == TN_DOT4 || op == TN_DOT4_MIXED ? 4 : op >= TN_DOT2 && op <= TN_DOT2_F16 ? 2 : 1;
}
static inline bool tn_joins_lanes(tn_opcode op) { return op >= TN_DOT_LANES && op <= TN_ODD_PAIR; }
static inline bool tn_is_comparison(tn_opcode op) { return op >= TN_EQ && op <= TN_LE; }

typedef enum {
    TN_VAR_SYMBOL,       /* a size that is known at run time, and is the same throughout a kernel */
    TN_VAR_AXIS,         /* a position along an axis of a definition's result */
    TN_VAR_REDUCED_AXIS, /* a position along an axis that a definition reduces */
    TN_VAR_REDUCTION,    /* the result of one of a definition's reductions */
    TN_VAR_LOCAL,        /* a loop counter, or a value that was given a name */
    TN_VAR_MUTABLE       /* assigned to as a kernel runs */
} tn_var_role;

/* What an expression contains, anywhere inside. */
enum { TN_HAS_SYMBOL = 1, TN_HAS_VAR = 2 /* any but a symbol */, TN_HAS_READ = 4, TN_HAS_LOAD = 8, TN_HAS_CHECK = 16 };

/* What a TN_NATIVE does. Only C can express that, so the interpreter cannot run it. */
typedef struct {
    const char *name;    /* a C identifier, which no other text may share */
    const char *text;    /* a C expression, whose operands are a, b and c. If NULL, a GPU's dialect defines the name */
    const char *feature; /* that the processor must have */
} tn_native_info;

typedef struct tn_expr tn_expr;
typedef TN_LIST(tn_expr *) tn_exprs;

struct tn_expr {
    tn_opcode op;
    tn_dtype dtype;
    int lanes, arity;
    tn_expr **arg;
    union {
        tn_value value;           /* TN_CONST */
        int64_t number;           /* TN_VAR, TN_OPERAND, TN_LANE */
        struct tn_node *node;     /* TN_READ */
        struct tn_buffer *buffer; /* TN_LOAD */
        struct tn_rule *rule;     /* TN_CHECK */
        const tn_native_info *native;
    };
    tn_var_role role; /* TN_VAR */
    tn_expr *limit;   /* TN_VAR: if not NULL, 0 <= the variable < limit */
    const char *name; /* TN_VAR. A symbol's comes from the model, and must not reach generated code */

    /* The remaining fields are derived from those above. */
    int id;         /* in order of creation */
    int has;        /* TN_HAS_... */
    int depth;      /* of the tree */
    int64_t lo, hi; /* of an integer or bool, inclusive. INT64_MIN and INT64_MAX stand for no bound */
    uint64_t vars;  /* a Bloom filter of the variables inside */
    unsigned stamp; /* marks the last walk that visited it */
};

/* Describes in words what a TN_CHECK tests. See tn_check_info. */
typedef struct tn_rule {
    const char *where, *what;
    int number; /* its place in the manifest, once there is one */
} tn_rule;

/* A list of the given expressions. */
#define TN_EXPRS(c, ...) tn_exprs_of(c, (tn_expr *[]){__VA_ARGS__}, TN_COUNT(((tn_expr *[]){__VA_ARGS__})))
tn_exprs tn_exprs_of(tn_ctx *c, tn_expr *const *items, int count);
tn_exprs tn_exprs_from_ints(tn_ctx *c, tn_ints values);
tn_exprs tn_exprs_slice(tn_ctx *c, tn_exprs list, int first, int end);
/* The list with `count` items from `first` on replaced by `middle`. */
tn_exprs tn_exprs_splice(tn_ctx *c, tn_exprs list, int first, int count, tn_exprs middle);
tn_exprs tn_exprs_join(tn_ctx *c, tn_exprs a, tn_exprs b);
tn_exprs tn_exprs_with(tn_ctx *c, tn_exprs list, int position, tn_expr *item);
/* list[picks[0]], list[picks[1]], ... */
tn_exprs tn_exprs_pick(tn_ctx *c, tn_exprs list, tn_ints picks);
bool tn_exprs_equal(tn_exprs a, tn_exprs b);
int tn_exprs_find(tn_exprs list, const tn_expr *item);

/* Constants. */
tn_expr *tn_const(tn_ctx *c, tn_dtype dtype, tn_value value);
tn_expr *tn_index(tn_ctx *c, int64_t value);
tn_expr *tn_int(tn_ctx *c, tn_dtype dtype, int64_t value);
tn_expr *tn_number(tn_ctx *c, tn_dtype dtype, double value);
tn_expr *tn_bool(tn_ctx *c, bool value);
/* A constant with the type and lanes of `like`. */
tn_expr *tn_like(tn_ctx *c, const tn_expr *like, double value);
static inline bool tn_is_const(const tn_expr *e) { return e->op == TN_CONST; }
static inline bool tn_is_int(const tn_expr *e, int64_t value) {
    return e->op == TN_CONST && !tn_is_float(e->dtype) && e->value.i == value;
}

/* Variables. Each call makes a new one, except that tn_numbered_var returns the same variable for the same arguments,
 * so that equal definitions are equal expressions. */
#define TN_MAX_DIM INT32_MAX
tn_expr *tn_symbol(tn_ctx *c, const char *name, int64_t lo, int64_t hi);
tn_expr *tn_new_var(tn_ctx *c, tn_var_role role, const char *name, tn_dtype dtype, int lanes);
/* Makes a variable that is at least 0 and below the limit. */
tn_expr *tn_new_counter(tn_ctx *c, const char *name, tn_expr *limit);
/* Makes a variable with the type and range of a value. */
tn_expr *tn_new_alias(tn_ctx *c, const char *name, const tn_expr *value);
tn_expr *tn_numbered_var(tn_ctx *c, tn_var_role role, int number, tn_dtype dtype, tn_expr *limit);

/* Arithmetic. Operands have one type; a scalar beside a vector is splatted. */
tn_expr *tn_unary(tn_ctx *c, tn_opcode op, tn_expr *a);
tn_expr *tn_binary(tn_ctx *c, tn_opcode op, tn_expr *a, tn_expr *b);
tn_expr *tn_fma(tn_ctx *c, tn_expr *a, tn_expr *b, tn_expr *addend);
tn_expr *tn_dot(tn_ctx *c, tn_opcode op, tn_expr *a, tn_expr *b, tn_expr *addend);
/* a * b, where `how` is TN_MUL or a dot product. */
tn_expr *tn_multiply(tn_ctx *c, tn_opcode how, tn_expr *a, tn_expr *b);
tn_expr *tn_select(tn_ctx *c, tn_expr *condition, tn_expr *a, tn_expr *b);
tn_expr *tn_when(tn_ctx *c, tn_expr *condition, tn_expr *a, tn_expr *b);
tn_expr *tn_cast(tn_ctx *c, tn_dtype dtype, tn_expr *a);
tn_expr *tn_bitcast(tn_ctx *c, tn_dtype dtype, tn_expr *a);

static inline tn_expr *tn_add(tn_ctx *c, tn_expr *a, tn_expr *b) { return tn_binary(c, TN_ADD, a, b); }
static inline tn_expr *tn_sub(tn_ctx *c, tn_expr *a, tn_expr *b) { return tn_binary(c, TN_SUB, a, b); }
static inline tn_expr *tn_mul(tn_ctx *c, tn_expr *a, tn_expr *b) { return tn_binary(c, TN_MUL, a, b); }
static inline tn_expr *tn_div(tn_ctx *c, tn_expr *a, tn_expr *b) { return tn_binary(c, TN_DIV, a, b); }
static inline tn_expr *tn_floor_div(tn_ctx *c, tn_expr *a, tn_expr *b) { return tn_binary(c, TN_FLOOR_DIV, a, b); }
static inline tn_expr *tn_mod(tn_ctx *c, tn_expr *a, tn_expr *b) { return tn_binary(c, TN_MOD, a, b); }
static inline tn_expr *tn_min(tn_ctx *c, tn_expr *a, tn_expr *b) { return tn_binary(c, TN_MIN, a, b); }
static inline tn_expr *tn_max(tn_ctx *c, tn_expr *a, tn_expr *b) { return tn_binary(c, TN_MAX, a, b); }
static inline tn_expr *tn_and(tn_ctx *c, tn_expr *a, tn_expr *b) { return tn_binary(c, TN_AND, a, b); }
static inline tn_expr *tn_or(tn_ctx *c, tn_expr *a, tn_expr *b) { return tn_binary(c, TN_OR, a, b); }
static inline tn_expr *tn_eq(tn_ctx *c, tn_expr *a, tn_expr *b) { return tn_binary(c, TN_EQ, a, b); }
static inline tn_expr *tn_ne(tn_ctx *c, tn_expr *a, tn_expr *b) { return tn_binary(c, TN_NE, a, b); }
static inline tn_expr *tn_lt(tn_ctx *c, tn_expr *a, tn_expr *b) { return tn_binary(c, TN_LT, a, b); }
static inline tn_expr *tn_le(tn_ctx *c, tn_expr *a, tn_expr *b) { return tn_binary(c, TN_LE, a, b); }
static inline tn_expr *tn_not(tn_ctx *c, tn_expr *a) { return tn_unary(c, TN_NOT, a); }
/* These two take an integer constant, and give it the type of a. */
static inline tn_expr *tn_plus(tn_ctx *c, tn_expr *a, int64_t b) { return tn_add(c, a, tn_int(c, a->dtype, b)); }
static inline tn_expr *tn_times(tn_ctx *c, tn_expr *a, int64_t b) { return tn_mul(c, a, tn_int(c, a->dtype, b)); }
static inline tn_expr *tn_clamp(tn_ctx *c, tn_expr *a, tn_expr *lo, tn_expr *hi) {
    return tn_min(c, hi, tn_max(c, lo, a));
}
/* Divides and rounds up. The divisor must be positive. */
static inline tn_expr *tn_div_up(tn_ctx *c, tn_expr *a, tn_expr *b) {
    return tn_floor_div(c, tn_plus(c, tn_add(c, a, b), -1), b);
}
/* 0 <= a < limit. */
tn_expr *tn_in_range(tn_ctx *c, tn_expr *a, tn_expr *limit);

/* Vectors. */
tn_expr *tn_splat(tn_ctx *c, tn_expr *a, int lanes);
tn_expr *tn_pack(tn_ctx *c, tn_exprs lanes);
tn_expr *tn_lane(tn_ctx *c, tn_expr *a, int lane);
/* Builds one of the operations for which tn_joins_lanes holds. */
tn_expr *tn_join_lanes(tn_ctx *c, tn_opcode op, tn_exprs args);
/* The description must outlive the expression. */
tn_expr *tn_native(tn_ctx *c, const tn_native_info *info, tn_exprs args);

/* Builds a TN_CHECK. `what` is the message, which must be Tenon's own text. In it, {0} and {1} stand for the details,
 * which are indices. The current error context says where in the model the check is. */
tn_expr *tn_check(tn_ctx *c, tn_expr *value, tn_expr *condition, const char *what, tn_expr *detail0, tn_expr *detail1);

/* The expression that a description stands for, checked and simplified. Only the fields above `id` are read. */
tn_expr *tn_build(tn_ctx *c, const tn_expr *description);
/* The same operation on other arguments. */
tn_expr *tn_rebuild(tn_ctx *c, const tn_expr *e, tn_expr **args);

#endif
