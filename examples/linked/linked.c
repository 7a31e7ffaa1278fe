/* A program with the model and the runtime linked in. It runs on whatever the model was compiled for.
 *
 *     tenon compile MODEL.onnx --target opencl -o model.a
 *     cc linked.c -I. model.a -l:libtenon_runtime.a -pthread -ldl -lm -o linked
 *
 * The model must have one float32 input of a fixed shape, which is given all ones. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <tenon/device.h>

#include "model.h"

static tn_error err;

static void check(tn_status status) {
    if (status == TN_OK) return;
    fprintf(stderr, "linked: %s\n", err.message);
    exit(1);
}

static size_t count_items(int rank, const int64_t *shape) {
    size_t count = 1;
    for (int i = 0; i < rank; i++) count *= shape[i] < 0 ? 0 : (size_t)shape[i];
    return count;
}

int main(void) {
    tn_model *model;
    tn_session *session;
    check(model_load(&model, &err));
    check(tn_session_create(model, 0, &session, &err));
    const tn_device_info *device = tn_device_describe(tn_session_device(session));
    printf("%s: %s\n", tn_model_device_api(model), device ? device->name : "this machine");

    /* These are host tensors. The session copies them to its device and back. */
    const tn_tensor_info *info = tn_model_input(model, 0);
    size_t count = count_items(info->rank, info->shape);
    float *ones = calloc(count + 1, sizeof *ones);
    for (size_t i = 0; ones && i < count; i++) ones[i] = 1;
    DLTensor input = {.data = ones,
                      .device = {kDLCPU, 0},
                      .ndim = info->rank,
                      .dtype = {kDLFloat, 32, 1},
                      .shape = (int64_t *)info->shape};
    check(tn_session_set_input(session, 0, &input, &err));
    check(tn_session_run(session, &err));

    const DLTensor *output = tn_session_output(session, 0);
    printf("%s:", tn_model_output(model, 0)->name);
    if (strcmp(tn_dtype_name(output->dtype), "float32") == 0)
        for (size_t i = 0; i < count_items(output->ndim, output->shape) && i < 8; i++)
            printf(" %g", ((const float *)output->data)[i]);
    printf("\n");

    tn_session_free(session);
    tn_model_free(model);
    free(ones);
    return 0;
}
