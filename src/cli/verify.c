#include <inttypes.h>
#include <math.h>

#include "cli/commands.h"
#include "cli/session.h"
#include "cli/terminal.h"
#include "targets/target.h"

typedef struct {
    const char *name;
    double error;           /* the largest difference, as a share of the layer's largest magnitude */
    const char *difference; /* NULL if the layer agrees */
} verdict;

typedef TN_LIST(verdict) verdicts;

/* Sums that are added in another order round differently, so floats may differ by this share of the largest. */
static double tolerance(DLDataType type) {
    if (type.code == kDLBfloat) return 5e-2;
    return type.bits == 16 ? 1e-2 : 3e-4;
}

/* In a converted model, such a sum may then round to the next number of the type, and the layers after it follow. */
static double tolerance_of_conversion(const char *dtype) {
    static const struct {
        const char *dtype;
        double share;
    } known[] = {{"float32", 0},    {"posit32", 0},     {"float16", 1e-2},
                 {"posit16", 1e-2}, {"bfloat16", 5e-2}, {"int8", 5e-2}};
    for (int i = 0; i < TN_COUNT(known) && dtype; i++)
        if (strcmp(dtype, known[i].dtype) == 0) return known[i].share;
    return dtype ? 0.25 : 0; /* a step of float8_e5m2 */
}

static double largest_finite(const DLTensor *t) {
    double largest = 0;
    for (int64_t at = 0, length = cli_length(t); at < length; at++) {
        double value = cli_value(t, at);
        if (isfinite(value)) largest = fmax(largest, fabs(value));
    }
    return largest;
}

/* Infinite unless rounding could explain the difference. */
static double error_at(const DLTensor *got, const DLTensor *want, int64_t at, double scale) {
    size_t item = cli_item_size(got->dtype), offset = (size_t)at * item;
    if (memcmp(cli_data(got) + offset, cli_data(want) + offset, item) == 0) return 0;
    if (!cli_is_float(got->dtype)) return INFINITY;
    double a = cli_value(got, at), b = cli_value(want, at);
    if (a == b || (isnan(a) && isnan(b))) return 0;
    return isfinite(a) && isfinite(b) ? fabs(a - b) / scale : INFINITY;
}

static verdict compare(tn_ctx *c, const char *name, const DLTensor *got, const DLTensor *want, const char *dtype) {
    if (!cli_same_type(got->dtype, want->dtype) || !tn_ints_equal(cli_shape(got), cli_shape(want))) {
        tn_tensor_info got_info = cli_tensor_info(name, got), want_info = cli_tensor_info(name, want);
        return (verdict){name, INFINITY,
                         tn_format(c, "it is %s, but the interpreter gives %s", cli_type_text(c, &got_info),
                                   cli_type_text(c, &want_info))};
    }
    verdict result = {name};
    double scale = cli_is_float(got->dtype) ? largest_finite(want) : 0;
    double allowed = fmax(tolerance(got->dtype), tolerance_of_conversion(dtype));
    int64_t length = cli_length(got), worst = 0, wrong = 0;
    for (int64_t at = 0; at < length; at++) {
        double error = error_at(got, want, at, scale);
        wrong += error > allowed;
        if (error <= result.error) continue;
        result.error = error;
        worst = at;
    }
    if (wrong)
        result.difference = tn_format(
            c, "%" PRId64 " of %" PRId64 " values are off; the one at %s is %s, but the interpreter gives %s", wrong,
            length, cli_position_text(c, got, worst), cli_value_text(c, got, worst), cli_value_text(c, want, worst));
    return result;
}

static void ask_for_layers(tn_ctx *c, const cli_model *m, cli_arrays layers) {
    tn_strings names = {0};
    TN_EACH (layer, layers) TN_PUSH(c, names, layer.name);
    CLI_CALL(c, tn_compiler_set_outputs, m->compiler, names.v, names.len);
    cli_set_option(c, m, "tuning", "");
    cli_set_option(c, m, "keep-layers", "0");
    cli_set_option(c, m, "target", "interp");
}

/* The same tensors and perhaps more, computed with no pass, template or C compiler. */
static cli_arrays interpret(tn_ctx *c, const cli_model *m, const char *target, cli_arrays layers) {
    /* Other outputs could change how a target's own quantizer works. With no fusion, every layer is kept anyway. */
    if (m->options->calibration.len && tn_has_own_quantizer(c, target))
        cli_set_option(c, m, "target", tn_parse_target(c, target).reference);
    else ask_for_layers(c, m, layers);
    cli_set_option(c, m, "optimize", "0");
    if (m->options->dump_code) /* apart, so that it does not replace the target's */
        cli_set_option(c, m, "dump-code", tn_format(c, "%s/interp", m->options->dump_code));
    cli_options on_cpu = *m->options;
    cli_model here = *m;
    on_cpu.device = -1, here.options = &on_cpu, here.remote = NULL, here.board = NULL;
    tn_remote_disconnect(m->remote); /* the next client need not wait for the interpreter */
    return cli_run_once(c, cli_open_subject(c, &here, cli_build_model(c, &here)));
}

static const DLTensor *find_layer(tn_ctx *c, cli_arrays layers, const char *name) {
    int at = 0;
    while (at < layers.len && strcmp(layers.v[at].name, name) != 0) at++;
    TN_ASSERT(c, at < layers.len);
    return &layers.v[at].tensor;
}

static void print_verdicts(tn_ctx *c, tn_text *out, verdicts all, const char *target, bool agree) {
    cli_table table = {"rll"};
    cli_table_row(c, &table, "error", "", "layer");
    TN_EACH (v, all) cli_table_row(c, &table, tn_format(c, "%.1e", v.error), v.difference ? "differs" : "ok", v.name);
    cli_table_print(c, out, &table);
    if (agree)
        tn_print(c, out, "\n%s agrees with the interpreter on %s\n", cli_printable(c, target),
                 cli_count_text(c, all.len, "layer"));
}

static void json_verdicts(cli_json *json, verdicts all, const char *target, const char *first_difference) {
    cli_json_open(json, NULL, '{');
    cli_json_string(json, "target", target);
    cli_json_string(json, "first_difference", first_difference);
    cli_json_open(json, "layers", '[');
    TN_EACH (v, all) {
        cli_json_open(json, NULL, '{');
        cli_json_string(json, "name", v.name);
        cli_json_number(json, "error", v.error);
        cli_json_bool(json, "agrees", !v.difference);
        cli_json_close(json, '}');
    }
    cli_json_close(json, ']');
    cli_json_close(json, '}');
}

void cli_verify(tn_ctx *c, const cli_options *options, tn_text *out) {
    cli_model *m = cli_open_model(c, options, CLI_FILL_MISSING);
    cli_set_option(c, m, "keep-layers", "1");
    cli_subject subject = cli_start_subject(c, m);
    const char *target = tn_model_target(subject.built);
    cli_arrays got = cli_run_once(c, subject), want = interpret(c, m, target, got);

    /* The model's own outputs are listed first, but they follow from the other layers, so they are judged last. */
    verdicts all = {0};
    verdict first = {0};
    for (int i = 0; i < got.len; i++) {
        const cli_array *layer = &got.v[(m->output_count + i) % got.len];
        TN_PUSH(c, all, compare(c, layer->name, &layer->tensor, find_layer(c, want, layer->name), options->dtype));
        if (!first.name && all.v[i].difference) first = all.v[i];
    }
    if (options->json) json_verdicts(&(cli_json){c, out}, all, target, first.name);
    else print_verdicts(c, out, all, target, !first.name);
    if (first.name)
        tn_fail(c, TN_RUN_FAILED, "the first layer that differs is '%s': %s", cli_printable(c, first.name),
                first.difference);
}
