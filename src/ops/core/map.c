/* Elementwise work, and broadcasting. */
#include "ir/expr/walk.h"
#include "ir/print.h"
#include "ops/ops.h"

/* Whether `size` is `other` clamped to a limit above 1, as when a table of positions is sliced to a sequence's length.
 * Then neither can be 1 unless both are. */
static bool is_capped(const tn_expr *size, const tn_expr *other) {
    return size->op == TN_MIN && (size->arg[0] == other || size->arg[1] == other) &&
           size->arg[size->arg[0] == other]->lo > 1;
}

static tn_expr *broadcast_dims(tn_ctx *c, tn_expr *a, tn_expr *b) {
    if (a == b || tn_is_int(b, 1)) return a;
    if (tn_is_int(a, 1)) return b;
    tn_expr *one = tn_index(c, 1), *a_stretches = tn_eq(c, a, one), *b_stretches = tn_eq(c, b, one);
    tn_expr *agree = tn_or(c, tn_eq(c, a, b), tn_or(c, a_stretches, b_stretches));
    if (tn_is_int(agree, false)) return NULL;
    tn_require(c, agree, "sizes {0} and {1} do not broadcast: they must be equal, or one must be 1", a, b);
    if (is_capped(a, b) || is_capped(b, a)) return is_capped(a, b) ? b : a;
    /* Broadcasting a result again with one of the sizes that it came from changes nothing. */
    if (tn_is_const(b) || (b->op == TN_SELECT && (b->arg[1] == a || b->arg[2] == a))) return b;
    if (a->op == TN_SELECT && (a->arg[1] == b || a->arg[2] == b)) return a;
    return a->id < b->id || tn_is_const(a) ? tn_select(c, a_stretches, b, a) : tn_select(c, b_stretches, a, b);
}

tn_exprs tn_broadcast_shapes(tn_ctx *c, tn_exprs a, tn_exprs b) {
    tn_exprs longer = a.len >= b.len ? a : b, shorter = a.len >= b.len ? b : a;
    tn_exprs shape = tn_exprs_of(c, longer.v, longer.len);
    for (int i = 0, at = longer.len - shorter.len; i < shorter.len; i++, at++) {
        shape.v[at] = broadcast_dims(c, longer.v[at], shorter.v[i]);
        if (!shape.v[at])
            tn_fail(c, TN_BAD_MODEL, "the shapes %s and %s do not broadcast: sizes must be equal, or one must be 1",
                    tn_shape_text(c, a), tn_shape_text(c, b));
    }
    return shape;
}

tn_exprs tn_broadcast_position(tn_ctx *c, tn_exprs shape, tn_exprs to, tn_exprs position) {
    tn_exprs result = {0};
    for (int i = 0, at = to.len - shape.len; i < shape.len; i++, at++) {
        tn_expr *moves = shape.v[i] == to.v[at] ? tn_bool(c, true) : tn_ne(c, shape.v[i], tn_index(c, 1));
        TN_PUSH(c, result, tn_mul(c, position.v[at], tn_cast(c, TN_INDEX, moves)));
    }
    return result;
}

typedef struct {
    const tn_node *n;
    tn_exprs at;
} element;

static tn_expr *read_operand(tn_ctx *c, tn_expr *e, void *state) {
    const element *of = state;
    if (e->op != TN_OPERAND) return e;
    tn_node *input = of->n->in.v[e->number];
    return tn_read(c, input, tn_broadcast_position(c, input->shape, of->n->shape, of->at));
}

static tn_compute define_map(tn_ctx *c, const tn_node *n) {
    tn_compute d = tn_begin_compute(c, n->shape);
    d.value = tn_rewrite(c, tn_map_of(n)->formula, TN_HAS_READ, read_operand, &(element){n, d.at});
    return d;
}

const tn_op tn_op_map = {"map", define_map,
                         .attributes = TN_ATTRIBUTES(tn_map_attrs, TN_FIELD(tn_map_attrs, formula),
                                                     TN_FIELD(tn_map_attrs, is_explicit_cast))};

tn_expr *tn_operand(tn_ctx *c, int nth, tn_dtype dtype) {
    return tn_build(c, &(tn_expr){TN_OPERAND, dtype, 1, .number = nth});
}

tn_node *tn_map_node(tn_ctx *c, tn_nodes in, tn_expr *formula) {
    tn_exprs shape = {0}, parts = tn_parts(c, formula);
    TN_EACH (input, in) shape = tn_broadcast_shapes(c, shape, input->shape);
    TN_EACH (part, parts)
        TN_ASSERT(c, part->op != TN_OPERAND || (part->number < in.len && in.v[part->number]->dtype == part->dtype));
    if (formula->op == TN_OPERAND && tn_exprs_equal(shape, in.v[formula->number]->shape)) return in.v[formula->number];
    return tn_add_node(c, (tn_node){&tn_op_map, formula->dtype, shape, in, &(tn_map_attrs){formula}});
}

tn_node *tn_map1(tn_ctx *c, tn_opcode op, tn_node *a) {
    return tn_map_node(c, TN_NODES(c, a), tn_unary(c, op, tn_operand(c, 0, a->dtype)));
}

tn_node *tn_map2(tn_ctx *c, tn_opcode op, tn_node *a, tn_node *b) {
    return tn_map_node(c, TN_NODES(c, a, b), tn_binary(c, op, tn_operand(c, 0, a->dtype), tn_operand(c, 1, b->dtype)));
}

tn_node *tn_cast_node(tn_ctx *c, tn_dtype dtype, tn_node *a) {
    return tn_map_node(c, TN_NODES(c, a), tn_cast(c, dtype, tn_operand(c, 0, a->dtype)));
}

tn_node *tn_where(tn_ctx *c, tn_node *condition, tn_node *a, tn_node *b) {
    return tn_map_node(
        c, TN_NODES(c, condition, a, b),
        tn_select(c, tn_operand(c, 0, condition->dtype), tn_operand(c, 1, a->dtype), tn_operand(c, 2, b->dtype)));
}

bool tn_is_map(tn_ctx *c, const tn_node *n, tn_opcode op) {
    if (n->op != &tn_op_map || tn_map_of(n)->formula->op != op || n->in.len != tn_map_of(n)->formula->arity)
        return false;
    for (int i = 0; i < n->in.len; i++)
        if (tn_map_of(n)->formula->arg[i] != tn_operand(c, i, n->in.v[i]->dtype)) return false;
    return true;
}
