#include "import/common/rules.h"

typedef TN_LIST(const void *) rows;

static const char *names_in(const void *row) { return *(const char *const *)row; }

static void add_row(tn_ctx *c, tn_rule_index *index, const char *name, const void *row) {
    rows *named = tn_map_get_string(&index->rows_named, name);
    if (!named) {
        named = TN_NEW(c, rows, 1);
        tn_map_put_string(c, &index->rows_named, name, named);
        TN_PUSH(c, index->names, name);
    }
    TN_PUSH(c, *named, row);
}

tn_rule_index tn_index_rules(tn_ctx *c, const tn_rule_set *set) {
    tn_rule_index index = {0};
    for (const void *const *table = set->tables; *table; table++)
        for (const char *row = *table; names_in(row); row += set->row_size) {
            tn_strings names = tn_words(c, names_in(row), " ");
            TN_EACH (name, names) add_row(c, &index, name, row);
        }
    return index;
}

const void *tn_find_rule(const tn_rule_index *index, const char *name, int nth) {
    const rows *named = tn_map_get_string(&index->rows_named, name);
    return named && nth < named->len ? named->v[nth] : NULL;
}
