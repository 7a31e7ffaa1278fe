/* The part of remote builds that the compiler's tools need, beyond the public API. */
#ifndef TN_REMOTE_BUILD_H
#define TN_REMOTE_BUILD_H

#include <tenon/remote.h>

#include "support/context.h"

/* Returns the full target string that tn_remote_build would compile for, given this target and device index. */
const char *tn_remote_target(tn_ctx *c, tn_remote *remote, const char *target, int index);

#endif
