#include "ir/print.h"

#include <inttypes.h>

#include "ir/expr/walk.h"
#include "runtime/abi.h"
#include "support/map.h"

static const char *const infix[TN_OPCODE_COUNT] = {
    [TN_ADD] = "+", [TN_SUB] = "-", [TN_MUL] = "*", [TN_DIV] = "/", [TN_FLOOR_DIV] = "//", [TN_MOD] = "%",
    [TN_AND] = "&", [TN_OR] = "|",  [TN_EQ] = "==", [TN_NE] = "!=", [TN_LT] = "<",         [TN_LE] = "<="};

static const char *const buffer_prefix[] = {[TN_BUFFER_INPUT] = "input",      [TN_BUFFER_INPUT_SHAPE] = "shape",
                                            [TN_BUFFER_OUTPUT] = "output",    [TN_BUFFER_WEIGHT] = "weight",
                                            [TN_BUFFER_TEMPORARY] = "temp",   [TN_BUFFER_SCRATCH] = "scratch",
                                            [TN_BUFFER_SHARED] = "shared",    [TN_BUFFER_SEED] = "seed",
                                            [TN_BUFFER_STATE] = "state",      [TN_BUFFER_STATE_SHAPE] = "state_shape",
                                            [TN_BUFFER_COUNTERS] = "counters"};
static const char *const state_actions[] = {[TN_STATE_READ] = "read",
                                            [TN_STATE_GROW] = "grow",
                                            [TN_STATE_APPEND] = "append to",
                                            [TN_STATE_REPLACE] = "replace with",
                                            [TN_STATE_SAVE_PLACES] = "save places in",
                                            [TN_STATE_SAVE_VALUES] = "save values in",
                                            [TN_STATE_UPDATE] = "update"};

static const char *buffer_name(tn_ctx *c, const tn_buffer *b) {
    return tn_format(c, "%s%d", buffer_prefix[b->kind], b->id);
}

static const char *type_text(tn_ctx *c, const tn_expr *e) {
    return e->lanes > 1 ? tn_format(c, "%sx%d", tn_dtypes[e->dtype].name, e->lanes) : tn_dtypes[e->dtype].name;
}

static const char *leaf_text(tn_ctx *c, const tn_expr *e) {
    if (e->op == TN_VAR) return e->role == TN_VAR_SYMBOL ? e->name : tn_format(c, "%s%" PRId64, e->name, e->number);
    if (e->dtype == TN_BOOL) return e->value.i ? "true" : "false";
    if (tn_is_float(e->dtype)) return tn_format(c, "%.9g", e->value.f);
    return e->dtype == TN_U64 ? tn_format(c, "%" PRIu64, (uint64_t)e->value.i) : tn_format(c, "%" PRId64, e->value.i);
}

static const char *operand_text(tn_ctx *c, const tn_expr *e, int i, const char *text) {
    tn_opcode inner = e->arg[i]->op;
    bool binds = !infix[inner] || (e->op == TN_ADD && (inner == TN_MUL || (i == 0 && inner == TN_ADD))) ||
                 (e->op == TN_MUL && inner == TN_MUL && i == 0);
    return binds ? text : tn_format(c, "(%s)", text);
}

static const char *part_text(tn_ctx *c, const tn_expr *e, tn_strings args) {
    if (e->op == TN_CONST || e->op == TN_VAR) return leaf_text(c, e);
    if (infix[e->op])
        return tn_format(c, "%s %s %s", operand_text(c, e, 0, args.v[0]), infix[e->op],
                         operand_text(c, e, 1, args.v[1]));
    const char *list = tn_join(c, args, ", ");
    switch (e->op) {
    case TN_READ: return tn_format(c, "%%%d[%s]", e->node->id, list);
    case TN_OPERAND: return tn_format(c, e->arity ? "$%" PRId64 "[%s]" : "$%" PRId64 "%s", e->number, list);
    case TN_LOAD: return tn_format(c, e->lanes > 1 ? "%s[%s]x%d" : "%s[%s]", buffer_name(c, e->buffer), list, e->lanes);
    case TN_LANE: return tn_format(c, "lane(%s, %" PRId64 ")", list, e->number);
    case TN_NATIVE: return tn_format(c, "%s(%s)", e->native->name, list);
    case TN_CAST: return tn_format(c, "%s(%s)", type_text(c, e), list);
    case TN_BITCAST: return tn_format(c, "bitcast_%s(%s)", type_text(c, e), list);
    default: return tn_format(c, "%s(%s)", tn_opcodes[e->op].name, list);
    }
}

/* A deep part that is used twice is written once, after "where", or the text could grow exponentially. */
const char *tn_expr_text(tn_ctx *c, tn_expr *e) {
    enum { SHALLOW = 4 };
    tn_exprs parts = tn_parts(c, e);
    tn_map seen = {0}, shared = {0}, texts = {0};
    TN_EACH (part, parts)
        for (int i = 0; i < part->arity; i++)
            tn_map_put(c, tn_map_get(&seen, part->arg[i]) ? &shared : &seen, part->arg[i], part);
    tn_strings named = {0};
    const char *text = NULL;
    TN_EACH (part, parts) {
        tn_strings args = {0};
        for (int i = 0; i < part->arity; i++) TN_PUSH(c, args, tn_map_get(&texts, part->arg[i]));
        text = part_text(c, part, args);
        if (part->depth > SHALLOW && tn_map_get(&shared, part)) {
            TN_PUSH(c, named, tn_format(c, "_%d = %s", named.len, text));
            text = tn_format(c, "_%d", named.len - 1);
        }
        tn_map_put(c, &texts, part, text);
    }
    return named.len ? tn_format(c, "%s where %s", text, tn_join(c, named, ", ")) : text;
}

const char *tn_shape_text(tn_ctx *c, tn_exprs shape) {
    tn_strings dims = {0};
    TN_EACH (dim, shape) TN_PUSH(c, dims, tn_expr_text(c, dim));
    return tn_format(c, "[%s]", tn_join(c, dims, ", "));
}

static const char *node_list(tn_ctx *c, tn_nodes nodes) {
    tn_strings names = {0};
    TN_EACH (n, nodes) TN_PUSH(c, names, tn_format(c, "%%%d", n->id));
    return tn_join(c, names, ", ");
}

static void print_compute(tn_ctx *c, tn_text *out, const tn_compute *compute) {
    TN_EACH (reduction, compute->reductions)
        tn_print(c, out, " {%s = %s over %s of %s}", leaf_text(c, reduction.result), tn_opcodes[reduction.combine].name,
                 tn_shape_text(c, compute->extents), tn_expr_text(c, reduction.value));
    tn_print(c, out, " {%s}", tn_expr_text(c, compute->value));
}

static void print_window(tn_ctx *c, tn_text *out, const tn_window *w) {
    tn_print(c, out, " size=%s stride=%s dilation=%s pads=%s %s", tn_ints_text(c, w->size), tn_ints_text(c, w->stride),
             tn_ints_text(c, w->dilation), tn_shape_text(c, w->pad_before), tn_shape_text(c, w->pad_after));
}

/* What is false, zero or absent is left out. */
static void print_field(tn_ctx *c, tn_text *out, tn_field_value f) {
    if (f.type == TN_FIELD_BOOL && f.integer) tn_print(c, out, " %s", f.name);
    if (f.type == TN_FIELD_OPCODE && f.integer) tn_print(c, out, " %s=%s", f.name, tn_opcodes[f.integer].name);
    if ((f.type == TN_FIELD_ENUM || f.type == TN_FIELD_INTEGER) && f.integer)
        tn_print(c, out, " %s=%" PRId64, f.name, f.integer);
    if (f.type == TN_FIELD_INTEGERS) tn_print(c, out, " %s=%s", f.name, tn_ints_text(c, f.integers));
    if (f.type == TN_FIELD_EXPR && f.expr) tn_print(c, out, " %s={%s}", f.name, tn_expr_text(c, f.expr));
    if (f.type == TN_FIELD_EXPRS) tn_print(c, out, " %s=%s", f.name, tn_shape_text(c, f.exprs));
    if (f.type == TN_FIELD_WINDOW && f.window) print_window(c, out, f.window);
    if (f.type == TN_FIELD_COMPUTE) print_compute(c, out, f.compute);
}

/* A row-major order is left out, and so is the group of a node that is its root. */
static void print_schedule(tn_ctx *c, tn_text *out, const tn_schedule *schedule, const tn_node *n) {
    tn_ints order = tn_order_of(c, schedule, n);
    if (!tn_ints_equal(order, tn_ints_range(c, 0, order.len))) tn_print(c, out, " order %s", tn_ints_text(c, order));
    const tn_group *group = tn_group_of(schedule, n);
    if (group && group->root != n) tn_print(c, out, " fused_into=%%%d", group->root->id);
    else if (group && group->producer) tn_print(c, out, " producer=%%%d", group->producer->root->id);
}

static void print_graph(tn_ctx *c, tn_text *out, const tn_graph *graph, const tn_schedule *schedule, int depth) {
    TN_EACH (n, graph->nodes) {
        tn_print(c, out, "%*s%%%d: %s%s = %s(%s)", 4 * depth, "", n->id, tn_dtypes[n->dtype].name,
                 tn_shape_text(c, n->shape), n->op->name, node_list(c, n->in));
        if (n->label) tn_print(c, out, " %s", n->label);
        for (int i = 0; i < n->op->attributes.count; i++)
            print_field(c, out, tn_read_field(&n->op->attributes, n->attrs, i));
        print_schedule(c, out, schedule, n);
        tn_print(c, out, n->name ? "  # %s\n" : "%s\n", n->name ? tn_quoted(c, n->name) : "");
        for (int i = 0; i < 2 && n->bodies[i]; i++) print_graph(c, out, n->bodies[i], schedule, depth + 1);
    }
    tn_print_line(c, out, depth, "return %s", node_list(c, graph->outputs));
}

const char *tn_graph_text(tn_ctx *c, const tn_graph *graph, const tn_schedule *schedule) {
    tn_text out = {0};
    print_graph(c, &out, graph, schedule, 0);
    return tn_chars(&out);
}

static const char *stmt_text(tn_ctx *c, const tn_stmt *s) {
    const char *var = s->var ? tn_expr_text(c, s->var) : "", *value = s->value ? tn_expr_text(c, s->value) : "";
    const char *buffer = s->buffer ? buffer_name(c, s->buffer) : "", *index = s->index ? tn_expr_text(c, s->index) : "";
    const char *count = s->count ? tn_format(c, ", %s", tn_expr_text(c, s->count)) : "";
    switch (s->kind) {
    case TN_STMT_LET:
        return tn_format(c, "%s %s: %s = %s", s->var->role == TN_VAR_MUTABLE ? "var" : "let", var, type_text(c, s->var),
                         value);
    case TN_STMT_ASSIGN: return tn_format(c, "%s = %s", var, value);
    case TN_STMT_STORE: return tn_format(c, "%s[%s%s] = %s", buffer, index, count, value);
    case TN_STMT_PREFETCH: return tn_format(c, "prefetch %s[%s]", buffer, index);
    case TN_STMT_EVALUATE: return value;
    case TN_STMT_FOR: return tn_format(c, "for %s%s < %s:", s->parallel ? "each " : "", var, value);
    case TN_STMT_WHILE: return tn_format(c, "while %s:", value);
    case TN_STMT_IF: return tn_format(c, "if %s:", value);
    case TN_STMT_BARRIER: return "barrier";
    case TN_STMT_INTRINSIC:
        return tn_format(c, "%s %s%s%s%s", s->intrinsic, tn_shape_text(c, s->shape),
                         s->buffer ? tn_format(c, " to %s[%s]", buffer, index) : "", s->value ? " from " : "", value);
    case TN_STMT_FETCH: return tn_format(c, "fetch %s to copy %s", buffer, index);
    case TN_STMT_SEND: return tn_format(c, "send %s from copy %s", buffer, index);
    case TN_STMT_CALL: return tn_format(c, "call step%d", s->callee->step);
    case TN_STMT_RESERVE: return tn_format(c, "reserve %s[%s%s] in slot %d", buffer, value, count, s->buffer->slot);
    case TN_STMT_STATE:
        return tn_format(c, "%s %s%s", state_actions[s->value->value.i], buffer, tn_shape_text(c, s->shape));
    default: return tn_format(c, "output %s%s", buffer, tn_shape_text(c, s->shape));
    }
}

static void print_block(tn_ctx *c, tn_text *out, tn_block block, int depth) {
    TN_EACH (s, block) {
        tn_print_line(c, out, depth, "%s", stmt_text(c, s));
        print_block(c, out, s->body, depth + 1);
        if (s->otherwise.len) tn_print_line(c, out, depth, "else:");
        print_block(c, out, s->otherwise, depth + 1);
    }
}

static void print_function(tn_ctx *c, tn_text *out, const tn_function *f) {
    if (f->group_size) tn_print_line(c, out, 1, "%s groups of %d", tn_expr_text(c, f->groups), f->group_size);
    for (int part = 0; part < 3; part++) {
        tn_buffers buffers = part == 0 ? f->buffers : part == 1 ? f->scratch : f->shared;
        TN_EACH (b, buffers)
            tn_print_line(c, out, 1, "%s: %s[%s]%s%s", buffer_name(c, b), tn_dtypes[b->dtype].name,
                          tn_expr_text(c, b->count), b->offset ? " at " : "",
                          b->offset ? tn_expr_text(c, b->offset) : "");
    }
    if (f->original) tn_print_line(c, out, 1, "as step%d", f->original->step);
    print_block(c, out, f->body, 1);
    TN_EACH (part, f->parts) {
        tn_print_line(c, out, 1, "part %d, in %s groups:", part_at, tn_expr_text(c, part->groups));
        print_block(c, out, (part->original ? part->original : part)->body, 2);
    }
}

const char *tn_function_text(tn_ctx *c, const tn_function *function) {
    tn_text out = {0};
    tn_print(c, &out, "main:\n");
    print_function(c, &out, function);
    tn_block stmts = tn_all_stmts(c, function->body);
    TN_EACH (s, stmts) {
        if (!s->callee) continue;
        tn_print(c, &out, "\nstep%d:  # %s %s\n", s->callee->step, s->callee->info.kind,
                 tn_quoted(c, s->callee->info.layers));
        print_function(c, &out, s->callee);
    }
    TN_EACH (buffer, function->buffers) {
        if (!buffer->derivation) continue;
        tn_print(c, &out, "\nat load:\n");
        print_function(c, &out, buffer->derivation);
    }
    return tn_chars(&out);
}
