/* Lowers a forest to tables. Every kind of test becomes a test of whether an order key (ml.h) is in an interval. */
#include "ops/ml/forest.h"

#include <math.h>
#include <stdlib.h>

#include "ops/core/operands.h"
#include "ops/ml/ml.h"

int tn_find_forest_cycle(tn_ctx *c, const tn_forest *forest) {
    enum { UNSEEN, IN_FIRST_CHILD, IN_SECOND_CHILD, FINISHED };
    uint8_t *state = TN_NEW(c, uint8_t, forest->nodes.len);
    TN_LIST(int) path = {0};
    for (int start = 0; start < forest->nodes.len; start++) {
        if (state[start] == UNSEEN) TN_PUSH(c, path, start);
        while (path.len > 0) {
            int top = path.v[path.len - 1];
            const tn_tree_node *node = &forest->nodes.v[top];
            state[top] = node->test == TN_TREE_LEAF ? FINISHED : state[top] + 1;
            if (state[top] == FINISHED) {
                path.len--;
                continue;
            }
            int child = state[top] == IN_FIRST_CHILD ? node->on_pass : node->on_fail;
            if (state[child] == UNSEEN) TN_PUSH(c, path, child);
            else if (state[child] != FINISHED) return child;
        }
    }
    return -1;
}

/* An interval test, with the fields of its slot. A leaf has a count of 0. */
typedef struct {
    int64_t low, count;
    int feature, inside, outside;
    int children; /* the first of two adjacent slots, for `outside` and then `inside` */
} split;

typedef struct {
    const tn_forest *forest;
    tn_dtype real;
    int64_t infinity;      /* the order key of +infinity */
    TN_LIST(split) splits; /* one for each node, followed by the extra ones for set tests */
    TN_LIST(tn_vote) votes;
    TN_LIST(int32_t) starts;
} tables;

/* A count of 0 would mean a leaf, so an empty interval is replaced by the one key that no float has. */
static split interval(const tables *t, int feature, int64_t low, int64_t high, int inside, int outside) {
    if (low > high) low = high = tn_lowest(t->real == TN_F32 ? TN_I32 : TN_I64).i;
    return (split){low, (int64_t)((uint64_t)high - (uint64_t)low + 1), feature, inside, outside};
}

static int add_split(tn_ctx *c, tables *t, split s) {
    TN_PUSH(c, t->splits, s);
    return t->splits.len - 1;
}

static int compare_keys(const void *first, const void *second) {
    int64_t a = *(const int64_t *)first, b = *(const int64_t *)second;
    return (a > b) - (a < b);
}

/* Builds a subtree that does a binary search of the sorted keys. */
static split search(tn_ctx *c, tables *t, int feature, tn_ints keys, int found, int absent) {
    if (keys.len == 0) return interval(t, feature, 1, 0, found, absent);
    if (keys.len == 1) return interval(t, feature, keys.v[0], keys.v[0], found, absent);
    int half = keys.len / 2;
    int lower = add_split(c, t, search(c, t, feature, (tn_ints){keys.v, half}, found, absent));
    int upper = add_split(c, t, search(c, t, feature, (tn_ints){keys.v + half, keys.len - half}, found, absent));
    return interval(t, feature, keys.v[0], keys.v[half - 1], lower, upper);
}

static split lower_equality(tn_ctx *c, tables *t, const tn_tree_node *node) {
    bool is_set = node->test == TN_TREE_MEMBER;
    const double *members = is_set ? t->forest->members + node->first : &node->threshold;
    tn_ints keys = {0};
    for (int i = 0; i < (is_set ? node->count : 1); i++)
        if (!isnan(members[i])) TN_PUSH(c, keys, tn_order_key(c, t->real, members[i]));
    if (keys.len > 1) qsort(keys.v, (size_t)keys.len, sizeof *keys.v, compare_keys);
    if (node->test == TN_TREE_NE) return search(c, t, node->feature, keys, node->on_fail, node->on_pass);
    split s = search(c, t, node->feature, keys, node->on_pass, node->on_fail);
    if (!node->missing_passes) return s;
    return interval(t, node->feature, -t->infinity, t->infinity, add_split(c, t, s), node->on_pass);
}

/* A NaN is outside every interval. So if NaN must pass the test, the interval is chosen to hold the numbers that
 * fail. */
static split lower_inequality(tn_ctx *c, const tables *t, const tn_tree_node *node) {
    bool lower_passes = node->test == TN_TREE_LE || node->test == TN_TREE_LT;
    bool threshold_is_upper = node->test == TN_TREE_LT || node->test == TN_TREE_GE;
    /* `last` is the largest key on the lower side of the threshold. If the threshold is NaN, no number passes. */
    int64_t last = !isnan(node->threshold) ? tn_order_key(c, t->real, node->threshold) - threshold_is_upper
                   : lower_passes          ? -t->infinity - 1
                                           : t->infinity;
    int lower = lower_passes ? node->on_pass : node->on_fail, upper = lower_passes ? node->on_fail : node->on_pass;
    return lower_passes == node->missing_passes ? interval(t, node->feature, last + 1, t->infinity, upper, lower)
                                                : interval(t, node->feature, -t->infinity, last, lower, upper);
}

/* Votes that add zero are dropped, and a leaf with no votes gets a neutral one. Most forests are then left with exactly
 * one vote for each leaf, so they need no loop over votes. */
static split lower_leaf(tn_ctx *c, tables *t, int first, int count) {
    int start = t->votes.len;
    for (int i = first; i < first + count; i++)
        if (t->forest->votes.v[i].weight != 0 || t->forest->combine != TN_ADD)
            TN_PUSH(c, t->votes, t->forest->votes.v[i]);
    if (t->votes.len == start)
        TN_PUSH(c, t->votes, (tn_vote){0, tn_reduction_identity(c, t->forest->combine, TN_F64)->value.f});
    TN_PUSH(c, t->starts, start);
    return (split){t->starts.len - 1};
}

static void lower_nodes(tn_ctx *c, tables *t) {
    int count = t->forest->nodes.len;
    t->splits.len = count;
    t->splits.cap = count + 1; /* one more, for the empty tree that pads the last group */
    t->splits.v = TN_NEW(c, split, t->splits.cap);
    for (int i = 0; i < count; i++) {
        const tn_tree_node *node = &t->forest->nodes.v[i];
        split s = node->test == TN_TREE_LEAF ? lower_leaf(c, t, node->first, node->count)
                  : node->test < TN_TREE_EQ  ? lower_inequality(c, t, node)
                                             : lower_equality(c, t, node);
        t->splits.v[i] = s;
    }
}

static void fill_slot(tn_dtype type, void *slots, int slot, split s) {
    int64_t fields[TN_SLOT_FIELDS] = {s.low, s.count, s.feature, s.count ? s.children : slot};
    for (int i = 0; i < TN_SLOT_FIELDS; i++)
        tn_set_value(type, slots, (int64_t)slot * TN_SLOT_FIELDS + i, (tn_value){.i = tn_wrap(type, fields[i])});
}

/* Each test gets two adjacent slots for its children. A shared child is copied to several slots, but its own children
 * are not copied again, so the table's size is linear in the number of nodes. */
static tn_node *slot_table(tn_ctx *c, tables *t, tn_dtype type, tn_ints roots) {
    int64_t count = tn_round_up(roots.len, 2);
    for (int i = 0; i < t->splits.len; i++) {
        if (count > TN_MAX_DIM / TN_SLOT_FIELDS)
            tn_fail(c, TN_UNSUPPORTED, "its trees have too many nodes; train fewer or smaller ones");
        t->splits.v[i].children = (int)count;
        count += t->splits.v[i].count ? 2 : 0;
    }
    void *slots = tn_alloc(c, (size_t)count * TN_SLOT_FIELDS * (size_t)tn_dtypes[type].bytes);
    TN_EACH (root, roots) fill_slot(type, slots, root_at, t->splits.v[root]);
    TN_EACH (s, t->splits) {
        if (!s.count) continue;
        fill_slot(type, slots, s.children, t->splits.v[s.outside]);
        fill_slot(type, slots, s.children + 1, t->splits.v[s.inside]);
    }
    return tn_constant(c, type, TN_EXPRS(c, tn_index(c, count), tn_index(c, TN_SLOT_FIELDS)), slots);
}

static tn_nodes vote_tables(tn_ctx *c, tables *t) {
    void *weights = tn_alloc(c, (size_t)t->votes.len * (size_t)tn_dtypes[t->real].bytes);
    int32_t *targets = TN_NEW(c, int32_t, t->votes.len);
    TN_EACH (vote, t->votes) {
        tn_set_value(t->real, weights, vote_at, tn_convert(t->real, TN_F64, (tn_value){.f = vote.weight}));
        targets[vote_at] = vote.target;
    }
    tn_exprs shape = TN_EXPRS(c, tn_index(c, t->votes.len));
    tn_nodes result = TN_NODES(c, tn_constant(c, t->real, shape, weights), tn_constant(c, TN_I32, shape, targets));
    if (t->starts.len == t->votes.len) return result;
    TN_PUSH(c, t->starts, t->votes.len);
    TN_PUSH(c, result, tn_constant(c, TN_I32, TN_EXPRS(c, tn_index(c, t->starts.len)), t->starts.v));
    return result;
}

static void require_features(tn_ctx *c, const tn_node *x, const tn_forest *forest) {
    int last = -1;
    TN_EACH (node, forest->nodes)
        if (node.test != TN_TREE_LEAF && node.feature > last) last = node.feature;
    tn_require(c, tn_lt(c, tn_index(c, last), x->shape.v[1]),
               "its trees read feature {0}, counting from 0, but its input has only {1} features", tn_index(c, last),
               x->shape.v[1]);
}

tn_node *tn_evaluate_forest(tn_ctx *c, tn_node *x, const tn_forest *forest) {
    require_features(c, x, forest);
    tables t = {forest, x->dtype, tn_order_key(c, x->dtype, INFINITY)};
    lower_nodes(c, &t);
    int64_t groups = tn_ceil_div(forest->roots.len, TN_MAX_GROUP_TREES);
    int64_t group_trees = tn_ceil_div(forest->roots.len, groups);
    tn_ints roots = tn_ints_of(c, forest->roots.v, forest->roots.len);
    int empty_tree = add_split(c, &t, lower_leaf(c, &t, 0, 0));
    while (roots.len < groups * group_trees) TN_PUSH(c, roots, empty_tree);

    tn_node *keys = tn_order_keys(c, x);
    tn_nodes in = TN_NODES(c, keys, slot_table(c, &t, keys->dtype, roots)), votes = vote_tables(c, &t);
    TN_EACH (table, votes) TN_PUSH(c, in, table);
    int64_t blocks = tn_ceil_div(groups, TN_BLOCK_GROUPS);
    tn_exprs shape = TN_EXPRS(c, x->shape.v[0], tn_index(c, blocks), tn_index(c, forest->targets));
    tn_forest_attrs attrs = {forest->combine, groups, group_trees};
    tn_node *y = tn_add_node(c, (tn_node){&tn_op_forest, x->dtype, shape, in, &attrs});
    y = tn_squeeze(c, blocks > 1 ? tn_reduce(c, forest->combine, y, TN_INTS(c, 1)) : y, TN_INTS(c, 1));
    if (forest->combine == TN_ADD) return y;
    tn_expr *item = tn_operand(c, 0, y->dtype),
            *has_no_vote = tn_eq(c, item, tn_reduction_identity(c, forest->combine, y->dtype));
    return tn_map_node(c, TN_NODES(c, y), tn_select(c, has_no_vote, tn_like(c, item, 0), item));
}
