/* Emits the loop that walks a forest's tables. Each step is branch-free, and several trees step together, so the
 * processor can overlap their loads and has no branches to mispredict. */
#include "ops/ml/forest.h"

typedef struct {
    const tn_node *n;
    const tn_source *in;
    tn_source out;
    tn_expr *row, *block;
} walk;

static tn_expr *field(tn_ctx *c, const walk *w, tn_expr *slot, int which) {
    return tn_at(c, w->in[TN_FOREST_SLOTS], TN_EXPRS(c, slot, tn_index(c, which)));
}

static tn_expr *index_in(tn_ctx *c, const walk *w, int table, tn_expr *position) {
    return tn_cast(c, TN_INDEX, tn_at(c, w->in[table], TN_EXPRS(c, position)));
}

/* A key below the interval wraps around to a large distance, so one unsigned comparison tests both ends. */
static tn_expr *next_slot(tn_ctx *c, const walk *w, tn_expr *slot) {
    tn_expr *feature = tn_cast(c, TN_INDEX, field(c, w, slot, TN_SLOT_FEATURE));
    tn_expr *key = tn_at(c, w->in[TN_FOREST_KEYS], TN_EXPRS(c, w->row, feature));
    tn_dtype bits = tn_bits_type(key->dtype);
    tn_expr *distance = tn_sub(c, tn_cast(c, bits, key), tn_cast(c, bits, field(c, w, slot, TN_SLOT_LOW)));
    tn_expr *is_inside = tn_lt(c, distance, tn_cast(c, bits, field(c, w, slot, TN_SLOT_COUNT)));
    return tn_add(c, tn_cast(c, TN_INDEX, field(c, w, slot, TN_SLOT_NEXT)), tn_cast(c, TN_INDEX, is_inside));
}

static void emit_vote(tn_ctx *c, const walk *w, tn_expr *vote) {
    tn_expr *target = tn_is_int(w->n->shape.v[2], 1) ? tn_index(c, 0) : index_in(c, w, TN_FOREST_TARGETS, vote);
    tn_exprs at = TN_EXPRS(c, w->row, w->block, tn_let(c, "target", target));
    tn_expr *weight = tn_at(c, w->in[TN_FOREST_WEIGHTS], TN_EXPRS(c, vote));
    tn_put(c, w->out, at, tn_binary(c, tn_forest_of(w->n)->combine, tn_at(c, w->out, at), weight));
}

static void emit_leaf(tn_ctx *c, const walk *w, tn_expr *slot) {
    tn_expr *leaf = tn_let(c, "leaf", tn_cast(c, TN_INDEX, field(c, w, slot, TN_SLOT_LOW)));
    if (w->n->in.len <= TN_FOREST_STARTS) {
        emit_vote(c, w, leaf);
        return;
    }
    tn_expr *first = tn_let(c, "first", index_in(c, w, TN_FOREST_STARTS, leaf));
    tn_expr *count = tn_sub(c, index_in(c, w, TN_FOREST_STARTS, tn_plus(c, leaf, 1)), first);
    emit_vote(c, w, tn_add(c, first, tn_for(c, "vote", count)));
    tn_end(c);
}

static void emit_group(tn_ctx *c, const walk *w, tn_expr *group) {
    int64_t trees = tn_forest_of(w->n)->group_trees;
    tn_exprs slots = {0};
    tn_expr *counts = tn_int(c, w->n->in.v[TN_FOREST_SLOTS]->dtype, 0), *zero = counts;
    for (int i = 0; i < trees; i++) {
        TN_PUSH(c, slots, tn_variable(c, "slot", tn_plus(c, tn_times(c, group, trees), i)));
        counts = tn_or(c, counts, field(c, w, slots.v[i], TN_SLOT_COUNT));
    }
    tn_while(c, tn_ne(c, counts, zero));
    TN_EACH (slot, slots) tn_assign(c, slot, next_slot(c, w, slot));
    tn_end(c);
    TN_EACH (slot, slots) emit_leaf(c, w, slot);
}

/* The loop over rows is inside the loop over groups, so that a group's slots stay in the cache for all the rows. */
void tn_emit_forest_block(tn_ctx *c, const tn_node *n, const tn_source *in, tn_source out, tn_expr *block,
                          tn_expr *first_row, tn_expr *rows) {
    tn_exprs at = tn_for_nest(c, "i", TN_EXPRS(c, rows, n->shape.v[2]), false);
    tn_put(c, out, TN_EXPRS(c, tn_add(c, first_row, at.v[0]), block, at.v[1]),
           tn_reduction_identity(c, tn_forest_of(n)->combine, n->dtype));
    tn_end_nest(c, at.len);

    tn_expr *first_group = tn_times(c, block, TN_BLOCK_GROUPS);
    tn_expr *groups =
        tn_min(c, tn_index(c, TN_BLOCK_GROUPS), tn_sub(c, tn_index(c, tn_forest_of(n)->groups), first_group));
    tn_expr *group = tn_add(c, first_group, tn_for(c, "group", groups));
    emit_group(c, &(walk){n, in, out, tn_add(c, first_row, tn_for(c, "row", rows)), block}, group);
    tn_end_nest(c, 2);
}

static void emit_forest(tn_ctx *c, const tn_node *n, const tn_source *in, tn_source out) {
    tn_exprs at = tn_parallel_for(c, "row", tn_exprs_slice(c, n->shape, 0, 2));
    tn_emit_forest_block(c, n, in, out, at.v[1], at.v[0], tn_index(c, 1));
    tn_end_nest(c, at.len);
}

/* An upper bound: a walk visits each slot at most once, and a leaf has at most all the votes. */
static double forest_work(tn_ctx *c, const tn_node *n) {
    double walks =
        (double)n->shape.v[0]->value.i * (double)tn_forest_of(n)->groups * (double)tn_forest_of(n)->group_trees;
    return walks *
           (double)(n->in.v[TN_FOREST_SLOTS]->shape.v[0]->value.i + tn_static_count(c, n->in.v[TN_FOREST_WEIGHTS]));
}

const tn_op tn_op_forest = {"forest", .emit = emit_forest, .work = forest_work,
                            .attributes = TN_ATTRIBUTES(tn_forest_attrs, TN_OPCODE_FIELD(tn_forest_attrs, combine),
                                                        TN_FIELD(tn_forest_attrs, groups),
                                                        TN_FIELD(tn_forest_attrs, group_trees))};
