#include "common/isolation/furnish.h"

#include <net/if.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>

#include "common/base/cleanup.h"
#include "common/base/file.h"
#include "common/base/memory.h"
#include "common/base/text.h"
#include "common/isolation/policy.h"

enum { DEV_FLAGS = MS_NOSUID | MS_NODEV }; /* Each device is a mount of its own. */

static const char *const trees[] = {"/proc", "/sys", "/dev"};

/* What the OCI runtime specification has every runtime supply. */
static const char *const devices[] = {"/dev/null",   "/dev/zero",    "/dev/full",
                                      "/dev/random", "/dev/urandom", "/dev/tty"};
static const struct policy_pair links[] = {
    {"/dev/fd", "/proc/self/fd"},       {"/dev/stdin", "/proc/self/fd/0"},
    {"/dev/stdout", "/proc/self/fd/1"}, {"/dev/stderr", "/proc/self/fd/2"},
    {"/dev/ptmx", "pts/ptmx"},
};

/* Until the pivot, the sandbox's root is the working directory. The image cannot redirect these
 * paths: their first components come from the platform's layer, which is on top. */
static const char *inside(const char *path)
{
    return path + 1;
}

/* One file system serves both: each costs kernel memory in every memory cgroup of the host. */
int furnish_dev(const char *folder, uint64_t memory_mb, struct dsec_error *err)
{
    SCOPED_MEMORY char *options = policy_dev_options(memory_mb);
    SCOPED_MEMORY char *shared = text_format("%s/shm", folder);
    struct mount_attr inert = {.attr_set = MOUNT_ATTR_NOEXEC};
    if (mount("tmpfs", folder, "tmpfs", DEV_FLAGS, options) < 0)
        return dsec_fail(err, DSEC_OS, errno, "mount /dev");
    if (mkdir(shared, 0) < 0 || chmod(shared, 01777) < 0 ||
        mount(shared, shared, NULL, MS_BIND, NULL) < 0 ||
        mount_setattr(AT_FDCWD, shared, 0, &inert, sizeof inert) < 0)
        return dsec_fail(err, DSEC_OS, errno, "mount /dev/shm");
    return 0;
}

static int mount_file_systems(const char *host_devices, const char *sysfs, struct dsec_error *err)
{
    for (const struct policy_mount *row = policy_mounts; row->target; row++) {
        (void)mkdir(inside(row->target), 0755);
        bool is_bound = sysfs && text_equal(row->type, "sysfs");
        if (mount(is_bound ? sysfs : row->type, inside(row->target), row->type,
                  is_bound ? MS_BIND : row->flags, row->data) < 0)
            return dsec_fail(err, DSEC_OS, errno, "mount %s", row->target);
    }
    for (size_t i = 0; i < COUNT_OF(devices); i++) {
        SCOPED_MEMORY char *source = text_format("%s%s", host_devices, strrchr(devices[i], '/'));
        if (mknod(inside(devices[i]), S_IFREG, 0) < 0 ||
            mount(source, inside(devices[i]), NULL, MS_BIND, NULL) < 0)
            return dsec_fail(err, DSEC_OS, errno, "mount %s", devices[i]);
    }
    for (size_t i = 0; i < COUNT_OF(links); i++)
        if (symlink(links[i].value, inside(links[i].name)) < 0)
            return dsec_fail(err, DSEC_OS, errno, "make %s", links[i].name);
    return 0;
}

int furnish_loopback(struct dsec_error *err)
{
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    SCOPED_FD fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || ioctl(fd, SIOCSIFFLAGS, &loopback) < 0)
        return dsec_fail(err, DSEC_OS, errno, "set up the loopback interface");
    return 0;
}

static int set_up_network(struct dsec_error *err)
{
    if (furnish_loopback(err) < 0)
        return dsec_error_code(err);
    if (sethostname(POLICY_HOSTNAME, strlen(POLICY_HOSTNAME)) < 0)
        return dsec_fail(err, DSEC_OS, errno, "set the host name");
    for (const struct policy_pair *row = policy_sysctls; row->name; row++) {
        SCOPED_MEMORY char *path = text_format("proc/sys/%s", row->name);
        for (char *dot = path; (dot = strchr(dot, '.'));)
            *dot = '/';
        if (file_set(AT_FDCWD, path, row->value, err) < 0)
            return dsec_error_code(err);
    }
    return 0;
}

static int guard_kernel_files(const char *empty, struct dsec_error *err)
{
    struct mount_attr read_only = {.attr_set = MOUNT_ATTR_RDONLY};
    for (const char *const *path = policy_read_only_paths; *path; path++)
        if ((mount(inside(*path), inside(*path), NULL, MS_BIND, NULL) < 0 ||
             mount_setattr(AT_FDCWD, inside(*path), 0, &read_only, sizeof read_only) < 0) &&
            errno != ENOENT)
            return dsec_fail(err, DSEC_OS, errno, "make %s read-only", *path);

    for (const char *const *path = policy_masked_paths; *path; path++) {
        struct stat status;
        if (stat(inside(*path), &status) < 0 && errno == ENOENT)
            continue;
        bool is_folder = S_ISDIR(status.st_mode);
        const char *source = is_folder ? empty : inside("/dev/null");
        if (mount(source ? source : "tmpfs", inside(*path), "tmpfs", source ? MS_BIND : MS_RDONLY,
                  NULL) < 0)
            return dsec_fail(err, DSEC_OS, errno, "mask %s", *path);
        if (!source)
            empty = inside(*path);
    }
    return 0;
}

int furnish(uint64_t memory_mb, const char *host_devices, const char *empty, const char *sysfs,
            struct dsec_error *err)
{
    if (furnish_dev(inside("/dev"), memory_mb, err) < 0 ||
        mount_file_systems(host_devices, sysfs, err) < 0 || set_up_network(err) < 0)
        return dsec_error_code(err);
    return guard_kernel_files(empty, err);
}

int furnish_move(const char *root, uint64_t memory_mb, struct dsec_error *err)
{
    SCOPED_MEMORY char *options = policy_dev_options(memory_mb);
    if (mount(NULL, inside("/dev"), NULL, MS_REMOUNT | DEV_FLAGS, options) < 0)
        return dsec_fail(err, DSEC_OS, errno, "size /dev/shm");
    for (size_t i = 0; i < COUNT_OF(trees); i++) {
        SCOPED_MEMORY char *target = text_format("%s%s", root, trees[i]);
        if (move_mount(AT_FDCWD, inside(trees[i]), AT_FDCWD, target, 0) < 0)
            return dsec_fail(err, DSEC_OS, errno, "move %s", trees[i]);
    }
    return chdir(root) < 0 ? dsec_fail(err, DSEC_OS, errno, "enter the root") : 0;
}

int furnish_enter(struct dsec_error *err)
{
    if (syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 || chdir("/") < 0 ||
        mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return dsec_fail(err, DSEC_OS, errno, "leave the host's files");
    return 0;
}

int furnish_platform_layer(const char *folder, const char *resolver, struct dsec_error *err)
{
    SCOPED_MEMORY char *resolver_line = text_format("nameserver %s\n", resolver);
    const struct policy_pair files[] = {
        {"", NULL},
        {"/dev", NULL},
        {"/proc", NULL},
        {"/sys", NULL},
        {"/etc", NULL},
        {"/etc/hostname", POLICY_HOSTNAME "\n"},
        {"/etc/hosts",
         "127.0.0.1\tlocalhost " POLICY_HOSTNAME "\n::1\tip6-localhost ip6-loopback\n"},
        {"/etc/resolv.conf", resolver_line},
    };
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        const char *text = files[i].value;
        SCOPED_MEMORY char *path = text_format("%s%s", folder, files[i].name);
        if (access(path, F_OK) == 0)
            continue;
        if ((text ? file_replace(AT_FDCWD, path, text, strlen(text), 0644, err)
                  : file_make_folders(AT_FDCWD, path, 0755, err)) < 0)
            return dsec_error_code(err);
        if (chmod(path, text ? 0644 : 0755) < 0)
            return dsec_fail(err, DSEC_OS, errno, "set the mode of %s", path);
    }
    /* Mounting on an opaque folder reads nothing of the image, which may be far away. */
    for (size_t i = 0; i < COUNT_OF(trees); i++) {
        SCOPED_MEMORY char *path = text_format("%s%s", folder, trees[i]);
        (void)setxattr(path, "trusted.overlay.opaque", "y", 1, 0);
    }
    return 0;
}
