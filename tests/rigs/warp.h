/* What kernels of both languages need beside the grid: vectors of words, and exchanges in a warp. This is C++. */
#ifndef RIG_WARP_H
#define RIG_WARP_H

#include "grid.h"

struct alignas(8) uint2 {
    unsigned x, y;
};
struct alignas(16) uint4 {
    unsigned x, y, z, w;
};

inline unsigned rig_lane() { return rig_thread % RIG_WARP; }

/* Returns every lane's value. No lane is more than one exchange ahead of another, so two places that take turns are
 * enough. Only one warp at a time is between the group's barriers, so all warps share them. */
template <class T> const T *rig_exchange(int line, const T &own) {
    static T values[2][RIG_WARP];
    static unsigned arrivals;
    T *all = values[arrivals++ / RIG_WARP % 2];
    all[rig_lane()] = own;
    rig_warp_barrier(line);
    return all;
}

template <class T> T rig_shuffle_xor(int line, T own, unsigned mask) {
    return rig_exchange(line, own)[rig_lane() ^ mask];
}

#endif
