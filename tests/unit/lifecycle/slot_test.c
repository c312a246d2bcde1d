/* Each scenario is a list of things that happen, and what the node then does and tells the log. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "common/base/buffer.h"
#include "common/base/memory.h"
#include "common/base/protobuf.h"
#include "services/lifecycle/core/slot.h"

enum happening {
    END,
    RUN,
    PAUSE,
    PREEMPT,
    KILL,
    CALL,
    WAIT,
    USE,
    UNUSE,
    HOLD,
    FREE,
    FULL,
    ROOM,
    RULES,
    TTL,
    SQUEEZE,
    SHORT,
    CRASH
};

struct scenario {
    const char *name;
    struct {
        enum happening what;
        int number; /* An order's offset, whose hundreds are its attempt; or milliseconds. */
        const char *then;
    } steps[10];
    uint64_t idle_timeout_ms, pause_after_ms, ttl_ms;
    bool pause_at_ttl;
};

static const struct scenario scenarios[] = {
    {.name = "a life",
     .steps = {{RUN, 1, "START started "},
               {PAUSE, 2, "PAUSE paused "},
               {RUN, 3, "RESUME resumed "},
               {KILL, 4, "DESTROY reaped "}}},
    {.name = "repeated and stale orders change nothing",
     .steps = {{RUN, 5, "START started "}, {RUN, 5, ""}, {PAUSE, 4, ""}, {KILL, 3, ""}}},
    {.name = "a higher order that changes nothing is confirmed",
     .steps = {{RUN, 1, "START started "}, {RUN, 2, "resumed "}}},
    {.name = "a start after its kill starts nothing",
     .steps = {{KILL, 2, "reaped "}, {RUN, 1, ""}, {CRASH, 0, ""}, {RUN, 103, "reaped "}}},
    {.name = "a first order to pause starts it first",
     .steps = {{PREEMPT, 1, "START started PAUSE paused "}}},
    {.name = "a declined attempt never starts, and the next may",
     .steps = {{FULL, 0, ""},
               {RUN, 1, "declined "},
               {ROOM, 0, ""},
               {PAUSE, 2, "declined "},
               {RUN, 103, "START started "}}},
    {.name = "new rules are enforced before they are confirmed",
     .steps = {{RULES, 1, ""},
               {RUN, 1, "START started "},
               {PAUSE, 2, "PAUSE paused "},
               {RULES, 0, ""},
               {PAUSE, 3, "REWIRE paused "}}},
    {.name = "a call ends a pause",
     .steps = {{PAUSE, 1, "START started PAUSE paused "}, {CALL, 0, "RESUME resumed "}}},
    {.name = "a call waits out a preemption, and then ends the pause beneath",
     .steps = {{PREEMPT, 1, "START started PAUSE paused "},
               {CALL, 0, ""},
               {PAUSE, 2, "paused RESUME resumed "}}},
    {.name = "idleness is told, and withdrawn",
     .idle_timeout_ms = 100,
     .steps = {{RUN, 1, "START started "},
               {WAIT, 99, ""},
               {WAIT, 1, "expired:END_IDLE "},
               {CALL, 0, "expired:END_NONE "}}},
    {.name = "a running command is no idleness, but the TTL ends it",
     .idle_timeout_ms = 100,
     .ttl_ms = 1000,
     .steps = {{RUN, 1, "START started "},
               {USE, 0, ""},
               {WAIT, 999, ""},
               {WAIT, 1, "expired:END_TTL "}}},
    {.name = "the TTL counts unpaused time, across restarts",
     .ttl_ms = 100,
     .steps = {{RUN, 1, "START started "},
               {WAIT, 60, ""},
               {PREEMPT, 2, "PAUSE paused "},
               {WAIT, 5000, ""},
               {CRASH, 0, "ADOPT PAUSE "},
               {RUN, 3, "RESUME resumed "},
               {WAIT, 39, ""},
               {WAIT, 1, "expired:END_TTL "}}},
    {.name = "a new TTL begins with its order, and only once",
     .ttl_ms = 100,
     .steps = {{RUN, 1, "START started "},
               {WAIT, 100, "expired:END_TTL "},
               {TTL, 2, ""},
               {RUN, 2, "resumed "},
               {WAIT, 99, ""},
               {RUN, 3, "resumed "},
               {WAIT, 1, "expired:END_TTL "}}},
    {.name = "pause_at_ttl pauses a busy sandbox each time",
     .ttl_ms = 100,
     .pause_at_ttl = true,
     .steps = {{RUN, 1, "START started "},
               {USE, 0, ""},
               {WAIT, 100, "PAUSE paused "},
               {CALL, 0, "RESUME resumed "},
               {WAIT, 99, ""},
               {WAIT, 1, "PAUSE paused "}}},
    {.name = "pause_after pauses each time",
     .pause_after_ms = 50,
     .steps = {{RUN, 1, "START started "},
               {WAIT, 50, "PAUSE paused "},
               {CALL, 0, "RESUME resumed "},
               {WAIT, 49, ""},
               {WAIT, 1, "PAUSE paused "}}},
    {.name = "a node that is short of memory declines",
     .steps =
         {{SHORT, 1, ""}, {RUN, 1, "declined "}, {SHORT, 0, ""}, {RUN, 102, "START started "}}},
    {.name = "and pauses only the idle, until their next call",
     .steps = {{RUN, 1, "START started "},
               {SQUEEZE, 10, ""},
               {WAIT, 10, ""},
               {USE, 0, ""},
               {SQUEEZE, 10, ""},
               {UNUSE, 0, ""},
               {SQUEEZE, 0, ""},
               {SQUEEZE, 10, "PAUSE paused:memory "},
               {CALL, 0, "RESUME resumed "}}},
    {.name = "the TTL runs on through such a pause, and a restart",
     .ttl_ms = 100,
     .steps = {{RUN, 1, "START started "},
               {WAIT, 10, ""},
               {SQUEEZE, 10, "PAUSE paused:memory "},
               {WAIT, 89, ""},
               {CRASH, 0, "ADOPT PAUSE "},
               {WAIT, 1, "RESUME resumed expired:END_TTL "},
               {WAIT, 10, ""},
               {SQUEEZE, 10, ""}}},
    {.name = "but not through a preemption on top of it",
     .ttl_ms = 100,
     .steps = {{RUN, 1, "START started "},
               {WAIT, 10, ""},
               {SQUEEZE, 10, "PAUSE paused:memory "},
               {WAIT, 40, ""},
               {PREEMPT, 2, "paused "},
               {WAIT, 5000, ""},
               {RUN, 3, "RESUME resumed "},
               {WAIT, 49, ""},
               {WAIT, 1, "expired:END_TTL "}}},
    {.name = "nor through the next pause_after",
     .ttl_ms = 100,
     .pause_after_ms = 50,
     .steps = {{RUN, 1, "START started "},
               {WAIT, 10, ""},
               {SQUEEZE, 10, "PAUSE paused:memory "},
               {CALL, 0, "RESUME resumed "},
               {WAIT, 50, "PAUSE paused "},
               {WAIT, 5000, ""}}},
    {.name = "a hold is not told, and a kill waits for its reader",
     .steps = {{RUN, 1, "START started "},
               {HOLD, 0, "HOLD "},
               {FREE, 0, "RESUME "},
               {HOLD, 0, "HOLD "},
               {KILL, 2, ""},
               {FREE, 0, "DESTROY reaped "}}},
    {.name = "a restart thaws what was only held",
     .steps = {{RUN, 1, "START started "}, {HOLD, 0, "HOLD "}, {CRASH, 0, "ADOPT RESUME "}}},
    {.name = "reaped waits for the last step",
     .steps =
         {{RUN, 1, "START started "}, {USE, 0, ""}, {KILL, 2, "DESTROY "}, {UNUSE, 0, "reaped "}}},
};

struct world {
    const struct scenario *scenario;
    struct slot_core core;
    struct slot slot;
    int64_t now_ms;
    bool frozen;
    size_t rule_count;
    int ttl_offset;
    uint64_t sequence;
};

static void give_order(struct world *world, Dsec__V1__Want want, int offset)
{
    Dsec__V1__SandboxSpec spec = DSEC__V1__SANDBOX_SPEC__INIT;
    spec.memory_mb = 64;
    spec.idle_timeout_ms = world->scenario->idle_timeout_ms;
    spec.pause_after_ms = world->scenario->pause_after_ms;
    spec.ttl_ms = world->scenario->ttl_ms;
    spec.pause_at_ttl = world->scenario->pause_at_ttl;
    Dsec__V1__Plan plan = DSEC__V1__PLAN__INIT;
    plan.spec = &spec;
    Dsec__V1__Order order = DSEC__V1__ORDER__INIT;
    order.want = want;
    order.offset = offset;
    order.attempt = 1 + (uint32_t)offset / 100;
    order.plan = &plan;
    order.ttl_offset = world->ttl_offset;
    order.ttl_ms = spec.ttl_ms;
    Dsec__V1__NetworkPolicy network = DSEC__V1__NETWORK_POLICY__INIT;
    network.allow = (char *[]){"public"};
    network.n_allow = world->rule_count;
    order.network = &network;
    (void)slot_obey(&world->core, &world->slot, &order, world->now_ms);
}

static void happen(struct world *world, enum happening what, int number)
{
    struct slot *slot = &world->slot;
    if (what >= RUN && what <= KILL) {
        give_order(world, (Dsec__V1__Want)(DSEC__V1__WANT__WANT_RUNNING + what - RUN), number);
    } else if (what == CALL) {
        slot_wake(slot, world->now_ms);
    } else if (what == RULES) {
        world->rule_count = (size_t)number;
    } else if (what == TTL) {
        world->ttl_offset = number;
    } else if (what == SQUEEZE) {
        if (slot_squeeze_rank(slot, (uint64_t)number, world->now_ms) > 0)
            slot_squeeze(slot);
    } else if (what == SHORT) {
        const struct room_reading reading = {.total_mb = 1000, .available_mb = number ? 0 : 1000};
        room_measure(&world->core.room, &reading, 0, world->now_ms);
    } else if (what == WAIT) {
        world->now_ms += number;
    } else if (what == USE || what == UNUSE) {
        slot->users = what == USE;
    } else if (what == HOLD || what == FREE) {
        slot->holds = slot->pins = what == HOLD;
    } else if (what == FULL || what == ROOM) {
        world->core.capacity.memory_mb = what == FULL ? 63 : 64;
    } else {
        Dsec__V1__SlotRecord *saved = protobuf_clone(slot->record);
        slot_clear(slot);
        world->core.reserved = (Dsec__V1__Resources)DSEC__V1__RESOURCES__INIT;
        slot_restore(&world->core, slot, saved, world->now_ms);
    }
}

static void note_report(struct world *world, const Dsec__V1__Event *event, struct buffer *seen)
{
    assert_int_equal(event->report->sequence, ++world->sequence);
    buffer_format(
        seen, "%s",
        protobuf_c_message_descriptor_get_field(event->base.descriptor, event->body_case)->name);
    if (event->body_case == DSEC__V1__EVENT__BODY_EXPIRED)
        buffer_format(seen, ":%s",
                      protobuf_c_enum_descriptor_get_value(&dsec__v1__end_reason__descriptor,
                                                           (int)event->expired->reason)
                          ->name);
    bool squeezed =
        event->body_case == DSEC__V1__EVENT__BODY_PAUSED && event->paused->memory_pressure;
    buffer_format(seen, squeezed ? ":memory " : " ");
}

static void settle(struct world *world, struct buffer *seen)
{
    static const char *const names[] = {"",      "START",  "ADOPT",   "HOLD",
                                        "PAUSE", "RESUME", "DESTROY", "REWIRE"};
    for (;;) {
        struct slot_report report;
        while (slot_next_report(&world->core, &world->slot, world->now_ms, &report))
            note_report(world, &report.event, seen);
        enum slot_action action = slot_next_action(&world->slot);
        if (action == SLOT_NOTHING)
            return;
        buffer_format(seen, "%s ", names[action]);
        if (action != SLOT_ADOPT && action != SLOT_REWIRE)
            world->frozen = action == SLOT_HOLD || action == SLOT_PAUSE;
        slot_action_done(&world->core, &world->slot, world->frozen, world->now_ms);
    }
}

static void play(void **state)
{
    static const Dsec__V1__Subject subject = DSEC__V1__SUBJECT__INIT;
    struct world world = {.scenario = *state, .core = {.node = "node"}};
    slot_init(&world.slot, &subject);
    for (size_t i = 0; world.scenario->steps[i].what != END; i++) {
        SCOPED_BUFFER seen = {0};
        int64_t due_ms = slot_due_ms(&world.slot, world.now_ms);
        happen(&world, world.scenario->steps[i].what, world.scenario->steps[i].number);
        settle(&world, &seen);
        assert_string_equal(seen.size ? (const char *)seen.data : "",
                            world.scenario->steps[i].then);
        if (world.scenario->steps[i].what == WAIT)
            assert_int_equal(seen.size > 0, due_ms <= world.now_ms);
        assert_int_equal(world.core.reserved.memory_mb, slot_has_room(&world.slot) ? 64 : 0);
    }
    slot_clear(&world.slot);
}

static void what_no_call_would_wake_is_not_paused_for_memory(UNUSED void **state)
{
    static const Dsec__V1__Subject subject = DSEC__V1__SUBJECT__INIT;
    struct world world = {.scenario = scenarios, .core = {.node = "node"}};
    SCOPED_BUFFER seen = {0};
    slot_init(&world.slot, &subject);
    happen(&world, RUN, 1);
    settle(&world, &seen);
    Dsec__V1__Plan *own = world.slot.record->plan;
    for (int kind = 0; kind < 5; kind++) {
        Dsec__V1__Plan plan = *own;
        Dsec__V1__SandboxSpec spec = *own->spec;
        plan.spec = &spec;
        plan.grading = kind == 1 ? &(Dsec__V1__Grading)DSEC__V1__GRADING__INIT : NULL;
        spec.worker = kind == 2 ? &(Dsec__V1__WorkerSpec)DSEC__V1__WORKER_SPEC__INIT : NULL;
        spec.stay_paused = kind == 4;
        spec.link = kind == 3 ? "net" : "";
        world.slot.record->plan = &plan;
        assert_int_equal(slot_squeeze_rank(&world.slot, 10, 1000) > 0, kind == 0);
    }
    world.slot.record->plan = own;
    slot_clear(&world.slot);
}

int main(void)
{
    struct CMUnitTest tests[COUNT_OF(scenarios) + 1] = {
        [COUNT_OF(scenarios)] = cmocka_unit_test(what_no_call_would_wake_is_not_paused_for_memory)};
    for (size_t i = 0; i < COUNT_OF(scenarios); i++)
        tests[i] = (struct CMUnitTest){
            .name = scenarios[i].name, .test_func = play, .initial_state = (void *)&scenarios[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
