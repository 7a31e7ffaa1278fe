/* The state that the two halves of the VTA simulator share. simulator.c decides when each instruction runs, and chip.c
 * carries it out. */
#ifndef TN_RUNTIME_DEVICES_VTA_CHIP_H
#define TN_RUNTIME_DEVICES_VTA_CHIP_H

#include "runtime/devices/vta/simulator.h"

/* For hazard detection, the last instruction that accessed a buffer element: one from the compute unit, and one from
 * the load or store unit. Instructions are numbered from 1 here, so 0 means none. */
typedef struct {
    int32_t by_compute, by_other;
} tn_vta_marks;

struct tn_vta_chip {
    tn_vta_config config;
    int64_t depths[TN_VTA_BUFFERS];
    /* Every value takes 4 bytes. Inputs and weights are stored as floats, which are much faster to multiply, and in
     * which the dot product of one block is still exact. */
    void *buffers[TN_VTA_BUFFERS];
    tn_vta_marks *marks[TN_VTA_BUFFERS];
};

/* A vector clock: for each unit, its last instruction that is certain to have finished, whatever the timing. */
typedef struct {
    int32_t finished[TN_VTA_UNITS];
} tn_vta_clock;

/* Carries out a whole instruction, and reports its cost. The clock `known` already includes the instruction itself. */
tn_status tn_vta_execute(tn_vta_chip *chip, const tn_vta_dram *dram, const tn_vta_instruction *instruction,
                         const tn_vta_clock *known, tn_counters *cost, tn_error *err);

#endif
