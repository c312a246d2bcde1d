/* Packets with descriptors, over Unix sockets. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "common/base/error.h"

enum { PACKET_MAX_FDS = 253 }; /* The kernel's bound. */

/* Descriptors that it owns. */
struct packet_fds {
    size_t count;
    int fds[PACKET_MAX_FDS];
};

/* Takes `fd` over. Passes a failure on: returns false for a negative one, and keeps errno. */
bool packet_fds_add(struct packet_fds *set, int fd);
void packet_fds_close(struct packet_fds *set);
#define SCOPED_PACKET_FDS __attribute__((cleanup(packet_fds_close))) struct packet_fds

/* A peer that is gone is DSEC_UNAVAILABLE in both. */
int packet_send(int socket_fd, const void *data, size_t size, const int *fds, size_t fd_count,
                struct dsec_error *err);
/* Takes a packet of exactly `size` bytes. Its descriptors are added to `into`, even on failure. */
int packet_receive(int socket_fd, void *data, size_t size, struct packet_fds *into,
                   struct dsec_error *err);
/* Likewise, of `least` to `*size` bytes. Sets `size`. */
int packet_receive_some(int socket_fd, void *data, size_t least, size_t *size,
                        struct packet_fds *into, struct dsec_error *err);

/* A socket called `name` in a folder whose path may be of any length. `type` is as for socket(2).
 * Listening replaces an old socket of that name. */
int packet_listen(int folder_fd, const char *name, int type, int *ret_fd, struct dsec_error *err);
int packet_connect(int folder_fd, const char *name, int type, int *ret_fd, struct dsec_error *err);
