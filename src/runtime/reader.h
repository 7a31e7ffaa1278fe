/* Reads an artifact into memory, checking every length and checksum. It runs none of the code. */
#ifndef TN_RUNTIME_READER_H
#define TN_RUNTIME_READER_H

#include "runtime/abi.h"
#include "runtime/manifest.h"
#include "runtime/os/memory.h"

typedef struct {
    tn_manifest manifest;
    tn_memory code, weights;
    int64_t weight_bytes;
    tn_memory manifest_bytes, manifest_arrays; /* what the manifest points into */
} tn_contents;

typedef enum { TN_READ_ALL, TN_READ_MANIFEST /* the other sections are checked, but not kept */ } tn_reading;

/* What messages call an artifact: its path in quotes, or "the artifact" if the path is NULL. */
typedef struct {
    char text[512];
} tn_artifact_label;
tn_artifact_label tn_label_artifact(const char *path);

/* The contents must be zeroed first, and freed afterwards even if reading failed. */
tn_status tn_contents_read_file(tn_contents *contents, const char *path, tn_reading reading, tn_error *err);
tn_status tn_contents_read_memory(tn_contents *contents, const void *bytes, size_t size, tn_error *err);
void tn_contents_free(tn_contents *contents);

/* Fills in the manifest from manifest_bytes. Gives TN_BAD_MODEL or TN_NO_MEMORY, with no message. */
tn_status tn_contents_decode_manifest(tn_contents *contents);

/* ---- Loading an artifact's code, which is a shared library (os/loader.c) */

/* Refuses code that this processor cannot run. */
tn_status tn_check_processor(const tn_manifest *manifest, const char *label, tn_error *err);
/* Checks the processor too. The program lasts until the library is unloaded. */
tn_status tn_library_load(const tn_contents *contents, const char *label, void **library, const tn_program **program,
                          tn_error *err);
void tn_library_unload(void *library);

#endif
