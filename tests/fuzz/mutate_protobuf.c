/* It has no schema: a field whose bytes read as a message is taken for one. */
#include <string.h>

#include "import/common/protobuf.h"
#include "mutate.h"

enum { MAX_FIELDS = 2048, DEEPEST = 12, MAX_BYTES = 1 << 16, SLACK = 64, NO_PARENT = -1 };

typedef struct {
    tn_proto read;
    tn_bytes whole;
    int parent;
    uint64_t path; /* a hash of its number and its parents', which is the same for fields of one meaning */
    bool is_message;
} field;

typedef struct {
    field v[MAX_FIELDS];
    int len;
} fields;

typedef struct {
    uint8_t data[MAX_BYTES + SLACK];
    size_t size;
} buffer;

static bool reads_as_message(tn_bytes bytes) {
    enum { LARGEST_NUMBER = 30 };
    tn_proto p = tn_proto_open(bytes);
    tn_proto_outcome outcome;
    while ((outcome = tn_proto_step(&p)) == TN_PROTO_FIELD)
        if (p.number > LARGEST_NUMBER || p.wire == TN_WIRE_FIXED64) return false;
    return outcome == TN_PROTO_END && bytes.size;
}

static void list_fields(fields *all, tn_bytes message, int parent, int depth) {
    tn_proto p = tn_proto_open(message);
    for (const uint8_t *start = message.data; all->len < MAX_FIELDS && tn_proto_step(&p) == TN_PROTO_FIELD;
         start = p.rest.data) {
        uint64_t path = (parent == NO_PARENT ? 0 : all->v[parent].path) * 31 + p.number;
        bool is_message = p.wire == TN_WIRE_BYTES && depth < DEEPEST && reads_as_message(p.payload);
        all->v[all->len++] = (field){p, {start, (size_t)(p.rest.data - start)}, parent, path, is_message};
        if (is_message) list_fields(all, p.payload, all->len - 1, depth + 1);
    }
}

static void put(buffer *b, const void *bytes, size_t size) {
    if (!size || b->size + size > sizeof b->data) return;
    memcpy(b->data + b->size, bytes, size);
    b->size += size;
}

static void put_varint(buffer *b, uint64_t value) {
    for (; value >= 0x80; value >>= 7) put(b, &(uint8_t){(uint8_t)(value | 0x80)}, 1);
    put(b, &(uint8_t){(uint8_t)value}, 1);
}

static void put_field(buffer *b, const field *like, const buffer *payload) {
    put_varint(b, like->read.number << 3 | like->read.wire);
    if (like->read.wire == TN_WIRE_BYTES) put_varint(b, payload->size);
    put(b, payload->data, payload->size);
}

/* A name, the raw data of a tensor, or a packed list. */
static void change_bytes(mutation *m, tn_bytes old, buffer *b) {
    put(b, old.data, old.size);
    mutation inner = {b->data, b->size, MAX_BYTES, .random = ++m->random};
    size_t how = mutation_below(m, 4);
    if (how == 0 || !old.size) inner.size = LLVMFuzzerMutate(b->data, b->size, b->size + 8);
    else if (how == 1 || old.size % 4) b->data[mutation_below(m, b->size)] = (uint8_t)mutation_below(m, 6);
    else mutate_words(&inner);
    b->size = inner.size;
}

static void change_value(mutation *m, const field *f, buffer *out) {
    static const float floats[] = {0, -1, 0.5F, 2, 1e-30F, 3e9F, -3e38F, __builtin_inff(), __builtin_nanf("")};
    static buffer payload;
    payload.size = 0;
    if (f->read.wire == TN_WIRE_VARINT) put_varint(&payload, (uint64_t)mutation_number(m, (int64_t)f->read.value));
    else if (f->read.wire == TN_WIRE_FIXED32) put(&payload, &floats[mutation_below(m, TN_COUNT(floats))], 4);
    else change_bytes(m, f->read.payload, &payload);
    put_field(out, f, &payload);
}

/* A random field of the donor's that has the same meaning as `f`, or that may go beside it. */
static const field *pick_gift(mutation *m, const fields *all, const field *f, bool is_sibling) {
    static fields gifts;
    gifts.len = 0;
    list_fields(&gifts, m->donor, NO_PARENT, 0);
    const field *picked = f;
    size_t seen = 0;
    for (const field *gift = gifts.v; gift < gifts.v + gifts.len; gift++) {
        bool suits = gift->path == f->path;
        if (is_sibling && f->parent != NO_PARENT && gift->parent != NO_PARENT)
            suits = gifts.v[gift->parent].path == all->v[f->parent].path;
        if (suits && mutation_below(m, ++seen) == 0) picked = gift;
    }
    return picked;
}

/* What is to take a field's place. */
static void change_field(mutation *m, const fields *all, const field *f, buffer *out) {
    enum { DROP, REPEAT, REPLACE, ADD, WAYS };
    size_t how = mutation_below(m, f->is_message ? WAYS : 3 * WAYS);
    if (how == REPEAT || how == ADD) put(out, f->whole.data, f->whole.size);
    if (how >= WAYS) change_value(m, f, out);
    else if (how != DROP) {
        const field *gift = how == REPEAT ? f : pick_gift(m, all, f, how == ADD);
        put(out, gift->whole.data, gift->whole.size);
    }
}

void mutate_protobuf(mutation *m) {
    static fields all;
    static buffer changed, payload;
    all.len = 0;
    list_fields(&all, (tn_bytes){m->data, m->size}, NO_PARENT, 0);
    if (!all.len || m->size > MAX_BYTES) return;
    const field *f = &all.v[mutation_below(m, (size_t)all.len)];
    if (f->is_message) f = &all.v[mutation_below(m, (size_t)all.len)]; /* most such changes only break a link */
    changed.size = 0;
    change_field(m, &all, f, &changed);
    for (; f->parent != NO_PARENT; f = &all.v[f->parent]) {
        tn_bytes around = all.v[f->parent].read.payload;
        const uint8_t *after = f->whole.data + f->whole.size;
        payload.size = 0;
        put(&payload, around.data, (size_t)(f->whole.data - around.data));
        put(&payload, changed.data, changed.size);
        put(&payload, after, (size_t)(around.data + around.size - after));
        changed.size = 0;
        put_field(&changed, &all.v[f->parent], &payload);
    }
    mutation_splice(m, (size_t)(f->whole.data - m->data), f->whole.size, (tn_bytes){changed.data, changed.size});
}
