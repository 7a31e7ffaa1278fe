/* Matches --shape, --const and -i to a model's inputs, and reads their files. */
#ifndef TN_CLI_INPUTS_H
#define TN_CLI_INPUTS_H

#include "cli/model.h"

/* Completes m->inputs, which holds the declared ones. Values are converted to the types that the model takes. */
void cli_read_inputs(tn_ctx *c, cli_model *m);

/* NULL if there is none of that name. */
cli_input *cli_find_input(const cli_model *m, const char *name);
/* What to add to a message about a name that is not an input's: a suggestion, or the list of inputs. */
const char *cli_input_hint(tn_ctx *c, const cli_model *m, const char *name);
bool cli_has_open_shape(const tn_tensor_info *info);

#endif
