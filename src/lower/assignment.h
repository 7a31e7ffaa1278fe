/* Where each stored node lives. A node may be given a home inside another's: a part of a concat is computed into its
 * slice, and a tensor that is only transposed or reshaped is computed straight into that form. */
#ifndef TN_LOWER_ASSIGNMENT_H
#define TN_LOWER_ASSIGNMENT_H

#include "ir/graph/schedule.h"
#include "support/map.h"

/* A buffer, with the shape that it must have room for before its first write. */
typedef struct {
    tn_buffer *buffer;
    tn_exprs shape;
    bool is_ready;
    bool keeps_data; /* what the buffer holds already is the start of this tensor */
    tn_expr *rank;   /* of an output whose last axes may be absent; otherwise NULL */
} tn_allocation;

typedef struct {
    tn_allocation *allocation; /* NULL if it is never written */
    tn_source place;
    bool is_filled; /* by the kernel of the node that this one only moves */
} tn_buffer_slice;

/* From nodes to their homes. */
typedef tn_map tn_buffer_assignment;

tn_buffer_slice tn_row_major_slice(tn_ctx *c, tn_buffer *buffer, tn_exprs shape);
tn_buffer_slice tn_temporary_slice(tn_ctx *c, tn_dtype dtype, tn_exprs shape);
void tn_assign_slice(tn_ctx *c, tn_buffer_assignment *assignment, const tn_node *n, tn_buffer_slice slice);

/* Houses a graph's roots, but not those of its bodies. Its outputs are wanted in `targets`, and live there if they can.
 * A root that has a home already keeps it. */
void tn_assign_buffers(tn_ctx *c, tn_buffer_assignment *assignment, const tn_schedule *schedule, const tn_uses *uses,
                       const tn_graph *graph, const tn_buffer_slice *targets);

/* The home that a concat's part would need, to be in place already. */
tn_buffer_slice tn_part_slice(tn_ctx *c, const tn_node *concat, tn_buffer_slice slice, int part, tn_expr *start);

/* Whether a node gives symbols their values. No size that is needed before it can depend on those. */
bool tn_defines_symbols(const tn_node *n);

#endif
