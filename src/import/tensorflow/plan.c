/* Orders the steps of a graph, and of the bodies of its loops and conditionals. */
#include "import/tensorflow/link.h"

#include "import/common/walk.h"
#include "import/tensorflow/regions.h"
#include "import/tensorflow/value.h"

static tn_tf_plan plan_region(tn_ctx *c, const tn_tf_region *region, tn_tf_edges outputs, tn_tf_vertices *needs);

static tn_tf_edges nth_inputs(tn_ctx *c, tn_tf_vertices vertices, int nth) {
    tn_tf_edges edges = {0};
    TN_EACH (v, vertices) TN_PUSH(c, edges, v->in.v[nth]);
    return edges;
}

static void plan_loop(tn_ctx *c, tn_tf_construct *loop) {
    if (!loop->condition.from)
        tn_fail(c, TN_BAD_MODEL, "the loop that node '%s' leaves has no condition", loop->results.v[0]->node->name);
    tn_tf_plan *bodies = TN_NEW(c, tn_tf_plan, TN_TF_LOOP_BODIES);
    bodies[TN_TF_TEST] = plan_region(c, loop->region, (tn_tf_edges){&loop->condition, 1}, &loop->needs);
    bodies[TN_TF_ITERATION] = plan_region(c, loop->region, nth_inputs(c, loop->variables, 1), &loop->needs);
    bodies[TN_TF_LEAVE] = plan_region(c, loop->region, nth_inputs(c, loop->results, 0), &loop->needs);
    TN_EACH (v, loop->variables) TN_PUSH(c, loop->needs, v->in.v[0].from);
    loop->bodies = bodies;
}

static void plan_conditional(tn_ctx *c, tn_tf_construct *conditional) {
    tn_tf_edges sides = conditional->results.v[0]->in;
    tn_tf_plan *bodies = TN_NEW(c, tn_tf_plan, sides.len);
    TN_EACH (side, sides)
        bodies[side_at] =
            plan_region(c, tn_tf_region_of(c, side), nth_inputs(c, conditional->results, side_at), &conditional->needs);
    TN_PUSH(c, conditional->needs, conditional->condition.from);
    conditional->bodies = bodies;
}

static tn_tf_vertices sources_of(tn_ctx *c, tn_tf_edges edges) {
    tn_tf_vertices sources = {0};
    TN_EACH (edge, edges) TN_PUSH(c, sources, edge.from);
    return sources;
}

typedef struct {
    const tn_tf_region *region;
    tn_tf_vertices *needs;
    tn_map is_listed; /* in `needs` */
} planner;

/* Returns the steps of this region that compute some vertices. Those from outside it are added to its needs instead. */
static tn_source_nodes steps_for(tn_ctx *c, planner *p, tn_tf_vertices vertices) {
    tn_source_nodes steps = {0};
    TN_EACH (vertex, vertices) {
        if (!tn_tf_encloses(vertex->region, p->region))
            tn_fail(
                c, TN_BAD_ARGUMENT,
                "'%s' is inside a loop or a branch, so has no value outside it; use the Exit or Merge that follows it",
                vertex->node->name);
        tn_tf_vertex *v = vertex->construct ? vertex->construct->results.v[0] : vertex;
        if (v->region == p->region) {
            if (v->role != TN_TF_GIVEN && !v->is_variable) TN_PUSH(c, steps, v);
        } else if (!tn_map_get(&p->is_listed, v)) {
            tn_map_put(c, &p->is_listed, v, v);
            TN_PUSH(c, *p->needs, v);
        }
    }
    return steps;
}

static tn_source_nodes producers_of(tn_ctx *c, void *state, const void *vertex) {
    const tn_tf_vertex *v = vertex;
    if (v->construct && !v->construct->bodies) (v->construct->region ? plan_loop : plan_conditional)(c, v->construct);
    return steps_for(c, state, v->construct ? v->construct->needs : sources_of(c, v->in));
}

static void refuse_cycle(tn_ctx *c, const void *vertex) {
    tn_fail(c, TN_UNSUPPORTED, "the loop or conditional at node '%s' depends on its own results",
            ((const tn_tf_vertex *)vertex)->node->name);
}

/* What the region needs from those around it is added to `needs`. This recurses only as deep as regions nest. */
static tn_tf_plan plan_region(tn_ctx *c, const tn_tf_region *region, tn_tf_edges outputs, tn_tf_vertices *needs) {
    planner p = {region, needs};
    tn_source_walk walk = {&tn_tf_importer, producers_of, &p, refuse_cycle};
    tn_source_nodes roots = steps_for(c, &p, sources_of(c, outputs));
    TN_EACH (root, roots) tn_schedule_node(c, &walk, root);
    return (tn_tf_plan){walk.order, outputs};
}

tn_tf_plan tn_tf_plan_outputs(tn_ctx *c, tn_tf_edges outputs) {
    TN_EACH (edge, outputs)
        if (!edge.from->region && tn_tf_region_of(c, edge))
            tn_fail(c, TN_BAD_ARGUMENT, "'%s' only has a value inside a loop or a branch; use its input instead",
                    edge.from->node->name);
    return plan_region(c, NULL, outputs, &(tn_tf_vertices){0});
}
