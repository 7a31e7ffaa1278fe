/* Runs an artifact of fixed shapes with the runtime alone, so that it can be cross-compiled and emulated. It reads each
 * input's bytes in turn from standard input, and writes each output's to standard output. */
#include <stdio.h>
#include <stdlib.h>

#include <tenon/runtime.h>

static size_t bytes_of(const DLTensor *t) {
    size_t size = (t->dtype.bits + 7U) / 8;
    for (int i = 0; i < t->ndim; i++) size *= (size_t)t->shape[i];
    return size;
}

static void require(int condition, const char *message) {
    if (condition) return;
    fprintf(stderr, "%s\n", message);
    exit(1);
}

int main(int argc, char **argv) {
    static _Alignas(64) char inputs[1 << 22];
    tn_error err;
    tn_model *model;
    tn_session *session;
    require(argc == 2, "usage: run_raw ARTIFACT < INPUTS > OUTPUTS");
    require(!tn_model_load(argv[1], &model, &err) && !tn_session_create(model, 2, &session, &err), err.message);
    size_t used = 0;
    for (int i = 0; i < tn_model_input_count(model); i++) {
        const tn_tensor_info *info = tn_model_input(model, i);
        DLTensor t = {inputs + used, {kDLCPU, 0}, info->rank, info->dtype, (int64_t *)info->shape};
        used += (bytes_of(&t) + 63) / 64 * 64;
        require(used <= sizeof inputs && fread(t.data, 1, bytes_of(&t), stdin) == bytes_of(&t), "cannot read an input");
        require(!tn_session_set_input(session, i, &t, &err), err.message);
    }
    require(!tn_session_run(session, &err), err.message);
    for (int i = 0; i < tn_model_output_count(model); i++) {
        const DLTensor *t = tn_session_output(session, i);
        require(fwrite(t->data, 1, bytes_of(t), stdout) == bytes_of(t), "cannot write an output");
    }
    tn_session_free(session);
    tn_model_free(model);
    return 0;
}
