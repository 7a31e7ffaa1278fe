#include "ops/core/loops.h"

#include <math.h>

#include "ir/expr/walk.h"
#include "ir/graph/limits.h"

/* In the steps, a read is an operand: the nth input for a number n from 0, and the nth buffer for -1 - n. */
typedef struct {
    tn_nodes buffers; /* the outputs come first */
    int outputs;
    tn_loop_steps steps;
} program;

typedef struct {
    const void *program;
    tn_exprs exprs; /* all those of the program, so that passes can see which symbols it uses */
} tn_loops_attrs;

static const tn_op buffer_op = {"buffer"};

tn_node *tn_loop_buffer(tn_ctx *c, tn_dtype dtype, tn_exprs shape) {
    tn_check_tensor_size(c, dtype, shape);
    return tn_copy(c, &(tn_node){&buffer_op, dtype, shape}, sizeof(tn_node));
}

bool tn_is_loop_buffer(const tn_node *n) { return n->op == &buffer_op; }

/* ---- A node has one result, so several outputs lie end to end in one list. If their types differ, that list holds
 * the bits of their elements as integers. */

static tn_dtype carrier_type(tn_nodes outputs) {
    bool are_alike = true, has_64_bits = false;
    TN_EACH (output, outputs) {
        are_alike &= output->dtype == outputs.v[0]->dtype;
        has_64_bits |= tn_dtypes[output->dtype].bits == 64;
    }
    return are_alike ? outputs.v[0]->dtype : has_64_bits ? TN_I64 : TN_I32;
}

static tn_expr *packed(tn_ctx *c, tn_dtype carrier, tn_expr *x) {
    bool takes_bits = tn_is_float(x->dtype) && !tn_is_float(carrier);
    return tn_cast(c, carrier, takes_bits ? tn_bitcast(c, tn_bits_type(x->dtype), x) : x);
}

static tn_expr *unpacked(tn_ctx *c, tn_dtype dtype, tn_expr *x) {
    bool has_bits = tn_is_float(dtype) && !tn_is_float(x->dtype);
    return has_bits ? tn_bitcast(c, dtype, tn_cast(c, tn_bits_type(dtype), x)) : tn_cast(c, dtype, x);
}

static tn_expr *count_before(tn_ctx *c, const program *p, int nth) {
    tn_expr *count = tn_index(c, 0);
    for (int i = 0; i < nth; i++) count = tn_add(c, count, tn_element_count(c, p->buffers.v[i]->shape));
    return count;
}

static tn_exprs position_in_result(tn_ctx *c, const program *p, int nth, tn_exprs position) {
    if (p->outputs == 1) return position;
    return TN_EXPRS(c, tn_add(c, count_before(c, p, nth), tn_flat_index(c, p->buffers.v[nth]->shape, position)));
}

/* ---- Emitting */

typedef struct {
    const program *p;
    const tn_source *in;
    tn_source *buffers; /* A buffer of rank 0 that is not an output is a variable. */
    tn_exprs counters, positions;
    /* Inside a "while", a variable that says whether every check has passed so far; otherwise NULL. */
    tn_expr *is_sound;
    tn_exprs open; /* for each block since the outermost "while" began, its condition if it is a "while" too */
} emitter;

/* A pass may have given the node and its inputs other float types than the steps have, so each access converts. */
static tn_expr *load(tn_ctx *c, tn_expr *e, void *state) {
    const emitter *m = state;
    if (e->op != TN_OPERAND) return e;
    tn_source source = e->number >= 0 ? m->in[e->number] : m->buffers[-1 - e->number];
    return unpacked(c, e->dtype, tn_at(c, source, (tn_exprs){e->arg, e->arity}));
}

static tn_exprs bound_operands(tn_ctx *c, emitter *m, tn_exprs operands) {
    tn_exprs bound = tn_substitute_each(c, operands, m->counters, m->positions);
    TN_EACH (e, bound) bound.v[e_at] = tn_rewrite(c, e, TN_HAS_READ, load, m);
    return bound;
}

static void clear(tn_ctx *c, tn_source memory, tn_exprs shape) {
    tn_exprs at = tn_parallel_for(c, "i", shape);
    tn_put(c, memory, at, tn_like(c, memory.value, 0));
    tn_end_nest(c, at.len);
}

static tn_source declare(tn_ctx *c, const tn_node *buffer) {
    if (!tn_rank(buffer))
        return (tn_source){.value = tn_variable(c, "variable", tn_int(c, tn_dtypes[buffer->dtype].wide, 0))};
    tn_source memory = tn_scratch_tensor(c, buffer->dtype, buffer->shape);
    clear(c, memory, buffer->shape);
    return memory;
}

/* A GPU carries on after a check fails, with the value false, so the store is skipped there too. */
static void store(tn_ctx *c, tn_source to, tn_exprs operands) {
    tn_expr *value = packed(c, to.value->dtype, operands.v[1]);
    tn_if(c, operands.v[0]);
    if (to.value->op == TN_VAR) tn_assign(c, to.value, value);
    else tn_put(c, to, tn_exprs_slice(c, operands, 2, operands.len), value);
    tn_end(c);
}

static void begin_for(tn_ctx *c, emitter *m, const tn_loop_step *step, tn_exprs operands) {
    tn_expr *start = tn_let(c, "start", operands.v[0]), *count = tn_max(c, operands.v[1], tn_index(c, 0));
    tn_expr *counter =
        step->kind == TN_LOOP_FOR ? tn_for(c, "i", count) : tn_parallel_for(c, "i", TN_EXPRS(c, count)).v[0];
    int known = tn_exprs_find(m->counters, step->counter);
    if (known >= 0) {
        m->positions.v[known] = tn_add(c, start, counter);
        return;
    }
    TN_PUSH(c, m->counters, step->counter);
    TN_PUSH(c, m->positions, tn_add(c, start, counter));
}

/* Returns the condition that no check in an expression fails. */
static tn_expr *passes(tn_ctx *c, tn_expr *e, tn_map *known) {
    if (!(e->has & TN_HAS_CHECK)) return tn_bool(c, true);
    tn_expr *all = tn_map_get(known, e);
    if (all) return all;
    all = e->op == TN_CHECK ? e->arg[1] : tn_bool(c, true);
    for (int i = 0; i < (e->op == TN_WHEN ? 1 : e->arity); i++) all = tn_and(c, all, passes(c, e->arg[i], known));
    if (e->op == TN_WHEN)
        all = tn_and(c, all, tn_when(c, e->arg[0], passes(c, e->arg[1], known), passes(c, e->arg[2], known)));
    tn_map_put(c, known, e, all);
    return all;
}

/* A GPU carries on with zeros after a check fails, and on those a "while" might never end. So it stops at a failure. */
static void begin_while(tn_ctx *c, emitter *m, tn_expr *condition) {
    if (!m->is_sound) m->is_sound = tn_variable(c, "sound", tn_bool(c, true)), m->open.len = 0;
    tn_while(c, tn_and(c, tn_and(c, condition, passes(c, condition, &(tn_map){0})), m->is_sound));
}

static void note_failures(tn_ctx *c, emitter *m, tn_exprs operands) {
    tn_expr *all = m->is_sound;
    TN_EACH (e, operands) all = tn_and(c, all, passes(c, e, &(tn_map){0}));
    if (all != m->is_sound) tn_assign(c, m->is_sound, all);
}

/* An inner "while" may have ended because a check in its condition failed, which must stop the outer ones too. */
static void follow_blocks(tn_ctx *c, emitter *m, const tn_loop_step *step, tn_exprs operands) {
    if (step->kind >= TN_LOOP_FOR && step->kind <= TN_LOOP_IF)
        TN_PUSH(c, m->open, step->kind == TN_LOOP_WHILE ? operands.v[0] : NULL);
    if (step->kind != TN_LOOP_END) return;
    tn_expr *condition = m->open.v[--m->open.len];
    if (!m->open.len) m->is_sound = NULL;
    else if (condition) note_failures(c, m, TN_EXPRS(c, condition));
}

static void emit_loops(tn_ctx *c, const tn_node *n, const tn_source *in, tn_source out) {
    const program *p = ((const tn_loops_attrs *)n->attrs)->program;
    emitter m = {p, in, TN_NEW(c, tn_source, p->buffers.len)};
    for (int i = 0; i < p->outputs; i++) {
        tn_exprs at = tn_axis_vars(c, p->buffers.v[i]->shape);
        m.buffers[i] = (tn_source){at, tn_at(c, out, position_in_result(c, p, i, at))};
    }
    clear(c, out, n->shape);
    for (int i = 0; i < p->steps.len; i++) {
        const tn_loop_step *step = &p->steps.v[i];
        tn_exprs operands = bound_operands(c, &m, step->operands);
        if (m.is_sound) note_failures(c, &m, operands);
        switch (step->kind) {
        case TN_LOOP_DECLARE: m.buffers[tn_nodes_find(p->buffers, step->buffer)] = declare(c, step->buffer); break;
        case TN_LOOP_STORE: store(c, m.buffers[tn_nodes_find(p->buffers, step->buffer)], operands); break;
        case TN_LOOP_FOR:
        case TN_LOOP_PARALLEL_FOR: begin_for(c, &m, step, operands); break;
        case TN_LOOP_WHILE: begin_while(c, &m, operands.v[0]); break;
        case TN_LOOP_IF: tn_if(c, operands.v[0]); break;
        case TN_LOOP_ELSE: tn_else(c); break;
        case TN_LOOP_END: tn_end(c); break;
        }
        if (m.is_sound) follow_blocks(c, &m, step, operands);
    }
}

/* Nothing bounds how long the loops take, so they are never folded. */
static double endless(tn_ctx *c, const tn_node *n) {
    (void)c, (void)n;
    return INFINITY;
}

const tn_op tn_op_loops = {
    "loops", .emit = emit_loops, .work = endless,
    .attributes = TN_ATTRIBUTES(tn_loops_attrs, TN_FIELD(tn_loops_attrs, program), TN_FIELD(tn_loops_attrs, exprs))};

/* ---- Building */

typedef struct {
    tn_nodes in, buffers;
} operand_lists;

static tn_expr *to_operand(tn_ctx *c, tn_expr *e, void *state) {
    operand_lists *lists = state;
    if (e->op != TN_READ) return e;
    tn_nodes *list = tn_is_loop_buffer(e->node) ? &lists->buffers : &lists->in;
    if (tn_nodes_find(*list, e->node) < 0) TN_PUSH(c, *list, e->node);
    int nth = tn_nodes_find(*list, e->node);
    return tn_build(
        c, &(tn_expr){TN_OPERAND, e->dtype, 1, e->arity, e->arg, .number = list == &lists->in ? nth : -1 - nth});
}

static tn_node *output_of(tn_ctx *c, const program *p, tn_node *result, int nth) {
    tn_compute d = tn_begin_compute(c, p->buffers.v[nth]->shape);
    d.value = unpacked(c, p->buffers.v[nth]->dtype, tn_read(c, result, position_in_result(c, p, nth, d.at)));
    return tn_compute_node(c, "slice", &d);
}

tn_nodes tn_run_loops(tn_ctx *c, tn_nodes outputs, tn_loop_steps steps) {
    operand_lists lists = {.buffers = tn_nodes_of(c, outputs.v, outputs.len)};
    program *p = TN_NEW(c, program, 1);
    tn_loops_attrs attrs = {p};
    TN_EACH (step, steps) {
        if (step.buffer && tn_nodes_find(lists.buffers, step.buffer) < 0) TN_PUSH(c, lists.buffers, step.buffer);
        step.operands = tn_exprs_of(c, step.operands.v, step.operands.len);
        TN_EACH_POINTER (e, step.operands) {
            *e = tn_rewrite(c, *e, TN_HAS_READ, to_operand, &lists);
            TN_PUSH(c, attrs.exprs, *e);
        }
        TN_PUSH(c, p->steps, step);
    }
    p->buffers = lists.buffers;
    p->outputs = outputs.len;
    TN_EACH (buffer, p->buffers)
        TN_EACH (size, buffer->shape) TN_PUSH(c, attrs.exprs, size);

    tn_exprs shape = outputs.len == 1 ? outputs.v[0]->shape : TN_EXPRS(c, count_before(c, p, outputs.len));
    tn_node *result = tn_add_node(c, (tn_node){&tn_op_loops, carrier_type(outputs), shape, lists.in, &attrs});
    tn_nodes tensors = {0};
    for (int i = 0; i < outputs.len; i++) TN_PUSH(c, tensors, outputs.len == 1 ? result : output_of(c, p, result, i));
    return tensors;
}
