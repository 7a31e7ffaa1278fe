/* Ensembles of decision trees. */
#include "import/onnx/rules/ml/trees.h"

/* In the order of TreeEnsemble's numbers for them. */
typedef enum { AVERAGE, SUM, MIN, MAX } aggregate;

static tn_node *ensemble_scores(tn_ctx *c, const tn_onnx_call *op, tn_ml_ensemble e, aggregate how) {
    e.forest.combine = how == MIN ? TN_MIN : how == MAX ? TN_MAX : TN_ADD;
    tn_node *scores = tn_evaluate_forest(c, tn_ml_samples(c, op->in.v[0], e.real), &e.forest);
    if (how == AVERAGE) scores = tn_map2(c, TN_DIV, scores, tn_scalar(c, e.real, e.forest.roots.len));
    if (e.base_values.len == 0) return scores;
    tn_ml_check_length(c, "base_values", e.base_values.len, e.forest.targets);
    return tn_map2(c, TN_ADD, scores, tn_ml_constant(c, e.real, e.base_values, TN_INTS(c, e.forest.targets)));
}

static int read_targets(tn_ctx *c, tn_onnx_call *op) {
    return (int)tn_attr_int_in(c, op->attrs, "n_targets", 0, 1, TN_MAX_DIM);
}

static tn_node *import_ensemble(tn_ctx *c, tn_onnx_call *op) {
    tn_dtype dtype = tn_floating(c, op->in.v[0], "its input")->dtype;
    aggregate how = (aggregate)tn_attr_int_in(c, op->attrs, "aggregate_function", SUM, AVERAGE, MAX);
    tn_ml_transform transform = (tn_ml_transform)tn_attr_int_in(c, op->attrs, "post_transform", 0, 0, TN_ML_PROBIT);
    tn_node *scores = ensemble_scores(c, op, tn_ml_read_trees_by_position(c, op, read_targets(c, op)), how);
    return tn_cast_node(c, dtype, tn_ml_transformed(c, scores, transform));
}

static tn_node *import_regressor(tn_ctx *c, tn_onnx_call *op) {
    static const aggregate choices[] = {SUM, AVERAGE, MIN, MAX};
    aggregate how = choices[tn_attr_choice(c, op->attrs, "aggregate_function", "SUM AVERAGE MIN MAX")];
    tn_node *scores = ensemble_scores(c, op, tn_ml_read_trees_by_id(c, op, "target", read_targets(c, op)), how);
    return tn_cast_node(c, TN_F32, tn_ml_transformed(c, scores, tn_ml_read_transform(c, op)));
}

/* With two classes, converters write only the second one's score, and give its votes the class id 0. A random forest's
 * score is then a probability, and a boosted model's is a margin; only the margin can have negative weights. */
static tn_node *import_classifier(tn_ctx *c, tn_onnx_call *op) {
    tn_ml_classes classes = tn_ml_read_classes(c, op, "classlabels_int64s");
    tn_ml_transform transform = tn_ml_read_transform(c, op);
    tn_ml_ensemble e = tn_ml_read_trees_by_id(c, op, "class", classes.count);
    bool has_votes[2] = {false, false}, is_probability = transform != TN_ML_LOGISTIC;
    TN_EACH (vote, e.forest.votes) {
        has_votes[vote.target > 0] = true;
        is_probability &= vote.weight >= 0;
    }
    bool has_one_score = classes.count == 2 && has_votes[0] != has_votes[1];
    bool derives_first = has_one_score && has_votes[0] && e.base_values.len < 2;
    if (derives_first) e.forest.targets = 1;
    else if (classes.count == 2 && e.base_values.len == 1) {
        double both[] = {has_votes[0] ? e.base_values.v[0] : 0, 0}; /* ONNX Runtime adds it to the first's votes */
        e.base_values = (tn_floats){tn_copy(c, both, sizeof both), 2};
    }
    tn_node *scores = ensemble_scores(c, op, e, SUM);
    tn_node *winners =
        has_one_score ? tn_ml_binary_class(c, tn_slice_axis(c, scores, 1, tn_index(c, has_votes[1]), tn_index(c, 1)),
                                           is_probability ? 0.5 : 0)
                      : tn_ml_top_class(c, scores);
    scores = derives_first ? tn_ml_binary_scores(c, scores, is_probability, transform)
                           : tn_ml_transformed(c, scores, transform);
    return tn_ml_classified(c, op, classes, winners, scores);
}

/* Opset 5 replaced the other two with TreeEnsemble. Files hold them under it too. */
const tn_onnx_rule tn_onnx_ml_ensembles_rules[] = {
    {TN_ML "TreeEnsemble", 5, TN_ML_NOW, 1, 1, 1, import_ensemble},
    {TN_ML "TreeEnsembleClassifier", 1, TN_ML_NOW, 1, 1, 2, import_classifier},
    {TN_ML "TreeEnsembleRegressor", 1, TN_ML_NOW, 1, 1, 1, import_regressor},
    {0},
};
