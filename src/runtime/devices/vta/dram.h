/* The DRAM that one instruction stream sees. Its addresses are fixed when it is compiled, by this rule: the kernel's
 * buffers lie in their order from the second page on, and each starts a page. */
#ifndef TN_RUNTIME_DEVICES_VTA_DRAM_H
#define TN_RUNTIME_DEVICES_VTA_DRAM_H

#include <stdbool.h>
#include <stdint.h>

/* The buffers are up to two inputs, and then these. */
enum { TN_VTA_RESULT, TN_VTA_CONSTANTS, TN_VTA_MICRO_OPS, TN_VTA_INSTRUCTIONS, TN_VTA_FIXED_BUFFERS };
enum { TN_VTA_MAX_REGIONS = 2 + TN_VTA_FIXED_BUFFERS, TN_VTA_PAGE = 4096 };

typedef struct {
    uint8_t *data;
    int64_t address, bytes;
} tn_vta_region;

/* A stream writes its result, and reads the rest. So only the on-chip buffers can have hazards. */
typedef struct {
    tn_vta_region regions[TN_VTA_MAX_REGIONS];
    int count;
} tn_vta_dram;

/* Where the next region would start. */
static inline int64_t tn_vta_dram_end(const tn_vta_dram *dram) {
    if (!dram->count) return TN_VTA_PAGE;
    const tn_vta_region *last = &dram->regions[dram->count - 1];
    return last->address + (last->bytes + TN_VTA_PAGE - 1) / TN_VTA_PAGE * TN_VTA_PAGE;
}

/* Gives its address. */
static inline int64_t tn_vta_add_region(tn_vta_dram *dram, void *data, int64_t bytes) {
    int64_t address = tn_vta_dram_end(dram);
    dram->regions[dram->count++] = (tn_vta_region){data, address, bytes};
    return address;
}

/* One of the fixed buffers, once all are there. */
static inline const tn_vta_region *tn_vta_fixed_region(const tn_vta_dram *dram, int which) {
    return &dram->regions[dram->count - TN_VTA_FIXED_BUFFERS + which];
}

#endif
