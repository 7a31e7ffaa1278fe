/* Reading the two ways in which the ai.onnx.ml domain lists decision trees. */
#ifndef TN_IMPORT_ONNX_RULES_ML_TREES_H
#define TN_IMPORT_ONNX_RULES_ML_TREES_H

#include "import/onnx/rules/ml/common.h"
#include "ops/ml/forest.h"

typedef struct {
    tn_forest forest;
    tn_dtype real; /* float64 if the input or any of the attributes is, and otherwise float32 */
    tn_floats base_values;
} tn_ml_ensemble;

/* Reads the form of TreeEnsembleRegressor and TreeEnsembleClassifier, in which a node has the id of its tree and one of
 * its own. The names of the votes' attributes start with `prefix`. */
tn_ml_ensemble tn_ml_read_trees_by_id(tn_ctx *c, tn_onnx_call *op, const char *prefix, int targets);
/* Reads the form of TreeEnsemble, in which branches and leaves are in separate lists, and are known by their
 * positions. */
tn_ml_ensemble tn_ml_read_trees_by_position(tn_ctx *c, tn_onnx_call *op, int targets);

#endif
