/* Runs a compiled model of fixed shapes on inputs that are all ones, and prints the start of each output.
 *
 *     cc run_model.c $(pkg-config --cflags --libs tenon-runtime) -o run_model
 *     ./run_model model.tenon */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <tenon/runtime.h>

static void check(tn_status status, const tn_error *err) {
    if (status == TN_OK) return;
    fprintf(stderr, "run_model: %s\n", err->message);
    exit(1);
}

static size_t count_items(int rank, const int64_t *shape) {
    size_t count = 1;
    for (int i = 0; i < rank; i++) count *= shape[i] < 0 ? 0 : (size_t)shape[i];
    return count;
}

/* The session borrows the data, so it is returned for the caller to free after the run. */
static float *set_ones(tn_session *session, int index, const tn_tensor_info *info) {
    size_t count = count_items(info->rank, info->shape);
    float *data = calloc(count + 1, sizeof *data);
    for (size_t i = 0; data && i < count; i++) data[i] = 1;
    DLTensor tensor = {.data = data,
                       .device = {kDLCPU, 0},
                       .ndim = info->rank,
                       .dtype = {kDLFloat, 32, 1},
                       .shape = (int64_t *)info->shape};
    tn_error err;
    check(tn_session_set_input(session, index, &tensor, &err), &err);
    return data;
}

static void print_output(const char *name, const DLTensor *tensor) {
    const char *type = tn_dtype_name(tensor->dtype);
    size_t count = count_items(tensor->ndim, tensor->shape);
    printf("%s: %zu of %s", name, count, type);
    if (strcmp(type, "float32") == 0)
        for (size_t i = 0; i < count && i < 8; i++) printf(" %g", ((const float *)tensor->data)[i]);
    printf("\n");
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: run_model MODEL.tenon\n");
        return 2;
    }
    tn_error err;
    tn_model *model;
    tn_session *session;
    check(tn_model_load(argv[1], &model, &err), &err);
    check(tn_session_create(model, 0, &session, &err), &err);

    int input_count = tn_model_input_count(model);
    float **inputs = calloc((size_t)input_count + 1, sizeof *inputs);
    if (!inputs) return 1;
    for (int i = 0; i < input_count; i++) inputs[i] = set_ones(session, i, tn_model_input(model, i));
    check(tn_session_run(session, &err), &err);
    for (int i = 0; i < tn_model_output_count(model); i++)
        print_output(tn_model_output(model, i)->name, tn_session_output(session, i));

    tn_session_free(session);
    tn_model_free(model);
    for (int i = 0; i < input_count; i++) free(inputs[i]);
    free(inputs);
    return 0;
}
