#include "services/projector/rows.h"

#include "common/base/memory.h"

enum { PREVIEW_BYTES = 1024 };

void row_subject(struct row *row, const Dsec__V1__Subject *subject)
{
    row_name(row, "project", subject->project);
    row_name(row, "job", subject->job);
    row_name(row, "job_id", subject->job_id);
    row_name(row, "episode", subject->episode);
    row_name(row, "episode_id", subject->episode_id);
    row_name(row, "sandbox", subject->sandbox);
    row_name(row, "sandbox_id", subject->sandbox_id);
}

static void row_preview(struct row *row, const char *column, const Dsec__V1__Blob *output)
{
    if (!output)
        row_string(row, column, "", 0, 0);
    else if (!*output->digest)
        row_string(row, column, output->data.data, output->data.len, PREVIEW_BYTES);
}

void row_result(struct row *row, const Dsec__V1__Result *result)
{
    static const char *const outcomes[] = {
        [DSEC__V1__OUTCOME__OUTCOME_EXITED] = "exited",
        [DSEC__V1__OUTCOME__OUTCOME_SIGNALED] = "signaled",
        [DSEC__V1__OUTCOME__OUTCOME_TIMEOUT] = "timeout",
        [DSEC__V1__OUTCOME__OUTCOME_OOM] = "oom",
    };
    if (!result)
        return;
    row_name(row, "outcome",
             (size_t)result->outcome < COUNT_OF(outcomes) ? outcomes[result->outcome] : "unknown");
    row_number(row, "exit_code", result->exit_code);
    row_number(row, "signal", result->signal);
    row_count(row, "duration_us", result->duration_us);
    row_count(row, "cpu_us", result->cpu_us);
    row_preview(row, "stdout", result->output);
    row_preview(row, "stderr", result->error_output);
    row_count(row, "stdout_bytes", result->output_bytes);
    row_count(row, "stderr_bytes", result->error_output_bytes);
    row_flag(row, "truncated", result->truncated);
}
