/* What the tuner sees of a target whose kernels have knobs. */
#ifndef TN_TARGETS_COMMON_TUNING_H
#define TN_TARGETS_COMMON_TUNING_H

#include "lower/stage.h"
#include "targets/common/records.h"

/* The kind of a step starts with this if a record decided its kernel. */
#define TN_TUNED_PREFIX "tuned "

/* A stage that a record can describe, and the kernels that were built for it. */
typedef struct tn_site {
    const char *key; /* its operators, types, sizes and layouts. No part of it comes from a name */
    tn_stage stage;
    tn_functions kernels;
    bool is_tuned;
    /* The cache size that the templates plan for, when no record is applied. On a device, it is an upper estimate. */
    int64_t l2_bytes;

    /* Builds the stage again, with the nearest knobs to these that the templates can use. */
    tn_functions (*build)(tn_ctx *c, const struct tn_site *site, tn_knobs wanted);
    /* Returns the knobs that `build` would use. Those that are chosen late are left at 0. */
    tn_knobs (*choose)(tn_ctx *c, const struct tn_site *site, tn_knobs wanted);
    const void *settings; /* the target's own, for those two */

    /* On a device there are no knobs, but a list of named candidates, from the most promising down. */
    tn_strings candidates;
    tn_functions (*build_candidate)(tn_ctx *c, const struct tn_site *site, const char *name);
    tn_scenario scenario; /* the sizes that its kernels serve */
    tn_backend plain;     /* builds any other stage for the same device */
} tn_site;
typedef TN_LIST(tn_site) tn_sites;

#endif
