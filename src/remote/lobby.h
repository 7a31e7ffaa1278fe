/* Who is at a relay, and whose turn it is. Any thread may call these. */
#ifndef TN_REMOTE_LOBBY_H
#define TN_REMOTE_LOBBY_H

#include <pthread.h>

#include "remote/messages.h"

/* A connection. Its own thread uses it, until a server's is handed over to its client's. */
typedef struct tn_guest {
    tn_channel *ch;
    tn_hello hello;
    tn_address name;
    tn_channel *bell; /* which can be read once there is a partner */
    int bell_push;

    /* The lobby's. */
    struct tn_guest *next, *partner;
    bool is_handed_over;
} tn_guest;

typedef struct {
    char text[TN_MAX_KEY_BYTES + 1];
    int servers;
    int64_t left_ms; /* when a server last left */
} tn_lobby_key;

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t handed_over;
    tn_guest *first; /* in the order that they came */
    tn_lobby_key keys[TN_MAX_RELAY_CONNECTIONS];
} tn_lobby;

/* A client's key is checked, by this and by tn_lobby_position. Their failures go to the guest's channel. */
bool tn_lobby_enter(tn_lobby *lobby, tn_guest *guest);
void tn_lobby_leave(tn_lobby *lobby, tn_guest *guest);
/* How many clients are waiting ahead of this one. */
int tn_lobby_position(tn_lobby *lobby, tn_guest *client);

/* For a server's thread that has stopped waiting. If there is a client, the server is now that client's to use and to
 * free. If not, it has left. */
bool tn_lobby_hand_over(tn_lobby *lobby, tn_guest *server);
/* For a client's thread that has stopped waiting: its server. If there is none, the client has left. */
tn_guest *tn_lobby_take_server(tn_lobby *lobby, tn_guest *client);
/* Puts a client whose server had gone back in its old place. */
void tn_lobby_requeue(tn_lobby *lobby, tn_guest *client);

#endif
