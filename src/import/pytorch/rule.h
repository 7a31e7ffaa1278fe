/* Rules: how each PyTorch operator becomes nodes. A file in rules/ holds a family's table, and rules.c lists the
 * tables.
 *
 * One rule serves all of an operator's overloads, its in-place form and its form that ends in "_copy". It reads the
 * arguments by their names in the operator's schema, and gives the defaults itself, since the file leaves those out.
 * After it, an argument that it did not read is an error, and each result is cast to the type that the file declares.
 */
#ifndef TN_IMPORT_PYTORCH_RULE_H
#define TN_IMPORT_PYTORCH_RULE_H

#include "import/common/checks.h"
#include "import/pytorch/model.h"
#include "ops/core/operands.h"

/* What a value is while a graph is being imported. */
typedef struct tn_pt_slot {
    /* A tensor has a node. A number has an expression or, if it was read from a tensor, a node of rank 0. */
    tn_node *node;
    tn_expr *number;
    bool is_number;
    const tn_pt_value *value;

    /* The rest is for aliases.c. A tensor is its own root unless it is a view. */
    struct tn_pt_slot *base, *root;
    int64_t version;               /* of the root, as it was when the node was made */
    const struct tn_pt_call *call; /* that made the view, as its nth result */
    int nth;
} tn_pt_slot;

/* An argument's value. It is the `object` of the argument's tn_attr. */
typedef struct tn_pt_operand {
    const tn_pt_arg *arg;
    tn_pt_slot *slot; /* of a tensor or a number */
    tn_node *tensor;
    TN_LIST(struct tn_pt_operand) items;
} tn_pt_operand;

/* One use of an operator. */
typedef struct tn_pt_call {
    const tn_pt_node *node;
    int variant; /* the rule's */
    tn_attr_reader *attrs;
    tn_node *self;        /* the first argument, if that is a tensor */
    tn_dtype dtype, wide; /* the first result's type, and the type to compute that in */
    tn_nodes out;         /* A rule with several results pushes them here, and returns NULL. */
    tn_expr *number;      /* A rule whose result is a number may set this, and return NULL. */
    bool is_copy;         /* A view's rule sets this if PyTorch makes a copy this time. */
    struct tn_pt_scope *scope;
} tn_pt_call;

enum {
    TN_PT_OF_TENSOR = 1, /* the first argument must be a tensor */
    TN_PT_MOVES = 2,     /* its elements may be real or complex, as when it only moves them */
    TN_PT_ALIASES = 4,   /* its results share the first argument's storage. Each must be made by at most one node */
    TN_PT_CHECKS = 8,    /* it has no result, and is imported for the check that it makes */
    TN_PT_COMPLEX = 16,  /* the row is only for nodes with a complex operand or result */
    TN_PT_REARRANGES = TN_PT_OF_TENSOR | TN_PT_MOVES,
    TN_PT_VIEW = TN_PT_REARRANGES | TN_PT_ALIASES
};

typedef struct tn_pt_rule {
    const char *names; /* with spaces between. Those of ATen have no namespace */
    tn_node *(*import)(tn_ctx *c, tn_pt_call *op);
    int traits;
    int variant; /* for a function that serves several rows */
} tn_pt_rule;

/* ---- The tables (rules.c). Each ends with a row that has no names. */

extern const tn_rule_set tn_pt_rules;
/* Sets a node's operator, its rule, and what it aliases or writes to. */
void tn_pt_choose_rule(tn_ctx *c, const tn_rule_index *rules, tn_pt_node *node, const char *target);

/* ---- Arguments (call.c), beside the readers of import/common/attributes.h. One that is None counts as absent. */

extern const tn_attr_style tn_pt_attr_style;
/* These return NULL for an argument that is absent. The second takes it by its position. */
const tn_pt_operand *tn_pt_find(tn_ctx *c, tn_pt_call *op, const char *name);
const tn_pt_operand *tn_pt_nth(tn_pt_call *op, int nth);
/* The first argument, with op->self as its tensor, which is what the rule of a view must read. */
const tn_pt_operand *tn_pt_self(tn_ctx *c, tn_pt_call *op);
/* The name of the first of several arguments that the node has, or else the first name. Overloads differ in these. */
const char *tn_pt_either(tn_ctx *c, tn_pt_call *op, const char *names);

/* A tensor that is required, as it is. */
tn_node *tn_pt_tensor(tn_ctx *c, tn_pt_call *op, const char *name);
/* A list of tensors, in which a None is NULL. */
tn_nodes tn_pt_tensors(tn_ctx *c, tn_pt_call *op, const char *name);
/* These give a tensor or a number as a tensor of the given type. If it is absent, the first fails, the second returns
 * NULL, and the third uses the default. */
tn_node *tn_pt_as(tn_ctx *c, tn_pt_call *op, const char *name, tn_dtype dtype);
tn_node *tn_pt_optional(tn_ctx *c, tn_pt_call *op, const char *name, tn_dtype dtype);
tn_node *tn_pt_as_or(tn_ctx *c, tn_pt_call *op, const char *name, tn_dtype dtype, double otherwise);
tn_node *tn_pt_convert(tn_ctx *c, const tn_pt_operand *operand, tn_dtype dtype);
/* The type to compute the first result in. Arithmetic on bools is done on integers. */
static inline tn_dtype tn_pt_arithmetic_type(const tn_pt_call *op) { return op->wide == TN_BOOL ? TN_I32 : op->wide; }
/* The type that PyTorch promotes two operands to. */
tn_dtype tn_pt_common_type(tn_ctx *c, const tn_pt_operand *a, const tn_pt_operand *b);

/* An integer that may depend on sizes or data, and is clamped to +-TN_MAX_DIM. It is required if `otherwise` is NULL.
 */
tn_expr *tn_pt_index(tn_ctx *c, tn_pt_call *op, const char *name, tn_expr *otherwise);
tn_expr *tn_pt_index_of(tn_ctx *c, const tn_pt_operand *operand);
/* A list of those, which is empty if it is absent. In the second, none may be negative. */
tn_exprs tn_pt_indices(tn_ctx *c, tn_pt_call *op, const char *name);
tn_exprs tn_pt_shape(tn_ctx *c, tn_pt_call *op, const char *name);
/* A list with an item for each spatial axis, for which one integer may stand. */
tn_ints tn_pt_per_axis(tn_ctx *c, tn_pt_call *op, const char *name, int count, int64_t otherwise, int64_t least);

/* PyTorch lets an axis be named in a tensor of rank 0. This gives such a tensor an axis, which its result then loses.
 */
tn_node *tn_pt_with_an_axis(tn_ctx *c, tn_node *x);
/* Gives a batch of 1 to an input that has none, in the same way. */
tn_node *tn_pt_with_a_batch(tn_ctx *c, tn_node *x, int spatial_axes);
/* The axes of the argument "dim", or all of them if it is absent or empty. */
tn_ints tn_pt_axes(tn_ctx *c, tn_pt_call *op, const tn_node *x);

/* Whether anything reads the nth result. A rule need not push those that follow the last such one. */
bool tn_pt_wants(const tn_pt_call *op, int nth);
/* The size that the file declares for an axis of the nth result, or NULL if that depends on the data. */
tn_expr *tn_pt_declared_size(tn_ctx *c, const tn_pt_call *op, int nth, int axis);

/* ---- Broadcasting (call.c). PyTorch decides while it exports which axes stretch, so open sizes must be equal. */

/* Gives the tensors the same expression for each size that they share, and returns the shape that they broadcast to. */
tn_exprs tn_pt_align(tn_ctx *c, tn_nodes tensors);
tn_node *tn_pt_map(tn_ctx *c, tn_nodes in, tn_expr *formula);
tn_node *tn_pt_map2(tn_ctx *c, tn_opcode op, tn_node *a, tn_node *b);
tn_node *tn_pt_where(tn_ctx *c, tn_node *condition, tn_node *a, tn_node *b);
/* Broadcasts x to exactly this shape. */
tn_node *tn_pt_expand(tn_ctx *c, tn_node *x, tn_exprs shape);

/* ---- Views and layouts (aliases.c) */

/* Returns op->self with the elements that a view's rule would read from it replaced by those of `source`. */
tn_node *tn_pt_write_view(tn_ctx *c, const tn_pt_call *op, tn_node *(*view)(tn_ctx *, tn_pt_call *), int nth,
                          tn_node *source);
/* The axes of a tensor from the outermost in its storage to the innermost. The list is shorter than the rank if the
 * elements overlap or have gaps between them. */
tn_ints tn_pt_dense_order(tn_ctx *c, const tn_pt_meta *meta);
/* Whether PyTorch can give the first result as a view of the first argument, by their strides. */
bool tn_pt_can_view(tn_ctx *c, const tn_pt_node *node);
/* Whether those two have the same type, device and strides. */
bool tn_pt_keeps_layout(tn_ctx *c, const tn_pt_node *node);

/* ---- What several families share */

/* x @ weight^T + bias, where the bias may be NULL (rules/linear.c). */
tn_node *tn_pt_linear(tn_ctx *c, tn_node *x, tn_node *weight, tn_node *bias);
/* A layer norm over the last axes. The weight and the bias may be NULL (rules/norm.c). */
tn_node *tn_pt_layer_norm(tn_ctx *c, tn_node *x, int axes, tn_node *weight, tn_node *bias, double epsilon);
/* The vector norm of any order, which keeps the axes (rules/reduce.c). */
tn_node *tn_pt_norm(tn_ctx *c, tn_node *x, tn_ints axes, double order);
/* torch.diagonal (rules/view.c). */
tn_node *tn_pt_diagonal(tn_ctx *c, tn_node *x, tn_ints axes, int64_t offset);
/* The argument "size", or else the shape of the first argument (rules/making.c). */
tn_exprs tn_pt_shape_to_make(tn_ctx *c, tn_pt_call *op);
/* For each of x [lists..., items], how many of the rising `bounds` [lists..., count] or [count] are below it, or with
 * `counts_equal`, not above it (rules/selection.c). */
tn_node *tn_pt_search(tn_ctx *c, tn_node *bounds, tn_node *x, bool counts_equal);

/* The positions at which a mask is true, as a list for each of its axes (rules/indexing.c). */
tn_nodes tn_pt_true_indices(tn_ctx *c, tn_node *mask);
/* NumPy's advanced indexing, with each mask turned into lists of positions. */
typedef struct {
    tn_ints axes;    /* that are indexed, in rising order */
    tn_nodes picks;  /* for each of those: int64, with sizes that broadcast to `shape` */
    tn_exprs shape;  /* which takes the place of those axes in the result */
    int place;       /* where it does so */
    tn_exprs result; /* the whole shape of what is picked */
} tn_pt_picking;
/* Reads the argument "indices", for the first argument. */
tn_pt_picking tn_pt_read_indices(tn_ctx *c, tn_pt_call *op);

/* A complex tensor, as two of float32 (rules/complex.c). An operand that is real gets zeros. */
typedef struct {
    tn_node *real, *imaginary;
} tn_pt_parts;
tn_pt_parts tn_pt_parts_of(tn_ctx *c, const tn_pt_operand *operand);
tn_node *tn_pt_join_parts(tn_ctx *c, tn_pt_parts parts);

#endif
