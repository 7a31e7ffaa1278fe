/* Finds how far a kernel's output may overlap one of its inputs. The analysis reads the kernel's loop IR, so it needs
 * no knowledge of the template that made it.
 *
 * It is an abstract interpretation over intervals of indices, which tracks the highest output address written so far. A
 * loop that both reads the input and writes the output is stepped through one iteration at a time. Any other loop is
 * summarized by the whole range of its counter. */
#include "ir/expr/apply.h"
#include "ir/expr/intern.h"
#include "ir/expr/walk.h"
#include "support/map.h"
#include "targets/micro/arena/arena.h"

enum { MAX_ITERATIONS = 1 << 19 }; /* beyond this total, every loop is summarized */

typedef struct {
    int64_t lo, hi;
} range;

/* A statement that matters to the analysis. */
typedef struct event event;
typedef TN_LIST(event *) events;
struct event {
    const tn_stmt *stmt;
    tn_exprs reads; /* the indices at which it loads the input */
    events body, otherwise;
    bool has_reads, has_writes; /* including those of nested statements */
};

typedef struct {
    const tn_buffer *in, *out;
    tn_map ranges; /* the current interval of each index variable */
    int64_t written, lead, iterations, steps_left;
} walker;

static events events_of(tn_ctx *c, walker *w, tn_block block, event *outer) {
    events all = {0};
    TN_EACH (s, block) {
        event e = {s, .has_writes = s->kind == TN_STMT_STORE && s->buffer == w->out};
        bool names_index = s->var && s->var->op == TN_VAR && s->var->dtype == TN_INDEX && s->var->role == TN_VAR_LOCAL;
        if (names_index) tn_map_put(c, &w->ranges, s->var, TN_NEW(c, range, 1));
        tn_exprs exprs = tn_stmt_exprs(c, s);
        TN_EACH (whole, exprs) {
            tn_exprs parts = tn_parts(c, whole);
            TN_EACH (part, parts)
                if (part->op == TN_LOAD && part->buffer == w->in) TN_PUSH(c, e.reads, part->arg[0]);
        }
        e.has_reads = e.reads.len > 0;
        e.body = events_of(c, w, s->body, &e);
        e.otherwise = events_of(c, w, s->otherwise, &e);
        outer->has_reads |= e.has_reads, outer->has_writes |= e.has_writes;
        if (e.has_reads || e.has_writes || (names_index && s->kind == TN_STMT_LET))
            TN_PUSH(c, all, tn_copy(c, &e, sizeof e));
    }
    return all;
}

static range range_of(const walker *w, const tn_expr *e) {
    const range *known = e->op == TN_VAR ? tn_map_get(&w->ranges, e) : NULL;
    if (known) return *known;
    bool is_followed = (e->dtype == TN_INDEX || e->dtype == TN_BOOL) && tn_opcodes[e->op].arity == 2 && e->lanes == 1;
    if (!is_followed || tn_is_float(e->arg[0]->dtype)) return (range){e->lo, e->hi};
    range a = range_of(w, e->arg[0]), b = range_of(w, e->arg[1]);
    if (a.lo == a.hi && b.lo == b.hi) {
        tn_value result;
        tn_apply(e, (tn_row[]){{&(tn_value){a.lo}}, {&(tn_value){b.lo}}}, &result, 1);
        return (range){result.i, result.i};
    }
    tn_expr left = {.lo = a.lo, .hi = a.hi}, right = {.lo = b.lo, .hi = b.hi};
    tn_expr now = {e->op, e->dtype, 1, 2, (tn_expr *[]){&left, &right}};
    tn_infer_range(&now);
    return (range){now.lo, now.hi};
}

static void set_range(walker *w, const tn_expr *var, range value) {
    range *known = tn_map_get(&w->ranges, var);
    if (known) *known = value;
}

static void walk(walker *w, events all);

/* The body of a summarized loop is walked twice, so that every write is seen to come before every read. */
static void walk_loop(walker *w, const event *e) {
    bool is_counted = e->stmt->kind == TN_STMT_FOR, does_both = e->has_reads && e->has_writes;
    range iterations = is_counted ? range_of(w, e->stmt->value) : (range){0, INT64_MAX};
    if (does_both && iterations.hi <= MAX_ITERATIONS - w->iterations) {
        w->iterations += tn_imax(iterations.hi, 0);
        for (int64_t iteration = 0; iteration < iterations.hi; iteration++) {
            set_range(w, e->stmt->var, (range){iteration, iteration});
            walk(w, e->body);
        }
    } else if (iterations.hi > 0) {
        if (is_counted)
            set_range(w, e->stmt->var, (range){0, iterations.hi == INT64_MAX ? INT64_MAX : iterations.hi - 1});
        for (int round = 0; round <= does_both; round++) walk(w, e->body);
    }
}

static void note_reads(walker *w, const event *e) {
    TN_EACH (index, e->reads) {
        int64_t first = tn_imin(tn_imax(range_of(w, index).lo, 0), INT32_MAX);
        w->lead = tn_imax(w->lead, w->written - first * tn_dtypes[w->in->dtype].bytes);
    }
}

static void walk(walker *w, events all) {
    TN_EACH (e, all) {
        if (--w->steps_left < 0) return;
        const tn_stmt *s = e->stmt;
        note_reads(w, e);
        if (s->kind == TN_STMT_LET) {
            set_range(w, s->var, range_of(w, s->value));
        } else if (s->kind == TN_STMT_STORE && e->has_writes) {
            int64_t end = tn_imin(range_of(w, s->index).hi, INT32_MAX) + s->value->lanes;
            w->written = tn_imax(w->written, tn_imax(end, 0) * tn_dtypes[w->out->dtype].bytes);
        } else if (s->kind == TN_STMT_IF) {
            range condition = range_of(w, s->value);
            if (condition.hi > 0) walk(w, e->body);
            if (condition.lo <= 0) walk(w, e->otherwise);
        } else if (s->kind == TN_STMT_FOR || s->kind == TN_STMT_WHILE) {
            walk_loop(w, e);
            if (s->kind == TN_STMT_WHILE) note_reads(w, e); /* the condition is evaluated again after each iteration */
        }
    }
}

int64_t tn_overlap_lead(tn_ctx *c, const tn_function *kernel, const tn_buffer *in, const tn_buffer *out,
                        int64_t *steps_left) {
    walker w = {in, out, .steps_left = *steps_left};
    if (w.steps_left >= 0) walk(&w, events_of(c, &w, kernel->body, &(event){0}));
    *steps_left = w.steps_left;
    return w.steps_left < 0 ? INT32_MAX : w.lead;
}
