#include "support/json.h"

#include <inttypes.h>
#include <math.h>

#include "support/printable.h"

static void write_string(tn_json *json, const char *text) {
    tn_append(json->c, json->out, "\"", 1);
    for (int size; *text; text += size) {
        int32_t character = tn_next_character(text, &size);
        if (character == '"' || character == '\\') tn_print(json->c, json->out, "\\%c", *text);
        else if (tn_is_control(character)) tn_print(json->c, json->out, "\\u%04x", character < 0 ? 0xfffd : character);
        else tn_append(json->c, json->out, text, (size_t)size);
    }
    tn_append(json->c, json->out, "\"", 1);
}

static void start_value(tn_json *json, const char *key) {
    if (json->after_value) tn_print(json->c, json->out, ", ");
    json->after_value = true;
    if (!key) return;
    write_string(json, key);
    tn_print(json->c, json->out, ": ");
}

void tn_json_open(tn_json *json, const char *key, char bracket) {
    start_value(json, key);
    tn_append(json->c, json->out, &bracket, 1);
    json->depth++;
    json->after_value = false;
}

void tn_json_close(tn_json *json, char bracket) {
    json->depth--;
    tn_print(json->c, json->out, "%c%s", bracket, json->depth ? "" : "\n");
    json->after_value = true;
}

void tn_json_string(tn_json *json, const char *key, const char *value) {
    start_value(json, key);
    if (value) write_string(json, value);
    else tn_print(json->c, json->out, "null");
}

void tn_json_integer(tn_json *json, const char *key, int64_t value) {
    start_value(json, key);
    tn_print(json->c, json->out, "%" PRId64, value);
}

void tn_json_number(tn_json *json, const char *key, double value) {
    start_value(json, key);
    if (!isfinite(value)) tn_print(json->c, json->out, "null");
    else tn_print(json->c, json->out, value == floor(value) ? "%.17g" : "%.9g", value);
}

void tn_json_bool(tn_json *json, const char *key, bool value) {
    start_value(json, key);
    tn_print(json->c, json->out, value ? "true" : "false");
}
