/* Sparse weights. They are stored as a tree with a level for each axis, and then one for each axis of a block. */
#include <string.h>

#include "import/tflite/model.h"
#include "runtime/manifest.h"

enum { SPARSITY_ORDER, SPARSITY_BLOCKED_AXES, SPARSITY_LEVELS };
enum { LEVEL_IS_COMPRESSED, LEVEL_SIZE, LEVEL_STARTS_TAG, LEVEL_POSITIONS_TAG = 4 };

/* An axis of the tree, in the dense tensor. */
typedef struct {
    int64_t size, stride;
} extent;

static void require(tn_ctx *c, bool condition) {
    if (!condition)
        tn_fail(c, TN_BAD_MODEL, "its sparse layout does not fit its shape and data; export the model again");
}

static tn_ints read_list(tn_ctx *c, tn_fb_table level, int tag_field) {
    static const tn_dtype dtypes[] = {TN_I32, TN_U16, TN_U8};
    int64_t tag = tn_fb_int(c, level, tag_field, TN_U8, 0);
    require(c, tag >= 1 && tag <= TN_COUNT(dtypes));
    return tn_fb_ints(c, tn_fb_child(c, level, tag_field + 1), 0, dtypes[tag - 1]);
}

/* Returns an extent for each of the tensor's axes, counted in blocks, and then for each axis of a block. */
static extent *read_extents(tn_ctx *c, const tn_tflite_tensor *tensor, tn_ints order, tn_fb_tables levels) {
    tn_ints blocked = tn_fb_ints(c, tensor->sparsity, SPARSITY_BLOCKED_AXES, TN_I32);
    int rank = tensor->shape.len;
    require(c, order.len == rank + blocked.len && levels.len == order.len && order.len <= 2 * TN_MAX_RANK);
    for (int i = 0; i < order.len; i++) require(c, tn_ints_find(order, i) >= 0);
    extent *extents = TN_NEW(c, extent, order.len);
    for (int64_t axis = rank - 1, stride = 1; axis >= 0; stride *= tensor->shape.v[axis--])
        extents[axis] = (extent){tensor->shape.v[axis], stride};
    for (int i = 0; i < blocked.len; i++) {
        int64_t axis = blocked.v[i],
                size = tn_fb_int(c, levels.v[tn_ints_find(order, rank + i)], LEVEL_SIZE, TN_I32, 0);
        require(c, axis >= 0 && axis < rank && size > 0 && extents[axis].size % size == 0);
        extents[rank + i] = (extent){size, extents[axis].stride};
        extents[axis] = (extent){extents[axis].size / size, extents[axis].stride * size};
    }
    return extents;
}

/* Given where each subtree starts in the dense tensor, returns where each of their children starts. */
static tn_ints descend(tn_ctx *c, tn_ints parents, tn_fb_table level, extent along) {
    tn_ints children = {0};
    if (!tn_fb_int(c, level, LEVEL_IS_COMPRESSED, TN_U8, false)) {
        TN_EACH (parent, parents)
            for (int64_t i = 0; i < along.size; i++) TN_PUSH(c, children, parent + i * along.stride);
        return children;
    }
    tn_ints starts = read_list(c, level, LEVEL_STARTS_TAG), positions = read_list(c, level, LEVEL_POSITIONS_TAG);
    require(c, starts.len > parents.len && starts.v[0] == 0);
    for (int i = 0; i < parents.len; i++) {
        int64_t first = starts.v[i], end = starts.v[i + 1];
        require(c, first <= end && end - first <= along.size && end <= positions.len);
        for (int64_t at = first; at < end; at++) {
            require(c, positions.v[at] >= 0 && positions.v[at] < along.size);
            TN_PUSH(c, children, parents.v[i] + positions.v[at] * along.stride);
        }
    }
    return children;
}

tn_bytes tn_tflite_densify(tn_ctx *c, const tn_tflite_tensor *tensor, tn_bytes stored, size_t item_size) {
    int64_t count = tn_tflite_count(tensor);
    if (count == 0) return stored;
    tn_ints order = tn_fb_ints(c, tensor->sparsity, SPARSITY_ORDER, TN_I32), places = TN_INTS(c, 0);
    tn_fb_tables levels = tn_fb_children(c, tensor->sparsity, SPARSITY_LEVELS);
    const extent *extents = read_extents(c, tensor, order, levels);
    for (int i = 0; i < levels.len; i++) places = descend(c, places, levels.v[i], extents[order.v[i]]);
    require(c, (size_t)places.len <= stored.size / item_size);
    uint8_t *dense = tn_alloc(c, (size_t)count * item_size);
    for (int i = 0; i < places.len; i++)
        memcpy(dense + (size_t)places.v[i] * item_size, stored.data + (size_t)i * item_size, item_size);
    return (tn_bytes){dense, (size_t)count * item_size};
}
