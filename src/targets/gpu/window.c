/* The template for depthwise convolutions and pools. Each thread computes one channel of a few adjacent pixels, so that
 * the inputs and weights that their windows share are loaded once. */
#include "ir/expr/walk.h"
#include "ops/ops.h"
#include "support/map.h"
#include "targets/gpu/template.h"

enum { PIXELS = 4, MAX_TAPS = 25 };

static tn_expr *load_once(tn_ctx *c, tn_map *loaded, tn_expr *element) {
    tn_expr *named = tn_map_get(loaded, element);
    if (!named) tn_map_put(c, loaded, element, named = tn_let(c, "x", element));
    return named;
}

static void emit_pixel(tn_ctx *c, const tn_stage *stage, tn_exprs at, tn_map *loaded, tn_expr *is_own) {
    const tn_node *n = stage->anchor;
    tn_expr *factors[2] = {0};
    tn_compute d = n->op == &tn_op_conv ? tn_bind_factors(c, n, stage->in, factors) : tn_bind_inputs(c, n, stage->in);
    if (!factors[0]) factors[0] = d.reductions.v[0].value;
    tn_opcode combine = tn_window_combine(n);
    tn_expr *total = tn_variable(c, "total", tn_reduction_identity(c, combine, n->dtype));
    tn_exprs vars = tn_exprs_join(c, d.at, d.over);
    for (int64_t tap = 0; tap < tn_element_count(c, d.extents)->value.i; tap++) {
        tn_exprs values = tn_exprs_join(c, at, tn_unflatten(c, d.extents, tn_index(c, tap)));
        tn_expr *term = load_once(c, loaded, tn_substitute(c, factors[0], vars, values));
        if (factors[1])
            term = tn_multiply(c, tn_multiply_opcode(n), term,
                               load_once(c, loaded, tn_substitute(c, factors[1], vars, values)));
        tn_assign(c, total, tn_accumulate(c, combine, total, term));
    }
    tn_if(c, is_own);
    tn_put_result(c, stage, at, total);
    tn_end(c);
}

tn_functions tn_gpu_window(tn_ctx *c, const tn_gpu_limits *gpu, const tn_stage *stage) {
    const tn_node *n = stage->anchor;
    if (!tn_is_channelwise_window(n)) return (tn_functions){0};
    int last = tn_rank(n) - 1;
    tn_expr *width = n->shape.v[last], *taps = tn_element_count(c, tn_exprs_from_ints(c, tn_window_of(n)->size));
    if (width->lo < PIXELS || taps->value.i > MAX_TAPS) return (tn_functions){0};

    tn_ints order = tn_channels_last(c, tn_rank(n));
    tn_exprs strips =
        tn_exprs_pick(c, tn_exprs_with(c, n->shape, last, tn_div_up(c, width, tn_index(c, PIXELS))), order);
    tn_begin_function(c);
    tn_exprs found = tn_let_position(c, strips, tn_for_each_thread(c, tn_element_count(c, strips), gpu->group_size));
    tn_exprs at = tn_exprs_of(c, found.v, found.len);
    for (int i = 0; i < order.len; i++) at.v[order.v[i]] = found.v[i];
    /* The last strip of a row is shifted back to fit. It does not store the pixels that belong to the strip before. */
    tn_expr *own = tn_times(c, at.v[last], PIXELS), *first = tn_let_clamped(c, "x", own, tn_plus(c, width, 1 - PIXELS));
    bool is_even = tn_is_int(tn_mod(c, width, tn_index(c, PIXELS)), 0);
    tn_map loaded = {0};
    for (int pixel = 0; pixel < PIXELS; pixel++) {
        tn_expr *x = tn_plus(c, first, pixel);
        emit_pixel(c, stage, tn_exprs_with(c, at, last, x), &loaded, is_even ? tn_bool(c, true) : tn_le(c, own, x));
    }
    tn_end(c);
    return tn_only_kernel(c);
}
