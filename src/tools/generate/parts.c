#include "tools/generate/parts.h"

#include <string.h>

#include "compiler/tensor.h"
#include "support/file.h"
#include "support/printable.h"
#include "tools/generate/files.h"

typedef struct {
    tn_generator_plan *plan;
    tn_entry decoder, encoder; /* as the caller gave them. The encoder's file may be NULL */
    tn_given_ports given;
} planner;

static bool has_part(const planner *p, tn_generator_part part) { return p->plan->parts[part].entry.file; }

static bool has_port(const planner *p, tn_generator_part part, tn_port_kind kind) {
    return tn_port_of_kind(&p->plan->parts[part].adapter.ports, kind);
}

/* A further file is compiled with the decoder's options. */
static tn_entry entry_for(tn_ctx *c, const planner *p, const char *path) {
    tn_entry entry = {tn_open_model(c, path, p->decoder.job.operators), p->decoder.job};
    entry.job.path = path;
    entry.job.source = (tn_bytes){0};
    entry.job.request.pins = (tn_pins){0};
    return entry;
}

static void set_part(tn_ctx *c, planner *p, tn_generator_part part, tn_entry entry) {
    if (entry.file->format != &tn_onnx_format && entry.file->format != &tn_pytorch_format)
        tn_fail(c, TN_UNSUPPORTED,
                "a generator's models must be ONNX or PyTorch, and not %s; export to ONNX, as Optimum does",
                entry.file->format->name);
    tn_part_plan *plan = &p->plan->parts[part];
    *plan = (tn_part_plan){entry, tn_describe_model(c, entry.file), {.part = part, .config = &p->plan->config}};
    tn_given_ports given = part == TN_DECODER ? p->given : (tn_given_ports){p->given.constants};
    bool is_decoder = part == TN_DECODER || part == TN_CROSS;
    plan->adapter.ports = (is_decoder ? tn_find_decoder_ports : tn_find_encoder_ports)(c, &plan->declared, &given);
}

/* ---- What the caller gave */

static bool gives_logits(tn_ctx *c, tn_model_file *file) {
    tn_model_report declared = tn_describe_model(c, file);
    return tn_named_logits(c, &declared);
}

static void add_request(tn_ctx *c, planner *p, const tn_import_request *request) {
    tn_import_request *all = &p->plan->asked;
    if (request->outputs.len) tn_fail(c, TN_BAD_ARGUMENT, "a generator chooses its own outputs; leave out --outputs");
    TN_EACH (pin, request->typical) TN_PUSH(c, all->typical, pin);
    TN_EACH (pin, request->pins) {
        if (!pin.is_lent) TN_PUSH(c, all->pins, pin);
        if (pin.is_constant) TN_PUSH(c, p->given.constants, pin.name);
    }
    TN_EACH (pair, request->states) {
        TN_PUSH(c, p->given.state_inputs, pair.input);
        TN_PUSH(c, p->given.state_outputs, pair.output);
    }
    if (request->has_state_dtype) all->has_state_dtype = true, all->state_dtype = request->state_dtype;
}

static void read_compiler(tn_ctx *c, planner *p, const tn_compiler *compiler, const char *encoder) {
    if (compiler->others.len + (encoder != NULL) > 1)
        tn_fail(c, TN_BAD_ARGUMENT,
                "a generator takes a decoder, and at most one encoder; it finds any other files itself");
    tn_entry first = {compiler->file, compiler->job, compiler->copy};
    p->decoder = first;
    if (compiler->others.len) {
        tn_entry second = compiler->others.v[0];
        bool is_encoder_first = gives_logits(c, second.file);
        p->decoder = is_encoder_first ? second : first;
        p->encoder = is_encoder_first ? first : second;
        add_request(c, p, &p->encoder.job.request);
    }
    add_request(c, p, &p->decoder.job.request);
    if (encoder) p->encoder = entry_for(c, p, encoder);
}

/* ---- Finding the rest */

static void find_decoder(tn_ctx *c, planner *p) {
    tn_part_plan *decoder = &p->plan->parts[TN_DECODER];
    set_part(c, p, TN_DECODER, p->decoder);
    const char *with_past =
        has_port(p, TN_DECODER, TN_PORT_CACHE) ? NULL : tn_decoder_with_past(c, p->decoder.file->path);
    if (with_past) set_part(c, p, TN_DECODER, entry_for(c, p, with_past));
    TN_PUSH(c, decoder->outputs, decoder->adapter.ports.logits);
    if (!has_port(p, TN_DECODER, TN_PORT_CROSS)) return;
    const char *first_step = tn_decoder_without_past(c, decoder->entry.file->path);
    if (has_port(p, TN_DECODER, TN_PORT_CACHE_BRANCH)) set_part(c, p, TN_CROSS, decoder->entry);
    else if (first_step) set_part(c, p, TN_CROSS, entry_for(c, p, first_step));
}

static void find_encoder(tn_ctx *c, planner *p) {
    bool is_needed = has_port(p, TN_DECODER, TN_PORT_SOURCE) || has_port(p, TN_CROSS, TN_PORT_SOURCE) ||
                     (!has_part(p, TN_CROSS) && has_port(p, TN_DECODER, TN_PORT_CROSS));
    if (p->encoder.file && !is_needed)
        tn_fail(c, TN_BAD_ARGUMENT,
                "the decoder has no input that an encoder would give, such as 'encoder_hidden_states'; leave out "
                "--encoder");
    const char *path = is_needed ? tn_encoder_beside(c, p->decoder.file->path, &p->plan->config) : NULL;
    if (p->encoder.file || path) set_part(c, p, TN_ENCODER, p->encoder.file ? p->encoder : entry_for(c, p, path));
}

static void find_embedder(tn_ctx *c, planner *p) {
    if (!has_port(p, TN_DECODER, TN_PORT_EMBEDDINGS)) return;
    const char *path = tn_embedder_beside(c, p->decoder.file->path, &p->plan->config);
    if (path) set_part(c, p, TN_EMBEDDER, entry_for(c, p, path));
    if (!has_port(p, TN_EMBEDDER, TN_PORT_IDS))
        tn_fail(c, TN_UNSUPPORTED,
                "the decoder takes embeddings, and nothing computes them from token ids; put the model's "
                "embed_tokens.onnx beside it, or export it with its embeddings");
    const tn_model_port *other = tn_port_of_kind(&p->plan->parts[TN_EMBEDDER].adapter.ports, TN_PORT_OTHER);
    if (other)
        tn_fail(c, TN_UNSUPPORTED, "%s needs the input '%s' (%s) beside the token ids; give it a value with --const",
                tn_quoted(c, path), tn_printable(c, other->info->name), tn_info_text(c, other->info));
}

/* Has a part compute a later one's input, if it can. */
static bool provide(tn_ctx *c, planner *p, tn_generator_part part, tn_model_port port) {
    tn_part_plan *plan = &p->plan->parts[part];
    const char *output = has_part(p, part) ? tn_output_for(c, &plan->declared, &port) : NULL;
    if (output && !tn_has_word(plan->outputs, output)) {
        TN_PUSH(c, plan->outputs, output);
        TN_PUSH(c, plan->adapter.fed, port);
    }
    return output;
}

static void connect_port(tn_ctx *c, planner *p, tn_generator_part part, tn_model_port port) {
    const char *name = tn_printable(c, port.info->name);
    tn_generator_part from = port.kind == TN_PORT_SOURCE ? TN_ENCODER : TN_EMBEDDER;
    bool is_computed = port.kind == TN_PORT_SOURCE || port.kind == TN_PORT_EMBEDDINGS;
    if (is_computed && has_part(p, from) && !provide(c, p, from, port))
        tn_fail(c, TN_BAD_MODEL, "%s has no output that fits the decoder's input '%s' (%s)",
                tn_quoted(c, p->plan->parts[from].entry.file->path), name, tn_info_text(c, port.info));
    if (port.kind == TN_PORT_CROSS && part == TN_DECODER &&
        !provide(c, p, has_part(p, TN_CROSS) ? TN_CROSS : TN_ENCODER, port))
        tn_fail(c, TN_UNSUPPORTED,
                "cannot tell the ports of the model's cache: nothing computes the input '%s'; use the merged decoder, "
                "or put the decoder for the first step, or the encoder, beside this one",
                name);
}

tn_generator_plan *tn_plan_generator(tn_ctx *c, const tn_compiler *compiler, const char *encoder) {
    planner p = {TN_NEW(c, tn_generator_plan, 1)};
    read_compiler(c, &p, compiler, encoder);
    p.plan->config = tn_read_generator_config(c, tn_path_folder(c, p.decoder.file->path));
    tn_add_given_config(c, compiler->metadata, &p.plan->config);
    find_decoder(c, &p);
    find_encoder(c, &p);
    find_embedder(c, &p);
    TN_EACH (port, p.plan->parts[TN_DECODER].adapter.ports.inputs) connect_port(c, &p, TN_DECODER, port);
    TN_EACH (port, p.plan->parts[TN_CROSS].adapter.ports.inputs) connect_port(c, &p, TN_CROSS, port);
    return p.plan;
}
