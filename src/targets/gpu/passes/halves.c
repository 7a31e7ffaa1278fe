/* Matrix instructions take 16-bit operands, and copy them from memory as they are. So each operand of a 16-bit GEMM
 * becomes a 16-bit tensor and a cast that widens it. Fusion inlines that cast into the readers, and leaves the one that
 * rounds to the kernel that computes the tensor.
 *
 * A GEMM is 16-bit if --dtype has rounded all its operands, or if the model says so and the device has an instruction
 * for it. The model's other tensors stay float32, so sums cannot overflow, and so does a GEMM of squares. Any other
 * operand that overflows float16 is an error. The other readers of an operand take it rounded too. */
#include <math.h>

#include "ir/loop/mma.h"
#include "ops/core/cast.h"
#include "ops/quant/encoded.h"
#include "ops/quant/numbers.h"
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "targets/common/steps.h"
#include "targets/gpu/passes/passes.h"

/* Siblings are merged first, since their epilogues will differ in the layers that their checks name. A merged layer has
 * a name of its own, which --keep-float would miss. */
bool tn_round_for_gpu(tn_ctx *c, tn_compilation *unit) {
    const tn_numbers *numbers = &unit->settings->numbers;
    if (!numbers->kept.len) tn_run_pass(c, unit, "siblings", tn_merge_sibling_matmuls);
    tn_round_layers_in_kernels(c, unit->graph, numbers);
    return true;
}

/* Each type is 0 if it does not apply. */
typedef struct {
    tn_dtype exact;  /* a 16-bit type that is known to hold all its values */
    tn_dtype wanted; /* by some of its readers */
    int wanting;     /* how many of its uses want that */
    bool must_round; /* every element reaches a GEMM */
    bool is_power;   /* It holds squares or other powers, which overflow float16 from values of a usual size. */
    tn_dtype stored; /* once rewritten: the type of the tensor that it widens, or is a view of */
} facts;

typedef struct {
    tn_node_table facts;
    tn_uses uses;
    bool follows_model; /* and not --dtype, which may keep some layers in float32 */
    const tn_gpu_features *features;
    bool has_gemms;
} narrowing;

static facts *facts_of(tn_ctx *c, narrowing *job, const tn_node *n) { return tn_node_entry(c, &job->facts, n); }

static int count_operands(const tn_node *n) {
    if (n->dtype != TN_F32 || tn_dot_of(n).opcode) return 0;
    return n->op == &tn_op_attention ? 3 : n->op == &tn_op_matmul || n->op == &tn_op_conv ? 2 : 0;
}

static bool is_cast(tn_ctx *c, const tn_node *n) {
    return n->op == &tn_op_map && n->in.len == 1 &&
           tn_map_of(n)->formula == tn_cast(c, n->dtype, tn_operand(c, 0, n->in.v[0]->dtype));
}

static tn_dtype widened_type(tn_ctx *c, const tn_node *n) {
    return n->dtype == TN_F32 && is_cast(c, n) && tn_is_half(n->in.v[0]->dtype) ? n->in.v[0]->dtype : 0;
}

static bool moves_floats(tn_ctx *c, const tn_node *n) { return n->dtype == TN_F32 && tn_only_moves(c, n); }

/* Returns the largest change that rounding makes to a constant, relative to its largest element. */
static double rounding_error(tn_ctx *c, const tn_node *constant, tn_dtype dtype) {
    double error = 0, largest = 0;
    for (int64_t i = tn_static_count(c, constant) - 1; i >= 0; i--) {
        tn_value x = tn_get_value(TN_F32, tn_constant_of(constant)->data, i);
        if (!isfinite(x.f)) continue;
        error = fmax(error, fabs(tn_convert(dtype, TN_F32, x).f - x.f));
        largest = fmax(largest, fabs(x.f));
    }
    return error > 0 ? error / largest : 0;
}

static bool is_exact(tn_ctx *c, narrowing *job, const tn_node *n, tn_dtype dtype) {
    return n->op == &tn_op_constant ? rounding_error(c, n, dtype) == 0 : facts_of(c, job, n)->exact == dtype;
}

/* Returns the 16-bit type that holds all the float32 ones among a node's first inputs, or 0. */
static tn_dtype common_type(tn_ctx *c, narrowing *job, const tn_node *n, int inputs) {
    tn_dtype dtype = 0;
    for (int i = 0; i < inputs && !dtype; i++) dtype = facts_of(c, job, n->in.v[i])->exact;
    for (int i = 0; i < inputs && dtype; i++)
        if (n->in.v[i]->dtype == TN_F32 && !is_exact(c, job, n->in.v[i], dtype)) return 0;
    return dtype;
}

/* Weights that a scale was folded into may no longer fit the model's type. */
static tn_dtype choose_type(tn_ctx *c, narrowing *job, const tn_node *gemm) {
    tn_dtype exact = common_type(c, job, gemm, count_operands(gemm)), given = tn_operand_type(gemm);
    if (exact || !given || !job->follows_model) return exact;
    if (!tn_find_mma(job->features, given)) return 0;
    for (int i = 0; i < count_operands(gemm); i++)
        if (given == TN_F16 && facts_of(c, job, gemm->in.v[i])->is_power) return 0;
    for (int i = 0; i < count_operands(gemm); i++)
        if (gemm->in.v[i]->op == &tn_op_constant &&
            rounding_error(c, gemm->in.v[i], given) > ldexp(1, -tn_dtypes[given].mantissa_bits))
            return 0;
    return given;
}

static bool holds_powers(tn_ctx *c, narrowing *job, const tn_node *n) {
    const tn_expr *formula = n->op == &tn_op_map ? tn_map_of(n)->formula : NULL;
    bool is_product = formula && formula->op == TN_MUL;
    if (formula && formula->op == TN_POW) return true;
    if (is_product && (formula->arg[0] == formula->arg[1] || (n->in.len == 2 && n->in.v[0] == n->in.v[1]))) return true;
    bool reads_powers = false;
    TN_EACH (input, n->in) reads_powers |= facts_of(c, job, input)->is_power;
    return reads_powers && moves_floats(c, n);
}

static void find_gemms(tn_ctx *c, narrowing *job, tn_nodes all) {
    TN_EACH (n, all) {
        tn_dtype exact = widened_type(c, n);
        bool reads_exact = false;
        TN_EACH (input, n->in) reads_exact |= facts_of(c, job, input)->exact != 0;
        if (!exact && reads_exact && moves_floats(c, n)) exact = common_type(c, job, n, n->in.len);
        facts_of(c, job, n)->exact = exact;
        facts_of(c, job, n)->is_power = holds_powers(c, job, n);
        if (!count_operands(n)) continue;
        tn_set_operand_type(c, n, choose_type(c, job, n));
        job->has_gemms |= tn_operand_type(n) != 0;
    }
}

/* Packed weights stay packed, and a template rounds them as it decodes them. */
static bool can_round(tn_ctx *c, narrowing *job, const tn_node *n) {
    return n->dtype == TN_F32 && (facts_of(c, job, n)->exact || !tn_is_encoded_weight(c, n));
}

static void want(tn_ctx *c, narrowing *job, const tn_node *n, tn_dtype dtype, bool takes_all) {
    facts *f = facts_of(c, job, n);
    if (!can_round(c, job, n) || (f->wanted && f->wanted != dtype)) return;
    f->wanted = dtype;
    f->wanting++;
    f->must_round |= takes_all;
}

static tn_dtype type_to_store(const narrowing *job, const facts *f, const tn_node *n) {
    return f->must_round || f->wanting == tn_use_count(&job->uses, n) ? f->wanted : 0;
}

/* Rounding moves up through views, concats and max pools, to where the values are computed. Attention's result is a
 * mean of its values, so it fits their type. */
static void find_operands(tn_ctx *c, narrowing *job, tn_nodes all) {
    for (int i = all.len - 1; i >= 0; i--) {
        const tn_node *n = all.v[i];
        tn_dtype gemm = count_operands(n) ? tn_operand_type(n) : 0;
        for (int nth = 0; gemm && nth < count_operands(n); nth++) want(c, job, n->in.v[nth], gemm, true);
        if (gemm && n->op == &tn_op_attention && job->follows_model) want(c, job, n, gemm, true);
        tn_dtype dtype = type_to_store(job, facts_of(c, job, n), n);
        if (!dtype || !moves_floats(c, n)) continue;
        TN_EACH (input, n->in) want(c, job, input, dtype, tn_is_rearrangement(n) || n->op == &tn_op_concat);
    }
}

static tn_node *narrowed(tn_ctx *c, narrowing *job, tn_node *n, tn_dtype dtype) {
    static const char overflow[] = "a value overflows float16, which the GPU's matrix instructions take; to keep "
                                   "float32, add -matrix=none to the target";
    if (widened_type(c, n) == dtype) return n->in.v[0];
    bool fits = dtype == TN_BF16 || n->op == &tn_op_constant || n->op == &tn_op_attention ||
                facts_of(c, job, n)->exact == dtype || facts_of(c, job, n)->stored == dtype;
    if (!fits) {
        tn_push_context(c, "%s '%s'", n->op == &tn_op_input ? "input" : "layer", n->layer ?: n->name ?: n->op->name);
        tn_node *checked = tn_narrow_and_check(c, dtype, n, overflow);
        tn_pop_context(c);
        return checked;
    }
    tn_node *cast = tn_cast_node(c, dtype, n);
    return n->op == &tn_op_constant && cast->op == &tn_op_map ? tn_fold_node(c, cast) : cast;
}

/* The cast is appended as it is, or that of a small constant would be folded. */
static tn_node *widened(tn_ctx *c, narrowing *job, tn_node *n) {
    tn_map_attrs attrs = {tn_cast(c, TN_F32, tn_operand(c, 0, n->dtype))};
    tn_node *wide = tn_append_node(c, &(tn_node){&tn_op_map, TN_F32, n->shape, TN_NODES(c, n), &attrs});
    facts_of(c, job, wide)->stored = facts_of(c, job, wide)->exact = n->dtype;
    return wide;
}

static tn_node *with_narrow_operands(tn_ctx *c, narrowing *job, tn_node *n) {
    tn_node changed = *n;
    changed.in = tn_nodes_of(c, n->in.v, n->in.len);
    bool is_changed = false;
    for (int i = 0; i < count_operands(n); i++) {
        if (facts_of(c, job, n->in.v[i])->stored == tn_operand_type(n) || !can_round(c, job, n->in.v[i])) continue;
        changed.in.v[i] = widened(c, job, narrowed(c, job, n->in.v[i], tn_operand_type(n)));
        is_changed = true;
    }
    return is_changed ? tn_append_node(c, &changed) : n;
}

static tn_node *store_narrow(tn_ctx *c, tn_node *n, const tn_walk *walk) {
    narrowing *job = walk->state;
    if (tn_is_half(n->dtype) && is_cast(c, n) && widened_type(c, n->in.v[0]) == n->dtype) return n->in.v[0]->in.v[0];
    tn_dtype dtype = type_to_store(job, facts_of(c, job, n), n), stored = widened_type(c, n);
    bool may_be_view = n->in.len == 1 && n->op != &tn_op_pool && facts_of(c, job, n->in.v[0])->stored;
    if (may_be_view && moves_floats(c, n)) stored = facts_of(c, job, n->in.v[0])->stored;
    facts_of(c, job, n)->stored = stored;
    if (count_operands(n) && tn_operand_type(n)) n = with_narrow_operands(c, job, n);
    if (!dtype || stored || !(n->op->define || n->op->emit || n->op->expand)) return n;
    if (n->op != &tn_op_concat) return widened(c, job, narrowed(c, job, n, dtype));
    tn_nodes parts = {0};
    TN_EACH (part, n->in) TN_PUSH(c, parts, narrowed(c, job, part, dtype));
    return widened(c, job, tn_append_node(c, &(tn_node){n->op, dtype, n->shape, parts, n->attrs}));
}

void tn_store_operands_as_halves(tn_ctx *c, tn_compilation *unit, const tn_gpu_features *features) {
    tn_nodes all = tn_all_nodes(c, unit->graph);
    narrowing job = {tn_new_node_table(c, all, sizeof(facts)), tn_count_uses(c, unit->graph),
                     !unit->settings->numbers.system, features};
    find_gemms(c, &job, all);
    if (!job.has_gemms) return;
    find_operands(c, &job, all);
    tn_rewrite_graph(c, unit->graph, store_narrow, &job);
    tn_merge_common_nodes(c, unit->graph);
    tn_finish_pass(c, unit, "halves");
}
