/* Writes JSON, which is valid whatever the names and numbers are. `key` is NULL for the root and for array items. */
#ifndef TN_CLI_JSON_H
#define TN_CLI_JSON_H

#include "support/text.h"

typedef struct {
    tn_ctx *c;
    tn_text *out;
    int depth;
    bool after_value;
} cli_json;

/* The bracket is '{' or '[', and then '}' or ']'. Closing the root ends the line. */
void cli_json_open(cli_json *json, const char *key, char bracket);
void cli_json_close(cli_json *json, char bracket);

/* NULL is written as null, and bytes that are not UTF-8 as U+FFFD. */
void cli_json_string(cli_json *json, const char *key, const char *value);
void cli_json_integer(cli_json *json, const char *key, int64_t value);
/* JSON has no NaN or infinity, so they are written as null. */
void cli_json_number(cli_json *json, const char *key, double value);
void cli_json_bool(cli_json *json, const char *key, bool value);

#endif
