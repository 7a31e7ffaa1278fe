/* --dtype, --calibration and the options that go with them, and the report on a quantized model's layers. */
#ifndef TN_CLI_NUMBERS_H
#define TN_CLI_NUMBERS_H

#include "cli/model.h"

/* Whether the target is the one that quantizes with no --dtype. */
/* Passes them to the compiler. Only `compile` has the layers' errors measured. */
void cli_set_up_numbers(tn_ctx *c, const cli_model *m);

/* Of the model that was compiled last. They add nothing if it was not quantized. */
void cli_print_layers(tn_ctx *c, tn_text *out, const cli_model *m);
void cli_warn_of_layers(tn_ctx *c, const cli_model *m);
void cli_json_layers(cli_json *json, const cli_model *m);

#endif
