/* RoiAlign and RoiPool. The number of pixels that a bin reads depends on the data, so both are written as loops and not
 * as formulas. The loop over channels is innermost. */
#include "ops/vision/roi.h"

#include <math.h>

#include "ops/core/formulas.h"
#include "ops/core/operands.h"

typedef struct {
    bool half_pixel;
    tn_opcode combine;
} align_attrs;

static const align_attrs *attrs_of(const tn_node *n) { return n->attrs; }

enum { PIXELS, PICTURES, CORNERS, SAMPLES };
enum { AXES = 2 };

/* The state of the loops that compute one bin. */
typedef struct {
    const tn_node *n;
    const tn_source *in;
    tn_expr *region, *picture;
    tn_exprs at;       /* its row and column */
    tn_buffer *totals; /* one accumulator for each channel */
} bin;

static tn_expr *for_channels(tn_ctx *c, const bin *b) { return tn_for_independent(c, "channel", b->n->shape.v[1]); }

static bin open_bin(tn_ctx *c, const tn_node *n, const tn_source *in, double first_total) {
    bin b = {n, in, tn_parallel_for(c, "region", TN_EXPRS(c, n->shape.v[0])).v[0],
             .totals = tn_scratch(c, n->dtype, n->shape.v[1])};
    b.at = tn_parallel_for(c, "bin", tn_exprs_slice(c, n->shape, 2, 2 + AXES));
    b.picture = tn_let(c, "picture", tn_cast(c, TN_INDEX, tn_at(c, in[PICTURES], TN_EXPRS(c, b.region))));
    tn_store(c, b.totals, for_channels(c, &b), tn_number(c, n->dtype, first_total));
    tn_end(c);
    return b;
}

static void close_bin(tn_ctx *c, const bin *b, tn_source out, tn_expr *channel, tn_expr *value) {
    tn_put(c, out, tn_exprs_join(c, TN_EXPRS(c, b->region, channel), b->at), value);
    tn_end_nest(c, AXES + 2);
}

static tn_expr *corner(tn_ctx *c, const bin *b, int axis, bool is_far) {
    return tn_let(c, "corner", tn_at(c, b->in[CORNERS], TN_EXPRS(c, b->region, tn_index(c, 1 - axis + AXES * is_far))));
}

static tn_expr *pixel_at(tn_ctx *c, const bin *b, tn_expr *channel, tn_expr *row, tn_expr *column) {
    return tn_at(c, b->in[PIXELS], TN_EXPRS(c, b->picture, channel, row, column));
}

static tn_expr *to_index(tn_ctx *c, tn_expr *real) { return tn_cast(c, TN_INDEX, tn_cast(c, TN_I64, real)); }

static tn_expr *bin_size(tn_ctx *c, tn_expr *near, tn_expr *far, tn_expr *bins, bool at_least_a_pixel) {
    tn_expr *size = tn_sub(c, far, near);
    return tn_div(c, at_least_a_pixel ? tn_max(c, tn_like(c, size, 1), size) : size, tn_cast(c, size->dtype, bins));
}

typedef struct {
    tn_expr *pixel[2], *weight[2];
} blend;

static tn_expr *sample_count(tn_ctx *c, const bin *b, int axis) {
    return tn_cast(c, TN_INDEX, tn_at(c, b->in[SAMPLES], TN_EXPRS(c, b->region, tn_index(c, axis))));
}

/* Opens a loop over a bin's samples along one axis, and an `if` that skips those more than a pixel outside the image.
 * The caller must close both. Returns the two pixels to interpolate between, and their weights. */
static blend for_samples(tn_ctx *c, const bin *b, int axis, bool half_pixel) {
    tn_dtype real = b->n->dtype;
    tn_expr *size = b->n->in.v[PIXELS]->shape.v[axis + 2], *last = tn_plus(c, size, -1),
            *near = corner(c, b, axis, false);
    tn_expr *span =
        tn_let(c, "span", bin_size(c, near, corner(c, b, axis, true), b->n->shape.v[axis + 2], !half_pixel));
    tn_expr *count = tn_let(c, "samples", sample_count(c, b, axis)), *one = tn_number(c, real, 1);
    tn_expr *middle = tn_add(c, tn_cast(c, real, tn_for(c, "sample", count)), tn_number(c, real, 0.5));
    tn_expr *start = tn_add(c, near, tn_mul(c, tn_cast(c, real, b->at.v[axis]), span));
    tn_expr *position =
        tn_let(c, "position", tn_add(c, start, tn_div(c, tn_mul(c, middle, span), tn_cast(c, real, count))));
    tn_expr *is_near =
        tn_and(c, tn_le(c, tn_number(c, real, -1), position), tn_le(c, position, tn_cast(c, real, size)));
    tn_if(c, tn_and(c, is_near, tn_lt(c, tn_index(c, 0), size)));
    position = tn_let(c, "position", tn_clamp(c, position, tn_number(c, real, 0), tn_cast(c, real, last)));
    tn_expr *low = tn_let(c, "low", tn_min(c, to_index(c, position), last));
    tn_expr *fraction = tn_let(c, "fraction", tn_sub(c, position, tn_cast(c, real, low)));
    return (blend){{low, tn_let(c, "high", tn_min(c, tn_plus(c, low, 1), last))}, {tn_sub(c, one, fraction), fraction}};
}

/* A sample that is outside the image counts as zero. */
static void emit_align(tn_ctx *c, const tn_node *n, const tn_source *in, tn_source out) {
    bool half_pixel = attrs_of(n)->half_pixel, sums = attrs_of(n)->combine == TN_ADD;
    bin b = open_bin(c, n, in, sums ? 0 : -INFINITY);
    tn_expr *seen = tn_variable(c, "seen", tn_index(c, 0));
    blend y = for_samples(c, &b, 0, half_pixel), x = for_samples(c, &b, 1, half_pixel);
    tn_assign(c, seen, tn_plus(c, seen, 1));
    tn_expr *channel = for_channels(c, &b), *total = tn_load(c, b.totals, channel);
    for (int i = 0; i < 4; i++) {
        tn_expr *pixel = pixel_at(c, &b, channel, y.pixel[i / 2], x.pixel[i % 2]);
        total =
            tn_binary(c, attrs_of(n)->combine, total, tn_mul(c, tn_mul(c, y.weight[i / 2], x.weight[i % 2]), pixel));
    }
    tn_store(c, b.totals, channel, total);
    tn_end_nest(c, 2 * AXES + 1);

    tn_expr *all = tn_mul(c, sample_count(c, &b, 0), sample_count(c, &b, 1));
    all = tn_let(c, "all", tn_max(c, all, tn_index(c, 1)));
    channel = for_channels(c, &b);
    total = tn_load(c, b.totals, channel);
    close_bin(c, &b, out, channel,
              sums ? tn_div(c, total, tn_cast(c, n->dtype, all))
                   : tn_select(c, tn_lt(c, seen, all), tn_max(c, tn_like(c, total, 0), total), total));
}

static double align_work(tn_ctx *c, const tn_node *n) {
    const tn_node *samples = n->in.v[SAMPLES];
    double max = 1;
    for (int64_t i = 0, count = tn_static_count(c, samples); i < count; i++)
        max = fmax(max, (double)tn_get_value(samples->dtype, tn_constant_of(samples)->data, i).i);
    return (double)tn_static_count(c, n) * max * max;
}

/* Its inputs are the images, the batch indices, the corners in pixels, and the sample counts [regions, axes]. */
static const tn_op op_align = {
    "align regions", .emit = emit_align, .work = align_work,
    .attributes = TN_ATTRIBUTES(align_attrs, TN_FIELD(align_attrs, half_pixel), TN_OPCODE_FIELD(align_attrs, combine))};

/* Opens a loop over the pixels that a bin touches along an axis. A region includes its far corner. */
static tn_expr *for_pixels(tn_ctx *c, const bin *b, int axis) {
    tn_expr *near = tn_let(c, "near", tn_round_away(c, corner(c, b, axis, false))), *ends[2];
    tn_expr *far = tn_add(c, tn_round_away(c, corner(c, b, axis, true)), tn_like(c, near, 1));
    tn_expr *span = tn_let(c, "span", bin_size(c, near, far, b->n->shape.v[axis + 2], true));
    for (int i = 0; i < 2; i++) {
        tn_expr *edge = tn_mul(c, tn_cast(c, near->dtype, tn_plus(c, b->at.v[axis], i)), span);
        edge = to_index(c, tn_add(c, near, tn_unary(c, i ? TN_CEIL : TN_FLOOR, edge)));
        ends[i] = tn_let(c, "end", tn_clamp(c, edge, tn_index(c, 0), b->n->in.v[PIXELS]->shape.v[axis + 2]));
    }
    return tn_add(c, ends[0], tn_for(c, "pixel", tn_max(c, tn_sub(c, ends[1], ends[0]), tn_index(c, 0))));
}

static void emit_max_pool(tn_ctx *c, const tn_node *n, const tn_source *in, tn_source out) {
    bin b = open_bin(c, n, in, -INFINITY);
    tn_expr *has_pixels = tn_variable(c, "has_pixels", tn_bool(c, false));
    tn_expr *row = for_pixels(c, &b, 0), *column = for_pixels(c, &b, 1);
    tn_assign(c, has_pixels, tn_bool(c, true));
    tn_expr *channel = for_channels(c, &b);
    tn_store(c, b.totals, channel, tn_max(c, pixel_at(c, &b, channel, row, column), tn_load(c, b.totals, channel)));
    tn_end_nest(c, AXES + 1);
    channel = for_channels(c, &b);
    close_bin(c, &b, out, channel, tn_select(c, has_pixels, tn_load(c, b.totals, channel), tn_number(c, n->dtype, 0)));
}

static double max_pool_work(tn_ctx *c, const tn_node *n) {
    return (double)n->shape.v[0]->value.i * (double)tn_static_count(c, n->in.v[PIXELS]);
}

/* Its inputs are the images, the batch indices, and the corners in pixels. */
static const tn_op op_max_pool = {"max pool regions", .emit = emit_max_pool, .work = max_pool_work};

/* Describes a node with the inputs that both operators share. */
static tn_node describe(tn_ctx *c, const tn_op *op, tn_node *x, tn_regions regions, double shift) {
    x = tn_as_reals(c, tn_conform(c, x, TN_EXPRS(c, NULL, NULL, NULL, NULL), "its input"), "its input");
    tn_node *corners = tn_conform(c, regions.corners, TN_EXPRS(c, NULL, tn_index(c, 2 * (int64_t)AXES)), "its regions");
    tn_expr *count = corners->shape.v[0], *given = tn_cast(c, x->dtype, tn_operand(c, 0, corners->dtype));
    corners = tn_map_node(c, TN_NODES(c, corners),
                          tn_sub(c, tn_mul(c, given, tn_like(c, given, regions.scale)), tn_like(c, given, shift)));
    tn_node *pictures =
        tn_as_bounded(c, tn_conform(c, regions.pictures, TN_EXPRS(c, count), "its batch indices"),
                      tn_plus(c, x->shape.v[0], -1), "a region's batch index is {0}, but must be from 0 to {1}");
    tn_exprs shape = TN_EXPRS(c, count, x->shape.v[1], tn_index(c, regions.rows), tn_index(c, regions.columns));
    return (tn_node){op, x->dtype, shape, TN_NODES(c, x, pictures, corners)};
}

static tn_node *count_samples(tn_ctx *c, const tn_node *align, tn_alignment how) {
    tn_exprs shape = TN_EXPRS(c, align->shape.v[0], tn_index(c, AXES));
    if (how.samples) return tn_filled(c, TN_I64, shape, (double)how.samples);
    tn_compute d = tn_begin_compute(c, shape);
    tn_node *corners = align->in.v[CORNERS];
    tn_expr *side = tn_sub(c, tn_index(c, 1), d.at.v[1]), *zero = tn_index(c, 0), *max = tn_index(c, TN_MAX_SAMPLES);
    tn_expr *bins = tn_select(c, tn_eq(c, d.at.v[1], zero), align->shape.v[2], align->shape.v[3]);
    tn_expr *span =
        bin_size(c, tn_read(c, corners, TN_EXPRS(c, d.at.v[0], side)),
                 tn_read(c, corners, TN_EXPRS(c, d.at.v[0], tn_plus(c, side, AXES))), bins, !how.half_pixel);
    tn_expr *count = tn_max(c, to_index(c, tn_unary(c, TN_CEIL, span)), zero);
    d.value = tn_check(c, tn_cast(c, TN_I64, count), tn_le(c, count, max),
                       "a region's bins are {0} pixels across, and Tenon allows {1}", count, max);
    return tn_compute_node(c, "samples", &d);
}

tn_node *tn_align_regions(tn_ctx *c, tn_node *x, tn_regions regions, tn_alignment how) {
    tn_node n = describe(c, &op_align, x, regions, how.half_pixel ? 0.5 : 0);
    TN_PUSH(c, n.in, count_samples(c, &n, how));
    align_attrs attrs = {how.half_pixel, how.keeps_largest ? TN_MAX : TN_ADD};
    n.attrs = &attrs;
    return tn_cast_node(c, x->dtype, tn_add_node(c, n));
}

tn_node *tn_max_pool_regions(tn_ctx *c, tn_node *x, tn_regions regions) {
    return tn_cast_node(c, x->dtype, tn_add_node(c, describe(c, &op_max_pool, x, regions, 0)));
}
