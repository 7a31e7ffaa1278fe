/* Finds which branch or loop each vertex is in, as link.h describes. */
#ifndef TN_IMPORT_TENSORFLOW_REGIONS_H
#define TN_IMPORT_TENSORFLOW_REGIONS_H

#include "import/tensorflow/link.h"

/* What has been found so far. It starts zeroed. */
typedef struct {
    tn_map loop_of;  /* by the name of its frame */
    tn_map forks_of; /* by the vertex that gives the predicate */
    int conditionals;
} tn_tf_regions;

/* Finds a vertex's region. All of its predecessors must have been placed. */
void tn_tf_place(tn_ctx *c, tn_tf_regions *found, tn_tf_vertex *v);
/* Where an edge's value exists, which for a Switch or an Enter is not where the vertex runs. */
tn_tf_region *tn_tf_region_of(tn_ctx *c, tn_tf_edge edge);
/* A region encloses itself. */
bool tn_tf_encloses(const tn_tf_region *outer, const tn_tf_region *inner);

#endif
