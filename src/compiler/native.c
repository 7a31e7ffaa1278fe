#include "compiler/native.h"

#include "codegen/source.h"
#include "compiler/toolchain.h"
#include "runtime/platform.h"

static tn_strings flags_for(tn_ctx *c, const tn_cpu *cpu, bool is_hot) {
    tn_strings flags = {0};
    TN_PUSH(c, flags, is_hot ? "-O2" : "-O0");
    TN_PUSH(c, flags, "-fno-trapping-math");
    for (const char *const *flag = cpu->flags; *flag; flag++) TN_PUSH(c, flags, *flag);
    return flags;
}

tn_artifact tn_build_artifact(tn_ctx *c, const tn_compiled *compiled, const tn_settings *settings) {
    const tn_cpu *cpu = settings->target.cpu;
    tn_source_files files =
        tn_print_program(c, compiled->program.host, compiled->program.kernels, cpu, tn_platform_cores());
    tn_units units = {0};
    TN_EACH (file, files) {
        tn_dump(c, settings, file.name, file.text);
        TN_PUSH(c, units, (tn_unit){file.name, file.text, flags_for(c, cpu, file.has_kernels)});
    }
    tn_artifact artifact = {compiled->manifest, tn_build_library(c, cpu->arch, units),
                            .weight_bytes = compiled->memory.weight_bytes};
    TN_EACH (buffer, compiled->program.host->buffers) {
        if (buffer->kind != TN_BUFFER_WEIGHT) continue;
        size_t size = (size_t)buffer->count->value.i * (size_t)tn_dtypes[buffer->dtype].bytes;
        TN_PUSH(c, artifact.weights, (tn_weight){buffer->offset->value.i, {buffer->data, size}});
    }
    return artifact;
}
