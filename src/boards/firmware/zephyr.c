/* The port for Zephyr 3.7 or later, on the UART that the board's console would use. */
#include <zephyr/device.h>
#include <zephyr/drivers/uart.h>
#include <zephyr/fatal.h>
#include <zephyr/kernel.h>
#include <zephyr/sys/reboot.h>
#include <zephyr/timing/timing.h>

#include "agent.h"

static const struct device *const uart = DEVICE_DT_GET(DT_CHOSEN(zephyr_console));
static timing_t started;

uint8_t tn_port_receive(void) {
    unsigned char byte;
    while (uart_poll_in(uart, &byte) != 0) continue;
    return byte;
}

void tn_port_send(uint8_t byte) { uart_poll_out(uart, byte); }

uint32_t tn_port_ticks_per_second(void) { return (uint32_t)timing_freq_get(); }

void tn_port_start_clock(void) { started = timing_counter_get(); }

uint64_t tn_port_stop_clock(void) {
    timing_t now = timing_counter_get();
    return timing_cycles_get(&started, &now);
}

void tn_port_restart(void) { sys_reboot(SYS_REBOOT_COLD); }

static tn_fault_cause cause_of(unsigned int reason) {
    switch (reason) {
    case K_ERR_STACK_CHK_FAIL:
    case K_ERR_ARM_USAGE_STACK_OVERFLOW: return TN_FAULT_STACK_OVERFLOW;
    case K_ERR_ARM_USAGE_UNDEFINED_INSTRUCTION: return TN_FAULT_UNDEFINED_INSTRUCTION;
    case K_ERR_ARM_MEM_DATA_ACCESS:
    case K_ERR_ARM_BUS_PRECISE_DATA_BUS:
    case K_ERR_ARM_BUS_IMPRECISE_DATA_BUS: return TN_FAULT_BAD_ACCESS;
    case K_ERR_ARM_MEM_INSTRUCTION_ACCESS:
    case K_ERR_ARM_BUS_INSTRUCTION_BUS: return TN_FAULT_BAD_JUMP;
    case K_ERR_ARM_USAGE_UNALIGNED_ACCESS: return TN_FAULT_UNALIGNED;
    case K_ERR_ARM_USAGE_DIV_0: return TN_FAULT_DIVISION_BY_ZERO;
    case K_ERR_ARM_USAGE_NO_COPROCESSOR: return TN_FAULT_NO_FPU;
    default: return TN_FAULT_OTHER;
    }
}

/* This replaces Zephyr's own handler, which halts. */
void k_sys_fatal_error_handler(unsigned int reason, const struct arch_esf *esf) {
    tn_fault_cause cause = cause_of(reason);
    tn_agent_report_fault(cause, esf && cause != TN_FAULT_STACK_OVERFLOW ? esf->basic.pc : 0, 0, reason);
}

int main(void) {
    if (!device_is_ready(uart)) return 0;
    timing_init();
    timing_start();
    tn_agent_serve();
    return 0;
}
