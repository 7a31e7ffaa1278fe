#include "lower/memory/live_ranges.h"

#include "support/map.h"

typedef struct loop {
    struct loop *outer;
    int start, end;
} loop;

typedef struct {
    tn_life life;
    const loop *first_in, *last_in;
} traced;

typedef struct {
    tn_timeline line;
    tn_map by_buffer;
    bool ports;
} tracer;

static void note_use(tn_ctx *c, tracer *t, tn_buffer *buffer, const loop *inside) {
    int now = t->line.stmts.len - 1;
    traced *l = tn_map_get(&t->by_buffer, buffer);
    if (!l) {
        l = tn_copy(c, &(traced){{buffer, now}, inside}, sizeof *l);
        tn_map_put(c, &t->by_buffer, buffer, l);
        TN_PUSH(c, t->line.lives, &l->life);
    }
    l->life.last = now;
    l->last_in = inside;
}

static void trace(tn_ctx *c, tracer *t, tn_block block, loop *inside) {
    TN_EACH (s, block) {
        bool repeats = s->kind == TN_STMT_WHILE || s->kind == TN_STMT_FOR;
        loop *around = repeats ? tn_copy(c, &(loop){inside, t->line.stmts.len}, sizeof(loop)) : inside;
        TN_PUSH(c, t->line.stmts, s);
        tn_buffers buffers = tn_stmt_buffers(c, s);
        TN_EACH (b, buffers)
            if (b->kind == TN_BUFFER_TEMPORARY ||
                (t->ports && (b->kind == TN_BUFFER_INPUT || b->kind == TN_BUFFER_OUTPUT)))
                note_use(c, t, b, around);
        trace(c, t, s->body, around);
        trace(c, t, s->otherwise, around);
        if (!repeats) continue;
        around->end = t->line.stmts.len;
        TN_PUSH(c, t->line.stmts, NULL);
    }
}

/* What lives both inside a loop and outside it must last through every turn. */
static void cover_loops(traced *l) {
    int first = l->life.first, last = l->life.last;
    for (const loop *in = l->first_in; in && in->end < last; in = in->outer) l->life.first = in->start;
    for (const loop *in = l->last_in; in && in->start > first; in = in->outer) l->life.last = in->end;
}

tn_timeline tn_trace_lives(tn_ctx *c, const tn_function *host, bool ports, int lasting) {
    tracer t = {.ports = ports};
    TN_PUSH(c, t.line.stmts, NULL);
    trace(c, &t, host->body, NULL);
    TN_PUSH(c, t.line.stmts, NULL);
    TN_EACH (life, t.line.lives) {
        traced *l = (traced *)life;
        if (life->buffer->kind == TN_BUFFER_INPUT) life->first = 0, l->first_in = NULL;
        if (life->buffer->kind == TN_BUFFER_OUTPUT && life->buffer->port < lasting)
            life->last = t.line.stmts.len - 1, l->last_in = NULL;
        cover_loops(l);
        life->maker = t.line.stmts.v[life->first];
        life->last_user = t.line.stmts.v[life->last];
    }
    return t.line;
}
