/* Puts what a board says has gone wrong into words. */
#include <inttypes.h>
#include <string.h>

#include "boards/proxy.h"

static const char *const causes[TN_FAULT_CAUSES] = {
    [TN_FAULT_OTHER] = "an unexpected exception",
    [TN_FAULT_UNDEFINED_INSTRUCTION] = "an undefined instruction",
    [TN_FAULT_BAD_ACCESS] = "an access to memory that is not there, or is protected",
    [TN_FAULT_BAD_JUMP] = "a jump to what is not code",
    [TN_FAULT_UNALIGNED] = "an unaligned access",
    [TN_FAULT_DIVISION_BY_ZERO] = "a division by zero",
    [TN_FAULT_NO_FPU] = "a floating-point instruction with the FPU off",
};

static const char *place_of(tn_ctx *c, const tn_manifest *manifest, uint64_t step) {
    if (step >= (uint64_t)manifest->step_count) return "outside the model";
    const tn_step_info *info = &manifest->steps[step];
    return tn_format(c, "in layer '%.600s' (step %d, %s)", info->layers, (int)step, info->kind);
}

void tn_fail_with_fault(tn_ctx *c, const tn_exported *e, const tn_line *line, tn_answer fault) {
    enum { CAUSE, STEP, PC, ADDRESS, STATUS, FIELDS };
    uint64_t field[FIELDS] = {0};
    for (int i = 0; i < FIELDS && 4 * (i + 1) <= fault.size; i++) field[i] = tn_uart_get(fault.fields + 4 * i, 4);
    const char *place = place_of(c, &e->manifest, field[STEP]);
    bool is_zephyr = e->board->zephyr_name != NULL;
    if (field[CAUSE] == TN_FAULT_STACK_OVERFLOW)
        tn_fail(c, TN_REMOTE, "%s had a stack overflow %s; export the project, raise %s, and build it again",
                line->name, place, is_zephyr ? "CONFIG_MAIN_STACK_SIZE in prj.conf" : "STACK_BYTES in link.ld");
    tn_fail(c, TN_REMOTE,
            "%s had a hard fault %s: %s%s (pc 0x%08" PRIx64 ", %s 0x%" PRIx64
            "). `addr2line -fe` on the firmware's ELF "
            "file names the code at that pc; if it is as Tenon wrote it, please report this, with the model",
            line->name, place, causes[field[CAUSE] < TN_FAULT_CAUSES ? field[CAUSE] : TN_FAULT_OTHER],
            field[ADDRESS] ? tn_format(c, ", at 0x%08" PRIx64, field[ADDRESS]) : "", field[PC],
            is_zephyr ? "Zephyr's reason" : "CFSR", field[STATUS]);
}

void tn_fail_with_noise(tn_ctx *c, const tn_line *line) {
    tn_fail(c, TN_REMOTE,
            "the line to %s is too noisy: no frame got through whole. Check the cable, that the port is the board's "
            "console at 115200 baud, and that the board has Tenon's firmware (--flash puts it on a real one)",
            line->name);
}

int64_t tn_check_greeting(tn_ctx *c, const tn_exported *e, const tn_line *line, tn_answer greeting) {
    enum { HASH_AT = 8, NAME_AT = HASH_AT + TN_BOARD_HASH_LENGTH };
    const char *cure = e->board->zephyr_name ? "add --flash to replace it"
                                             : "export and build it again, or leave out --serial to have Tenon do so";
    if (!greeting.type)
        tn_fail(c, TN_REMOTE, "%s does not answer; check the port, and that the board has Tenon's firmware%s",
                line->name, e->board->zephyr_name ? ", which --flash puts there" : "");
    bool is_understood = greeting.type == TN_SAY_GREETING && greeting.size >= NAME_AT &&
                         tn_uart_get(greeting.fields, 4) == TN_BOARD_PROTOCOL && tn_uart_get(greeting.fields + 4, 4);
    if (!is_understood)
        tn_fail(c, TN_REMOTE, "%s has stale firmware, from another version of Tenon; %s", line->name, cure);
    /* These are on the stack, because the arena would grow with every run. */
    char hash[TN_BOARD_HASH_LENGTH + 1] = "", name[TN_UART_MAX_PAYLOAD] = "";
    memcpy(hash, greeting.fields + HASH_AT, TN_BOARD_HASH_LENGTH);
    memcpy(name, greeting.fields + NAME_AT, (size_t)(greeting.size - NAME_AT));
    if (strcmp(name, e->board->name) != 0)
        tn_fail(c, TN_REMOTE, "%s has firmware for %s, not for %s; correct --board or --serial", line->name,
                tn_quoted(c, name), e->board->name);
    if (strcmp(hash, e->footprint.hash) != 0)
        tn_fail(c, TN_REMOTE,
                "%s has stale firmware: its model's hash is %s, but this one's is \"%s\". It was built from another "
                "model, with other options or by another version of Tenon (`verify` and --dump-tensors need a build of "
                "their own); %s",
                line->name, tn_quoted(c, hash), e->footprint.hash, cure);
    return (int64_t)tn_uart_get(greeting.fields + 4, 4);
}
