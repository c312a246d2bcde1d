/* Evidence of misbehaviour. Each kind and detail is told at once, and its repeats in batches. */
#include "common/base/cleanup.h"
#include "common/base/clock.h"
#include "common/base/memory.h"
#include "common/base/protobuf.h"
#include "common/base/text.h"
#include "services/lifecycle/results.h"
#include "services/lifecycle/sandbox/sandbox.h"

/* Bounds are for each kind, so that a flood of one cannot hide another. */
enum { DETAILS_MAX = 16, DETAIL_BYTES_MAX = 256, REPEAT_DELAY_MS = 10000 };
#define OTHER_DETAILS "(others)"

static Dsec__V1__SlotViolation *find(const Dsec__V1__SlotRecord *record, const char *kind,
                                     const char *detail, size_t *ret_of_kind)
{
    *ret_of_kind = 0;
    for (size_t i = 0; i < record->n_violations; i++) {
        const Dsec__V1__Violation *violation = record->violations[i]->violation;
        if (!text_equal(violation->kind, kind))
            continue;
        if (text_equal(violation->detail, detail))
            return record->violations[i];
        ++*ret_of_kind;
    }
    return NULL;
}

void violations_add(struct sandbox *sandbox, const char *kind, const char *detail, uint64_t count)
{
    Dsec__V1__SlotRecord *record = sandbox->slot.record;
    SCOPED_MEMORY char *readable = results_readable(detail, strlen(detail), DETAIL_BYTES_MAX);
    Dsec__V1__Violation violation = DSEC__V1__VIOLATION__INIT;
    violation.detail = readable;
    size_t of_kind;
    Dsec__V1__SlotViolation *known = find(record, kind, readable, &of_kind);
    if (!known && of_kind >= DETAILS_MAX) {
        violation.detail = OTHER_DETAILS;
        known = find(record, kind, OTHER_DETAILS, &of_kind);
    }
    if (known) {
        known->violation->count += count > UINT32_MAX ? UINT32_MAX : count;
        sandbox_changed(sandbox);
        return;
    }

    violation.kind = (char *)kind;
    violation.count = count > 0 && count <= UINT32_MAX ? count : 1;
    violation.time_ms = clock_wall_ms();
    Dsec__V1__SlotViolation entry = DSEC__V1__SLOT_VIOLATION__INIT;
    entry.violation = &violation;
    record->violations = memory_resize((void *)record->violations, record->n_violations + 1,
                                       sizeof(*record->violations));
    record->violations[record->n_violations++] = protobuf_clone(&entry);
    sandbox_changed(sandbox);
}

static void on_network_audited(void *context, UNUSED const struct dsec_error *failure)
{
    struct audit *audit = context;
    struct sandbox *sandbox = pointer_move(&audit->sandbox);
    sandbox->slot.pins--;
    sandbox_changed(sandbox);
    if (audit->done)
        audit->done(audit->context);
}

static void on_files_audited(void *context, UNUSED const struct dsec_error *failure)
{
    struct audit *audit = context;
    struct sandbox *sandbox = audit->sandbox;
    struct dsec_error err;
    int fd = -1;
    if (sandbox->ops->open_network(sandbox->box, &fd, &err) < 0)
        on_network_audited(audit, &err);
    else
        network_audit(sandbox->node->network, sandbox->id, fd,
                      &sandbox->slot.record->unrouted_attempts, on_network_audited, audit);
}

void violations_audit(struct sandbox *sandbox, struct audit *audit, void (*done)(void *context),
                      void *context)
{
    *audit = (struct audit){sandbox, done, context};
    sandbox->slot.pins++;
    sandbox->ops->audit(sandbox->box, on_files_audited, audit);
}

static bool is_due(const struct sandbox *sandbox, const Dsec__V1__SlotViolation *entry,
                   int64_t now_ms)
{
    return entry->told_count < entry->violation->count &&
           (entry->told_count == 0 || sandbox->slot.record->ending ||
            now_ms >= sandbox->violations_at_ms + REPEAT_DELAY_MS);
}

int64_t violations_due_ms(const struct sandbox *sandbox)
{
    const Dsec__V1__SlotRecord *record = sandbox->slot.record;
    for (size_t i = 0; i < record->n_violations; i++)
        if (record->violations[i]->told_count < record->violations[i]->violation->count)
            return sandbox->violations_at_ms + REPEAT_DELAY_MS;
    return SLOT_NEVER;
}

bool violations_put(struct sandbox *sandbox, int64_t now_ms)
{
    const Dsec__V1__SlotRecord *record = sandbox->slot.record;
    bool any = false;
    for (size_t i = 0; i < record->n_violations; i++) {
        const Dsec__V1__SlotViolation *entry = record->violations[i];
        if (!is_due(sandbox, entry, now_ms))
            continue;
        Dsec__V1__Violation violation = *entry->violation;
        violation.count -= entry->told_count;
        struct slot_report report;
        slot_begin_report(&sandbox->node->core, &sandbox->slot, &report);
        report.event.body_case = DSEC__V1__EVENT__BODY_VIOLATION;
        report.event.violation = &violation;
        sandbox_put_report(sandbox, &report);
        any = true;
    }
    return any;
}

void violations_told(struct sandbox *sandbox, int64_t now_ms)
{
    const Dsec__V1__SlotRecord *record = sandbox->slot.record;
    for (size_t i = 0; i < record->n_violations; i++)
        if (is_due(sandbox, record->violations[i], now_ms))
            record->violations[i]->told_count = record->violations[i]->violation->count;
    sandbox->violations_at_ms = now_ms;
    /* The committed record lacks these counts: a crash before the next would tell them twice. */
    sandbox->unsaved = true;
    sandbox_changed(sandbox);
}
