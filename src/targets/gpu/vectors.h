/* Turns the scalar loads and stores of formulas into accesses of up to 128 bits.
 *
 * A template gives each thread a few consecutive elements, and these functions find what can then move in one piece.
 * They read alignment from an index's polynomial, in which a variable may have any value. So write a position as
 * `n * variable + lane`, and bind the variable with tn_let, not the product. A `lane` is a counter from
 * tn_new_position, whose limit is the number of elements. */
#ifndef TN_TARGETS_GPU_VECTORS_H
#define TN_TARGETS_GPU_VECTORS_H

#include "ir/loop/gpu.h"
#include "lower/stage.h"

static inline int tn_lane_count(const tn_expr *lane) { return (int)lane->hi + 1; }
/* Whether an index is a multiple of `count` for all values of its variables. */
bool tn_is_multiple_of(tn_ctx *c, tn_expr *index, int64_t count);
/* Returns the largest power of 2, up to `max`, that always divides a size. */
int tn_largest_factor(tn_ctx *c, tn_expr *size, int max);
/* Returns a formula's load from its largest buffer, rather than that of a scale, or NULL if it has no load. */
tn_expr *tn_main_load(tn_ctx *c, tn_expr *formula);
/* Returns a formula's value for each lane. */
tn_exprs tn_for_each_lane(tn_ctx *c, tn_expr *formula, tn_expr *lane);

/* If a float formula only widens values of the narrow type `dtype`, or constants that the type holds, returns it in
 * that type. Otherwise returns NULL. */
tn_expr *tn_before_widening(tn_ctx *c, tn_expr *formula, tn_dtype dtype);

typedef struct {
    tn_buffer *buffer;
    tn_expr *index; /* of the first element */
    tn_expr
        *condition; /* under which it may be read, and otherwise all its bits are zero. It may be the constant true */
} tn_vector_source;

/* Whether a formula's lanes are just consecutive elements of a buffer, or padding of zeros, at an address that is a
 * multiple of their size or of 16 bytes. It emits nothing. Use tn_before_widening first, to look under a cast. */
bool tn_find_vector_source(tn_ctx *c, tn_expr *formula, tn_expr *lane, tn_vector_source *source);

/* Emits all the loads of any scalar formulas, each once and in as few accesses as can be, and returns the formulas in
 * terms of what was loaded. `conditions` is empty, or says for each formula when its loads are in bounds. */
tn_exprs tn_load_together(tn_ctx *c, tn_exprs formulas, tn_exprs conditions);
/* Stores each value at its place, which is a load as tn_at gives it, in as few accesses as can be. */
void tn_store_together(tn_ctx *c, tn_exprs places, tn_exprs values);

/* Elements of a stage's result that a thread holds. It starts zeroed. */
typedef struct {
    tn_exprs places, values, conditions;
} tn_results;

/* Adds an accumulator for each lane of a position, and emits nothing. `lane` is the constant 0 for a single element.
 * Where `condition` is false, nothing is read or stored, and the position may be anything; NULL means true. Only lanes
 * with the same condition are stored as one vector, so it should not mention `lane` if whole vectors are in bounds. */
void tn_add_results(tn_ctx *c, tn_results *results, const tn_stage *stage, tn_exprs position, tn_expr *lane,
                    tn_exprs accumulators, tn_expr *condition);
/* Emits all the epilogues' loads, and then their arithmetic and stores. */
void tn_put_results(tn_ctx *c, tn_results results);

#endif
