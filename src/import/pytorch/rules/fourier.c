/* Fourier transforms. While they work, a signal has a last axis for its one or two parts. */
#include "ops/math/fourier.h"

#include "import/pytorch/rule.h"
#include "ops/core/cast.h"

enum { INVERSE = 1, REAL = 2, ONE_AXIS = 4, TWO_AXES = 8 };
/* What the sums are divided by, as the operators of core ATen number it. */
typedef enum { BY_NOTHING, BY_ROOT, BY_LENGTH } scaling;

static tn_node *signal_of(tn_ctx *c, tn_pt_call *op) {
    if (tn_pt_is_complex(op->node->args.v[0].value)) return tn_reinterpret(c, TN_F32, op->self);
    return tn_unsqueeze(c, tn_cast_node(c, TN_F32, op->self), TN_INTS(c, tn_rank(op->self)));
}

static tn_node *along(tn_ctx *c, tn_node *x, int axis, tn_expr *length, tn_transform how, scaling by) {
    length = tn_valid_dim(c, length, "its length is {0}");
    if (how.inverse && tn_is_int(x->shape.v[tn_rank(x) - 1], 1)) {
        tn_exprs none = tn_exprs_from_ints(c, tn_ints_filled(c, tn_rank(x), 0));
        x = tn_pad(c, x, none, tn_exprs_with(c, none, none.len - 1, tn_index(c, 1)), tn_scalar(c, TN_F32, 0));
    }
    x = tn_fourier(c, x, axis, length, how);
    /* tn_fourier's inverse has divided by the length already. */
    double power = how.inverse - 0.5 * by;
    tn_expr *factor = tn_binary(c, TN_POW, tn_cast(c, TN_F64, length), tn_number(c, TN_F64, power));
    return power == 0 ? x : tn_map2(c, TN_MUL, x, tn_scalar_of(c, TN_F32, factor));
}

/* A real signal has only half a spectrum along the last of the axes, so that is transformed nearest to the real side.
 */
static tn_node *transformed(tn_ctx *c, tn_pt_call *op, tn_ints axes, tn_exprs lengths, int kind, scaling by) {
    tn_node *x = signal_of(c, op);
    for (int i = 0; i < axes.len; i++) {
        int nth = kind & INVERSE ? i : axes.len - 1 - i, axis = (int)axes.v[nth];
        tn_transform how = {kind & INVERSE, (kind & REAL) && nth == axes.len - 1};
        tn_expr *own =
            how.inverse && how.one_sided ? tn_plus(c, tn_times(c, x->shape.v[axis], 2), -2) : x->shape.v[axis];
        tn_expr *given = nth - axes.len + lengths.len >= 0 ? lengths.v[nth - axes.len + lengths.len] : NULL;
        x = along(c, x, axis, given && !tn_is_int(given, -1) ? given : own, how, by);
    }
    bool is_real = tn_is_int(x->shape.v[tn_rank(x) - 1], 1);
    if (!is_real) return tn_reinterpret(c, TN_U64, x);
    x = tn_squeeze(c, x, TN_INTS(c, tn_rank(x) - 1));
    return op->dtype == TN_U64 ? tn_pt_join_parts(c, (tn_pt_parts){x, tn_scalar(c, TN_F32, 0)}) : x;
}

static tn_node *import_core(tn_ctx *c, tn_pt_call *op) {
    int kind = op->variant | (tn_attr_flag(c, op->attrs, "forward", true) ? 0 : INVERSE);
    if (tn_attr_flag(c, op->attrs, "onesided", false)) kind |= REAL;
    tn_ints axes = tn_axes(c, tn_attr_ints(c, op->attrs, "dim"), tn_rank(op->self));
    return transformed(c, op, axes, tn_pt_indices(c, op, "last_dim_size"), kind,
                       (scaling)tn_attr_int_in(c, op->attrs, "normalization", BY_NOTHING, BY_NOTHING, BY_LENGTH));
}

static tn_node *import_fft(tn_ctx *c, tn_pt_call *op) {
    tn_exprs lengths = tn_pt_indices(c, op, tn_pt_either(c, op, "n s"));
    int count = op->variant & ONE_AXIS ? 1 : op->variant & TWO_AXES ? 2 : lengths.len ?: tn_rank(op->self);
    tn_ints axes = tn_attr_has(op->attrs, "dim") ? tn_attr_ints(c, op->attrs, "dim") : tn_ints_range(c, -count, 0);
    int norm = tn_attr_choice(c, op->attrs, "norm", "backward ortho forward");
    return transformed(c, op, tn_axes(c, axes, tn_rank(op->self)), lengths, op->variant,
                       (scaling)(op->variant & INVERSE ? BY_LENGTH - norm : norm));
}

/* torch.stft has padded the signal before it calls this. */
static tn_node *import_stft(tn_ctx *c, tn_pt_call *op) {
    tn_attr_ignore(op->attrs, "return_complex");
    bool is_real = !tn_pt_is_complex(op->node->args.v[0].value);
    tn_node *x = tn_pt_with_a_batch(c, signal_of(c, op), 1);
    tn_expr *length = tn_valid_dim(c, tn_pt_index(c, op, "n_fft", NULL), "its n_fft is {0}");
    tn_expr *width = tn_valid_dim(c, tn_pt_index(c, op, "win_length", length), "its win_length is {0}");
    const tn_pt_operand *given = tn_pt_find(c, op, "window");
    if (given && tn_pt_is_complex(given->arg->value))
        tn_fail(c, TN_UNSUPPORTED, "its window is complex; use a real one");
    tn_node *window = tn_pt_expand(c, tn_pt_as_or(c, op, "window", TN_F32, 1), TN_EXPRS(c, width));
    tn_expr *hop = tn_pt_index(c, op, "hop_length", tn_floor_div(c, length, tn_index(c, 4)));
    x = tn_frames(c, x, length, hop, tn_center_in(c, window, TN_EXPRS(c, length)));
    x = along(c, x, 2, length, (tn_transform){false, tn_attr_flag(c, op->attrs, "onesided", is_real)},
              tn_attr_flag(c, op->attrs, "normalized", false) ? BY_ROOT : BY_NOTHING);
    x = tn_move_axis(c, x, 2, 1);
    return op->dtype == TN_U64 ? tn_reinterpret(c, TN_U64, x) : x;
}

const tn_pt_rule tn_pt_fourier_rules[] = {
    {"_fft_c2c _fft_r2c", import_core, TN_PT_REARRANGES},
    {"_fft_c2r", import_core, TN_PT_REARRANGES, INVERSE | REAL},
    {"fft_fft", import_fft, TN_PT_REARRANGES, ONE_AXIS},
    {"fft_ifft", import_fft, TN_PT_REARRANGES, ONE_AXIS | INVERSE},
    {"fft_rfft", import_fft, TN_PT_REARRANGES, ONE_AXIS | REAL},
    {"fft_irfft", import_fft, TN_PT_REARRANGES, ONE_AXIS | REAL | INVERSE},
    {"fft_fft2", import_fft, TN_PT_REARRANGES, TWO_AXES},
    {"fft_ifft2", import_fft, TN_PT_REARRANGES, TWO_AXES | INVERSE},
    {"fft_rfft2", import_fft, TN_PT_REARRANGES, TWO_AXES | REAL},
    {"fft_irfft2", import_fft, TN_PT_REARRANGES, TWO_AXES | REAL | INVERSE},
    {"fft_fftn", import_fft, TN_PT_REARRANGES},
    {"fft_ifftn", import_fft, TN_PT_REARRANGES, INVERSE},
    {"fft_rfftn", import_fft, TN_PT_REARRANGES, REAL},
    {"fft_irfftn", import_fft, TN_PT_REARRANGES, REAL | INVERSE},
    {"stft", import_stft, TN_PT_REARRANGES},
    {0},
};
