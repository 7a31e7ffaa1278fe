/* Buffers and statements, and the operator that runs them. */
#include "import/te/bounds.h"
#include "ir/expr/walk.h"
#include "ops/core/loops.h"

enum { DEEPEST = 64, MAX_STEPS = 1 << 16 };

/* Its checks are settled only once it is known which loops and conditions are around it. */
typedef struct tn_te_statement {
    tn_loop_step step;
    const tn_te_axis *axis;
    tn_te_objects body, otherwise;
    const char *where;
} statement;

static tn_te_object statement_object(tn_ctx *c, statement s) {
    s.where = tn_context(c);
    return (tn_te_object){TN_TE_STATEMENT, .statement = tn_copy(c, &s, sizeof s)};
}

static tn_te_objects block_in(tn_ctx *c, const tn_te_object *list) {
    tn_te_objects block = tn_te_items(c, list, "its body");
    TN_EACH (item, block) tn_te_expect(c, item, TN_TE_STATEMENT, "each item of its body");
    return block;
}

static tn_te_object run_buffer(tn_ctx *c, const tn_te_call *op) {
    tn_exprs shape = tn_te_shape(c, op->args.v[0]);
    tn_node *buffer = tn_loop_buffer(c, tn_te_dtype(c, op->args.v[1]), shape);
    return (tn_te_object){TN_TE_BUFFER, .node = buffer, .text = tn_te_name(c, op->args.v[2])};
}

static tn_te_object run_declare(tn_ctx *c, const tn_te_call *op) {
    tn_node *buffer = tn_te_expect(c, op->args.v[0], TN_TE_BUFFER, "what it declares")->node;
    return statement_object(c, (statement){{TN_LOOP_DECLARE, buffer}});
}

static tn_te_object run_store(tn_ctx *c, const tn_te_call *op) {
    const tn_te_object *buffer = tn_te_expect(c, op->args.v[0], TN_TE_BUFFER, "what it stores to"), *x = op->args.v[2];
    tn_exprs position = tn_te_position(c, buffer, op->args.v[1]);
    tn_dtype dtype = buffer->node->dtype;
    tn_expr *value = tn_te_scalar(c, x, "its value");
    bool is_whole = tn_is_const(value) && tn_cast(c, value->dtype, tn_cast(c, dtype, value)) == value;
    if (tn_is_float(value->dtype) && !tn_is_float(dtype) && !is_whole)
        tn_fail(c, TN_BAD_MODEL,
                "it stores a float in a buffer of %s; cast it with astype, or give the buffer a float type",
                tn_dtypes[dtype].name);
    tn_expr *is_inside = tn_te_check_position(c, op, buffer, position, tn_bool(c, true));
    tn_exprs operands = tn_exprs_join(c, TN_EXPRS(c, is_inside, tn_te_convert(c, x, dtype)), position);
    return statement_object(c, (statement){{TN_LOOP_STORE, buffer->node, operands}});
}

static tn_te_object run_for(tn_ctx *c, const tn_te_call *op) {
    const tn_te_axis *axis = tn_te_expect(c, op->args.v[0], TN_TE_SCALAR, "its axis")->axis;
    if (!axis) tn_fail(c, TN_BAD_MODEL, "it must run over an axis, and not over another expression");
    tn_loop_step step = {tn_te_flag(c, op->args.v[2], false) ? TN_LOOP_PARALLEL_FOR : TN_LOOP_FOR,
                         .operands = TN_EXPRS(c, axis->is_opaque ? axis->start : tn_index(c, 0), axis->extent),
                         .counter = axis->counter};
    return statement_object(c, (statement){step, axis, block_in(c, op->args.v[1])});
}

static tn_te_object run_conditional(tn_ctx *c, const tn_te_call *op) {
    tn_loop_step step = {(tn_loop_step_kind)op->variant, .operands = TN_EXPRS(c, tn_te_condition(c, op->args.v[0]))};
    statement s = {step, .body = block_in(c, op->args.v[1])};
    if (op->args.len > 2 && op->args.v[2]) s.otherwise = block_in(c, op->args.v[2]);
    return statement_object(c, s);
}

/* ---- From statements to steps */

typedef struct {
    const tn_te_replay *replay;
    tn_loop_steps steps;
    tn_nodes visible; /* the buffers that are in scope */
    int depth;
} flattening;

static void require_visible(tn_ctx *c, const flattening *f, const tn_node *buffer) {
    if (tn_nodes_find(f->visible, buffer) < 0)
        tn_fail(c, TN_BAD_MODEL,
                "it uses a buffer or a variable outside the block that declares it; declare it earlier");
}

static tn_expr *settle(tn_ctx *c, const flattening *f, tn_te_scope *scope, tn_expr *e) {
    tn_exprs parts = tn_parts(c, e);
    TN_EACH (part, parts) {
        if (part->op == TN_READ && tn_is_loop_buffer(part->node)) require_visible(c, f, part->node);
        if (tn_map_get(&f->replay->reductions, part))
            tn_fail(c, TN_UNSUPPORTED,
                    "a statement cannot hold a reduction; make that a compute, or write its loop too");
    }
    return tn_te_settle_checks(c, scope, e);
}

/* A statement's line is the context only while the statement itself is looked at, and not in its body. */
static tn_te_scope *add_step(tn_ctx *c, flattening *f, tn_te_scope *scope, const statement *s) {
    tn_push_context(c, "%s", s->where);
    if (f->steps.len >= MAX_STEPS || f->depth > DEEPEST)
        tn_fail(c, TN_UNSUPPORTED, "loops may have at most %d statements, nested at most %d deep; split them up",
                MAX_STEPS, DEEPEST);
    tn_loop_step step = s->step;
    if (step.kind == TN_LOOP_STORE) require_visible(c, f, step.buffer);
    if (step.kind == TN_LOOP_DECLARE && tn_nodes_find(f->visible, step.buffer) >= 0)
        tn_fail(c, TN_BAD_MODEL, "it declares a buffer that is already in use");
    if (step.kind == TN_LOOP_DECLARE) TN_PUSH(c, f->visible, step.buffer);
    step.operands = (tn_exprs){0};
    TN_EACH (operand, s->step.operands) TN_PUSH(c, step.operands, settle(c, f, scope, operand));
    TN_PUSH(c, f->steps, step);
    if (s->axis) scope = tn_te_scope_over(c, scope, s->axis);
    if (step.kind == TN_LOOP_IF || step.kind == TN_LOOP_WHILE)
        scope = tn_te_scope_where(c, scope, s->step.operands.v[0]);
    tn_pop_context(c);
    return scope;
}

static void add_block(tn_ctx *c, flattening *f, tn_te_scope *scope, tn_te_objects block) {
    int visible = f->visible.len;
    f->depth++;
    TN_EACH (item, block) {
        const statement *s = item->statement;
        tn_te_scope *inner = add_step(c, f, scope, s);
        if (s->step.kind == TN_LOOP_DECLARE || s->step.kind == TN_LOOP_STORE) continue;
        add_block(c, f, inner, s->body);
        if (s->otherwise.len) {
            TN_PUSH(c, f->steps, (tn_loop_step){TN_LOOP_ELSE});
            add_block(c, f, tn_te_scope_where(c, scope, tn_not(c, s->step.operands.v[0])), s->otherwise);
        }
        TN_PUSH(c, f->steps, (tn_loop_step){TN_LOOP_END});
    }
    f->depth--;
    f->visible.len = visible;
}

static tn_te_object run_loops(tn_ctx *c, const tn_te_call *op) {
    tn_te_objects results = tn_te_items(c, op->args.v[0], "its outputs");
    flattening f = {op->replay};
    TN_EACH (result, results) {
        tn_node *buffer = tn_te_expect(c, result, TN_TE_BUFFER, "each output")->node;
        if (tn_nodes_find(f.visible, buffer) >= 0)
            tn_fail(c, TN_BAD_MODEL, "its output %d is listed twice", result_at + 1);
        TN_PUSH(c, f.visible, buffer);
    }
    if (!results.len) tn_fail(c, TN_BAD_MODEL, "it has no outputs; give it at least one");
    tn_nodes outputs = tn_nodes_of(c, f.visible.v, f.visible.len);
    add_block(c, &f, tn_te_outermost_scope(c, op->replay), block_in(c, op->args.v[1]));
    if (results.v[0]->text && !op->replay->caller) c->graph->layer = results.v[0]->text;
    tn_te_object list = tn_te_of_tensors(c, tn_run_loops(c, outputs, f.steps));
    TN_EACH (result, results) ((tn_te_object *)list.items.v[result_at])->text = result->text;
    return list;
}

const tn_te_rule tn_te_loop_rules[] = {
    {"buffer", 2, 3, run_buffer},
    {"declare", 1, 1, run_declare},
    {"store", 3, 3, run_store},
    {"for", 2, 3, run_for},
    {"if", 2, 3, run_conditional, TN_LOOP_IF},
    {"while", 2, 2, run_conditional, TN_LOOP_WHILE},
    {"loops", 2, 2, run_loops},
    {0},
};
