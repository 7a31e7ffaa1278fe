/* What bench and profile share. Times are in milliseconds. */
#ifndef TN_CLI_TIMING_H
#define TN_CLI_TIMING_H

#include "cli/model.h"

/* Runs until caches and threads are warm. Returns `runs`, or for 0, as many as take about two seconds. */
int cli_warm_up(tn_ctx *c, tn_session *session, int runs);
double cli_time_run(tn_ctx *c, tn_session *session);
/* Sorts the times, of which there is at least one. */
double cli_median(double *times, int count);

/* Such as "50 runs on 2 threads, for interp". */
const char *cli_conditions_text(tn_ctx *c, const tn_model *built, const tn_session *session, int runs);
/* Adds "runs", "threads" and "target" to the open object. */
void cli_json_conditions(cli_json *json, const tn_model *built, const tn_session *session, int runs);

#endif
