/* The frame types and limits of the remote protocol, which docs/protocol.md describes in full. */
#ifndef TN_REMOTE_PROTOCOL_H
#define TN_REMOTE_PROTOCOL_H

#include <stdint.h>

enum { TN_PROTOCOL_VERSION = 1 };

/* The header, CLOSE, and the version that starts a HELLO are the same in every version. */
typedef enum {
    TN_NO_FRAME,
    TN_HELLO,
    TN_CLOSE,
    TN_WAIT,
    TN_WELCOME,
    TN_FAILED,
    TN_DONE,
    TN_LOAD,
    TN_MISSING,
    TN_UPLOAD,
    TN_LOADED,
    TN_RUN,
    TN_RESULT,
    TN_UNLOAD,
    TN_FRAME_TYPES
} tn_frame_type;

typedef struct {
    int64_t type, length;
} tn_frame;

typedef enum { TN_AS_CLIENT = 1, TN_AS_SERVER = 2 } tn_role;

#define TN_MAX_BULK_BYTES (INT64_C(1) << 32) /* the body of UPLOAD, RUN or RESULT */
enum {
    TN_MAX_CONTROL_BYTES = 1 << 16, /* the body of any other frame */
    TN_MAX_KEY_BYTES = 64,
    TN_MAX_MODELS = 64,
    TN_MAX_RUNS = 10000,
    TN_MAX_LAUNCHES = 1 << 20, /* in the profile of one run */
    TN_MAX_SERVER_CONNECTIONS = 64,
    TN_MAX_RELAY_CONNECTIONS = 256,
    TN_HASH_BYTES = 32,
    TN_NO_STEP = -1,
};

enum {
    TN_HEARTBEAT_MS = 1000,
    TN_GREETING_MS = 30000, /* from connecting to the end of HELLO */
    TN_SILENCE_MS = 60000,
    TN_KEY_GRACE_MS = 30000, /* how long a relay remembers a key that has no server */
};

#endif
