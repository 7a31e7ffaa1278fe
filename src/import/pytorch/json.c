#include "import/pytorch/json.h"

#ifdef TN_HAVE_CJSON
#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ops/ops.h"

void tn_pt_fail_damaged(tn_ctx *c, const char *what) {
    tn_fail(c, TN_BAD_MODEL, "%s; the program is damaged, so export it again", what);
}

static bool is_in_number(uint8_t byte) { return isdigit(byte) || (byte && strchr("+-.eE", byte)); }

/* cJSON reads every number as a double, which would round a large int64. So long numbers are put in quotes. */
static tn_text with_long_numbers_quoted(tn_ctx *c, tn_bytes bytes) {
    enum { EXACT_DIGITS = 15 };
    tn_text text = {0};
    size_t copied = 0;
    bool is_quoted = false;
    for (size_t at = 0, end; at < bytes.size; at = end) {
        end = at + 1 + (bytes.data[at] == '\\');
        is_quoted ^= bytes.data[at] == '"';
        if (is_quoted || !is_in_number(bytes.data[at])) continue;
        while (end < bytes.size && is_in_number(bytes.data[end])) end++;
        if (end - at <= EXACT_DIGITS) continue;
        tn_append(c, &text, bytes.data + copied, at - copied);
        tn_print(c, &text, "\"%.*s\"", (int)(end - at), bytes.data + at);
        copied = end;
    }
    tn_append(c, &text, bytes.data + copied, bytes.size - copied);
    return text;
}

static void delete_json(void *json) { cJSON_Delete(json); }

const cJSON *tn_pt_read_json(tn_ctx *c, tn_bytes bytes) {
    if (bytes.size > (size_t)TN_PT_MAX_JSON_MIB << 20)
        tn_fail(c, TN_UNSUPPORTED,
                "its JSON is over %d MiB, which is the limit; export loops with torch.while_loop, and not unrolled",
                TN_PT_MAX_JSON_MIB);
    tn_text text = with_long_numbers_quoted(c, bytes);
    cJSON *json = cJSON_ParseWithOpts(tn_chars(&text), NULL, true);
    if (!json) tn_pt_fail_damaged(c, "its JSON is broken or cut short");
    tn_defer(c, delete_json, json);
    return json;
}

const cJSON *tn_pt_member(const cJSON *object, const char *key) {
    const cJSON *item = cJSON_IsObject(object) ? cJSON_GetObjectItemCaseSensitive(object, key) : NULL;
    return cJSON_IsNull(item) ? NULL : item;
}

const cJSON *tn_pt_field(tn_ctx *c, const cJSON *object, const char *key) {
    const cJSON *item = tn_pt_member(object, key);
    if (!item) tn_pt_fail_damaged(c, tn_format(c, "its JSON lacks a \"%s\"", key));
    return item;
}

static _Noreturn void fail_kind(tn_ctx *c, const cJSON *item, const char *kind) {
    const char *name = item && item->string ? tn_format(c, "its \"%.60s\"", item->string) : "an item in its JSON";
    tn_pt_fail_damaged(c, tn_format(c, "%s is not %s", name, kind));
}

const cJSON *tn_pt_choice(tn_ctx *c, const cJSON *object) {
    if (!cJSON_IsObject(object) || !object->child || object->child->next) fail_kind(c, object, "a union");
    return object->child;
}

int64_t tn_pt_json_int(tn_ctx *c, const cJSON *item) {
    if (cJSON_IsNumber(item) && fabs(item->valuedouble) < 0x1p53 && item->valuedouble == floor(item->valuedouble))
        return (int64_t)item->valuedouble;
    char *end = NULL;
    errno = 0;
    int64_t value = cJSON_IsString(item) ? strtoll(item->valuestring, &end, 10) : 0;
    if (!end || end == item->valuestring || *end || errno) fail_kind(c, item, "an integer of 64 bits");
    return value;
}

/* PyTorch writes an infinity or a NaN as text. */
double tn_pt_json_real(tn_ctx *c, const cJSON *item) {
    if (cJSON_IsNumber(item)) return item->valuedouble;
    char *end = NULL;
    double value = cJSON_IsString(item) ? strtod(item->valuestring, &end) : 0;
    if (!end || end == item->valuestring || *end) fail_kind(c, item, "a number");
    return value;
}

const char *tn_pt_json_text(tn_ctx *c, const cJSON *item) {
    if (!cJSON_IsString(item)) fail_kind(c, item, "text");
    return item->valuestring;
}

tn_pt_size tn_pt_json_size(tn_ctx *c, const cJSON *item) {
    item = tn_pt_choice(c, item);
    bool is_fixed = strcmp(item->string, "as_expr") != 0;
    if (is_fixed) return (tn_pt_size){NULL, tn_pt_json_int(c, item)};
    const cJSON *hint = tn_pt_member(tn_pt_member(item, "hint"), "as_int");
    return (tn_pt_size){tn_pt_json_text(c, tn_pt_field(c, item, "expr_str")), hint ? tn_pt_json_int(c, hint) : -1};
}

static tn_pt_size read_extent(tn_ctx *c, const cJSON *item, int64_t max) {
    tn_pt_size size = tn_pt_json_size(c, item);
    if (size.value < (size.formula ? -1 : 0) || size.value > max)
        tn_pt_fail_damaged(c, "a tensor's size or stride is negative or too large");
    return size;
}

const tn_pt_meta *tn_pt_json_meta(tn_ctx *c, const cJSON *item) {
    enum { STRIDED = 7 };
    const int64_t farthest = INT64_C(1) << 48;
    tn_pt_meta meta = {tn_pt_json_int(c, tn_pt_field(c, item, "dtype"))};
    const cJSON *sizes = tn_pt_field(c, item, "sizes"), *strides = tn_pt_field(c, item, "strides");
    TN_PT_EACH (size, sizes) TN_PUSH(c, meta.sizes, read_extent(c, size, TN_MAX_DIM));
    TN_PT_EACH (stride, strides) TN_PUSH(c, meta.strides, read_extent(c, stride, farthest));
    tn_limit_rank(c, meta.sizes.len);
    if (meta.strides.len != meta.sizes.len) tn_pt_fail_damaged(c, "a tensor does not have a stride for each axis");
    meta.offset = read_extent(c, tn_pt_field(c, item, "storage_offset"), farthest);
    meta.is_sparse = tn_pt_json_int(c, tn_pt_field(c, item, "layout")) != STRIDED;
    meta.device = tn_pt_json_text(c, tn_pt_field(c, tn_pt_field(c, item, "device"), "type"));
    return tn_copy(c, &meta, sizeof meta);
}
#endif
