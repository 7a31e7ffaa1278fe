/* Finds the program and its weights in a .pt2. PyTorch's other files are zip archives too, and get their own cures. */
#include <string.h>

#include "import/common/zip.h"
#include "import/pytorch/model.h"

static const char program_start[] = "{\"graph_module\"";
static const char export_it[] = "save it with torch.export.save(torch.export.export(model, examples), \"model.pt2\")";
static const char save_again[] = "load it with torch.export.load, and save it again with PyTorch 2.9 or later";

static bool is_program(tn_bytes bytes) {
    return bytes.size >= strlen(program_start) && memcmp(bytes.data, program_start, strlen(program_start)) == 0;
}

/* PyTorch puts every file in one folder, and until 2.8 started with the program. NumPy and Keras do neither. */
bool tn_pt_recognises(tn_bytes bytes) {
    static const char old_start[] = "serialized_";
    tn_bytes name = tn_first_zip_name(bytes);
    if (!name.size) return is_program(bytes);
    return memchr(name.data, '/', name.size) || memmem(name.data, name.size, old_start, strlen(old_start));
}

typedef struct {
    const tn_zip *zip;
    const char *root;
} folder;

static const char *path_in(tn_ctx *c, folder in, const char *name) { return tn_format(c, "%s%s", in.root, name); }
static bool has(tn_ctx *c, folder in, const char *name) { return tn_zip_has(in.zip, path_in(c, in, name)); }

static bool says(tn_ctx *c, folder in, const char *name, const char *text) {
    tn_bytes bytes = tn_zip_file(c, in.zip, path_in(c, in, name));
    return bytes.size == strlen(text) && memcmp(bytes.data, text, bytes.size) == 0;
}

static _Noreturn void refuse_relative(tn_ctx *c, folder in) {
    if (has(c, in, "constants.pkl"))
        tn_fail(c, TN_UNSUPPORTED,
                "this is a TorchScript file, from torch.jit.save; take the nn.Module that it was "
                "made from, and %s",
                export_it);
    if (has(c, in, "data.pkl"))
        tn_fail(c, TN_BAD_MODEL,
                "this is a PyTorch checkpoint, from torch.save, which holds pickles and no graph; load it into its "
                "nn.Module, and give that to tenon.compile or %s",
                export_it);
    if (tn_zip_has(in.zip, "serialized_exported_program.json"))
        tn_fail(c, TN_UNSUPPORTED, "this .pt2 has the layout of PyTorch 2.7 or earlier, whose weights are pickled; %s",
                save_again);
    tn_fail(c, TN_BAD_MODEL, "this is a zip archive, but not a .pt2; unpack it, and give the model that is inside");
}

static const char *find_program(tn_ctx *c, folder in) {
    static const char suffix[] = ".json";
    const char *prefix = path_in(c, in, "models/");
    tn_strings found = {0};
    TN_EACH (name, in.zip->names) {
        int length = (int)strlen(name) - (int)strlen(prefix) - (int)strlen(suffix);
        if (length > 0 && strncmp(name, prefix, strlen(prefix)) == 0 && strcmp(strrchr(name, '.') ?: "", suffix) == 0)
            TN_PUSH(c, found, tn_format(c, "%.*s", length, name + strlen(prefix)));
    }
    if (found.len == 0)
        tn_fail(c, TN_BAD_MODEL, "this .pt2 holds no exported program, as when AOTInductor has compiled it; %s",
                export_it);
    if (found.len > 1)
        tn_fail(c, TN_UNSUPPORTED,
                "this .pt2 holds %d programs; save each with torch.export.save, and give all the "
                "files to `tenon compile`",
                found.len);
    return found.v[0];
}

tn_pt_archive tn_pt_open_archive(tn_ctx *c, tn_bytes bytes) {
    static const char *const kinds[] = {"weights", "constants"};
    if (is_program(bytes)) return (tn_pt_archive){bytes};
    tn_zip opened = tn_open_zip(c, bytes);
    const char *first = opened.names.len ? opened.names.v[0] : "";
    folder in = {tn_copy(c, &opened, sizeof opened), tn_format(c, "%.*s/", (int)strcspn(first, "/"), first)};
    if (!has(c, in, "archive_format")) refuse_relative(c, in);
    if (!says(c, in, "archive_format", "pt2") || !says(c, in, "archive_version", "0"))
        tn_fail(c, TN_UNSUPPORTED,
                "this .pt2 has a newer layout than version 0, which Tenon reads; upgrade Tenon, or give "
                "torch.export.load's result to tenon.compile");
    if (has(c, in, "byteorder") && !says(c, in, "byteorder", "little"))
        tn_fail(c, TN_UNSUPPORTED, "its weights are big-endian; export the model on a little-endian machine");
    const char *name = find_program(c, in);
    tn_pt_archive archive = {tn_zip_file(c, in.zip, path_in(c, in, tn_format(c, "models/%s.json", name))),
                             .zip = in.zip};
    for (int i = 0; i < TN_COUNT(kinds); i++) {
        if (has(c, in, tn_format(c, "data/%s/%s.pt", kinds[i], name)))
            tn_fail(c, TN_UNSUPPORTED, "this .pt2 has the layout of PyTorch 2.8, whose weights are pickled; %s",
                    save_again);
        archive.folders[i] = path_in(c, in, tn_format(c, "data/%s/", kinds[i]));
        archive.configs[i] =
            tn_zip_file(c, in.zip, tn_format(c, "%s%s_%s_config.json", archive.folders[i], name, kinds[i]));
    }
    return archive;
}
