#include "import/common/protobuf.h"

#include <inttypes.h>
#include <string.h>

enum { DEEPEST = 100, LONGEST_VARINT = 10 };

static _Noreturn void fail_damaged(tn_ctx *c, const char *how) {
    tn_fail(c, TN_BAD_MODEL, "the file is damaged: %s; download or export it again", how);
}

static void skip(tn_bytes *bytes, size_t count) { *bytes = (tn_bytes){bytes->data + count, bytes->size - count}; }

static tn_proto_outcome take_varint(tn_bytes *bytes, uint64_t *value) {
    *value = 0;
    for (size_t i = 0; i < LONGEST_VARINT; i++) {
        if (i == bytes->size) return TN_PROTO_CUT_SHORT;
        *value |= (uint64_t)(bytes->data[i] & 0x7f) << (7 * i);
        if (bytes->data[i] & 0x80) continue;
        skip(bytes, i + 1);
        return TN_PROTO_FIELD;
    }
    return TN_PROTO_MALFORMED;
}

tn_proto_outcome tn_proto_step(tn_proto *p) {
    if (p->rest.size == 0) return TN_PROTO_END;
    uint64_t tag;
    tn_proto_outcome outcome = take_varint(&p->rest, &tag);
    if (outcome != TN_PROTO_FIELD) return outcome;
    p->number = tag >> 3;
    p->wire = (tn_wire)(tag & 7);
    if (p->number == 0) return TN_PROTO_MALFORMED;
    switch (p->wire) {
    case TN_WIRE_VARINT: return take_varint(&p->rest, &p->value);
    case TN_WIRE_BYTES: outcome = take_varint(&p->rest, &p->value); break;
    case TN_WIRE_FIXED32: p->value = 4; break;
    case TN_WIRE_FIXED64: p->value = 8; break;
    default: return TN_PROTO_MALFORMED;
    }
    if (outcome != TN_PROTO_FIELD) return outcome;
    if (p->value > p->rest.size) return TN_PROTO_CUT_SHORT;
    p->payload = (tn_bytes){p->rest.data, (size_t)p->value};
    skip(&p->rest, p->payload.size);
    return TN_PROTO_FIELD;
}

bool tn_proto_next(tn_ctx *c, tn_proto *p) {
    tn_proto_outcome outcome = tn_proto_step(p);
    if (outcome == TN_PROTO_MALFORMED) fail_damaged(c, "it holds bytes that are not a Protocol Buffers field");
    if (outcome == TN_PROTO_CUT_SHORT && p->depth > 0) fail_damaged(c, "a field runs past the end of its message");
    if (outcome == TN_PROTO_CUT_SHORT)
        tn_fail(c, TN_BAD_MODEL, "the file is truncated: it ends in the middle of a field; download or copy it again");
    return outcome == TN_PROTO_FIELD;
}

static void expect(tn_ctx *c, const tn_proto *p, tn_wire wire) {
    if (p->wire != wire) fail_damaged(c, tn_format(c, "field %" PRIu64 " of a message has the wrong type", p->number));
}

tn_bytes tn_proto_bytes(tn_ctx *c, const tn_proto *p) {
    expect(c, p, TN_WIRE_BYTES);
    return p->payload;
}

tn_proto tn_proto_message(tn_ctx *c, const tn_proto *p) {
    if (p->depth >= DEEPEST)
        tn_fail(c, TN_UNSUPPORTED, "its messages are nested more than %d deep; flatten the model's subgraphs", DEEPEST);
    return (tn_proto){tn_proto_bytes(c, p), p->depth + 1};
}

int64_t tn_proto_int(tn_ctx *c, const tn_proto *p) {
    expect(c, p, TN_WIRE_VARINT);
    return (int64_t)p->value;
}

float tn_proto_float(tn_ctx *c, const tn_proto *p) {
    expect(c, p, TN_WIRE_FIXED32);
    float value;
    memcpy(&value, p->payload.data, sizeof value);
    return value;
}

const char *tn_proto_text(tn_ctx *c, tn_bytes bytes) {
    if (bytes.size == 0) return "";
    char *text = memcpy(tn_alloc(c, bytes.size + 1), bytes.data, bytes.size);
    if (strlen(text) < bytes.size)
        tn_fail(c, TN_BAD_MODEL, "a name has a NUL character after '%.200s'; rename it, or export the model again",
                text);
    return text;
}

const char *tn_proto_string(tn_ctx *c, const tn_proto *p) { return tn_proto_text(c, tn_proto_bytes(c, p)); }

void tn_proto_ints(tn_ctx *c, const tn_proto *p, tn_ints *list) {
    if (p->wire != TN_WIRE_BYTES) {
        TN_PUSH(c, *list, tn_proto_int(c, p));
        return;
    }
    for (tn_bytes rest = p->payload; rest.size > 0;) {
        uint64_t value;
        if (take_varint(&rest, &value) != TN_PROTO_FIELD) fail_damaged(c, "a list of integers ends in mid-number");
        TN_PUSH(c, *list, (int64_t)value);
    }
}

tn_bytes tn_proto_fixed(tn_ctx *c, const tn_proto *p, size_t item_size) {
    if (p->wire != TN_WIRE_BYTES) expect(c, p, item_size == 4 ? TN_WIRE_FIXED32 : TN_WIRE_FIXED64);
    if (p->payload.size % item_size) fail_damaged(c, "a list of floats ends in mid-number");
    return p->payload;
}

void tn_proto_floats(tn_ctx *c, const tn_proto *p, tn_floats *list) {
    tn_bytes bytes = tn_proto_fixed(c, p, sizeof(float));
    for (size_t at = 0; at < bytes.size; at += sizeof(float)) {
        float value;
        memcpy(&value, bytes.data + at, sizeof value);
        TN_PUSH(c, *list, value);
    }
}
