/* Packs int8 or int16 values into the int32 words that dot-product instructions take. */
#include "ops/quant/quantize.h"

/* A group is split into two or four contiguous parts, and each word takes one element from each part. A vector of words
 * can then be built from contiguous loads, with no shuffles. */
static tn_compute define_packed(tn_ctx *c, const tn_node *n) {
    tn_compute d = tn_begin_compute(c, n->shape);
    tn_node *x = n->in.v[0];
    int axis = (int)tn_packed_of(n)->axis, ways = tn_dot_ways(tn_packed_of(n)->dot), bits = 32 / ways;
    int64_t size = tn_packed_of(n)->group_size, part = tn_ceil_div(size, ways);
    tn_exprs at = tn_unflatten(c, tn_exprs_from_ints(c, TN_INTS(c, x->shape.v[axis]->lo / size, part)), d.at.v[axis]);
    d.value = tn_int(c, TN_I32, 0);
    for (int i = 0; i < ways; i++) {
        tn_expr *within = tn_plus(c, at.v[1], i * part), *zero = tn_int(c, TN_I32, 0);
        tn_expr *item = tn_read(c, x, tn_exprs_with(c, d.at, axis, tn_add(c, tn_times(c, at.v[0], size), within)));
        item = tn_plus(c, item, -tn_packed_of(n)->offset);
        if (i < ways - 1) item = tn_and(c, item, tn_int(c, TN_I32, (INT64_C(1) << bits) - 1));
        item = tn_when(c, tn_lt(c, within, tn_index(c, size)), item, zero);
        if (i == 0) d.value = item;
        else if (item != zero)
            d.value = tn_or(c, d.value, tn_binary(c, TN_SHIFT_LEFT, item, tn_like(c, item, i * bits)));
    }
    return d;
}

const tn_op tn_op_packed = {
    "packed", define_packed,
    .attributes = TN_ATTRIBUTES(tn_packed_attrs, TN_OPCODE_FIELD(tn_packed_attrs, dot), TN_FIELD(tn_packed_attrs, axis),
                                TN_FIELD(tn_packed_attrs, group_size), TN_FIELD(tn_packed_attrs, offset))};

tn_node *tn_pack_for_dot(tn_ctx *c, tn_opcode dot, tn_node *x, int axis, int64_t groups, int64_t offset) {
    int64_t size = x->shape.v[axis]->lo / groups;
    tn_exprs shape = tn_exprs_with(c, x->shape, axis, tn_index(c, tn_ceil_div(size, tn_dot_ways(dot)) * groups));
    tn_packed_attrs attrs = {dot, axis, size, offset};
    return tn_add_node(c, (tn_node){&tn_op_packed, TN_I32, shape, TN_NODES(c, x), &attrs});
}
