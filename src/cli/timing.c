#include "cli/timing.h"

#include <math.h>
#include <stdlib.h>

#include <tenon/device.h>

#include "cli/terminal.h"
#include "runtime/clock.h"

enum { WARM_UP_MS = 200, MEASURE_MS = 2000, FEWEST_RUNS = 3, MOST_RUNS = 1000 };

double cli_time_run(tn_ctx *c, tn_session *session) {
    int64_t start = tn_clock_ns();
    CLI_CALL(c, tn_session_run, session);
    return (double)(tn_clock_ns() - start) / 1e6;
}

int cli_warm_up(tn_ctx *c, tn_session *session, int runs) {
    double spent = 0, fastest = INFINITY;
    for (int i = 0; i < MOST_RUNS && spent < WARM_UP_MS; i++) {
        double time = cli_time_run(c, session);
        spent += time;
        fastest = fmin(fastest, time);
    }
    return runs ? runs : (int)fmax(MEASURE_MS / fmax(fastest, (double)MEASURE_MS / MOST_RUNS), FEWEST_RUNS);
}

static int compare_times(const void *first, const void *second) {
    double a = *(const double *)first, b = *(const double *)second;
    return (a > b) - (a < b);
}

double cli_median(double *times, int count) {
    qsort(times, (size_t)count, sizeof *times, compare_times);
    return (times[(count - 1) / 2] + times[count / 2]) / 2;
}

const char *cli_conditions_text(tn_ctx *c, const tn_model *built, const tn_session *session, int runs) {
    const tn_device_info *device = tn_device_describe(tn_session_device(session));
    return tn_format(c, "%s on %s, for %s", cli_count_text(c, runs, "run"),
                     device ? cli_printable(c, device->name) : cli_count_text(c, tn_session_threads(session), "thread"),
                     cli_printable(c, tn_model_target(built)));
}

void cli_json_conditions(cli_json *json, const tn_model *built, const tn_session *session, int runs) {
    cli_json_integer(json, "runs", runs);
    cli_json_integer(json, "threads", tn_session_threads(session));
    cli_json_string(json, "target", tn_model_target(built));
    const tn_device_info *device = tn_device_describe(tn_session_device(session));
    if (device) cli_json_string(json, "device", device->name);
}
