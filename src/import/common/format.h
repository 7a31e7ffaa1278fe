/* What each importer provides. import.c lists them. */
#ifndef TN_IMPORT_COMMON_FORMAT_H
#define TN_IMPORT_COMMON_FORMAT_H

#include "import/common/rules.h"
#include "import/import.h"

typedef struct tn_format {
    const char *name;
    /* Also true of a file that is cut short or damaged after its start, so that `parse` can say so. */
    bool (*recognises)(tn_bytes bytes);
    void *(*parse)(tn_ctx *c, const tn_model_file *file);
    tn_model_report (*describe)(tn_ctx *c, tn_model_file *file);
    tn_graph *(*import)(tn_ctx *c, tn_model_file *file, const tn_import_request *request);
    const tn_rule_set *rules;
    /* Whether two different names are one tensor's. NULL if a tensor has only one name. */
    bool (*is_same_tensor)(tn_ctx *c, const tn_model_file *file, const char *a, const char *b);
    /* Whether a tensor is a variable, whose value as an output is not the one that it has as an input. May be NULL. */
    bool (*is_variable)(const tn_model_file *file, const char *name);
    /* These are NULL unless a file may have several graphs to run. One is chosen at most once, right after `parse`. */
    tn_strings (*list_signatures)(tn_ctx *c, const tn_model_file *file);
    void (*choose_signature)(tn_ctx *c, tn_model_file *file, const char *name);
} tn_format_info;

extern const tn_format_info tn_onnx_format, tn_tflite_format, tn_tensorflow_format, tn_mxnet_format, tn_pytorch_format,
    tn_te_format;
/* The formats in the order that they are tried, followed by NULL. */
extern const tn_format_info *const tn_formats[];

#endif
