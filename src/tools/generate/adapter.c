#include "tools/generate/adapter.h"

#include <float.h>
#include <inttypes.h>
#include <string.h>

#include "ir/loop/symbols.h"
#include "ir/print.h"
#include "ops/core/cast.h"
#include "ops/ops.h"
#include "passes/fills.h"
#include "passes/last_rows.h"
#include "support/printable.h"
#include "tools/generate/limit.h"

/* ---- Sizes */

static const tn_model_port *port_of(const tn_generator_adapter *a, tn_adapted_input input) {
    static const tn_model_port undeclared = {.batch_axis = -1, .length_axis = -1};
    const tn_model_port *port = tn_port_named(&a->ports, input.name);
    return port ? port : &undeclared;
}

static tn_expr *length_of(const tn_model_port *port, tn_adapted_input input) {
    if (port->kind == TN_PORT_IDS) return input.shape.len ? input.shape.v[input.shape.len - 1] : NULL;
    return port->length_axis < 0 ? NULL : input.shape.v[port->length_axis];
}

/* Returns one size for the open lengths of all the inputs of some kinds, or NULL if there are none. It is a constant if
 * the model or the caller has fixed one of them. */
static tn_expr *shared_length(tn_ctx *c, const tn_generator_adapter *a, tn_adapted_inputs inputs, tn_port_kind first,
                              tn_port_kind last, int64_t least) {
    tn_expr *open = NULL;
    TN_EACH (input, inputs) {
        const tn_model_port *port = port_of(a, input);
        tn_expr *length = port->kind >= first && port->kind <= last ? length_of(port, input) : NULL;
        if (length && tn_is_const(length)) return length;
        if (!open) open = length;
    }
    return open ? tn_symbol(c, open->name, least, TN_MAX_DIM) : NULL;
}

static tn_expr *number_input(tn_ctx *c, const char *name, int64_t least) {
    return tn_indices_of(c, tn_input(c, name, TN_I64, TN_EXPRS(c, tn_index(c, 1))), least, TN_MAX_DIM, name).v[0];
}

static void choose_sizes(tn_ctx *c, tn_generator_adapter *a, tn_adapted_inputs inputs) {
    tn_expr *zero = tn_index(c, 0), *one = tn_index(c, 1);
    a->source = shared_length(c, a, inputs, TN_PORT_SOURCE, TN_PORT_CROSS, 1);
    a->tokens = a->part == TN_CROSS ? one : shared_length(c, a, inputs, TN_PORT_IDS, TN_PORT_EMBEDDINGS, 1);
    a->past = a->part == TN_DECODER ? shared_length(c, a, inputs, TN_PORT_CACHE, TN_PORT_CACHE, 0) : zero;
    a->position = zero;
    /* The mask of an encoder of sound is as long as its first input. */
    if (!a->tokens && a->part == TN_ENCODER && inputs.len) a->tokens = length_of(port_of(a, inputs.v[0]), inputs.v[0]);
    if (!a->tokens) a->tokens = one;
    if (a->part != TN_DECODER) return;

    if (tn_is_const(a->tokens) && a->tokens != one)
        tn_fail(c, TN_UNSUPPORTED,
                "the decoder always takes %" PRId64 " tokens; export it with that size open or 1, and pin no shape on "
                "its ids",
                a->tokens->value.i);
    if (a->past && !a->counts_positions) a->position = a->past;
    else if (tn_port_of_kind(&a->ports, TN_PORT_CACHE)) a->position = number_input(c, TN_POSITION_INPUT, 0);
}

/* onnxruntime-genai leaves the size of a head open, and Optimum for some models the number of heads. */
static tn_expr *configured_size(tn_ctx *c, const tn_generator_adapter *a, tn_exprs shape, int axis) {
    int64_t size = axis == shape.len - 1 ? a->config->head_size : 0;
    if (axis < shape.len - 2 && strstr(shape.v[axis]->name, "head")) size = a->config->heads;
    return size ? tn_index(c, size) : shape.v[axis];
}

static tn_exprs shape_with_length(tn_ctx *c, const tn_generator_adapter *a, tn_adapted_input input, tn_expr *length) {
    const tn_model_port *port = port_of(a, input);
    tn_exprs shape = {0};
    TN_EACH (size, input.shape) {
        if (!tn_is_const(size) && size_at == port->batch_axis) size = tn_index(c, 1);
        else if (!tn_is_const(size) && size_at == port->length_axis) size = length ? length : size;
        else if (!tn_is_const(size) && port->kind != TN_PORT_OTHER) size = configured_size(c, a, input.shape, size_at);
        TN_PUSH(c, shape, size);
    }
    return shape;
}

/* The open sizes of a computed input are 1, but for those given for its last two axes. */
static tn_compute begin_computed(tn_ctx *c, tn_adapted_input input, tn_expr *rows, tn_expr *columns) {
    tn_exprs shape = {0};
    TN_EACH (size, input.shape) {
        int from_last = input.shape.len - 1 - size_at;
        tn_expr *open = from_last == 0 ? columns : from_last == 1 && size_at > 0 ? rows : NULL;
        TN_PUSH(c, shape, tn_is_const(size) ? size : open ? open : tn_index(c, 1));
    }
    return tn_begin_compute(c, shape);
}

/* ---- Inputs */

static tn_expr *index_from_last(tn_ctx *c, const tn_compute *d, int from_last) {
    return from_last < d->at.len ? d->at.v[d->at.len - 1 - from_last] : tn_index(c, 0);
}

static tn_node *filled(tn_ctx *c, tn_adapted_input input, tn_expr *length, tn_expr *value) {
    tn_compute d = begin_computed(c, input, NULL, length);
    d.value = tn_cast(c, input.dtype, value);
    return tn_compute_node(c, "fill", &d);
}

/* A mask with a row for each token is causal in a decoder, and is added to the scores if it holds floats. */
static tn_node *make_mask(tn_ctx *c, const tn_generator_adapter *a, tn_adapted_input input) {
    tn_expr *keys = tn_add(c, a->past ? a->past : a->position, a->tokens);
    tn_compute d = begin_computed(c, input, a->tokens, keys);
    tn_expr *key = index_from_last(c, &d, 0), *end = keys;
    if (d.at.len > 2 && a->part != TN_ENCODER)
        end = tn_plus(c, tn_add(c, tn_sub(c, keys, a->tokens), index_from_last(c, &d, 1)), 1);
    bool is_full = end == keys && d.at.len && (d.shape.v[d.at.len - 1] == keys || a->part == TN_ENCODER);
    tn_expr *is_seen = is_full ? tn_bool(c, true) : tn_lt(c, key, end);
    d.value = d.at.len > 2 && tn_is_float(input.dtype)
                  ? tn_select(c, is_seen, tn_number(c, input.dtype, 0),
                              tn_number(c, input.dtype, input.dtype == TN_F32 ? -FLT_MAX : -65504))
                  : tn_cast(c, input.dtype, is_seen);
    return tn_compute_node(c, "mask", &d);
}

static tn_node *make_positions(tn_ctx *c, const tn_generator_adapter *a, tn_adapted_input input) {
    tn_compute d = begin_computed(c, input, NULL, a->tokens);
    d.value = tn_cast(c, input.dtype, tn_add(c, a->position, index_from_last(c, &d, 0)));
    return tn_compute_node(c, "positions", &d);
}

static tn_node *make_ids(tn_ctx *c, const tn_generator_adapter *a, tn_adapted_input input) {
    const char *name = a->part == TN_CROSS ? "unused_ids" : TN_IDS_INPUT;
    tn_node *ids = tn_input(c, name, TN_I64, TN_EXPRS(c, tn_index(c, 1), a->tokens));
    return tn_cast_node(c, input.dtype, tn_reshape(c, ids, begin_computed(c, input, NULL, a->tokens).shape));
}

static tn_dtype kept_dtype(const tn_generator_adapter *a, tn_port_kind kind, tn_dtype dtype) {
    return kind == TN_PORT_CROSS && dtype == TN_F32 ? a->cross_dtype : dtype;
}

static tn_node *make_input(tn_ctx *c, const tn_generator_adapter *a, tn_adapted_input input) {
    tn_port_kind kind = port_of(a, input)->kind;
    tn_expr *total = tn_add(c, a->position, a->tokens), *length = NULL;
    switch (kind) {
    case TN_PORT_IDS: return make_ids(c, a, input);
    case TN_PORT_MASK: return make_mask(c, a, input);
    case TN_PORT_POSITIONS: return make_positions(c, a, input);
    case TN_PORT_PAST_LENGTH: return filled(c, input, NULL, a->position);
    case TN_PORT_LAST_POSITION: return filled(c, input, NULL, tn_plus(c, total, -1));
    case TN_PORT_TOTAL_LENGTH: return filled(c, input, NULL, total);
    case TN_PORT_ZEROS: return filled(c, input, input.shape.len > 1 ? a->tokens : NULL, tn_index(c, 0));
    case TN_PORT_CACHE_BRANCH: return filled(c, input, NULL, tn_bool(c, a->part == TN_DECODER));
    case TN_PORT_SOURCE_MASK: return filled(c, input, a->source, tn_index(c, 1));
    case TN_PORT_EMBEDDINGS: length = a->tokens; break;
    case TN_PORT_CACHE: length = a->past; break;
    case TN_PORT_SOURCE:
    case TN_PORT_CROSS: length = a->source; break;
    case TN_PORT_OTHER: break;
    }
    tn_exprs shape = shape_with_length(c, a, input, length);
    return tn_cast_node(c, input.dtype, tn_input(c, input.name, kept_dtype(a, kind, input.dtype), shape));
}

static void make_inputs(tn_ctx *c, tn_adapter *base, tn_adapted_inputs inputs) {
    tn_generator_adapter *a = (tn_generator_adapter *)base;
    choose_sizes(c, a, inputs);
    TN_EACH_POINTER (input, inputs) {
        tn_push_context(c, "input '%s'", input->name);
        input->value = make_input(c, a, *input);
        tn_pop_context(c);
    }
}

/* ---- Outputs */

static void check_cache(tn_ctx *c, tn_generator_adapter *a, const tn_graph *graph, tn_feedback pair) {
    const tn_node *input = graph->inputs.v[pair.input], *output = graph->outputs.v[pair.output];
    TN_EACH (size, input->shape) {
        if (tn_is_const(size)) continue;
        if (size != a->past)
            tn_fail(c, TN_UNSUPPORTED,
                    "the cache '%s' has the shape %s, and nothing tells the size of axis %d; put the model's "
                    "config.json or genai_config.json beside it, or export it with that size fixed",
                    input->name, tn_shape_text(c, input->shape), size_at);
        if (a->counts_positions || size_at >= tn_rank(output) || output->shape.v[size_at] == tn_add(c, size, a->tokens))
            continue;
        a->counts_positions = true;
        tn_fail(c, TN_UNSUPPORTED, "the cache '%s' does not grow by a row for each token", input->name);
    }
}

static void plan_for(tn_ctx *c, const tn_expr *size, int64_t typical) {
    tn_symbol_facts *facts = size && size->op == TN_VAR ? tn_facts_of(c, size) : NULL;
    if (!facts || facts->is_given) return;
    facts->is_given = true;
    facts->estimates[TN_TYPICAL_SIZES] = typical;
}

/* Some decoders give only the last token's logits. The result then has one row, whatever was asked for. */
static tn_node *as_logits(tn_ctx *c, const tn_generator_adapter *a, tn_node *logits) {
    int rank = tn_rank(logits), axis = rank - 2;
    tn_expr *vocabulary = rank ? logits->shape.v[rank - 1] : NULL, *rows = tn_index(c, 1);
    if (!vocabulary || !tn_is_const(vocabulary) || vocabulary->value.i < 1 || !tn_is_float(logits->dtype))
        tn_fail(c, TN_UNSUPPORTED,
                "the output '%s' is %s %s, but logits are floats whose last size is that of the vocabulary",
                a->ports.logits, tn_dtypes[logits->dtype].name, tn_shape_text(c, logits->shape));
    while (axis >= 0 && tn_is_int(logits->shape.v[axis], 1)) axis--;
    if (axis >= 0) {
        rows = number_input(c, TN_ROWS_INPUT, 1);
        plan_for(c, rows, 1);
        tn_require(c, tn_le(c, rows, a->tokens), "{0} rows of logits were asked for, of {1} tokens", rows, a->tokens);
        tn_same_dim(c, logits->shape.v[axis], a->tokens, "the decoder gives {0} rows of logits for {1} tokens");
        logits = tn_keep_last_rows(c, logits, axis, rows);
    }
    return tn_cast_node(c, TN_F32, tn_reshape(c, logits, TN_EXPRS(c, rows, vocabulary)));
}

static void finish_decoder(tn_ctx *c, tn_generator_adapter *a, tn_graph *graph) {
    enum { TYPICAL_PAST = 512, TYPICAL_SOURCE = 512 };
    TN_EACH (pair, graph->feedback) check_cache(c, a, graph, pair);
    a->context = tn_find_position_limit(c, graph, a->position, a->tokens);
    graph->outputs.v[0] = as_logits(c, a, graph->outputs.v[0]);
    if (graph->feedback.len) plan_for(c, a->tokens, 1);
    plan_for(c, a->past, TYPICAL_PAST);
    plan_for(c, a->source, TYPICAL_SOURCE);
}

static void finish(tn_ctx *c, tn_adapter *base, tn_graph *graph) {
    tn_generator_adapter *a = (tn_generator_adapter *)base;
    TN_EACH (pair, graph->feedback) {
        const char *name = graph->inputs.v[pair.input]->name;
        if (!tn_port_named(&a->ports, name))
            tn_fail(
                c, TN_UNSUPPORTED,
                "the model changes its buffer '%s', which a generator cannot rewind; give the model of transformers "
                "itself, or export it with its cache as inputs and outputs",
                tn_printable(c, name));
    }
    tn_propagate_fills(c, graph);
    if (a->part == TN_DECODER) finish_decoder(c, a, graph);
    TN_EACH (port, a->fed) {
        tn_node **output = &graph->outputs.v[port_at];
        tn_dtype dtype = kept_dtype(a, port.kind, (*output)->dtype);
        if (dtype != (*output)->dtype) *output = tn_explicit_cast(c, dtype, *output);
        graph->output_names.v[port_at] = tn_format(c, "%s", port.info->name);
    }
}

void tn_prepare_adapter(tn_ctx *c, tn_generator_adapter *a) {
    tn_text text = {0};
    tn_print(c, &text, "generator %d %d %d %" PRId64 " %" PRId64, a->part, a->cross_dtype, a->counts_positions,
             a->config->heads, a->config->head_size);
    TN_EACH (port, a->ports.inputs) tn_print(c, &text, " %d", port.kind);
    TN_EACH (port, a->fed) tn_print(c, &text, " %s", tn_quoted(c, port.info->name));
    a->base = (tn_adapter){make_inputs, finish, tn_chars(&text)};
}
