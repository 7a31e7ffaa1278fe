#include "ir/graph/attributes.h"

#include <string.h>

tn_field_value tn_read_field(const tn_attribute_table *table, const void *attributes, int nth) {
    const tn_field *field = &table->fields[nth];
    const void *at = (const char *)attributes + field->offset;
    tn_field_value value = {field->name, field->type};
    if (field->type == TN_FIELD_BOOL) value.integer = *(const bool *)at;
    else if (field->type <= TN_FIELD_OPCODE) value.integer = *(const unsigned *)at;
    else memcpy(&value.exprs, at, field->size);
    return value;
}

const void *tn_copy_attributes(tn_ctx *c, const tn_attribute_table *table, const void *attributes) {
    TN_ASSERT(c, !table->size == !attributes);
    char *copy = table->size ? tn_alloc(c, table->size) : NULL;
    for (int i = 0; copy && i < table->count; i++)
        memcpy(copy + table->fields[i].offset, (const char *)attributes + table->fields[i].offset,
               table->fields[i].size);
    return copy;
}

tn_exprs tn_attribute_exprs(tn_ctx *c, const tn_attribute_table *table, const void *attributes) {
    tn_exprs all = {0};
    for (int i = 0; i < table->count; i++) {
        tn_field_value field = tn_read_field(table, attributes, i);
        if (field.type == TN_FIELD_EXPR && field.expr) TN_PUSH(c, all, field.expr);
        if (field.type == TN_FIELD_EXPRS) all = tn_exprs_join(c, all, field.exprs);
        if (field.type == TN_FIELD_COMPUTE) all = tn_exprs_join(c, all, tn_compute_exprs(c, field.compute));
    }
    return all;
}
