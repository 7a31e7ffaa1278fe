/* Einsum: parses the equation, and lowers it to transposes, reductions and matmuls. */
#include "ops/math/algebra.h"

#include <string.h>

#include "ops/core/operands.h"
#include "runtime/manifest.h"

/* An axis's label is the ASCII code of its letter. The axes of an ellipsis get the numbers just below ELLIPSIS_END, so
 * they align on the right, as in broadcasting, and sort before every letter. */
enum { ELLIPSIS_END = TN_MAX_RANK, LABELS = 'z' + 1 };

typedef struct {
    tn_node *x;
    tn_ints labels;
} term;

typedef struct {
    term *terms;
    int count;
    tn_ints result;
    tn_expr *sizes[LABELS];
    int uses[LABELS];
    int ellipsis_rank;
} summation;

static bool is_letter(char ch) { return (ch >= 'a' && ch <= 'z') || (ch >= 'A' && ch <= 'Z'); }

static tn_ints joined(tn_ctx *c, tn_ints a, tn_ints b) {
    tn_ints both = tn_ints_of(c, a.v, a.len);
    TN_EACH (label, b) TN_PUSH(c, both, label);
    return both;
}

/* Returns the distinct labels of `list` that are in `other`, or if `are_in` is false, those that are not. */
static tn_ints filter_labels(tn_ctx *c, tn_ints list, bool are_in, tn_ints other) {
    tn_ints found = {0};
    TN_EACH (label, list)
        if ((tn_ints_find(other, label) >= 0) == are_in && tn_ints_find(found, label) < 0) TN_PUSH(c, found, label);
    return found;
}

/* Parses letters and at most one ellipsis, which stands for `spanned` axes. */
static tn_ints read_labels(tn_ctx *c, const char **text, int spanned) {
    tn_ints labels = {0};
    for (bool seen_ellipsis = false;;) {
        if (is_letter(**text)) {
            TN_PUSH(c, labels, (unsigned char)*(*text)++);
        } else if (strncmp(*text, "...", 3) == 0 && !seen_ellipsis) {
            seen_ellipsis = true;
            *text += 3;
            labels = joined(c, labels, tn_ints_range(c, ELLIPSIS_END - spanned, ELLIPSIS_END));
        } else {
            return labels;
        }
    }
}

static void note_size(tn_ctx *c, summation *s, int label, tn_expr *size) {
    tn_expr *known = s->sizes[label] ? s->sizes[label] : size;
    bool stretches = label < ELLIPSIS_END || tn_is_int(known, 1) || tn_is_int(size, 1);
    s->sizes[label] = stretches
                          ? tn_broadcast_shapes(c, TN_EXPRS(c, known), TN_EXPRS(c, size)).v[0]
                          : tn_same_dim(c, known, size, tn_format(c, "its index '%c' has sizes {0} and {1}", label));
    s->uses[label]++;
}

static void read_term(tn_ctx *c, summation *s, int nth, const char **text) {
    term *t = &s->terms[nth];
    const char *ahead = *text;
    int spanned = (int)tn_imax(tn_rank(t->x) - read_labels(c, &ahead, 0).len, 0);
    t->labels = read_labels(c, text, spanned);
    if (t->labels.len != tn_rank(t->x))
        tn_fail(c, TN_BAD_MODEL, "its equation gives input %d %d axes, but it has %d", nth, t->labels.len,
                tn_rank(t->x));
    s->ellipsis_rank = (int)tn_imax(s->ellipsis_rank, spanned);
    for (int axis = 0; axis < t->labels.len; axis++) note_size(c, s, (int)t->labels.v[axis], t->x->shape.v[axis]);
}

static void read_equation(tn_ctx *c, summation *s, const char *equation) {
    char *packed = tn_alloc(c, strlen(equation) + 1), *end = packed;
    for (const char *at = equation; *at; at++)
        if (*at != ' ') *end++ = *at;
    const char *text = packed;
    for (int i = 0; i < s->count; i++) {
        if (i && *text++ != ',')
            tn_fail(c, TN_BAD_MODEL, "its equation '%s' must have a term for each of its %d inputs", equation,
                    s->count);
        read_term(c, s, i, &text);
    }
    if (strncmp(text, "->", 2) == 0) {
        text += 2;
        s->result = read_labels(c, &text, s->ellipsis_rank);
    } else {
        for (int label = 0; label < LABELS; label++)
            if (s->uses[label] == 1 || (s->uses[label] && label < ELLIPSIS_END)) TN_PUSH(c, s->result, label);
    }
    if (*text) tn_fail(c, TN_BAD_MODEL, "its equation '%s' should end before '%s'", equation, text);
    TN_EACH (label, s->result)
        if (!s->uses[label] || tn_ints_find(s->result, label) != label_at)
            tn_fail(c, TN_BAD_MODEL, "its equation's result has the index '%c' twice, or no input has it", (int)label);
}

static tn_exprs sizes_of(tn_ctx *c, const summation *s, tn_ints labels) {
    tn_exprs sizes = {0};
    TN_EACH (label, labels) TN_PUSH(c, sizes, s->sizes[label]);
    return sizes;
}

/* Rearranges a term to have exactly the wanted axes. A repeated label takes a diagonal, and unwanted ones are
 * summed. */
static tn_node *arranged(tn_ctx *c, const summation *s, term t, tn_ints wanted) {
    tn_ints all = joined(c, wanted, filter_labels(c, t.labels, false, wanted));
    tn_compute d = tn_begin_compute(c, sizes_of(c, s, all));
    tn_exprs at = {0};
    TN_EACH (label, t.labels) TN_PUSH(c, at, d.at.v[tn_ints_find(all, label)]);
    d.value = tn_read(c, t.x, tn_broadcast_position(c, t.x->shape, sizes_of(c, s, t.labels), at));
    tn_node *x = tn_reduce(c, TN_ADD, tn_compute_node(c, "einsum", &d), tn_ints_range(c, wanted.len, all.len));
    return tn_reshape(c, x, sizes_of(c, s, wanted));
}

static tn_node *as_matrices(tn_ctx *c, const summation *s, term t, tn_ints batch, tn_ints rows, tn_ints columns) {
    tn_exprs sides =
        TN_EXPRS(c, tn_element_count(c, sizes_of(c, s, rows)), tn_element_count(c, sizes_of(c, s, columns)));
    tn_node *x = arranged(c, s, t, joined(c, batch, joined(c, rows, columns)));
    return tn_reshape(c, x, tn_exprs_join(c, sizes_of(c, s, batch), sides));
}

static term multiplied(tn_ctx *c, const summation *s, term a, term b, tn_ints needed) {
    tn_ints shared = filter_labels(c, a.labels, true, b.labels);
    tn_ints batch = filter_labels(c, shared, true, needed), summed = filter_labels(c, shared, false, needed);
    tn_ints rows = filter_labels(c, filter_labels(c, a.labels, false, shared), true, needed);
    tn_ints columns = filter_labels(c, filter_labels(c, b.labels, false, shared), true, needed);
    tn_node *left = as_matrices(c, s, a, batch, rows, summed), *right = as_matrices(c, s, b, batch, summed, columns);
    tn_node *contracted = summed.len ? tn_matmul(c, left, right) : tn_map2(c, TN_MUL, left, right);
    tn_ints labels = joined(c, batch, joined(c, rows, columns));
    return (term){tn_reshape(c, contracted, sizes_of(c, s, labels)), labels};
}

tn_node *tn_einsum(tn_ctx *c, const char *equation, tn_nodes operands) {
    tn_dtype dtype = operands.v[0]->dtype;
    summation s = {TN_NEW(c, term, operands.len), operands.len};
    TN_EACH (x, operands) {
        tn_require_same_type(c, operands.v[0], x);
        s.terms[x_at].x = tn_cast_node(c, tn_dtypes[dtype].wide, x);
    }
    read_equation(c, &s, equation);
    /* needed[i] holds the labels that the result, or a term after term i, still uses. */
    tn_ints *needed = TN_NEW(c, tn_ints, s.count);
    needed[s.count - 1] = s.result;
    for (int i = s.count - 1; i > 0; i--)
        needed[i - 1] = joined(c, needed[i], filter_labels(c, s.terms[i].labels, false, needed[i]));
    term contracted = s.terms[0];
    for (int i = 1; i < s.count; i++) contracted = multiplied(c, &s, contracted, s.terms[i], needed[i]);
    return tn_cast_node(c, dtype, arranged(c, &s, contracted, s.result));
}
