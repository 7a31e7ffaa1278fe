/* Finds the record that decides a kernel. */
#include "targets/common/tuned.h"

#include <string.h>

/* Returns a key without its epilogues' costs, which change whenever a pass finds a cheaper formula. */
static const char *without_costs(tn_ctx *c, const char *key) {
    static const char before_cost[] = " then ";
    tn_text text = {0};
    for (const char *at; (at = strstr(key, before_cost));) {
        tn_append(c, &text, key, (size_t)(at - key));
        key = at + strlen(before_cost);
        key += strspn(key, "0123456789");
    }
    tn_print(c, &text, "%s", key);
    return tn_chars(&text);
}

/* A kernel that no record names takes that of one which differs only in cost, as those of an earlier release do. */
const tn_record *tn_find_record(tn_ctx *c, const tn_map *index, const char *key) {
    const tn_record *record = tn_map_get_string(index, key);
    if (!record) record = tn_map_get_string(index, without_costs(c, key));
    return record && record->verdict == TN_KEPT ? record : NULL;
}

/* Maps keys to the target's records, with a kept one before any other. If a kernel has several, as in files that were
 * joined, the last one counts. */
tn_map tn_index_records(tn_ctx *c, const tn_records *records, const tn_target *target) {
    tn_map index = {0};
    bool is_foreign = records->list.len > 0;
    TN_EACH (record, records->list) {
        if (!tn_is_record_for(record, target)) continue;
        is_foreign = false;
        if (record->verdict == TN_KEPT) tn_map_put_string(c, &index, without_costs(c, record->kernel), record);
        if (record->verdict == TN_KEPT || !tn_map_get_string(&index, record->kernel))
            tn_map_put_string(c, &index, record->kernel, record);
    }
    if (is_foreign)
        tn_fail(c, TN_BAD_ARGUMENT,
                "the tuning records %s were measured on %s, but the target is %s; run `tenon tune` for this one, or "
                "leave the records out",
                tn_quoted(c, records->path), tn_quoted(c, records->list.v[0]->target), tn_quoted(c, target->text));
    return index;
}

void tn_mark_tuned_kernels(tn_ctx *c, tn_sites sites) {
    TN_EACH (site, sites)
        TN_EACH (kernel, site.kernels)
            if (site.is_tuned) kernel->info.kind = tn_format(c, TN_TUNED_PREFIX "%s", kernel->info.kind);
}
