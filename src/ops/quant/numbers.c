/* The built-in number systems, and the encoding and decoding of each kind. */
#include "ops/quant/numbers.h"

#include "ops/core/cast.h"

const tn_number_system tn_number_systems[] = {
    {"float16", TN_SYSTEM_FLOAT, 16, TN_F16},
    {"bfloat16", TN_SYSTEM_FLOAT, 16, TN_BF16},
    {"float8_e4m3fn", TN_SYSTEM_FLOAT, 8, TN_F8E4M3FN},
    {"float8_e4m3fnuz", TN_SYSTEM_FLOAT, 8, TN_F8E4M3FNUZ},
    {"float8_e5m2", TN_SYSTEM_FLOAT, 8, TN_F8E5M2},
    {"float8_e5m2fnuz", TN_SYSTEM_FLOAT, 8, TN_F8E5M2FNUZ},
    {"posit8", TN_SYSTEM_POSIT, 8, TN_I8},
    {"posit16", TN_SYSTEM_POSIT, 16, TN_I16},
    {"posit32", TN_SYSTEM_POSIT, 32, TN_I32},
    {0},
};

static tn_expr *entry(tn_ctx *c, tn_source table, int64_t first, tn_expr *nth) {
    return tn_at(c, table, TN_EXPRS(c, tn_plus(c, tn_cast(c, TN_INDEX, nth), first)));
}

/* A branch-free binary search for the last interval that starts at or below x. */
static tn_expr *look_up_encoding(tn_ctx *c, const tn_number_system *system, tn_source table, tn_expr *x) {
    tn_expr *bits = tn_bitcast(c, TN_I32, x), *piece = tn_like(c, bits, 0);
    tn_expr *rank = tn_select(c, tn_lt(c, bits, piece), tn_binary(c, TN_XOR, bits, tn_like(c, bits, INT32_MAX)), bits);
    int starts = 1 << system->bits, step = 1;
    while (2 * step < system->pieces) step *= 2;
    for (; step; step /= 2) {
        tn_expr *next = tn_min(c, tn_plus(c, piece, step), tn_like(c, piece, system->pieces - 1));
        piece = tn_select(c, tn_le(c, entry(c, table, starts, next), rank), next, piece);
    }
    return entry(c, table, starts + system->pieces, piece);
}

tn_expr *tn_encode_number(tn_ctx *c, const tn_number_system *system, tn_source table, tn_expr *x) {
    switch (system->kind) {
    case TN_SYSTEM_FLOAT: return (system->bits > 8 ? tn_cast : tn_cast_saturating)(c, system->storage, x);
    case TN_SYSTEM_POSIT: return tn_cast(c, system->storage, tn_encode_posit(c, system->bits, x));
    default: return tn_cast(c, system->storage, look_up_encoding(c, system, table, x));
    }
}

static tn_expr *look_up_value(tn_ctx *c, tn_source table, tn_expr *encoded) {
    if (encoded->lanes == 1) return tn_bitcast(c, TN_F32, entry(c, table, 0, encoded));
    tn_exprs lanes = {0};
    for (int i = 0; i < encoded->lanes; i++) TN_PUSH(c, lanes, look_up_value(c, table, tn_lane(c, encoded, i)));
    return tn_pack(c, lanes);
}

tn_expr *tn_decode_number(tn_ctx *c, const tn_number_system *system, tn_source table, tn_expr *encoded) {
    switch (system->kind) {
    case TN_SYSTEM_FLOAT: return tn_cast(c, TN_F32, encoded);
    case TN_SYSTEM_POSIT: return tn_decode_posit(c, system->bits, tn_cast(c, TN_I32, encoded));
    default: return look_up_value(c, table, encoded);
    }
}

tn_source tn_table_source(tn_ctx *c, const tn_number_system *system, int length) {
    tn_exprs nth = TN_EXPRS(c, tn_new_var(c, TN_VAR_LOCAL, "nth", TN_INDEX, 1));
    return (tn_source){nth, tn_load(c, tn_weight_buffer(c, TN_I32, length, system->table), nth.v[0])};
}

const float *tn_round_values(tn_ctx *c, const tn_number_system *system, const float *values, int64_t count) {
    tn_source table = system->table ? tn_table_source(c, system, tn_table_length(system)) : (tn_source){0};
    tn_compute d = tn_begin_compute(c, TN_EXPRS(c, tn_index(c, count)));
    tn_expr *x = tn_load(c, tn_weight_buffer(c, TN_F32, count, values), d.at.v[0]);
    d.value = tn_decode_number(c, system, table, tn_encode_number(c, system, table, x));
    return tn_evaluate_compute(c, &d);
}

tn_node *tn_number_table(tn_ctx *c, const tn_number_system *system) {
    if (!system->table) return NULL;
    return tn_constant(c, TN_I32, TN_EXPRS(c, tn_index(c, tn_table_length(system))), system->table);
}

typedef tn_expr *(*conversion)(tn_ctx *c, const tn_number_system *system, tn_source table, tn_expr *x);

static tn_node *converted(tn_ctx *c, const tn_number_system *system, tn_node *table, conversion convert, tn_node *x) {
    if (!table) return tn_map_node(c, TN_NODES(c, x), convert(c, system, (tn_source){0}, tn_operand(c, 0, x->dtype)));
    tn_exprs nth = TN_EXPRS(c, tn_new_var(c, TN_VAR_LOCAL, "nth", TN_INDEX, 1));
    tn_compute d = tn_begin_compute(c, x->shape);
    d.value = convert(c, system, (tn_source){nth, tn_read(c, table, nth)}, tn_read(c, x, d.at));
    return tn_compute_node(c, "look up", &d);
}

tn_node *tn_round_to_system(tn_ctx *c, const tn_number_system *system, tn_node *table, tn_node *x) {
    tn_node *encoded = converted(c, system, table, tn_encode_number, tn_cast_node(c, TN_F32, x));
    return tn_cast_node(c, x->dtype, converted(c, system, table, tn_decode_number, encoded));
}
