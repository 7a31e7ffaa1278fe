#include "import/common/tally.h"

#include <stdlib.h>
#include <string.h>

typedef struct tn_tally_row {
    const char *name, *first_unsupported;
    int count, unsupported;
} row;

void tn_tally_operator(tn_ctx *c, tn_tally *tally, const char *name, const char *node, bool supported) {
    row *r = tn_map_get_string(&tally->row_of, name);
    if (!r) {
        r = tn_copy(c, &(row){name}, sizeof *r);
        tn_map_put_string(c, &tally->row_of, name, r);
        TN_PUSH(c, tally->rows, r);
    }
    r->count++;
    if (!supported && r->unsupported++ == 0) r->first_unsupported = node;
}

static int compare_uses(const void *a, const void *b) {
    return strcmp(((const tn_operator_use *)a)->name, ((const tn_operator_use *)b)->name);
}

tn_model_report tn_report_model(tn_ctx *c, const char *format, tn_value_infos inputs, tn_value_infos outputs,
                                int64_t parameters, const tn_tally *tally) {
    tn_operator_use *uses = TN_NEW(c, tn_operator_use, tally->rows.len);
    TN_EACH (r, tally->rows) uses[r_at] = (tn_operator_use){r->name, r->count, !r->unsupported};
    qsort(uses, (size_t)tally->rows.len, sizeof *uses, compare_uses);
    return (tn_model_report){.format = format,
                             .input_count = inputs.len,
                             .output_count = outputs.len,
                             .inputs = tn_describe_ports(c, inputs),
                             .outputs = tn_describe_ports(c, outputs),
                             .operator_count = tally->rows.len,
                             .operators = uses,
                             .parameters = parameters,
                             .flops = -1};
}

void tn_require_supported(tn_ctx *c, const tn_tally *tally) {
    enum { MAX_WITH_PLACES = 10 }; /* more would not fit in a message */
    tn_strings names = {0}, placed = {0};
    TN_EACH (r, tally->rows) {
        if (!r->unsupported) continue;
        const char *more = r->unsupported > 1 ? tn_format(c, " and %d more", r->unsupported - 1) : "";
        TN_PUSH(c, names, r->name);
        TN_PUSH(c, placed, tn_format(c, "%s (node '%.60s'%s)", r->name, r->first_unsupported, more));
    }
    if (names.len == 0) return;
    const char *them = names.len > 1 ? "them" : "it";
    tn_fail(c, TN_UNSUPPORTED,
            "unsupported operator%s: %s; export the model without %s, or cut %s off with --outputs, or with --shape on "
            "an inner tensor. Or write %s as a tensor expression, and give that with --operator NAME=FILE",
            names.len > 1 ? "s" : "", tn_join(c, names.len > MAX_WITH_PLACES ? names : placed, ", "), them, them,
            names.len > 1 ? "each" : "it");
}
