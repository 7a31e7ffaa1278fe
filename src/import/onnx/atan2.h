/* ONNX has no atan2. PyTorch's exporters spell it as
 *     angle = Atan(y / x)
 *     Where(x < 0, Where(y > 0, angle + pi, angle - pi), angle)
 * which is NaN at the origin, and has the wrong sign where y is 0 and x is negative, or x is -0. The model was trained
 * with the real function, and a spectrum has such points in every frame. */
#ifndef TN_IMPORT_ONNX_ATAN2_H
#define TN_IMPORT_ONNX_ATAN2_H

#include "ir/graph/graph.h"

/* Gives C's atan2(y, x) if the node is the outer Where of that pattern, and otherwise the node itself. */
tn_node *tn_onnx_recognize_atan2(tn_ctx *c, tn_node *where);

#endif
