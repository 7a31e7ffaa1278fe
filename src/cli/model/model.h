/* The MODEL of a command, whether it is a model file or an artifact, with the options applied and the inputs read. */
#ifndef TN_CLI_MODEL_MODEL_H
#define TN_CLI_MODEL_MODEL_H

#include "cli/arguments/options.h"
#include "cli/files/numpy.h"
#include "cli/files/picture.h"
#include "import/expected.h"
#include "tools/runner.h"

typedef struct {
    tn_tensor_info info; /* as declared, but with the shape that was pinned or given */
    bool inner;          /* the model does not declare it, so it is an inner tensor or a mistake */
    bool pinned, constant;
    bool is_from_set; /* its value is one of an .npz file's arrays, and the user did not name it */
    const char *file; /* The file that the value came from, or NULL if there is no value. */
    DLTensor value;
    cli_picture_size picture_size; /* as the model gets it; 0 by 0 if the file is not a picture */
} cli_input;

/* What becomes of an input that the model needs and that has no value. A command that runs nothing allows it. */
typedef enum { CLI_ALLOW_MISSING, CLI_REFUSE_MISSING, CLI_FILL_MISSING } cli_missing;

typedef struct {
    const cli_options *options;
    cli_missing missing;
    tn_compiler *compiler; /* Either this or the artifact is NULL. */
    tn_model *artifact;
    double load_ms;               /* How long the artifact took to load. */
    tn_tool_options tool_options; /* Where the model runs, and the inputs that have values. */
    TN_LIST(cli_input *) inputs;
    tn_port_names ports;
} cli_model;

/* Returns NULL if there is no input of that name. */
cli_input *cli_find_input(const cli_model *m, const char *name);
/* Such as "the model's inputs are 'a', 'b'". */
const char *cli_list_inputs(tn_ctx *c, const cli_model *m);
/* What to add to a message about a name that is not an input's: a suggestion, or the list of inputs. */
const char *cli_input_hint(tn_ctx *c, const cli_model *m, const char *name);

bool cli_error_names_input(tn_ctx *c, const tn_error *err, const cli_input *input);
/* Passes on a failure of the library's, with a suggestion if it is about a misspelt input. */
_Noreturn void cli_fail_with_hint(tn_ctx *c, const cli_model *m, const tn_error *err);
/* As TN_CALL, for a function that compiles the model. */
#define CLI_CALL(c, m, function, ...)                                                                                  \
    do {                                                                                                               \
        tn_error err_;                                                                                                 \
        if (function(__VA_ARGS__, &err_) != TN_OK) cli_fail_with_hint(c, m, &err_);                                    \
    } while (0)

#endif
