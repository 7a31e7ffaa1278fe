#include "cli/model/pixels.h"

#include <math.h>

#include "compiler/tensor.h"

/* A letter for each axis: batch, channels, height, width. The first that fits the input is taken. */
static const char *const layouts[] = {"NCHW", "NHWC", "CHW", "HWC", "NHW", "HW"};

/* 1 if the layout has no such axis, and -1 if the size is open. */
static int64_t size_of(const tn_tensor_info *input, const char *layout, char axis) {
    const char *at = strchr(layout, axis);
    return !at ? 1 : input->rank < 0 ? -1 : input->shape[at - layout];
}

static bool fits(const tn_tensor_info *input, const char *layout, bool open_channels) {
    if ((int)strlen(layout) != input->rank) return false;
    int64_t batch = size_of(input, layout, 'N'), channels = size_of(input, layout, 'C');
    int64_t height = size_of(input, layout, 'H'), width = size_of(input, layout, 'W');
    if (batch != 1 && batch >= 0) return false;
    if (input->rank == 2) return height > 1 && width > 1; /* [1, 784] and [batch, 784] are rows of features */
    return height != 0 && width != 0 && (channels == 1 || channels == 3 || (open_channels && channels < 0));
}

static const char *choose_layout(tn_ctx *c, const tn_tensor_info *input) {
    if (input->rank < 0) return layouts[0];
    for (int open_channels = 0; open_channels < 2; open_channels++)
        for (int i = 0; i < TN_COUNT(layouts); i++)
            if (fits(input, layouts[i], open_channels)) return layouts[i];
    tn_fail(c, TN_BAD_ARGUMENT,
            "a picture cannot fill %s: it needs a shape such as [1, 3, H, W] or [1, H, W, 3], with 1 or 3 channels; "
            "give this input as a .npy file",
            tn_info_text(c, input));
}

/* If only one side is fixed, the other keeps the picture's proportions. */
static cli_picture resize_for(tn_ctx *c, cli_picture picture, int64_t width, int64_t height) {
    if (width < 0 && height < 0) return picture;
    double aspect = (double)picture.width / picture.height;
    if (width < 0) width = tn_imax(llround((double)height * aspect), 1);
    if (height < 0) height = tn_imax(llround((double)width / aspect), 1);
    return cli_resize_picture(c, picture, width, height);
}

static double for_colour(cli_channel_values values, int colour) { return values.v[values.len == 1 ? 0 : colour]; }

static bool differs_by_colour(cli_channel_values values) {
    return values.len == 3 && (values.v[0] != values.v[1] || values.v[0] != values.v[2]);
}

DLTensor cli_picture_tensor(tn_ctx *c, cli_picture picture, const tn_tensor_info *input, cli_pixel_format format,
                            cli_picture_size *size) {
    const char *layout = choose_layout(c, input);
    int channels = size_of(input, layout, 'C') == 1 ? 1 : 3;
    if (channels == 1 && (differs_by_colour(format.mean) || differs_by_colour(format.std)))
        tn_fail(c, TN_BAD_ARGUMENT, "%s has one channel, so give --mean and --std one number each",
                tn_info_text(c, input));
    if (channels == 1) cli_make_grey(picture);
    picture = resize_for(c, picture, size_of(input, layout, 'W'), size_of(input, layout, 'H'));
    *size = (cli_picture_size){picture.width, picture.height};

    tn_ints shape = {0};
    for (const char *axis = layout; *axis; axis++)
        TN_PUSH(c, shape, *axis == 'N' ? 1 : *axis == 'C' ? channels : *axis == 'H' ? picture.height : picture.width);
    DLTensor t = tn_dl_new(c, TN_DL_FLOAT64, shape);
    size_t count = cli_pixel_count(picture);
    bool channels_last = layout[shape.len - 1] == 'C';
    for (int channel = 0; channel < channels; channel++) {
        int colour = format.bgr ? 2 - channel : channel;
        double mean = for_colour(format.mean, colour), std = for_colour(format.std, colour);
        double *to = (double *)t.data + (channels_last ? 1 : count) * (size_t)channel;
        for (size_t i = 0, stride = channels_last ? (size_t)channels : 1; i < count; i++)
            to[i * stride] = (picture.pixels[3 * i + (size_t)colour] * format.scale - mean) / std;
    }
    return t;
}
