/* The library's version, which the build defines. */
#include <tenon/runtime.h>

const char *tn_version(void) { return TN_VERSION; }
