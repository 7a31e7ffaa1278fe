/* A model's input or output, as its file declares it and as the caller pins it. */
#ifndef TN_IMPORT_COMMON_VALUE_INFO_H
#define TN_IMPORT_COMMON_VALUE_INFO_H

#include "import/import.h"

typedef struct {
    const char *name;
    bool has_dtype, has_shape;
    tn_dtype dtype;
    tn_ints shape;         /* a negative size is not known */
    tn_strings size_names; /* what to call each size that is not known; if this is empty, each is "?" */
} tn_value_info;

typedef TN_LIST(tn_value_info) tn_value_infos;

/* The message for an input that has no declared shape and no pin. */
extern const char tn_unknown_rank[];

/* The caller's pin for a tensor, or NULL if there is none. */
const tn_pin *tn_find_pin(const tn_import_request *request, const char *name);
/* Builds an input, or a constant if the pin says so. A size that neither the file nor the pin gives becomes a symbol,
 * and a type that neither gives is float32. The pin may be NULL; otherwise it must agree with what is declared. */
tn_node *tn_import_port(tn_ctx *c, tn_value_info port, const tn_pin *pin);
/* Fails unless the pin agrees with the shape and type that are declared. */
void tn_check_pin(tn_ctx *c, tn_value_info port, const tn_pin *pin);
const tn_tensor_info *const *tn_describe_ports(tn_ctx *c, tn_value_infos ports);

/* These refuse a name that the caller pinned or asked for, and that the model does not have. */
_Noreturn void tn_fail_unknown_input(tn_ctx *c, const char *name);
_Noreturn void tn_fail_unknown_output(tn_ctx *c, const char *name);

#endif
