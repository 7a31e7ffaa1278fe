#include "remote/session.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "remote/messages.h"
#include "runtime/error.h"

typedef struct {
    const tn_service *service;
    tn_channel *client, *worker;
    pid_t pid; /* of the worker */
    tn_progress *progress;
    tn_frame_type request; /* that is being answered, or TN_NO_FRAME */
    long long oom_kills;   /* before the worker started */
} keeper;

void *tn_shared_memory(size_t size) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

/* How many processes Linux has killed for want of memory; 0 on other systems. */
static long long count_oom_kills(void) {
    static const char name[] = "oom_kill ";
    FILE *file = fopen("/proc/vmstat", "re");
    long long count = 0;
    for (char line[128]; file && fgets(line, sizeof line, file);)
        if (strncmp(line, name, strlen(name)) == 0) count = strtoll(line + strlen(name), NULL, 10);
    if (file) fclose(file);
    return count;
}

/* When memory runs out, it is the worker that should go, and not the server. */
static void volunteer_for_oom_kill(void) {
    FILE *file = fopen("/proc/self/oom_score_adj", "we");
    if (file) fputs("1000", file), fclose(file);
}

/* So that a kernel which never ends cannot outlive a keeper that was killed. */
static void *follow_keeper(void *lifeline) {
    while (poll(&(struct pollfd){*(int *)lifeline, POLLIN}, 1, -1) < 0) {
    }
    _exit(1);
}

static _Noreturn void become_worker(const keeper *k, const tn_store *store, int fd, int lifeline) {
    close(k->client->fd);
    volunteer_for_oom_kill();
    pthread_t follower;
    tn_channel *ch = tn_channel_new(fd, TN_FOREVER);
    if (ch && pthread_create(&follower, NULL, follow_keeper, &lifeline) == 0) tn_work_for(ch, store, k->progress);
    _exit(1);
}

/* A keeper's process ends with its session, which frees all of this. */
static bool start_worker(keeper *k, const tn_store *store) {
    int talk[2], lifeline[2];
    k->progress = tn_shared_memory(sizeof *k->progress);
    if (!k->progress || !tn_socket_pair(talk) || !tn_socket_pair(lifeline)) return false;
    k->worker = tn_channel_new(talk[0], k->service->run_seconds * 1000);
    k->progress->step = TN_NO_STEP;
    k->oom_kills = count_oom_kills();
    if (!k->worker || (k->pid = fork()) < 0) return false;
    if (k->pid == 0) {
        close(talk[0]), close(lifeline[0]);
        become_worker(k, store, talk[1], lifeline[1]);
    }
    close(talk[1]), close(lifeline[1]);
    return true;
}

static const char *activity(const keeper *k) {
    switch (k->request) {
    case TN_RUN: return "running the model";
    case TN_LOAD: return "loading the model";
    case TN_UPLOAD: return "storing the model";
    default: return "waiting for a request";
    }
}

static void pass_request(keeper *k) {
    tn_channel *ready = tn_await(k->worker, k->client, k->service->idle_seconds * 1000);
    if (!ready)
        tn_channel_fail(k->client, TN_REMOTE,
                        "the session was idle for %d s, and so was closed; connect again, or start the server with a "
                        "longer --idle-timeout",
                        k->service->idle_seconds);
    else if (ready == k->worker && tn_next_frame(k->worker)) tn_channel_reject(k->worker, "an answer to no request");
    else if (ready == k->client && (k->request = tn_next_frame(k->client)))
        tn_frame_forward(k->client, k->request, k->worker);
}

/* Each of a request's runs gets the whole of the time. */
static bool await_answer(keeper *k) {
    unsigned runs = atomic_load(&k->progress->runs);
    for (int64_t since = tn_clock_ms(); tn_channel_ok(k->client);) {
        tn_channel *ready = tn_await(k->worker, k->client, TN_HEARTBEAT_MS);
        if (ready == k->worker) return true;
        if (ready && tn_next_frame(k->client)) tn_channel_reject(k->client, "a request before the last was answered");
        unsigned now = atomic_load(&k->progress->runs);
        if (now != runs) runs = now, since = tn_clock_ms();
        if (tn_clock_ms() - since >= k->service->run_seconds * INT64_C(1000))
            tn_channel_fail(k->client, TN_REMOTE,
                            "timed out after %d s of %s; if it needs longer, start the server with a longer --timeout",
                            k->service->run_seconds, activity(k));
        tn_send_wait(k->client, 0);
    }
    return false;
}

static void pass_answer(keeper *k) {
    tn_frame_type type = tn_next_frame(k->worker);
    if (type == TN_CLOSE) {
        tn_error reason;
        tn_read_failure(k->worker, &reason);
        tn_channel_fail(k->client, reason.status, "%s", reason.message);
    } else if (type && tn_frame_forward(k->worker, type, k->client)) {
        k->request = TN_NO_FRAME;
    }
}

static const char *signal_name(int number) {
    switch (number) {
    case SIGSEGV: return "SIGSEGV";
    case SIGBUS: return "SIGBUS";
    case SIGILL: return "SIGILL";
    case SIGFPE: return "SIGFPE";
    case SIGABRT: return "SIGABRT";
    case SIGTRAP: return "SIGTRAP";
    default: return "a signal";
    }
}

static void explain_death(const keeper *k, int status, tn_error *reason) {
    int number = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    if (!number)
        tn_error_format(reason, TN_REMOTE, "the session's process exited with status %d while %s; see the server's log",
                        WEXITSTATUS(status), activity(k));
    else if (number == SIGKILL)
        tn_error_format(reason, TN_NO_MEMORY,
                        "the session's process was killed (SIGKILL) while %s, %s the machine ran out of memory; try "
                        "smaller inputs, or fewer --threads",
                        activity(k), count_oom_kills() > k->oom_kills ? "because" : "perhaps because");
    else
        tn_error_format(reason, TN_REMOTE, "the session's process crashed with %s (%s) while %s; %s",
                        signal_name(number), strsignal(number), activity(k),
                        number == SIGILL ? "check that the target's -mcpu is the server's"
                                         : "that is a fault in Tenon or a driver: please report it, with the model");
}

int tn_keep_session(tn_channel *client, const tn_service *service, const tn_store *store, tn_error *reason) {
    keeper k = {service, client};
    if (!start_worker(&k, store)) {
        tn_error_format(reason, TN_REMOTE, "cannot start a process for the session: %s", strerror(errno));
        tn_channel_free(k.worker);
        return TN_NO_STEP;
    }
    while (tn_channel_ok(client) && tn_channel_ok(k.worker)) {
        if (!k.request) pass_request(&k);
        else if (await_answer(&k)) pass_answer(&k);
    }
    int status = 0;
    kill(k.pid, SIGKILL); /* one that is already dying keeps its own cause */
    while (waitpid(k.pid, &status, 0) < 0 && errno == EINTR) {
    }
    tn_store_abandon(store, k.pid);
    if (!tn_channel_ok(client)) *reason = client->failure;
    else if (k.worker->has_ended) explain_death(&k, status, reason);
    else tn_error_format(reason, TN_REMOTE, "the session's process failed: %.1900s", k.worker->failure.message);
    if (client->has_ended && !k.request) tn_error_format(reason, TN_REMOTE, "the client left");
    tn_channel_free(k.worker);
    return k.progress->step;
}
