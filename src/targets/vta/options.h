/* The options of a target that choose a VTA. */
#ifndef TN_TARGETS_VTA_OPTIONS_H
#define TN_TARGETS_VTA_OPTIONS_H

#include "runtime/devices/vta/isa.h"
#include "support/text.h"

/* Takes VTA's options out of the words. -config is a vta_config.json, or the name of a configuration. */
tn_vta_config tn_take_vta_options(tn_ctx *c, tn_strings *words);
const char *tn_vta_config_name(tn_ctx *c, const tn_vta_config *config);

#endif
