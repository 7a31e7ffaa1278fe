/* The port for the boards that QEMU emulates: start-up, a UART, SysTick and the fault handler. It sets up no clock and
 * no pin, which a real chip would need. */
#include <stdbool.h>
#include <string.h>

#include "agent.h"
#include "config.h"

#define REGISTER(address) (*(volatile uint32_t *)(address)) /* NOLINT(performance-no-int-to-ptr) */
#define SYSTICK_CONTROL REGISTER(0xe000e010)
#define SYSTICK_RELOAD REGISTER(0xe000e014)
#define SYSTICK_VALUE REGISTER(0xe000e018)
#define NVIC_ENABLE REGISTER(0xe000e100 + TN_UART_IRQ / 32 * 4)
#define NVIC_DISABLE REGISTER(0xe000e180 + TN_UART_IRQ / 32 * 4)
#define NVIC_UNPEND REGISTER(0xe000e280 + TN_UART_IRQ / 32 * 4)
#define AIRCR REGISTER(0xe000ed0c)
#define CFSR REGISTER(0xe000ed28)
#define MMFAR REGISTER(0xe000ed34)
#define BFAR REGISTER(0xe000ed38)
#define CPACR REGISTER(0xe000ed88)
#define MPU_CONTROL REGISTER(0xe000ed94)
#define MPU_BASE REGISTER(0xe000ed9c)
#define MPU_ATTRIBUTES REGISTER(0xe000eda0)
#define UART(offset) REGISTER(TN_UART_ADDRESS + (offset))

/* From link.ld. The stack is the lowest thing in RAM but for its guard, so an overflow harms nothing else. */
extern char tn_flash[], tn_flash_end[], tn_guard[], tn_stack_limit[], tn_stack_top[];
extern char tn_data_in_flash[], tn_data_start[], tn_data_end[], tn_bss_start[], tn_bss_end[];

#ifdef TN_UART_IS_STM32
static void start_uart(void) { UART(0xc) = 0x202c; /* on, in both directions, and interrupting when it has a byte */ }
static bool has_byte(void) { return UART(0) & 0x20; }
static bool can_send(void) { return UART(0) & 0x80; }
static void acknowledge_interrupt(void) {}
#define UART_DATA UART(4)
#else /* Arm's CMSDK */
static void start_uart(void) { UART(0x10) = 16, UART(8) = 0xb; /* the least divisor, and then as above */ }
static bool has_byte(void) { return UART(4) & 2; }
static bool can_send(void) { return !(UART(4) & 1); }
static void acknowledge_interrupt(void) { UART(0xc) = 2; }
#define UART_DATA UART(0)
#endif

static bool has_faulted;

/* The UART's interrupt is never taken, but it wakes the core, except in a handler, which outranks it. */
static void sleep_until_byte(void) {
    const uint32_t bit = UINT32_C(1) << TN_UART_IRQ % 32;
    __asm__ volatile("cpsid i");
    NVIC_ENABLE = bit;
    for (acknowledge_interrupt(), NVIC_UNPEND = bit; !has_byte(); acknowledge_interrupt(), NVIC_UNPEND = bit)
        if (!has_faulted) __asm__ volatile("wfi");
    NVIC_DISABLE = bit;
    __asm__ volatile("dsb; isb; cpsie i");
}

uint8_t tn_port_receive(void) {
    if (!has_byte()) sleep_until_byte();
    return (uint8_t)UART_DATA;
}

void tn_port_send(uint8_t byte) {
    while (!can_send()) continue;
    UART_DATA = byte;
}

enum { SYSTICK_PERIOD = 1 << 24 };
static volatile uint32_t periods;

static void count_period(void) { periods++; }

uint32_t tn_port_ticks_per_second(void) { return TN_CLOCK_HZ; }

void tn_port_start_clock(void) {
    periods = 0;
    SYSTICK_RELOAD = SYSTICK_PERIOD - 1;
    SYSTICK_VALUE = 0;
    SYSTICK_CONTROL = 7; /* on, interrupting, by the core's clock */
}

uint64_t tn_port_stop_clock(void) {
    uint32_t whole, left;
    do whole = periods, left = SYSTICK_VALUE;
    while (whole != periods);
    SYSTICK_CONTROL = 4;
    return (uint64_t)whole * SYSTICK_PERIOD + (SYSTICK_PERIOD - left) % SYSTICK_PERIOD;
}

void tn_port_restart(void) {
    AIRCR = 0x05fa0004;
    for (;;) continue;
}

static const struct {
    uint32_t bits; /* of CFSR */
    tn_fault_cause cause;
} causes[] = {
    {0x103030, TN_FAULT_STACK_OVERFLOW}, {0x10000, TN_FAULT_UNDEFINED_INSTRUCTION},
    {0x602, TN_FAULT_BAD_ACCESS},        {0x60101, TN_FAULT_BAD_JUMP},
    {0x1000000, TN_FAULT_UNALIGNED},     {0x2000000, TN_FAULT_DIVISION_BY_ZERO},
    {0x80000, TN_FAULT_NO_FPU},
};

/* `frame` is where the core tried to save its registers. */
__attribute__((used)) static void report_fault(const uint32_t *frame, uint32_t pc) {
    uint32_t status = CFSR, address = status & 0x80 ? MMFAR : status & 0x8000 ? BFAR : 0;
    tn_fault_cause cause = TN_FAULT_OTHER;
    for (size_t i = 0; i < sizeof causes / sizeof *causes && !cause; i++)
        if (status & causes[i].bits) cause = causes[i].cause;
    if ((uintptr_t)frame < (uintptr_t)tn_stack_limit) cause = TN_FAULT_STACK_OVERFLOW;
    has_faulted = true;
    tn_agent_report_fault(cause, cause == TN_FAULT_STACK_OVERFLOW ? 0 : pc, address, status);
}

/* This reads the pc from the exception frame, if that lies within the stack, and then resets the stack pointer, since
 * the stack may be what failed. It also cancels the lazy saving of the FPU's registers to the old stack. */
__attribute__((naked)) static void take_fault(void) {
    __asm__("mov r0, sp\n"
            "ldr r1, =tn_stack_limit\n"
            "cmp r0, r1\n"
            "it hs\n"
            "ldrhs r1, [r0, #24]\n"
            "ldr r2, =0xe000ef34\n"
            "movs r3, #0\n"
            "str r3, [r2]\n"
            "ldr r2, =tn_stack_top\n"
            "mov sp, r2\n"
            "b report_fault\n"
            ".ltorg");
}

#if __ARM_ARCH >= 8
static void guard_stack(void) { __asm__ volatile("msr msplim, %0" : : "r"(tn_stack_limit)); }
#else
enum { FORBIDDEN = 1 << 28, READ_ONLY = 6 << 24 | 1 << 17 };

/* The size is a power of 2. Where regions overlap, the higher number counts. */
static void protect(uint32_t region, uintptr_t start, uint32_t bytes, uint32_t access) {
    MPU_BASE = start | 0x10 | region;
    MPU_ATTRIBUTES = access | (uint32_t)(__builtin_ctz(bytes) - 1) << 1 | 1;
}

/* A large frame can step over the guard, to where a board may ignore writes. So all below the RAM is guarded too. */
static void guard_stack(void) {
    protect(0, 0, 0x20000000, FORBIDDEN);
    protect(1, (uintptr_t)tn_flash, (uintptr_t)tn_flash_end - (uintptr_t)tn_flash, READ_ONLY);
    protect(2, (uintptr_t)tn_guard, 1024, FORBIDDEN);
    MPU_CONTROL = 5; /* on, and the rest of memory is as usual */
}
#endif

void tn_reset(void) {
    CPACR |= 0xf << 20; /* the FPU, and Helium */
    guard_stack();
    __asm__ volatile("dsb; isb" : : : "memory");
    memcpy(tn_data_start, tn_data_in_flash, (uintptr_t)tn_data_end - (uintptr_t)tn_data_start);
    memset(tn_bss_start, 0, (uintptr_t)tn_bss_end - (uintptr_t)tn_bss_start);
    start_uart();
    tn_agent_serve();
}

__attribute__((section(".vectors"), used)) static const struct {
    char *stack;
    void (*handlers[15])(void);
} vectors = {tn_stack_top,
             {tn_reset, take_fault, take_fault, take_fault, take_fault, take_fault, take_fault, [14] = count_period}};
