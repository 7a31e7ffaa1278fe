#include "cli/reports/reports.h"

int64_t cli_flash_bytes(const tn_footprint *f) { return f->weight_bytes + tn_imax(f->code_bytes, 0); }

static void json_measured(tn_json *json, const char *key, int64_t value) {
    if (value < 0) tn_json_string(json, key, NULL);
    else tn_json_integer(json, key, value);
}

void cli_json_footprint(tn_json *json, const tn_footprint *f) {
    if (*f->board) tn_json_string(json, "board", f->board);
    tn_json_string(json, "hash", f->hash);
    json_measured(json, "flash_bytes", f->code_bytes < 0 ? -1 : cli_flash_bytes(f));
    tn_json_integer(json, "weight_bytes", f->weight_bytes);
    json_measured(json, "code_bytes", f->code_bytes);
    tn_json_integer(json, "ram_bytes", f->ram_bytes);
    json_measured(json, "stack_bytes", f->stack_bytes);
}

void cli_json_board(tn_json *json, const tn_board_report *report) {
    json_measured(json, "instructions", report->instructions);
    cli_json_footprint(json, report->footprint);
    json_measured(json, "firmware_flash_bytes", report->firmware_flash_bytes);
    json_measured(json, "firmware_ram_bytes", report->firmware_ram_bytes);
}

void cli_print_board(tn_ctx *c, tn_text *out, const tn_board_report *report) {
    if (!report) return;
    const tn_footprint *f = report->footprint;
    if (report->instructions >= 0)
        tn_print(c, out, "%lld instructions; the times take each as one cycle at %lld MHz\n",
                 (long long)report->instructions, (long long)report->clock_hz / 1000000);
    if (f->code_bytes >= 0 && f->stack_bytes >= 0)
        tn_print(c, out, "%lld bytes of flash, %lld of RAM and %lld of stack\n", (long long)cli_flash_bytes(f),
                 (long long)f->ram_bytes, (long long)f->stack_bytes);
}
