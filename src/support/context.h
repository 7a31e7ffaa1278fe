/* The context of one compilation, which owns its memory and handles its failures. All memory comes from an arena, so
 * tn_fail can longjmp straight to the nearest tn_try without leaking anything. */
#ifndef TN_SUPPORT_CONTEXT_H
#define TN_SUPPORT_CONTEXT_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <tenon/runtime.h>

#define TN_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define TN_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* A limit on the arena's size. An allocation past it fails with TN_UNSUPPORTED and the message `refusal`. A limit of 0
 * means no limit. */
typedef struct {
    uint64_t bytes;
    const char *refusal;
} tn_memory_cap;

/* A callback through which the application can cancel a compilation. See tn_compiler_watch. */
typedef struct {
    int (*keep_going)(void *user);
    void *user;
    int64_t next_ns;  /* the callback is not called again before this time */
    bool has_refused; /* stays set, so a cancellation that is caught by a tn_try is raised again */
} tn_watcher;

typedef struct tn_ctx {
    struct tn_ctx_state *state;
    tn_memory_cap cap;
    /* What the IR builders are currently adding to. These are kept here so that a builder needs only the context. */
    struct tn_expr_pool *exprs;
    struct tn_symbol_table *symbols;
    struct tn_graph *graph;
    struct tn_code *code;
    const struct tn_gpu_features *gpu; /* the device whose kernels are being built */
    struct tn_drafts *drafts;          /* the files that tn_write_together has not yet renamed into place */
    struct tn_reads *reads;            /* the input files, which no output may replace; or NULL */
    tn_watcher *watch;                 /* or NULL */
} tn_ctx;

/* tn_ctx_new returns NULL if it is out of memory. tn_ctx_free runs the actions given to tn_defer, newest first. */
tn_ctx *tn_ctx_new(void);
void tn_ctx_free(tn_ctx *c);
void tn_defer(tn_ctx *c, void (*action)(void *), void *argument);

/* Allocates from the arena. The memory is zeroed, and aligned for any type. */
void *tn_alloc(tn_ctx *c, size_t size);
void *tn_copy(tn_ctx *c, const void *bytes, size_t size);
#define TN_NEW(c, type, count) ((type *)tn_alloc(c, tn_array_bytes(sizeof(type), (size_t)(count))))
/* Returns size * count, or on overflow SIZE_MAX, so that the allocation fails. */
static inline size_t tn_array_bytes(size_t size, size_t count) {
    return count > SIZE_MAX / size ? SIZE_MAX : size * count;
}
/* The total size of the memory that the arena has taken from the system. */
uint64_t tn_arena_bytes(const tn_ctx *c);

char *tn_format(tn_ctx *c, const char *format, ...) TN_PRINTF(2);

/* Runs body. If that fails, returns its status, with the message in err (which may be NULL). Calls may nest. */
tn_status tn_try(tn_ctx *c, void (*body)(tn_ctx *, void *), void *argument, tn_error *err);
/* Runs `work` in a temporary context, whose memory and files are released before this returns. If `keep` is not NULL,
 * it is called before that release, to copy the result into c. A failure of either is rethrown in c. */
void tn_work_apart(tn_ctx *c, void (*work)(tn_ctx *, void *), void (*keep)(tn_ctx *, void *), void *argument);
/* Unwinds to the nearest tn_try. The message should say what is wrong and what to do about it. The prefixes from
 * tn_push_context already say where. */
_Noreturn void tn_fail(tn_ctx *c, tn_status status, const char *format, ...) TN_PRINTF(3);
/* Unwinds with an error that came from the runtime or from tn_try. It adds no prefixes to the message. */
_Noreturn void tn_rethrow(tn_ctx *c, const tn_error *err);
/* Calls a public function whose last argument is a tn_error, and passes on its failure. */
#define TN_CALL(c, function, ...)                                                                                      \
    do {                                                                                                               \
        tn_error err_;                                                                                                 \
        if (function(__VA_ARGS__, &err_) != TN_OK) tn_rethrow(c, &err_);                                               \
    } while (0)

/* Both ask whether the application has cancelled the compilation, and tn_check_watch then fails with TN_INTERRUPTED.
 * The arena checks whenever it grows, so only a long loop that does not allocate has to call these. */
bool tn_must_stop(const tn_ctx *c);
void tn_check_watch(tn_ctx *c);

/* Adds a prefix, such as the name of a file or a node, to the message of any failure until the matching pop. */
void tn_push_context(tn_ctx *c, const char *format, ...) TN_PRINTF(2);
void tn_pop_context(tn_ctx *c);
/* Returns the innermost prefix, or "" if there is none. */
const char *tn_context(const tn_ctx *c);

/* Checks an invariant that only a bug in Tenon can break. Use tn_fail for anything that a user can cause. */
#define TN_ASSERT(c, condition)                                                                                        \
    ((condition) ? (void)0                                                                                             \
                 : tn_fail(c, TN_INTERNAL, "internal error: %s is false in %s; please report this, with the model",    \
                           #condition, __func__))

#endif
