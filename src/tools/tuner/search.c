/* Chooses which knobs to try next. It changes one knob of the best record at a time, in the smallest steps first, and
 * then several knobs at random. A device's candidates have names instead, and are taken in their order. */
#include "tools/tuner/tuner.h"

static const double factors[TN_MAX_CHOICES] = {2, 0.5, 4, 0.25, 1.5, 0.67, 8, 0.125};

enum { SINGLE_MOVES = TN_MAX_CHOICES * TN_KNOB_COUNT, RANDOM_MOVES = 60 };

static tn_record *last_of_at_least(const tn_tunable *k, tn_verdict least) {
    for (int i = k->tried.len - 1; i >= 0; i--)
        if (k->tried.v[i]->verdict >= least) return k->tried.v[i];
    return NULL;
}

tn_record *tn_best_record(const tn_tunable *k) { return last_of_at_least(k, TN_PROMISING); }
tn_record *tn_kept_record(const tn_tunable *k) { return last_of_at_least(k, TN_KEPT); }

bool tn_changes_sums(const tn_tunable *k, const tn_record *candidate) {
    for (int knob = 0; knob < TN_KNOB_COUNT; knob++)
        if (tn_knob_infos[knob].changes_sums && candidate->knobs.v[knob] != k->usual.v[knob]) return true;
    return candidate->candidate != NULL;
}

/* Changes one knob. If that changes how the sums are computed, the tile sizes and the knobs that depend on it go back
 * to the cost model. */
static tn_knobs moved(tn_knobs knobs, uint64_t move) {
    int knob = (int)(move % TN_KNOB_COUNT), nth = (int)(move / TN_KNOB_COUNT % TN_MAX_CHOICES);
    const tn_knob_info *info = &tn_knob_infos[knob];
    if (!info->choices[0]) knobs.v[knob] = (int64_t)ceil((double)knobs.v[knob] * factors[nth]);
    if (!info->choices[nth] || info->choices[nth] == knobs.v[knob] || !(knobs.v[knob] || info->is_chosen_late))
        return knobs;
    knobs.v[knob] = info->choices[nth];
    for (int other = 0; other < TN_KNOB_COUNT && info->changes_sums; other++)
        if (other != knob && (knob == TN_KNOB_METHOD || !tn_knob_infos[other].changes_sums)) knobs.v[other] = 0;
    return knobs;
}

/* Returns the knobs that the template really uses when it is asked for these. */
static tn_knobs granted(tn_ctx *c, const tn_tunable *k, tn_knobs request) {
    tn_knobs knobs = k->site.choose(c, &k->site, request);
    for (int knob = 0; knob < TN_KNOB_COUNT; knob++)
        if (tn_knob_infos[knob].is_chosen_late) knobs.v[knob] = request.v[knob];
    return knobs;
}

static bool same_knobs(tn_knobs a, tn_knobs b) { return memcmp(&a, &b, sizeof a) == 0; }

static bool is_new(const tn_knob_search *search, tn_knobs knobs) {
    TN_EACH (record, search->kernel->tried)
        if (same_knobs(record->knobs, knobs)) return false;
    TN_EACH (given, search->given)
        if (same_knobs(given, knobs)) return false;
    return !same_knobs(search->kernel->usual, knobs);
}

static tn_knobs next_request(tn_knob_search *search) {
    const tn_tunable *k = search->kernel;
    tn_knobs request = tn_best_record(k) ? tn_best_record(k)->knobs : k->usual;
    uint64_t move = (uint64_t)search->moves++;
    if (move < SINGLE_MOVES) return moved(request, move);
    uint64_t random = tn_hash_mix((uint64_t)k->tried.len << 16, move);
    for (int i = 0; i < 4; i++) {
        random = tn_hash_mix(random, move);
        request = moved(request, random >> 32);
    }
    return request;
}

static bool next_name(tn_knob_search *search, tn_record *candidate) {
    const tn_tunable *k = search->kernel;
    while (!search->tuner->keeps_sums && ++search->moves < k->site.candidates.len) {
        *candidate = (tn_record){.candidate = k->site.candidates.v[search->moves]};
        bool was_tried = false;
        TN_EACH (record, k->tried)
            was_tried |= record->candidate && strcmp(record->candidate, candidate->candidate) == 0;
        if (!was_tried) return true;
    }
    return false;
}

bool tn_next_candidate(tn_ctx *c, void *state, tn_record *candidate) {
    tn_knob_search *search = state;
    if (search->kernel->site.candidates.len) return next_name(search, candidate);
    while (search->moves < SINGLE_MOVES + RANDOM_MOVES) {
        tn_knobs request = next_request(search);
        if (!is_new(search, request)) continue;
        *candidate = (tn_record){.knobs = granted(c, search->kernel, request)};
        if (!is_new(search, candidate->knobs) ||
            (search->tuner->keeps_sums && tn_changes_sums(search->kernel, candidate)))
            continue;
        TN_PUSH(c, search->given, candidate->knobs);
        return true;
    }
    return false;
}
