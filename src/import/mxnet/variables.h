/* A symbol file does not say which variables are inputs, nor what shapes they have. This works out what it can. */
#ifndef TN_IMPORT_MXNET_VARIABLES_H
#define TN_IMPORT_MXNET_VARIABLES_H

#include "import/common/value_info.h"
#include "import/mxnet/model.h"

typedef struct {
    const tn_mx_array *array; /* its value in the weights file, or NULL */
    bool is_weight;           /* it has such a value, or should have */
    tn_value_info port;       /* of an input, as far as its readers tell */
} tn_mx_variable;

/* By node. */
tn_mx_variable *tn_mx_study_variables(tn_ctx *c, const tn_mx_graph *graph, const tn_mx_params *params);

#endif
