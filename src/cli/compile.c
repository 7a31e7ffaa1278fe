#include "cli/commands.h"
#include "cli/destination.h"
#include "cli/numbers.h"
#include "cli/placement.h"
#include "cli/terminal.h"
#include "cli/tuning.h"
#include "compiler/archive.h"

static cli_steps steps_of(const tn_build_report *report) {
    return (cli_steps){(const tn_step_info **)report->steps, report->kernels};
}

static void json_report(cli_json *json, const cli_model *m, tn_archive archive, const tn_build_report *report) {
    cli_json_open(json, NULL, '{');
    cli_json_string(json, "artifact", m->options->output);
    if (archive.header) cli_json_string(json, "header", archive.header);
    if (archive.prefix) cli_json_string(json, "symbol_prefix", archive.prefix);
    cli_json_string(json, "target", report->target);
    cli_json_integer(json, "kernels", report->kernels);
    cli_json_integer(json, "arena_bytes", report->arena_bytes);
    cli_json_integer(json, "weight_bytes", report->weight_bytes);
    cli_json_placement(json, steps_of(report));
    cli_json_layers(json, m);
    cli_json_bool(json, "from_cache", report->from_cache);
    cli_json_close(json, '}');
}

void cli_compile(tn_ctx *c, const cli_options *options, tn_text *out) {
    const char *path = options->output;
    if (!path) tn_fail(c, CLI_WRONG_CALL, "`tenon compile` needs a place for the artifact; add -o OUT.tenon");
    bool is_archive = tn_names_archive(path);
    if (options->symbol_prefix && !is_archive)
        tn_fail(c, CLI_WRONG_CALL, "--symbol-prefix only applies to a static library; use -o OUT.a");
    cli_model *m = cli_open_model(c, options, CLI_ALLOW_MISSING);
    cli_check_destination(c, path);
    tn_archive archive = is_archive ? tn_plan_archive(c, path, options->symbol_prefix) : (tn_archive){0};

    const tn_build_report *report;
    tn_error err;
    if (tn_compiler_write(m->compiler, path, &report, &err) != TN_OK) cli_fail_to_compile(c, m, &err);
    cli_warn_of_fallbacks(c, steps_of(report));
    cli_warn_of_tuning(c, options, steps_of(report), report->target, options->threads);
    cli_warn_of_layers(c, m);
    if (options->json) {
        json_report(&(cli_json){c, out}, m, archive, report);
        return;
    }
    cli_print_layers(c, out, m);
    tn_print(c, out, "%s: %s for %s, with %s of weights and an arena of %s\n", cli_printable(c, path),
             cli_count_text(c, report->kernels, "kernel"), cli_printable(c, report->target),
             cli_amount_text(c, (double)report->weight_bytes, "B"),
             cli_amount_text(c, (double)report->arena_bytes, "B"));
    cli_print_placement(c, out, steps_of(report));
    if (is_archive) tn_print(c, out, "%s: declares %s_load\n", cli_printable(c, archive.header), archive.prefix);
}
