/* An operator's attributes are a struct of its own. A table of the struct's fields lets the IR copy, compare and print
 * them without knowing the operator. A node keeps only the fields that are in the table, so one that is left out reads
 * as zero at once, and cannot make two different nodes look alike later. */
#ifndef TN_IR_GRAPH_ATTRIBUTES_H
#define TN_IR_GRAPH_ATTRIBUTES_H

#include <stddef.h>

#include "ir/loop/compute.h"

/* How a convolution or a pool moves over its input. Each list has an item for each spatial axis. */
typedef struct {
    tn_ints size, stride, dilation;
    tn_exprs pad_before, pad_after;
} tn_window;

typedef enum {
    TN_FIELD_BOOL,
    TN_FIELD_ENUM,
    TN_FIELD_OPCODE,
    TN_FIELD_INTEGER,
    TN_FIELD_INTEGERS,
    TN_FIELD_EXPR,
    TN_FIELD_EXPRS,
    TN_FIELD_WINDOW,
    TN_FIELD_COMPUTE,
    TN_FIELD_ADDRESS /* of data that the IR does not look into */
} tn_field_type;

typedef struct {
    const char *name;
    tn_field_type type;
    size_t offset, size;
} tn_field;

typedef struct {
    size_t size;
    const tn_field *fields;
    int count;
} tn_attribute_table;

#define TN_MEMBER(Struct, member) (((Struct *)0)->member)
#define TN_TYPED_FIELD(Struct, member, type)                                                                           \
    { #member, type, offsetof(Struct, member), sizeof TN_MEMBER(Struct, member) }
/* A row for a table. An opcode has its own macro, since to C it is like any other enum. */
#define TN_FIELD(Struct, member)                                                                                       \
    TN_TYPED_FIELD(Struct, member, \
                   _Generic(TN_MEMBER(Struct, member), \
                   bool: TN_FIELD_BOOL, \
                   unsigned: TN_FIELD_ENUM, \
                   int64_t: TN_FIELD_INTEGER, \
                   tn_ints: TN_FIELD_INTEGERS, \
                   tn_expr *: TN_FIELD_EXPR, \
                   tn_exprs: TN_FIELD_EXPRS, \
                   const tn_window *: TN_FIELD_WINDOW, \
                   const tn_compute *: TN_FIELD_COMPUTE, \
                   const void *: TN_FIELD_ADDRESS))
#define TN_OPCODE_FIELD(Struct, member) TN_TYPED_FIELD(Struct, member, TN_FIELD_OPCODE)
#define TN_ATTRIBUTES(Struct, ...)                                                                                     \
    { sizeof(Struct), (const tn_field[]){__VA_ARGS__}, sizeof((const tn_field[]){__VA_ARGS__}) / sizeof(tn_field) }

/* One field of a node's attributes. Its type says which member is set: the first four all use `integer`. */
typedef struct {
    const char *name;
    tn_field_type type;
    union {
        int64_t integer;
        tn_ints integers;
        tn_expr *expr;
        tn_exprs exprs;
        const tn_window *window;
        const tn_compute *compute;
        const void *address;
    };
} tn_field_value;

tn_field_value tn_read_field(const tn_attribute_table *table, const void *attributes, int nth);
/* Returns NULL if the operator has no attributes. */
const void *tn_copy_attributes(tn_ctx *c, const tn_attribute_table *table, const void *attributes);
/* Lists all the expressions in the attributes, except those in a window. */
tn_exprs tn_attribute_exprs(tn_ctx *c, const tn_attribute_table *table, const void *attributes);

#endif
