/* Weights that have a scale, and perhaps a zero point, for each block of elements. Rules see them as float32. */
#include <inttypes.h>

#include "import/tflite/model.h"
#include "ops/core/operands.h"

/* How many blocks there are along each axis. The last of them may be cut short. */
static tn_ints block_counts(tn_ctx *c, const tn_tflite_tensor *tensor) {
    tn_ints block = tensor->blocks->shape, counts = {0};
    for (int i = 0; i < block.len && block.len == tensor->shape.len && block.v[i] > 0; i++)
        TN_PUSH(c, counts, tn_ceil_div(tensor->shape.v[i], block.v[i]));
    if (!counts.len || counts.len != tensor->shape.len)
        tn_fail(c, TN_BAD_MODEL, "its shape is %s, so it cannot have blocks of %s; quantize the model again",
                tn_ints_text(c, tensor->shape), tn_ints_text(c, block));
    return counts;
}

/* Converters store one value for each block in row-major order, but not always in the shape of the blocks' grid. */
static tn_expr *read_per_block(tn_ctx *c, const tn_tflite_tensor *values, tn_ints counts, tn_exprs block_at,
                               const char *noun) {
    if (values->blocks || !values->data.size)
        tn_fail(c, TN_BAD_MODEL, "its %s, '%s', must be plain constants; quantize the model again", noun, values->name);
    tn_node *n = tn_tflite_constant(c, values);
    tn_exprs grid = tn_exprs_from_ints(c, counts);
    int64_t count = tn_static_count(c, n);
    if (count == 1) return tn_cast(c, TN_F32, tn_sole_constant(c, n));
    if (!tn_is_int(tn_element_count(c, grid), count))
        tn_fail(c, TN_BAD_MODEL, "it has %s blocks, but %" PRId64 " %s; quantize the model again",
                tn_ints_text(c, counts), count, noun);
    return tn_cast(c, TN_F32, tn_read(c, tn_constant(c, n->dtype, grid, tn_constant_of(n)->data), block_at));
}

tn_node *tn_tflite_dequantize_blocks(tn_ctx *c, const tn_tflite_tensor *tensor, tn_node *rows) {
    const tn_tflite_blocks *blocks = tensor->blocks;
    tn_tflite_tensor plain = *tensor;
    plain.blocks = NULL;
    tn_node *quantized = tn_tflite_constant(c, &plain);
    tn_push_context(c, "tensor '%s'", tensor->name);
    tn_ints counts = block_counts(c, tensor);
    if (!tn_is_float(tn_tflite_dtype(c, blocks->scales)))
        tn_fail(c, TN_UNSUPPORTED, "its scales, '%s', must be floats; quantize the model again", blocks->scales->name);
    tn_compute d =
        tn_begin_compute(c, rows ? tn_exprs_with(c, quantized->shape, 0, rows->shape.v[0]) : quantized->shape);
    tn_expr *row = rows ? tn_read(c, rows, TN_EXPRS(c, d.at.v[0])) : NULL, *row_count = quantized->shape.v[0];
    tn_exprs at = rows ? tn_exprs_with(c, d.at, 0, tn_from_end(c, row, row_count)) : d.at, block_at = {0};
    TN_EACH (size, blocks->shape) TN_PUSH(c, block_at, tn_floor_div(c, at.v[size_at], tn_index(c, size)));
    tn_expr *steps = tn_cast(c, TN_F32, tn_read(c, quantized, at));
    if (blocks->zero_points)
        steps = tn_sub(c, steps, read_per_block(c, blocks->zero_points, counts, block_at, "zero points"));
    d.value = tn_mul(c, steps, read_per_block(c, blocks->scales, counts, block_at, "scales"));
    tn_pop_context(c);
    if (rows) d.value = tn_check_index(c, d.value, row, row_count);
    return tn_compute_node(c, "dequantize", &d);
}
