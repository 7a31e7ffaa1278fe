/* What statements and functions hold and touch. */
#include "ir/loop.h"
#include "ir/walk.h"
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
        if (buffer->kind == TN_BUFFER_WEIGHT || buffer->kind == TN_BUFFER_INPUT_SHAPE || tn_map_get(&seen, buffer))
            continue;
        tn_map_put(c, &seen, buffer, buffer);
        TN_PUSH(c, tensors, buffer);
    }
    return tensors;
}

bool tn_writes(tn_ctx *c, const tn_function *f, const tn_buffer *buffer) {
    tn_block stmts = tn_all_stmts(c, f->body);
    TN_EACH (s, stmts)
        if (s->kind == TN_STMT_STORE && s->buffer == buffer) return true;
    return false;
}

tn_exprs tn_function_parts(tn_ctx *c, const tn_function *f) {
    tn_block stmts = tn_all_stmts(c, f->body);
    tn_exprs all = {0};
    tn_map seen = {0};
    TN_EACH (s, stmts) {
        tn_exprs exprs = tn_stmt_exprs(c, s);
        TN_EACH (e, exprs) {
            tn_exprs parts = tn_parts(c, e);
            TN_EACH (part, parts) {
                if (!tn_map_get(&seen, part)) TN_PUSH(c, all, part);
                tn_map_put(c, &seen, part, part);
            }
        }
    }
    return all;
}

bool tn_uses_type(tn_ctx *c, const tn_function *f, tn_dtype dtype) {
    tn_exprs parts = tn_function_parts(c, f);
    TN_EACH (part, parts)
        if (part->dtype == dtype) return true;
    return false;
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
