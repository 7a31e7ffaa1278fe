#include "cli/commands.h"
#include "cli/model.h"
#include "cli/terminal.h"

static void json_report(cli_json *json, const char *path, const tn_build_report *report) {
    cli_json_open(json, NULL, '{');
    cli_json_string(json, "artifact", path);
    cli_json_string(json, "target", report->target);
    cli_json_integer(json, "kernels", report->kernels);
    cli_json_integer(json, "arena_bytes", report->arena_bytes);
    cli_json_integer(json, "weight_bytes", report->weight_bytes);
    cli_json_open(json, "placement", '{');
    cli_json_integer(json, "cpu", report->kernels);
    cli_json_close(json, '}');
    cli_json_bool(json, "from_cache", report->from_cache);
    cli_json_close(json, '}');
}

void cli_compile(tn_ctx *c, const cli_options *options, tn_text *out) {
    const char *path = options->output;
    if (!path) tn_fail(c, CLI_WRONG_CALL, "`tenon compile` needs a place for the artifact; add -o OUT.tenon");
    const char *extension = strrchr(path, '.');
    if (extension && strcmp(extension, ".a") == 0)
        tn_fail(c, TN_UNSUPPORTED, "Tenon cannot write a static library; write an artifact with -o OUT.tenon");
    cli_model *m = cli_open_model(c, options, CLI_ALLOW_MISSING);
    if (m->artifact)
        tn_fail(c, TN_BAD_ARGUMENT, "%s is already compiled; `tenon run` runs it", tn_quoted(c, options->operand));
    cli_check_destination(c, m, path);

    const tn_build_report *report;
    tn_error err;
    if (tn_compiler_write(m->compiler, path, &report, &err) != TN_OK) cli_fail_to_compile(c, m, &err);
    if (options->json) json_report(&(cli_json){c, out}, path, report);
    else
        tn_print(c, out, "%s: %s for %s, with %s of weights and an arena of %s\n", cli_printable(c, path),
                 cli_count_text(c, report->kernels, "kernel"), cli_printable(c, report->target),
                 cli_amount_text(c, (double)report->weight_bytes, "B"),
                 cli_amount_text(c, (double)report->arena_bytes, "B"));
}
