/* The compiler's own measurements on a GPU, so that speed does not rest on a cost model.
 *
 * The cache has one entry for each device and target, in the format of tuning records, with one record for each site
 * that has been timed. Models therefore share them. Two compilers may overwrite each other's, which only costs time. */
#include <string.h>

#include "compiler/build_id.h"
#include "compiler/cache.h"
#include "compiler/trials/trial.h"
#include "support/file.h"

enum { TIMED_CANDIDATES = 4, MAX_CACHED = 1 << 13 };

typedef struct {
    tn_ctx *c;
    const tn_settings *settings;
    tn_sites sites;
    tn_device *device;
    const char *entry; /* in the cache, or NULL */
    tn_records known;
    const tn_site *site; /* that is being timed */
    int offered;
    tn_record result;
} timer;

static const char *find_entry(tn_ctx *c, const timer *t) {
    tn_digest digest = tn_digest_start();
    tn_digest_add_string(&digest, tn_format(c, "the timings of %s", tn_build_id));
    tn_digest_add_string(&digest, t->settings->target.text);
    tn_digest_add_string(&digest, tn_device_describe(t->device)->name);
    return t->settings->ignores_cache ? NULL : tn_cache_path(c, tn_digest_hex(c, &digest));
}

static bool next_candidate(tn_ctx *c, void *search, tn_record *candidate) {
    (void)c;
    timer *t = search;
    if (++t->offered >= tn_imin(TIMED_CANDIDATES, t->site->candidates.len)) return false;
    *candidate = (tn_record){.candidate = t->site->candidates.v[t->offered]};
    return true;
}

static void free_model(void *model) { tn_model_free(model); }
static void free_session(void *session) { tn_session_free(session); }

static void time_site(tn_ctx *c, void *argument) {
    timer *t = argument;
    const char *path = tn_path_join(c, tn_temp_folder(c), "trial.tenon");
    tn_kernel_trial trial =
        tn_build_trial(c, (tn_trial_request){t->c, t->settings, t->site, NULL, next_candidate, t}, path);
    if (trial.candidates == trial.known) return;
    tn_model *model;
    tn_session *session;
    TN_CALL(c, tn_model_load, path, &model);
    tn_defer(c, free_model, model);
    TN_CALL(c, tn_session_create_on, model, t->device, 1, &session);
    tn_defer(c, free_session, session);
    const tn_record *results = tn_judge_trial(c, session, &trial);
    for (int i = trial.known; i < trial.candidates; i++) {
        if (results[i].verdict != TN_PROMISING) continue;
        t->result.verdict = TN_KEPT, t->result.candidate = results[i].candidate, t->result.ratio = results[i].ratio;
    }
}

static void time_new_sites(tn_ctx *c, void *argument) {
    timer *t = argument;
    tn_map seen = {0};
    TN_EACH (record, t->known.list) tn_map_put_string(c, &seen, record->kernel, record);
    TN_EACH (site, t->sites) {
        if (tn_map_get_string(&seen, site.key) || !tn_can_run_alone(c, &site)) continue;
        t->site = &site, t->offered = 0;
        t->result = (tn_record){t->settings->target.text, site.key, site.l2_bytes, 1};
        tn_work_apart(c, time_site, NULL, t);
        TN_PUSH(c, t->known.list, tn_copy(c, &t->result, sizeof t->result));
        tn_map_put_string(c, &seen, site.key, t);
    }
}

static void store(tn_ctx *c, const timer *t) {
    tn_records latest = t->known;
    int dropped = (int)tn_imax(latest.list.len - MAX_CACHED, 0);
    latest.list.v += dropped, latest.list.len -= dropped;
    const char *text = tn_records_text(c, &latest);
    tn_cache_store_bytes(c, t->entry, (tn_bytes){(const uint8_t *)text, strlen(text)});
}

static tn_records *winners(tn_ctx *c, const timer *t) {
    tn_records *kept = TN_NEW(c, tn_records, 1);
    tn_map keys = {0};
    TN_EACH (site, t->sites) tn_map_put_string(c, &keys, site.key, t);
    TN_EACH (record, t->known.list)
        if (record->verdict == TN_KEPT && tn_map_get_string(&keys, record->kernel)) TN_PUSH(c, kept->list, record);
    return kept;
}

tn_records *tn_time_sites(tn_ctx *c, const tn_settings *settings, tn_sites sites) {
    timer t = {c, settings, sites};
    if (tn_device_open(settings->target.kind->api, 0, &t.device, NULL) != TN_OK)
        tn_fail(c, TN_UNSUPPORTED,
                "-timed needs a device for %s on this machine; leave it out, or use `tenon tune --remote`",
                settings->target.kind->title);
    t.entry = find_entry(c, &t);
    if (t.entry) t.known = tn_parse_records(c, tn_cache_recall_bytes(c, t.entry));
    int cached = t.known.list.len;
    tn_error err;
    tn_status status = tn_try(c, time_new_sites, &t, &err);
    if (t.entry && t.known.list.len > cached) store(c, &t);
    /* A machine may compile what it cannot run, for want of the vendor's compiler or of free memory. A run says so. */
    bool cannot_run = status == TN_UNSUPPORTED || status == TN_TOOLCHAIN || status == TN_NO_MEMORY;
    if (status == TN_INTERRUPTED) tn_rethrow(c, &err);
    if (status != TN_OK && !cannot_run)
        tn_fail(c, status,
                "while timing kernels on the device: %.1800s; to compile without that, add -timed=0 to the target",
                err.message);
    return winners(c, &t);
}
