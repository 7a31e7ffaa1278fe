#include "cli/timing.h"

#include <math.h>
#include <stdlib.h>

#include "cli/terminal.h"
#include "runtime/os/platform.h"

enum { WARM_UP_MS = 200, MEASURE_MS = 2000, FEWEST_RUNS = 3, MAX_RUNS = 1000 };

static void time_each(tn_ctx *c, const cli_subject *s, int runs, int64_t *nanoseconds) {
    for (int i = 0; i < runs; i++) {
        int64_t start = tn_clock_ns();
        CLI_CALL(c, tn_session_run, s->session);
        nanoseconds[i] = s->board ? s->board->nanoseconds : tn_clock_ns() - start;
    }
}

/* A server makes a batch of runs with no wait for the network between them. */
void cli_time_runs(tn_ctx *c, const cli_subject *s, int runs, double *times) {
    int64_t nanoseconds[MAX_RUNS];
    for (int done = 0; done < runs; done += MAX_RUNS) {
        int batch = (int)tn_imin(runs - done, MAX_RUNS);
        if (s->source->remote) CLI_CALL(c, tn_remote_time_runs, s->session, batch, nanoseconds);
        else time_each(c, s, batch, nanoseconds);
        for (int i = 0; i < batch; i++) times[done + i] = (double)nanoseconds[i] / 1e6;
    }
}

int cli_warm_up(tn_ctx *c, const cli_subject *s, int runs) {
    /* Each run sends a board its inputs again, which is slow, and an emulator's runs are all alike. */
    if (s->board) return runs ? runs : s->source->options->serial ? FEWEST_RUNS : 1;
    double spent = 0, fastest = INFINITY, times[MAX_RUNS];
    for (int done = 0, batch; done < MAX_RUNS && spent < WARM_UP_MS; done += batch) {
        batch = 1 + done / 2;
        cli_time_runs(c, s, batch, times);
        for (int i = 0; i < batch; i++) spent += times[i], fastest = fmin(fastest, times[i]);
    }
    return runs ? runs : (int)fmax(MEASURE_MS / fmax(fastest, (double)MEASURE_MS / MAX_RUNS), FEWEST_RUNS);
}

static int compare_times(const void *first, const void *second) {
    double a = *(const double *)first, b = *(const double *)second;
    return (a > b) - (a < b);
}

double cli_median(double *times, int count) {
    qsort(times, (size_t)count, sizeof *times, compare_times);
    return (times[(count - 1) / 2] + times[count / 2]) / 2;
}

/* NULL for the CPU. */
static const tn_device_info *device_of(const cli_subject *s) {
    const tn_remote_info *server = tn_remote_describe(s->source->remote);
    for (int i = 0; server && i < server->device_count; i++) {
        const tn_device_info *info = server->devices[i]->info;
        if (strcmp(info->api, tn_model_device_api(s->built)) == 0 &&
            info->index == tn_imax(s->source->options->device, 0))
            return info;
    }
    return tn_device_describe(tn_session_device(s->session));
}

const char *cli_conditions_text(tn_ctx *c, const cli_subject *s, int runs) {
    const tn_device_info *device = device_of(s);
    const char *remote = s->source->options->remote;
    const char *place = device ? device->name : cli_count_text(c, tn_session_threads(s->session), "thread");
    if (s->board)
        place = tn_format(c, "%s%s", s->source->options->serial ? "" : "an emulated ", s->board->footprint->board);
    return cli_printable(c, tn_format(c, "%s on %s%s%s, for %s", cli_count_text(c, runs, "run"), place,
                                      remote ? " at " : "", remote ? remote : "", tn_model_target(s->built)));
}

void cli_json_conditions(cli_json *json, const cli_subject *s, int runs) {
    cli_json_integer(json, "runs", runs);
    cli_json_integer(json, "threads", tn_session_threads(s->session));
    cli_json_string(json, "target", tn_model_target(s->built));
    const tn_device_info *device = device_of(s);
    if (device) cli_json_string(json, "device", device->name);
    if (s->board) cli_json_board(json, s->board);
    if (s->source->remote) cli_json_string(json, "remote", s->source->options->remote);
}
