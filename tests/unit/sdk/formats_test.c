/* What libdsec writes: JSON for listings, and tar for imports. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <archive.h>
#include <archive_entry.h>
#include <cmocka.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/file.h"
#include "common/base/memory.h"
#include "common/base/text.h"
#include "sdk/c/description.h"
#include "sdk/c/image.h"
#include "sdk/c/json.h"
#include "sdk/c/sender.h"

#define BAD "\xEF\xBF\xBD"

static void bytes_become_text_one_replacement_a_byte(UNUSED void **state)
{
    static const struct {
        const char *given;
        size_t given_size;
        const char *then;
        size_t then_size;
    } cases[] = {
        {"", 0, "", 0},
        {"a\0b", 3, "a\0b", 3},
        {"\xFF\0\xC3\xA9", 4, BAD "\0\xC3\xA9", 6},
        {"\xE2\x82", 2, BAD BAD, 6},
        {"\xED\xA0\x80z", 4, BAD BAD BAD "z", 10},
        {"\xC0\x80\xF0\x9F\x98\x80", 6, BAD BAD "\xF0\x9F\x98\x80", 10},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        json_auto_t *text = json_lenient(cases[i].given, cases[i].given_size);
        assert_int_equal(json_string_length(text), cases[i].then_size);
        assert_memory_equal(json_string_value(text), cases[i].then, cases[i].then_size);
    }
}

static void an_event_is_one_flat_object(UNUSED void **state)
{
    Dsec__V1__Ending ending = DSEC__V1__ENDING__INIT;
    ending.reason = DSEC__V1__END_REASON__END_NODE_LOST;
    Dsec__V1__Usage usage = DSEC__V1__USAGE__INIT;
    usage.cpu_us = 7;
    Dsec__V1__SandboxReaped reaped = DSEC__V1__SANDBOX_REAPED__INIT;
    reaped.ending = &ending;
    reaped.usage = &usage;
    Dsec__V1__Subject subject = DSEC__V1__SUBJECT__INIT;
    subject.job = "run";
    subject.sandbox_id = "s-1";
    Dsec__V1__Event event = DSEC__V1__EVENT__INIT;
    event.time_ms = 1500;
    event.subject = &subject;
    event.body_case = DSEC__V1__EVENT__BODY_REAPED;
    event.reaped = &reaped;

    json_auto_t *object = json_of_event(&event, 2, 41);
    SCOPED_MEMORY char *line = json_dumps(object, JSON_COMPACT);
    assert_string_equal(line, "{\"type\":\"reaped\",\"time\":1.5,\"partition\":2,\"offset\":41,"
                              "\"job\":\"run\",\"job_id\":null,\"episode\":null,"
                              "\"sandbox\":\"s-1\",\"sandbox_name\":null,\"reason\":\"node_lost\","
                              "\"agent_caused\":false,\"usage\":{\"cpu_us\":7}}");
}

static void a_description_is_json_whatever_the_answer_holds(UNUSED void **state)
{
    Dsec__V1__Reward reward = DSEC__V1__REWARD__INIT;
    reward.value = 0.5;
    Dsec__V1__EpisodeInfo episode = DSEC__V1__EPISODE_INFO__INIT;
    episode.id = "e-1";
    episode.name = "\"\\\n\xC3\xA9\xFF";
    episode.state = DSEC__V1__EPISODE_STATE__EPISODE_OPEN;
    episode.reward = &reward;
    Dsec__V1__Answer answer = DSEC__V1__ANSWER__INIT;
    answer.episode = &episode;
    SCOPED_BUFFER text = {0};
    description_write(&text, &(struct target){.episode = "e"}, &answer);
    assert_string_equal((char *)text.data, "{\"id\":\"e-1\",\"name\":\"\\\"\\\\\\n\xC3\xA9" BAD
                                           "\",\"state\":\"open\",\"reward\":0.5,\"reason\":null}");
}

static void registries_are_told_from_local_names(UNUSED void **state)
{
    assert_true(image_names_registry("registry.example/python"));
    assert_true(image_names_registry("127.0.0.1:5000/a/b:1"));
    assert_true(image_names_registry("localhost/a"));
    assert_false(image_names_registry("python:3.12"));
    assert_false(image_names_registry("team/repo.v2"));
    assert_false(image_names_registry(""));
}

static void pack(const char *folder, struct buffer *into)
{
    struct dsec_error err;
    void *reader = NULL;
    assert_int_equal(source_tar.open((struct dsec_bytes){folder, strlen(folder)}, &reader, &err),
                     0);
    char piece[1000];
    size_t size = 0;
    do {
        assert_int_equal(source_tar.read(reader, piece, sizeof piece, &size, &err), 0);
        buffer_append(into, piece, size);
    } while (size > 0);
    source_tar.close(reader);
}

static void a_directory_is_packed_with_its_links_and_modes(UNUSED void **state)
{
    enum { CONTENT_BYTES = 300000 };
    char folder[] = "/tmp/dsec-tar-XXXXXX";
    assert_non_null(mkdtemp(folder));
    SCOPED_FD root = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    SCOPED_MEMORY char *content = memory_new(CONTENT_BYTES, 1);
    content[CONTENT_BYTES - 1] = 'x';
    struct dsec_error err;
    assert_int_equal(mkdirat(root, "d", 0700), 0);
    assert_int_equal(file_replace(root, "d/\xFF", content, CONTENT_BYTES, 0600, &err), 0);
    assert_int_equal(fchmodat(root, "d/\xFF", 04755, 0), 0);
    assert_int_equal(linkat(root, "d/\xFF", root, "twin", 0), 0);
    assert_int_equal(symlinkat("/nonexistent", root, "link"), 0);
    SCOPED_BUFFER tar = {0};
    SCOPED_BUFFER again = {0};
    pack(folder, &tar);
    pack(folder, &again);
    assert_int_equal(file_remove_tree(AT_FDCWD, folder, &err), 0);
    assert_int_equal(tar.size, again.size);
    assert_memory_equal(tar.data, again.data, tar.size);

    struct archive *reader = archive_read_new();
    assert_int_equal(archive_read_support_format_tar(reader), ARCHIVE_OK);
    assert_int_equal(archive_read_open_memory(reader, tar.data, tar.size), ARCHIVE_OK);
    int folders = 0;
    int files = 0;
    int twins = 0;
    int links = 0;
    struct archive_entry *entry = NULL;
    while (archive_read_next_header(reader, &entry) == ARCHIVE_OK) {
        assert_int_equal(archive_entry_pathname(entry)[0], '.');
        if (archive_entry_hardlink(entry)) {
            twins += archive_entry_hardlink(entry)[0] == '.';
        } else if (archive_entry_filetype(entry) == AE_IFREG) {
            memset(content, 0, CONTENT_BYTES);
            assert_int_equal(archive_read_data(reader, content, CONTENT_BYTES), CONTENT_BYTES);
            files += archive_entry_perm(entry) == 04755 && content[CONTENT_BYTES - 1] == 'x';
        }
        folders += archive_entry_filetype(entry) == AE_IFDIR;
        links += text_equal(archive_entry_symlink(entry), "/nonexistent");
    }
    assert_int_equal(archive_read_free(reader), ARCHIVE_OK);
    assert_true(folders == 2 && files == 1 && twins == 1 && links == 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bytes_become_text_one_replacement_a_byte),
        cmocka_unit_test(an_event_is_one_flat_object),
        cmocka_unit_test(a_description_is_json_whatever_the_answer_holds),
        cmocka_unit_test(registries_are_told_from_local_names),
        cmocka_unit_test(a_directory_is_packed_with_its_links_and_modes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
