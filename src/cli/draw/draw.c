#include "cli/draw/draw.h"

#include <inttypes.h>
#include <math.h>
#include <strings.h>

#include "cli/draw/paint.h"
#include "cli/files/destination.h"
#include "cli/terminal.h"
#include "support/file.h"

static const cli_input *only_picture(tn_ctx *c, const cli_model *m) {
    TN_LIST(const cli_input *) pictures = {0};
    TN_EACH (input, m->inputs)
        if (input->picture_size.width) TN_PUSH(c, pictures, input);
    if (pictures.len != 1)
        tn_fail(c, CLI_WRONG_CALL, "--draw needs one picture to draw on, but the inputs have %s; give one with -i",
                tn_count_text(c, pictures.len, "picture"));
    return pictures.v[0];
}

cli_drawing cli_plan_drawing(tn_ctx *c, const cli_model *m) {
    const cli_options *options = m->options;
    const char *extension = strrchr(tn_path_name(options->draw), '.');
    if (extension && strcasecmp(extension, ".png") != 0)
        tn_fail(c, CLI_WRONG_CALL, "--draw writes a PNG picture, so end %s with .png", tn_quoted(c, options->draw));
    if (options->top) tn_fail(c, CLI_WRONG_CALL, "--top ranks a classifier's scores; with --draw, use --min-score");
    cli_check_destination(c, options->draw);
    cli_drawing drawing = {options, only_picture(c, m)};
    if (options->boxes) drawing.convention = cli_find_convention(c, options->boxes);
    if (options->labels) drawing.labels = cli_read_label_map(c, options->labels);
    return drawing;
}

static double scaled(double position, double from, double to) { return fmin(fmax(position * to / from, 0), to); }

void cli_draw(tn_ctx *c, cli_drawing *drawing, tn_named_tensors outputs) {
    cli_detections found = cli_read_detections(c, outputs, drawing->convention, drawing->options->min_score);
    cli_picture picture =
        cli_read_picture(c, tn_map_file(c, drawing->input->file), drawing->options->pixels.background);
    cli_picture_size frame = found.in_pixels ? drawing->input->picture_size : (cli_picture_size){1, 1};
    TN_EACH_POINTER (box, found.boxes) {
        box->x1 = scaled(box->x1, frame.width, picture.width);
        box->x2 = scaled(box->x2, frame.width, picture.width);
        box->y1 = scaled(box->y1, frame.height, picture.height);
        box->y2 = scaled(box->y2, frame.height, picture.height);
        if (drawing->labels.path)
            box->label = cli_detector_label(c, &drawing->labels, box->class_id, found.first_class);
    }
    cli_paint_boxes(c, picture, found.boxes);
    drawing->found = found;
    drawing->png = cli_encode_png(c, picture);
}

void cli_print_drawing(tn_ctx *c, tn_text *out, const cli_drawing *drawing) {
    cli_boxes boxes = drawing->found.boxes;
    tn_print(c, out, "%s: %s with a score of at least %g, read as --boxes %s\n",
             tn_printable(c, drawing->options->draw), tn_count_text(c, boxes.len, "detection"),
             drawing->options->min_score, drawing->found.convention);
    if (!boxes.len) return;
    cli_table table = {"rrrrrrl"};
    cli_table_row(c, &table, "class", "score", "x1", "y1", "x2", "y2", drawing->labels.path ? "label" : "");
    TN_EACH (box, boxes)
        cli_table_row(c, &table, tn_format(c, "%" PRId64, box.class_id), tn_format(c, "%.3f", box.score),
                      tn_format(c, "%.0f", box.x1), tn_format(c, "%.0f", box.y1), tn_format(c, "%.0f", box.x2),
                      tn_format(c, "%.0f", box.y2), box.label ? box.label : "");
    cli_table_print(c, out, &table);
}

void cli_json_drawing(tn_json *json, const cli_drawing *drawing) {
    tn_json_string(json, "convention", drawing->found.convention);
    tn_json_open(json, "detections", '[');
    TN_EACH (box, drawing->found.boxes) {
        tn_json_open(json, NULL, '{');
        tn_json_integer(json, "class", box.class_id);
        tn_json_number(json, "score", box.score);
        if (box.label) tn_json_string(json, "label", box.label);
        const double corners[] = {box.x1, box.y1, box.x2, box.y2};
        tn_json_open(json, "box", '[');
        for (int i = 0; i < TN_COUNT(corners); i++) tn_json_number(json, NULL, corners[i]);
        tn_json_close(json, ']');
        tn_json_close(json, '}');
    }
    tn_json_close(json, ']');
}
