/* The files of an export: the model's own three, and a firmware project around them. */
#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "boards/export.h"
#include "generated/firmware_text.h"
#include "support/file.h"

/* Generated code spells out each FMA that it means. Its loads of words and vectors count on memcpy being built in. */
#define MODEL_FLAGS "-O2 -fbuiltin -ffp-contract=off -fno-math-errno"

const char *tn_firmware_flags(tn_ctx *c, const tn_cpu *cpu) {
    tn_text flags = {0};
    for (const char *const *flag = cpu->flags; *flag; flag++) tn_print(c, &flags, "%s ", *flag);
    return tn_format(c, "%s-std=c99 " MODEL_FLAGS " -ffunction-sections -fdata-sections", tn_chars(&flags));
}

/* Fills in $p, $P and $H, as in codegen/standalone/standalone.h. */
static const char *filled(tn_ctx *c, const tn_exported *e, const char *pattern) {
    char *capitals = tn_format(c, "%s", e->footprint.symbol_prefix);
    for (char *at = capitals; *at; at++) *at = (char)toupper(*at);
    tn_text text = {0};
    for (const char *at = pattern; *at;) {
        const char *value = *at != '$'     ? NULL
                            : at[1] == 'p' ? e->footprint.symbol_prefix
                            : at[1] == 'P' ? capitals
                            : at[1] == 'H' ? e->footprint.hash
                                           : NULL;
        size_t plain = 1 + strcspn(at + 1, "$");
        tn_append(c, &text, value ? value : at, value ? strlen(value) : plain);
        at += value ? 2 : plain;
    }
    return tn_chars(&text);
}

static void add(tn_ctx *c, tn_project *project, const tn_exported *e, const char *name, const char *text) {
    TN_PUSH(c, *project, (tn_project_file){filled(c, e, name), filled(c, e, text)});
}

tn_project tn_kernel_files(tn_ctx *c, const tn_exported *e) {
    tn_project project = {0};
    add(c, &project, e, "$p.h", e->code.header);
    add(c, &project, e, "$p.c", e->code.source);
    return project;
}

static const char *config_text(tn_ctx *c, const tn_board *board) {
    tn_text text = {0};
    tn_print(
        c, &text,
        "/* " TN_BANNER " The model and the board that the firmware is for. */\n"
        "#include \"../$p.h\"\n\n"
        "#define TN_MODEL(name) $p_##name\n#define TN_MODEL_HASH $P_HASH\n#define TN_MODEL_ARENA_BYTES $P_ARENA_BYTES\n"
        "#define TN_MODEL_NEEDS_SEED $P_NEEDS_SEED\n#define TN_BOARD_NAME \"%s\"\n",
        board->name);
    if (!board->zephyr_name)
        tn_print(c, &text,
                 "#define TN_CLOCK_HZ %d000000\n#define TN_UART_ADDRESS 0x%08" PRIx32 "\n#define TN_UART_IRQ %d\n%s",
                 board->clock_mhz, board->uart_address, board->uart_irq,
                 board->has_stm32_uart ? "#define TN_UART_IS_STM32\n" : "");
    return tn_chars(&text);
}

static const char *linker_script(tn_ctx *c, const tn_exported *e) {
    const tn_board *board = e->board;
    return tn_format(c,
                     "/* " TN_BANNER " The memory of %s. */\n"
                     "MEMORY {\n"
                     "    FLASH (rx) : ORIGIN = 0x%08" PRIx32 ", LENGTH = %" PRId64 "K\n"
                     "    RAM (rw) : ORIGIN = 0x%08" PRIx32 ", LENGTH = %" PRId64 "K\n"
                     "}\n"
                     "STACK_BYTES = %" PRId64 ";\n"
                     "tn_flash = ORIGIN(FLASH);\ntn_flash_end = ORIGIN(FLASH) + LENGTH(FLASH);\n"
                     "ENTRY(tn_reset)\n\n"
                     "SECTIONS {\n"
                     "    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > FLASH\n"
                     "    .ARM.exidx : { *(.ARM.exidx*) } > FLASH\n"
                     "    .stack (NOLOAD) : {\n"
                     "        tn_guard = .;\n        . += 1K;\n"
                     "        tn_stack_limit = .;\n        . += STACK_BYTES;\n"
                     "        tn_stack_top = .;\n"
                     "    } > RAM\n"
                     "    .data : { tn_data_start = .; *(.data*) tn_data_end = .; } > RAM AT > FLASH\n"
                     "    tn_data_in_flash = LOADADDR(.data);\n"
                     "    .bss (NOLOAD) : { tn_bss_start = .; *(.bss*) *(COMMON) tn_bss_end = .; } > RAM AT > RAM\n"
                     "}\n",
                     board->name, board->flash_address, board->flash_bytes >> 10, board->ram_address,
                     board->ram_bytes >> 10, tn_firmware_stack_bytes(e));
}

static const char *makefile(tn_ctx *c, const tn_exported *e) {
    return tn_format(
        c,
        "# " TN_BANNER " `make` builds firmware.elf. `make run` starts it in QEMU, which prints the port for\n"
        "#     tenon run MODEL --board %s --serial PORT\n"
        "CROSS_COMPILE ?= arm-none-eabi-\n"
        "FLAGS = %s -Wall -Wextra\n"
        "SOURCES = $p.c $p_weights.c firmware/agent.c firmware/frame.c firmware/bare_metal.c\n\n"
        "firmware.elf: $(SOURCES) $p.h $(wildcard firmware/*.h) link.ld\n"
        "\t$(CROSS_COMPILE)gcc $(FLAGS) $(CFLAGS) $(SOURCES) -T link.ld " TN_FIRMWARE_LINK_FLAGS " -o $@\n\n"
        "run: firmware.elf\n\t" TN_QEMU " -M %s " TN_QEMU_OPTIONS " -serial pty -kernel $<\n\n"
        ".PHONY: run\n",
        e->board->name, tn_firmware_flags(c, e->cpu), e->board->name);
}

static const char *zephyr_cmake(tn_ctx *c, const tn_board *board) {
    return tn_format(
        c,
        "# " TN_BANNER " From a Zephyr workspace:\n"
        "#     west build -b %s THIS_FOLDER && west flash\n"
        "#     tenon run MODEL --board %s --serial PORT\n"
        "cmake_minimum_required(VERSION 3.20.0)\n"
        "find_package(Zephyr REQUIRED HINTS $ENV{ZEPHYR_BASE})\n"
        "project($p)\n\n"
        "target_sources(app PRIVATE $p.c $p_weights.c firmware/agent.c firmware/frame.c firmware/zephyr.c)\n"
        "set_source_files_properties($p.c PROPERTIES COMPILE_FLAGS \"" MODEL_FLAGS "\")\n",
        board->zephyr_name, board->name);
}

static const char *zephyr_settings(tn_ctx *c, const tn_exported *e) {
    return tn_format(
        c,
        "# " TN_BANNER "\n"
        "CONFIG_MAIN_STACK_SIZE=%" PRId64 "\nCONFIG_HW_STACK_PROTECTION=y\nCONFIG_FPU=y\n"
        "CONFIG_SPEED_OPTIMIZATIONS=y\nCONFIG_REQUIRES_FULL_LIBC=y\nCONFIG_TIMING_FUNCTIONS=y\nCONFIG_REBOOT=y\n\n"
        "# The agent has the UART to itself.\n"
        "CONFIG_SERIAL=y\nCONFIG_CONSOLE=n\nCONFIG_UART_CONSOLE=n\nCONFIG_BOOT_BANNER=n\n",
        tn_firmware_stack_bytes(e));
}

tn_project tn_project_files(tn_ctx *c, const tn_exported *e) {
    tn_project project = tn_kernel_files(c, e);
    const char *weights = tn_print_weights(c, e->code.weights, e->footprint.symbol_prefix, e->cpu);
    TN_PUSH(c, project, (tn_project_file){filled(c, e, "$p_weights.c"), weights});
    if (!e->board) return project;
    bool is_zephyr = e->board->zephyr_name != NULL;
    for (int i = 0; i < TN_COUNT(tn_firmware_sources); i++)
        if (strcmp(tn_firmware_sources[i].name, is_zephyr ? "bare_metal.c" : "zephyr.c") != 0)
            add(c, &project, e, tn_format(c, "firmware/%s", tn_firmware_sources[i].name),
                tn_format(c, "/* " TN_BANNER " */\n%s", tn_firmware_sources[i].text));
    add(c, &project, e, "firmware/config.h", config_text(c, e->board));
    add(c, &project, e, is_zephyr ? "CMakeLists.txt" : "Makefile",
        is_zephyr ? zephyr_cmake(c, e->board) : makefile(c, e));
    add(c, &project, e, is_zephyr ? "prj.conf" : "link.ld", is_zephyr ? zephyr_settings(c, e) : linker_script(c, e));
    return project;
}

typedef struct {
    tn_project project;
    const char *folder;
} writing;

static void write_files(tn_ctx *c, void *argument) {
    const writing *w = argument;
    TN_EACH (file, w->project) {
        const char *path = tn_path_join(c, w->folder, file.name);
        tn_make_folders(c, tn_path_folder(c, path));
        tn_write_with_banner(c, path, file.text);
    }
}

void tn_write_project(tn_ctx *c, tn_project project, const char *folder) {
    TN_EACH (file, project) tn_check_banner(c, tn_path_join(c, folder, file.name), "export to another folder");
    tn_write_together(c, write_files, &(writing){project, folder});
}
