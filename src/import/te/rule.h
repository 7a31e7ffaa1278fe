/* Rules: how each instruction of a tensor expression becomes a value. A file in rules/ holds a family's table.
 *
 * A rule reads its arguments and calls the builders of ops/. Before it runs, the number of arguments has been checked,
 * and the user's file and line are the context. The arguments may come from a damaged file, so it checks their kinds.
 */
#ifndef TN_IMPORT_TE_RULE_H
#define TN_IMPORT_TE_RULE_H

#include "import/te/replay.h"
#include "ops/core/operands.h"

/* One instruction, as it is replayed. */
typedef struct {
    tn_te_replay *replay;
    const tn_te_instruction *instruction;
    int variant;        /* the rule's */
    tn_te_objects args; /* One that is left out is NULL, and so is args.v[i] from args.len up to the rule's maximum. */
} tn_te_call;

typedef struct {
    const char *name;
    int least_args, max_args;
    tn_te_object (*run)(tn_ctx *c, const tn_te_call *op);
    int variant;
    bool takes_deferred; /* It runs even if an argument is deferred. */
} tn_te_rule;

extern const tn_te_rule tn_te_basic_rules[], tn_te_elementwise_rules[], tn_te_formula_rules[], tn_te_loop_rules[],
    tn_te_operator_rules[];

/* ---- Reading arguments (objects.c). Each fails if the object is NULL or of another kind. `noun` is such as "its
 * axis". */

const tn_te_object *tn_te_expect(tn_ctx *c, const tn_te_object *x, tn_te_kind kind, const char *noun);
/* Any object but a list stands for a list of one. */
tn_te_objects tn_te_items(tn_ctx *c, const tn_te_object *x, const char *noun);
/* A number or a scalar becomes a tensor of rank 0. */
tn_node *tn_te_tensor(tn_ctx *c, const tn_te_call *op, const tn_te_object *x, const char *noun);
/* A number keeps its 64 bits, and a position the type TN_INDEX. A tensor of rank 0 gives its element. */
tn_expr *tn_te_scalar(tn_ctx *c, const tn_te_object *x, const char *noun);
tn_expr *tn_te_condition(tn_ctx *c, const tn_te_object *x);
/* Reads any integer scalar as an index. */
tn_expr *tn_te_index(tn_ctx *c, const tn_te_object *x, const char *noun);
/* The same, but it fails if the index is sure to be beyond any size. */
tn_expr *tn_te_bound(tn_ctx *c, const tn_te_object *x, const char *noun);
/* Reads such an index that depends on nothing but open sizes. */
tn_expr *tn_te_size(tn_ctx *c, const tn_te_object *x, const char *noun);
tn_exprs tn_te_sizes(tn_ctx *c, const tn_te_object *x, const char *noun);
/* Reads sizes, and requires that none is negative. */
tn_exprs tn_te_shape(tn_ctx *c, const tn_te_object *x);
int64_t tn_te_integer(tn_ctx *c, const tn_te_object *x, const char *noun);
tn_ints tn_te_integers(tn_ctx *c, const tn_te_object *x, const char *noun);
double tn_te_real(tn_ctx *c, const tn_te_object *x, const char *noun);
tn_dtype tn_te_dtype(tn_ctx *c, const tn_te_object *x);
/* These accept NULL, for which they give `otherwise`, NULL and all the axes. */
bool tn_te_flag(tn_ctx *c, const tn_te_object *x, bool otherwise);
const char *tn_te_name(tn_ctx *c, const tn_te_object *x);
tn_ints tn_te_axes(tn_ctx *c, const tn_te_object *x, const tn_node *of);

/* Gives a number or a scalar a type, and fails if it is a number that the type cannot hold. */
tn_expr *tn_te_convert(tn_ctx *c, const tn_te_object *x, tn_dtype dtype);
/* The type in which a number or a scalar is stored, if nothing else gives it one. */
tn_dtype tn_te_stored_type(const tn_te_object *x);

/* ---- Results (objects.c) */

static inline tn_te_object tn_te_of_tensor(tn_node *n) { return (tn_te_object){TN_TE_TENSOR, .node = n}; }
static inline tn_te_object tn_te_of_scalar(tn_expr *e) { return (tn_te_object){TN_TE_SCALAR, .expr = e}; }
static inline tn_te_object tn_te_of_number(tn_expr *e) { return (tn_te_object){TN_TE_NUMBER, .expr = e}; }
tn_te_object tn_te_of_tensors(tn_ctx *c, tn_nodes tensors);

#endif
