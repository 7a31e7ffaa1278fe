#include "import/te/function.h"

#include <string.h>

#include "import/import.h"
#include "ir/print.h"
#include "ops/ops.h"
#include "support/printable.h"

static bool is_size(const tn_te_instruction *instruction) { return strcmp(instruction->op, "size") == 0; }

/* Finds the first input, and its axis, whose size is exactly the given one. */
static bool find_size(const tn_te_signature *signature, const tn_expr *size, int *input, int *axis) {
    for (*input = 0; *input < signature->inputs.len; ++*input)
        if ((*axis = tn_exprs_find(signature->inputs.v[*input]->declared_shape, size)) >= 0) return true;
    return false;
}

static const char *mention(tn_ctx *c, const char *noun, const tn_te_object *x, const tn_te_instruction *instruction) {
    const char *name = x->text ? tn_format(c, " '%s'", tn_printable(c, x->text)) : "";
    return tn_format(c, "the %s%s%s%s", noun, name, *instruction->where ? " from " : "",
                     tn_printable(c, instruction->where));
}

static void require_bound(tn_ctx *c, const tn_te_function *f) {
    bool *is_input = TN_NEW(c, bool, f->draft.len + 1);
    TN_EACH (input, f->signature->inputs) is_input[input->placeholder] = true;
    TN_EACH (x, f->draft)
        if (x->placeholder == x_at + 1 && !is_input[x->placeholder])
            tn_fail(c, TN_BAD_MODEL, "the function depends on %s, which is not among its inputs; add it to them",
                    mention(c, "placeholder", x, &f->program.v[x_at]));
    TN_EACH (x, f->draft)
        if (is_size(&f->program.v[x_at]) && !find_size(f->signature, x->expr, &(int){0}, &(int){0}))
            tn_fail(c, TN_BAD_MODEL, "no input gives a value to %s; make it a size in a placeholder's shape",
                    mention(c, "size", x, &f->program.v[x_at]));
}

const tn_te_function *tn_te_open_function(tn_ctx *c, tn_bytes bytes) {
    tn_memory_cap callers = c->cap;
    if (!callers.bytes) c->cap = tn_import_cap(c, bytes.size);
    tn_te_function f = {tn_te_decode(c, bytes)};
    tn_graph *outer = c->graph;
    c->graph = NULL;
    tn_begin_graph(c);
    tn_te_replay draft = tn_te_begin_replay(c);
    TN_EACH_POINTER (instruction, f.program) tn_te_run(c, &draft, instruction);
    c->graph = outer;
    c->cap = callers;
    f.draft = draft.objects;
    f.signature = tn_te_signature_in(f.draft);
    require_bound(c, &f);
    return tn_copy(c, &f, sizeof f);
}

static void check_input(tn_ctx *c, const tn_te_signature *signature, int nth, const tn_node *given) {
    const tn_te_object *wanted = signature->inputs.v[nth];
    const char *name = tn_printable(c, signature->input_names.v[nth]);
    if (!given) tn_fail(c, TN_BAD_MODEL, "its input %d is left out, but the function needs it for '%s'", nth + 1, name);
    if (given->dtype != wanted->dtype)
        tn_fail(c, TN_BAD_MODEL, "its input %d is %s, but the placeholder '%s' is %s; give the placeholder that dtype",
                nth + 1, tn_dtypes[given->dtype].name, name, tn_dtypes[wanted->dtype].name);
    if (wanted->node && tn_rank(given) != wanted->declared_shape.len)
        tn_fail(c, TN_BAD_MODEL, "its input %d has the shape %s, but the placeholder '%s' has %s; give it as many axes",
                nth + 1, tn_shape_text(c, given->shape), name, tn_shape_text(c, wanted->declared_shape));
}

tn_te_objects tn_te_apply_function(tn_ctx *c, const tn_te_function *f, tn_nodes in, tn_attr_reader *attrs) {
    const tn_te_signature *signature = f->signature;
    if (in.len != signature->inputs.len)
        tn_fail(c, TN_BAD_MODEL,
                "it has %s, but the function that stands for it takes %d; give that a placeholder for each",
                tn_count_text(c, in.len, "input"), signature->inputs.len);
    tn_te_replay replay = tn_te_begin_replay(c);
    replay.attrs = attrs;
    replay.caller = attrs ? tn_context(c) : NULL;
    replay.inputs = TN_NEW(c, tn_node *, f->draft.len + 1);
    replay.sizes = TN_NEW(c, tn_expr *, f->draft.len + 1);
    TN_EACH (given, in) {
        check_input(c, signature, given_at, given);
        replay.inputs[signature->inputs.v[given_at]->placeholder] = given;
    }
    TN_EACH (x, f->draft) {
        int input, axis;
        if (is_size(&f->program.v[x_at]) && find_size(signature, x->expr, &input, &axis))
            replay.sizes[x_at + 1] = in.v[input]->shape.v[axis];
    }
    for (int i = 0; i < f->program.len; i++) tn_te_run(c, &replay, &f->program.v[i]);
    return replay.objects;
}
