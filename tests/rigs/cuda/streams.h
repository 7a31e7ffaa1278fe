/* What the two files of the driver's stand-in share. */
#ifndef RIG_CUDA_STREAMS_H
#define RIG_CUDA_STREAMS_H

#include "../stand_in.h"
#include "image.h"
#include "runtime/devices/cuda_api.h"

TN_CUDA_FUNCTIONS(RIG_EXPORT)
TN_CUDA_REVISED_FUNCTIONS(RIG_EXPORT)
TN_CUDA_OPTIONAL_FUNCTIONS(RIG_EXPORT)

struct CUevent_st {
    double seconds;
};

void rig_need_context(void);
rig_commands *rig_queue_of(tn_cu_stream stream);
/* Checks a launch, and logs it after the word `use`. */
void rig_add_kernel(rig_commands *list, const tn_cu_kernel_node *launch, const char *use);

#endif
