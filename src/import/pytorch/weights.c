/* A program's weights, which are read in place from its archive, or are given by the caller. */
#include "import/pytorch/numbers.h"
#include "import/pytorch/scope.h"
#include "ir/graph/limits.h"

static tn_ints fixed(tn_ctx *c, tn_pt_sizes sizes) {
    TN_EACH (size, sizes)
        if (size.formula) tn_fail(c, TN_BAD_MODEL, "it has a size or a stride that is not fixed");
    return tn_pt_example_sizes(c, sizes);
}

/* How many elements of its file a tensor reaches, counting from the file's start. */
static double reach_of(tn_ints sizes, tn_ints strides, int64_t offset) {
    double reach = (double)offset + 1;
    TN_EACH (size, sizes) reach += (double)(size - 1) * (double)strides.v[size_at];
    return reach;
}

static tn_node *stored_weight(tn_ctx *c, const tn_pt_weight *weight, tn_dtype dtype, tn_ints sizes) {
    const tn_pt_meta *layout = weight->layout;
    if (layout->type != weight->value->meta->type || !tn_ints_equal(fixed(c, layout->sizes), sizes) ||
        layout->offset.formula)
        tn_fail(c, TN_BAD_MODEL, "the archive stores it with another type or shape than the graph's; export it again");
    tn_exprs shape = tn_exprs_from_ints(c, sizes);
    if (!tn_checked_count(c, dtype, sizes)) return tn_constant(c, dtype, shape, "");
    if (!weight->data.size)
        tn_fail(c, TN_BAD_MODEL, "it has no data, as on the meta device; load the weights before exporting the model");
    tn_ints strides = fixed(c, layout->strides), order = tn_pt_dense_order(c, layout), back = {0};
    int64_t offset = layout->offset.value, bytes = tn_dtypes[dtype].bytes;
    double reach = reach_of(sizes, strides, offset);
    if (reach * (double)bytes > (double)weight->data.size)
        tn_fail(c, TN_BAD_MODEL, "its data is cut short; download or export the model again");
    const uint8_t *data = weight->data.data + offset * bytes;
    if (order.len == sizes.len) {
        while (back.len < order.len) TN_PUSH(c, back, tn_ints_find(order, back.len));
        return tn_transpose(c, tn_constant(c, dtype, tn_exprs_pick(c, shape, order), data), back);
    }
    tn_compute d = tn_begin_compute(c, shape);
    tn_expr *place = tn_index(c, 0);
    TN_EACH (at, d.at) place = tn_add(c, place, tn_times(c, at, strides.v[at_at]));
    tn_node *storage = tn_constant(c, dtype, TN_EXPRS(c, tn_index(c, (int64_t)reach - offset)), data);
    d.value = tn_read(c, storage, TN_EXPRS(c, place));
    return tn_compute_node(c, "strided weight", &d);
}

tn_node *tn_pt_import_weight(tn_ctx *c, const tn_pt_weight *weight, const tn_pin *pin) {
    const tn_pt_meta *meta = weight->value->meta;
    tn_value_info port = {weight->name, true, true, tn_pt_dtype(c, meta->type), fixed(c, meta->sizes)};
    if (pin) return tn_import_port(c, port, pin);
    tn_push_context(c, "weight '%s'", weight->name);
    if (weight->is_pickled || meta->is_sparse)
        tn_fail(c, TN_UNSUPPORTED,
                "it is sparse, or is a subclass of Tensor, which PyTorch pickles, and Tenon never unpickles; make it a "
                "plain tensor, as run_decompositions() does for torchao's");
    if (!weight->layout)
        tn_fail(c, TN_BAD_MODEL, "the file does not hold it; give the whole .pt2, or its value with --const");
    if (weight->is_shared && weight->value->is_mutated)
        tn_fail(c, TN_UNSUPPORTED, "the model writes to it, and it shares its storage with another; clone one of them");
    tn_node *n = stored_weight(c, weight, port.dtype, port.shape);
    tn_name_result(n, weight->name);
    tn_pop_context(c);
    return n;
}
