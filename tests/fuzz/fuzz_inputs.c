/* The command's other readers, of pictures, sounds, .npz files, ONNX's tensors and labels. The first byte picks one. */
#include "cli/files/labels.h"
#include "cli/files/numpy.h"
#include "cli/files/picture.h"
#include "cli/files/wav.h"
#include "fuzz.h"
#include "import/onnx/tensor_file.h"
#include "mutate.h"

FUZZ_MUTATE_WITH(mutate_words);

static void touch_tensor(tn_ctx *c, DLTensor t) { fuzz_touch(t.data, tn_dl_bytes(c, t.dtype, tn_dl_shape(&t))); }

static void read_picture_or_sound(tn_ctx *c, tn_bytes file) {
    c->cap.bytes = 1 << 20; /* a larger one is slower, and no different */
    if (cli_is_wav(file)) cli_read_wav(c, file);
    if (cli_is_picture(file)) cli_make_grey(cli_resize_picture(c, cli_read_picture(c, file, NULL), 5, 3));
}

static void read_arrays(tn_ctx *c, tn_bytes file) {
    tn_named_tensors arrays = cli_read_npz(c, file);
    TN_EACH (array, arrays) touch_tensor(c, array.tensor);
}

static void read_tensor(tn_ctx *c, tn_bytes file) { touch_tensor(c, tn_onnx_read_tensor_file(c, file)); }

static void read_labels(tn_ctx *c, tn_bytes file) {
    enum { CLASSES = 3 };
    FUZZ_REQUIRE(cli_match_labels(c, "labels", cli_read_labels(c, fuzz_file(c, file)), CLASSES).len == CLASSES);
}

static void read_label_map(tn_ctx *c, tn_bytes file) {
    cli_label_map map = cli_read_label_map(c, fuzz_file(c, file));
    FUZZ_REQUIRE(cli_detector_label(c, &map, 1, (int)(file.size % 3) - 1));
}

void fuzz_one(tn_ctx *c, tn_bytes input) {
    static void (*const readers[])(tn_ctx *, tn_bytes) = {read_picture_or_sound, read_arrays, read_tensor, read_labels,
                                                          read_label_map};
    uint8_t which = fuzz_take_byte(&input);
    readers[which % TN_COUNT(readers)](c, input);
}
