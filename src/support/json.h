/* Writes JSON, which is valid whatever the names and numbers are. `key` is NULL for the root and for array items. */
#ifndef TN_SUPPORT_JSON_H
#define TN_SUPPORT_JSON_H

#include "support/text.h"

typedef struct {
    tn_ctx *c;
    tn_text *out;
    int depth;
    bool after_value;
} tn_json;

/* The bracket is '{' or '[', and then '}' or ']'. Closing the root ends the line. */
void tn_json_open(tn_json *json, const char *key, char bracket);
void tn_json_close(tn_json *json, char bracket);

/* NULL is written as null, and bytes that are not UTF-8 as U+FFFD. */
void tn_json_string(tn_json *json, const char *key, const char *value);
void tn_json_integer(tn_json *json, const char *key, int64_t value);
/* JSON has no NaN or infinity, so they are written as null. */
void tn_json_number(tn_json *json, const char *key, double value);
void tn_json_bool(tn_json *json, const char *key, bool value);

#endif
