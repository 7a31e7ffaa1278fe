#include "compiler/manifest.h"

#include <string.h>

#include "ir/expr/walk.h"
#include "ir/loop/symbols.h"
#include "ir/print.h"
#include "ops/core/state.h"
#include "support/map.h"

tn_tensor_info tn_describe_tensor(tn_ctx *c, const char *name, const tn_node *n) {
    int64_t *shape = TN_NEW(c, int64_t, tn_rank(n));
    const char **dim_names = TN_NEW(c, const char *, tn_rank(n));
    for (int i = 0; i < tn_rank(n); i++) {
        tn_expr *dim = n->shape.v[i];
        shape[i] = tn_is_const(dim) ? dim->value.i : -1;
        dim_names[i] = tn_is_const(dim) ? "" : tn_expr_text(c, tn_spell_out(c, dim));
    }
    return (tn_tensor_info){name, tn_dtype_to_dlpack(n->dtype), tn_rank(n), shape, dim_names};
}

typedef struct {
    TN_LIST(tn_check_info) list;
    tn_map seen;
} rules;

static void number_rules(tn_ctx *c, const tn_function *function, rules *found) {
    TN_EACH (part, function->parts) number_rules(c, part->original, found);
    tn_block stmts = tn_all_stmts(c, function->body);
    TN_EACH (s, stmts) {
        tn_exprs exprs = tn_stmt_exprs(c, s);
        TN_EACH (e, exprs) {
            tn_exprs parts = e->has & TN_HAS_CHECK ? tn_parts(c, e) : (tn_exprs){0};
            TN_EACH (part, parts) {
                if (part->op != TN_CHECK || tn_map_get(&found->seen, part->rule)) continue;
                tn_map_put(c, &found->seen, part->rule, part);
                part->rule->number = found->list.len;
                TN_PUSH(c, found->list, (tn_check_info){part->rule->where, part->rule->what});
            }
        }
    }
}

void tn_add_rule(tn_ctx *c, tn_manifest *manifest, tn_rule *rule) {
    tn_check_info *checks = TN_NEW(c, tn_check_info, manifest->check_count + 1);
    for (int i = 0; i < manifest->check_count; i++) checks[i] = manifest->checks[i];
    rule->number = manifest->check_count++;
    checks[rule->number] = (tn_check_info){rule->where, rule->what};
    manifest->checks = checks;
}

static bool reads_seed(const tn_function *host) {
    TN_EACH (buffer, host->buffers)
        if (buffer->kind == TN_BUFFER_SEED) return true;
    return false;
}

static const tn_state_info *describe_states(tn_ctx *c, tn_nodes states) {
    tn_state_info *infos = TN_NEW(c, tn_state_info, states.len);
    TN_EACH (n, states) {
        const tn_state_attrs *attrs = tn_state_of(n);
        infos[n_at] =
            (tn_state_info){tn_describe_tensor(c, attrs->name, n), (int)attrs->axis, attrs->is_replaced, attrs->window};
    }
    return infos;
}

tn_manifest tn_make_manifest(tn_ctx *c, const tn_host_program *program, tn_memory_plan memory,
                             const tn_target *target) {
    tn_tensor_info *inputs = TN_NEW(c, tn_tensor_info, program->inputs.len);
    tn_tensor_info *outputs = TN_NEW(c, tn_tensor_info, program->outputs.len);
    for (int i = 0; i < program->inputs.len; i++)
        inputs[i] = tn_describe_tensor(c, program->inputs.v[i]->name, program->inputs.v[i]);
    for (int i = 0; i < program->outputs.len; i++)
        outputs[i] = tn_describe_tensor(c, program->output_names.v[i], program->outputs.v[i]);

    tn_step_info *steps = TN_NEW(c, tn_step_info, program->kernels.len);
    rules found = {0};
    int64_t scratch_bytes = 0;
    number_rules(c, program->host, &found);
    TN_EACH (kernel, program->kernels) {
        steps[kernel->step] = kernel->info;
        number_rules(c, kernel, &found);
        if (tn_is_const(kernel->scratch_bytes)) scratch_bytes = tn_imax(scratch_bytes, kernel->scratch_bytes->value.i);
    }
    /* An interpreted model keeps its manifest, and may outlive the compiler that parsed the target. */
    return (tn_manifest){.target = tn_format(c, "%s", target->text),
                         .arch = target->cpu ? target->cpu->arch : "",
                         .features = target->cpu ? tn_cpu_needed_by(c, target->cpu, program)->features : "",
                         .input_count = program->inputs.len,
                         .output_count = program->outputs.len,
                         .step_count = program->kernels.len,
                         .check_count = found.list.len,
                         .inputs = inputs,
                         .outputs = outputs,
                         .input_needed = program->input_needed,
                         .steps = steps,
                         .checks = found.list.v,
                         .arena_bytes = memory.arena_bytes,
                         .scratch_bytes = scratch_bytes,
                         .slot_count = memory.slots,
                         .derived_bytes = memory.derived_bytes,
                         .needs_seed = reads_seed(program->host),
                         .state_count = program->states.len,
                         .states = describe_states(c, program->states)};
}
