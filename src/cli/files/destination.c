#include "cli/files/destination.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "cli/terminal.h"
#include "support/file.h"
#include "support/reads.h"

void cli_check_destination(tn_ctx *c, const char *path) {
    if (!path) return;
    const char *quoted = tn_quoted(c, path), *folder = tn_path_folder(c, path);
    tn_refuse_if_read(c, path);
    if (tn_is_folder(path)) tn_fail(c, TN_BAD_FILE, "cannot write %s: it is a folder; name a file", quoted);
    if (!tn_is_folder(folder))
        tn_fail(c, TN_BAD_FILE, "cannot write %s: there is no folder %s", quoted, tn_quoted(c, folder));
    if (access(access(path, F_OK) == 0 ? path : folder, W_OK) != 0)
        tn_fail(c, TN_BAD_FILE, "cannot write %s: %s", quoted, strerror(errno));
}

void cli_check_npz_destination(tn_ctx *c, const char *path) {
    cli_check_destination(c, path);
    const char *extension = path ? strrchr(path, '.') : NULL;
    if (extension && strcmp(extension, ".npy") == 0)
        cli_tell("warning", tn_format(c, "%s will be an .npz file, with its arrays by name; end its name with .npz",
                                      tn_quoted(c, path)));
}
