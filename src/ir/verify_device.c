#include "ir/expr/walk.h"
#include "ir/verify.h"
#include "support/map.h"

static bool differs(tn_ctx *c, tn_expr *e, const tn_map *divergent) {
    tn_exprs parts = tn_parts(c, e);
    TN_EACH (part, parts)
        if (tn_map_get(divergent, part)) return true;
    return false;
}

/* Marks the variables that may differ among a group's threads. `is_split` says that only some of the threads reach the
 * block. */
static void trace_divergence(tn_ctx *c, tn_block block, bool is_split, tn_map *divergent) {
    TN_EACH (s, block) {
        bool varies = is_split || (s->value && differs(c, s->value, divergent));
        TN_ASSERT(c, !is_split || (s->kind != TN_STMT_BARRIER && !s->is_collective));
        for (int i = 0; i < s->results; i++) tn_map_put(c, divergent, s->shape.v[i], s);
        if (s->var && varies) tn_map_put(c, divergent, s->var, s);
        trace_divergence(c, s->body, varies, divergent);
        trace_divergence(c, s->otherwise, varies, divergent);
    }
}

static void verify_kernel(tn_ctx *c, const tn_function *f) {
    bool is_serial = f->group_size == 1 && tn_is_int(f->groups, 1);
    TN_ASSERT(c, !is_serial || f->body.len != 1 || !f->body.v[0]->parallel);
    tn_map divergent = {0};
    if (!tn_is_const(f->thread)) tn_map_put(c, &divergent, f->thread, f);
    for (size_t known = SIZE_MAX; known != divergent.count;) {
        known = divergent.count;
        trace_divergence(c, f->body, false, &divergent);
    }
}

static void require_fetched(tn_ctx *c, const tn_stmt *s, const tn_map *current) {
    tn_buffers touched = tn_host_buffers(c, s);
    TN_EACH (buffer, touched) TN_ASSERT(c, tn_map_get(current, buffer));
}

static void require_sent(tn_ctx *c, tn_block block, int call) {
    tn_map sent = {0};
    for (int i = call + 1; i < block.len && block.v[i]->kind == TN_STMT_SEND; i++)
        tn_map_put(c, &sent, block.v[i]->buffer, block.v[i]);
    TN_EACH (buffer, block.v[call]->callee->buffers)
        TN_ASSERT(c, !tn_writes(block.v[call]->callee, buffer) || tn_map_get(&sent, buffer));
}

/* A copy is taken to be current only until the next call or block. */
static void verify_host(tn_ctx *c, tn_block block) {
    tn_map current = {0};
    for (int i = 0; i < block.len; i++) {
        const tn_stmt *s = block.v[i];
        require_fetched(c, s, s->kind == TN_STMT_WHILE ? &(tn_map){0} : &current);
        if (s->kind == TN_STMT_FETCH) tn_map_put(c, &current, s->buffer, s);
        if (s->callee && s->callee->group_size) verify_kernel(c, s->callee);
        else if (s->callee) require_sent(c, block, i);
        if (s->callee || s->body.len || s->otherwise.len) current = (tn_map){0};
        verify_host(c, s->body);
        verify_host(c, s->otherwise);
    }
}

void tn_verify_device_program(tn_ctx *c, const tn_function *host) { verify_host(c, host->body); }
