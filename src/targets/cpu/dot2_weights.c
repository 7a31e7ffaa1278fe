/* dot2 takes int16, so the packed weights of an 8-bit model are twice the size of the model's own. This pass stores
 * them as bytes again, and has them widened when the model is loaded. It runs after the templates, which need not know.
 */
#include "ir/expr/walk.h"
#include "targets/cpu/derived.h"

enum { CHUNK = 64 }; /* elements that are widened together. The stored buffer is padded to a multiple of it */

/* Each byte is an int16 less `lowest`. */
typedef struct {
    tn_buffer *bytes;
    int lowest;
} narrowed;

/* Returns NULL unless the buffer's int16 halves all lie in a range of 256. */
static const narrowed *narrow(tn_ctx *c, const tn_buffer *b) {
    enum { MIN_COUNT = 4096 };
    if (b->kind != TN_BUFFER_WEIGHT || b->derivation || b->view || b->dtype != TN_I32) return NULL;
    int64_t count = b->count->value.i;
    if (count < MIN_COUNT || (uintptr_t)b->data % sizeof(int16_t)) return NULL;
    const int16_t *halves = b->data;
    int lowest = 0, highest = 0;
    for (int64_t i = 0; i < 2 * count; i++) {
        lowest = halves[i] < lowest ? halves[i] : lowest;
        highest = halves[i] > highest ? halves[i] : highest;
        if (highest - lowest > UINT8_MAX) return NULL;
    }
    uint8_t *bytes = TN_NEW(c, uint8_t, 2 * tn_round_up(count, CHUNK));
    for (int64_t i = 0; i < 2 * count; i++) bytes[i] = (uint8_t)(halves[i] - lowest);
    narrowed result = {tn_weight_buffer(c, TN_U16, tn_round_up(count, CHUNK), bytes), lowest};
    return tn_copy(c, &result, sizeof result);
}

static tn_expr *widened(tn_ctx *c, const narrowed *from, tn_expr *index, int lanes, tn_expr *count) {
    tn_expr *pair = tn_cast(c, TN_U32, tn_load_lanes(c, from->bytes, index, lanes, count));
    tn_expr *low = tn_plus(c, tn_and(c, pair, tn_like(c, pair, UINT8_MAX)), from->lowest);
    tn_expr *high = tn_plus(c, tn_binary(c, TN_SHIFT_RIGHT, pair, tn_like(c, pair, 8)), from->lowest);
    return tn_bitcast(
        c, TN_I32,
        tn_or(c, tn_and(c, low, tn_like(c, low, UINT16_MAX)), tn_binary(c, TN_SHIFT_LEFT, high, tn_like(c, high, 16))));
}

static void widen_at_load(tn_ctx *c, const tn_machine *machine, tn_buffer *b, const narrowed *from) {
    int lanes = tn_lanes(machine, TN_I32);
    b->count = from->bytes->count;
    tn_derivation d = tn_begin_derivation_of(c, b, tn_floor_div(c, b->count, tn_index(c, CHUNK)));
    tn_expr *at = tn_add(c, tn_times(c, d.item, CHUNK), tn_times(c, tn_for(c, "v", tn_index(c, CHUNK / lanes)), lanes));
    tn_store(c, b, at, widened(c, from, at, lanes, NULL));
    tn_end(c);
    tn_end_derivation(c, d);
}

static tn_expr *widen_load(tn_ctx *c, tn_expr *e, void *all_narrowed) {
    const narrowed *from = e->op == TN_LOAD ? tn_map_get(all_narrowed, e->buffer) : NULL;
    return from ? widened(c, from, e->arg[0], e->lanes, e->arity > 1 ? e->arg[1] : NULL) : e;
}

/* Derivations run side by side, so one cannot read what another writes. Those that exist read the bytes themselves. */
void tn_store_dot2_weights_as_bytes(tn_ctx *c, const tn_machine *machine, tn_function *host, tn_functions kernels) {
    tn_map all_narrowed = {0}, read_by_kernels = {0};
    TN_EACH (kernel, kernels)
        TN_EACH (b, kernel->buffers) tn_map_put(c, &read_by_kernels, b, b);
    bool is_changed = false;
    TN_EACH (b, host->buffers) {
        const narrowed *from = narrow(c, b);
        if (from) tn_map_put(c, &all_narrowed, b, from), is_changed = true;
    }
    if (!is_changed) return;
    TN_EACH (b, host->buffers) {
        const narrowed *from = tn_map_get(&all_narrowed, b);
        if (b->derivation) tn_rewrite_function(c, b->derivation, TN_HAS_LOAD, widen_load, &all_narrowed);
        else if (from && tn_map_get(&read_by_kernels, b)) widen_at_load(c, machine, b, from);
    }
    tn_survey_function(c, host);
}
