/* The server's own process. It forks a supervisor for each connection, and neither reads a socket nor touches a GPU. */
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "remote/messages.h"
#include "remote/report.h"
#include "remote/session.h"
#include "runtime/error.h"

enum { SLOTS = TN_MAX_SERVER_CONNECTIONS, PROBE_SECONDS = 120, QUEUE_POLL_MS = 10 };
enum { FIRST_RETRY_MS = 50, LAST_RETRY_MS = 2000, EXIT_REFUSED = 3 };

/* What the server's processes share. */
typedef struct {
    tn_report report;
    atomic_uint last_ticket, tickets[SLOTS]; /* of the clients that know the secret; 0 for none */
    tn_error refusal;                        /* by the relay */
} commons;

typedef struct {
    const tn_service *service;
    tn_store store;
    commons *shared;
    int listener;    /* -1 with a relay */
    int lifeline[2]; /* only the server has the first, so supervisors learn from the second that it has gone */
    pid_t supervisors[SLOTS];
} server;

static int child_alarm[2];

static void note_child(int signal_number) {
    int saved = errno;
    ssize_t written = write(child_alarm[0], &signal_number, 1);
    (void)written; /* if it is full, the server will wake anyway */
    errno = saved;
}

/* Devices are listed in a child process, since a driver does not survive a fork, and a broken one may crash or hang. */
static void probe(tn_report *report, const char *api) {
    int status = -1;
    pid_t child = fork();
    if (child == 0) {
        alarm(PROBE_SECONDS);
        tn_report_add_api(report, api);
        _exit(0);
    }
    while (child > 0 && waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
    if (status)
        tn_report_add_broken_api(report, api, "its driver crashed or hung when asked for devices; reinstall it");
}

static int count_ahead(const commons *shared, unsigned ticket) {
    int count = 0;
    for (int i = 0; i < SLOTS; i++) {
        unsigned other = atomic_load(&shared->tickets[i]);
        count += other && other < ticket;
    }
    return count;
}

/* First come, first served. Until a supervisor has stored its ticket, it counts as ahead of everyone. */
static bool wait_for_turn(const server *s, int slot, tn_channel *client) {
    atomic_store(&s->shared->tickets[slot], 1);
    unsigned ticket = atomic_fetch_add(&s->shared->last_ticket, 1) + 2;
    atomic_store(&s->shared->tickets[slot], ticket);
    for (int polls = 1, ahead; (ahead = count_ahead(s->shared, ticket) - s->service->sessions) >= 0; polls++) {
        if (tn_await(client, NULL, QUEUE_POLL_MS) && tn_next_frame(client))
            tn_channel_reject(client, "an early request");
        if (polls % (TN_HEARTBEAT_MS / QUEUE_POLL_MS) == 0) tn_send_wait(client, ahead);
        if (!tn_channel_ok(client)) return false;
    }
    return true;
}

static bool is_welcome(const server *s, tn_channel *client, const tn_hello *hello) {
    const char *key = s->service->key;
    if (hello->role != TN_AS_CLIENT)
        tn_channel_fail(client, TN_BAD_ARGUMENT, "this is a server, and not a relay; start one with `tenon relay`");
    else if (*hello->key && !*key)
        tn_channel_fail(client, TN_BAD_ARGUMENT, "no server has the key '%s'; this one has none, so drop --key",
                        hello->key);
    else if (*hello->key && strcmp(hello->key, key) != 0)
        tn_channel_fail(client, TN_BAD_ARGUMENT, "no server has the key '%s'; this one's is '%s'", hello->key, key);
    return tn_channel_ok(client);
}

/* A client that failed on its way here is only told why. */
static void attend(const server *s, int slot, tn_channel *client, const tn_hello *hello, const char *name) {
    client->timeout_ms = s->service->idle_seconds * 1000;
    bool is_admitted = tn_channel_ok(client) && is_welcome(s, client, hello) && wait_for_turn(s, slot, client) &&
                       tn_send_report(client, &s->shared->report);
    tn_error reason = client->failure;
    int step = is_admitted ? tn_supervise_session(client, s->service, &s->store, &reason) : TN_NO_STEP;
    atomic_store(&s->shared->tickets[slot], 0);
    tn_log("%s: %s", name, reason.message);
    tn_close_with(client, reason, step);
}

static void answer_call(const server *s, int slot, int fd, const char *name) {
    int idle_ms = s->service->idle_seconds * 1000;
    tn_channel *client = tn_channel_new(fd, idle_ms);
    if (!client) return;
    client->lifeline = s->lifeline[1];
    tn_hello hello;
    tn_accept_greeting(client, s->service->tls, idle_ms < TN_GREETING_MS ? idle_ms : TN_GREETING_MS, &hello);
    attend(s, slot, client, &hello, name);
    tn_channel_free(client);
}

/* Dials the relay, and waits there until it passes on a client's HELLO. `problem` is the last that was logged. */
static tn_status stand_by(const server *s, int slot, tn_error *problem, tn_error *err) {
    const tn_service *service = s->service;
    int fd;
    TN_TRY(tn_dial(service->relay, TN_GREETING_MS, &fd, err));
    tn_channel *ch = tn_channel_new(fd, TN_SILENCE_MS);
    if (!ch) return TN_ERROR(err, TN_REMOTE, "out of memory for a connection");
    ch->lifeline = s->lifeline[1];
    tn_connect_and_greet(ch, service->tls, TN_AS_SERVER, service->key);
    tn_frame_type type = tn_next_frame(ch);
    if (type == TN_WAIT) {
        tn_log("waiting at the relay %s under the key '%s'", service->relay, service->key);
        problem->message[0] = '\0';
    }
    while (type == TN_WAIT) type = tn_next_frame(ch);
    if (type == TN_CLOSE) tn_read_close(ch);
    tn_hello hello;
    tn_status status = TN_OK;
    if (tn_read_hello(ch, type, &hello)) attend(s, slot, ch, &hello, "a client of the relay");
    else status = TN_ERROR(err, ch->failure.status, "relay %.300s: %.1700s", service->relay, ch->failure.message);
    tn_channel_free(ch);
    return status;
}

/* It tries for ever, unless the relay refuses it. Returns the supervisor's exit status. */
static int serve_through_relay(const server *s, int slot) {
    tn_error problem = {0}, err;
    for (int pause_ms = FIRST_RETRY_MS; stand_by(s, slot, &problem, &err) != TN_OK;) {
        if (err.status != TN_REMOTE) {
            s->shared->refusal = err;
            return EXIT_REFUSED;
        }
        if (!problem.message[0]) pause_ms = FIRST_RETRY_MS;
        if (poll(&(struct pollfd){s->lifeline[1], POLLIN}, 1, pause_ms) > 0) break;
        if (strcmp(err.message, problem.message) != 0) tn_log("%s; trying again", err.message);
        problem = err;
        pause_ms = 2 * pause_ms < LAST_RETRY_MS ? 2 * pause_ms : LAST_RETRY_MS;
    }
    return 0;
}

/* Supervisors exit once the server has, and not on the same signal, so that they can tell their clients. */
static void start_supervisor(server *s, int slot, int fd, const char *name) {
    pid_t child = fork();
    if (child == 0) {
        signal(SIGCHLD, SIG_DFL), signal(SIGINT, SIG_IGN), signal(SIGTERM, SIG_IGN);
        close(s->lifeline[0]), close(child_alarm[0]), close(child_alarm[1]);
        if (fd < 0) _exit(serve_through_relay(s, slot));
        close(s->listener);
        answer_call(s, slot, fd, name);
        _exit(0);
    }
    if (child > 0) s->supervisors[slot] = child;
    else tn_log("cannot start a process for a session: %s", strerror(errno));
    if (fd >= 0) close(fd);
}

/* Returns SLOTS if there is none. */
static int slot_of(const server *s, pid_t supervisor) {
    int slot = 0;
    while (slot < SLOTS && s->supervisors[slot] != supervisor) slot++;
    return slot;
}

/* Returns false if the relay has refused the server. */
static bool reap(server *s) {
    char notes[64];
    while (read(child_alarm[1], notes, sizeof notes) > 0) {
    }
    int status;
    for (pid_t child; (child = waitpid(-1, &status, WNOHANG)) > 0;) {
        int slot = slot_of(s, child);
        if (slot == SLOTS) continue;
        if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_REFUSED) return false;
        s->supervisors[slot] = 0;
        atomic_store(&s->shared->tickets[slot], 0);
    }
    return true;
}

static tn_status prepare(server *s, tn_error *err) {
    TN_TRY(tn_store_open(&s->store, s->service->store_megabytes, err));
    s->shared = tn_shared_memory(sizeof *s->shared);
    if (!s->shared) return TN_ERROR(err, TN_NO_MEMORY, "out of memory for the server");
    signal(SIGCHLD, SIG_DFL); /* if the parent ignored it, there would be no children to wait for */
    tn_report_start(&s->shared->report);
    for (int i = 0; tn_device_api(i); i++) probe(&s->shared->report, tn_device_api(i));
    if (!tn_socket_pair(s->lifeline) || !tn_socket_pair(child_alarm))
        return TN_ERROR(err, TN_REMOTE, "cannot start the server: %s", strerror(errno));
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = note_child, .sa_flags = SA_RESTART}, NULL);
    return s->service->relay ? TN_OK : tn_service_listen(s->service, &s->listener, err);
}

tn_status tn_serve(const tn_service *service, tn_error *err) {
    server s = {service, .listener = -1};
    TN_TRY(prepare(&s, err));
    while (reap(&s)) {
        for (int slot = 0; service->relay && slot < service->sessions; slot++)
            if (!s.supervisors[slot]) start_supervisor(&s, slot, -1, NULL);
        int slot = slot_of(&s, 0); /* while there is none, callers wait in the system's queue */
        struct pollfd fds[] = {{slot < SLOTS ? s.listener : -1, POLLIN}, {child_alarm[1], POLLIN}};
        if (poll(fds, 2, LAST_RETRY_MS) <= 0 || !fds[0].revents) continue;
        tn_address peer;
        int fd = tn_accept(s.listener, &peer);
        if (fd >= 0) start_supervisor(&s, slot, fd, peer.text);
    }
    return TN_ERROR(err, s.shared->refusal.status, "%s", s.shared->refusal.message);
}
