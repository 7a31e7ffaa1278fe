/* A TensorProto in a file of its own, as in the ONNX project's test data. */
#ifndef TN_IMPORT_ONNX_TENSOR_FILE_H
#define TN_IMPORT_ONNX_TENSOR_FILE_H

#include "support/text.h"

/* The data is an aligned copy in the arena. A type of less than 8 bits takes a byte for each element. */
DLTensor tn_onnx_read_tensor_file(tn_ctx *c, tn_bytes file);

#endif
