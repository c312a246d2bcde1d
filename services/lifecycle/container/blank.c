/*
 * A direct start has two halves. The first makes a blank: a container with its namespaces, cgroups,
 * volume, /proc, /sys and /dev, and with init running, but with an empty root and no limits. It
 * needs nothing of the spec, so it can be done ahead of demand. The second fills the blank.
 */
#include <fcntl.h>

#include "common/base/text.h"
#include "common/isolation/furnish.h"
#include "services/lifecycle/container/plan.h"

int blank_make(struct backend_box *box, const struct backend_spec *spec, struct dsec_error *err)
{
    SCOPED_PLAN plan;
    if (plan_begin(&plan, box, spec, true, err) < 0 ||
        plan_add_arguments(&plan, plan.init_arguments, err) < 0)
        return dsec_error_code(err);
    plan.request.memory_mb = 1; /* Until it is filled. */
    return launcher_launch(box->backend->launcher, &plan.request, &plan.fds, &box->pid,
                           &box->pid_fd, err);
}

/* As the host's root, in the blank's mount namespace. The pivot takes init along. */
static int change_root(const struct root_plan *root, const struct backend_spec *spec,
                       const struct packet_fds *binds, struct dsec_error *err)
{
    if (root_mount(root, err) < 0 || furnish_move(ROOT_FOLDER, spec->memory_mb, err) < 0 ||
        furnish_enter(err) < 0)
        return dsec_error_code(err);
    if (binds->count == 0)
        return 0;
    /* This process is not in the sandbox's /proc, so no link of the image leads to its files. */
    int status = 0;
    root_act_as(root->first_id);
    for (size_t i = 0; i < binds->count && status == 0; i++)
        status = root_attach_bind(binds->fds[i], spec->binds[2 * i + 1], err);
    root_act_as(0);
    return status;
}

int blank_fill(struct backend_box *box, const struct backend_spec *spec, struct dsec_error *err)
{
    SCOPED_PACKET_FDS mounts = {0};
    SCOPED_PACKET_FDS binds = {0};
    if (plan_take_mounts(box, spec, &mounts, err) < 0)
        return dsec_error_code(err);
    for (; binds.count < spec->bind_count; binds.count++)
        if (root_take_bind(spec->binds[2 * binds.count], &binds.fds[binds.count], err) < 0)
            return dsec_error_code(err);

    /* If setns finds init alive, its id was not reused before. */
    SCOPED_MEMORY char *path = text_format("/proc/%d/ns/user", box->pid);
    SCOPED_FD user_namespace_fd = open(path, O_RDONLY | O_CLOEXEC);
    if (user_namespace_fd < 0 || unshare(CLONE_FS) < 0 || setns(box->pid_fd, CLONE_NEWNS) < 0)
        return dsec_fail(err, DSEC_OS, errno, "enter init's namespace");
    const struct root_plan root = {box->first_id,    user_namespace_fd, mounts.fds,
                                   mounts.count - 1, spec->protect,     spec->protect_count};
    int status = change_root(&root, spec, &binds, err);
    if (setns(box->backend->home_fd, CLONE_NEWNS) < 0)
        abort(); /* This thread's next work would be done in a sandbox's namespace. */
    return status;
}
