/* Keeping the report on a quantized model's layers. */
#ifndef TN_COMPILER_NUMBERS_LAYER_REPORTS_H
#define TN_COMPILER_NUMBERS_LAYER_REPORTS_H

#include "passes/quantize/numbers.h"

/* The report is an entry of its own in the cache. Both do nothing if there is to be none. The second is false if it is
 * not there, or lacks errors that are wanted, and so the model must be compiled again. */
void tn_store_layer_reports(tn_ctx *c, const char *entry, const tn_layer_reports *reports);
bool tn_recall_layer_reports(tn_ctx *c, const char *entry, const tn_numbers *numbers);
/* With its strings. */
tn_layer_reports tn_copy_layer_reports(tn_ctx *c, tn_layer_reports reports);

#endif
