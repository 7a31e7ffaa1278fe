/* The layout of an artifact, which docs/artifacts.md describes in full.
 *
 * A file is a series of blocks, each followed by its 8-byte checksum: the preamble, the table of sections, and then
 * each section in the table's order. So no byte goes unchecked, and a file is written and read in one pass. */
#ifndef TN_RUNTIME_FORMAT_H
#define TN_RUNTIME_FORMAT_H

#include <stdint.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "artifacts are little-endian, and are read as they lie");

/* The first byte is not ASCII and the last two are CR LF, so a file that was transferred in text mode is rejected. */
#define TN_ARTIFACT_MAGIC "\x89TENON\r\n"

enum { TN_FORMAT_VERSION = 1, TN_MAX_SECTIONS = 64, TN_MAX_ENTRIES = 48 };

/* The preamble has the same layout in every version, so that a newer file can be told from a damaged one. */
typedef struct {
    char magic[8];
    uint32_t version, section_count;
} tn_preamble;

enum { TN_SECTION_MANIFEST = 1, TN_SECTION_CODE = 2, TN_SECTION_WEIGHTS = 3 };
/* These sections are empty. Each marks a feature that the model needs, so that an older runtime, which does not know
 * the kind, refuses the model. */
enum {
    TN_SECTION_NEEDS_SEED = 4,
    TN_SECTION_DERIVES_WEIGHTS = 5,
    TN_SECTION_HAS_STATE = 6,
    TN_SECTION_HAS_LAUNCH_TRAITS = 7
};
/* These are optional, so an older runtime loads the first entry point. A further entry point is a whole artifact
 * without weights. The padding is zeros, which put large weights at a multiple of the huge page's size. */
enum { TN_SECTION_ENTRY = 16, TN_SECTION_NAME = 17, TN_SECTION_METADATA = 18, TN_SECTION_PADDING = 19 };
/* The name of an entry point that has no section for one. */
#define TN_ONLY_ENTRY "main"
/* A section flag: a reader that does not know the section's kind may skip it. */
enum { TN_SECTION_OPTIONAL = 1 };

typedef struct {
    uint32_t kind, flags;
    uint64_t size;
} tn_section;

#endif
