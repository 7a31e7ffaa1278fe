/* Runs a command, and then prints its peak resident memory in bytes on a line of its own.
 *
 * Python cannot measure this itself: a child's peak starts at the size of the process that it was forked from. */
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __APPLE__
enum { RSS_UNIT = 1 };
#else
enum { RSS_UNIT = 1024 };
#endif

int main(int argc, char **argv) {
    if (argc < 2) {
        fprintf(stderr, "usage: peak_memory COMMAND...\n");
        return 2;
    }
    pid_t child = fork();
    if (child == 0) {
        execvp(argv[1], argv + 1);
        perror(argv[1]);
        _exit(127);
    }
    int status;
    struct rusage usage;
    if (child < 0 || wait4(child, &status, 0, &usage) < 0) {
        perror("peak_memory");
        return 1;
    }
    printf("\n%lld\n", (long long)usage.ru_maxrss * RSS_UNIT);
    if (WIFEXITED(status)) return WEXITSTATUS(status);
    fprintf(stderr, "%s\n", strsignal(WTERMSIG(status)));
    return 128 + WTERMSIG(status);
}
