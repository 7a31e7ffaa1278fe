/* With --dtype bfloat16 or float16, a GEMM's operands are float32 values that were rounded to that type. This pass
 * makes the GEMM read them in their 16 bits, two at a time, for a dot product that sums in float32. */
#include <math.h>

#include "ops/quant/quantize.h"
#include "passes/quantize/numbers.h"
#include "targets/common/integers.h"
#include "targets/common/steps.h"
#include "targets/cpu/passes/float_dots.h"

typedef struct {
    tn_opcode dot;
    tn_map narrowed; /* from each node whose values are known to fit the type, to a node that has them in it */
} converter;

static tn_node *on_inputs(tn_ctx *c, const tn_node *n, tn_nodes in) {
    return tn_folded(c, tn_add_node(c, (tn_node){n->op, in.v[0]->dtype, n->shape, in, n->attrs}));
}

/* Returns a node with n's values in the narrow type, or NULL if they may not fit it. Its inputs have been visited. */
static tn_node *narrowed(tn_ctx *c, const converter *v, tn_node *n) {
    tn_dtype type = tn_dot_type(v->dot);
    if (n->dtype != TN_F32 || !n->in.len) return NULL;
    if (n->op == &tn_op_map && tn_map_of(n)->formula == tn_cast(c, TN_F32, tn_operand(c, 0, type)))
        return tn_exprs_equal(n->in.v[0]->shape, n->shape) ? n->in.v[0] : NULL;
    tn_nodes in = {0};
    TN_EACH (input, n->in) {
        TN_PUSH(c, in, tn_map_get(&v->narrowed, input));
        if (!in.v[input_at]) return NULL;
    }
    if (tn_is_rearrangement(n) || n->op == &tn_op_concat) return on_inputs(c, n, in);
    return n->op != &tn_op_pad && tn_only_moves(c, n) ? tn_cast_node(c, type, n) : NULL;
}

/* A word is held as a float32, whose bits a NaN would not keep. Finite halves never make one. */
static tn_node *operand(tn_ctx *c, const converter *v, tn_node *n) {
    if (n->op != &tn_op_constant) {
        tn_node *narrow = tn_map_get(&v->narrowed, n);
        return narrow && narrow->op == &tn_op_constant && !tn_is_finite_constant(c, narrow) ? NULL : narrow;
    }
    tn_dtype type = tn_dot_type(v->dot);
    for (int64_t i = tn_static_count(c, n) - 1; i >= 0; i--) {
        tn_value value = tn_get_value(TN_F32, tn_constant_of(n)->data, i);
        if (!isfinite(value.f) || tn_convert(type, TN_F32, value).f != value.f) return NULL;
    }
    return tn_folded(c, tn_cast_node(c, type, n));
}

/* A group's channels must fill whole words, or the next group's would start in the middle of one. */
static bool can_pair(const tn_node *n) {
    if ((n->op != &tn_op_conv && n->op != &tn_op_matmul) || n->dtype != TN_F32) return false;
    tn_expr *left = n->in.v[0]->shape.v[tn_summed_axis(n, 0)], *right = n->in.v[1]->shape.v[tn_summed_axis(n, 1)];
    if (!tn_is_const(left) || !tn_is_const(right) || right->lo < 2) return false;
    if (n->op == &tn_op_conv) return right->lo % 2 == 0 || tn_conv_of(n)->groups == 1;
    return !tn_is_int(n->shape.v[tn_rank(n) - 1], 1);
}

static tn_node *convert_gemm(tn_ctx *c, const converter *v, tn_node *n) {
    tn_node *words[2];
    for (int side = 0; side < 2; side++) {
        tn_node *narrow = operand(c, v, n->in.v[side]);
        if (!narrow) return n;
        words[side] = tn_pack_halves(c, v->dot, narrow, tn_summed_axis(n, side));
    }
    tn_node direct = *n;
    tn_conv_attrs conv = n->op == &tn_op_conv ? *tn_conv_of(n) : (tn_conv_attrs){0};
    conv.must_be_direct = true; /* words cannot be added, as Winograd's transforms would */
    if (n->op == &tn_op_conv) direct.attrs = &conv;
    return tn_packed_gemm(c, &direct, words[0], words[1], (tn_dot_attrs){v->dot}, 0);
}

static tn_node *use_float_dot(tn_ctx *c, tn_node *n, const tn_walk *walk) {
    converter *v = walk->state;
    if (can_pair(n)) return convert_gemm(c, v, n);
    tn_node *narrow = narrowed(c, v, n);
    if (narrow) tn_map_put(c, &v->narrowed, n, narrow);
    return n;
}

/* Intel's cores take at least as long over VDPBF16PS as over the two FMAs that it replaces, so on x86 only AMD's use
 * it. Separate adders tell those apart. */
bool tn_has_float_dot(const tn_cpu *cpu, tn_opcode dot) {
    return tn_find_intrinsic(cpu, (tn_intrinsic){dot, TN_F32, cpu->vector_bytes / 4}) &&
           (strcmp(cpu->arch, "x86_64") != 0 || strstr(cpu->name, "+adders"));
}

void tn_use_float_dots(tn_ctx *c, tn_compilation *unit) {
    const tn_number_system *system = unit->settings->numbers.system;
    if (!system || system->kind != TN_SYSTEM_FLOAT || system->bits != 16) return;
    tn_opcode dot = system->storage == TN_BF16 ? TN_DOT2_BF16 : TN_DOT2_F16;
    if (!tn_has_float_dot(unit->settings->target.cpu, dot)) return;
    tn_rewrite_graph(c, unit->graph, use_float_dot, &(converter){dot});
    tn_finish_pass(c, unit, "float-dots");
}
