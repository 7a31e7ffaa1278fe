#ifndef TN_TOOLS_TIMING_H
#define TN_TOOLS_TIMING_H

#include "tools/tool.h"

/* As tn_profile_write_trace, for a caller that writes several files together. */
void tn_write_trace(tn_ctx *c, const tn_profile_report *report, const char *path);

#endif
