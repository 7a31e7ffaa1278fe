/* Tensors whose data is in another file. A model is untrusted, so it may only name files in its own folder. */
#include "import/onnx/external.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "import/import.h"
#include "support/file.h"
#include "support/reads.h"

typedef struct {
    const char *location;
    uint64_t offset, length;
} reference;

static uint64_t parse_size(tn_ctx *c, const char *key, const char *text) {
    char *end;
    errno = 0;
    uint64_t value = strtoull(text, &end, 10);
    if (*text < '0' || *text > '9' || *end || errno)
        tn_fail(c, TN_BAD_MODEL, "the %s of its external data is '%s', which is not a number of bytes", key, text);
    return value;
}

static reference parse_reference(tn_ctx *c, tn_proto p, size_t size) {
    enum { EXTERNAL_DATA = 13, KEY = 1, VALUE = 2 };
    reference found = {"", 0, size};
    while (tn_proto_next(c, &p)) {
        if (p.number != EXTERNAL_DATA) continue;
        const char *key = "", *value = "";
        for (tn_proto entry = tn_proto_message(c, &p); tn_proto_next(c, &entry);) {
            if (entry.number == KEY) key = tn_proto_string(c, &entry);
            if (entry.number == VALUE) value = tn_proto_string(c, &entry);
        }
        if (strcmp(key, "location") == 0) found.location = value;
        if (strcmp(key, "offset") == 0) found.offset = parse_size(c, key, value);
        if (strcmp(key, "length") == 0) found.length = parse_size(c, key, value);
    }
    return found;
}

static bool is_under(const char *path, const char *folder) {
    size_t length = strlen(folder);
    return strncmp(path, folder, length) == 0 && (path[length] == '/' || folder[length - 1] == '/');
}

/* Follows one symbolic link, and resolves the folder of its target. Returns NULL if the path is not a link. */
static const char *follow_once(tn_ctx *c, const char *path) {
    char text[PATH_MAX];
    ssize_t length = readlink(path, text, sizeof text - 1);
    if (length <= 0) return NULL;
    text[length] = '\0';
    const char *target = text[0] == '/' ? text : tn_path_join(c, tn_path_folder(c, path), text);
    const char *folder = tn_real_path(c, tn_path_folder(c, target));
    return folder ? tn_path_join(c, folder, tn_path_name(target)) : NULL;
}

/* Hugging Face's cache keeps a repository's files as HUB/REPOSITORY/snapshots/REVISION/..., each of them a link into
 * HUB/REPOSITORY/blobs. A blob is a plain file, or a link into HUB/blobs, which all repositories share. So a model in a
 * snapshot may read a file of its snapshot that is one of its own repository's blobs. */
static bool is_blob_of_snapshot(tn_ctx *c, const char *folder, const char *named, const char *real) {
    const char *real_folder = tn_real_path(c, tn_path_folder(c, named)), *blob = follow_once(c, named);
    if (!real_folder || !is_under(tn_path_join(c, real_folder, ""), folder) || !blob) return false;
    const char *blobs = tn_path_folder(c, blob), *repository = tn_path_folder(c, blobs);
    if (strcmp(tn_path_name(blobs), "blobs") != 0 || !is_under(folder, tn_path_join(c, repository, "snapshots")))
        return false;
    if (strcmp(blob, real) == 0) return true;
    const char *store = tn_path_join(c, tn_path_folder(c, repository), "blobs");
    return strstr(tn_path_name(repository), "--") && is_under(real, store);
}

/* Older releases of huggingface_hub also linked the files of a folder of the user's straight to the blobs. */
static bool is_fellow_blob(tn_ctx *c, const char *model_path, const char *real) {
    const char *real_model = tn_real_path(c, model_path), *folder = tn_path_folder(c, real);
    return real_model && strcmp(tn_path_name(folder), "blobs") == 0 &&
           strcmp(tn_path_folder(c, real_model), folder) == 0;
}

static _Noreturn void fail_outside(tn_ctx *c, const char *location) {
    tn_fail(c, TN_BAD_MODEL,
            "its external data '%s' is outside the model's folder, where a model may not read; keep the data beside "
            "the model, as a plain file under a relative name",
            location);
}

/* If the model is a link, its data may be beside the link, or beside any file that the link leads through. */
static const char *find_file(tn_ctx *c, const char *model_path, const char *location) {
    enum { MAX_LINKS = 40 };
    if (location[0] == '/' || strstr(tn_format(c, "/%s/", location), "/../")) fail_outside(c, location);
    const char *path = NULL;
    bool is_allowed = false;
    for (int links = 0; model_path && !is_allowed && links < MAX_LINKS; links++) {
        const char *folder = tn_real_path(c, tn_path_folder(c, model_path));
        const char *named = folder ? tn_path_join(c, folder, location) : NULL;
        const char *real = named ? tn_real_path(c, named) : NULL;
        path = path ? path : real;
        is_allowed = real && strcmp(real, path) == 0 &&
                     (is_under(real, folder) || is_blob_of_snapshot(c, folder, named, real) ||
                      is_fellow_blob(c, model_path, real));
        model_path = follow_once(c, model_path);
    }
    if (!path)
        tn_fail(c, TN_BAD_FILE, "its external data file '%s' is missing; download it too, and put it beside the model",
                location);
    if (!is_allowed) fail_outside(c, location);
    if (!tn_is_file(path)) tn_fail(c, TN_BAD_FILE, "its external data '%s' is not a plain file", location);
    return path;
}

static tn_bytes map_once(tn_ctx *c, tn_onnx_model *model, const char *location) {
    static const char lfs_pointer[] = "version https://git-lfs";
    const tn_bytes *known = tn_map_get_string(&model->data_file_at, location);
    if (known) return *known;
    tn_bytes file = tn_map_weights(c, find_file(c, model->path, location));
    if (file.size >= strlen(lfs_pointer) && memcmp(file.data, lfs_pointer, strlen(lfs_pointer)) == 0)
        tn_fail(c, TN_BAD_FILE, "its external data '%s' is a Git LFS pointer; fetch the real file with `git lfs pull`",
                location);
    tn_map_put_string(c, &model->data_file_at, location, tn_copy(c, &file, sizeof file));
    TN_PUSH(c, model->data_files, file);
    return file;
}

tn_bytes tn_onnx_external_data(tn_ctx *c, tn_onnx_model *model, const tn_onnx_tensor *tensor, size_t size) {
    if (!model) tn_fail(c, TN_UNSUPPORTED, "its data is in another file; save the tensor with its data inside");
    reference to = parse_reference(c, tensor->message, size);
    if (!*to.location) tn_fail(c, TN_BAD_MODEL, "its data is external, but it does not say in which file");
    tn_bytes file = map_once(c, model, to.location);
    if (to.offset > file.size || to.length > file.size - to.offset)
        tn_fail(c, TN_BAD_FILE,
                "its external data file '%s' is truncated: it has %zu bytes, but %" PRIu64
                " are needed from offset %" PRIu64 "; download it again",
                to.location, file.size, to.length, to.offset);
    return (tn_bytes){file.data + to.offset, (size_t)to.length};
}

typedef struct {
    const char *model_path;
    const tn_onnx_tensor *tensor;
    tn_map is_noted; /* by location */
} survey;

static void note_file(tn_ctx *c, void *argument) {
    survey *s = argument;
    const char *location = parse_reference(c, s->tensor->message, 0).location;
    if (!*location || tn_map_get_string(&s->is_noted, location)) return;
    tn_map_put_string(c, &s->is_noted, location, location);
    tn_note_read(c, find_file(c, s->model_path, location));
}

/* A bad reference is an error only if the tensor is used, and is reported then. */
static void note_tensor(tn_ctx *c, survey *s, const tn_onnx_tensor *tensor) {
    const tn_onnx_tensor *parts[] = {tensor, tensor->values, tensor->indices};
    for (int i = 0; i < TN_COUNT(parts); i++)
        if ((s->tensor = parts[i])) tn_try(c, note_file, s, NULL);
}

void tn_onnx_note_data_files(tn_ctx *c, const tn_onnx_model *model) {
    if (!c->reads) return;
    survey s = {model->path};
    TN_EACH (tensor, model->graph.initializers) note_tensor(c, &s, tensor);
    TN_EACH (node, model->all_nodes)
        TN_EACH (attribute, node->attributes) {
            if (attribute->kind == TN_ATTR_TENSOR) note_tensor(c, &s, attribute->object);
            const tn_onnx_graph *body = tn_onnx_graph_in(attribute);
            if (!body) continue;
            TN_EACH (tensor, body->initializers) note_tensor(c, &s, tensor);
        }
}
