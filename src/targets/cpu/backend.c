/* Chooses a stage's method, and emits the loop over its tiles. */
#include "targets/cpu/backend.h"

#include "ops/ops.h"
#include "targets/common/words.h"
#include "targets/cpu/attention/kernels.h"
#include "targets/cpu/derived.h"
#include "targets/cpu/gemm/open_tiles.h"
#include "targets/cpu/gemm/panels.h"
#include "targets/cpu/packed/gemm.h"
#include "targets/cpu/pieces.h"
#include "targets/cpu/plan.h"
#include "targets/cpu/scaled/scaled.h"
#include "targets/cpu/transforms/dilated.h"

/* Other methods for a contraction. They cannot be fused producers, because they must choose their own regions. */
static const struct {
    const tn_template *template;
    double margin; /* its cost must be below this share of the best, to be worth its larger weights and errors */
    int64_t largest_model; /* in bytes of weights. Past that, the memory is worth more than the time */
} shortcuts[] = {{&tn_scaled_template, 0.97, INT64_MAX},
                 {&tn_winograd_template, TN_WINOGRAD_MARGIN, INT64_MAX},
                 {&tn_dilated_template, TN_WINOGRAD_MARGIN, INT64_MAX},
                 {&tn_strassen_template, 0.99, 192 << 20}};

/* Returns the tiling of the fastest method, or of the one that was requested, and puts its template in `*template`. */
static tn_tiling choose_method(tn_ctx *c, const tn_machine *machine, const tn_stage *stage,
                               const tn_template **template) {
    tn_tiling best = (*template)->tile(c, machine, stage);
    int64_t wanted = machine->knobs.v[TN_KNOB_METHOD];
    if (*template != &tn_contraction_template) return best;
    best.cycles *= tn_direct_share(c, machine, stage);
    /* A number system asks for direct sums, except in the layers whose weights it has left for int16. */
    if (wanted == TN_METHOD_DIRECT && !tn_dot_of(stage->anchor).may_round) return best;
    if (wanted == TN_METHOD_DIRECT) wanted = 0;
    for (int i = 0; i < TN_COUNT(shortcuts); i++) {
        if ((!wanted && machine->model_bytes > shortcuts[i].largest_model) || !shortcuts[i].template->accepts(c, stage))
            continue;
        tn_tiling other = shortcuts[i].template->tile(c, machine, stage);
        if (wanted ? other.knobs.v[TN_KNOB_METHOD] != wanted : other.cycles >= shortcuts[i].margin * best.cycles)
            continue;
        best = other;
        *template = shortcuts[i].template;
    }
    return best;
}

/* As choose_method, but a GEMM's open rows are planned for every scenario. */
static tn_tiling choose_tiling(tn_ctx *c, const tn_machine *machine, const tn_stage *stage,
                               const tn_template **template) {
    if ((*template)->tile == tn_tile_window)
        return tn_widen_for_open_pictures(c, stage, choose_method(c, machine, stage, template));
    if (*template != &tn_contraction_template || !tn_has_open_rows(c, stage))
        return choose_method(c, machine, stage, template);
    tn_choice best[TN_SCENARIO_COUNT];
    for (tn_scenario scenario = 0; scenario < TN_SCENARIO_COUNT; scenario++) {
        tn_scenario previous = tn_set_scenario(c, scenario);
        best[scenario].template = *template;
        best[scenario].tiling = choose_method(c, machine, stage, &best[scenario].template);
        tn_set_scenario(c, previous);
    }
    tn_choice choice = tn_choose_for_open_rows(c, machine, stage, best);
    *template = choice.template;
    return choice.tiling;
}

/* Returns a formula for a kernel's cycles, given those for the typical sizes. They are taken to grow with its tensors.
 */
static tn_expr *cycles_at_run_time(tn_ctx *c, const tn_stage *stage, double typical) {
    tn_expr *elements = tn_element_count(c, tn_exprs_join(c, stage->epilogue.shape, stage->epilogue.extents));
    if (stage->anchor && stage->anchor->in.len)
        elements = tn_add(c, elements, tn_element_count(c, stage->anchor->in.v[0]->shape));
    double each = fmin(typical, 0x1p60) / (double)tn_imax(tn_estimate_size(c, elements), 1);
    if (tn_is_const(elements)) return tn_number(c, TN_F64, typical);
    return tn_mul(c, tn_cast(c, TN_F64, elements), tn_number(c, TN_F64, each));
}

/* The tile's coordinate along each axis, as a variable that is known to be in range. */
static tn_exprs tile_coordinates(tn_ctx *c, tn_exprs counts, tn_ints order, tn_expr *tile) {
    tn_exprs coordinates = tn_exprs_of(c, counts.v, counts.len),
             parts = tn_let_coordinates(c, tn_exprs_pick(c, counts, order), tile);
    TN_EACH (axis, order) coordinates.v[axis] = parts.v[axis_at];
    return coordinates;
}

static tn_region tile_region(tn_ctx *c, tn_exprs shape, tn_tiling tiling, tn_exprs coordinates) {
    tn_region region = {.max = tiling.size};
    for (int axis = 0; axis < shape.len; axis++) {
        tn_expr *size = tiling.size.v[axis], *first = tn_mul(c, coordinates.v[axis], size);
        bool is_full = tn_is_int(tn_mod(c, shape.v[axis], size), 0);
        TN_PUSH(c, region.first, first);
        tn_expr *count =
            is_full ? size : tn_let(c, "count", tn_clamp(c, tn_sub(c, shape.v[axis], first), tn_index(c, 1), size));
        if (shape.v[axis]->has && count->op == TN_VAR && count->role == TN_VAR_LOCAL)
            tn_estimate_like(c, count, tn_min(c, size, shape.v[axis]));
        TN_PUSH(c, region.count, count);
    }
    return region;
}

static tn_stage stage_for(tn_ctx *c, const tn_template *template, const tn_stage *given) {
    given = tn_stage_with_words(c, given);
    if (template == &tn_contraction_template) return tn_merge_open_rows(c, given);
    return template == &tn_map_template ? tn_flatten_stage(c, given) : *given;
}

/* A GEMM reads its left side an element at a time, which is too slow a way to decode. */
static void decode_left_side(tn_ctx *c, const tn_machine *machine, const tn_template *template, tn_stage *stage) {
    const tn_node *n = stage->anchor;
    if (template == &tn_map_template || n->op != &tn_op_matmul) return;
    if (!tn_reads_encoded_weight(c, stage->in[0].value)) return;
    tn_exprs shape = n->in.v[0]->shape;
    stage->in = tn_copy(c, stage->in, (size_t)n->in.len * sizeof *stage->in);
    stage->in[0] = tn_derive_tensor(c, machine, stage->in[0], shape, tn_ints_range(c, 0, shape.len));
}

/* Entry points store a matmul's weights once only if they pack them alike, so nothing that shapes the packing may
 * depend on the rows. The register tile is the one for many. */
static void fix_shared_layout(tn_ctx *c, tn_machine *machine, const tn_template *template, const tn_stage *stage) {
    enum { MANY_ROWS = 1 << 10 };
    if (!machine->shares_weights || template != &tn_contraction_template || stage->anchor->op != &tn_op_matmul) return;
    tn_gemm g = tn_describe_gemm(c, stage);
    if (!tn_can_pack(c, &g)) return;
    machine->has_fixed_layout = true;
    machine->knobs = (tn_knobs){{[TN_KNOB_METHOD] = TN_METHOD_DIRECT}};
    tn_multiplication how = {g.types.accumulator, g.multiply};
    machine->knobs.v[TN_KNOB_VECTORS] =
        tn_choose_register_tile(machine, how, MANY_ROWS, g.shape.v[g.column_axis]->value.i, 0).vectors;
}

tn_knobs tn_chosen_knobs(tn_ctx *c, const tn_machine *machine, const tn_stage *given) {
    if (tn_has_own_loops(given) || tn_is_packed_stage(given)) return (tn_knobs){0};
    if (tn_is_attention_stage(given)) return tn_attention_knobs(c, machine, given);
    const tn_template *template = tn_template_for(c, given);
    tn_stage stage = stage_for(c, template, given);
    return choose_method(c, machine, &stage, &template).knobs;
}

static tn_functions build(tn_ctx *c, const tn_backend *backend, const tn_stage *given) {
    if (tn_is_packed_stage(given)) return tn_cpu_packed_gemm(c, backend->settings, given);
    if (tn_is_attention_stage(given)) return tn_cpu_attention(c, backend->settings, given);
    if (tn_is_forest_stage(given)) return tn_cpu_forest(c, given);
    if (tn_has_own_loops(given)) return tn_plain_backend.build(c, &tn_plain_backend, given);
    tn_begin_function(c);
    const tn_template *template = tn_template_for(c, given);
    tn_stage stage = stage_for(c, template, given);
    tn_machine machine = *(const tn_machine *)backend->settings;
    decode_left_side(c, &machine, template, &stage);
    fix_shared_layout(c, &machine, template, &stage);
    tn_tiling tiling = choose_tiling(c, &machine, &stage, &template);
    tiling.knobs.v[TN_KNOB_VECTORS] = machine.knobs.v[TN_KNOB_VECTORS];
    machine.knobs = tiling.knobs;
    tn_exprs shape = stage.epilogue.shape, counts = {0};
    for (int axis = 0; axis < shape.len; axis++) {
        if (tn_is_const(shape.v[axis])) tiling.size.v[axis] = tn_min(c, tiling.size.v[axis], shape.v[axis]);
        TN_PUSH(c, counts,
                tiling.size.v[axis] == shape.v[axis]
                    ? tn_index(c, 1)
                    : tn_derived_size(c, tn_div_up(c, shape.v[axis], tiling.size.v[axis])));
    }
    /* The register tile and the packing must suit the largest tile. */
    tn_scenario previous = tn_set_scenario(
        c, template == &tn_contraction_template || template->method ? TN_LARGE_SIZES : TN_TYPICAL_SIZES);
    tn_plan *p = tn_make_plan(c, &machine, template, &stage, tiling.size);
    tn_set_scenario(c, previous);

    tn_expr *is_first, *tiles = tn_element_count(c, counts);
    tn_expr *pieces = tn_count_pieces(c, tiles, cycles_at_run_time(c, &stage, tiling.cycles));
    tn_expr *tile = tn_open_tile_loop(c, tiles, pieces, &is_first);
    tn_exprs coordinates = tile_coordinates(c, counts, tiling.order, tile);
    tn_expr *fastest = shape.len ? coordinates.v[tiling.order.v[shape.len - 1]] : tn_index(c, 0);
    tn_emit_tile(c, p, tile_region(c, shape, tiling, coordinates), tiling.exact_axis,
                 (tn_fastest_axis){fastest, tn_or(c, is_first, tn_eq(c, fastest, tn_index(c, 0)))});
    tn_functions kernels = tn_close_tile_loop(c, pieces);
    kernels.v[0]->info.kind = template->method;
    return kernels;
}

tn_backend tn_cpu_backend(const tn_machine *machine) { return (tn_backend){build, machine}; }
