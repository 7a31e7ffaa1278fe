/* Compiles a model file to an artifact, for this machine or for a given target.
 *
 *     cc compile_model.c $(pkg-config --cflags --libs tenon) -o compile_model
 *     ./compile_model model.onnx model.tenon "llvm -mcpu=haswell" */
#include <inttypes.h>
#include <stdio.h>

#include <tenon/compiler.h>

int main(int argc, char **argv) {
    if (argc != 3 && argc != 4) {
        fprintf(stderr, "usage: compile_model MODEL OUT.tenon [TARGET]\n");
        return 2;
    }
    tn_error err;
    tn_compiler *compiler = NULL;
    const tn_build_report *report = NULL;
    tn_status status = tn_compiler_open(argv[1], &compiler, &err);
    if (status == TN_OK && argc == 4) status = tn_compiler_set_option(compiler, "target", argv[3], &err);
    if (status == TN_OK) status = tn_compiler_write(compiler, argv[2], &report, &err);

    if (status == TN_OK)
        printf("%d kernels and %" PRId64 " bytes of weights, for %s\n", report->kernels, report->weight_bytes,
               report->target);
    else fprintf(stderr, "compile_model: %s\n", err.message);
    tn_compiler_free(compiler);
    return status == TN_OK ? 0 : 1;
}
