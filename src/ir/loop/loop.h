/* The loop IR: statements over scalar expressions and flat buffers. Kernels are written in it, and so is the host
 * program that calls them. */
#ifndef TN_IR_LOOP_LOOP_H
#define TN_IR_LOOP_LOOP_H

#include "ir/expr/expr.h"
#include "support/map.h"

typedef enum {
    TN_BUFFER_INPUT,
    TN_BUFFER_INPUT_SHAPE,
    TN_BUFFER_SEED,        /* the run's random seed, as one uint64. Only the host program reads it */
    TN_BUFFER_STATE_SHAPE, /* as in tn_host's state_shapes */
    TN_BUFFER_OUTPUT,
    TN_BUFFER_STATE, /* memory that the runtime gives for a state. Each has a `slot` of its own, apart from those of
                        temporaries */
    TN_BUFFER_WEIGHT,
    TN_BUFFER_TEMPORARY, /* between kernels */
    TN_BUFFER_SCRATCH,   /* within one thread of one kernel, or on a device, one group */
    TN_BUFFER_SHARED,    /* in a device's fast memory, within one group */
    TN_BUFFER_COUNTERS   /* those that follow a device's status */
} tn_buffer_kind;

typedef struct tn_buffer {
    tn_buffer_kind kind;
    int id;
    tn_dtype dtype;
    tn_expr *count;
    int port;         /* which input, output or state */
    const void *data; /* of a weight that the artifact stores */
    /* For a weight that is not stored, the function that computes it from stored ones when the model is loaded. */
    struct tn_function *derivation;
    tn_expr *offset; /* in bytes: into the weights, the arena or the scratch. NULL until planned */
    int slot;        /* of a temporary that is reserved at run time, and so has no offset */
    bool is_bounded; /* its integers are all known to be from lo to hi */
    int64_t lo, hi;
    /* A buffer of bytes may have a view that reads them as int32 words. The view has no memory of its own. */
    struct tn_buffer *view, *viewed;

    /* These are for weights, so that a stage can reuse the kernels of another. */
    const struct tn_compute *recipe; /* the formula that computed this weight from others, or NULL */
    tn_map derived;                  /* the weights that were computed from this one, by the keys of their recipes */
} tn_buffer;

typedef TN_LIST(tn_buffer *) tn_buffers;

typedef enum {
    TN_STMT_LET,      /* declares `var` as `value` */
    TN_STMT_ASSIGN,   /* to a mutable variable; the host also assigns to symbols */
    TN_STMT_STORE,    /* `value` at buffer[index]; with a `count`, only that many of its lanes */
    TN_STMT_PREFETCH, /* buffer[index], which may be out of bounds */
    TN_STMT_EVALUATE, /* `value`, for the checks in it */
    TN_STMT_FOR,      /* `var` from 0 up to `value` */
    TN_STMT_WHILE,
    TN_STMT_IF,
    /* Only on a device: */
    TN_STMT_BARRIER, /* waits for the whole group, whose stores it then sees */
    /* Calls a function that the device's dialect defines. It is passed the address of buffer[index], which it writes;
     * the address of the load `value`, which it reads; and `shape`. Each of those may be absent. */
    TN_STMT_INTRINSIC,
    /* Only in the host program: */
    TN_STMT_CALL,
    TN_STMT_RESERVE, /* allocates `value` elements for a temporary, keeping the first `count` */
    TN_STMT_OUTPUT,  /* fixes an output's `shape`, which gives its buffer an address */
    TN_STMT_STATE,   /* does the tn_state_action `value` with the sizes in `shape`, which gives its buffer an address */
    TN_STMT_FETCH,   /* copies a buffer from the device to the host's copy number `index`, for the CPU to use */
    TN_STMT_SEND     /* and back */
} tn_stmt_kind;

typedef struct tn_stmt tn_stmt;
typedef TN_LIST(tn_stmt *) tn_block;

struct tn_stmt {
    tn_stmt_kind kind;
    tn_expr *var, *value, *index, *count;
    tn_buffer *buffer;
    tn_block body, otherwise;
    /* The loop's iterations can run in any order, or together. It holds no `while`, each `if` in it goes the same way
     * in every iteration, and its inner loops have the same extents in every iteration. */
    bool independent;
    /* A device may give the loop's iterations to separate threads, each with its own scratch. It may hold anything. */
    bool parallel;
    bool is_streamed; /* the prefetch is for L1, and not only for L2 */
    struct tn_function *callee;
    tn_exprs shape;
    const char *intrinsic;
    int results;        /* An intrinsic assigns to this many mutable variables, which start its `shape`. */
    bool is_collective; /* The threads of a subgroup do the intrinsic together. */
};

typedef struct tn_function {
    tn_block body;
    tn_buffers buffers; /* those that it or its callees use, except scratch, in order of first use */
    tn_buffers scratch; /* with their offsets */
    tn_exprs symbols;   /* that it or its callees use */
    tn_map written;     /* the buffers that it stores to itself */
    bool has_checks, has_float64, has_long_indices; /* among its own expressions. A long index may not fit int32 */
    bool uses_counters, uses_subgroups;
    tn_expr *scratch_bytes;
    tn_expr *thread, *threads; /* NULL unless the kernel shares its work among threads */
    tn_expr *pieces, *resumes; /* with `thread`: as in tn_host's launch, and in tn_work */
    int step;                  /* its place in the manifest */
    tn_step_info info;
    /* If not NULL, it has no body: it runs this earlier kernel's code, on its own buffers in the same order. */
    const struct tn_function *original;
    tn_expr *condition; /* If not NULL, the host calls the kernel only at the sizes for which this holds. */

    /* A device's kernel runs as a number of thread groups. `thread` is then the index within a group. */
    int group_size; /* 0 on a CPU */
    tn_expr *group, *groups;
    tn_buffers shared;
    bool scratch_is_per_thread;
    bool is_elementwise; /* Its threads work alone, and each writes elements that nothing has written before. */
    /* If there are any, it has no body. Each has a range of its groups and of its buffers, in this order. */
    TN_LIST(const struct tn_function *) parts;

    /* A kernel whose code is not loop IR has no statements to show which buffers it uses, so these list them. See
     * tn_use_operands. */
    tn_buffers operands;
    const tn_buffer *result;
} tn_function;

typedef TN_LIST(tn_function *) tn_functions;

tn_buffer *tn_new_buffer(tn_ctx *c, tn_buffer_kind kind, tn_dtype dtype, tn_expr *count);
tn_buffer *tn_weight_buffer(tn_ctx *c, tn_dtype dtype, int64_t count, const void *data);
/* The buffer's size must be fixed. */
static inline int64_t tn_buffer_bytes(const tn_buffer *b) { return b->count->value.i * tn_dtypes[b->dtype].bytes; }
/* Whether a buffer holds a state as the run finds it. Those take the first slots, in the states' order. */
static inline bool tn_is_present_state(const tn_buffer *b) { return b->kind == TN_BUFFER_STATE && b->slot == b->port; }
tn_expr *tn_load(tn_ctx *c, tn_buffer *buffer, tn_expr *index);
/* Reads `count` of the lanes, or all of them if it is NULL. */
tn_expr *tn_load_lanes(tn_ctx *c, tn_buffer *buffer, tn_expr *index, int lanes, tn_expr *count);

/* A new counter, or the constant 0 if the limit is 1. */
tn_expr *tn_new_position(tn_ctx *c, const char *name, tn_expr *limit);

/* Statements are added to the function being written. Functions may be written one inside another. */
void tn_begin_function(tn_ctx *c);
tn_function *tn_end_function(tn_ctx *c);

tn_buffer *tn_scratch(tn_ctx *c, tn_dtype dtype, tn_expr *count);
/* Takes over the scratch buffers of another function, whose statements this one is going to use. */
void tn_use_scratch_of(tn_ctx *c, const tn_function *other);
/* Splits the kernel among threads, in at most `pieces` pieces, or else one piece for each thread. Returns the function,
 * whose fields have the variables for that. */
const tn_function *tn_use_threads(tn_ctx *c, tn_expr *pieces);

/* tn_use_grid makes the function a device's kernel. The number of groups is in terms of symbols. */
typedef struct {
    tn_expr *group, *thread;
    int size;
} tn_grid;
tn_grid tn_use_grid(tn_ctx *c, tn_expr *groups, int group_size);
/* Returns the grid of the kernel that is being written. */
tn_grid tn_current_grid(const tn_ctx *c);
/* Whether the statement that comes next is in a loop. */
bool tn_is_in_loop(const tn_ctx *c);
/* Declares the buffers of a kernel that has no statements. It gets them in this order, even if some repeat, and it
 * writes `result`. */
void tn_use_operands(tn_ctx *c, tn_buffers operands, const tn_buffer *result);
tn_buffer *tn_shared(tn_ctx *c, tn_dtype dtype, int64_t count);
int64_t tn_shared_bytes(const tn_function *f);
void tn_barrier(tn_ctx *c);

/* Evaluates a value here, once. Without this, a load or a mutable variable is read anew by each statement. */
tn_expr *tn_let(tn_ctx *c, const char *name, tn_expr *value);
/* The same, for an index that the caller knows to be below a limit wherever it is used. */
tn_expr *tn_let_below(tn_ctx *c, const char *name, tn_expr *value, tn_expr *limit);
tn_expr *tn_variable(tn_ctx *c, const char *name, tn_expr *initial);
void tn_assign(tn_ctx *c, tn_expr *var, tn_expr *value);
void tn_store(tn_ctx *c, tn_buffer *buffer, tn_expr *index, tn_expr *value);
void tn_store_lanes(tn_ctx *c, tn_buffer *buffer, tn_expr *index, tn_expr *value, tn_expr *count);
void tn_prefetch(tn_ctx *c, tn_buffer *buffer, tn_expr *index);
/* The same, for data that is read once and in order, a few kilobytes from now. */
void tn_prefetch_stream(tn_ctx *c, tn_buffer *buffer, tn_expr *index);
void tn_evaluate(tn_ctx *c, tn_expr *value);
/* Adds any statement. The host's statements have no functions of their own. */
void tn_emit(tn_ctx *c, tn_stmt stmt);

/* Each of these opens a block that tn_end closes. A loop returns its counter, and its extent is evaluated once. */
tn_expr *tn_for(tn_ctx *c, const char *name, tn_expr *extent);
tn_expr *tn_for_independent(tn_ctx *c, const char *name, tn_expr *extent);
void tn_while(tn_ctx *c, tn_expr *condition);
void tn_if(tn_ctx *c, tn_expr *condition);
void tn_else(tn_ctx *c);
void tn_end(tn_ctx *c);
/* Opens a loop for each extent, with the last innermost. tn_end_nest closes them. */
tn_exprs tn_for_nest(tn_ctx *c, const char *name, tn_exprs extents, bool independent);
/* Does the same with parallel loops, for the lists, signals or matrices that an operator handles separately. */
tn_exprs tn_parallel_for(tn_ctx *c, const char *name, tn_exprs extents);
void tn_end_nest(tn_ctx *c, int depth);

/* Lists the expressions that a statement evaluates itself, leaving out those in its blocks. */
tn_exprs tn_stmt_exprs(tn_ctx *c, const tn_stmt *s);
/* Lists the buffers that a statement itself reads, writes or passes to a kernel. Some may repeat. */
tn_buffers tn_stmt_buffers(tn_ctx *c, const tn_stmt *s);
/* Lists, once each, the tensors whose memory the CPU touches in a statement of the host program. In a program for a
 * device, these must be fetched. Weights, shapes and the seed are left out, because the host has its own. */
tn_buffers tn_host_buffers(tn_ctx *c, const tn_stmt *s);
/* Records in a function's fields what it uses. tn_end_function calls this, and so must a pass that later changes the
 * statements. */
void tn_survey_function(tn_ctx *c, tn_function *f);
/* Does as tn_rewrite to each expression of a function, and surveys the function again. */
void tn_rewrite_function(tn_ctx *c, tn_function *f, int has, tn_expr *(*rewriter)(tn_ctx *, tn_expr *, void *),
                         void *state);
static inline bool tn_writes(const tn_function *f, const tn_buffer *buffer) { return tn_map_get(&f->written, buffer); }
/* prune.c: removes the variables that nothing reads, of which a C compiler would warn. */
void tn_prune_variables(tn_ctx *c, tn_function *f);
/* Lists every statement in a block, at any depth, in the order written. */
tn_block tn_all_stmts(tn_ctx *c, tn_block block);

#endif
