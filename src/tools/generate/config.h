/* What a language model's JSON files say: transformers' config.json and generation_config.json, and
 * onnxruntime-genai's genai_config.json. */
#ifndef TN_TOOLS_GENERATE_CONFIG_H
#define TN_TOOLS_GENERATE_CONFIG_H

#include "support/text.h"

/* What no file gives is 0, NULL or empty. */
typedef struct {
    int64_t context;
    tn_ints start, stop; /* `start` has at most one id */
    tn_ints suppress, suppress_first;
    tn_ints forced; /* pairs of a position and the id that must be there, for a decoder that is given no prompt */
    int64_t heads, head_size;
    const char *decoder_file, *encoder_file, *embedder_file;
    bool mixes_tokens; /* The tokens of one run change each other a little. Only a saved generator says so. */
} tn_generator_config;

/* Reads whichever of the files are in the folder or, if that is transformers.js's "onnx", in its parent. */
tn_generator_config tn_read_generator_config(tn_ctx *c, const char *folder);
/* Reads the same files from a compiler's metadata, whose keys are their names, for a model that has no folder. */
void tn_add_given_config(tn_ctx *c, tn_strings metadata, tn_generator_config *config);

/* These convert the fields that matter after compiling to JSON, and back. */
const char *tn_generator_config_text(tn_ctx *c, const tn_generator_config *config);
tn_generator_config tn_parse_generator_config(tn_ctx *c, const char *text);

#endif
