/* Opens a line: to a serial port, or to an emulator that it starts. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#include "boards/line.h"
#include "support/file.h"
#include "support/process.h"

extern char **environ; /* NOLINT(readability-redundant-declaration): only glibc's headers declare it */

static void close_line(void *argument) {
    const tn_line *line = argument;
    if (line->fd >= 0) close(line->fd);
    if (line->lifeline >= 0) {
        shutdown(line->lifeline, SHUT_RDWR); /* which works even if a fork has a copy */
        close(line->lifeline);
    }
    while (line->keeper > 0 && waitpid(line->keeper, NULL, 0) < 0 && errno == EINTR) continue;
}

static tn_line *new_line(tn_ctx *c, const char *name) {
    tn_line *line = tn_copy(c, &(tn_line){name, -1, .lifeline = -1}, sizeof *line);
    tn_defer(c, close_line, line);
    return line;
}

static const char *advice_on(int error) {
    if (error == EACCES) return "join the group that owns it (on Debian or Ubuntu: usermod -aG dialout $USER)";
    if (error == EBUSY) return "close the terminal or debugger that has it";
    return "plug the board in, and name its port, such as /dev/ttyACM0";
}

tn_line *tn_open_serial_line(tn_ctx *c, const char *port) {
    tn_line *line = new_line(c, tn_format(c, "the board on %s", tn_quoted(c, port)));
    line->fd = open(port, O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    int error = errno;
    if (line->fd < 0)
        tn_fail(c, TN_REMOTE, "cannot open the port %s: %s; %s", tn_quoted(c, port), strerror(error), advice_on(error));
    struct termios mode;
    if (tcgetattr(line->fd, &mode) != 0)
        tn_fail(c, TN_BAD_ARGUMENT, "%s is not a serial port; %s", tn_quoted(c, port), advice_on(0));
    cfmakeraw(&mode);
    mode.c_cflag = (mode.c_cflag | CLOCAL | CREAD) & ~(tcflag_t)(CSTOPB | CRTSCTS);
    mode.c_iflag &= ~(tcflag_t)IXOFF;
    if (cfsetspeed(&mode, B115200) != 0 || tcsetattr(line->fd, TCSANOW, &mode) != 0)
        tn_fail(c, TN_REMOTE, "cannot set the port %s to 115200 baud; %s", tn_quoted(c, port), advice_on(0));
    return line;
}

/* Returns one end of a socket pair, and puts the other in `theirs`, with a number that does not collide with the
 * child's own descriptors. */
static int connected_pair(int *theirs) {
    enum { ABOVE_THE_CHILDS = 10 };
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0) return *theirs = -1;
    fcntl(ends[0], F_SETFD, FD_CLOEXEC);
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    *theirs = fcntl(ends[1], F_DUPFD_CLOEXEC, ABOVE_THE_CHILDS);
    close(ends[1]);
    return ends[0];
}

/* QEMU would outlive a parent that is killed. So a shell starts it, with the line on descriptor 3, and kills it when
 * the shell's own input closes, which happens however this process ends. QEMU's command is passed as the shell's
 * arguments, and is never part of the script. */
static const char keeper_script[] =
    "trap '' HUP INT QUIT TERM; \"$@\" <&3 >&3 3>&- & exec 3>&-; read -r _; kill -KILL $!; wait";

/* QEMU's multiplexer, with no escape character, is here for its buffer, which makes the line several times faster. */
#define UART_ON_STDIO " -chardev stdio,id=uart,signal=off,mux=on -echr 256 -serial chardev:uart"

static int spawn_keeper(tn_line *line, tn_strings words) {
    int uart, lifeline;
    line->fd = connected_pair(&uart);
    line->lifeline = connected_pair(&lifeline);
    int error = uart < 0 || lifeline < 0 ? errno : 0;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, lifeline, STDIN_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, line->log, O_WRONLY | O_CREAT, 0600);
    posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    posix_spawn_file_actions_adddup2(&actions, uart, 3);
    if (!error) error = posix_spawn(&line->keeper, words.v[0], &actions, NULL, (char *const *)words.v, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error) line->keeper = 0;
    if (uart >= 0) close(uart);
    if (lifeline >= 0) close(lifeline);
    return error;
}

tn_line *tn_start_emulator(tn_ctx *c, const tn_board *board, const char *image) {
    const char *qemu = tn_find_program(c, TN_QEMU), *log = tn_path_join(c, tn_temp_folder(c), "qemu.log");
    if (!qemu)
        tn_fail(c, TN_TOOLCHAIN,
                "%s is emulated, but " TN_QEMU " is not in PATH; install it (on Debian or Ubuntu: apt "
                "install " TN_QEMU ")",
                board->name);
    tn_line *line = new_line(c, tn_format(c, "the emulated %s", board->name));
    line->log = log;
    const char *first[] = {"/bin/sh", "-c", keeper_script, "sh", qemu, "-M", board->name, "-kernel", image};
    tn_strings words = {0}, rest = tn_words(c, TN_QEMU_OPTIONS UART_ON_STDIO, " ");
    for (int i = 0; i < TN_COUNT(first); i++) TN_PUSH(c, words, first[i]);
    TN_EACH (word, rest) TN_PUSH(c, words, word);
    TN_PUSH(c, words, NULL);
    int error = spawn_keeper(line, words);
    if (error) tn_fail(c, TN_TOOLCHAIN, "cannot start " TN_QEMU ": %s", strerror(error));
    return line;
}

void tn_fail_closed_line(tn_ctx *c, const tn_line *line) {
    if (!tn_is_emulated(line)) tn_fail(c, TN_REMOTE, "%s has gone; plug it in again", line->name);
    tn_bytes log = tn_map_file(c, line->log);
    tn_fail(c, TN_REMOTE, TN_QEMU " stopped while it ran %s; it must be version 6.1 or later%s", line->name,
            tn_first_lines(c, tn_format(c, "%.*s", (int)tn_imin((int64_t)log.size, 2048), (const char *)log.data)));
}
