/* The whole model. On its own, a kernel finds its weights in the cache and has no neighbours to slow, so only a win
 * here counts. */
#include "cli/tuner/tuner.h"
#include "compiler/finish.h"
#include "runtime/os/platform.h"
#include "support/file.h"

enum { DUELS = 2, DUEL_MS = 1200, FEWEST_TURNS = 9, MAX_TURNS = 201, MAX_REMOTE_TURNS = 31, SHORT_RUN_MS = 40 };

/* ---- Building */

static cli_build write_build(tn_ctx *c, cli_tuner *t, const tn_compiled *compiled, const char *name) {
    int steps = compiled->program.kernels.len;
    cli_build build = {tn_path_join(c, t->folder, name), TN_NEW(c, int, steps)};
    for (int step = 0; step < steps; step++) build.owners[step] = t->kernels.len;
    TN_EACH (site, compiled->sites) {
        const int *owner = tn_map_get_string(&t->by_key, site.key);
        TN_EACH (kernel, site.kernels)
            if (owner) build.owners[kernel->step] = *owner;
    }
    tn_artifact artifact = tn_build_artifact(c, compiled, &t->job.settings);
    tn_write_artifact(c, &artifact, build.path);
    return build;
}

/* A trial has no sizes to give a kernel, nor indices that would pass its checks. */
static bool can_run_alone(const tn_site *site) {
    TN_EACH (kernel, site->kernels) {
        if (kernel->symbols.len || kernel->has_checks) return false;
        TN_EACH (buffer, kernel->buffers)
            if (!tn_is_const(buffer->count)) return false;
    }
    return true;
}

static void add_site(tn_ctx *c, cli_tuner *t, tn_site site) {
    const int *known = tn_map_get_string(&t->by_key, site.key);
    if (known) {
        t->kernels.v[*known]->places++;
        return;
    }
    tn_knobs no_wishes = {0};
    cli_kernel k = {site, site.choose(c, &site, no_wishes), 1};
    if (!can_run_alone(&site) || tn_ints_all((tn_ints){k.usual.v, TN_KNOB_COUNT}, 0)) return;
    TN_EACH (record, t->records->list)
        if (strcmp(record->kernel, site.key) == 0 && strcmp(record->target, t->job.settings.target.text) == 0)
            TN_PUSH(c, k.tried, record);
    tn_map_put_string(c, &t->by_key, site.key, tn_copy(c, &t->kernels.len, sizeof(int)));
    TN_PUSH(c, t->kernels, tn_copy(c, &k, sizeof k));
}

/* ---- Timing */

typedef struct {
    cli_subject subject;
    const int *owners;
    double **ms; /* of each kernel, and then of the rest, in each turn */
    int turn;
} contender;

static void note_launch(void *user, int step, int64_t start_ns, int64_t end_ns) {
    contender *who = user;
    who->ms[who->owners[step]][who->turn] += (double)(end_ns - start_ns) / 1e6;
}

static contender enter(tn_ctx *c, const cli_tuner *t, cli_build build, int turns) {
    contender who = {cli_load_subject(c, t, build.path), build.owners, TN_NEW(c, double *, t->kernels.len + 1)};
    for (int i = 0; i <= t->kernels.len; i++) who.ms[i] = TN_NEW(c, double, turns);
    CLI_CALL(c, tn_session_run, who.subject.session);
    return who;
}

/* A small model lives in the cache, so it first runs once to take that back from its rival. */
static void take_turn(tn_ctx *c, const cli_tuner *t, contender *who) {
    if (*t->is_interrupted) tn_fail(c, TN_RUN_FAILED, "interrupted");
    double ms;
    bool is_small = t->untuned_ms < SHORT_RUN_MS;
    if (is_small) cli_time_runs(c, &who->subject, 1, &ms);
    tn_session_observe(who->subject.session, note_launch, who);
    cli_time_runs(c, &who->subject, 1, &ms);
    tn_session_observe(who->subject.session, NULL, NULL);
    who->turn++;
}

static void time_untuned(tn_ctx *c, void *tuner) {
    enum { TURNS = 3 };
    cli_tuner *t = tuner;
    contender who = enter(c, t, t->untuned, TURNS);
    t->threads = tn_session_threads(who.subject.session);
    t->untuned_ms = SHORT_RUN_MS;
    for (int turn = 0; turn < TURNS; turn++) take_turn(c, t, &who);
    t->untuned_ms = cli_median(who.ms[t->kernels.len], TURNS);
    TN_EACH (k, t->kernels) t->untuned_ms += k->ms = cli_median(who.ms[k_at], TURNS);
}

void cli_survey_model(cli_tuner *t) {
    int64_t start_ns = tn_clock_ns();
    t->job.settings.records = TN_NEW(t->c, tn_records, 1);
    tn_compiled compiled = tn_compile_job(t->c, t->job);
    TN_EACH (site, compiled.sites) add_site(t->c, t, site);
    if (!t->kernels.len) return;
    t->untuned = write_build(t->c, t, &compiled, "untuned.tenon");
    t->job.settings.dump_folder = NULL;
    t->build_seconds = (double)(tn_clock_ns() - start_ns) / 1e9;
    tn_work_apart(t->c, time_untuned, NULL, t);
}

/* ---- Confirming */

static double turn_ms(const cli_tuner *t) { return t->untuned_ms * (t->untuned_ms < SHORT_RUN_MS ? 4 : 2); }

static int count_turns(const cli_tuner *t) {
    return (int)fmin(fmax(DUEL_MS / turn_ms(t), FEWEST_TURNS), t->model->remote ? MAX_REMOTE_TURNS : MAX_TURNS);
}

double cli_seconds_to_confirm(const cli_tuner *t) {
    const double leeway = 1.25;
    return leeway * (t->build_seconds + DUELS * (count_turns(t) + 1) * turn_ms(t) / 1e3);
}

typedef struct {
    cli_comparison *kernels;
    double *extra_ms; /* that the tuned model takes in each kernel, and then in the rest */
    bool agrees;
} duel;

static bool outputs_agree(cli_subject a, cli_subject b) {
    for (int i = 0; i < tn_model_output_count(a.built); i++)
        if (!cli_agrees(tn_session_output(a.session, i), tn_session_output(b.session, i))) return false;
    return true;
}

/* Each duel loads both models anew, as where their memory happens to lie is worth a few percent in some kernels. */
static duel hold_duel(tn_ctx *c, const cli_tuner *t, cli_build tuned) {
    int turns = count_turns(t), parts = t->kernels.len + 1;
    contender both[2] = {enter(c, t, t->untuned, turns), enter(c, t, tuned, turns)};
    duel d = {TN_NEW(c, cli_comparison, parts), TN_NEW(c, double, parts),
              outputs_agree(both[1].subject, both[0].subject)};
    for (int turn = 0; turn < turns && d.agrees; turn++)
        for (int i = 0; i < 2; i++) take_turn(c, t, &both[(i + turn) % 2]);
    for (int i = 0; i < parts && d.agrees; i++) {
        d.kernels[i] = cli_compare_times(c, both[1].ms[i], both[0].ms[i], turns);
        d.extra_ms[i] = (d.kernels[i].ratio - 1) * cli_median(both[0].ms[i], turns);
    }
    return d;
}

static cli_build build_leaders(tn_ctx *c, cli_tuner *t) {
    tn_records leaders = {0};
    TN_EACH (k, t->kernels) {
        if (!cli_leader(k)) continue;
        tn_record *record = tn_copy(c, cli_leader(k), sizeof *record);
        record->verdict = TN_KEPT;
        TN_PUSH(c, leaders.list, record);
    }
    tn_job job = t->job;
    job.settings.records = &leaders;
    tn_compiled compiled = tn_compile_job(c, job);
    return write_build(c, t, &compiled, "tuned.tenon");
}

/* Each agreed with its default, so their rounding has added up, or has tipped a choice such as which box is best. */
static void blame_for_outputs(cli_tuner *t) {
    TN_EACH (k, t->kernels)
        TN_EACH (record, k->tried)
            if (record->verdict == TN_PROMISING && (t->keeps_sums || cli_changes_sums(k, record->knobs)))
                record->verdict = TN_DIFFERS;
    t->keeps_sums = true;
}

static void keep(const cli_kernel *k, tn_record *winner) {
    TN_EACH (record, k->tried)
        if (record->verdict >= TN_PROMISING) record->verdict = TN_NO_GAIN;
    winner->verdict = TN_KEPT;
}

/* Drops the leader unless it won every duel, and by more than the record that it would replace. */
static bool survives(const cli_kernel *k, int number, const duel *duels) {
    tn_record *leader = cli_leader(k), *kept = cli_kept(k);
    if (leader == kept) return true;
    bool wins = true;
    leader->ratio = 0;
    for (const duel *d = duels; d < duels + DUELS; d++) {
        wins &= d->kernels[number].wins;
        leader->ratio += d->kernels[number].ratio / DUELS;
    }
    if (!wins || (kept && kept->ratio > 0 && leader->ratio >= kept->ratio)) leader->verdict = TN_NO_GAIN;
    return leader->verdict == TN_PROMISING;
}

bool cli_confirm(tn_ctx *c, cli_tuner *t) {
    cli_build tuned = build_leaders(c, t);
    duel duels[DUELS];
    for (int i = 0; i < DUELS; i++) {
        duels[i] = hold_duel(c, t, tuned);
        if (duels[i].agrees) continue;
        blame_for_outputs(t);
        return true;
    }
    /* What the winners gain must outweigh what they cost all the other kernels. */
    bool *stays = TN_NEW(c, bool, t->kernels.len + 1), has_changed = false;
    stays[t->kernels.len] = true;
    TN_EACH (k, t->kernels) has_changed |= !(stays[k_at] = survives(k, k_at, duels));
    for (const duel *d = duels; d < duels + DUELS; d++) {
        double extra_ms = 0;
        for (int i = 0; i <= t->kernels.len; i++) extra_ms += stays[i] ? d->extra_ms[i] : 0;
        if (extra_ms >= 0) return has_changed;
    }
    TN_EACH (k, t->kernels)
        if (stays[k_at] && cli_leader(k)) keep(k, cli_leader(k));
    return true;
}
