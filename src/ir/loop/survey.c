/* Finds the expressions, buffers and symbols that statements and functions use. */
#include "ir/expr/walk.h"
#include "ir/loop/loop.h"
#include "support/map.h"

tn_exprs tn_stmt_exprs(tn_ctx *c, const tn_stmt *s) {
    tn_exprs exprs = tn_exprs_of(c, s->shape.v, s->shape.len);
    if (s->index) TN_PUSH(c, exprs, s->index);
    if (s->value) TN_PUSH(c, exprs, s->value);
    if (s->count) TN_PUSH(c, exprs, s->count);
    if (s->callee)
        TN_EACH (symbol, s->callee->symbols) TN_PUSH(c, exprs, symbol);
    return exprs;
}

tn_buffers tn_stmt_buffers(tn_ctx *c, const tn_stmt *s) {
    tn_buffers buffers = {0};
    tn_exprs exprs = tn_stmt_exprs(c, s);
    TN_EACH (e, exprs) {
        tn_exprs parts = e->has & TN_HAS_LOAD ? tn_parts(c, e) : (tn_exprs){0};
        TN_EACH (part, parts)
            if (part->op == TN_LOAD) TN_PUSH(c, buffers, part->buffer);
    }
    if (s->buffer) TN_PUSH(c, buffers, s->buffer);
    if (s->callee)
        TN_EACH (buffer, s->callee->buffers) TN_PUSH(c, buffers, buffer);
    return buffers;
}

tn_buffers tn_host_buffers(tn_ctx *c, const tn_stmt *s) {
    tn_stmt touching = *s;
    if (s->kind > TN_STMT_CALL) touching.buffer = NULL;
    if (s->callee && s->callee->group_size) touching.callee = NULL;
    tn_buffers all = tn_stmt_buffers(c, &touching), tensors = {0};
    tn_map seen = {0};
    TN_EACH (buffer, all) {
        bool is_on_host = buffer->kind == TN_BUFFER_WEIGHT || buffer->kind == TN_BUFFER_INPUT_SHAPE ||
                          buffer->kind == TN_BUFFER_SEED || buffer->kind == TN_BUFFER_STATE_SHAPE;
        if (is_on_host || tn_map_get(&seen, buffer)) continue;
        tn_map_put(c, &seen, buffer, buffer);
        TN_PUSH(c, tensors, buffer);
    }
    return tensors;
}

static void note_symbols(tn_ctx *c, tn_function *f, tn_map *seen, tn_exprs parts) {
    TN_EACH (part, parts) {
        if (part->op != TN_VAR || part->role != TN_VAR_SYMBOL || tn_map_get(seen, part)) continue;
        tn_map_put(c, seen, part, part);
        TN_PUSH(c, f->symbols, part);
    }
}

static void note_buffer(tn_ctx *c, tn_function *f, tn_map *seen, tn_buffer *buffer) {
    if (buffer->viewed) buffer = buffer->viewed;
    f->uses_counters |= buffer->kind == TN_BUFFER_COUNTERS;
    if (buffer->kind >= TN_BUFFER_SCRATCH || tn_map_get(seen, buffer)) return;
    tn_map_put(c, seen, buffer, buffer);
    TN_PUSH(c, f->buffers, buffer);
}

static void note_expr(tn_ctx *c, tn_function *f, tn_map *seen, tn_expr *e) {
    tn_exprs parts = tn_parts(c, e);
    note_symbols(c, f, seen, parts);
    TN_EACH (part, parts) {
        if (part->op == TN_LOAD) note_buffer(c, f, seen, part->buffer);
        f->has_checks |= part->op == TN_CHECK;
        f->has_long_indices |= part->dtype == TN_INDEX && (part->lo <= INT32_MIN || part->hi >= INT32_MAX);
        f->has_float64 |= part->dtype == TN_F64;
    }
}

void tn_survey_function(tn_ctx *c, tn_function *f) {
    f->buffers = (tn_buffers){0};
    f->symbols = (tn_exprs){0};
    f->written = (tn_map){0};
    f->has_checks = f->has_float64 = f->has_long_indices = f->uses_counters = f->uses_subgroups = false;
    TN_EACH (operand, f->operands) TN_PUSH(c, f->buffers, operand);
    if (f->result) tn_map_put(c, &f->written, f->result, f);
    tn_map seen = {0};
    note_symbols(c, f, &seen, tn_parts(c, f->scratch_bytes));
    if (f->groups) note_symbols(c, f, &seen, tn_parts(c, f->groups));
    tn_block stmts = tn_all_stmts(c, f->body);
    TN_EACH (s, stmts) {
        tn_exprs exprs = tn_stmt_exprs(c, s);
        TN_EACH (e, exprs) note_expr(c, f, &seen, e);
        if (s->kind == TN_STMT_ASSIGN) note_symbols(c, f, &seen, tn_parts(c, s->var));
        if (s->kind == TN_STMT_STORE || (s->kind == TN_STMT_INTRINSIC && s->buffer))
            tn_map_put(c, &f->written, s->buffer, s);
        f->uses_subgroups |= s->is_collective;
        if (s->buffer) note_buffer(c, f, &seen, s->buffer);
        if (s->callee)
            TN_EACH (buffer, s->callee->buffers) {
                if (buffer->derivation)
                    TN_EACH (source, buffer->derivation->buffers) note_buffer(c, f, &seen, source);
                note_buffer(c, f, &seen, buffer);
            }
    }
}

static void gather(tn_ctx *c, tn_block block, tn_block *all) {
    TN_EACH (s, block) {
        TN_PUSH(c, *all, s);
        gather(c, s->body, all);
        gather(c, s->otherwise, all);
    }
}

tn_block tn_all_stmts(tn_ctx *c, tn_block block) {
    tn_block all = {0};
    gather(c, block, &all);
    return all;
}

void tn_rewrite_function(tn_ctx *c, tn_function *f, int has, tn_expr_rewriter rewriter, void *state) {
    tn_block stmts = tn_all_stmts(c, f->body);
    TN_EACH (s, stmts) {
        tn_expr **own[] = {&s->value, &s->index, &s->count};
        for (int i = 0; i < TN_COUNT(own) + s->shape.len; i++) {
            tn_expr **e = i < TN_COUNT(own) ? own[i] : &s->shape.v[i - TN_COUNT(own)];
            if (*e) *e = tn_rewrite(c, *e, has, rewriter, state);
        }
    }
    tn_survey_function(c, f);
}
