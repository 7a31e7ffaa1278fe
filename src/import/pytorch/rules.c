/* Every family of rules, and how a node finds its own. */
#include <string.h>

#include "import/common/user_operators.h"
#include "import/pytorch/rule.h"

/* clang-format off */
#define FAMILIES(X) \
    X(activation) \
    X(attention) \
    X(binary) \
    X(complex) \
    X(control) \
    X(convert) \
    X(fourier) \
    X(indexing) \
    X(linear) \
    X(loss) \
    X(making) \
    X(movement) \
    X(norm) \
    X(quantize) \
    X(random) \
    X(recurrent) \
    X(reduce) \
    X(scalars) \
    X(scatter) \
    X(selection) \
    X(unary) \
    X(view) \
    X(vision) \
    X(window) \
    /* one a line, in order */
/* clang-format on */

#define DECLARE(family) extern const tn_pt_rule tn_pt_##family##_rules[];
#define LIST(family) tn_pt_##family##_rules,
FAMILIES(DECLARE)
static const void *const tables[] = {FAMILIES(LIST) NULL};

static void add_tensors(tn_ctx *c, const tn_pt_operand *operand, tn_nodes *in) {
    if (operand->tensor) TN_PUSH(c, *in, operand->tensor);
    TN_EACH (item, operand->items) add_tensors(c, &item, in);
}

/* The tensors among the arguments are the function's inputs, and the rest are its attributes. */
static tn_node *import_user_operator(tn_ctx *c, tn_pt_call *op) {
    tn_nodes in = {0};
    TN_EACH (attr, op->attrs->list) {
        int before = in.len;
        add_tensors(c, attr->object, &in);
        op->attrs->was_read[attr_at] |= in.len > before;
    }
    op->out = tn_apply_user_operator(c, op->node->rule, in, op->attrs);
    return NULL;
}

const tn_rule_set tn_pt_rules = {tables, sizeof(tn_pt_rule), &(const tn_pt_rule){"", import_user_operator}};

static const char *without_prefix(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : text;
}

static const char *without_suffix(tn_ctx *c, const char *text, const char *suffix) {
    int kept = (int)strlen(text) - (int)strlen(suffix);
    return kept > 0 && strcmp(text + kept, suffix) == 0 ? tn_format(c, "%.*s", kept, text) : NULL;
}

static bool is_on_complex(const tn_pt_node *node) {
    TN_EACH (value, node->reads)
        if (tn_pt_is_complex(value)) return true;
    return node->results.len && tn_pt_is_complex(node->results.v[0]);
}

static const tn_pt_rule *find(const tn_rule_index *rules, const char *name, bool is_complex) {
    const tn_pt_rule *rule = NULL;
    for (int i = 0; name && (rule = tn_find_rule(rules, name, i)); i++)
        if (is_complex ? rule->traits & (TN_PT_COMPLEX | TN_PT_MOVES) : !(rule->traits & TN_PT_COMPLEX)) break;
    return rule;
}

/* Returns the name of the operator that this one is the in-place form of, or NULL. */
static const char *functional_name(tn_ctx *c, const char *name) {
    if (!without_suffix(c, name, "__")) return without_suffix(c, name, "_");
    return strncmp(name, "__i", 3) == 0 ? tn_format(c, "__%s", name + 3) : NULL;
}

static tn_pt_value *tensor_in(const tn_pt_arg *arg) { return arg->value && arg->value->meta ? arg->value : NULL; }

void tn_pt_choose_rule(tn_ctx *c, const tn_rule_index *rules, tn_pt_node *node, const char *target) {
    const char *full = without_prefix(target, "torch.ops."), *dot = strchr(full, '.');
    const char *overload = full != target && dot ? strchr(dot + 1, '.') : NULL;
    node->op = overload ? tn_format(c, "%.*s", (int)(overload - full), full) : full;
    const char *name = without_prefix(node->op, "aten."),
               *functional = name != node->op ? functional_name(c, name) : NULL;
    tn_pt_value *self = node->args.len ? tensor_in(&node->args.v[0]) : NULL;
    bool is_complex = is_on_complex(node);
    const tn_pt_rule *users = tn_find_user_rule(rules, full) ?: tn_find_user_rule(rules, node->op);
    const tn_pt_rule *rule = users ?: tn_find_user_rule(rules, name) ?: find(rules, functional ?: name, is_complex);
    node->is_view = rule && (rule->traits & TN_PT_ALIASES) && self;
    const tn_pt_rule *copied = rule ? NULL : find(rules, without_suffix(c, name, "_copy"), is_complex);
    node->rule = copied && (copied->traits & TN_PT_ALIASES) ? copied : rule;
    if (!node->rule && is_complex && find(rules, functional ?: name, false))
        node->op = tn_format(c, "complex %s", node->op);

    /* An in-place view, such as unsqueeze_, changes no element. Dropout is a view only while it changes nothing. */
    if (functional && (!node->is_view || strstr(name, "dropout"))) node->written = self;
    TN_EACH (arg, node->args)
        if (strcmp(arg.name, "out") == 0 && overload && node->results.len == 1) node->written = tensor_in(&arg);
    node->is_view &= !node->written;
}
