/* Keeps the report on a quantized model's layers in the cache. */
#ifndef TN_COMPILER_NUMBERS_LAYER_REPORTS_H
#define TN_COMPILER_NUMBERS_LAYER_REPORTS_H

#include "passes/quantize/numbers.h"

/* The report is a cache entry of its own. Both functions do nothing if no report is wanted. The second returns false if
 * the entry is missing or lacks errors that are wanted, and the model must then be compiled again. */
void tn_store_layer_reports(tn_ctx *c, const char *entry, const tn_layer_reports *reports);
bool tn_recall_layer_reports(tn_ctx *c, const char *entry, const tn_numbers *numbers);
/* Makes a deep copy. */
tn_layer_reports tn_copy_layer_reports(tn_ctx *c, tn_layer_reports reports);

#endif
