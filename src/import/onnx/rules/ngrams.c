/* Counting n-grams of integers. */
#include "import/onnx/rule.h"

enum { LONGEST = 16, MAX_OUTPUTS = 1 << 22 };

/* Tables with a row for each output. One that counts nothing has a length of 0. */
typedef struct {
    int64_t outputs, width;
    int64_t *items, *lengths;
    float *weights;
} vocabulary;

static vocabulary read_vocabulary(tn_ctx *c, tn_onnx_call *op) {
    if (tn_attr_has(op->attrs, "pool_strings"))
        tn_fail(c, TN_UNSUPPORTED, "strings are not supported; map them to integers first");
    tn_ints pool = tn_attr_ints(c, op->attrs, "pool_int64s"), starts = tn_attr_ints(c, op->attrs, "ngram_counts");
    int count = tn_attr_ints(c, op->attrs, "ngram_indexes").len;
    tn_ints slots = tn_attr_n_ints(c, op->attrs, "ngram_indexes", count, 0, 0, MAX_OUTPUTS);
    tn_floats weights = tn_attr_floats(c, op->attrs, "weights");
    int64_t shortest = tn_attr_int_in(c, op->attrs, "min_gram_length", 0, 1, LONGEST);
    vocabulary v = {.width = tn_attr_int_in(c, op->attrs, "max_gram_length", 0, shortest, LONGEST)};
    TN_EACH (slot, slots) v.outputs = tn_imax(v.outputs, slot + 1);
    v.items = TN_NEW(c, int64_t, v.outputs * v.width);
    v.lengths = TN_NEW(c, int64_t, v.outputs);
    v.weights = TN_NEW(c, float, v.outputs);
    for (int length = 1, nth = 0; length <= starts.len && length <= v.width; length++) {
        int64_t at = starts.v[length - 1], end = length < starts.len ? starts.v[length] : pool.len;
        if (at < 0 || at > end || end > pool.len || nth + (end - at) / length > count ||
            (weights.len && weights.len != count))
            tn_fail(c, TN_BAD_MODEL, "its pool, ngram_counts, ngram_indexes and weights do not fit together");
        for (; at + length <= end; at += length, nth++) {
            int64_t slot = slots.v[nth];
            if (length < shortest) continue;
            if (v.lengths[slot]) tn_fail(c, TN_UNSUPPORTED, "two n-grams share an output; give each its own");
            v.lengths[slot] = length;
            v.weights[slot] = weights.len ? (float)weights.v[nth] : 1;
            for (int i = 0; i < length; i++) v.items[slot * v.width + i] = pool.v[at + i];
        }
    }
    return v;
}

static tn_node *count_ngrams(tn_ctx *c, tn_node *x, const vocabulary *v, int64_t max_skip) {
    int last = tn_rank(x) - 1;
    tn_expr *outputs = tn_index(c, v->outputs), *size = x->shape.v[last];
    tn_node *items = tn_constant(c, TN_I64, TN_EXPRS(c, outputs, tn_index(c, v->width)), v->items);
    tn_node *lengths = tn_constant(c, TN_I64, TN_EXPRS(c, outputs), v->lengths);
    tn_compute d = tn_begin_compute(c, tn_exprs_with(c, x->shape, last, outputs));
    tn_exprs over = tn_reduce_over(c, &d, TN_EXPRS(c, tn_min(c, tn_index(c, max_skip + 1), size), size));
    tn_expr *skip = over.v[0], *start = over.v[1], *length = tn_read(c, lengths, TN_EXPRS(c, d.at.v[last]));
    /* A single item is counted once, and not once for each skip. */
    tn_expr *matches = tn_lt(c, tn_cast(c, TN_I64, tn_lt(c, tn_index(c, 0), skip)), length);
    for (int i = 0; i < v->width; i++) {
        tn_expr *position = tn_add(c, start, tn_times(c, tn_plus(c, skip, 1), i));
        tn_expr *item = tn_cast(c, TN_I64, tn_read(c, x, tn_exprs_with(c, d.at, last, position)));
        tn_expr *is_same = tn_eq(c, item, tn_read(c, items, TN_EXPRS(c, d.at.v[last], tn_index(c, i))));
        is_same = tn_when(c, tn_lt(c, position, size), is_same, tn_bool(c, false));
        matches = tn_and(c, matches, tn_or(c, tn_le(c, length, tn_int(c, TN_I64, i)), is_same));
    }
    d.value = tn_add_reduction(c, &d, TN_ADD, tn_cast(c, TN_F32, matches));
    return tn_compute_node(c, "count n-grams", &d);
}

static tn_node *import_tf_idf(tn_ctx *c, tn_onnx_call *op) {
    enum { TF, IDF };
    tn_node *x = tn_with_rank(c, op->in.v[0], 1, 2, "its input");
    if (!tn_is_integer(x->dtype))
        tn_fail(c, TN_BAD_MODEL, "its input must be integers, not %s", tn_dtypes[x->dtype].name);
    vocabulary v = read_vocabulary(c, op);
    tn_node *counts = count_ngrams(c, x, &v, tn_attr_int_in(c, op->attrs, "max_skip_count", -1, 0, TN_MAX_DIM));
    tn_attr_require(c, op->attrs, "mode");
    int mode = tn_attr_choice(c, op->attrs, "mode", "TF IDF TFIDF");
    if (mode == TF) return counts;
    if (mode == IDF) counts = tn_map2(c, TN_MIN, counts, tn_scalar(c, TN_F32, 1));
    return tn_map2(c, TN_MUL, counts, tn_constant(c, TN_F32, TN_EXPRS(c, tn_index(c, v.outputs)), v.weights));
}

const tn_onnx_rule tn_onnx_ngrams_rules[] = {
    {"TfIdfVectorizer", 9, TN_NOW, 1, 1, 1, import_tf_idf},
    {0},
};
