#include "ir/expr/intern.h"

#include <limits.h>

#include "support/map.h"

/* Walks over expressions recurse, so this bounds the stack that the compiler needs. */
enum { DEEPEST = 1000 };

struct tn_expr_pool {
    tn_map interned;
    unsigned numbers, node_ids;
};

static struct tn_expr_pool *pool(tn_ctx *c) {
    if (!c->exprs) c->exprs = TN_NEW(c, struct tn_expr_pool, 1);
    return c->exprs;
}

/* If a counter wrapped around, two variables or nodes would be taken for one. */
static unsigned advance(tn_ctx *c, unsigned *counter) {
    if (*counter == INT_MAX)
        tn_fail(c, TN_UNSUPPORTED, "the model has too many distinct layers; compile it in parts with --outputs");
    return ++*counter;
}

unsigned tn_next_number(tn_ctx *c) { return advance(c, &pool(c)->numbers); }
int tn_next_node_id(tn_ctx *c) { return (int)advance(c, &pool(c)->node_ids); }

static uint64_t hash_expr(const tn_expr *e) {
    uint64_t hash =
        tn_hash_mix((uint64_t)e->op << 24 | (uint64_t)e->dtype << 16 | (uint64_t)e->lanes << 4 | e->role, 0);
    hash = tn_hash_mix(tn_hash_mix(hash, (uint64_t)e->number), (uintptr_t)e->limit);
    for (int i = 0; i < e->arity; i++) hash = tn_hash_mix(hash, (uintptr_t)e->arg[i]);
    return hash;
}

static bool same_expr(const void *left, const void *right) {
    const tn_expr *a = left, *b = right;
    if (a->op != b->op || a->dtype != b->dtype || a->lanes != b->lanes || a->number != b->number) return false;
    if (a->role != b->role || a->limit != b->limit) return false;
    return tn_exprs_equal((tn_exprs){a->arg, a->arity}, (tn_exprs){b->arg, b->arity});
}

static int own_content(const tn_expr *e) {
    switch (e->op) {
    case TN_VAR: return e->role == TN_VAR_SYMBOL ? TN_HAS_SYMBOL : TN_HAS_VAR;
    case TN_READ:
    case TN_OPERAND: return TN_HAS_READ;
    case TN_LOAD: return TN_HAS_LOAD;
    case TN_CHECK: return TN_HAS_CHECK;
    default: return 0;
    }
}

static void summarize(tn_expr *e) {
    e->has = own_content(e);
    e->vars = e->op == TN_VAR ? UINT64_C(1) << (tn_hash_mix(0, (uint64_t)e->id) % 64) : 0;
    e->depth = 1;
    e->stamp = 0;
    for (int i = 0; i < e->arity; i++) {
        e->has |= e->arg[i]->has;
        e->vars |= e->arg[i]->vars;
        if (e->arg[i]->depth >= e->depth) e->depth = e->arg[i]->depth + 1;
    }
    tn_infer_range(e);
}

tn_expr *tn_intern(tn_ctx *c, const tn_expr *description) {
    tn_map *interned = &pool(c)->interned;
    uint64_t hash = hash_expr(description);
    tn_expr *e = tn_map_get_hashed(interned, description, hash, same_expr);
    if (e) return e;
    e = tn_copy(c, description, sizeof *e);
    e->arg = e->arity ? tn_copy(c, e->arg, (size_t)e->arity * sizeof(tn_expr *)) : NULL;
    e->id = (int)interned->count;
    summarize(e);
    if (e->depth > DEEPEST) tn_fail(c, TN_UNSUPPORTED, "a formula is nested more than %d deep", DEEPEST);
    tn_map_put_hashed(c, interned, e, hash, same_expr, e);
    return e;
}

tn_expr *tn_intern_binary(tn_ctx *c, tn_opcode op, tn_expr *a, tn_expr *b) {
    tn_dtype dtype = tn_is_comparison(op) ? TN_BOOL : a->dtype;
    return tn_intern(c, &(tn_expr){op, dtype, a->lanes, 2, (tn_expr *[]){a, b}});
}
