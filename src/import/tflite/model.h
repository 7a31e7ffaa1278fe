/* A parsed TFLite file. Every index in it has been checked, and its weights stay in the mapped file. */
#ifndef TN_IMPORT_TFLITE_MODEL_H
#define TN_IMPORT_TFLITE_MODEL_H

#include "import/common/flatbuffer.h"
#include "import/common/value_info.h"
#include "support/map.h"

/* The schema's types that get treatment of their own. */
enum { TN_TFLITE_COMPLEX64 = 8, TN_TFLITE_INT8, TN_TFLITE_RESOURCE = 13 };

typedef struct tn_tflite_tensor {
    const char *name; /* in the main graph, no two are the same */
    int index;
    int type;
    tn_ints shape;
    tn_ints signature; /* the shape, with -1 for each size that the caller may choose */
    tn_bytes data;
    bool is_variable; /* the operators that read it also write it */

    /* Each list has one item, or one for each position along the axis. Both are empty if there is no quantization. */
    TN_LIST(float) scales;
    tn_ints zero_points;
    int64_t axis;
    const struct tn_tflite_blocks *blocks; /* in place of those, or NULL */

    tn_fb_table sparsity;
    const char *obstacle; /* why Tenon cannot use it, or NULL */
} tn_tflite_tensor;

typedef TN_LIST(const tn_tflite_tensor *) tn_tflite_tensors;

/* The schema's BlockwiseQuantization. */
typedef struct tn_tflite_blocks {
    tn_ints shape;                                /* of one block; it has not been checked */
    const tn_tflite_tensor *scales, *zero_points; /* the second is NULL for 0 */
} tn_tflite_blocks;

/* The schema has two unions of options. This is added to the tags of the second. */
enum { TN_TFLITE_SECOND_UNION = 256 };

typedef struct {
    const char *kind; /* such as "CONV_2D", or a custom operator's name */
    const char *name; /* the format has none, so this is its first output's */
    const struct tn_tflite_rule *rule;
    tn_tflite_tensors inputs; /* one that is left out is NULL */
    tn_tflite_tensors outputs, intermediates;
    int options_tag;
    tn_fb_table options;
    tn_bytes custom_options;
} tn_tflite_operator;

typedef TN_LIST(const tn_tflite_operator *) tn_tflite_operators;

typedef struct {
    tn_tflite_tensors tensors, inputs, outputs;
    tn_tflite_operators operators; /* in the order that they run */
} tn_tflite_graph;

typedef struct {
    TN_LIST(tn_tflite_graph) graphs;
    const tn_tflite_graph *main; /* the first, or that of the chosen signature */
    tn_map tensor_named;         /* in the main graph */
    tn_tflite_tensors outputs;   /* the main graph's, or the signature's */
    tn_map output_named;         /* the signature's */
    bool has_resources, has_signature;
} tn_tflite_model;

/* ---- parse.c */

tn_tflite_model *tn_tflite_parse(tn_ctx *c, tn_bytes bytes, const tn_rule_index *rules);
/* Returns the index, if it is below the count. */
int tn_tflite_checked_index(tn_ctx *c, int64_t index, int count, const char *noun);
/* Makes a graph the one to import, and gives its tensors distinct names. */
void tn_tflite_make_main(tn_ctx *c, tn_tflite_model *model, const tn_tflite_graph *graph);

/* ---- signatures.c */

tn_strings tn_tflite_list_signatures(tn_ctx *c, tn_bytes bytes);
void tn_tflite_choose_signature(tn_ctx *c, tn_tflite_model *model, tn_bytes bytes, const char *key);

/* ---- builtins.c */

const char *tn_tflite_builtin_name(tn_ctx *c, int64_t code);

/* ---- tensor.c */

/* The type of the nodes that stand for a tensor. Integers of under 8 bits take a byte each, and weights in blocks are
 * float32. A complex64 is a uint64, with its real part in the low half, so that the operators that only move elements
 * need no special case. */
tn_dtype tn_tflite_dtype(tn_ctx *c, const tn_tflite_tensor *tensor);
/* The type that the file has its elements in. */
tn_dtype tn_tflite_stored_dtype(tn_ctx *c, const tn_tflite_tensor *tensor);
/* Whether it holds integers of up to 16 bits that stand for real numbers. */
bool tn_tflite_is_quantized(const tn_tflite_tensor *tensor);
/* The number of its elements, saturated at 2^48. */
int64_t tn_tflite_count(const tn_tflite_tensor *tensor);
/* The tensor as an input or an output. It has no type if callers cannot pass its type. */
tn_value_info tn_tflite_port(const tn_tflite_tensor *tensor);
void tn_tflite_require_passable(tn_ctx *c, const tn_tflite_tensor *tensor);
tn_node *tn_tflite_constant(tn_ctx *c, const tn_tflite_tensor *tensor);

/* ---- blocks.c */

/* The values of a tensor that is quantized by blocks: all of them, or the rows that a list of integers picks. */
tn_node *tn_tflite_dequantize_blocks(tn_ctx *c, const tn_tflite_tensor *tensor, tn_node *rows);

/* ---- sparse.c */

/* All of a sparse tensor's elements, from those that are stored. */
tn_bytes tn_tflite_densify(tn_ctx *c, const tn_tflite_tensor *tensor, tn_bytes stored, size_t item_size);

#endif
