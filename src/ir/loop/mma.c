#include "ir/loop/mma.h"

/* NVIDIA's layouts are from the PTX manual, where a warp is eight groups of four lanes. Intel's are from the
 * specification of cl_intel_subgroup_matrix_multiply_accumulate, for subgroups of 16. Apple does not specify Metal's,
 * but its own MLX depends on this one. */
/* clang-format off */
#define NVIDIA_A(step, ...) {{-(step), -2 * (step), 1, 2, 4}, {__VA_ARGS__}}
#define NVIDIA_B(step, ...) {{step, 2 * (step), -1, -2, -4}, {__VA_ARGS__}}
#define NVIDIA_SUMS NVIDIA_A(2, -1, 8)
#define APPLE {{-2, 1, 2, -4, 4}, {-1}}
#define INTEL(...) {{-1, -2, -4, -8}, {__VA_ARGS__}}
#define INTEL_HALVES {INTEL(1, 2, 4), INTEL(1, 2, 4, 8), INTEL(1, 2, 4)}

const tn_mma_info tn_mma_table[TN_MMA_COUNT] = {
    [TN_MMA_M16N8K8_F16] = {"mma_m16n8k8_f16", 32, 16, 8, 8, {TN_F16, TN_F16, TN_F32},
                            {NVIDIA_A(2, -1, 8), NVIDIA_B(2, 1), NVIDIA_SUMS}},
    [TN_MMA_M16N8K16_F16] = {"mma_m16n8k16_f16", 32, 16, 8, 16, {TN_F16, TN_F16, TN_F32},
                             {NVIDIA_A(2, -1, 8, -8), NVIDIA_B(2, 1, 8), NVIDIA_SUMS}},
    [TN_MMA_M16N8K16_BF16] = {"mma_m16n8k16_bf16", 32, 16, 8, 16, {TN_BF16, TN_BF16, TN_F32},
                              {NVIDIA_A(2, -1, 8, -8), NVIDIA_B(2, 1, 8), NVIDIA_SUMS}},
    [TN_MMA_M16N8K8_TF32] = {"mma_m16n8k8_tf32", 32, 16, 8, 8, {TN_F32, TN_F32, TN_F32},
                             {NVIDIA_A(1, 8, -4), NVIDIA_B(1, 4), NVIDIA_SUMS}},
    [TN_MMA_M8N8K16_S8] = {"mma_m8n8k16_s8", 32, 8, 8, 16, {TN_I8, TN_I8, TN_I32},
                           {NVIDIA_A(4, -1, -2), NVIDIA_B(4, 1, 2), NVIDIA_A(2, -1)}},
    [TN_MMA_M16N8K32_S8] = {"mma_m16n8k32_s8", 32, 16, 8, 32, {TN_I8, TN_I8, TN_I32},
                            {NVIDIA_A(4, -1, -2, 8, -16), NVIDIA_B(4, 1, 2, 16), NVIDIA_SUMS}},
    [TN_MMA_SIMDGROUP_F16] = {"mma_simdgroup_f16", 32, 8, 8, 8, {TN_F16, TN_F16, TN_F32}, {APPLE, APPLE, APPLE}},
    [TN_MMA_SIMDGROUP_F32] = {"mma_simdgroup_f32", 32, 8, 8, 8, {TN_F32, TN_F32, TN_F32}, {APPLE, APPLE, APPLE}},
    [TN_MMA_INTEL_F16] = {"mma_intel_f16", 16, 8, 16, 16, {TN_F16, TN_F16, TN_F32}, INTEL_HALVES},
    [TN_MMA_INTEL_BF16] = {"mma_intel_bf16", 16, 8, 16, 16, {TN_BF16, TN_BF16, TN_F32}, INTEL_HALVES},
    [TN_MMA_INTEL_S8] = {"mma_intel_s8", 16, 8, 16, 32, {TN_I8, TN_I8, TN_I32},
                         {{{-2, -4, -8, -16}, {-1, 1, 2, 4}}, INTEL(1, 2, 4, 8, 16), INTEL(1, 2, 4)}},
};
/* clang-format on */

const tn_mma_info *tn_find_mma(const tn_gpu_features *features, tn_dtype dtype) {
    const tn_mma_info *best = NULL;
    for (int id = 0; id < TN_MMA_COUNT; id++) {
        const tn_mma_info *mma = &tn_mma_table[id];
        if (features->mma >> id & 1 && mma->types[TN_MMA_A] == dtype && (!best || mma->k > best->k)) best = mma;
    }
    return best;
}

int tn_mma_elements(const tn_mma_info *mma, tn_mma_operand operand) {
    return (operand == TN_MMA_B ? mma->k : mma->m) * (operand == TN_MMA_A ? mma->k : mma->n) / mma->lanes;
}

/* Bits whose steps double from one to the next are taken as one field, which keeps the index simple. */
static void add_steps(tn_ctx *c, tn_exprs position, const int steps[5], tn_expr *number) {
    for (int first = 0, end = 1; first < 5 && steps[first]; first = end++) {
        while (end < 5 && steps[end] == 2 * steps[end - 1]) end++;
        tn_expr *field = tn_mod(c, tn_floor_div(c, number, tn_index(c, 1 << first)), tn_index(c, 1 << (end - first)));
        tn_expr **along = &position.v[steps[first] < 0];
        *along = tn_add(c, *along, tn_times(c, field, steps[first] < 0 ? -steps[first] : steps[first]));
    }
}

tn_exprs tn_mma_position(tn_ctx *c, const tn_mma_info *mma, tn_mma_operand operand, tn_expr *lane, int nth) {
    tn_exprs position = TN_EXPRS(c, tn_index(c, 0), tn_index(c, 0));
    add_steps(c, position, mma->layouts[operand].lane, lane);
    add_steps(c, position, mma->layouts[operand].element, tn_index(c, nth));
    return position;
}

tn_exprs tn_new_mma_sums(tn_ctx *c, const tn_mma_info *mma, int instructions) {
    tn_exprs sums = {0};
    while (sums.len < instructions * tn_mma_elements(mma, TN_MMA_SUMS))
        TN_PUSH(c, sums, tn_variable(c, "sum", tn_int(c, mma->types[TN_MMA_SUMS], 0)));
    return sums;
}

void tn_mma(tn_ctx *c, const tn_mma_info *mma, tn_exprs sums, tn_exprs a, tn_exprs b) {
    tn_emit_collective(c, mma->name, sums, tn_exprs_join(c, a, b));
}

tn_expr *tn_round_to_tf32(tn_ctx *c, tn_expr *word) {
    static const tn_native_info info = {"round_to_tf32"};
    return tn_native(c, &info, TN_EXPRS(c, word));
}
