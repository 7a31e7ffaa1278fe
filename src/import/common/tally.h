/* Counts a model's operators, to report them, and to refuse all the unsupported ones at once. */
#ifndef TN_IMPORT_COMMON_TALLY_H
#define TN_IMPORT_COMMON_TALLY_H

#include "import/common/value_info.h"
#include "support/map.h"

/* A zeroed tally is empty. */
typedef struct {
    TN_LIST(struct tn_tally_row *) rows;
    tn_map row_of;
} tn_tally;

void tn_tally_operator(tn_ctx *c, tn_tally *tally, const char *name, const char *node, bool supported);
/* Describes a model by its declared inputs and outputs, and by its operators. */
tn_model_report tn_report_model(tn_ctx *c, const char *format, tn_value_infos inputs, tn_value_infos outputs,
                                int64_t parameters, const tn_tally *tally);
/* Fails with a list of the unsupported operators, if there are any. */
void tn_require_supported(tn_ctx *c, const tn_tally *tally);

#endif
