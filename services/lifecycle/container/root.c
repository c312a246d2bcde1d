#include "services/lifecycle/container/root.h"

#include <linux/securebits.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "common/base/cleanup.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/isolation/furnish.h"

/* Short relative names keep the host's paths out of the sandbox's mountinfo. */
static int attach_mapped(int tree_fd, const char *name, int user_namespace_fd,
                         struct dsec_error *err)
{
    struct mount_attr mapping = {.attr_set = MOUNT_ATTR_IDMAP, .userns_fd = user_namespace_fd};
    if (mount_setattr(tree_fd, "", AT_EMPTY_PATH, &mapping, sizeof mapping) < 0)
        return dsec_fail(err, DSEC_OS, errno, "map the owners of layer %s (see dsec doctor)", name);
    if ((mkdir(name, 0700) < 0 && errno != EEXIST) ||
        move_mount(tree_fd, "", AT_FDCWD, name, MOVE_MOUNT_F_EMPTY_PATH) < 0)
        return dsec_fail(err, DSEC_OS, errno, "attach layer %s", name);
    return 0;
}

void root_act_as(uint32_t id)
{
    if (id != 0)
        (void)prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP);
    (void)setfsuid(id);
    (void)setfsgid(id);
    if (id != 0)
        return;
    (void)prctl(PR_SET_SECUREBITS, 0);
    (void)prctl(PR_SET_DUMPABLE, 1); /* A change of ids clears it. */
}

static int mount_overlay(const struct root_plan *plan, struct dsec_error *err)
{
    /* With these three off, the upper folder is a layer that stands alone. Nothing in it has to
     * survive the host, hence volatile. */
    SCOPED_BUFFER options = {0};
    buffer_format(&options, "redirect_dir=off,metacopy=off,index=off,volatile,"
                            "upperdir=w/" ROOT_UPPER ",workdir=w/" ROOT_WORK ",lowerdir=");
    for (size_t i = plan->layer_count; i-- > 0;) {
        SCOPED_MEMORY char *name = text_format("%zu", i);
        if (attach_mapped(plan->mount_fds[1 + i], name, plan->user_namespace_fd, err) < 0)
            return dsec_error_code(err);
        buffer_format(&options, "%s%s", name, i > 0 ? ":" : "");
    }
    if (attach_mapped(plan->mount_fds[0], "w", plan->user_namespace_fd, err) < 0)
        return dsec_error_code(err);

    /* Overlayfs writes with its mounter's credentials. Those need an id that the mounts map, and
     * the host's capabilities, for trusted.overlay.*. */
    root_act_as(plan->first_id);
    int status = mount("overlay", ROOT_FOLDER, "overlay", MS_NODEV, options.data) < 0
                     ? dsec_fail(err, DSEC_OS, errno, "mount the overlay")
                     : 0;
    root_act_as(0);
    return status;
}

int root_mount(const struct root_plan *plan, struct dsec_error *err)
{
    if (mount_overlay(plan, err) < 0)
        return dsec_error_code(err);
    SCOPED_FD root_fd = plan->protect_count > 0 ? open(ROOT_FOLDER, O_PATH | O_CLOEXEC) : -1;
    for (size_t i = 0; i < plan->protect_count; i++)
        if (furnish_protect(root_fd, plan->protect[i], err) < 0)
            return dsec_wrap(err, "protect %s", plan->protect[i]);
    return 0;
}

int root_take_bind(const char *host_path, int *ret_fd, struct dsec_error *err)
{
    /* A device on a read-only mount can still be opened for writing. */
    struct mount_attr attributes = {.attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID,
                                    .attr_clr = MOUNT_ATTR_NODEV,
                                    .propagation = MS_PRIVATE};
    SCOPED_FD fd = open_tree(AT_FDCWD, host_path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    if (fd < 0 || mount_setattr(fd, "", AT_EMPTY_PATH, &attributes, sizeof attributes) < 0)
        return dsec_fail(err, DSEC_OS, errno, "take hold of the device's %s", host_path);
    *ret_fd = fd_move(&fd);
    return 0;
}

int root_attach_bind(int fd, const char *path, struct dsec_error *err)
{
    struct stat status;
    SCOPED_MEMORY char *folder = text_copy(path);
    if (fstat(fd, &status) < 0)
        return dsec_fail(err, DSEC_OS, errno, "look at %s", path);
    if (!S_ISDIR(status.st_mode))
        *strrchr(folder, '/') = '\0';
    if (*folder && file_make_folders(AT_FDCWD, folder, 0755, err) < 0)
        return dsec_error_code(err);
    (void)mknod(path, S_IFREG, 0);
    /* A file covers a link of the image, which may lead to another driver's library, or nowhere. */
    unsigned follow = S_ISDIR(status.st_mode) ? MOVE_MOUNT_T_SYMLINKS : 0;
    if (move_mount(fd, "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH | follow) < 0)
        return dsec_fail(err, DSEC_OS, errno, "mount %s", path);
    return 0;
}
