#include <string.h>

#include "runtime/devices/cuda_queue.h"

enum {
    MAX_STAGED = 32 << 20, /* Beside the time that more would take to copy, a wait costs nothing. */
    PIECE = 256 << 10      /* The device fetches one piece while the host copies the next. */
};

/* Each copy has one of these, and its bytes start TN_ALIGNMENT later. */
typedef struct {
    void *to; /* NULL for a write */
    int64_t bytes;
} header;

static int64_t room_for(int64_t bytes) { return (bytes + 2 * (int64_t)TN_ALIGNMENT - 1) & -(int64_t)TN_ALIGNMENT; }

/* Returns pinned memory for a copy, or NULL. */
static char *take(tn_cuda_staging *s, void *to, int64_t bytes) {
    int64_t room = room_for(bytes);
    if (s->asked + room <= MAX_STAGED) s->asked += room;
    if (room > s->bytes - s->used) return NULL;
    char *start = s->memory + s->used;
    s->used += room;
    *(header *)start = (header){to, bytes};
    return start + TN_ALIGNMENT;
}

/* The caller's own memory may be pinned too, and a copy from that would go on after this has returned. */
unsigned tn_cuda_stage_write(tn_cuda_staging *s, tn_cu_stream stream, tn_place to, const void *from) {
    char *staged = take(s, NULL, to.bytes);
    tn_cu_address address = tn_cuda_address(to);
    if (!staged)
        return tn_cu.cuMemcpyHtoDAsync_v2(address, from, (size_t)to.bytes, stream) ?: tn_cu.cuStreamSynchronize(stream);
    unsigned code = 0;
    for (size_t at = 0, end = (size_t)to.bytes; !code && at < end; at += PIECE) {
        size_t bytes = end - at < PIECE ? end - at : PIECE;
        code = tn_cu.cuMemcpyHtoDAsync_v2(address + at, memcpy(staged + at, (const char *)from + at, bytes), bytes,
                                          stream);
    }
    return code;
}

unsigned tn_cuda_stage_read(tn_cuda_staging *s, tn_cu_stream stream, void *to, tn_place from) {
    return tn_cu.cuMemcpyDtoHAsync_v2(take(s, to, from.bytes) ?: to, tn_cuda_address(from), (size_t)from.bytes, stream);
}

unsigned tn_cuda_finish_copies(tn_cuda_staging *s, tn_cu_stream stream, bool may_grow) {
    unsigned code = tn_cu.cuStreamSynchronize(stream);
    for (int64_t at = 0; !code && at < s->used;) {
        const header *copy = (header *)(s->memory + at);
        if (copy->to) memcpy(copy->to, s->memory + at + TN_ALIGNMENT, (size_t)copy->bytes);
        at += room_for(copy->bytes);
    }
    if (may_grow && !code && s->asked > s->bytes) {
        if (s->memory) tn_cu.cuMemFreeHost(s->memory);
        s->bytes = s->asked + s->asked / 2;
        /* If memory cannot be pinned, copies go without. */
        if (tn_cu.cuMemHostAlloc((void **)&s->memory, (size_t)s->bytes, 0)) *s = (tn_cuda_staging){0};
    }
    s->used = s->asked = 0;
    return code;
}
