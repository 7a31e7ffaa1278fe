/* The checks on a node that are the same in every format. The node's name is the context. */
#ifndef TN_IMPORT_COMMON_CHECKS_H
#define TN_IMPORT_COMMON_CHECKS_H

#include "ir/graph/graph.h"
#include "support/text.h"

/* `noun` is "input" or "output". `when` ends with a space, as "in opset 13 " does, or is empty. */
void tn_check_count(tn_ctx *c, const char *noun, int count, int least, int max, const char *when);

_Noreturn void tn_fail_missing_attribute(tn_ctx *c, const char *name);
_Noreturn void tn_fail_attribute_range(tn_ctx *c, const char *name, int64_t value, int64_t lo, int64_t hi);
/* Which of the words in `choices`, such as "none add mul", an attribute's value is. */
int tn_attribute_choice(tn_ctx *c, const char *name, const char *value, const char *choices);

/* Requires that a tensor holds integers, and no more than any list of axes or sizes would. */
void tn_check_integer_list(tn_ctx *c, const tn_node *x, const char *noun);
/* The elements of such a tensor, which must be known by now, as they decide axes or a rank. */
tn_ints tn_known_ints(tn_ctx *c, const tn_node *x, const char *noun);
/* The same for one axis, which is then counted from 0. */
int tn_known_axis(tn_ctx *c, tn_node *x, int rank);

#endif
