/* The base library. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/stat.h>

#include <cmocka.h>

#include "common/base/cleanup.h"
#include "common/base/file.h"
#include "common/base/memory.h"
#include "common/base/process.h"
#include "common/base/text.h"

static void utf8_is_told_from_its_imitations(UNUSED void **state)
{
    static const char *const bad[] = {"\x80", "\xc0\xaf", "\xe2\x82", "\xed\xa0\x80",
                                      "\xf4\x90\x80\x80"};
    static const char good[] = "a\xc3\xa9\xe2\x82\xac\xf0\x9f\x98\x80";
    assert_true(text_is_utf8(good, strlen(good)));
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(text_is_utf8(bad[i], strlen(bad[i])));
}

static void sizes_have_units_and_do_not_overflow(UNUSED void **state)
{
    static const char *const bad[] = {"", "-1", "G", "1.5G", "1X", "1Gb", "99999999999T"};
    uint64_t bytes = 0;
    assert_true(text_parse_size("3GiB", &bytes));
    assert_int_equal(bytes, 3ULL << 30);
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(text_parse_size(bad[i], &bytes));
}

static void a_tree_deeper_than_any_path_is_removed_and_links_are_not_followed(UNUSED void **state)
{
    char top[] = "/tmp/dsec-base-XXXXXX";
    struct dsec_error err;
    assert_non_null(mkdtemp(top));
    SCOPED_FD top_fd = open(top, O_RDONLY | O_CLOEXEC);
    assert_int_equal(file_make_folders(top_fd, "kept/inner", 0700, &err), 0);
    SCOPED_FD fd = dup(top_fd);
    for (int depth = 0; depth < 1200; depth++) {
        assert_int_equal(mkdirat(fd, "deep", 0700), 0);
        SCOPED_FD parent_fd = fd;
        fd = openat(parent_fd, "deep", O_RDONLY | O_CLOEXEC);
    }
    assert_int_equal(symlinkat(top, fd, "link"), 0);
    assert_int_equal(file_remove_tree(top_fd, "deep", &err), 0);
    assert_int_equal(faccessat(top_fd, "deep", F_OK, 0), -1);
    assert_int_equal(faccessat(top_fd, "kept/inner", F_OK, 0), 0);
    assert_int_equal(file_remove_tree(AT_FDCWD, top, &err), 0);
}

static void a_failed_program_gives_its_complaint(UNUSED void **state)
{
    const char *const arguments[] = {"sh", "-c", "echo why >&2; exit 3", NULL};
    struct dsec_error err;
    assert_int_equal(process_run(arguments, NULL, &err), DSEC_PLATFORM);
    assert_string_equal(err.text, "sh exited with 3: why");
}

static void a_text_is_cut_to_its_buffer(UNUSED void **state)
{
    char buffer[4];
    assert_true(text_put(buffer, sizeof buffer, "%s", "abc"));
    assert_string_equal(buffer, "abc");
    assert_false(text_put(buffer, sizeof buffer, "%s", "wxyz"));
    assert_string_equal(buffer, "wxy");
    assert_false(text_put(buffer, sizeof buffer, "%d", 1234));
    assert_string_equal(buffer, "123");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(utf8_is_told_from_its_imitations),
        cmocka_unit_test(a_text_is_cut_to_its_buffer),
        cmocka_unit_test(sizes_have_units_and_do_not_overflow),
        cmocka_unit_test(a_tree_deeper_than_any_path_is_removed_and_links_are_not_followed),
        cmocka_unit_test(a_failed_program_gives_its_complaint),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
