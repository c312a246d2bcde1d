/* Removes all the cgroups of a node. */
#include "common/base/cleanup.h"
#include "common/base/text.h"
#include "services/lifecycle/container/cgroup.h"

struct sweep {
    const struct hierarchies *hierarchies;
    bool removing; /* All are killed first, so that they die side by side. */
    int status;
    struct dsec_error *err;
};

static void sweep_one(void *context, const char *id)
{
    struct sweep *sweep = context;
    struct cgroup cgroup = {.hierarchies = sweep->hierarchies};
    (void)text_put(cgroup.id, sizeof cgroup.id, "%s", id);
    if (!sweep->removing)
        cgroup_kill(&cgroup);
    else if (sweep->status == 0)
        sweep->status = cgroup_remove(&cgroup, sweep->err);
}

static int sweep_all(const struct hierarchies *hierarchies, struct dsec_error *err)
{
    struct sweep sweep = {.hierarchies = hierarchies, .err = err};
    const char *freezer = hierarchies->folders[CONTROLLER_FREEZER];
    if (!freezer)
        return 0;
    if (backend_list_folders(freezer, sweep_one, &sweep, err) < 0)
        return dsec_error_code(err);
    sweep.removing = true;
    for (size_t i = 0; i < hierarchies->count; i++)
        if (backend_list_folders(hierarchies->all[i].folder, sweep_one, &sweep, err) < 0)
            return dsec_error_code(err);
    sweep_one(&sweep, "");
    return sweep.status;
}

int cgroup_remove_all(const struct config *config, struct dsec_error *err)
{
    SCOPED(hierarchies_free) struct hierarchies *hierarchies = NULL;
    if (hierarchies_open(config, false, &hierarchies, err) < 0)
        return dsec_error_code(err);
    return sweep_all(hierarchies, err) ?: sweep_all(hierarchies->idle, err);
}
