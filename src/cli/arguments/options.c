#include "cli/arguments/options.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/arguments/lists.h"
#include "cli/terminal.h"
#include "remote/protocol.h"

typedef struct option option;
struct option {
    const char *flag, *alias;
    const char *value; /* how the help shows it; NULL for a switch */
    int commands, needs;
    void (*store)(tn_ctx *c, const option *o, const char *text, void *field);
    size_t field;
    const char *help;
    int min, max; /* The range of a count. If max is 0, it is 1 to 10,000,000. */
};

/* What else a call must have for an option to make sense. */
enum { NOTHING, A_COMPILER, A_PICTURE, A_SOUND, A_DRAWING, A_SERVER, A_BOARD, A_GENERATOR, SAMPLES, NEED_COUNT };

static _Noreturn void fail_value(tn_ctx *c, const option *o, const char *text, const char *expected) {
    tn_fail(c, CLI_WRONG_CALL, "%s takes %s, not '%s'", o->flag, expected, tn_printable(c, text));
}

static void store_switch(tn_ctx *c, const option *o, const char *text, void *field) {
    if (text) fail_value(c, o, text, "no value");
    *(bool *)field = true;
}

static void store_text(tn_ctx *c, const option *o, const char *text, void *field) {
    if (!*text) fail_value(c, o, text, o->value);
    *(const char **)field = text;
}

static void store_item(tn_ctx *c, const option *o, const char *text, void *field) {
    store_text(c, o, text, &text);
    TN_PUSH(c, *(tn_strings *)field, text);
}

static void store_items(tn_ctx *c, const option *o, const char *text, void *field) {
    tn_strings items = tn_words(c, cli_list_contents(c, text), ",");
    if (!items.len) fail_value(c, o, text, o->value);
    TN_EACH (item, items) store_item(c, o, cli_unquoted(c, item), field);
}

/* The list is kept as it was typed, since only the model can tell how to split it. */
static void store_names(tn_ctx *c, const option *o, const char *text, void *field) { store_item(c, o, text, field); }

static void store_level(tn_ctx *c, const option *o, const char *text, void *field) {
    if (strcmp(text, "0") != 0 && strcmp(text, "1") != 0) fail_value(c, o, text, "0 or 1");
    store_text(c, o, text, field);
}

/* Parses a number of plain digits, and moves `at` past it. Returns -1 if there is none. */
static int64_t parse_natural(const char **at) {
    if (!isdigit((uint8_t) * *at)) return -1;
    char *end;
    errno = 0;
    int64_t value = strtoll(*at, &end, 10);
    *at = end;
    return errno ? -1 : value;
}

static void store_count(tn_ctx *c, const option *o, const char *text, void *field) {
    int min = o->max ? o->min : 1, max = o->max ? o->max : 10000000;
    const char *at = text;
    int64_t count = parse_natural(&at);
    if (*at || count < min || count > max)
        fail_value(c, o, text, tn_format(c, "a whole number from %d to %d", min, max));
    *(int *)field = (int)count;
}

static void store_device(tn_ctx *c, const option *o, const char *text, void *field) {
    const char *at = text;
    int64_t index = parse_natural(&at);
    if (*at || index < 0 || index > INT32_MAX) fail_value(c, o, text, "one of the numbers that `tenon devices` lists");
    *(int *)field = (int)index;
}

static void store_seed(tn_ctx *c, const option *o, const char *text, void *field) {
    const char *at = text;
    int64_t seed = parse_natural(&at);
    if (*at || seed < 0) fail_value(c, o, text, "a whole number from 0 to 2^63 - 1");
    *(cli_seed *)field = (cli_seed){true, (uint64_t)seed};
}

/* Other tools write NAME:1x3 and NAME:[1,3]. A colon before a bare number is part of a name, as in input:0. */
static const char *end_of_name(const char *text) {
    const char *equals = strrchr(text, '='), *colon = strrchr(text, ':');
    return equals ? equals : colon && strpbrk(colon, "[(xX,") ? colon : NULL;
}

static void store_shape(tn_ctx *c, const option *o, const char *text, void *field) {
    const char *end = end_of_name(text);
    cli_pinned_shape pin = {end ? tn_format(c, "%.*s", (int)(end - text), text) : NULL};
    tn_strings sizes = cli_number_items(c, end ? end + 1 : text, "xX,");
    TN_EACH (at, sizes) {
        int64_t size = parse_natural(&at);
        if (size < 0 || *at) fail_value(c, o, text, "a name and sizes, such as input=1x3x224x224");
        TN_PUSH(c, pin.shape, size);
    }
    TN_PUSH(c, *(cli_pinned_shapes *)field, pin);
}

static void store_ids(tn_ctx *c, const option *o, const char *text, void *field) {
    tn_ints ids = {TN_NEW(c, int64_t, 1), 0, 1};
    tn_strings items = *cli_list_contents(c, text) ? cli_number_items(c, text, ",") : (tn_strings){0};
    TN_EACH (at, items) {
        int64_t id = parse_natural(&at);
        if (id < 0 || *at) fail_value(c, o, text, "token ids, such as 1,504,3575");
        TN_PUSH(c, ids, id);
    }
    *(tn_ints *)field = ids;
}

/* Parses a number or a fraction such as 1/255, and moves `at` past it. The result is not finite if there is none. */
static double parse_real(const char **at) {
    char *end;
    double value = strtod(*at, &end);
    if (end == *at) return NAN;
    if (*end == '/') value /= strtod(end + 1, &end);
    *at = end;
    return value;
}

static void store_real(tn_ctx *c, const option *o, const char *text, void *field) {
    const char *at = text;
    double value = parse_real(&at);
    if (*at || !isfinite(value)) fail_value(c, o, text, "a number, such as 0.5 or 1/255");
    *(double *)field = value;
}

static void store_seconds(tn_ctx *c, const option *o, const char *text, void *field) {
    const char *at = text;
    double seconds = parse_real(&at);
    if (*at || !isfinite(seconds) || seconds <= 0) fail_value(c, o, text, "a number of seconds, such as 300");
    *(double *)field = seconds;
}

static void store_channels(tn_ctx *c, const option *o, const char *text, void *field) {
    cli_channel_values values = {0};
    tn_strings items = cli_number_items(c, text, ",;");
    bool is_valid = items.len == 1 || items.len == 3;
    for (; is_valid && values.len < items.len; values.len++) {
        const char *at = items.v[values.len];
        values.v[values.len] = parse_real(&at);
        is_valid = isfinite(values.v[values.len]) && !*at;
    }
    if (!is_valid) fail_value(c, o, text, "one number, or three such as 0.485,0.456,0.406");
    *(cli_channel_values *)field = values;
}

static void store_divisors(tn_ctx *c, const option *o, const char *text, void *field) {
    store_channels(c, o, text, field);
    const cli_channel_values *values = field;
    for (int i = 0; i < values->len; i++)
        if (values->v[i] == 0) fail_value(c, o, text, "numbers other than 0 to divide by");
}

static void store_colour(tn_ctx *c, const option *o, const char *text, void *field) {
    uint8_t *colour = tn_alloc(c, 3);
    tn_strings items = cli_number_items(c, text, ",;");
    for (int i = 0; i < 3; i++) {
        const char *at = items.len == 1 ? items.v[0] : items.len == 3 ? items.v[i] : "";
        int64_t level = parse_natural(&at);
        if (*at || level < 0 || level > 255) fail_value(c, o, text, "one or three whole numbers from 0 to 255");
        colour[i] = (uint8_t)level;
    }
    *(const uint8_t **)field = colour;
}

static bool takes_list(const option *o) {
    return o->store == store_items || o->store == store_names || o->store == store_shape || o->store == store_ids ||
           o->store == store_channels || o->store == store_divisors || o->store == store_colour;
}

enum {
    RUNNING = CLI_RUN | CLI_BENCH | CLI_PROFILE | CLI_VERIFY | CLI_TUNE,
    ON_BOARDS = RUNNING & ~CLI_TUNE,
    GENERATING = CLI_GENERATE | CLI_BENCH,
    CONVERTING = RUNNING | CLI_GENERATE | CLI_COMPILE | CLI_EXPORT,
    BUILDING = CONVERTING | CLI_COMPARE,
    READING = BUILDING | CLI_INSPECT,
    REPORTING = READING | CLI_OPS | CLI_DEVICES,
    SERVING = CLI_SERVE | CLI_RELAY,
};

enum { WEEK_SECONDS = 7 * 24 * 3600 };

#define FIELD(name) offsetof(cli_options, name)

static const option options[] = {
    {"-i", "--input", "[NAME=]FILE", RUNNING, NOTHING, store_item, FIELD(inputs),
     "an .npz of inputs, or one input as .npy, .pb, a picture or a WAV file (repeatable)"},
    {"-i", "--input", "[NAME=]SAMPLES", CLI_COMPARE, NOTHING, store_item, FIELD(samples),
     "the set to compare on: an .npz, a .npy or a folder of pictures or WAV files (repeatable)"},
    {"--ids", NULL, "1,2,3", CLI_GENERATE, NOTHING, store_ids, FIELD(ids), "the prompt, as token ids"},
    {"-i", "--input", "[NAME=]FILE", CLI_GENERATE, NOTHING, store_item, FIELD(inputs),
     "the encoder's inputs, as an .npz, or one as .npy (repeatable)"},
    {"--decoder-ids", NULL, "1,2,3", CLI_GENERATE, NOTHING, store_ids, FIELD(decoder_ids),
     "what the decoder starts with, if the prompt goes to an encoder"},
    {"--max-tokens", NULL, "N", CLI_GENERATE, NOTHING, store_count, FIELD(max_tokens),
     "how many to generate at most (default: 128)"},
    {"--stop", NULL, "1,2,3", CLI_GENERATE, NOTHING, store_ids, FIELD(stop),
     "the ids that end it, or [] for none (default: the model's end tokens)"},
    {"--suppress", NULL, "1,2,3", CLI_GENERATE, NOTHING, store_ids, FIELD(suppress),
     "the ids never to choose, or [] for none (default: as the model's configuration says)"},
    {"--draft", NULL, "N", CLI_GENERATE, NOTHING, store_count, FIELD(draft),
     "how many tokens to guess ahead from the prompt; the result is the same (default: 0)", 0, INT32_MAX},
    {"--temperature", NULL, "T", CLI_GENERATE, NOTHING, store_real, FIELD(temperature),
     "draw the tokens at random (default: 0, which takes the most likely)"},
    {"--top-k", NULL, "K", CLI_GENERATE, NOTHING, store_count, FIELD(top_k), "draw only from the K most likely tokens",
     0, INT32_MAX},
    {"--top-p", NULL, "P", CLI_GENERATE, NOTHING, store_real, FIELD(top_p),
     "then only from the fewest whose probabilities add up to P"},
    {"--repetition-penalty", NULL, "R", CLI_GENERATE, NOTHING, store_real, FIELD(repetition_penalty),
     "above 1 makes the tokens so far less likely (default: 1)"},
    {"--labels", NULL, "FILE.npy", CLI_COMPARE, NOTHING, store_text, FIELD(labels), "each sample's class, as a number"},
    {"-o", "--output", "OUT.npz", CLI_RUN, NOTHING, store_text, FIELD(output), "save the outputs"},
    {"-o", "--output", "OUT.tenon", CLI_COMPILE, NOTHING, store_text, FIELD(output),
     "where to write the artifact; OUT.a for a static library and its header"},
    {"-o", "--output", "RECORDS", CLI_TUNE, NOTHING, store_text, FIELD(output),
     "where to keep the records; if it has some, the search goes on from them"},
    {"--budget", NULL, "SECONDS", CLI_TUNE, NOTHING, store_seconds, FIELD(budget),
     "how long to take, in all (default: 60)"},
    {"--symbol-prefix", NULL, "NAME", CLI_COMPILE, NOTHING, store_text, FIELD(symbol_prefix),
     "a static library defines NAME_load (default: from its file's name)"},
    {"-o", "--output", "DIR", CLI_EXPORT, NOTHING, store_text, FIELD(output), "the folder to write the sources in"},
    {"--symbol-prefix", NULL, "NAME", CLI_EXPORT, NOTHING, store_text, FIELD(symbol_prefix),
     "the files are NAME.h and so on, and define NAME_run (default: from the model file's name)"},
    {"--target", NULL, "T", CLI_EXPORT, A_COMPILER, store_text, FIELD(target),
     "c (default: plain C99), or such as \"c -mcpu=cortex-m4\""},
    {"--top", NULL, "K", CLI_RUN, NOTHING, store_count, FIELD(top), "list the first output's K highest scores"},
    {"--labels", NULL, "FILE", CLI_RUN, NOTHING, store_text, FIELD(labels),
     "class names for --top or --draw, one on each line"},
    {"--draw", NULL, "OUT.png", CLI_RUN, NOTHING, store_text, FIELD(draw),
     "draw a detector's boxes on the input picture"},
    {"--boxes", NULL, "CONVENTION", CLI_RUN, A_DRAWING, store_text, FIELD(boxes),
     "tflite, tensorflow, gluoncv, multibox, onnx or rows (default: told from the outputs)"},
    {"--min-score", NULL, "S", CLI_RUN, A_DRAWING, store_real, FIELD(min_score),
     "draw the boxes that score at least this (default: 0.5)"},
    {"--runs", NULL, "N", CLI_BENCH | CLI_PROFILE, NOTHING, store_count, FIELD(runs),
     "how many inferences to time (default: about two seconds' worth)"},
    {"--prompt-tokens", NULL, "N", CLI_BENCH, A_GENERATOR, store_count, FIELD(prompt_tokens),
     "time a language model, on a random prompt of this length (default: 512)"},
    {"--new-tokens", NULL, "N", CLI_BENCH, A_GENERATOR, store_count, FIELD(new_tokens),
     "and on decoding this many tokens (default: 128)"},
    {"--depth", NULL, "N", CLI_BENCH, A_GENERATOR, store_count, FIELD(depth),
     "how many tokens come before those that are decoded (default: the prompt)", 0, INT32_MAX},
    {"--generator", NULL, NULL, CLI_COMPILE, A_GENERATOR, store_switch, FIELD(generator),
     "MODEL is a decoder or its folder, and the artifact is for `tenon generate` and tenon.Generator"},
    {"--encoder", NULL, "FILE", GENERATING | CLI_COMPILE, A_GENERATOR, store_text, FIELD(encoder),
     "a language model's encoder (default: the one beside the decoder)"},
    {"--context", NULL, "N", GENERATING | CLI_COMPILE, A_GENERATOR, store_count, FIELD(context),
     "the most tokens that a sequence may have (default: as the model says)"},
    {"--chunk", NULL, "N", GENERATING, A_GENERATOR, store_count, FIELD(chunk),
     "the most tokens of a prompt to take in one run (default: 512)"},
    {"--trace", NULL, "FILE.json", CLI_PROFILE, NOTHING, store_text, FIELD(trace),
     "save one run's timeline, for Perfetto or chrome://tracing"},
    {"--dump-tensors", NULL, "FILE.npz", CLI_PROFILE, A_COMPILER, store_text, FIELD(dump_tensors),
     "save each layer's result that a kernel stores"},
    {"--scale", NULL, "S", BUILDING & ~CLI_GENERATE, A_PICTURE, store_real, FIELD(pixels.scale),
     "a picture's values are (pixel * scale - mean) / std (default: 1)"},
    {"--mean", NULL, "R,G,B", BUILDING & ~CLI_GENERATE, A_PICTURE, store_channels, FIELD(pixels.mean),
     "or one number (default: 0)"},
    {"--std", NULL, "R,G,B", BUILDING & ~CLI_GENERATE, A_PICTURE, store_divisors, FIELD(pixels.std),
     "or one number (default: 1)"},
    {"--bgr", NULL, NULL, BUILDING & ~CLI_GENERATE, A_PICTURE, store_switch, FIELD(pixels.bgr),
     "the model takes blue first"},
    {"--background", NULL, "R,G,B", BUILDING & ~CLI_GENERATE, A_PICTURE, store_colour, FIELD(pixels.background),
     "under what is transparent (default: white, unless that would hide white ink)"},
    {"--sample-rate", NULL, "HZ", BUILDING & ~CLI_GENERATE, A_SOUND, store_count, FIELD(sample_rate),
     "the rate that the model takes; a WAV file at another is an error"},
    {"--params", NULL, "FILE", READING & ~CLI_GENERATE, A_COMPILER, store_text, FIELD(params),
     "an MXNet model's weights (default: the .params file beside it)"},
    {"--entry", NULL, "A,B", CLI_COMPILE, A_COMPILER, store_items, FIELD(entries),
     "the entry points to compile, such as a TFLite model's signatures; * stands for any text"},
    {"--entry", NULL, "NAME", READING & ~(CLI_COMPILE | CLI_GENERATE), NOTHING, store_text, FIELD(entry),
     "an artifact's entry point (default: its first), or a TFLite model's signature"},
    {"--operator", NULL, "NAME=FILE", READING, A_COMPILER, store_item, FIELD(operators),
     "a saved tensor expression that stands for that operator (repeatable)"},
    {"--metadata", NULL, "KEY=TEXT", CLI_COMPILE, A_COMPILER, store_item, FIELD(metadata),
     "text to store in the artifact (repeatable)"},
    {"--shape", NULL, "NAME=1x3x8x8", READING, NOTHING, store_shape, FIELD(shapes),
     "pin an input's shape (repeatable)"},
    {"--typical", NULL, "NAME=1x3x8x8", BUILDING & ~(CLI_TUNE | CLI_EXPORT), A_COMPILER, store_shape, FIELD(typical),
     "the shape to plan for; the input's sizes stay open (repeatable)"},
    {"--const", NULL, "NAME=FILE", READING, A_COMPILER, store_item, FIELD(constants),
     "pin an input's value (repeatable)"},
    {"--outputs", NULL, "A,B", READING & ~CLI_GENERATE, A_COMPILER, store_names, FIELD(outputs),
     "the tensors to return, in place of the model's outputs"},
    {"--state", NULL, "OUTPUT=INPUT", READING, A_COMPILER, store_item, FIELD(states),
     "keep that output in the session, as that input of the next run (repeatable)"},
    {"--state-dtype", NULL, "D", READING, A_COMPILER, store_text, FIELD(state_dtype),
     "store the state's caches as float16 or bfloat16 (default: float32, or float16 for a generator with narrow "
     "weights)"},
    {"--dtype", NULL, "D", CONVERTING, A_COMPILER, store_text, FIELD(dtype),
     "convert to int8, float16, bfloat16, float8_e4m3fn, float8_e5m2, posit8, posit16, posit32, or TYPE.c"},
    {"--dtype", NULL, "D,E", CLI_COMPARE, A_COMPILER, store_items, FIELD(dtypes),
     "the types to compare, as for `tenon compile` (default: those of 16 and 8 bits)"},
    {"--weights", NULL, "W", CONVERTING, A_COMPILER, store_text, FIELD(weights),
     "store the weights as float16, bfloat16, int8 or int4, with no calibration"},
    {"--calibration", NULL, "[NAME=]SAMPLES", BUILDING, A_COMPILER, store_item, FIELD(calibration),
     "typical inputs, to quantize with: an .npz, a .npy or a folder of pictures or WAV files (repeatable)"},
    {"--ranges", NULL, "METHOD", BUILDING, SAMPLES, store_text, FIELD(ranges),
     "how to choose each tensor's range: mse (default), minmax, percentile or percentile:99.9"},
    {"--no-bias-correction", NULL, NULL, BUILDING, SAMPLES, store_switch, FIELD(no_bias_correction),
     "do not make up in the biases for rounding the weights"},
    {"--max-error", NULL, "E", BUILDING, A_COMPILER, store_text, FIELD(max_error),
     "how far off an int8 output may be on the samples (default: 0.1); 0 is no limit, and lets other types overflow"},
    {"--max-layer-error", NULL, "E", BUILDING, SAMPLES, store_text, FIELD(max_layer_error),
     "keep in float each layer that would add more error than this, such as 0.05"},
    {"--keep-float", NULL, "A,B", BUILDING, A_COMPILER, store_items, FIELD(keep_float),
     "layers not to convert; * stands for any text (repeatable)"},
    {"--target", NULL, "T", BUILDING & ~CLI_EXPORT, A_COMPILER, store_text, FIELD(target),
     "cpu (default: this machine), interp, opencl, cuda, metal, vta, or such as \"llvm -mcpu=haswell\""},
    {"--tuning", NULL, "RECORDS", CONVERTING & ~(CLI_TUNE | CLI_EXPORT), A_COMPILER, store_text, FIELD(tuning),
     "use the kernels that `tenon tune` found"},
    {"--target-host", NULL, "T", BUILDING & ~CLI_EXPORT, A_COMPILER, store_text, FIELD(target_host),
     "the CPU that drives a GPU or VTA (default: this machine)"},
    {"--no-fallback", NULL, NULL, BUILDING & ~CLI_EXPORT, A_COMPILER, store_switch, FIELD(no_fallback),
     "fail if the GPU or VTA cannot do a layer, and do not leave it to the CPU"},
    {"--device", NULL, "N", RUNNING | CLI_GENERATE, NOTHING, store_device, FIELD(device),
     "which of the target's devices to run on (default: 0)"},
    {"-O", NULL, "0|1", BUILDING, A_COMPILER, store_level, FIELD(optimize),
     "0 for no graph rewriting, fusion or templates (default: 1)"},
    {"--threads", NULL, "N", RUNNING | CLI_GENERATE | CLI_COMPARE, NOTHING, store_count, FIELD(threads),
     "how many to run on (default: the cores this process may use)"},
    /* `compile` accepts --threads so that one set of options serves both it and `run`. */
    {"--threads", NULL, "N", CLI_COMPILE, NOTHING, store_count, FIELD(threads),
     "no effect: an artifact runs on any number of threads"},
    {"--seed", NULL, "N", RUNNING | CLI_COMPARE, NOTHING, store_seed, FIELD(seed),
     "makes the model's random operators repeat their numbers (default: each run draws anew)"},
    {"--seed", NULL, "N", CLI_GENERATE, NOTHING, store_seed, FIELD(seed),
     "makes the draws repeat (default: each call draws anew)"},
    {"--remote", NULL, "HOST:PORT", RUNNING | CLI_DEVICES, NOTHING, store_text, FIELD(remote),
     "use the `tenon serve` or `tenon relay` there, in place of this machine"},
    {"--key", NULL, "K", RUNNING | CLI_DEVICES, A_SERVER, store_text, FIELD(key), "which servers to ask a relay for"},
    {"--secret-file", NULL, "FILE", RUNNING | CLI_DEVICES, A_SERVER, store_text, FIELD(secret_file),
     "a copy of the server's secret (default: ~/.config/tenon/secret)"},
    {"--board", NULL, "NAME", ON_BOARDS | CLI_EXPORT, A_COMPILER, store_text, FIELD(board),
     "a microcontroller, such as mps2-an500 (emulated) or nucleo-f746zg"},
    {"--serial", NULL, "PORT", ON_BOARDS, A_BOARD, store_text, FIELD(serial),
     "the board's serial port (default: emulate the board in QEMU)"},
    {"--flash", NULL, NULL, ON_BOARDS, A_BOARD, store_switch, FIELD(flash),
     "first build the firmware and flash it, with Zephyr's west"},
    {"--timeout", NULL, "SECONDS", ON_BOARDS, A_BOARD, store_count, FIELD(timeout),
     "how long a run on the board may take (default: 120)"},
    {"--dump-code", NULL, "DIR", BUILDING, A_COMPILER, store_text, FIELD(dump_code),
     "save the IR after each pass, and the generated sources"},
    {"--no-cache", NULL, NULL, BUILDING, A_COMPILER, store_switch, FIELD(no_cache),
     "neither read nor write the compile cache"},
    {"--host", NULL, "ADDRESS", SERVING, NOTHING, store_text, FIELD(host),
     "where to listen (default: 127.0.0.1; 0.0.0.0 for every network)"},
    {"--port", NULL, "N", CLI_SERVE, NOTHING, store_count, FIELD(port), "0 picks a free one (default: 9090)", 0,
     UINT16_MAX},
    {"--port", NULL, "N", CLI_RELAY, NOTHING, store_count, FIELD(port), "0 picks a free one (default: 9190)", 0,
     UINT16_MAX},
    {"--relay", NULL, "HOST:PORT", CLI_SERVE, NOTHING, store_text, FIELD(relay),
     "dial in to a relay, and do not listen"},
    {"--key", NULL, "K", CLI_SERVE, NOTHING, store_text, FIELD(key), "the name that clients ask for it by"},
    {"--secret-file", NULL, "FILE", SERVING, NOTHING, store_text, FIELD(secret_file),
     "made if it is missing (default: ~/.config/tenon/secret)"},
    {"--sessions", NULL, "N", CLI_SERVE, NOTHING, store_count, FIELD(sessions),
     "how many clients to serve at once (default: 4, or 1 through a relay)", 1, TN_MAX_SERVER_CONNECTIONS / 2},
    {"--timeout", NULL, "SECONDS", CLI_SERVE, NOTHING, store_count, FIELD(timeout),
     "for one run, or one load (default: 600)", 1, WEEK_SECONDS},
    {"--idle-timeout", NULL, "SECONDS", CLI_SERVE, NOTHING, store_count, FIELD(idle_timeout),
     "for a client that is silent (default: 600)", 1, WEEK_SECONDS},
    {"--store-mb", NULL, "N", CLI_SERVE, NOTHING, store_count, FIELD(store_megabytes),
     "how many MiB of uploads to keep (default: 4096)", 1, 1 << 30},
    {"--json", NULL, NULL, REPORTING, NOTHING, store_switch, FIELD(json), "print one JSON object"},
    {"-h", "--help", NULL, REPORTING | SERVING, NOTHING, store_switch, FIELD(help), "print this help"},
};

typedef struct {
    const cli_command *command;
    const char *title;
    cli_options options;
    const char *needing[NEED_COUNT]; /* For each need, one of the given flags that has it. */
} parser;

static const option *find_option(tn_ctx *c, const parser *p, const char *flag) {
    tn_strings known = {0};
    bool elsewhere = false;
    for (const option *o = options; o < options + TN_COUNT(options); o++) {
        bool matches = strcmp(flag, o->flag) == 0 || (o->alias && strcmp(flag, o->alias) == 0);
        elsewhere |= matches;
        if (!(o->commands & p->command->id)) continue;
        if (matches) return o;
        TN_PUSH(c, known, o->alias ? o->alias : o->flag);
    }
    const char *hint = cli_suggestion(c, flag, known);
    if (!*hint) hint = tn_format(c, "; `%s --help` lists the options", p->title);
    if (elsewhere) tn_fail(c, CLI_WRONG_CALL, "`%s` does not take %s%s", p->title, flag, hint);
    tn_fail(c, CLI_WRONG_CALL, "unknown option '%s'%s", tn_printable(c, flag), hint);
}

static bool is_value(const char *const *words, int count, int at) {
    return at < count && strncmp(words[at], "--", 2) != 0;
}

/* A value may be joined on, as in --runs=5 and -O0. A list that is not in quotes, such as [1, 3], comes as several
 * words. Returns how many words the option took after its own. */
static int parse_option(tn_ctx *c, parser *p, const char *const *words, int count) {
    const char *word = words[0];
    size_t length = word[1] == 'O' ? 2 : strcspn(word, "=");
    const option *o = find_option(c, p, tn_format(c, "%.*s", (int)length, word));
    const char *value = word[length] ? word + length + (word[length] == '=') : NULL;
    int taken = 0;
    if (o->value && !value) {
        if (!is_value(words, count, 1))
            tn_fail(c, CLI_WRONG_CALL, "%s needs a value: %s %s", o->flag, o->flag, o->value);
        value = words[++taken];
    }
    const char *joined = value;
    for (int next = taken + 1; value && takes_list(o) && cli_is_open_list(joined) && is_value(words, count, next);
         next++) {
        joined = tn_format(c, "%s %s", joined, words[next]);
        if (!cli_is_open_list(joined)) value = joined, taken = next;
    }
    o->store(c, o, value, (char *)&p->options + o->field);
    p->needing[o->needs] = o->flag;
    return taken;
}

static void set_operand(tn_ctx *c, parser *p, const char *word) {
    const cli_command *command = p->command;
    if (command->id & SERVING)
        tn_fail(c, CLI_WRONG_CALL, "unknown option '%s'; `%s --help` lists the options", tn_printable(c, word),
                p->title);
    if (p->options.operand && command->id == CLI_COMPILE) {
        TN_PUSH(c, p->options.further_models, word);
        return;
    }
    if (p->options.operand)
        tn_fail(c, CLI_WRONG_CALL, "`%s` takes one %s, but %s follows %s; for example:\n%s", p->title,
                command->optional_operand ? command->optional_operand : "model", tn_quoted(c, word),
                tn_quoted(c, p->options.operand), command->example);
    p->options.operand = word;
}

static void check_need(tn_ctx *c, const char *flag, bool is_met, const char *need, const char *cure) {
    if (flag && !is_met) tn_fail(c, CLI_WRONG_CALL, "%s only applies to %s; add %s", flag, need, cure);
}

static void check_apart(tn_ctx *c, const char *flags, const char *path, const char *other) {
    if (path && other && strcmp(path, other) == 0)
        tn_fail(c, CLI_WRONG_CALL, "%s both name %s; give each a file of its own", flags, tn_quoted(c, path));
}

static void check_board(tn_ctx *c, const cli_options *o) {
    const char *rival = o->target        ? "--target"
                        : o->target_host ? "--target-host"
                        : o->remote      ? "--remote"
                        : o->device >= 0 ? "--device"
                                         : NULL;
    if (o->tuning) tn_fail(c, CLI_WRONG_CALL, "a board's kernels are not tuned; leave out --tuning");
    if (rival) tn_fail(c, CLI_WRONG_CALL, "--board decides where the model runs; leave out %s", rival);
}

static void check_call(tn_ctx *c, const parser *p) {
    const cli_options *o = &p->options;
    if (!o->operand && p->command->id & CLI_MODEL_COMMANDS)
        tn_fail(c, CLI_WRONG_CALL, "`%s` needs a model; for example:\n%s", p->title, p->command->example);
    check_need(c, p->needing[A_DRAWING], o->draw, "--draw", "--draw OUT.png");
    check_need(c, p->needing[A_SERVER], o->remote, "a server", "--remote HOST:PORT");
    check_need(c, p->needing[A_BOARD], o->board, "a microcontroller", "--board NAME");
    check_need(c, p->needing[SAMPLES], o->calibration.len, "quantizing", "--dtype int8 and --calibration SAMPLES");
    check_apart(c, "-o and --draw", o->output, o->draw);
    check_apart(c, "--trace and --dump-tensors", o->trace, o->dump_tensors);
    if (o->board) check_board(c, o);
}

cli_options cli_parse_options(tn_ctx *c, const cli_command *command, const char *title, tn_strings words) {
    cli_pixel_format unchanged = {.scale = 1, .mean = {{0}, 1}, .std = {{1}, 1}};
    parser p = {
        command, title, {command->id, .pixels = unchanged, .device = -1, .port = -1, .min_score = 0.5, .budget = 60}};
    p.options.max_tokens = 128, p.options.depth = -1, p.options.top_p = p.options.repetition_penalty = 1;
    bool past_options = false;
    for (int i = 0; i < words.len && !p.options.help; i++) {
        const char *word = words.v[i];
        if (past_options || word[0] != '-' || !word[1]) set_operand(c, &p, word);
        else if (strcmp(word, "--") == 0) past_options = true;
        else i += parse_option(c, &p, words.v + i, words.len - i);
    }
    if (!p.options.help) check_call(c, &p);
    p.options.compiler_flag = p.needing[A_COMPILER];
    p.options.generator_flag = p.needing[A_GENERATOR];
    p.options.picture_flag = p.needing[A_PICTURE];
    p.options.sound_flag = p.needing[A_SOUND];
    return p.options;
}

void cli_print_options(tn_ctx *c, tn_text *out, const cli_command *command) {
    cli_table table = {"ll"};
    for (const option *o = options; o < options + TN_COUNT(options); o++) {
        const char *flags = o->alias ? tn_format(c, "%s, %s", o->flag, o->alias) : o->flag;
        if (o->commands & command->id)
            cli_table_row(c, &table, o->value ? tn_format(c, "%s %s", flags, o->value) : flags, o->help);
    }
    cli_table_print(c, out, &table);
}
