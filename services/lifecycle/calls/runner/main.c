/* dsec-runner: the PID 1 of a pooled sandbox. ../protocol.h says what it is told. */
#include <malloc.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "common/base/cleanup.h"
#include "common/base/file.h"
#include "common/base/memory.h"
#include "common/base/protobuf.h"
#include "services/lifecycle/calls/runner/runner.h"

enum { HEAP_BLOCK_BYTES_MAX = 128 << 10 };

static bool receive_all(int fd, void *data, size_t size)
{
    for (ssize_t got = 0; size > 0; size -= got, data = (char *)data + got)
        if ((got = TEMP_FAILURE_RETRY(read(fd, data, size))) <= 0)
            return false;
    return true;
}

/* NULL once lifecycle is gone. */
static Dsec__V1__RunnerRequest *receive(int fd)
{
    uint32_t size = 0;
    if (!receive_all(fd, &size, sizeof size) || size > RUNNER_MESSAGE_BYTES_MAX)
        return NULL;
    SCOPED_MEMORY void *data = memory_resize(NULL, size + 1, 1);
    return receive_all(fd, data, size)
               ? protobuf_unpack(&dsec__v1__runner_request__descriptor, data, size)
               : NULL;
}

static void answer(int fd, Dsec__V1__FunctionRun *run, const struct dsec_error *failure)
{
    Dsec__V1__Error error = DSEC__V1__ERROR__INIT;
    Dsec__V1__RunnerReply reply = DSEC__V1__RUNNER_REPLY__INIT;
    reply.run = run;
    if (failure) {
        error.code = failure->code == DSEC_INVALID ? DSEC__V1__ERROR_CODE__ERROR_INVALID
                                                   : DSEC__V1__ERROR_CODE__ERROR_PLATFORM;
        error.message = (char *)failure->text;
        reply.error = &error;
    }
    uint32_t size = dsec__v1__runner_reply__get_packed_size(&reply);
    SCOPED_MEMORY uint32_t *frame = memory_resize(NULL, sizeof size + size, 1);
    *frame = size;
    (void)dsec__v1__runner_reply__pack(&reply, (uint8_t *)(frame + 1));
    struct dsec_error ignored; /* The next receive finds that lifecycle is gone. */
    (void)file_write_fd(fd, frame, sizeof size + size, &ignored);
}

static int set_up(struct runner *runner, struct dsec_error *err)
{
    uint32_t version = 0;
    if (packet_receive(runner->link_fd, &version, sizeof version, &runner->controls, err) < 0)
        return dsec_error_code(err);
    if (version != RUNNER_VERSION || runner->controls.count <= CONTROL_MEMORY)
        return dsec_fail(err, DSEC_PLATFORM, 0, "the runner speaks version %d, not %u",
                         RUNNER_VERSION, version);
    SCOPED_MESSAGE Dsec__V1__RunnerRequest *request = receive(runner->link_fd);
    if (!request || !request->setup || request->setup->n_argv == 0)
        return dsec_fail(err, DSEC_PLATFORM, 0, "the runner got no setup");
    if (confine_runner(&runner->settings, err) < 0)
        return dsec_error_code(err);
    return zygote_start(runner, request->setup, err);
}

/* Returns 1 to go on, 0 to exit quietly, or an error to report. */
static int serve_one(struct runner *runner, struct dsec_error *err)
{
    struct cell cell;
    if (cell_open(runner, &cell, err) < 0)
        return dsec_error_code(err);
    answer(runner->link_fd, NULL, NULL);
    SCOPED_MESSAGE Dsec__V1__RunnerRequest *request = NULL;
    do { /* A kill may come after its task has ended. */
        protobuf_free(request);
        request = receive(runner->link_fd);
    } while (request && !request->task);
    if (!request || !request->task->limits)
        return 0;
    SCOPED_MESSAGE Dsec__V1__FunctionRun *run = NULL;
    if (task_run(runner, &cell, request->task, &run, err) < 0)
        return dsec_error_code(err);
    answer(runner->link_fd, run, NULL);
    cell_close(&cell);
    return confine_loopback_bytes() == 0;
}

int main(int count, char **arguments)
{
    struct runner runner = {0};
    struct dsec_error err = {.text = "this program runs only as a sandbox's PID 1"};
    if (getpid() != 1 || settings_parse(count, arguments, &runner.settings, &err) < 0) {
        (void)fprintf(stderr, "%s: %s\n", RUNNER_PROGRAM, err.text);
        return EXIT_FAILURE;
    }
    fd_release(&runner.settings.ready_fd);
    (void)prctl(PR_SET_NAME, RUNNER_PROGRAM);
    (void)umask(022);
    /* Fixed, so that a large task's memory goes back to the kernel before the next fork. */
    (void)mallopt(M_MMAP_THRESHOLD, HEAP_BLOCK_BYTES_MAX);
    (void)fcntl(runner.settings.listen_fd, F_SETFL, 0);
    runner.link_fd = accept4(runner.settings.listen_fd, NULL, NULL, SOCK_CLOEXEC);
    int status = set_up(&runner, &err) < 0 ? err.code : 1;
    while (status > 0)
        status = serve_one(&runner, &err);
    if (status < 0)
        answer(runner.link_fd, NULL, &err);
    return status < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
