#include "import/tensorflow/regions.h"

/* The Switch nodes in one region that test one predicate. */
typedef struct tn_tf_fork {
    tn_tf_edge predicate;
    tn_tf_region *outer, **sides;
    int count;
    tn_tf_construct *latest;
    int latest_number;
    struct tn_tf_fork *next; /* whose predicate is from the same vertex */
} predicated;

static _Noreturn void fail_tangled(tn_ctx *c, const char *how) {
    tn_fail(c, TN_UNSUPPORTED,
            "%s; control flow must be nested as tf.cond and tf.while_loop build it, and cannot be cut on the inside",
            how);
}

bool tn_tf_encloses(const tn_tf_region *outer, const tn_tf_region *inner) {
    while (inner && inner != outer) inner = inner->outer;
    return inner == outer;
}

static tn_tf_region *new_region(tn_ctx *c, tn_tf_region *outer) {
    tn_tf_region region = {outer, outer ? outer->depth + 1 : 1};
    if (region.depth > TN_TF_DEEPEST)
        tn_fail(c, TN_UNSUPPORTED, "its loops and conditionals are nested more than %d deep", TN_TF_DEEPEST);
    return tn_copy(c, &region, sizeof region);
}

tn_tf_region *tn_tf_region_of(tn_ctx *c, tn_tf_edge edge) {
    predicated *fork = edge.from->fork;
    if (!fork) return edge.from->enters ? edge.from->enters : edge.from->region;
    if (edge.slot >= fork->count)
        tn_fail(c, TN_BAD_MODEL, "node '%s' has no output %d", edge.from->node->name, edge.slot);
    if (!fork->sides[edge.slot]) {
        fork->sides[edge.slot] = new_region(c, fork->outer);
        fork->sides[edge.slot]->fork = fork;
        fork->sides[edge.slot]->side = edge.slot;
    }
    return fork->sides[edge.slot];
}

static tn_tf_region *deeper(tn_ctx *c, tn_tf_region *a, tn_tf_region *b) {
    if (tn_tf_encloses(a, b)) return b;
    if (!tn_tf_encloses(b, a)) fail_tangled(c, "its inputs come from different branches or loops");
    return a;
}

static tn_tf_region *innermost_input(tn_ctx *c, const tn_tf_vertex *v) {
    tn_tf_region *region = NULL;
    TN_EACH (edge, v->in) region = deeper(c, region, tn_tf_region_of(c, edge));
    TN_EACH (earlier, v->before) region = deeper(c, region, earlier->enters ? earlier->enters : earlier->region);
    return region;
}

static tn_tf_construct *loop_around(tn_ctx *c, const tn_tf_region *region) {
    if (!region || !region->loop) fail_tangled(c, "it belongs in a loop, but is not directly inside one");
    return region->loop;
}

static void place_switch(tn_ctx *c, tn_tf_regions *found, tn_tf_vertex *v) {
    enum { MAX_SIDES = 1024 };
    tn_tf_edge predicate = tn_tf_origin(v->in.v[1]);
    if (predicate.from->role == TN_TF_LOOP_CONDITION) return;
    const tn_attr *declared = tn_tf_find_attribute(v->node, "num_outs", TN_ATTR_INT);
    int64_t count = declared ? declared->integer : 2;
    if (count < 1 || count > MAX_SIDES) tn_fail(c, TN_BAD_MODEL, "it must have from 1 to %d outputs", MAX_SIDES);
    predicated *first = tn_map_get(&found->forks_of, predicate.from);
    for (v->fork = first; v->fork; v->fork = v->fork->next)
        if (v->fork->predicate.slot == predicate.slot && v->fork->outer == v->region && v->fork->count == count) return;
    predicated fork = {predicate, v->region, TN_NEW(c, tn_tf_region *, count), (int)count, .next = first};
    v->fork = tn_copy(c, &fork, sizeof fork);
    tn_map_put(c, &found->forks_of, predicate.from, v->fork);
}

static void place_enter(tn_ctx *c, tn_tf_regions *found, tn_tf_vertex *v) {
    const tn_attr *frame = tn_tf_find_attribute(v->node, "frame_name", TN_ATTR_STRING);
    if (!frame) tn_fail_missing_attr(c, "frame_name");
    const char *name = tn_proto_text(c, frame->bytes);
    v->enters = tn_map_get_string(&found->loop_of, name);
    if (!v->enters) {
        v->enters = new_region(c, v->region);
        v->enters->loop = tn_copy(c, &(tn_tf_construct){.region = v->enters}, sizeof(tn_tf_construct));
        tn_map_put_string(c, &found->loop_of, name, v->enters);
    }
    if (!tn_tf_encloses(v->region, v->enters->outer)) fail_tangled(c, "its loop is also entered from elsewhere");
}

static void place_variable(tn_ctx *c, tn_tf_vertex *v) {
    int back = v->in.v[0].from->role == TN_TF_NEXT_ITERATION ? 0 : 1;
    if (v->in.len != 2 || v->in.v[1 - back].from->role != TN_TF_ENTER)
        fail_tangled(c, "a loop's Merge must have one Enter and one NextIteration as its inputs");
    tn_tf_edge first = v->in.v[1 - back], next = v->in.v[back];
    v->in.v[0] = first;
    v->in.v[1] = next;
    v->is_variable = true;
    v->region = first.from->enters;
    if (v->is_needed) TN_PUSH(c, v->region->loop->variables, v);
}

/* A Merge joins the last conditional on its predicate, unless it may depend on that one's results. */
static void place_result(tn_ctx *c, tn_tf_regions *found, tn_tf_vertex *v) {
    const tn_tf_region *first = tn_tf_region_of(c, v->in.v[0]);
    predicated *fork = first ? first->fork : NULL;
    if (!fork || fork->count != v->in.len) fail_tangled(c, "its inputs are not the sides of one condition");
    tn_tf_edges sides = {TN_NEW(c, tn_tf_edge, fork->count), fork->count};
    v->given_order = tn_ints_filled(c, fork->count, 0);
    TN_EACH (edge, v->in) {
        const tn_tf_region *side = tn_tf_region_of(c, edge);
        if (!side || side->fork != fork || sides.v[side->side].from)
            fail_tangled(c, "its inputs are not the sides of one condition");
        sides.v[side->side] = edge;
        v->given_order.v[side->side] = edge_at;
    }
    v->in = sides;
    v->region = fork->outer;
    if (!v->is_needed) return;
    if (!fork->latest || v->last_merge >= fork->latest_number) {
        fork->latest = tn_copy(c, &(tn_tf_construct){.condition = fork->predicate}, sizeof(tn_tf_construct));
        fork->latest_number = ++found->conditionals;
    }
    v->construct = fork->latest;
    v->last_merge = fork->latest_number;
    TN_PUSH(c, v->construct->results, v);
}

static bool has_back_edge(const tn_tf_vertex *v) {
    TN_EACH (edge, v->in)
        if (edge.from->role == TN_TF_NEXT_ITERATION) return true;
    return false;
}

static void place_exit(tn_ctx *c, tn_tf_vertex *v) {
    v->construct = loop_around(c, v->region);
    v->region = v->region->outer;
    if (v->is_needed) TN_PUSH(c, v->construct->results, v);
}

void tn_tf_place(tn_ctx *c, tn_tf_regions *found, tn_tf_vertex *v) {
    tn_push_node_context(c, tn_tf_view(v->node));
    TN_EACH (earlier, v->before) v->last_merge = (int)tn_imax(v->last_merge, earlier->last_merge);
    if (v->role == TN_TF_MERGE && has_back_edge(v)) place_variable(c, v);
    else if (v->role == TN_TF_MERGE && v->in.len > 1) place_result(c, found, v);
    else v->region = innermost_input(c, v);
    if (v->role == TN_TF_SWITCH) place_switch(c, found, v);
    if (v->role == TN_TF_ENTER) place_enter(c, found, v);
    if (v->role == TN_TF_EXIT) place_exit(c, v);
    if (v->role == TN_TF_LOOP_CONDITION && v->is_needed) loop_around(c, v->region)->condition = (tn_tf_edge){v};
    tn_pop_context(c);
}
