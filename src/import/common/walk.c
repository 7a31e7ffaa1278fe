#include "import/common/walk.h"

typedef struct {
    const void *node;
    tn_source_nodes producers;
    int next_producer;
    enum { FOUND, EXPANDED, OPEN, SCHEDULED } state;
} visit;

typedef TN_LIST(visit *) visits;

static visit *visit_for(tn_ctx *c, tn_source_walk *walk, const void *node) {
    visit *v = tn_map_get(&walk->visit_of, node);
    if (v) return v;
    v = tn_copy(c, &(visit){node}, sizeof *v);
    tn_map_put(c, &walk->visit_of, node, v);
    return v;
}

static void expand(tn_ctx *c, const tn_source_walk *walk, visit *v) {
    if (v->state != FOUND) return;
    v->producers = walk->producers(c, walk->state, v->node);
    v->state = EXPANDED;
}

bool tn_is_needed(const tn_source_walk *walk, const void *node) { return tn_map_get(&walk->visit_of, node); }

static void push_new(tn_ctx *c, tn_source_walk *walk, tn_source_nodes nodes, visits *pending) {
    TN_EACH (node, nodes)
        if (!tn_is_needed(walk, node)) TN_PUSH(c, *pending, visit_for(c, walk, node));
}

void tn_mark_needed(tn_ctx *c, tn_source_walk *walk, tn_source_nodes roots) {
    visits pending = {0};
    push_new(c, walk, roots, &pending);
    while (pending.len > 0) {
        visit *v = pending.v[--pending.len];
        expand(c, walk, v);
        push_new(c, walk, v->producers, &pending);
    }
}

/* Each visit on the path reads from the next, and the last reads from `again`. */
static _Noreturn void refuse_cycle(tn_ctx *c, const tn_source_walk *walk, visits path, const visit *again) {
    enum { MAX_SHOWN = 12 };
    if (walk->refuse_cycle) walk->refuse_cycle(c, again->node);
    const char *name = walk->importer->view(again->node).name;
    tn_text text = {0};
    for (int i = path.len - 1; path.v[i] != again; i--) {
        if (path.len - i <= MAX_SHOWN) tn_print(c, &text, " -> '%s'", walk->importer->view(path.v[i]->node).name);
        else if (path.len - i == MAX_SHOWN + 1) tn_print(c, &text, " -> ...");
    }
    tn_fail(
        c, TN_BAD_MODEL,
        "node '%s' depends on itself: the graph has a cycle, through the nodes '%s'%s -> '%s'; export the model again",
        name, name, tn_chars(&text), name);
}

static void enter(tn_ctx *c, tn_source_walk *walk, const void *node, visits *path) {
    visit *v = visit_for(c, walk, node);
    if (v->state == SCHEDULED) return;
    if (v->state == OPEN) refuse_cycle(c, walk, *path, v);
    expand(c, walk, v);
    v->state = OPEN;
    TN_PUSH(c, *path, v);
}

void tn_schedule_node(tn_ctx *c, tn_source_walk *walk, const void *node) {
    visits path = {0};
    enter(c, walk, node, &path);
    while (path.len > 0) {
        visit *last = path.v[path.len - 1];
        if (last->next_producer < last->producers.len) {
            enter(c, walk, last->producers.v[last->next_producer++], &path);
            continue;
        }
        last->state = SCHEDULED;
        TN_PUSH(c, walk->order, last->node);
        path.len--;
    }
}
