/* How a back end follows tuning records. */
#ifndef TN_TARGETS_COMMON_TUNED_H
#define TN_TARGETS_COMMON_TUNED_H

#include "targets/target.h"

/* Fails if all the records are for other targets. */
tn_map tn_index_records(tn_ctx *c, const tn_records *records, const tn_target *target);
/* Returns the kept record for a site's key, or NULL. */
const tn_record *tn_find_record(tn_ctx *c, const tn_map *index, const char *key);
/* After lowering, says in their kinds which kernels a record decided. */
void tn_mark_tuned_kernels(tn_ctx *c, tn_sites sites);

#endif
