/* Turns a formula over axes into the nodes that the passes and templates know best.
 *
 * Each reduction becomes a tensor of its own, which the formula then reads. One that sums a product becomes a matmul.
 * A formula that reads its tensors only at its own axes becomes a map, so the fuser can make it an epilogue. */
#ifndef TN_IMPORT_TE_TENSORS_H
#define TN_IMPORT_TE_TENSORS_H

#include "import/te/rule.h"

typedef TN_LIST(const tn_te_axis *) tn_te_axis_list;

/* Requires that a size is not negative. */
tn_expr *tn_te_valid_size(tn_ctx *c, tn_expr *size);

/* Returns the tensor that has the value at each position of the axes. */
tn_node *tn_te_define_tensor(tn_ctx *c, tn_te_replay *replay, tn_te_axis_list axes, tn_expr *value);

/* Returns a variable that stands for a reduction, until the formula around it is defined. */
tn_expr *tn_te_reduction(tn_ctx *c, tn_te_replay *replay, tn_opcode combine, tn_te_axis_list axes, tn_expr *value);
/* A reduction is computed ahead of its formula. So for one that is only used where a condition holds, this moves the
 * condition inside, where it can guard the reads. */
tn_expr *tn_te_guard_reductions(tn_ctx *c, tn_te_replay *replay, tn_expr *condition, tn_expr *e);

#endif
