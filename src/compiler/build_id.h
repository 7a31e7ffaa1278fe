#ifndef TN_COMPILER_BUILD_ID_H
#define TN_COMPILER_BUILD_ID_H

/* A hash of the library's own sources, written by the build. With it in the cache key, a changed compiler never serves
 * what an older one made. */
extern const char tn_build_id[];

#endif
