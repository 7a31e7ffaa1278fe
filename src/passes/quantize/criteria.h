/* What an output's error is measured on.
 *
 * Usually that is the output itself. But the difference between two lists of detections, or two class numbers, says
 * little about how far off a model is, and a saturated softmax or a few large values can hide any error. So an output
 * has a list of criteria, and its error is the worst of them. */
#ifndef TN_PASSES_QUANTIZE_CRITERIA_H
#define TN_PASSES_QUANTIZE_CRITERIA_H

#include "passes/quantize/numbers.h"

typedef enum {
    TN_VALUES,
    TN_SOFTMAX_RESULT,
    TN_SIGMOID_RESULT, /* all of it may be near 0, where a large relative error does not matter */
    TN_SOFTMAX_LOGITS  /* they are compared less their mean, which the softmax ignores */
} tn_criterion_kind;

typedef struct {
    tn_node *tensor; /* float32, in the outermost graph */
    tn_criterion_kind kind;
    tn_ints axes;     /* of the softmax that reads it */
    bool is_whole;    /* it is the output, or what decides that, and not a part or the logits of such a tensor */
    const char *what; /* for the report; "" if it is the output itself */
} tn_criterion;

typedef struct {
    TN_LIST(tn_criterion) all;
    tn_map upstream; /* the set of the layers' results that the output depends on */
    /* The set of those that also follow a selection, such as a detector's second stage. They may work on other rows
     * than in the float model, so they are judged by the error that they add themselves. */
    tn_map after_selection;
} tn_criteria;

/* Returns the criteria of each output. `results` is the set of the tensors that quantized layers produce. */
tn_criteria *tn_find_criteria(tn_ctx *c, const tn_graph *graph, const tn_map *results);

/* ---- Comparing (compare.c) */

enum { TN_ERROR_BINS = 256 };

typedef struct {
    double noise, signal; /* sums of squares, of the differences and of the float model's values */
} tn_power;

/* A zeroed comparison has compared nothing yet. */
typedef struct {
    tn_power total;
    int runs;
    int64_t samples[TN_ERROR_BINS]; /* a histogram of the logarithms of the samples' own errors */
} tn_comparison;

/* Elements that are not finite in `want` are left out. A tensor of another size counts as entirely wrong. */
tn_power tn_difference(const DLTensor *got, const DLTensor *want);
double tn_relative_error(tn_power power);
void tn_compare(tn_comparison *sums, const tn_criterion *criterion, const DLTensor *got, const DLTensor *want);

typedef struct {
    double error;
    /* What counts against the budget. A measure that varies more between sets of samples counts for less. */
    double counted;
    const char *what;
} tn_verdict;

tn_verdict tn_judge(tn_ctx *c, const tn_comparison *sums, const tn_criterion *criterion);

#endif
