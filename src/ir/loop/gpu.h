/* The loop IR's operations that only a GPU's kernel has. They may be used after tn_use_grid.
 *
 * Each is built for the device in `c->gpu`. Unless its comment names a feature that it needs, a device that lacks the
 * instruction gets plain loads, stores and barriers instead. Registers that hold several narrow elements are `words`:
 * TN_U32 values, with the first element in the lowest bits. Indices count the buffer's own elements. */
#ifndef TN_IR_LOOP_GPU_H
#define TN_IR_LOOP_GPU_H

#include "ir/loop/loop.h"

typedef enum { TN_SHUFFLES_NONE, TN_SHUFFLES_NATIVE, TN_SHUFFLES_KHR, TN_SHUFFLES_INTEL } tn_shuffle_kind;

typedef struct tn_gpu_features {
    tn_shuffle_kind shuffles; /* NATIVE on CUDA and Metal; cl_khr_subgroup_shuffle or cl_intel_subgroups on OpenCL */
    int subgroup_size;        /* the threads that every kernel is sure to get in a subgroup, or 0 without shuffles */
    uint32_t mma;             /* a bit for each tn_mma_id */
    bool has_async_copies, has_load_matrices, has_cache_hints, has_float16, has_bfloat16;
    bool groups_communicate; /* A kernel's groups can hand each other data. */
    /* A later pass will change the type of the weights, which it can do only to plain loads. */
    bool loads_weights_singly;
} tn_gpu_features;

/* ---- Exchanges between threads */

/* Reduces each value over a team, in a fixed order, and gives the results to all its threads. A team is `width` threads
 * that are `stride` apart. Both are powers of 2, and `combine` is as in tn_reduction.
 *
 * The whole group must reach it together. Whatever shuffles cannot do takes one element of shared memory for each value
 * of each thread, and a barrier, so pass all the values that are ready in one call. */
tn_exprs tn_team_reduce(tn_ctx *c, tn_opcode combine, tn_exprs values, int width, int stride);

/* ---- Communication between groups, which needs `groups_communicate`.
 *
 * To hand data over, a group stores it, calls tn_device_fence and tn_barrier, and has one thread add to a counter. The
 * group that sees the last count calls tn_device_fence, and then loads with TN_LOAD_COHERENT. */

/* Returns TN_DEVICE_COUNTERS int32 in global memory. They are 0 when the kernel starts, and it must leave them 0. */
tn_buffer *tn_zeroed_counters(tn_ctx *c);
/* Adds to an int32 in global memory, and returns its old value. */
tn_expr *tn_atomic_add(tn_ctx *c, tn_buffer *buffer, tn_expr *index, tn_expr *value);
/* Orders this thread's accesses to global memory, as the whole device sees them. */
void tn_device_fence(tn_ctx *c);

/* ---- Vector accesses, of global or shared memory. Each moves 1, 2 or 4 words, and its address must be a multiple of
 * its size. Every buffer starts at a multiple of 16 bytes. */

enum { TN_VECTOR_BYTES = 16 };

typedef enum {
    TN_LOAD_CACHED,
    TN_LOAD_COHERENT /* of global memory that another group of this kernel wrote, so not from a stale cache */
} tn_load_policy;

/* Loads here and now. If `condition` is false, nothing is read and the words are 0. NULL stands for true. */
tn_exprs tn_load_as_words(tn_ctx *c, tn_buffer *buffer, tn_expr *index, int words, tn_expr *condition,
                          tn_load_policy policy);
void tn_store_words(tn_ctx *c, tn_buffer *buffer, tn_expr *index, tn_exprs words);
/* These convert between words and the elements that they hold, of 1, 2, 4 or 8 bytes each. */
tn_exprs tn_unpack_words(tn_ctx *c, tn_dtype dtype, tn_exprs words);
tn_exprs tn_pack_words(tn_ctx *c, tn_exprs elements);
/* These move elements of the buffer's type, which must fill 1, 2 or 4 words. */
tn_exprs tn_load_vector(tn_ctx *c, tn_buffer *buffer, tn_expr *index, int count, tn_expr *condition,
                        tn_load_policy policy);
void tn_store_as_words(tn_ctx *c, tn_buffer *buffer, tn_expr *index, tn_exprs elements);
/* Starts to bring an element's cache line into L2, if the device takes such hints. */
void tn_prefetch_line(tn_ctx *c, tn_buffer *buffer, tn_expr *index);

/* ---- Asynchronous copies from global to shared memory (cp.async), which need `has_async_copies`.
 *
 * The destination holds garbage from the start of a copy until this thread has waited for its batch, and other threads
 * see it after a barrier that follows the wait. */

/* Copies 4, 8 or 16 bytes, aligned as above. The buffers' types may differ. If `condition` is false, it writes zeros
 * and reads nothing, so `from_index` may then be anything. NULL stands for true. */
void tn_copy_async(tn_ctx *c, tn_buffer *to, tn_expr *to_index, tn_buffer *from, tn_expr *from_index, int bytes,
                   tn_expr *condition);
/* Closes a batch of this thread's copies, which may be empty. */
void tn_commit_copies(tn_ctx *c);
/* Waits for all of this thread's batches but the latest `pending`. */
void tn_wait_for_copies(tn_ctx *c, int pending);

/* ldmatrix, which needs `has_load_matrices`: a warp loads 1, 2 or 4 matrices of 8 x 8 16-bit elements from shared
 * memory. Lane 8i + r gives the index of row r of matrix i, which is 16 aligned bytes; every lane's index must be in
 * bounds. Word i of lane l is elements 2 (l % 4) and the next of row l / 4 of matrix i, or of its transpose. */
tn_exprs tn_load_matrices(tn_ctx *c, tn_buffer *shared, tn_expr *index, int count, bool transposes);

/* ---- Arithmetic. These are ordinary expressions. */

/* These compute a - b and a * b + addend, on words of two float16. Without float16 arithmetic, a device rounds to
 * float32 first. */
tn_expr *tn_half2_sub(tn_ctx *c, tn_expr *a, tn_expr *b);
tn_expr *tn_half2_fma(tn_ctx *c, tn_expr *a, tn_expr *b, tn_expr *addend);
/* Returns 2^x of a float32, to a few units in the last place. It may be 0 below 2^-126. */
tn_expr *tn_fast_exp2(tn_ctx *c, tn_expr *x);

/* Emits a TN_STMT_INTRINSIC that the whole group must reach together. It assigns to `results`. */
void tn_emit_collective(tn_ctx *c, const char *name, tn_exprs results, tn_exprs operands);

#endif
