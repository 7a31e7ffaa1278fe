/* --draw: a detector's boxes, on the picture that it was given. */
#ifndef TN_CLI_DRAW_DRAW_H
#define TN_CLI_DRAW_DRAW_H

#include "cli/draw/boxes.h"
#include "cli/model/model.h"
#include "support/json.h"

typedef struct {
    const cli_options *options;
    const cli_input *input;
    const cli_convention *convention;
    cli_label_map labels;
    cli_detections found; /* in the picture's pixels */
    tn_bytes png;
} cli_drawing;

/* Checks all that can be checked before the model is compiled. */
cli_drawing cli_plan_drawing(tn_ctx *c, const cli_model *m);
/* Fills in `found` and `png`. */
void cli_draw(tn_ctx *c, cli_drawing *drawing, tn_named_tensors outputs);

void cli_print_drawing(tn_ctx *c, tn_text *out, const cli_drawing *drawing);
/* Adds "convention" and "detections" to the open object. */
void cli_json_drawing(tn_json *json, const cli_drawing *drawing);

#endif
