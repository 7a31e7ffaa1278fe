#include "targets/interp/target.h"

#include "passes/passes.h"
#include "targets/common/steps.h"

tn_target tn_parse_interp(tn_ctx *c, const tn_target_kind *kind, tn_strings words) {
    if (words.len > 1) tn_fail(c, TN_BAD_ARGUMENT, "the interpreter takes no options");
    return (tn_target){kind, "interp"};
}

void tn_optimize_for_interp(tn_ctx *c, tn_compilation *unit) {
    tn_run_common_passes(c, unit, tn_fold_constants);
    tn_run_pass(c, unit, "scales", tn_fold_scales);
    tn_run_pass(c, unit, "requantize", tn_merge_requantization);
    tn_run_analysis(c, unit, "layout", tn_choose_layouts);
    tn_run_analysis(c, unit, "fuse", tn_fuse);
}

void tn_lower_for_interp(tn_ctx *c, tn_compilation *unit) { tn_lower_with(c, unit, tn_plain_backend); }

const tn_target_kind tn_interp_kind = {.name = "interp",
                                       .title = "the interpreter",
                                       .parse = tn_parse_interp,
                                       .optimize = tn_optimize_for_interp,
                                       .lower = tn_lower_for_interp};
