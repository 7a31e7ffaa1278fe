/* Ensembles of decision trees. A forest becomes tables (forest.c), which one loop walks (forest_walk.c), so the size of
 * the generated code does not depend on the trees. */
#ifndef TN_OPS_ML_FOREST_H
#define TN_OPS_ML_FOREST_H

#include "ops/ops.h"

/* How a node compares its feature with its threshold. The values are ONNX's TreeEnsemble's numbers for them. */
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
    bool missing_passes; /* a NaN passes the test, whatever comparing it would give */
    int feature;
    int on_pass, on_fail; /* positions in the forest's nodes. Several nodes may share a child */
    int first, count;     /* a leaf's votes, or the members of a set */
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

/* A node that is its own descendant, or -1. */
int tn_find_forest_cycle(tn_ctx *c, const tn_forest *forest);
/* From [rows, features] to [rows, targets]: combines the votes of the leaves that each row reaches. A target that gets
 * no vote is 0. The thresholds and weights take x's type, float32 or float64. The forest has a tree, and no cycle. */
tn_node *tn_evaluate_forest(tn_ctx *c, tn_node *x, const tn_forest *forest);

/* ---- The operator (forest_walk.c) */

/* Its inputs:
 *     KEYS     [rows, features]: the features' order keys
 *     SLOTS    [slots, TN_SLOT_FIELDS], of the keys' type. The trees' roots come first, in order
 *     WEIGHTS  [votes]
 *     TARGETS  [votes]
 *     STARTS   [leaves + 1]: each leaf's first vote. Without this input, leaf i has just vote i */
enum { TN_FOREST_KEYS, TN_FOREST_SLOTS, TN_FOREST_WEIGHTS, TN_FOREST_TARGETS, TN_FOREST_STARTS };

/* A walk goes from a slot to NEXT + 1 if the key of its FEATURE is one of the COUNT keys from LOW on, and otherwise to
 * NEXT. A leaf's slot has a COUNT of 0 and is its own NEXT, so a walk stays there; its LOW is the leaf's number. */
enum { TN_SLOT_LOW, TN_SLOT_COUNT, TN_SLOT_FEATURE, TN_SLOT_NEXT, TN_SLOT_FIELDS };

/* The trees of a group are walked in lockstep. A block of groups adds its votes up in the trees' order, as ONNX Runtime
 * does, so a tie between classes falls the same way. Larger forests have several blocks, to bound the rounding error.
 */
enum { TN_MAX_GROUP_TREES = 8, TN_BLOCK_GROUPS = 128 };

/* Gives [rows, blocks, targets]. */
typedef struct {
    tn_opcode combine;           /* of the votes */
    int64_t groups, group_trees; /* how many groups, and how many trees in each */
} tn_forest_attrs;
TN_DECLARE_OP(forest)

/* Emits the loops for one block of trees on a run of rows. */
void tn_emit_forest_block(tn_ctx *c, const tn_node *n, const tn_source *in, tn_source out, tn_expr *block,
                          tn_expr *first_row, tn_expr *rows);

#endif
