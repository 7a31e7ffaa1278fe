#include "targets/common/records.h"

#include <string.h>

#include "support/digest.h"
#include "support/file.h"

const tn_knob_info tn_knob_infos[] = {
    [TN_KNOB_METHOD] = {"method",
                        {TN_METHOD_DIRECT, TN_METHOD_WINOGRAD, TN_METHOD_SCALED, TN_METHOD_STRASSEN},
                        {[TN_METHOD_DIRECT] = "direct",
                         [TN_METHOD_WINOGRAD] = "winograd",
                         [TN_METHOD_STRASSEN] = "strassen",
                         [TN_METHOD_SCALED] = "scaled"},
                        .changes_sums = true},
    [TN_KNOB_ROWS] = {"rows"},
    [TN_KNOB_COLUMNS] = {"columns"},
    [TN_KNOB_VECTORS] = {"vectors", {2, 3, 4, 1, 6}, .is_chosen_late = true},
    [TN_KNOB_PATCH_HEIGHT] = {"patch_height", {4, 2, 3, 6, 5, 1}, .changes_sums = true},
    [TN_KNOB_PATCH_WIDTH] = {"patch_width", {4, 2, 3, 6, 5}, .changes_sums = true},
};
_Static_assert(TN_COUNT(tn_knob_infos) == TN_KNOB_COUNT, "each knob needs a row here, to be tuned and recorded");

const char *tn_knob_word(tn_knob knob, int64_t value) {
    return value < TN_MAX_CHOICES ? tn_knob_infos[knob].words[value] : NULL;
}

tn_records *tn_read_records(tn_ctx *c, const char *path) {
    tn_bytes bytes = tn_map_file(c, path);
    tn_push_context(c, "the tuning records %s", tn_quoted(c, path));
    tn_records records = tn_parse_records(c, bytes);
    tn_pop_context(c);
    tn_digest digest = tn_digest_start();
    tn_digest_add(&digest, bytes.data, bytes.size);
    records.digest = tn_digest_hex(c, &digest);
    records.path = tn_format(c, "%s", path);
    return tn_copy(c, &records, sizeof records);
}

#ifdef TN_HAVE_CJSON
#include <cJSON.h>

#define CURE "; delete that line, or tune again into a new file"
#define UPGRADE "; upgrade Tenon, or tune again into a new file"

static const char *const verdicts[] = {
    [TN_NO_GAIN] = "no gain", [TN_DIFFERS] = "differs", [TN_PROMISING] = "promising", [TN_KEPT] = "kept"};

static int64_t whole_number(tn_ctx *c, const cJSON *item, const char *key, int least, int max) {
    if (!cJSON_IsNumber(item) || item->valuedouble != item->valueint || item->valueint < least || item->valueint > max)
        tn_fail(c, TN_BAD_FILE, "its \"%s\" must be a whole number from %d to %d" CURE, key, least, max);
    return item->valueint;
}

static int64_t number_field(tn_ctx *c, const cJSON *object, const char *key, int least, int max) {
    return whole_number(c, cJSON_GetObjectItemCaseSensitive(object, key), key, least, max);
}

static const char *text_field(tn_ctx *c, const cJSON *object, const char *key) {
    const char *text = cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(object, key));
    if (!text) tn_fail(c, TN_BAD_FILE, "its \"%s\" must be a string" CURE, key);
    return tn_format(c, "%s", text);
}

static int word_field(tn_ctx *c, const cJSON *object, const char *key, const char *const *words, int count) {
    const char *word = text_field(c, object, key);
    for (int i = 0; i < count; i++)
        if (words[i] && strcmp(words[i], word) == 0) return i;
    tn_fail(c, TN_UNSUPPORTED, "Tenon %s has no %s %s" UPGRADE, tn_version(), key, tn_quoted(c, word));
}

/* A knob that a record leaves out is left to the cost model, so records outlive the adding of knobs. */
static tn_knobs read_knobs(tn_ctx *c, const cJSON *object) {
    enum { LARGEST = 1 << 24 };
    if (!cJSON_IsObject(object)) tn_fail(c, TN_BAD_FILE, "its \"knobs\" must be an object" CURE);
    tn_knobs knobs = {0};
    for (const cJSON *item = object->child; item; item = item->next) {
        int knob = 0;
        while (knob < TN_KNOB_COUNT && strcmp(tn_knob_infos[knob].name, item->string) != 0) knob++;
        if (knob == TN_KNOB_COUNT)
            tn_fail(c, TN_UNSUPPORTED, "Tenon %s has no knob %s" UPGRADE, tn_version(), tn_quoted(c, item->string));
        const tn_knob_info *info = &tn_knob_infos[knob];
        knobs.v[knob] = tn_knob_word(knob, 1) ? word_field(c, object, info->name, info->words, TN_MAX_CHOICES)
                                              : whole_number(c, item, info->name, 0, LARGEST);
    }
    return knobs;
}

static tn_record read_record(tn_ctx *c, const cJSON *object) {
    int64_t version = number_field(c, object, "version", 1, INT32_MAX);
    if (version > TN_RECORD_VERSION)
        tn_fail(c, TN_UNSUPPORTED, "it has format version %lld, but Tenon %s reads up to version %d" UPGRADE,
                (long long)version, tn_version(), TN_RECORD_VERSION);
    tn_record record = {text_field(c, object, "target")};
    record.kernel = text_field(c, object, "kernel");
    record.l2_bytes = number_field(c, object, "l2_bytes", 1 << 12, 1 << 30);
    record.threads = (int)number_field(c, object, "threads", 1, INT32_MAX);
    record.knobs = read_knobs(c, cJSON_GetObjectItemCaseSensitive(object, "knobs"));
    record.verdict = (tn_verdict)word_field(c, object, "verdict", verdicts, TN_COUNT(verdicts));
    if (cJSON_HasObjectItem(object, "candidate")) record.candidate = text_field(c, object, "candidate");
    const cJSON *ratio = cJSON_GetObjectItemCaseSensitive(object, "ratio");
    if (ratio && (!cJSON_IsNumber(ratio) || !isfinite(ratio->valuedouble) || ratio->valuedouble < 0))
        tn_fail(c, TN_BAD_FILE, "its \"ratio\" must be a positive number" CURE);
    record.ratio = ratio ? ratio->valuedouble : 0;
    return record;
}

static void delete_json(void *json) { cJSON_Delete(json); }

static void read_line(tn_ctx *c, tn_records *records, tn_bytes line, bool is_last) {
    tn_text text = {0};
    tn_append(c, &text, line.data, line.size);
    const char *chars = tn_chars(&text);
    bool is_text = strlen(chars) == line.size;
    if (is_text && !chars[strspn(chars, " \t\r")]) return;
    cJSON *json = is_text ? cJSON_ParseWithOpts(chars, NULL, true) : NULL; /* it passes over a byte order mark */
    tn_defer(c, delete_json, json);
    if (!json && is_last && chars[0] == '{') tn_fail(c, TN_BAD_FILE, "it is cut short" CURE);
    if (!records->list.len && !cJSON_GetObjectItemCaseSensitive(json, "version"))
        tn_fail(c, TN_BAD_FILE,
                "it is not a record; `tenon tune MODEL -o RECORDS` writes those, as one JSON object on each line, in "
                "UTF-8");
    if (!cJSON_IsObject(json)) tn_fail(c, TN_BAD_FILE, "it is not a JSON object" CURE);
    tn_record record = read_record(c, json);
    TN_PUSH(c, records->list, tn_copy(c, &record, sizeof record));
}

tn_records tn_parse_records(tn_ctx *c, tn_bytes bytes) {
    tn_records records = {0};
    for (size_t at = 0, number = 1; at < bytes.size; number++) {
        const uint8_t *start = bytes.data + at, *end = memchr(start, '\n', bytes.size - at);
        size_t size = end ? (size_t)(end - start) : bytes.size - at;
        tn_push_context(c, "line %zu", number);
        read_line(c, &records, (tn_bytes){start, size}, !end);
        tn_pop_context(c);
        at += size + 1;
    }
    return records;
}

static bool describe(cJSON *json, const tn_record *r) {
    bool fits = cJSON_AddNumberToObject(json, "version", TN_RECORD_VERSION) &&
                cJSON_AddStringToObject(json, "verdict", verdicts[r->verdict]) &&
                (r->ratio == 0 || cJSON_AddNumberToObject(json, "ratio", round(1000 * r->ratio) / 1000));
    cJSON *knobs = cJSON_AddObjectToObject(json, "knobs");
    for (int knob = 0; knob < TN_KNOB_COUNT; knob++) {
        const char *name = tn_knob_infos[knob].name, *word = tn_knob_word(knob, r->knobs.v[knob]);
        if (word) fits &= cJSON_AddStringToObject(knobs, name, word) != NULL;
        else if (r->knobs.v[knob]) fits &= cJSON_AddNumberToObject(knobs, name, (double)r->knobs.v[knob]) != NULL;
    }
    return fits && knobs && (!r->candidate || cJSON_AddStringToObject(json, "candidate", r->candidate)) &&
           cJSON_AddStringToObject(json, "kernel", r->kernel) && cJSON_AddStringToObject(json, "target", r->target) &&
           cJSON_AddNumberToObject(json, "l2_bytes", (double)r->l2_bytes) &&
           cJSON_AddNumberToObject(json, "threads", r->threads);
}

const char *tn_records_text(tn_ctx *c, const tn_records *records) {
    tn_text text = {0};
    TN_EACH (record, records->list) {
        cJSON *json = cJSON_CreateObject();
        char *line = describe(json, record) ? cJSON_PrintUnformatted(json) : NULL;
        cJSON_Delete(json);
        if (!line) tn_fail(c, TN_NO_MEMORY, "out of memory");
        tn_defer(c, cJSON_free, line);
        tn_print(c, &text, "%s\n", line);
    }
    return tn_chars(&text);
}

#else

static _Noreturn void fail_without_json(tn_ctx *c) {
    tn_fail(c, TN_UNSUPPORTED,
            "tuning needs cJSON, and Tenon was built without it; install libcjson-dev, and build it again");
}

tn_records tn_parse_records(tn_ctx *c, tn_bytes bytes) {
    (void)bytes;
    fail_without_json(c);
}

const char *tn_records_text(tn_ctx *c, const tn_records *records) {
    (void)records;
    fail_without_json(c);
}

#endif
