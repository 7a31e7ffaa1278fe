/* Every family of rules. */
#include <string.h>

#include "import/mxnet/rule.h"

/* clang-format off */
#define FAMILIES(X) \
    X(binary) \
    X(control) \
    X(detection) \
    X(indexing) \
    X(making) \
    X(matmul) \
    X(norm) \
    X(proposal) \
    X(random) \
    X(reduce) \
    X(sample) \
    X(sequence) \
    X(shape) \
    X(slicing) \
    X(unary) \
    X(window) \
    /* one a line, in order */
/* clang-format on */

#define DECLARE(family) extern const tn_mx_rule tn_mx_##family##_rules[];
#define LIST(family) tn_mx_##family##_rules,
FAMILIES(DECLARE)
static const tn_mx_rule *const tables[] = {FAMILIES(LIST)};

int tn_mx_word_number(const char *list, const char *word) {
    for (int number = 0; *list; number++, list += *list == ' ') {
        size_t length = strcspn(list, " ");
        if (strncmp(list, word, length) == 0 && !word[length]) return number;
        list += length;
    }
    return -1;
}

const tn_mx_rule *tn_mx_find_rule(const char *name) {
    for (int i = 0; i < TN_COUNT(tables); i++)
        for (const tn_mx_rule *rule = tables[i]; rule->names; rule++)
            if (tn_mx_word_number(rule->names, name) >= 0) return rule;
    return NULL;
}

tn_strings tn_mx_all_operators(tn_ctx *c) {
    tn_strings all = {0};
    for (int i = 0; i < TN_COUNT(tables); i++)
        for (const tn_mx_rule *rule = tables[i]; rule->names; rule++) {
            tn_strings names = tn_words(c, rule->names, " ");
            TN_EACH (name, names) TN_PUSH(c, all, name);
        }
    return all;
}
