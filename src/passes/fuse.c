/* Fusion decides, for each node, whether reading it loads its buffer or inlines its formula. It walks backwards from
 * the outputs, so that all of a node's readers have their groups before the node is given one. */
#include "ir/expr/walk.h"
#include "ir/loop/symbols.h"
#include "ops/core/cast.h"
#include "ops/core/state.h"
#include "ops/quant/encoded.h"
#include "ops/quant/quantize.h"
#include "passes/passes.h"

/* These bound the size of a kernel's formula, and so the time to compile it and the depth of every walk over it. */
enum { MAX_COST = 96, MAX_MEMBERS = 48, LONGEST_VIEW = 8, CHEAP = 4 };

typedef enum {
    STORED,  /* computes nothing: it is in memory already, or is control flow */
    VIEW,    /* moves elements, or is cheaper to compute again than to store */
    FORMULA, /* has no reduction */
    ANCHOR,
    SEPARATE /* is a kernel by itself */
} node_kind;

typedef struct {
    node_kind kind;
    tn_compute compute;
    int cost, view_depth;
    bool is_encoded;        /* it is an encoded weight, which every reader decodes for itself */
    const tn_node *follows; /* the last anchor whose epilogue it could join without a trip through memory */
    bool follows_alone;     /* nothing else reads that anchor, or the nodes between them */
    int uses;
    tn_buffer *stand_in; /* for the buffer that lowering will give it */

    /* The remaining fields are what its readers demand of it. */
    tn_group *reader;
    bool has_many_readers, must_store;
    bool is_reread;    /* some reader takes its elements more than once, so only a view is worth inlining */
    bool is_displaced; /* some reader takes it at a position other than that of its group's root */
    bool feeds_gemm;
    const tn_node *large_gemm; /* one that reads it through views, or NULL */
} facts;

typedef struct {
    tn_schedule *schedule;
    bool copies_operands;
    tn_node_table facts;
} fuser;

/* Fusion builds no nodes, so the table never moves. */
static facts *facts_of(tn_ctx *c, fuser *fusion, const tn_node *n) { return tn_node_entry(c, &fusion->facts, n); }

/* Whether a node cheaply converts to a wider type, as dequantizing does. Its input is then the smaller tensor to
 * store. */
static bool widens(const tn_node *n, const facts *f) {
    if (n->op != &tn_op_map || n->in.len != 1) return n->op == &tn_op_packed;
    return f->cost <= CHEAP && tn_dtypes[n->in.v[0]->dtype].bytes < tn_dtypes[n->dtype].bytes;
}

/* Whether a node only rounds a tensor that is in memory anyway to a 16-bit type. A GPU's GEMM can do that as it loads
 * its operand, which saves a launch. */
static bool rounds_on_load(tn_ctx *c, fuser *fusion, const tn_node *n) {
    if (!fusion->copies_operands || n->op != &tn_op_map || n->in.len != 1 || !tn_is_half(n->dtype)) return false;
    const tn_expr *e = tn_map_of(n)->formula;
    while (e->op == TN_CAST || e->op == TN_CHECK) e = e->arg[0];
    return e->op == TN_OPERAND && n->in.v[0]->dtype == TN_F32 && facts_of(c, fusion, n->in.v[0])->kind <= VIEW;
}

/* Whether a GEMM takes so long that a launch to convert its operand costs less than slower loads would. */
static bool is_large_gemm(tn_ctx *c, const tn_node *n, const facts *f) {
    enum { MULTIPLY_ADDS = 1 << 28 };
    return (n->op == &tn_op_matmul || n->op == &tn_op_conv) &&
           tn_estimate_size(c, tn_element_count(c, n->shape)) >=
               MULTIPLY_ADDS / tn_imax(tn_estimate_size(c, tn_element_count(c, f->compute.extents)), 1);
}

static node_kind classify(const tn_node *n, const facts *f) {
    if (n->op->expand) return ANCHOR;
    if (n->op->emit || n->op->is_foreign || n->op == &tn_op_concat) return SEPARATE;
    if (!n->op->define) return STORED;
    if (f->compute.reductions.len) return ANCHOR;
    bool only_moves = f->compute.value->op == TN_READ && f->cost == 1 && n->in.len == 1;
    bool is_made_up = n->in.len == 0 && (f->cost <= CHEAP || n->op == &tn_op_values);
    return only_moves || is_made_up || widens(n, f) ? VIEW : FORMULA;
}

static bool is_elementwise_in(const tn_node *n, const tn_node *input) {
    return n->op == &tn_op_map && tn_exprs_equal(n->shape, input->shape);
}

/* Every step that decodes a weight is treated as a view, whatever it costs. */
static void inline_sources(tn_ctx *c, fuser *fusion, const tn_node *n) {
    TN_EACH (input, n->in) {
        facts *source = facts_of(c, fusion, input);
        if (source->kind == STORED || source->is_encoded) continue;
        source->kind = VIEW, source->must_store = false;
        inline_sources(c, fusion, input);
    }
}

static void analyze(tn_ctx *c, fuser *fusion, const tn_node *n) {
    facts *f = facts_of(c, fusion, n);
    if (n->op->define && n->op != &tn_op_concat) {
        f->compute = n->op->define(c, n);
        f->cost = tn_cost(c, f->compute.value);
    }
    f->is_encoded = tn_is_encoded_weight(c, n);
    f->kind = f->is_encoded || rounds_on_load(c, fusion, n) ? VIEW : classify(n, f);
    f->follows = f->kind == ANCHOR ? n : NULL;
    f->follows_alone = true;
    TN_EACH (input, n->in) {
        const facts *source = facts_of(c, fusion, input);
        if (source->follows && is_elementwise_in(n, input) && (!f->follows || f->follows->id < source->follows->id))
            f->follows = source->follows, f->follows_alone = source->follows_alone && source->uses == 1;
        if (f->kind == VIEW && !f->is_encoded) f->view_depth = source->view_depth % LONGEST_VIEW + 1;
    }
    f->must_store = f->view_depth == LONGEST_VIEW;
    if (f->is_encoded) inline_sources(c, fusion, n);
}

static tn_source view_source(tn_ctx *c, tn_node *n, void *state) {
    fuser *fusion = state;
    facts *f = facts_of(c, fusion, n);
    if (f->kind != VIEW || f->must_store) {
        if (!f->stand_in) f->stand_in = tn_new_buffer(c, TN_BUFFER_TEMPORARY, n->dtype, tn_index(c, 0));
        return tn_laid_out(c, f->stand_in, n->shape, tn_order_of(c, fusion->schedule, n));
    }
    return (tn_source){f->compute.at, tn_bind_reads(c, f->compute, view_source, fusion).value};
}

/* Whether a node combines two whole tensors, as a residual addition does. */
static bool merges(const tn_node *n) {
    int whole = 0;
    TN_EACH (input, n->in) whole += input->op != &tn_op_constant && is_elementwise_in(n, input);
    return whole > 1;
}

static bool can_join(tn_ctx *c, fuser *fusion, const tn_node *n) {
    const facts *f = facts_of(c, fusion, n);
    const tn_group *group = f->reader;
    if (!group || f->has_many_readers || f->must_store || f->kind == SEPARATE) return false;
    if (f->kind == VIEW) return true;
    if (f->is_reread || group->root->graph != n->graph) return false;
    if (f->kind == ANCHOR) return !f->is_displaced && !group->anchor;
    if (group->cost + f->cost > MAX_COST || group->members.len >= MAX_MEMBERS) return false;
    if (!f->follows) return true;
    /* A kernel has only one anchor, so the result of any other must be stored. That is cheapest after the result has
     * been converted to a narrower type, or merged with a tensor that can then be freed. */
    const tn_node *latest = facts_of(c, fusion, group->root)->follows;
    bool narrows = tn_dtypes[n->dtype].bytes < tn_dtypes[f->follows->dtype].bytes;
    return !f->is_displaced && (f->follows == latest || !(narrows || (latest && f->follows_alone && merges(n))));
}

static void make_row_major(tn_ctx *c, tn_schedule *schedule, const tn_node *n) {
    tn_set_order(c, schedule, n, tn_ints_range(c, 0, tn_rank(n)));
}

/* Whether a node reads, on average, each element of an input no more than once. */
static bool reads_once(tn_ctx *c, const facts *f, const tn_node *input) {
    if (f->kind == SEPARATE || !f->compute.value) return false;
    int reads = 0;
    tn_exprs exprs = tn_compute_exprs(c, &f->compute);
    TN_EACH (e, exprs) {
        tn_exprs parts = tn_parts(c, e);
        TN_EACH (part, parts) reads += part->op == TN_READ && part->node == input;
    }
    tn_expr *iterations = tn_element_count(c, tn_exprs_join(c, f->compute.shape, f->compute.extents));
    return reads <= 1 && tn_is_int(tn_le(c, iterations, tn_element_count(c, input->shape)), true);
}

/* Whether a node is a CPU's attention, and this input is queries, keys or values that no two heads share. Attention
 * copies those to scratch, and so can compute them on the way. */
static bool packs_once(tn_ctx *c, const fuser *fusion, const tn_node *n, int nth) {
    const tn_node *input = n->in.v[nth];
    if (n->op != &tn_op_attention || fusion->copies_operands || nth > 2) return false;
    return tn_exprs_equal(tn_exprs_slice(c, input->shape, 0, tn_rank(input) - 2),
                          tn_exprs_slice(c, n->shape, 0, tn_rank(n) - 2));
}

static void pass_on_demands(tn_ctx *c, fuser *fusion, const tn_node *n) {
    const facts *f = facts_of(c, fusion, n);
    bool has_template = n->op == &tn_op_matmul || n->op == &tn_op_conv || n->op == &tn_op_pool;
    tn_group *group = tn_group_of(fusion->schedule, n);
    bool is_inlined = !group || group->root != n;
    const tn_node *large_gemm = f->kind == VIEW                                     ? f->large_gemm
                                : fusion->copies_operands && is_large_gemm(c, n, f) ? n
                                                                                    : NULL;
    TN_EACH (input, n->in) {
        facts *source = facts_of(c, fusion, input);
        source->has_many_readers |= !group || n->op == &tn_op_concat || (source->reader && source->reader != group);
        source->reader = group;
        source->is_reread |=
            has_template || (is_inlined && f->kind == VIEW && f->is_reread) ||
            !(is_elementwise_in(n, input) || reads_once(c, f, input) || packs_once(c, fusion, n, input_at));
        source->is_displaced |= (is_inlined && f->is_displaced) || !is_elementwise_in(n, input);
        source->feeds_gemm |= n->op == &tn_op_matmul;
        if (large_gemm) source->large_gemm = large_gemm;
        /* A concat's part is stored so that it can be computed straight into its place, as are a state's new values. */
        source->must_store |= n->op == &tn_op_concat || n->op->is_foreign || tn_state_write_of(n);
        if (n->op->is_foreign) make_row_major(c, fusion->schedule, input);
    }
    for (int i = 0; i < 2 && n->bodies[i]; i++)
        TN_EACH (output, n->bodies[i]->outputs) facts_of(c, fusion, output)->must_store = true;
}

static bool is_strided_view(tn_ctx *c, fuser *fusion, tn_node *n) {
    tn_source source = view_source(c, n, fusion);
    return tn_is_strided(c, (tn_source){source.at, tn_load_words(c, source.value)});
}

static void assign_group(tn_ctx *c, fuser *fusion, tn_node *n) {
    facts *f = facts_of(c, fusion, n);
    /* A view whose index needs a division is stored, because that would be too slow in a GEMM's inner loop. */
    if (f->kind == VIEW && f->feeds_gemm && !fusion->copies_operands && !f->is_encoded && !f->must_store &&
        !is_strided_view(c, fusion, n)) {
        f->must_store = true;
        make_row_major(c, fusion->schedule, n);
    }
    if (f->large_gemm && rounds_on_load(c, fusion, n)) {
        f->must_store = true;
        if (f->large_gemm->op == &tn_op_conv && tn_rank(n) == tn_rank(f->large_gemm))
            tn_set_order(c, fusion->schedule, n, tn_channels_last(c, tn_rank(n)));
    }
    bool joins = can_join(c, fusion, n);
    if (f->kind == STORED || (f->kind == VIEW && !joins && !f->must_store)) return;
    tn_group *group = tn_join_group(c, fusion->schedule, n, joins ? f->reader : NULL);
    if (f->kind == ANCHOR || n->op->emit || n->op->is_foreign) group->anchor = n;
    group->cost += f->cost;
}

static void fuse(tn_ctx *c, const tn_graph *graph, tn_schedule *schedule, bool copies_operands) {
    tn_nodes all = tn_all_nodes(c, graph);
    fuser fusion = {schedule, copies_operands, tn_new_node_table(c, all, sizeof(facts))};
    TN_EACH (n, all)
        TN_EACH (input, n->in) facts_of(c, &fusion, input)->uses++;
    TN_EACH (n, all) analyze(c, &fusion, n);
    TN_EACH (output, graph->outputs) facts_of(c, &fusion, output)->must_store = true;
    for (int i = all.len - 1; i >= 0; i--) {
        assign_group(c, &fusion, all.v[i]);
        pass_on_demands(c, &fusion, all.v[i]);
    }
}

void tn_fuse(tn_ctx *c, const tn_graph *graph, tn_schedule *schedule) { fuse(c, graph, schedule, false); }
void tn_fuse_through_views(tn_ctx *c, const tn_graph *graph, tn_schedule *schedule) { fuse(c, graph, schedule, true); }

/* As an anchor, a concat is computed by its formula, for which the interpreter tests every part at every element. So a
 * long concat is not made an anchor, and its parts are copied instead. */
void tn_fuse_nothing(tn_ctx *c, const tn_graph *graph, tn_schedule *schedule) {
    enum { MAX_PARTS = 64 };
    tn_nodes all = tn_all_nodes(c, graph);
    TN_EACH (n, all) {
        if (!n->op->define && !n->op->emit && !n->op->is_foreign) continue;
        tn_group *group = tn_join_group(c, schedule, n, NULL);
        if (n->op != &tn_op_concat || n->in.len <= MAX_PARTS) group->anchor = n;
    }
}
