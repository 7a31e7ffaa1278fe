#include "cli/files/labels.h"

#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

#include "cli/files/bytes.h"
#include "cli/terminal.h"
#include "support/file.h"

static void append_character(tn_ctx *c, tn_text *text, uint32_t character) {
    enum { NO_BREAK_SPACE = 0xa0 }; /* as in a list that was copied from a web page */
    if (character == NO_BREAK_SPACE) character = ' ';
    int more = (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
    uint8_t bytes[4] = {(uint8_t)((more ? 0xff80 >> more : 0) | character >> 6 * more)};
    for (int i = 1; i <= more; i++) bytes[i] = (uint8_t)(0x80 | (character >> 6 * (more - i) & 0x3f));
    tn_append(c, text, bytes, (size_t)more + 1);
}

static tn_text from_utf16(tn_ctx *c, tn_bytes file) {
    bool big_endian = file.data[0] == 0xfe;
    tn_text text = {0};
    for (size_t at = 2; at + 2 <= file.size; at += 2) {
        uint32_t character = cli_unpack(file.data + at, 2, big_endian);
        if ((character & 0xfc00) == 0xd800 && at + 4 <= file.size) {
            at += 2;
            character = 0x10000 + ((character & 0x3ff) << 10 | (cli_unpack(file.data + at, 2, big_endian) & 0x3ff));
        }
        append_character(c, &text, character);
    }
    return text;
}

/* A byte that is not UTF-8 is taken as Latin-1. */
static tn_text from_bytes(tn_ctx *c, tn_bytes file) {
    tn_text raw = {0}, text = {0};
    tn_append(c, &raw, file.data, file.size);
    int size;
    for (size_t at = CLI_STARTS_WITH(file, "\xef\xbb\xbf") ? 3 : 0; at < file.size; at += (size_t)size) {
        int32_t character = cli_next_character(raw.chars + at, &size);
        append_character(c, &text, character < 0 ? file.data[at] : (uint32_t)character);
    }
    return text;
}

static bool is_blank(const char *line) { return line[strspn(line, " \t")] == '\0'; }

/* A line of nothing but space stays as it is: to a model that reads text, a space is a class. */
static const char *trimmed(char *line) {
    if (is_blank(line)) return line;
    for (char *last = line + strlen(line) - 1; *last == ' ' || *last == '\t'; last--) *last = '\0';
    return line + strspn(line, " \t");
}

tn_strings cli_read_labels(tn_ctx *c, const char *path) {
    tn_bytes file = tn_map_file(c, path);
    bool utf16 = CLI_STARTS_WITH(file, "\xff\xfe") || CLI_STARTS_WITH(file, "\xfe\xff");
    tn_text text = utf16 ? from_utf16(c, file) : from_bytes(c, file);
    if (strlen(tn_chars(&text)) != text.len)
        tn_fail(c, TN_BAD_FILE, "%s is not text; --labels takes a UTF-8 file with one label on each line",
                tn_quoted(c, path));
    tn_strings lines = {0};
    for (const char *at = tn_chars(&text); *at && strcmp(at, "\x1a") != 0;) { /* DOS may end a file with Ctrl-Z */
        size_t length = strcspn(at, "\r\n"), returns = strspn(at + length, "\r");
        TN_PUSH(c, lines, trimmed(tn_format(c, "%.*s", (int)length, at)));
        at += length;
        at += at[returns] == '\n' ? returns + 1 : returns > 0;
    }
    while (lines.len && !*lines.v[lines.len - 1]) lines.len--;
    return lines;
}

tn_strings cli_match_labels(tn_ctx *c, const char *path, tn_strings lines, int64_t classes) {
    while (lines.len > classes && is_blank(lines.v[lines.len - 1])) lines.len--;
    if (lines.len == classes) return lines;
    /* A stray blank line must not pass for the extra one, or every label before it would be off by one. */
    for (int i = 1; i < lines.len && lines.len > classes; i++)
        if (is_blank(lines.v[i]))
            tn_fail(c, TN_BAD_FILE, "%s has %d lines for %" PRId64 " classes, and line %d is blank; remove it",
                    tn_quoted(c, path), lines.len, classes, i + 1);
    if (lines.len == classes + 1) return (tn_strings){lines.v + 1, lines.len - 1, lines.len - 1};
    tn_fail(c, TN_BAD_FILE,
            "%s has %s, but the model has %" PRId64 " classes; give one label on each line, in the model's order "
            "(one extra first line is taken as a background class)",
            tn_quoted(c, path), cli_count_text(c, lines.len, "line"), classes);
}

/* The rest of a line that starts with a number and a separator, or else NULL. */
static const char *after_number(const char *line) {
    size_t digits = strspn(line, "0123456789"), gap = strspn(line + digits, " \t:,;");
    return digits && digits < 10 && gap && line[digits + gap] ? line + digits + gap : NULL;
}

/* Labels such as "20 km/h" start with numbers too, but not with 0 or 1 and then rising ones. */
static bool is_numbered(tn_strings lines) {
    for (int i = 0; i < lines.len; i++) {
        long number = strtol(lines.v[i], NULL, 10);
        if (!after_number(lines.v[i]) || (i ? number <= strtol(lines.v[i - 1], NULL, 10) : number > 1)) return false;
    }
    return true;
}

cli_label_map cli_read_label_map(tn_ctx *c, const char *path) {
    cli_label_map map = {path, cli_read_labels(c, path)};
    tn_strings *lines = &map.labels;
    while (lines->len && is_blank(lines->v[lines->len - 1])) lines->len--;
    for (int i = 0; i < lines->len; i++) {
        if (strpbrk(lines->v[i], "{}"))
            tn_fail(c, TN_BAD_FILE, "%s looks like JSON or a .pbtxt label map; give just the labels, one on each line",
                    tn_quoted(c, path));
        if (is_blank(lines->v[i]))
            tn_fail(c, TN_BAD_FILE, "line %d of %s is blank; remove it, or write ??? if it stands for an unused class",
                    i + 1, tn_quoted(c, path));
    }
    if (!is_numbered(*lines)) return map;
    for (int i = 0; i < lines->len; i++) {
        TN_PUSH(c, map.classes, strtol(lines->v[i], NULL, 10));
        lines->v[i] = after_number(lines->v[i]);
    }
    return map;
}

static bool names_background(const char *label) {
    size_t start = strspn(label, "_"), length = strlen("background");
    return strcmp(label, "???") == 0 || (strncasecmp(label + start, "background", length) == 0 &&
                                         !label[start + length + strspn(label + start + length, "_")]);
}

const char *cli_detector_label(tn_ctx *c, const cli_label_map *map, int64_t class_id, int first_class) {
    int64_t line = class_id;
    if (map->classes.len) line = tn_ints_find(map->classes, class_id);
    else if (first_class != CLI_CLASS_IS_LINE && map->labels.len)
        line += names_background(map->labels.v[0]) - first_class;
    if (line < 0 || line >= map->labels.len)
        tn_fail(c, TN_BAD_FILE,
                "the model found class %" PRId64 ", but %s has no label for it in its %s; give this model's own labels",
                class_id, tn_quoted(c, map->path), cli_count_text(c, map->labels.len, "line"));
    return map->labels.v[line];
}
