// Preloaded into Chromium, this lets it connect to 127.0.0.0/8 alone.
// No flag stops it from testing its route to a public IPv6 address.

#include <errno.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static int is_outside(const struct sockaddr *address) {
    if (address->sa_family != AF_INET) {
        return address->sa_family == AF_INET6;
    }
    return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> IN_CLASSA_NSHIFT != IN_LOOPBACKNET;
}

int connect(int socket, const struct sockaddr *address, socklen_t length) {
    if (is_outside(address)) {
        errno = ENETUNREACH;
        return -1;
    }
    return (int)syscall(SYS_connect, socket, address, length);
}
