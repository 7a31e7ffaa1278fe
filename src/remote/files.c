/* Maps whole files, and formats hashes. */
#include "remote/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

tn_mapping tn_map_whole(const char *path) {
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) return (tn_mapping){0};
    struct stat info = {0};
    void *data = MAP_FAILED;
    errno = EFBIG;
    if (fstat(fd, &info) == 0 && info.st_size <= PTRDIFF_MAX)
        data = mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    int cause = errno;
    close(fd);
    errno = cause;
    return data == MAP_FAILED ? (tn_mapping){0} : (tn_mapping){data, (size_t)info.st_size};
}

void tn_unmap(tn_mapping mapping) {
    if (mapping.data) munmap(mapping.data, mapping.size);
}

tn_hex_text tn_hex(tn_hash hash) {
    tn_hex_text hex;
    for (int i = 0; i < TN_HASH_BYTES; i++) snprintf(hex.text + 2 * i, 3, "%02x", hash.bytes[i]);
    return hex;
}
