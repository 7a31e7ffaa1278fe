#include <inttypes.h>

#include "cli/reports/reports.h"
#include "cli/terminal.h"

static double share(int64_t part, int64_t whole) { return whole ? (double)part / (double)whole : 0; }

void cli_json_counters(tn_json *json, const tn_counters *counters) {
    if (!counters) return;
    tn_json_integer(json, "cycles", counters->cycles);
    tn_json_integer(json, "gemm_cycles", counters->gemm_cycles);
    tn_json_integer(json, "alu_cycles", counters->alu_cycles);
    tn_json_number(json, "gemm_utilization", share(counters->gemm_cycles, counters->cycles));
    tn_json_integer(json, "dram_bytes_read", counters->bytes_read);
    tn_json_integer(json, "dram_bytes_written", counters->bytes_written);
}

void cli_print_counters(tn_ctx *c, tn_text *out, const tn_counters *k) {
    if (!k) return;
    tn_print(c, out, "%" PRId64 " simulated cycles: GEMM %.1f%%, ALU %.1f%%; DRAM %s read, %s written\n", k->cycles,
             100 * share(k->gemm_cycles, k->cycles), 100 * share(k->alu_cycles, k->cycles),
             cli_amount_text(c, (double)k->bytes_read, "B"), cli_amount_text(c, (double)k->bytes_written, "B"));
}

void cli_print_kernel_counters(tn_ctx *c, tn_text *out, const tn_profile_report *profile) {
    const tn_counters *total = profile->whole->counters;
    if (!total || !total->cycles) return;
    cli_table table = {"rlrrrrrl"};
    cli_table_row(c, &table, "step", "kind", "cycles", "GEMM %", "ALU %", "read", "written", "layers");
    for (int step = 0; step < profile->kernel_count; step++) {
        const tn_counters *k = profile->kernels[step]->counters;
        const tn_step_info *info = profile->kernels[step]->info;
        if (!k->cycles) continue;
        cli_table_row(c, &table, tn_format(c, "%d", step), info->kind, tn_format(c, "%" PRId64, k->cycles),
                      tn_format(c, "%.1f", 100 * share(k->gemm_cycles, k->cycles)),
                      tn_format(c, "%.1f", 100 * share(k->alu_cycles, k->cycles)),
                      cli_amount_text(c, (double)k->bytes_read, "B"), cli_amount_text(c, (double)k->bytes_written, "B"),
                      info->layers);
    }
    tn_print(c, out, "\n");
    cli_table_print(c, out, &table);
}
