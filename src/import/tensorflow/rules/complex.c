/* Casts, complex numbers and Fourier transforms: enough for the spectra that audio models start with. */
#include "import/tensorflow/rule.h"
#include "ops/core/cast.h"
#include "ops/core/formulas.h"
#include "ops/math/fourier.h"

enum { TYPE_COMPLEX64 = 8, TYPE_COMPLEX128 = 18 };
enum { REAL, IMAGINARY };

static tn_node *give_complex(tn_ctx *c, tn_tf_call *op, tn_node *pairs) {
    return tn_tf_give_value(c, op, (tn_tf_value){TN_TF_IS_COMPLEX, pairs});
}

static tn_node *paired(tn_ctx *c, tn_node *real, tn_node *imaginary) {
    tn_exprs shape = tn_broadcast_shapes(c, real->shape, imaginary->shape);
    return tn_stack(c, TN_NODES(c, tn_broadcast(c, real, shape), tn_broadcast(c, imaginary, shape)), shape.len);
}

static tn_node *pairs_of(tn_ctx *c, const tn_tf_call *op) {
    if (op->values.v[0].kind != TN_TF_IS_COMPLEX) tn_fail(c, TN_BAD_MODEL, "its input must be complex");
    return op->values.v[0].tensor;
}

static tn_node *part_of(tn_ctx *c, const tn_tf_call *op, int part) {
    tn_node *pairs = pairs_of(c, op);
    return tn_slice_at(c, pairs, tn_rank(pairs) - 1, tn_index(c, part));
}

static tn_node *import_cast(tn_ctx *c, tn_tf_call *op) {
    int64_t type = tn_attr_required(c, op->attrs, "DstT", TN_ATTR_TYPE)->integer;
    bool from_complex = op->values.v[0].kind == TN_TF_IS_COMPLEX;
    bool to_complex = type == TYPE_COMPLEX64 || type == TYPE_COMPLEX128;
    tn_dtype dtype = !to_complex ? tn_tf_dtype(c, type) : type == TYPE_COMPLEX64 ? TN_F32 : TN_F64;
    tn_node *x = from_complex ? part_of(c, op, REAL) : tn_tf_tensor_of(c, op->values.v[0], "its input");
    bool narrows = tn_is_float(dtype) && tn_dtypes[dtype].mantissa_bits < tn_dtypes[x->dtype].mantissa_bits;
    if (tn_attr_flag(c, op->attrs, "Truncate", false) && narrows)
        tn_fail(c, TN_UNSUPPORTED, "its attribute 'Truncate' is not supported; export it with rounding");
    if (!to_complex) return tn_explicit_cast(c, dtype, x);
    tn_node *imaginary = from_complex ? part_of(c, op, IMAGINARY) : tn_scalar(c, x->dtype, 0);
    return give_complex(c, op, tn_cast_node(c, dtype, paired(c, x, imaginary)));
}

static tn_node *import_complex(tn_ctx *c, tn_tf_call *op) {
    return give_complex(c, op, paired(c, tn_floating(c, op->in.v[0], "its input"), op->in.v[1]));
}

static tn_node *import_part(tn_ctx *c, tn_tf_call *op) { return part_of(c, op, op->variant); }

static tn_node *import_conjugate(tn_ctx *c, tn_tf_call *op) {
    return give_complex(c, op, paired(c, part_of(c, op, REAL), tn_map1(c, TN_NEG, part_of(c, op, IMAGINARY))));
}

static tn_node *import_magnitude(tn_ctx *c, tn_tf_call *op) {
    tn_nodes parts = TN_NODES(c, part_of(c, op, REAL), part_of(c, op, IMAGINARY));
    tn_dtype dtype = parts.v[0]->dtype;
    return tn_map_node(c, parts, tn_hypot(c, tn_operand(c, 0, dtype), tn_operand(c, 1, dtype)));
}

/* A variant is these flags, and twice the number of axes. */
enum { INVERSE = 1, ONE_AXIS = 2, TWO_AXES = 4 };

static tn_node *transform_axes(tn_ctx *c, tn_node *pairs, int first, tn_exprs lengths, bool inverse) {
    TN_EACH (length, lengths) pairs = tn_fourier(c, pairs, first + length_at, length, (tn_transform){inverse});
    return pairs;
}

static tn_node *import_transform(tn_ctx *c, tn_tf_call *op) {
    tn_node *pairs = pairs_of(c, op);
    int axes = op->variant / 2, first = tn_rank(pairs) - 1 - axes;
    if (first < 0) tn_fail(c, TN_BAD_MODEL, "its input has too few axes");
    tn_exprs lengths = tn_exprs_slice(c, pairs->shape, first, first + axes);
    return give_complex(c, op, transform_axes(c, pairs, first, lengths, op->variant & INVERSE));
}

static tn_node *import_real_transform(tn_ctx *c, tn_tf_call *op) {
    bool inverse = op->variant & INVERSE;
    tn_node *x = inverse ? pairs_of(c, op) : tn_tf_tensor_of(c, op->values.v[0], "its input");
    if (!inverse) x = tn_unsqueeze(c, x, TN_INTS(c, tn_rank(x)));
    tn_exprs lengths = tn_sizes_of(c, tn_tf_tensor_of(c, op->values.v[1], "its length"), "its length");
    int axes = op->variant / 2, last = tn_rank(x) - 2, first = last + 1 - axes;
    if (first < 0 || lengths.len != axes) tn_fail(c, TN_BAD_MODEL, "it needs %d axes, and a length for each", axes);
    tn_exprs outer = tn_exprs_slice(c, lengths, 0, axes - 1);
    if (inverse) x = transform_axes(c, x, first, outer, true);
    x = tn_fourier(c, x, last, lengths.v[axes - 1], (tn_transform){inverse, .one_sided = true});
    if (inverse) return tn_squeeze(c, x, TN_INTS(c, last + 1));
    return give_complex(c, op, transform_axes(c, x, first, outer, false));
}

const tn_tf_rule tn_tf_complex_rules[] = {
    {"Cast", 1, 1, import_cast, .takes_any = true},
    {"Complex", 2, 2, import_complex},
    {"ComplexAbs", 1, 1, import_magnitude, .takes_any = true},
    {"Conj", 1, 1, import_conjugate, .takes_any = true},
    {"FFT", 1, 1, import_transform, ONE_AXIS, .takes_any = true},
    {"FFT2D", 1, 1, import_transform, TWO_AXES, .takes_any = true},
    {"IFFT", 1, 1, import_transform, ONE_AXIS | INVERSE, .takes_any = true},
    {"IFFT2D", 1, 1, import_transform, TWO_AXES | INVERSE, .takes_any = true},
    {"IRFFT", 2, 2, import_real_transform, ONE_AXIS | INVERSE, .takes_any = true},
    {"IRFFT2D", 2, 2, import_real_transform, TWO_AXES | INVERSE, .takes_any = true},
    {"Imag", 1, 1, import_part, IMAGINARY, .takes_any = true},
    {"RFFT", 2, 2, import_real_transform, ONE_AXIS, .takes_any = true},
    {"RFFT2D", 2, 2, import_real_transform, TWO_AXES, .takes_any = true},
    {"Real", 1, 1, import_part, REAL, .takes_any = true},
    {0},
};
