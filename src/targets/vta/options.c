#include "targets/vta/options.h"

#include <string.h>

#include "support/file.h"
#include "targets/common/steps.h"

#ifdef TN_HAVE_CJSON
#include <cJSON.h>

static void delete_json(void *json) { cJSON_Delete(json); }

static int logarithm(tn_ctx *c, const cJSON *json, const char *key) {
    const cJSON *item = cJSON_GetObjectItemCaseSensitive(json, key);
    if (!cJSON_IsNumber(item) || item->valuedouble != item->valueint || item->valueint < 0 || item->valueint > 32)
        tn_fail(c, TN_BAD_ARGUMENT, "it must give \"%s\", as a whole number from 0 to 32", key);
    return item->valueint;
}

static tn_vta_config parse_file(tn_ctx *c, tn_bytes bytes) {
    tn_text text = {0};
    tn_append(c, &text, bytes.data, bytes.size);
    const char *end = tn_chars(&text);
    cJSON *json = cJSON_ParseWithOpts(tn_chars(&text), &end, true);
    tn_defer(c, delete_json, json);
    int line = 1;
    for (const char *at = tn_chars(&text); at < end; at++) line += *at == '\n';
    if (!json)
        tn_fail(c, TN_BAD_ARGUMENT, "it stops being JSON at line %d; JSON has no comments or trailing commas", line);
    if (!cJSON_IsObject(json)) tn_fail(c, TN_BAD_ARGUMENT, "it is not a JSON object, as a vta_config.json is");
    if (logarithm(c, json, "LOG_INP_WIDTH") != 3 || logarithm(c, json, "LOG_WGT_WIDTH") != 3 ||
        logarithm(c, json, "LOG_ACC_WIDTH") != 5)
        tn_fail(c, TN_UNSUPPORTED,
                "Tenon's VTA has 8-bit inputs and weights, and 32-bit sums: LOG_INP_WIDTH and LOG_WGT_WIDTH must be 3, "
                "and LOG_ACC_WIDTH 5");
    tn_vta_config config;
    config.log_batch = logarithm(c, json, "LOG_BATCH");
    config.log_block = logarithm(c, json, "LOG_BLOCK");
    config.log_uop_bytes = logarithm(c, json, "LOG_UOP_BUFF_SIZE");
    config.log_inp_bytes = logarithm(c, json, "LOG_INP_BUFF_SIZE");
    config.log_wgt_bytes = logarithm(c, json, "LOG_WGT_BUFF_SIZE");
    config.log_acc_bytes = logarithm(c, json, "LOG_ACC_BUFF_SIZE");
    return config;
}

#else

static tn_vta_config parse_file(tn_ctx *c, tn_bytes bytes) {
    (void)bytes;
    tn_fail(c, TN_UNSUPPORTED,
            "Tenon was built without cJSON; install libcjson-dev and build it again, or name the configuration, as in "
            "-config=1x16_i8w8a32_15_15_18_17");
}

#endif

static tn_vta_config read_config(tn_ctx *c, const char *given) {
    tn_vta_config config;
    if (tn_vta_parse_config(given, &config)) return config;
    if (!tn_is_file(given) && strstr(given, "_i8w8a32_"))
        tn_fail(c, TN_BAD_ARGUMENT, "'%s' is not a configuration that VTA can have, such as 1x16_i8w8a32_15_15_18_17",
                given);
    tn_bytes bytes = tn_map_file(c, given);
    tn_push_context(c, "%s", tn_quoted(c, given));
    config = parse_file(c, bytes);
    const char *problem = tn_vta_config_problem(&config);
    if (problem) tn_fail(c, TN_UNSUPPORTED, "%s", problem);
    tn_pop_context(c);
    return config;
}

/* TVM's -model is a board's name, an underscore, and the configuration's. */
tn_vta_config tn_take_vta_options(tn_ctx *c, tn_strings *words) {
    tn_vta_config config = TN_VTA_STANDARD_CONFIG;
    tn_strings others = {0};
    TN_EACH (word, *words) {
        const char *file = tn_option_value(word, "config"), *model = tn_option_value(word, "model");
        if (file) config = read_config(c, file);
        else if (model && strchr(model, '_')) config = read_config(c, strchr(model, '_') + 1);
        else if (strcmp(word, "-device=vta") != 0) TN_PUSH(c, others, word);
    }
    *words = others;
    return config;
}

const char *tn_vta_config_name(tn_ctx *c, const tn_vta_config *config) {
    return tn_format(c, TN_VTA_CONFIG_FORMAT, 1 << config->log_batch, 1 << config->log_block, config->log_uop_bytes,
                     config->log_inp_bytes, config->log_wgt_bytes, config->log_acc_bytes);
}
