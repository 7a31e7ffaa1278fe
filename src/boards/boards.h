/* The boards that Tenon writes firmware for. */
#ifndef TN_BOARDS_BOARDS_H
#define TN_BOARDS_BOARDS_H

#include "support/text.h"

typedef struct {
    const char *name, *aliases;
    const char *cpu;
    int64_t flash_bytes, ram_bytes;
    /* A real board's name in Zephyr, which knows its UART. NULL for one of QEMU's, whose name is the machine's. */
    const char *zephyr_name;
    uint32_t flash_address, ram_address, uart_address;
    int uart_irq, clock_mhz;
    bool has_stm32_uart; /* and not Arm's CMSDK one */
} tn_board;

/* An empty row ends it. */
extern const tn_board tn_boards[];

const tn_board *tn_find_board(tn_ctx *c, const char *name);

/* QEMU's virtual clock gives each instruction 2^7 ns, which is long enough for the slowest board's SysTick to count. */
enum { TN_QEMU_INSTRUCTION_NS = 128 };
#define TN_QEMU "qemu-system-arm"
#define TN_QEMU_OPTIONS "-display none -monitor none -icount shift=7,sleep=off"

#endif
