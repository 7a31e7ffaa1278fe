/* A trial is a small program that times a few candidates for one site against its default. `tenon tune` runs many, and
 * so does the compiler itself, if the device that it compiles for is at hand. */
#ifndef TN_COMPILER_TRIALS_TRIAL_H
#define TN_COMPILER_TRIALS_TRIAL_H

#include "targets/target.h"

enum { TN_MAX_CANDIDATES = 10, TN_MAX_SKIPPED = 16, TN_MAX_TRIAL_STEPS = 256 };

/* A candidate is described by a record that has only its knobs or its name. */
typedef struct {
    tn_ctx *c; /* owns the site */
    const tn_settings *settings;
    const tn_site *site;
    const tn_record *best;                                       /* the one to beat, besides the default; or NULL */
    bool (*next)(tn_ctx *c, void *search, tn_record *candidate); /* returns false if there are no more */
    void *search;
    double ms; /* that the default takes, or 0 to have the fewest iterations */
} tn_trial_request;

/* A trial's program has no inputs. It first runs each candidate once, and returns that result as an output. It then
 * runs all the candidates one after another, `iterations` times. */
typedef struct {
    int candidates, known; /* The first `known` are the default, and the best record if there is one. */
    tn_record plans[TN_MAX_CANDIDATES];
    int owners[TN_MAX_TRIAL_STEPS]; /* each step's candidate, or -1 */
    int iterations;
    double tolerance; /* for tn_results_agree */
    /* These candidates are not run, because their code is the same as another's or could not be generated. */
    int skipped_count;
    tn_record skipped[TN_MAX_SKIPPED];
} tn_kernel_trial;

/* ---- fitness.c */

/* Whether a site's kernels stay within their buffers when they are given random data, and the sizes of its scenario. */
bool tn_can_run_alone(tn_ctx *c, const tn_site *site);

/* ---- program.c */

/* Writes the artifact, unless no candidate is new. */
tn_kernel_trial tn_build_trial(tn_ctx *c, tn_trial_request request, const char *path);

/* ---- judge.c */

/* A summary of the ratios between times that were measured in pairs. */
typedef struct {
    double ratio; /* the median */
    bool wins;    /* It is faster by a margin, and so consistently that noise does not explain it. */
} tn_time_ratio;

tn_time_ratio tn_compare_times(tn_ctx *c, const double *times, const double *baseline, int count);
/* Returns how far a site's candidates may differ, as a share of the largest result. */
double tn_tolerance_of(const tn_site *site);
bool tn_results_agree(const DLTensor *got, const DLTensor *want, double tolerance);
/* Runs a trial, and returns each candidate's record. At most one is promising. */
tn_record *tn_judge_trial(tn_ctx *c, tn_session *session, const tn_kernel_trial *trial);

/* ---- timings.c */

/* Times the sites' first candidates on this machine's device, unless the cache knows the result. Returns the winners.
 */
tn_records *tn_time_sites(tn_ctx *c, const tn_settings *settings, tn_sites sites);

#endif
