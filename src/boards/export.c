/* tenon/micro.h: from a compiler's job to sources in a folder, or to a model on a board. */
#include "boards/export.h"

#include <string.h>

#include "boards/proxy.h"
#include "compiler/archive.h"
#include "compiler/job.h"
#include "runtime/error.h"
#include "support/digest.h"
#include "support/file.h"
#include "targets/common/steps.h"
#include "targets/micro/target.h"

/* A model with one of these names would get a header that hides the C library's, once its folder is on the include
 * path. */
static const char standard_headers[] =
    "assert complex ctype errno fenv float inttypes limits locale math setjmp signal "
    "stdarg stdbool stddef stdint stdio stdlib string time features strings";

static const char *default_prefix(tn_ctx *c, const char *path) {
    const char *name = tn_path_name(path), *dot = strrchr(name, '.');
    const char *prefix = tn_prefix_from_name(c, dot ? tn_format(c, "%.*s", (int)(dot - name), name) : name);
    return tn_has_word(tn_words(c, standard_headers, " "), prefix) ? tn_format(c, "model_%s", prefix) : prefix;
}

/* The hash does not depend on the symbol prefix, so a host recognizes firmware that was exported under any name. */
static const char *hash_of(tn_ctx *c, const tn_standalone *code) {
    tn_digest digest = tn_digest_start();
    tn_digest_add_string(&digest, code->header);
    tn_digest_add_string(&digest, code->source);
    TN_EACH (b, code->weights) tn_digest_add_field(&digest, b->data, (size_t)tn_buffer_bytes(b));
    return tn_format(c, "%.*s", TN_BOARD_HASH_LENGTH, tn_digest_hex(c, &digest));
}

/* Refuses what is plainly too large for the board. The code and the stack are not yet measured. */
static tn_exported *compile(tn_ctx *c, tn_job job, const char *target, const tn_board *board) {
    if (board && target)
        tn_fail(c, TN_BAD_ARGUMENT, "the board decides the target, which for %s is a %s; leave out --target",
                board->name, board->cpu);
    job.settings.target = tn_parse_exported_target(c, board    ? tn_format(c, "c -mcpu=%s", board->cpu)
                                                      : target ? target
                                                               : "c");
    job.settings.numbers.measures = false, job.settings.records = NULL;
    tn_compiled compiled = tn_compile_job(c, job);
    tn_exported *e = TN_NEW(c, tn_exported, 1);
    *e = (tn_exported){board, job.settings.target.cpu, compiled.program, tn_exported_arena(&compiled),
                       compiled.manifest};
    tn_manifest *manifest = &e->manifest;
    manifest->arena_bytes = tn_imax(e->arena.bytes, TN_ARENA_ALIGNMENT);
    e->code = tn_print_standalone(c, e->program.host, manifest, e->cpu);
    e->footprint = (tn_footprint){.target = manifest->target,
                                  .board = board ? board->name : "",
                                  .symbol_prefix = job.symbol_prefix ? tn_format(c, "%s", job.symbol_prefix)
                                                                     : default_prefix(c, job.path),
                                  .hash = hash_of(c, &e->code),
                                  .measured_with = "",
                                  .kernels = manifest->step_count,
                                  .weight_bytes = e->code.weight_bytes,
                                  .code_bytes = -1,
                                  .ram_bytes = manifest->arena_bytes,
                                  .stack_bytes = -1,
                                  .board_flash_bytes = board ? board->flash_bytes : 0,
                                  .board_ram_bytes = board ? board->ram_bytes : 0};
    tn_check_fit(c, e);
    tn_project files = tn_kernel_files(c, e);
    TN_EACH (file, files) tn_dump(c, &job.settings, file.name, file.text);
    return e;
}

typedef struct {
    const char *folder, *target, *board;
    const tn_footprint *footprint;
} request;

static void keep_footprint(tn_ctx *c, void *argument) {
    request *r = argument;
    tn_footprint *kept = tn_copy(c, r->footprint, sizeof *kept);
    const char **texts[] = {&kept->target, &kept->symbol_prefix, &kept->hash, &kept->measured_with};
    for (int i = 0; i < TN_COUNT(texts); i++) *texts[i] = tn_format(c, "%s", *texts[i]);
    r->footprint = kept;
}

static void export_model(tn_ctx *c, tn_job_call *call) {
    request *r = call->argument;
    if (tn_real_path(c, r->folder) && !tn_is_folder(r->folder))
        tn_fail(c, TN_BAD_FILE, "cannot export to %s: it is a file; name a folder", tn_quoted(c, r->folder));
    tn_exported *e = compile(c, call->job, r->target, r->board ? tn_find_board(c, r->board) : NULL);
    tn_measure_export(c, e);
    r->footprint = &e->footprint;
    tn_error err;
    if (tn_try(call->keeper, keep_footprint, r, &err) != TN_OK) tn_rethrow(c, &err);
    tn_write_project(c, tn_project_files(c, e), r->folder);
}

tn_status tn_compiler_export(tn_compiler *compiler, const char *folder, const char *target, const char *board,
                             const tn_footprint **footprint, tn_error *err) {
    if (footprint) *footprint = NULL;
    if (!folder || !*folder) return TN_ERROR(err, TN_BAD_ARGUMENT, "tn_compiler_export was given no folder");
    request r = {folder, target, board};
    TN_TRY(tn_call_with_job(compiler, export_model, &r, err));
    if (footprint) *footprint = r.footprint;
    return TN_OK;
}

typedef struct {
    const char *board;
    tn_board_options options;
    tn_model **model;
} board_request;

static void build_on_board(tn_ctx *c, tn_job_call *call) {
    const board_request *r = call->argument;
    const tn_board *board = tn_find_board(c, r->board);
    const char *port = r->options.serial;
    if (board->zephyr_name && !port)
        tn_fail(c, TN_BAD_ARGUMENT,
                "%s is a real board, so name its port, as in --serial /dev/ttyACM0, and add --flash to put the "
                "firmware on it",
                board->name);
    if (!board->zephyr_name && r->options.flash)
        tn_fail(c, TN_BAD_ARGUMENT, "%s is emulated, so there is nothing to flash; leave out --flash", board->name);
    tn_exported *e = compile(c, call->job, NULL, board);
    if (r->options.flash) tn_flash_with_west(c, e);
    tn_image image = port ? (tn_image){NULL, -1, -1} : tn_build_image(c, e, call->job.uses_cache);
    tn_line *line = port ? tn_open_serial_line(c, port) : tn_start_emulator(c, board, image.path);
    *r->model = tn_model_on_board(c, e, line, image, r->options.timeout_seconds);
    call->keeps_context = true;
}

tn_status tn_board_build(tn_compiler *compiler, const char *board, const tn_board_options *options, tn_model **model,
                         tn_error *err) {
    if (!board || !model) return TN_ERROR(err, TN_BAD_ARGUMENT, "tn_board_build was given NULL");
    *model = NULL;
    return tn_call_with_job(compiler, build_on_board,
                            &(board_request){board, options ? *options : (tn_board_options){0}, model}, err);
}
