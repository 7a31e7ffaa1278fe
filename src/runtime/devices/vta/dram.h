/* The DRAM that one VTA instruction stream sees. Addresses are fixed at compile time, so the compiler and the driver
 * both follow one rule: the kernel's buffers are laid out in order from the second page on, each aligned to a page. */
#ifndef TN_RUNTIME_DEVICES_VTA_DRAM_H
#define TN_RUNTIME_DEVICES_VTA_DRAM_H

#include <stdbool.h>
#include <stdint.h>

/* A kernel's buffers are its inputs, of which there are at most two, followed by these. */
enum { TN_VTA_RESULT, TN_VTA_CONSTANTS, TN_VTA_MICRO_OPS, TN_VTA_INSTRUCTIONS, TN_VTA_FIXED_BUFFERS };
enum { TN_VTA_MAX_REGIONS = 2 + TN_VTA_FIXED_BUFFERS, TN_VTA_PAGE = 4096 };

typedef struct {
    uint8_t *data;
    int64_t address, bytes;
} tn_vta_region;

/* A stream only writes its result and only reads the other regions, so DRAM accesses cannot be hazards. */
typedef struct {
    tn_vta_region regions[TN_VTA_MAX_REGIONS];
    int count;
} tn_vta_dram;

/* Returns the address at which the next region would start. */
static inline int64_t tn_vta_dram_end(const tn_vta_dram *dram) {
    if (!dram->count) return TN_VTA_PAGE;
    const tn_vta_region *last = &dram->regions[dram->count - 1];
    return last->address + (last->bytes + TN_VTA_PAGE - 1) / TN_VTA_PAGE * TN_VTA_PAGE;
}

/* Appends a region, and returns its address. */
static inline int64_t tn_vta_add_region(tn_vta_dram *dram, void *data, int64_t bytes) {
    int64_t address = tn_vta_dram_end(dram);
    dram->regions[dram->count++] = (tn_vta_region){data, address, bytes};
    return address;
}

/* Returns one of the fixed buffers, such as TN_VTA_RESULT. All the regions must have been added. */
static inline const tn_vta_region *tn_vta_fixed_region(const tn_vta_dram *dram, int which) {
    return &dram->regions[dram->count - TN_VTA_FIXED_BUFFERS + which];
}

#endif
