/* The list of targets. A row ROW(x) stands for `tn_x_kind`, which the target's own folder defines.
 *
 * micro/ has no row, because no string selects it: `tenon export` and --board do, and it then parses their string. */
#include "targets/target.h"

/* clang-format off */
#define TARGETS(ROW) \
    ROW(cpu) \
    ROW(opencl) \
    ROW(cuda) \
    ROW(metal) \
    ROW(vta) \
    ROW(interpreted_vta) \
    ROW(interp)
/* clang-format on */

#define DECLARE(name) extern const tn_target_kind tn_##name##_kind;
#define ADDRESS(name) &tn_##name##_kind,

TARGETS(DECLARE)
const tn_target_kind *const tn_target_kinds[] = {TARGETS(ADDRESS) NULL};
