/* dsec-warden. It stays root, but only copies the monitor's output, and never looks into it. */
#include "services/lifecycle/vm/warden.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { FIRST_FD = 3, FIRST_ID = 1, PASSED, CGROUPS, KVM, PROGRAM };

static void require(bool condition, const char *what)
{
    if (condition)
        return;
    (void)dprintf(STDERR_FILENO, WARDEN_PROGRAM ": %s: %m\n", what);
    _exit(EXIT_FAILURE);
}

/* QEMU opens /dev/kvm by name, and the host's is not for our ids. */
static void make_own_devices(uid_t id)
{
    static const char *const paths[] = {"/dev/kvm", "/dev/null", "/dev/urandom"};
    enum { COUNT = sizeof paths / sizeof *paths };
    struct stat devices[COUNT];
    for (int i = 0; i < COUNT; i++)
        require(stat(paths[i], &devices[i]) == 0, paths[i]);
    require(unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) == 0 &&
                mount("dsec", "/dev", "tmpfs", MS_NOSUID | MS_NOEXEC, "mode=755") == 0,
            "mount /dev");
    for (int i = 0; i < COUNT; i++)
        require(mknod(paths[i], S_IFCHR | 0600, devices[i].st_rdev) == 0 &&
                    chown(paths[i], id, id) == 0,
                paths[i]);
}

static void become_monitor(char **arguments, uid_t id, int output_fd, int first_closed_fd)
{
    pid_t warden = getppid();
    require(dup2(output_fd, STDOUT_FILENO) >= 0 && dup2(output_fd, STDERR_FILENO) >= 0 &&
                close_range(first_closed_fd, ~0U, 0) == 0 && chdir("/") == 0,
            "arrange descriptors");
    /* A host that runs out of memory takes a machine before any service. */
    int score_fd = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    require(score_fd >= 0 && dprintf(score_fd, "1000") > 0, "raise the OOM score");
    if (arguments[KVM][0] == '1')
        make_own_devices(id);
    require(unshare(CLONE_NEWIPC) == 0 && setrlimit(RLIMIT_CORE, &(struct rlimit){0}) == 0 &&
                setgroups(0, NULL) == 0 && setresgid(id, id, id) == 0 &&
                setresuid(id, id, id) == 0 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0,
            "give up root");
    /* No longer root. A change of ids would have cleared this. */
    require(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == warden, "follow the warden");
    sigset_t none;
    (void)sigemptyset(&none);
    (void)sigprocmask(SIG_SETMASK, &none, NULL);
    (void)execve(arguments[PROGRAM], arguments + PROGRAM, (char *[]){NULL});
    require(false, arguments[PROGRAM]);
}

static void keep_output(int output_fd)
{
    char bytes[1 << 14];
    off_t dropped = 0;
    for (ssize_t size; (size = TEMP_FAILURE_RETRY(read(output_fd, bytes, sizeof bytes))) > 0;) {
        if (write(STDOUT_FILENO, bytes, (size_t)size) < 0)
            continue; /* A full disk must not stall the guest. */
        off_t old = lseek(STDOUT_FILENO, 0, SEEK_CUR) - WARDEN_CONSOLE_KEPT_BYTES;
        if (old > dropped + WARDEN_CONSOLE_KEPT_BYTES) {
            (void)fallocate(STDOUT_FILENO, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, old);
            dropped = old;
        }
    }
}

static volatile pid_t monitor; /* For the signal handler. */

static void kill_monitor(int number)
{
    (void)number;
    (void)kill(monitor, SIGKILL);
}

int main(int count, char **arguments)
{
    require(count > PROGRAM, "this program is for dsec-lifecycle");
    sigset_t termination;
    (void)sigemptyset(&termination);
    (void)sigaddset(&termination, SIGTERM);
    (void)sigprocmask(SIG_BLOCK, &termination, NULL);
    int network_fd = FIRST_FD + (int)strtol(arguments[PASSED], NULL, 10);
    int status_fd = network_fd + 1;
    for (int i = 1; i <= strtol(arguments[CGROUPS], NULL, 10); i++)
        require(write(status_fd + i, "0", 1) == 1 && close(status_fd + i) == 0, "join a cgroup");
    require(fcntl(status_fd, F_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0, "lock the status");
    require(setns(network_fd, CLONE_NEWNET) == 0, "enter the network namespace");

    /* No two monitors on the host have the same id, so none can signal or trace another. */
    uid_t id = (uid_t)strtoul(arguments[FIRST_ID], NULL, 10) + (uid_t)getpid();
    int ends[2];
    require(pipe(ends) == 0 && fchown(ends[1], id, id) == 0, "make a pipe");
    monitor = fork();
    require(monitor >= 0, "fork");
    if (monitor == 0)
        become_monitor(arguments, id, ends[1], network_fd);
    (void)close_range(FIRST_FD, network_fd, 0);
    (void)close(ends[1]);

    (void)sigaction(SIGTERM, &(struct sigaction){.sa_handler = kill_monitor}, NULL);
    (void)sigprocmask(SIG_UNBLOCK, &termination, NULL);
    keep_output(ends[0]);
    /* Its id stays its own until it is reaped, and by then the handler must be silent. */
    siginfo_t end;
    (void)TEMP_FAILURE_RETRY(waitid(P_PID, (id_t)monitor, &end, WEXITED | WNOWAIT));
    (void)sigprocmask(SIG_BLOCK, &termination, NULL);
    int status = 0;
    require(waitpid(monitor, &status, 0) == monitor &&
                pwrite(status_fd, &status, sizeof status, 0) == sizeof status,
            "note the monitor's end");
    return EXIT_SUCCESS;
}
