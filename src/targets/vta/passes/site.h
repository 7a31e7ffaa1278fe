/* A site is a node of the model that could become a layer. It says whether VTA can take the node's shape, and how its
 * tensors are viewed as images. None of this depends on the node's number types. */
#ifndef TN_TARGETS_VTA_PASSES_SITE_H
#define TN_TARGETS_VTA_PASSES_SITE_H

#include "targets/vta/passes/layer.h"
#include "targets/vta/passes/vta.h"

typedef enum {
    TN_VTA_IMAGES, /* the tensors are images already, of one or two dimensions */
    TN_VTA_ROWS,   /* each row of a matrix is a pixel */
    TN_VTA_FLAT    /* each element is a channel */
} tn_vta_form;

typedef struct {
    const char *kind;
    tn_vta_form form;
    tn_exprs shape;          /* of the result */
    const tn_window *window; /* with two axes. NULL for elementwise work */
    const tn_node *weights;  /* a constant, or NULL */
    int64_t outputs, groups;
    int64_t terms; /* that each sum has */
} tn_vta_site;

/* Whether a node is a GEMM or a pool, or reduces whole images. */
bool tn_vta_has_window(const tn_node *n);
/* Fills in the site for such a node, or for an elementwise one. Returns the reason that VTA cannot compute it, or
 * NULL. */
const char *tn_vta_study(tn_ctx *c, const tn_vta_config *config, const tn_node *n, tn_vta_site *site);
/* The reason that a convolution would waste the accelerator, or NULL. */
const char *tn_vta_waste(tn_ctx *c, const tn_vta_mapping *mapping, const tn_vta_site *site);

bool tn_vta_is_padded(const tn_vta_site *site);
tn_value tn_vta_weight(const tn_vta_site *site, int64_t output, int64_t term);

typedef struct {
    tn_node *x, *operand; /* int8, in the model's shapes. The second may be NULL, and may broadcast */
    int64_t padding;      /* the quantized value that x is padded with */
} tn_vta_inputs;

/* The result has the site's shape. The layer's groups are filled in. */
tn_node *tn_vta_add_layer(tn_ctx *c, const tn_vta_site *site, tn_vta_layer layer, tn_vta_inputs in, tn_dtype dtype);

#endif
