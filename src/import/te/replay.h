/* Runs a tensor expression's instructions, which builds their nodes in c->graph.
 *
 * A draft is a replay with no inputs to bind: open sizes are symbols, and attributes have their defaults. The builder
 * keeps one going, to report each mistake at the call that makes it. */
#ifndef TN_IMPORT_TE_REPLAY_H
#define TN_IMPORT_TE_REPLAY_H

#include "import/common/attributes.h"
#include "import/common/rules.h"
#include "import/te/program.h"
#include "ir/graph/graph.h"

typedef enum {
    TN_TE_UNKNOWN, /* the kind of most deferred objects */
    TN_TE_NUMBER,  /* a constant of 64 bits or a bool, which takes the type of the value beside it */
    TN_TE_TEXT,
    TN_TE_LIST,
    TN_TE_SCALAR,
    TN_TE_TENSOR,
    TN_TE_BUFFER,
    TN_TE_STATEMENT,
    TN_TE_FUNCTION
} tn_te_kind;

/* The positions start + counter, for each counter from 0 up to the extent. */
typedef struct {
    tn_expr *counter; /* a variable whose limit is the extent, or the constant 0 if that is 1 */
    tn_expr *start, *extent;
    /* The range follows from data, which a loop may change. So the counter is the whole position, and has no limit. */
    bool is_opaque;
} tn_te_axis;

typedef struct tn_te_object tn_te_object;
typedef TN_LIST(const tn_te_object *) tn_te_objects;

/* What an instruction gives. */
struct tn_te_object {
    tn_te_kind kind;
    bool is_deferred;    /* In a draft, it follows from a placeholder of any rank, so little is known of it. */
    bool is_provisional; /* It follows from an attribute, so it may differ from one replay to the next. */
    tn_expr *expr;       /* of a number or a scalar */
    tn_node *node;       /* of a tensor that is not deferred. A buffer has one that is in no graph */
    const char *text;    /* also the name of a tensor, a buffer or a size, if it has one */
    tn_te_objects items; /* of a list */
    const tn_te_axis *axis;
    const struct tn_te_statement *statement;
    const struct tn_te_signature *signature;
    /* These are for a placeholder. */
    int placeholder; /* the number of its instruction, or 0 for any other object */
    tn_dtype dtype;
    tn_exprs declared_shape;
};

typedef struct tn_te_signature {
    tn_te_objects inputs, outputs;
    tn_strings input_names, output_names;
    tn_strings ignored; /* the attributes that a node may have although the function does not read them */
} tn_te_signature;

typedef struct {
    tn_rule_index rules;
    tn_te_objects objects; /* one for each instruction so far */
    tn_map named_sizes;
    tn_map reductions; /* by the variables that stand for their results */
    /* The rest is zero in a draft. */
    tn_expr **sizes;       /* for each "size" instruction, by its number */
    tn_node **inputs;      /* for each "placeholder" instruction */
    tn_attr_reader *attrs; /* of the node that the function stands for, or NULL if it is a model */
    const char *caller;    /* that node, in words, or NULL */
} tn_te_replay;

tn_te_replay tn_te_begin_replay(tn_ctx *c);
/* Runs the next instruction, and adds its object to the replay's. */
void tn_te_run(tn_ctx *c, tn_te_replay *replay, const tn_te_instruction *instruction);

#endif
