/* Prints statements as C, and sets up the printer for a kernel. */
#include "codegen/printer.h"
#include "ir/expr/walk.h"

/* Inlining pays in an epilogue, where a few functions run on each accumulator, but not in a long chain of them. */
static bool avoids_inlining(tn_ctx *c, const tn_function *f) {
    enum { MAX_INLINED = 64 };
    tn_block stmts = tn_all_stmts(c, f->body);
    TN_EACH (s, stmts)
        if (s->value && tn_cost(c, s->value) > MAX_INLINED) return true;
    return false;
}

tn_printer tn_c_kernel_printer(tn_ctx *c, tn_prelude *prelude, const tn_function *f) {
    return (tn_printer){prelude, .depth = 1, .avoids_inlining = avoids_inlining(c, f)};
}

int tn_c_first_check(tn_ctx *c, const tn_function *f) {
    int64_t first = INT32_MAX;
    TN_EACH (part, f->parts) first = tn_imin(first, tn_c_first_check(c, part));
    tn_block stmts = tn_all_stmts(c, (f->original ? f->original : f)->body);
    TN_EACH (s, stmts) {
        tn_exprs exprs = tn_stmt_exprs(c, s);
        TN_EACH (e, exprs) {
            tn_exprs parts = e->has & TN_HAS_CHECK ? tn_parts(c, e) : (tn_exprs){0};
            TN_EACH (part, parts)
                if (part->op == TN_CHECK) first = tn_imin(first, part->rule->number);
        }
    }
    return (int)first;
}

const char *tn_c_declare_parameter(tn_ctx *c, tn_printer *p, const tn_function *f, const tn_buffer *b) {
    if (b->kind == TN_BUFFER_WEIGHT) return tn_c_declare(c, p, b, "weights");
    if (b->kind == TN_BUFFER_SCRATCH) return tn_c_declare(c, p, b, "scratch");
    return tn_c_declare(c, p, b, tn_writes(f, b) ? "out" : "in");
}

void tn_c_name_view(tn_ctx *c, tn_printer *p, const tn_buffer *b, const char *space) {
    if (!b->view) return;
    const char *type = tn_c_type(c, p->prelude, b->view->dtype, 1);
    tn_map_put(c, &p->names, b->view, tn_format(c, "((%sconst %s *)%s)", space, type, tn_c_name(c, p, b)));
}

static bool is_runtime_host(const tn_printer *p) { return p->kernel_names && !p->prelude->is_exported; }

static void print_body(tn_ctx *c, tn_printer *p, tn_block block) {
    int pointers = p->pointers.len;
    p->depth++;
    tn_c_block(c, p, block);
    p->pointers.len = pointers;
    p->depth--;
}

static void print_store(tn_ctx *c, tn_printer *p, const tn_stmt *s, const char *buffer, tn_strings args) {
    if (s->value->lanes == 1) {
        TN_LINE(c, p, "%s[%s] = %s;", buffer, tn_c_alone(c, p->prelude, args.v[0]),
                tn_c_alone(c, p->prelude, args.v[1]));
        return;
    }
    const char *storer = tn_c_storer(c, p->prelude, s->value->dtype, s->value->lanes, s->count);
    TN_LINE(c, p, "%s(%s + %s);", storer, buffer, tn_join(c, args, ", "));
}

/* Unrolling a loop that has a barrier, or that loads many words, gains nothing, and keeps several iterations' values in
 * registers. */
static void print_for(tn_ctx *c, tn_printer *p, const tn_stmt *s, const char *extent) {
    enum { MANY_WORDS = 64 };
    int words = 0;
    TN_EACH (inner, s->body) words += inner->kind == TN_STMT_BARRIER ? MANY_WORDS : inner->value ? inner->results : 0;
    if (words >= MANY_WORDS && p->prelude->dialect->stay_rolled) TN_LINE(c, p, "%s", p->prelude->dialect->stay_rolled);
    const char *name = tn_c_declare(c, p, s->var, s->var->name), *type = tn_c_type_of(c, p->prelude, s->value);
    TN_LINE(c, p, "for (%s %s = 0; %s < %s; %s++) {", type, name, name, extent, name);
    print_body(c, p, s->body);
    TN_LINE(c, p, "}");
}

/* The condition may need statements of its own, so it is tested inside the loop. */
static void print_while(tn_ctx *c, tn_printer *p, const tn_stmt *s) {
    int pointers = p->pointers.len;
    TN_LINE(c, p, "for (;;) {");
    p->depth++;
    const char *condition = tn_c_expression(c, p, s->value);
    TN_LINE(c, p, "if (!%s) break;", condition);
    p->depth--;
    print_body(c, p, s->body);
    p->pointers.len = pointers;
    TN_LINE(c, p, "}");
}

static void print_if(tn_ctx *c, tn_printer *p, const tn_stmt *s, const char *condition) {
    TN_LINE(c, p, "if (%s) {", tn_c_alone(c, p->prelude, condition));
    print_body(c, p, s->body);
    if (s->otherwise.len) TN_LINE(c, p, "} else {");
    print_body(c, p, s->otherwise);
    TN_LINE(c, p, "}");
}

static bool print_narrowing_store(tn_ctx *c, tn_printer *p, const tn_stmt *s, const char *buffer) {
    const char *storer = tn_c_narrowing_storer(c, p->prelude, s);
    if (!storer) return false;
    tn_strings args = tn_c_expressions(c, p, TN_EXPRS(c, s->index, s->value->arg[0]));
    TN_LINE(c, p, "%s(%s + %s);", storer, buffer, tn_join(c, args, ", "));
    return true;
}

/* Prints a store or a prefetch. The statement is a copy, since its index may be replaced. */
static void print_access(tn_ctx *c, tn_printer *p, tn_stmt s) {
    const char *pointer = tn_c_pointer_for(c, p, s.buffer, &s.index);
    if (s.kind == TN_STMT_PREFETCH)
        TN_LINE(c, p, "prefetch(%s, %s, %d);", pointer, tn_c_expression(c, p, s.index), s.is_streamed);
    else if (!print_narrowing_store(c, p, &s, pointer))
        print_store(c, p, &s, pointer, tn_c_expressions(c, p, tn_stmt_exprs(c, &s)));
}

static void print_let(tn_ctx *c, tn_printer *p, const tn_stmt *s, const char *value) {
    const char *name = tn_c_declare(c, p, s->var, s->var->name);
    TN_LINE(c, p, "%s %s = %s;", tn_c_type_of(c, p->prelude, s->var), name, tn_c_alone(c, p->prelude, value));
    const char *keeper = s->var->role == TN_VAR_MUTABLE ? NULL : tn_c_register_keeper(c, p->prelude, s->value);
    if (keeper) TN_LINE(c, p, "%s(%s);", keeper, name);
}

static void print_stmt(tn_ctx *c, tn_printer *p, const tn_stmt *s) {
    tn_strings args = tn_c_expressions(c, p, tn_stmt_exprs(c, s));
    switch (s->kind) {
    case TN_STMT_LET: print_let(c, p, s, args.v[0]); break;
    case TN_STMT_ASSIGN:
        if (is_runtime_host(p)) args.v[0] = tn_c_as_operand(c, args.v[0]);
        TN_LINE(c, p, "%s = %s;", tn_c_name(c, p, s->var), tn_c_alone(c, p->prelude, args.v[0]));
        break;
    case TN_STMT_FOR: print_for(c, p, s, args.v[0]); break;
    case TN_STMT_IF: print_if(c, p, s, args.v[0]); break;
    case TN_STMT_EVALUATE: break; /* its checks have been printed */
    case TN_STMT_BARRIER: TN_LINE(c, p, "%s", p->prelude->dialect->barrier); break;
    default: (p->print_host_stmt ? p->print_host_stmt : tn_c_host_stmt)(c, p, s, args);
    }
}

static void print_intrinsic(tn_ctx *c, tn_printer *p, const tn_stmt *s) {
    tn_buffers addressed = {0};
    tn_exprs indices = {0};
    if (s->buffer) {
        TN_PUSH(c, addressed, s->buffer);
        TN_PUSH(c, indices, s->index);
    }
    if (s->value) {
        TN_PUSH(c, addressed, s->value->buffer);
        TN_PUSH(c, indices, s->value->arg[0]);
    }
    tn_strings args = tn_c_expressions(c, p, tn_exprs_join(c, indices, s->shape));
    TN_EACH (buffer, addressed) args.v[buffer_at] = tn_format(c, "%s + %s", tn_c_name(c, p, buffer), args.v[buffer_at]);
    TN_ASSERT(c, tn_c_define(c, p->prelude, s->intrinsic));
    TN_LINE(c, p, "%s(%s);", s->intrinsic, tn_join(c, args, ", "));
}

void tn_c_stmt(tn_ctx *c, tn_printer *p, const tn_stmt *s) {
    if (s->kind == TN_STMT_STORE || s->kind == TN_STMT_PREFETCH) print_access(c, p, *s);
    else if (s->kind == TN_STMT_INTRINSIC) print_intrinsic(c, p, s);
    else (s->kind == TN_STMT_WHILE ? print_while : print_stmt)(c, p, s);
}

void tn_c_block(tn_ctx *c, tn_printer *p, tn_block block) {
    if (is_runtime_host(p)) tn_c_host_block(c, p, block);
    else
        TN_EACH (s, block) tn_c_stmt(c, p, s);
}
