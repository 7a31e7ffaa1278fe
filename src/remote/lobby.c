/* Pairs a relay's clients with its servers, by key. */
#include "remote/lobby.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

enum { KEYS = TN_MAX_RELAY_CONNECTIONS };

/* A server reconnects after each session, so its key is remembered for a while after it leaves. */
static bool is_known(const tn_lobby_key *key) {
    return key->servers || (key->text[0] && tn_clock_ms() - key->left_ms < TN_KEY_GRACE_MS);
}

static tn_lobby_key *find_key(tn_lobby *lobby, const char *text) {
    for (tn_lobby_key *key = lobby->keys; key < lobby->keys + KEYS; key++)
        if (is_known(key) && strcmp(key->text, text) == 0) return key;
    return NULL;
}

/* Reuses the row that has been without a server for longest. One exists, as there are as many rows as connections. */
static tn_lobby_key *add_key(tn_lobby *lobby, const tn_hello *hello) {
    tn_lobby_key *oldest = lobby->keys;
    for (tn_lobby_key *key = lobby->keys; key < lobby->keys + KEYS; key++)
        if (!key->servers && (oldest->servers || key->left_ms < oldest->left_ms)) oldest = key;
    memcpy(oldest->text, hello->key, sizeof oldest->text);
    return oldest;
}

static bool check_key(tn_lobby *lobby, const tn_peer *client) {
    if (find_key(lobby, client->hello.key)) return true;
    char list[1600] = "";
    for (const tn_lobby_key *key = lobby->keys; key < lobby->keys + KEYS; key++) {
        size_t used = strlen(list);
        if (is_known(key))
            snprintf(list + used, sizeof list - used, "%s'%.*s'", used ? ", " : "the keys are ", TN_MAX_KEY_BYTES,
                     key->text);
    }
    const char *keys =
        *list ? list : "no server has dialled in; start one with `tenon serve --relay HOST:PORT --key K`";
    if (*client->hello.key)
        tn_channel_fail(client->ch, TN_BAD_ARGUMENT, "no server has the key '%s'; %s", client->hello.key, keys);
    else tn_channel_fail(client->ch, TN_BAD_ARGUMENT, "this is a relay, so ask for a server with --key; %s", keys);
    return false;
}

static bool is_waiting(const tn_peer *peer, tn_role role, const char *key) {
    return !peer->partner && peer->hello.role == role && strcmp(peer->hello.key, key) == 0;
}

static void pair(tn_lobby *lobby, const char *key) {
    tn_peer *client = lobby->first, *server = lobby->first;
    while (client && !is_waiting(client, TN_AS_CLIENT, key)) client = client->next;
    while (server && !is_waiting(server, TN_AS_SERVER, key)) server = server->next;
    if (!client || !server) return;
    client->partner = server, server->partner = client;
    send(client->wakeup_writer, "", 1, MSG_NOSIGNAL);
    send(server->wakeup_writer, "", 1, MSG_NOSIGNAL);
}

static tn_peer **link_to(tn_lobby *lobby, const tn_peer *peer) {
    tn_peer **link = &lobby->first;
    while (*link && *link != peer) link = &(*link)->next;
    return link;
}

bool tn_lobby_enter(tn_lobby *lobby, tn_peer *peer) {
    pthread_mutex_lock(&lobby->lock);
    if (peer->hello.role == TN_AS_CLIENT) {
        check_key(lobby, peer);
    } else if (*peer->hello.key) {
        tn_lobby_key *key = find_key(lobby, peer->hello.key);
        (key ? key : add_key(lobby, &peer->hello))->servers++;
    } else {
        tn_channel_reject(peer->ch, "a server with no key");
    }
    bool has_entered = tn_channel_ok(peer->ch);
    if (has_entered) {
        *link_to(lobby, NULL) = peer;
        pair(lobby, peer->hello.key);
    }
    pthread_mutex_unlock(&lobby->lock);
    return has_entered;
}

static void remove_peer(tn_lobby *lobby, const tn_peer *peer) {
    tn_peer **link = link_to(lobby, peer);
    if (!*link) return;
    *link = peer->next;
    tn_lobby_key *key = peer->hello.role == TN_AS_SERVER ? find_key(lobby, peer->hello.key) : NULL;
    if (key) key->servers--, key->left_ms = tn_clock_ms();
}

void tn_lobby_leave(tn_lobby *lobby, tn_peer *peer) {
    pthread_mutex_lock(&lobby->lock);
    remove_peer(lobby, peer);
    pthread_mutex_unlock(&lobby->lock);
}

int tn_lobby_position(tn_lobby *lobby, tn_peer *client) {
    pthread_mutex_lock(&lobby->lock);
    int ahead = 0;
    for (const tn_peer *other = lobby->first; other && other != client; other = other->next)
        ahead += is_waiting(other, TN_AS_CLIENT, client->hello.key);
    check_key(lobby, client);
    pthread_mutex_unlock(&lobby->lock);
    return ahead;
}

bool tn_lobby_hand_over(tn_lobby *lobby, tn_peer *server) {
    pthread_mutex_lock(&lobby->lock);
    bool has_client = server->is_handed_over = server->partner != NULL;
    if (has_client) pthread_cond_broadcast(&lobby->handed_over);
    else remove_peer(lobby, server);
    pthread_mutex_unlock(&lobby->lock);
    return has_client;
}

tn_peer *tn_lobby_take_server(tn_lobby *lobby, tn_peer *client) {
    pthread_mutex_lock(&lobby->lock);
    tn_peer *server = client->partner;
    if (!server) remove_peer(lobby, client);
    while (server && !server->is_handed_over) pthread_cond_wait(&lobby->handed_over, &lobby->lock);
    pthread_mutex_unlock(&lobby->lock);
    return server;
}

void tn_lobby_requeue(tn_lobby *lobby, tn_peer *client) {
    char byte;
    pthread_mutex_lock(&lobby->lock);
    while (recv(client->wakeup->fd, &byte, 1, 0) > 0) {
    }
    client->partner = NULL;
    pair(lobby, client->hello.key);
    pthread_mutex_unlock(&lobby->lock);
}
