/* NumPy's files: .npy holds one array, and .npz is a zip of them. */
#ifndef TN_CLI_FILES_NUMPY_H
#define TN_CLI_FILES_NUMPY_H

#include "cli/files/bytes.h"
#include "compiler/tensor.h"

static inline bool cli_is_npy(tn_bytes file) { return CLI_STARTS_WITH(file, "\x93NUMPY"); }
static inline bool cli_is_npz(tn_bytes file) {
    return CLI_STARTS_WITH(file, "PK\3\4") || CLI_STARTS_WITH(file, "PK\5\6");
}

/* The result is in row-major order and this machine's byte order, whatever the file's are. */
DLTensor cli_read_npy(tn_ctx *c, tn_bytes file);
/* What comes before the tensor's data in a .npy file. */
tn_bytes cli_npy_header(tn_ctx *c, const DLTensor *t);

tn_named_tensors cli_read_npz(tn_ctx *c, tn_bytes file);
/* Whether there is just one array, with the name that numpy.savez gives an unnamed one. */
static inline bool cli_is_nameless(tn_named_tensors arrays) {
    return arrays.len == 1 && strcmp(arrays.v[0].name, "arr_0") == 0;
}
/* Writes the whole file or nothing. NumPy has no bfloat16, so that is widened to float32. */
void cli_write_npz(tn_ctx *c, const char *path, tn_named_tensors arrays);

#endif
