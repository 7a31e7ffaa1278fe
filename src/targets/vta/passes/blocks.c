/* VTA moves and multiplies whole blocks of channels, so that is how its tensors are laid out. */
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "targets/vta/passes/layer.h"
#include "targets/vta/passes/vta.h"

const tn_op tn_op_vta_stream = {
    "vta stream", .is_foreign = true,
    .attributes = TN_ATTRIBUTES(tn_vta_stream_attrs, TN_TYPED_FIELD(tn_vta_stream_attrs, layer, TN_FIELD_ADDRESS),
                                TN_FIELD(tn_vta_stream_attrs, window), TN_FIELD(tn_vta_stream_attrs, in_channels),
                                TN_FIELD(tn_vta_stream_attrs, out_channels))};

enum { BATCHES, BYTE, BLOCKS, Y, X, IN_BATCH, IN_BLOCK };

typedef struct {
    tn_expr *batch, *block;
    tn_map packed; /* maps images to their packed forms */
} blocking;

static tn_exprs blocked_shape(tn_ctx *c, const blocking *b, const tn_node *images) {
    tn_expr **size = images->shape.v;
    return TN_EXPRS(c, tn_div_up(c, size[0], b->batch), tn_index(c, tn_dtypes[images->dtype].bytes),
                    tn_div_up(c, size[1], b->block), size[2], size[3], b->batch, b->block);
}

static tn_node *pack(tn_ctx *c, blocking *b, tn_node *images) {
    tn_node *blocks = tn_map_get(&b->packed, images);
    if (blocks) return blocks;
    tn_compute d = tn_begin_compute(c, blocked_shape(c, b, images));
    tn_expr **at = d.at.v, *image = tn_add(c, tn_mul(c, at[BATCHES], b->batch), at[IN_BATCH]);
    tn_expr *channel = tn_add(c, tn_mul(c, at[BLOCKS], b->block), at[IN_BLOCK]);
    tn_expr *exists = tn_and(c, tn_lt(c, image, images->shape.v[0]), tn_lt(c, channel, images->shape.v[1]));
    d.value = tn_when(c, exists, tn_read(c, images, TN_EXPRS(c, image, channel, at[Y], at[X])), tn_int(c, TN_I8, 0));
    blocks = tn_compute_node(c, "pack", &d);
    tn_map_put(c, &b->packed, images, blocks);
    return blocks;
}

static tn_node *unpack(tn_ctx *c, const blocking *b, tn_node *blocks, const tn_node *images) {
    tn_compute d = tn_begin_compute(c, images->shape);
    tn_expr **at = d.at.v;
    for (int byte = tn_dtypes[images->dtype].bytes - 1; byte >= 0; byte--) {
        tn_exprs from =
            TN_EXPRS(c, tn_floor_div(c, at[0], b->batch), tn_index(c, byte), tn_floor_div(c, at[1], b->block), at[2],
                     at[3], tn_mod(c, at[0], b->batch), tn_mod(c, at[1], b->block));
        tn_expr *part = tn_read(c, blocks, from);
        if (!d.value) d.value = tn_cast(c, TN_I32, part);
        else d.value = tn_add(c, tn_times(c, d.value, 256), tn_cast(c, TN_I32, tn_cast(c, TN_U8, part)));
    }
    d.value = tn_cast(c, images->dtype, d.value);
    return tn_compute_node(c, "unpack", &d);
}

static tn_node *to_stream(tn_ctx *c, tn_node *n, const tn_walk *walk) {
    blocking *b = walk->state;
    const tn_vta_layer_attrs *of = tn_vta_layer_of(n);
    if (!of || of->layer->stays_on_cpu) return n;
    tn_vta_stream_attrs attrs = {of->layer, of->window, n->in.v[0]->shape.v[1]->value.i, n->shape.v[1]->value.i};
    tn_node stream = {&tn_op_vta_stream, TN_I8, blocked_shape(c, b, n), .attrs = &attrs, .label = n->label};
    TN_EACH (input, n->in) TN_PUSH(c, stream.in, pack(c, b, input));
    tn_node *blocks = tn_add_node(c, stream), *images = unpack(c, b, blocks, n);
    tn_map_put(c, &b->packed, images, blocks);
    return images;
}

void tn_block_for_vta(tn_ctx *c, tn_graph *graph, tn_vta_mapping *mapping) {
    /* Simplifying first makes a layer read the one before it directly, and not through views that undo each other. */
    tn_simplify_graph(c, graph);
    blocking b = {tn_index(c, 1 << mapping->config.log_batch), tn_index(c, 1 << mapping->config.log_block)};
    tn_rewrite_graph(c, graph, to_stream, &b);
}
