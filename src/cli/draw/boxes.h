/* Finds the boxes in a detector's outputs. Each framework has its own convention for them. */
#ifndef TN_CLI_DRAW_BOXES_H
#define TN_CLI_DRAW_BOXES_H

#include "cli/files/labels.h"
#include "cli/files/numpy.h"

typedef struct {
    int64_t class_id;
    double score;
    double x1, y1, x2, y2;
    const char *label; /* NULL until labels are matched */
} cli_box;

typedef TN_LIST(cli_box) cli_boxes;

typedef struct cli_convention cli_convention;

typedef struct {
    const char *convention;
    int first_class; /* as cli_detector_label takes it */
    bool in_pixels;  /* of the model's input; otherwise in fractions of the picture */
    cli_boxes boxes; /* best first */
} cli_detections;

/* An unknown name fails with CLI_WRONG_CALL. */
const cli_convention *cli_find_convention(tn_ctx *c, const char *name);
/* If no convention is given, it fails unless the outputs identify one. */
cli_detections cli_read_detections(tn_ctx *c, tn_named_tensors outputs, const cli_convention *convention,
                                   double min_score);

#endif
