#include "cli/model/waveform.h"

#include <inttypes.h>
#include <math.h>

#include "cli/terminal.h"
#include "compiler/tensor.h"

/* A letter for each axis: batch, channels, time. */
static const char *const layouts[] = {"T", "NT", "CT", "TC", "NCT", "NTC"};

/* 1 if the layout has no such axis, and -1 if the size is open. */
static int64_t size_of(const tn_tensor_info *input, const char *layout, char axis) {
    const char *at = strchr(layout, axis);
    return !at ? 1 : input->rank < 0 ? -1 : input->shape[at - layout];
}

static bool fits(const tn_tensor_info *input, const char *layout, int64_t channels, int64_t frames) {
    if ((int)strlen(layout) != input->rank) return false;
    int64_t batch = size_of(input, layout, 'N'), time = size_of(input, layout, 'T');
    return (batch == 1 || batch < 0) && size_of(input, layout, 'C') == channels && (time == frames || time < 0);
}

/* The sound's own channels are preferred, then one channel, and last an open axis, which is more often the batch. */
static const char *choose_layout(tn_ctx *c, cli_sound sound, const tn_tensor_info *input) {
    if (input->rank < 0) return "NT";
    const int64_t choices[] = {sound.channels, 1, -1};
    for (int choice = 0; choice < TN_COUNT(choices); choice++)
        for (int i = 0; i < TN_COUNT(layouts); i++)
            if (fits(input, layouts[i], choices[choice], sound.frames)) return layouts[i];
    tn_fail(c, TN_BAD_ARGUMENT,
            "a sound of %" PRId64 " samples in %d channel%s cannot fill %s: it needs a shape such as [T], [1, T], "
            "[1, C, T] or [1, T, C], with T open or %" PRId64 ". Tenon does not cut, pad or resample it, or compute "
            "features from it; do that first",
            sound.frames, sound.channels, sound.channels == 1 ? "" : "s", tn_info_text(c, input), sound.frames);
}

static double mixed(cli_sound sound, int64_t frame) {
    double sum = 0;
    for (int channel = 0; channel < sound.channels; channel++) sum += sound.samples[frame * sound.channels + channel];
    return sum / sound.channels;
}

DLTensor cli_waveform_tensor(tn_ctx *c, cli_sound sound, const tn_tensor_info *input) {
    bool is_int16 = tn_dl_same_type(input->dtype, (DLDataType){kDLInt, 16, 1});
    if (input->dtype.bits && !is_int16 && !tn_dl_is_float(input->dtype))
        tn_fail(c, TN_BAD_ARGUMENT, "a sound fills an input of floats or of int16, not %s; give it a .npy file",
                tn_info_text(c, input));
    const char *layout = choose_layout(c, sound, input);
    int channels = size_of(input, layout, 'C') == 1 ? 1 : sound.channels;
    tn_ints shape = {0};
    for (const char *axis = layout; *axis; axis++)
        TN_PUSH(c, shape, *axis == 'N' ? 1 : *axis == 'C' ? channels : sound.frames);
    DLTensor t = tn_dl_new(c, TN_DL_FLOAT64, shape);
    bool channels_last = layout[shape.len - 1] == 'C';
    for (int64_t frame = 0; frame < sound.frames; frame++)
        for (int channel = 0; channel < channels; channel++) {
            double value = channels == 1 ? mixed(sound, frame) : sound.samples[frame * channels + channel];
            /* Full scale rounds to one past the largest int16. A float that is louder still is refused later. */
            if (is_int16) value = fabs(value) <= 1 ? fmin(rint(value * 32768), INT16_MAX) : rint(value * 32768);
            ((double *)t.data)[channels_last ? frame * channels + channel : channel * sound.frames + frame] = value;
        }
    return t;
}

void cli_check_sample_rate(tn_ctx *c, cli_sound sound, int wanted) {
    enum { USUAL_RATE = 16000 };
    if (wanted && sound.rate != wanted)
        tn_fail(c, TN_BAD_ARGUMENT,
                "the sound is at %d Hz, but --sample-rate is %d; resample it, as with `ffmpeg -ar %d`", sound.rate,
                wanted, wanted);
    if (!wanted && sound.rate != USUAL_RATE)
        cli_tell("warning",
                 tn_format(c,
                           "a sound at %d Hz is passed on at that rate, while most models take %d Hz; resample it, or "
                           "confirm the model's rate with --sample-rate %d",
                           sound.rate, USUAL_RATE, sound.rate));
}
