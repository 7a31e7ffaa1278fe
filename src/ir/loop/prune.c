#include "ir/expr/walk.h"
#include "ir/loop/loop.h"
#include "support/map.h"

static tn_block pruned(tn_ctx *c, tn_block block, const tn_map *read, bool *has_changed) {
    tn_block kept = {0};
    TN_EACH (s, block) {
        if ((s->kind == TN_STMT_LET || s->kind == TN_STMT_ASSIGN) && !tn_map_get(read, s->var)) {
            *has_changed = true;
            if (!(s->value->has & TN_HAS_CHECK)) continue;
            *s = (tn_stmt){TN_STMT_EVALUATE, .value = s->value};
        }
        s->body = pruned(c, s->body, read, has_changed);
        s->otherwise = pruned(c, s->otherwise, read, has_changed);
        TN_PUSH(c, kept, s);
    }
    return kept;
}

static tn_map variables_read(tn_ctx *c, tn_block body) {
    tn_block stmts = tn_all_stmts(c, body);
    tn_map read = {0};
    TN_EACH (s, stmts) {
        tn_exprs exprs = tn_stmt_exprs(c, s);
        TN_EACH (e, exprs) {
            tn_exprs parts = tn_parts(c, e);
            TN_EACH (part, parts)
                if (part->op == TN_VAR) tn_map_put(c, &read, part, part);
        }
    }
    return read;
}

void tn_prune_variables(tn_ctx *c, tn_function *f) {
    for (bool has_changed = true; has_changed;) {
        tn_map read = variables_read(c, f->body);
        has_changed = false;
        f->body = pruned(c, f->body, &read, &has_changed);
    }
    tn_survey_function(c, f);
}
