#include "services/lifecycle/serve/usage.h"

#include <string.h>
#include <utlist.h>

#include "common/base/cleanup.h"
#include "common/base/clock.h"
#include "common/base/memory.h"

enum { SAMPLES_MAX = 360 };

struct usage {
    bool measuring;
    struct backend_usage measured;
    int64_t due_ms;
    Dsec__V1__UsageSample *samples; /* Oldest first. */
    size_t count;
};

void usage_free(struct usage *usage)
{
    if (usage)
        free(usage->samples);
    free(usage);
}

static void answer(struct call *call, Dsec__V1__UsageSample *present)
{
    const struct sandbox *sandbox = call->sandbox;
    const struct usage *usage = sandbox->samples;
    const Dsec__V1__SandboxSpec *spec = sandbox->slot.record->plan->spec;
    SCOPED_MEMORY Dsec__V1__UsageSample **samples = memory_new(usage->count + 1, sizeof *samples);
    Dsec__V1__UsageReport report = DSEC__V1__USAGE_REPORT__INIT;
    report.samples = samples;
    for (size_t i = 0; i < usage->count; i++)
        if (usage->samples[i].time_ms >= call->message->usage->since_ms)
            samples[report.n_samples++] = &usage->samples[i];
    samples[report.n_samples++] = present;
    report.paused = sandbox->slot.record->state->phase == DSEC__V1__PHASE__PHASE_PAUSED;
    report.cpu_millis = spec->cpu_millis;
    report.memory_mb = spec->memory_mb;
    report.disk_mb = spec->disk_mb;
    Dsec__V1__SandboxReply reply = DSEC__V1__SANDBOX_REPLY__INIT;
    reply.usage = &report;
    call_answer(call, &reply);
}

static void keep(struct usage *usage, const Dsec__V1__UsageSample *sample)
{
    if (usage->count == SAMPLES_MAX)
        memmove(usage->samples, usage->samples + 1, --usage->count * sizeof *sample);
    usage->samples = memory_resize(usage->samples, usage->count + 1, sizeof *sample);
    usage->samples[usage->count++] = *sample;
}

static void on_measured(void *context, const struct dsec_error *failure)
{
    struct sandbox *sandbox = context;
    struct usage *usage = sandbox->samples;
    usage->measuring = false;
    sandbox->slot.pins--;
    sandbox_changed(sandbox);

    Dsec__V1__UsageSample sample = DSEC__V1__USAGE_SAMPLE__INIT;
    sample.time_ms = clock_wall_ms();
    sample.running_ms = slot_unpaused_ms(&sandbox->slot, clock_now_ms());
    sample.cpu_us = usage->measured.cpu_us;
    sample.memory_bytes = usage->measured.memory_bytes;
    sample.disk_bytes = usage->measured.disk_bytes;
    sample.processes = usage->measured.processes;
    struct call *call, *next;
    DL_FOREACH_SAFE(sandbox->calls, call, next) {
        if (call->message->body_case != DSEC__V1__SANDBOX_CALL__BODY_USAGE)
            continue;
        if (sandbox->slot.record->ending)
            call_fail_as_ended(call);
        else if (failure)
            call_fail(call, failure);
        else
            answer(call, &sample);
    }

    uint64_t interval_ms = sandbox->slot.record->plan->spec->sample_every_ms;
    if (interval_ms == 0 || clock_now_ms() < usage->due_ms)
        return;
    usage->due_ms = clock_now_ms() + (int64_t)interval_ms;
    if (!failure)
        keep(usage, &sample);
}

static void measure(struct sandbox *sandbox)
{
    if (!sandbox->samples)
        sandbox->samples = memory_new(1, sizeof *sandbox->samples);
    if (sandbox->samples->measuring)
        return;
    sandbox->samples->measuring = true;
    sandbox->slot.pins++;
    sandbox->ops->usage(sandbox->box, &sandbox->samples->measured, on_measured, sandbox);
}

void usage_serve(struct call *call)
{
    struct sandbox *sandbox = call->sandbox;
    if (sandbox->slot.record->ending)
        call_fail_as_ended(call);
    else if (!sandbox_is_up(sandbox))
        call_ask_to_retry(call, "the sandbox is not up yet");
    else
        measure(sandbox);
}

int64_t usage_due_ms(const struct sandbox *sandbox)
{
    if (sandbox->slot.record->plan->spec->sample_every_ms == 0 || slot_is_frozen(&sandbox->slot))
        return SLOT_NEVER;
    return sandbox->samples ? sandbox->samples->due_ms : 0;
}

void usage_tick(struct sandbox *sandbox, int64_t now_ms)
{
    if (now_ms >= usage_due_ms(sandbox))
        measure(sandbox);
}
