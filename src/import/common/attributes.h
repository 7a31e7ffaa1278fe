/* The attributes of a node in a model file, and the functions with which rules read them.
 *
 * The reader notes each attribute that a rule asks for. The driver then refuses a node that has any other, because
 * ignoring an unknown attribute could give a wrong result. */
#ifndef TN_IMPORT_COMMON_ATTRIBUTES_H
#define TN_IMPORT_COMMON_ATTRIBUTES_H

#include "support/text.h"

typedef TN_LIST(double) tn_floats;

typedef enum {
    TN_ATTR_OTHER, /* only the format's `convert` can read it, if anything can */
    TN_ATTR_NONE,  /* an explicit null, which reads as an absent attribute does */
    TN_ATTR_INT,
    TN_ATTR_BOOL,
    TN_ATTR_TYPE,
    TN_ATTR_FLOAT,
    TN_ATTR_STRING,
    TN_ATTR_INTS,
    TN_ATTR_FLOATS,
    TN_ATTR_STRINGS,
    TN_ATTR_SHAPE,
    TN_ATTR_TENSOR,
    TN_ATTR_GRAPH,
    TN_ATTR_FUNCTION,
    TN_ATTR_REFERENCE /* in a function, it stands for the call's attribute whose name is `object` */
} tn_attr_kind;

typedef struct {
    const char *name;
    tn_attr_kind kind;
    int64_t integer; /* also a bool, or the format's number for a type */
    double real;
    tn_bytes bytes;
    tn_ints integers;
    tn_floats reals;
    TN_LIST(tn_bytes) strings;
    tn_strings functions; /* the names of those that it refers to */
    void *object;         /* a shape, a tensor or a graph, in the format's own type */
} tn_attr;

typedef TN_LIST(tn_attr *) tn_attrs;

/* How one format's attributes differ from another's. */
typedef struct {
    const char *noun;    /* what the format calls them, for messages */
    bool has_doubles;    /* otherwise its floats are float32, and defaults are rounded to match */
    bool allows_repeats; /* if a name is there twice, the first counts; otherwise that is an error */
    /* Reads an attribute as a kind other than its own, or fails. */
    tn_attr (*convert)(tn_ctx *c, const tn_attr *attr, tn_attr_kind kind);
    /* The message for an attribute that the node's rule did not read, or NULL if it cannot change the result. If this
     * function is NULL, no attribute is refused. */
    const char *(*explain_unread)(tn_ctx *c, const void *node, const tn_attr *attr);
    const char *unread_cure; /* If not NULL, the message is only the attribute's name and then this. */
} tn_attr_style;

typedef struct {
    const tn_attr_style *style;
    tn_attrs list;
    bool *was_read;
} tn_attr_reader;

/* ---- For parsers and the driver */

/* The first with that name, or NULL. */
tn_attr *tn_find_attr(tn_attrs list, const char *name);
tn_attr_reader *tn_read_attrs(tn_ctx *c, const tn_attr_style *style, tn_attrs list);
void tn_refuse_unread_attrs(tn_ctx *c, const tn_attr_reader *attrs, const void *node);
_Noreturn void tn_fail_attr_kind(tn_ctx *c, const char *name, tn_attr_kind kind);
_Noreturn void tn_fail_missing_attr(tn_ctx *c, const char *name);

/* ---- For rules */

/* These two do not count as reading the value. The second fails if it is absent, and returns the name. */
bool tn_attr_has(tn_attr_reader *attrs, const char *name);
const char *tn_attr_require(tn_ctx *c, tn_attr_reader *attrs, const char *name);
/* Accepts attributes that cannot change the result. The names have spaces between them. */
void tn_attr_ignore(tn_attr_reader *attrs, const char *names);
void tn_attr_ignore_all(tn_attr_reader *attrs);
/* Adds an attribute, or replaces the one with its name, for a rule that passes its node on to another rule. */
void tn_attr_set(tn_ctx *c, tn_attr_reader *attrs, tn_attr attr);

/* Reads an attribute as the given kind. If it is absent, the first returns NULL and the second fails. */
const tn_attr *tn_attr_optional(tn_ctx *c, tn_attr_reader *attrs, const char *name, tn_attr_kind kind);
const tn_attr *tn_attr_required(tn_ctx *c, tn_attr_reader *attrs, const char *name, tn_attr_kind kind);

/* Each of these returns `otherwise`, or an empty list, for an attribute that is absent. */
int64_t tn_attr_int(tn_ctx *c, tn_attr_reader *attrs, const char *name, int64_t otherwise);
/* The value must be from lo to hi. If `otherwise` is not, the attribute is required. */
int64_t tn_attr_int_in(tn_ctx *c, tn_attr_reader *attrs, const char *name, int64_t otherwise, int64_t lo, int64_t hi);
bool tn_attr_flag(tn_ctx *c, tn_attr_reader *attrs, const char *name, bool otherwise);
/* The result is counted from 0, though the attribute may be negative. */
int tn_attr_axis(tn_ctx *c, tn_attr_reader *attrs, const char *name, int64_t otherwise, int rank);
double tn_attr_float(tn_ctx *c, tn_attr_reader *attrs, const char *name, double otherwise);
const char *tn_attr_string(tn_ctx *c, tn_attr_reader *attrs, const char *name, const char *otherwise);
/* The position of the value among the words of `choices`, such as "none add mul". The first is the default. */
int tn_attr_choice(tn_ctx *c, tn_attr_reader *attrs, const char *name, const char *choices);
tn_ints tn_attr_ints(tn_ctx *c, tn_attr_reader *attrs, const char *name);
/* Each item must be from lo to hi. */
tn_ints tn_attr_ints_in(tn_ctx *c, tn_attr_reader *attrs, const char *name, int64_t lo, int64_t hi);
/* The same for a list that must have `count` items. If it is absent or empty, each item is `otherwise`; if that is out
 * of range, the attribute is required. */
tn_ints tn_attr_n_ints(tn_ctx *c, tn_attr_reader *attrs, const char *name, int count, int64_t otherwise, int64_t lo,
                       int64_t hi);
tn_floats tn_attr_floats(tn_ctx *c, tn_attr_reader *attrs, const char *name);
tn_strings tn_attr_strings(tn_ctx *c, tn_attr_reader *attrs, const char *name);

/* The checks that the readers above make, for one item of a list. */
void tn_check_attr_item(tn_ctx *c, tn_attr_reader *attrs, const char *name, int64_t value, int64_t lo, int64_t hi);
int tn_choice_of(tn_ctx *c, const char *name, const char *value, const char *choices);
/* The position of a word in a list that has spaces between its words, or -1. */
int tn_word_position(const char *list, const char *word);

#endif
