#include "cli/files/labels.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cli/files/text.h"
#include "cli/terminal.h"
#include "support/file.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0" /* as in a list that was copied from a web page */

static bool starts_with(const char *text, const char *start) { return strncmp(text, start, strlen(start)) == 0; }
static bool is_blank(const char *line) { return line[strspn(line, " \t")] == '\0'; }

/* A line that holds only spaces is kept, since a space is a class for a model that reads text. */
static const char *tidied(char *line) {
    char *end = line;
    for (const char *at = line; *at; at++) *end++ = starts_with(at, NO_BREAK_SPACE) ? (at++, ' ') : *at;
    *end = '\0';
    if (is_blank(line)) return line;
    while (end[-1] == ' ' || end[-1] == '\t') *--end = '\0';
    return line + strspn(line, " \t");
}

tn_strings cli_read_labels(tn_ctx *c, const char *path) {
    tn_bytes file = tn_map_file(c, path);
    tn_push_context(c, "%s", tn_quoted(c, path));
    tn_text text = cli_decode_text(c, file);
    tn_pop_context(c);
    if (strlen(tn_chars(&text)) != text.len)
        tn_fail(c, TN_BAD_FILE, "%s is not text; --labels takes a UTF-8 file with one label on each line",
                tn_quoted(c, path));
    tn_strings lines = {0};
    const char *at = tn_chars(&text);
    if (starts_with(at, BYTE_ORDER_MARK)) at += strlen(BYTE_ORDER_MARK);
    while (*at && strcmp(at, "\x1a") != 0) { /* DOS may end a file with Ctrl-Z */
        size_t length = strcspn(at, "\r\n"), returns = strspn(at + length, "\r");
        TN_PUSH(c, lines, tidied(tn_format(c, "%.*s", (int)length, at)));
        at += length;
        at += at[returns] == '\n' ? returns + 1 : returns > 0;
    }
    while (lines.len && !*lines.v[lines.len - 1]) lines.len--;
    return lines;
}

/* If the line starts with a number and a separator, this returns the rest of it. Otherwise it returns NULL. */
static const char *after_number(const char *line) {
    size_t digits = strspn(line, "0123456789"), gap = strspn(line + digits, " \t:,;");
    return digits && digits < 10 && gap && line[digits + gap] ? line + digits + gap : NULL;
}

/* The comparison ignores case, and any quotes, underscores or angle brackets around the word. */
static bool is_one_of(tn_ctx *c, const char *label, const char *choices) {
    static const char decoration[] = "_\"'<>";
    label += strspn(label, decoration);
    tn_strings words = tn_words(c, choices, ",");
    TN_EACH (word, words)
        if (strncasecmp(label, word, strlen(word)) == 0 &&
            !label[strlen(word) + strspn(label + strlen(word), decoration)])
            return true;
    return false;
}

/* These are the names that published labels files give the background class, which a model may lack. */
static bool names_background(tn_ctx *c, const char *label) {
    return is_one_of(c, label, "background,???,dummy,unlabeled,unlabelled");
}

static bool is_background_line(tn_ctx *c, const char *line) {
    return names_background(c, after_number(line) ? after_number(line) : line);
}

tn_strings cli_match_labels(tn_ctx *c, const char *path, tn_strings lines, int64_t classes) {
    while (lines.len > classes && is_blank(lines.v[lines.len - 1])) lines.len--;
    if (lines.len == classes) return lines;
    /* A stray blank line must not be taken for the extra background line, or every label before it would be off by
     * one. */
    for (int i = 1; i < lines.len && lines.len > classes; i++)
        if (is_blank(lines.v[i]))
            tn_fail(c, TN_BAD_FILE, "%s has %d lines for %" PRId64 " classes, and line %d is blank; remove it",
                    tn_quoted(c, path), lines.len, classes, i + 1);
    if (lines.len != classes + 1)
        tn_fail(c, TN_BAD_FILE,
                "%s has %s, but the model has %" PRId64 " classes; give one label on each line, in the model's order",
                tn_quoted(c, path), tn_count_text(c, lines.len, "line"), classes);
    const char *first = lines.v[0], *last = lines.v[lines.len - 1];
    if (!(is_blank(first) || is_background_line(c, first)) || is_background_line(c, last))
        tn_fail(c, TN_BAD_FILE,
                "%s has %d lines for %" PRId64
                " classes, and there is no telling which is extra: the first is '%s', and "
                "the last '%s'; remove the one that is not a class of this model",
                tn_quoted(c, path), lines.len, classes, tn_printable(c, first), tn_printable(c, last));
    return (tn_strings){lines.v + 1, lines.len - 1, lines.len - 1};
}

/* Labels such as "20 km/h" start with numbers too, but not with 0 or 1 and then rising ones. */
static bool is_numbered(tn_strings lines, int first) {
    for (int i = first; i < lines.len; i++) {
        long number = strtol(lines.v[i], NULL, 10);
        if (!after_number(lines.v[i]) || (i > first ? number <= strtol(lines.v[i - 1], NULL, 10) : number > 1))
            return false;
    }
    return true;
}

/* A heading would put each of a detector's labels off by one, and there is no count of classes that would reveal it. */
static bool has_heading(tn_ctx *c, tn_strings lines) {
    const char *first = lines.v[0];
    return first[0] == '#' || starts_with(first, "//") || starts_with(first, "sep=") ||
           first[strlen(first) - 1] == ':' ||
           is_one_of(c, first, "labels,classes,class,class name,class_name,class names,names,category,categories") ||
           (lines.len > 2 && !after_number(first) && is_numbered(lines, 1));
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
            tn_fail(c, TN_BAD_FILE, "line %d of %s is blank; remove it, or write %s if it stands for an unused class",
                    i + 1, tn_quoted(c, path), i ? "???" : "'unused'");
    }
    if (lines->len && has_heading(c, *lines))
        tn_fail(c, TN_BAD_FILE,
                "line 1 of %s, '%s', looks like a heading; remove it or, if it is a class, number the lines",
                tn_quoted(c, path), tn_printable(c, lines->v[0]));
    if (!is_numbered(*lines, 0)) return map;
    for (int i = 0; i < lines->len; i++) {
        TN_PUSH(c, map.classes, strtol(lines->v[i], NULL, 10));
        lines->v[i] = after_number(lines->v[i]);
    }
    return map;
}

/* A file that is numbered from a background's 0 counts the real classes from 1, whatever the model does. Without that
 * line, a file that starts elsewhere than the model may lack a class, or may count in another way. */
static int64_t find_numbered(tn_ctx *c, const cli_label_map *map, int64_t class_id, int first_class) {
    if (first_class == CLI_CLASS_IS_LINE) return tn_ints_find(map->classes, class_id);
    int64_t first_number = map->classes.v[0] + names_background(c, map->labels.v[0]);
    if (first_number != first_class && first_number == map->classes.v[0])
        tn_fail(c, TN_BAD_FILE,
                "%s numbers its labels from %" PRId64
                ", but this model numbers its classes from %d; number them as the "
                "model does, or remove the numbers",
                tn_quoted(c, map->path), first_number, first_class);
    return tn_ints_find(map->classes, class_id - first_class + first_number);
}

const char *cli_detector_label(tn_ctx *c, const cli_label_map *map, int64_t class_id, int first_class) {
    int64_t line = class_id;
    if (map->classes.len) line = find_numbered(c, map, class_id, first_class);
    else if (first_class != CLI_CLASS_IS_LINE && map->labels.len)
        line += names_background(c, map->labels.v[0]) - first_class;
    if (line < 0 || line >= map->labels.len)
        tn_fail(c, TN_BAD_FILE,
                "the model found class %" PRId64 ", but %s has no label for it in its %s; give this model's own labels",
                class_id, tn_quoted(c, map->path), tn_count_text(c, map->labels.len, "line"));
    if (line == 0 && names_background(c, map->labels.v[0]))
        tn_fail(c, TN_BAD_FILE,
                "the model found class %" PRId64 ", which %s calls '%s'; if the model has no background class, remove "
                "that line, or each label is off by one",
                class_id, tn_quoted(c, map->path), tn_printable(c, map->labels.v[0]));
    return map->labels.v[line];
}
