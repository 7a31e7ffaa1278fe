/* Counts a model's operators, to report them, and to refuse all the unsupported ones at once. */
#ifndef TN_IMPORT_COMMON_TALLY_H
#define TN_IMPORT_COMMON_TALLY_H

#include "import/import.h"
#include "support/map.h"

/* A zeroed tally is empty. */
typedef struct {
    TN_LIST(struct tn_tally_row *) rows;
    tn_map row_of;
} tn_tally;

void tn_tally_operator(tn_ctx *c, tn_tally *tally, const char *name, const char *node, bool supported);
/* Sets the report's operators. */
void tn_report_operators(tn_ctx *c, const tn_tally *tally, tn_model_report *report);
void tn_require_supported(tn_ctx *c, const tn_tally *tally);

#endif
