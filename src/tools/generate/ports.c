#include "tools/generate/ports.h"

#include <ctype.h>
#include <string.h>

#include "compiler/tensor.h"
#include "support/map.h"
#include "support/printable.h"

/* ---- Names */

static const struct {
    tn_port_kind kind;
    const char *names;
} usual_names[] = {
    {TN_PORT_IDS, "input_ids decoder_input_ids encoder_input_ids token_ids tokens"},
    {TN_PORT_EMBEDDINGS, "inputs_embeds per_layer_inputs"},
    {TN_PORT_MASK, "attention_mask decoder_attention_mask attn_mask causal_mask mask"},
    {TN_PORT_POSITIONS, "position_ids cache_position cache_positions positions input_pos"},
    {TN_PORT_PAST_LENGTH, "past_sequence_length past_length start_pos"},
    {TN_PORT_LAST_POSITION, "seqlens_k"},
    {TN_PORT_TOTAL_LENGTH, "total_sequence_length total_seq_len"},
    {TN_PORT_ZEROS, "token_type_ids num_logits_to_keep logits_to_keep"}, /* to keep 0 logits is to keep them all */
    {TN_PORT_CACHE_BRANCH, "use_cache_branch"},
    {TN_PORT_SOURCE, "encoder_hidden_states encoder_outputs"},
    {TN_PORT_SOURCE_MASK, "encoder_attention_mask"},
};

static bool is_listed(const char *list, const char *word) {
    for (const char *at = list; *at; at += *at == ' ') {
        size_t length = strcspn(at, " ");
        if (length == strlen(word) && strncmp(at, word, length) == 0) return true;
        at += length;
    }
    return false;
}

static tn_port_kind kind_by_name(const char *name) {
    for (int i = 0; i < TN_COUNT(usual_names); i++)
        if (is_listed(usual_names[i].names, name)) return usual_names[i].kind;
    return TN_PORT_OTHER;
}

/* Splits a name into its runs of letters and of digits, in lower case. */
static tn_strings words_of(tn_ctx *c, const char *name) {
    tn_text spaced = {0};
    for (const uint8_t *at = (const uint8_t *)name; *at; at++) {
        tn_print(c, &spaced, "%c", isalnum(*at) ? tolower(*at) : ' ');
        if (!isdigit(at[0]) != !isdigit(at[1])) tn_print(c, &spaced, " ");
    }
    return tn_words(c, tn_chars(&spaced), " ");
}

/* What is left of a name without the words that say which way the tensor goes. So past_key_values.3.key and
 * present.3.key both give "3 key". */
static const char *stem_of(tn_ctx *c, const char *name) {
    const char *directions = "past present prev previous old new next updated in out input output cache";
    tn_strings words = words_of(c, name), kept = {0};
    for (int i = 0; i < words.len; i++) {
        if (i + 1 < words.len && strcmp(words.v[i], "key") == 0 && strcmp(words.v[i + 1], "values") == 0) i++;
        else if (!is_listed(directions, words.v[i])) TN_PUSH(c, kept, words.v[i]);
    }
    return tn_join(c, kept, " ");
}

static bool is_cross(tn_ctx *c, const tn_tensor_info *info) {
    tn_strings words = words_of(c, info->name);
    return info->rank >= 3 && (tn_has_word(words, "encoder") || tn_has_word(words, "cross"));
}

/* ---- Axes */

static bool mentions(const tn_tensor_info *info, int axis, const char *part) {
    return strcasestr(tn_dim_name(info, axis), part) != NULL;
}

/* `first` is the input whose first axis is known to be the batch. An axis such as BLOOM's "batch_size x num_heads" is
 * not the batch. */
static int batch_axis_of(const tn_tensor_info *info, const tn_tensor_info *first) {
    bool is_batched = first->rank > 1 && first->shape[0] < 0;
    const char *name = is_batched && strcmp(tn_dim_name(first, 0), "?") != 0 ? tn_dim_name(first, 0) : "batch";
    for (int axis = 0; axis < info->rank; axis++) {
        if (info->shape[axis] >= 0 || mentions(info, axis, "head")) continue;
        if (strcmp(tn_dim_name(info, axis), name) == 0 || mentions(info, axis, "batch")) return axis;
    }
    return is_batched && info->rank > 1 && info->shape[0] < 0 && !mentions(info, 0, "head") ? 0 : -1;
}

static int length_axis_of(const tn_tensor_info *info, int batch_axis) {
    int first_open = -1;
    for (int axis = 0; axis < info->rank; axis++) {
        if (info->shape[axis] >= 0 || axis == batch_axis) continue;
        if (mentions(info, axis, "seq") || mentions(info, axis, "len")) return axis;
        if (first_open < 0 && !mentions(info, axis, "head")) first_open = axis;
    }
    return first_open;
}

static void find_axes(tn_model_ports *ports, const tn_tensor_info *first) {
    TN_EACH_POINTER (port, ports->inputs) {
        port->batch_axis = batch_axis_of(port->info, first);
        port->length_axis = length_axis_of(port->info, port->batch_axis);
    }
}

/* ---- Inputs */

const tn_model_port *tn_port_named(const tn_model_ports *ports, const char *name) {
    TN_EACH (port, ports->inputs)
        if (strcmp(port.info->name, name) == 0) return &ports->inputs.v[port_at];
    return NULL;
}

const tn_model_port *tn_port_of_kind(const tn_model_ports *ports, tn_port_kind kind) {
    TN_EACH (port, ports->inputs)
        if (port.kind == kind) return &ports->inputs.v[port_at];
    return NULL;
}

static tn_model_ports name_inputs(tn_ctx *c, const tn_model_report *declared, const tn_given_ports *given) {
    tn_model_ports ports = {0};
    for (int i = 0; i < declared->input_count; i++) {
        tn_model_port port = {declared->inputs[i], kind_by_name(declared->inputs[i]->name)};
        if (port.kind == TN_PORT_IDS && tn_port_of_kind(&ports, TN_PORT_IDS)) port.kind = TN_PORT_OTHER;
        if (!tn_has_word(given->constants, port.info->name)) TN_PUSH(c, ports.inputs, port);
    }
    return ports;
}

/* Ids by another name are the only integers that have no other use. */
static void find_unnamed_ids(tn_model_ports *ports) {
    if (tn_port_of_kind(ports, TN_PORT_IDS)) return;
    tn_model_port *found = NULL;
    TN_EACH_POINTER (port, ports->inputs) {
        const tn_tensor_info *info = port->info;
        if (port->kind != TN_PORT_OTHER || info->dtype.code != kDLInt || info->rank < 1 || info->rank > 2) continue;
        if (found) return;
        found = port;
    }
    if (found) found->kind = TN_PORT_IDS;
}

tn_model_ports tn_find_encoder_ports(tn_ctx *c, const tn_model_report *declared, const tn_given_ports *given) {
    tn_model_ports ports = name_inputs(c, declared, given);
    TN_EACH_POINTER (port, ports.inputs) {
        if (port->kind == TN_PORT_SOURCE_MASK) port->kind = TN_PORT_MASK;
        if (port->kind >= TN_PORT_CACHE_BRANCH || port->kind == TN_PORT_EMBEDDINGS) port->kind = TN_PORT_OTHER;
    }
    if (ports.inputs.len) find_axes(&ports, ports.inputs.v[0].info);
    return ports;
}

/* ---- Outputs */

static const tn_tensor_info *output_named(const tn_model_report *declared, const char *name) {
    for (int i = 0; i < declared->output_count; i++)
        if (strcmp(declared->outputs[i]->name, name) == 0) return declared->outputs[i];
    return NULL;
}

static bool can_feed(const tn_tensor_info *output, const tn_tensor_info *input) {
    if (output->dtype.bits && !tn_dl_same_type(output->dtype, input->dtype)) return false;
    if (output->rank < 0 || input->rank < 0) return true;
    for (int axis = 0; axis < input->rank && axis < output->rank; axis++)
        if (input->shape[axis] >= 0 && output->shape[axis] >= 0 && input->shape[axis] != output->shape[axis])
            return false;
    return output->rank == input->rank;
}

const char *tn_output_for(tn_ctx *c, const tn_model_report *declared, const tn_model_port *port) {
    if (output_named(declared, port->info->name)) return port->info->name;
    const char *stem = stem_of(c, port->info->name);
    for (int i = 0; i < declared->output_count; i++) {
        const tn_tensor_info *output = declared->outputs[i];
        if (port->kind != TN_PORT_CROSS ? can_feed(output, port->info) : strcmp(stem_of(c, output->name), stem) == 0)
            return output->name;
    }
    return NULL;
}

typedef struct {
    const tn_model_report *declared;
    tn_model_ports *ports;
    tn_map is_taken; /* by the output's name */
} pairing;

static void pair(tn_ctx *c, pairing *p, tn_model_port *port, const tn_tensor_info *output) {
    if (!can_feed(output, port->info))
        tn_fail(c, TN_BAD_MODEL,
                "the output '%s' (%s) cannot be the cache for the input '%s' (%s); name the right pairs with --state "
                "OUTPUT=INPUT, or export the model again",
                tn_printable(c, output->name), tn_info_text(c, output), tn_printable(c, port->info->name),
                tn_info_text(c, port->info));
    port->kind = TN_PORT_CACHE;
    port->output = output->name;
    tn_map_put_string(c, &p->is_taken, output->name, output);
}

static void pair_as_given(tn_ctx *c, pairing *p, const tn_given_ports *given) {
    TN_EACH (name, given->state_inputs) {
        tn_model_port *port = (tn_model_port *)tn_port_named(p->ports, name);
        const tn_tensor_info *output = output_named(p->declared, given->state_outputs.v[name_at]);
        if (!port || !output)
            tn_fail(c, TN_BAD_ARGUMENT, "--state names the %s '%s', which the model does not have",
                    port ? "output" : "input", tn_printable(c, port ? given->state_outputs.v[name_at] : name));
        /* Cross-attention's keys and values never change, so they need not be state. */
        if (!is_cross(c, port->info)) pair(c, p, port, output);
    }
}

static void pair_by_name(tn_ctx *c, pairing *p) {
    static const tn_tensor_info several;
    tn_map by_stem = {0};
    for (int i = 0; i < p->declared->output_count; i++) {
        const tn_tensor_info *output = p->declared->outputs[i];
        const char *stem = stem_of(c, output->name);
        if (!tn_map_get_string(&p->is_taken, output->name))
            tn_map_put_string(c, &by_stem, stem, tn_map_get_string(&by_stem, stem) ? &several : output);
    }
    TN_EACH_POINTER (port, p->ports->inputs) {
        if (port->kind != TN_PORT_OTHER) continue;
        const tn_tensor_info *output = tn_map_get_string(&by_stem, stem_of(c, port->info->name));
        if (is_cross(c, port->info)) port->kind = TN_PORT_CROSS;
        else if (output && output != &several && !tn_map_get_string(&p->is_taken, output->name))
            pair(c, p, port, output);
    }
}

/* Whatever their names, a cache in one tensor is the only input and the only output that are left. */
static void pair_the_last(tn_ctx *c, pairing *p) {
    int inputs = 0, outputs = 0;
    tn_model_port *port = NULL;
    const tn_tensor_info *output = NULL;
    TN_EACH_POINTER (each, p->ports->inputs)
        if (each->kind == TN_PORT_OTHER) port = each, inputs++;
    for (int i = 0; i < p->declared->output_count; i++)
        if (!tn_map_get_string(&p->is_taken, p->declared->outputs[i]->name))
            output = p->declared->outputs[i], outputs++;
    if (inputs == 1 && outputs == 1 && output->rank > 0 && can_feed(output, port->info)) pair(c, p, port, output);
}

static void refuse_unknown_inputs(tn_ctx *c, const tn_model_ports *ports) {
    enum { MAX_LISTED = 4 };
    tn_strings unknown = {0};
    TN_EACH (port, ports->inputs)
        if (port.kind == TN_PORT_OTHER && unknown.len <= MAX_LISTED)
            TN_PUSH(c, unknown,
                    unknown.len == MAX_LISTED
                        ? "..."
                        : tn_format(c, "'%s' (%s)", tn_printable(c, port.info->name), tn_info_text(c, port.info)));
    if (unknown.len)
        tn_fail(c, TN_UNSUPPORTED,
                "cannot tell the ports of the model's cache: no output is named to match the input%s %s; pair each "
                "part of the cache with --state OUTPUT=INPUT, and give any other input a value with --const",
                unknown.len > 1 ? "s" : "", tn_join(c, unknown, ", "));
}

const char *tn_named_logits(tn_ctx *c, const tn_model_report *declared) {
    if (output_named(declared, "logits")) return "logits";
    for (int i = 0; i < declared->output_count; i++)
        if (tn_has_word(words_of(c, declared->outputs[i]->name), "logits")) return declared->outputs[i]->name;
    return NULL;
}

/* In a model with a cache, logits by another name are the first output that is not part of it. */
static const char *unnamed_logits(const pairing *p, const tn_given_ports *given) {
    for (int i = 0; i < p->declared->output_count; i++) {
        const tn_tensor_info *output = p->declared->outputs[i];
        if (!tn_has_word(given->state_outputs, output->name) && output->rank <= 3 && !strstr(output->name, "hidden") &&
            !tn_map_get_string(&p->is_taken, output->name))
            return output->name;
    }
    return NULL;
}

tn_model_ports tn_find_decoder_ports(tn_ctx *c, const tn_model_report *declared, const tn_given_ports *given) {
    tn_model_ports ports = name_inputs(c, declared, given);
    pairing p = {declared, &ports};
    pair_as_given(c, &p, given);
    const tn_model_port *embeddings = tn_port_of_kind(&ports, TN_PORT_EMBEDDINGS);
    if (!embeddings) find_unnamed_ids(&ports);
    const tn_model_port *ids = tn_port_of_kind(&ports, TN_PORT_IDS) ?: embeddings;
    if (!ids)
        tn_fail(c, TN_UNSUPPORTED,
                "this is not a decoder that Tenon can generate with: it has no input of token ids, such as "
                "'input_ids', and the ports of its cache cannot be told");
    pair_by_name(c, &p);
    const char *logits = tn_named_logits(c, declared);
    ports.logits = logits ? logits : unnamed_logits(&p, given);
    if (ports.logits) tn_map_put_string(c, &p.is_taken, ports.logits, ports.logits);
    pair_the_last(c, &p);
    refuse_unknown_inputs(c, &ports);
    if (!ports.logits || (!logits && !tn_port_of_kind(&ports, TN_PORT_CACHE)))
        tn_fail(c, TN_UNSUPPORTED,
                "this is not a decoder that Tenon can generate with: it has no output such as 'logits'%s; export it "
                "for text generation, with its cache",
                tn_port_of_kind(&ports, TN_PORT_CACHE) ? "" : ", and no ports for a cache");
    find_axes(&ports, ids->info);
    return ports;
}
