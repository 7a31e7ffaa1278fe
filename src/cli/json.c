#include "cli/json.h"

#include <inttypes.h>
#include <math.h>

#include "cli/terminal.h"

static void write_string(cli_json *json, const char *text) {
    tn_append(json->c, json->out, "\"", 1);
    for (int size; *text; text += size) {
        int32_t character = cli_next_character(text, &size);
        if (character == '"' || character == '\\') tn_print(json->c, json->out, "\\%c", *text);
        else if (cli_is_control(character)) tn_print(json->c, json->out, "\\u%04x", character < 0 ? 0xfffd : character);
        else tn_append(json->c, json->out, text, (size_t)size);
    }
    tn_append(json->c, json->out, "\"", 1);
}

static void start_value(cli_json *json, const char *key) {
    if (json->after_value) tn_print(json->c, json->out, ", ");
    json->after_value = true;
    if (!key) return;
    write_string(json, key);
    tn_print(json->c, json->out, ": ");
}

void cli_json_open(cli_json *json, const char *key, char bracket) {
    start_value(json, key);
    tn_append(json->c, json->out, &bracket, 1);
    json->depth++;
    json->after_value = false;
}

void cli_json_close(cli_json *json, char bracket) {
    json->depth--;
    tn_print(json->c, json->out, "%c%s", bracket, json->depth ? "" : "\n");
    json->after_value = true;
}

void cli_json_string(cli_json *json, const char *key, const char *value) {
    start_value(json, key);
    if (value) write_string(json, value);
    else tn_print(json->c, json->out, "null");
}

void cli_json_integer(cli_json *json, const char *key, int64_t value) {
    start_value(json, key);
    tn_print(json->c, json->out, "%" PRId64, value);
}

void cli_json_number(cli_json *json, const char *key, double value) {
    start_value(json, key);
    if (!isfinite(value)) tn_print(json->c, json->out, "null");
    else tn_print(json->c, json->out, value == floor(value) ? "%.17g" : "%.9g", value);
}

void cli_json_bool(cli_json *json, const char *key, bool value) {
    start_value(json, key);
    tn_print(json->c, json->out, value ? "true" : "false");
}
