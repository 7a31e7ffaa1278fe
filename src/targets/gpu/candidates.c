#include "targets/gpu/candidates.h"

#include <stdlib.h>
#include <string.h>

static int compare_costs(const void *left, const void *right) {
    const tn_candidate *a = *(const tn_candidate *const *)left, *b = *(const tn_candidate *const *)right;
    return a->cost != b->cost ? (a->cost > b->cost) - (a->cost < b->cost) : (a > b) - (a < b);
}

const void *tn_pick_candidate(tn_ctx *c, const tn_gpu_limits *gpu, tn_candidates candidates) {
    TN_LIST(const tn_candidate *) ranked = {0};
    TN_EACH_POINTER (candidate, candidates) TN_PUSH(c, ranked, candidate);
    if (!ranked.len) return NULL;
    qsort((void *)ranked.v, (size_t)ranked.len, sizeof *ranked.v, compare_costs);
    const tn_candidate *picked = ranked.v[0];
    tn_gpu_choice *choice = gpu->choice;
    for (int i = 0; choice && i < ranked.len; i++) {
        TN_PUSH(c, choice->offered, ranked.v[i]->name);
        if (choice->was_found || !choice->wanted || strcmp(choice->wanted, ranked.v[i]->name) != 0) continue;
        picked = ranked.v[i];
        choice->was_found = true;
    }
    return picked->plan;
}
