/* The store of uploaded artifacts, with least-recently-used eviction. */
#include "remote/store.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/error.h"
#include "runtime/os/disk.h"

#define PARTIAL "partial-"
#define SUFFIX ".tenon"

enum { PIECE_BYTES = 1 << 16, ABANDONED_AFTER_SECONDS = 24 * 3600 };

typedef struct {
    char text[sizeof(tn_store) + 256];
} path;

static path path_of(const tn_store *store, const char *name, const char *more) {
    path joined;
    snprintf(joined.text, sizeof joined.text, "%s/%s%s", store->folder, name, more);
    return joined;
}

static path partial_path(const tn_store *store, pid_t receiver) {
    char number[24];
    snprintf(number, sizeof number, "%ld", (long)receiver);
    return path_of(store, PARTIAL, number);
}

tn_status tn_store_open(tn_store *store, int megabytes, tn_error *err) {
    char cache[TN_PLATFORM_PATH_BYTES];
    if (!tn_cache_folder(cache))
        return TN_ERROR(err, TN_BAD_FILE,
                        "there is no private folder to keep uploads in; set TENON_CACHE to one that is yours alone");
    snprintf(store->folder, sizeof store->folder, "%s/uploads", cache);
    store->limit_bytes = (int64_t)megabytes << 20;
    /* Uploads contain weights, so the folder must be private. If it already exists, chmod also hides the files in
     * it. */
    if (mkdir(store->folder, 0700) == 0 ||
        (errno == EEXIST && chmod(store->folder, 0700) == 0 && access(store->folder, W_OK) == 0))
        return TN_OK;
    return TN_ERROR(err, TN_BAD_FILE, "cannot keep uploads in \"%s\": %s; set TENON_CACHE to another folder",
                    store->folder, strerror(errno));
}

tn_mapping tn_store_find(const tn_store *store, tn_hash hash) {
    path entry = path_of(store, tn_hex(hash).text, SUFFIX);
    utimensat(AT_FDCWD, entry.text, NULL, 0);
    return tn_map_whole(entry.text);
}

void tn_store_abandon(const tn_store *store, pid_t receiver) { unlink(partial_path(store, receiver).text); }

static bool is_entry(const char *name) {
    size_t digits = strspn(name, "0123456789abcdef");
    return digits == sizeof(tn_hex_text) - 1 && strcmp(name + digits, SUFFIX) == 0;
}

/* Returns the total size of the entries, and finds the oldest. It also removes partial uploads that a power cut
 * left. */
static int64_t scan_entries(const tn_store *store, path *oldest) {
    DIR *listing = opendir(store->folder);
    if (!listing) return 0;
    int64_t total = 0;
    time_t oldest_time = 0;
    for (const struct dirent *file; (file = readdir(listing));) {
        path entry = path_of(store, file->d_name, "");
        struct stat info;
        if (lstat(entry.text, &info) != 0) continue;
        if (strncmp(file->d_name, PARTIAL, strlen(PARTIAL)) == 0 &&
            time(NULL) - info.st_mtime > ABANDONED_AFTER_SECONDS)
            unlink(entry.text);
        if (!is_entry(file->d_name)) continue;
        if (!total || info.st_mtime < oldest_time) *oldest = entry, oldest_time = info.st_mtime;
        total += info.st_size;
    }
    closedir(listing);
    return total;
}

static void evict_for(const tn_store *store, int64_t bytes) {
    path oldest = {""};
    while (scan_entries(store, &oldest) + bytes > store->limit_bytes && unlink(oldest.text) == 0) {
    }
}

/* This and name_by_content return 0 or an errno. */
static int copy_to_file(tn_channel *ch, const char *name) {
    int fd = open(name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600), error = 0;
    if (fd < 0) return errno;
    char piece[PIECE_BYTES];
    while (!error && ch->unread) {
        size_t size = ch->unread < PIECE_BYTES ? (size_t)ch->unread : PIECE_BYTES;
        tn_frame_get(ch, piece, (int64_t)size);
        error = tn_channel_ok(ch) ? tn_write_all(fd, piece, size) : ECONNRESET;
    }
    return close(fd) != 0 && !error ? errno : error;
}

static int name_by_content(const tn_store *store, const char *name) {
    tn_mapping file = tn_map_whole(name);
    if (!file.data) return errno;
    tn_hash hash;
    bool is_hashed = tn_sha256(file.data, file.size, &hash);
    tn_unmap(file);
    if (!is_hashed) return ENOMEM;
    return rename(name, path_of(store, tn_hex(hash).text, SUFFIX).text) == 0 ? 0 : errno;
}

tn_status tn_store_receive(const tn_store *store, tn_channel *ch, tn_error *err) {
    if (ch->unread > store->limit_bytes)
        return TN_ERROR(err, TN_UNSUPPORTED,
                        "the artifact has %" PRId64 " bytes, but the server keeps at most %" PRId64
                        " MiB; start it with a larger --store-mb",
                        ch->unread, store->limit_bytes >> 20);
    evict_for(store, ch->unread);
    path partial = partial_path(store, getpid());
    tn_make_folders_above(partial.text); /* the cache may have been deleted */
    int error = copy_to_file(ch, partial.text) ?: name_by_content(store, partial.text);
    if (!error) return TN_OK;
    unlink(partial.text);
    return TN_ERROR(err, TN_BAD_FILE, "cannot store the artifact in \"%s\": %s%s", store->folder, strerror(error),
                    tn_advice_for_write(error));
}
