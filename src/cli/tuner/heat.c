/* Builds the program in which a kernel's candidates race.
 *
 * That is done in a child process. It takes over the stage's buffers, and each candidate packs weights of its own into
 * an arena that cannot give them back; none of which should outlast the trial. */
#include <errno.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/tuner/tuner.h"
#include "compiler/finish.h"
#include "compiler/manifest.h"
#include "ir/expr/walk.h"
#include "ir/verify.h"

typedef struct {
    const cli_tuner *tuner;
    const cli_kernel *kernel;
    const char *path;
    cli_heat heat;
    tn_error err;
    tn_functions code[CLI_MAX_RUNNERS]; /* of each runner, and of the one that is being made */
    tn_ints fingerprints;
    int64_t weight_bytes;
    tn_host_program program;
} builder;

/* ---- The runners */

/* Equal for kernels that differ only in which variables and buffers they have. */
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

static void make_runner(tn_ctx *c, void *argument) {
    builder *b = argument;
    const tn_site *site = &b->kernel->site;
    b->code[b->heat.runners] = site->build(c, site, b->heat.knobs[b->heat.runners]);
}

static void enter_runner(tn_ctx *c, builder *b, tn_knobs knobs, bool is_known) {
    cli_heat *heat = &b->heat;
    heat->knobs[heat->runners] = knobs;
    if (is_known) make_runner(c, b);
    else if (tn_try(c, make_runner, b, NULL) != TN_OK) {
        heat->scratches[heat->scratched++] = (tn_record){.knobs = knobs, .verdict = TN_DIFFERS};
        return;
    }
    tn_functions code = b->code[heat->runners];
    int64_t print = fingerprint(c, code);
    if (!is_known && tn_ints_find(b->fingerprints, print) >= 0) {
        heat->scratches[heat->scratched++] = (tn_record){.knobs = knobs, .verdict = TN_NO_GAIN};
        return;
    }
    TN_PUSH(c, b->fingerprints, print);
    TN_EACH (kernel, code)
        TN_EACH (buffer, kernel->buffers)
            if (buffer->kind == TN_BUFFER_WEIGHT) b->weight_bytes += tn_buffer_bytes(buffer);
    heat->runners++;
    heat->known += is_known;
}

static void choose_runners(tn_ctx *c, builder *b) {
    enum { MAX_WEIGHT_BYTES = 64 << 20 };
    const cli_heat *heat = &b->heat;
    enter_runner(c, b, (tn_knobs){0}, true);
    if (cli_leader(b->kernel)) enter_runner(c, b, cli_leader(b->kernel)->knobs, true);
    cli_search search = {b->tuner, b->kernel};
    tn_knobs knobs;
    while (heat->runners < CLI_MAX_RUNNERS && heat->scratched < CLI_MAX_SCRATCHED &&
           (heat->runners == heat->known || b->weight_bytes < MAX_WEIGHT_BYTES) &&
           cli_next_candidate(c, &search, &knobs))
        enter_runner(c, b, knobs, false);
}

/* ---- What they read */

/* An int32 may be a pair or a quad of small integers, whose sums must not all saturate. */
static tn_value random_value(const tn_buffer *buffer, uint64_t dice) {
    tn_dtype type = buffer->dtype;
    if (tn_is_float(type)) return tn_convert(type, TN_F64, (tn_value){.f = (double)(dice >> 40) / 0x1p23 - 1});
    if (buffer->is_bounded && (double)buffer->hi - (double)buffer->lo < 0x1p32)
        return (tn_value){.i = buffer->lo + (int64_t)((dice >> 16) % (uint64_t)(buffer->hi - buffer->lo + 1))};
    uint64_t mask = type == TN_BOOL ? 1 : type == TN_I32 ? 0x007f007f : 0xff;
    return (tn_value){.i = tn_wrap(type, (int64_t)(dice >> 24 & mask))};
}

/* As weights, the inputs travel to a server once, with the code. */
static void make_constant(tn_ctx *c, tn_buffer *buffer) {
    int64_t count = buffer->count->value.i;
    void *data = tn_alloc(c, (size_t)count * (size_t)tn_dtypes[buffer->dtype].bytes);
    uint64_t dice = (uint64_t)buffer->id;
    for (int64_t i = 0; i < count; i++) {
        dice = tn_hash_mix(dice, (uint64_t)i + 1);
        tn_set_value(buffer->dtype, data, i, random_value(buffer, dice));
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
        TN_ASSERT(c, b->program.kernels.len < CLI_MAX_HEAT_STEPS);
        kernel->step = b->program.kernels.len;
        kernel->info = (tn_step_info){"", "candidate"};
        b->heat.owners[kernel->step] = owner;
        TN_PUSH(c, b->program.kernels, kernel);
    }
}

static void emit_calls(tn_ctx *c, tn_functions kernels) {
    TN_EACH (kernel, kernels) tn_emit(c, (tn_stmt){TN_STMT_CALL, .callee = kernel});
}

/* From zeros, if there is no buffer to copy. */
static void emit_copy(tn_ctx *c, builder *b, tn_buffer *from, tn_buffer *to) {
    tn_exprs shape = TN_EXPRS(c, to->count);
    tn_source source =
        from ? tn_row_major(c, from, shape) : (tn_source){tn_axis_vars(c, shape), tn_number(c, to->dtype, 0)};
    tn_stage stage = tn_copy_stage(c, shape, source, tn_row_major(c, to, shape));
    tn_functions kernels = tn_plain_backend.build(c, &tn_plain_backend, &stage);
    add_steps(c, b, kernels, -1);
    emit_calls(c, kernels);
}

static void emit_checked_run(tn_ctx *c, builder *b, int runner) {
    tn_buffer *result = b->kernel->site.stage.out.value->buffer;
    tn_buffer *output = tn_new_buffer(c, TN_BUFFER_OUTPUT, result->dtype, result->count);
    tn_node port = {.dtype = result->dtype, .shape = TN_EXPRS(c, result->count)};
    output->port = runner;
    TN_PUSH(c, b->program.outputs, tn_copy(c, &port, sizeof port));
    TN_PUSH(c, b->program.output_names, tn_format(c, "%d", runner));
    tn_emit(c, (tn_stmt){TN_STMT_OUTPUT, .buffer = output, .shape = port.shape});
    emit_copy(c, b, NULL, result);
    emit_calls(c, b->code[runner]);
    emit_copy(c, b, result, output);
}

static int count_laps(const builder *b) {
    const double wanted_ms = 200, fewest = 7, max = 101;
    return (int)fmin(fmax(wanted_ms * b->kernel->places / b->kernel->ms / b->heat.runners, fewest), max);
}

static void build_heat(tn_ctx *c, void *argument) {
    builder *b = argument;
    cli_heat *heat = &b->heat;
    choose_runners(c, b);
    if (heat->runners == heat->known) return;
    for (int i = 0; i < heat->runners; i++) add_steps(c, b, b->code[i], i);
    tn_functions racing = b->program.kernels;
    take_over_buffers(c, racing);
    heat->laps = count_laps(b);

    tn_begin_function(c);
    for (int i = 0; i < heat->runners; i++) emit_checked_run(c, b, i);
    tn_for(c, "lap", tn_index(c, heat->laps));
    emit_calls(c, racing);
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

cli_heat cli_build_heat(tn_ctx *c, const cli_tuner *t, const cli_kernel *k, const char *path) {
    builder *b = mmap(NULL, sizeof *b, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (b == MAP_FAILED) tn_fail(c, TN_NO_MEMORY, "out of memory");
    tn_defer(c, unmap_builder, b);
    *b = (builder){t, k, path,
                   .err = {TN_INTERNAL, "the process that builds candidates was killed; memory may be short"}};
    pid_t child = fork();
    if (child < 0) tn_fail(c, TN_NO_MEMORY, "cannot start a process to build candidates: %s", strerror(errno));
    if (child == 0) {
        b->err.status = tn_try(t->c, build_heat, b, &b->err);
        _exit(0);
    }
    while (waitpid(child, NULL, 0) < 0 && errno == EINTR) continue;
    if (b->err.status != TN_OK) tn_rethrow(c, &b->err);
    return b->heat;
}
