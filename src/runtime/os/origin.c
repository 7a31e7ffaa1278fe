/* Reads large blocks of an artifact in parallel. Most of the time of loading goes to page faults, especially in a
 * virtual machine, whose host must also back each page. That work scales across cores. The checksum is serial, so one
 * thread computes it while the others keep reading. */
#include "runtime/os/origin.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/os/memory.h"
#include "runtime/os/platform.h"
#include "runtime/pool.h"

/* A piece is one huge page, so that no two threads wait for the same page fault. */
enum { PIECE_BYTES = TN_HUGE_PAGE, PIECES_PER_THREAD = 4, MAX_THREADS = 8 };

int tn_origin_read(const tn_origin *origin, uint64_t at, void *into, size_t size) {
    if (origin->memory) memcpy(into, origin->memory + at, size);
    for (size_t done = 0; !origin->memory && done < size;) {
        ssize_t got = pread(origin->fd, (char *)into + done, size - done, (off_t)(at + done));
        if (got < 0 && errno == EINTR) continue;
        if (got <= 0) return got ? errno : -1;
        done += (size_t)got;
    }
    return 0;
}

typedef struct {
    const tn_origin *origin;
    uint64_t at;
    char *into;
    size_t pieces;
    tn_checksum *sum;
    atomic_bool *is_read; /* one flag for each piece, and a sentinel that stays false */
    atomic_size_t next;
} copy;

static void sum_what_is_read(const copy *job) {
    while (atomic_load(&job->is_read[job->sum->size / PIECE_BYTES]))
        tn_checksum_add(job->sum, job->into + job->sum->size, PIECE_BYTES);
}

static void read_pieces(void *argument, int share) {
    copy *job = argument;
    for (size_t piece; (piece = atomic_fetch_add(&job->next, 1)) < job->pieces;) {
        size_t offset = piece * PIECE_BYTES;
        if (tn_origin_read(job->origin, job->at + offset, job->into + offset, PIECE_BYTES) != 0) return;
        atomic_store(&job->is_read[piece], true);
        if (share == 0) sum_what_is_read(job);
    }
}

void tn_origin_read_in_parallel(const tn_origin *origin, uint64_t at, void *into, size_t size, tn_checksum *sum) {
    copy job = {origin, at, into, size / PIECE_BYTES, sum};
    size_t threads = job.pieces / PIECES_PER_THREAD, cores = threads < 2 ? 1 : (size_t)tn_platform_cores();
    if (threads > cores) threads = cores;
    tn_thread_pool *pool;
    if (threads < 2 || tn_thread_pool_create(threads < MAX_THREADS ? (int)threads : MAX_THREADS, &pool, NULL) != TN_OK)
        return;
    job.is_read = calloc(job.pieces + 1, sizeof *job.is_read);
    if (job.is_read) tn_thread_pool_run(pool, read_pieces, &job);
    tn_thread_pool_free(pool);
    if (job.is_read) sum_what_is_read(&job);
    free(job.is_read);
}
