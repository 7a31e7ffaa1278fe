/* Signal handling for the `tenon` command. Ctrl-C ends the process at once, after stopping its children and removing
 * its temporary files. A library must not touch an application's signal handlers, so tracking does nothing until
 * tn_exit_on_signals is called. */
#ifndef TN_SUPPORT_SIGNALS_H
#define TN_SUPPORT_SIGNALS_H

#include <signal.h>

/* Something to clean up on a signal: a file or folder to remove, or processes to stop. */
typedef struct tn_leftover {
    const char *path;
    void (*stop)(void *argument); /* called from the signal handler */
    void *argument;
    struct tn_leftover *next;
} tn_leftover;

void tn_track(tn_leftover *leftover);
void tn_untrack(tn_leftover *leftover);

/* Installs handlers for SIGINT, SIGTERM and SIGHUP that clean up, print the message and exit with status 1. After this,
 * only the calling thread may compile. */
void tn_exit_on_signals(const char *message);
/* Changes those handlers so that they stop the tracked processes and set the flag, but do not exit. */
void tn_flag_signals(volatile sig_atomic_t *flag);

/* Blocks those three signals on this thread, until tn_release_signals is called with the result. */
sigset_t tn_hold_signals(void);
void tn_release_signals(sigset_t held);

#endif
