/* Runs graphs on the calibration samples, for the passes that quantize. */
#include <math.h>

#include "compiler/finish.h"
#include "compiler/numbers/options.h"
#include "ir/graph/copy.h"

typedef struct {
    tn_sampler base;
    tn_samples samples;
    tn_progress_observer observer;
    void *user;
} sampler;

typedef struct {
    tn_probe base;
    const tn_graph *graph;
    tn_model *model;
    tn_session *session;
    tn_batches batches;
    const DLTensor **values;
    const int32_t *selector;
} probe;

static void release(tn_probe *base) {
    probe *p = (probe *)base;
    tn_session_free(p->session);
    tn_model_free(p->model);
    p->session = NULL;
    p->model = NULL;
}

static void release_at_end(void *base) { release(base); }

static tn_compiled compile_probe(tn_ctx *c, const probe *p, const tn_settings *settings) {
    tn_map twins = {0};
    tn_graph *copy = tn_copy_graph(c, p->graph, &twins, NULL, NULL);
    copy->outputs = (tn_nodes){0};
    copy->output_names = (tn_strings){0};
    TN_EACH (n, p->base.watched.nodes) {
        TN_PUSH(c, copy->outputs, tn_map_get(&twins, n));
        TN_PUSH(c, copy->output_names, tn_format(c, "%d", n_at));
    }
    return tn_compile_graph(c, copy, settings);
}

static void build_native(tn_ctx *c, void *argument) {
    probe *p = argument;
    tn_settings settings = {tn_parse_target(c, "cpu"), .optimize = true, .uses_direct_methods = true};
    tn_compiled compiled = compile_probe(c, p, &settings);
    tn_artifact artifact = tn_build_artifact(c, &compiled, &settings);
    p->model = tn_load_artifact(c, &artifact);
}

/* An open first axis counts as a batch of one. Any other open size counts as infinite. */
static double count_of(tn_exprs shape) {
    double count = 1;
    TN_EACH (size, shape) count *= tn_is_const(size) ? (double)size->value.i : size_at ? INFINITY : 1;
    return count;
}

/* Whether interpreting all the runs takes less time than a C compiler would. */
static bool is_small_job(tn_ctx *c, const tn_graph *graph, tn_samples samples) {
    static const double max_steps = 3e7;
    double steps = 0, taken = 0, given = 0;
    TN_EACH (n, graph->nodes) {
        if (n->bodies[0]) return false;
        tn_exprs reduced = n->op->define ? n->op->define(c, n).extents : (tn_exprs){0};
        if (n->op != &tn_op_constant) steps += count_of(tn_exprs_join(c, n->shape, reduced));
    }
    TN_EACH (input, graph->inputs) taken += count_of(input->shape);
    TN_EACH (array, samples) given += count_of(tn_exprs_from_ints(c, array.shape));
    return steps * given / taken <= max_steps;
}

static void build_model(tn_ctx *c, probe *p, tn_samples samples) {
    tn_error err;
    tn_status status = is_small_job(c, p->graph, samples) ? TN_OK : tn_try(c, build_native, p, &err);
    if (status != TN_OK && status != TN_TOOLCHAIN) tn_rethrow(c, &err);
    if (!p->model) {
        tn_compiled compiled = compile_probe(c, p, &(tn_settings){tn_parse_target(c, "interp"), .optimize = true});
        p->model = tn_interpreted_model(c, &compiled, false);
    }
    tn_defer(c, release_at_end, p);
}

static const DLTensor *const *run(tn_ctx *c, tn_probe *base, int nth) {
    probe *p = (probe *)base;
    tn_error err;
    DLTensor selector = {(void *)p->selector, {kDLCPU, 0}, 0, tn_dtype_to_dlpack(TN_I32)};
    if (p->selector && tn_session_set_input(p->session, p->batches.inputs, &selector, &err) != TN_OK)
        tn_rethrow(c, &err);
    /* Every probe draws the same random numbers for one batch, so that their results can be compared. */
    tn_session_set_seed(p->session, &(uint64_t){(uint64_t)nth});
    tn_push_context(c, "calibration");
    tn_run_batch(c, &p->batches, p->model, p->session, nth);
    tn_pop_context(c);
    for (int i = 0; i < base->watched.nodes.len; i++) p->values[i] = tn_session_output(p->session, i);
    return p->values;
}

/* The probe runs on one thread, since gathering the statistics takes longer than running the model. */
static tn_probe *prepare(tn_ctx *c, const tn_sampler *base, const tn_graph *graph, tn_watchlist nodes,
                         const int32_t *selector) {
    probe *p = TN_NEW(c, probe, 1);
    *p = (probe){{nodes, .run = run, .release = release},
                 graph,
                 .values = TN_NEW(c, const DLTensor *, nodes.nodes.len),
                 .selector = selector};
    tn_samples samples = ((const sampler *)base)->samples;
    build_model(c, p, samples);
    tn_push_context(c, "calibration");
    p->batches =
        tn_deal_samples(c, samples, p->model, tn_model_input_count(p->model) - (selector != NULL), "--calibration");
    tn_pop_context(c);
    p->base.runs = p->batches.runs;
    tn_error err;
    if (tn_session_create(p->model, 1, &p->session, &err) != TN_OK) tn_rethrow(c, &err);
    return &p->base;
}

static void tell_progress(const tn_sampler *base, const char *stage, int64_t done, int64_t total) {
    const sampler *s = (const sampler *)base;
    if (s->observer) s->observer(s->user, stage, done, total);
}

const tn_sampler *tn_new_sampler(tn_ctx *c, tn_samples samples, tn_progress_observer observer, void *user) {
    sampler *s = TN_NEW(c, sampler, 1);
    *s = (sampler){{prepare, tell_progress}, samples, observer, user};
    return &s->base;
}
