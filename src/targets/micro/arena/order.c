/* Schedules kernels to lower peak memory. Where a graph branches, their order decides how many tensors are live at
 * once. A beam search finds a good order for each run of consecutive calls. Sets of a run's calls are bit masks. */
#include "targets/micro/arena/arena.h"

enum { MAX_RUN = 64, BEAM = 48 };

typedef struct {
    int64_t size;
    uint64_t users;
    bool is_live_in, is_live_out; /* whether it is live before the run, and after it */
} tensor;

typedef struct {
    tn_stmt **calls;
    int count;
    TN_LIST(tensor) tensors;
    uint64_t needs[MAX_RUN]; /* for each call, the calls that must come before it */
} run;

/* A prefix of a schedule: the calls that are done, of which `last` came after the prefix `before`. */
typedef struct partial {
    uint64_t done;
    int64_t peak, live; /* in bytes: the highest use so far, and what is live now */
    int last;
    const struct partial *before;
} partial;

static uint64_t bit(int i) { return UINT64_C(1) << i; }

static bool uses(const tn_stmt *call, const tn_buffer *buffer) {
    TN_EACH (each, call->callee->buffers)
        if (each == buffer) return true;
    return false;
}

/* Records a tensor's users and their dependences: two calls keep their order if one writes a tensor that the other
 * uses. */
static void add_tensor(tn_ctx *c, run *r, const tn_live_range *l, int start) {
    uint64_t users = 0, writers = 0;
    for (int i = 0; i < r->count; i++) {
        if (l->first != start + i && !uses(r->calls[i], l->buffer)) continue;
        bool writes = tn_writes(r->calls[i]->callee, l->buffer);
        r->needs[i] |= writes ? users : writers;
        users |= bit(i);
        if (writes) writers |= bit(i);
    }
    if (users) TN_PUSH(c, r->tensors, (tensor){l->size, users, l->first < start, l->last >= start + r->count});
}

static partial after(const run *r, const partial *before, int call) {
    partial next = {before->done | bit(call), .last = call, .before = before};
    int64_t during = 0;
    TN_EACH (t, r->tensors) {
        if (!t.is_live_in && !(t.users & next.done)) continue;
        if (t.is_live_out || t.users & ~before->done) during += t.size;
        if (t.is_live_out || t.users & ~next.done) next.live += t.size;
    }
    next.peak = tn_imax(before->peak, during);
    return next;
}

static bool is_better(const partial *a, const partial *b) {
    return a->peak != b->peak ? a->peak < b->peak : a->live < b->live;
}

/* Adds a candidate to the beam, which is sorted best first and holds one schedule for each set of finished calls. */
static void offer(partial *beam, int *count, partial p) {
    int at = 0;
    while (at < *count && beam[at].done != p.done) at++;
    if (at == BEAM) at--;
    if (at < *count && !is_better(&p, &beam[at])) return;
    if (at == *count) ++*count;
    for (; at > 0 && is_better(&p, &beam[at - 1]); at--) beam[at] = beam[at - 1];
    beam[at] = p;
}

static bool reorder(tn_ctx *c, const run *r, tn_stmt **into) {
    partial *beam = TN_NEW(c, partial, 1), given = {0};
    for (int done = 0, count = 1; done < r->count; done++) {
        partial *next = TN_NEW(c, partial, BEAM);
        int found = 0;
        for (const partial *p = beam; p < beam + count; p++)
            for (int i = 0; i < r->count; i++)
                if (!(p->done & bit(i)) && !(r->needs[i] & ~p->done)) offer(next, &found, after(r, p, i));
        beam = next, count = found;
        given = after(r, &given, done);
    }
    if (beam->peak >= given.peak) return false;
    int at = r->count;
    for (const partial *p = beam; p->before; p = p->before) into[--at] = r->calls[p->last];
    return true;
}

tn_block tn_order_calls(tn_ctx *c, tn_block body, tn_timeline timeline) {
    tn_block ordered = {tn_copy(c, body.v, (size_t)body.len * sizeof(tn_stmt *)), body.len, body.len};
    bool has_changed = false;
    for (int first = 0, time = 0; first < body.len;) {
        run r = {body.v + first};
        while (r.count < MAX_RUN && first + r.count < body.len && r.calls[r.count]->kind == TN_STMT_CALL) r.count++;
        while (timeline.stmts.v[time] != body.v[first]) time++;
        TN_EACH (l, timeline.live_ranges)
            if (l->first < time + r.count && l->last >= time) add_tensor(c, &r, l, time);
        has_changed |= reorder(c, &r, ordered.v + first);
        first += r.count ? r.count : 1;
    }
    return has_changed ? ordered : (tn_block){0};
}
