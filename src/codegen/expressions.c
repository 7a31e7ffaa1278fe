/* Prints expressions as C. A subexpression gets a variable if it is used twice, or if it needs a statement. */
#include <math.h>

#include "codegen/printer.h"
#include "ir/expr/walk.h"

/* DEEPEST_INLINE keeps nesting well within the 63 levels of parentheses that C guarantees. */
enum { DEEPEST_INLINE = 8, COSTLY = 12 };

typedef struct {
    const char *text;
    int depth;
} printed;

/* The subexpressions that have variables. Those declared in one branch of a TN_WHEN are out of scope after it. */
typedef struct scope {
    const struct scope *outer;
    const tn_map *shared;
    tn_map named;
} scope;

const char *tn_c_declare(tn_ctx *c, tn_printer *p, const void *thing, const char *stem) {
    const char *name = tn_format(c, "%s%d", stem, p->name_count++);
    if (thing) tn_map_put(c, &p->names, thing, name);
    return name;
}

const char *tn_c_name(tn_ctx *c, const tn_printer *p, const void *thing) {
    const char *name = tn_map_get(&p->names, thing);
    TN_ASSERT(c, name != NULL);
    return name;
}

const char *tn_c_alone(tn_ctx *c, const tn_prelude *prelude, const char *text) {
    if (!prelude->is_exported || *text != '(') return text;
    const char *at = text + 1;
    for (int depth = 1; depth; at++) depth += (*at == '(') - (*at == ')');
    return *at ? text : tn_format(c, "%.*s", (int)(at - text) - 2, text + 1);
}

static printed print(tn_ctx *c, tn_printer *p, tn_expr *e, scope *in);

static void print_side(tn_ctx *c, tn_printer *p, const char *name, tn_expr *value, scope *in) {
    int pointers = p->pointers.len;
    p->depth++;
    const char *text = print(c, p, value, &(scope){in, in->shared}).text;
    TN_LINE(c, p, "%s = %s;", name, tn_c_alone(c, p->prelude, text));
    p->pointers.len = pointers;
    p->depth--;
}

/* Prints an `if` whose first branch assigns the value to a new variable, and returns its name. The caller fills in and
 * closes the `else`. */
static const char *print_if_taken(tn_ctx *c, tn_printer *p, const char *condition, tn_expr *value, scope *in) {
    const char *name = tn_c_declare(c, p, NULL, "t");
    TN_LINE(c, p, "%s %s;", tn_c_type(c, p->prelude, value->dtype, value->lanes), name);
    TN_LINE(c, p, "if (%s) {", tn_c_alone(c, p->prelude, condition));
    print_side(c, p, name, value, in);
    TN_LINE(c, p, "} else {");
    return name;
}

static printed print_when(tn_ctx *c, tn_printer *p, tn_expr *e, scope *in) {
    const char *name = print_if_taken(c, p, print(c, p, e->arg[0], in).text, e->arg[1], in);
    print_side(c, p, name, e->arg[2], in);
    TN_LINE(c, p, "}");
    return (printed){name};
}

/* A kernel numbers its own checks, so that layers which differ only in their names can share it. */
static int number_of(tn_ctx *c, tn_printer *p, const tn_rule *rule) {
    if (!p->kernel) return rule->number - p->first_check;
    if (tn_ints_find(p->checks, rule->number) < 0) TN_PUSH(c, p->checks, rule->number);
    return tn_ints_find(p->checks, rule->number);
}

/* On a CPU, a failed check returns. A GPU thread cannot return, as its group may be waiting at a barrier, so it records
 * the failure and continues with zero. */
static printed print_check(tn_ctx *c, tn_printer *p, tn_expr *e, scope *in) {
    const char *condition = print(c, p, e->arg[1], in).text;
    const char *first = print(c, p, e->arg[2], in).text, *second = print(c, p, e->arg[3], in).text;
    const char *details = tn_format(c, "%d, %s, %s", number_of(c, p, e->rule), first, second);
    if (p->prelude->cpu) {
        const char *call = p->prelude->is_exported ? "fail("
                           : p->kernel_names       ? "host->fail(host, " TN_OPERAND_MARK
                                                   : "fail(work, ";
        TN_LINE(c, p, "if (!%s) return %s%s);", condition, call, details);
        return print(c, p, e->arg[0], in);
    }
    const char *name = print_if_taken(c, p, condition, e->arg[0], in);
    TN_LINE(c, p, "    fail(status, (int)first_check + %s);", details);
    TN_LINE(c, p, "    %s = 0;", name);
    TN_LINE(c, p, "}");
    return (printed){name};
}

/* `special` is the loader from tn_c_special_loader, or NULL. */
static printed print_load(tn_ctx *c, tn_printer *p, const tn_expr *e, const char *special, scope *in) {
    tn_expr *distance = e->arg[0];
    const char *pointer = tn_c_pointer_for(c, p, e->buffer, &distance);
    printed index = print(c, p, distance, in);
    if (e->lanes == 1 && !special)
        return (printed){tn_format(c, e->dtype == TN_BOOL ? "(%s[%s] != 0)" : "%s[%s]", pointer,
                                   tn_c_alone(c, p->prelude, index.text)),
                         index.depth + 1};
    tn_expr *some = e->arity > 1 ? e->arg[1] : NULL;
    printed count = some ? print(c, p, some, in) : (printed){""};
    const char *loader = special ? special : tn_c_loader(c, p->prelude, e->dtype, e->lanes, some);
    return (printed){tn_format(c, "%s(%s + %s%s%s)", loader, pointer, index.text, some ? ", " : "", count.text),
                     (int)tn_imax(index.depth, count.depth) + 1};
}

static const char *operation_text(tn_ctx *c, tn_printer *p, const tn_expr *e, tn_strings args) {
    bool is_mask = e->dtype == TN_BOOL;
    if (e->op == TN_LANE) return tn_format(c, is_mask ? "(%s[%d] != 0)" : "%s[%d]", args.v[0], (int)e->number);
    if (e->op == TN_PACK)
        return tn_format(c, "(%s(%s){%s})", is_mask ? "-" : "", tn_c_type(c, p->prelude, e->dtype, e->lanes),
                         tn_join(c, args, ", "));
    const char *text = tn_c_operator(c, p->prelude, e, args.v);
    if (text) return text;
    bool may_inline = !p->avoids_inlining || tn_opcodes[e->op].cost < COSTLY;
    for (int i = 0; i < args.len; i++) args.v[i] = tn_c_alone(c, p->prelude, args.v[i]);
    return tn_format(c, "%s(%s)", tn_c_helper(c, p->prelude, e, may_inline), tn_join(c, args, ", "));
}

/* If a pack only rearranges the lanes of one or two vectors of its own type, returns them. The C compiler takes much
 * longer to find such a shuffle than to be told. */
static tn_exprs shuffled_vectors(tn_ctx *c, const tn_prelude *prelude, const tn_expr *e) {
    tn_exprs vectors = {0};
    if (e->op != TN_PACK || e->dtype == TN_BOOL || !prelude->cpu || prelude->is_exported) return vectors;
    for (int i = 0; i < e->arity; i++) {
        if (e->arg[i]->op != TN_LANE || e->arg[i]->arg[0]->lanes != e->lanes) return (tn_exprs){0};
        if (tn_exprs_find(vectors, e->arg[i]->arg[0]) < 0) TN_PUSH(c, vectors, e->arg[i]->arg[0]);
    }
    return vectors.len <= 2 ? vectors : (tn_exprs){0};
}

static printed print_shuffle(tn_ctx *c, tn_printer *p, const tn_expr *e, tn_exprs vectors, scope *in) {
    printed a = print(c, p, vectors.v[0], in), b = print(c, p, vectors.v[vectors.len - 1], in);
    tn_text text = {0};
    tn_print(c, &text, "%s(%s, %s", tn_c_shuffler(c, p->prelude, e->dtype, e->lanes), a.text, b.text);
    for (int i = 0; i < e->arity; i++)
        tn_print(c, &text, ", %d", tn_exprs_find(vectors, e->arg[i]->arg[0]) * e->lanes + (int)e->arg[i]->number);
    tn_print(c, &text, ")");
    return (printed){text.chars, (int)tn_imax(a.depth, b.depth) + 1};
}

static printed print_operation(tn_ctx *c, tn_printer *p, tn_expr *e, scope *in) {
    if (e->op == TN_WHEN) return print_when(c, p, e, in);
    if (e->op == TN_CHECK) return print_check(c, p, e, in);
    const char *loader = tn_c_special_loader(c, p->prelude, e);
    if (loader || e->op == TN_LOAD) return print_load(c, p, e->op == TN_LOAD ? e : e->arg[0], loader, in);
    loader = tn_c_repeating_loader(c, p->prelude, e);
    if (loader) return print_load(c, p, e->arg[0], loader, in);
    tn_exprs shuffled = shuffled_vectors(c, p->prelude, e);
    if (shuffled.len) return print_shuffle(c, p, e, shuffled, in);
    tn_strings args = {0};
    int depth = 0;
    for (int i = 0; i < e->arity; i++) {
        printed arg = print(c, p, e->arg[i], in);
        TN_PUSH(c, args, arg.text);
        if (arg.depth > depth) depth = arg.depth;
    }
    return (printed){operation_text(c, p, e, args), depth + 1};
}

/* Whole numbers that fit in a byte are too common to say anything about a model. */
static bool is_commonplace(const tn_expr *constant) {
    double size = fabs(tn_is_float(constant->dtype) ? constant->value.f : (double)constant->value.i);
    return constant->dtype == TN_INDEX || !isfinite(size) || (size <= UINT8_MAX && size == floor(size));
}

static printed print_constant(tn_ctx *c, tn_printer *p, const tn_expr *e) {
    const char *text = tn_c_literal(c, e);
    if (p->kernel && !is_commonplace(e)) TN_PUSH(c, p->constants, text);
    return (printed){text};
}

static printed print(tn_ctx *c, tn_printer *p, tn_expr *e, scope *in) {
    if (e->op == TN_CONST) return print_constant(c, p, e);
    if (e->op == TN_VAR) return (printed){tn_c_name(c, p, e)};
    for (const scope *at = in; at; at = at->outer) {
        const char *name = tn_map_get(&at->named, e);
        if (name) return (printed){name};
    }
    printed result = print_operation(c, p, e, in);
    if (result.depth > 0 && (tn_map_get(in->shared, e) || result.depth >= DEEPEST_INLINE)) {
        const char *name = tn_c_declare(c, p, NULL, "t");
        TN_LINE(c, p, "%s %s = %s;", tn_c_type_of(c, p->prelude, e), name, tn_c_alone(c, p->prelude, result.text));
        result = (printed){name};
    }
    if (result.depth == 0) tn_map_put(c, &in->named, e, result.text);
    return result;
}

static void find_shared(tn_ctx *c, tn_expr *e, tn_map *seen, tn_map *shared) {
    if (e->arity == 0) return;
    bool is_new = !tn_map_get(seen, e);
    tn_map_put(c, is_new ? seen : shared, e, e);
    for (int i = 0; i < e->arity && is_new; i++) find_shared(c, e->arg[i], seen, shared);
}

tn_strings tn_c_expressions(tn_ctx *c, tn_printer *p, tn_exprs exprs) {
    tn_map seen = {0}, shared = {0};
    TN_EACH (e, exprs) find_shared(c, e, &seen, &shared);
    scope in = {.shared = &shared};
    tn_strings texts = {0};
    TN_EACH (e, exprs) TN_PUSH(c, texts, print(c, p, e, &in).text);
    return texts;
}

const char *tn_c_expression(tn_ctx *c, tn_printer *p, tn_expr *e) {
    return tn_c_expressions(c, p, (tn_exprs){&e, 1}).v[0];
}
