/* Pieces of source that the GPU languages share. */
#ifndef TN_TARGETS_GPU_DIALECTS_TEXT_H
#define TN_TARGETS_GPU_DIALECTS_TEXT_H

#include "targets/gpu/gpus.h"

#define TN_INTEGERS(longest)                                                                                           \
    "typedef signed char int8_t;\n"                                                                                    \
    "typedef unsigned char uint8_t;\n"                                                                                 \
    "typedef short int16_t;\n"                                                                                         \
    "typedef unsigned short uint16_t;\n"                                                                               \
    "typedef int int32_t;\n"                                                                                           \
    "typedef unsigned uint32_t;\n"                                                                                     \
    "typedef " longest " int64_t;\n"                                                                                   \
    "typedef unsigned " longest " uint64_t;\n"

#define TN_LIMITS                                                                                                      \
    "#undef INT64_MIN\n"                                                                                               \
    "#undef UINT64_C\n"                                                                                                \
    "#define INT64_MIN (-9223372036854775807L - 1)\n"                                                                  \
    "#define UINT64_C(digits) digits##UL\n"

/* The status is a tn_device_status. `claim` is true for the first thread to get there. */
#define TN_FAIL(space, word, claim)                                                                                    \
    "OUTLINE void fail(" space word " *status, int check, int64_t detail0, int64_t detail1) {\n" claim "    ((" space  \
    "int64_t *)status)[1] = detail0;\n"                                                                                \
    "    ((" space "int64_t *)status)[2] = detail1;\n"                                                                 \
    "}\n"

/* These make a row of definitions: a macro that is a statement, and a function. */
#define TN_MACRO(name, parameters, body)                                                                               \
    { name, "#define " name "(" parameters ") do { " body " } while (0)\n" }
#define TN_FUNCTION(type, name, parameters, body)                                                                      \
    { name, "INLINE " type " " name "(" parameters ") {\n" body "}\n" }
/* A pair is rounded to the type of the last operand, which has no other use. */
#define TN_ROUND_PAIR(name, body) TN_FUNCTION("uint32_t", name, "float a, float b, uint32_t unused", body)
#define TN_HALF2_SUB(body) TN_FUNCTION("uint32_t", "sub_half2", "uint32_t a, uint32_t b", body)
#define TN_HALF2_FMA(body) TN_FUNCTION("uint32_t", "fma_half2", "uint32_t a, uint32_t b, uint32_t c", body)

/* The loads and stores of words in one address space. All three languages have the types uint2 and uint4. */
#define TN_WORD_ACCESSES(name, space)                                                                                  \
    TN_MACRO("load1_" name, "p, a", "a = *(" space "const uint32_t *)(p);"),                                           \
        TN_MACRO("load2_" name, "p, a, b", "uint2 v = *(" space "const uint2 *)(p); a = v.x; b = v.y;"),               \
        TN_MACRO("load4_" name, "p, a, b, c, d",                                                                       \
                 "uint4 v = *(" space "const uint4 *)(p); a = v.x; b = v.y; c = v.z; d = v.w;"),                       \
        TN_MACRO("store1_" name, "p, a", "*(" space "uint32_t *)(p) = a;"),                                            \
        TN_MACRO("store2_" name, "p, a, b", "uint2 v; v.x = a; v.y = b; *(" space "uint2 *)(p) = v;"),                 \
        TN_MACRO("store4_" name, "p, a, b, c, d",                                                                      \
                 "uint4 v; v.x = a; v.y = b; v.z = c; v.w = d; *(" space "uint4 *)(p) = v;")

#endif
