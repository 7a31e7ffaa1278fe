/* The MXNet importer. An input is the symbol file, and then perhaps a NUL and the weights. */
#include <string.h>

#include "models.h"
#include "mutate.h"

static size_t symbol_size(tn_bytes input) { return strnlen((const char *)input.data, input.size); }

static void mutate_either(mutation *m) {
    size_t text = symbol_size((tn_bytes){m->data, m->size}), rest = m->size - text;
    if (rest && mutation_below(m, 6) == 0) {
        mutate_words(&(mutation){m->data + text + 1, rest - 1, rest - 1, .random = m->random});
        return;
    }
    uint8_t *aside = memmove(m->data + m->capacity - rest, m->data + text, rest);
    mutation symbol = {m->data, text, m->capacity - rest, {m->donor.data, symbol_size(m->donor)}, m->random};
    mutate_text(&symbol);
    memmove(m->data + symbol.size, aside, rest);
    m->size = symbol.size + rest;
}

FUZZ_MUTATE_WITH(mutate_either);

void fuzz_one(tn_ctx *c, tn_bytes input) {
    size_t size = symbol_size(input);
    const char *params =
        size < input.size ? fuzz_file(c, (tn_bytes){input.data + size + 1, input.size - size - 1}) : NULL;
    fuzz_model(c, (tn_bytes){tn_copy(c, input.data, size), size}, params);
}
