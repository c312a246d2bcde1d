#include "services/lifecycle/container/syscalls.h"

#include <linux/filter.h>
#include <linux/netlink.h>
#include <seccomp.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "common/base/cleanup.h"
#include "common/base/file.h"
#include "common/base/memory.h"
#include "common/base/text.h"
#include "common/isolation/policy.h"
#include "services/lifecycle/container/verdicts.h"

/* Init answers these with EPERM, and reports them. */
#define EVIDENCE SCMP_ACT_NOTIFY

/* The kernel reads only the low half of an int argument, so the high half must not count. */
#define INT_IS(index, value)                                                                       \
    {                                                                                              \
        index, SCMP_CMP_MASKED_EQ, UINT32_MAX, value                                               \
    }
#define IOCTL_MATCHES(mask, value)                                                                 \
    {                                                                                              \
        1, SCMP_CMP_MASKED_EQ, mask, value                                                         \
    }

struct rule {
    const char *names; /* With spaces between. Those that this architecture lacks are skipped. */
    uint32_t action;
    struct scmp_arg_cmp when[2]; /* All that are given must hold. */
};

/* A call that a guard with conditions names is allowed when none of them holds. */
static const struct rule guards[] = {
    {"mount umount2 pivot_root fsopen fsconfig fsmount fspick move_mount open_tree mount_setattr "
     "setns init_module finit_module delete_module kexec_load kexec_file_load bpf reboot swapon "
     "swapoff open_by_handle_at iopl ioperm acct quotactl quotactl_fd",
     EVIDENCE,
     {{0}}},
    /* Attempts on init. The kernel would refuse most of them too, but silently. */
    {"ptrace", EVIDENCE, {INT_IS(1, 1)}},
    {"process_vm_readv process_vm_writev", EVIDENCE, {INT_IS(0, 1)}},
    {"prlimit64", EVIDENCE, {INT_IS(0, 1), {2, SCMP_CMP_NE, 0, 0}}},
    /* File systems' own ioctls: all of XFS's and F2FS's, and ext4's that move or swap extents. */
    {"ioctl", EVIDENCE, {IOCTL_MATCHES(0xff00, 'X' << 8)}},
    {"ioctl", EVIDENCE, {IOCTL_MATCHES(0xff00, 0xf500)}},
    {"ioctl", EVIDENCE, {IOCTL_MATCHES(0xffff, 'f' << 8 | 15)}},
    {"ioctl", EVIDENCE, {IOCTL_MATCHES(0xffff, 'f' << 8 | 17)}},
    /* Those of btrfs are no evidence, since cp tries FICLONE. */
    {"ioctl", SCMP_ACT_ERRNO(EOPNOTSUPP), {IOCTL_MATCHES(0xff00, 0x9400)}},
    /* Ordinary programs probe for these. */
    {"add_key keyctl request_key perf_event_open userfaultfd syslog settimeofday clock_settime "
     "sethostname setdomainname fanotify_init pidfd_getfd vhangup",
     SCMP_ACT_ERRNO(EPERM),
     {{0}}},
    /* It would flush the host's disks. A sandbox's own files are not durable anyway. */
    {"sync", SCMP_ACT_ERRNO(0), {{0}}},
    {"socket socketpair", SCMP_ACT_ERRNO(EAFNOSUPPORT), {{0, SCMP_CMP_GT, AF_NETLINK, 0}}},
    /* On this answer sudo and su go on quietly. */
    {"socket", SCMP_ACT_ERRNO(EINVAL), {{0, SCMP_CMP_EQ, AF_NETLINK, 0}, INT_IS(2, NETLINK_AUDIT)}},
};

/* Anything else is ENOSYS, on which libraries fall back. That includes io_uring, and clone3, whose
 * flags a filter cannot see. */
static const struct rule allowed = {
    "accept accept4 access adjtimex alarm arch_prctl bind brk capget capset chdir chmod chown "
    "chroot clock_adjtime clock_getres clock_gettime clock_nanosleep clone close close_range "
    "connect copy_file_range creat dup dup2 dup3 epoll_create epoll_create1 epoll_ctl epoll_pwait "
    "epoll_pwait2 epoll_wait eventfd eventfd2 execve execveat exit exit_group faccessat faccessat2 "
    "fadvise64 fallocate fchdir fchmod fchmodat fchmodat2 fchown fchownat fcntl fdatasync "
    "fgetxattr flistxattr flock fork fremovexattr fsetxattr fstat fstatfs fsync ftruncate futex "
    "futex_requeue futex_wait futex_waitv futex_wake futimesat get_mempolicy get_robust_list "
    "get_thread_area getcpu getcwd getdents getdents64 getegid geteuid getgid getgroups getitimer "
    "getpeername getpgid getpgrp getpid getppid getpriority getrandom getresgid getresuid "
    "getrlimit getrusage getsid getsockname getsockopt gettid gettimeofday getuid getxattr "
    "inotify_add_watch inotify_init inotify_init1 inotify_rm_watch io_cancel io_destroy "
    "io_getevents io_pgetevents io_setup io_submit ioctl ioprio_get ioprio_set kcmp kill "
    "landlock_add_rule landlock_create_ruleset landlock_restrict_self lchown lgetxattr link linkat "
    "listen listxattr llistxattr lremovexattr lseek lsetxattr lstat madvise map_shadow_stack mbind "
    "membarrier memfd_create mincore mkdir mkdirat mknod mknodat mlock mlock2 mlockall mmap "
    "mprotect mq_getsetattr mq_notify mq_open mq_timedreceive mq_timedsend mq_unlink mremap mseal "
    "msgctl msgget msgrcv msgsnd msync munlock munlockall munmap name_to_handle_at nanosleep "
    "newfstatat open openat openat2 pause personality pidfd_open pidfd_send_signal pipe pipe2 "
    "pkey_alloc pkey_free pkey_mprotect poll ppoll prctl pread64 preadv preadv2 prlimit64 "
    "process_mrelease process_vm_readv process_vm_writev pselect6 ptrace pwrite64 pwritev pwritev2 "
    "read readahead readlink readlinkat readv recvfrom recvmmsg recvmsg remap_file_pages "
    "removexattr rename renameat renameat2 restart_syscall rmdir rseq rt_sigaction rt_sigpending "
    "rt_sigprocmask rt_sigqueueinfo rt_sigreturn rt_sigsuspend rt_sigtimedwait rt_tgsigqueueinfo "
    "sched_get_priority_max sched_get_priority_min sched_getaffinity sched_getattr sched_getparam "
    "sched_getscheduler sched_rr_get_interval sched_setaffinity sched_setattr sched_setparam "
    "sched_setscheduler sched_yield seccomp select semctl semget semop semtimedop sendfile "
    "sendmmsg sendmsg sendto set_mempolicy set_robust_list set_thread_area set_tid_address "
    "setfsgid setfsuid setgid setgroups setitimer setpgid setpriority setregid setresgid setresuid "
    "setreuid setrlimit setsid setsockopt setuid setxattr shmat shmctl shmdt shmget shutdown "
    "sigaltstack signalfd signalfd4 socket socketpair splice stat statfs statx symlink symlinkat "
    "sync_file_range syncfs sysinfo tee tgkill time timer_create timer_delete timer_getoverrun "
    "timer_gettime timer_settime timerfd_create timerfd_gettime timerfd_settime times tkill "
    "truncate umask uname unlink unlinkat unshare utime utimensat utimes vfork vmsplice wait4 "
    "waitid write writev",
    SCMP_ACT_ALLOW,
    {{0}}};

enum { NEW_TIME_NAMESPACE = 0x80 };

DEFINE_CLEANUP(scmp_filter_ctx, seccomp_release)

/* Most calls are judged by their number alone. Libseccomp compiles the rules for the others. */
struct filter {
    uint32_t verdicts[VERDICTS_COUNT];
    scmp_filter_ctx by_arguments;
};

/* These return 0 or a negative errno, like libseccomp. */
static int add_rule(struct filter *filter, const struct rule *rule)
{
    unsigned conditions = (rule->when[0].op != 0) + (rule->when[1].op != 0);
    SCOPED_MEMORY char *names = text_copy(rule->names);
    int status = 0;
    for (char *rest = names, *name; status == 0 && (name = strsep(&rest, " "));) {
        int number = seccomp_syscall_resolve_name(name);
        if (number >= VERDICTS_COUNT - 1)
            return -ERANGE;
        if (number >= 0)
            filter->verdicts[number] = conditions ? VERDICT_GO_ON : rule->action;
        if (number >= 0 && conditions)
            status = seccomp_rule_add_array(filter->by_arguments, rule->action, number, conditions,
                                            rule->when);
    }
    return status;
}

static int add_rules(struct filter *filter)
{
    for (size_t i = 0; i < VERDICTS_COUNT; i++)
        filter->verdicts[i] = SCMP_ACT_ERRNO(ENOSYS);
    int status = add_rule(filter, &allowed);
    for (size_t i = 0; i < COUNT_OF(guards) && status == 0; i++)
        status = add_rule(filter, &guards[i]);
    uint64_t namespaces = policy_mask(policy_namespaces) | NEW_TIME_NAMESPACE;
    for (uint64_t bit = 1; bit <= namespaces && status == 0; bit <<= 1)
        if (namespaces & bit)
            status = add_rule(
                filter,
                &(struct rule){"clone unshare", EVIDENCE, {{0, SCMP_CMP_MASKED_EQ, bit, bit}}});
    for (uint64_t family = 0; family < AF_NETLINK && status == 0; family++)
        if (family != AF_UNIX && family != AF_INET && family != AF_INET6)
            status = add_rule(filter, &(struct rule){"socket socketpair",
                                                     SCMP_ACT_ERRNO(EAFNOSUPPORT),
                                                     {{0, SCMP_CMP_EQ, family, 0}}});
    return status;
}

int syscalls_compile(struct buffer *into, struct dsec_error *err)
{
    SCOPED(seccomp_release) scmp_filter_ctx by_arguments = seccomp_init(SCMP_ACT_ALLOW);
    SCOPED_FD fd = memfd_create("filter", MFD_CLOEXEC);
    if (!by_arguments || fd < 0)
        return dsec_fail(err, DSEC_OS, errno, "begin the seccomp filter");
    struct filter filter = {.by_arguments = by_arguments};
    int status = add_rules(&filter) ?: seccomp_export_bpf(by_arguments, fd);
    if (status < 0)
        return dsec_fail(err, DSEC_OS, -status, "compile the seccomp filter");
    if (verdicts_compile(seccomp_arch_native(), filter.verdicts, into, err) < 0)
        return dsec_error_code(err);
    (void)lseek(fd, 0, SEEK_SET);
    return file_read_fd(fd, BPF_MAXINSNS * sizeof(struct sock_filter), into, err);
}

void syscalls_name(uint32_t architecture, uint32_t number, char *ret_name, size_t size)
{
    SCOPED_MEMORY char *name = seccomp_syscall_resolve_num_arch(architecture, (int)number);
    if (name)
        (void)text_put(ret_name, size, "%s", name);
    else
        (void)text_put(ret_name, size, "system call %u", number);
}
