/* One compilation's memory and failures. An arena owns everything, so a failure can unwind straight to tn_try. */
#ifndef TN_SUPPORT_CONTEXT_H
#define TN_SUPPORT_CONTEXT_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <tenon/runtime.h>

#define TN_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define TN_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* An allocation that would take the arena past these bytes is TN_UNSUPPORTED, in these words. Zeroed, it is no cap. */
typedef struct {
    uint64_t bytes;
    const char *refusal;
} tn_memory_cap;

/* Lets the application stop a compilation: see tn_compiler_watch. */
typedef struct {
    int (*keep_going)(void *user);
    void *user;
    int64_t next_ns;  /* before which it is not asked again */
    bool has_refused; /* it is then not asked again, so a failure that someone catches comes back */
} tn_watcher;

typedef struct tn_ctx {
    struct tn_ctx_state *state;
    tn_memory_cap cap;
    /* What the IR's builders are working on. They are here so that every builder takes just the context. */
    struct tn_expr_pool *exprs;
    struct tn_graph *graph;
    struct tn_code *code;
    struct tn_drafts *drafts; /* of tn_write_together */
    struct tn_reads *reads;   /* the files that no output may replace, or NULL */
    tn_watcher *watch;        /* or NULL */
} tn_ctx;

/* NULL if there is no memory. Freeing runs the deferred actions, last first. */
tn_ctx *tn_ctx_new(void);
void tn_ctx_free(tn_ctx *c);
void tn_defer(tn_ctx *c, void (*action)(void *), void *argument);

/* Zeroed, and aligned for any type. */
void *tn_alloc(tn_ctx *c, size_t size);
void *tn_copy(tn_ctx *c, const void *bytes, size_t size);
#define TN_NEW(c, type, count) ((type *)tn_alloc(c, tn_array_bytes(sizeof(type), (size_t)(count))))
/* A product that overflows is more than can be allocated. */
static inline size_t tn_array_bytes(size_t size, size_t count) {
    return count > SIZE_MAX / size ? SIZE_MAX : size * count;
}
/* All that has been taken from the system. */
uint64_t tn_arena_bytes(const tn_ctx *c);

char *tn_format(tn_ctx *c, const char *format, ...) TN_PRINTF(2);

/* Runs body. If that fails, returns its status, with the message in err (which may be NULL). Calls may nest. */
tn_status tn_try(tn_ctx *c, void (*body)(tn_ctx *, void *), void *argument, tn_error *err);
/* Runs `work` in a context of its own, whose memory and files are gone when this returns. Before then, `keep` copies
 * the result into c, unless it is NULL. A failure of either is passed on. */
void tn_work_apart(tn_ctx *c, void (*work)(tn_ctx *, void *), void (*keep)(tn_ctx *, void *), void *argument);
/* Say what is wrong and what to do; the context says where. */
_Noreturn void tn_fail(tn_ctx *c, tn_status status, const char *format, ...) TN_PRINTF(3);
/* Passes on a failure of the runtime's or of a tn_try, with no more context. */
_Noreturn void tn_rethrow(tn_ctx *c, const tn_error *err);

/* The second fails with TN_INTERRUPTED. The arena calls it as it grows, so only a loop that does not allocate has to.
 */
bool tn_must_stop(const tn_ctx *c);
void tn_check_watch(tn_ctx *c);

/* Prefixes any failure until the matching pop. */
void tn_push_context(tn_ctx *c, const char *format, ...) TN_PRINTF(2);
void tn_pop_context(tn_ctx *c);
/* The innermost context, or "". */
const char *tn_context(const tn_ctx *c);

/* For what only a bug in Tenon can break. */
#define TN_ASSERT(c, condition)                                                                                        \
    ((condition) ? (void)0                                                                                             \
                 : tn_fail(c, TN_INTERNAL, "internal error: %s is false in %s; please report this, with the model",    \
                           #condition, __func__))

#endif
