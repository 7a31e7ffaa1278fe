/* The interface between the files of the C printer. No text from a model passes through it. */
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
    bool has_short_indices; /* this kernel's indices fit in int32, which is far faster on a GPU */
    bool is_exported;       /* people will read the code, so redundant casts and parentheses are left out */
} tn_prelude;

/* A variable that holds the address of buffer[base]. */
typedef struct {
    const tn_buffer *buffer;
    const tn_expr *base;
    const char *name;
} tn_c_pointer;

/* One C function being printed. */
typedef struct tn_printer {
    tn_prelude *prelude;
    tn_text text;
    int depth;
    tn_map names; /* of variables and buffers */
    int name_count;
    const tn_map *kernel_names; /* NULL unless the function is the host program */
    bool has_device;            /* the host program's tensors are in a device's memory */
    bool avoids_inlining;      /* it calls so many costly functions that inlining them would only slow the C compiler */
    const tn_function *kernel; /* if not NULL, accesses that are a constant distance apart share a pointer */
    TN_LIST(tn_c_pointer) pointers; /* those in scope. Whoever closes a block drops the ones that it declared */
    tn_ints checks;       /* the numbers of its checks in the manifest. Its code has their positions in this list */
    int first_check;      /* On a GPU, its code counts checks from this one, whose number each launch gives. */
    tn_strings constants; /* as in tn_kernel_source, with repeats */
    /* If not NULL, it takes the place of tn_c_host_stmt. */
    void (*print_host_stmt)(tn_ctx *c, struct tn_printer *p, const tn_stmt *s, tn_strings args);
} tn_printer;

#define TN_LINE(c, printer, ...) tn_print_line(c, &(printer)->text, (printer)->depth, __VA_ARGS__)

/* types.c. A vector of bools is a mask: int32 lanes that are 0 or -1. A narrow float is its bits. */
const char *tn_c_type(tn_ctx *c, tn_prelude *prelude, tn_dtype dtype, int lanes);
/* The same for a value or a variable that is never assigned to. On a GPU, an index that is known to fit is an int32. */
const char *tn_c_type_of(tn_ctx *c, tn_prelude *prelude, const tn_expr *e);
bool tn_c_is_short_index(const tn_prelude *prelude, const tn_expr *e);
/* Returns the standard type that holds such a value in C. */
tn_dtype tn_c_holder(const tn_prelude *prelude, tn_dtype dtype, int lanes);
const char *tn_c_literal(tn_ctx *c, const tn_expr *constant);
/* Returns a suffix such as "f32x8", for the names of helpers. */
const char *tn_c_suffix(tn_ctx *c, tn_dtype dtype, int lanes);
/* Returns true the first time that it is given a name. The caller then prints the definition. */
bool tn_c_claim(tn_ctx *c, tn_prelude *prelude, const char *name);

/* operators.c: returns the operation written with C's own operators, or NULL if C has none for it. Each operand appears
 * once. */
const char *tn_c_operator(tn_ctx *c, tn_prelude *prelude, const tn_expr *e, const char *const *args);
/* Whether this is a vector cast between float32 and an integer type that must go through int32, because C's own
 * conversion would be slow or undefined. */
bool tn_c_goes_by_int32(const tn_expr *e);

/* helpers.c: returns the name of a function that does an operation for which C has no operator. */
const char *tn_c_helper(tn_ctx *c, tn_prelude *prelude, const tn_expr *e, bool may_inline);
/* If the dialect defines a name, adds that definition to the prelude and returns true. */
bool tn_c_define(tn_ctx *c, tn_prelude *prelude, const char *name);
/* Returns the name of a macro that takes two vectors, and then for each lane of its result, which of theirs to take. */
const char *tn_c_shuffler(tn_ctx *c, tn_prelude *prelude, tn_dtype dtype, int lanes);
/* Returns the processor's intrinsic for an operation, or NULL. If there is one, the prelude will include its header. */
const char *tn_c_intrinsic(tn_prelude *prelude, tn_intrinsic wanted);

/* accesses.c: these return the names of functions that load and store vectors. A loader takes (p) or (p, count), and a
 * storer takes (p, value) or (p, value, count). */
const char *tn_c_loader(tn_ctx *c, tn_prelude *prelude, tn_dtype dtype, int lanes, const tn_expr *count);
const char *tn_c_storer(tn_ctx *c, tn_prelude *prelude, tn_dtype dtype, int lanes, const tn_expr *count);
/* The same for an aligned load, a load that is cast, and a store of a cast. They return NULL unless the processor has
 * an intrinsic for it. */
const char *tn_c_special_loader(tn_ctx *c, tn_prelude *prelude, const tn_expr *e);
/* If e is a pack that repeats a few consecutive elements, returns the loader for the first one's address, or NULL. */
const char *tn_c_repeating_loader(tn_ctx *c, tn_prelude *prelude, const tn_expr *e);
/* gcc turns a vector that is loaded once and used several times into a load at each use, and a depthwise convolution is
 * then bound by its loads. If a variable with this value needs it, returns the macro that prevents that, or NULL. */
const char *tn_c_register_keeper(tn_ctx *c, tn_prelude *prelude, const tn_expr *value);
const char *tn_c_narrowing_storer(tn_ctx *c, tn_prelude *prelude, const tn_stmt *store);

/* pointers.c: returns the name of the pointer to use for buffer[*index], and replaces the index by its distance from
 * that pointer. It may print the pointer's declaration. */
const char *tn_c_pointer_for(tn_ctx *c, tn_printer *p, const tn_buffer *buffer, tn_expr **index);

/* expressions.c: returns the text of each expression, after printing any statements that they need. Shared
 * subexpressions are computed once. */
tn_strings tn_c_expressions(tn_ctx *c, tn_printer *p, tn_exprs exprs);
const char *tn_c_expression(tn_ctx *c, tn_printer *p, tn_expr *e);
/* In exported code, removes the parentheses around a whole expression. Other code keeps them. */
const char *tn_c_alone(tn_ctx *c, const tn_prelude *prelude, const char *text);
/* Gives a variable or buffer a name that starts with `stem`. */
const char *tn_c_declare(tn_ctx *c, tn_printer *p, const void *thing, const char *stem);
const char *tn_c_name(tn_ctx *c, const tn_printer *p, const void *thing);

/* statements.c: returns a printer for a kernel's body. */
tn_printer tn_c_kernel_printer(tn_ctx *c, tn_prelude *prelude, const tn_function *f);
/* Returns the lowest number that the manifest has for a check in a kernel, which must have some. */
int tn_c_first_check(tn_ctx *c, const tn_function *f);
/* Names a kernel's buffer parameter after the way that the kernel uses it. */
const char *tn_c_declare_parameter(tn_ctx *c, tn_printer *p, const tn_function *f, const tn_buffer *b);
/* Gives a name to the view that a buffer may have. `space` qualifies its pointer. */
void tn_c_name_view(tn_ctx *c, tn_printer *p, const tn_buffer *b, const char *space);
void tn_c_stmt(tn_ctx *c, tn_printer *p, const tn_stmt *s);
void tn_c_block(tn_ctx *c, tn_printer *p, tn_block block);

/* host.c: prints a statement that only the host program has. `args` is the text of its expressions. */
void tn_c_host_stmt(tn_ctx *c, tn_printer *p, const tn_stmt *s, tn_strings args);
/* Returns the body of run(). `kernel_names` maps each kernel to its C name or, if it runs on a device, to its
 * number. */
const char *tn_c_host(tn_ctx *c, tn_prelude *prelude, const tn_function *host, const tn_map *kernel_names,
                      bool has_device);

/* script.c: in the host program's text, this mark precedes each integer that could be read from a table instead. */
#define TN_OPERAND_MARK "@"
/* Adds the mark to an expression that is just an integer. */
const char *tn_c_as_operand(tn_ctx *c, const char *text);
/* Prints a block, as a table and a loop if it is long. tn_c_without_marks removes the marks that are left. */
void tn_c_host_block(tn_ctx *c, tn_printer *p, tn_block block);
const char *tn_c_without_marks(tn_ctx *c, tn_text text);

#endif
