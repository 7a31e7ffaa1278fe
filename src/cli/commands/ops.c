#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "cli/commands/commands.h"
#include "cli/terminal.h"
#include "support/json.h"
#include "tools/tool.h"

typedef struct {
    const char *name;
    tn_strings operators;
} format;

typedef struct {
    tn_ctx *c;
    TN_LIST(format) formats;
} catalogue;

static void add_operator(void *user, const char *format_name, const char *name) {
    catalogue *all = user;
    tn_ctx *c = all->c;
    if (!all->formats.len || strcmp(all->formats.v[all->formats.len - 1].name, format_name) != 0)
        TN_PUSH(c, all->formats, (format){tn_format(c, "%s", format_name)});
    TN_PUSH(c, all->formats.v[all->formats.len - 1].operators, tn_format(c, "%s", name));
}

static const char *lower_case(tn_ctx *c, const char *text) {
    char *lower = tn_format(c, "%s", text);
    for (char *at = lower; *at; at++) *at = (char)tolower((uint8_t)*at);
    return lower;
}

static format find_format(tn_ctx *c, const catalogue *all, const char *name) {
    tn_strings known = {0};
    TN_EACH (each, all->formats) {
        if (strcasecmp(each.name, name) == 0) return each;
        TN_PUSH(c, known, lower_case(c, each.name));
    }
    const char *hint = cli_suggestion(c, name, known);
    tn_fail(c, CLI_WRONG_CALL, "unknown format '%s'%s", tn_printable(c, name),
            *hint ? hint : tn_format(c, "; the formats are %s", tn_join(c, known, ", ")));
}

static void print_paragraph(tn_ctx *c, tn_text *out, format f) {
    enum { WIDTH = 80 };
    tn_print(c, out, "%s%s (%s):", out->len ? "\n" : "", f.name, tn_count_text(c, f.operators.len, "operator"));
    size_t column = WIDTH;
    TN_EACH (name, f.operators) {
        bool wraps = column + 1 + strlen(name) > WIDTH;
        tn_print(c, out, "%s%s", wraps ? "\n  " : " ", name);
        column = (wraps ? 2 : column + 1) + strlen(name);
    }
    tn_print(c, out, "\n");
}

static void json_formats(tn_json *json, const catalogue *all) {
    tn_json_open(json, NULL, '{');
    tn_json_open(json, "formats", '[');
    TN_EACH (each, all->formats) {
        tn_json_open(json, NULL, '{');
        tn_json_string(json, "name", each.name);
        tn_json_open(json, "operators", '[');
        TN_EACH (name, each.operators) tn_json_string(json, NULL, name);
        tn_json_close(json, ']');
        tn_json_close(json, '}');
    }
    tn_json_close(json, ']');
    tn_json_close(json, '}');
}

static void run_command(tn_ctx *c, const cli_options *options, tn_text *out) {
    catalogue all = {c};
    TN_CALL(c, tn_list_operators, add_operator, &all);
    if (options->operand) {
        all.formats.v[0] = find_format(c, &all, options->operand);
        all.formats.len = 1;
    }
    if (options->json) json_formats(&(tn_json){c, out}, &all);
    else if (options->operand) tn_print(c, out, "%s\n", tn_join(c, all.formats.v[0].operators, "\n"));
    else
        TN_EACH (each, all.formats) print_paragraph(c, out, each);
}

const cli_command cli_ops_command = {"ops",
                                     CLI_OPS,
                                     run_command,
                                     "list the operators that Tenon imports, for one format or for all",
                                     "`tenon inspect` tells which of a model's own operators are not among them.",
                                     "tenon ops onnx",
                                     "FORMAT"};
