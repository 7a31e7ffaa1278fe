/* Reads Protocol Buffers messages in place, one field at a time:
 *     for (tn_proto p = tn_proto_open(bytes); tn_proto_next(c, &p);)
 *         if (p.number == NAME) name = tn_proto_string(c, &p);
 * Nothing is read outside the message. Damage, or a field of the wrong wire type, is TN_BAD_MODEL. */
#ifndef TN_IMPORT_COMMON_PROTOBUF_H
#define TN_IMPORT_COMMON_PROTOBUF_H

#include "import/common/attributes.h"

typedef enum { TN_WIRE_VARINT = 0, TN_WIRE_FIXED64 = 1, TN_WIRE_BYTES = 2, TN_WIRE_FIXED32 = 5 } tn_wire;

typedef struct {
    tn_bytes rest;
    int depth;
    /* The current field. */
    uint64_t number;
    tn_wire wire;
    uint64_t value; /* a varint, or how many bytes the payload should have */
    tn_bytes payload;
} tn_proto;

static inline tn_proto tn_proto_open(tn_bytes message) { return (tn_proto){message}; }
bool tn_proto_next(tn_ctx *c, tn_proto *p);

/* Like tn_proto_next, but it returns damage instead of failing. It is used to tell formats apart. */
typedef enum { TN_PROTO_FIELD, TN_PROTO_END, TN_PROTO_CUT_SHORT, TN_PROTO_MALFORMED } tn_proto_outcome;
tn_proto_outcome tn_proto_step(tn_proto *p);

/* These read the current field as each type. The nesting of messages is limited, so a reader may recurse. */
tn_proto tn_proto_message(tn_ctx *c, const tn_proto *p);
int64_t tn_proto_int(tn_ctx *c, const tn_proto *p);
float tn_proto_float(tn_ctx *c, const tn_proto *p);
tn_bytes tn_proto_bytes(tn_ctx *c, const tn_proto *p);
const char *tn_proto_string(tn_ctx *c, const tn_proto *p);
/* Copies bytes into a C string. A NUL among them is an error. */
const char *tn_proto_text(tn_ctx *c, tn_bytes bytes);

/* Repeated fields, packed or not. The first two append to a list. The third returns the bytes of whole items, each
 * of 4 or 8 bytes. */
void tn_proto_ints(tn_ctx *c, const tn_proto *p, tn_ints *list);
void tn_proto_floats(tn_ctx *c, const tn_proto *p, tn_floats *list);
tn_bytes tn_proto_fixed(tn_ctx *c, const tn_proto *p, size_t item_size);

#endif
