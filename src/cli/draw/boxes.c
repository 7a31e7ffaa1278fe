#include "cli/draw/boxes.h"

#include <math.h>
#include <stdlib.h>
#include <strings.h>

#include "cli/arguments/options.h"
#include "cli/terminal.h"

/* One number for each box, from every `width`th element of an output. */
typedef struct {
    const tn_named_tensor *array;
    int64_t width, first;
} column;

/* Where in the outputs each part is. */
typedef struct {
    int64_t rows;
    column corners; /* the first of four */
    column classes, scores;
    const tn_named_tensor *count; /* of the rows that are filled in; NULL if all are */
    bool is_typical;              /* The outputs match the convention exactly, and do not merely fit it. */
} layout;

typedef enum { FRACTIONS, PIXELS, EITHER } units;

struct cli_convention {
    const char *name, *outputs;
    bool (*locate)(tn_named_tensors outputs, layout *found);
    bool y_first;
    units units;
    int first_class;
};

static double cell(column from, int64_t row) { return tn_dl_value(&from.array->tensor, row * from.width + from.first); }

static bool all_whole(column values, int64_t rows) {
    for (int64_t row = 0; row < rows; row++)
        if (cell(values, row) != floor(cell(values, row)) || fabs(cell(values, row)) > INT32_MAX) return false;
    return true;
}

/* Rows that are not filled in may have a score of -1. */
static bool could_be_scores(column values, int64_t rows) {
    for (int64_t row = 0; row < rows; row++)
        if (fabs(cell(values, row)) > 1) return false;
    return tn_dl_is_float(values.array->tensor.dtype);
}

/* Returns N if the shape is [N, width] after any leading axes of size 1. Otherwise it returns -1. */
static int64_t rows_of(const DLTensor *t, int64_t width) {
    if (!tn_dl_is_plain(t->dtype) || t->ndim < 2 || t->shape[t->ndim - 1] != width) return -1;
    return tn_ints_all((tn_ints){t->shape, t->ndim - 2}, 1) ? t->shape[t->ndim - 2] : -1;
}

/* Finds the output with the most rows of this width. A smaller one, such as [1, 4], may be the scores of four boxes. */
static bool find_table(tn_named_tensors outputs, int64_t width, layout *found) {
    int ties = 0;
    *found = (layout){.rows = -1};
    TN_EACH_POINTER (each, outputs) {
        int64_t rows = rows_of(&each->tensor, width);
        ties = rows > found->rows ? 0 : ties + (rows == found->rows);
        if (rows > found->rows) *found = (layout){rows, {each, width}};
    }
    return found->rows >= 0 && ties == 0;
}

/* Accepts the shapes [N], [1, N] and [1, N, 1]. If the boxes are [1, 1, 4], an output of shape [1] is their count. */
static bool is_list_for(const DLTensor *t, const layout *boxes) {
    if (!tn_dl_is_plain(t->dtype) || tn_dl_length(t) != boxes->rows) return false;
    if (boxes->rows == 1) return t->ndim >= boxes->corners.array->tensor.ndim - 1;
    return t->shape[t->ndim - 1] == boxes->rows || rows_of(t, 1) == boxes->rows;
}

/* Returns how many outputs have a number for each box. The first two are taken as the classes and the scores. */
static int find_lists(tn_named_tensors outputs, layout *found) {
    int lists = 0;
    TN_EACH_POINTER (each, outputs) {
        if (is_list_for(&each->tensor, found)) *(lists++ ? &found->scores : &found->classes) = (column){each, 1};
        else if (tn_dl_is_plain(each->tensor.dtype) && tn_dl_length(&each->tensor) == 1) found->count = each;
    }
    return lists;
}

static bool values_fit(column classes, column scores, int64_t rows) {
    return all_whole(classes, rows) && could_be_scores(scores, rows);
}

/* Exporters differ on whether the classes or the scores come first, so the values decide, and then the names. */
static bool locate_apart(tn_named_tensors outputs, layout *found) {
    if (!find_table(outputs, 4, found) || find_lists(outputs, found) != 2) return false;
    column first = found->classes, second = found->scores;
    bool fits = values_fit(first, second, found->rows), fits_swapped = values_fit(second, first, found->rows);
    if (fits == fits_swapped ? strstr(first.array->name, "score") != NULL : fits_swapped) {
        found->classes = second;
        found->scores = first;
    }
    found->is_typical = fits || fits_swapped;
    return true;
}

/* The name also matches as NAME:0, or with a scope before it. */
static const tn_named_tensor *find_named(tn_named_tensors outputs, const char *name) {
    TN_EACH_POINTER (each, outputs) {
        const char *slash = strrchr(each->name, '/'), *base = slash ? slash + 1 : each->name;
        if (strcspn(base, ":") == strlen(name) && strncmp(base, name, strlen(name)) == 0) return each;
    }
    return NULL;
}

static bool locate_tensorflow(tn_named_tensors outputs, layout *found) {
    static const char *const names[] = {"detection_boxes", "detection_classes", "detection_scores", "num_detections"};
    const tn_named_tensor *named[TN_COUNT(names)];
    for (int i = 0; i < TN_COUNT(names); i++) named[i] = find_named(outputs, names[i]);
    if (!named[0] || !named[1] || !named[2]) {
        bool fits = locate_apart(outputs, found);
        found->is_typical = false;
        return fits;
    }
    *found = (layout){rows_of(&named[0]->tensor, 4), {named[0], 4}, {named[1], 1}, {named[2], 1}, named[3], true};
    return is_list_for(&named[1]->tensor, found) && is_list_for(&named[2]->tensor, found) &&
           (!named[3] || (tn_dl_is_plain(named[3]->tensor.dtype) && tn_dl_length(&named[3]->tensor) == 1));
}

static bool locate_tflite(tn_named_tensors outputs, layout *found) {
    if (!locate_apart(outputs, found)) return false;
    found->is_typical &= found->count && tn_dl_is_float(found->count->tensor.dtype);
    return true;
}

static bool has_gluoncv_shapes(const layout *found) { return found->classes.array->tensor.ndim == 3; }

static bool locate_gluoncv(tn_named_tensors outputs, layout *found) {
    if (!locate_apart(outputs, found)) return false;
    found->is_typical &= !found->count && has_gluoncv_shapes(found);
    return true;
}

static bool locate_onnx(tn_named_tensors outputs, layout *found) {
    if (locate_apart(outputs, found)) {
        found->is_typical &= !found->count && !has_gluoncv_shapes(found);
        return true;
    }
    if (!find_table(outputs, 5, found) || find_lists(outputs, found) != 1) return false;
    found->scores = (column){found->corners.array, 5, 4};
    found->is_typical = values_fit(found->classes, found->scores, found->rows);
    return true;
}

static bool locate_in_rows(tn_named_tensors outputs, int corners, int classes, int scores, layout *found) {
    enum { WIDTH = 6 };
    if (!find_table(outputs, WIDTH, found)) return false;
    found->corners.first = corners;
    found->classes = (column){found->corners.array, WIDTH, classes};
    found->scores = (column){found->corners.array, WIDTH, scores};
    found->is_typical = values_fit(found->classes, found->scores, found->rows);
    return true;
}

static bool locate_multibox(tn_named_tensors outputs, layout *found) { return locate_in_rows(outputs, 2, 0, 1, found); }
static bool locate_rows(tn_named_tensors outputs, layout *found) { return locate_in_rows(outputs, 0, 5, 4, found); }

/* The first convention is recognised by the outputs' names, and a match there is final. */
static const cli_convention conventions[] = {
    {"tensorflow", "boxes [1, N, 4] as y1, x1, y2, x2; classes from 1; scores", locate_tensorflow, true, FRACTIONS, 1},
    {"tflite", "boxes [1, N, 4] as y1, x1, y2, x2; classes; scores", locate_tflite, true, FRACTIONS, 0},
    {"gluoncv", "classes; scores; boxes [1, N, 4] as x1, y1, x2, y2", locate_gluoncv, false, PIXELS, 0},
    {"onnx", "boxes [N, 4] as x1, y1, x2, y2; classes; scores", locate_onnx, false, EITHER, CLI_CLASS_IS_LINE},
    {"multibox", "rows [N, 6] of class, score, x1, y1, x2, y2", locate_multibox, false, EITHER, 0},
    {"rows", "rows [N, 6] of x1, y1, x2, y2, score, class", locate_rows, false, EITHER, 0},
};

const cli_convention *cli_find_convention(tn_ctx *c, const char *name) {
    tn_strings known = {0};
    for (const cli_convention *each = conventions; each < conventions + TN_COUNT(conventions); each++) {
        if (strcasecmp(each->name, name) == 0) return each;
        TN_PUSH(c, known, each->name);
    }
    tn_fail(c, CLI_WRONG_CALL, "--boxes takes one of %s, not '%s'", tn_join(c, known, ", "), tn_printable(c, name));
}

static int compare_boxes(const void *first, const void *second) {
    const cli_box *a = first, *b = second;
    const double keys[][2] = {{b->score, a->score}, {a->x1, b->x1}, {a->y1, b->y1}};
    for (int i = 0; i < TN_COUNT(keys); i++)
        if (keys[i][0] != keys[i][1]) return keys[i][0] < keys[i][1] ? -1 : 1;
    return 0;
}

/* A fraction may be a little over 1, but no box worth finding lies within two pixels of the corner. */
static bool look_like_pixels(cli_boxes boxes) {
    int large = 0;
    TN_EACH (box, boxes) large += fmax(box.x2, box.y2) > 2;
    return 2 * large > boxes.len;
}

static cli_detections collect(tn_ctx *c, const cli_convention *convention, const layout *at, double min_score) {
    cli_boxes boxes = {0};
    double filled = at->count ? tn_dl_value(&at->count->tensor, 0) : INFINITY;
    for (int64_t row = 0; row < at->rows && (double)row < filled; row++) {
        double class_id = cell(at->classes, row), score = cell(at->scores, row), v[4];
        for (int i = 0; i < 4; i++)
            v[i ^ convention->y_first] =
                cell((column){at->corners.array, at->corners.width, at->corners.first + i}, row);
        /* The threshold is rounded as the score was, so that 0.7 admits a score of 0.7. */
        if (class_id < 0 || !((float)score >= (float)min_score) || isnan(v[0] + v[1] + v[2] + v[3])) continue;
        TN_PUSH(c, boxes,
                (cli_box){(int64_t)class_id, score, fmin(v[0], v[2]), fmin(v[1], v[3]), fmax(v[0], v[2]),
                          fmax(v[1], v[3])});
    }
    if (boxes.len) qsort(boxes.v, (size_t)boxes.len, sizeof *boxes.v, compare_boxes);
    bool in_pixels = convention->units == EITHER ? look_like_pixels(boxes) : convention->units == PIXELS;
    return (cli_detections){convention->name, convention->first_class, in_pixels, boxes};
}

static const char *list_outputs(tn_ctx *c, tn_named_tensors outputs) {
    enum { MAX = 8 };
    tn_strings parts = {0};
    for (int i = 0; i < outputs.len && i < MAX; i++) {
        tn_tensor_info info = tn_dl_info(outputs.v[i].name, &outputs.v[i].tensor);
        TN_PUSH(c, parts, tn_format(c, "'%.60s' %s", tn_printable(c, info.name), tn_info_text(c, &info)));
    }
    if (outputs.len > MAX) TN_PUSH(c, parts, "...");
    return tn_join(c, parts, ", ");
}

static bool fits(const cli_convention *convention, tn_named_tensors outputs, layout *found) {
    return convention->locate(outputs, found) && all_whole(found->classes, found->rows);
}

static _Noreturn void fail_to_tell(tn_ctx *c, tn_named_tensors outputs) {
    tn_text choices = {0};
    layout found;
    for (const cli_convention *each = conventions; each < conventions + TN_COUNT(conventions); each++)
        if (fits(each, outputs, &found)) tn_print(c, &choices, "\n--boxes %-10s  %s", each->name, each->outputs);
    if (choices.len)
        tn_fail(c, TN_BAD_ARGUMENT, "the outputs (%s) do not show how to read their boxes; add one of:%s",
                list_outputs(c, outputs), tn_chars(&choices));
    tn_fail(c, TN_BAD_ARGUMENT,
            "--draw knows no convention for the outputs (%s); the model must end with box decoding and NMS, and give "
            "boxes [N, 4] with their classes and scores, or rows [N, 6]; --outputs chooses other tensors",
            list_outputs(c, outputs));
}

/* If the outputs are typical of two conventions, that is an error unless neither finds a box. */
static cli_detections read_by_telling(tn_ctx *c, tn_named_tensors outputs, double min_score) {
    cli_detections told = {0};
    for (const cli_convention *each = conventions; each < conventions + TN_COUNT(conventions); each++) {
        layout found;
        if (!fits(each, outputs, &found) || !found.is_typical) continue;
        cli_detections read = collect(c, each, &found, min_score);
        if (each == conventions) return read;
        if (told.convention && (told.boxes.len || read.boxes.len)) fail_to_tell(c, outputs);
        told = read;
    }
    if (!told.convention) fail_to_tell(c, outputs);
    return told;
}

cli_detections cli_read_detections(tn_ctx *c, tn_named_tensors outputs, const cli_convention *convention,
                                   double min_score) {
    if (!convention) return read_by_telling(c, outputs, min_score);
    layout found;
    if (!fits(convention, outputs, &found))
        tn_fail(c, TN_BAD_ARGUMENT,
                "--boxes %s needs %s, with whole numbers as classes, but the outputs are %s; name another convention, "
                "or choose other tensors with --outputs",
                convention->name, convention->outputs, list_outputs(c, outputs));
    return collect(c, convention, &found, min_score);
}
