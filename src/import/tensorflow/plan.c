#include "import/tensorflow/plan.h"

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

static tn_tf_vertices prerequisites(tn_ctx *c, const tn_tf_vertex *v) {
    tn_tf_vertices earlier = {0};
    if (v->construct && !v->construct->bodies) (v->construct->region ? plan_loop : plan_conditional)(c, v->construct);
    if (v->construct) return v->construct->needs;
    TN_EACH (edge, v->in) TN_PUSH(c, earlier, edge.from);
    return earlier;
}

typedef struct {
    const tn_tf_region *region;
    tn_tf_vertices *needs, stack;
    tn_map is_open, is_done;
} planner;

static void require(tn_ctx *c, planner *p, tn_tf_vertex *v) {
    if (!tn_tf_encloses(v->region, p->region))
        tn_fail(c, TN_BAD_ARGUMENT,
                "'%s' is inside a loop or a branch, so has no value outside it; use the Exit or Merge that follows it",
                v->node->name);
    if (v->construct) v = v->construct->results.v[0];
    if (tn_map_get(&p->is_done, v)) return;
    if (tn_map_get(&p->is_open, v))
        tn_fail(c, TN_UNSUPPORTED, "the loop or conditional at node '%s' depends on its own results", v->node->name);
    if (v->region != p->region) {
        tn_map_put(c, &p->is_done, v, v);
        TN_PUSH(c, *p->needs, v);
    } else if (v->role != TN_TF_GIVEN && !v->is_variable) {
        TN_PUSH(c, p->stack, v);
    }
}

/* What it needs from the regions around it is added to `needs`. This recurses only as deep as regions nest. */
static tn_tf_plan plan_region(tn_ctx *c, const tn_tf_region *region, tn_tf_edges outputs, tn_tf_vertices *needs) {
    planner p = {region, needs};
    tn_tf_plan plan = {.outputs = outputs};
    for (int i = outputs.len - 1; i >= 0; i--) require(c, &p, outputs.v[i].from);
    while (p.stack.len) {
        tn_tf_vertex *v = p.stack.v[p.stack.len - 1];
        if (tn_map_get(&p.is_open, v)) {
            if (!tn_map_get(&p.is_done, v)) TN_PUSH(c, plan.steps, v);
            tn_map_put(c, &p.is_done, v, v);
            p.stack.len--;
            continue;
        }
        tn_map_put(c, &p.is_open, v, v);
        tn_tf_vertices earlier = prerequisites(c, v);
        for (int i = earlier.len - 1; i >= 0; i--) require(c, &p, earlier.v[i]);
    }
    return plan;
}

tn_tf_plan tn_tf_plan_outputs(tn_ctx *c, tn_tf_edges outputs) {
    TN_EACH (edge, outputs)
        if (!edge.from->region && tn_tf_region_of(c, edge))
            tn_fail(c, TN_BAD_ARGUMENT, "'%s' only has a value inside a loop or a branch; use its input instead",
                    edge.from->node->name);
    return plan_region(c, NULL, outputs, &(tn_tf_vertices){0});
}
