#include "import/te/replay.h"

#include "import/common/driver.h"
#include "import/te/rule.h"
#include "support/printable.h"

tn_te_replay tn_te_begin_replay(tn_ctx *c) {
    static const void *const tables[] = {tn_te_basic_rules, tn_te_elementwise_rules, tn_te_formula_rules,
                                         tn_te_loop_rules,  tn_te_operator_rules,    NULL};
    return (tn_te_replay){tn_index_rules(c, &(tn_rule_set){tables, sizeof(tn_te_rule)})};
}

static tn_te_objects look_up(tn_ctx *c, const tn_te_replay *replay, tn_ints numbers, const tn_te_rule *rule) {
    tn_check_arity(c, (tn_node_view){.inputs = {numbers.len, rule->least_args, rule->max_args}});
    tn_te_objects args = {0};
    TN_EACH (number, numbers) {
        if (number < 0 || number > replay->objects.len)
            tn_fail(c, TN_BAD_MODEL, "its argument %d is not a value that was made before it", number_at + 1);
        TN_PUSH(c, args, number ? replay->objects.v[number - 1] : NULL);
    }
    while (rule->max_args != TN_VARIADIC && args.len < rule->max_args) TN_PUSH(c, args, NULL);
    args.len = numbers.len;
    return args;
}

void tn_te_run(tn_ctx *c, tn_te_replay *replay, const tn_te_instruction *instruction) {
    const char *where = instruction->where, *name = tn_printable(c, instruction->op);
    if (*where) tn_push_context(c, "%s (%.60s)", tn_printable(c, where), name);
    else tn_push_context(c, "%.60s", name);
    const tn_te_rule *rule = tn_find_rule(&replay->rules, instruction->op, 0);
    if (!rule) tn_fail(c, TN_UNSUPPORTED, "there is no such operation; tenon/te.h lists those that this release has");
    tn_te_call op = {replay, instruction, rule->variant, look_up(c, replay, instruction->args, rule)};
    bool is_deferred = false, is_provisional = false;
    TN_EACH (arg, op.args) {
        is_deferred |= arg && arg->is_deferred;
        is_provisional |= arg && arg->is_provisional;
    }
    if (!replay->caller) c->graph->layer = instruction->op;
    tn_te_object result = is_deferred && !rule->takes_deferred ? (tn_te_object){0} : rule->run(c, &op);
    result.is_deferred |= is_deferred;
    result.is_provisional |= is_provisional;
    tn_pop_context(c);
    TN_PUSH(c, replay->objects, tn_copy(c, &result, sizeof result));
}
