/* Lets a cell's process go, and watches its output and its limits until it ends. */
#include <glob.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <sys/wait.h>
#include <time.h>

#include "common/base/cleanup.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/memory.h"
#include "common/base/protobuf.h"
#include "common/base/text.h"
#include "init/capture.h"
#include "services/lifecycle/calls/runner/runner.h"

enum { READ_BYTES = 65536, LINE_BYTES = 128, CHECK_US_MIN = 5000, SIGNAL_EXIT_BASE = 128 };
enum { WATCH_OUTPUT, WATCH_ERRORS, WATCH_ZYGOTE, WATCH_LINK, WATCH_COUNT };

struct watch {
    struct runner *runner;
    struct cell *cell;
    const Dsec__V1__FunctionLimits *limits;
    struct pollfd fds[WATCH_COUNT];
    struct capture captures[2];
    int64_t began_us, began_cpu_us;
    bool timed_out;
};

static void watch_clear(struct watch *watch)
{
    queue_clear(&watch->captures[0].kept);
    queue_clear(&watch->captures[1].kept);
}

static int limit_memory(struct runner *runner, uint64_t memory_mb, struct dsec_error *err)
{
    if (memory_mb == runner->memory_mb)
        return 0;
    /* On cgroup v1 the joint limit may never be the lower one, so it is set before and after. */
    const int *fds = runner->controls.fds;
    bool is_joint = runner->controls.count > CONTROL_MEMORY_AND_SWAP;
    SCOPED_MEMORY char *bytes = text_format("%" PRIu64, memory_mb << 20);
    if (is_joint)
        (void)file_write_fd(fds[CONTROL_MEMORY_AND_SWAP], bytes, strlen(bytes), err);
    if (file_write_fd(fds[CONTROL_MEMORY], bytes, strlen(bytes), err) < 0 ||
        (is_joint && file_write_fd(fds[CONTROL_MEMORY_AND_SWAP], bytes, strlen(bytes), err) < 0))
        return dsec_wrap(err, "set the memory limit");
    runner->memory_mb = memory_mb;
    return 0;
}

/* The sandbox's, less the runner's. The zygote and the cell sleep while a task runs. */
static int64_t cpu_us(const struct runner *runner)
{
    struct timespec own;
    char text[LINE_BYTES] = "";
    (void)clock_gettime(CLOCK_THREAD_CPUTIME_ID, &own);
    if (pread(runner->controls.fds[CONTROL_CPU], text, sizeof text - 1, 0) < 0)
        return 0;
    const char *unified = text_after(text, "usage_usec ");
    int64_t all_us = unified ? strtoll(unified, NULL, 10) : strtoll(text, NULL, 10) / 1000;
    return all_us - own.tv_sec * 1000000 - own.tv_nsec / 1000;
}

/* The longest that the host kept a living thread of the task from a CPU. What a thread waited while
 * the task's others ran is the task's own doing. */
static int64_t starved_us(const struct watch *watch, int64_t used_us)
{
    glob_t threads = {0};
    (void)glob("/proc/[0-9]*/task/*/schedstat", GLOB_NOSORT, NULL, &threads);
    int64_t longest_us = 0;
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        long pid = strtol(text_after(threads.gl_pathv[i], "/proc/"), NULL, 10);
        struct dsec_error ignored;
        SCOPED_BUFFER text = {0};
        if (pid <= 1 || pid == watch->runner->zygote_pid || pid == watch->cell->pid ||
            file_read(AT_FDCWD, threads.gl_pathv[i], LINE_BYTES, &text, &ignored) < 0 || !text.data)
            continue;
        char *second = NULL;
        int64_t others_us = used_us - strtoll((char *)text.data, &second, 10) / 1000;
        int64_t waited_us = strtoll(second, NULL, 10) / 1000 - MAX(others_us, 0);
        longest_us = MAX(longest_us, waited_us);
    }
    globfree(&threads);
    return longest_us;
}

/* Time in which the host kept the task from its CPU is not held against it. */
static int64_t time_left_us(const struct watch *watch)
{
    int64_t timeout_us = (int64_t)watch->limits->timeout_ms * 1000;
    int64_t cpu_timeout_us = (int64_t)watch->limits->cpu_timeout_ms * 1000;
    int64_t elapsed_us = clock_now_us() - watch->began_us;
    int64_t used_us = cpu_us(watch->runner) - watch->began_cpu_us;
    int64_t running_us =
        elapsed_us < timeout_us ? elapsed_us : elapsed_us - starved_us(watch, used_us);
    int64_t left_us =
        MIN(timeout_us - MAX(running_us, used_us), timeout_us * RUNNER_STRETCH_MAX - elapsed_us);
    return cpu_timeout_us ? MIN(left_us, cpu_timeout_us - used_us) : left_us;
}

/* Returns whether it got anything. */
static bool take_output(struct watch *watch, int stream)
{
    char data[READ_BYTES];
    ssize_t size = read(watch->fds[stream].fd, data, sizeof data);
    if (size > 0)
        capture_append(&watch->captures[stream], data, size);
    else if (size == 0)
        watch->fds[stream].fd = -1;
    return size > 0;
}

static int await_exit(struct watch *watch, struct zygote_report *ret, struct dsec_error *err)
{
    const Dsec__V1__FunctionLimits *limits = watch->limits;
    uint64_t first_ms = MIN(limits->timeout_ms, limits->cpu_timeout_ms - 1);
    for (int64_t check_us = watch->began_us + (int64_t)first_ms * 1000;;) {
        int64_t wait_us = MAX(check_us - clock_now_us(), 0);
        int wait_ms = watch->timed_out ? -1 : (int)howmany(wait_us, 1000);
        if (poll(watch->fds, WATCH_COUNT, wait_ms) < 0 && errno != EINTR)
            return dsec_fail(err, DSEC_OS, errno, "wait for the call");
        if (watch->fds[WATCH_ZYGOTE].revents)
            break;
        for (int stream = WATCH_OUTPUT; stream <= WATCH_ERRORS; stream++)
            if (watch->fds[stream].revents)
                (void)take_output(watch, stream);
        if (watch->fds[WATCH_LINK].revents) {
            watch->fds[WATCH_LINK].fd = -1;
            cell_kill(watch->cell);
        }
        if (!watch->timed_out && clock_now_us() >= check_us) {
            int64_t left_us = time_left_us(watch);
            check_us = clock_now_us() + MAX(left_us, CHECK_US_MIN);
            watch->timed_out = left_us <= 0;
            if (watch->timed_out)
                cell_kill(watch->cell);
        }
    }
    SCOPED_PACKET_FDS none = {0};
    if (packet_receive(watch->runner->zygote_fd, ret, sizeof *ret, &none, err) < 0)
        return dsec_wrap(err, "hear from the zygote");
    return 0;
}

/* The answer need not wait for the namespaces to go, unless a process could still add to it. */
static void end_processes(struct watch *watch, bool will_fetch)
{
    bool has_writers = false;
    for (int stream = WATCH_OUTPUT; stream <= WATCH_ERRORS; stream++)
        has_writers |= watch->fds[stream].fd >= 0 && !(watch->fds[stream].revents & POLLHUP);
    if (has_writers || will_fetch)
        cell_reap(watch->cell);
    for (int stream = WATCH_OUTPUT; stream <= WATCH_ERRORS; stream++)
        while (watch->fds[stream].fd >= 0 && take_output(watch, stream)) {
        }
}

static int judge(struct watch *watch, const struct zygote_report *report,
                 const struct oom_window *window, Dsec__V1__CommandResult *result,
                 struct dsec_error *err)
{
    struct runner *runner = watch->runner;
    int status = (int)report->status;
    int64_t used_us = cpu_us(runner) - watch->began_cpu_us;
    result->duration_us = clock_now_us() - watch->began_us;
    result->cpu_us = MAX(used_us, 0);
    result->peak_memory_bytes = (uint64_t)report->peak_kib << 10;
    result->signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    result->exit_code = result->signal ? SIGNAL_EXIT_BASE + result->signal : WEXITSTATUS(status);

    oom_refresh(&runner->oom, &runner->settings, clock_now_us());
    /* The task had the cgroup to itself, so any kill there was of one of its processes. */
    enum oom_verdict verdict = oom_end(&runner->oom, window, (struct oom_suspect){.killed = true});
    uint64_t cpu_timeout_us = watch->limits->cpu_timeout_ms * 1000;
    if (verdict == OOM_HOST)
        return dsec_fail(err, DSEC_PLATFORM, 0, "the node ran out of memory");
    if (verdict == OOM_OWN)
        result->outcome = DSEC__V1__COMMAND_RESULT__OUTCOME__OOM;
    else if (watch->timed_out || (cpu_timeout_us && result->cpu_us > cpu_timeout_us))
        result->outcome = DSEC__V1__COMMAND_RESULT__OUTCOME__TIMEOUT;
    else
        result->outcome = result->signal ? DSEC__V1__COMMAND_RESULT__OUTCOME__SIGNALED
                                         : DSEC__V1__COMMAND_RESULT__OUTCOME__EXITED;
    return 0;
}

static int prepare(struct runner *runner, const struct cell *cell, const Dsec__V1__RunnerTask *task,
                   struct dsec_error *err)
{
    if (work_fill(cell->work_fd, task, err) < 0 ||
        limit_memory(runner, task->limits->memory_mb, err) < 0 ||
        file_write_fd(cell->input_fd, task->input.data, task->input.len, err) < 0)
        return dsec_error_code(err);
    (void)lseek(cell->input_fd, 0, SEEK_SET);
    oom_refresh(&runner->oom, &runner->settings, clock_now_us());
    return 0;
}

int task_run(struct runner *runner, struct cell *cell, const Dsec__V1__RunnerTask *task,
             Dsec__V1__FunctionRun **ret, struct dsec_error *err)
{
    if (prepare(runner, cell, task, err) < 0)
        return dsec_error_code(err);
    size_t held_bytes = 0, tail_bytes = task->limits->max_output / 2;
    struct capture empty =
        capture_new(&held_bytes, task->limits->max_output - tail_bytes, tail_bytes);
    runner->oom.host_kills_told = runner->oom.host_kills; /* No task relies on an earlier one. */
    struct oom_window window = oom_begin(&runner->oom);
    __attribute__((cleanup(watch_clear))) struct watch watch = {
        .runner = runner,
        .cell = cell,
        .limits = task->limits,
        .fds = {{cell->output_fds[0], POLLIN, 0},
                {cell->output_fds[1], POLLIN, 0},
                {runner->zygote_fd, POLLIN, 0},
                {runner->link_fd, POLLIN, 0}},
        .captures = {empty, empty},
        .began_cpu_us = cpu_us(runner),
        .began_us = clock_now_us(),
    };
    struct zygote_report report;
    Dsec__V1__CommandResult result = DSEC__V1__COMMAND_RESULT__INIT;
    if (packet_send(cell->go_fd, "", 1, NULL, 0, err) < 0 || await_exit(&watch, &report, err) < 0 ||
        judge(&watch, &report, &window, &result, err) < 0)
        return dsec_error_code(err);
    end_processes(&watch, task->n_fetch_files + task->n_fetch_patterns > 0);

    result.stdout_data = capture_view(&watch.captures[WATCH_OUTPUT]);
    result.stderr_data = capture_view(&watch.captures[WATCH_ERRORS]);
    result.stdout_total_bytes = watch.captures[WATCH_OUTPUT].total_bytes;
    result.stderr_total_bytes = watch.captures[WATCH_ERRORS].total_bytes;
    result.truncated = result.stdout_total_bytes > result.stdout_data.len ||
                       result.stderr_total_bytes > result.stderr_data.len;
    Dsec__V1__FunctionRun run = DSEC__V1__FUNCTION_RUN__INIT;
    run.result = &result;
    *ret = protobuf_clone(&run);
    return work_fetch(cell->work_fd, task, *ret, err);
}
