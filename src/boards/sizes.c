/* Reads sizes out of the files that a C compiler writes. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "boards/export.h"
#include "boards/firmware/frame.h"

enum { WRITABLE = 1, IN_MEMORY = 2, NO_BITS = 8, ELF_HEADER_BYTES = 64 };

tn_elf_sizes tn_measure_elf(tn_bytes file) {
    const tn_elf_sizes unknown = {-1, -1};
    if (file.size < ELF_HEADER_BYTES || memcmp(file.data, "\177ELF", 4) != 0 || file.data[5] != 1) return unknown;
    int word = file.data[4] == 1 ? 4 : 8; /* the two classes differ only in the size of an address */
    uint64_t table = tn_uart_get(file.data + 24 + 2 * word, word), each = tn_uart_get(file.data + 34 + 3 * word, 2);
    uint64_t count = tn_uart_get(file.data + 36 + 3 * word, 2);
    if (each < 8 + 4 * (uint64_t)word || table > file.size || count * each > file.size - table) return unknown;
    tn_elf_sizes sizes = {0};
    for (const uint8_t *section = file.data + table; count--; section += each) {
        uint64_t flags = tn_uart_get(section + 8, word);
        int64_t bytes = (int64_t)tn_uart_get(section + 8 + 3 * word, 4);
        if (flags & IN_MEMORY && tn_uart_get(section + 4, 4) != NO_BITS) sizes.flash += bytes;
        if (flags & IN_MEMORY && flags & WRITABLE) sizes.ram += bytes;
    }
    return sizes;
}

/* One kernel runs at a time and nothing recurses, so the largest kernel's frame plus all the other frames is an upper
 * bound. Each line of the report is "FILE:LINE:COLUMN:FUNCTION", the bytes and a remark, separated by tabs. */
int64_t tn_deepest_stack(tn_ctx *c, tn_bytes report) {
    tn_strings lines = tn_words(c, tn_format(c, "%.*s", (int)report.size, (const char *)report.data), "\n");
    int64_t deepest_kernel = 0, others = 0;
    TN_EACH (line, lines) {
        tn_strings fields = tn_words(c, line, "\t");
        const char *name = fields.len >= 3 ? strrchr(fields.v[fields.len - 3], ':') : NULL;
        if (!name) continue;
        int64_t bytes = strtoll(fields.v[fields.len - 2], NULL, 10);
        size_t stem = strlen(":step");
        bool is_kernel = strncmp(name, ":step", stem) == 0 && isdigit((uint8_t)name[stem]) && !strchr(name, '_');
        if (is_kernel) deepest_kernel = tn_imax(deepest_kernel, bytes);
        else others += bytes;
    }
    return deepest_kernel + others;
}
