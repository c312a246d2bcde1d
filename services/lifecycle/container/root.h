/* A sandbox's root: an overlay of idmapped mounts, so that owners on disk are those seen inside.
 * All of this blocks, runs as the host's root, and changes only the calling thread. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/base/error.h"

#define ROOT_FOLDER "root"
/* The two folders in a sandbox's writable mount. */
#define ROOT_UPPER "upper"
#define ROOT_WORK "work"

struct root_plan {
    uint32_t first_id; /* The host's id for the sandbox's root. */
    int user_namespace_fd;
    const int *mount_fds; /* Detached mounts: one for writes, and then the layers, lowest first. */
    size_t layer_count;
    const char *const *protect;
    size_t protect_count;
};

/* Mounts it at ROOT_FOLDER, and its parts beside that. The working directory must be a scratch
 * folder, in a mount namespace of the sandbox's own. */
int root_mount(const struct root_plan *plan, struct dsec_error *err);

/* Files are made with this owner from now on, and the host's capabilities stay. 0 ends it. */
void root_act_as(uint32_t id);

/* A read-only, detached mount of a device or library of the host. */
int root_take_bind(const char *host_path, int *ret_fd, struct dsec_error *err);
/* Makes a mount point of its kind, if there is none, and puts it there. */
int root_attach_bind(int fd, const char *path, struct dsec_error *err);
