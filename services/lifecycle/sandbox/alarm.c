/* What a sandbox does because time has passed. One that waits for nothing costs no CPU time. */
#include <sys/param.h>

#include "common/base/cleanup.h"
#include "common/base/clock.h"
#include "common/base/memory.h"
#include "services/lifecycle/sandbox/grader.h"
#include "services/lifecycle/sandbox/worker.h"
#include "services/lifecycle/serve/step.h"
#include "services/lifecycle/serve/usage.h"

enum { TICK_MS = 200 };

/* Whether it waits for something that does not announce itself, or has to try something again. */
static bool is_restless(const struct sandbox *sandbox)
{
    if (!sandbox_is_up(sandbox))
        return true;
    return sandbox->unsaved || (!sandbox->link && sandbox_has_init(sandbox)) ||
           sandbox->slot.record->plan->grading || steps_are_adrift(sandbox) ||
           worker_awaits_start(sandbox) || (sandbox->ops->machine && sandbox->calls);
}

static int64_t next_due_ms(const struct sandbox *sandbox, int64_t now_ms)
{
    if (sandbox->buried_at_ms)
        return SLOT_NEVER;
    if (is_restless(sandbox))
        return now_ms;
    int64_t due_ms = MIN(slot_due_ms(&sandbox->slot, now_ms), usage_due_ms(sandbox));
    due_ms = MIN(due_ms, violations_due_ms(sandbox));
    return sandbox->audit_at_ms ? MIN(due_ms, sandbox->audit_at_ms) : due_ms;
}

static void on_alarm(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct sandbox *sandbox = context;
    int64_t now_ms = clock_now_ms();
    struct dsec_error err;
    sandbox->alarm_at_ms = 0;
    if (sandbox_is_up(sandbox)) {
        /* If this fails because init is dead, the backend is about to say so. */
        if (!sandbox->link)
            (void)sandbox_connect(sandbox, &err);
        steps_join(sandbox);
        if (sandbox->audit_at_ms && now_ms >= sandbox->audit_at_ms && !sandbox->audit.sandbox) {
            sandbox->audit_at_ms = 0;
            violations_audit(sandbox, &sandbox->audit, NULL, NULL);
        }
        grader_keep_subject_awake(sandbox);
        usage_tick(sandbox, now_ms);
    }
    bool has_changed = sandbox->changed_prev != NULL;
    sandbox_changed(sandbox);
    sandbox->is_settled = !has_changed;
}

void alarm_set(struct sandbox *sandbox, int64_t now_ms)
{
    /* After a change there is one more turn, for what follows from it only by the clock. */
    int64_t due_ms =
        sandbox->is_settled || sandbox->buried_at_ms ? next_due_ms(sandbox, now_ms) : now_ms;
    if (due_ms == SLOT_NEVER) {
        alarm_clear(sandbox);
        return;
    }
    due_ms = MAX(due_ms, now_ms + TICK_MS);
    if (sandbox->alarm_at_ms && sandbox->alarm_at_ms <= due_ms)
        return;
    if (!sandbox->alarm)
        sandbox->alarm = evtimer_new(sandbox->node->service->loop, on_alarm, sandbox);
    const struct timeval delay = {(due_ms - now_ms) / 1000, (due_ms - now_ms) % 1000 * 1000};
    if (!sandbox->alarm || evtimer_add(sandbox->alarm, &delay) < 0)
        abort(); /* Out of memory, as in memory.h. */
    sandbox->alarm_at_ms = due_ms;
}

void alarm_clear(struct sandbox *sandbox)
{
    if (sandbox->alarm)
        event_free(pointer_move(&sandbox->alarm));
    sandbox->alarm_at_ms = 0;
}
