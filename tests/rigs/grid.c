#include "grid.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "stand_in.h"

/* The odd cache line keeps the stacks' tops out of each other's cache sets. */
enum { STACK_BYTES = 512 * 1024 + 64, SAVED_REGISTERS = 6 };

typedef enum { READY, AT_WARP_BARRIER, AT_BARRIER, FINISHED } fiber_state;

typedef struct {
    void *stack_pointer;
    fiber_state state;
    int line;
} fiber;

unsigned rig_group, rig_thread;

static fiber fibers[RIG_LARGEST_GROUP];
static _Alignas(64) char stacks[RIG_LARGEST_GROUP][STACK_BYTES];
static void *scheduler;
static const rig_kernel *running;
static const unsigned long long *running_arguments;
static bool is_reversed;

/* swapcontext makes a system call, which is fifty times slower than this. */
void rig_switch(void **save_stack_pointer, void *stack_pointer);
__asm__(".pushsection .text\n"
        "rig_switch:\n"
        "    push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15\n"
        "    mov %rsp, (%rdi)\n"
        "    mov %rsi, %rsp\n"
        "    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx\n"
        "    pop %rax; jmp *%rax\n"
        ".popsection");

static void yield(fiber_state state, int line) {
    fiber *self = &fibers[rig_thread];
    self->state = state, self->line = line;
    rig_switch(&self->stack_pointer, scheduler);
}

void rig_barrier(int line) { yield(AT_BARRIER, line); }
void rig_warp_barrier(int line) { yield(AT_WARP_BARRIER, line); }

static void fiber_main(void) {
    running->run(running_arguments);
    yield(FINISHED, 0);
}

/* The stack is left as if fiber_main had been called, and had switched away at once. */
static void start_fiber(unsigned thread) {
    void **entry = (void **)(stacks[thread] + STACK_BYTES) - 2;
    entry[0] = (void *)fiber_main, entry[1] = NULL;
    fibers[thread] = (fiber){entry - SAVED_REGISTERS, READY};
}

static unsigned in_order(unsigned i, unsigned count) { return is_reversed ? count - 1 - i : i; }

/* The state that these threads are all in. */
static fiber_state common_state(unsigned first, unsigned count) {
    static const char *const doing[] = {"is ready", "waits for its warp", "waits at a barrier", "has returned"};
    const fiber *a = &fibers[first];
    for (const fiber *b = a; b < a + count; b++)
        if (b->state != a->state || b->line != a->line)
            rig_fail("divergent barrier in %s, group %u: thread %u %s (line %d), but thread %d %s (line %d)",
                     running->name, rig_group, first, doing[a->state], a->line, (int)(b - fibers), doing[b->state],
                     b->line);
    return a->state;
}

static void run_warp(unsigned first, unsigned count) {
    for (;;) {
        for (unsigned i = 0; i < count; i++) {
            rig_thread = first + in_order(i, count);
            rig_switch(&scheduler, fibers[rig_thread].stack_pointer);
        }
        if (common_state(first, count) != AT_WARP_BARRIER) return;
        if (count < RIG_WARP) rig_fail("%s uses a whole warp, but has only %u threads in it", running->name, count);
    }
}

static void run_group(unsigned size) {
    unsigned warps = (size + RIG_WARP - 1) / RIG_WARP;
    for (unsigned thread = 0; thread < size; thread++) start_fiber(thread);
    do {
        for (unsigned i = 0; i < warps; i++) {
            unsigned first = in_order(i, warps) * RIG_WARP;
            run_warp(first, size - first < RIG_WARP ? size - first : RIG_WARP);
        }
    } while (common_state(0, size) != FINISHED);
}

void rig_run_grid(rig_launch launch, const unsigned long long *arguments) {
    const rig_kernel *kernel = launch.kernel;
    if (!launch.groups || !launch.group_size || launch.group_size > (unsigned)kernel->largest_group)
        rig_fail("%s cannot run as %u groups of %u threads", kernel->name, launch.groups, launch.group_size);
    const char *order = getenv("RIG_ORDER");
    is_reversed = order && strcmp(order, "reverse") == 0;
    running = kernel, running_arguments = arguments;
    kernel->spoil_shared_memory();
    if (kernel->dynamic_shared) memset(kernel->dynamic_shared, 0xff, RIG_MOST_SHARED);
    for (unsigned i = 0; i < launch.groups; i++) {
        rig_group = in_order(i, launch.groups);
        run_group(launch.group_size);
    }
    for (unsigned at = launch.shared_bytes; kernel->dynamic_shared && at < RIG_MOST_SHARED; at++)
        if (kernel->dynamic_shared[at] != (char)0xff) rig_fail("%s wrote past its shared memory", kernel->name);
}
