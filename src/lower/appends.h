/* A loop that only appends to a carried tensor, along its first axis, grows it in place. Copying it in each iteration
 * would take quadratic time. */
#ifndef TN_LOWER_APPENDS_H
#define TN_LOWER_APPENDS_H

#include "lower/assignment.h"

/* If a loop's body only appends to its nth carried value, assigns each step of that to the value's own buffer, and
 * returns true. The steps may be in branches and in inner loops. */
bool tn_append_in_place(tn_ctx *c, tn_buffer_assignment *assignment, const tn_graph *body, int nth, tn_buffer *buffer);

#endif
