/* Parses the file's tables into the structures of model.h. */
#include <inttypes.h>
#include <string.h>

#include "import/common/user_operators.h"
#include "import/tflite/rule.h"

/* The fields of the schema's tables. */
enum { MODEL_VERSION, MODEL_CODES, MODEL_GRAPHS, MODEL_BUFFERS = 4 };
enum { CODE_SMALL, CODE_CUSTOM, CODE_LARGE = 3 };
enum { GRAPH_TENSORS, GRAPH_INPUTS, GRAPH_OUTPUTS, GRAPH_OPERATORS };
enum { BUFFER_DATA, BUFFER_OFFSET, BUFFER_SIZE };
enum { TENSOR_SHAPE, TENSOR_TYPE, TENSOR_BUFFER, TENSOR_NAME, TENSOR_QUANTIZATION, TENSOR_IS_VARIABLE };
enum { TENSOR_SPARSITY = 6, TENSOR_SIGNATURE, TENSOR_EXTERNAL_BUFFER = 10 };
enum {
    QUANTIZATION_SCALES = 2,
    QUANTIZATION_ZERO_POINTS,
    QUANTIZATION_DETAILS_TAG,
    QUANTIZATION_DETAILS,
    QUANTIZATION_AXIS
};
enum { BLOCKS_SCALES, BLOCKS_ZERO_POINTS, BLOCKS_SIZE, BLOCKS_SHAPE };
enum { OPERATOR_CODE, OPERATOR_INPUTS, OPERATOR_OUTPUTS, OPERATOR_OPTIONS_TAG, OPERATOR_OPTIONS };
enum { OPERATOR_CUSTOM_OPTIONS = 5, OPERATOR_INTERMEDIATES = 8, OPERATOR_CUSTOM_OFFSET };
enum { OPERATOR_SECOND_OPTIONS_TAG = 11, OPERATOR_SECOND_OPTIONS };

enum { SCHEMA_VERSION = 3, CUSTOM_CODE = 32, BLOCKWISE_DETAILS = 2 };

typedef struct {
    tn_bytes bytes;
    tn_fb_tables buffers;
    TN_LIST(tn_tflite_operator) kinds; /* with only the kind and the rule */
    tn_tflite_model *model;
} parser;

int tn_tflite_checked_index(tn_ctx *c, int64_t index, int count, const char *noun) {
    if (index < 0 || index >= count)
        tn_fail(c, TN_BAD_MODEL,
                "the file is damaged: it refers to %s %" PRId64 ", but has only %d; download or export the model again",
                noun, index, count);
    return (int)index;
}

/* A file of over 2 GB keeps its data after the tables, which then have an offset and a size in place of a vector. */
static tn_bytes read_data(tn_ctx *c, const parser *p, tn_fb_table table, int vector_field, int offset_field) {
    uint64_t offset = (uint64_t)tn_fb_int(c, table, offset_field, TN_U64, 0);
    uint64_t size = (uint64_t)tn_fb_int(c, table, offset_field + 1, TN_U64, 0);
    if (offset <= 1) return tn_fb_array(c, table, vector_field, TN_U8);
    if (offset > p->bytes.size || size > p->bytes.size - offset)
        tn_fail(c, TN_BAD_MODEL, "the file is cut short: some weights lie past its end; download the model again");
    return (tn_bytes){p->bytes.data + offset, size};
}

static void read_quantization(tn_ctx *c, tn_tflite_tensor *tensor, tn_fb_table table) {
    tn_ints scales = tn_fb_ints(c, table, QUANTIZATION_SCALES, TN_U32);
    TN_EACH (bits, scales) TN_PUSH(c, tensor->scales, (float)tn_from_bits(TN_F32, (uint64_t)bits).f);
    if (scales.len == 1 && scales.v[0] == 0) tensor->scales.len = 0; /* how some converters say that there is none */
    tensor->zero_points = tn_fb_ints(c, table, QUANTIZATION_ZERO_POINTS, TN_I64);
    if (tensor->zero_points.len <= 1 || tensor->scales.len == 0)
        tensor->zero_points =
            tn_ints_filled(c, tensor->scales.len, tensor->zero_points.len ? tensor->zero_points.v[0] : 0);
    if (tensor->zero_points.len != tensor->scales.len)
        tensor->obstacle = "has more or fewer zero points than scales; convert the model again";
    tensor->axis = tn_fb_int(c, table, QUANTIZATION_AXIS, TN_I32, 0);
    int64_t details = tn_fb_int(c, table, QUANTIZATION_DETAILS_TAG, TN_U8, 0);
    if (details && details != BLOCKWISE_DETAILS)
        tensor->obstacle =
            "is quantized in a way that Tenon does not know; quantize the model per tensor, per channel or by blocks";
}

/* Blockwise quantization refers to other tensors, so all of the graph's must have been read first. */
static void read_blocks(tn_ctx *c, tn_tflite_tensor *tensor, tn_tflite_tensors all, tn_fb_table quantization) {
    if (tn_fb_int(c, quantization, QUANTIZATION_DETAILS_TAG, TN_U8, 0) != BLOCKWISE_DETAILS) return;
    tn_fb_table table = tn_fb_child(c, quantization, QUANTIZATION_DETAILS);
    tn_tflite_blocks blocks = {tn_fb_ints(c, table, BLOCKS_SHAPE, TN_I32)};
    if (!blocks.shape.len && tensor->shape.len) {
        blocks.shape = tn_ints_filled(c, tensor->shape.len, 1);
        blocks.shape.v[blocks.shape.len - 1] = tn_fb_int(c, table, BLOCKS_SIZE, TN_I32, 0);
    }
    blocks.scales = all.v[tn_tflite_checked_index(c, tn_fb_int(c, table, BLOCKS_SCALES, TN_I32, 0), all.len, "tensor")];
    /* The file has -1 if there are no zero points. A converter that leaves the field out names tensor 0 by accident. */
    int64_t zero_points = tn_fb_int(c, table, BLOCKS_ZERO_POINTS, TN_I32, 0);
    bool first_fits = all.v[0] != blocks.scales && all.v[0] != tensor && all.v[0]->data.size &&
                      tn_ints_equal(all.v[0]->shape, blocks.scales->shape);
    if (zero_points > 0 || (zero_points == 0 && first_fits))
        blocks.zero_points = all.v[tn_tflite_checked_index(c, zero_points, all.len, "tensor")];
    tensor->blocks = tn_copy(c, &blocks, sizeof blocks);
}

static tn_tflite_tensor read_tensor(tn_ctx *c, const parser *p, tn_fb_table table, int index) {
    tn_tflite_tensor tensor = {tn_fb_string(c, table, TENSOR_NAME), index};
    if (!*tensor.name) tensor.name = tn_format(c, "tensor_%d", index);
    tensor.type = (int)tn_fb_int(c, table, TENSOR_TYPE, TN_U8, 0);
    tensor.shape = tn_fb_ints(c, table, TENSOR_SHAPE, TN_I32);
    tensor.signature = tn_fb_ints(c, table, TENSOR_SIGNATURE, TN_I32);
    if (tensor.signature.len != tensor.shape.len) tensor.signature = tensor.shape;
    int64_t buffer = tn_fb_int(c, table, TENSOR_BUFFER, TN_U32, 0);
    if (buffer) {
        tn_fb_table holder = p->buffers.v[tn_tflite_checked_index(c, buffer, p->buffers.len, "buffer")];
        tensor.data = read_data(c, p, holder, BUFFER_DATA, BUFFER_OFFSET);
    }
    tensor.is_variable = tn_fb_int(c, table, TENSOR_IS_VARIABLE, TN_U8, false);
    tensor.sparsity = tn_fb_child(c, table, TENSOR_SPARSITY);
    read_quantization(c, &tensor, tn_fb_child(c, table, TENSOR_QUANTIZATION));
    if (tn_fb_int(c, table, TENSOR_EXTERNAL_BUFFER, TN_U32, 0))
        tensor.obstacle = "keeps its data in another file; convert the model with its weights inside";
    p->model->has_resources |= tensor.type == TN_TFLITE_RESOURCE;
    return tensor;
}

static tn_tflite_tensors read_references(tn_ctx *c, tn_tflite_tensors all, tn_fb_table table, int field,
                                         bool may_omit) {
    tn_ints indices = tn_fb_ints(c, table, field, TN_I32);
    tn_tflite_tensors tensors = {0};
    TN_EACH (index, indices)
        TN_PUSH(c, tensors,
                may_omit && index == -1 ? NULL : all.v[tn_tflite_checked_index(c, index, all.len, "tensor")]);
    return tensors;
}

static tn_tflite_operator read_kind(tn_ctx *c, const tn_rule_index *rules, tn_fb_table table) {
    int64_t code = tn_imax(tn_fb_int(c, table, CODE_SMALL, TN_I8, 0), tn_fb_int(c, table, CODE_LARGE, TN_I32, 0));
    const char *kind = code == CUSTOM_CODE ? tn_fb_string(c, table, CODE_CUSTOM) : tn_tflite_builtin_name(c, code);
    const tn_tflite_rule *rule = tn_find_user_rule(rules, kind) ?: tn_find_rule(rules, kind, 0);
    bool is_namesake = rule && code == CUSTOM_CODE && !(rule->traits & TN_TFLITE_CUSTOM);
    return is_namesake ? (tn_tflite_operator){tn_format(c, "custom %s", kind)}
                       : (tn_tflite_operator){kind, .rule = rule};
}

static const tn_tflite_operator *read_operator(tn_ctx *c, const parser *p, tn_tflite_tensors all, tn_fb_table table) {
    int64_t code = tn_fb_int(c, table, OPERATOR_CODE, TN_U32, 0);
    tn_tflite_operator op = p->kinds.v[tn_tflite_checked_index(c, code, p->kinds.len, "operator code")];
    op.inputs = read_references(c, all, table, OPERATOR_INPUTS, true);
    op.outputs = read_references(c, all, table, OPERATOR_OUTPUTS, false);
    op.intermediates = read_references(c, all, table, OPERATOR_INTERMEDIATES, true);
    op.name = op.outputs.len ? op.outputs.v[0]->name : op.inputs.len && op.inputs.v[0] ? op.inputs.v[0]->name : "";
    op.options_tag = (int)tn_fb_int(c, table, OPERATOR_OPTIONS_TAG, TN_U8, 0);
    if (op.options_tag) op.options = tn_fb_child(c, table, OPERATOR_OPTIONS);
    int second_tag = (int)tn_fb_int(c, table, OPERATOR_SECOND_OPTIONS_TAG, TN_U8, 0);
    if (second_tag && !op.options_tag) {
        op.options_tag = TN_TFLITE_SECOND_UNION + second_tag;
        op.options = tn_fb_child(c, table, OPERATOR_SECOND_OPTIONS);
    }
    op.custom_options = read_data(c, p, table, OPERATOR_CUSTOM_OPTIONS, OPERATOR_CUSTOM_OFFSET);
    return tn_copy(c, &op, sizeof op);
}

/* Names need not differ in a file. Of the tensors that share one, the first to come here keeps it. */
static void claim_names(tn_ctx *c, tn_map *named, tn_tflite_tensors claimants) {
    TN_EACH (claimant, claimants) {
        tn_tflite_tensor *tensor = (tn_tflite_tensor *)claimant, *owner;
        while ((owner = tn_map_get_string(named, tensor->name)) && owner != tensor)
            tensor->name = tn_format(c, "%s_%d", tensor->name, tensor->index);
        tn_map_put_string(c, named, tensor->name, tensor);
    }
}

static void name_tensors(tn_ctx *c, tn_tflite_model *model, const tn_tflite_graph *graph) {
    model->tensor_named = (tn_map){0};
    claim_names(c, &model->tensor_named, graph->inputs);
    claim_names(c, &model->tensor_named, graph->outputs);
    claim_names(c, &model->tensor_named, graph->tensors);
}

void tn_tflite_make_main(tn_ctx *c, tn_tflite_model *model, const tn_tflite_graph *graph) {
    model->main = graph;
    name_tensors(c, model, graph);
}

static tn_tflite_graph read_graph(tn_ctx *c, const parser *p, tn_fb_table table) {
    tn_fb_tables tensors = tn_fb_children(c, table, GRAPH_TENSORS);
    tn_tflite_tensor *all = TN_NEW(c, tn_tflite_tensor, tensors.len);
    tn_tflite_graph graph = {0};
    for (int i = 0; i < tensors.len; i++) {
        all[i] = read_tensor(c, p, tensors.v[i], i);
        TN_PUSH(c, graph.tensors, &all[i]);
    }
    TN_EACH (tensor, tensors)
        read_blocks(c, &all[tensor_at], graph.tensors, tn_fb_child(c, tensor, TENSOR_QUANTIZATION));
    graph.inputs = read_references(c, graph.tensors, table, GRAPH_INPUTS, false);
    graph.outputs = read_references(c, graph.tensors, table, GRAPH_OUTPUTS, false);
    if (p->model->graphs.len == 0) name_tensors(c, p->model, &graph);
    tn_fb_tables operators = tn_fb_children(c, table, GRAPH_OPERATORS);
    TN_EACH (op, operators) TN_PUSH(c, graph.operators, read_operator(c, p, graph.tensors, op));
    return graph;
}

tn_tflite_model *tn_tflite_parse(tn_ctx *c, tn_bytes bytes, const tn_rule_index *rules) {
    tn_fb_table root = tn_fb_root(c, bytes);
    int64_t version = tn_fb_int(c, root, MODEL_VERSION, TN_U32, 0);
    if (version != SCHEMA_VERSION)
        tn_fail(c, TN_UNSUPPORTED,
                "the file has version %" PRId64 " of TFLite's schema, and Tenon reads version %d; convert it again",
                version, SCHEMA_VERSION);
    parser p = {bytes, tn_fb_children(c, root, MODEL_BUFFERS), .model = TN_NEW(c, tn_tflite_model, 1)};
    tn_fb_tables codes = tn_fb_children(c, root, MODEL_CODES), graphs = tn_fb_children(c, root, MODEL_GRAPHS);
    TN_EACH (code, codes) TN_PUSH(c, p.kinds, read_kind(c, rules, code));
    TN_EACH (graph, graphs) TN_PUSH(c, p.model->graphs, read_graph(c, &p, graph));
    if (graphs.len == 0) tn_fail(c, TN_BAD_MODEL, "the file holds no graph; download or export the model again");
    p.model->main = &p.model->graphs.v[0];
    p.model->outputs = p.model->main->outputs;
    return p.model;
}
