/* Statements in C. */
#include "codegen/printer.h"

static void print_body(tn_ctx *c, tn_printer *p, tn_block block, const tn_map *kernel_names) {
    p->depth++;
    tn_c_block(c, p, block, kernel_names);
    p->depth--;
}

static void print_store(tn_ctx *c, tn_printer *p, const tn_stmt *s, tn_strings args) {
    const char *buffer = tn_c_name(c, p, s->buffer);
    if (s->value->lanes == 1) {
        TN_LINE(c, p, "%s[%s] = %s;", buffer, args.v[0], args.v[1]);
        return;
    }
    const char *storer = tn_c_storer(c, p->prelude, s->value->dtype, s->value->lanes, s->count);
    TN_LINE(c, p, "%s(%s + %s);", storer, buffer, tn_join(c, args, ", "));
}

/* The condition may need statements, so it is tested inside. */
static void print_while(tn_ctx *c, tn_printer *p, const tn_stmt *s, const tn_map *kernel_names) {
    TN_LINE(c, p, "for (;;) {");
    p->depth++;
    const char *condition = tn_c_expression(c, p, s->value);
    TN_LINE(c, p, "if (!%s) break;", condition);
    p->depth--;
    print_body(c, p, s->body, kernel_names);
    TN_LINE(c, p, "}");
}

static void print_if(tn_ctx *c, tn_printer *p, const tn_stmt *s, const char *condition, const tn_map *kernel_names) {
    TN_LINE(c, p, "if (%s) {", condition);
    print_body(c, p, s->body, kernel_names);
    if (s->otherwise.len) TN_LINE(c, p, "} else {");
    print_body(c, p, s->otherwise, kernel_names);
    TN_LINE(c, p, "}");
}

static void fill_dims(tn_ctx *c, tn_printer *p, tn_strings values) {
    for (int i = 0; i < values.len; i++) TN_LINE(c, p, "dims[%d] = %s;", i, values.v[i]);
}

static void print_call(tn_ctx *c, tn_printer *p, const tn_function *kernel, tn_strings symbols, const char *name) {
    for (int i = 0; i < kernel->buffers.len; i++)
        TN_LINE(c, p, "buffers[%d] = %s;", i, tn_c_name(c, p, kernel->buffers.v[i]));
    fill_dims(c, p, symbols);
    const char *scratch = tn_c_expression(c, p, kernel->scratch_bytes);
    TN_LINE(c, p, "if (host->launch(host, %d, %s, buffers, dims, %s, %d)) return 1;", kernel->step, name, scratch,
            kernel->thread != NULL);
}

static void print_stmt(tn_ctx *c, tn_printer *p, const tn_stmt *s, const tn_map *kernel_names) {
    tn_strings args = tn_c_expressions(c, p, tn_stmt_exprs(c, s));
    const tn_buffer *buffer = s->buffer;
    const char *name;
    switch (s->kind) {
    case TN_STMT_LET:
        name = tn_c_declare(c, p, s->var, s->var->name);
        TN_LINE(c, p, "%s %s = %s;", tn_c_type(c, p->prelude, s->var->dtype, s->var->lanes), name, args.v[0]);
        break;
    case TN_STMT_ASSIGN: TN_LINE(c, p, "%s = %s;", tn_c_name(c, p, s->var), args.v[0]); break;
    case TN_STMT_STORE: print_store(c, p, s, args); break;
    case TN_STMT_PREFETCH: TN_LINE(c, p, "prefetch(%s, %s);", tn_c_name(c, p, buffer), args.v[0]); break;
    case TN_STMT_FOR:
        name = tn_c_declare(c, p, s->var, s->var->name);
        TN_LINE(c, p, "for (int64_t %s = 0; %s < %s; %s++) {", name, name, args.v[0], name);
        print_body(c, p, s->body, kernel_names);
        TN_LINE(c, p, "}");
        break;
    case TN_STMT_IF: print_if(c, p, s, args.v[0], kernel_names); break;
    case TN_STMT_CALL: print_call(c, p, s->callee, args, tn_map_get(kernel_names, s->callee)); break;
    case TN_STMT_RESERVE:
        TN_LINE(c, p, "if (!(slots[%d] = host->reserve(host, %d, %s * %d, %s * %d))) return 1;", buffer->slot,
                buffer->slot, args.v[0], tn_dtypes[buffer->dtype].bytes, s->count ? args.v[1] : "0",
                tn_dtypes[buffer->dtype].bytes);
        break;
    case TN_STMT_OUTPUT:
        fill_dims(c, p, args);
        TN_LINE(c, p, "if (!(outputs[%d] = host->output(host, %d, dims))) return 1;", buffer->port, buffer->port);
        break;
    default: break; /* TN_STMT_EVALUATE: its checks have been printed */
    }
}

void tn_c_block(tn_ctx *c, tn_printer *p, tn_block block, const tn_map *kernel_names) {
    TN_EACH (s, block) (s->kind == TN_STMT_WHILE ? print_while : print_stmt)(c, p, s, kernel_names);
}
