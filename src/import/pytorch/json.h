/* Reads the JSON of PyTorch's export schema. Only a build with cJSON has these. */
#ifndef TN_IMPORT_PYTORCH_JSON_H
#define TN_IMPORT_PYTORCH_JSON_H

#include "import/pytorch/model.h"

#ifdef TN_HAVE_CJSON
#include <cJSON.h>

/* Loops over the items of a list or an object, which may be NULL. */
#define TN_PT_EACH(item, list) for (const cJSON *(item) = (list) ? (list)->child : NULL; (item); (item) = (item)->next)

/* ---- json.c */

_Noreturn void tn_pt_fail_damaged(tn_ctx *c, const char *what);
/* The result lasts as long as the context. */
const cJSON *tn_pt_read_json(tn_ctx *c, tn_bytes bytes);
/* If the member is missing or null, the first returns NULL and the second fails. */
const cJSON *tn_pt_member(const cJSON *object, const char *key);
const cJSON *tn_pt_field(tn_ctx *c, const cJSON *object, const char *key);
/* A union is an object with one member, whose key is its kind. This returns that member. */
const cJSON *tn_pt_choice(tn_ctx *c, const cJSON *object);
int64_t tn_pt_json_int(tn_ctx *c, const cJSON *item);
double tn_pt_json_real(tn_ctx *c, const cJSON *item);
const char *tn_pt_json_text(tn_ctx *c, const cJSON *item);
tn_pt_size tn_pt_json_size(tn_ctx *c, const cJSON *item);
const tn_pt_meta *tn_pt_json_meta(tn_ctx *c, const cJSON *item);

/* ---- signature.c */

/* Sorts the graph's inputs and outputs into the caller's own, the weights and the mutations. */
void tn_pt_read_signature(tn_ctx *c, tn_pt_model *model, const cJSON *module, const tn_pt_archive *archive);

#endif
#endif
