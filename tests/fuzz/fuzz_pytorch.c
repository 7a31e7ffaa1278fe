/* The importer for torch.export. An input is a .pt2, or a program's JSON alone. */
#include "models.h"
#include "mutate.h"

/* In an archive, the JSON must keep its length, or the zip's directory would no longer lead to the files after it. */
static void mutate_either(mutation *m) {
    if (m->size && m->data[0] == '{') mutate_text(m);
    else if (mutation_below(m, 2)) mutate_words(m);
    else {
        size_t at = m->size ? mutation_below(m, m->size) : 0;
        while (at < m->size && !(m->data[at] >= '0' && m->data[at] <= '9')) at++;
        if (at < m->size) m->data[at] = (uint8_t)('0' + mutation_below(m, 10));
    }
}

FUZZ_MUTATE_WITH(mutate_either);

void fuzz_one(tn_ctx *c, tn_bytes input) { fuzz_model(c, input, NULL); }
