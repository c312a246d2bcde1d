/* The isolation of a container, as data. Both launchers and microVMs read it, so that they cannot
 * differ. */
#pragma once

#include <stdint.h>

#define POLICY_HOSTNAME "sandbox"
#define POLICY_RESOLVER "127.0.0.11"

enum { POLICY_IDS = 65536 }; /* User and group ids in each sandbox. */

struct policy_mount {
    const char *target;
    const char *type;
    unsigned long flags;
    const char *data;
};

struct policy_flag {
    const char *name; /* As the OCI runtime specification spells it. */
    uint64_t bit;
};

struct policy_pair {
    const char *name;
    const char *value;
};

/* Each table ends with a row of zeros. */
extern const struct policy_mount policy_mounts[]; /* They follow furnish_dev. */
extern const struct policy_flag policy_mount_flags[];
extern const struct policy_flag policy_namespaces[];
/* What init starts with. It keeps some from the workload. */
extern const struct policy_flag policy_capabilities[];
extern const struct policy_pair policy_sysctls[];
/* Paths that this kernel lacks are skipped. */
extern const char *const policy_masked_paths[];
extern const char *const policy_read_only_paths[];

uint64_t policy_mask(const struct policy_flag *table);
uint64_t policy_workload_capabilities(void);

/* The mount data of the tmpfs that holds /dev and /dev/shm. The caller frees it. */
char *policy_dev_options(uint64_t memory_mb);
