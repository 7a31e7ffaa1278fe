/* Listening, accepting and connecting. */
#include "remote/net.h"

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "runtime/error.h"

static void turn_on(int fd, int level, int option) { setsockopt(fd, level, option, &(int){1}, sizeof(int)); }

static int with_options(int fd) {
    if (fd < 0) return fd;
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    fcntl(fd, F_SETFL, O_NONBLOCK);
    turn_on(fd, IPPROTO_TCP, TCP_NODELAY);
    turn_on(fd, SOL_SOCKET, SO_KEEPALIVE);
    return fd;
}

static int close_and_fail(int fd) {
    int cause = errno;
    if (fd >= 0) close(fd);
    errno = cause;
    return -1;
}

static tn_address name_of(const struct sockaddr_storage *address, socklen_t size) {
    char host[64] = "?", port[8] = "?";
    getnameinfo((const struct sockaddr *)address, size, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    tn_address name;
    snprintf(name.text, sizeof name.text, strchr(host, ':') ? "[%s]:%s" : "%s:%s", host, port);
    return name;
}

static tn_status resolve(const char *host, int port, struct addrinfo **found, tn_error *err) {
    char service[16];
    snprintf(service, sizeof service, "%d", port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    int failure = getaddrinfo(host, service, &hints, found);
    if (!failure) return TN_OK;
    return TN_ERROR(err, TN_REMOTE, "cannot find the host '%.300s': %s", host, gai_strerror(failure));
}

static int listen_at(const struct addrinfo *at) {
    int fd = with_options(socket(at->ai_family, SOCK_STREAM, 0));
    if (fd < 0) return -1;
    turn_on(fd, SOL_SOCKET, SO_REUSEADDR);
    return bind(fd, at->ai_addr, at->ai_addrlen) == 0 && listen(fd, SOMAXCONN) == 0 ? fd : close_and_fail(fd);
}

tn_status tn_listen(const char *host, int port, int *fd, tn_address *bound, tn_error *err) {
    struct addrinfo *found;
    TN_TRY(resolve(host, port, &found, err));
    *fd = -1;
    for (const struct addrinfo *at = found; at && *fd < 0; at = at->ai_next) *fd = listen_at(at);
    int cause = errno;
    freeaddrinfo(found);
    if (*fd < 0)
        return TN_ERROR(err, TN_REMOTE, "cannot listen on port %d of %.300s: %s; choose another %s", port, host,
                        strerror(cause), cause == EADDRNOTAVAIL ? "--host" : "--port, or 0 for any that is free");
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    getsockname(*fd, (struct sockaddr *)&address, &size);
    *bound = name_of(&address, size);
    return TN_OK;
}

int tn_accept(int listener, tn_address *peer) {
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    int fd = with_options(accept(listener, (struct sockaddr *)&address, &size));
    if (fd >= 0) *peer = name_of(&address, size);
    /* Out of descriptors: pause, or the caller's loop would spin. */
    else if (errno == EMFILE || errno == ENFILE) poll(NULL, 0, 100);
    return fd;
}

static int connect_to(const struct addrinfo *at, int timeout_ms) {
    int fd = with_options(socket(at->ai_family, SOCK_STREAM, 0));
    if (fd < 0 || (connect(fd, at->ai_addr, at->ai_addrlen) != 0 && errno != EINPROGRESS)) return close_and_fail(fd);
    int ready = 0, cause = ETIMEDOUT;
    for (int64_t end = tn_clock_ms() + timeout_ms, left = timeout_ms; ready <= 0 && left > 0;
         left = end - tn_clock_ms())
        ready = poll(&(struct pollfd){fd, POLLOUT}, 1, (int)left);
    if (ready > 0) getsockopt(fd, SOL_SOCKET, SO_ERROR, &cause, &(socklen_t){sizeof cause});
    errno = cause;
    return cause ? close_and_fail(fd) : fd;
}

static bool split(const char *address, tn_address *host, int *port) {
    const char *colon = strrchr(address, ':');
    if (!colon || colon == address || colon - address >= (int)sizeof host->text) return false;
    char *end;
    long number = strtol(colon + 1, &end, 10);
    int brackets = address[0] == '[' && colon[-1] == ']';
    snprintf(host->text, sizeof host->text, "%.*s", (int)(colon - address) - 2 * brackets, address + brackets);
    *port = (int)number;
    return !*end && number >= 1 && number <= UINT16_MAX;
}

tn_status tn_dial(const char *address, int timeout_ms, int *fd, tn_error *err) {
    tn_address host;
    int port;
    if (!split(address, &host, &port))
        return TN_ERROR(err, TN_BAD_ARGUMENT, "an address is HOST:PORT, such as board:9090, not '%.300s'", address);
    struct addrinfo *found;
    TN_TRY(resolve(host.text, port, &found, err));
    *fd = -1;
    for (const struct addrinfo *at = found; at && *fd < 0; at = at->ai_next) *fd = connect_to(at, timeout_ms);
    int cause = errno;
    freeaddrinfo(found);
    if (*fd >= 0) return TN_OK;
    return TN_ERROR(err, TN_REMOTE,
                    "cannot connect to %s: %s; check that `tenon serve` or `tenon relay` runs there, with a --host "
                    "that this machine can reach",
                    address, strerror(cause));
}

bool tn_socket_pair(int fds[2]) {
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, fds) != 0) return false;
    with_options(fds[0]), with_options(fds[1]);
    return true;
}
