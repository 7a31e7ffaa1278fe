#include "passes/memory.h"

#include <stdlib.h>

#include "runtime/abi.h"
#include "support/map.h"

/* Time counts the host's statements. */
typedef struct loop {
    struct loop *outer;
    int start, end;
} loop;

typedef struct {
    tn_buffer *buffer;
    int first, last;
    const loop *first_in, *last_in;
    int64_t offset, size;
} life;

typedef TN_LIST(life *) lives;

typedef struct {
    lives all;
    tn_map by_buffer;
    int now;
} timeline;

static int64_t aligned_size(const tn_buffer *buffer) {
    return tn_round_up(buffer->count->value.i * tn_dtypes[buffer->dtype].bytes, TN_ALIGNMENT);
}

static void note_use(tn_ctx *c, timeline *t, tn_buffer *buffer, const loop *inside) {
    life *l = tn_map_get(&t->by_buffer, buffer);
    if (!l) {
        l = tn_copy(c, &(life){buffer, t->now, .first_in = inside}, sizeof *l);
        tn_map_put(c, &t->by_buffer, buffer, l);
        TN_PUSH(c, t->all, l);
    }
    l->last = t->now;
    l->last_in = inside;
}

static void trace(tn_ctx *c, timeline *t, tn_block block, loop *inside) {
    TN_EACH (s, block) {
        t->now++;
        bool repeats = s->kind == TN_STMT_WHILE || s->kind == TN_STMT_FOR;
        loop *around = repeats ? tn_copy(c, &(loop){inside, t->now}, sizeof(loop)) : inside;
        tn_buffers buffers = tn_stmt_buffers(c, s);
        TN_EACH (buffer, buffers)
            if (buffer->kind == TN_BUFFER_TEMPORARY) note_use(c, t, buffer, around);
        trace(c, t, s->body, around);
        trace(c, t, s->otherwise, around);
        if (repeats) around->end = t->now;
    }
}

/* What lives both inside a loop and outside it must last through every turn. */
static void cover_loops(life *l) {
    int first = l->first, last = l->last;
    for (const loop *in = l->first_in; in && in->end < last; in = in->outer) l->first = in->start;
    for (const loop *in = l->last_in; in && in->start > first; in = in->outer) l->last = in->end;
}

static int by_birth(const void *left, const void *right) {
    const life *a = *(life *const *)left, *b = *(life *const *)right;
    return a->first != b->first ? a->first - b->first : a->buffer->id - b->buffer->id;
}

/* Puts each in the smallest gap that it fits among those still alive, which are kept in order of offset. Gives the size
 * of the whole. */
static int64_t pack(tn_ctx *c, lives all) {
    if (all.len) qsort(all.v, (size_t)all.len, sizeof(life *), by_birth);
    lives alive = {0};
    int64_t total = 0;
    TN_EACH (l, all) {
        int64_t end = 0, best_gap = INT64_MAX;
        int kept = 0, place = -1;
        TN_EACH (other, alive) {
            if (other->last < l->first) continue;
            int64_t gap = other->offset - end;
            if (gap >= l->size && gap < best_gap) best_gap = gap, place = kept, l->offset = end;
            end = other->offset + other->size;
            alive.v[kept++] = other;
        }
        if (place < 0) place = kept, l->offset = end;
        alive.len = kept;
        TN_PUSH(c, alive, l);
        for (int i = kept; i > place; i--) alive.v[i] = alive.v[i - 1];
        alive.v[place] = l;
        total = tn_imax(total, l->offset + l->size);
    }
    return total;
}

tn_memory_plan tn_plan_memory(tn_ctx *c, const tn_function *host) {
    timeline t = {0};
    trace(c, &t, host->body, NULL);
    lives fixed = {0}, reserved = {0};
    TN_EACH (l, t.all) {
        cover_loops(l);
        bool is_fixed = tn_is_const(l->buffer->count);
        l->size = is_fixed ? aligned_size(l->buffer) : 1; /* slots are packed as an arena of one byte each */
        if (is_fixed) TN_PUSH(c, fixed, l);
        else TN_PUSH(c, reserved, l);
    }
    tn_memory_plan plan = {.arena_bytes = pack(c, fixed), .slots = (int)pack(c, reserved)};
    TN_EACH (l, fixed) l->buffer->offset = tn_index(c, l->offset);
    TN_EACH (l, reserved) l->buffer->slot = (int)l->offset;
    TN_EACH (buffer, host->buffers) {
        if (buffer->kind != TN_BUFFER_WEIGHT) continue;
        buffer->offset = tn_index(c, plan.weight_bytes);
        plan.weight_bytes += aligned_size(buffer);
    }
    return plan;
}
