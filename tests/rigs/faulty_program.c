/* Takes the place of a model's code, for the tests of servers. The model has two steps, and one float in and out. Its
 * second step fails in the way that the input asks. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "runtime/abi.h"

enum { COPY, CRASH, HANG, GET_KILLED, EXIT };

static int do_nothing(tn_work *work) {
    (void)work;
    return 0;
}

static int misbehave(tn_work *work) {
    const float *x = work->buffers[0];
    float *y = work->buffers[1];
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    if (*x == CRASH) y = work->buffers[2];
    if (*x == GET_KILLED) raise(SIGKILL);
    if (*x == EXIT) _exit(7);
    if (*x == HANG) fprintf(stderr, "process %ld hangs\n", (long)getpid());
    while (*x == HANG) pause();
    *y = *x;
    return 0;
}

static int run(tn_host *host) {
    void *buffers[] = {host->inputs[0], host->output(host, 0, (const int64_t[]){1, 1}), NULL};
    return host->launch(host, 0, do_nothing, buffers, NULL, 0, 0) ||
           host->launch(host, 1, misbehave, buffers, NULL, 0, 0);
}

__attribute__((visibility("default"))) const tn_program tenon_program = {run};
