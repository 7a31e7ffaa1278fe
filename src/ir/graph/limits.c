#include "ir/graph/limits.h"

#include <math.h>

#include "ir/print.h"
#include "runtime/manifest.h"

static void check_rank(tn_ctx *c, int rank) {
    if (rank > TN_MAX_RANK)
        tn_fail(c, TN_UNSUPPORTED, "a tensor has %d axes, and Tenon allows %d; merge some with a reshape", rank,
                TN_MAX_RANK);
}

void tn_check_tensor_size(tn_ctx *c, tn_dtype dtype, tn_exprs shape) {
    check_rank(c, shape.len);
    double bytes = tn_dtypes[dtype].bytes;
    TN_EACH (dim, shape) {
        if (dim->hi < 0) tn_fail(c, TN_BAD_MODEL, "the shape %s has a negative size", tn_shape_text(c, shape));
        if (dim->lo > TN_MAX_DIM)
            tn_fail(c, TN_UNSUPPORTED, "the shape %s is too large: Tenon allows an axis %d elements; split that in two",
                    tn_shape_text(c, shape), TN_MAX_DIM);
        bytes *= (double)tn_imax(dim->lo, 1);
    }
    if (bytes > fmin(ldexp(TN_MAX_TENSOR_GIB, 30), (double)(SIZE_MAX / 2)))
        tn_fail(c, TN_UNSUPPORTED,
                "a tensor of %s%s is too large: Tenon allows %d GiB; check the sizes, or split the tensor",
                tn_dtypes[dtype].name, tn_shape_text(c, shape), TN_MAX_TENSOR_GIB);
}

size_t tn_checked_count(tn_ctx *c, tn_dtype dtype, tn_ints shape) {
    check_rank(c, shape.len);
    tn_check_tensor_size(c, dtype, tn_exprs_from_ints(c, shape));
    size_t count = 1;
    TN_EACH (size, shape) count *= (size_t)size;
    return count;
}

void tn_count_nodes(tn_ctx *c, int64_t *count, int64_t more) {
    *count += more;
    if (*count > TN_MAX_NODES)
        tn_fail(c, TN_UNSUPPORTED,
                "the model has over %d nodes, counting each use of a function or a subgraph, and Tenon allows no more; "
                "write what repeats as a loop, or compile it in parts with --outputs",
                TN_MAX_NODES);
}
