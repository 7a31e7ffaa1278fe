/* A TensorArray or a TensorList, held as one tensor with a row for each element. Lists are never changed in place. */
#ifndef TN_IMPORT_TENSORFLOW_LIST_H
#define TN_IMPORT_TENSORFLOW_LIST_H

#include "import/tensorflow/model.h"
#include "ops/ops.h"

typedef struct tn_tf_list {
    tn_tf_shape declared; /* of every element */
    bool grows;           /* a write past its end makes it longer */
    bool is_shaped;       /* otherwise nothing is known of its elements yet, and `rows` is just [length] */
    tn_node *rows;        /* zeros where nothing was written */
    /* A bit mask of the axes on which the elements may differ in size. Rows are then padded to the largest, and
     * `sizes`, of the shape [length, axes], holds each one's shape, or -1 if it was not written. */
    uint32_t ragged;
    tn_node *sizes;

    /* Most loops only write one element in each iteration. Copying the whole list each time would take quadratic time,
     * so the body gets a sealed list, which only notes that write. Any other use sets *is_open and fails, and the loop
     * is then built again with the real list. */
    bool *is_open;
    tn_node *index, *item;
} tn_tf_list;

/* If the elements' shape is known, it may be given; otherwise it is NULL. */
const tn_tf_list *tn_tf_new_list(tn_ctx *c, tn_dtype dtype, tn_expr *length, tn_tf_shape declared,
                                 const tn_exprs *shape);
const tn_tf_list *tn_tf_list_of_rows(tn_ctx *c, tn_node *rows, tn_tf_shape declared);
/* Fails if it is sealed, as above. */
const tn_tf_list *tn_tf_open_list(tn_ctx *c, const tn_tf_list *list);
tn_expr *tn_tf_list_length(tn_ctx *c, const tn_tf_list *list);
const tn_tf_list *tn_tf_resize_list(tn_ctx *c, const tn_tf_list *list, tn_expr *length);

/* An index has rank 0. Indices are a list, and `rows` has one for each. */
const tn_tf_list *tn_tf_write(tn_ctx *c, const tn_tf_list *list, tn_node *index, tn_node *item);
const tn_tf_list *tn_tf_write_rows(tn_ctx *c, const tn_tf_list *list, tn_node *indices, tn_node *rows);
tn_node *tn_tf_read(tn_ctx *c, const tn_tf_list *list, tn_node *index);
/* Reads the elements at some indices, or all of them if `indices` is NULL. */
tn_node *tn_tf_read_rows(tn_ctx *c, const tn_tf_list *list, tn_node *indices);
/* The elements, joined along their first axis. Also gives their sizes along that, as int64. */
tn_node *tn_tf_join_list(tn_ctx *c, const tn_tf_list *list, tn_node **lengths);

/* Where control flow meets, two lists must be held in the same form. The first function says whether a list's form can
 * hold the other's elements too, and the second converts it to a form that can. `marker` is a symbol that was made
 * before the bodies were built: a size that uses a later symbol belongs to a body. */
bool tn_tf_list_covers(tn_ctx *c, const tn_tf_list *list, const tn_tf_list *other, const tn_expr *marker);
const tn_tf_list *tn_tf_cover_list(tn_ctx *c, const tn_tf_list *list, const tn_tf_list *other, const tn_expr *marker);

#endif
