/* Recognises softmax(logits) @ values as one node, so that the scores never leave the cache. The logits are any
 * elementwise function of queries @ keys and of other tensors, which covers scales, biases, masks and soft caps. Models
 * may also reshape the batch axes on the way, to line the heads up with a mask. */
#include <math.h>
#include <string.h>

#include "ops/core/attention.h"
#include "ops/core/formulas.h"
#include "passes/attention_heads.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

enum { MAX_STEPS = 8 /* between the scores and the softmax */, FEW_ROWS = 4 };

/* PyTorch follows its softmax with where(isnan(p), 0, p), for the rows that are masked out entirely. */
static tn_node *absorb_nan_guard(tn_ctx *c, tn_node *n) {
    tn_node *softmax;
    const tn_pattern *p = P_AS(&softmax, P_OP(softmax, P_ANY));
    if (!tn_match(c, NULL, n, P_MAP(TN_SELECT, P_MAP(TN_NE, p, p), P_ABOUT(0), p))) return n;
    tn_node guarded = *softmax;
    tn_softmax_attrs attrs = {tn_softmax_of(softmax)->axes, .zeroes_nan_rows = true};
    guarded.attrs = &attrs;
    return tn_add_node(c, guarded);
}

/* Exporters scale the queries, the keys or the scores, some more than once. This returns the tensor as it was before
 * all of its scalings, and multiplies their factors into `scale`. */
static tn_node *peel_scales(tn_ctx *c, const tn_uses *uses, tn_node *n, double *scale) {
    double factor;
    for (tn_node *x; tn_used_once(uses, n) && (x = tn_match_scaling(c, n, &factor)); n = x) *scale *= factor;
    return n;
}

static tn_exprs batch_of(tn_ctx *c, const tn_node *n) {
    return tn_exprs_slice(c, n->shape, 0, (int)tn_imax(tn_rank(n) - 2, 0));
}

static tn_exprs matrix_of(tn_ctx *c, const tn_node *n) {
    return tn_exprs_slice(c, n->shape, batch_of(c, n).len, tn_rank(n));
}

/* Whether broadcasting is sure to repeat elements, which fused attention would then compute again. Open sizes that only
 * may be 1 are nearly always equal. */
static bool repeats(tn_exprs from, tn_exprs to) {
    for (int axis = 1; axis <= to.len; axis++)
        if ((axis > from.len || tn_is_int(from.v[from.len - axis], 1)) && !tn_is_int(to.v[to.len - axis], 1))
            return true;
    return false;
}

/* A concat gives its parts' open sizes the same names, after it has checked that they are equal. */
static bool renames_sizes(tn_ctx *c, const tn_node *n) {
    if (n->op != &tn_op_compute || !n->label || strcmp(n->label, "reshape") != 0) return false;
    tn_compute d = n->op->define(c, n);
    return tn_rank(n) == tn_rank(n->in.v[0]) && d.value == tn_read(c, n->in.v[0], d.at);
}

static bool passes_scores_on(tn_ctx *c, const tn_node *n, const tn_node *input) {
    if (n->op == &tn_op_reshape) return tn_exprs_equal(matrix_of(c, n), matrix_of(c, input));
    return n->op == &tn_op_map && !repeats(input->shape, n->shape) && !(tn_map_of(n)->formula->has & TN_HAS_CHECK);
}

/* Lists the nodes from a matmul to n, each of which only the next reads. The list is empty if there is no such path. */
static tn_nodes path_from_scores(tn_ctx *c, const tn_uses *uses, tn_node *n, int steps) {
    if (n->dtype != TN_F32 || tn_rank(n) < 2 || !tn_used_once(uses, n)) return (tn_nodes){0};
    if (n->op == &tn_op_matmul) return TN_NODES(c, n);
    TN_EACH (input, n->in) {
        if (steps == 0 || !passes_scores_on(c, n, input)) continue;
        tn_nodes path = path_from_scores(c, uses, input, steps - 1);
        if (!path.len) continue;
        TN_PUSH(c, path, n);
        return path;
    }
    return (tn_nodes){0};
}

/* An attention node, as far as it has been put together. The logit's operands are the score and then in[2] onwards. */
typedef struct {
    tn_nodes in; /* the queries, the keys and the masks */
    tn_expr *logit;
} attention;

static void take_map(tn_ctx *c, attention *a, const tn_node *map, const tn_node *scores) {
    tn_exprs operands = {0};
    TN_EACH (input, map->in) {
        tn_expr *known = input == scores ? a->logit : tn_sole_constant(c, input);
        if (!known) TN_PUSH(c, a->in, input);
        TN_PUSH(c, operands, known ? known : tn_operand(c, a->in.len - 2, input->dtype));
    }
    tn_expr *before = a->logit, *sum = tn_with_operands(c, tn_map_of(map)->formula, operands);
    a->logit = sum;
    /* Two biases are added to each other first, so that a template can treat them as one. */
    if (!tn_is_map(c, map, TN_ADD) || sum->op != TN_ADD || before->op != TN_ADD) return;
    if (sum->arg[0] != before && sum->arg[1] != before) return;
    tn_expr *second = sum->arg[sum->arg[0] == before];
    for (int side = 0; side < 2; side++)
        if (before->arg[side]->op == TN_OPERAND && before->arg[side]->number > 0)
            a->logit = tn_add(c, before->arg[!side], tn_add(c, before->arg[side], second));
}

/* Reshapes the batch axes of every input as those of the scores are. */
static void take_reshape(tn_ctx *c, attention *a, const tn_node *reshape) {
    TN_EACH (input, a->in) {
        tn_exprs matrix = matrix_of(c, input), shape = matrix;
        while (matrix.len < 2) matrix = tn_exprs_join(c, TN_EXPRS(c, tn_index(c, 1)), matrix);
        if (!tn_is_int(tn_element_count(c, batch_of(c, input)), 1)) {
            input = tn_broadcast(c, input, tn_exprs_join(c, batch_of(c, reshape->in.v[0]), matrix));
            shape = tn_exprs_join(c, batch_of(c, reshape), matrix);
        }
        a->in.v[input_at] = tn_reshape(c, input->op == &tn_op_reshape ? input->in.v[0] : input, shape);
    }
}

/* If a mask's open size may stretch an axis of the scores, the queries or the keys are stretched in its place. */
static tn_node *stretched(tn_ctx *c, tn_node *x, int axis_from_last, const tn_node *softmax) {
    int axis = tn_rank(x) - 1 - axis_from_last;
    tn_expr *size = softmax->shape.v[tn_rank(softmax) - 1 - axis_from_last];
    if (x->shape.v[axis] == size) return x;
    tn_compute d = tn_begin_compute(c, tn_exprs_with(c, x->shape, axis, size));
    d.value = tn_read(c, x, tn_broadcast_position(c, x->shape, d.shape, d.at));
    return tn_compute_node(c, "broadcast", &d);
}

/* A softmax along the last axis, whose result only its reader uses. */
static bool is_private_softmax(tn_ctx *c, const tn_uses *uses, const tn_node *n) {
    return n->op == &tn_op_softmax && tn_used_once(uses, n) &&
           tn_ints_equal(tn_reduced_axes(n), TN_INTS(c, tn_rank(n) - 1));
}

/* Models with sinks append a column to the logits, may subtract each row's maximum, and drop that column from the
 * weights. This returns the concat, or NULL if the weights are made in another way. */
static tn_node *find_sinks(tn_ctx *c, const tn_uses *uses, tn_node *weights) {
    tn_node *softmax = weights->op == &tn_op_compute && weights->in.len == 1 ? weights->in.v[0] : NULL, *joined, *top;
    if (!softmax || !tn_used_once(uses, weights) || !is_private_softmax(c, uses, softmax)) return NULL;
    const tn_pattern *concat = P_AS(&joined, P_OP(concat, P_ANY));
    const tn_pattern *shifted = P_USED_ONCE(P_MAP(TN_SUB, concat, P_USED_ONCE(P_AS(&top, P_OP(reduce, concat)))));
    if (tn_match(c, uses, softmax->in.v[0], shifted)) {
        bool is_maximum = tn_combine_of(top) == TN_MAX || tn_combine_of(top) == TN_MAXIMUM;
        if (!is_maximum || !tn_ints_equal(tn_reduced_axes(top), tn_reduced_axes(softmax)) ||
            tn_use_count(uses, joined) > 2)
            return NULL;
    } else if (!tn_match(c, uses, softmax->in.v[0], P_USED_ONCE(concat))) {
        return NULL;
    }
    if (joined->in.len != 2 || tn_concat_of(joined)->axis != tn_rank(joined) - 1 ||
        !tn_is_int(tn_column_count(joined->in.v[1]), 1) || !tn_exprs_equal(weights->shape, joined->in.v[0]->shape))
        return NULL;
    tn_compute d = weights->op->define(c, weights);
    return d.value == tn_read(c, softmax, d.at) ? joined : NULL;
}

/* If a node hides the keys outside some spans from these logits, returns the spans. */
static tn_node *find_spans(tn_ctx *c, tn_node *n, const tn_node *logits) {
    tn_node *sees, *x;
    double filler;
    const tn_pattern *hides = P_MAP(TN_SELECT, P_AS(&sees, P_OP(in_span, P_ANY)), P_NODE(&x), P_SCALAR(&filler));
    bool matches = tn_match(c, NULL, n, hides) && x == logits && filler == -INFINITY;
    return matches && tn_column_count(sees) == tn_column_count(n) ? sees->in.v[0] : NULL;
}

/* Adds an optional input, and returns its place, or 0. */
static int64_t add_input(tn_ctx *c, tn_nodes *in, tn_node *x) {
    if (x) TN_PUSH(c, *in, x);
    return x ? in->len - 1 : 0;
}

static tn_node *as_attention(tn_ctx *c, const tn_uses *uses, tn_node *n) {
    tn_node *weights = n->in.v[0], *with_sinks = find_sinks(c, uses, weights);
    tn_node *softmax = with_sinks ? weights->in.v[0] : weights;
    if (!is_private_softmax(c, uses, softmax)) return n;
    tn_node *logits = (with_sinks ? with_sinks : softmax)->in.v[0];
    if (with_sinks && tn_used_once(uses, logits) && renames_sizes(c, logits)) logits = logits->in.v[0];
    tn_nodes path = path_from_scores(c, uses, logits, MAX_STEPS);
    if (!path.len || repeats(batch_of(c, softmax), batch_of(c, n))) return n;
    /* For a few rows, a layer with weights is faster as a matmul, which packs them at compile time. */
    if (path.v[0]->in.v[1]->op == &tn_op_constant && matrix_of(c, n).v[0]->hi <= FEW_ROWS) return n;

    tn_node *spans = path.len > 1 ? find_spans(c, path.v[path.len - 1], path.v[path.len - 2]) : NULL;
    if (spans) path.len--;
    double scale = 1, factor;
    attention a = {.logit = tn_operand(c, 0, TN_F32)};
    TN_EACH (input, path.v[0]->in) TN_PUSH(c, a.in, peel_scales(c, uses, input, &scale));
    for (int i = 1; i < path.len; i++) {
        if (path.v[i]->op == &tn_op_reshape) take_reshape(c, &a, path.v[i]);
        else if (a.logit->op == TN_OPERAND && tn_match_scaling(c, path.v[i], &factor)) scale *= factor;
        else take_map(c, &a, path.v[i], path.v[i - 1]);
    }
    if (!isnormal((float)scale)) return n;
    tn_nodes in = TN_NODES(c, stretched(c, a.in.v[0], 1, weights), stretched(c, a.in.v[1], 0, weights), n->in.v[1]);
    for (int i = 2; i < a.in.len; i++) TN_PUSH(c, in, a.in.v[i]);
    tn_attention_attrs attrs = {tn_number(c, TN_F32, scale), tn_softmax_of(softmax)->zeroes_nan_rows, a.logit};
    attrs.operands = tn_operand_type(n) == tn_operand_type(path.v[0]) ? tn_operand_type(n) : 0;
    attrs.group = tn_group_heads(c, n->shape, &in.v[TN_KEYS], &in.v[TN_VALUES]);
    attrs.spans = add_input(c, &in, spans);
    attrs.sinks = add_input(c, &in, with_sinks ? with_sinks->in.v[1] : NULL);
    return tn_add_node(c, (tn_node){&tn_op_attention, TN_F32, n->shape, in, &attrs});
}

static tn_node *recognize(tn_ctx *c, tn_node *n, const tn_walk *walk) {
    return n->op == &tn_op_matmul ? as_attention(c, walk->uses, n) : absorb_nan_guard(c, n);
}

void tn_recognize_attention(tn_ctx *c, tn_graph *graph) { tn_rewrite_graph(c, graph, recognize, NULL); }
