#include "cli/reports/ranking.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/files/labels.h"
#include "cli/terminal.h"

/* Sorts the highest scores first and NaN last. Equal scores stay in the model's order. */
static int compare_classes(const void *first, const void *second) {
    const cli_class *a = first, *b = second;
    if (!isnan(a->score) != !isnan(b->score)) return isnan(a->score) ? 1 : -1;
    if (a->score > b->score || a->score < b->score) return a->score > b->score ? -1 : 1;
    return a->index < b->index ? -1 : a->index > b->index;
}

/* Scores are [classes] or [batch, classes], with any number of axes of size 1 after the batch. */
static int64_t count_classes(tn_ctx *c, tn_named_tensor scores) {
    const DLTensor *t = &scores.tensor;
    int64_t classes = 1;
    int long_axes = 0;
    for (int axis = t->ndim > 1; axis < t->ndim; axis++)
        if (t->shape[axis] != 1) {
            classes = t->shape[axis];
            long_axes++;
        }
    tn_tensor_info info = tn_dl_info(scores.name, t);
    if (long_axes > 1 || !tn_dl_length(t) || !tn_dl_is_plain(t->dtype))
        tn_fail(c, TN_BAD_ARGUMENT,
                "--top needs scores of shape [batch, classes], but the first output, '%s', is %s; "
                "choose another with --outputs",
                tn_printable(c, scores.name), tn_info_text(c, &info));
    return classes;
}

cli_ranking cli_rank_classes(tn_ctx *c, tn_named_tensor scores, int top, const char *labels_path, tn_strings lines) {
    int64_t classes = count_classes(c, scores);
    const char **labels = labels_path ? cli_match_labels(c, labels_path, lines, classes).v : NULL;
    cli_ranking ranking = {tn_dl_length(&scores.tensor) / classes, tn_imin(top, classes)};
    ranking.classes = TN_NEW(c, cli_class, ranking.rows * ranking.top);
    cli_class *all = TN_NEW(c, cli_class, classes);
    for (int64_t row = 0; row < ranking.rows; row++) {
        for (int64_t i = 0; i < classes; i++)
            all[i] = (cli_class){i, tn_dl_value(&scores.tensor, row * classes + i), labels ? labels[i] : NULL};
        qsort(all, (size_t)classes, sizeof *all, compare_classes);
        memcpy(ranking.classes + row * ranking.top, all, (size_t)ranking.top * sizeof *all);
    }
    return ranking;
}

void cli_print_ranking(tn_ctx *c, tn_text *out, cli_ranking ranking) {
    const cli_class *next = ranking.classes;
    for (int64_t row = 0; row < ranking.rows; row++) {
        if (ranking.rows > 1) tn_print(c, out, "%sitem %" PRId64 " of the batch:\n", row ? "\n" : "", row);
        cli_table table = {"rrl"};
        cli_table_row(c, &table, "class", "score", next->label ? "label" : "");
        for (int64_t i = 0; i < ranking.top; i++, next++)
            cli_table_row(c, &table, tn_format(c, "%" PRId64, next->index), tn_format(c, "%#.5g", next->score),
                          next->label ? next->label : "");
        cli_table_print(c, out, &table);
    }
}

void cli_json_ranking(tn_json *json, const char *key, cli_ranking ranking) {
    const cli_class *next = ranking.classes;
    tn_json_open(json, key, '[');
    for (int64_t row = 0; row < ranking.rows; row++) {
        tn_json_open(json, NULL, '[');
        for (int64_t i = 0; i < ranking.top; i++, next++) {
            tn_json_open(json, NULL, '{');
            tn_json_integer(json, "class", next->index);
            tn_json_number(json, "score", next->score);
            if (next->label) tn_json_string(json, "label", next->label);
            tn_json_close(json, '}');
        }
        tn_json_close(json, ']');
    }
    tn_json_close(json, ']');
}
