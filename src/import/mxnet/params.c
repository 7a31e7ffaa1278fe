/* Finds and reads a .params file: a list of NDArrays, and then their names. Dense arrays stay in the mapped file. */
#include <dirent.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "import/mxnet/model.h"
#include "ir/graph/limits.h"
#include "ops/ops.h"
#include "runtime/manifest.h"
#include "support/file.h"

enum { LIST_MAGIC = 0x112 };
/* The magic numbers that an array starts with. The oldest layout starts with its rank instead, and has 32-bit sizes. */
static const int64_t wide_sizes = 0xF993FAC8, with_storage = 0xF993FAC9, with_scalars = 0xF993FACA;

static _Noreturn void fail_damaged(tn_ctx *c, const char *what) {
    tn_fail(c, TN_BAD_MODEL, "%s; the weights are damaged, so download or export them again", what);
}

static const uint8_t *take(tn_ctx *c, tn_bytes *rest, uint64_t size) {
    if (size > rest->size) fail_damaged(c, "the file ends too soon");
    *rest = (tn_bytes){rest->data + size, rest->size - size};
    return rest->data - size;
}

static int64_t take_int(tn_ctx *c, tn_bytes *rest, tn_dtype dtype) {
    return tn_get_value(dtype, take(c, rest, (uint64_t)tn_dtypes[dtype].bytes), 0).i;
}

static tn_ints take_sizes(tn_ctx *c, tn_bytes *rest, int64_t rank, tn_dtype dtype) {
    if (rank < 0 || rank > TN_MAX_RANK) fail_damaged(c, tn_format(c, "it has %" PRId64 " axes", rank));
    tn_ints shape = {0};
    bool is_possible = true;
    for (int i = 0; i < rank; i++) {
        TN_PUSH(c, shape, take_int(c, rest, dtype));
        is_possible &= shape.v[i] >= 0 && shape.v[i] <= TN_MAX_DIM;
    }
    if (!is_possible) fail_damaged(c, tn_format(c, "it has the shape %s", tn_ints_text(c, shape)));
    return shape;
}

static tn_ints take_shape(tn_ctx *c, tn_bytes *rest) { return take_sizes(c, rest, take_int(c, rest, TN_I32), TN_I64); }

tn_dtype tn_mx_dtype(tn_ctx *c, int64_t code) {
    static const tn_dtype dtypes[] = {TN_F32,  TN_F64, TN_F16, TN_U8,  TN_I32, TN_I8,  TN_I64,
                                      TN_BOOL, TN_I16, TN_U16, TN_U32, TN_U64, TN_BF16};
    if (code < 0 || code >= TN_COUNT(dtypes))
        tn_fail(c, TN_BAD_MODEL, "its type is number %" PRId64 ", which MXNet does not have; export it again", code);
    return dtypes[code];
}

static void take_data(tn_ctx *c, tn_bytes *rest, tn_mx_array *array, tn_ints shape) {
    array->count = (int64_t)tn_checked_count(c, array->dtype, shape);
    array->data = take(c, rest, (uint64_t)array->count * (uint64_t)tn_dtypes[array->dtype].bytes);
}

/* NULL for an array that was never given a value. */
static tn_mx_array *take_array(tn_ctx *c, tn_bytes *rest) {
    tn_mx_array array = {0};
    int64_t magic = take_int(c, rest, TN_U32);
    bool is_tagged = magic == wide_sizes || magic == with_storage || magic == with_scalars;
    int64_t storage = is_tagged && magic != wide_sizes ? take_int(c, rest, TN_I32) : TN_MX_DENSE;
    if (storage < -1 || storage > TN_MX_COMPRESSED_ROWS) fail_damaged(c, "its kind of storage is unknown");
    array.storage = storage < 0 ? TN_MX_DENSE : (int)storage;
    int indices = (int)array.storage;
    tn_ints stored = indices ? take_shape(c, rest) : (tn_ints){0};
    int64_t rank = is_tagged ? take_int(c, rest, TN_I32) : magic;
    if (rank == (magic == with_scalars ? -1 : 0)) return NULL;
    array.shape = take_sizes(c, rest, rank, is_tagged ? TN_I64 : TN_U32);
    take(c, rest, 2 * sizeof(int32_t)); /* the device that it was on */
    array.dtype = tn_mx_dtype(c, take_int(c, rest, TN_I32));
    for (int i = 0; i < indices; i++) {
        array.index[i] = tn_copy(c, &(tn_mx_array){tn_mx_dtype(c, take_int(c, rest, TN_I32))}, sizeof array);
        array.index[i]->shape = take_shape(c, rest);
    }
    take_data(c, rest, &array, indices ? stored : array.shape);
    for (int i = 0; i < indices; i++) take_data(c, rest, array.index[i], array.index[i]->shape);
    return tn_copy(c, &array, sizeof array);
}

static const char *take_name(tn_ctx *c, tn_bytes *rest) {
    uint64_t length = (uint64_t)take_int(c, rest, TN_U64);
    const uint8_t *bytes = take(c, rest, length);
    char *name = memcpy(tn_alloc(c, length + 1), bytes, length);
    return strncmp(name, "arg:", 4) == 0 || strncmp(name, "aux:", 4) == 0 ? name + 4 : name;
}

bool tn_mx_is_params(tn_bytes bytes) {
    return bytes.size >= sizeof(uint64_t) && tn_get_value(TN_U64, bytes.data, 0).i == LIST_MAGIC;
}

static bool starts_with(tn_bytes bytes, const char *magic) {
    return bytes.size >= strlen(magic) && memcmp(bytes.data, magic, strlen(magic)) == 0;
}

static _Noreturn void refuse(tn_ctx *c, tn_bytes bytes) {
    if (starts_with(bytes, "PK\x03\x04"))
        tn_fail(c, TN_UNSUPPORTED,
                "this is a zip archive; unpack it, or if MXNet 2 wrote it, load it there and save it with mx.nd.save");
    if (starts_with(bytes, "version https://git-lfs"))
        tn_fail(c, TN_BAD_MODEL, "this is a Git LFS pointer, not the weights; fetch the real file with `git lfs pull`");
    tn_fail(c, TN_BAD_MODEL, "%s; check that it is the right file, or download it again",
            bytes.size ? "this is not an MXNet .params file" : "the file is empty");
}

static void read_arrays(tn_ctx *c, tn_mx_params *params) {
    tn_bytes rest = params->bytes;
    if (!tn_mx_is_params(rest)) refuse(c, rest);
    take(c, &rest, 2 * sizeof(uint64_t));
    TN_LIST(tn_mx_array *) arrays = {0};
    for (uint64_t count = (uint64_t)take_int(c, &rest, TN_U64); (uint64_t)arrays.len < count;) {
        tn_push_context(c, "array %d of %" PRIu64, arrays.len + 1, count);
        TN_PUSH(c, arrays, take_array(c, &rest));
        tn_pop_context(c);
    }
    int64_t names = take_int(c, &rest, TN_U64);
    if (names == 0 && arrays.len) tn_fail(c, TN_BAD_MODEL, "its arrays have no names; save them as a dict, not a list");
    if (names != arrays.len) fail_damaged(c, "it does not have a name for each array");
    TN_EACH (array, arrays) tn_map_put_string(c, &params->array_of, take_name(c, &rest), array);
}

/* ---- Finding the file */

static const char *without_suffix(tn_ctx *c, const char *name, const char *suffix) {
    size_t length = strlen(name), cut = strlen(suffix);
    return length >= cut && strcmp(name + length - cut, suffix) == 0 ? tn_format(c, "%.*s", (int)(length - cut), name)
                                                                     : name;
}

/* Whether a file is named STEM.params or STEM-EPOCH.params. */
static bool is_checkpoint(const char *name, const char *stem) {
    if (strncmp(name, stem, strlen(stem)) != 0) return false;
    name += strlen(stem);
    size_t digits = *name == '-' ? strspn(name + 1, "0123456789") : 0;
    return strcmp(digits ? name + 1 + digits : name, ".params") == 0;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void close_folder(void *folder) { closedir(folder); }

static tn_strings list_checkpoints(tn_ctx *c, const char *folder, const char *stem) {
    tn_strings names = {0};
    DIR *listing = opendir(folder);
    if (!listing) return names;
    tn_defer(c, close_folder, listing);
    for (const struct dirent *entry = readdir(listing); entry; entry = readdir(listing))
        if (is_checkpoint(entry->d_name, stem)) TN_PUSH(c, names, tn_format(c, "%s", entry->d_name));
    if (names.len) qsort(names.v, (size_t)names.len, sizeof *names.v, compare_names);
    return names;
}

/* The last epoch is not always the best, so Tenon does not choose among several. */
static tn_mx_params find_beside(tn_ctx *c, const char *path) {
    const char *folder = tn_path_folder(c, path), *stem = without_suffix(c, tn_path_name(path), ".json");
    stem = without_suffix(c, without_suffix(c, stem, "-symbol"), "_symbol");
    tn_strings found = list_checkpoints(c, folder, stem);
    if (found.len == 1) return (tn_mx_params){tn_path_join(c, folder, found.v[0])};
    if (found.len == 0)
        return (tn_mx_params){
            .problem = tn_format(
                c,
                "there is no file such as %s beside the symbol file; put the weights there, or name them with --params",
                tn_quoted(c, tn_format(c, "%s-0000.params", stem)))};
    return (tn_mx_params){
        .problem =
            tn_format(c, "there are %d checkpoints beside the symbol file, from %s to %s; choose one with --params",
                      found.len, tn_quoted(c, found.v[0]), tn_quoted(c, found.v[found.len - 1]))};
}

tn_mx_params tn_mx_load_params(tn_ctx *c, const tn_model_file *file) {
    tn_mx_params params = file->params_path ? (tn_mx_params){file->params_path} : find_beside(c, file->path);
    if (!params.path) return params;
    params.bytes = tn_map_weights(c, params.path);
    tn_push_context(c, "%s", tn_quoted(c, params.path));
    read_arrays(c, &params);
    tn_pop_context(c);
    return params;
}

/* ---- Sparse arrays */

static int64_t index_at(tn_ctx *c, const tn_mx_array *index, int64_t at, int64_t limit) {
    int64_t value =
        at < index->count && tn_is_integer(index->dtype) ? tn_get_value(index->dtype, index->data, at).i : -1;
    if (value < 0 || value >= limit) fail_damaged(c, "it is sparse, and has an index that is out of range");
    return value;
}

static void copy_run(tn_ctx *c, const tn_mx_array *array, uint8_t *dense, int64_t to, int64_t from, int64_t count) {
    int64_t size = tn_dtypes[array->dtype].bytes;
    if (from + count > array->count) fail_damaged(c, "it is sparse, and has fewer values than indices");
    memcpy(dense + to * size, (const uint8_t *)array->data + from * size, (size_t)(count * size));
}

static const void *expanded(tn_ctx *c, const tn_mx_array *array) {
    size_t count = tn_checked_count(c, array->dtype, array->shape);
    if (array->shape.len == 0) fail_damaged(c, "it is sparse, but has no axes");
    uint8_t *dense = tn_alloc(c, count * (size_t)tn_dtypes[array->dtype].bytes);
    int64_t rows = array->shape.v[0], width = rows ? (int64_t)count / rows : 0;
    const tn_mx_array *first = array->index[0];
    for (int64_t i = 0; array->storage == TN_MX_SPARSE_ROWS && i < first->count; i++)
        copy_run(c, array, dense, index_at(c, first, i, rows) * width, i * width, width);
    for (int64_t row = 0, i = 0; array->storage == TN_MX_COMPRESSED_ROWS && array->count && row < rows; row++)
        for (int64_t end = index_at(c, first, row + 1, array->count + 1); i < end; i++)
            copy_run(c, array, dense, row * width + index_at(c, array->index[1], i, width), i, 1);
    return dense;
}

tn_node *tn_mx_constant(tn_ctx *c, const tn_mx_array *array) {
    const void *data = array->storage == TN_MX_DENSE ? array->data : expanded(c, array);
    return tn_constant(c, array->dtype, tn_exprs_from_ints(c, array->shape), data);
}
