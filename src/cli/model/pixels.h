/* Turns a picture into a model's input. */
#ifndef TN_CLI_MODEL_PIXELS_H
#define TN_CLI_MODEL_PIXELS_H

#include "cli/arguments/options.h"
#include "cli/files/picture.h"

/* The result is float64, in the input's layout and at its size. A size that the input leaves open follows from the
 * picture's. The picture may be overwritten. `size` is set to what it was resized to. */
DLTensor cli_picture_tensor(tn_ctx *c, cli_picture picture, const tn_tensor_info *input, cli_pixel_format format,
                            cli_picture_size *size);

#endif
