#include "import/tensorflow/relatives.h"

#include <string.h>

#include "import/tensorflow/model.h"
#include "support/file.h"

const char tn_tf_freeze_checkpoint[] =
    "freeze it: in Python, restore the checkpoint into a tf.compat.v1.Session, and write "
    "tf.compat.v1.graph_util.convert_variables_to_constants(session, session.graph_def, [OUTPUT_NAME])"
    ".SerializeToString() to a .pb file";

static _Noreturn void refuse_saved_model(tn_ctx *c) {
    tn_fail(c, TN_BAD_MODEL,
            "this is a TensorFlow SavedModel, which keeps its weights apart from its graph; freeze it: in Python, with "
            "convert_variables_to_constants_v2 from tensorflow.python.framework.convert_to_constants and model = "
            "tf.saved_model.load(FOLDER), write convert_variables_to_constants_v2(model.signatures['serving_default'])"
            ".graph.as_graph_def().SerializeToString() to a .pb file");
}

static _Noreturn void refuse_checkpoint(tn_ctx *c) {
    tn_fail(c, TN_BAD_MODEL, "this is part of a TensorFlow checkpoint, not a whole model; %s", tn_tf_freeze_checkpoint);
}

void tn_tf_refuse_folder(tn_ctx *c, const char *path) {
    if (tn_is_file(tn_path_join(c, path, "saved_model.pb")) || tn_is_file(tn_path_join(c, path, "saved_model.pbtxt")))
        refuse_saved_model(c);
    if (tn_is_file(tn_path_join(c, path, "checkpoint"))) refuse_checkpoint(c);
}

/* The payload of the first field of that number, or nothing. */
static tn_bytes field_of(tn_bytes message, uint64_t number) {
    for (tn_proto p = tn_proto_open(message); tn_proto_step(&p) == TN_PROTO_FIELD;)
        if (p.number == number && p.wire == TN_WIRE_BYTES) return p.payload;
    return (tn_bytes){0};
}

/* A SavedModel holds MetaGraphDefs, and each of those a GraphDef. */
static bool holds_graph(tn_bytes message, int levels) {
    enum { INNER = 2 };
    while (levels--) message = field_of(message, INNER);
    return tn_tf_recognises(message);
}

/* Whether it is Protocol Buffers text whose first field, after any comments, has this name. */
static bool is_text_of(tn_bytes bytes, const char *field) {
    size_t at = 0, length = strlen(field);
    for (bool in_comment = false; at < bytes.size && (in_comment || bytes.data[at] == '#' || bytes.data[at] <= ' ');
         at++)
        in_comment = bytes.data[at] != '\n' && (in_comment || bytes.data[at] == '#');
    if (bytes.size <= at + length || memcmp(bytes.data + at, field, length) != 0) return false;
    uint8_t next = bytes.data[at + length];
    return next == ' ' || next == ':' || next == '{';
}

/* A checkpoint's index is a LevelDB table. */
static bool is_table(tn_bytes bytes) {
    static const uint8_t magic[] = {0x57, 0xfb, 0x80, 0x8b, 0x24, 0x75, 0x47, 0xdb};
    return bytes.size >= sizeof magic && memcmp(bytes.data + bytes.size - sizeof magic, magic, sizeof magic) == 0;
}

void tn_tf_refuse_file(tn_ctx *c, const char *path, tn_bytes bytes) {
    if (tn_tf_recognises(bytes)) return;
    if (holds_graph(bytes, 2) || is_text_of(bytes, "saved_model_schema_version")) refuse_saved_model(c);
    /* A checkpoint's data file is bare tensors, so only its name identifies it. */
    bool is_data = strstr(tn_path_name(path), ".data-0") && strstr(tn_path_name(path), "-of-0");
    if (holds_graph(bytes, 1) || is_table(bytes) || is_data || is_text_of(bytes, "model_checkpoint_path") ||
        is_text_of(bytes, "meta_info_def"))
        refuse_checkpoint(c);
    if (is_text_of(bytes, "node"))
        tn_fail(c, TN_BAD_MODEL,
                "this is a TensorFlow graph in text form; convert it: in Python, write "
                "google.protobuf.text_format.Parse(text, tf.compat.v1.GraphDef()).SerializeToString() to a .pb file");
}
