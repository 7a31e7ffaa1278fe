#include "cli/tuning.h"

#include <string.h>

#include "cli/terminal.h"
#include "targets/common/tuning.h"

void cli_warn_of_tuning(tn_ctx *c, const cli_options *options, cli_steps steps, const char *target, int threads) {
    if (!options->tuning) return;
    bool has_effect = false;
    TN_EACH (step, steps) has_effect |= strncmp(step->kind, TN_TUNED_PREFIX, strlen(TN_TUNED_PREFIX)) == 0;
    const tn_records *records = tn_read_records(c, options->tuning);
    const tn_record *kept = NULL;
    TN_EACH (record, records->list)
        if (record->verdict == TN_KEPT && strcmp(record->target, target) == 0) kept = record;
    const char *path = tn_quoted(c, options->tuning);
    if (!kept) cli_tell("warning", tn_format(c, "%s changes nothing: no candidate in it has beaten the default", path));
    else if (!has_effect)
        cli_tell("warning", tn_format(c,
                                      "%s changes nothing: its kernels are another model's, or have other sizes; give "
                                      "`tenon tune` and this command the same --shape",
                                      path));
    else if (threads && threads != kept->threads)
        cli_tell("warning", tn_format(c, "%s was measured on %s, and may not suit %d; tune with --threads %d", path,
                                      cli_count_text(c, kept->threads, "thread"), threads, threads));
}
