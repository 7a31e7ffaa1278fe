#include "ir/loop/loop.h"

#include "ir/expr/intern.h"
#include "ir/expr/walk.h"
#include "runtime/abi.h"

typedef struct open_block {
    struct open_block *outer;
    tn_stmt *owner;
    tn_block *block;
} open_block;

struct tn_code {
    struct tn_code *outer;
    tn_function *function;
    open_block *open;
};

tn_buffer *tn_new_buffer(tn_ctx *c, tn_buffer_kind kind, tn_dtype dtype, tn_expr *count) {
    tn_buffer *buffer = TN_NEW(c, tn_buffer, 1);
    *buffer = (tn_buffer){kind, (int)tn_next_number(c), dtype, count};
    return buffer;
}

tn_buffer *tn_weight_buffer(tn_ctx *c, tn_dtype dtype, int64_t count, const void *data) {
    tn_buffer *buffer = tn_new_buffer(c, TN_BUFFER_WEIGHT, dtype, tn_index(c, count));
    buffer->data = data;
    return buffer;
}

tn_expr *tn_load_lanes(tn_ctx *c, tn_buffer *buffer, tn_expr *index, int lanes, tn_expr *count) {
    tn_expr *args[] = {index, count};
    return tn_build(c, &(tn_expr){TN_LOAD, buffer->dtype, lanes, count ? 2 : 1, args, .buffer = buffer});
}

tn_expr *tn_load(tn_ctx *c, tn_buffer *buffer, tn_expr *index) { return tn_load_lanes(c, buffer, index, 1, NULL); }

static void enter(tn_ctx *c, tn_stmt *owner, tn_block *block) {
    open_block *inner = TN_NEW(c, open_block, 1);
    *inner = (open_block){c->code->open, owner, block};
    c->code->open = inner;
}

void tn_begin_function(tn_ctx *c) {
    struct tn_code *code = TN_NEW(c, struct tn_code, 1);
    *code = (struct tn_code){c->code, TN_NEW(c, tn_function, 1)};
    c->code = code;
    code->function->scratch_bytes = tn_index(c, 0);
    enter(c, NULL, &code->function->body);
}

tn_function *tn_end_function(tn_ctx *c) {
    tn_function *f = c->code->function;
    TN_ASSERT(c, c->code->open->owner == NULL);
    c->code = c->code->outer;
    tn_survey_function(c, f);
    return f;
}

tn_buffer *tn_scratch(tn_ctx *c, tn_dtype dtype, tn_expr *count) {
    tn_function *f = c->code->function;
    TN_ASSERT(c, (count->has & ~TN_HAS_SYMBOL) == 0);
    tn_buffer *buffer = tn_new_buffer(c, TN_BUFFER_SCRATCH, dtype, count);
    tn_expr *lines = tn_div_up(c, tn_times(c, count, tn_dtypes[dtype].bytes), tn_index(c, TN_ALIGNMENT));
    buffer->offset = f->scratch_bytes;
    f->scratch_bytes = tn_add(c, f->scratch_bytes, tn_times(c, lines, TN_ALIGNMENT));
    TN_PUSH(c, f->scratch, buffer);
    return buffer;
}

void tn_use_scratch_of(tn_ctx *c, const tn_function *other) {
    c->code->function->scratch = other->scratch;
    c->code->function->scratch_bytes = other->scratch_bytes;
}

const tn_function *tn_use_threads(tn_ctx *c, tn_expr *pieces) {
    enum { MAX_PIECES = 1 << 20 };
    tn_function *f = c->code->function;
    TN_ASSERT(c, !f->thread && (pieces->has & ~TN_HAS_SYMBOL) == 0);
    f->threads = tn_new_alias(c, "threads", tn_symbol(c, "threads", 1, MAX_PIECES));
    f->thread = tn_new_counter(c, "thread", f->threads);
    f->pieces = tn_clamp(c, pieces, tn_index(c, 1), tn_index(c, MAX_PIECES));
    f->resumes = tn_new_var(c, TN_VAR_LOCAL, "resumes", TN_BOOL, 1);
    return f;
}

tn_expr *tn_new_position(tn_ctx *c, const char *name, tn_expr *limit) {
    return tn_is_int(limit, 1) ? tn_index(c, 0) : tn_new_counter(c, name, limit);
}

tn_grid tn_use_grid(tn_ctx *c, tn_expr *groups, int group_size) {
    tn_function *f = c->code->function;
    TN_ASSERT(c, !f->thread && (groups->has & ~TN_HAS_SYMBOL) == 0);
    f->group_size = group_size;
    f->groups = groups;
    f->group = tn_new_position(c, "group", groups);
    f->thread = tn_new_position(c, "thread", tn_index(c, group_size));
    return (tn_grid){f->group, f->thread, group_size};
}

tn_grid tn_current_grid(const tn_ctx *c) {
    const tn_function *f = c->code->function;
    return (tn_grid){f->group, f->thread, f->group_size};
}

bool tn_is_in_loop(const tn_ctx *c) {
    for (const open_block *at = c->code->open; at->owner; at = at->outer)
        if (at->owner->kind != TN_STMT_IF && !tn_is_int(at->owner->value, 1)) return true;
    return false;
}

void tn_use_operands(tn_ctx *c, tn_buffers operands, const tn_buffer *result) {
    c->code->function->operands = operands;
    c->code->function->result = result;
}

tn_buffer *tn_shared(tn_ctx *c, tn_dtype dtype, int64_t count) {
    tn_buffer *buffer = tn_new_buffer(c, TN_BUFFER_SHARED, dtype, tn_index(c, tn_imax(count, 1)));
    TN_PUSH(c, c->code->function->shared, buffer);
    return buffer;
}

int64_t tn_shared_bytes(const tn_function *f) {
    int64_t bytes = 0;
    TN_EACH (buffer, f->shared) bytes += tn_round_up(tn_buffer_bytes(buffer), 16);
    return bytes;
}

void tn_barrier(tn_ctx *c) { tn_emit(c, (tn_stmt){TN_STMT_BARRIER}); }

void tn_emit(tn_ctx *c, tn_stmt stmt) { TN_PUSH(c, *c->code->open->block, tn_copy(c, &stmt, sizeof stmt)); }

tn_expr *tn_let(tn_ctx *c, const char *name, tn_expr *value) {
    if (value->has == 0 || (value->op == TN_VAR && value->role != TN_VAR_MUTABLE)) return value;
    tn_expr *var = tn_new_alias(c, name, value);
    tn_emit(c, (tn_stmt){TN_STMT_LET, var, value});
    return var;
}

tn_expr *tn_let_below(tn_ctx *c, const char *name, tn_expr *value, tn_expr *limit) {
    if (tn_is_const(value)) return value;
    tn_expr *var = tn_new_position(c, name, limit);
    if (!tn_is_const(var)) tn_emit(c, (tn_stmt){TN_STMT_LET, var, value});
    return var;
}

tn_expr *tn_variable(tn_ctx *c, const char *name, tn_expr *initial) {
    tn_expr *var = tn_new_var(c, TN_VAR_MUTABLE, name, initial->dtype, initial->lanes);
    tn_emit(c, (tn_stmt){TN_STMT_LET, var, initial});
    return var;
}

void tn_assign(tn_ctx *c, tn_expr *var, tn_expr *value) {
    tn_emit(c, (tn_stmt){TN_STMT_ASSIGN, var, tn_splat(c, value, var->lanes)});
}

void tn_store_lanes(tn_ctx *c, tn_buffer *buffer, tn_expr *index, tn_expr *value, tn_expr *count) {
    if (count && count->lo >= value->lanes) count = NULL;
    tn_emit(c, (tn_stmt){TN_STMT_STORE, .value = value, .index = index, .count = count, .buffer = buffer});
}

void tn_store(tn_ctx *c, tn_buffer *buffer, tn_expr *index, tn_expr *value) {
    tn_store_lanes(c, buffer, index, value, NULL);
}

void tn_prefetch_stream(tn_ctx *c, tn_buffer *buffer, tn_expr *index) {
    tn_emit(c, (tn_stmt){TN_STMT_PREFETCH, .index = index, .buffer = buffer, .is_streamed = true});
}

void tn_prefetch(tn_ctx *c, tn_buffer *buffer, tn_expr *index) {
    tn_emit(c, (tn_stmt){TN_STMT_PREFETCH, .index = index, .buffer = buffer});
}

void tn_evaluate(tn_ctx *c, tn_expr *value) {
    if (value->has & TN_HAS_CHECK) tn_emit(c, (tn_stmt){TN_STMT_EVALUATE, .value = value});
}

static void begin(tn_ctx *c, tn_stmt stmt) {
    tn_stmt *owner = tn_copy(c, &stmt, sizeof stmt);
    enter(c, owner, &owner->body);
}

static tn_expr *begin_loop(tn_ctx *c, const char *name, tn_expr *extent, bool independent) {
    TN_ASSERT(c, extent->dtype == TN_INDEX);
    if (extent->has & ~TN_HAS_SYMBOL) extent = tn_let(c, "count", extent);
    tn_expr *counter = tn_new_position(c, name, extent);
    begin(c, (tn_stmt){TN_STMT_FOR, counter, extent, .independent = independent, .parallel = independent});
    return counter;
}

tn_expr *tn_for(tn_ctx *c, const char *name, tn_expr *extent) { return begin_loop(c, name, extent, false); }
tn_expr *tn_for_independent(tn_ctx *c, const char *name, tn_expr *extent) { return begin_loop(c, name, extent, true); }
void tn_while(tn_ctx *c, tn_expr *condition) { begin(c, (tn_stmt){TN_STMT_WHILE, .value = condition}); }
void tn_if(tn_ctx *c, tn_expr *condition) { begin(c, (tn_stmt){TN_STMT_IF, .value = condition}); }

void tn_else(tn_ctx *c) {
    open_block *at = c->code->open;
    TN_ASSERT(c, at->owner && at->owner->kind == TN_STMT_IF);
    at->block = &at->owner->otherwise;
}

/* If it is known that a statement's body runs once or never, returns the block that can replace the statement. */
static const tn_block *known_outcome(const tn_stmt *s) {
    if (s->kind == TN_STMT_WHILE) return NULL;
    if (s->value->hi <= 0) return &s->otherwise;
    if (s->body.len + s->otherwise.len == 0 && !(s->value->has & TN_HAS_CHECK)) return &s->body;
    return tn_is_int(s->value, 1) ? &s->body : NULL;
}

void tn_end(tn_ctx *c) {
    tn_stmt *s = c->code->open->owner;
    TN_ASSERT(c, s != NULL);
    c->code->open = c->code->open->outer;
    tn_block *into = c->code->open->block;
    const tn_block *outcome = known_outcome(s);
    if (!outcome) TN_PUSH(c, *into, s);
    else
        TN_EACH (inner, *outcome) TN_PUSH(c, *into, inner);
}

tn_exprs tn_for_nest(tn_ctx *c, const char *name, tn_exprs extents, bool independent) {
    tn_exprs counters = {0};
    TN_EACH (extent, extents) TN_PUSH(c, counters, begin_loop(c, name, extent, independent));
    return counters;
}

tn_exprs tn_parallel_for(tn_ctx *c, const char *name, tn_exprs extents) {
    tn_exprs counters = {0};
    TN_EACH (extent, extents) {
        TN_PUSH(c, counters, tn_for(c, name, extent));
        c->code->open->owner->parallel = true;
    }
    return counters;
}

void tn_end_nest(tn_ctx *c, int depth) {
    for (int i = 0; i < depth; i++) tn_end(c);
}
