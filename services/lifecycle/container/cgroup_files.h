/* The control files of a sandbox's cgroups, for the files behind cgroup.h. */
#pragma once

#include "services/lifecycle/container/cgroup.h"

enum {
    CGROUP_LIMITING = 1U << CONTROLLER_MEMORY | 1U << CONTROLLER_PIDS | 1U << CONTROLLER_CPU,
    CGROUP_POLL_LAST_US = 50000,
};

/* The name of something on this host's version. */
const char *cgroup_pick(const struct cgroup *cgroup, const char *v1, const char *v2);
/* Whether this is v1's memory hierarchy, in which a sandbox has only the workload's cgroup. */
bool cgroup_is_flat(const struct hierarchies *hierarchies, const char *node);
char *cgroup_path_in(const struct cgroup *cgroup, const char *node, const char *file);
char *cgroup_path_of(const struct cgroup *cgroup, enum controller controller, const char *file);
bool cgroup_inits_share_memory(const struct hierarchies *hierarchies);
int cgroup_set_text(const struct cgroup *cgroup, enum controller controller, const char *file,
                    const char *text, struct dsec_error *err);
int cgroup_set_number(const struct cgroup *cgroup, enum controller controller, const char *file,
                      uint64_t number, struct dsec_error *err);
/* "" if it cannot be read. */
char *cgroup_get_text(const struct cgroup *cgroup, enum controller controller, const char *file);
/* The number that follows `key`. */
uint64_t cgroup_get_number(const struct cgroup *cgroup, enum controller controller,
                           const char *file, const char *key);
uint64_t cgroup_resident_bytes(const struct cgroup *cgroup);
/* Sleeps a little longer each time. Returns false when the time is up. */
bool cgroup_wait_more(int64_t since_us, int64_t timeout_ms);
