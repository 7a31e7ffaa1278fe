#include "compiler/artifact.h"

#include <string.h>

#include "runtime/checksum.h"
#include "runtime/devices/devices.h"
#include "runtime/format.h"
#include "runtime/os/identity.h"
#include "runtime/reader.h"
#include "support/file.h"
#include "support/pages.h"

static void put_number(tn_ctx *c, tn_text *out, int64_t number) { tn_append(c, out, &number, sizeof number); }

static void put_string(tn_ctx *c, tn_text *out, const char *text) {
    if (!text) text = "";
    tn_append(c, out, text, strlen(text) + 1);
}

static void put_tensor(tn_ctx *c, tn_text *out, const tn_tensor_info *info) {
    if (info->rank < 0 || info->rank > TN_MAX_RANK)
        tn_fail(c, TN_UNSUPPORTED, "%s has rank %d, but an input or output may have at most %d",
                tn_quoted(c, info->name), info->rank, TN_MAX_RANK);
    put_string(c, out, info->name);
    put_number(c, out, info->dtype.code);
    put_number(c, out, info->dtype.bits);
    put_number(c, out, info->rank);
    for (int i = 0; i < info->rank; i++) {
        put_number(c, out, info->shape[i]);
        put_string(c, out, info->dim_names[i]);
    }
}

/* runtime/manifest.c reads this. */
static tn_text encode_manifest(tn_ctx *c, const tn_manifest *manifest) {
    tn_text out = {0};
    put_string(c, &out, manifest->target);
    put_string(c, &out, manifest->arch);
    put_string(c, &out, manifest->features);
    put_number(c, &out, manifest->arena_bytes);
    put_number(c, &out, manifest->scratch_bytes);
    put_number(c, &out, manifest->slot_count);
    put_number(c, &out, manifest->input_count);
    put_number(c, &out, manifest->output_count);
    put_number(c, &out, manifest->step_count);
    put_number(c, &out, manifest->check_count);
    for (int i = 0; i < manifest->input_count; i++) put_tensor(c, &out, &manifest->inputs[i]);
    for (int i = 0; i < manifest->output_count; i++) put_tensor(c, &out, &manifest->outputs[i]);
    for (int i = 0; i < manifest->input_count; i++) put_number(c, &out, manifest->input_needed[i]);
    for (int i = 0; i < manifest->step_count; i++) {
        put_string(c, &out, manifest->steps[i].layers);
        put_string(c, &out, manifest->steps[i].kind);
        tn_append(c, &out, &manifest->steps[i].flops, sizeof(double));
        put_string(c, &out, manifest->steps[i].device ? manifest->steps[i].device : "cpu");
        put_string(c, &out, manifest->steps[i].reason);
    }
    for (int i = 0; i < manifest->check_count; i++) {
        put_string(c, &out, manifest->checks[i].where);
        put_string(c, &out, manifest->checks[i].what);
    }
    put_number(c, &out, manifest->needs_seed);
    put_number(c, &out, manifest->derived_bytes);
    put_number(c, &out, manifest->state_count);
    for (int i = 0; i < manifest->state_count; i++) {
        put_tensor(c, &out, &manifest->states[i].tensor);
        put_number(c, &out, manifest->states[i].axis);
        put_number(c, &out, manifest->states[i].is_replaced);
        put_number(c, &out, manifest->states[i].window);
    }
    return out;
}

typedef struct {
    tn_sink *sink;   /* or NULL, if the buffer holds the whole artifact */
    tn_checksum sum; /* of the block so far */
    uint8_t *buffer;
    size_t capacity, used;
} writer;

/* A file is written in whole huge pages. Linux then keeps it in such pages, from which mapped weights stream fastest.
 */
static writer new_writer(tn_ctx *c, tn_sink *sink, size_t size) {
    size_t capacity = sink && size > TN_HUGE_PAGE ? TN_HUGE_PAGE : size;
    return (writer){sink, tn_checksum_start(), tn_alloc(c, capacity), capacity};
}

static void flush(tn_ctx *c, writer *out) {
    tn_sink_write(c, out->sink, out->buffer, out->used);
    tn_release_pages(c); /* Weights that needed no packing are read from the model's file. */
    out->used = 0;
}

static void write_bytes(tn_ctx *c, writer *out, const void *bytes, size_t size) {
    for (size_t done = 0, piece; done < size; done += piece, out->used += piece) {
        if (out->used == out->capacity) flush(c, out);
        piece = (size_t)tn_imin((int64_t)(size - done), (int64_t)(out->capacity - out->used));
        memcpy(out->buffer + out->used, (const char *)bytes + done, piece);
    }
}

static void write_part(tn_ctx *c, writer *out, const void *bytes, size_t size) {
    tn_checksum_add(&out->sum, bytes, size);
    write_bytes(c, out, bytes, size);
}

static void end_block(tn_ctx *c, writer *out) {
    uint64_t sum = tn_checksum_value(&out->sum);
    write_bytes(c, out, &sum, sizeof sum);
    out->sum = tn_checksum_start();
}

static void write_block(tn_ctx *c, writer *out, const void *bytes, size_t size) {
    write_part(c, out, bytes, size);
    end_block(c, out);
}

static void pad_block(tn_ctx *c, writer *out, int64_t size) {
    static const char zeros[4096];
    TN_ASSERT(c, (int64_t)out->sum.size <= size);
    while ((int64_t)out->sum.size < size)
        write_part(c, out, zeros, (size_t)tn_imin(size - (int64_t)out->sum.size, sizeof zeros));
}

static void write_weights(tn_ctx *c, writer *out, const tn_artifact *artifact) {
    TN_EACH (weight, artifact->weights) {
        if (!weight.bytes.size) continue;
        pad_block(c, out, weight.offset);
        write_part(c, out, weight.bytes.data, weight.bytes.size);
    }
    pad_block(c, out, artifact->weight_bytes);
}

typedef struct {
    tn_section v[TN_MAX_SECTIONS];
    const void *data[TN_MAX_SECTIONS];
    uint32_t count;
    uint64_t file_bytes;
} table;

static void add_section(table *t, uint32_t kind, uint32_t flags, const void *data, size_t size) {
    t->data[t->count] = data;
    t->v[t->count++] = (tn_section){kind, flags, size};
    t->file_bytes += sizeof(tn_section) + size + sizeof(uint64_t);
}

static bool launches_on_a_gpu(const tn_manifest *manifest) {
    for (int i = 0; i < manifest->step_count; i++)
        if (tn_api_is_gpu(manifest->steps[i].device)) return true;
    return false;
}

/* The weights come last, where the runtime looks for them in a file of the cache. */
static table list_sections(tn_ctx *c, const tn_artifact *artifact) {
    table t = {.file_bytes = sizeof(tn_preamble) + 2 * sizeof(uint64_t)};
    tn_text manifest = encode_manifest(c, &artifact->manifest);
    add_section(&t, TN_SECTION_MANIFEST, 0, manifest.chars, manifest.len);
    add_section(&t, TN_SECTION_CODE, 0, artifact->code.data, artifact->code.size);
    if (artifact->manifest.needs_seed) add_section(&t, TN_SECTION_NEEDS_SEED, 0, NULL, 0);
    if (artifact->manifest.derived_bytes) add_section(&t, TN_SECTION_DERIVES_WEIGHTS, 0, NULL, 0);
    if (artifact->manifest.state_count) add_section(&t, TN_SECTION_HAS_STATE, 0, NULL, 0);
    if (launches_on_a_gpu(&artifact->manifest)) add_section(&t, TN_SECTION_HAS_LAUNCH_TRAITS, 0, NULL, 0);
    if (artifact->name)
        add_section(&t, TN_SECTION_NAME, TN_SECTION_OPTIONAL, artifact->name, strlen(artifact->name) + 1);
    if (artifact->metadata.size)
        add_section(&t, TN_SECTION_METADATA, TN_SECTION_OPTIONAL, artifact->metadata.data, artifact->metadata.size);
    TN_ASSERT(c, artifact->entries.len < TN_MAX_ENTRIES);
    TN_EACH (entry, artifact->entries) add_section(&t, TN_SECTION_ENTRY, TN_SECTION_OPTIONAL, entry.data, entry.size);
    if (artifact->weight_bytes >= TN_LARGE_FILE_BYTES) {
        int64_t start = (int64_t)(t.file_bytes + 2 * sizeof(tn_section) + sizeof(uint64_t));
        add_section(&t, TN_SECTION_PADDING, TN_SECTION_OPTIONAL, NULL,
                    (size_t)(tn_round_up(start, TN_HUGE_PAGE) - start));
    }
    add_section(&t, TN_SECTION_WEIGHTS, 0, NULL, (size_t)artifact->weight_bytes);
    return t;
}

/* Without a sink, it writes to the arena and returns the bytes. */
static tn_bytes encode_artifact(tn_ctx *c, tn_sink *sink, const tn_artifact *artifact) {
    table t = list_sections(c, artifact);
    tn_preamble preamble = {.version = TN_FORMAT_VERSION, .section_count = t.count};
    memcpy(preamble.magic, TN_ARTIFACT_MAGIC, sizeof preamble.magic);
    writer out = new_writer(c, sink, t.file_bytes);
    write_block(c, &out, &preamble, sizeof preamble);
    write_block(c, &out, t.v, t.count * sizeof *t.v);
    for (uint32_t i = 0; i < t.count; i++) {
        if (t.v[i].kind == TN_SECTION_WEIGHTS) write_weights(c, &out, artifact);
        else if (t.data[i]) write_part(c, &out, t.data[i], t.v[i].size);
        pad_block(c, &out, (int64_t)t.v[i].size);
        end_block(c, &out);
    }
    if (sink) flush(c, &out);
    return (tn_bytes){out.buffer, out.used};
}

tn_bytes tn_artifact_bytes(tn_ctx *c, const tn_artifact *artifact) { return encode_artifact(c, NULL, artifact); }

static void write_artifact(tn_ctx *c, tn_sink *sink, void *artifact) { encode_artifact(c, sink, artifact); }

void tn_write_artifact(tn_ctx *c, const tn_artifact *artifact, const char *path) {
    tn_replace_file(c, path, write_artifact, (void *)artifact);
}

static void write_weights_alone(tn_ctx *c, tn_sink *sink, void *artifact) {
    writer out = new_writer(c, sink, (size_t)((const tn_artifact *)artifact)->weight_bytes);
    write_weights(c, &out, artifact);
    flush(c, &out);
}

void tn_write_weights(tn_ctx *c, const tn_artifact *artifact, const char *path) {
    tn_replace_file(c, path, write_weights_alone, (void *)artifact);
}

void tn_gather_weights(const tn_artifact *artifact, char *memory) {
    TN_EACH (weight, artifact->weights)
        if (weight.bytes.size) memcpy(memory + weight.offset, weight.bytes.data, weight.bytes.size);
}

static void free_contents(void *contents) { tn_contents_free(contents); }

tn_contents *tn_new_contents(tn_ctx *c) {
    tn_contents *contents = TN_NEW(c, tn_contents, 1);
    tn_defer(c, free_contents, contents);
    return contents;
}

static tn_bytes bytes_of(tn_memory region) { return (tn_bytes){(const uint8_t *)region.data, (size_t)region.bytes}; }

tn_artifact tn_artifact_of(tn_ctx *c, const tn_contents *contents) {
    tn_artifact artifact = {contents->manifest, bytes_of(contents->code), .weight_bytes = contents->weight_bytes,
                            .name = contents->name.data, .metadata = bytes_of(contents->metadata)};
    TN_PUSH(c, artifact.weights, (tn_weight){0, bytes_of(contents->weights)});
    for (int i = 0; i < contents->further_entries; i++) TN_PUSH(c, artifact.entries, bytes_of(contents->entries[i]));
    return artifact;
}

tn_status tn_describe_artifact(tn_ctx *c, const char *path, tn_artifact *artifact, tn_error *err) {
    tn_contents *contents = tn_new_contents(c);
    tn_status status = tn_contents_read_file(contents, path, TN_READ_MANIFEST, err);
    if (status == TN_OK) *artifact = tn_artifact_of(c, contents);
    return status;
}
