/* Model files, and what a caller can ask of an importer. */
#ifndef TN_IMPORT_IMPORT_H
#define TN_IMPORT_IMPORT_H

#include <tenon/compiler.h>

#include "import/common/rules.h"
#include "ir/graph/graph.h"
#include "support/text.h"

/* What the caller said about one tensor. If it is an inner one, the graph is cut there. */
typedef struct {
    const char *name;
    tn_ints shape;
    bool has_dtype;
    tn_dtype dtype;
    const void *data; /* row-major; NULL if only the shape is pinned, or if an example was too large to keep */
    bool
        is_constant; /* otherwise the data is only an example, to be compiled in if the graph cannot be built without */
    bool is_lent;    /* the data is still the caller's */
} tn_pin;

/* The size of its data. */
size_t tn_pin_bytes(tn_pin pin);

typedef TN_LIST(tn_pin) tn_pins;

/* An output that the session keeps, as that input of the next run. */
typedef struct {
    const char *output, *input;
} tn_state_pair;

typedef struct {
    tn_pins pins;
    tn_strings outputs;         /* empty for the model's own */
    tn_pins typical;            /* the shapes to plan for (typical.h). Only the names and shapes are set */
    struct tn_adapter *adapter; /* or NULL (adapter.h) */
    TN_LIST(tn_state_pair) states;
    bool has_state_dtype;
    tn_dtype state_dtype;
} tn_import_request;

/* A saved tensor expression that stands for the operator of that name. */
typedef struct {
    const char *name;
    tn_bytes function;
} tn_user_operator;

typedef TN_LIST(tn_user_operator) tn_user_operators;

typedef struct tn_model_file {
    const struct tn_format *format;
    const char *path;
    const char *params_path; /* of MXNet's weights, if the caller names them. It may be set after parsing */
    tn_bytes bytes;
    tn_rule_index rules; /* the format's and the user's. It is set before the file is parsed */
    void *parsed;        /* the importer's own */
    /* Whatever else the graph depends on, for the cache's key: the importer adds each other file that it maps, the
     * name and data of each example that it compiles in, and the typical shapes. */
    TN_LIST(tn_bytes) dependencies;
} tn_model_file;

/* Maps a file, tells its format by its content, and parses it. The path is not pushed as a context. */
tn_model_file *tn_open_model(tn_ctx *c, const char *path, tn_user_operators operators);
/* The same for a file that is already in memory. Its path tells where its weights are. */
tn_model_file *tn_parse_model(tn_ctx *c, const char *path, tn_bytes bytes, tn_user_operators operators);
/* For a parser that builds nodes: the cap on memory for reading that many bytes. */
tn_memory_cap tn_import_cap(tn_ctx *c, uint64_t given);
/* For importers: maps another of the model's files, and allows the import more memory for it. */
tn_bytes tn_map_weights(tn_ctx *c, const char *path);
/* What the file declares: all but `flops` and `problem`. */
tn_model_report tn_describe_model(tn_ctx *c, tn_model_file *file);
/* Leaves out the examples that are returned, and fails if such a tensor has a shape or a constant pinned (expected.h).
 * tn_import_model does this first. */
tn_import_request tn_without_expected(tn_ctx *c, tn_model_file *file, const tn_import_request *request);
/* The graph has the inputs that are not constants, used or not, in the model's order and then the order of the cuts.
 * Nodes carry the model's names for their tensors and layers. */
tn_graph *tn_import_model(tn_ctx *c, tn_model_file *file, const tn_import_request *request);

#endif
