/* A batch is a list of nodes, each with all that CUDA needs for one launch. A graph keeps the list that it was last
 * launched with. So whatever made a run differ from the one before, whether a shape or a tensor's address, the nodes to
 * update are simply those whose bytes differ. */
#include <stdlib.h>
#include <string.h>

#include "runtime/checksum.h"
#include "runtime/devices/cuda_queue.h"

enum {
    MAX_GRAPHS = 32,
    MAX_SEEN = 128,      /* batches that are remembered without a graph */
    IDLE_BATCHES = 1024, /* A graph is not replaced sooner, so a cycle that needs too many does not rebuild them all. */
    BATCH_WORDS = 1 << 15, /* of nodes, and likewise of dims */
    WINDOW = 16,           /* A launch waits for all that came at least this many before it. */
    MAX_RANGES = 16
};

typedef struct {
    uint32_t kernel;
    uint32_t after; /* Bit i is set if it has an edge from the node that is i + 1 before it. */
    uint32_t groups, count;
    tn_cu_address arguments[];
} node;

typedef struct {
    tn_cu_graph graph;
    tn_cu_executable executable;
    tn_cu_node *handles; /* One allocation holds these, and then the nodes. */
    node *nodes;
    size_t bytes;
    uint64_t order, last_use;
} graph;

/* The memory that a recent launch uses. */
typedef struct {
    uint32_t written;
    int count; /* or more than MAX_RANGES, if it may use anything */
    struct {
        tn_cu_address start, end;
    } ranges[MAX_RANGES];
} footprint;

/* Graphs only save time, so each time that the driver refuses one, the queue asks for less. */
typedef enum { OVERLAPPED_GRAPHS, PLAIN_GRAPHS, NO_GRAPHS } graph_level;

struct tn_cuda_launches {
    const tn_cuda_program *program;
    int node_count;
    uint64_t order; /* a hash of the nodes' kernels and edges */
    node *end;
    footprint recent[WINDOW];
    uint32_t ancestors[2 * WINDOW]; /* of recent launches: like a node's `after`, with the indirect edges too */

    /* A batch's dims are written in pinned memory, after those of the batches that may still be running. */
    int64_t *dims;
    int dims_start, dims_end;
    int sent_start, sent_end; /* those that the device has, as far as they have not been overwritten */
    tn_cu_address device_dims;

    graph graphs[MAX_GRAPHS];
    int graph_count;
    graph_level level;
    tn_cu_event events[2];
    uint64_t batches, seen[MAX_SEEN];
    unsigned seen_count;
    tn_cu_address nodes[BATCH_WORDS];
};

static node *following(const node *n) { return (node *)(n->arguments + n->count); }
static size_t size_of(const node *n) { return sizeof *n + n->count * sizeof *n->arguments; }
static size_t batch_bytes(const tn_cuda_launches *l) { return (size_t)((char *)l->end - (char *)l->nodes); }

/* ---- Collecting */

static bool must_follow(const footprint *a, const footprint *b) {
    if (a->count > MAX_RANGES || b->count > MAX_RANGES) return true;
    for (int i = 0; i < a->count; i++)
        for (int j = 0; j < b->count; j++)
            if ((a->written >> i | b->written >> j) & 1 && a->ranges[i].start < b->ranges[j].end &&
                b->ranges[j].start < a->ranges[i].end)
                return true;
    return false;
}

/* Returns the fewest edges that order a launch after each earlier one whose memory it conflicts with. Addresses show
 * that, and so cover the memory plan's reuse of the arena as well. An empty tensor counts as a byte, so that the edges
 * do not depend on open sizes. */
static uint32_t find_edges(tn_cuda_launches *l, uint32_t written, const tn_place *buffers, int count) {
    unsigned at = (unsigned)l->node_count;
    footprint *own = &l->recent[at % WINDOW];
    own->written = written;
    own->count = count;
    for (int i = 0; i < count && i < MAX_RANGES; i++) {
        bool is_used = i >= TN_BEFORE_BUFFERS || written >> i & 1;
        own->ranges[i].start = tn_cuda_address(buffers[i]);
        own->ranges[i].end = is_used ? own->ranges[i].start + (tn_cu_address)(buffers[i].bytes ?: 1) : 0;
    }
    uint32_t edges = 0, ancestors = 0;
    for (unsigned back = 1; back <= at && back < 2 * WINDOW; back++) {
        uint32_t bit = 1U << (back - 1);
        if (ancestors & bit || (back < WINDOW && !must_follow(own, &l->recent[(at - back) % WINDOW]))) continue;
        edges |= bit;
        ancestors |= bit | l->ancestors[(at - back) % (2 * WINDOW)] << back;
    }
    l->ancestors[at % (2 * WINDOW)] = ancestors;
    return edges;
}

/* Returns where the device will have them. */
static tn_cu_address add_dims(tn_cuda_launches *l, const int64_t *dims, int count) {
    tn_cu_address address = l->device_dims + (tn_cu_address)(l->dims_end - l->dims_start) * sizeof *dims;
    for (int i = 0; i < count; i++, l->dims_end++) {
        if (l->dims_end < l->sent_end && l->dims[l->dims_end] == dims[i]) continue;
        l->dims[l->dims_end] = dims[i];
        l->sent_end = 0;
    }
    return address;
}

bool tn_cuda_add_launch(tn_cuda_launches *l, int kernel, const tn_place *buffers, const int64_t *dims,
                        uint32_t groups) {
    const tn_device_code *code = l->program->code;
    tn_launch_traits traits = tn_traits_of(code, kernel);
    int buffer_count = TN_BEFORE_BUFFERS + code->kernels[kernel].buffer_count,
        dim_count = code->kernels[kernel].dim_count;
    node *n = l->end;
    if (n->arguments + buffer_count + dim_count + 2 > l->nodes + BATCH_WORDS || l->dims_end + dim_count > BATCH_WORDS)
        return false;
    *n = (node){(uint32_t)kernel, find_edges(l, traits.written, buffers, buffer_count), groups};
    for (int i = 0; i < buffer_count; i++) n->arguments[n->count++] = tn_cuda_address(buffers[i]);
    if (dim_count && traits.flags & TN_LAUNCH_DIMS_IN_MEMORY) n->arguments[n->count++] = add_dims(l, dims, dim_count);
    else
        for (int i = 0; i < dim_count; i++) n->arguments[n->count++] = (tn_cu_address)dims[i];
    l->end = following(n);
    l->node_count++;
    l->order = (l->order + n->kernel + ((uint64_t)n->after << 32) + 1) * 0x9e3779b97f4a7c15U;
    l->order ^= l->order >> 32;
    return true;
}

/* ---- Running */

typedef enum { LAUNCH, ADD, UPDATE } node_use;

/* A programmatic edge lets a kernel start while the one before it runs. It is used only where there is no other edge.
 */
static unsigned add_to_graph(const tn_cuda_launches *l, const node *n, const void *described, tn_cu_graph to,
                             tn_cu_node *handle) {
    tn_cu_node earlier[2 * WINDOW];
    size_t count = 0;
    for (uint32_t rest = n->after; rest; rest &= rest - 1) earlier[count++] = handle[-1 - __builtin_ctz(rest)];
    bool is_early = count == 1 && l->level == OVERLAPPED_GRAPHS &&
                    tn_traits_of(l->program->code, (int)n->kernel).flags & TN_LAUNCH_OVERLAPS;
    unsigned code = tn_cu.cuGraphAddKernelNode_v2(handle, to, earlier, is_early ? 0 : count, described);
    tn_cu_edge edge = {TN_CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC, 0, TN_CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
    return code || !is_early ? code : tn_cu.cuGraphAddDependencies_v2(to, earlier, handle, (const void *)&edge, 1);
}

/* Launches each of the batch's nodes, adds it to a new graph, or updates it in a graph if it has changed. */
static unsigned use_nodes(const tn_cuda_launches *l, node_use use, const graph *g, tn_cu_stream stream) {
    const tn_device_code *code = l->program->code;
    unsigned error = 0;
    int at = 0;
    for (node *n = (node *)l->nodes; !error && n < l->end; n = following(n), at++) {
        if (use == UPDATE && memcmp(n, (char *)g->nodes + ((char *)n - (char *)l->nodes), size_of(n)) == 0) continue;
        void *arguments[n->count];
        for (uint32_t i = 0; i < n->count; i++) arguments[i] = &n->arguments[i];
        tn_cu_kernel_node d = {l->program->functions[n->kernel],
                               n->groups,
                               1,
                               1,
                               (unsigned)code->kernels[n->kernel].group_size,
                               1,
                               1,
                               tn_traits_of(code, (int)n->kernel).shared_bytes,
                               arguments};
        if (use == ADD) error = add_to_graph(l, n, &d, g->graph, &g->handles[at]);
        else if (use == UPDATE)
            error = tn_cu.cuGraphExecKernelNodeSetParams_v2(g->executable, g->handles[at], (const void *)&d);
        else
            error = tn_cu.cuLaunchKernel(d.function, d.grid_x, 1, 1, d.block_x, 1, 1, d.shared_bytes, stream, arguments,
                                         NULL);
    }
    return error;
}

/* Returns how many of a graph's nodes differ from the batch's, or -1 if it has other kernels or edges. */
static int count_changes(const tn_cuda_launches *l, const graph *g) {
    if (g->order != l->order || g->bytes != batch_bytes(l)) return -1;
    int changes = 0;
    for (const node *n = (node *)l->nodes, *old = g->nodes; n < l->end; n = following(n), old = following(old)) {
        if (n->kernel != old->kernel || n->after != old->after) return -1;
        changes += memcmp(n, old, size_of(n)) != 0;
    }
    return changes;
}

/* Remembers a hash, and returns whether it was known already. */
static bool recurs(tn_cuda_launches *l, uint64_t hash) {
    for (int i = 0; i < MAX_SEEN; i++)
        if (l->seen[i] == hash) return true;
    l->seen[l->seen_count++ % MAX_SEEN] = hash;
    return false;
}

static void free_graph(graph *g) {
    if (g->executable) tn_cu.cuGraphExecDestroy(g->executable);
    if (g->graph) tn_cu.cuGraphDestroy(g->graph);
    free(g->handles);
    *g = (graph){0};
}

static unsigned instantiate(graph *g) { return tn_cu.cuGraphInstantiateWithFlags(&g->executable, g->graph, 0); }

/* The graph is kept beside its executable, since updates name its nodes. */
static unsigned build_graph(const tn_cuda_launches *l, graph *g) {
    free_graph(g);
    g->handles = malloc((size_t)l->node_count * sizeof(tn_cu_node) + batch_bytes(l));
    if (!g->handles) return TN_CUDA_ERROR_OUT_OF_MEMORY;
    g->nodes = (node *)(g->handles + l->node_count);
    g->bytes = batch_bytes(l);
    g->order = l->order;
    return tn_cu.cuGraphCreate(&g->graph, 0) ?: use_nodes(l, ADD, g, NULL) ?: instantiate(g);
}

/* Returns a graph that is ready to run the batch, or NULL. A sequence of kernels gets one when it comes a second time.
 * If most of its nodes would have to change to sizes or addresses that it has had before, it gets another. */
static graph *prepare_graph(tn_cuda_launches *l) {
    graph *best = NULL, *spare = &l->graphs[0];
    int fewest = -1;
    for (graph *g = l->graphs; g < l->graphs + l->graph_count && fewest; g++) {
        int changes = count_changes(l, g);
        if (changes >= 0 && (!best || changes < fewest)) best = g, fewest = changes;
        if (g->last_use < spare->last_use) spare = g;
    }
    if (!fewest) return best;
    bool is_new = !best && recurs(l, l->order);
    if (2 * fewest > l->node_count && l->graph_count < MAX_GRAPHS / 2) {
        tn_checksum sum = tn_checksum_start();
        tn_checksum_add(&sum, l->nodes, batch_bytes(l));
        is_new = recurs(l, tn_checksum_value(&sum));
    }
    if (is_new && l->graph_count < MAX_GRAPHS) best = &l->graphs[l->graph_count++];
    else if (is_new && l->batches - spare->last_use > IDLE_BATCHES) best = spare;
    if (!best) return NULL;
    if (is_new ? build_graph(l, best) : use_nodes(l, UPDATE, best, NULL)) {
        free_graph(best);
        l->level++;
        return NULL;
    }
    memcpy(best->nodes, l->nodes, best->bytes);
    return best;
}

/* The events are nodes of one graph with the kernel, so the time between them has none of the host's in it. */
static unsigned time_launch(tn_cuda_launches *l, tn_cu_stream stream, float *ms) {
    tn_cu_node chain[3];
    graph g = {.handles = chain + 1};
    graph_level level = l->level;
    unsigned code = tn_cu.cuGraphCreate(&g.graph, 0);
    for (int i = 0; i < 2 && !code; i++)
        if (!l->events[i]) code = tn_cu.cuEventCreate(&l->events[i], 0);
    ((node *)l->nodes)->after = 1;
    l->level = PLAIN_GRAPHS;
    if (!code)
        code =
            tn_cu.cuGraphAddEventRecordNode(&chain[0], g.graph, NULL, 0, l->events[0]) ?: use_nodes(l, ADD, &g, NULL);
    if (!code)
        code = tn_cu.cuGraphAddEventRecordNode(&chain[2], g.graph, &chain[1], 1, l->events[1]) ?: instantiate(&g);
    if (!code) code = tn_cu.cuGraphLaunch(g.executable, stream) ?: tn_cu.cuStreamSynchronize(stream);
    if (!code) code = tn_cu.cuEventElapsedTime_v2(ms, l->events[0], l->events[1]);
    l->level = level;
    g.handles = NULL;
    free_graph(&g);
    return code;
}

static unsigned send_dims(tn_cuda_launches *l, tn_cu_stream stream) {
    if (l->dims_end == l->dims_start || (l->sent_start == l->dims_start && l->sent_end >= l->dims_end)) return 0;
    l->sent_start = l->dims_start, l->sent_end = l->dims_end;
    return tn_cu.cuMemcpyHtoDAsync_v2(l->device_dims, l->dims + l->dims_start,
                                      (size_t)(l->dims_end - l->dims_start) * sizeof *l->dims, stream);
}

unsigned tn_cuda_submit(tn_cuda_launches *l, tn_cu_stream stream, float *ms) {
    if (!l || !l->node_count) return 0;
    graph *g = l->node_count > 1 && l->level != NO_GRAPHS ? prepare_graph(l) : NULL;
    if (g) g->last_use = l->batches;
    unsigned code = send_dims(l, stream);
    if (code) l->sent_end = 0;
    else if (ms) code = time_launch(l, stream, ms);
    else code = g ? tn_cu.cuGraphLaunch(g->executable, stream) : use_nodes(l, LAUNCH, NULL, stream);
    l->batches++;
    l->node_count = 0;
    l->order = 0;
    l->end = (node *)l->nodes;
    l->dims_start = l->dims_end;
    return code;
}

void tn_cuda_launches_done(tn_cuda_launches *l) {
    if (l) l->dims_start = l->dims_end = 0;
}

unsigned tn_cuda_launches_create(const tn_cuda_program *program, tn_cuda_launches **made) {
    tn_cuda_launches *l = *made = calloc(1, sizeof *l);
    if (!l) return TN_CUDA_ERROR_OUT_OF_MEMORY;
    l->program = program;
    l->end = (node *)l->nodes;
    l->level = tn_cu.cuGraphAddDependencies_v2 ? OVERLAPPED_GRAPHS : PLAIN_GRAPHS;
    bool has_dims = false;
    for (int i = 0; i < program->code->kernel_count; i++) has_dims |= program->code->kernels[i].dim_count > 0;
    if (!has_dims) return 0;
    return tn_cu.cuMemAlloc_v2(&l->device_dims, sizeof l->nodes)
               ?: tn_cu.cuMemHostAlloc((void **)&l->dims, sizeof l->nodes, 0);
}

void tn_cuda_launches_free(tn_cuda_launches *l) {
    if (!l) return;
    for (int i = 0; i < l->graph_count; i++) free_graph(&l->graphs[i]);
    for (int i = 0; i < 2; i++)
        if (l->events[i]) tn_cu.cuEventDestroy_v2(l->events[i]);
    if (l->device_dims) tn_cu.cuMemFree_v2(l->device_dims);
    if (l->dims) tn_cu.cuMemFreeHost(l->dims);
    free(l);
}
