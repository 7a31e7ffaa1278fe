/* A loop that only appends to a carried tensor, along its first axis, grows it in place. Copying it in each iteration
 * would take quadratic time. */
#include "lower/assignment.h"

#include "ops/ops.h"

static bool only_appends(tn_ctx *c, tn_nodes *steps, const tn_graph *body, int nth);

/* Lists the steps by which a graph makes `n` by appending. Returns the tensor that they start from, which comes
 * from outside that graph or is not made by appending. Both branches of an If must lead to the same one. */
static tn_node *trace(tn_ctx *c, tn_nodes *steps, const tn_graph *graph, tn_node *n) {
    while (n->graph == graph) {
        tn_node *owner = n->op == &tn_op_result ? n->in.v[0] : NULL, *start = NULL;
        int nth = owner ? (int)tn_result_of(n)->index : 0;
        if (tn_concat_of(n) && tn_concat_of(n)->axis == 0) {
            start = n->in.v[0];
        } else if (owner && owner->op == &tn_op_if) {
            tn_graph **bodies = owner->bodies;
            tn_node *first = trace(c, steps, bodies[0], bodies[0]->outputs.v[nth]);
            if (first == trace(c, steps, bodies[1], bodies[1]->outputs.v[nth])) start = first;
        } else if (owner && nth < owner->bodies[0]->inputs.len) {
            if (only_appends(c, steps, owner->bodies[0], nth)) start = owner->in.v[1 + nth];
        }
        if (!start) break;
        TN_PUSH(c, *steps, n);
        n = start;
    }
    return n;
}

/* Each step begins with the elements of the step before, so all of them can share one buffer without overwriting each
 * other's data. */
static bool only_appends(tn_ctx *c, tn_nodes *steps, const tn_graph *body, int nth) {
    return trace(c, steps, body, body->outputs.v[1 + nth]) == body->inputs.v[nth];
}

bool tn_append_in_place(tn_ctx *c, tn_buffer_assignment *assignment, const tn_graph *body, int nth, tn_buffer *buffer) {
    tn_nodes steps = {0};
    if (tn_is_const(buffer->count) || !only_appends(c, &steps, body, nth)) return false;
    TN_EACH (step, steps) {
        tn_buffer_slice slice = tn_row_major_slice(c, buffer, step->shape);
        slice.allocation->keeps_data = true;
        tn_assign_slice(c, assignment, step, slice);
    }
    return true;
}
