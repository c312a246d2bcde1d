/* How a launcher starts dsec-init. Constants only: there is nothing to link.
 *
 *   dsec-init --listen FD --capabilities HEX [--seccomp FD] [--join FD]... [--enter FD]
 *             [--memory-events FD] [--oom-eventfd FD] [--outer-oom-eventfd FD] [--ready FD]
 *
 * FDs are decimal numbers of inherited descriptors, in any order. Init closes all others, ignores
 * its environment, and reports a failed start on stderr with exit status 1. It is static and needs
 * no path of its own: start it with fexecve() or as /proc/self/fd/N.
 *
 * The launcher has by then:
 *  - made it PID 1 and uid 0, in its root, with /proc, /dev/null, /dev/fd, /dev/ptmx and
 *    /dev/pts there, the loopback interface up, setgroups() allowed and gid 1 mapped;
 *  - given it the workload's capabilities plus INIT_EXTRA_CAPABILITIES (bounding, permitted and
 *    effective), and left no_new_privs off, so that sudo works;
 *  - put it in cgroups of its own beside the workload's, with a memory limit of at least
 *    INIT_MEMORY_BYTES_MIN and a process limit of at least INIT_PIDS_MIN, or none (or see --enter);
 *  - set the CPU affinity and resource limits that commands should inherit. RLIMIT_LOCKS must be
 *    unlimited: init marks each command's descendants with it.
 *
 * Pause by freezing init together with its workload. Init notices, and stops its clock. */
#pragma once

#include <linux/capability.h>

#define INIT_PROGRAM "dsec-init"

/* A listening Unix stream socket. A new connection replaces the one before. */
#define INIT_OPTION_LISTEN "--listen"

/* The workload's capabilities, as a mask. It must lack CAP_SYS_PTRACE and CAP_SYS_RESOURCE, or
 * init is not safe from it. Init drops all others before it serves, but for CAP_SYS_RESOURCE and
 * those that it needs to change users and kill, which no command inherits. */
#define INIT_OPTION_CAPABILITIES "--capabilities"
#define INIT_KEPT_CAPABILITIES                                                                     \
    (1ULL << CAP_SYS_RESOURCE | 1ULL << CAP_SETUID | 1ULL << CAP_SETGID | 1ULL << CAP_KILL)
#define INIT_EXTRA_CAPABILITIES                                                                    \
    (INIT_KEPT_CAPABILITIES | 1ULL << CAP_SYS_ADMIN | 1ULL << CAP_SETPCAP)

/* A file or memfd with an array of struct sock_filter, read with pread() so that sandboxes can
 * share it. Init loads it on itself, and so on everything. It answers SECCOMP_RET_USER_NOTIF with
 * EPERM and reports the call in an InitNotice: use that action for refusals that are evidence. */
#define INIT_OPTION_SECCOMP "--seccomp"

/* A file, open for writing, to which each new process writes "0" to enter the workload's cgroup.
 * On cgroup v1 give `tasks` (it avoids the global lock that `cgroup.procs` takes) of each
 * hierarchy in which init and workload differ. On v2 give `cgroup.procs`. */
#define INIT_OPTION_JOIN "--join"
#define INIT_JOINS_MAX 8

/* Like --join, but for init itself, which first of all leaves a cgroup of the workload's by it. */
#define INIT_OPTION_ENTER "--enter"

/* The workload's `memory.events` (v2) or `memory.oom_control` (v1), open for reading. */
#define INIT_OPTION_MEMORY_EVENTS "--memory-events"

/* v1 only: non-blocking eventfds, registered through `cgroup.event_control` for the
 * `memory.oom_control` of the workload's cgroup and of its parent. A kill without the first, or
 * with both, was not for the sandbox's limit, and is reported as the host's fault. Without these
 * options every kill counts as the sandbox's own. */
#define INIT_OPTION_OOM_EVENTFD "--oom-eventfd"
#define INIT_OPTION_OUTER_OOM_EVENTFD "--outer-oom-eventfd"

/* Init closes it once it is confined, and has its files in /proc and /dev. It uses no other path
 * before its first connection, so until then the launcher may move those mounts to another root and
 * pivot. */
#define INIT_OPTION_READY "--ready"

/* Init holds commands' input and output, within bounds that stay below this. Idle, it needs
 * about 100 KiB. */
#define INIT_MEMORY_BYTES_MIN (1536ULL << 20)
#define INIT_PIDS_MIN 2048
