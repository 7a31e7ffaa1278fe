/* What the parts of the C printer share. No text from a model passes through it. */
#ifndef TN_CODEGEN_PRINTER_H
#define TN_CODEGEN_PRINTER_H

#include "codegen/cpu.h"
#include "codegen/dialect.h"
#include "ir/loop/loop.h"
#include "support/map.h"
#include "support/text.h"

/* The types and small functions that a program's kernels need, each printed when it is first used. */
typedef struct {
    const tn_dialect *dialect;
    const tn_cpu *cpu; /* NULL for a device */
    tn_text text;
    tn_map defined; /* by name */
    bool uses_intrinsics;
    bool has_short_indices; /* for now: they all fit in int32, which a device computes with far faster */
    bool is_exported;       /* people will read it, so it has no cast or parentheses that are known to do nothing */
} tn_prelude;

/* One C function being printed. */
typedef struct tn_printer {
    tn_prelude *prelude;
    tn_text text;
    int depth;
    tn_map names; /* of variables and buffers */
    int name_count;
    const tn_map *kernel_names; /* NULL unless it is the host program */
    bool has_device;            /* the host program's tensors are on one */
    bool avoids_inlining; /* it calls so many costly functions that inlining them would only slow the C compiler */
    /* If not NULL, it takes the place of tn_c_host_stmt. */
    void (*print_host_stmt)(tn_ctx *c, struct tn_printer *p, const tn_stmt *s, tn_strings args);
} tn_printer;

#define TN_LINE(c, printer, ...) tn_print_line(c, &(printer)->text, (printer)->depth, __VA_ARGS__)

/* types.c. A vector of bools is a mask: int32 lanes that are 0 or -1. A narrow float is its bits. */
const char *tn_c_type(tn_ctx *c, tn_prelude *prelude, tn_dtype dtype, int lanes);
/* The plain type that holds a value. */
tn_dtype tn_c_holder(const tn_prelude *prelude, tn_dtype dtype, int lanes);
const char *tn_c_literal(tn_ctx *c, const tn_expr *constant);
/* Such as "f32x8", to tell helpers apart. */
const char *tn_c_suffix(tn_ctx *c, tn_dtype dtype, int lanes);
/* Whether a name is new to the prelude. From then on it is not. */
bool tn_c_claim(tn_ctx *c, tn_prelude *prelude, const char *name);

/* operators.c: an operation that C has a spelling for, on the given operands, or NULL. Each operand is used once. */
const char *tn_c_operator(tn_ctx *c, tn_prelude *prelude, const tn_expr *e, const char *const *args);
/* Whether it is a cast of vectors, between float32 and a type that int32 holds, that C would not do well or safely. */
bool tn_c_goes_by_int32(const tn_expr *e);

/* helpers.c: the names of functions, for what C has no spelling of. */
const char *tn_c_helper(tn_ctx *c, tn_prelude *prelude, const tn_expr *e, bool may_inline);
/* The processor's text for an operation, or NULL. If there is one, the prelude now needs its header. */
const char *tn_c_intrinsic(tn_prelude *prelude, tn_intrinsic wanted);

/* accesses.c: likewise for vectors in memory. They take (p) or (p, count), and (p, value) or (p, value, count). */
const char *tn_c_loader(tn_ctx *c, tn_prelude *prelude, tn_dtype dtype, int lanes, const tn_expr *count);
const char *tn_c_storer(tn_ctx *c, tn_prelude *prelude, tn_dtype dtype, int lanes, const tn_expr *count);
/* The same, for a load that is aligned or cast, and for a store of a cast, if the processor has a better way with that.
 * Otherwise NULL. */
const char *tn_c_special_loader(tn_ctx *c, tn_prelude *prelude, const tn_expr *e);
const char *tn_c_narrowing_storer(tn_ctx *c, tn_prelude *prelude, const tn_stmt *store);

/* expressions.c: prints the lines that the expressions need first, and gives their text. Shared parts are computed
 * once. */
tn_strings tn_c_expressions(tn_ctx *c, tn_printer *p, tn_exprs exprs);
const char *tn_c_expression(tn_ctx *c, tn_printer *p, tn_expr *e);
/* For an expression that stands alone: in exported code, it loses the parentheses around the whole. */
const char *tn_c_alone(tn_ctx *c, const tn_prelude *prelude, const char *text);
/* Gives a variable or buffer a name that starts with `stem`. */
const char *tn_c_declare(tn_ctx *c, tn_printer *p, const void *thing, const char *stem);
const char *tn_c_name(tn_ctx *c, const tn_printer *p, const void *thing);

/* statements.c: a printer for a kernel's body. */
tn_printer tn_c_kernel_printer(tn_ctx *c, tn_prelude *prelude, const tn_function *f);
/* Names a buffer that a kernel is passed, by what it does with it. */
const char *tn_c_declare_parameter(tn_ctx *c, tn_printer *p, const tn_function *f, const tn_buffer *b);
void tn_c_stmt(tn_ctx *c, tn_printer *p, const tn_stmt *s);
void tn_c_block(tn_ctx *c, tn_printer *p, tn_block block);

/* host.c: a statement that only the host program has, with the text of its expressions. */
void tn_c_host_stmt(tn_ctx *c, tn_printer *p, const tn_stmt *s, tn_strings args);
/* The body of run(). `kernel_names` maps each function that it calls to its name, or on a device, its number. */
const char *tn_c_host(tn_ctx *c, tn_prelude *prelude, const tn_function *host, const tn_map *kernel_names,
                      bool has_device);

/* script.c: in the host program's text, this goes before each integer that could as well be read from a table. */
#define TN_OPERAND_MARK "@"
/* Marks an expression if it is just such a number. */
const char *tn_c_as_operand(tn_ctx *c, const char *text);
/* Prints a long block as a table. The marks that are left are for tn_c_without_marks. */
void tn_c_host_block(tn_ctx *c, tn_printer *p, tn_block block);
const char *tn_c_without_marks(tn_ctx *c, tn_text text);

#endif
