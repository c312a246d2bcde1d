#include "common/bus/pace.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <sys/param.h>

#include <cmocka.h>

#include "common/base/memory.h"

enum { BEGIN_MS = 1000000, SECONDS = 10 };

struct load {
    int64_t per_second;
    uint32_t topics;
    int64_t confirmation_ms;
};

struct outcome {
    int64_t requests, longest_wait_ms;
};

/* Publishes at an even rate, to the topics in turn, as the batcher would. */
static struct outcome publish(struct pace *pace, struct load load)
{
    struct outcome outcome = {0};
    uint32_t held = 0;
    int64_t due_ms = 0;
    for (int64_t i = 0; i < load.per_second * SECONDS; i++) {
        int64_t now_ms = BEGIN_MS + i * 1000 / load.per_second;
        if (held > 0 && now_ms >= due_ms) {
            pace_sent(pace, MIN(held, load.topics), due_ms);
            outcome.requests += MIN(held, load.topics);
            held = 0;
        }
        int64_t wait_ms = pace_admit(pace, load.confirmation_ms, now_ms);
        outcome.longest_wait_ms = MAX(outcome.longest_wait_ms, wait_ms);
        if (held == 0 && wait_ms == 0)
            outcome.requests++;
        else if (held++ == 0)
            due_ms = now_ms + wait_ms;
    }
    return outcome;
}

static void requests_stay_few_and_waits_bounded(UNUSED void **state)
{
    static const struct {
        struct load given;
        int64_t requests_per_second_max, wait_ms_max;
    } cases[] = {
        {{1, 1, 0}, 1, 0},
        {{900, 1, 0}, 900, 0},
        {{900, 160, 500}, 900, 0},
        {{2000, 1, 0}, 80, 16},
        {{2000, 1, 40}, 30, 80},
        {{20000, 1, 0}, 30, 100},
        {{20000, 1, 60000}, 30, 100},
        {{5000, 160, 0}, 750, 240},
        {{50000, 1000, 0}, 4200, PACE_INTERVAL_MS_MAX},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct outcome outcome = publish(&(struct pace){0}, cases[i].given);
        assert_in_range(outcome.requests, 1, cases[i].requests_per_second_max * SECONDS);
        assert_in_range(outcome.longest_wait_ms, 0, cases[i].wait_ms_max);
    }
}

static void a_record_after_a_burst_does_not_wait(UNUSED void **state)
{
    struct pace pace = {0};
    (void)publish(&pace, (struct load){5000, 160, 50});
    assert_int_equal(pace_admit(&pace, 50, BEGIN_MS + SECONDS * 1000 + 2 * PACE_WINDOW_MS), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(requests_stay_few_and_waits_bounded),
        cmocka_unit_test(a_record_after_a_burst_does_not_wait),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
