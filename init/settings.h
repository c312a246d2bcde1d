/* Init's arguments, which launch.h describes. A descriptor that was not given is -1. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/resource.h>

#include "common/base/error.h"
#include "init/launch.h"

struct settings {
    int listen_fd, seccomp_fd, ready_fd;
    int memory_events_fd, oom_fd, outer_oom_fd;
    int join_fds[INIT_JOINS_MAX];
    size_t join_count;
    uint64_t capabilities;
    struct rlimit open_files; /* As the launcher set it, for commands. */
    bool has_machine;         /* In a guest, all memory is the sandbox's own. */
};

#define SETTINGS_NONE                                                                              \
    ((struct settings){.listen_fd = -1,                                                            \
                       .seccomp_fd = -1,                                                           \
                       .ready_fd = -1,                                                             \
                       .memory_events_fd = -1,                                                     \
                       .oom_fd = -1,                                                               \
                       .outer_oom_fd = -1})

/* Notes the limit on open files, and closes every descriptor above 2 that the settings lack. */
int settings_complete(struct settings *settings, struct dsec_error *err);

/* Completes them too, and obeys INIT_OPTION_ENTER. */
int settings_parse(int count, char **arguments, struct settings *ret, struct dsec_error *err);
