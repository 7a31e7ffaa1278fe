/* Growable arrays in the arena. A zeroed list is empty. Assigning a list does not copy its items, so only one of the
 * copies may be pushed to afterwards. */
#ifndef TN_SUPPORT_LIST_H
#define TN_SUPPORT_LIST_H

#include "support/context.h"

#define TN_LIST(type)                                                                                                  \
    struct {                                                                                                           \
        type *v; /* NOLINT(bugprone-macro-parentheses): a type cannot be in parentheses */                             \
        int len, cap;                                                                                                  \
    }

typedef TN_LIST(int64_t) tn_ints;
typedef TN_LIST(const char *) tn_strings;

/* Appends an item. The item's expression is evaluated first, so it may itself push to the same list. */
#define TN_PUSH(c, list, ...)                                                                                          \
    do {                                                                                                               \
        __typeof__((list).v[0]) pushed_ = __VA_ARGS__;                                                                 \
        (list).v = tn_list_grow(c, (list).v, (list).len, &(list).cap, sizeof pushed_);                                 \
        (list).v[(list).len++] = pushed_;                                                                              \
    } while (0)

/* Loops over a list, with each value in `item` and its index in `item_at`. The list is evaluated again on every
 * iteration, so it should be a variable or a field. */
#define TN_EACH(item, list)                                                                                            \
    for (int item##_at = 0, item##_go = 1; item##_go && item##_at < (list).len; item##_at++)                           \
        for (__typeof__((list).v[0]) item = (item##_go = 0, (list).v[item##_at]); !item##_go; item##_go = 1)

/* The same, with a pointer to each item. An empty list's `v` is NULL, to which C does not allow even 0 to be added. */
#define TN_EACH_POINTER(item, list)                                                                                    \
    for (__typeof__(*(list).v) *item = (list).v; item && item < (list).v + (list).len; item++)

/* A list of the given integers. */
#define TN_INTS(c, ...) tn_ints_of(c, (const int64_t[]){__VA_ARGS__}, TN_COUNT(((const int64_t[]){__VA_ARGS__})))

void *tn_list_grow(tn_ctx *c, void *items, int len, int *cap, size_t item_size);
tn_ints tn_ints_of(tn_ctx *c, const int64_t *values, int count);
tn_ints tn_ints_filled(tn_ctx *c, int count, int64_t value);
/* Returns first, first + 1, ... up to but not including end. */
tn_ints tn_ints_range(tn_ctx *c, int first, int end);
/* Returns the index of the first item that equals the value, or -1. */
int tn_ints_find(tn_ints list, int64_t value);
bool tn_ints_equal(tn_ints a, tn_ints b);
bool tn_ints_all(tn_ints list, int64_t value);

static inline int64_t tn_imin(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t tn_imax(int64_t a, int64_t b) { return a > b ? a : b; }
/* These two require a >= 0 and b > 0. */
static inline int64_t tn_ceil_div(int64_t a, int64_t b) { return a / b + (a % b != 0); }
static inline int64_t tn_round_up(int64_t a, int64_t b) { return tn_ceil_div(a, b) * b; }

#endif
