/* A relay's matchmaking: the clients and servers that are connected, and which client gets which server. Clients with
 * the same key are served in order of arrival. All these functions are thread-safe. */
#ifndef TN_REMOTE_LOBBY_H
#define TN_REMOTE_LOBBY_H

#include <pthread.h>

#include "remote/messages.h"

/* A client or a server that is connected to the relay. Each has its own thread, until a server is handed over to the
 * thread of its client. */
typedef struct tn_peer {
    tn_channel *ch;
    tn_hello hello;
    tn_address name;
    tn_channel *wakeup; /* becomes readable once the peer has a partner */
    int wakeup_writer;

    /* These are guarded by the lobby's lock. */
    struct tn_peer *next, *partner;
    bool is_handed_over;
} tn_peer;

typedef struct {
    char text[TN_MAX_KEY_BYTES + 1];
    int servers;
    int64_t left_ms; /* when a server with this key last disconnected */
} tn_lobby_key;

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t handed_over;
    tn_peer *first; /* in order of arrival */
    tn_lobby_key keys[TN_MAX_RELAY_CONNECTIONS];
} tn_lobby;

/* Adds a peer, and pairs it if it can. This and tn_lobby_position fail a client's channel if its key is unknown. */
bool tn_lobby_enter(tn_lobby *lobby, tn_peer *peer);
void tn_lobby_leave(tn_lobby *lobby, tn_peer *peer);
/* How many clients are waiting ahead of this one. */
int tn_lobby_position(tn_lobby *lobby, tn_peer *client);

/* A server's thread calls this when it stops waiting. If the server has a partner, it returns true, and that client's
 * thread now owns the server and frees it. Otherwise it removes the server from the lobby. */
bool tn_lobby_hand_over(tn_lobby *lobby, tn_peer *server);
/* A client's thread calls this when it stops waiting, and gets its server. If it has none, this removes the client from
 * the lobby and returns NULL. */
tn_peer *tn_lobby_take_server(tn_lobby *lobby, tn_peer *client);
/* If a client's server turns out to be gone, this puts the client back in its old place in the queue. */
void tn_lobby_requeue(tn_lobby *lobby, tn_peer *client);

#endif
