/* Reads FlatBuffers in place. Fields are numbered from 0, in the order of the schema, where a union takes two: its tag
 * and its table. Nothing is read outside the file. Damage is TN_BAD_MODEL. */
#ifndef TN_IMPORT_COMMON_FLATBUFFER_H
#define TN_IMPORT_COMMON_FLATBUFFER_H

#include "import/common/attributes.h"
#include "ir/expr/dtype.h"

/* A zeroed table is one that is absent, and has no fields. */
typedef struct {
    struct tn_fb_file *file;
    size_t at, directory;
    int field_count;
} tn_fb_table;

typedef TN_LIST(tn_fb_table) tn_fb_tables;

tn_fb_table tn_fb_root(tn_ctx *c, tn_bytes bytes);
bool tn_fb_has(tn_fb_table table, int field);

/* These read a field as each type. An absent field gives `otherwise`, or else zero or an empty value. */
int64_t tn_fb_int(tn_ctx *c, tn_fb_table table, int field, tn_dtype dtype, int64_t otherwise);
float tn_fb_float(tn_ctx *c, tn_fb_table table, int field);
tn_fb_table tn_fb_child(tn_ctx *c, tn_fb_table table, int field);
/* The bytes of a vector of numbers. They are not copied. */
tn_bytes tn_fb_array(tn_ctx *c, tn_fb_table table, int field, tn_dtype dtype);
/* These three copy what they read into the arena. */
tn_ints tn_fb_ints(tn_ctx *c, tn_fb_table table, int field, tn_dtype dtype);
const char *tn_fb_string(tn_ctx *c, tn_fb_table table, int field);
tn_fb_tables tn_fb_children(tn_ctx *c, tn_fb_table table, int field);

/* Looks up a number or a bool in a FlexBuffer whose root is a map. False if the key is not there. */
bool tn_flex_number(tn_ctx *c, tn_bytes bytes, const char *key, double *number);
/* Lists all of such a map's entries. Returns false if the bytes are not a map. */
bool tn_flex_attributes(tn_ctx *c, tn_bytes bytes, tn_attrs *attributes);

#endif
