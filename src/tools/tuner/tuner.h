/* What the parts of the tuner share.
 *
 * A trial is a small program that times a few candidates for one kernel against the default. The winners are then
 * compiled into the whole model, and kept if they win there too. Every result goes into the records at once, and the
 * search depends only on those, so a later call continues where this one stops. */
#ifndef TN_TOOLS_TUNER_TUNER_H
#define TN_TOOLS_TUNER_TUNER_H

#include <math.h>
#include <string.h>

#include "compiler/job.h"
#include "compiler/trials/trial.h"
#include "tools/runner.h"

/* A kernel that can be tuned. It stands for all the places in the model that have the same key. */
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
    int *owners; /* The index of each step's kernel. For a step with nothing to tune, it is the number of kernels. */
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
    double tolerance; /* for the model's outputs */
    bool keeps_sums;  /* A different order of summation has changed the model's outputs, so later candidates must keep
                         the default's. */
} tn_tuner;

/* ---- search.c */

/* The first function returns the record to beat, which is the last that is promising or kept. The second returns the
 * last that is kept. NULL stands for the default. */
tn_record *tn_best_record(const tn_tunable *k);
tn_record *tn_kept_record(const tn_tunable *k);
bool tn_changes_sums(const tn_tunable *k, const tn_record *candidate);

/* The state of a search that moves outwards from the best record. Initialise it as {tuner, kernel}. */
typedef struct {
    const tn_tuner *tuner;
    const tn_tunable *kernel;
    int moves;
    TN_LIST(tn_knobs) given;
} tn_knob_search;
/* Takes a tn_knob_search, and finds a candidate that has not been tried. Returns false if there are none. */
bool tn_next_candidate(tn_ctx *c, void *search, tn_record *candidate);

/* ---- trial.c */

/* Loads an artifact where the model is to run. */
tn_runner tn_load_for_tuning(tn_ctx *c, const tn_tuner *t, const char *path);
/* Tries a few more candidates, and records them. */
void tn_run_trial(tn_ctx *c, tn_tuner *t, tn_tunable *k);

/* ---- whole.c */

/* Builds the untuned model, and finds and times its kernels. */
void tn_survey_model(tn_tuner *t);
/* Tests the promising records in the whole model. Returns whether any verdict changed. */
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

#endif
