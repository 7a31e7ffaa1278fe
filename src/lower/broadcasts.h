/* An open size may turn out to be 1 and broadcast, so an operand's stride along it is only known at run time. On the
 * innermost axis that rules out vector loads, so such a stage gets a second version for when nothing is broadcast. */
#ifndef TN_LOWER_BROADCASTS_H
#define TN_LOWER_BROADCASTS_H

#include "lower/stage.h"

/* Makes that version, and returns the condition on symbols under which it is right, or NULL if the stage needs none. */
tn_expr *tn_version_without_broadcasts(tn_ctx *c, const tn_stage *stage, tn_stage *version);

#endif
