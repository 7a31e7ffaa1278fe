/* Runs a model in several types on one set of samples, beside the model as it is. */
#include <inttypes.h>
#include <math.h>

#include "cli/commands.h"
#include "cli/numbers.h"
#include "cli/samples.h"
#include "cli/session.h"
#include "cli/terminal.h"
#include "compiler/numbers/samples.h"
#include "runtime/model.h"
#include "support/file.h"
#include "targets/target.h"

typedef struct {
    const char *dtype;
    tn_model *model;
    tn_session *session;
    int64_t right, agreed;         /* samples whose best class is their label, and is the first contender's */
    double noise, signal, largest; /* sums of squares of the differences and the values, and the largest difference */
} contender;

typedef struct {
    TN_LIST(contender) all; /* the first is the model as it is */
    tn_batches batches;
    DLTensor labels; /* with no data if there are none */
} contest;

static tn_samples read_set(tn_ctx *c, const cli_model *m) {
    tn_samples samples = {0};
    TN_EACH (text, m->options->samples) {
        cli_arrays arrays = cli_read_samples(c, m, "-i", text);
        TN_EACH (array, arrays) {
            tn_sample_array set = {array.name, .shape = cli_shape(&array.tensor), .data = cli_data(&array.tensor)};
            if (!tn_dtype_from_dlpack(array.tensor.dtype, &set.dtype))
                tn_fail(c, TN_BAD_FILE, "%s holds a type that Tenon does not have", tn_quoted(c, text));
            TN_PUSH(c, samples, set);
        }
    }
    return samples;
}

static DLTensor read_labels(tn_ctx *c, const char *path) {
    tn_bytes file = tn_map_file(c, path);
    tn_push_context(c, "%s", tn_quoted(c, path));
    if (!cli_is_npy(file)) tn_fail(c, TN_BAD_FILE, "--labels takes a .npy file with each sample's class, as a number");
    DLTensor given = cli_read_npy(c, file), labels = cli_convert(c, &given, CLI_FLOAT64);
    tn_pop_context(c);
    return labels;
}

static void enter(tn_ctx *c, const cli_model *m, contest *game, const char *dtype) {
    /* A target with its own quantizer only has int8, and would quantize the float model too. */
    if (tn_has_own_quantizer(c, m->options->target))
        cli_set_option(c, m, "target", strcmp(dtype, "int8") ? "cpu" : m->options->target);
    cli_set_option(c, m, "dtype", dtype);
    /* How much a type loses to overflow is part of what is compared. */
    const char *max_error = m->options->max_error ? m->options->max_error : strcmp(dtype, "int8") ? "0" : "";
    cli_set_option(c, m, "max-error", max_error);
    tn_model *built = cli_build_model(c, m);
    if (strcmp(dtype, "int8") == 0) cli_warn_of_layers(c, m);
    TN_PUSH(c, game->all, (contender){dtype, built, cli_new_session(c, m, built)});
}

/* -1 if a score is NaN. */
static int64_t best_class(const DLTensor *scores, int64_t first, int64_t classes) {
    int64_t best = 0;
    for (int64_t i = 0; i < classes; i++) {
        if (isnan(cli_value(scores, first + i))) return -1;
        if (cli_value(scores, first + i) > cli_value(scores, first + best)) best = i;
    }
    return best;
}

static int64_t label_of(tn_ctx *c, const contest *game, int64_t sample, int64_t classes) {
    double label = cli_value(&game->labels, sample);
    if (!(label >= 0 && label < (double)classes && label == floor(label)))
        tn_fail(c, TN_BAD_ARGUMENT, "the label of sample %" PRId64 " is %g, but the model's classes are 0 to %" PRId64,
                sample, label, classes - 1);
    return (int64_t)label;
}

static void score(tn_ctx *c, const contest *game, contender *k, int run) {
    const DLTensor *got = tn_session_output(k->session, 0), *want = tn_session_output(game->all.v[0].session, 0);
    int64_t per_run = game->batches.per_run, classes = cli_length(want) / per_run, first = run * per_run;
    if (!cli_is_plain(want->dtype) || cli_length(got) != cli_length(want) || cli_length(want) % per_run)
        tn_fail(c, TN_BAD_ARGUMENT,
                "output '%s' does not have as many numbers for each sample in every type; choose one that does with "
                "--outputs",
                cli_printable(c, tn_model_output(k->model, 0)->name));
    for (int64_t row = 0; row < tn_imin(per_run, game->batches.count - first); row++) {
        int64_t best = best_class(got, row * classes, classes);
        k->agreed += best == best_class(want, row * classes, classes);
        k->right += game->labels.data && best == label_of(c, game, first + row, classes);
        for (int64_t at = row * classes; at < (row + 1) * classes; at++) {
            double exact = cli_value(want, at), difference = fabs(cli_value(got, at) - exact);
            if (!isfinite(exact)) continue;
            k->noise += difference * difference;
            k->signal += exact * exact;
            k->largest = isnan(difference) ? INFINITY : fmax(k->largest, difference);
        }
    }
}

static double error_of(contender k) { return k.noise == 0 ? 0 : sqrt(k.noise / k.signal); }
static double share(const contest *game, int64_t count) { return (double)count / (double)game->batches.count; }
/* The interpreter has no artifact, and so no size. */
static int64_t size_of(contender k) { return k.model->contents.code.data ? k.model->contents.weight_bytes : -1; }

static void print_contest(tn_ctx *c, tn_text *out, const contest *game) {
    cli_table table = {"lrrrrr"};
    cli_table_row(c, &table, "type", "accuracy", "agreement", "error", "largest", "weights");
    TN_EACH (k, game->all)
        cli_table_row(c, &table, k.dtype, game->labels.data ? tn_format(c, "%.1f%%", 100 * share(game, k.right)) : "-",
                      tn_format(c, "%.1f%%", 100 * share(game, k.agreed)), tn_format(c, "%.1e", error_of(k)),
                      tn_format(c, "%.1e", k.largest),
                      size_of(k) < 0 ? "-" : cli_amount_text(c, (double)size_of(k), "B"));
    cli_table_print(c, out, &table);
    tn_print(c, out, "\n%s, judged by '%s'\n", cli_count_text(c, game->batches.count, "sample"),
             cli_printable(c, tn_model_output(game->all.v[0].model, 0)->name));
}

static void json_contest(cli_json *json, const contest *game) {
    cli_json_open(json, NULL, '{');
    cli_json_integer(json, "samples", game->batches.count);
    cli_json_string(json, "output", tn_model_output(game->all.v[0].model, 0)->name);
    cli_json_open(json, "types", '[');
    TN_EACH (k, game->all) {
        cli_json_open(json, NULL, '{');
        cli_json_string(json, "dtype", k.dtype);
        cli_json_number(json, "accuracy", game->labels.data ? share(game, k.right) : NAN);
        cli_json_number(json, "agreement", share(game, k.agreed));
        cli_json_number(json, "error", error_of(k));
        cli_json_number(json, "largest_error", k.largest);
        cli_json_number(json, "weight_bytes", size_of(k) < 0 ? NAN : (double)size_of(k));
        cli_json_close(json, '}');
    }
    cli_json_close(json, ']');
    cli_json_close(json, '}');
}

static cli_options with_default_types(tn_ctx *c, cli_options options) {
    if (options.dtypes.len) return options;
    options.dtypes = tn_words(c, "float16 bfloat16 posit16 float8_e4m3fn float8_e5m2 posit8", " ");
    if (options.calibration.len) TN_PUSH(c, options.dtypes, "int8");
    return options;
}

void cli_compare(tn_ctx *c, const cli_options *given, tn_text *out) {
    cli_options options = with_default_types(c, *given);
    if (!options.samples.len) tn_fail(c, CLI_WRONG_CALL, "`tenon compare` needs samples to run on; add -i SAMPLES.npz");
    if (tn_has_word(options.dtypes, "int8") && !options.calibration.len)
        tn_fail(c, CLI_WRONG_CALL, "int8 needs samples to find each tensor's range; add --calibration SAMPLES.npz");
    cli_model *m = cli_open_model(c, &options, CLI_ALLOW_MISSING);
    if (!m->output_count) tn_fail(c, TN_BAD_ARGUMENT, "the model has no output to compare; choose one with --outputs");
    tn_samples samples = read_set(c, m);
    contest game = {.labels = options.labels ? read_labels(c, options.labels) : (DLTensor){0}};

    enter(c, m, &game, "float32");
    const tn_model *exact = game.all.v[0].model;
    game.batches = tn_deal_samples(c, samples, exact, tn_model_input_count(exact), "-i");
    if (options.labels && cli_length(&game.labels) != game.batches.count)
        tn_fail(c, TN_BAD_ARGUMENT, "there are %s, but %s; give one for each",
                cli_count_text(c, game.batches.count, "sample"), cli_count_text(c, cli_length(&game.labels), "label"));
    TN_EACH (dtype, options.dtypes)
        if (strcmp(dtype, "float32") != 0) enter(c, m, &game, dtype);
    for (int run = 0; run < game.batches.runs; run++) {
        for (contender *k = game.all.v; k < game.all.v + game.all.len; k++) {
            tn_run_batch(c, &game.batches, k->model, k->session, run);
            score(c, &game, k, run);
        }
        cli_show_progress("comparing", run + 1, game.batches.runs);
    }
    if (options.json) json_contest(&(cli_json){c, out}, &game);
    else print_contest(c, out, &game);
}
