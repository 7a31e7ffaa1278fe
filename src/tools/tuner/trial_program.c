/* Builds a trial's program.
 *
 * This is done in a child process, because it changes the stage's buffers, and because each candidate packs its own
 * weights into an arena that cannot free them. Neither effect should outlast the trial. */
#include <errno.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "compiler/finish.h"
#include "compiler/manifest.h"
#include "ir/expr/walk.h"
#include "ir/verify.h"
#include "tools/tuner/tuner.h"

typedef struct {
    const tn_tuner *tuner;
    const tn_tunable *kernel;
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
    const tn_site *site = &b->kernel->site;
    b->code[b->trial.candidates] = site->build(c, site, b->trial.knobs[b->trial.candidates]);
}

static void add_candidate(tn_ctx *c, builder *b, tn_knobs knobs, bool is_known) {
    tn_kernel_trial *trial = &b->trial;
    trial->knobs[trial->candidates] = knobs;
    if (is_known) lower_candidate(c, b);
    else if (tn_try(c, lower_candidate, b, NULL) != TN_OK) {
        trial->skipped[trial->skipped_count++] = (tn_record){.knobs = knobs, .verdict = TN_DIFFERS};
        return;
    }
    tn_functions code = b->code[trial->candidates];
    int64_t print = fingerprint(c, code);
    if (!is_known && tn_ints_find(b->fingerprints, print) >= 0) {
        trial->skipped[trial->skipped_count++] = (tn_record){.knobs = knobs, .verdict = TN_NO_GAIN};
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
    add_candidate(c, b, (tn_knobs){0}, true);
    if (tn_best_record(b->kernel)) add_candidate(c, b, tn_best_record(b->kernel)->knobs, true);
    tn_knob_search search = {b->tuner, b->kernel};
    tn_knobs knobs;
    while (trial->candidates < TN_MAX_CANDIDATES && trial->skipped_count < TN_MAX_SKIPPED &&
           (trial->candidates == trial->known || b->weight_bytes < MAX_WEIGHT_BYTES) &&
           tn_next_candidate(c, &search, &knobs))
        add_candidate(c, b, knobs, false);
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
            bool is_written = false;
            TN_EACH (writer, kernels) is_written |= tn_writes(writer, buffer);
            if (is_written) buffer->kind = TN_BUFFER_TEMPORARY;
            else if (buffer->kind != TN_BUFFER_WEIGHT) make_constant(c, buffer);
        }
}

/* ---- The program */

static void add_steps(tn_ctx *c, builder *b, tn_functions kernels, int owner) {
    TN_EACH (kernel, kernels) {
        TN_ASSERT(c, b->program.kernels.len < TN_MAX_TRIAL_STEPS);
        kernel->step = b->program.kernels.len;
        kernel->info = (tn_step_info){"", "candidate"};
        b->trial.owners[kernel->step] = owner;
        TN_PUSH(c, b->program.kernels, kernel);
    }
}

static void emit_calls(tn_ctx *c, tn_functions kernels) {
    TN_EACH (kernel, kernels) tn_emit(c, (tn_stmt){TN_STMT_CALL, .callee = kernel});
}

/* If `from` is NULL, it fills `to` with zeros. */
static void emit_copy(tn_ctx *c, builder *b, tn_buffer *from, tn_buffer *to) {
    tn_exprs shape = TN_EXPRS(c, to->count);
    tn_source source =
        from ? tn_row_major(c, from, shape) : (tn_source){tn_axis_vars(c, shape), tn_number(c, to->dtype, 0)};
    tn_stage stage = tn_copy_stage(c, shape, source, tn_row_major(c, to, shape));
    tn_functions kernels = tn_plain_backend.build(c, &tn_plain_backend, &stage);
    add_steps(c, b, kernels, -1);
    emit_calls(c, kernels);
}

static void emit_checked_run(tn_ctx *c, builder *b, int candidate) {
    tn_buffer *result = b->kernel->site.stage.out.value->buffer;
    tn_buffer *output = tn_new_buffer(c, TN_BUFFER_OUTPUT, result->dtype, result->count);
    tn_node port = {.dtype = result->dtype, .shape = TN_EXPRS(c, result->count)};
    output->port = candidate;
    TN_PUSH(c, b->program.outputs, tn_copy(c, &port, sizeof port));
    TN_PUSH(c, b->program.output_names, tn_format(c, "%d", candidate));
    tn_emit(c, (tn_stmt){TN_STMT_OUTPUT, .buffer = output, .shape = port.shape});
    emit_copy(c, b, NULL, result);
    emit_calls(c, b->code[candidate]);
    emit_copy(c, b, result, output);
}

static int count_iterations(const builder *b) {
    const double wanted_ms = 200, min = 7, max = 101;
    return (int)fmin(fmax(wanted_ms * b->kernel->places / b->kernel->ms / b->trial.candidates, min), max);
}

static void build_trial(tn_ctx *c, void *argument) {
    builder *b = argument;
    tn_kernel_trial *trial = &b->trial;
    choose_candidates(c, b);
    if (trial->candidates == trial->known) return;
    for (int i = 0; i < trial->candidates; i++) add_steps(c, b, b->code[i], i);
    tn_functions timed = b->program.kernels;
    take_over_buffers(c, timed);
    trial->iterations = count_iterations(b);

    tn_begin_function(c);
    for (int i = 0; i < trial->candidates; i++) emit_checked_run(c, b, i);
    tn_for(c, "iteration", tn_index(c, trial->iterations));
    emit_calls(c, timed);
    tn_end(c);
    b->program.host = tn_end_function(c);

    const tn_settings *settings = &b->tuner->job.settings;
    tn_compiled compiled = {b->program, tn_plan_memory(c, b->program.host)};
    tn_verify_program(c, b->program.host);
    compiled.manifest = tn_make_manifest(c, &b->program, compiled.memory, &settings->target);
    tn_artifact artifact = tn_build_artifact(c, &compiled, settings);
    tn_write_artifact(c, &artifact, b->path);
}

static void unmap_builder(void *b) { munmap(b, sizeof(builder)); }
static int parent_lets_continue(void *b) { return !((builder *)b)->must_stop; }

tn_kernel_trial tn_build_trial(tn_ctx *c, const tn_tuner *t, const tn_tunable *k, const char *path) {
    enum { POLL_MICROSECONDS = 2000 };
    builder *b = mmap(NULL, sizeof *b, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (b == MAP_FAILED) tn_fail(c, TN_NO_MEMORY, "out of memory");
    tn_defer(c, unmap_builder, b);
    *b = (builder){t, k, path,
                   .err = {TN_INTERNAL, "the process that builds candidates was killed; memory may be short"}};
    pid_t child = fork();
    if (child < 0) tn_fail(c, TN_NO_MEMORY, "cannot start a process to build candidates: %s", strerror(errno));
    if (child == 0) {
        /* The caller's own callback may need locks, such as Python's, that the child of a fork cannot take. */
        t->c->watch = &(tn_watcher){parent_lets_continue, b};
        b->err.status = tn_try(t->c, build_trial, b, &b->err);
        _exit(0);
    }
    while (waitpid(child, NULL, WNOHANG) == 0) {
        b->must_stop = tn_must_stop(c);
        usleep(POLL_MICROSECONDS);
    }
    if (b->err.status != TN_OK) tn_rethrow(c, &b->err);
    return b->trial;
}
