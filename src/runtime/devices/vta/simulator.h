/* A VTA simulator. It runs a binary instruction stream, counts its cycles, and detects errors that hardware would
 * not. */
#ifndef TN_RUNTIME_DEVICES_VTA_SIMULATOR_H
#define TN_RUNTIME_DEVICES_VTA_SIMULATOR_H

#include <tenon/device.h>

#include "runtime/devices/vta/dram.h"
#include "runtime/devices/vta/isa.h"

typedef struct tn_vta_chip tn_vta_chip;

/* Returns NULL if it is out of memory. Release the chip with free(). */
tn_vta_chip *tn_vta_new_chip(const tn_vta_config *config);

/* Runs the instructions in the last DRAM region, starting with empty on-chip buffers, and adds to the counters. A
 * deadlock, a hazard or an out-of-range access fails with TN_RUN_FAILED. */
tn_status tn_vta_simulate(tn_vta_chip *chip, const tn_vta_dram *dram, tn_counters *counters, tn_error *err);

#endif
