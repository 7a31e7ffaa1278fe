/* What the parts of `tenon tune` share.
 *
 * Candidates for one kernel race the default in a small program of their own: a trial. The winners are then compiled
 * into the whole model, and kept if they win there too. All that is learnt goes into the records at once, and the
 * search goes by those alone, so a later run takes up where this one stops. */
#ifndef TN_CLI_TUNER_TUNER_H
#define TN_CLI_TUNER_TUNER_H

#include <signal.h>

#include "cli/timing.h"
#include "compiler/job.h"

/* All the places in the model that have one key. */
typedef struct {
    tn_site site;   /* the first */
    tn_knobs usual; /* what the cost model chooses */
    int places;
    double ms; /* of all of them in one inference, untuned */
    TN_LIST(tn_record *) tried;
    bool is_exhausted;
} cli_kernel;

/* The whole model, as an artifact. */
typedef struct {
    const char *path;
    int *owners; /* each step's kernel. Steps with nothing to tune have the number after the last */
} cli_build;

typedef struct {
    tn_ctx *c; /* owns all of this, and the stages */
    const cli_model *model;
    tn_job job;
    tn_records *records;
    const char *folder; /* for artifacts */
    int threads;
    TN_LIST(cli_kernel *) kernels;
    tn_map by_key;
    cli_build untuned;
    double untuned_ms, build_seconds;
    const volatile sig_atomic_t *is_interrupted;
    bool keeps_sums; /* other rounding changed the model's outputs, so no candidate may bring that */
} cli_tuner;

/* ---- search.c */

/* The candidate to beat: the last that is promising or kept. NULL for the default. */
tn_record *cli_leader(const cli_kernel *k);
tn_record *cli_kept(const cli_kernel *k);
bool cli_changes_sums(const cli_kernel *k, tn_knobs knobs);

/* Walks outwards from the leader. It starts as {tuner, kernel}. */
typedef struct {
    const cli_tuner *tuner;
    const cli_kernel *kernel;
    int moves;
    TN_LIST(tn_knobs) given;
} cli_search;
/* Gives knobs that have not been tried, or false if it finds none. */
bool cli_next_candidate(tn_ctx *c, cli_search *search, tn_knobs *knobs);

/* ---- heat.c: the program of a trial */

enum { CLI_MAX_RUNNERS = 10, CLI_MAX_SCRATCHED = 16, CLI_MAX_HEAT_STEPS = 256 };

/* It has no inputs. It runs each runner once, and returns its result as an output; then all in turn, `laps` times. */
typedef struct {
    int runners, known; /* the first are known: the default, and then the leader if there is one */
    tn_knobs knobs[CLI_MAX_RUNNERS];
    int owners[CLI_MAX_HEAT_STEPS]; /* each step's runner, or -1 */
    int laps;
    /* Candidates that do not run, as their code is another's or could not be made. */
    int scratched;
    tn_record scratches[CLI_MAX_SCRATCHED];
} cli_heat;

/* Writes the artifact, unless no runner is new. */
cli_heat cli_build_heat(tn_ctx *c, const cli_tuner *t, const cli_kernel *k, const char *path);

/* ---- trial.c */

/* Tries a few more candidates, and records them. */
void cli_hold_trial(tn_ctx *c, cli_tuner *t, cli_kernel *k);

/* ---- whole.c */

/* Builds the untuned model, and finds and times its kernels. */
void cli_survey_model(cli_tuner *t);
/* Settles the promising records. Returns whether any verdict changed. */
bool cli_confirm(tn_ctx *c, cli_tuner *t);
double cli_seconds_to_confirm(const cli_tuner *t);

/* ---- judge.c */

/* Of the ratios of times that were taken side by side. */
typedef struct {
    double ratio; /* the median */
    bool wins;    /* by a margin, and so steadily that noise does not explain it */
} cli_comparison;

cli_comparison cli_compare_times(tn_ctx *c, const double *times, const double *rivals, int count);
bool cli_agrees(const DLTensor *got, const DLTensor *want);
/* Loads an artifact where the model is to run. */
cli_subject cli_load_subject(tn_ctx *c, const cli_tuner *t, const char *path);

#endif
