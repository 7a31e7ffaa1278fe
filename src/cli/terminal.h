/* Messages, progress bars and tables for people to read. */
#ifndef TN_CLI_TERMINAL_H
#define TN_CLI_TERMINAL_H

#include "support/printable.h"

/* Writes "tenon: KIND: MESSAGE" to standard error. It allocates nothing, so it works when memory has run out. */
void cli_tell(const char *kind, const char *message);

/* Draws a bar on standard error if that is a terminal, and wipes it when all is done, or at the next message. */
void cli_show_progress(const char *stage, int64_t done, int64_t total);

/* Returns "; did you mean 'X'?" if one of the known words is close to this one, and otherwise "". */
const char *cli_suggestion(tn_ctx *c, const char *word, tn_strings known);

/* Such as "25.6 M" for no unit, and "4.09 GFLOP" for "FLOP". */
const char *cli_amount_text(tn_ctx *c, double amount, const char *unit);

typedef struct {
    const char *alignment; /* 'l' or 'r' for each column */
    tn_strings cells;
} cli_table;

/* Takes one string for each column, and makes them printable. */
void cli_table_row(tn_ctx *c, cli_table *table, ...);
void cli_table_print(tn_ctx *c, tn_text *out, const cli_table *table);

#endif
