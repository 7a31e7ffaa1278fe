/* Operators that the user supplies as tensor expressions. Each format has one row that imports any of them. */
#ifndef TN_IMPORT_COMMON_USER_OPERATORS_H
#define TN_IMPORT_COMMON_USER_OPERATORS_H

#include "import/common/attributes.h"
#include "import/common/rules.h"
#include "import/import.h"

/* Opens the operators' functions, and gives each a copy of the set's row for them. Their bytes are copied. */
void tn_index_user_operators(tn_ctx *c, tn_rule_index *index, const tn_rule_set *set, tn_user_operators operators);
/* Fails unless an operator has a name and a function that can be opened. */
void tn_check_user_operator(tn_ctx *c, tn_user_operator given);

/* The row for the user's operator of that name, or NULL. "ns::op" and "ns.op" are the same name. A format asks this
 * first, so that a user's operator replaces one of Tenon's. */
const void *tn_find_user_rule(const tn_rule_index *index, const char *name);

/* Ends the message about an attribute that a user's function leaves unread. */
#define TN_UNREAD_BY_FUNCTION "which the function does not read; read it with te.attribute, or list it as ignored"

/* These take a row that tn_find_user_rule returned. The first builds the operator's outputs. */
tn_nodes tn_apply_user_operator(tn_ctx *c, const void *rule, tn_nodes in, tn_attr_reader *attrs);
tn_strings tn_user_output_names(const void *rule);

#endif
