/* How a template offers several ways to build a stage. It lists the plans that fit the stage and the device, each with
 * an estimated cost, and builds the one that tn_pick_candidate returns:
 *
 *     tn_candidates all = {0};
 *     for (each plan that fits) TN_OFFER(c, &all, plan, estimate(plan), "%dx%d split %d", ...);
 *     const my_plan *plan = tn_pick_candidate(c, gpu, all);
 *     if (!plan) return (tn_functions){0};
 *
 * That is the cheapest one, unless a measurement on the device found a faster one, or the tuner is trying another. By
 * default the tuner times the cheapest few, and `tenon tune` goes further down the list. So:
 *
 * - Every candidate must give the right answer. They may differ in the order of their sums, in how they pack weights,
 *   and in their number of kernels and temporaries.
 * - A template may be called many times for one stage, and must offer the same list each time.
 * - The cheapest few should differ in ways that matter, so offer only the best of a set of near twins.
 * - Caches and tuning records find a candidate by its name, so a name must tell it from the template's others. */
#ifndef TN_TARGETS_GPU_CANDIDATES_H
#define TN_TARGETS_GPU_CANDIDATES_H

#include "support/text.h"
#include "targets/gpu/limits.h"

typedef struct {
    const char *name;
    double cost; /* in any unit, since it only orders one list. Equal costs keep the order of their offers */
    const void *plan;
} tn_candidate;
typedef TN_LIST(tn_candidate) tn_candidates;

/* Adds a copy of the variable `plan` to a list. The last arguments are its name, as for printf. */
#define TN_OFFER(c, list, plan, cost, ...)                                                                             \
    TN_PUSH(c, *(list), (tn_candidate){tn_format(c, __VA_ARGS__), cost, tn_copy(c, &(plan), sizeof(plan))})

/* Returns the plan to build, or NULL if the list is empty. */
const void *tn_pick_candidate(tn_ctx *c, const tn_gpu_limits *gpu, tn_candidates candidates);

/* The back end's side of the exchange, for one call of a template. */
typedef struct tn_gpu_choice {
    const char *wanted; /* the name of a candidate, or NULL for the cheapest */
    bool was_found;
    tn_strings offered; /* the names, cheapest first */
} tn_gpu_choice;

#endif
