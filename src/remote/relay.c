/* The relay: a thread for each connection. Once a client has a server, its thread passes frames between the two. */
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "remote/lobby.h"
#include "remote/service.h"
#include "runtime/error.h"

enum { SERVER_HEARTBEAT_MS = 10 * TN_HEARTBEAT_MS, FULL_POLL_MS = 50 };

static tn_lobby lobby = {.lock = PTHREAD_MUTEX_INITIALIZER, .handed_over = PTHREAD_COND_INITIALIZER};
static tn_tls_context *tls;
static atomic_int connections;

static void free_guest(tn_guest *guest) {
    tn_lobby_leave(&lobby, guest);
    tn_channel_free(guest->ch);
    tn_channel_free(guest->bell);
    close(guest->bell_push);
    free(guest);
    atomic_fetch_sub(&connections, 1);
}

/* Until it has a partner, or its channel fails. */
static void wait_for_partner(tn_guest *guest) {
    bool is_client = guest->hello.role == TN_AS_CLIENT;
    while (tn_channel_ok(guest->ch)) {
        tn_channel *ready = tn_await(guest->ch, guest->bell, is_client ? TN_HEARTBEAT_MS : SERVER_HEARTBEAT_MS);
        if (ready == guest->bell) return;
        if (!ready) tn_send_wait(guest->ch, is_client ? tn_lobby_position(&lobby, guest) : 0);
        else if (tn_next_frame(guest->ch)) tn_channel_reject(guest->ch, "a frame before its turn");
    }
}

/* A server that was sent a request which it did not read may have said why. */
static void pass_last_words(tn_channel *server, tn_channel *client) {
    tn_error reason;
    tn_error_format(&reason, TN_REMOTE, "the relay lost the server: %.1900s", server->failure.message);
    int step = TN_NO_STEP;
    if (server->cannot_send) tn_channel_read_on(server);
    if (tn_next_frame(server) == TN_CLOSE) step = tn_read_failure(server, &reason);
    tn_close_with(client, reason, step);
}

/* The server limits how long a session may be idle, so the relay need not. */
static void pass_frames(tn_channel *client, tn_channel *server, tn_frame_type welcome) {
    tn_frame_type type = welcome;
    for (tn_channel *from = server; type && tn_frame_forward(from, type, from == server ? client : server);) {
        if (type == TN_CLOSE) {
            tn_channel_linger(client);
            return;
        }
        do from = tn_await(server, client, TN_FOREVER);
        while (!from);
        type = tn_next_frame(from);
    }
    if (tn_channel_ok(client)) pass_last_words(server, client);
}

/* A server that turns out to have gone costs the client nothing. */
static void serve_client(tn_guest *client) {
    for (;;) {
        wait_for_partner(client);
        tn_guest *server = tn_lobby_take_server(&lobby, client);
        if (!server) return;
        server->ch->patience_ms = TN_GREETING_MS;
        tn_send_hello(server->ch, TN_AS_CLIENT, client->hello.key);
        tn_frame_type welcome = tn_next_frame(server->ch);
        server->ch->patience_ms = TN_SILENCE_MS;
        if (welcome) {
            tn_log("%s has the '%s' at %s", client->name.text, client->hello.key, server->name.text);
            pass_frames(client->ch, server->ch, welcome);
        }
        free_guest(server);
        if (welcome) return;
        tn_lobby_requeue(&lobby, client);
    }
}

/* True if a client's thread has taken it. */
static bool offer_server(tn_guest *server) {
    tn_send_wait(server->ch, 0);
    wait_for_partner(server);
    return tn_lobby_hand_over(&lobby, server);
}

static void *attend(void *argument) {
    tn_guest *guest = argument;
    if (tn_be_introduced(guest->ch, tls, TN_GREETING_MS, &guest->hello) && tn_lobby_enter(&lobby, guest)) {
        if (guest->hello.role == TN_AS_CLIENT) serve_client(guest);
        else if (offer_server(guest)) return NULL;
    }
    if (!tn_channel_ok(guest->ch) && !guest->ch->has_ended) {
        tn_log("%s: %s", guest->name.text, guest->ch->failure.message);
        tn_close_with(guest->ch, guest->ch->failure, TN_NO_STEP);
    }
    free_guest(guest);
    return NULL;
}

static bool admit(int fd, tn_address name) {
    int bell[2];
    tn_guest *guest = malloc(sizeof *guest);
    if (!guest || !tn_socket_pair(bell)) {
        free(guest), close(fd);
        return false;
    }
    *guest = (tn_guest){tn_channel_new(fd, TN_SILENCE_MS), .name = name, tn_channel_new(bell[0], 0), bell[1]};
    atomic_fetch_add(&connections, 1);
    pthread_t thread;
    if (guest->ch && guest->bell && pthread_create(&thread, NULL, attend, guest) == 0) return !pthread_detach(thread);
    free_guest(guest);
    return false;
}

/* Past the limit, callers wait in the system's queue. */
tn_status tn_relay(const tn_service *service, tn_error *err) {
    int listener;
    TN_TRY(tn_service_listen(service, &listener, err));
    tls = service->tls;
    for (;;) {
        bool is_full = atomic_load(&connections) >= TN_MAX_RELAY_CONNECTIONS;
        if (poll(&(struct pollfd){listener, POLLIN}, !is_full, is_full ? FULL_POLL_MS : -1) <= 0) continue;
        tn_address name;
        int fd = tn_accept(listener, &name);
        if (fd >= 0 && !admit(fd, name)) tn_log("%s: turned away, for want of memory, files or threads", name.text);
    }
}
