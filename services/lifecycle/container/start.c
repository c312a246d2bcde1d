/* Starts a sandbox on one launcher or the other. Runs on a worker. */
#include <string.h>
#include <sys/param.h>

#include "common/base/file.h"
#include "common/base/text.h"
#include "common/host/cores.h"
#include "services/lifecycle/container/bundle.h"
#include "services/lifecycle/container/plan.h"

const char *start_find_runtime(const struct config *config, const char *name)
{
    if (!name || !*name)
        name = config_text(config, "container.runtime");
    const char *known = NULL;
    const char *program = NULL;
    for (size_t cursor = 0; config_next(config, "runtimes.", &cursor, &known, &program);)
        if (text_equal(known, name))
            return *program ? program : NULL;
    if (text_equal(name, "runc"))
        return "runc";
    return text_equal(name, RUNTIME_DIRECT) ? RUNTIME_DIRECT : NULL;
}

static int check_spec(const struct backend_spec *spec, struct dsec_error *err)
{
    if (!spec->cpu_millis || !spec->memory_mb || !spec->disk_mb || !spec->pids)
        return dsec_fail(err, DSEC_INVALID, 0, "a limit is zero");
    if (spec->layer_count == 0 || spec->layer_count > BACKEND_MAX_LAYERS)
        return dsec_fail(err, DSEC_INVALID, 0, "a container has 1 to %d layers, not %zu",
                         BACKEND_MAX_LAYERS, spec->layer_count);
    if (spec->bind_count > BACKEND_MAX_BINDS)
        return dsec_fail(err, DSEC_INVALID, 0, "devices: they need over %d nodes and mounts",
                         BACKEND_MAX_BINDS);
    if (spec->protect_count > BACKEND_MAX_PROTECTED_PATHS)
        return dsec_fail(err, DSEC_INVALID, 0, "at most %d paths can be protected",
                         BACKEND_MAX_PROTECTED_PATHS);
    for (size_t i = 0; i < spec->protect_count; i++)
        if (spec->protect[i][0] != '/')
            return dsec_fail(err, DSEC_INVALID, 0, "protect %s: the path must be absolute",
                             spec->protect[i]);
    return 0;
}

/* Go makes each descriptor that it passes on blocking. The flag is shared, so it can be mended from
 * here, before init gets its first request. */
static int launch_keeping_flags(struct plan *plan, struct dsec_error *err)
{
    int flags[PLAN_INHERITED_MAX] = {0};
    for (size_t i = 0; i < plan->request.inherited_count; i++)
        flags[i] = fcntl(plan->fds.fds[i], F_GETFL);
    if (launcher_launch(plan->box->backend->launcher, &plan->request, &plan->fds, NULL, NULL, err) <
        0)
        return dsec_error_code(err);
    for (size_t i = 0; i < PLAN_INHERITED_MAX; i++)
        if (flags[i] & O_NONBLOCK && fcntl(plan->fds.fds[i], F_SETFL, flags[i]) < 0)
            return dsec_fail(err, DSEC_OS, errno, "restore a descriptor's flags");
    return 0;
}

static int run_runtime(struct plan *plan, const struct backend_spec *spec, const char *program,
                       struct dsec_error *err)
{
    struct backend_box *box = plan->box;
    SCOPED_MEMORY char *cgroup = cgroup_runtime_path(&box->cgroup);
    SCOPED_MEMORY char *state = text_format("%s/runtime", box->folder);
    SCOPED_MEMORY char *pid_file = text_format("%s/pid", box->folder);
    /* Less standard error, and plus the socket that says when init is ready. */
    SCOPED_MEMORY char *preserved = text_format("%u", plan->request.inherited_count);
    const char *const arguments[] = {
        program,        "--root",    state,        "run",    "--detach",       "--no-new-keyring",
        "--bundle",     box->folder, "--pid-file", pid_file, "--preserve-fds", preserved,
        box->cgroup.id, NULL};
    SCOPED_BUFFER pid = {0};
    if (bundle_write(plan->folder_fd, &plan->request, spec->binds, plan->init_arguments, cgroup,
                     err) < 0 ||
        plan_add_arguments(plan, arguments, err) < 0 || launch_keeping_flags(plan, err) < 0 ||
        file_read(AT_FDCWD, pid_file, PLAN_NUMBER_BYTES, &pid, err) < 0)
        return dsec_error_code(err);
    box->pid = pid.data ? (pid_t)strtol((char *)pid.data, NULL, 10) : 0;
    return box->pid > 1 ? 0 : dsec_fail(err, DSEC_PLATFORM, 0, "%s named no process", program);
}

static int start_by_runtime(struct backend_box *box, const struct backend_spec *spec,
                            const char *program, struct dsec_error *err)
{
    SCOPED_PLAN plan;
    uint32_t bind_paths = 0;
    if (plan_begin(&plan, box, spec, false, err) < 0 ||
        plan_take_mounts(box, spec, &plan.fds, err) < 0 ||
        plan_add_texts(&plan, spec->protect, spec->protect_count, &plan.request.protect_count,
                       err) < 0 ||
        plan_add_texts(&plan, spec->binds, 2 * spec->bind_count, &bind_paths, err) < 0)
        return dsec_error_code(err);
    plan.request.memory_mb = spec->memory_mb;
    plan.request.layer_count = spec->layer_count + 1;
    plan.request.bind_count = spec->bind_count;
    return run_runtime(&plan, spec, program, err);
}

static int start_directly(struct backend_box *box, const struct backend_spec *spec,
                          struct backend_box *spare, struct dsec_error *err)
{
    if ((spare ? spare_hand_over(spare, box, err) : blank_make(box, spec, err)) < 0)
        return dsec_error_code(err);
    return blank_fill(box, spec, err);
}

/* Programs size themselves by their affinity. Sandboxes take the node's CPUs in turn. */
static int assign_cpus(struct backend_box *box, uint32_t cpu_millis, struct dsec_error *err)
{
    const cpu_set_t *node = &box->backend->cpus;
    unsigned total = CPU_COUNT(node);
    unsigned wanted = MIN(howmany(cpu_millis, 1000), total);
    unsigned first = atomic_fetch_add(&box->backend->next_cpu, wanted) % total;
    cpu_set_t chosen;
    CPU_ZERO(&chosen);
    for (unsigned cpu = 0, rank = 0; rank < total; cpu++)
        if (CPU_ISSET(cpu, node) && (rank++ + total - first) % total < wanted)
            CPU_SET(cpu, &chosen);
    if (sched_setaffinity(box->pid, sizeof chosen, &chosen) < 0)
        return dsec_fail(err, DSEC_OS, errno, "set init's CPUs");
    return 0;
}

int start_sandbox(struct backend_box *box, const struct backend_spec *spec,
                  struct backend_box *spare, struct dsec_error *err)
{
    const char *program =
        spec->program ? RUNTIME_DIRECT : start_find_runtime(box->backend->config, spec->runtime);
    if (!program)
        return dsec_fail(err, DSEC_INVALID, 0, "the node has no runtime \"%s\"", spec->runtime);
    if (check_spec(spec, err) < 0 || pool_admit(box->backend->pool, err) < 0)
        return dsec_error_code(err);
    int status = text_equal(program, RUNTIME_DIRECT) ? start_directly(box, spec, spare, err)
                                                     : start_by_runtime(box, spec, program, err);
    /* The limits come last: a runtime may need more memory than the workload has. */
    if (status < 0 || cgroup_limit(&box->cgroup, spec, err) < 0 ||
        (!spec->program && assign_cpus(box, spec->cpu_millis, err) < 0) ||
        (spec->latency && host_own_core(box->pid, err) < 0))
        return dsec_error_code(err);
    return record_write(box, spec, err);
}
