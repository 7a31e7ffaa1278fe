/* Maps the layers that a model already computes in small integers. VTA computes these exactly, and needs no samples. A
 * GEMM's sums come back as int32, so that the CPU can scale them just as the model says. */
#include "passes/rewrite.h"
#include "targets/vta/passes/site.h"

static bool is_byte(tn_dtype t) { return t == TN_I8 || t == TN_U8; }

/* Returns x - offset as int8. It must fit. */
static tn_node *to_int8(tn_ctx *c, tn_node *x, int64_t offset) {
    tn_expr *wide = tn_cast(c, TN_I32, tn_operand(c, 0, x->dtype));
    if (x->dtype == TN_I8 && !offset) return x;
    return tn_map_node(c, TN_NODES(c, x), tn_cast(c, TN_I8, tn_plus(c, wide, -offset)));
}

static tn_node *from_int8(tn_ctx *c, tn_node *values, int64_t offset, tn_dtype dtype) {
    if (dtype == TN_I8) return values;
    tn_expr *wide = tn_cast(c, TN_I32, tn_operand(c, 0, TN_I8));
    return tn_map_node(c, TN_NODES(c, values), tn_cast(c, dtype, tn_plus(c, wide, offset)));
}

/* Finds an offset to subtract from an int32 tensor, and from the zeros that pad it, so that both fit in int8. */
static bool find_offset(const tn_node *x, int64_t *offset) {
    while (tn_is_rearrangement(x)) x = x->in.v[0];
    if (x->op != &tn_op_map) return false;
    int64_t lo = tn_imin(tn_map_of(x)->formula->lo, 0), hi = tn_imax(tn_map_of(x)->formula->hi, 0);
    if (lo < -UINT8_MAX || hi > lo + UINT8_MAX) return false;
    *offset = lo >= INT8_MIN && hi <= INT8_MAX ? 0 : lo - INT8_MIN;
    return true;
}

/* Returns how many int8 values it takes to sum to any of the weights. A weight minus its zero point may need three. */
static int64_t parts_needed(const tn_vta_site *site) {
    int64_t parts = 1;
    for (int64_t output = 0; output < site->outputs; output++)
        for (int64_t term = 0; term < site->terms; term++) {
            int64_t weight = tn_vta_weight(site, output, term).i;
            parts = tn_imax(parts, weight < 0 ? tn_ceil_div(-weight, -INT8_MIN) : tn_ceil_div(weight, INT8_MAX));
        }
    return parts;
}

/* Multiplies by one int8 part of the weights. That is as much as an int8 holds of what `earlier` parts have left. */
static tn_node *multiply_part(tn_ctx *c, const tn_vta_site *site, tn_vta_inputs in, int64_t earlier) {
    int8_t *weights = TN_NEW(c, int8_t, site->outputs * site->terms);
    tn_ints owed = tn_ints_filled(c, (int)site->outputs, 0);
    for (int64_t output = 0; output < site->outputs; output++) {
        for (int64_t term = 0; term < site->terms; term++) {
            int64_t weight = tn_vta_weight(site, output, term).i;
            weight -= tn_imax(earlier * INT8_MIN, tn_imin(weight, earlier * INT8_MAX));
            weight = tn_imax(INT8_MIN, tn_imin(weight, INT8_MAX));
            weights[output * site->terms + term] = (int8_t)weight;
            owed.v[output] -= weight * in.padding;
        }
        owed.v[output] = tn_wrap(TN_I32, owed.v[output]);
    }
    tn_vta_layer layer = {weights};
    tn_vta_add_channel_step(c, &layer, TN_VTA_ADD, owed);
    return tn_vta_add_layer(c, site, layer, in, TN_I32);
}

static const char *map_gemm(tn_ctx *c, const tn_vta_site *site, tn_node **n) {
    enum { MAX_PARTS = 3 };
    int64_t offset, parts = parts_needed(site);
    if (!find_offset((*n)->in.v[0], &offset) || parts > MAX_PARTS) return "its operands have more than 8 bits";
    tn_vta_inputs in = {to_int8(c, (*n)->in.v[0], offset), .padding = -offset};
    *n = multiply_part(c, site, in, 0);
    for (int64_t part = 1; part < parts; part++) *n = tn_map2(c, TN_ADD, *n, multiply_part(c, site, in, part));
    return NULL;
}

static tn_node *map_max_pool(tn_ctx *c, const tn_vta_site *site, const tn_node *n) {
    int64_t offset = n->dtype == TN_U8 ? -INT8_MIN : 0;
    tn_vta_inputs in = {to_int8(c, n->in.v[0], offset), .padding = INT8_MIN};
    tn_vta_layer layer = {.combine = TN_VTA_MAX, .start = INT8_MIN};
    return from_int8(c, tn_vta_add_layer(c, site, layer, in, TN_I8), offset, n->dtype);
}

static const struct {
    tn_opcode opcode;
    tn_vta_alu_opcode alu;
    int factor;
} arithmetic[] = {{TN_ADD, TN_VTA_ADD, 1},    {TN_SUB, TN_VTA_ADD, -1}, {TN_MUL, TN_VTA_MUL, 1},
                  {TN_MIN, TN_VTA_MIN, 1},    {TN_MAX, TN_VTA_MAX, 1},  {TN_MINIMUM, TN_VTA_MIN, 1},
                  {TN_MAXIMUM, TN_VTA_MAX, 1}};

/* Returns the node's row in the table, or -1. */
static int find_arithmetic(tn_ctx *c, const tn_node *n) {
    for (int i = 0; is_byte(n->dtype) && i < TN_COUNT(arithmetic); i++)
        if (tn_is_map(c, n, arithmetic[i].opcode)) return i;
    return -1;
}

/* The low byte of a sum or a product does not depend on signedness, but a minimum or a maximum does. */
static tn_node *map_arithmetic(tn_ctx *c, const tn_vta_site *site, const tn_node *n, int row) {
    int64_t offset = n->dtype == TN_U8 && arithmetic[row].alu <= TN_VTA_MAX ? -INT8_MIN : 0;
    tn_vta_inputs in = {tn_broadcast(c, to_int8(c, n->in.v[0], offset), n->shape), to_int8(c, n->in.v[1], offset)};
    tn_vta_layer layer = {0};
    tn_vta_add_operand_step(c, &layer, arithmetic[row].alu, arithmetic[row].factor);
    return from_int8(c, tn_vta_add_layer(c, site, layer, in, TN_I8), offset, n->dtype);
}

static tn_node *map_node(tn_ctx *c, tn_node *n, const tn_walk *walk) {
    tn_vta_mapping *mapping = walk->state;
    bool is_gemm = (n->op == &tn_op_conv || n->op == &tn_op_matmul) && !tn_is_float(n->dtype);
    bool is_max_pool = tn_vta_has_window(n) && is_byte(n->dtype) && tn_combine_of(n) == TN_MAX;
    int row = find_arithmetic(c, n);
    if (n->graph->outer || !(is_gemm || is_max_pool || row >= 0)) return n;
    tn_vta_site site;
    tn_node *result = n;
    const char *reason = tn_vta_study(c, &mapping->config, n, &site);
    if (!reason) reason = tn_vta_waste(c, mapping, &site);
    if (!reason && is_gemm && n->dtype != TN_I32) reason = "its sums are not int32";
    if (!reason && is_gemm) reason = map_gemm(c, &site, &result);
    else if (!reason) result = is_max_pool ? map_max_pool(c, &site, n) : map_arithmetic(c, &site, n, row);
    tn_vta_note(c, mapping, n->layer, reason ? reason : "");
    return result;
}

void tn_find_vta_integers(tn_ctx *c, tn_graph *graph, tn_vta_mapping *mapping) {
    tn_rewrite_graph(c, graph, map_node, mapping);
}
