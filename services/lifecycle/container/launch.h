/* Between lifecycle and dsec-spawner: one packet for each sandbox, and replies on its own socket.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "common/base/error.h"
#include "services/lifecycle/container/root.h"

/* The spawner mounts over this in its own namespace. Unlike the state folder, it exists on every
 * host, and a sandbox's unprivileged ids may walk to it. */
#define LAUNCH_STAGE "/dev/shm"
#define LAUNCH_ROOT LAUNCH_STAGE "/" ROOT_FOLDER
#define LAUNCH_BINDS LAUNCH_STAGE "/binds" /* The host's side of each bind, by its number. */

enum {
    LAUNCH_VERSION = 3,
    LAUNCH_SOCKET_FD = 3, /* The spawner's end. */
    LAUNCH_TEXT_BYTES = 32768,
    LAUNCH_MAX_ARGUMENTS = 64,
    /* Inherited descriptors are numbered from standard error on, and init's program is next. */
    LAUNCH_FIRST_INHERITED_FD = 2,
    LAUNCH_PROGRAM_FD = 3,
};

/*
 * Its descriptors, in order: the socket for replies; `entry_count` ways into init's cgroups;
 * `inherited_count` for init; and, for a runtime, the mounts of struct root_plan.
 *
 * Init inherits the socket after the other descriptors, and closes it when it is ready. A direct
 * request makes a blank (see blank.c). Its first reply has init's id and a pidfd, and a second says
 * why init will never be ready.
 */
struct launch_request {
    uint32_t version;
    uint32_t first_id; /* The host's id for the sandbox's root. */
    uint64_t memory_mb;
    uint32_t entry_count, inherited_count, layer_count;
    uint32_t protect_count, bind_count, argument_count;
    bool direct;    /* The arguments are init's. Otherwise they are an OCI runtime's. */
    bool unified;   /* The one entry is a cgroup v2 folder. Otherwise each is a `tasks` file. */
    bool own_sysfs; /* Otherwise a direct sandbox has the node's, which shows no network. */
    uint32_t text_bytes;          /* The packet ends with them. */
    char text[LAUNCH_TEXT_BYTES]; /* Protected paths, binds and arguments, each with a NUL. */
};

struct launch_reply {
    pid_t pid;
    struct dsec_error error; /* Its code is 0 on success. */
};
