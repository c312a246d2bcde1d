/* The parts of init that need no sandbox. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include "common/base/cleanup.h"
#include "common/base/memory.h"
#include "init/bounds.h"
#include "init/capture.h"
#include "init/oom.h"

static void a_capture_keeps_head_and_tail_however_it_is_fed(UNUSED void **state)
{
    static const char stream[] = "0123456789abcdefghij";
    const struct {
        size_t head, tail;
        const char *then;
    } cases[] = {
        {4, 4, "0123ghij"}, {0, 3, "hij"}, {10, 10, stream}, {9, 10, "012345678abcdefghij"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        for (size_t step = 1; step <= 5; step += step == 2 ? 2 : 1) {
            size_t account = 0;
            struct capture capture = capture_new(&account, cases[i].head, cases[i].tail);
            for (size_t offset = 0; offset < strlen(stream); offset += step)
                capture_append(&capture, stream + offset, step);
            ProtobufCBinaryData kept = capture_view(&capture);
            assert_int_equal(kept.len, strlen(cases[i].then));
            assert_memory_equal(kept.data, cases[i].then, kept.len);
            assert_int_equal(capture.total_bytes, strlen(stream));
            queue_clear(&capture.kept);
            assert_int_equal(account, 0);
        }
    }
}

static void a_capture_stops_growing_when_init_is_full(UNUSED void **state)
{
    static const uint8_t block[4096];
    size_t account = HELD_OUTPUT_BYTES_MAX + 1;
    struct capture capture = capture_new(&account, 1 << 20, 1 << 20);
    for (int i = 0; i < 1024; i++)
        capture_append(&capture, block, sizeof block);
    assert_int_equal(capture_view(&capture).len, CAPTURE_FLOOR_BYTES);
    queue_clear(&capture.kept);
}

static void a_pin_keeps_more_for_readers_but_not_for_the_result(UNUSED void **state)
{
    size_t account = 0;
    struct capture capture = capture_new(&account, 0, 4);
    uint64_t offset = capture.pinned_offset = 2;
    capture_append(&capture, "0123456789", 10);
    assert_int_equal(capture_view(&capture).len, 4);
    assert_memory_equal(capture_view(&capture).data, "6789", 4);
    assert_memory_equal(capture_from(&capture, &offset).data, "23456789", 8);
    queue_clear(&capture.kept);
}

static void a_reader_that_fell_behind_is_moved_up(UNUSED void **state)
{
    size_t account = 0;
    struct capture capture = capture_new(&account, 0, 4);
    capture_append(&capture, "0123456789", 10);
    uint64_t offset = 2;
    assert_memory_equal(capture_from(&capture, &offset).data, "6789", 4);
    assert_int_equal(offset, 6);
    offset = 99;
    assert_int_equal(capture_from(&capture, &offset).len, 0);
    queue_clear(&capture.kept);
}

static void kills_are_laid_at_the_right_door(UNUSED void **state)
{
    const struct {
        uint64_t kills, limit_hits;
        bool company;
        struct oom_suspect suspect;
        enum oom_verdict then;
    } cases[] = {
        {0, 0, false, {.killed = true, .failed = true}, OOM_NONE},
        {1, 1, true, {.killed = true, .failed = true}, OOM_OWN},
        {1, 0, false, {.killed = true, .failed = true}, OOM_HOST},
        {1, 1, false, {.peak_bytes = 50 << 20}, OOM_OWN},
        {1, 1, false, {.failed = true}, OOM_OWN},
        {1, 1, false, {.peak_bytes = 1 << 20}, OOM_NONE},
        {1, 1, true, {.failed = true}, OOM_NONE},
        {1, 1, true, {.peak_bytes = 50 << 20}, OOM_NONE},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct oom oom = {0};
        struct oom_window window = oom_begin(&oom);
        if (cases[i].company)
            (void)oom_begin(&oom);
        oom_count(&oom, 0, cases[i].limit_hits, 0);
        oom_count(&oom, cases[i].kills, cases[i].limit_hits, 1000);
        assert_int_equal(oom_end(&oom, &window, cases[i].suspect), cases[i].then);
    }
}

static void a_kill_by_the_host_between_commands_is_told_once(UNUSED void **state)
{
    struct oom oom = {0};
    oom_count(&oom, 1, 0, 0);
    (void)oom_begin(&oom);
    oom_drop(&oom);
    for (int i = 0; i < 2; i++) {
        struct oom_window window = oom_begin(&oom);
        assert_int_equal(oom_end(&oom, &window, (struct oom_suspect){0}), i ? OOM_NONE : OOM_HOST);
    }
}

static void a_reading_between_the_hosts_two_signals_blames_the_host(UNUSED void **state)
{
    static const char before[] = "\noom_kill 0", after[] = "\noom_kill 1";
    SCOPED_FD counter = memfd_create("counter", 0);
    SCOPED_FD inner = eventfd(0, EFD_NONBLOCK);
    SCOPED_FD outer = eventfd(1, EFD_NONBLOCK);
    const struct settings settings = {
        .memory_events_fd = counter, .oom_fd = inner, .outer_oom_fd = outer};
    struct oom oom = {0};
    assert_int_equal(pwrite(counter, before, sizeof before, 0), sizeof before);
    oom_refresh(&oom, &settings, 0);

    assert_int_equal(eventfd_write(inner, 1), 0);
    assert_int_equal(pwrite(counter, after, sizeof after, 0), sizeof after);
    oom_refresh(&oom, &settings, 0);

    assert_int_equal(oom.host_kills, 1);
    assert_int_equal(oom.own_kills, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_capture_keeps_head_and_tail_however_it_is_fed),
        cmocka_unit_test(a_capture_stops_growing_when_init_is_full),
        cmocka_unit_test(a_pin_keeps_more_for_readers_but_not_for_the_result),
        cmocka_unit_test(a_reader_that_fell_behind_is_moved_up),
        cmocka_unit_test(kills_are_laid_at_the_right_door),
        cmocka_unit_test(a_kill_by_the_host_between_commands_is_told_once),
        cmocka_unit_test(a_reading_between_the_hosts_two_signals_blames_the_host),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
