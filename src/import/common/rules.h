/* Finds the rule for an operator by its name.
 *
 * A format keeps its rules in tables, one for each family of operators. The row type is the format's own, but its first
 * member must be a string: the operator's name, or several names with spaces between. A zeroed row ends a table. */
#ifndef TN_IMPORT_COMMON_RULES_H
#define TN_IMPORT_COMMON_RULES_H

#include "support/map.h"
#include "support/text.h"

/* In a row, this means that there is no limit on the number of inputs or outputs. */
enum { TN_VARIADIC = INT32_MAX };

typedef struct {
    const void *const *tables; /* ends with NULL */
    size_t row_size;
    const void *user_row; /* the row that imports any of the user's operators (user_operators.h), or NULL */
} tn_rule_set;

typedef struct {
    tn_strings names; /* each once, in the order of the tables */
    tn_map rows_named;
    TN_LIST(const struct tn_user_rule *) user_rules;
} tn_rule_index;

tn_rule_index tn_index_rules(tn_ctx *c, const tn_rule_set *set);
/* The nth row that has the name, or NULL. An operator has several rows if it changed between versions of its format. */
const void *tn_find_rule(const tn_rule_index *index, const char *name, int nth);

#endif
