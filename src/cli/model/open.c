#include "cli/model/open.h"

#include "cli/arguments/lists.h"
#include "cli/model/callbacks.h"
#include "cli/model/entries.h"
#include "cli/model/samples.h"
#include "cli/terminal.h"
#include "compiler/handle.h"
#include "runtime/format.h"
#include "runtime/model.h"
#include "runtime/os/platform.h"
#include "support/file.h"
#include "support/reads.h"
#include "targets/target.h"

static void free_compiler(void *compiler) { tn_compiler_free(compiler); }

static void set_option(tn_ctx *c, const cli_model *m, const char *key, const char *value) {
    if (value) TN_CALL(c, tn_compiler_set_option, m->compiler, key, value);
}

/* The magic number's line ending is not compared, so that a copy which was mangled as text is still reported as a
 * damaged artifact. */
static bool is_artifact(tn_bytes file) {
    size_t length = strcspn(TN_ARTIFACT_MAGIC, "\r\n");
    return file.size > 0 && memcmp(file.data, TN_ARTIFACT_MAGIC, file.size < length ? file.size : length) == 0;
}

static void declare_input(tn_ctx *c, cli_model *m, const tn_tensor_info *info) {
    cli_input *input = TN_NEW(c, cli_input, 1);
    input->info = *info;
    TN_PUSH(c, m->inputs, input);
}

static void read_inputs(tn_ctx *c, cli_model *m) {
    const cli_options *options = m->options;
    bool has[CLI_MEDIUM_COUNT] = {0};
    cli_read_inputs(c, m, has);
    TN_EACH (text, options->calibration) has[cli_medium_of_samples(c, m, text)] = true;
    TN_EACH (text, options->samples) has[cli_medium_of_samples(c, m, text)] = true;
    if (options->picture_flag && !has[CLI_PICTURES])
        tn_fail(c, CLI_WRONG_CALL, "%s only applies to pictures, and no input is one; leave it out",
                options->picture_flag);
    if (options->sound_flag && !has[CLI_SOUNDS])
        tn_fail(c, CLI_WRONG_CALL, "%s only applies to WAV files, and no input is one; leave it out",
                options->sound_flag);
}

/* Its code is not loaded, so it may be for any machine, and none of it runs. */
static void describe_artifact(tn_ctx *c, cli_model *m) {
    TN_CALL(c, tn_model_read, m->options->operand, TN_READ_MANIFEST, &m->artifact);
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
    else TN_CALL(c, tn_model_load, options->operand, &m->artifact);
    m->load_ms = (double)(tn_clock_ns() - start_ns) / 1e6;
    m->artifact = cli_choose_entry(c, options, tn_keep_model(c, m->artifact));
    for (int i = 0; i < tn_model_input_count(m->artifact); i++) declare_input(c, m, tn_model_input(m->artifact, i));
    TN_EACH (input, m->inputs) TN_PUSH(c, m->ports.inputs, input->info.name);
    for (int i = 0; i < tn_model_output_count(m->artifact); i++)
        TN_PUSH(c, m->ports.returned, tn_model_output(m->artifact, i)->name);
    read_inputs(c, m);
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
            if (!*name) tn_fail(c, CLI_WRONG_CALL, "--outputs has an empty name in '%s'", tn_printable(c, list));
            TN_PUSH(c, names, name);
            at += length;
        }
    TN_CALL(c, tn_compiler_set_outputs, m->compiler, names.v, names.len);
    m->ports = tn_name_ports(c, m->compiler->file, declared, names);
}

static bool is_declared_input(const tn_model_report *declared, const char *name) {
    for (int i = 0; i < declared->input_count; i++)
        if (strcmp(declared->inputs[i]->name, name) == 0) return true;
    return false;
}

/* Either name may itself hold an equals sign, so the text is split where one of the model's inputs follows. */
static void choose_state(tn_ctx *c, const cli_model *m, const tn_model_report *declared) {
    TN_EACH (text, m->options->states) {
        const char *equals = strchr(text, '=');
        while (equals && strchr(equals + 1, '=') && !is_declared_input(declared, equals + 1))
            equals = strchr(equals + 1, '=');
        if (!equals || equals == text || !equals[1])
            tn_fail(c, CLI_WRONG_CALL, "--state takes OUTPUT=INPUT, such as present.0.key=past.0.key, not '%s'",
                    tn_printable(c, text));
        TN_CALL(c, tn_compiler_add_state, m->compiler, tn_format(c, "%.*s", (int)(equals - text), text), equals + 1);
    }
    set_option(c, m, "state-dtype", m->options->state_dtype);
}

static void add_operators(tn_ctx *c, const cli_model *m) {
    TN_EACH (text, m->options->operators) {
        const char *equals = strchr(text, '=');
        if (!equals || equals == text || !equals[1])
            tn_fail(c, CLI_WRONG_CALL, "--operator takes NAME=FILE, such as Mish=mish.te, not '%s'",
                    tn_printable(c, text));
        tn_bytes file = tn_map_file(c, equals + 1);
        TN_CALL(c, tn_compiler_add_operator, m->compiler, tn_format(c, "%.*s", (int)(equals - text), text),
                file.size ? (const void *)file.data : "", file.size);
    }
}

static void pass_input(tn_ctx *c, tn_compiler *compiler, const cli_input *input) {
    const tn_tensor_info *info = &input->info;
    if (input->constant) TN_CALL(c, tn_compiler_set_constant, compiler, info->name, &input->value);
    else if (input->file) TN_CALL(c, tn_compiler_set_example, compiler, info->name, &input->value);
    else if (input->pinned) TN_CALL(c, tn_compiler_set_shape, compiler, info->name, info->rank, info->shape);
}

static _Noreturn void fail_missing(tn_ctx *c, const tn_tensor_info *info, cli_missing missing) {
    if (missing == CLI_FILL_MISSING) tn_fail_open_shape(c, info);
    const char *name = tn_printable(c, info->name);
    tn_fail(
        c, TN_BAD_ARGUMENT,
        "input '%s' (%s) has no value; give it with -i %s=FILE (.npy, .pb, a picture or a sound), or in -i FILE.npz",
        name, tn_info_text(c, info), name);
}

static bool can_supply(const cli_model *m, const cli_input *input, const tn_tensor_info *info) {
    if (input && input->file) return true;
    return m->missing == CLI_FILL_MISSING && ((input && input->pinned) || !tn_has_open_shape(info));
}

/* Finds an inner tensor that came from the same .npz as this declared input. Returns NULL if there is none. */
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
    const char *name = tn_printable(c, unused->info.name), *inner_name = tn_printable(c, inner->info.name);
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
    set_option(c, m, "target", "interp");
    set_option(c, m, "optimize", "0");
    tn_model *trial;
    tn_error err;
    if (tn_compiler_build(m->compiler, &trial, &err) != TN_OK) {
        /* The compiler asks for the input's shape, but what the user left out is the whole input. */
        TN_EACH (input, m->inputs)
            if (input->info.rank < 0 && err.status == TN_BAD_ARGUMENT && cli_error_names_input(c, &err, input))
                fail_missing(c, &input->info, m->missing);
        return; /* the real build reports it */
    }
    tn_keep_model(c, trial);
    for (int i = 0; i < tn_model_input_count(trial); i++) {
        const tn_tensor_info *info = tn_model_input(trial, i);
        const cli_input *input = cli_find_input(m, info->name);
        if (!tn_model_needs_input(trial, i)) refuse_unused_input(c, m, input);
        else if (!can_supply(m, input, info)) fail_missing(c, info, m->missing);
    }
}

/* The library decides which batch sizes to pin. The command needs to know too, to tell which inputs it can fill. */
static void pin_batch(tn_ctx *c, const cli_model *m) {
    TN_CALL(c, tn_compiler_pin_batch, m->compiler);
    TN_EACH (pin, m->compiler->job.request.pins) {
        cli_input *input = cli_find_input(m, pin.name);
        if (!input->file) input->info.shape = pin.shape.v, input->pinned = true;
    }
}

static void check_number_options(tn_ctx *c, const cli_options *o) {
    bool has_quantizer = tn_has_own_quantizer(c, o->target);
    bool has_type = o->dtype || o->command == CLI_COMPARE;
    bool compares_all = o->command == CLI_COMPARE && !o->dtypes.len;
    bool quantizes =
        has_quantizer || compares_all || tn_has_word(o->dtypes, "int8") || (o->dtype && strcmp(o->dtype, "int8") == 0);
    if ((o->calibration.len || o->keep_float.len) && !has_type && !has_quantizer && !o->weights)
        tn_fail(c, CLI_WRONG_CALL, "%s only applies to a model that is converted; add --dtype int8%s",
                o->calibration.len ? "--calibration" : "--keep-float", o->calibration.len ? "" : ", or --weights");
    if (o->calibration.len && !quantizes) cli_tell("warning", "only int8 needs --calibration, so it is not used");
}

static void pass_number_options(tn_ctx *c, const cli_model *m) {
    const cli_options *o = m->options;
    check_number_options(c, o);
    set_option(c, m, "dtype", o->dtype);
    set_option(c, m, "weights", o->weights);
    set_option(c, m, "ranges", o->ranges);
    set_option(c, m, "max-error", o->max_error);
    set_option(c, m, "max-layer-error", o->max_layer_error);
    if (o->no_bias_correction) set_option(c, m, "bias-correction", "0");
    TN_EACH (pattern, o->keep_float) set_option(c, m, "keep-float", pattern);
    set_option(c, m, "measure-layers", o->command == CLI_COMPILE ? "1" : "0");
    tn_compiler_observe(m->compiler, m->tool_options.progress, NULL);
    TN_EACH (text, o->calibration) {
        tn_named_tensors arrays = cli_read_samples(c, m, "--calibration", text);
        TN_EACH (array, arrays) TN_CALL(c, tn_compiler_add_samples, m->compiler, array.name, &array.tensor);
    }
}

static void pass_options(tn_ctx *c, const cli_model *m) {
    const cli_options *options = m->options;
    /* A server's report completes the target, and an export has its own. */
    if (!options->remote && options->command != CLI_EXPORT)
        set_option(c, m, "target", options->target ? options->target : "cpu");
    set_option(c, m, "optimize", options->optimize ? options->optimize : "1");
    set_option(c, m, "target-host", options->target_host);
    set_option(c, m, "symbol-prefix", options->symbol_prefix);
    set_option(c, m, "dump-code", options->dump_code);
    set_option(c, m, "tuning", options->tuning);
    set_option(c, m, "fallback", options->no_fallback ? "0" : "1");
    set_option(c, m, "cache", options->no_cache ? "0" : "1");
    pass_number_options(c, m);
}

static void open_model_file(tn_ctx *c, cli_model *m) {
    const cli_options *options = m->options;
    TN_CALL(c, tn_compiler_open, cli_model_path(options, options->operand), &m->compiler);
    tn_defer(c, free_compiler, m->compiler);
    c->reads = m->compiler->c->reads; /* Neither may then overwrite a file that the other has read. */
    cli_set_up_entries(c, m);
    add_operators(c, m);
    set_option(c, m, "params", options->params);
    const tn_model_report *declared;
    TN_CALL(c, tn_compiler_describe, m->compiler, &declared);
    choose_outputs(c, m, declared);
    choose_state(c, m, declared);
    for (int i = 0; i < declared->input_count; i++) declare_input(c, m, declared->inputs[i]);
    read_inputs(c, m);
    TN_EACH (input, m->inputs) pass_input(c, m->compiler, input);
    cli_pass_typical_shapes(c, m);
    if (options->board || options->command == CLI_EXPORT) pin_batch(c, m);
    if (m->missing != CLI_ALLOW_MISSING) check_for_missing(c, m);
    pass_options(c, m);
}

static void set_inputs(cli_model *m, tn_named_tensors values) {
    m->tool_options.inputs = values.v;
    m->tool_options.input_count = values.len;
}

cli_model *cli_open_model(tn_ctx *c, const cli_options *options, cli_missing missing) {
    cli_model *m = TN_NEW(c, cli_model, 1);
    *m = (cli_model){options, missing};
    m->tool_options = (tn_tool_options){.threads = options->threads,
                                        .device = options->device < 0 ? NULL : &options->device,
                                        .seed = options->seed.is_given ? &options->seed.value : NULL,
                                        .remote_target = options->target,
                                        .board = options->board,
                                        .board_options = {options->serial, options->flash, options->timeout},
                                        .progress = cli_on_progress,
                                        .notify = cli_on_event,
                                        .user = m};
    const char *path = cli_model_path(options, options->operand);
    if (!tn_is_folder(path) && is_artifact(tn_map_file(c, path))) open_artifact(c, m);
    else open_model_file(c, m);
    tn_named_tensors values = {0};
    TN_EACH (input, m->inputs)
        if (input->file) TN_PUSH(c, values, (tn_named_tensor){input->info.name, input->value});
    set_inputs(m, values);
    if (options->secret_file) tn_note_read(c, options->secret_file);
    m->tool_options.remote = cli_connect(c, options);
    return m;
}

static tn_model *build_or_load(tn_ctx *c, cli_model *m) {
    if (m->artifact && m->tool_options.remote)
        return cli_choose_entry(c, m->options, tn_load_for_tool(c, &m->tool_options, m->options->operand));
    if (m->artifact) return m->artifact;
    tn_model *model;
    CLI_CALL(c, m, tn_compiler_build_with, m->compiler, &m->tool_options, &model);
    return tn_keep_model(c, model);
}

tn_model *cli_prepare_model(tn_ctx *c, cli_model *m) {
    tn_model *model = build_or_load(c, m);
    tn_named_tensors values = {0};
    for (int i = 0; i < tn_model_input_count(model); i++) {
        const tn_tensor_info *info = tn_model_input(model, i);
        const cli_input *input = cli_find_input(m, info->name);
        if (!tn_model_needs_input(model, i)) continue;
        if (!can_supply(m, input, info)) fail_missing(c, info, m->missing);
        if (input && input->file) TN_PUSH(c, values, (tn_named_tensor){info->name, input->value});
        else if (tn_has_open_shape(info)) {
            /* An artifact's sizes stay open, so --shape only sets the size of the random values. */
            tn_ints shape = tn_ints_of(c, input->info.shape, input->info.rank);
            TN_PUSH(c, values, (tn_named_tensor){info->name, tn_dl_random(c, info->name, info->dtype, shape)});
        }
    }
    set_inputs(m, values);
    return model;
}
