/* The command line: which commands and options there are, and what a call asks for. */
#ifndef TN_CLI_ARGUMENTS_OPTIONS_H
#define TN_CLI_ARGUMENTS_OPTIONS_H

#include "support/text.h"

/* The status of a mistake on the command line, for which the exit status is 2. */
#define CLI_WRONG_CALL ((tn_status)(TN_INTERNAL + 100))

enum {
    CLI_INSPECT = 1 << 0,
    CLI_COMPILE = 1 << 1,
    CLI_EXPORT = 1 << 2,
    CLI_RUN = 1 << 3,
    CLI_BENCH = 1 << 4,
    CLI_PROFILE = 1 << 5,
    CLI_VERIFY = 1 << 6,
    CLI_TUNE = 1 << 7,
    CLI_COMPARE = 1 << 8,
    CLI_GENERATE = 1 << 9,
    CLI_DEVICES = 1 << 10,
    CLI_OPS = 1 << 11,
    CLI_SERVE = 1 << 12,
    CLI_RELAY = 1 << 13,
    CLI_MODEL_COMMANDS = CLI_DEVICES - 1 /* Those that take a model. */
};

/* A value is (pixel * scale - mean) / std. The lists hold one number, or one each for red, green and blue. */
typedef struct {
    double v[3];
    int len;
} cli_channel_values;

typedef struct {
    double scale;
    cli_channel_values mean, std;
    bool bgr;
    const uint8_t *background; /* red, green and blue, under what is transparent; NULL to have it chosen */
} cli_pixel_format;

typedef struct {
    const char *name; /* NULL for the model's only input */
    tn_ints shape;
} cli_pinned_shape;

typedef TN_LIST(cli_pinned_shape) cli_pinned_shapes;

typedef struct {
    bool is_given;
    uint64_t value;
} cli_seed;

/* What was not given is NULL, 0 or empty, unless a comment gives a default. */
typedef struct {
    int command; /* such as CLI_RUN */
    bool json, help;
    const char *operand; /* the word that is not an option: for most commands, the model */

    /* The model and its inputs. Lists of names are as typed, since only the model can tell how to split them. */
    const char *params, *entry;
    tn_strings further_models, entries, metadata; /* Only `compile` takes these. */
    tn_strings inputs, constants, outputs, states, operators;
    const char *state_dtype;
    cli_pinned_shapes shapes, typical;
    cli_pixel_format pixels; /* By default, pixels are not changed. */
    int sample_rate;

    /* Compiling. */
    const char *target, *target_host, *optimize, *tuning, *symbol_prefix, *dump_code;
    bool no_cache, no_fallback;

    /* Converting to other numbers. */
    const char *dtype, *weights, *ranges, *max_error, *max_layer_error;
    tn_strings calibration, keep_float;
    bool no_bias_correction;

    /* Where it runs. */
    int threads, device; /* the device is -1 by default */
    cli_seed seed;
    const char *remote, *key, *secret_file;
    const char *board, *serial;
    bool flash;
    int timeout;

    /* Generating. A list that was given as empty has a pointer. */
    bool generator;
    const char *encoder;
    tn_ints ids, decoder_ids, stop, suppress;
    int context, chunk, draft, top_k, prompt_tokens, new_tokens;
    int max_tokens, depth;                         /* 128 and -1 by default */
    double temperature, top_p, repetition_penalty; /* The last two are 1 by default. */
    const char *generator_flag;                    /* one of the given flags that only a generator takes */

    /* Serving. It also uses key, secret_file and timeout. */
    const char *host, *relay;
    int port, sessions, idle_timeout, store_megabytes; /* The port is -1 by default. */

    /* Options that only one or two commands take. */
    const char *output, *labels, *draw, *boxes, *trace, *dump_tensors;
    int top, runs;
    double min_score, budget; /* 0.5 and 60 by default */
    tn_strings dtypes, samples;

    /* For error messages: one of the given flags that needs a model file, one that needs a picture, and one that needs
     * a sound. */
    const char *compiler_flag, *picture_flag, *sound_flag;
} cli_options;

typedef struct {
    const char *name;
    int id;
    /* What it prints to `out` goes to standard output, even if it then fails. */
    void (*run)(tn_ctx *c, const cli_options *options, tn_text *out);
    const char *summary, *details, *example;
    const char *optional_operand; /* what it may be given in place of a model, such as "FORMAT" */
} cli_command;

/* The words are those after the command's name. The title, such as "tenon run", is for messages. */
cli_options cli_parse_options(tn_ctx *c, const cli_command *command, const char *title, tn_strings words);
void cli_print_options(tn_ctx *c, tn_text *out, const cli_command *command);

#endif
