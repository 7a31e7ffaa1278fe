/* --top: the classes with the highest scores. */
#ifndef TN_CLI_REPORTS_RANKING_H
#define TN_CLI_REPORTS_RANKING_H

#include "compiler/tensor.h"
#include "support/json.h"

typedef struct {
    int64_t index;
    double score;
    const char *label; /* NULL without --labels */
} cli_class;

typedef struct {
    int64_t rows, top;  /* a row for each item of the batch */
    cli_class *classes; /* row by row, best first */
} cli_ranking;

/* `lines` are those of the labels file, whose path is NULL if there is none. */
cli_ranking cli_rank_classes(tn_ctx *c, tn_named_tensor scores, int top, const char *labels_path, tn_strings lines);
void cli_print_ranking(tn_ctx *c, tn_text *out, cli_ranking ranking);
void cli_json_ranking(tn_json *json, const char *key, cli_ranking ranking);

#endif
