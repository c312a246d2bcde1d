#include "init/meter.h"

#include <errno.h>
#include <signal.h>
#include <sys/wait.h>

#include "init/state.h"

#define OUTCOME(name) DSEC__V1__COMMAND_RESULT__OUTCOME__##name
#define EXIT_SIGNAL_BASE 128

void meter_start(struct init *init, struct meter *meter)
{
    int64_t now_us = loop_now_us(&init->loop);
    oom_refresh(&init->oom, &init->settings, now_us);
    *meter = (struct meter){.running = true, .started_us = now_us, .window = oom_begin(&init->oom)};
}

void meter_drop(struct init *init, struct meter *meter)
{
    if (meter->running)
        oom_drop(&init->oom);
    meter->running = false;
}

static uint64_t to_us(struct timeval time)
{
    return time.tv_sec * 1000000ULL + time.tv_usec;
}

int meter_stop(struct init *init, struct meter *meter, int status, const struct rusage *usage,
               Dsec__V1__CommandResult *ret, struct dsec_error *err)
{
    int64_t now_us = loop_now_us(&init->loop);
    dsec__v1__command_result__init(ret);
    ret->signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    ret->exit_code = ret->signal ? EXIT_SIGNAL_BASE + ret->signal : WEXITSTATUS(status);
    ret->duration_us = now_us - meter->started_us;
    ret->cpu_us = to_us(usage->ru_utime) + to_us(usage->ru_stime);
    ret->peak_memory_bytes = (uint64_t)usage->ru_maxrss << 10;

    oom_refresh(&init->oom, &init->settings, now_us);
    ret->oom_kills = init->oom.own_kills - meter->window.own_kills;
    struct oom_suspect suspect = {.killed = ret->exit_code == EXIT_SIGNAL_BASE + SIGKILL,
                                  .failed = ret->exit_code != 0,
                                  .peak_bytes = ret->peak_memory_bytes};
    enum oom_verdict verdict = oom_end(&init->oom, &meter->window, suspect);
    meter->running = false;
    if (verdict == OOM_HOST)
        return dsec_fail(err, DSEC_PLATFORM, ENOMEM, "the host killed a process of the sandbox");
    ret->outcome = meter->timed_out     ? OUTCOME(TIMEOUT)
                   : verdict == OOM_OWN ? OUTCOME(OOM)
                   : ret->signal        ? OUTCOME(SIGNALED)
                                        : OUTCOME(EXITED);
    return 0;
}

void meter_add_output(Dsec__V1__CommandResult *result, struct capture *out, struct capture *errors)
{
    result->stdout_data = capture_view(out);
    result->stderr_data = capture_view(errors);
    result->stdout_total_bytes = out->total_bytes;
    result->stderr_total_bytes = errors->total_bytes;
    result->truncated =
        result->stdout_data.len < out->total_bytes || result->stderr_data.len < errors->total_bytes;
}

int meter_output_limit(uint64_t asked, size_t fallback, size_t *ret, struct dsec_error *err)
{
    if (asked > FRAME_OUTPUT_BYTES_MAX)
        return dsec_fail(err, DSEC_INVALID, 0, "max_output is at most %u MiB",
                         FRAME_OUTPUT_BYTES_MAX >> 20);
    *ret = asked ? asked : fallback;
    return 0;
}

int meter_check_input(size_t size, struct dsec_error *err)
{
    if (size > FRAME_INLINE_BYTES_MAX)
        return dsec_fail(err, DSEC_INVALID, 0, "stdin is at most %u MiB",
                         FRAME_INLINE_BYTES_MAX >> 20);
    return 0;
}
