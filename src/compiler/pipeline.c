#include "compiler/pipeline.h"

#include <string.h>

#include "compiler/manifest.h"
#include "ir/print.h"
#include "ir/verify.h"
#include "kernels/cpu/backend.h"
#include "passes/fuse.h"
#include "passes/passes.h"
#include "support/file.h"

/* When a pass runs. */
enum { PLAIN = 1, OPTIMIZED = 2 /* but with plain loops, as in the interpreter */, TEMPLATES = 4 };

static const struct {
    const char *name;
    void (*run)(tn_ctx *c, tn_graph *graph);
    int modes;
} passes[] = {
    {"integers", tn_multiply_in_integers, OPTIMIZED | TEMPLATES},
    {"expand", tn_expand_nodes, PLAIN | OPTIMIZED | TEMPLATES},
    {"fold", tn_fold_constants, OPTIMIZED | TEMPLATES},
    {"common", tn_merge_common_nodes, OPTIMIZED | TEMPLATES},
    {"simplify", tn_simplify_graph, OPTIMIZED | TEMPLATES},
    {"functions", tn_recognize_functions, OPTIMIZED | TEMPLATES},
    {"attention", tn_recognize_attention, TEMPLATES},
    {"scales", tn_fold_scales, OPTIMIZED | TEMPLATES},
    {"pairs", tn_pair_products, TEMPLATES},
    {"layout", tn_choose_layouts, OPTIMIZED | TEMPLATES},
    {"fuse", tn_fuse, OPTIMIZED | TEMPLATES},
    {"separate", tn_fuse_nothing, PLAIN},
    {"chain", tn_chain_groups, TEMPLATES},
};

void tn_dump(tn_ctx *c, const tn_settings *settings, const char *name, const char *text) {
    if (!settings->dump_folder) return;
    tn_make_folders(c, settings->dump_folder);
    tn_write_file(c, tn_path_join(c, settings->dump_folder, name), text, strlen(text));
}

static void finish_pass(tn_ctx *c, tn_graph *graph, const tn_settings *settings, int number, const char *name) {
    tn_remove_dead_nodes(c, graph);
    tn_verify_graph(c, graph);
    if (settings->dump_folder) tn_dump(c, settings, tn_format(c, "%02d-%s.txt", number, name), tn_graph_text(c, graph));
}

tn_compiled tn_compile_graph(tn_ctx *c, tn_graph *graph, const tn_settings *settings) {
    int mode = !settings->optimize ? PLAIN : settings->target.cpu ? TEMPLATES : OPTIMIZED, number = 0;
    finish_pass(c, graph, settings, number++, "import");
    for (int i = 0; i < TN_COUNT(passes); i++) {
        if (!(passes[i].modes & mode)) continue;
        passes[i].run(c, graph);
        finish_pass(c, graph, settings, number++, passes[i].name);
    }

    tn_backend backend = mode == TEMPLATES ? tn_cpu_backend(&settings->target.machine) : tn_plain_backend;
    tn_compiled result = {tn_lower_graph(c, graph, &backend, settings->keep_layers)};
    result.memory = tn_plan_memory(c, result.program.host);
    if (settings->dump_folder)
        tn_dump(c, settings, tn_format(c, "%02d-loops.txt", number), tn_function_text(c, result.program.host));
    tn_verify_program(c, result.program.host);
    result.manifest = tn_make_manifest(c, &result.program, result.memory, &settings->target);
    return result;
}
