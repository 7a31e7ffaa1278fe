/* The handlers that clean up after SIGINT, SIGTERM and SIGHUP. */
#include "support/signals.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "support/context.h"

static const int exit_signals[] = {SIGINT, SIGTERM, SIGHUP};

static pid_t process; /* the process that installed the handlers, or 0 */
static pthread_t thread;
static const char *exit_message;
static volatile sig_atomic_t *flag_to_set;
static tn_leftover *leftovers;

static sigset_t exit_signal_set(void) {
    sigset_t set;
    sigemptyset(&set);
    for (int i = 0; i < TN_COUNT(exit_signals); i++) sigaddset(&set, exit_signals[i]);
    return set;
}

sigset_t tn_hold_signals(void) {
    sigset_t set = exit_signal_set(), old;
    pthread_sigmask(SIG_BLOCK, &set, &old);
    return old;
}

void tn_release_signals(sigset_t held) { pthread_sigmask(SIG_SETMASK, &held, NULL); }

void tn_track(tn_leftover *leftover) {
    if (!process) return;
    sigset_t held = tn_hold_signals();
    leftover->next = leftovers;
    leftovers = leftover;
    tn_release_signals(held);
}

void tn_untrack(tn_leftover *leftover) {
    if (!process) return;
    sigset_t held = tn_hold_signals();
    tn_leftover **link = &leftovers;
    while (*link && *link != leftover) link = &(*link)->next;
    if (*link) *link = leftover->next;
    tn_release_signals(held);
}

/* Listing a folder allocates memory, which a signal handler must not do. execve is allowed, so the process replaces
 * itself with `rm`. */
static _Noreturn void remove_paths_and_exit(void) {
    enum { FIRST_PATH = 4, MAX_WORDS = 256 };
    const char *words[MAX_WORDS + 1] = {"sh", "-c", "command -p rm -rf -- \"$@\"; exit 1", "sh"};
    int count = FIRST_PATH;
    for (const tn_leftover *l = leftovers; l && count < MAX_WORDS; l = l->next)
        if (l->path) words[count++] = l->path;
    if (count > FIRST_PATH) execve("/bin/sh", (char *const *)words, (char *const[]){NULL});
    _exit(1);
}

static void end_or_flag(int number) {
    for (const tn_leftover *l = leftovers; l; l = l->next)
        if (l->stop) l->stop(l->argument);
    if (flag_to_set) {
        *flag_to_set = number;
        return;
    }
    if (getpid() != process) _exit(1); /* a forked child leaves the cleanup to its parent */
    ssize_t written = write(STDERR_FILENO, exit_message, strlen(exit_message));
    (void)written;
    remove_paths_and_exit();
}

/* The signal may arrive on a GPU driver's thread while the main thread is changing the list of leftovers. It is
 * therefore forwarded to the main thread, which blocks it during such changes. */
static void handle(int number) {
    int saved = errno;
    if (pthread_equal(pthread_self(), thread)) end_or_flag(number);
    else pthread_kill(thread, number);
    errno = saved;
}

/* A signal that is already ignored, as under nohup, stays ignored. */
void tn_exit_on_signals(const char *message) {
    process = getpid(), thread = pthread_self(), exit_message = message;
    struct sigaction old, action = {.sa_handler = handle, .sa_mask = exit_signal_set(), .sa_flags = SA_RESTART};
    for (int i = 0; i < TN_COUNT(exit_signals); i++)
        if (sigaction(exit_signals[i], NULL, &old) == 0 && old.sa_handler != SIG_IGN)
            sigaction(exit_signals[i], &action, NULL);
}

void tn_flag_signals(volatile sig_atomic_t *flag) { flag_to_set = flag; }
