#include "support/process.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/file.h"

extern char **environ; /* NOLINT(readability-redundant-declaration): only glibc's headers declare it */

enum { KEPT_BYTES = 1 << 14 };

typedef struct {
    char **argv;
    char *output;
    size_t output_bytes;
    pid_t pid;
    int error;  /* why it could not be started */
    int status; /* as waitpid gives it */
} child;

static bool is_program(const char *path) { return tn_is_file(path) && access(path, X_OK) == 0; }

const char *tn_find_program(tn_ctx *c, const char *name) {
    if (strchr(name, '/')) return is_program(name) ? name : NULL;
    const char *search = getenv("PATH");
    char *rest = tn_format(c, "%s", search ? search : "/usr/local/bin:/usr/bin:/bin");
    for (const char *folder; (folder = strsep(&rest, ":"));) {
        const char *path = tn_path_join(c, *folder ? folder : ".", name);
        if (is_program(path)) return path;
    }
    return NULL;
}

/* If another thread's child inherited the writing end, the output would not end until that child did. */
static int open_pipe(int ends[2]) {
#ifdef __APPLE__
    return pipe(ends) || fcntl(ends[0], F_SETFD, FD_CLOEXEC) || fcntl(ends[1], F_SETFD, FD_CLOEXEC);
#else
    return pipe2(ends, O_CLOEXEC);
#endif
}

static int spawn(child *job, int output_fd) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output_fd, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output_fd, STDERR_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    /* A compiler that inherits an ignored SIGCHLD cannot wait for its own passes. */
    sigset_t none, usual;
    sigemptyset(&none);
    sigemptyset(&usual);
    sigaddset(&usual, SIGCHLD);
    sigaddset(&usual, SIGPIPE);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &usual);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    int error = posix_spawn(&job->pid, job->argv[0], &actions, &attributes, job->argv, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

/* Returns where to read its output, or -1. */
static int start(child *job) {
    int ends[2];
    if (open_pipe(ends) != 0) {
        job->error = errno;
        return -1;
    }
    job->error = spawn(job, ends[1]);
    close(ends[1]);
    if (!job->error) return ends[0];
    close(ends[0]);
    return -1;
}

/* Returns false once the output has ended. What does not fit is dropped, so that the child never blocks. */
static bool collect(child *job, int fd) {
    char piece[4096];
    ssize_t got = read(fd, piece, sizeof piece);
    if (got <= 0) return got < 0 && errno == EINTR;
    size_t kept = (size_t)tn_imin(got, KEPT_BYTES - (int64_t)job->output_bytes);
    memcpy(job->output + job->output_bytes, piece, kept);
    job->output_bytes += kept;
    return true;
}

/* If the application ignores SIGCHLD the status is lost, and stays 0. A failure then shows as a missing result. */
static void reap(child *job) {
    while (waitpid(job->pid, &job->status, 0) < 0 && errno == EINTR) continue;
}

/* Nothing here can unwind, so no child is ever left behind. */
static void run_children(child *jobs, int count, int at_once, struct pollfd *pipes, int *owners) {
    bool failed = false;
    for (int next = 0, running = 0; running > 0 || (next < count && !failed);) {
        if (next < count && !failed && running < at_once) {
            owners[running] = next;
            pipes[running] = (struct pollfd){start(&jobs[next++]), POLLIN};
            if (pipes[running].fd >= 0) running++;
            else failed = true;
            continue;
        }
        if (poll(pipes, (nfds_t)running, -1) < 0) continue;
        for (int i = running - 1; i >= 0; i--) {
            child *job = &jobs[owners[i]];
            if (!pipes[i].revents || collect(job, pipes[i].fd)) continue;
            close(pipes[i].fd);
            reap(job);
            failed |= job->status != 0;
            pipes[i] = pipes[--running];
            owners[i] = owners[running];
        }
    }
}

static const char *problem_of(tn_ctx *c, const child *job) {
    if (job->error) return tn_format(c, "could not be started (%s)", strerror(job->error));
    if (WIFSIGNALED(job->status)) return tn_format(c, "was killed by signal %d", WTERMSIG(job->status));
    return job->status ? tn_format(c, "exited with status %d", WEXITSTATUS(job->status)) : NULL;
}

const tn_command *tn_run_commands(tn_ctx *c, tn_command *commands, int count, int at_once) {
    TN_ASSERT(c, at_once > 0);
    child *jobs = TN_NEW(c, child, count);
    for (int i = 0; i < count; i++) {
        tn_strings arguments = commands[i].arguments;
        TN_ASSERT(c, arguments.len > 0);
        jobs[i].argv = TN_NEW(c, char *, arguments.len + 1);
        memcpy(jobs[i].argv, arguments.v, (size_t)arguments.len * sizeof arguments.v[0]);
        jobs[i].output = tn_alloc(c, KEPT_BYTES + 1);
    }
    run_children(jobs, count, at_once, TN_NEW(c, struct pollfd, at_once), TN_NEW(c, int, at_once));
    const tn_command *first_failure = NULL;
    for (int i = 0; i < count; i++) {
        commands[i].output = jobs[i].output;
        commands[i].problem = problem_of(c, &jobs[i]);
        if (commands[i].problem && !first_failure) first_failure = &commands[i];
    }
    return first_failure;
}
