/* Patterns over the graph. A pattern is an expression of the P_ macros, and captures into the caller's variables:
 *
 *     tn_node *x;
 *     if (tn_match(c, uses, n, P_MAP(TN_SUB, P_NODE(&x), P_MAP(TN_NEG, P_NODE(&x))))) return tn_map2(c, TN_ADD, x, x);
 *
 * A variable that is captured twice must be the same node both times. The matcher backtracks over commutative operands
 * and alternatives, and takes the first way that fits, from left to right. It sets the variables only when the whole
 * pattern matches, and leaves alone those in alternatives that it did not take.
 *
 * The macros make compound literals, so a pattern allocates nothing and lasts until the end of the enclosing block. */
#ifndef TN_OPS_CORE_PATTERN_H
#define TN_OPS_CORE_PATTERN_H

#include "ir/graph/node_table.h"

typedef enum {
    TN_PATTERN_ANY,
    TN_PATTERN_AS,
    TN_PATTERN_OP,
    TN_PATTERN_MAP,
    TN_PATTERN_ROUNDED_MAP,
    TN_PATTERN_EITHER,
    TN_PATTERN_SCALAR,
    TN_PATTERN_ABOUT,
    TN_PATTERN_USED_ONCE,
    TN_PATTERN_WHERE,
    TN_PATTERN_THROUGH
} tn_pattern_kind;

enum { TN_MAX_SUBPATTERNS = 3 };

typedef struct tn_pattern {
    tn_pattern_kind kind;
    const struct tn_pattern *parts[TN_MAX_SUBPATTERNS];
    /* The variables to capture into. They are outside the union so that a static analyzer can see them escape. */
    tn_node **node;
    double *number;
    union {
        const tn_op *op;
        tn_opcode opcode;
        double value;
        bool (*test)(tn_ctx *c, const tn_node *n);
        tn_node *(*step)(tn_ctx *c, const tn_uses *uses, tn_node *n);
    };
} tn_pattern;

#define TN_PATTERN(kind, ...) (&(const tn_pattern){TN_PATTERN_##kind, __VA_ARGS__})

/* Any node. */
#define P_ANY TN_PATTERN(ANY, {NULL})
/* A node that matches the pattern, which is stored in a `tn_node *`. P_NODE captures any node. */
#define P_AS(variable, pattern) TN_PATTERN(AS, {pattern}, .node = (variable))
#define P_NODE(variable) P_AS(variable, P_ANY)
/* A node of the operator tn_op_NAME whose first inputs match the patterns. It may have further inputs. */
#define P_OP(name, ...) TN_PATTERN(OP, {__VA_ARGS__}, .op = &tn_op_##name)
/* An elementwise node for which tn_is_map holds. The operands of a commutative opcode match in either order. */
#define P_MAP(code, ...) TN_PATTERN(MAP, {__VA_ARGS__}, .opcode = (code))
/* Like P_MAP, for one or two floats. It also matches narrow types, which compute in a wide type and round back. */
#define P_ROUNDED_MAP(code, ...) TN_PATTERN(ROUNDED_MAP, {__VA_ARGS__}, .opcode = (code))
/* A node that matches one of the patterns. */
#define P_EITHER(...) TN_PATTERN(EITHER, {__VA_ARGS__})
/* Any constant, which is stored in a `tn_node *`. */
#define P_CONSTANT(variable) P_AS(variable, P_OP(constant, NULL))
/* A float constant with one element, whose value is stored in a `double`. Captured twice, it must be equal. */
#define P_SCALAR(variable) TN_PATTERN(SCALAR, {NULL}, .number = (variable))
/* A constant for which tn_is_about holds. */
#define P_ABOUT(wanted) TN_PATTERN(ABOUT, {NULL}, .value = (wanted))
/* A node that matches the pattern and has no second use, so that rewriting its reader does not duplicate its work. */
#define P_USED_ONCE(pattern) TN_PATTERN(USED_ONCE, {pattern})
/* A node that passes a test and matches the pattern. The test comes first, so it must cope with any node. */
#define P_WHERE(function, pattern) TN_PATTERN(WHERE, {pattern}, .test = (function))
/* A node from which a function leads to one that matches the pattern. The function returns NULL for no match. This is
 * how a pattern looks through a run of any length, such as a chain of casts. */
#define P_THROUGH(function, pattern) TN_PATTERN(THROUGH, {pattern}, .step = (function))

/* `uses` may be NULL if nothing in the pattern asks how often a node is used. */
bool tn_match(tn_ctx *c, const tn_uses *uses, tn_node *n, const tn_pattern *pattern);

/* Whether a node is a float constant with one element. If so, this stores its value. */
bool tn_is_scalar(tn_ctx *c, const tn_node *n, double *value);
/* Whether it is such a constant and equals `wanted`, except for a last digit that an exporter may have rounded. */
bool tn_is_about(tn_ctx *c, const tn_node *n, double wanted);

#endif
