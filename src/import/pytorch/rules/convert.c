/* Copies and conversions between types. */
#include "import/pytorch/rule.h"
#include "ops/core/cast.h"

/* A float goes to a small integer type by way of a wide one, so that it wraps as in PyTorch, and does not saturate. */
static tn_node *converted(tn_ctx *c, const tn_pt_call *op, const tn_pt_operand *operand) {
    bool was_complex = operand && tn_pt_has_parts(operand->arg), is_complex = tn_pt_is_complex(op->node->results.v[0]);
    if (was_complex != is_complex || (was_complex && !operand->tensor)) {
        tn_pt_parts parts = tn_pt_parts_of(c, operand);
        return is_complex ? tn_pt_join_parts(c, parts) : parts.real;
    }
    tn_node *x = operand && operand->tensor ? operand->tensor : tn_pt_convert(c, operand, op->dtype);
    if (tn_is_float(x->dtype) && tn_is_integer(op->dtype) && tn_dtypes[op->dtype].bits < 32)
        x = tn_cast_node(c, TN_I32, x);
    return x->dtype == op->dtype ? x : tn_explicit_cast(c, op->dtype, x);
}

static tn_node *import_to(tn_ctx *c, tn_pt_call *op) {
    tn_attr_ignore(op->attrs, "other");
    op->is_copy = tn_attr_flag(c, op->attrs, "copy", false) || !tn_pt_keeps_layout(c, op->node);
    return converted(c, op, tn_pt_self(c, op));
}

static tn_node *import_copy(tn_ctx *c, tn_pt_call *op) {
    tn_node *source = converted(c, op, tn_pt_nth(op, 1));
    while (tn_rank(source) > tn_rank(op->self)) source = tn_squeeze(c, source, TN_INTS(c, 0));
    return tn_pt_expand(c, source, op->self->shape);
}

const tn_pt_rule tn_pt_convert_rules[] = {
    {"to type_as", import_to, TN_PT_VIEW},
    {"clone _to_copy prims.convert_element_type", import_to, TN_PT_REARRANGES},
    {"conj_physical", import_to, TN_PT_OF_TENSOR},
    {"copy fill", import_copy, TN_PT_REARRANGES},
    {0},
};
