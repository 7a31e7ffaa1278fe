/* Where control flow meets, after an If or at the start of a loop's body, a value must arrive as the same tensors by
 * every path. A signature says which tensors those are, and is widened until it covers all the values that arrive. */
#ifndef TN_IMPORT_ONNX_SIGNATURE_H
#define TN_IMPORT_ONNX_SIGNATURE_H

#include "import/onnx/value.h"

typedef struct {
    /* A symbol that was made before the bodies were built. A size that uses a later symbol belongs to a body, and is
     * not kept. */
    const tn_expr *marker;
    TN_LIST(struct tn_onnx_type) types; /* with more than one, the value is a variant */
} tn_onnx_signature;

/* Makes the signature cover a value. Returns true if values that were already packed or unpacked with it must be
 * redone. */
bool tn_onnx_widen_signature(tn_ctx *c, tn_onnx_signature *signature, tn_onnx_value value);
/* Appends the tensors that stand for a value, which the signature must cover. */
void tn_onnx_pack(tn_ctx *c, const tn_onnx_signature *signature, tn_onnx_value value, tn_nodes *tensors);
/* The reverse of tn_onnx_pack. It moves *next past the tensors that it takes. */
tn_onnx_value tn_onnx_unpack(tn_ctx *c, const tn_onnx_signature *signature, tn_node ***next);

#endif
