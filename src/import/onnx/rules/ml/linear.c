/* Linear models and support vector machines. */
#include "import/onnx/rules/ml/common.h"
#include "ops/ml/ml.h"
#include "ops/nn/activation.h"

/* Each sample's dot product with each row of a matrix. */
static tn_node *dot_rows(tn_ctx *c, tn_node *x, tn_node *matrix) {
    return tn_matmul(c, x, tn_transpose_matrices(c, matrix));
}

static tn_node *linear_scores(tn_ctx *c, tn_onnx_call *op, int64_t columns) {
    tn_node *x = tn_ml_samples(c, op->in.v[0], TN_F32);
    tn_node *scores = dot_rows(c, x, tn_ml_matrix(c, op, "coefficients", columns, x));
    if (tn_attr_floats(c, op->attrs, "intercepts").len == 0) return scores;
    return tn_map2(c, TN_ADD, scores, tn_ml_list(c, op, "intercepts", columns));
}

static tn_node *import_linear_regressor(tn_ctx *c, tn_onnx_call *op) {
    tn_node *scores = linear_scores(c, op, tn_attr_int_in(c, op->attrs, "targets", 1, 1, TN_MAX_DIM));
    return tn_ml_transformed(c, scores, tn_ml_read_transform(c, op));
}

static tn_node *import_linear_classifier(tn_ctx *c, tn_onnx_call *op) {
    tn_attr_ignore(op->attrs, "multi_class"); /* it tells how the model was trained */
    tn_ml_classes classes = tn_ml_read_classes(c, op, "classlabels_ints");
    tn_ml_transform transform = tn_ml_read_transform(c, op);
    bool has_one_score = classes.count == 2 && tn_attr_floats(c, op->attrs, "intercepts").len == 1;
    tn_node *scores = linear_scores(c, op, has_one_score ? 1 : classes.count);
    if (has_one_score)
        return tn_ml_classified(c, op, classes, tn_ml_binary_class(c, scores, 0),
                                tn_ml_binary_scores(c, scores, true, transform));
    return tn_ml_classified(c, op, classes, tn_ml_top_class(c, scores), tn_ml_transformed(c, scores, transform));
}

/* Expanding the square into a matmul would lose a small distance between large vectors to rounding. */
static tn_node *squared_distances(tn_ctx *c, tn_node *x, tn_node *vectors) {
    tn_node *columns = tn_transpose_matrices(c, vectors);
    tn_compute d = tn_begin_compute(c, TN_EXPRS(c, x->shape.v[0], columns->shape.v[1]));
    tn_expr *feature = tn_reduce_over(c, &d, TN_EXPRS(c, columns->shape.v[0])).v[0];
    tn_expr *gap =
        tn_sub(c, tn_read(c, x, TN_EXPRS(c, d.at.v[0], feature)), tn_read(c, columns, TN_EXPRS(c, feature, d.at.v[1])));
    d.value = tn_add_reduction(c, &d, TN_ADD, tn_mul(c, gap, gap));
    return tn_compute_node(c, "squared distances", &d);
}

static tn_node *table_of(tn_ctx *c, tn_ints values) {
    return tn_cast_node(c, TN_I32, tn_constant(c, TN_I64, TN_EXPRS(c, tn_index(c, values.len)), values.v));
}

/* Splits the columns of both matrices into groups of the given sizes, and joins the groups' dot_rows. It is one
 * formula, so that the time to compile does not grow with the number of classes. */
static tn_node *sum_groups(tn_ctx *c, tn_node *values, tn_node *coefficients, tn_ints sizes) {
    if (sizes.len == 1) return dot_rows(c, values, coefficients);
    tn_ints starts = TN_INTS(c, 0);
    int64_t largest = 0;
    TN_EACH (size, sizes) {
        TN_PUSH(c, starts, starts.v[size_at] + size);
        largest = tn_imax(largest, size);
    }
    tn_node *bounds = table_of(c, starts), *weights = tn_transpose_matrices(c, coefficients);
    tn_compute d = tn_begin_compute(c, TN_EXPRS(c, values->shape.v[0], tn_index(c, sizes.len), weights->shape.v[1]));
    tn_expr *group = d.at.v[1], *nth = tn_reduce_over(c, &d, TN_EXPRS(c, tn_index(c, largest))).v[0];
    tn_expr *column = tn_add(c, tn_read_index(c, bounds, TN_EXPRS(c, group)), nth);
    tn_expr *term = tn_mul(c, tn_read(c, values, TN_EXPRS(c, d.at.v[0], column)),
                           tn_read(c, weights, TN_EXPRS(c, column, d.at.v[2])));
    tn_expr *is_inside = tn_lt(c, column, tn_read_index(c, bounds, TN_EXPRS(c, tn_plus(c, group, 1))));
    d.value = tn_add_reduction(c, &d, TN_ADD, tn_when(c, is_inside, term, tn_like(c, term, 0)));
    return tn_flatten(c, tn_compute_node(c, "sums by class", &d), 1);
}

/* A whole degree is multiplied out, which is several times quicker than pow. */
static tn_expr *raised(tn_ctx *c, tn_expr *base, double degree) {
    enum { MAX_MULTIPLIED = 16 };
    if (!(degree >= 1 && degree <= MAX_MULTIPLIED && degree == (int)degree))
        return tn_binary(c, TN_POW, base, tn_like(c, base, degree));
    tn_expr *power = base;
    for (int i = 1; i < (int)degree; i++) power = tn_mul(c, power, base);
    return power;
}

/* The support vectors are in groups with the given sizes, and `coefficients` has a column for each vector. For each
 * group, and in that for each row of coefficients, this gives a column: the weighted sum of the group's kernel values.
 */
static tn_node *kernel_sums(tn_ctx *c, tn_onnx_call *op, tn_node *x, tn_node *coefficients, tn_ints groups) {
    enum { LINEAR, POLY, RBF };
    enum { GAMMA, COEF0, DEGREE, PARAMETERS };
    int kernel = tn_attr_choice(c, op->attrs, "kernel_type", "LINEAR POLY RBF SIGMOID");
    tn_floats parameters = tn_attr_floats(c, op->attrs, "kernel_params");
    tn_node *vectors = tn_ml_matrix(c, op, "support_vectors", coefficients->shape.v[1]->value.i, x);
    /* With a linear kernel, the vectors can be summed while compiling. */
    if (kernel == LINEAR)
        return tn_matmul(c, x, sum_groups(c, tn_transpose_matrices(c, vectors), coefficients, groups));
    tn_ml_check_length(c, "kernel_params", parameters.len, PARAMETERS);
    tn_node *y = kernel == RBF ? squared_distances(c, x, vectors) : dot_rows(c, x, vectors);
    tn_expr *item = tn_operand(c, 0, TN_F32), *scaled = tn_mul(c, item, tn_like(c, item, parameters.v[GAMMA]));
    tn_expr *shifted = tn_add(c, scaled, tn_like(c, item, parameters.v[COEF0]));
    tn_expr *value = kernel == RBF    ? tn_unary(c, TN_EXP, tn_unary(c, TN_NEG, scaled))
                     : kernel == POLY ? raised(c, shifted, parameters.v[DEGREE])
                                      : tn_unary(c, TN_TANH, shifted);
    return sum_groups(c, tn_map_node(c, TN_NODES(c, y), value), coefficients, groups);
}

static tn_node *plus_first_rho(tn_ctx *c, tn_onnx_call *op, tn_node *scores) {
    tn_floats rho = tn_attr_floats(c, op->attrs, "rho");
    if (rho.len == 0) tn_fail_missing_attr(c, "rho");
    return tn_map2(c, TN_ADD, scores, tn_scalar(c, TN_F32, rho.v[0]));
}

/* A machine with no support vectors is linear, whatever kernel it names, and its coefficients are the features'. */
static tn_node *primal_scores(tn_ctx *c, tn_onnx_call *op, tn_node *x, int columns) {
    tn_attr_ignore(op->attrs, "kernel_type");
    tn_attr_ignore(op->attrs, "kernel_params");
    tn_ml_check_length(c, "support_vectors", tn_attr_floats(c, op->attrs, "support_vectors").len, 0);
    return plus_first_rho(c, op, dot_rows(c, x, tn_ml_matrix(c, op, "coefficients", columns, x)));
}

static tn_node *dual_score(tn_ctx *c, tn_onnx_call *op, tn_node *x, int64_t vectors) {
    tn_node *coefficients = tn_unsqueeze(c, tn_ml_list(c, op, "coefficients", vectors), TN_INTS(c, 0));
    return plus_first_rho(c, op, kernel_sums(c, op, x, coefficients, TN_INTS(c, vectors)));
}

static tn_node *import_svm_regressor(tn_ctx *c, tn_onnx_call *op) {
    tn_node *x = tn_ml_samples(c, op->in.v[0], TN_F32);
    int64_t vectors = tn_attr_int_in(c, op->attrs, "n_supports", 0, 0, TN_MAX_DIM);
    tn_node *y = vectors ? dual_score(c, op, x, vectors) : primal_scores(c, op, x, 1);
    tn_ml_transform transform = tn_ml_read_transform(c, op);
    if (!tn_attr_flag(c, op->attrs, "one_class", false)) return tn_ml_transformed(c, y, transform);
    tn_node *is_inlier = tn_map2(c, TN_LT, tn_scalar(c, TN_F32, 0), y);
    return tn_where(c, is_inlier, tn_scalar(c, TN_F32, 1), tn_scalar(c, TN_F32, -1));
}

/* A classifier with support vectors is a machine for each pair of classes: (0, 1), (0, 2) ... (1, 2) and so on. */
static int64_t count_pairs(int classes) { return (int64_t)classes * (classes - 1) / 2; }

/* The vectors are sorted by class, and each has a coefficient against every class but its own. A score above 0 is a win
 * for the pair's first class. */
static tn_node *pair_scores(tn_ctx *c, tn_onnx_call *op, tn_node *x, tn_ints counts, int64_t vectors) {
    int others = counts.len - 1;
    tn_node *rho = tn_ml_list(c, op, "rho", count_pairs(counts.len));
    if (others == 1) return dual_score(c, op, x, vectors);
    tn_node *coefficients = tn_ml_list(c, op, "coefficients", others * vectors);
    coefficients = tn_reshape(c, coefficients, TN_EXPRS(c, tn_index(c, others), tn_index(c, vectors)));
    tn_node *sums = kernel_sums(c, op, x, coefficients, counts);
    tn_ints of_first = {0}, of_second = {0};
    for (int64_t i = 0; i < counts.len; i++)
        for (int64_t j = i + 1; j < counts.len; j++) {
            TN_PUSH(c, of_first, i * others + j - 1);
            TN_PUSH(c, of_second, j * others + i);
        }
    tn_node *both =
        tn_map2(c, TN_ADD, tn_gather(c, sums, table_of(c, of_first), 1), tn_gather(c, sums, table_of(c, of_second), 1));
    return tn_map2(c, TN_ADD, both, rho);
}

/* Spreads the first class's share of each pair's win into [rows, classes, classes], which has class i's share against
 * class j. */
static tn_node *shares_of_wins(tn_ctx *c, tn_node *first_shares, int classes) {
    tn_ints pairs = tn_ints_filled(c, classes * classes, 0);
    for (int i = 0, pair = 0; i < classes; i++)
        for (int j = i + 1; j < classes; j++) pairs.v[i * classes + j] = pairs.v[j * classes + i] = pair++;
    tn_compute d =
        tn_begin_compute(c, TN_EXPRS(c, first_shares->shape.v[0], tn_index(c, classes), tn_index(c, classes)));
    tn_expr *i = d.at.v[1], *j = d.at.v[2];
    tn_expr *pair = tn_read_index(c, table_of(c, pairs), TN_EXPRS(c, tn_add(c, tn_times(c, i, classes), j)));
    tn_expr *share = tn_read(c, first_shares, TN_EXPRS(c, d.at.v[0], pair));
    share = tn_select(c, tn_lt(c, i, j), share, tn_sub(c, tn_like(c, share, 1), share));
    d.value = tn_select(c, tn_eq(c, i, j), tn_like(c, share, 0), share);
    return tn_compute_node(c, "pairs of classes", &d);
}

/* Platt's sigmoid gives each pair a probability, which is kept from 0 and 1 so that the coupling has a solution. */
static tn_node *class_probabilities(tn_ctx *c, tn_onnx_call *op, tn_node *scores, int classes) {
    const double margin = 1e-7;
    tn_node *slopes = tn_ml_list(c, op, "prob_a", count_pairs(classes));
    tn_node *offsets = tn_ml_list(c, op, "prob_b", count_pairs(classes));
    tn_node *logits = tn_map1(c, TN_NEG, tn_map2(c, TN_ADD, tn_map2(c, TN_MUL, scores, slopes), offsets));
    tn_node *shares =
        tn_clip(c, tn_map1(c, TN_SIGMOID, logits), tn_scalar(c, TN_F32, margin), tn_scalar(c, TN_F32, 1 - margin));
    return tn_couple_pairs(c, shares_of_wins(c, shares, classes));
}

/* The label is the class that wins the most pairs, even where another has the highest probability, as in LIBSVM. */
static tn_node *import_svm_classifier(tn_ctx *c, tn_onnx_call *op) {
    enum { MAX_CLASSES = 1 << 12 };
    tn_node *x = tn_ml_samples(c, op->in.v[0], TN_F32);
    tn_ml_classes classes = tn_ml_read_classes(c, op, "classlabels_ints");
    tn_ml_transform transform = tn_ml_read_transform(c, op);
    tn_ints counts = tn_attr_n_ints(c, op->attrs, "vectors_per_class", classes.count, 0, 0, TN_MAX_DIM);
    bool has_probabilities =
        tn_attr_floats(c, op->attrs, "prob_a").len + tn_attr_floats(c, op->attrs, "prob_b").len > 0;
    int64_t vectors = 0;
    TN_EACH (count, counts) vectors += count;
    if (vectors == 0) {
        tn_node *scores = primal_scores(c, op, x, classes.count);
        return tn_ml_classified(c, op, classes, tn_ml_top_class(c, scores), tn_ml_transformed(c, scores, transform));
    }
    if (classes.count < 2 || classes.count > MAX_CLASSES)
        tn_fail(c, TN_UNSUPPORTED,
                "it has %d classes, but with support vectors must have from 2 to %d; use a linear model", classes.count,
                MAX_CLASSES);
    tn_node *scores = pair_scores(c, op, x, counts, vectors);
    tn_node *wins = shares_of_wins(c, tn_cast_node(c, TN_I32, tn_ml_binary_class(c, scores, 0)), classes.count);
    tn_node *winners = tn_ml_top_class(c, tn_squeeze(c, tn_reduce(c, TN_ADD, wins, TN_INTS(c, 2)), TN_INTS(c, 2)));
    if (has_probabilities) scores = class_probabilities(c, op, scores, classes.count);
    scores = classes.count == 2 && !has_probabilities
                 ? tn_ml_binary_scores(c, scores, transform != TN_ML_NONE, transform)
                 : tn_ml_transformed(c, scores, transform);
    return tn_ml_classified(c, op, classes, winners, scores);
}

const tn_onnx_rule tn_onnx_ml_linear_rules[] = {
    {TN_ML "LinearClassifier", 1, TN_ML_NOW, 1, 1, 2, import_linear_classifier},
    {TN_ML "LinearRegressor", 1, TN_ML_NOW, 1, 1, 1, import_linear_regressor},
    {TN_ML "SVMClassifier", 1, TN_ML_NOW, 1, 1, 2, import_svm_classifier},
    {TN_ML "SVMRegressor", 1, TN_ML_NOW, 1, 1, 1, import_svm_regressor},
    {0},
};
