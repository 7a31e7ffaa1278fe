/* The Fourier transform, and what audio models do with its complex result. */
#include "import/tflite/rule.h"
#include "ops/core/formulas.h"
#include "ops/math/fourier.h"

enum { PART_BITS = 32 };

static tn_expr *placed(tn_ctx *c, tn_expr *part, int nth) {
    tn_expr *bits = tn_cast(c, TN_U64, tn_bitcast(c, TN_U32, part));
    return tn_binary(c, TN_SHIFT_LEFT, bits, tn_int(c, TN_U64, nth * PART_BITS));
}

tn_expr *tn_tflite_complex(tn_ctx *c, tn_expr *real, tn_expr *imaginary) {
    return tn_or(c, placed(c, real, 0), placed(c, imaginary, 1));
}

tn_expr *tn_tflite_complex_part(tn_ctx *c, tn_expr *number, int nth) {
    tn_expr *bits = tn_binary(c, TN_SHIFT_RIGHT, number, tn_int(c, TN_U64, nth * PART_BITS));
    return tn_bitcast(c, TN_F32, tn_cast(c, TN_U32, bits));
}

static tn_node *import_rfft2d(tn_ctx *c, tn_tflite_call *op) {
    tn_require_axes(c, op->in.v[0], 2, "its input");
    int parts = tn_rank(op->in.v[0]);
    tn_exprs lengths =
        tn_sizes_of(c, tn_conform(c, op->in.v[1], TN_EXPRS(c, tn_index(c, 2)), "its lengths"), "a length");
    tn_node *y = tn_unsqueeze(c, tn_cast_node(c, TN_F32, op->in.v[0]), TN_INTS(c, parts));
    y = tn_fourier(c, y, parts - 1, lengths.v[1], (tn_transform){.one_sided = true});
    bool is_one_row = tn_is_int(lengths.v[0], 1) && tn_is_int(y->shape.v[parts - 2], 1);
    if (!is_one_row) y = tn_fourier(c, y, parts - 2, lengths.v[0], (tn_transform){0});
    tn_nodes in = TN_NODES(c, tn_slice_at(c, y, parts, tn_index(c, 0)), tn_slice_at(c, y, parts, tn_index(c, 1)));
    return tn_map_node(c, in, tn_tflite_complex(c, tn_operand(c, 0, TN_F32), tn_operand(c, 1, TN_F32)));
}

enum { REAL, IMAGINARY, MAGNITUDE };

static tn_node *import_part(tn_ctx *c, tn_tflite_call *op) {
    if (op->declared.v[0]->type != TN_TFLITE_COMPLEX64) tn_fail(c, TN_BAD_MODEL, "its input must be complex64");
    tn_expr *number = tn_operand(c, 0, TN_U64);
    if (op->variant != MAGNITUDE) return tn_map_node(c, op->in, tn_tflite_complex_part(c, number, op->variant));
    tn_expr *real = tn_tflite_complex_part(c, number, REAL), *imaginary = tn_tflite_complex_part(c, number, IMAGINARY);
    return tn_map_node(c, op->in, tn_hypot(c, real, imaginary));
}

const tn_tflite_rule tn_tflite_signal_rules[] = {
    {"COMPLEX_ABS", 1, 1, 1, import_part, TN_TFLITE_COMPLEX, MAGNITUDE},
    {"IMAG", 1, 1, 1, import_part, TN_TFLITE_COMPLEX, IMAGINARY},
    {"REAL", 1, 1, 1, import_part, TN_TFLITE_COMPLEX, REAL},
    {"RFFT2D", 2, 2, 1, import_rfft2d},
    {0},
};
