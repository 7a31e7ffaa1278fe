#include "models.h"

#include <stdlib.h>
#include <string.h>

#include "codegen/standalone/standalone.h"
#include "compiler/finish.h"
#include "import/common/format.h"
#include "import/mxnet/rule.h"
#include "ops/core/loops.h"
#include "support/map.h"
#include "targets/micro/target.h"

/* Most inputs go to the interpreter, because it is quick and finds the most faults. */
static const char *const target_names[] = {"interp",
                                           "interp",
                                           "interp",
                                           "interp",
                                           "interp",
                                           "cpu -mtriple=x86_64-linux-gnu -mcpu=haswell",
                                           "cpu -mtriple=aarch64-linux-gnu",
                                           "cuda",
                                           "opencl -device=mali",
                                           "c -mcpu=cortex-m4"};
static tn_target targets[TN_COUNT(target_names)];

static void parse_targets(tn_ctx *c, void *unused) {
    (void)unused;
    for (int i = 0; i < TN_COUNT(targets); i++)
        targets[i] =
            (strncmp(target_names[i], "c ", 2) == 0 ? tn_parse_exported_target : tn_parse_target)(c, target_names[i]);
}

enum { OPEN_SIZE = 2 };

/* The importer keeps only the rank of the shape that an MXNet file saved, but the weights suit no other. */
static tn_ints saved_shape(tn_ctx *c, const tn_model_file *file, const char *name) {
    if (file->format != &tn_mxnet_format) return (tn_ints){0};
    const tn_mx_node *variable = tn_mx_find_tensor(c, file->parsed, name).node;
    return tn_attr_ints(c, tn_read_attrs(c, &tn_mx_attr_style, variable->attributes), "__shape__");
}

/* Whatever the file leaves open, as a user would with --shape. */
static tn_import_request pin_inputs(tn_ctx *c, const tn_model_file *file, const tn_model_report *report) {
    tn_import_request request = {0};
    for (int i = 0; i < report->input_count; i++) {
        const tn_tensor_info *input = report->inputs[i];
        tn_pin pin = {input->name, saved_shape(c, file, input->name)};
        for (int axis = pin.shape.len; axis < input->rank; axis++)
            TN_PUSH(c, pin.shape, input->shape[axis] < 0 ? OPEN_SIZE : input->shape[axis]);
        if (input->rank >= 0) TN_PUSH(c, request.pins, pin);
    }
    return request;
}

static double max_elements(tn_exprs shape) {
    double max = 1;
    TN_EACH (dim, shape) max *= (double)tn_imax(dim->hi, 1);
    return max;
}

/* A model may rightly run for as long as it likes, which must not be taken for a hang. */
static bool is_quick(tn_ctx *c, const tn_graph *graph) {
    enum { MAX_ELEMENTS = 1 << 12, MAX_STEPS = 1 << 16 };
    tn_nodes all = tn_all_nodes(c, graph);
    TN_EACH (n, all) {
        double elements = max_elements(n->shape);
        if (n->op == &tn_op_loop || n->op == &tn_op_loops || elements > MAX_ELEMENTS) return false;
        if (n->op->define && elements * max_elements(n->op->define(c, n).extents) > MAX_STEPS) return false;
    }
    return true;
}

static void interpret(tn_ctx *c, tn_compiled *compiled) {
    static const char out_of_bounds[] = "internal error: element";
    tn_session *session = fuzz_session(c, tn_interpreted_model(c, compiled, false));
    tn_error err;
    if (!session || !fuzz_set_inputs(c, session, OPEN_SIZE) || fuzz_run(session, &err)) return;
    if (strncmp(err.message, out_of_bounds, strlen(out_of_bounds)) == 0) fuzz_report(err.message);
    fuzz_passed(err.status, &err);
}

typedef struct {
    tn_graph *graph;
    tn_settings settings;
} job;

static void compile(tn_ctx *c, void *argument) {
    const job *j = argument;
    const tn_target *target = &j->settings.target;
    bool runs = !target->cpu && is_quick(c, j->graph);
    tn_compiled compiled = tn_compile_graph(c, j->graph, &j->settings);
    if (runs) interpret(c, &compiled);
    else if (target->kind == &tn_micro_kind)
        tn_print_standalone(c, compiled.program.host, &compiled.manifest, target->cpu);
    else if (target->cpu) tn_print_units(c, &compiled, &j->settings);
}

/* A model of few nodes, which was imported in little memory, has no reason to need much afterwards. */
static void compile_in_proportion(tn_ctx *c, job j) {
    static const char too_much[] = "compiling takes far more memory than importing did";
    enum { MAX_NODES = 1000 };
    if (tn_all_nodes(c, j.graph).len > MAX_NODES) return;
    c->cap = (tn_memory_cap){1 << 29, too_much};
    tn_error err;
    if (!fuzz_passed(tn_try(c, compile, &j, &err), &err) && strstr(err.message, too_much)) fuzz_report(err.message);
}

void fuzz_model(tn_ctx *c, tn_bytes model, const char *params_path) {
    fuzz_set_up(parse_targets);
    uint64_t choice = tn_hash_bytes(0, model.data, model.size) >> 8;
    tn_settings settings = {targets[choice / 16 % TN_COUNT(targets)], .optimize = choice % 4 != 0};
    /* In a folder that cannot be there, so that no file is found beside it. */
    tn_model_file *file = tn_parse_model(c, "/dev/null/folder/model", model, (tn_user_operators){0});
    file->params_path = params_path;
    tn_strings signatures = file->format->list_signatures ? file->format->list_signatures(c, file) : (tn_strings){0};
    int chosen = (int)(choice / 256 % (uint64_t)(signatures.len + 1));
    if (chosen < signatures.len) file->format->choose_signature(c, file, signatures.v[chosen]);
    tn_model_report report = tn_describe_model(c, file);
    tn_import_request request = choice / 4 % 4 ? pin_inputs(c, file, &report) : (tn_import_request){0};
    compile_in_proportion(c, (job){tn_import_model(c, file, &request), settings});
}
