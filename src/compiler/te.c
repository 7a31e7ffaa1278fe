/* The builder of tenon/te.h. It records each instruction, and runs it at once in a draft. */
#include <tenon/te.h>

#include <string.h>

#include "compiler/handle.h"
#include "import/te/function.h"
#include "import/te/rule.h"
#include "ir/print.h"
#include "runtime/error.h"
#include "support/file.h"

struct tn_te {
    tn_ctx *c; /* owns all of this */
    tn_te_program program;
    tn_te_replay draft;
    const char *where;
    tn_error failure; /* the first one that has not been reported */
};

/* The arguments of any of the functions below. */
typedef struct {
    tn_te *te;
    const char *text;
    int count;
    const tn_te_value *values;
    tn_value number;
    tn_bytes bytes;
    const DLTensor *tensor;
    tn_te_value value;
    const tn_tensor_info *info;
} call;

static tn_status missing_argument(tn_error *err) {
    return TN_ERROR(err, TN_BAD_ARGUMENT, "an argument is NULL, or a count is negative");
}

static void create(tn_ctx *c, void *arguments) {
    tn_te *te = ((call *)arguments)->te = TN_NEW(c, tn_te, 1);
    *te = (tn_te){c, .draft = tn_te_begin_replay(c), .where = ""};
    tn_begin_graph(c);
}

tn_status tn_te_create(tn_te **te, tn_error *err) {
    if (!te) return missing_argument(err);
    *te = NULL;
    tn_ctx *c = tn_ctx_new();
    if (!c) return TN_ERROR(err, TN_NO_MEMORY, "out of memory");
    call args = {0};
    tn_status status = tn_try(c, create, &args, err);
    if (status == TN_OK) *te = args.te;
    else tn_ctx_free(c);
    return status;
}

void tn_te_free(tn_te *te) {
    if (te) tn_ctx_free(te->c);
}

tn_status tn_te_check(tn_te *te, tn_error *err) {
    if (!te) return missing_argument(err);
    tn_status status = te->failure.status;
    if (err && status != TN_OK) *err = te->failure;
    te->failure.status = TN_OK;
    return status;
}

/* What would be a fault in a model file is here a mistake in the call. */
static bool run_call(void (*body)(tn_ctx *, void *), call *args, bool has_arguments) {
    tn_te *te = args->te;
    if (!te || te->failure.status != TN_OK) return false;
    if (!has_arguments) missing_argument(&te->failure);
    else if (tn_try_in_c_locale(te->c, body, args, &te->failure) == TN_BAD_MODEL) te->failure.status = TN_BAD_ARGUMENT;
    return te->failure.status == TN_OK;
}

static void locate(tn_ctx *c, void *arguments) {
    const call *args = arguments;
    args->te->where = args->text ? tn_format(c, "%s:%d", args->text, args->count) : "";
}

void tn_te_locate(tn_te *te, const char *file, int line) { run_call(locate, &(call){te, file, line}, true); }

/* ---- Values */

static tn_te_value record(tn_ctx *c, tn_te *te, tn_te_instruction instruction) {
    if (!instruction.where) instruction.where = "";
    te->program.len = te->draft.objects.len; /* It is longer if the last instruction failed. */
    TN_PUSH(c, te->program, instruction);
    tn_te_run(c, &te->draft, &instruction);
    return te->program.len;
}

static tn_bytes copied(tn_ctx *c, const void *data, size_t size) {
    return (tn_bytes){size ? tn_copy(c, data, size) : NULL, size};
}

static void add_literal(tn_ctx *c, void *arguments) {
    call *args = arguments;
    tn_bytes data = copied(c, args->bytes.data, args->bytes.size);
    args->value = record(c, args->te, (tn_te_instruction){args->text, .number = args->number, .data = data});
}

static tn_te_value value_from(void (*body)(tn_ctx *, void *), call args, bool has_arguments) {
    return run_call(body, &args, has_arguments) ? args.value : 0;
}

tn_te_value tn_te_int(tn_te *te, int64_t number) {
    return value_from(add_literal, (call){te, "int", .number.i = number}, true);
}

tn_te_value tn_te_float(tn_te *te, double number) {
    return value_from(add_literal, (call){te, "float", .number.f = number}, true);
}

tn_te_value tn_te_bool(tn_te *te, int truth) {
    return value_from(add_literal, (call){te, "bool", .number.i = truth != 0}, true);
}

tn_te_value tn_te_text(tn_te *te, const char *text) {
    return value_from(add_literal, (call){te, "text", .bytes = {(const uint8_t *)text, text ? strlen(text) : 0}}, text);
}

static void add_constant(tn_ctx *c, void *arguments) {
    call *args = arguments;
    const DLTensor *t = args->tensor;
    tn_push_context(c, "%s%sconstant", args->te->where, *args->te->where ? ": " : "");
    tn_pin value = {.dtype = tn_check_tensor(c, t)};
    tn_pop_context(c);
    value.shape = tn_ints_of(c, t->shape, t->ndim);
    tn_ints sizes = {0};
    TN_EACH (size, value.shape) TN_PUSH(c, sizes, record(c, args->te, (tn_te_instruction){"int", .number.i = size}));
    const char *type = tn_dtypes[value.dtype].name;
    tn_te_value shape = record(c, args->te, (tn_te_instruction){"list", sizes});
    tn_te_value dtype = record(c, args->te, (tn_te_instruction){"text", .data = {(const uint8_t *)type, strlen(type)}});
    tn_bytes data = copied(c, t->data ? (const char *)t->data + t->byte_offset : NULL, tn_pin_bytes(value));
    args->value = record(
        c, args->te, (tn_te_instruction){"constant", TN_INTS(c, shape, dtype), .data = data, .where = args->te->where});
}

tn_te_value tn_te_constant(tn_te *te, const DLTensor *tensor) {
    return value_from(add_constant, (call){te, .tensor = tensor}, tensor);
}

static void apply(tn_ctx *c, void *arguments) {
    call *args = arguments;
    tn_te_instruction instruction = {tn_format(c, "%s", args->text), .where = args->te->where};
    for (int i = 0; i < args->count; i++) TN_PUSH(c, instruction.args, args->values[i]);
    args->value = record(c, args->te, instruction);
}

tn_te_value tn_te_apply(tn_te *te, const char *operation, int count, const tn_te_value *arguments) {
    return value_from(apply, (call){te, operation, count, arguments},
                      operation && (count == 0 || (count > 0 && arguments)));
}

static const tn_te_object *object_of(tn_ctx *c, const call *args) {
    if (args->value < 1 || args->value > args->te->draft.objects.len)
        tn_fail(c, TN_BAD_ARGUMENT, "%d is not a value of this builder", args->value);
    return args->te->draft.objects.v[args->value - 1];
}

static void describe(tn_ctx *c, void *arguments) {
    call *args = arguments;
    const tn_te_object *x = object_of(c, args);
    if (!x->node && !x->expr && !x->is_deferred) return;
    tn_ints shape = {0};
    tn_strings names = {0};
    for (int i = 0; x->node && i < tn_rank(x->node); i++) {
        tn_expr *size = x->node->shape.v[i];
        TN_PUSH(c, shape, tn_is_const(size) && !x->is_provisional ? size->value.i : -1);
        TN_PUSH(c, names, shape.v[i] < 0 ? tn_expr_text(c, size) : "");
    }
    tn_tensor_info info = {
        .name = x->text ?: "", .rank = x->node || x->expr ? shape.len : -1, .shape = shape.v, .dim_names = names.v};
    if (x->node || x->expr || x->placeholder)
        info.dtype = tn_dtype_to_dlpack(x->node ? x->node->dtype : x->expr ? tn_te_stored_type(x) : x->dtype);
    args->info = tn_copy(c, &info, sizeof info);
}

const tn_tensor_info *tn_te_describe(tn_te *te, tn_te_value value) {
    call args = {te, .value = value};
    return run_call(describe, &args, true) ? args.info : NULL;
}

/* ---- Files */

static void encode(tn_ctx *c, void *arguments) {
    call *args = arguments;
    tn_te_expect(c, object_of(c, args), TN_TE_FUNCTION, "the value to save");
    args->bytes = tn_te_encode(c, args->te->program, args->value);
    tn_te_open_function(c, args->bytes);
}

static void keep_bytes(tn_ctx *c, void *arguments) {
    call *args = arguments;
    args->bytes = copied(c, args->bytes.data, args->bytes.size);
}

static void serialize(tn_ctx *c, void *arguments) { tn_work_apart(c, encode, keep_bytes, arguments); }

tn_status tn_te_serialize(tn_te *te, tn_te_value function, const void **bytes, size_t *size, tn_error *err) {
    call args = {te, .value = function};
    if (run_call(serialize, &args, bytes && size)) *bytes = args.bytes.data, *size = args.bytes.size;
    return tn_te_check(te, err);
}

static void save(tn_ctx *c, void *arguments) {
    const call *args = arguments;
    tn_write_file(c, args->text, args->bytes.data, args->bytes.size);
}

tn_status tn_te_save(const void *bytes, size_t size, const char *path, tn_error *err) {
    return tn_call_alone(save, &(call){.text = path, .bytes = {bytes, size}}, bytes && path, err);
}
