/* What the rules of several formats have in common. The node's name is the context of their failures. */
#ifndef TN_IMPORT_COMMON_CHECKS_H
#define TN_IMPORT_COMMON_CHECKS_H

#include "import/common/driver.h"
#include "ops/math/random.h"

/* Requires that a tensor holds integers, and no more of them than any list of axes or sizes would. */
void tn_check_integer_list(tn_ctx *c, const tn_node *x, const char *noun);
/* The elements of such a tensor. They must be known when compiling, because they decide axes or a rank. */
tn_ints tn_known_ints(tn_ctx *c, const tn_node *x, const char *noun);
/* The same for one axis, which is then counted from 0. */
int tn_known_axis(tn_ctx *c, tn_node *x, int rank);

/* The Bucketize of TensorFlow and TFLite, whose float32 limits are in the attribute `boundaries`. */
tn_node *tn_bucketize_by_attr(tn_ctx *c, tn_attr_reader *attrs, tn_node *x);
/* The attributes `seed` and `seed2` of TensorFlow and TFLite. Two zeros mean that there is no seed. */
tn_seed tn_seed_by_attrs(tn_ctx *c, tn_attr_reader *attrs);
/* The message for a run that takes a branch which could not be imported. */
const char *tn_dead_branch_message(tn_ctx *c, const tn_error *why);

#endif
