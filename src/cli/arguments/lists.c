#include "cli/arguments/lists.h"

#include <string.h>

#define SPACES " \t\r\n"

static char *trimmed(tn_ctx *c, const char *text) {
    text += strspn(text, SPACES);
    size_t length = strlen(text);
    while (length && strchr(SPACES, text[length - 1])) length--;
    return tn_format(c, "%.*s", (int)length, text);
}

const char *cli_unquoted(tn_ctx *c, const char *text) {
    char *item = trimmed(c, text);
    size_t length = strlen(item);
    if (length < 2 || !strchr("'\"", item[0]) || item[length - 1] != item[0]) return item;
    item[length - 1] = '\0';
    return item + 1;
}

/* Returns the length up to and including the bracket that closes the first one, or else the whole text's length.
 * `depth` is set to the number of brackets that are still open. */
static size_t end_of_brackets(const char *text, int *depth) {
    size_t at = 0;
    *depth = 0;
    do *depth += (strchr("[({", text[at]) != NULL) - (strchr("])}", text[at]) != NULL);
    while (text[++at] && *depth > 0);
    return at;
}

const char *cli_list_contents(tn_ctx *c, const char *text) {
    char *list = trimmed(c, text);
    int depth;
    if (!*list || !strchr("[({", *list)) return text;
    size_t end = end_of_brackets(list, &depth);
    if (depth || list[end]) return text; /* such as the pattern [ab]* */
    list[end - 1] = '\0';
    list = trimmed(c, list + 1);
    if (*list && list[strlen(list) - 1] == ',') list[strlen(list) - 1] = '\0';
    return list;
}

bool cli_is_open_list(const char *text) {
    const char *start = strpbrk(text, "[({");
    int depth = 0;
    if (start) end_of_brackets(start, &depth);
    return depth > 0;
}

tn_strings cli_number_items(tn_ctx *c, const char *text, const char *separators) {
    const char *ends = tn_format(c, SPACES "%s", separators);
    tn_strings items = {0};
    const char *at = trimmed(c, cli_list_contents(c, text));
    for (bool has_more = *at != '\0'; has_more;) {
        size_t length = strcspn(at, ends);
        TN_PUSH(c, items, tn_format(c, "%.*s", (int)length, at));
        at += length + strspn(at + length, SPACES);
        has_more = *at != '\0';
        if (has_more && strchr(separators, *at)) at += 1 + strspn(at + 1, SPACES);
    }
    return items;
}
