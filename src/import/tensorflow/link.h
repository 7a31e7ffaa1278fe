/* A graph's nodes joined up, as far as some outputs need them.
 *
 * TensorFlow 1 has no nested graphs. A conditional is Switch nodes that send each value to one side, and Merge nodes
 * that take whichever side ran. A loop is a cycle from Merge through Switch and NextIteration, which values reach by
 * Enter and leave by Exit. Linking finds the nesting again: each vertex gets the region that it runs in. */
#ifndef TN_IMPORT_TENSORFLOW_LINK_H
#define TN_IMPORT_TENSORFLOW_LINK_H

#include "import/tensorflow/model.h"

enum { TN_TF_DEEPEST = 64 }; /* how far regions and calls may nest */

typedef struct tn_tf_vertex tn_tf_vertex;
typedef TN_LIST(tn_tf_vertex *) tn_tf_vertices;

typedef struct {
    tn_tf_vertex *from;
    int slot; /* which of its outputs */
} tn_tf_edge;

typedef TN_LIST(tn_tf_edge) tn_tf_edges;

/* One side of a condition, or a loop. NULL is the whole graph. */
typedef struct tn_tf_region {
    struct tn_tf_region *outer;
    int depth;
    struct tn_tf_construct *loop;
    struct tn_tf_fork *fork; /* all the sides of one predicate share this */
    int side;
} tn_tf_region;

/* A loop, or Merge nodes that can share one conditional. */
typedef struct tn_tf_construct {
    tn_tf_vertices results; /* a loop's Exit nodes, or a conditional's Merge nodes */
    tn_tf_edge condition;
    tn_tf_region *region;     /* of a loop */
    tn_tf_vertices variables; /* of a loop: its Merge nodes, each with its Enter as its first input */
    const struct tn_tf_plan *bodies;
    tn_tf_vertices needs; /* what the bodies read from around them */
} tn_tf_construct;

typedef enum {
    TN_TF_PLAIN,
    TN_TF_GIVEN, /* an input, a cut, or a function's argument */
    TN_TF_IDENTITY,
    TN_TF_SWITCH,
    TN_TF_MERGE,
    TN_TF_ENTER,
    TN_TF_EXIT,
    TN_TF_NEXT_ITERATION,
    TN_TF_LOOP_CONDITION
} tn_tf_role;

struct tn_tf_vertex {
    const tn_tf_node *node; /* NULL for a cut or an argument */
    tn_tf_role role;
    tn_tf_edges in;      /* a conditional's Merge has them in the order of the sides */
    tn_ints given_order; /* of such a Merge: where the node lists each */
    bool is_needed;
    tn_tf_region *region;
    tn_tf_construct *construct; /* the loop or conditional that it is a result of */
    bool is_variable;

    /* The rest is for the linker. */
    tn_tf_vertices before; /* all that must be placed first */
    tn_tf_region *enters;
    struct tn_tf_fork *fork;
    int last_merge; /* the number of the latest conditional that it depends on */
};

typedef struct {
    tn_tf_vertices given;   /* a function's arguments, or the cuts, in order */
    tn_source_nodes needed; /* vertices, in the order of the file */
    tn_tf_edges outputs;
    tn_map vertex_of; /* by node */
} tn_tf_linked;

/* The driver's nodes are vertices (scope.c). */
extern const tn_importer tn_tf_importer;

/* A tensor's name in the model's own graph is a node's, with :1 and so on for its later outputs. NULL if there is no
 * such node. */
const tn_tf_node *tn_tf_find_tensor(tn_ctx *c, const tn_tf_graph *graph, const char *name, int *slot);
const char *tn_tf_tensor_name(tn_ctx *c, const tn_tf_node *node, int slot);

/* Every name must already be known to be a tensor's. */
tn_tf_linked tn_tf_link_graph(tn_ctx *c, const tn_tf_graph *graph, tn_strings outputs, tn_strings cuts);
tn_tf_linked tn_tf_link_function(tn_ctx *c, const tn_tf_graph *function);

/* Follows an edge back through Identity nodes. */
tn_tf_edge tn_tf_origin(tn_tf_edge edge);

/* ---- What to import, and in what order (plan.c). A loop or a conditional is one step, with a plan for each body. */

typedef struct tn_tf_plan {
    tn_source_nodes steps; /* vertices; one of a construct's results stands for it */
    tn_tf_edges outputs;
} tn_tf_plan;

/* A loop has a third body, after TN_TF_TEST and TN_TF_ITERATION, which computes its results from its variables' last
 * values. */
enum { TN_TF_LEAVE = 2, TN_TF_LOOP_BODIES };

tn_tf_plan tn_tf_plan_outputs(tn_ctx *c, tn_tf_edges outputs);

#endif
