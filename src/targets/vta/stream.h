/* The instructions that compute a layer for one batch of images. */
#ifndef TN_TARGETS_VTA_STREAM_H
#define TN_TARGETS_VTA_STREAM_H

#include "runtime/devices/vta/dram.h"
#include "targets/vta/tiling.h"

/* The regions of the inputs and the result have no data. */
tn_vta_dram tn_vta_write_stream(tn_ctx *c, const tn_vta_problem *p, tn_vta_tiling tiling);

#endif
