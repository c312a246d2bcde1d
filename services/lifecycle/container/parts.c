/* What a box has on the host: under which names, how much it uses, and how it is removed. */
#include <poll.h>
#include <signal.h>
#include <sys/syscall.h>

#include "common/base/file.h"
#include "common/base/text.h"
#include "services/lifecycle/container/container.h"

enum { DEATH_TIMEOUT_MS = 60000 };

void box_set_birth_id(struct backend_box *box, const char *id)
{
    (void)text_put(box->birth_id, sizeof box->birth_id, "%s", id);
    /* Cgroup v2 cannot rename. */
    (void)text_put(box->cgroup.id, sizeof box->cgroup.id, "%s",
                   box->backend->hierarchies->unified ? id : box->id);
    SCOPED_MEMORY char *volume = pool_path(box->backend->pool, id);
    free(box->upper);
    box->upper = text_format("%s/" ROOT_UPPER, volume);
}

void box_locate(struct backend_box *box)
{
    char id[BACKEND_MAX_ID_LENGTH + 1] = "";
    SCOPED_MEMORY char *link = text_format("%s/" BOX_BIRTH_ID, box->folder);
    if (readlink(link, id, sizeof id - 1) > 0)
        box_set_birth_id(box, id);
    cgroup_locate(&box->cgroup);
}

void box_measure(const struct backend_box *box, struct backend_usage *ret_usage)
{
    cgroup_usage(&box->cgroup, ret_usage);
    ret_usage->disk_bytes = pool_volume_bytes(box->backend->pool, box->birth_id);
}

/* A failure or a crash may have come between the renames of a spare's cgroups. */
static int remove_unrenamed(const struct backend_box *box, struct dsec_error *err)
{
    if (text_equal(box->cgroup.id, box->birth_id))
        return 0;
    struct cgroup old = box->cgroup;
    (void)text_put(old.id, sizeof old.id, "%s", box->birth_id);
    return cgroup_remove(&old, err);
}

int box_remove(struct backend_box *box, struct backend_usage *ret_usage, struct dsec_error *err)
{
    reclaim_stop(box->reclaim);
    if (box->pid_fd < 0)
        box_locate(box);
    /* Init's death takes its PID namespace along, and is reported only when that is empty. */
    struct pollfd death = {.fd = box->pid_fd, .events = POLLIN};
    (void)syscall(SYS_pidfd_send_signal, box->pid_fd, SIGKILL, NULL, 0);
    if (box->pid_fd < 0 || cgroup_is_frozen(&box->cgroup))
        cgroup_kill(&box->cgroup);
    if (box->pid_fd >= 0 && TEMP_FAILURE_RETRY(poll(&death, 1, DEATH_TIMEOUT_MS)) != 1)
        return dsec_fail(err, DSEC_UNAVAILABLE, 0, "a process still waits in the kernel after %d s",
                         DEATH_TIMEOUT_MS / 1000);
    if (ret_usage)
        box_measure(box, ret_usage);
    if (remove_unrenamed(box, err) < 0 || cgroup_remove(&box->cgroup, err) < 0 ||
        pool_remove_volume(box->backend->pool, box->birth_id, err) < 0)
        return dsec_error_code(err);
    return file_remove_tree(AT_FDCWD, box->folder, err);
}
