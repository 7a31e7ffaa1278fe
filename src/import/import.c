/* Tells what kind of file a model is, and hands it to its importer. */
#include <string.h>

#include "import/adapter.h"
#include "import/common/format.h"
#include "import/common/user_operators.h"
#include "import/feedback.h"
#include "import/onnx/external.h"
#include "import/tensorflow/relatives.h"
#include "import/typical.h"
#include "support/file.h"

const tn_format_info *const tn_formats[] = {
    &tn_te_format, &tn_pytorch_format, &tn_tflite_format, &tn_mxnet_format, &tn_tensorflow_format, &tn_onnx_format,
    NULL};

size_t tn_pin_bytes(tn_pin pin) {
    size_t size = (size_t)tn_dtypes[pin.dtype].bytes;
    TN_EACH (dim, pin.shape) size *= (size_t)dim;
    return size;
}

/* Files that people mistake for a model that Tenon reads. */
typedef struct {
    size_t offset;
    const char *magic, *what, *cure;
} lookalike;

static const char export_it[] = "load it in PyTorch and save it with torch.export.save, or export the model to ONNX, "
                                "as with `optimum-cli export onnx`";
static const char model_first[] = "name the model first, and give inputs with -i";
static const char unpack_it[] = "unpack it, and give the model that is inside";
static const char get_raw_file[] = "the download fetched a page about the model; use the link to the raw file";

static const lookalike lookalikes[] = {
    {0, "version https://git-lfs", "a Git LFS pointer, not the model", "fetch the real file with `git lfs pull`"},
    {0, "\x89TENON", "an artifact that Tenon has already compiled", "load it, or give the model that it was made from"},
    {0, "\x89PNG", "a PNG picture, not a model", model_first},
    {0, "\xff\xd8\xff", "a JPEG picture, not a model", model_first},
    {0, "\x93NUMPY", "a NumPy array, not a model", model_first},
    {0, "PK\x03\x04", "a zip archive, such as a Keras file or an .npz",
     "unpack it if it holds a model that Tenon reads; otherwise export the model to ONNX"},
    {0, "\x80\x02", "a Python pickle, such as a PyTorch checkpoint", export_it},
    {0, "\x80\x03", "a Python pickle, such as a PyTorch checkpoint", export_it},
    {0, "\x80\x04", "a Python pickle, such as a PyTorch checkpoint", export_it},
    {0, "\x80\x05", "a Python pickle, such as a PyTorch checkpoint", export_it},
    {0, "\x89HDF", "an HDF5 file, such as Keras writes",
     "convert the model with tf.lite.TFLiteConverter, or to ONNX with tf2onnx"},
    {0, "GGUF", "a GGUF file, which holds weights but no graph", export_it},
    {0, "\x1f\x8b", "a gzip archive", unpack_it},
    {257, "ustar", "a tar archive", unpack_it},
    {4, "ORTM", "a model in ONNX Runtime's own format", "give the .onnx file that it was made from"},
    {8, "{\"", "a safetensors file, which holds weights but no graph", export_it},
    {0, "<!DOCTYPE", "an HTML page, not a model", get_raw_file},
    {0, "<!doctype", "an HTML page, not a model", get_raw_file},
    {0, "<html", "an HTML page, not a model", get_raw_file},
    {0, "{", "JSON text, not a model", "give the .onnx, .pt2, .tflite or frozen .pb file, or MXNet's -symbol.json"},
};

static bool looks_like(tn_bytes bytes, const lookalike *kind) {
    size_t at = kind->offset, length = strlen(kind->magic);
    while (kind->magic[0] == '<' && at < bytes.size && bytes.data[at] <= ' ') at++;
    return bytes.size >= at + length && memcmp(bytes.data + at, kind->magic, length) == 0;
}

static _Noreturn void refuse(tn_ctx *c, tn_bytes bytes) {
    if (bytes.size == 0) tn_fail(c, TN_BAD_MODEL, "the file is empty; download or export the model again");
    for (const lookalike *kind = lookalikes; kind < lookalikes + TN_COUNT(lookalikes); kind++)
        if (looks_like(bytes, kind)) tn_fail(c, TN_BAD_MODEL, "this is %s; %s", kind->what, kind->cure);
    tn_strings names = {0};
    for (int i = 0; tn_formats[i]; i++) TN_PUSH(c, names, tn_formats[i]->name);
    tn_fail(c, TN_BAD_MODEL,
            "this is not a model in a format that Tenon reads (%s); check that it is the right file, or convert it",
            tn_join(c, names, ", "));
}

tn_model_file *tn_open_model(tn_ctx *c, const char *path, tn_user_operators operators) {
    if (tn_is_folder(path)) tn_tf_refuse_folder(c, path);
    return tn_parse_model(c, path, tn_map_file(c, path), operators);
}

tn_model_file *tn_parse_model(tn_ctx *c, const char *path, tn_bytes bytes, tn_user_operators operators) {
    tn_model_file *file = TN_NEW(c, tn_model_file, 1);
    *file = (tn_model_file){.path = tn_format(c, "%s", path), .bytes = bytes};
    tn_tf_refuse_file(c, path, file->bytes); /* first, as a SavedModel starts just as an ONNX model does */
    for (int i = 0; tn_formats[i] && !file->format; i++)
        if (tn_formats[i]->recognises(file->bytes)) file->format = tn_formats[i];
    if (!file->format) refuse(c, file->bytes);
    file->rules = tn_index_rules(c, file->format->rules);
    tn_index_user_operators(c, &file->rules, file->format->rules, operators);
    file->parsed = file->format->parse(c, file);
    if (file->format == &tn_onnx_format) tn_onnx_note_data_files(c, file->parsed);
    return file;
}

/* A small file can demand a great deal of memory in many ways, such as a count of parts or repeats, a sparse tensor, or
 * a table to be computed. One cap, far above what real models take, covers them all. */
enum { SPARE_BYTES = 1 << 30, BYTES_PER_BYTE_GIVEN = 64 };

tn_memory_cap tn_import_cap(tn_ctx *c, uint64_t given) {
    return (tn_memory_cap){tn_arena_bytes(c) + SPARE_BYTES + BYTES_PER_BYTE_GIVEN * given,
                           "importing this would take more memory than Tenon allows, which is 1 GiB and 64 times the "
                           "size of the model's files; check its sizes, and how often its functions and subgraphs "
                           "are used, and store a sparse tensor as dense"};
}

static tn_memory_cap cap_for(tn_ctx *c, const tn_model_file *file, const tn_import_request *request) {
    uint64_t given = file->bytes.size;
    TN_EACH (pin, request->pins) given += pin.data ? tn_pin_bytes(pin) : 0;
    return tn_import_cap(c, given);
}

tn_bytes tn_map_weights(tn_ctx *c, const char *path) {
    tn_bytes bytes = tn_map_file(c, path);
    if (c->cap.bytes) c->cap.bytes += BYTES_PER_BYTE_GIVEN * (uint64_t)bytes.size;
    return bytes;
}

tn_model_report tn_describe_model(tn_ctx *c, tn_model_file *file) {
    tn_memory_cap callers = c->cap;
    if (!callers.bytes) c->cap = cap_for(c, file, &(tn_import_request){0});
    tn_model_report report = file->format->describe(c, file);
    c->cap = callers;
    return report;
}

static void finish_adapting(tn_ctx *c, tn_model_file *file, tn_adapter *adapter, tn_graph *graph) {
    tn_graph *outer = c->graph;
    c->graph = graph;
    adapter->finish(c, adapter, graph);
    c->graph = outer;
    TN_PUSH(c, file->dependencies, (tn_bytes){(const uint8_t *)adapter->description, strlen(adapter->description)});
}

tn_graph *tn_import_model(tn_ctx *c, tn_model_file *file, const tn_import_request *request) {
    tn_memory_cap callers = c->cap;
    if (!callers.bytes) c->cap = cap_for(c, file, request);
    tn_import_request kept = tn_keep_typical_sizes_open(c, file, tn_without_expected(c, file, request));
    kept = tn_request_state_outputs(c, file, kept);
    tn_graph *graph = file->format->import(c, file, &kept);
    tn_apply_typical_shapes(c, file, &kept, graph);
    tn_note_feedback(c, file, request, graph);
    if (kept.adapter) finish_adapting(c, file, kept.adapter, graph);
    c->cap = callers;
    return graph;
}
