/* The node's own cgroup in each of the host's hierarchies, for the sandboxes of all backends.
 *
 * Best-effort sandboxes have a second one beside it, with `cpu.idle`. The scheduler compares only
 * siblings, so within the first they would not yield to the services.
 *
 * Everything here blocks briefly. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "common/base/cleanup.h"
#include "common/base/error.h"

struct config;

#define HIERARCHIES_ROOT "/sys/fs/cgroup"

enum controller {
    CONTROLLER_MEMORY,
    CONTROLLER_PIDS,
    CONTROLLER_CPU,
    CONTROLLER_CPUACCT,
    CONTROLLER_FREEZER,
    CONTROLLER_COUNT
};
enum { HIERARCHIES_MAX = 24 };

struct hierarchy {
    char *folder;         /* The node's. Where we use no controller, only a runtime makes it. */
    unsigned controllers; /* A bit for each. */
};

struct hierarchies {
    bool unified;       /* cgroup v2. */
    bool moved;         /* The node's cgroups were made by a process that ran in other cgroups. */
    char *runtime_path; /* The node's cgroup as an OCI runtime wants it named. */
    const char *folders[CONTROLLER_COUNT];
    size_t count;
    struct hierarchy all[HIERARCHIES_MAX];
    struct hierarchies *idle; /* The second one. NULL in that itself. */
};

/*
 * Finds the cgroups that are noted in the node's state folder, or else chooses new ones: below this
 * process's, or on v2 below container.cgroup if that is set. With `create` they are made and noted.
 */
int hierarchies_open(const struct config *config, bool create, struct hierarchies **ret,
                     struct dsec_error *err);
void hierarchies_free(struct hierarchies *hierarchies);
DEFINE_CLEANUP(struct hierarchies *, hierarchies_free)

/* Gives the best-effort sandboxes a tenth of the ordinary weight, or makes them idle again. */
int hierarchies_lend_cpu(const struct hierarchies *hierarchies, bool lent, struct dsec_error *err);

/* Puts a process where `runtime_path` leads to the node's cgroups. */
int hierarchies_host_runtime(const struct hierarchies *hierarchies, pid_t pid,
                             struct dsec_error *err);
