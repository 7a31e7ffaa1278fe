/* Lists in options, as people type them or paste them from Python: a,b or [a, b] or ('a', 'b'). */
#ifndef TN_CLI_ARGUMENTS_LISTS_H
#define TN_CLI_ARGUMENTS_LISTS_H

#include "support/text.h"

/* Strips the spaces around the text, and one pair of quotes if it has them. */
const char *cli_unquoted(tn_ctx *c, const char *text);
/* Returns what is inside the brackets, without a trailing comma. A list that is not in brackets is returned as it
 * is. */
const char *cli_list_contents(tn_ctx *c, const char *text);
/* Whether a bracket is left open, as when the shell has split a list at its spaces. */
bool cli_is_open_list(const char *text);
/* Splits a list of numbers at any one of `separators`, or at spaces alone. An item may be empty. */
tn_strings cli_number_items(tn_ctx *c, const char *text, const char *separators);

#endif
