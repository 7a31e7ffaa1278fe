#include "import/common/user_operators.h"

#include <string.h>

#include "import/te/function.h"
#include "support/printable.h"

/* The row comes last, so that a rule can find the rest from the row's address. */
typedef struct tn_user_rule {
    const char *name;
    const tn_te_function *function;
    max_align_t row[];
} user_rule;

static const tn_te_function *function_of(const void *row) {
    return ((const user_rule *)(const void *)((const char *)row - offsetof(user_rule, row)))->function;
}

static const tn_te_function *open_function(tn_ctx *c, tn_user_operator given) {
    tn_push_context(c, "operator '%s'", tn_printable(c, given.name));
    const tn_te_function *function = tn_te_open_function(c, given.function);
    tn_pop_context(c);
    return function;
}

static void open_apart(tn_ctx *c, void *given) { open_function(c, *(tn_user_operator *)given); }

void tn_check_user_operator(tn_ctx *c, tn_user_operator given) {
    if (!*given.name) tn_fail(c, TN_BAD_ARGUMENT, "an operator's name is empty; give the one that the model uses");
    tn_work_apart(c, open_apart, NULL, &given);
}

void tn_index_user_operators(tn_ctx *c, tn_rule_index *index, const tn_rule_set *set, tn_user_operators operators) {
    for (int i = 0; set->user_row && i < operators.len; i++) {
        tn_user_operator given = operators.v[i];
        given.function.data = tn_copy(c, given.function.data, given.function.size);
        user_rule *rule = tn_alloc(c, sizeof *rule + set->row_size);
        rule->name = tn_format(c, "%s", given.name);
        rule->function = open_function(c, given);
        memcpy(rule->row, set->user_row, set->row_size);
        memcpy(rule->row, &rule->name, sizeof rule->name); /* Every format's row starts with its name. */
        TN_PUSH(c, index->user_rules, rule);
    }
}

static char next_in_name(const char **name) {
    bool is_separator = strncmp(*name, "::", 2) == 0;
    char first = **name;
    *name += 1 + is_separator;
    return is_separator ? (char)'.' : first;
}

static bool is_same_name(const char *a, const char *b) {
    while (*a && *b)
        if (next_in_name(&a) != next_in_name(&b)) return false;
    return !*a && !*b;
}

/* Of two operators with one name, the later counts. */
const void *tn_find_user_rule(const tn_rule_index *index, const char *name) {
    for (int i = index->user_rules.len - 1; i >= 0; i--)
        if (is_same_name(index->user_rules.v[i]->name, name)) return index->user_rules.v[i]->row;
    return NULL;
}

tn_strings tn_user_output_names(const void *rule) { return function_of(rule)->signature->output_names; }

tn_nodes tn_apply_user_operator(tn_ctx *c, const void *rule, tn_nodes in, tn_attr_reader *attrs) {
    const tn_te_signature *signature = tn_te_signature_in(tn_te_apply_function(c, function_of(rule), in, attrs));
    TN_EACH (attr, attrs->list) attrs->was_read[attr_at] |= tn_has_word(signature->ignored, attr->name);
    /* The format knows which attributes cannot matter, but its cure for the others is to export the model again. */
    if (attrs->style->explain_unread) {
        tn_attr_style *style = tn_copy(c, attrs->style, sizeof *style);
        style->unread_cure = TN_UNREAD_BY_FUNCTION;
        attrs->style = style;
    }
    tn_nodes outputs = {0};
    TN_EACH (output, signature->outputs) TN_PUSH(c, outputs, output->node);
    return outputs;
}
