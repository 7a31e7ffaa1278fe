/* A program from torch.export, as its archive and its JSON describe it. */
#ifndef TN_IMPORT_PYTORCH_MODEL_H
#define TN_IMPORT_PYTORCH_MODEL_H

#include "import/common/rules.h"
#include "import/import.h"

/* The newest schema that Tenon reads, which is PyTorch 2.16's. docs/limits.md states the limits. */
enum { TN_PT_SCHEMA_MAJOR = 8, TN_PT_SCHEMA_MINOR = 20, TN_PT_MAX_JSON_MIB = 256, TN_PT_DEEPEST = 16 };

/* A size, a stride or an offset. */
typedef struct {
    const char *formula; /* in SymPy's notation, or NULL if it is fixed */
    int64_t value;       /* the fixed value, or that of the example which was exported, or -1 if neither is known */
} tn_pt_size;

typedef TN_LIST(tn_pt_size) tn_pt_sizes;

/* What PyTorch worked out about a tensor. */
typedef struct {
    int64_t type; /* PyTorch's number for it */
    tn_pt_sizes sizes, strides;
    tn_pt_size offset;
    bool is_sparse;
    const char *device;
} tn_pt_meta;

/* A tensor or a number that has a name in the graph. */
typedef struct tn_pt_value {
    const char *name;
    int id;                            /* counts from 0, over all the model's graphs */
    const tn_pt_meta *meta;            /* NULL for a number */
    tn_pt_size number;                 /* what is known of an integer */
    const struct tn_pt_node *producer; /* NULL for an input of a graph */
    struct tn_pt_value *storage;       /* the value that it may be a view of, or itself */
    bool is_mutated;                   /* of a storage: some node may write to it */
} tn_pt_value;

typedef TN_LIST(tn_pt_value *) tn_pt_values;

typedef enum {
    TN_PT_NONE,
    TN_PT_VALUE,
    TN_PT_LITERAL,
    TN_PT_IMAGINARY, /* a complex literal, whose two parts are its items */
    TN_PT_STRING,
    TN_PT_TYPE,
    TN_PT_LIST,
    TN_PT_GRAPH,
    TN_PT_OTHER /* such as a device or a memory format */
} tn_pt_kind;

typedef struct tn_pt_arg {
    tn_pt_kind kind;
    const char *name; /* in the operator's schema */
    tn_pt_value *value;
    tn_dtype dtype;  /* of a literal: bool, int64 or float64 */
    tn_value number; /* a literal, or PyTorch's number for a type */
    const char *text;
    TN_LIST(struct tn_pt_arg) items;
    struct tn_pt_graph *graph;
} tn_pt_arg;

typedef TN_LIST(tn_pt_arg) tn_pt_args;

typedef struct tn_pt_node {
    const char *name; /* with the path of its module */
    const char *op;   /* without its overload, as in "aten.add" */
    const struct tn_pt_rule *rule;
    bool is_view;         /* its results may share the storage of its first argument */
    tn_pt_value *written; /* the argument that an in-place operator changes and returns, or NULL */
    tn_pt_args args;
    tn_pt_values reads;   /* the values among those */
    tn_pt_values results; /* with lists flattened. One that is None is NULL */
} tn_pt_node;

typedef struct tn_pt_graph {
    tn_pt_values inputs; /* one that the export has made a constant is NULL */
    TN_LIST(tn_pt_node *) nodes;
    tn_pt_args outputs;
} tn_pt_graph;

/* A parameter, a buffer or a constant. */
typedef struct {
    const char *name; /* as in the module's state_dict */
    tn_pt_value *value;
    const tn_pt_meta *layout; /* in `data`; NULL if the file does not hold it */
    tn_bytes data;
    bool is_pickled, is_shared;
} tn_pt_weight;

typedef struct {
    const char *name;
    tn_pt_arg arg;
} tn_pt_output;

typedef struct {
    int64_t lo, hi;
} tn_pt_range;

typedef struct {
    const char *torch_version;
    tn_pt_graph *graph;
    int value_count;
    tn_map value_named; /* in the main graph, and in the blocks that are inlined into it */
    tn_pt_values inputs;
    TN_LIST(tn_pt_weight) weights;
    TN_LIST(tn_pt_output) outputs;
    tn_map next_of;  /* by an input or a weight: the value that a functional graph replaces it with */
    tn_map range_of; /* by a symbol's name */
    tn_strings guards;
} tn_pt_model;

/* The files in a .pt2 that Tenon reads. A program that was given without an archive has only the first. */
typedef struct {
    tn_bytes program;
    tn_bytes configs[2];    /* of the weights, and of the constants */
    const char *folders[2]; /* that hold their data */
    const struct tn_zip *zip;
} tn_pt_archive;

/* ---- archive.c */

bool tn_pt_recognises(tn_bytes bytes);
/* Refuses the zip files of PyTorch's that hold no exported program, and says what each is. */
tn_pt_archive tn_pt_open_archive(tn_ctx *c, tn_bytes bytes);

/* ---- parse.c */

tn_pt_model *tn_pt_parse(tn_ctx *c, const tn_pt_archive *archive, const tn_rule_index *rules);

/* ---- types.c */

bool tn_pt_find_dtype(int64_t type, tn_dtype *dtype);
/* A complex64 is kept in a uint64, so that the operators which only move elements need not know of it. */
tn_dtype tn_pt_dtype(tn_ctx *c, int64_t type);
bool tn_pt_is_complex(const tn_pt_value *value);
static inline bool tn_pt_has_parts(const tn_pt_arg *arg) {
    return arg->kind == TN_PT_IMAGINARY || tn_pt_is_complex(arg->value);
}

#endif
