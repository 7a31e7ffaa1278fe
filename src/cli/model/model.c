#include "cli/model/model.h"

#include "cli/terminal.h"

cli_input *cli_find_input(const cli_model *m, const char *name) {
    TN_EACH (input, m->inputs)
        if (strcmp(input->info.name, name) == 0) return input;
    return NULL;
}

static tn_strings declared_names(tn_ctx *c, const cli_model *m) {
    tn_strings names = {0};
    TN_EACH (input, m->inputs)
        if (!input->inner) TN_PUSH(c, names, input->info.name);
    return names;
}

const char *cli_list_inputs(tn_ctx *c, const cli_model *m) {
    tn_strings names = declared_names(c, m);
    if (!names.len) return "the model has no inputs";
    return tn_format(c, "the model's %s '%s'", names.len == 1 ? "input is" : "inputs are",
                     tn_printable(c, tn_join(c, names, "', '")));
}

const char *cli_input_hint(tn_ctx *c, const cli_model *m, const char *name) {
    const char *suggestion = cli_suggestion(c, name, declared_names(c, m));
    return *suggestion ? suggestion : tn_format(c, "; %s", cli_list_inputs(c, m));
}

bool cli_error_names_input(tn_ctx *c, const tn_error *err, const cli_input *input) {
    return strstr(err->message, tn_format(c, "'%s'", input->info.name)) != NULL;
}

void cli_fail_with_hint(tn_ctx *c, const cli_model *m, const tn_error *err) {
    TN_EACH (input, m->inputs)
        if (err->status == TN_BAD_ARGUMENT && input->inner && cli_error_names_input(c, err, input))
            tn_fail(c, err->status, "%s%s", err->message, cli_input_hint(c, m, input->info.name));
    tn_rethrow(c, err);
}
