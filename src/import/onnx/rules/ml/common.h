/* What the rules of the ai.onnx.ml domain share. Its specification is brief, so they follow ONNX Runtime, which is what
 * the converters of scikit-learn, XGBoost and LightGBM write for. A node's opset is that of this domain. */
#ifndef TN_IMPORT_ONNX_RULES_ML_COMMON_H
#define TN_IMPORT_ONNX_RULES_ML_COMMON_H

#include "import/onnx/rule.h"

#define TN_ML "ai.onnx.ml."
enum { TN_ML_NOW = TN_ONNX_NEWEST_ML_OPSET };

/* ---- Operands */

/* The input as a matrix with a row for each sample. A list is one sample. */
tn_node *tn_ml_samples(tn_ctx *c, tn_node *x, tn_dtype dtype);
/* A constant of the given shape. The number of values must match it. */
tn_node *tn_ml_constant(tn_ctx *c, tn_dtype dtype, tn_floats values, tn_ints shape);
/* The numbers in a tensor attribute. */
tn_floats tn_ml_tensor_values(tn_ctx *c, const tn_node *tensor);
/* Fails unless an attribute has so many values. */
void tn_ml_check_length(tn_ctx *c, const char *name, int length, int64_t wanted);
/* A float32 attribute that has `count` values. */
tn_node *tn_ml_list(tn_ctx *c, tn_onnx_call *op, const char *name, int64_t count);
/* A float32 attribute that has `rows` rows, each with a value for every feature of the samples. */
tn_node *tn_ml_matrix(tn_ctx *c, tn_onnx_call *op, const char *name, int64_t rows, const tn_node *samples);

/* ---- Scores, which are [rows, columns] */

/* In the order of TreeEnsemble's numbers for them. */
typedef enum { TN_ML_NONE, TN_ML_SOFTMAX, TN_ML_LOGISTIC, TN_ML_SOFTMAX_ZERO, TN_ML_PROBIT } tn_ml_transform;

tn_ml_transform tn_ml_read_transform(tn_ctx *c, tn_onnx_call *op);
tn_node *tn_ml_transformed(tn_ctx *c, tn_node *scores, tn_ml_transform transform);
/* Computes both classes' transformed scores from the second class's score. The first is 1 - score if that is a
 * probability, and otherwise -score. */
tn_node *tn_ml_binary_scores(tn_ctx *c, tn_node *score, bool is_probability, tn_ml_transform transform);

/* ---- Classes */

typedef struct {
    int count;
    tn_ints labels; /* empty if they are strings */
} tn_ml_classes;

/* From `classlabels_strings`, or the attribute with the given name. */
tn_ml_classes tn_ml_read_classes(tn_ctx *c, tn_onnx_call *op, const char *integers);
/* Each row's winner, as [rows, 1]: its largest column, or the second class if its one score is above the threshold. */
tn_node *tn_ml_top_class(tn_ctx *c, tn_node *scores);
tn_node *tn_ml_binary_class(tn_ctx *c, tn_node *score, double threshold);
/* Sets a classifier's scores, and gives its labels. */
tn_node *tn_ml_classified(tn_ctx *c, tn_onnx_call *op, tn_ml_classes classes, tn_node *winners, tn_node *scores);

#endif
