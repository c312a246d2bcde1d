#include "tests/unit/container/rig.h"

#include <event2/event.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mount.h>

#include "common/base/file.h"
#include "common/base/memory.h"
#include "common/base/process.h"
#include "common/base/text.h"
#include "services/lifecycle/link/link.h"

#define MAKE_LAYER                                                                                 \
    "umask 022; mkdir -p \"$0/bin\" && cd \"$0\" && cp /bin/busybox bin && "                       \
    "for name in $(bin/busybox --list); do [ -e \"bin/$name\" ] || ln -s busybox \"bin/$name\"; "  \
    "done"

static void require(int status, const struct dsec_error *err)
{
    if (status < 0)
        fail_msg("%s", err->text);
}

static void on_died(void *context, const char *why)
{
    (void)why;
    ((struct rig *)context)->died = true;
}

void rig_reopen(struct rig *rig)
{
    struct dsec_error err;
    const struct backend_observer observer = {.died = on_died, .context = rig};
    container_backend.close(pointer_move(&rig->backend));
    require(container_backend.open(rig->loop, rig->config, &rig->backend, &err), &err);
    require(container_backend.box_new(rig->backend, RIG_BOX, &observer, &rig->box, &err), &err);
}

int rig_set_up(void **state)
{
    struct dsec_error err;
    struct rig *rig = memory_new(1, sizeof *rig);
    *rig = (struct rig){
        .folder = "/var/tmp/dsec-rig-XXXXXX",
        .loop = event_base_new(),
        .spec = {*state, &rig->layer, .layer_count = 1, .cpu_millis = 1000, .memory_mb = 128,
                 .disk_mb = 32, .pids = 32},
    };
    *state = rig;
    (void)signal(SIGPIPE, SIG_IGN);
    assert_non_null(mkdtemp(rig->folder));
    assert_int_equal(unshare(CLONE_NEWNS), 0);
    assert_int_equal(mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL), 0);
    rig->layer = text_format("%s/layer", rig->folder);
    const char *make_layer = MAKE_LAYER;
    require(process_run((const char *[]){"sh", "-c", make_layer, rig->layer, NULL}, NULL, &err),
            &err);
    require(config_load(NULL, &rig->config, &err), &err);
    require(config_set(rig->config, "node.state", rig->folder, &err), &err);
    require(config_set(rig->config, "container.disk_floor", "64M", &err), &err);
    require(config_set(rig->config, "container.spares", "0", &err), &err);
    rig_reopen(rig);
    return 0;
}

int rig_tear_down(void **state)
{
    struct dsec_error err;
    SCOPED_MEMORY struct rig *rig = *state;
    container_backend.close(rig->backend);
    require(container_backend.teardown(rig->config, &err), &err);
    require(file_remove_tree(AT_FDCWD, rig->folder, &err), &err);
    config_free(rig->config);
    event_base_free(rig->loop);
    buffer_clear(&rig->output);
    free((char *)rig->layer);
    return 0;
}

void rig_done(void *context, const struct dsec_error *failure)
{
    struct rig *rig = context;
    rig->failure = failure ? *failure : (struct dsec_error){0};
    rig->waiting = false;
}

int rig_wait(struct rig *rig)
{
    for (rig->waiting = true; rig->waiting;)
        (void)event_base_loop(rig->loop, EVLOOP_ONCE);
    if (rig->failure.code < 0)
        print_message("the backend says: %s\n", rig->failure.text);
    return rig->failure.code;
}

void rig_start(struct rig *rig)
{
    container_backend.start(rig->box, &rig->spec, rig_done, rig);
    assert_int_equal(rig_wait(rig), 0);
}

static void on_reply(void *context, const Dsec__V1__InitReply *reply)
{
    struct rig *rig = context;
    const Dsec__V1__CommandResult *result = reply ? reply->result : NULL;
    rig_done(rig, result ? NULL : &(struct dsec_error){DSEC_PLATFORM, 0, "init gave no result"});
    if (!result)
        return;
    buffer_clear(&rig->output);
    buffer_format(&rig->output, "%.*s", (int)result->stdout_data.len,
                  result->stdout_data.len ? (char *)result->stdout_data.data : "");
    rig->oom = result->outcome == DSEC__V1__COMMAND_RESULT__OUTCOME__OOM;
}

static void on_ended(UNUSED void *context, UNUSED enum link_end end, const char *why)
{
    print_message("the link ended: %s\n", why);
}

const char *rig_run(struct rig *rig, const char *script)
{
    Dsec__V1__InitHello hello = DSEC__V1__INIT_HELLO__INIT;
    Dsec__V1__CommandSpec command = DSEC__V1__COMMAND_SPEC__INIT;
    Dsec__V1__CommandRun run = DSEC__V1__COMMAND_RUN__INIT;
    Dsec__V1__InitRequest request = DSEC__V1__INIT_REQUEST__INIT;
    command.script = (ProtobufCBinaryData){strlen(script), (uint8_t *)script};
    run.command = &command;
    request.call_case = DSEC__V1__INIT_REQUEST__CALL_RUN;
    request.run = &run;

    struct dsec_error err;
    struct link *link = NULL;
    int fd = -1;
    require(container_backend.connect(rig->box, &fd, &err), &err);
    require(link_new(rig->loop, fd, &hello, &(struct link_handlers){.ended = on_ended}, rig, &link,
                     &err),
            &err);
    require(link_call_start(link, &request, &(struct link_call_handlers){.done = on_reply}, rig,
                            NULL, &err),
            &err);
    assert_int_equal(rig_wait(rig), 0);
    link_free(link);
    return (char *)rig->output.data;
}

struct backend_usage rig_usage(struct rig *rig)
{
    struct backend_usage usage = {0};
    container_backend.usage(rig->box, &usage, rig_done, rig);
    assert_int_equal(rig_wait(rig), 0);
    return usage;
}
