/* The real init behind the real link: what happens to calls when connections and repeats come
 * and go. Init runs in namespaces of its own, with a private /mnt for the tests' files. */
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "common/base/cleanup.h"
#include "common/base/memory.h"
#include "common/base/text.h"
#include "common/frame/frame.h"
#include "init/launch.h"
#include "tests/unit/init/peer.h"

#define KIND(name) DSEC__V1__INIT_ERROR__KIND__##name
#define SCRIPT(text) MESSAGE(CommandSpec, command_spec, .script = BYTES(text))
#define RUN(id, text)                                                                              \
    REQUEST(id, RUN, .run = MESSAGE(CommandRun, command_run, .command = SCRIPT(text)))
#define JOIN(id) REQUEST(id, JOIN, .join = MESSAGE(InitJoin, init_join))
#define WRITE(id)                                                                                  \
    REQUEST(id, WRITE,                                                                             \
            .write = MESSAGE(FileWrite, file_write, .path = BYTES("/mnt/f"), .streamed = true))
#define GATE "until [ -e /mnt/go ]; do sleep 0.01; done"

struct fixture {
    pid_t pid;
    struct sockaddr_un address;
    socklen_t address_size;
    int events_fd; /* Stands in for memory.events, since no test may exhaust the host. */
    struct peer peer;
};

static void dial(struct fixture *fixture)
{
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_int_equal(connect(fd, (struct sockaddr *)&fixture->address, fixture->address_size), 0);
    peer_open(&fixture->peer, fd);
    PEER_AWAIT(&fixture->peer, fixture->peer.hello);
}

static void reconnect(struct fixture *fixture)
{
    peer_close(&fixture->peer);
    dial(fixture);
}

static int set_up(void **state)
{
    struct fixture *fixture = *state = memory_new(1, sizeof *fixture);
    SCOPED_FD listener = socket(AF_UNIX, SOCK_STREAM, 0);
    struct sockaddr *address = (struct sockaddr *)&fixture->address;
    fixture->address.sun_family = AF_UNIX;
    fixture->address_size = sizeof fixture->address;
    assert_int_equal(bind(listener, address, sizeof(sa_family_t)), 0);
    assert_int_equal(getsockname(listener, address, &fixture->address_size), 0);
    assert_int_equal(listen(listener, 4), 0);
    fixture->events_fd = memfd_create("events", 0);
    SCOPED_MEMORY char *listen_text = text_format("%d", listener);
    SCOPED_MEMORY char *events_text = text_format("%d", fixture->events_fd);
    SCOPED_FD program = open(INIT_PATH, O_RDONLY | O_CLOEXEC);
    char *arguments[] = {
        INIT_PROGRAM, INIT_OPTION_LISTEN,        listen_text, INIT_OPTION_CAPABILITIES,
        "fb",         INIT_OPTION_MEMORY_EVENTS, events_text, NULL};
    fixture->pid =
        (pid_t)syscall(SYS_clone, CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWNET | SIGCHLD, 0, 0, 0, 0);
    if (fixture->pid == 0) {
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 &&
            mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
            mount("proc", "/proc", "proc", 0, NULL) == 0 &&
            mount("files", "/mnt", "tmpfs", 0, NULL) == 0)
            (void)fexecve(program, arguments, environ);
        _exit(1);
    }
    assert_true(fixture->pid > 0);
    dial(fixture);
    return 0;
}

static int tear_down(void **state)
{
    SCOPED_MEMORY struct fixture *fixture = *state;
    peer_close(&fixture->peer);
    fd_release(&fixture->events_fd);
    return kill(fixture->pid, SIGKILL) < 0 || waitpid(fixture->pid, NULL, 0) < 0;
}

static void expect_output(struct fixture *fixture, const Dsec__V1__InitRequest *request,
                          const char *expected)
{
    SCOPED_RECORD record = {0};
    peer_call(&fixture->peer, request, &record);
    assert_non_null(record.reply->result);
    ProtobufCBinaryData output = record.reply->result->stdout_data;
    SCOPED_MEMORY char *text = memory_copy(output.data, output.len);
    assert_string_equal(text, expected);
}

static void expect_error(struct fixture *fixture, const Dsec__V1__InitRequest *request,
                         Dsec__V1__InitError__Kind kind)
{
    SCOPED_RECORD record = {0};
    peer_call(&fixture->peer, request, &record);
    assert_non_null(record.reply->error);
    assert_int_equal(record.reply->error->kind, kind);
}

static void a_result_is_kept_until_it_is_acknowledged(void **state)
{
    struct fixture *fixture = *state;
    expect_output(fixture, RUN("1", "echo x >> /mnt/f; cat /mnt/f"), "x\n");
    reconnect(fixture);
    assert_int_equal(fixture->peer.hello->n_held_ids, 1);
    assert_string_equal(fixture->peer.hello->held_ids[0], "1");
    expect_output(fixture, RUN("1", "echo x >> /mnt/f; cat /mnt/f"), "x\n");
    expect_output(fixture, JOIN("1"), "x\n");
    link_acknowledge(fixture->peer.link, "1");
    expect_error(fixture, JOIN("1"), KIND(NOT_FOUND));
}

static void only_a_command_with_an_id_outlives_its_connection(void **state)
{
    struct fixture *fixture = *state;
    SCOPED_RECORD kept = {0};
    SCOPED_RECORD lost = {0};
    peer_start(&fixture->peer, RUN("1", "echo x >> /mnt/f; " GATE "; cat /mnt/f"), &kept);
    peer_start(&fixture->peer, RUN("", "echo $$ > /mnt/pid; sleep 999"), &lost);
    expect_output(fixture, RUN("", "until [ -s /mnt/pid ]; do sleep 0.01; done"), "");
    reconnect(fixture);
    peer_start(&fixture->peer, RUN("1", "echo again >> /mnt/f"), &kept);
    expect_output(fixture, RUN("", "while kill -0 $(cat /mnt/pid); do sleep 0.01; done; :>/mnt/go"),
                  "");
    expect_output(fixture, JOIN("1"), "x\n");
    assert_true(kept.done);
}

static void a_write_that_is_cut_off_is_undone_and_can_be_repeated(void **state)
{
    struct fixture *fixture = *state;
    SCOPED_RECORD record = {0};
    expect_output(fixture, RUN("", "echo old > /mnt/f"), "");
    peer_start(&fixture->peer, WRITE("1"), &record);
    assert_true(link_call_send(record.call, MESSAGE(Chunk, chunk, .data = BYTES("half"))));
    expect_output(fixture, RUN("", "cat /mnt/f"), "old\n");
    reconnect(fixture);
    expect_error(fixture, JOIN("1"), KIND(NOT_FOUND));
    expect_output(fixture, RUN("", "cat /mnt/f; ls -A /mnt"), "old\nf\n");
    peer_start(&fixture->peer, WRITE("1"), &record);
    (void)link_call_send(record.call, MESSAGE(Chunk, chunk, .data = BYTES("new"), .end = true));
    PEER_AWAIT(&fixture->peer, record.done);
    expect_output(fixture, RUN("", "cat /mnt/f"), "new");
}

static void a_held_stream_stalls_no_other_call(void **state)
{
    struct fixture *fixture = *state;
    SCOPED_RECORD record = {0};
    expect_output(fixture, RUN("", "head -c 5000000 /dev/zero > /mnt/f"), "");
    peer_start(&fixture->peer,
               REQUEST("", READ, .read = MESSAGE(FileRead, file_read, .path = BYTES("/mnt/f"))),
               &record);
    link_call_hold(record.call, true);
    PEER_AWAIT(&fixture->peer, record.chunks.size == FRAME_WINDOW_BYTES);
    expect_output(fixture, RUN("", "echo alive"), "alive\n");
    assert_int_equal(record.chunks.size, FRAME_WINDOW_BYTES);
    link_call_hold(record.call, false);
    PEER_AWAIT(&fixture->peer, record.done);
    assert_int_equal(record.chunks.size, 5000000);
}

static void a_kill_without_a_hit_of_the_limit_is_the_hosts_fault(void **state)
{
    struct fixture *fixture = *state;
    SCOPED_RECORD record = {0};
    peer_start(&fixture->peer, RUN("", GATE "; kill -9 $$"), &record);
    expect_output(fixture, RUN("", "true"), "");
    assert_true(dprintf(fixture->events_fd, "max 0\noom 0\noom_kill 1\n") > 0);
    SCOPED_RECORD next = {0};
    peer_start(&fixture->peer, RUN("", ":>/mnt/go"), &next);
    PEER_AWAIT(&fixture->peer, record.done && next.done);
    assert_int_equal(record.reply->error->kind, KIND(HOST_MEMORY));
    assert_int_equal(next.reply->error->kind, KIND(HOST_MEMORY));
    expect_output(fixture, RUN("", "true"), "");
}

static void a_shell_that_died_while_idle_says_so(void **state)
{
    struct fixture *fixture = *state;
    const Dsec__V1__InitRequest *request = REQUEST(
        "", SHELL_RUN,
        .shell_run = MESSAGE(ShellRun, shell_run, .script = BYTES("echo $$ > /mnt/pid; echo hi")));
    expect_output(fixture, request, "hi\n");
    expect_output(fixture, RUN("", "while kill -9 $(cat /mnt/pid); do sleep 0.01; done"), "");
    SCOPED_RECORD record = {0};
    peer_call(&fixture->peer, request, &record);
    assert_true(record.reply->result->shell_restarted);
    assert_int_equal(record.reply->result->exit_code, 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    if (geteuid() != 0) {
        (void)puts("skipped: init needs namespaces, and so root");
        return 0;
    }
    const struct CMUnitTest tests[] = {
        TEST(a_result_is_kept_until_it_is_acknowledged),
        TEST(only_a_command_with_an_id_outlives_its_connection),
        TEST(a_write_that_is_cut_off_is_undone_and_can_be_repeated),
        TEST(a_held_stream_stalls_no_other_call),
        TEST(a_kill_without_a_hit_of_the_limit_is_the_hosts_fault),
        TEST(a_shell_that_died_while_idle_says_so),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
