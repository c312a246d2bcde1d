/* A box's process: the warden, with the monitor below it. */
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "common/base/file.h"
#include "common/base/memory.h"
#include "common/base/process.h"
#include "common/base/text.h"
#include "common/host/cores.h"
#include "services/lifecycle/vm/tap.h"
#include "services/lifecycle/vm/vm.h"
#include "services/lifecycle/vm/warden.h"

enum { START_TIMEOUT_MS = 180000, DEATH_TIMEOUT_MS = 60000 };

#define SCOPED_COMMAND __attribute__((cleanup(monitor_command_clear))) struct monitor_command

struct machine vm_describe(const struct backend_box *box)
{
    struct machine machine = {.kvm = box->kvm,
                              .cpus = MIN(howmany(box->spec.cpu_millis, 1000), MACHINE_MAX_CPUS),
                              .memory_mb = box->spec.memory_mb,
                              .initramfs_fd = -1};
    box->backend->kind->describe(box, &machine);
    return machine;
}

/* Puts the warden in front of the monitor's command, and starts that. Takes `network_fd`. */
static int start_warden(struct backend_box *box, struct monitor_command *monitor, int network_fd,
                        bool kvm, struct dsec_error *err)
{
    size_t passed = monitor->fds.count;
    (void)monitor_pass(monitor, network_fd);
    int flags = O_WRONLY | O_CREAT | O_CLOEXEC;
    SCOPED_FD console_fd = openat(box->folder_fd, VM_CONSOLE, flags | O_APPEND, 0600);
    if (console_fd < 0 ||
        monitor_pass(monitor, openat(box->folder_fd, VM_STATUS, flags | O_TRUNC, 0600)) < 0)
        return dsec_fail(err, DSEC_OS, errno, "open the console's log");
    size_t before_cgroups = monitor->fds.count;
    if (cgroup_open_workload(&box->cgroup, &monitor->fds, err) < 0)
        return dsec_error_code(err);

    SCOPED_COMMAND warden = {0};
    SCOPED_MEMORY char *program = process_sibling(WARDEN_PROGRAM);
    monitor_add(&warden, "%s", program);
    monitor_add(&warden, "%" PRIu64, config_number(box->backend->config, "vm.first_id"));
    monitor_add(&warden, "%zu", passed);
    monitor_add(&warden, "%zu", monitor->fds.count - before_cgroups);
    monitor_add(&warden, "%d", kvm);
    for (size_t i = 0; i < monitor->count; i++)
        monitor_add(&warden, "%s", monitor->arguments[i]);
    int fds[MONITOR_FIRST_FD + PACKET_MAX_FDS] = {-1, console_fd, console_fd};
    memcpy(fds + MONITOR_FIRST_FD, monitor->fds.fds, monitor->fds.count * sizeof *fds);
    const struct process_options options = {.arguments = (const char *const *)warden.arguments,
                                            .environment = (const char *const[]){NULL},
                                            .fds = fds,
                                            .fd_count = MONITOR_FIRST_FD + monitor->fds.count,
                                            .new_session = true};
    pid_t pid = 0;
    if (process_start(&options, &pid, err) < 0)
        return dsec_error_code(err);
    box->pid_fd = (int)syscall(SYS_pidfd_open, pid, 0);
    box->warden = pid;
    if (box->pid_fd >= 0)
        return 0;
    dsec_error_set(err, DSEC_OS, errno, "watch the monitor");
    (void)kill(pid, SIGKILL);
    (void)waitpid(pid, NULL, 0);
    return dsec_error_code(err);
}

static int start_monitor(struct backend_box *box, const struct machine *machine, bool restoring,
                         int ready_fd, struct dsec_error *err)
{
    const struct monitor_ops *monitor = box->backend->monitor;
    SCOPED_COMMAND command = {0};
    SCOPED_MEMORY char *program = NULL;
    SCOPED_FD network_fd = -1;
    SCOPED_FD tap_fd = -1;
    if (monitor->find(box->backend->config, &program, err) < 0 ||
        tap_open_namespace(box->folder, &network_fd, err) < 0 ||
        (machine->network == MACHINE_NETWORK_TAP && tap_open(network_fd, &tap_fd, err) < 0) ||
        monitor->plan(program, machine, box->folder_fd, tap_fd, ready_fd, restoring, &command,
                      err) < 0)
        return dsec_error_code(err);
    return start_warden(box, &command, fd_move(&network_fd), machine->kvm, err);
}

int vm_spawn(struct backend_box *box, const struct machine *machine, bool restoring,
             struct dsec_error *err)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return dsec_fail(err, DSEC_OS, errno, "make a socket pair");
    SCOPED_FD ours = ends[0];
    int status = start_monitor(box, machine, restoring, ends[1], err);
    fd_release(&ends[1]);
    /* If it dies instead, the next step finds that out. */
    struct pollfd ready = {.fd = ours, .events = POLLIN};
    if (status == 0 && TEMP_FAILURE_RETRY(poll(&ready, 1, START_TIMEOUT_MS)) != 1)
        return dsec_fail(err, DSEC_UNAVAILABLE, 0, "%s did not start within %d s",
                         box->backend->monitor->name, START_TIMEOUT_MS / 1000);
    return status == 0 && box->spec.latency ? host_own_core(box->warden, err) : status;
}

int vm_launch(struct backend_box *box, int state_fd, struct dsec_error *err)
{
    struct machine machine = vm_describe(box);
    SCOPED_FD initramfs_fd = -1;
    if (machine.kernel && state_fd < 0 &&
        guest_make_initramfs(config_text(box->backend->config, "stack.cache"), &initramfs_fd, err) <
            0)
        return dsec_error_code(err);
    machine.initramfs_fd = initramfs_fd;
    if (vm_spawn(box, &machine, state_fd >= 0, err) < 0)
        return dsec_error_code(err);
    return state_fd < 0 ? 0 : box->backend->monitor->restore(box->folder_fd, state_fd, err);
}

static pid_t find_warden(int status_fd)
{
    struct flock lock = {.l_type = F_WRLCK};
    return fcntl(status_fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK ? lock.l_pid : 0;
}

/* The lock is asked twice: if the id is still the warden's, the descriptor is no stranger's. */
void vm_find_process(struct backend_box *box)
{
    SCOPED_FD status_fd = openat(box->folder_fd, VM_STATUS, O_RDWR | O_CLOEXEC);
    pid_t pid = box->pid_fd < 0 ? find_warden(status_fd) : 0;
    SCOPED_FD fd = pid > 0 ? (int)syscall(SYS_pidfd_open, pid, 0) : -1;
    if (fd >= 0 && find_warden(status_fd) == pid)
        box->pid_fd = fd_move(&fd);
}

bool vm_is_alive(const struct backend_box *box, int wait_ms)
{
    struct pollfd death = {.fd = box->pid_fd, .events = POLLIN};
    return box->pid_fd >= 0 && TEMP_FAILURE_RETRY(poll(&death, 1, wait_ms)) == 0;
}

int vm_end_process(struct backend_box *box, struct dsec_error *err)
{
    if (box->pid_fd < 0)
        return 0;
    (void)syscall(SYS_pidfd_send_signal, box->pid_fd, SIGTERM, NULL, 0);
    if (vm_is_alive(box, DEATH_TIMEOUT_MS))
        return dsec_fail(err, DSEC_UNAVAILABLE, 0, "%s still waits in the kernel after %d s",
                         box->backend->monitor->name, DEATH_TIMEOUT_MS / 1000);
    siginfo_t end; /* After an adoption it is another's child. */
    (void)waitid(P_PIDFD, (id_t)box->pid_fd, &end, WEXITED | WNOHANG);
    fd_release(&box->pid_fd);
    return 0;
}
