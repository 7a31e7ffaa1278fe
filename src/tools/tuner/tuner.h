/* What the parts of `tenon tune` share.
 *
 * Candidates for one kernel time_trial the default in a small program of their own: a trial. The winners are then
 * compiled into the whole model, and kept if they win there too. All that is learnt goes into the records at once, and
 * the search goes by those alone, so a later run takes up where this one stops. */
#ifndef TN_TOOLS_TUNER_TUNER_H
#define TN_TOOLS_TUNER_TUNER_H

#include "compiler/job.h"
#include <math.h>
#include <string.h>

#include "tools/runner.h"

/* All the places in the model that have one key. */
typedef struct {
    tn_site site;   /* the first */
    tn_knobs usual; /* what the cost model chooses */
    int places;
    double ms; /* of all of them in one inference, untuned */
    TN_LIST(tn_record *) tried;
    bool is_exhausted;
} tn_tunable;

/* The whole model, as an artifact. */
typedef struct {
    const char *path;
    int *owners; /* each step's kernel. Steps with nothing to tune have the number after the last */
} tn_tuner_build;

typedef struct {
    tn_ctx *c; /* owns all of this, and the stages */
    const tn_tool *tool;
    tn_job job;
    tn_records *records;
    const char *folder; /* for artifacts */
    int threads;
    TN_LIST(tn_tunable *) kernels;
    tn_map by_key;
    tn_tuner_build untuned;
    double untuned_ms, build_seconds;
    bool keeps_sums; /* other rounding changed the model's outputs, so no candidate may bring that */
} tn_tuner;

/* ---- search.c */

/* The candidate to beat: the last that is promising or kept. NULL for the default. */
tn_record *tn_best_record(const tn_tunable *k);
tn_record *tn_kept_record(const tn_tunable *k);
bool tn_changes_sums(const tn_tunable *k, tn_knobs knobs);

/* Walks outwards from the best. It starts as {tuner, kernel}. */
typedef struct {
    const tn_tuner *tuner;
    const tn_tunable *kernel;
    int moves;
    TN_LIST(tn_knobs) given;
} tn_knob_search;
/* Gives knobs that have not been tried, or false if it finds none. */
bool tn_next_candidate(tn_ctx *c, tn_knob_search *search, tn_knobs *knobs);

/* ---- trial.c: the program of a trial */

enum { TN_MAX_CANDIDATES = 10, TN_MAX_SKIPPED = 16, TN_MAX_TRIAL_STEPS = 256 };

/* It has no inputs. It runs each candidate once, and returns its result as an output; then all in iteration,
 * `iterations` times. */
typedef struct {
    int candidates, known; /* the first are known: the default, and then the best if there is one */
    tn_knobs knobs[TN_MAX_CANDIDATES];
    int owners[TN_MAX_TRIAL_STEPS]; /* each step's candidate, or -1 */
    int iterations;
    /* Candidates that do not run, as their code is another's or could not be made. */
    int skipped_count;
    tn_record skipped[TN_MAX_SKIPPED];
} tn_kernel_trial;

/* Writes the artifact, unless no candidate is new. */
tn_kernel_trial tn_build_trial(tn_ctx *c, const tn_tuner *t, const tn_tunable *k, const char *path);

/* ---- trial.c */

/* Tries a few more candidates, and records them. */
void tn_run_trial(tn_ctx *c, tn_tuner *t, tn_tunable *k);

/* ---- whole.c */

/* Builds the untuned model, and finds and times its kernels. */
void tn_survey_model(tn_tuner *t);
/* Settles the promising records. Returns whether any verdict changed. */
bool tn_confirm_records(tn_ctx *c, tn_tuner *t);
double tn_seconds_to_confirm(const tn_tuner *t);

/* ---- report.c */

/* What the records hold for this model. */
typedef struct {
    int candidates, kept, waiting, differing;
    double ratio; /* The model's time with the kept records, over its time without them. */
} tn_tally;

tn_tally tn_take_tally(const tn_tuner *t);
const tn_tune_report *tn_report_tuning(tn_ctx *c, const tn_tuner *t);

/* ---- judge.c */

/* Of the ratios of times that were taken side by side. */
typedef struct {
    double ratio; /* the median */
    bool wins;    /* by a margin, and so steadily that noise does not explain it */
} tn_time_ratio;

tn_time_ratio tn_compare_times(tn_ctx *c, const double *times, const double *baseline, int count);
bool tn_results_agree(const DLTensor *got, const DLTensor *want);
/* Loads an artifact where the model is to run. */
tn_runner tn_load_for_tuning(tn_ctx *c, const tn_tuner *t, const char *path);

#endif
