/* Merges matmuls that multiply one tensor by different constant weights, such as attention's Q, K and V, into one GEMM,
 * whose columns their readers then slice. It reads, and perhaps quantizes or transforms, its left operand once.
 *
 * Each sibling's epilogue, such as its scale and bias, is merged too. If the epilogues differ, as those of a gated
 * MLP's two halves do, the siblings are left alone: what could not be merged would cost a pass over the result. */
#include <string.h>

#include "ops/quant/blocks.h"
#include "ops/quant/encoded.h"
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "support/text.h"

enum {
    MAX_SIBLINGS = 4, /* all their results are alive at once */
    MAX_NODES = 32    /* in an epilogue, with those that compute its operands */
};

/* The siblings, each as the last node of its epilogue. */
typedef struct {
    tn_nodes ends;
    tn_ints widths;
    tn_node *merged;
} family;

static tn_expr *width_of(tn_ctx *c, const tn_node *n) {
    return tn_rank(n) ? n->shape.v[tn_rank(n) - 1] : tn_index(c, 1);
}

static tn_nodes nth_inputs(tn_ctx *c, tn_nodes nodes, int nth) {
    tn_nodes inputs = {0};
    TN_EACH (n, nodes) TN_PUSH(c, inputs, n->in.v[nth]);
    return inputs;
}

/* Whether they are one node, which is the same in every column. */
static bool is_shared(tn_ctx *c, tn_nodes nodes) {
    TN_EACH (n, nodes)
        if (n != nodes.v[0]) return false;
    return tn_is_int(width_of(c, nodes.v[0]), 1);
}

/* Returns the blocks of which a matrix is the transpose, or NULL. */
static tn_node *transposed_blocks(const tn_node *n) {
    return n->op == &tn_op_transpose && tn_rank(n) == 2 && tn_blocks_of(n->in.v[0]) ? n->in.v[0] : NULL;
}

static bool have_one_format(const tn_node *a, const tn_node *b) {
    const tn_blocks_attrs *first = tn_blocks_of(a), *second = tn_blocks_of(b);
    bool is_same = first->bits == second->bits && first->block == second->block &&
                   first->allows_int8 == second->allows_int8 && a->in.len == b->in.len;
    for (int i = 0; is_same && i < a->in.len; i++) is_same = a->in.v[i]->shape.v[1] == b->in.v[i]->shape.v[1];
    return is_same;
}

static bool are_alike(tn_ctx *c, const tn_node *a, const tn_node *b) {
    if (a->op != b->op || a->dtype != b->dtype || a->in.len != b->in.len || tn_rank(a) != tn_rank(b)) return false;
    int outer = (int)tn_imax(tn_rank(a) - 1, 0);
    if (!tn_exprs_equal(tn_exprs_slice(c, a->shape, 0, outer), tn_exprs_slice(c, b->shape, 0, outer))) return false;
    if (a->op == &tn_op_matmul)
        return a->in.v[0] == b->in.v[0] && !tn_dot_of(a).opcode && tn_dot_of(a).may_round == tn_dot_of(b).may_round &&
               tn_operand_type(a) == tn_operand_type(b);
    if (transposed_blocks(a)) return transposed_blocks(b) && have_one_format(a->in.v[0], b->in.v[0]);
    return a->op == &tn_op_constant || (a->op == &tn_op_map && tn_map_of(a)->formula == tn_map_of(b)->formula);
}

/* Whether one node can compute them all, side by side. A matrix that has other readers would be stored twice, and so is
 * not joined. `budget` bounds the nodes that are visited. */
static bool can_join(tn_ctx *c, const tn_uses *uses, tn_nodes nodes, int *budget) {
    if (is_shared(c, nodes)) return true;
    TN_EACH (n, nodes)
        if (!are_alike(c, nodes.v[0], n) || (!tn_used_once(uses, n) && tn_element_count(c, n->shape) != width_of(c, n)))
            return false;
    if (transposed_blocks(nodes.v[0])) {
        bool are_private = true;
        TN_EACH (n, nodes) are_private &= tn_used_once(uses, n->in.v[0]);
        return are_private;
    }
    for (int i = nodes.v[0]->op == &tn_op_matmul; i < nodes.v[0]->in.len; i++)
        if (--*budget < 0 || !can_join(c, uses, nth_inputs(c, nodes, i), budget)) return false;
    return true;
}

/* A constant with one column is repeated to its sibling's width. */
static tn_node *join_constants(tn_ctx *c, tn_nodes nodes, tn_ints widths) {
    const tn_node *first = nodes.v[0];
    tn_exprs outer = tn_exprs_slice(c, first->shape, 0, (int)tn_imax(tn_rank(first) - 1, 0));
    int64_t rows = tn_element_count(c, outer)->value.i, size = tn_dtypes[first->dtype].bytes, total = 0;
    TN_EACH (width, widths) total += width;
    char *data = tn_alloc(c, (size_t)(rows * total * size)), *to = data;
    for (int64_t row = 0; row < rows; row++)
        TN_EACH (n, nodes) {
            int64_t bytes = width_of(c, n)->value.i * size;
            for (const char *end = to + widths.v[n_at] * size; to < end; to += bytes)
                memcpy(to, (const char *)tn_constant_of(n)->data + row * bytes, (size_t)bytes);
        }
    return tn_constant(c, first->dtype, tn_exprs_join(c, outer, TN_EXPRS(c, tn_index(c, total))), data);
}

/* Each matrix has its scales in the narrowest type that holds them. Where those differ, the joined ones are float32. */
static tn_node *join_rows(tn_ctx *c, tn_nodes constants) {
    const tn_node *first = constants.v[0];
    tn_dtype dtype = first->dtype;
    int64_t rows = 0, at = 0;
    TN_EACH (n, constants) {
        rows += n->shape.v[0]->lo;
        if (n->dtype != first->dtype) dtype = TN_F32;
    }
    int64_t size = tn_dtypes[dtype].bytes;
    char *data = tn_alloc(c, (size_t)(rows * first->shape.v[1]->lo * size));
    TN_EACH (n, constants) {
        const void *from = tn_constant_of(n)->data;
        int64_t count = tn_static_count(c, n);
        if (n->dtype == dtype) memcpy(data + at * size, from, (size_t)(count * size));
        else
            for (int64_t i = 0; i < count; i++)
                tn_set_value(dtype, data, at + i, tn_convert(dtype, n->dtype, tn_get_value(n->dtype, from, i)));
        at += count;
    }
    return tn_constant(c, dtype, tn_exprs_with(c, first->shape, 0, tn_index(c, rows)), data);
}

/* A column of the matrix is a row of each of the blocks' constants, so those are joined end to end. */
static tn_node *join_blocks(tn_ctx *c, tn_nodes blocks) {
    const tn_node *first = blocks.v[0];
    tn_node *joined[3] = {0};
    for (int i = 0; i < first->in.len; i++) joined[i] = join_rows(c, nth_inputs(c, blocks, i));
    tn_node *all = tn_blocks(c, joined[0], joined[1], joined[2], first->shape.v[1]->lo, *tn_blocks_of(first));
    return tn_transpose(c, all, TN_INTS(c, 1, 0));
}

static tn_node *widened(tn_ctx *c, const tn_node *matmul, tn_nodes in) {
    tn_exprs shape = tn_exprs_with(c, matmul->shape, tn_rank(matmul) - 1, width_of(c, in.v[1]));
    return tn_add_node(c, (tn_node){matmul->op, matmul->dtype, shape, in, matmul->attrs});
}

static tn_node *join(tn_ctx *c, tn_nodes nodes, tn_ints widths) {
    tn_node *first = nodes.v[0];
    if (is_shared(c, nodes)) return first;
    if (first->op == &tn_op_constant) return join_constants(c, nodes, widths);
    if (transposed_blocks(first)) return join_blocks(c, nth_inputs(c, nodes, 0));
    tn_nodes in = {0};
    TN_EACH (input, first->in) {
        bool is_left = first->op == &tn_op_matmul && input_at == 0;
        TN_PUSH(c, in, is_left ? input : join(c, nth_inputs(c, nodes, input_at), widths));
    }
    tn_node *joined = first->op == &tn_op_map ? tn_map_node(c, in, tn_map_of(first)->formula) : widened(c, first, in);
    tn_strings layers = {0};
    TN_EACH (n, nodes)
        if (n->layer) TN_PUSH(c, layers, n->layer);
    if (layers.len) joined->layer = tn_join(c, layers, " + ");
    return joined;
}

/* Returns a sibling as it is before its bias, and sets `bias` to that, or to NULL if it has none. */
static tn_node *before_bias(tn_ctx *c, tn_node *end, tn_node **bias) {
    tn_node *x = tn_match_bias(c, end, bias);
    if (x && tn_is_float(x->dtype) && tn_is_per_channel(c, *bias, 0)) return x;
    *bias = NULL;
    return end;
}

static tn_nodes without_biases(tn_ctx *c, tn_nodes ends) {
    tn_nodes nodes = {0};
    TN_EACH (end, ends) TN_PUSH(c, nodes, before_bias(c, end, &(tn_node *){NULL}));
    return nodes;
}

/* A sibling with no bias gets one of -0, which changes no value. */
static tn_node *merge(tn_ctx *c, const family *f) {
    tn_node *merged = join(c, without_biases(c, f->ends), f->widths);
    tn_nodes biases = {0};
    bool has_bias = false;
    TN_EACH (end, f->ends) {
        tn_node *bias;
        has_bias |= before_bias(c, end, &bias) != end;
        TN_PUSH(c, biases, bias ? bias : tn_scalar(c, end->dtype, -0.0));
    }
    if (!has_bias) return merged;
    tn_node *biased = tn_map2(c, TN_ADD, merged, join_constants(c, biases, f->widths));
    biased->layer = merged->layer;
    return biased;
}

static tn_node *take_columns(tn_ctx *c, tn_node *n, const tn_walk *walk) {
    family *f = tn_map_get(walk->state, n);
    if (!f || f->ends.len < 2) return n;
    if (!f->merged) f->merged = merge(c, f);
    int64_t first = 0;
    for (int i = 0; f->ends.v[i] != n; i++) first += f->widths.v[i];
    return tn_slice_axis(c, f->merged, tn_rank(n) - 1, tn_index(c, first), width_of(c, n));
}

/* The uses of each node, and one of its readers. */
typedef struct {
    tn_uses uses;
    tn_map reader;
} readers;

static tn_node *only_reader(const readers *r, const tn_node *n) {
    tn_node *reader = tn_used_once(&r->uses, n) ? tn_map_get(&r->reader, n) : NULL;
    return reader && reader->graph == n->graph ? reader : NULL;
}

/* Returns the last node of a matmul's epilogue, if its reader can take a slice for nothing. That is not so for an
 * output or a concat, into which the matmul would have written directly. */
static tn_node *end_of_epilogue(const readers *r, tn_node *n) {
    tn_node *next = only_reader(r, n);
    for (; next && next->op == &tn_op_map && tn_exprs_equal(next->shape, n->shape); next = only_reader(r, n)) n = next;
    if (!next || (!tn_is_rearrangement(next) && next->op != &tn_op_attention)) return NULL;
    while (next && tn_is_rearrangement(next) && tn_used_once(&r->uses, next)) next = only_reader(r, next);
    return next && next->op != &tn_op_concat ? n : NULL;
}

static bool has_weights(tn_ctx *c, const tn_node *n) {
    if (n->op != &tn_op_matmul || tn_rank(n->in.v[1]) != 2 || width_of(c, n)->lo < 2) return false;
    return n->in.v[1]->op == &tn_op_constant || tn_is_encoded_weight(c, n->in.v[1]);
}

static bool fits_in(tn_ctx *c, const tn_uses *uses, const family *f, tn_node *end) {
    if (!f || f->ends.len == MAX_SIBLINGS) return false;
    tn_nodes ends = tn_nodes_of(c, f->ends.v, f->ends.len);
    TN_PUSH(c, ends, end);
    return end->graph == ends.v[0]->graph && tn_nodes_find(f->ends, end) < 0 &&
           can_join(c, uses, without_biases(c, ends), &(int){MAX_NODES});
}

void tn_merge_sibling_matmuls(tn_ctx *c, tn_graph *graph) {
    tn_nodes all = tn_all_nodes(c, graph);
    readers r = {tn_count_uses(c, graph)};
    tn_map by_left = {0}, by_end = {0};
    TN_EACH (n, all)
        TN_EACH (input, n->in) tn_map_put(c, &r.reader, input, n);
    TN_EACH (n, all) {
        tn_node *end = has_weights(c, n) ? end_of_epilogue(&r, n) : NULL;
        if (!end || tn_map_get(&by_end, end)) continue;
        family *f = tn_map_get(&by_left, n->in.v[0]);
        if (!fits_in(c, &r.uses, f, end)) f = TN_NEW(c, family, 1);
        TN_PUSH(c, f->ends, end);
        TN_PUSH(c, f->widths, width_of(c, end)->value.i);
        tn_map_put(c, &by_left, n->in.v[0], f);
        tn_map_put(c, &by_end, end, f);
    }
    tn_rewrite_graph(c, graph, take_columns, &by_end);
}
