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

static void free_peer(tn_peer *peer) {
    tn_lobby_leave(&lobby, peer);
    tn_channel_free(peer->ch);
    tn_channel_free(peer->wakeup);
    close(peer->wakeup_writer);
    free(peer);
    atomic_fetch_sub(&connections, 1);
}

/* Waits until the connection has a partner, or its channel fails. */
static void wait_for_partner(tn_peer *peer) {
    bool is_client = peer->hello.role == TN_AS_CLIENT;
    while (tn_channel_ok(peer->ch)) {
        tn_channel *ready = tn_await(peer->ch, peer->wakeup, is_client ? TN_HEARTBEAT_MS : SERVER_HEARTBEAT_MS);
        if (ready == peer->wakeup) return;
        if (!ready) tn_send_wait(peer->ch, is_client ? tn_lobby_position(&lobby, peer) : 0);
        else if (tn_next_frame(peer->ch)) tn_channel_reject(peer->ch, "a frame before its turn");
    }
}

/* A server that was sent a request which it did not read may have said why. */
static void pass_close_reason(tn_channel *server, tn_channel *client) {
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
    if (tn_channel_ok(client)) pass_close_reason(server, client);
}

/* If the server turns out to have gone, the client keeps its place in the queue. */
static void serve_client(tn_peer *client) {
    for (;;) {
        wait_for_partner(client);
        tn_peer *server = tn_lobby_take_server(&lobby, client);
        if (!server) return;
        server->ch->timeout_ms = TN_GREETING_MS;
        tn_send_hello(server->ch, TN_AS_CLIENT, client->hello.key);
        tn_frame_type welcome = tn_next_frame(server->ch);
        server->ch->timeout_ms = TN_SILENCE_MS;
        if (welcome) {
            tn_log("%s has the '%s' at %s", client->name.text, client->hello.key, server->name.text);
            pass_frames(client->ch, server->ch, welcome);
        }
        free_peer(server);
        if (welcome) return;
        tn_lobby_requeue(&lobby, client);
    }
}

/* Returns true if a client's thread has taken the server. */
static bool offer_server(tn_peer *server) {
    tn_send_wait(server->ch, 0);
    wait_for_partner(server);
    return tn_lobby_hand_over(&lobby, server);
}

static void *attend(void *argument) {
    tn_peer *peer = argument;
    if (tn_accept_greeting(peer->ch, tls, TN_GREETING_MS, &peer->hello) && tn_lobby_enter(&lobby, peer)) {
        if (peer->hello.role == TN_AS_CLIENT) serve_client(peer);
        else if (offer_server(peer)) return NULL;
    }
    if (!tn_channel_ok(peer->ch) && !peer->ch->has_ended) {
        tn_log("%s: %s", peer->name.text, peer->ch->failure.message);
        tn_close_with(peer->ch, peer->ch->failure, TN_NO_STEP);
    }
    free_peer(peer);
    return NULL;
}

static bool admit(int fd, tn_address name) {
    int wakeup[2];
    tn_peer *peer = malloc(sizeof *peer);
    if (!peer || !tn_socket_pair(wakeup)) {
        free(peer), close(fd);
        return false;
    }
    *peer = (tn_peer){tn_channel_new(fd, TN_SILENCE_MS), .name = name, tn_channel_new(wakeup[0], 0), wakeup[1]};
    atomic_fetch_add(&connections, 1);
    pthread_t thread;
    if (peer->ch && peer->wakeup && pthread_create(&thread, NULL, attend, peer) == 0) return !pthread_detach(thread);
    free_peer(peer);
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
