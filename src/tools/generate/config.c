#include "tools/generate/config.h"

#include <string.h>

#include "support/file.h"
#include "support/json.h"

#ifdef TN_HAVE_CJSON
#include <cJSON.h>

static void delete_json(void *json) { cJSON_Delete(json); }

/* Returns NULL for a key that is missing or null. */
static const cJSON *field(const cJSON *object, const char *key) {
    const cJSON *item = cJSON_GetObjectItemCaseSensitive(object, key);
    return cJSON_IsNull(item) ? NULL : item;
}

static bool is_natural(const cJSON *item) {
    return cJSON_IsNumber(item) && item->valuedouble == item->valueint && item->valueint >= 0;
}

/* Other uses of these keys, such as -1 for no limit or a size for each layer, tell the generator nothing. */
static void read_size(tn_ctx *c, const cJSON *object, const char *key, int64_t *size) {
    if (cJSON_IsString(field(object, key))) tn_fail(c, TN_BAD_FILE, "its \"%s\" must be a number, and not text", key);
    if (is_natural(field(object, key))) *size = field(object, key)->valueint;
}

static int64_t as_id(tn_ctx *c, const cJSON *item, const char *key) {
    if (!is_natural(item)) tn_fail(c, TN_BAD_FILE, "its \"%s\" must hold token ids, which are whole numbers", key);
    return item->valueint;
}

/* One id may stand for a list, and -1 for an empty one. */
static void read_ids(tn_ctx *c, const cJSON *object, const char *key, tn_ints *ids) {
    const cJSON *item = field(object, key);
    if (!item) return;
    *ids = (tn_ints){0};
    if (cJSON_IsArray(item))
        for (const cJSON *id = item->child; id; id = id->next) TN_PUSH(c, *ids, as_id(c, id, key));
    else if (item->valuedouble != -1) TN_PUSH(c, *ids, as_id(c, item, key));
}

static void read_forced(tn_ctx *c, const cJSON *object, tn_ints *forced) {
    const char *key = "forced_decoder_ids";
    const cJSON *first = field(object, "forced_bos_token_id"), *pairs = field(object, key);
    if (first || pairs) *forced = first ? TN_INTS(c, 1, as_id(c, first, "forced_bos_token_id")) : (tn_ints){0};
    for (const cJSON *pair = pairs ? pairs->child : NULL; pair; pair = pair->next) {
        if (cJSON_IsNull(cJSON_GetArrayItem(pair, 1))) continue; /* the model chooses this one */
        for (int i = 0; i < 2; i++) TN_PUSH(c, *forced, as_id(c, cJSON_GetArrayItem(pair, i), key));
    }
}

static void read_file_name(tn_ctx *c, const cJSON *object, const char **name) {
    const char *text = cJSON_GetStringValue(field(object, "filename"));
    if (!text) return;
    if (*text == '/' || strstr(tn_format(c, "/%s/", text), "/../"))
        tn_fail(c, TN_BAD_FILE, "it names the file %s, which is outside the model's folder; move the file into it",
                tn_quoted(c, text));
    *name = tn_format(c, "%s", text);
}

/* The three files spell most keys alike. In each list, a later key overrides an earlier one. */
static void read_section(tn_ctx *c, const cJSON *section, tn_generator_config *config) {
    static const char *const contexts[] = {
        "n_ctx",         "seq_length", "max_seq_len", "n_positions", "max_position_embeddings", "max_target_positions",
        "context_length"};
    static const char *const heads[] = {"n_head", "num_attention_heads", "num_key_value_heads"};
    for (int i = 0; i < TN_COUNT(contexts); i++) read_size(c, section, contexts[i], &config->context);
    for (int i = 0; i < TN_COUNT(heads); i++) read_size(c, section, heads[i], &config->heads);
    read_size(c, section, "head_dim", &config->head_size);
    read_size(c, section, "head_size", &config->head_size);
    read_ids(c, section, "decoder_start_token_id", &config->start);
    config->start.len = config->start.len > 0;
    read_ids(c, section, "eos_token_id", &config->stop);
    read_ids(c, section, "suppress_tokens", &config->suppress);
    read_ids(c, section, "begin_suppress_tokens", &config->suppress_first);
    read_forced(c, section, &config->forced);
}

static bool skip_word(tn_bytes bytes, size_t *at, const char *word) {
    size_t length = strlen(word);
    bool is_there = bytes.size - *at >= length && memcmp(bytes.data + *at, word, length) == 0;
    if (is_there) *at += length;
    return is_there;
}

/* Python writes Infinity and NaN, which JSON lacks. Mamba 2's configuration has the first. */
static tn_text strict_json(tn_ctx *c, tn_bytes bytes) {
    tn_text text = {0};
    bool is_quoted = false;
    for (size_t at = 0; at < bytes.size;) {
        if (!is_quoted && skip_word(bytes, &at, "Infinity")) tn_print(c, &text, "1e999");
        else if (!is_quoted && skip_word(bytes, &at, "NaN")) tn_print(c, &text, "null");
        else {
            size_t length = bytes.data[at] == '\\' && at + 1 < bytes.size ? 2 : 1;
            is_quoted ^= bytes.data[at] == '"';
            tn_append(c, &text, (const char *)bytes.data + at, length);
            at += length;
        }
    }
    return text;
}

static void read_json(tn_ctx *c, tn_bytes bytes, tn_generator_config *config) {
    tn_text strict = strict_json(c, bytes);
    const char *text = tn_chars(&strict), *end = text;
    cJSON *json = cJSON_ParseWithLengthOpts(text, strict.len, &end, false);
    tn_defer(c, delete_json, json);
    int line = 1;
    for (const char *at = text; !json && at < end; at++) line += *at == '\n';
    if (!cJSON_IsObject(json))
        tn_fail(c, TN_BAD_FILE, "it stops being a JSON object at line %d; mend it, or download it again", line);
    const cJSON *genai = field(json, "model");
    const cJSON *sections[] = {field(json, "text_config"), field(json, "decoder"), json, field(genai, "decoder"),
                               genai};
    for (int i = 0; i < TN_COUNT(sections); i++) read_section(c, sections[i], config);
    read_file_name(c, field(genai, "decoder"), &config->decoder_file);
    read_file_name(c, field(genai, "encoder"), &config->encoder_file);
    read_file_name(c, field(genai, "embedding"), &config->embedder_file);
    config->mixes_tokens = cJSON_IsTrue(field(json, "mixes_tokens"));
}
#else
static void read_json(tn_ctx *c, tn_bytes bytes, tn_generator_config *config) {
    (void)bytes, (void)config;
    tn_fail(c, TN_UNSUPPORTED, "Tenon was built without cJSON; install libcjson-dev and build it again");
}
#endif

static const char *const names[] = {"config.json", "generation_config.json", "genai_config.json"};

void tn_add_given_config(tn_ctx *c, tn_strings metadata, tn_generator_config *config) {
    for (int i = 0; i < TN_COUNT(names); i++)
        for (int at = 0; at < metadata.len; at += 2) {
            if (strcmp(metadata.v[at], names[i]) != 0) continue;
            tn_push_context(c, "the metadata '%s'", names[i]);
            read_json(c, (tn_bytes){(const uint8_t *)metadata.v[at + 1], strlen(metadata.v[at + 1])}, config);
            tn_pop_context(c);
        }
}

static bool read_files(tn_ctx *c, const char *folder, tn_generator_config *config) {
    bool has_any = false;
    for (int i = 0; i < TN_COUNT(names); i++) {
        const char *path = tn_path_join(c, folder, names[i]);
        if (!tn_is_file(path)) continue;
        tn_bytes bytes = tn_map_file(c, path);
        tn_push_context(c, "%s", tn_quoted(c, path));
        read_json(c, bytes, config);
        tn_pop_context(c);
        has_any = true;
    }
    return has_any;
}

tn_generator_config tn_read_generator_config(tn_ctx *c, const char *folder) {
    tn_generator_config config = {0};
    const char *real = tn_real_path(c, folder);
    if (!read_files(c, folder, &config) && real && strcmp(tn_path_name(real), "onnx") == 0)
        read_files(c, tn_path_folder(c, real), &config);
    return config;
}

static void write_ids(tn_json *json, const char *key, tn_ints ids) {
    tn_json_open(json, key, '[');
    TN_EACH (id, ids) tn_json_integer(json, NULL, id);
    tn_json_close(json, ']');
}

const char *tn_generator_config_text(tn_ctx *c, const tn_generator_config *config) {
    tn_text text = {0};
    tn_json json = {c, &text};
    tn_json_open(&json, NULL, '{');
    tn_json_integer(&json, "context_length", config->context);
    tn_json_bool(&json, "mixes_tokens", config->mixes_tokens);
    write_ids(&json, "decoder_start_token_id", config->start);
    write_ids(&json, "eos_token_id", config->stop);
    write_ids(&json, "suppress_tokens", config->suppress);
    write_ids(&json, "begin_suppress_tokens", config->suppress_first);
    tn_json_open(&json, "forced_decoder_ids", '[');
    for (int i = 0; i < config->forced.len; i += 2) write_ids(&json, NULL, tn_ints_of(c, config->forced.v + i, 2));
    tn_json_close(&json, ']');
    tn_json_close(&json, '}');
    return tn_chars(&text);
}

tn_generator_config tn_parse_generator_config(tn_ctx *c, const char *text) {
    tn_generator_config config = {0};
    read_json(c, (tn_bytes){(const uint8_t *)text, strlen(text)}, &config);
    return config;
}
