/* The CPU's back end, with each kernel's knobs taken from tuning records. */
#include "ops/ops.h"
#include "targets/common/stage_key.h"
#include "targets/common/steps.h"
#include "targets/common/tuned.h"
#include "targets/cpu/target.h"

typedef struct {
    const tn_machine *machine;
    tn_map records; /* by key */
    tn_sites *sites;
} tuning;

/* Returns the machine with these knobs asked for. Any that it already asks for are not the tuner's to change. */
static tn_machine machine_with(tn_machine machine, tn_knobs knobs) {
    for (int knob = 0; knob < TN_KNOB_COUNT; knob++)
        if (!machine.knobs.v[knob]) machine.knobs.v[knob] = knobs.v[knob];
    return machine;
}

static tn_functions build_site(tn_ctx *c, const tn_site *site, tn_knobs wanted) {
    tn_machine machine = machine_with(*(const tn_machine *)site->settings, wanted);
    tn_backend cpu = tn_cpu_backend(&machine);
    return cpu.build(c, &cpu, &site->stage);
}

static tn_knobs choose_knobs(tn_ctx *c, const tn_site *site, tn_knobs wanted) {
    tn_machine machine = machine_with(*(const tn_machine *)site->settings, wanted);
    return tn_chosen_knobs(c, &machine, &site->stage);
}

static bool has_fixed_sizes(const tn_stage *stage) {
    const tn_node *n = stage->anchor;
    const tn_window *window = tn_window_of(n);
    bool is_fixed = tn_is_static(n->shape) && (!stage->producer || has_fixed_sizes(stage->producer));
    TN_EACH (input, n->in) is_fixed &= tn_is_static(input->shape);
    return is_fixed && (!window || (tn_is_static(window->pad_before) && tn_is_static(window->pad_after)));
}

static tn_functions build(tn_ctx *c, const tn_backend *backend, const tn_stage *stage) {
    const tuning *t = backend->settings;
    tn_machine machine = *t->machine;
    tn_backend cpu = tn_cpu_backend(&machine);
    if (!stage->anchor || !has_fixed_sizes(stage)) return cpu.build(c, &cpu, stage);

    const char *key = tn_stage_key(c, stage);
    const tn_record *record = tn_find_record(c, &t->records, key);
    if (record) {
        machine = machine_with(machine, record->knobs);
        machine.l2_bytes = record->l2_bytes;
    }
    tn_functions kernels = cpu.build(c, &cpu, stage);
    TN_PUSH(
        c, *t->sites,
        (tn_site){key, *stage, kernels, record != NULL, t->machine->l2_bytes, build_site, choose_knobs, t->machine});
    return kernels;
}

void tn_lower_tuned(tn_ctx *c, tn_compilation *unit, const tn_machine *machine) {
    const tn_settings *settings = unit->settings;
    tuning t = {machine, tn_index_records(c, settings->records, &settings->target), &unit->result.sites};
    tn_lower_with(c, unit, (tn_backend){build, &t});
    tn_mark_tuned_kernels(c, unit->result.sites);
}
