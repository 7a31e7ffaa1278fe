#include "ir/interpret/bytecode.h"

#include "support/map.h"

typedef struct {
    tn_bytecode *out;
    tn_map fixed;   /* maps constants and variables to their register numbers plus 1 */
    tn_map cells;   /* maps variables to their cell numbers plus 1 */
    tn_map buffers; /* maps buffers to their numbers plus 1 */
    tn_action *action;
    tn_ints temporaries; /* cells that every statement reuses */
} translator;

/* The values that the statement has computed so far. One that loads or checks can be reused only under the same
 * guard, or under one inside that. */
typedef struct scope {
    tn_map *pure, guarded;
    int guard;
    const struct scope *outer;
} scope;

static int number_in(const tn_map *map, const void *key) { return (int)(intptr_t)tn_map_get(map, key) - 1; }

static int remember(tn_ctx *c, tn_map *map, const void *key, int number) {
    tn_map_put(c, map, key, (void *)(intptr_t)(number + 1)); /* NOLINT(performance-no-int-to-ptr) */
    return number;
}

static int new_register(tn_ctx *c, translator *t, tn_expr *e) {
    TN_PUSH(c, t->out->registers, e);
    return t->out->registers.len - 1;
}

static int fixed_register(tn_ctx *c, translator *t, tn_expr *e) {
    int known = number_in(&t->fixed, e);
    return known >= 0 ? known : remember(c, &t->fixed, e, new_register(c, t, e));
}

static int variable_cell(tn_ctx *c, translator *t, tn_expr *var) {
    int known = number_in(&t->cells, var);
    return known >= 0 ? known : remember(c, &t->cells, var, t->out->cells++);
}

static int add_instruction(tn_ctx *c, translator *t, tn_expr *e, int guard, int a, int b, int third) {
    int nth = t->action->code.len;
    if (nth == t->temporaries.len) TN_PUSH(c, t->temporaries, t->out->cells++);
    int buffer = e->op == TN_LOAD ? number_in(&t->buffers, e->buffer) : 0, out = new_register(c, t, e);
    TN_PUSH(c, t->action->code, (tn_instruction){e, out, {a, b, third}, guard, buffer, (int)t->temporaries.v[nth]});
    return out;
}

static int translate(tn_ctx *c, translator *t, tn_expr *e, scope *in);

static int translate_under(tn_ctx *c, translator *t, tn_expr *e, scope *in, tn_expr *condition) {
    int guard = translate(c, t, condition, in);
    if (in->guard != TN_NO_REGISTER) {
        tn_expr *a = tn_new_var(c, TN_VAR_LOCAL, "a", TN_BOOL, 1), *b = tn_new_var(c, TN_VAR_LOCAL, "b", TN_BOOL, 1);
        guard = add_instruction(c, t, tn_and(c, a, b), TN_NO_REGISTER, guard, in->guard, 0);
    }
    return translate(c, t, e, &(scope){in->pure, .guard = guard, .outer = in});
}

static int translate_operation(tn_ctx *c, translator *t, tn_expr *e, scope *in) {
    int arg[3] = {0};
    if (e->op == TN_CHECK) {
        for (int i = 0; i < 3; i++) arg[i] = translate(c, t, e->arg[i + 1], in);
        add_instruction(c, t, e, in->guard, arg[0], arg[1], arg[2]);
        return translate(c, t, e->arg[0], in);
    }
    TN_ASSERT(c, e->lanes == 1 && e->arity <= 3 && (e->op != TN_LOAD || e->arity == 1));
    for (int i = 0; i < e->arity; i++) {
        bool is_lazy = e->op == TN_WHEN && i > 0 && (e->arg[i]->has & (TN_HAS_LOAD | TN_HAS_CHECK));
        arg[i] = is_lazy ? translate_under(c, t, e->arg[i], in, i == 1 ? e->arg[0] : tn_not(c, e->arg[0]))
                         : translate(c, t, e->arg[i], in);
    }
    return add_instruction(c, t, e, in->guard, arg[0], arg[1], arg[2]);
}

static int translate(tn_ctx *c, translator *t, tn_expr *e, scope *in) {
    if (e->op == TN_CONST || e->op == TN_VAR) return fixed_register(c, t, e);
    tn_map *done = e->has & (TN_HAS_LOAD | TN_HAS_CHECK) ? &in->guarded : in->pure;
    int known = number_in(done, e);
    for (const scope *outer = in->outer; outer && known < 0 && done != in->pure; outer = outer->outer)
        known = number_in(&outer->guarded, e);
    return known >= 0 ? known : remember(c, done, e, translate_operation(c, t, e, in));
}

static tn_ints translate_all(tn_ctx *c, translator *t, tn_action *action, tn_exprs exprs) {
    scope in = {&(tn_map){0}, .guard = TN_NO_REGISTER};
    tn_ints registers = {0};
    t->action = action;
    TN_EACH (e, exprs) TN_PUSH(c, registers, translate(c, t, e, &in));
    return registers;
}

static tn_actions translate_block(tn_ctx *c, translator *t, tn_block block) {
    tn_actions actions = {0};
    TN_EACH (s, block) {
        tn_action action = {s};
        action.operands = translate_all(c, t, &action, tn_stmt_exprs(c, s));
        if (s->var) {
            action.var = fixed_register(c, t, s->var);
            action.var_cell = variable_cell(c, t, s->var);
        }
        if (s->buffer) action.buffer = number_in(&t->buffers, s->buffer);
        if (s->callee) {
            action.callee = tn_make_bytecode(c, s->callee);
            TN_EACH (buffer, s->callee->buffers) TN_PUSH(c, action.passed, number_in(&t->buffers, buffer));
        }
        action.body = translate_block(c, t, s->body);
        action.otherwise = translate_block(c, t, s->otherwise);
        TN_PUSH(c, actions, action);
    }
    return actions;
}

const tn_bytecode *tn_make_bytecode(tn_ctx *c, const tn_function *function) {
    TN_ASSERT(c, !function->thread);
    translator t = {TN_NEW(c, tn_bytecode, 1)};
    t.out->function = function;
    int buffers = 0;
    tn_exprs offsets = {0};
    TN_EACH (buffer, function->buffers) remember(c, &t.buffers, buffer, buffers++);
    TN_EACH (buffer, function->scratch) {
        remember(c, &t.buffers, buffer, buffers++);
        TN_PUSH(c, offsets, buffer->offset);
    }
    TN_EACH (symbol, function->symbols) {
        fixed_register(c, &t, symbol);
        variable_cell(c, &t, symbol);
    }
    TN_PUSH(c, offsets, function->scratch_bytes);
    t.out->scratch_offsets = translate_all(c, &t, &t.out->prologue, offsets);
    t.out->actions = translate_block(c, &t, function->body);
    return t.out;
}
