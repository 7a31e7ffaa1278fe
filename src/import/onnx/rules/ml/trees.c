#include "import/onnx/rules/ml/trees.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* Reads a list that must have `count` values, each from lo to hi. */
static tn_ints read_ints(tn_ctx *c, tn_onnx_call *op, const char *name, int count, int64_t lo, int64_t hi) {
    tn_ints values = tn_attr_ints_in(c, op->attrs, name, lo, hi);
    tn_ml_check_length(c, name, values.len, count);
    return values;
}

static tn_ints read_ids(tn_ctx *c, tn_onnx_call *op, const char *name, int count) {
    return read_ints(c, op, name, count, INT64_MIN, INT64_MAX);
}

static tn_floats read_tensor(tn_ctx *c, tn_onnx_call *op, tn_ml_ensemble *e, const char *name) {
    tn_node *tensor = tn_onnx_tensor_attribute(c, op, name);
    if (tensor && tensor->dtype == TN_F64) e->real = TN_F64;
    return tn_ml_tensor_values(c, tensor);
}

/* A list of float32, or its twin that holds a tensor so that the numbers can be float64. */
static tn_floats read_reals(tn_ctx *c, tn_onnx_call *op, tn_ml_ensemble *e, const char *name) {
    tn_floats list = tn_attr_floats(c, op->attrs, name),
              twin = read_tensor(c, op, e, tn_format(c, "%s_as_tensor", name));
    if (list.len && twin.len) tn_fail(c, TN_BAD_MODEL, "it has both '%s' and '%s_as_tensor'; remove one", name, name);
    return list.len ? list : twin;
}

/* Reads what both forms of ensemble have. The nodes start as leaves with no votes, and the first ones get their
 * thresholds. */
static void begin_nodes(tn_ctx *c, tn_onnx_call *op, tn_forest *forest, tn_floats thresholds, int count) {
    const char *missing = "nodes_missing_value_tracks_true";
    tn_ints features = read_ids(c, op, "nodes_featureids", thresholds.len),
            passes = tn_attr_ints(c, op->attrs, missing);
    if (passes.len) tn_ml_check_length(c, missing, passes.len, thresholds.len);
    tn_attr_ignore(op->attrs, "nodes_hitrates"); /* a hint for speed */
    forest->nodes.v = TN_NEW(c, tn_tree_node, count);
    forest->nodes.len = forest->nodes.cap = count;
    for (int i = 0; i < count; i++) forest->nodes.v[i].test = TN_TREE_LEAF;
    TN_EACH (feature, features) {
        tn_tree_node *node = &forest->nodes.v[feature_at];
        node->feature = (int)tn_imin(tn_imax(feature, -1), TN_MAX_DIM); /* a leaf's may be anything */
        node->threshold = thresholds.v[feature_at];
        node->missing_passes = passes.len && passes.v[feature_at];
    }
}

static void check_trees(tn_ctx *c, const tn_forest *forest) {
    if (forest->roots.len == 0) tn_fail(c, TN_BAD_MODEL, "it has no trees; export the model again");
    TN_EACH (node, forest->nodes)
        if (node.test != TN_TREE_LEAF && node.feature < 0)
            tn_fail(c, TN_BAD_MODEL, "value %d of its attribute 'nodes_featureids' is negative; export the model again",
                    node_at);
}

static tn_ml_ensemble begin_ensemble(const tn_onnx_call *op, int targets) {
    return (tn_ml_ensemble){{.targets = targets, .combine = TN_ADD}, op->in.v[0]->dtype == TN_F64 ? TN_F64 : TN_F32};
}

/* ---- Nodes that have ids */

typedef struct {
    int64_t tree, node;
    int position; /* in the attributes */
} node_id;

typedef struct {
    node_id *ids, *sorted;
    int count;
} directory;

static int compare_ids(const void *first, const void *second) {
    const node_id *a = first, *b = second;
    return a->tree != b->tree ? (a->tree < b->tree ? -1 : 1) : (a->node > b->node) - (a->node < b->node);
}

static _Noreturn void fail_at(tn_ctx *c, node_id id, const char *fault) {
    tn_fail(c, TN_BAD_MODEL, "node %" PRId64 " of its tree %" PRId64 " %s; export the model again", id.node, id.tree,
            fault);
}

static directory read_directory(tn_ctx *c, tn_onnx_call *op, int count) {
    tn_ints trees = read_ids(c, op, "nodes_treeids", count), nodes = read_ids(c, op, "nodes_nodeids", count);
    directory d = {TN_NEW(c, node_id, count), TN_NEW(c, node_id, count), count};
    for (int i = 0; i < count; i++) d.ids[i] = d.sorted[i] = (node_id){trees.v[i], nodes.v[i], i};
    qsort(d.sorted, (size_t)count, sizeof *d.sorted, compare_ids);
    for (int i = 1; i < count; i++)
        if (compare_ids(&d.sorted[i - 1], &d.sorted[i]) == 0) fail_at(c, d.sorted[i], "is listed twice");
    return d;
}

static int position_of(tn_ctx *c, const directory *d, node_id id, const char *fault) {
    const node_id *found = bsearch(&id, d->sorted, (size_t)d->count, sizeof id, compare_ids);
    if (!found) fail_at(c, id, fault);
    return found->position;
}

/* A forest has millions of nodes, but only a few modes, so each mode's name is parsed once. */
static tn_tree_test test_named(tn_ctx *c, tn_map *known, const char *mode) {
    static const tn_tree_test tests[] = {TN_TREE_LE, TN_TREE_LT, TN_TREE_GE,  TN_TREE_GT,
                                         TN_TREE_EQ, TN_TREE_NE, TN_TREE_LEAF};
    const char *names = "BRANCH_LEQ BRANCH_LT BRANCH_GTE BRANCH_GT BRANCH_EQ BRANCH_NEQ LEAF";
    const tn_tree_test *test = tn_map_get_string(known, mode);
    if (!test) tn_map_put_string(c, known, mode, test = &tests[tn_choice_of(c, "nodes_modes", mode, names)]);
    return *test;
}

static void link_by_id(tn_ctx *c, tn_onnx_call *op, tn_forest *forest, const directory *d) {
    tn_map known = {0};
    const char *fault = "is a child of another node, but is not listed";
    tn_strings modes = tn_attr_strings(c, op->attrs, "nodes_modes");
    tn_ml_check_length(c, "nodes_modes", modes.len, d->count);
    tn_ints on_pass = read_ids(c, op, "nodes_truenodeids", d->count),
            on_fail = read_ids(c, op, "nodes_falsenodeids", d->count);
    for (int i = 0; i < d->count; i++) {
        tn_tree_node *node = &forest->nodes.v[i];
        node->test = test_named(c, &known, modes.v[i]);
        if (node->test == TN_TREE_LEAF) continue;
        node->on_pass = position_of(c, d, (node_id){d->ids[i].tree, on_pass.v[i]}, fault);
        node->on_fail = position_of(c, d, (node_id){d->ids[i].tree, on_fail.v[i]}, fault);
    }
    int looped = tn_find_forest_cycle(c, forest);
    if (looped >= 0) fail_at(c, d->ids[looped], "is its own descendant, so the tree has a cycle");
}

/* A tree's root is its first node that is no other's child. Pruning may leave later ones that no path reaches. */
static void find_roots(tn_ctx *c, tn_forest *forest, const directory *d) {
    bool *is_child = TN_NEW(c, bool, d->count);
    TN_EACH (node, forest->nodes)
        if (node.test != TN_TREE_LEAF) is_child[node.on_pass] = is_child[node.on_fail] = true;
    tn_map has_root = {0};
    for (int i = 0; i < d->count; i++) {
        if (is_child[i]) continue;
        const char *tree = tn_format(c, "%" PRId64, d->ids[i].tree);
        if (!tn_map_get_string(&has_root, tree)) TN_PUSH(c, forest->roots, i);
        tn_map_put_string(c, &has_root, tree, tree);
    }
}

/* Sorts the votes by their nodes. Old converters gave votes to inner nodes too, and those count for nothing. */
static void read_votes(tn_ctx *c, tn_onnx_call *op, tn_ml_ensemble *e, const directory *d, const char *prefix) {
    tn_forest *forest = &e->forest;
    tn_floats weights = read_reals(c, op, e, tn_format(c, "%s_weights", prefix));
    tn_ints trees = read_ids(c, op, tn_format(c, "%s_treeids", prefix), weights.len);
    tn_ints nodes = read_ids(c, op, tn_format(c, "%s_nodeids", prefix), weights.len);
    tn_ints targets = read_ints(c, op, tn_format(c, "%s_ids", prefix), weights.len, 0, forest->targets - 1);
    tn_tree_node **voters = TN_NEW(c, tn_tree_node *, weights.len);
    for (int i = 0; i < weights.len; i++) {
        voters[i] =
            &forest->nodes.v[position_of(c, d, (node_id){trees.v[i], nodes.v[i]}, "has a weight, but is not listed")];
        voters[i]->count += voters[i]->test == TN_TREE_LEAF;
    }
    for (int i = 0; i < d->count; i++) {
        forest->votes.len += forest->nodes.v[i].count;
        forest->nodes.v[i].first = forest->votes.len;
    }
    forest->votes.v = TN_NEW(c, tn_vote, forest->votes.len);
    for (int i = weights.len - 1; i >= 0; i--)
        if (voters[i]->test == TN_TREE_LEAF)
            forest->votes.v[--voters[i]->first] = (tn_vote){(int)targets.v[i], weights.v[i]};
}

tn_ml_ensemble tn_ml_read_trees_by_id(tn_ctx *c, tn_onnx_call *op, const char *prefix, int targets) {
    tn_ml_ensemble e = begin_ensemble(op, targets);
    tn_floats thresholds = read_reals(c, op, &e, "nodes_values");
    tn_attr_ignore(op->attrs, "nodes_hitrates_as_tensor");
    begin_nodes(c, op, &e.forest, thresholds, thresholds.len);
    directory d = read_directory(c, op, thresholds.len);
    link_by_id(c, op, &e.forest, &d);
    find_roots(c, &e.forest, &d);
    check_trees(c, &e.forest);
    read_votes(c, op, &e, &d, prefix);
    e.base_values = read_reals(c, op, &e, "base_values");
    return e;
}

/* ---- Nodes that have positions. In the forest, the leaves come after the branches. */

static tn_ints read_children(tn_ctx *c, tn_onnx_call *op, const char *side, int branches, int leaves) {
    const char *name = tn_format(c, "nodes_%snodeids", side);
    tn_ints children = read_ids(c, op, name, branches);
    tn_ints is_leaf = read_ints(c, op, tn_format(c, "nodes_%sleafs", side), branches, 0, 1);
    for (int i = 0; i < branches; i++) {
        int count = is_leaf.v[i] ? leaves : branches;
        tn_check_attr_item(c, op->attrs, name, children.v[i], 0, count - 1);
        children.v[i] += is_leaf.v[i] ? branches : 0;
    }
    return children;
}

/* The sets follow each other in one list, with a NaN after each. */
static void read_tests(tn_ctx *c, tn_onnx_call *op, tn_ml_ensemble *e, int branches) {
    tn_floats modes = tn_ml_tensor_values(c, tn_onnx_tensor_attribute(c, op, "nodes_modes"));
    tn_floats members = read_tensor(c, op, e, "membership_values");
    tn_ml_check_length(c, "nodes_modes", modes.len, branches);
    e->forest.members = members.v;
    int next = 0;
    TN_EACH (mode, modes) {
        if (!(mode >= 0 && mode <= TN_TREE_MEMBER && mode == floor(mode)))
            tn_fail(c, TN_BAD_MODEL, "its attribute 'nodes_modes' holds %g, but a mode is from 0 to %d", mode,
                    TN_TREE_MEMBER);
        tn_tree_node *node = &e->forest.nodes.v[mode_at];
        node->test = (tn_tree_test)(int)mode;
        if (node->test != TN_TREE_MEMBER) continue;
        if (next >= members.len)
            tn_fail(c, TN_BAD_MODEL, "its attribute 'membership_values' has no set for node %d; export the model again",
                    mode_at);
        for (node->first = next; next < members.len && !isnan(members.v[next]); next++) node->count++;
        next++;
    }
}

tn_ml_ensemble tn_ml_read_trees_by_position(tn_ctx *c, tn_onnx_call *op, int targets) {
    tn_ml_ensemble e = begin_ensemble(op, targets);
    tn_forest *forest = &e.forest;
    tn_floats thresholds = read_tensor(c, op, &e, "nodes_splits"), weights = read_tensor(c, op, &e, "leaf_weights");
    int branches = thresholds.len, leaves = weights.len;
    tn_ints leaf_targets = read_ints(c, op, "leaf_targetids", leaves, 0, targets - 1);
    tn_ints on_pass = read_children(c, op, "true", branches, leaves),
            on_fail = read_children(c, op, "false", branches, leaves);
    begin_nodes(c, op, forest, thresholds, branches + leaves);
    read_tests(c, op, &e, branches);
    for (int i = 0; i < branches; i++) {
        forest->nodes.v[i].on_pass = (int)on_pass.v[i];
        forest->nodes.v[i].on_fail = (int)on_fail.v[i];
    }
    for (int i = 0; i < leaves; i++) {
        forest->nodes.v[branches + i].first = i;
        forest->nodes.v[branches + i].count = 1;
        TN_PUSH(c, forest->votes, (tn_vote){(int)leaf_targets.v[i], weights.v[i]});
    }
    forest->roots = read_ints(c, op, "tree_roots", tn_attr_ints(c, op->attrs, "tree_roots").len, 0, branches - 1);
    check_trees(c, forest);
    int looped = tn_find_forest_cycle(c, forest);
    if (looped >= 0)
        tn_fail(c, TN_BAD_MODEL, "its node %d is its own descendant, so a tree has a cycle; export the model again",
                looped);
    return e;
}
