/* What to import, and in what order. A loop or a conditional is one step, with a plan for each of its bodies. */
#ifndef TN_IMPORT_TENSORFLOW_PLAN_H
#define TN_IMPORT_TENSORFLOW_PLAN_H

#include "import/tensorflow/link.h"

typedef struct tn_tf_plan {
    tn_source_nodes steps; /* vertices; one of a construct's results stands for it */
    tn_tf_edges outputs;
} tn_tf_plan;

/* A loop has this body after TN_TF_TEST and TN_TF_ITERATION: from its variables' last values to its results. */
enum { TN_TF_LEAVE = 2, TN_TF_LOOP_BODIES };

tn_tf_plan tn_tf_plan_outputs(tn_ctx *c, tn_tf_edges outputs);

#endif
