#include "common/host/host.h"

#include <linux/magic.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/utsname.h>
#include <sys/vfs.h>

#include "common/base/cleanup.h"
#include "common/base/file.h"
#include "common/base/process.h"
#include "common/base/text.h"
#include "common/host/cores.h"

enum { PROC_FILE_MAX_BYTES = 1 << 16 };

static bool file_holds(const char *path, const char *wanted)
{
    SCOPED_BUFFER text = {0};
    struct dsec_error ignored;
    return file_read(AT_FDCWD, path, PROC_FILE_MAX_BYTES, &text, &ignored) == 0 &&
           strstr((const char *)text.data, wanted);
}

static int check_root(const char *subject, struct dsec_error *err)
{
    (void)subject;
    return geteuid() == 0 ? 0 : dsec_fail(err, DSEC_DENIED, 0, "this user is not root");
}

static int check_kernel(const char *oldest, struct dsec_error *err)
{
    struct utsname system;
    if (uname(&system) == 0 && strverscmp(system.release, oldest) < 0)
        return dsec_fail(err, DSEC_PLATFORM, 0, "Linux %s is older than %s", system.release,
                         oldest);
    return 0;
}

static int check_file_system(const char *name, struct dsec_error *err)
{
    SCOPED_MEMORY char *line = text_format("\t%s\n", name);
    const char *const load[] = {"modprobe", name, NULL};
    if (file_holds("/proc/filesystems", line) || process_run(load, NULL, err) == 0)
        return 0;
    return dsec_fail(err, DSEC_PLATFORM, 0, "the kernel has no %s file system", name);
}

static int check_path(const char *path, struct dsec_error *err)
{
    return access(path, F_OK) == 0 ? 0 : dsec_fail(err, DSEC_OS, errno, "%s", path);
}

static int check_namespaces(const char *limit, struct dsec_error *err)
{
    SCOPED_BUFFER text = {0};
    if (file_read(AT_FDCWD, limit, PROC_FILE_MAX_BYTES, &text, err) < 0)
        return dsec_wrap(err, "the kernel has no user namespaces");
    return text.data[0] == '0' ? dsec_fail(err, DSEC_PLATFORM, 0, "%s is 0", limit) : 0;
}

static int check_seccomp(const char *subject, struct dsec_error *err)
{
    (void)subject;
    return prctl(PR_GET_SECCOMP) >= 0 ? 0
                                      : dsec_fail(err, DSEC_OS, errno, "the kernel has no seccomp");
}

static int check_cgroups(const char *root, struct dsec_error *err)
{
    struct statfs system;
    bool unified = statfs(root, &system) == 0 && system.f_type == CGROUP2_SUPER_MAGIC;
    static const char *const controllers[] = {"memory", "pids", "cpu", NULL};
    for (const char *const *name = controllers; *name; name++) {
        SCOPED_MEMORY char *path =
            text_format("%s/%s", root, unified ? "cgroup.controllers" : *name);
        if (unified ? !file_holds(path, *name) : access(path, F_OK) < 0)
            return dsec_fail(err, DSEC_PLATFORM, 0, "%s has no %s controller", root, *name);
    }
    return 0;
}

int host_find_program(const char *name, char **ret_path, struct dsec_error *err)
{
    bool is_path = strchr(name, '/');
    SCOPED_MEMORY char *folders = text_copy(is_path ? "" : getenv("PATH"));
    for (char *rest = folders; rest;) {
        SCOPED_MEMORY char *path =
            text_format("%s%s%s", strsep(&rest, ":"), is_path ? "" : "/", name);
        if (access(path, X_OK) == 0) {
            *ret_path = pointer_move(&path);
            return 0;
        }
    }
    return dsec_fail(err, DSEC_NOT_FOUND, 0, "%s is not %s", name,
                     is_path ? "a program" : "in PATH");
}

static int check_program(const char *name, struct dsec_error *err)
{
    SCOPED_MEMORY char *path = NULL;
    return host_find_program(name, &path, err);
}

static int check_runc_fixes(const char *program, struct dsec_error *err)
{
    SCOPED_BUFFER text = {0};
    const char *const ask[] = {program, "--version", NULL};
    if (process_run(ask, &text, err) < 0)
        return dsec_error_code(err);
    char *version = (char *)text.data + strcspn((char *)text.data, "0123456789");
    version[strcspn(version, "\n")] = '\0';
    if (strverscmp(version, "1.3.3") >= 0 ||
        (text_after(version, "1.2.") && strverscmp(version, "1.2.8") >= 0))
        return 0;
    return dsec_fail(err, DSEC_PLATFORM, 0,
                     "runc %s may lack the fixes for CVE-2025-31133, -52565 and -52881", version);
}

static int check_swap(const char *path, struct dsec_error *err)
{
    return file_holds(path, "\n/")
               ? 0
               : dsec_fail(err, DSEC_PLATFORM, 0,
                           "there is no swap, so paused sandboxes keep their memory");
}

#define OR_NO_POOL ", or set container.disk_limits = false"
#define MODULES "install the kernel's extra modules (Ubuntu: linux-modules-extra-$(uname -r))"
#define INSTALL "install the package "

const struct host_check host_checks[] = {
    {"root", true, check_root, NULL,
     "run `dsec up` and `dsec down` with sudo; clients need no root"},
    {"kernel", true, check_kernel, "5.19",
     "boot a newer kernel, which can overlay id-mapped layers"},
    {"user namespaces", true, check_namespaces, "/proc/sys/user/max_user_namespaces",
     "run `sysctl user.max_user_namespaces=65536`"},
    {"seccomp", true, check_seccomp, NULL, "boot a kernel with CONFIG_SECCOMP_FILTER"},
    {"cgroups", true, check_cgroups, "/sys/fs/cgroup",
     "enable the controller, or delegate it to this container"},
    {"overlay", true, check_file_system, "overlay", MODULES},
    {"erofs", true, check_file_system, "erofs", MODULES},
    {"btrfs", true, check_file_system, "btrfs", MODULES OR_NO_POOL},
    {"fuse", true, check_path, "/dev/fuse",
     "run `modprobe fuse`, or give this container the device"},
    {"loop devices", true, check_path, "/dev/loop-control",
     "run `modprobe loop`, or give this container the device"},
    {"mkfs.btrfs", true, check_program, "mkfs.btrfs", INSTALL "btrfs-progs" OR_NO_POOL},
    {"runc", true, check_program, "runc", INSTALL "runc"},
    {"runc's fixes", false, check_runc_fixes, "runc",
     "install runc 1.2.8, 1.3.3 or later, or use runtime=\"direct\""},
    {"java", false, check_program, "java", INSTALL "default-jre-headless, or set kafka.brokers"},
    {"skopeo", false, check_program, "skopeo", INSTALL "skopeo, to import from registries"},
    {"nft", false, check_program, "nft", INSTALL "nftables, for network rules"},
    {"slirp4netns", false, check_program, "slirp4netns", INSTALL "slirp4netns, for network rules"},
    {"core scheduling", false, host_check_cores, "/sys/devices/system/cpu/smt/active",
     "boot a kernel with CONFIG_SCHED_CORE"},
    {"swap", false, check_swap, "/proc/swaps", "start with `dsec up --swap SIZE`"},
    {0},
};

bool host_check_is_required(const struct host_check *check, bool disk_limits)
{
    return check->required && (disk_limits || !strstr(check->name, "btrfs"));
}

int host_require(bool disk_limits, struct dsec_error *err)
{
    for (const struct host_check *check = host_checks; check->name; check++)
        if (host_check_is_required(check, disk_limits) && check->run(check->subject, err) < 0)
            return dsec_fail(err, err->code, 0, "this host cannot run sandboxes: %s; %s", err->text,
                             check->cure);
    return 0;
}
