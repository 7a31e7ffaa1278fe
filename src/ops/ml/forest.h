/* Ensembles of decision trees. forest.c turns a forest into tables, and forest_walk.c emits one loop that traverses
 * them, so the size of the generated code does not depend on the trees. */
#ifndef TN_OPS_ML_FOREST_H
#define TN_OPS_ML_FOREST_H

#include "ops/ops.h"

/* How a node compares its feature with its threshold. The values match the modes of ONNX's TreeEnsemble. */
typedef enum {
    TN_TREE_LE,
    TN_TREE_LT,
    TN_TREE_GE,
    TN_TREE_GT,
    TN_TREE_EQ,
    TN_TREE_NE,
    TN_TREE_MEMBER,
    TN_TREE_LEAF
} tn_tree_test;

typedef struct {
    tn_tree_test test;
    bool missing_passes; /* a NaN feature passes the test, whatever the comparison says */
    int feature;
    int on_pass, on_fail; /* indices in the forest's nodes; several nodes may share a child */
    int first, count;     /* a range of `votes` for a leaf, or of `members` for a set test */
    double threshold;
} tn_tree_node;

typedef struct {
    int target;
    double weight;
} tn_vote;

typedef struct {
    TN_LIST(tn_tree_node) nodes;
    TN_LIST(tn_vote) votes;
    const double *members;
    tn_ints roots;
    int targets;
    tn_opcode combine; /* TN_ADD, TN_MIN or TN_MAX */
} tn_forest;

/* Returns a node that is its own descendant, or -1 if there is none. */
int tn_find_forest_cycle(tn_ctx *c, const tn_forest *forest);
/* Evaluates the forest on x [rows, features], and combines the votes of the leaves that each row reaches into [rows,
 * targets]. A target that gets no vote is 0. Thresholds and weights are converted to x's type, which is float32 or
 * float64. The forest must have at least one tree, and no cycle. */
tn_node *tn_evaluate_forest(tn_ctx *c, tn_node *x, const tn_forest *forest);

/* ---- The operator (forest_walk.c) */

/* Its inputs:
 *     KEYS     [rows, features]: the features' order keys
 *     SLOTS    [slots, TN_SLOT_FIELDS], of the keys' type. The trees' roots come first, in order
 *     WEIGHTS  [votes]
 *     TARGETS  [votes]
 *     STARTS   [leaves + 1]: each leaf's first vote. Without this input, leaf i has just vote i */
enum { TN_FOREST_KEYS, TN_FOREST_SLOTS, TN_FOREST_WEIGHTS, TN_FOREST_TARGETS, TN_FOREST_STARTS };

/* A slot is a tree node in the table. The walk moves to slot NEXT + 1 if the key of FEATURE is in [LOW, LOW + COUNT),
 * and otherwise to slot NEXT. A leaf has a COUNT of 0 and is its own NEXT, so the walk stays there. Its LOW holds the
 * leaf's number. */
enum { TN_SLOT_LOW, TN_SLOT_COUNT, TN_SLOT_FEATURE, TN_SLOT_NEXT, TN_SLOT_FIELDS };

/* Trees are walked in lockstep, in groups of up to 8, and groups are gathered into blocks. Within a block, votes are
 * added in the order of the trees, as in ONNX Runtime, so that ties between classes break the same way. A large forest
 * has several blocks, to bound the rounding error. */
enum { TN_MAX_GROUP_TREES = 8, TN_BLOCK_GROUPS = 128 };

/* The result is [rows, blocks, targets]. */
typedef struct {
    tn_opcode combine;           /* how votes are combined */
    int64_t groups, group_trees; /* how many groups, and how many trees in each */
} tn_forest_attrs;
TN_DECLARE_OP(forest)

/* Emits the loops that evaluate one block of trees on a range of rows. */
void tn_emit_forest_block(tn_ctx *c, const tn_node *n, const tn_source *in, tn_source out, tn_expr *block,
                          tn_expr *first_row, tn_expr *rows);

#endif
