#ifndef TN_IMPORT_ONNX_EXTERNAL_H
#define TN_IMPORT_ONNX_EXTERNAL_H

#include "import/onnx/model.h"

/* Protects each of the model's data files from being overwritten, even one that this import will not need. */
void tn_onnx_note_data_files(tn_ctx *c, const tn_onnx_model *model);

#endif
