/* In a program for a device, every tensor is kept in the device's memory. This adds the copies to and from the host. */
#include "lower/program.h"

static void add_copy(tn_ctx *c, tn_block *block, tn_stmt_kind kind, tn_buffers buffers, int nth) {
    tn_stmt copy = {kind, .index = tn_index(c, nth), .buffer = buffers.v[nth]};
    TN_PUSH(c, *block, tn_copy(c, &copy, sizeof copy));
}

/* What a kernel writes is fetched too, since it may write only a part. Several sizes read from one tensor share a
 * fetch, as each costs a wait for the device. */
static tn_block with_copies(tn_ctx *c, tn_block block) {
    tn_block result = {0};
    const tn_buffer *fetched = NULL;
    TN_EACH (s, block) {
        tn_buffers buffers = tn_host_buffers(c, s);
        bool is_current = buffers.len == 1 && buffers.v[0] == fetched;
        for (int i = 0; i < buffers.len && !is_current; i++) add_copy(c, &result, TN_STMT_FETCH, buffers, i);
        s->body = with_copies(c, s->body);
        s->otherwise = with_copies(c, s->otherwise);
        TN_PUSH(c, result, s);
        for (int i = 0; i < buffers.len && s->callee; i++)
            if (tn_writes(s->callee, buffers.v[i])) add_copy(c, &result, TN_STMT_SEND, buffers, i);
        fetched = s->kind == TN_STMT_ASSIGN && buffers.len == 1 ? buffers.v[0] : NULL;
    }
    return result;
}

void tn_insert_copies(tn_ctx *c, tn_function *host) { host->body = with_copies(c, host->body); }
