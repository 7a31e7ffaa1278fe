#include "cli/model.h"

#include "cli/board.h"
#include "cli/inputs.h"
#include "cli/lists.h"
#include "cli/numbers.h"
#include "cli/session.h"
#include "cli/terminal.h"
#include "compiler/artifact.h"
#include "compiler/handle.h"
#include "runtime/format.h"
#include "runtime/model.h"
#include "runtime/os/platform.h"
#include "support/file.h"
#include "support/reads.h"

static void free_compiler(void *compiler) { tn_compiler_free(compiler); }

void cli_set_option(tn_ctx *c, const cli_model *m, const char *key, const char *value) {
    if (value) CLI_CALL(c, tn_compiler_set_option, m->compiler, key, value);
}

/* Without the magic's line ending, so that a copy that was mangled as text is still refused as an artifact. */
static bool is_artifact(tn_bytes file) {
    size_t length = strcspn(TN_ARTIFACT_MAGIC, "\r\n");
    return file.size > 0 && memcmp(file.data, TN_ARTIFACT_MAGIC, file.size < length ? file.size : length) == 0;
}

static void declare_input(tn_ctx *c, cli_model *m, const tn_tensor_info *info) {
    cli_input *input = TN_NEW(c, cli_input, 1);
    input->info = *info;
    TN_PUSH(c, m->inputs, input);
}

/* Its code is not loaded, so it may be for any machine, and none of it runs. */
static void describe_artifact(tn_ctx *c, cli_model *m) {
    static const tn_program no_program;
    tn_artifact artifact;
    CLI_CALL(c, tn_describe_artifact, c, m->options->operand, &artifact);
    CLI_CALL(c, tn_model_adopt, &artifact.manifest, &no_program, NULL, NULL, &m->artifact);
}

static void open_artifact(tn_ctx *c, cli_model *m) {
    const cli_options *options = m->options;
    tn_track_reads(c);
    tn_note_read(c, options->operand);
    if (options->compiler_flag)
        tn_fail(c, CLI_WRONG_CALL,
                "%s cannot be used here: %s is already compiled; use it with the model that the artifact was made from",
                options->compiler_flag, tn_quoted(c, options->operand));
    if (options->command & (CLI_COMPILE | CLI_EXPORT | CLI_VERIFY | CLI_TUNE | CLI_COMPARE))
        tn_fail(c, TN_BAD_ARGUMENT,
                "%s is already compiled, and this command needs the model file that it was made from; `tenon run`, "
                "`bench`, `profile` and `inspect` take an artifact",
                tn_quoted(c, options->operand));
    int64_t start_ns = tn_clock_ns();
    if (m->missing == CLI_ALLOW_MISSING || options->remote) describe_artifact(c, m);
    else CLI_CALL(c, tn_model_load, options->operand, &m->artifact);
    m->load_ms = (double)(tn_clock_ns() - start_ns) / 1e6;
    cli_keep_model(c, m->artifact);
    for (int i = 0; i < tn_model_input_count(m->artifact); i++) declare_input(c, m, tn_model_input(m->artifact, i));
    m->output_count = tn_model_output_count(m->artifact);
    TN_EACH (input, m->inputs) TN_PUSH(c, m->ports.inputs, input->info.name);
    for (int i = 0; i < m->output_count; i++) TN_PUSH(c, m->ports.returned, tn_model_output(m->artifact, i)->name);
    cli_read_inputs(c, m);
}

/* Commas separate the names, except within the name of one of the model's own outputs. */
static size_t first_name_length(const char *list, const tn_model_report *declared) {
    size_t longest = strcspn(list, ",");
    for (int i = 0; i < declared->output_count; i++) {
        const char *name = declared->outputs[i]->name;
        size_t length = strlen(name);
        if (length > longest && strncmp(list, name, length) == 0 && (!list[length] || list[length] == ','))
            longest = length;
    }
    return longest;
}

static bool is_declared_output(const tn_model_report *declared, const char *name) {
    for (int i = 0; i < declared->output_count; i++)
        if (strcmp(declared->outputs[i]->name, name) == 0) return true;
    return false;
}

static void choose_outputs(tn_ctx *c, cli_model *m, const tn_model_report *declared) {
    tn_strings names = {0};
    TN_EACH (list, m->options->outputs)
        for (const char *at = is_declared_output(declared, list) ? list : cli_list_contents(c, list); *at;
             at += *at == ',') {
            size_t length = first_name_length(at, declared);
            const char *name = tn_format(c, "%.*s", (int)length, at);
            if (!is_declared_output(declared, name)) name = cli_unquoted(c, name);
            if (!*name) tn_fail(c, CLI_WRONG_CALL, "--outputs has an empty name in '%s'", cli_printable(c, list));
            TN_PUSH(c, names, name);
            at += length;
        }
    CLI_CALL(c, tn_compiler_set_outputs, m->compiler, names.v, names.len);
    m->output_count = names.len ? names.len : declared->output_count;
    m->ports = tn_name_ports(c, m->compiler->file, declared, names);
}

static void pass_input(tn_ctx *c, tn_compiler *compiler, const cli_input *input) {
    const tn_tensor_info *info = &input->info;
    if (input->constant) CLI_CALL(c, tn_compiler_set_constant, compiler, info->name, &input->value);
    else if (input->file) CLI_CALL(c, tn_compiler_set_example, compiler, info->name, &input->value);
    else if (input->pinned) CLI_CALL(c, tn_compiler_set_shape, compiler, info->name, info->rank, info->shape);
}

static bool mentions(tn_ctx *c, const tn_error *err, const cli_input *input) {
    return strstr(err->message, tn_format(c, "'%s'", input->info.name)) != NULL;
}

static _Noreturn void fail_missing(tn_ctx *c, const tn_tensor_info *info, cli_missing missing) {
    const char *name = cli_printable(c, info->name), *type = cli_type_text(c, info);
    if (missing == CLI_REFUSE_MISSING)
        tn_fail(c, TN_BAD_ARGUMENT,
                "input '%s' (%s) has no value; give it with -i %s=FILE (.npy, .pb, a picture or a sound), or in -i "
                "FILE.npz",
                name, type, name);
    tn_text example = {0};
    for (int axis = 0; axis < info->rank; axis++)
        tn_print(c, &example, "%s%lld", axis ? "x" : "", info->shape[axis] < 0 ? 1LL : info->shape[axis]);
    tn_fail(c, TN_BAD_ARGUMENT,
            "input '%s' (%s) has no fixed size; pin it, as in --shape %s=%s, or give it a value with -i %s=FILE", name,
            type, name, info->rank < 0 ? "1x3x224x224" : tn_chars(&example), name);
}

static bool can_supply(const cli_model *m, const cli_input *input, const tn_tensor_info *info) {
    if (input && input->file) return true;
    return m->missing == CLI_FILL_MISSING && ((input && input->pinned) || !cli_has_open_shape(info));
}

/* An inner tensor in the same .npz as this declared input, or NULL. */
static const cli_input *inner_beside(const cli_model *m, const cli_input *declared) {
    if (!declared || declared->inner || !declared->is_from_set) return NULL;
    TN_EACH (input, m->inputs)
        if (input->inner && input->is_from_set && strcmp(input->file, declared->file) == 0) return input;
    return NULL;
}

/* The inner tensor may be where a part of the model starts, or only what that layer is expected to give. */
static void refuse_unused_input(tn_ctx *c, const cli_model *m, const cli_input *unused) {
    const cli_input *inner = inner_beside(m, unused);
    if (!inner) return;
    const char *name = cli_printable(c, unused->info.name), *inner_name = cli_printable(c, inner->info.name);
    tn_fail(c, TN_BAD_ARGUMENT,
            "%s holds both the input '%s' and the inner tensor '%s', which leaves that input unused; say which is "
            "meant, with -i %s=FILE for the whole model, or -i %s=FILE for the part after it",
            tn_quoted(c, unused->file), name, inner_name, name, inner_name);
}

/* Only the graph can tell whether an input is needed. An unoptimised build for the interpreter finds out quickly, and
 * spares the user a whole compilation before the message. */
static void check_for_missing(tn_ctx *c, const cli_model *m) {
    bool all_supplied = true;
    TN_EACH (input, m->inputs) all_supplied &= can_supply(m, input, &input->info) && !inner_beside(m, input);
    if (all_supplied) return;
    cli_set_option(c, m, "target", "interp");
    cli_set_option(c, m, "optimize", "0");
    tn_model *trial;
    tn_error err;
    if (tn_compiler_build(m->compiler, &trial, &err) != TN_OK) {
        /* If the compiler asks for an input's shape, what was left out is the whole input. */
        TN_EACH (input, m->inputs)
            if (input->info.rank < 0 && err.status == TN_BAD_ARGUMENT && mentions(c, &err, input))
                fail_missing(c, &input->info, m->missing);
        return; /* the real build reports it */
    }
    cli_keep_model(c, trial);
    for (int i = 0; i < tn_model_input_count(trial); i++) {
        const tn_tensor_info *info = tn_model_input(trial, i);
        const cli_input *input = cli_find_input(m, info->name);
        if (!tn_model_needs_input(trial, i)) refuse_unused_input(c, m, input);
        else if (!can_supply(m, input, info)) fail_missing(c, info, m->missing);
    }
}

DLTensor cli_input_value(tn_ctx *c, const cli_model *m, const tn_tensor_info *info) {
    const cli_input *input = cli_find_input(m, info->name);
    if (!can_supply(m, input, info)) fail_missing(c, info, m->missing);
    if (input && input->file) return input->value;
    const tn_tensor_info *sized = input && input->pinned ? &input->info : info;
    return cli_random_tensor(c, info->name, info->dtype, tn_ints_of(c, sized->shape, sized->rank));
}

static void pass_options(tn_ctx *c, const cli_model *m) {
    const cli_options *options = m->options;
    /* A server's report completes the target, and an export has its own. */
    if (!options->remote && options->command != CLI_EXPORT)
        cli_set_option(c, m, "target", options->target ? options->target : "cpu");
    cli_set_option(c, m, "optimize", options->optimize ? options->optimize : "1");
    cli_set_option(c, m, "target-host", options->target_host);
    cli_set_option(c, m, "symbol-prefix", options->symbol_prefix);
    cli_set_option(c, m, "dump-code", options->dump_code);
    cli_set_option(c, m, "tuning", options->tuning);
    cli_set_option(c, m, "fallback", options->no_fallback ? "0" : "1");
    cli_set_option(c, m, "cache", options->no_cache ? "0" : "1");
    cli_set_up_numbers(c, m);
}

static void open_model_file(tn_ctx *c, cli_model *m) {
    const cli_options *options = m->options;
    CLI_CALL(c, tn_compiler_open, options->operand, &m->compiler);
    tn_defer(c, free_compiler, m->compiler);
    c->reads = m->compiler->c->reads; /* so that what either of them reads is safe from both */
    cli_set_option(c, m, "params", options->params);
    const tn_model_report *declared;
    CLI_CALL(c, tn_compiler_describe, m->compiler, &declared);
    choose_outputs(c, m, declared);
    for (int i = 0; i < declared->input_count; i++) declare_input(c, m, declared->inputs[i]);
    cli_read_inputs(c, m);
    if (options->board || options->command == CLI_EXPORT) cli_pin_batches(c, m, declared->format);
    TN_EACH (input, m->inputs) pass_input(c, m->compiler, input);
    if (m->missing != CLI_ALLOW_MISSING) check_for_missing(c, m);
    pass_options(c, m);
}

cli_model *cli_open_model(tn_ctx *c, const cli_options *options, cli_missing missing) {
    cli_model *m = TN_NEW(c, cli_model, 1);
    *m = (cli_model){options, missing, .board = options->board};
    if (!tn_is_folder(options->operand) && is_artifact(tn_map_file(c, options->operand))) open_artifact(c, m);
    else open_model_file(c, m);
    if (options->secret_file) tn_note_read(c, options->secret_file);
    m->remote = cli_connect(c, options);
    return m;
}

void cli_fail_to_compile(tn_ctx *c, const cli_model *m, const tn_error *err) {
    TN_EACH (input, m->inputs)
        if (err->status == TN_BAD_ARGUMENT && input->inner && mentions(c, err, input))
            tn_fail(c, err->status, "%s%s", err->message, cli_input_hint(c, m, input->info.name));
    tn_rethrow(c, err);
}
