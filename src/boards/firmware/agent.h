/* The agent runs the model for a host on the UART. A port gives it the board: see bare_metal.c or zephyr.c. */
#ifndef TN_BOARDS_FIRMWARE_AGENT_H
#define TN_BOARDS_FIRMWARE_AGENT_H

#include <stdint.h>

#include "protocol.h"

/* Neither function returns. A fault may be reported from its handler, and is then the answer to every request. A port
 * passes 0 for any detail that it does not know. */
void tn_agent_serve(void);
void tn_agent_report_fault(tn_fault_cause cause, uint32_t pc, uint32_t address, uint32_t status);

/* These two block, and must also work in a fault handler. */
uint8_t tn_port_receive(void);
void tn_port_send(uint8_t byte);

uint32_t tn_port_ticks_per_second(void);
void tn_port_start_clock(void);
/* Returns the ticks since the clock was started. */
uint64_t tn_port_stop_clock(void);
void tn_port_restart(void);

#endif
