/* Writes the instructions of a layer. For each tile it loads the operands, accumulates the convolution or the pool,
 * applies the ALU steps and stores the result. */
#include "targets/vta/stream.h"

#include <string.h>

#include "targets/vta/assembler.h"

typedef struct {
    int64_t first, count;
} span;

/* A rectangular part of an image whose channels are in blocks. Its rows and columns may extend into the padding. */
typedef struct {
    span blocks, y, x;
} region;

typedef struct {
    int64_t address, height, width;
} image;

/* The two halves of a double buffer, and the region that each holds. */
typedef struct {
    region held[2];
    int last_used;
} double_buffer;

typedef struct {
    const tn_vta_problem *p;
    tn_vta_tiling tiling;
    tn_vta_assembler *a;
    image input, operand, result;
    int64_t weights_address, vectors_address;
    double_buffer inputs, weights;
    /* The layout of the accumulator buffer: two tiles, then the ALU steps' vectors, then spare space for an input. */
    int64_t tile_size, vectors, spare;
    span vectors_held;
    int tiles_done;
} writer;

static int64_t volume(region b) { return b.blocks.count * b.y.count * b.x.count; }
static span clipped_span(int64_t first, int64_t size, int64_t end) { return (span){first, tn_imin(size, end - first)}; }

static tn_vta_instruction transfer_from(const writer *w, tn_vta_memory memory, int64_t sram, int64_t address) {
    return (tn_vta_instruction){memory == TN_VTA_OUT ? TN_VTA_STORE : TN_VTA_LOAD, .memory = memory, .sram = sram,
                                .dram = address / tn_vta_element_bytes(&w->p->config, memory)};
}

/* Sets one axis of a transfer to the part of a span that is inside the image, with the rest as padding. Returns the
 * start of that part. */
static int64_t clip(tn_vta_instruction *i, int axis, span wanted, int64_t size) {
    int64_t first = tn_imax(wanted.first, 0);
    i->pad_before[axis] = tn_imin(first - wanted.first, wanted.count);
    i->size[axis] = tn_imax(tn_imin(wanted.first + wanted.count, size) - first, 0);
    i->pad_after[axis] = wanted.count - i->pad_before[axis] - i->size[axis];
    return tn_imin(first, size - 1);
}

/* Loads or stores a region. A transfer has two axes and a region has three, so it takes one transfer per block, unless
 * each block's part is contiguous in DRAM. */
static void transfer_region(tn_ctx *c, writer *w, tn_vta_memory memory, int64_t sram, image in, region b) {
    tn_vta_instruction i = transfer_from(w, memory, sram, in.address);
    int64_t plane = in.height * in.width, area = b.y.count * b.x.count;
    i.dram += b.blocks.first * plane + clip(&i, 0, b.y, in.height) * in.width + clip(&i, 1, b.x, in.width);
    i.stride = in.width;
    if (i.size[0] * i.size[1] == area && (b.y.count == 1 || b.x.count == in.width)) {
        i.size[0] = b.blocks.count, i.size[1] = area, i.stride = plane;
        tn_vta_transfer(c, w->a, i);
        return;
    }
    for (int64_t block = 0; block < b.blocks.count; block++, i.sram += area, i.dram += plane)
        tn_vta_transfer(c, w->a, i);
}

/* Returns the address of the half that already holds a region, or else of the half to load it into. */
static int64_t claim_half(const writer *w, double_buffer *h, tn_vta_memory buffer, region wanted, bool *is_loaded) {
    if (memcmp(&h->held[h->last_used], &wanted, sizeof wanted) != 0) h->last_used ^= 1;
    *is_loaded = memcmp(&h->held[h->last_used], &wanted, sizeof wanted) == 0;
    h->held[h->last_used] = wanted;
    return h->last_used * tn_vta_depth(&w->p->config, buffer) / 2;
}

static int64_t load_inputs(tn_ctx *c, writer *w, region b) {
    bool is_loaded;
    int64_t sram = claim_half(w, &w->inputs, TN_VTA_INP, b, &is_loaded);
    if (!is_loaded) transfer_region(c, w, TN_VTA_INP, sram, w->input, b);
    return sram;
}

/* The weights are addressed as an image that has one row for each output block. */
static int64_t load_weights(tn_ctx *c, writer *w, span outputs, span inputs, span tap_rows) {
    const tn_vta_problem *p = w->p;
    int64_t first = (inputs.first % p->bundle_in * p->y.taps + tap_rows.first) * p->x.taps;
    region b = {{0, 1}, outputs, {first, inputs.count * tap_rows.count * p->x.taps}};
    bool is_loaded;
    int64_t sram = claim_half(w, &w->weights, TN_VTA_WGT, b, &is_loaded);
    image all = {w->weights_address, p->out_blocks, p->bundle_in * p->y.taps * p->x.taps};
    if (!is_loaded) transfer_region(c, w, TN_VTA_WGT, sram, all, b);
    return sram;
}

static void loop_once(tn_ctx *c, writer *w, tn_vta_instruction i, int64_t dst, int64_t src) {
    tn_vta_loop(c, w->a, i, (tn_vta_uops){&(tn_vta_uop){{dst, src}}, 1});
}

static tn_vta_instruction single_loop(tn_vta_opcode opcode, int64_t count) {
    return (tn_vta_instruction){opcode, .iterations = {1, count}, .factors[TN_VTA_DST] = {0, 1}};
}

static void apply_immediate(tn_ctx *c, writer *w, tn_vta_alu_opcode opcode, span sums, int64_t value) {
    tn_vta_instruction i = single_loop(TN_VTA_ALU, sums.count);
    i.alu_opcode = opcode, i.uses_immediate = true, i.immediate = value;
    loop_once(c, w, i, sums.first, 0);
}

static void reset(tn_ctx *c, writer *w, span sums) {
    tn_vta_instruction i = single_loop(TN_VTA_GEMM, sums.count);
    i.resets = true;
    loop_once(c, w, i, sums.first, 0);
}

/* Returns the input region that a tile reads from these blocks, through these rows of the window. */
static region window_of(const tn_vta_problem *p, region tile, span blocks, span tap_rows) {
    int64_t top = tile.y.first * p->y.stride + tap_rows.first * p->y.dilation - p->y.pad;
    return (region){blocks,
                    {top, tn_vta_input_extent(p->y, tile.y.count, tap_rows.count)},
                    {tile.x.first * p->x.stride - p->x.pad, tn_vta_input_extent(p->x, tile.x.count, p->x.taps)}};
}

/* Emits one pass of a convolution or a pool. The instruction's two loops run over the tile's pixels, and its micro-ops
 * over the input blocks, taps and output blocks. The output blocks are innermost, so that consecutive micro-ops update
 * different accumulators. `at` holds the base addresses of the three operands. */
static void emit_window_pass(tn_ctx *c, writer *w, region tile, region window, int64_t tap_rows, tn_vta_uop at) {
    const tn_vta_problem *p = w->p;
    int64_t area = window.y.count * window.x.count, taps = tap_rows * p->x.taps;
    int64_t terms = p->is_pool ? taps : window.blocks.count * taps;
    tn_vta_uops uops = {0};
    for (int64_t term = 0; term < terms; term++)
        for (int64_t block = 0; block < tile.blocks.count; block++) {
            int64_t y = term % taps / p->x.taps * p->y.dilation, x = term % p->x.taps * p->x.dilation;
            tn_vta_uop uop = at;
            uop.index[TN_VTA_DST] += block * tile.y.count * tile.x.count;
            uop.index[TN_VTA_SRC] += (p->is_pool ? block : term / taps) * area + y * window.x.count + x;
            uop.index[TN_VTA_WEIGHT] += p->is_pool ? 0 : block * terms + term;
            TN_PUSH(c, uops, uop);
        }
    tn_vta_instruction i = {p->is_pool ? TN_VTA_ALU : TN_VTA_GEMM, .iterations = {tile.y.count, tile.x.count},
                            .factors = {{tile.x.count, 1}, {p->y.stride * window.x.count, p->x.stride}},
                            .alu_opcode = p->layer->combine};
    tn_vta_loop(c, w->a, i, uops);
}

static void convolve(tn_ctx *c, writer *w, region tile, span sums) {
    const tn_vta_problem *p = w->p;
    int64_t first = tile.blocks.first / p->bundle_out * p->bundle_in, end = tn_imin(first + p->bundle_in, p->in_blocks);
    reset(c, w, sums);
    for (int64_t block = first; block < end; block += w->tiling.in_blocks)
        for (int64_t row = 0; row < p->y.taps; row += w->tiling.tap_rows) {
            span blocks = clipped_span(block, w->tiling.in_blocks, end),
                 rows = clipped_span(row, w->tiling.tap_rows, p->y.taps);
            region window = window_of(p, tile, blocks, rows);
            int64_t inputs = load_inputs(c, w, window), weights = load_weights(c, w, tile.blocks, blocks, rows);
            emit_window_pass(c, w, tile, window, rows.count, (tn_vta_uop){{sums.first, inputs, weights}});
        }
}

static void pool(tn_ctx *c, writer *w, region tile, span sums) {
    const tn_vta_problem *p = w->p;
    reset(c, w, sums);
    if (p->layer->start) apply_immediate(c, w, TN_VTA_ADD, sums, p->layer->start);
    for (int64_t row = 0; row < p->y.taps; row += w->tiling.tap_rows) {
        span rows = clipped_span(row, w->tiling.tap_rows, p->y.taps);
        region window = window_of(p, tile, tile.blocks, rows);
        transfer_region(c, w, TN_VTA_ACC8, w->spare, w->input, window);
        emit_window_pass(c, w, tile, window, rows.count, (tn_vta_uop){{sums.first, w->spare}});
    }
}

static void load_vectors(tn_ctx *c, writer *w, span blocks) {
    if (!w->p->vector_steps || memcmp(&w->vectors_held, &blocks, sizeof blocks) == 0) return;
    image all = {w->vectors_address, w->p->vector_steps, w->p->out_blocks};
    transfer_region(c, w, TN_VTA_ACC, w->vectors, all, (region){{0, 1}, {0, all.height}, blocks});
    w->vectors_held = blocks;
}

static void apply_operand(tn_ctx *c, writer *w, tn_vta_step step, region tile, span sums) {
    transfer_region(c, w, TN_VTA_ACC8, w->spare, w->operand, tile);
    if (step.values.v[0] != 1) apply_immediate(c, w, TN_VTA_MUL, (span){w->spare, sums.count}, step.values.v[0]);
    tn_vta_instruction i = single_loop(TN_VTA_ALU, sums.count);
    i.alu_opcode = step.opcode, i.factors[TN_VTA_SRC][1] = 1;
    loop_once(c, w, i, sums.first, w->spare);
}

static void apply_steps(tn_ctx *c, writer *w, region tile, span sums) {
    int64_t pixels = tile.y.count * tile.x.count, vector = w->vectors;
    load_vectors(c, w, tile.blocks);
    TN_EACH (step, w->p->layer->steps) {
        if (step.is_a_factor) {
            apply_operand(c, w, step, tile, sums);
        } else if (tn_vta_is_immediate(step)) {
            apply_immediate(c, w, step.opcode, sums, step.values.v[0]);
        } else {
            tn_vta_instruction i = {TN_VTA_ALU, .iterations = {tile.blocks.count, pixels},
                                    .factors = {{pixels, 1}, {1, 0}}, .alu_opcode = step.opcode};
            loop_once(c, w, i, sums.first, vector);
            vector += tile.blocks.count;
        }
    }
}

/* A STORE writes only the lowest byte of each accumulator, so a wider result is stored one byte plane at a time. */
static void store(tn_ctx *c, writer *w, region tile, span sums) {
    for (int64_t byte = 0; byte < w->p->result_bytes; byte++, tile.blocks.first += w->p->out_blocks) {
        if (byte) apply_immediate(c, w, TN_VTA_SHR, sums, 8);
        transfer_region(c, w, TN_VTA_OUT, sums.first, w->result, tile);
    }
}

static void write_tile(tn_ctx *c, writer *w, region tile) {
    span sums = {w->tiles_done++ % 2 * w->tile_size, volume(tile)};
    if (w->p->layer->weights) convolve(c, w, tile, sums);
    else if (w->p->is_pool) pool(c, w, tile, sums);
    else transfer_region(c, w, TN_VTA_ACC8, sums.first, w->input, tile);
    apply_steps(c, w, tile, sums);
    store(c, w, tile, sums);
}

static void write_bundle(tn_ctx *c, writer *w, span blocks) {
    const tn_vta_problem *p = w->p;
    const tn_vta_tiling *t = &w->tiling;
    int64_t tiles_per_row = tn_ceil_div(p->x.out, t->columns),
            pixel_tiles = tiles_per_row * tn_ceil_div(p->y.out, t->rows);
    int64_t channel_tiles = tn_ceil_div(blocks.count, t->blocks);
    for (int64_t i = 0; i < channel_tiles * pixel_tiles; i++) {
        int64_t depth = t->is_weight_stationary ? i / pixel_tiles : i % channel_tiles,
                place = t->is_weight_stationary ? i % pixel_tiles : i / channel_tiles;
        write_tile(c, w,
                   (region){clipped_span(blocks.first + depth * t->blocks, t->blocks, blocks.first + blocks.count),
                            clipped_span(place / tiles_per_row * t->rows, t->rows, p->y.out),
                            clipped_span(place % tiles_per_row * t->columns, t->columns, p->x.out)});
    }
}

static image add_image(const tn_vta_problem *p, tn_vta_dram *dram, int64_t blocks, int64_t height, int64_t width) {
    int64_t bytes = blocks * height * width * tn_vta_element_bytes(&p->config, TN_VTA_INP);
    return (image){tn_vta_add_region(dram, NULL, bytes), height, width};
}

tn_vta_dram tn_vta_write_stream(tn_ctx *c, const tn_vta_problem *p, tn_vta_tiling tiling) {
    writer w = {p, tiling, .tile_size = tiling.blocks * tiling.rows * tiling.columns};
    w.vectors = 2 * w.tile_size;
    w.spare = w.vectors + p->vector_steps * tiling.blocks;

    tn_vta_dram dram = {0};
    w.input = add_image(p, &dram, p->in_blocks, p->y.in, p->x.in);
    if (p->has_operand) w.operand = add_image(p, &dram, p->out_blocks, p->y.out, p->x.out);
    w.result = add_image(p, &dram, p->result_bytes * p->out_blocks, p->y.out, p->x.out);
    int64_t vectors_at;
    tn_bytes constants = tn_vta_pack_constants(c, p, &vectors_at);
    w.weights_address = tn_vta_add_region(&dram, (void *)constants.data, (int64_t)constants.size);
    w.vectors_address = w.weights_address + vectors_at;

    w.a = tn_vta_begin_stream(c, &p->config, tn_vta_dram_end(&dram));
    for (int64_t first = 0; first < p->out_blocks; first += p->bundle_out)
        write_bundle(c, &w, clipped_span(first, p->bundle_out, p->out_blocks));
    tn_bytes code = tn_vta_end_stream(c, w.a);
    tn_vta_add_region(&dram, w.a->uops.chars, (int64_t)w.a->uops.len);
    tn_vta_add_region(&dram, (void *)code.data, (int64_t)code.size);
    return dram;
}
