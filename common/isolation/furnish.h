/* Makes a sandbox's root from policy.h, for the direct launcher and in a microVM. All of it blocks,
 * and needs root in the caller's mount, network and UTS namespaces. */
#pragma once

#include <stdint.h>

#include "common/base/error.h"

/* The layer on top of every image: the files that Docker supplies too, and the folders on which
 * things are mounted. What exists is left alone. */
int furnish_platform_layer(const char *folder, const char *resolver, struct dsec_error *err);

/* Makes a path of the image read-only. DSEC_INVALID if there is none such. */
int furnish_protect(int root_fd, const char *wanted, struct dsec_error *err);

/* Brings up that of the caller's network namespace. */
int furnish_loopback(struct dsec_error *err);

/* Mounts /dev, which is `folder`, and /dev/shm. */
int furnish_dev(const char *folder, uint64_t memory_mb, struct dsec_error *err);

/* Mounts /proc, /sys and /dev below the working directory, and brings loopback up. The folder
 * `empty` masks others; if it is NULL, one is made. Likewise `sysfs`, a mount with the policy's
 * flags, is bound to /sys. */
int furnish(uint64_t memory_mb, const char *host_devices, const char *empty, const char *sysfs,
            struct dsec_error *err);
/* Moves those mounts to another root, sized anew, and the working directory with them. */
int furnish_move(const char *root, uint64_t memory_mb, struct dsec_error *err);

/* Makes the working directory the root of all processes that share ours, and unmounts the rest. */
int furnish_enter(struct dsec_error *err);
