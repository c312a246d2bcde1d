#include "common/keeper/packet.h"

#include <assert.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "common/base/cleanup.h"

enum { BACKLOG = 128 };

union control {
    struct cmsghdr header;
    char space[CMSG_SPACE(PACKET_MAX_FDS * sizeof(int))];
};

bool packet_fds_add(struct packet_fds *set, int fd)
{
    assert(set->count < PACKET_MAX_FDS);
    if (fd >= 0)
        set->fds[set->count++] = fd;
    return fd >= 0;
}

void packet_fds_close(struct packet_fds *set)
{
    while (set->count > 0)
        fd_release(&set->fds[--set->count]);
}

static int fail_on_socket(const char *action, struct dsec_error *err)
{
    bool gone = errno == EPIPE || errno == ECONNRESET || errno == ECONNREFUSED || errno == ENOENT;
    return dsec_fail(err, gone ? DSEC_UNAVAILABLE : DSEC_OS, errno, "%s", action);
}

int packet_send(int socket_fd, const void *data, size_t size, const int *fds, size_t fd_count,
                struct dsec_error *err)
{
    assert(fd_count <= PACKET_MAX_FDS);
    union control control = {.space = {0}};
    struct iovec part = {(void *)data, size};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    if (fd_count > 0) {
        message.msg_control = &control;
        message.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
        control.header.cmsg_len = CMSG_LEN(fd_count * sizeof(int));
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(control.space + CMSG_LEN(0), fds, fd_count * sizeof(int));
    }
    if (TEMP_FAILURE_RETRY(sendmsg(socket_fd, &message, MSG_NOSIGNAL)) < 0)
        return fail_on_socket("send", err);
    return 0;
}

int packet_receive_some(int socket_fd, void *data, size_t least, size_t *size,
                        struct packet_fds *into, struct dsec_error *err)
{
    union control control = {.space = {0}};
    struct iovec part = {data, *size};
    struct msghdr message = {
        .msg_iov = &part,
        .msg_iovlen = 1,
        .msg_control = &control,
        .msg_controllen = CMSG_LEN((PACKET_MAX_FDS - into->count) * sizeof(int)),
    };
    ssize_t received = TEMP_FAILURE_RETRY(recvmsg(socket_fd, &message, MSG_CMSG_CLOEXEC));
    if (received < 0)
        return fail_on_socket("receive", err);
    if (message.msg_controllen > 0 && control.header.cmsg_type == SCM_RIGHTS) {
        size_t bytes = control.header.cmsg_len - CMSG_LEN(0);
        memcpy(into->fds + into->count, control.space + CMSG_LEN(0), bytes);
        into->count += bytes / sizeof(int);
    }
    if (received == 0)
        return dsec_fail(err, DSEC_UNAVAILABLE, 0, "it closed the connection");
    if (message.msg_flags & MSG_CTRUNC)
        return dsec_fail(err, DSEC_OS, EMFILE, "receive descriptors");
    if ((size_t)received < least || (message.msg_flags & MSG_TRUNC))
        return dsec_fail(err, DSEC_PLATFORM, 0, "a packet has the wrong size for this version");
    *size = received;
    return 0;
}

int packet_receive(int socket_fd, void *data, size_t size, struct packet_fds *into,
                   struct dsec_error *err)
{
    return packet_receive_some(socket_fd, data, size, &size, into, err);
}

static struct sockaddr_un address_in(int folder_fd, const char *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    (void)snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%s", folder_fd,
                   name);
    return address;
}

int packet_listen(int folder_fd, const char *name, int type, int *ret_fd, struct dsec_error *err)
{
    struct sockaddr_un address = address_in(folder_fd, name);
    SCOPED_FD fd = socket(AF_UNIX, type | SOCK_CLOEXEC, 0);
    (void)unlinkat(folder_fd, name, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) < 0 ||
        listen(fd, BACKLOG) < 0)
        return dsec_fail(err, DSEC_OS, errno, "listen on %s", name);
    *ret_fd = fd_move(&fd);
    return 0;
}

int packet_connect(int folder_fd, const char *name, int type, int *ret_fd, struct dsec_error *err)
{
    struct sockaddr_un address = address_in(folder_fd, name);
    SCOPED_FD fd = socket(AF_UNIX, type | SOCK_CLOEXEC, 0);
    if (fd < 0 || TEMP_FAILURE_RETRY(connect(fd, (struct sockaddr *)&address, sizeof address)) < 0)
        return fail_on_socket("connect", err);
    *ret_fd = fd_move(&fd);
    return 0;
}
