/* The text by which tuning records, and the cache of measured winners, find a kernel. */
#ifndef TN_TARGETS_COMMON_STAGE_KEY_H
#define TN_TARGETS_COMMON_STAGE_KEY_H

#include "lower/stage.h"

/* Describes a stage's operators, types, sizes and layouts. An open size is written as a tilde and its typical value, so
 * no part of the text comes from a name. */
const char *tn_stage_key(tn_ctx *c, const tn_stage *stage);

#endif
