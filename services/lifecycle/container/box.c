/* A box's operations, as a queue of tasks that workers run one at a time. */
#include <string.h>
#include <sys/syscall.h>
#include <utlist.h>

#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/memory.h"
#include "common/base/text.h"
#include "services/lifecycle/container/container.h"

enum { LOG_MAX_BYTES = 4096 };

struct task {
    const char *verb;
    enum lane lane;
    int (*work)(struct task *task, struct dsec_error *err); /* On a worker. */
    void (*finish)(struct task *task);                      /* On the loop, after success. */
    backend_done done;
    void *context;
    void *result; /* The caller's ret_ pointer. */

    struct backend_box *box;
    struct backend_spec spec; /* A deep copy. */
    struct backend_box *spare;
    struct backend_usage usage;
    struct buffer findings;
    bool paused;
    struct task *prev, *next;
};

static int start(struct task *task, struct dsec_error *err);

static void task_free(struct task *task)
{
    DL_DELETE(task->box->tasks, task);
    backend_spec_clear(&task->spec);
    buffer_clear(&task->findings);
    free(task);
}

static int run_task(void *context, struct dsec_error *err)
{
    struct task *task = context;
    if (task->work(task, err) < 0)
        return dsec_wrap(err, "%s container %s", task->verb, task->box->id);
    return 0;
}

static void on_task_done(void *context, const struct dsec_error *failure)
{
    struct task *task = context;
    struct backend_box *box = task->box;
    if (box->backend->closing)
        return;
    if (task->work == start)
        spares_end_start(box->backend->spares, task->spare);
    if (!failure && task->finish)
        task->finish(task);
    backend_done done = task->done;
    void *done_context = task->context;
    task_free(task);
    if (box->tasks)
        workers_run(box->backend->lanes[box->tasks->lane], run_task, on_task_done, box->tasks);
    done(done_context, failure); /* Last, since it may release the box. */
}

static void submit(struct backend_box *box, struct task model, backend_done done, void *context)
{
    struct task *task = memory_copy(&model, sizeof model);
    task->box = box;
    task->done = done;
    task->context = context;
    DL_APPEND(box->tasks, task);
    if (box->tasks == task)
        workers_run(box->backend->lanes[task->lane], run_task, on_task_done, task);
}

int box_new(struct backend *backend, const char *id, const struct backend_observer *observer,
            struct backend_box **ret, struct dsec_error *err)
{
    if (backend_check_id(id, err) < 0)
        return dsec_error_code(err);
    struct backend_box *box = memory_new(1, sizeof *box);
    *box = (struct backend_box){
        .backend = backend,
        .cgroup.hierarchies = backend->hierarchies,
        .observer = observer ? *observer : (struct backend_observer){0},
        .folder = text_format("%s/%s", backend->boxes_folder, id),
        .pid_fd = -1,
        .audited = json_object(),
    };
    (void)text_put(box->id, sizeof box->id, "%s", id);
    box_set_birth_id(box, id);
    DL_APPEND(backend->boxes, box);
    *ret = box;
    return 0;
}

static void fall_silent(struct backend_box *box)
{
    box->silent = true;
    if (box->death)
        event_free(pointer_move(&box->death));
}

void box_release(struct backend_box *box)
{
    if (!box)
        return;
    while (box->tasks)
        task_free(box->tasks);
    fall_silent(box);
    DL_DELETE(box->backend->boxes, box);
    reclaim_release(box->reclaim);
    fd_release(&box->pid_fd);
    json_decref(box->audited);
    free(box->folder);
    free(box->upper);
    free(box);
}

static void on_death(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct backend_box *box = context;
    struct dsec_error err;
    SCOPED_BUFFER words = {0};
    SCOPED_MEMORY char *path = text_format("%s/" BOX_LOG, box->folder);
    if (file_read(AT_FDCWD, path, LOG_MAX_BYTES, &words, &err) == 0 && words.size > 0)
        log_warning_about(&(struct log_subject){.sandbox_id = box->id}, "init died, and said: %s",
                          (char *)words.data);
    if (box->observer.died)
        box->observer.died(box->observer.context, "its init died");
}

static void watch_init(struct task *task)
{
    struct backend_box *box = task->box;
    if (task->result)
        *(bool *)task->result = task->paused;
    if (box->silent || box->death)
        return;
    box->death = event_new(box->backend->loop, box->pid_fd, EV_READ, on_death, box);
    if (!box->death || event_add(box->death, NULL) < 0)
        abort();
}

/* The cgroup is asked second: if the id was init's then, the descriptor is no stranger's. */
static int grasp_init(struct backend_box *box, struct dsec_error *err)
{
    SCOPED_FD fd = (int)syscall(SYS_pidfd_open, box->pid, 0);
    if (fd < 0 && errno != ESRCH && errno != EINVAL && errno != ENOENT)
        return dsec_fail(err, DSEC_OS, errno, "watch init");
    if (fd < 0 || !cgroup_holds_init(&box->cgroup, box->pid))
        return dsec_fail(err, DSEC_NOT_FOUND, 0, "its init is dead");
    if (box->pid_fd < 0)
        box->pid_fd = fd_move(&fd);
    return 0;
}

static int measure(struct task *task, UNUSED struct dsec_error *err)
{
    box_measure(task->box, &task->usage);
    return 0;
}

static void give_usage(struct task *task)
{
    if (task->result)
        *(struct backend_usage *)task->result = task->usage;
}

static int destroy(struct task *task, struct dsec_error *err)
{
    return box_remove(task->box, &task->usage, err);
}

static int fail_start(struct backend_box *box, struct dsec_error *err)
{
    if (err->code == DSEC_NOT_FOUND)
        err->code = DSEC_PLATFORM;
    struct dsec_error later;
    if (box_remove(box, NULL, &later) < 0)
        log_warning("clean up after a failed start: %s", later.text);
    return dsec_error_code(err);
}

static int start(struct task *task, struct dsec_error *err)
{
    struct backend_box *box = task->box;
    if (access(box->folder, F_OK) == 0)
        return dsec_fail(err, DSEC_CONFLICT, 0, "it exists already");
    if (start_sandbox(box, &task->spec, task->spare, err) < 0 ||
        (box->pid_fd < 0 && grasp_init(box, err) < 0))
        return fail_start(box, err);
    return 0;
}

static int make_spare(struct task *task, struct dsec_error *err)
{
    return spare_make(task->box, err) < 0 ? fail_start(task->box, err) : 0;
}

void box_make_spare(struct backend_box *box, backend_done done, void *context)
{
    submit(box, (struct task){"make", LANE_START, .work = make_spare}, done, context);
}

void box_start(struct backend_box *box, const struct backend_spec *spec, backend_done done,
               void *context)
{
    struct task task = {"start", LANE_START, start, watch_init, .spec = backend_spec_copy(spec)};
    task.spare = spares_begin_start(box->backend->spares, spec);
    submit(box, task, done, context);
}

static int adopt(struct task *task, struct dsec_error *err)
{
    json_auto_t *layers = NULL;
    if (record_read(task->box, &task->box->pid, &layers, err) < 0)
        return dsec_error_code(err);
    box_locate(task->box);
    task->paused = cgroup_is_frozen(&task->box->cgroup);
    return grasp_init(task->box, err);
}

void box_adopt(struct backend_box *box, bool *ret_paused, backend_done done, void *context)
{
    submit(box, (struct task){"adopt", LANE_CONTROL, adopt, watch_init, .result = ret_paused}, done,
           context);
}

void box_destroy(struct backend_box *box, struct backend_usage *ret_usage, backend_done done,
                 void *context)
{
    fall_silent(box);
    submit(box, (struct task){"destroy", LANE_DESTROY, destroy, give_usage, .result = ret_usage},
           done, context);
}

static int freeze(struct task *task, struct dsec_error *err)
{
    reclaim_stop(task->box->reclaim);
    return cgroup_freeze(&task->box->cgroup, err);
}

static void begin_reclaim(struct task *task)
{
    struct backend_box *box = task->box;
    reclaim_release(box->reclaim);
    box->reclaim = reclaim_start(box->backend->lanes[LANE_RECLAIM], &box->cgroup);
}

void box_pause(struct backend_box *box, bool reclaim, backend_done done, void *context)
{
    submit(box,
           (struct task){"pause", LANE_CONTROL, freeze, .finish = reclaim ? begin_reclaim : NULL},
           done, context);
}

static int thaw(struct task *task, struct dsec_error *err)
{
    reclaim_stop(task->box->reclaim);
    return cgroup_thaw(&task->box->cgroup, err);
}

void box_resume(struct backend_box *box, backend_done done, void *context)
{
    submit(box, (struct task){"resume", LANE_CONTROL, .work = thaw}, done, context);
}

void box_usage(struct backend_box *box, struct backend_usage *ret_usage, backend_done done,
               void *context)
{
    submit(box, (struct task){"measure", LANE_CONTROL, measure, give_usage, .result = ret_usage},
           done, context);
}

static int check_changes(struct task *task, struct dsec_error *err)
{
    if (access(task->box->upper, F_OK) < 0)
        return dsec_fail(err, DSEC_OS, errno, "find its changes");
    return 0;
}

static void give_changes(struct task *task)
{
    *(const char **)task->result = task->box->upper;
}

void box_export(struct backend_box *box, const char **ret_folder, backend_done done, void *context)
{
    submit(box,
           (struct task){"export", LANE_CONTROL, check_changes, give_changes, .result = ret_folder},
           done, context);
}

static int audit(struct task *task, struct dsec_error *err)
{
    return audit_system_binaries(task->box, &task->findings, err);
}

static void give_evidence(struct task *task)
{
    const struct backend_box *box = task->box;
    const char *paths = (char *)task->findings.data;
    for (size_t at = 0; at < task->findings.size && !box->silent && box->observer.evidence;
         at += strlen(paths + at) + 1)
        box->observer.evidence(box->observer.context, BACKEND_EVIDENCE_SYSTEM_BINARY, paths + at);
}

void box_audit(struct backend_box *box, backend_done done, void *context)
{
    submit(box, (struct task){"audit", LANE_CONTROL, audit, .finish = give_evidence}, done,
           context);
}
