/* A node's memory: when it is short, how many it pauses, and how many of a burst it admits. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "common/base/memory.h"
#include "services/lifecycle/core/room.h"

static struct model_resources sandbox(const char *backend, uint32_t memory_mb)
{
    Dsec__V1__SandboxSpec spec = DSEC__V1__SANDBOX_SPEC__INIT;
    spec.backend = (char *)backend;
    spec.memory_mb = memory_mb;
    return model_resources_of(&spec);
}

static void the_floor_follows_the_node(UNUSED void **state)
{
    const struct {
        uint64_t setting_mb, total_mb;
        unsigned stall_percent;
        uint64_t then_mb;
    } cases[] = {
        {0, 10000, 0, 1000}, {0, 300, 0, 64},     {0, 1 << 20, 0, 16384},
        {50, 10000, 0, 50},  {0, 10000, 9, 1000}, {0, 10000, 10, 2000},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct room room = {.wanted_floor_mb = cases[i].setting_mb};
        const struct room_reading reading = {.total_mb = cases[i].total_mb,
                                             .stall_percent = cases[i].stall_percent};
        room_measure(&room, &reading, 0, 0);
        assert_int_equal(room.floor_mb, cases[i].then_mb);
    }
}

static void a_shortage_lasts_and_its_pauses_double(UNUSED void **state)
{
    const struct {
        int64_t at_ms;
        uint64_t available_mb;
        bool admits;
        unsigned pauses;
        int64_t interval_ms;
    } steps[] = {
        {0, 9500, true, 0, 1000},    {1000, 5000, true, 0, 500},  {1500, 1001, true, 0, 100},
        {1600, 999, false, 1, 100},  {1700, 990, false, 0, 100},  {2100, 990, false, 2, 100},
        {2600, 1499, false, 4, 100}, {3100, 1500, true, 0, 100},  {3200, 1100, true, 0, 100},
        {3300, 900, false, 1, 100},  {3800, 249, false, 64, 100}, {4300, 900, false, 64, 100},
    };
    const struct model_resources wanted = sandbox("container", 2048);
    struct room room = {0};
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        room_measure(&room, &(struct room_reading){10000, steps[i].available_mb, 0, 0}, 0,
                     steps[i].at_ms);
        assert_int_equal(room_admits(&room, &wanted), steps[i].admits);
        assert_int_equal(room_take_pauses(&room, steps[i].at_ms), steps[i].pauses);
        assert_int_equal(room_interval_ms(&room), steps[i].interval_ms);
    }
}

static void a_burst_is_admitted_by_what_it_is_expected_to_use(UNUSED void **state)
{
    /* Each node has 20,000 MiB above its floor. */
    const struct {
        const char *backend;
        uint32_t limit_mb;
        uint64_t guess_mb, held, used_mb;
        unsigned then;
    } cases[] = {
        {"container", 2048, 4, 0, 0, 4000},     {"container", 2048, 4, 3200, 600, 4000},
        {"container", 2048, 4, 84, 19900, 100}, {"container", 100, 4, 84, 19900, 200},
        {"container", 2000, 1 << 20, 0, 0, 10}, {"microvm", 2048, 4, 0, 0, 102},
        {"vm", 488, 1 << 20, 0, 0, 20},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const struct model_resources wanted = sandbox(cases[i].backend, cases[i].limit_mb);
        struct room room = {.wanted_floor_mb = 1000, .least_guess_mb = cases[i].guess_mb};
        room_measure(&room, &(struct room_reading){50000, 21000, cases[i].used_mb, 0},
                     cases[i].held, 0);
        unsigned admitted = 0;
        for (; room_admits(&room, &wanted); admitted++)
            (void)room_promise(&room, &wanted);
        assert_int_equal(admitted, cases[i].then);
        Dsec__V1__MemoryUse use = room_describe(&room);
        assert_true(use.taken_mb <= use.budget_mb);
        assert_true(use.taken_mb + model_resources_expected_mb(&wanted, use.guess_mb) >
                    use.budget_mb);
    }
}

static void a_promise_lasts_until_its_sandbox_is_measured_or_ends(UNUSED void **state)
{
    const struct room_reading reading = {10000, 9000, 0, 0};
    const struct model_resources wanted = sandbox("container", 2048);
    struct room room = {.least_guess_mb = 9};
    room_measure(&room, &reading, 0, 0);
    struct promise slow = room_promise(&room, &wanted), brief = room_promise(&room, &wanted),
                   failed = room_promise(&room, &wanted);
    room_release(&room, &failed);
    room_measure(&room, &reading, 2, 60000);
    assert_int_equal(room_promised_mb(&room), 20);

    room_settle(&room, &slow);
    room_settle(&room, &brief);
    room_measure(&room, &reading, 2, 65999);
    assert_int_equal(room_promised_mb(&room), 20);
    room_release(&room, &brief);
    assert_int_equal(room_promised_mb(&room), 10);

    room_measure(&room, &reading, 1, 66000);
    assert_int_equal(room_promised_mb(&room), 0);
    room_release(&room, &slow);
    assert_int_equal(room_promised_mb(&room), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_floor_follows_the_node),
        cmocka_unit_test(a_shortage_lasts_and_its_pauses_double),
        cmocka_unit_test(a_burst_is_admitted_by_what_it_is_expected_to_use),
        cmocka_unit_test(a_promise_lasts_until_its_sandbox_is_measured_or_ends),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
