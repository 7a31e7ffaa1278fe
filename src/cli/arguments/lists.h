/* Lists in options, as people type them or paste them from Python: a,b or [a, b] or ('a', 'b'). */
#ifndef TN_CLI_ARGUMENTS_LISTS_H
#define TN_CLI_ARGUMENTS_LISTS_H

#include "support/text.h"

/* Without the spaces, and any one pair of quotes, around it. */
const char *cli_unquoted(tn_ctx *c, const char *text);
/* What is inside the brackets, without a comma at its end. A list that is not in brackets is left as it is. */
const char *cli_list_contents(tn_ctx *c, const char *text);
/* Whether a bracket is left open, as when the shell has split a list at its spaces. */
bool cli_is_open_list(const char *text);
/* The items of a list of numbers, which any one of `separators`, or spaces alone, keep apart. An item may be empty. */
tn_strings cli_number_items(tn_ctx *c, const char *text, const char *separators);

#endif
