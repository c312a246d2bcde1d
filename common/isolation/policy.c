#include "common/isolation/policy.h"

#include <inttypes.h>
#include <sched.h>
#include <sys/mount.h>

#include "common/base/text.h"
#include "init/launch.h"

enum { INERT = MS_NOSUID | MS_NOEXEC | MS_NODEV };

const struct policy_mount policy_mounts[] = {
    {"/proc", "proc", INERT, ""},
    {"/sys", "sysfs", INERT | MS_RDONLY, ""},
    {"/dev/pts", "devpts", MS_NOSUID | MS_NOEXEC,
     "newinstance,ptmxmode=0666,mode=0620,gid=5,max=256"},
    {0},
};

const struct policy_flag policy_mount_flags[] = {
    {"nosuid", MS_NOSUID}, {"noexec", MS_NOEXEC}, {"nodev", MS_NODEV}, {"ro", MS_RDONLY}, {0},
};

const struct policy_flag policy_namespaces[] = {
    {"user", CLONE_NEWUSER},   {"mount", CLONE_NEWNS},
    {"pid", CLONE_NEWPID},     {"ipc", CLONE_NEWIPC},
    {"network", CLONE_NEWNET}, {"cgroup", CLONE_NEWCGROUP},
    {"uts", CLONE_NEWUTS},     {0},
};

#define CAPABILITY(name) #name, 1ULL << (name)

/* Docker's, less two that a user namespace makes useless, and then the two that are init's alone.
 */
const struct policy_flag policy_capabilities[] = {
    {CAPABILITY(CAP_CHOWN)},
    {CAPABILITY(CAP_DAC_OVERRIDE)},
    {CAPABILITY(CAP_FOWNER)},
    {CAPABILITY(CAP_FSETID)},
    {CAPABILITY(CAP_KILL)},
    {CAPABILITY(CAP_SETGID)},
    {CAPABILITY(CAP_SETUID)},
    {CAPABILITY(CAP_SETPCAP)},
    {CAPABILITY(CAP_SETFCAP)},
    {CAPABILITY(CAP_NET_BIND_SERVICE)},
    {CAPABILITY(CAP_NET_RAW)},
    {CAPABILITY(CAP_SYS_CHROOT)},
    {CAPABILITY(CAP_SYS_ADMIN)},
    {CAPABILITY(CAP_SYS_RESOURCE)},
    {0},
};

const struct policy_pair policy_sysctls[] = {
    {"net.ipv4.ping_group_range", "0 65535"},
    {"net.ipv4.ip_unprivileged_port_start", "0"},
    {0},
};

const char *const policy_masked_paths[] = {
    "/proc/acpi",
    "/proc/asound",
    "/proc/interrupts",
    "/proc/kcore",
    "/proc/key-users",
    "/proc/keys",
    "/proc/kpagecgroup",
    "/proc/kpagecount",
    "/proc/kpageflags",
    "/proc/latency_stats",
    "/proc/sched_debug",
    "/proc/scsi",
    "/proc/timer_list",
    "/sys/devices/virtual/block", /* Loop devices name the platform's files. */
    "/sys/devices/virtual/powercap",
    "/sys/firmware",
    "/sys/fs", /* The pool's figures are those of all neighbours. */
    NULL,
};

const char *const policy_read_only_paths[] = {
    "/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger", NULL,
};

uint64_t policy_mask(const struct policy_flag *table)
{
    uint64_t mask = 0;
    for (; table->name; table++)
        mask |= table->bit;
    return mask;
}

uint64_t policy_workload_capabilities(void)
{
    return policy_mask(policy_capabilities) & ~(1ULL << CAP_SYS_ADMIN | 1ULL << CAP_SYS_RESOURCE);
}

/* Its pages count as memory and cannot be killed. At half the limit, commands still fit. */
char *policy_dev_options(uint64_t memory_mb)
{
    return text_format("mode=755,size=%" PRIu64 "k,nr_inodes=%" PRIu64, memory_mb * 512,
                       memory_mb * 64);
}
