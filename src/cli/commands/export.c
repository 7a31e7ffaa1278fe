#include "cli/commands/commands.h"
#include "cli/model/open.h"
#include "cli/reports/reports.h"
#include "cli/terminal.h"

static void add_row(tn_ctx *c, cli_table *table, const char *name, int64_t bytes, int64_t limit, const char *remark) {
    const char *of = limit ? tn_format(c, "of %lld", (long long)limit) : "";
    cli_table_row(c, table, name, bytes < 0 ? "?" : tn_format(c, "%lld", (long long)bytes),
                  tn_format(c, "bytes %s", of), remark);
}

static void print_footprint(tn_ctx *c, tn_text *out, const char *folder, const tn_footprint *f) {
    const char *prefix = f->symbol_prefix;
    tn_print(c, out, "%s: %s.h, %s.c and %s_weights.c%s%s; %s for %s\n", tn_printable(c, folder), prefix, prefix,
             prefix, *f->board ? ", in a firmware project for " : "", f->board, tn_count_text(c, f->kernels, "kernel"),
             f->target);
    const char *how =
        *f->measured_with ? tn_format(c, "with %s -O2", f->measured_with) : "there is no C compiler to measure it";
    const char *code = f->code_bytes < 0 ? "without the code" : tn_format(c, "%lld of code", (long long)f->code_bytes);
    cli_table table = {"lrll"};
    add_row(c, &table, "flash", cli_flash_bytes(f), f->board_flash_bytes,
            tn_format(c, "%lld of weights, %s", (long long)f->weight_bytes, code));
    add_row(c, &table, "RAM", f->ram_bytes, f->board_ram_bytes, "inputs, outputs, activations and scratch");
    add_row(c, &table, "stack", f->stack_bytes, 0, how);
    cli_table_print(c, out, &table);
}

static void run_command(tn_ctx *c, const cli_options *options, tn_text *out) {
    const char *folder = options->output;
    if (!folder) tn_fail(c, CLI_WRONG_CALL, "`tenon export` needs a folder for the sources; add -o DIR");
    cli_model *m = cli_open_model(c, options, CLI_ALLOW_MISSING);
    const tn_footprint *f;
    CLI_CALL(c, m, tn_compiler_export, m->compiler, folder, options->target, options->board, &f);
    tn_warn_of_layers(c, &(tn_tool){m->tool_options, m->compiler});
    if (!options->json) {
        print_footprint(c, out, folder, f);
        return;
    }
    tn_json json = {c, out};
    tn_json_open(&json, NULL, '{');
    tn_json_string(&json, "folder", folder);
    tn_json_string(&json, "symbol_prefix", f->symbol_prefix);
    tn_json_string(&json, "target", f->target);
    tn_json_integer(&json, "kernels", f->kernels);
    cli_json_footprint(&json, f);
    tn_json_close(&json, '}');
}

const cli_command cli_export_command = {
    "export",
    CLI_EXPORT,
    run_command,
    "write a model as C with no dependencies, or as firmware for a board",
    "It prints the flash, RAM and stack that the model needs. The C is plain C99, unless a target such as\n"
    "\"c -mcpu=cortex-m4\" or a board is given.",
    "tenon export kws.tflite -o firmware --board nucleo-f746zg"};
