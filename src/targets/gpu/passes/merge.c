/* Horizontal fusion. At batch 1, a small elementwise kernel costs little but its launch. So those that do not depend on
 * each other, such as a decoder's rotary embeddings and its writes to the cache, become one kernel with several
 * outputs. Each gets a range of its blocks, and the earlier calls are put off until the last one's place. */
#include "ir/expr/walk.h"
#include "support/text.h"
#include "targets/gpu/passes/passes.h"

enum {
    MAX_PARTS = 8,
    MAX_DELAY = 8,        /* calls. A kernel's inputs must be kept for as long as it is put off. */
    MAX_THREADS = 1 << 18 /* of a part that is still small */
};

typedef struct {
    tn_functions parts; /* each with no groups at the sizes for which it was not called */
    tn_ints places;     /* of their calls in the block */
    int buffers, delay;
} batch;

/* If a statement only calls a small elementwise kernel, perhaps at some sizes alone, returns that as a part. */
static tn_function *as_part(tn_ctx *c, const tn_stmt *s) {
    bool is_guarded = s->kind == TN_STMT_IF && s->value->has == TN_HAS_SYMBOL && s->body.len == 1 && !s->otherwise.len;
    const tn_function *f = is_guarded ? s->body.v[0]->callee : s->callee;
    if (!f || !f->is_elementwise || tn_estimate_size(c, f->groups) > MAX_THREADS / f->group_size) return NULL;
    tn_function *part = tn_copy(c, f, sizeof *f);
    part->original = f->original ? f->original : f;
    if (is_guarded) part->groups = tn_select(c, s->value, f->groups, tn_index(c, 0));
    return part;
}

/* A state has a buffer for each of the ways in which a run uses it. */
static bool overlap(const tn_buffer *a, const tn_buffer *b) {
    return a == b || (a->kind == TN_BUFFER_STATE && b->kind == TN_BUFFER_STATE && a->port == b->port);
}

static bool reads(tn_ctx *c, const tn_function *f, int nth) {
    const tn_function *code = f->original ? f->original : f;
    tn_block stmts = tn_all_stmts(c, code->body);
    TN_EACH (s, stmts) {
        tn_stmt reading = *s;
        reading.buffer = NULL;
        tn_buffers loaded = tn_stmt_buffers(c, &reading);
        TN_EACH (b, loaded)
            if ((b->viewed ? b->viewed : b) == code->buffers.v[nth]) return true;
    }
    return false;
}

/* Two elementwise kernels may both write a buffer that neither reads, as the parts of a concat do. */
static bool must_precede_call(tn_ctx *c, const tn_function *part, const tn_function *later) {
    TN_EACH (a, part->buffers)
        TN_EACH (b, later->buffers) {
            if (!overlap(a, b) || !(tn_writes(part, a) || tn_writes(later, b))) continue;
            if (!later->is_elementwise || a->kind == TN_BUFFER_STATE || reads(c, part, a_at) || reads(c, later, b_at))
                return true;
        }
    return false;
}

static bool must_precede(tn_ctx *c, const tn_function *part, tn_stmt *later) {
    tn_block stmts = tn_all_stmts(c, (tn_block){&later, 1});
    TN_EACH (s, stmts) {
        if (s->kind == TN_STMT_FOR || s->kind == TN_STMT_WHILE) return true;
        if (s->kind == TN_STMT_ASSIGN &&
            (tn_exprs_find(part->symbols, s->var) >= 0 || tn_mentions(c, part->groups, s->var)))
            return true;
        if (s->callee && must_precede_call(c, part, s->callee)) return true;
        tn_buffers used = s->callee ? (tn_buffers){0} : tn_stmt_buffers(c, s);
        TN_EACH (a, part->buffers)
            TN_EACH (b, used)
                if (overlap(a, b)) return true;
    }
    return false;
}

static void add_symbols(tn_ctx *c, tn_function *f, tn_exprs exprs) {
    TN_EACH (e, exprs)
        if (e->op == TN_VAR && tn_exprs_find(f->symbols, e) < 0) TN_PUSH(c, f->symbols, e);
}

static tn_function *join_parts(tn_ctx *c, tn_functions parts) {
    tn_function *f = TN_NEW(c, tn_function, 1);
    f->groups = f->scratch_bytes = tn_index(c, 0);
    f->info = parts.v[0]->info;
    TN_EACH (part, parts) {
        TN_PUSH(c, f->parts, part);
        TN_EACH (b, part->buffers) {
            TN_PUSH(c, f->buffers, b);
            if (tn_writes(part, b)) tn_map_put(c, &f->written, b, f);
        }
        add_symbols(c, f, tn_exprs_join(c, part->symbols, tn_parts(c, part->groups)));
        f->groups = tn_add(c, f->groups, part->groups);
        f->group_size = (int)tn_imax(f->group_size, part->group_size);
        f->has_checks |= part->has_checks, f->has_float64 |= part->has_float64;
        f->has_long_indices |= part->has_long_indices || !tn_is_const(part->groups);
        if (!part_at) continue;
        const char *joint = *f->info.layers && *part->info.layers ? " + " : "";
        f->info.layers = tn_format(c, "%s%s%s", f->info.layers, joint, part->info.layers);
        f->info.kind = "merged";
        f->info.flops += part->info.flops;
    }
    f->group = tn_new_position(c, "group", f->groups);
    f->thread = tn_new_position(c, "thread", tn_index(c, f->group_size));
    return f;
}

static void close_batch(tn_ctx *c, tn_block block, batch *b) {
    if (b->parts.len > 1) {
        TN_EACH (place, b->places) block.v[place] = NULL;
        tn_stmt call = {TN_STMT_CALL, .callee = join_parts(c, b->parts)};
        block.v[b->places.v[b->places.len - 1]] = tn_copy(c, &call, sizeof call);
    }
    *b = (batch){0};
}

static tn_block merged(tn_ctx *c, tn_block block, int max_buffers) {
    batch b = {0};
    TN_EACH (s, block) {
        tn_function *part = as_part(c, s);
        bool is_over =
            b.delay > MAX_DELAY || b.parts.len == MAX_PARTS || (part && b.buffers + part->buffers.len > max_buffers);
        TN_EACH (earlier, b.parts) is_over = is_over || must_precede(c, earlier, s);
        if (is_over) close_batch(c, block, &b);
        if (!part) {
            s->body = merged(c, s->body, max_buffers);
            s->otherwise = merged(c, s->otherwise, max_buffers);
            b.delay += b.parts.len && (s->callee || s->body.len);
            continue;
        }
        TN_PUSH(c, b.parts, part);
        TN_PUSH(c, b.places, s_at);
        b.buffers += part->buffers.len;
    }
    close_batch(c, block, &b);
    tn_block kept = {0};
    TN_EACH (s, block)
        if (s) TN_PUSH(c, kept, s);
    return kept;
}

void tn_merge_small_kernels(tn_ctx *c, tn_host_program *program, int max_buffers) {
    program->host->body = merged(c, program->host->body, max_buffers);
    program->kernels = (tn_functions){0};
    tn_block stmts = tn_all_stmts(c, program->host->body);
    TN_EACH (s, stmts) {
        if (!s->callee) continue;
        s->callee->step = program->kernels.len;
        TN_PUSH(c, program->kernels, s->callee);
    }
}
