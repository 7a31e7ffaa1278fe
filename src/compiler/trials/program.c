/* Builds a trial's program.
 *
 * This is done in a child process, because it changes the stage's buffers, and because each candidate packs its own
 * weights into an arena that cannot free them. Neither effect should outlast the trial. */
#include <errno.h>
#include <math.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "compiler/finish.h"
#include "compiler/manifest.h"
#include "compiler/trials/trial.h"
#include "ir/expr/walk.h"
#include "ir/verify.h"

typedef struct {
    tn_trial_request request;
    const char *path;
    tn_kernel_trial trial;
    tn_error err;
    atomic_bool must_stop;                /* The parent sets this when its caller interrupts the tuner. */
    tn_functions code[TN_MAX_CANDIDATES]; /* of each candidate, and of the one that is being made */
    tn_ints fingerprints;
    int64_t weight_bytes;
    tn_host_program program;
} builder;

/* ---- The candidates */

/* The hash is equal for kernels that differ only in which variables and buffers they use. */
static int64_t fingerprint(tn_ctx *c, tn_functions kernels) {
    uint64_t hash = 0;
    TN_EACH (kernel, kernels) {
        if (kernel->group_size)
            hash = tn_hash_mix(hash, (uint64_t)(kernel->group_size * tn_estimate_size(c, kernel->groups)));
        tn_block stmts = tn_all_stmts(c, kernel->body);
        TN_EACH (s, stmts) {
            hash = tn_hash_mix(hash, s->kind);
            tn_exprs exprs = tn_stmt_exprs(c, s);
            TN_EACH (e, exprs) {
                tn_exprs parts = tn_parts(c, e);
                TN_EACH (part, parts) hash += tn_hash_mix(part->op, tn_is_const(part) ? (uint64_t)part->value.i : 0);
            }
        }
    }
    return (int64_t)hash;
}

static void lower_candidate(tn_ctx *c, void *argument) {
    builder *b = argument;
    const tn_site *site = b->request.site;
    const tn_record *plan = &b->trial.plans[b->trial.candidates];
    tn_functions *code = &b->code[b->trial.candidates];
    /* A template may tell the host to reserve a temporary, but a trial gives each a fixed size. */
    tn_begin_function(c);
    if (site->candidates.len) *code = site->build_candidate(c, site, plan->candidate ?: site->candidates.v[0]);
    else *code = site->build(c, site, plan->knobs);
    tn_end_function(c);
    if (!code->len) tn_fail(c, TN_UNSUPPORTED, "the device has no candidate called '%s'", plan->candidate ?: "");
}

static void skip(tn_kernel_trial *trial, tn_record plan, tn_verdict verdict) {
    plan.verdict = verdict;
    trial->skipped[trial->skipped_count++] = plan;
}

static void add_candidate(tn_ctx *c, builder *b, tn_record plan, bool is_known) {
    tn_kernel_trial *trial = &b->trial;
    trial->plans[trial->candidates] = plan;
    if (is_known) lower_candidate(c, b);
    else if (tn_try(c, lower_candidate, b, NULL) != TN_OK) {
        skip(trial, plan, TN_DIFFERS);
        return;
    }
    tn_functions code = b->code[trial->candidates];
    int64_t print = fingerprint(c, code);
    if (!is_known && tn_ints_find(b->fingerprints, print) >= 0) {
        skip(trial, plan, TN_NO_GAIN);
        return;
    }
    TN_PUSH(c, b->fingerprints, print);
    TN_EACH (kernel, code)
        TN_EACH (buffer, kernel->buffers)
            if (buffer->kind == TN_BUFFER_WEIGHT) b->weight_bytes += tn_buffer_bytes(buffer);
    trial->candidates++;
    trial->known += is_known;
}

static void choose_candidates(tn_ctx *c, builder *b) {
    enum { MAX_WEIGHT_BYTES = 64 << 20 };
    const tn_kernel_trial *trial = &b->trial;
    tn_record plan = {0};
    add_candidate(c, b, plan, true);
    if (b->request.best) add_candidate(c, b, *b->request.best, true);
    while (trial->candidates < TN_MAX_CANDIDATES && trial->skipped_count < TN_MAX_SKIPPED &&
           (trial->candidates == trial->known || b->weight_bytes < MAX_WEIGHT_BYTES) &&
           b->request.next(c, b->request.search, &plan))
        add_candidate(c, b, plan, false);
}

/* ---- Their inputs */

/* An int32 may hold two or four small integers for dot2 or dot4. They are kept small, so that their sums do not all
 * saturate. */
static tn_value random_value(const tn_buffer *buffer, uint64_t random) {
    tn_dtype type = buffer->dtype;
    if (tn_is_float(type)) return tn_convert(type, TN_F64, (tn_value){.f = (double)(random >> 40) / 0x1p23 - 1});
    if (buffer->is_bounded && (double)buffer->hi - (double)buffer->lo < 0x1p32)
        return (tn_value){.i = buffer->lo + (int64_t)((random >> 16) % (uint64_t)(buffer->hi - buffer->lo + 1))};
    uint64_t mask = type == TN_BOOL ? 1 : type == TN_I32 ? 0x007f007f : 0xff;
    return (tn_value){.i = tn_wrap(type, (int64_t)(random >> 24 & mask))};
}

/* The inputs become weights, so that they are sent to a server only once, with the code. */
static void make_constant(tn_ctx *c, tn_buffer *buffer) {
    int64_t count = buffer->count->value.i;
    void *data = tn_alloc(c, (size_t)count * (size_t)tn_dtypes[buffer->dtype].bytes);
    uint64_t random = (uint64_t)buffer->id;
    for (int64_t i = 0; i < count; i++) {
        random = tn_hash_mix(random, (uint64_t)i + 1);
        tn_set_value(buffer->dtype, data, i, random_value(buffer, random));
    }
    buffer->kind = TN_BUFFER_WEIGHT;
    buffer->data = data;
}

static void take_over_buffers(tn_ctx *c, tn_functions kernels) {
    TN_EACH (kernel, kernels)
        TN_EACH (buffer, kernel->buffers) {
            buffer->count = tn_index(c, tn_estimate_size(c, buffer->count));
            bool is_written = false;
            TN_EACH (writer, kernels) is_written |= tn_writes(writer, buffer);
            if (is_written) buffer->kind = TN_BUFFER_TEMPORARY;
            else if (buffer->kind != TN_BUFFER_WEIGHT) make_constant(c, buffer);
        }
}

/* Random data may overflow float16. No check that is left guards an address, as tn_can_run_alone has seen. */
static tn_expr *without_check(tn_ctx *c, tn_expr *e, void *state) {
    (void)c, (void)state;
    return e->op == TN_CHECK ? e->arg[0] : e;
}

/* ---- The program */

static void add_steps(tn_ctx *c, builder *b, tn_functions kernels, int owner) {
    TN_EACH (kernel, kernels) {
        TN_ASSERT(c, b->program.kernels.len < TN_MAX_TRIAL_STEPS);
        kernel->step = b->program.kernels.len;
        kernel->info = (tn_step_info){"", "candidate", .device = kernel->info.device};
        b->trial.owners[kernel->step] = owner;
        TN_PUSH(c, b->program.kernels, kernel);
    }
}

static void emit_calls(tn_ctx *c, tn_functions kernels) {
    TN_EACH (kernel, kernels) tn_emit(c, (tn_stmt){TN_STMT_CALL, .callee = kernel});
}

/* If `from` is NULL, the kernels fill `to` with zeros. */
static tn_functions add_copy(tn_ctx *c, builder *b, tn_buffer *from, tn_buffer *to) {
    tn_exprs shape = TN_EXPRS(c, to->count);
    tn_source source =
        from ? tn_row_major(c, from, shape) : (tn_source){tn_axis_vars(c, shape), tn_number(c, to->dtype, 0)};
    tn_stage stage = tn_copy_stage(c, shape, source, tn_row_major(c, to, shape));
    const tn_backend *backend = b->request.site->plain.build ? &b->request.site->plain : &tn_plain_backend;
    tn_functions kernels = backend->build(c, backend, &stage);
    add_steps(c, b, kernels, -1);
    return kernels;
}

/* A device's kernel that reads little but weights waits for memory in the model, where no other layer has left them in
 * the cache. Returns the kernels that push them out of it, if they are needed. */
static tn_functions add_eviction(tn_ctx *c, builder *b) {
    const tn_site *site = b->request.site;
    int64_t balance = 0;
    TN_EACH (kernel, b->code[0])
        TN_EACH (buffer, kernel->buffers)
            balance += (buffer->kind == TN_BUFFER_WEIGHT ? 1 : -1) * tn_estimate_size(c, buffer->count) *
                       tn_dtypes[buffer->dtype].bytes;
    if (!site->candidates.len || balance <= 0) return (tn_functions){0};
    return add_copy(c, b, NULL, tn_new_buffer(c, TN_BUFFER_TEMPORARY, TN_I32, tn_index(c, site->l2_bytes / 4)));
}

static void emit_sizes(tn_ctx *c, tn_functions kernels) {
    tn_exprs assigned = {0};
    TN_EACH (kernel, kernels)
        TN_EACH (symbol, kernel->symbols) {
            if (tn_exprs_find(assigned, symbol) >= 0) continue;
            TN_PUSH(c, assigned, symbol);
            tn_assign(c, symbol, tn_index(c, tn_estimate_size(c, symbol)));
        }
}

static void emit_checked_run(tn_ctx *c, builder *b, int candidate) {
    tn_buffer *result = b->request.site->stage.out.value->buffer;
    tn_buffer *output = tn_new_buffer(c, TN_BUFFER_OUTPUT, result->dtype, result->count);
    tn_node port = {.dtype = result->dtype, .shape = TN_EXPRS(c, result->count)};
    output->port = candidate;
    TN_PUSH(c, b->program.outputs, tn_copy(c, &port, sizeof port));
    TN_PUSH(c, b->program.output_names, tn_format(c, "%d", candidate));
    tn_emit(c, (tn_stmt){TN_STMT_OUTPUT, .buffer = output, .shape = port.shape});
    emit_calls(c, add_copy(c, b, NULL, result));
    emit_calls(c, b->code[candidate]);
    emit_calls(c, add_copy(c, b, result, output));
}

static int count_iterations(const builder *b) {
    const double wanted_ms = 200, min = 7, max = 101;
    return (int)fmin(fmax(b->request.ms > 0 ? wanted_ms / b->request.ms / b->trial.candidates : 0, min), max);
}

static void build_trial(tn_ctx *c, void *argument) {
    builder *b = argument;
    tn_kernel_trial *trial = &b->trial;
    tn_set_scenario(c, b->request.site->scenario);
    choose_candidates(c, b);
    if (trial->candidates == trial->known) return;
    for (int i = 0; i < trial->candidates; i++) add_steps(c, b, b->code[i], i);
    tn_functions timed = b->program.kernels;
    tn_functions eviction = add_eviction(c, b);
    trial->tolerance = tn_tolerance_of(b->request.site);
    TN_EACH (kernel, timed)
        if (kernel->has_checks) tn_rewrite_function(c, kernel, TN_HAS_CHECK, without_check, NULL);
    take_over_buffers(c, timed);
    trial->iterations = count_iterations(b);

    tn_begin_function(c);
    emit_sizes(c, timed);
    for (int i = 0; i < trial->candidates; i++) emit_checked_run(c, b, i);
    tn_for(c, "iteration", tn_index(c, trial->iterations));
    for (int i = 0; i < trial->candidates; i++) {
        emit_calls(c, eviction);
        emit_calls(c, b->code[i]);
    }
    tn_end(c);
    b->program.host = tn_end_function(c);

    tn_settings undumped = *b->request.settings, *settings = &undumped;
    undumped.dump_folder = NULL;
    tn_compiled compiled = {b->program, tn_plan_memory(c, b->program.host)};
    tn_verify_program(c, b->program.host);
    compiled.manifest = tn_make_manifest(c, &b->program, compiled.memory, &settings->target);
    tn_artifact artifact = tn_build_artifact(c, &compiled, settings);
    tn_write_artifact(c, &artifact, b->path);
}

static void unmap_builder(void *b) { munmap(b, sizeof(builder)); }
static int parent_lets_continue(void *b) { return !((builder *)b)->must_stop; }

tn_kernel_trial tn_build_trial(tn_ctx *c, tn_trial_request request, const char *path) {
    enum { POLL_MICROSECONDS = 2000 };
    builder *b = mmap(NULL, sizeof *b, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (b == MAP_FAILED) tn_fail(c, TN_NO_MEMORY, "out of memory");
    tn_defer(c, unmap_builder, b);
    *b = (builder){request, path,
                   .err = {TN_INTERNAL, "the process that builds candidates was killed; memory may be short"}};
    pid_t child = fork();
    if (child < 0) tn_fail(c, TN_NO_MEMORY, "cannot start a process to build candidates: %s", strerror(errno));
    if (child == 0) {
        /* The caller's own callback may need locks, such as Python's, that the child of a fork cannot take. */
        request.c->watch = &(tn_watcher){parent_lets_continue, b};
        b->err.status = tn_try(request.c, build_trial, b, &b->err);
        _exit(0);
    }
    while (waitpid(child, NULL, WNOHANG) == 0) {
        b->must_stop = tn_must_stop(c);
        usleep(POLL_MICROSECONDS);
    }
    if (b->err.status != TN_OK) tn_rethrow(c, &b->err);
    return b->trial;
}
