/* The MODEL of a command, whether it is a model file or an artifact, with the options applied and the inputs read. */
#ifndef TN_CLI_MODEL_H
#define TN_CLI_MODEL_H

#include <tenon/remote.h>

#include "cli/files/numpy.h"
#include "cli/files/picture.h"
#include "cli/options.h"
#include "import/expected.h"

/* Calls a function of the libraries with the tn_error as its last argument, and passes on its failure. */
#define CLI_CALL(c, function, ...)                                                                                     \
    do {                                                                                                               \
        tn_error err_;                                                                                                 \
        if (function(__VA_ARGS__, &err_) != TN_OK) tn_rethrow(c, &err_);                                               \
    } while (0)

typedef struct {
    tn_tensor_info info; /* as declared, but with the shape that was pinned or given */
    bool inner;          /* the model does not declare it, so it is an inner tensor or a mistake */
    bool pinned, constant;
    bool is_from_set; /* its value is one of an .npz file's arrays, and the user did not name it */
    const char *file; /* that the value came from; NULL if there is no value */
    DLTensor value;
    cli_picture_size picture_size; /* as the model gets it; 0 by 0 if the file is not a picture */
} cli_input;

/* What becomes of an input that the model needs and that has no value. A command that runs nothing allows it. */
typedef enum { CLI_ALLOW_MISSING, CLI_REFUSE_MISSING, CLI_FILL_MISSING } cli_missing;

typedef struct {
    const cli_options *options;
    cli_missing missing;
    tn_compiler *compiler; /* one of these two is NULL */
    tn_model *artifact;
    double load_ms;    /* that the artifact took */
    tn_remote *remote; /* where its sessions run, or NULL for here */
    const char *board; /* likewise */
    TN_LIST(cli_input *) inputs;
    tn_port_names ports;
    int output_count; /* without those that "keep-layers" adds */
} cli_model;

/* It lives as long as the context. Only a command that can use an artifact is given one. */
cli_model *cli_open_model(tn_ctx *c, const cli_options *options, cli_missing missing);
/* One of tn_compiler_set_option's. It does nothing for a value of NULL. */
void cli_set_option(tn_ctx *c, const cli_model *m, const char *key, const char *value);
/* For an input of the built model: the value that was given, or else a random one if the command allows that. */
DLTensor cli_input_value(tn_ctx *c, const cli_model *m, const tn_tensor_info *info);
/* Passes on a failure of the compiler's, with a suggestion if it is about a misspelt input. */
_Noreturn void cli_fail_to_compile(tn_ctx *c, const cli_model *m, const tn_error *err);

#endif
