/*
 * One sandbox's cgroups, on v1 or v2. The limits are on the workload alone, so that init outlives
 * it. On v2 both are children of the sandbox's cgroup; on v1, where inner cgroups may hold
 * processes and each costs kernel memory, init sits in the sandbox's own.
 *
 * A memory cgroup costs 16 bytes for each mounted file system of the host, or 300 KiB among 3,200
 * containers. So where v1 has a hierarchy for memory alone, the sandbox's cgroup there is the
 * workload's, and init, which starts in it, moves up into the node's.
 *
 * Everything here blocks, and is safe on any thread.
 */
#pragma once

#include <stdatomic.h>

#include "common/keeper/packet.h"
#include "services/lifecycle/backend.h"
#include "services/lifecycle/container/hierarchy.h"

struct cgroup {
    const struct hierarchies *hierarchies;
    char id[BACKEND_MAX_ID_LENGTH + 1];
};

/* `hierarchies` is the node's at first. For a best-effort sandbox these two change it to their
 * `idle`. The first is for one that another process may have made. */
void cgroup_locate(struct cgroup *cgroup);
int cgroup_make(struct cgroup *cgroup, bool best_effort, struct dsec_error *err);
/* Until cgroup_limit(), it has a tenth of the weight of a sandbox with one CPU. */
int cgroup_yield(const struct cgroup *cgroup, struct dsec_error *err);
int cgroup_limit(const struct cgroup *cgroup, const struct backend_spec *spec,
                 struct dsec_error *err);
/* Does nothing if the ids are the same, as they must be on v2. */
int cgroup_rename(const struct cgroup *old, const struct cgroup *cgroup, struct dsec_error *err);
/* Kills whatever is still in them. Succeeds if they are gone. The id "" is the node's own. */
int cgroup_remove(const struct cgroup *cgroup, struct dsec_error *err);

/* sweep.c. Likewise for all of the node's. */
int cgroup_remove_all(const struct config *config, struct dsec_error *err);

/* Init's cgroup as an OCI runtime wants it named. The caller frees it. */
char *cgroup_runtime_path(const struct cgroup *cgroup);
/* Adds the ways into init's cgroups, as launch.h describes them. */
int cgroup_open_entries(const struct cgroup *cgroup, struct packet_fds *into,
                        struct dsec_error *err);
/* Adds files. A process with one thread that writes "0" to each is then the workload. */
int cgroup_open_workload(const struct cgroup *cgroup, struct packet_fds *into,
                         struct dsec_error *err);
/* Adds what init needs of the workload's cgroups, and sets `options[i]` to the option of init
 * that names `into->fds[i]`. */
int cgroup_open_for_init(const struct cgroup *cgroup, struct packet_fds *into, const char **options,
                         struct dsec_error *err);

/* As backend_ops.open_controls. */
int cgroup_open_controls(const struct cgroup *cgroup, struct packet_fds *into,
                         struct dsec_error *err);

bool cgroup_holds_init(const struct cgroup *cgroup, pid_t pid);
bool cgroup_is_frozen(const struct cgroup *cgroup);
/* Waits until all is frozen. A failure leaves it thawed. */
int cgroup_freeze(const struct cgroup *cgroup, struct dsec_error *err);
int cgroup_thaw(const struct cgroup *cgroup, struct dsec_error *err);
/* Sends SIGKILL to every process, frozen or not. */
void cgroup_kill(const struct cgroup *cgroup);
/* Pushes memory out until none is left, or until a signal arrives while `stop` is set. */
void cgroup_reclaim(const struct cgroup *cgroup, const atomic_bool *stop);

/* Fills in all but the disk. What cannot be read is 0. */
void cgroup_usage(const struct cgroup *cgroup, struct backend_usage *usage);
/* Init has no limit of its own, so each such kill was the host's. The first counts for an init with
 * a memory cgroup of its own, and the second for all those in the node's. */
uint64_t cgroup_init_oom_kills(const struct cgroup *cgroup);
uint64_t cgroup_shared_oom_kills(const struct hierarchies *hierarchies);
