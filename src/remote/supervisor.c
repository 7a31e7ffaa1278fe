/* The supervisor of one session. It starts the worker, forwards frames between it and the client, enforces the
 * timeouts, and explains the worker's death. */
#include "remote/session.h"

#include <errno.h>
#include <fcntl.h>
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
#include "runtime/devices/devices.h"
#include "runtime/error.h"

typedef struct {
    const tn_service *service;
    tn_channel *client, *worker;
    pid_t pid; /* of the worker */
    tn_progress *progress;
    tn_frame_type request; /* the request being answered, or TN_NO_FRAME */
    long long oom_kills;   /* the system's count before the worker started */
} supervisor;

void *tn_shared_memory(size_t size) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

/* The number of processes that Linux's out-of-memory killer has killed; 0 on other systems. */
static long long count_oom_kills(void) {
    static const char name[] = "oom_kill ";
    FILE *file = fopen("/proc/vmstat", "re");
    long long count = 0;
    for (char line[128]; file && fgets(line, sizeof line, file);)
        if (strncmp(line, name, strlen(name)) == 0) count = strtoll(line + strlen(name), NULL, 10);
    if (file) fclose(file);
    return count;
}

/* Asks the out-of-memory killer to choose this process first, so that the server itself survives. */
static void volunteer_for_oom_kill(void) {
    FILE *file = fopen("/proc/self/oom_score_adj", "we");
    if (file) fputs("1000", file), fclose(file);
}

/* A thread in the worker that exits the process when the supervisor dies. Otherwise a kernel that never ends could run
 * forever. */
static void *follow_supervisor(void *lifeline) {
    while (poll(&(struct pollfd){*(int *)lifeline, POLLIN}, 1, -1) < 0) {
    }
    _exit(1);
}

/* All that a worker starts with, in memory that it shares with its supervisor. */
typedef struct {
    tn_progress progress;
    tn_store store;
    int fd, lifeline;
} handover;

static const char worker_flag[] = "--session-worker";
static const char *own_program;

static _Noreturn void become_worker(handover *h) {
    volunteer_for_oom_kill();
    pthread_t follower;
    tn_channel *ch = tn_channel_new(h->fd, TN_FOREVER);
    if (ch && pthread_create(&follower, NULL, follow_supervisor, &h->lifeline) == 0)
        tn_run_worker(ch, &h->store, &h->progress);
    _exit(1);
}

static handover *map_handover(int file) {
    void *memory = mmap(NULL, sizeof(handover), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

void tn_resume_worker(char *const *argv) {
    own_program = argv[0];
    bool is_worker =
        argv[0] && argv[1] && strcmp(argv[1], worker_flag) == 0 && lseek(STDIN_FILENO, 0, SEEK_END) == sizeof(handover);
    handover *h = is_worker ? map_handover(STDIN_FILENO) : NULL;
    if (h) become_worker(h);
}

/* Only a driver that needs it gets a new program, since one that runs under an emulator may be unable to start itself.
 */
static bool worker_must_exec(void) {
    for (const tn_api *api = tn_apis; api->name; api++)
        if (api->driver && api->driver->needs_exec) return true;
    return false;
}

/* The handover's file becomes the new program's standard input. */
static _Noreturn void exec_worker(const handover *h, int file) {
    if (dup2(file, STDIN_FILENO) == 0 && fcntl(h->fd, F_SETFD, 0) == 0 && fcntl(h->lifeline, F_SETFD, 0) == 0)
        execvp(own_program, (char *const[]){(char *)own_program, (char *)worker_flag, NULL});
    tn_log("cannot start %s again for a session: %s", own_program, strerror(errno));
    _exit(1);
}

/* Nothing is released on failure, since the supervisor's process exits when its session ends. */
static bool start_worker(supervisor *s, const tn_store *store) {
    int talk[2], lifeline[2];
    FILE *file = worker_must_exec() ? tmpfile() : NULL;
    handover *h = NULL;
    if (!worker_must_exec()) h = tn_shared_memory(sizeof *h);
    else if (file && ftruncate(fileno(file), sizeof *h) == 0) h = map_handover(fileno(file));
    if (!h || !tn_socket_pair(talk) || !tn_socket_pair(lifeline)) return false;
    *h = (handover){{TN_NO_STEP}, *store, talk[1], lifeline[1]};
    s->progress = &h->progress;
    s->worker = tn_channel_new(talk[0], s->service->run_seconds * 1000);
    s->oom_kills = count_oom_kills();
    if (!s->worker || (s->pid = fork()) < 0) return false;
    if (s->pid == 0) {
        close(talk[0]), close(lifeline[0]), close(s->client->fd);
        if (file) exec_worker(h, fileno(file));
        become_worker(h);
    }
    if (file) fclose(file);
    close(talk[1]), close(lifeline[1]);
    return true;
}

static const char *activity(const supervisor *s) {
    switch (s->request) {
    case TN_RUN: return "running the model";
    case TN_LOAD: return "loading the model";
    case TN_UPLOAD: return "storing the model";
    default: return "waiting for a request";
    }
}

static void pass_request(supervisor *s) {
    tn_channel *ready = tn_await(s->worker, s->client, s->service->idle_seconds * 1000);
    if (!ready)
        tn_channel_fail(s->client, TN_REMOTE,
                        "the session was idle for %d s, and so was closed; connect again, or start the server with a "
                        "longer --idle-timeout",
                        s->service->idle_seconds);
    else if (ready == s->worker && tn_next_frame(s->worker)) tn_channel_reject(s->worker, "an answer to no request");
    else if (ready == s->client && (s->request = tn_next_frame(s->client)))
        tn_frame_forward(s->client, s->request, s->worker);
}

/* Waits for the worker's answer, and sends heartbeats to the client. The timeout restarts for each run of a request. */
static bool await_answer(supervisor *s) {
    unsigned runs = atomic_load(&s->progress->runs);
    for (int64_t since = tn_clock_ms(); tn_channel_ok(s->client);) {
        tn_channel *ready = tn_await(s->worker, s->client, TN_HEARTBEAT_MS);
        if (ready == s->worker) return true;
        if (ready && tn_next_frame(s->client)) tn_channel_reject(s->client, "a request before the last was answered");
        unsigned now = atomic_load(&s->progress->runs);
        if (now != runs) runs = now, since = tn_clock_ms();
        if (tn_clock_ms() - since >= s->service->run_seconds * INT64_C(1000))
            tn_channel_fail(s->client, TN_REMOTE,
                            "timed out after %d s of %s; if it needs longer, start the server with a longer --timeout",
                            s->service->run_seconds, activity(s));
        tn_send_wait(s->client, 0);
    }
    return false;
}

static void pass_answer(supervisor *s) {
    tn_frame_type type = tn_next_frame(s->worker);
    if (type == TN_CLOSE) {
        tn_error reason;
        tn_read_failure(s->worker, &reason);
        tn_channel_fail(s->client, reason.status, "%s", reason.message);
    } else if (type && tn_frame_forward(s->worker, type, s->client)) {
        s->request = TN_NO_FRAME;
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

static void explain_death(const supervisor *s, int status, tn_error *reason) {
    int number = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    if (!number)
        tn_error_format(reason, TN_REMOTE, "the session's process exited with status %d while %s; see the server's log",
                        WEXITSTATUS(status), activity(s));
    else if (number == SIGKILL)
        tn_error_format(reason, TN_NO_MEMORY,
                        "the session's process was killed (SIGKILL) while %s, %s the machine ran out of memory; try "
                        "smaller inputs, or fewer --threads",
                        activity(s), count_oom_kills() > s->oom_kills ? "because" : "perhaps because");
    else
        tn_error_format(reason, TN_REMOTE, "the session's process crashed with %s (%s) while %s; %s",
                        signal_name(number), strsignal(number), activity(s),
                        number == SIGILL ? "check that the target's -mcpu is the server's"
                                         : "that is a fault in Tenon or a driver: please report it, with the model");
}

int tn_supervise_session(tn_channel *client, const tn_service *service, const tn_store *store, tn_error *reason) {
    supervisor s = {service, client};
    if (!start_worker(&s, store)) {
        tn_error_format(reason, TN_REMOTE, "cannot start a process for the session: %s", strerror(errno));
        tn_channel_free(s.worker);
        return TN_NO_STEP;
    }
    while (tn_channel_ok(client) && tn_channel_ok(s.worker)) {
        if (!s.request) pass_request(&s);
        else if (await_answer(&s)) pass_answer(&s);
    }
    int status = 0;
    kill(s.pid, SIGKILL); /* a worker that is already dying keeps its own exit status */
    while (waitpid(s.pid, &status, 0) < 0 && errno == EINTR) {
    }
    tn_store_abandon(store, s.pid);
    if (!tn_channel_ok(client)) *reason = client->failure;
    else if (s.worker->has_ended) explain_death(&s, status, reason);
    else tn_error_format(reason, TN_REMOTE, "the session's process failed: %.1900s", s.worker->failure.message);
    if (client->has_ended && !s.request) tn_error_format(reason, TN_REMOTE, "the client left");
    tn_channel_free(s.worker);
    return s.progress->step;
}
