/* The schema's tables of options, for the operators whose results depend on theirs. */
#include <string.h>

#include "import/tflite/rule.h"

typedef struct {
    const char *name;
    tn_dtype dtype; /* of a number, or of a vector's items */
    int otherwise;
} field;

enum { MAX_FIELDS = 8 };

typedef struct {
    const char *operators; /* with spaces between */
    int tag;
    field fields[MAX_FIELDS];
} layout;

/* clang-format off */
#define BYTE(name) {name, TN_U8}
#define INT(name) {name, TN_I32}
#define FLOAT(name) {name, TN_F32}
#define DILATION(name) {name, TN_I32, 1}
/* clang-format on */
#define ACTIVATION BYTE("fused_activation_function")
#define STRIDES INT("stride_w"), INT("stride_h")
#define DILATIONS DILATION("dilation_w_factor"), DILATION("dilation_h_factor")
#define CLIPS FLOAT("cell_clip"), FLOAT("proj_clip")
/* How TFLite quantizes a hybrid operator's input, which Tenon keeps in float. */
#define ASYMMETRIC BYTE("asymmetric_quantize_inputs")
#define BIAS_TYPE BYTE("quantized_bias_type")

static const layout layouts[] = {
    {"CONV_2D", 1, {BYTE("padding"), STRIDES, ACTIVATION, DILATIONS, BIAS_TYPE}},
    {"DEPTHWISE_CONV_2D", 2, {BYTE("padding"), STRIDES, INT("depth_multiplier"), ACTIVATION, DILATIONS}},
    {"AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D",
     5,
     {BYTE("padding"), STRIDES, INT("filter_width"), INT("filter_height"), ACTIVATION}},
    {"SVDF", 6, {INT("rank"), ACTIVATION, ASYMMETRIC}},
    {"RNN", 7, {ACTIVATION, ASYMMETRIC}},
    {"FULLY_CONNECTED", 8, {ACTIVATION, BYTE("weights_format"), BYTE("keep_num_dims"), ASYMMETRIC, BIAS_TYPE}},
    {"SOFTMAX", 9, {FLOAT("beta")}},
    {"CONCATENATION", 10, {INT("axis"), ACTIVATION}},
    {"ADD", 11, {ACTIVATION, {"pot_scale_int16", TN_U8, true}}},
    {"L2_NORMALIZATION", 12, {ACTIVATION}},
    {"LOCAL_RESPONSE_NORMALIZATION", 13, {INT("radius"), FLOAT("bias"), FLOAT("alpha"), FLOAT("beta")}},
    {"LSTM", 14, {ACTIVATION, CLIPS, BYTE("kernel_type"), ASYMMETRIC}},
    {"RESIZE_BILINEAR", 15, {INT("new_height"), INT("new_width"), BYTE("align_corners"), BYTE("half_pixel_centers")}},
    {"RESHAPE", 17, {INT("new_shape")}},
    {"SPACE_TO_DEPTH", 19, {INT("block_size")}},
    {"MUL", 21, {ACTIVATION}},
    {"GATHER", 23, {INT("axis"), INT("batch_dims")}},
    {"MEAN REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM", 27, {BYTE("keep_dims")}},
    {"SUB", 28, {ACTIVATION, {"pot_scale_int16", TN_U8, true}}},
    {"DIV", 29, {ACTIVATION}},
    {"SQUEEZE", 30, {INT("squeeze_dims")}},
    {"UNIDIRECTIONAL_SEQUENCE_RNN", 31, {BYTE("time_major"), ACTIVATION, ASYMMETRIC}},
    {"STRIDED_SLICE",
     32,
     {INT("begin_mask"), INT("end_mask"), INT("ellipsis_mask"), INT("new_axis_mask"), INT("shrink_axis_mask"),
      BYTE("offset")}},
    {"SPLIT", 35, {INT("num_splits")}},
    {"TRANSPOSE_CONV", 49, {BYTE("padding"), STRIDES, ACTIVATION, BIAS_TYPE}},
    {"FAKE_QUANT", 58, {FLOAT("min"), FLOAT("max"), INT("num_bits"), BYTE("narrow_range")}},
    {"PACK", 59, {INT("values_count"), INT("axis")}},
    {"ONE_HOT", 61, {INT("axis")}},
    {"UNPACK", 64, {INT("num"), INT("axis")}},
    {"BIDIRECTIONAL_SEQUENCE_LSTM",
     69,
     {ACTIVATION, CLIPS, BYTE("merge_outputs"), {"time_major", TN_U8, true}, ASYMMETRIC}},
    {"BIDIRECTIONAL_SEQUENCE_RNN", 70, {BYTE("time_major"), ACTIVATION, BYTE("merge_outputs"), ASYMMETRIC}},
    {"UNIDIRECTIONAL_SEQUENCE_LSTM",
     71,
     {ACTIVATION, CLIPS, BYTE("time_major"), ASYMMETRIC, BYTE("diagonal_recurrent_tensors")}},
    {"RESIZE_NEAREST_NEIGHBOR", 74, {BYTE("align_corners"), BYTE("half_pixel_centers")}},
    {"LEAKY_RELU", 75, {FLOAT("alpha")}},
    {"MIRROR_PAD", 77, {BYTE("mode")}},
    {"SPLIT_V", 79, {INT("num_splits")}},
    {"REVERSE_SEQUENCE", 87, {INT("seq_dim"), INT("batch_dim")}},
    {"IF", 92, {INT("then_subgraph_index"), INT("else_subgraph_index")}},
    {"WHILE", 93, {INT("cond_subgraph_index"), INT("body_subgraph_index")}},
    {"DEPTH_TO_SPACE", 94, {INT("block_size")}},
    {"BATCH_MATMUL", 101, {BYTE("adj_x"), BYTE("adj_y"), ASYMMETRIC}},
    {"CUMSUM", 102, {BYTE("exclusive"), BYTE("reverse")}},
    {"CALL_ONCE", 103, {INT("init_subgraph_index")}},
    {"CONV_3D CONV_3D_TRANSPOSE",
     106,
     {BYTE("padding"), INT("stride_d"), STRIDES, ACTIVATION, DILATION("dilation_d_factor"), DILATIONS}},
    {"VAR_HANDLE", 111, {BYTE("container"), BYTE("shared_name")}},
    {"MULTINOMIAL RANDOM_STANDARD_NORMAL RANDOM_UNIFORM", 114, {{"seed", TN_I64}, {"seed2", TN_I64}}},
    {"BUCKETIZE", 115, {FLOAT("boundaries")}},
    {"GELU", 116, {BYTE("approximate")}},
    {"STABLEHLO_COMPOSITE",
     TN_TFLITE_SECOND_UNION + 21,
     {BYTE("name"), INT("decomposition_subgraph_index"), BYTE("composite_attributes"),
      BYTE("composite_attributes_format"), INT("version")}},
};

static const layout *layout_of(const tn_tflite_operator *source) {
    for (const layout *l = layouts; source->rule && l < layouts + TN_COUNT(layouts); l++)
        if (tn_word_position(l->operators, source->kind) >= 0) return l;
    return NULL;
}

static void check_options(tn_ctx *c, const tn_tflite_operator *source, const layout *l) {
    if (source->options_tag != l->tag)
        tn_fail(c, TN_BAD_MODEL, "its options are those of another kind of operator; export the model again");
    for (int i = 0; i < source->options.field_count; i++)
        if (tn_fb_has(source->options, i) && (i >= MAX_FIELDS || !l->fields[i].name))
            tn_fail(c, TN_UNSUPPORTED,
                    "it sets option %d, which is newer than those that Tenon knows; convert the model with an older "
                    "converter",
                    i + 1);
}

typedef struct {
    tn_fb_table values;
    const field *fields;
} option_table;

/* An option stays in the file until a rule reads it. Its attribute only has its table, and the number of its field. */
tn_attrs tn_tflite_options(tn_ctx *c, const tn_tflite_operator *source) {
    const layout *l = layout_of(source);
    tn_attrs options = {0};
    if (!l) return options;
    if (source->options_tag) check_options(c, source, l);
    option_table *table = tn_copy(c, &(option_table){source->options, l->fields}, sizeof *table);
    for (int i = 0; i < MAX_FIELDS && l->fields[i].name; i++)
        TN_PUSH(c, options, tn_copy(c, &(tn_attr){l->fields[i].name, .integer = i, .object = table}, sizeof(tn_attr)));
    return options;
}

static tn_attr convert(tn_ctx *c, const tn_attr *attr, tn_attr_kind kind) {
    const option_table *table = attr->object;
    int number = (int)attr->integer;
    field f = table->fields[number];
    tn_attr value = {attr->name, kind};
    switch (kind) {
    case TN_ATTR_FLOAT: value.real = tn_fb_float(c, table->values, number); break;
    case TN_ATTR_INTS: value.integers = tn_fb_ints(c, table->values, number, f.dtype); break;
    case TN_ATTR_STRING: value.bytes = tn_fb_array(c, table->values, number, TN_U8); break;
    case TN_ATTR_FLOATS:
        value.bytes = tn_fb_array(c, table->values, number, TN_F32);
        for (size_t i = 0; i < value.bytes.size / sizeof(float); i++)
            TN_PUSH(c, value.reals, tn_get_value(TN_F32, value.bytes.data, (int64_t)i).f);
        break;
    default: value.integer = tn_fb_int(c, table->values, number, f.dtype, f.otherwise);
    }
    return value;
}

/* A rule need not read every option: the table lists them all, and some only guide TFLite's own kernels. */
const tn_attr_style tn_tflite_attr_style = {"option", .convert = convert};

int64_t tn_tflite_int(tn_ctx *c, const tn_tflite_call *op, const char *name) {
    return tn_attr_required(c, op->attrs, name, TN_ATTR_INT)->integer;
}

int64_t tn_tflite_int_in(tn_ctx *c, const tn_tflite_call *op, const char *name, int64_t lo, int64_t hi) {
    return tn_attr_int_in(c, op->attrs, tn_attr_require(c, op->attrs, name), lo, lo, hi);
}

float tn_tflite_float(tn_ctx *c, const tn_tflite_call *op, const char *name) {
    return (float)tn_attr_required(c, op->attrs, name, TN_ATTR_FLOAT)->real;
}

tn_ints tn_tflite_bodies(tn_ctx *c, const tn_tflite_operator *source) {
    const layout *l = layout_of(source);
    tn_ints bodies = {0};
    for (int i = 0; l && source->options_tag == l->tag && i < MAX_FIELDS && l->fields[i].name; i++)
        if (strstr(l->fields[i].name, "subgraph")) TN_PUSH(c, bodies, tn_fb_int(c, source->options, i, TN_I32, 0));
    return bodies;
}
