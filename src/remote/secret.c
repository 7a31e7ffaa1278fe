/* Finds, creates and reads the file that holds the shared secret. */
#include "remote/tls.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "remote/files.h"
#include "runtime/error.h"
#include "runtime/os/disk.h"

enum { SHORTEST = 16, LONGEST = 1024 };

static tn_status name_file(const char *given, tn_secret *secret, tn_error *err) {
    const char *config = getenv("XDG_CONFIG_HOME"), *start = given, *end = "";
    if (!given && config && config[0] == '/') start = config, end = "/tenon/secret";
    else if (!given) start = getenv("HOME"), end = "/.config/tenon/secret";
    if (!start || !*start) return TN_ERROR(err, TN_BAD_FILE, "there is no place for the secret; give --secret-file");
    if (snprintf(secret->path, sizeof secret->path, "%s%s", start, end) < (int)sizeof secret->path) return TN_OK;
    return TN_ERROR(err, TN_BAD_FILE, "the path of the secret file is too long");
}

/* The file is written under another name and then hard-linked into place. So if several servers start at once, they all
 * use the first one's secret. */
static tn_status create(tn_secret *secret, tn_error *err) {
    tn_hash random;
    if (!tn_random_bytes(random.bytes, sizeof random.bytes))
        return TN_ERROR(err, TN_UNSUPPORTED, "cannot make a secret: OpenSSL has no source of random numbers");
    char draft[sizeof secret->path + 8];
    snprintf(draft, sizeof draft, "%s.XXXXXX", secret->path);
    tn_make_folders_above(draft);
    int fd = mkostemp(draft, O_CLOEXEC);
    secret->is_new =
        fd >= 0 && dprintf(fd, "%s\n", tn_hex(random).text) > 0 && fsync(fd) == 0 && link(draft, secret->path) == 0;
    int cause = errno;
    if (fd >= 0) close(fd), unlink(draft);
    if (secret->is_new || cause == EEXIST) return TN_OK;
    return TN_ERROR(err, TN_BAD_FILE, "cannot make the secret file \"%s\": %s; choose another with --secret-file",
                    secret->path, strerror(cause));
}

static tn_status read_secret(tn_secret *secret, tn_error *err) {
    FILE *file = fopen(secret->path, "re");
    if (!file)
        return TN_ERROR(err, TN_BAD_FILE,
                        "cannot read the secret file \"%s\": %s; copy the server's file there, or name it with "
                        "--secret-file",
                        secret->path, strerror(errno));
    char text[LONGEST + 1];
    size_t size = fread(text, 1, sizeof text, file);
    struct stat info;
    secret->is_readable_by_all = fstat(fileno(file), &info) == 0 && (info.st_mode & S_IROTH);
    fclose(file);
    while (size > 0 && size <= LONGEST && isspace((uint8_t)text[size - 1])) size--;
    if (size < SHORTEST || size > LONGEST)
        return TN_ERROR(err, TN_BAD_FILE,
                        "the secret file \"%s\" must hold %d to %d bytes; `tenon serve` makes one where there is none",
                        secret->path, SHORTEST, LONGEST);
    secret->tls = tn_tls_context_new(text, size);
    return secret->tls ? TN_OK : TN_ERROR(err, TN_UNSUPPORTED, "cannot set up TLS 1.3: %s", tn_tls_problem());
}

tn_status tn_secret_open(const char *path, bool may_create, tn_secret *secret, tn_error *err) {
    *secret = (tn_secret){0};
    TN_TRY(tn_tls_check_built(err));
    TN_TRY(name_file(path, secret, err));
    if (may_create && access(secret->path, F_OK) != 0) TN_TRY(create(secret, err));
    return read_secret(secret, err);
}
