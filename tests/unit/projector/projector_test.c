#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "common/base/memory.h"
#include "services/projector/batch.h"
#include "services/projector/pace.h"

static void assert_value(struct value value, const char *bytes, size_t size)
{
    assert_non_null(value.data);
    assert_int_equal(value.size, size);
    assert_memory_equal(value.data, bytes, size);
}

static void test_writes_to_a_row_are_merged(UNUSED void **state)
{
    struct batch batch = {0};
    row_name(batch_row(&batch, TABLE_JOBS, "a"), "state", "running");
    row_name(batch_row(&batch, TABLE_JOBS, "b"), "state", "preempted");
    row_count(batch_row(&batch, TABLE_JOBS, "a"), "epoch", UINT64_MAX);
    row_string(batch_row(&batch, TABLE_JOBS, "a"), "state", "a\0\xff\xc3\xa9\xc3\xa9", 7, 6);
    assert_int_equal(batch.row_count, 2);

    struct value values[ROW_COLUMNS_MAX];
    row_values(batch_row(&batch, TABLE_JOBS, "a"), values);
    assert_value(values[0], "a??\xc3\xa9?", 6);
    assert_value(values[1], "\x7f\xff\xff\xff\xff\xff\xff\xff", 8);
    row_values(batch_row(&batch, TABLE_JOBS, "b"), values);
    assert_value(values[0], "preempted", 9);
    assert_null(values[1].data);

    assert_non_null(batch_row(&batch, TABLE_STEPS, "a"));
    assert_null(batch_row(&batch, TABLE_STEPS, "a"));
    batch_clear(&batch);
}

static void test_commits_wait_unless_they_are_awaited(UNUSED void **state)
{
    static const struct {
        struct commit_pace given;
        int64_t after_ms;
    } rows[] = {
        {{.has_news = true}, 1000},
        {{.is_awaited = true}, 1000},
        {{.has_news = true, .is_awaited = true}, 5},
        {{.has_news = true, .is_awaited = true, .last_took_ms = 200}, 200},
        {{.has_news = true, .is_awaited = true, .last_took_ms = 60000}, 1000},
        {{.has_news = true, .is_full = true, .last_took_ms = 200}, 0},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        assert_int_equal(pace_commit_after_ms(&rows[i].given), rows[i].after_ms);
}

static void test_a_snapshot_waits_for_a_tail_that_is_worth_it(UNUSED void **state)
{
    static const struct {
        struct snapshot_pace given;
        bool is_due;
    } rows[] = {
        {{.weight = 10, .tail = 0, .age_ms = INT32_MAX, .is_quiet = true}, false},
        {{.weight = 10, .tail = 100, .age_ms = 1000}, false},
        {{.weight = 10, .tail = 1, .age_ms = 3000}, true},
        {{.weight = 64000, .tail = 32000, .age_ms = 3000}, false},
        {{.weight = 64000, .tail = 32000, .age_ms = 3000, .is_quiet = true}, true},
        {{.weight = 64000, .tail = 1, .age_ms = 3000, .is_quiet = true}, false},
        {{.weight = 64000, .tail = 1, .age_ms = 60000}, true},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        assert_int_equal(pace_is_snapshot_due(&rows[i].given), rows[i].is_due);
}

/* 5,000 creations a second, each four events, an episode and a sandbox. */
static void test_snapshots_cost_each_creation_the_same_at_any_size(UNUSED void **state)
{
    struct snapshot_pace pace = {0};
    size_t saved = 0;
    for (int second = 0; second < 1000; second++) {
        pace.weight += 10000;
        pace.tail += 20000;
        pace.age_ms += 1000;
        if (pace_is_snapshot_due(&pace)) {
            saved += pace.weight;
            pace.tail = pace.age_ms = 0;
        }
        assert_true(saved <= 2 * pace.weight);
        assert_true(pace.tail <= 20000 + (int64_t)pace.weight);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_writes_to_a_row_are_merged),
        cmocka_unit_test(test_commits_wait_unless_they_are_awaited),
        cmocka_unit_test(test_a_snapshot_waits_for_a_tail_that_is_worth_it),
        cmocka_unit_test(test_snapshots_cost_each_creation_the_same_at_any_size),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
